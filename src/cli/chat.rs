//! `steward chat` and `steward ask`.

use std::collections::VecDeque;
use std::io::{IsTerminal, stdin};
use std::process::ExitCode;
use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};
use nix::sys::termios::{FlushArg, tcflush};
use rustyline::error::ReadlineError;
use rustyline::{Behavior, DefaultEditor, ExternalPrinter};
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::client::{Client, Remote};
use super::screen::{Screen, aside};
use crate::channels::terminal::{FromCore, ToCore};
use crate::config::Home;
use crate::lock;
use crate::protocol::{
    Answer, Command, Event, Incoming, MAX_MESSAGE_BYTES, ONE_OFF, Question, Request, holds_key,
};
use crate::text::random_id;

struct Session {
    client: Client,
    screen: Screen,
    editor: Arc<Mutex<DefaultEditor>>,
    /// Those of tasks, which came while a line was being typed.
    questions: VecDeque<Question>,
    /// The open question whose answer is being typed.
    put_now: Option<String>,
    interrupts: Signal,
    hangups: Signal,
    requests_sent: u64,
    /// The core has said so since the last request.
    is_idle: bool,
    was_stopped: bool,
    /// The owner has said yes beforehand to what their command is for.
    has_agreed: bool,
}

pub async fn chat(home: &Home, conversation: String, remote: Remote) -> Result<ExitCode> {
    let mut session = Session::join(home, conversation, true, remote).await?;
    let history = home.state().join("chat-history");
    let _ = lock(&session.editor).load_history(&history);
    if stdin().is_terminal() {
        aside("Steward. /help lists commands, Ctrl-C stops the work, Ctrl-D leaves.");
    }
    let talk = async {
        session.until_idle().await?;
        loop {
            match session.prompt("> ").await? {
                Ok(line) if line.trim().is_empty() => session.put_questions().await?,
                Ok(line) if ["/quit", "/exit"].contains(&line.trim()) => {
                    return Ok(ExitCode::SUCCESS);
                }
                Ok(line) => {
                    if stdin().is_terminal()
                        && !holds_key(&line)
                        && lock(&session.editor).add_history_entry(&line)?
                    {
                        let _ = lock(&session.editor).append_history(&history);
                    }
                    session.send(typed(line)).await?;
                    session.until_idle().await?;
                }
                Err(ReadlineError::Interrupted) => {}
                Err(ReadlineError::Eof) => return Ok(ExitCode::SUCCESS),
                Err(error) => return Err(error.into()),
            }
        }
    };
    let result = talk.await;
    session.client.close().await;
    result
}

pub async fn ask(
    home: &Home,
    text: String,
    conversation: Option<String>,
    remote: Remote,
) -> Result<ExitCode> {
    ask_once(home, text, conversation, false, remote).await
}

/// Has the core carry out a chat command.
pub async fn command(home: &Home, text: String, has_agreed: bool) -> Result<ExitCode> {
    ask_once(home, text, None, has_agreed, Remote::default()).await
}

async fn ask_once(
    home: &Home,
    text: String,
    conversation: Option<String>,
    has_agreed: bool,
    remote: Remote,
) -> Result<ExitCode> {
    ensure!(!text.trim().is_empty(), "there is nothing to ask");
    ensure!(
        text.len() <= MAX_MESSAGE_BYTES,
        "the text is over the limit of {} KiB",
        MAX_MESSAGE_BYTES / 1024
    );
    let conversation = conversation.unwrap_or_else(|| format!("{ONE_OFF}{}", random_id(6)));
    let mut session =
        Session { has_agreed, ..Session::join(home, conversation, false, remote).await? };
    let talk = async {
        session.until_idle().await?;
        session.send(typed(text)).await?;
        session.until_idle().await?;
        Ok(ExitCode::from(if session.was_stopped {
            130
        } else {
            session.screen.last_run_failed.into()
        }))
    };
    let result = talk.await;
    session.client.close().await;
    result
}

fn typed(text: String) -> Request {
    Request::from_typed(Incoming { text, ..<_>::default() })
}

impl Session {
    async fn join(home: &Home, name: String, is_chat: bool, remote: Remote) -> Result<Self> {
        // With the answer going to a pipe, the prompt must still reach the terminal.
        let is_piped = stdin().is_terminal() && !std::io::stdout().is_terminal();
        let behavior = if is_piped { Behavior::PreferTerm } else { Behavior::Stdio };
        let editor = DefaultEditor::with_config(
            rustyline::Config::builder().behavior(behavior).max_history_size(1000)?.build(),
        )?;
        let (interrupts, hangups) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?);
        let mut client = match &remote.url {
            Some(url) => Client::to_remote(url).await?,
            None => Client::to_any_core(home).await?,
        };
        if let Some(core) = &client.own_core {
            core.warm_up_soon();
        }
        client.send(ToCore::Join { name }).await?;
        let screen = Screen::new(is_chat);
        Ok(Self {
            client,
            screen,
            editor: Arc::new(editor.into()),
            questions: VecDeque::new(),
            put_now: None,
            interrupts,
            hangups,
            requests_sent: 0,
            is_idle: false,
            was_stopped: false,
            has_agreed: false,
        })
    }

    async fn send(&mut self, request: Request) -> Result<()> {
        self.was_stopped = matches!(request, Request::Command(Command::Stop));
        self.requests_sent += 1;
        self.is_idle = false;
        self.client.send(ToCore::Request(request)).await
    }

    /// Reads a line, and meanwhile shows what arrives.
    async fn prompt(&mut self, prompt: &'static str) -> Result<Result<String, ReadlineError>> {
        let (editor, is_terminal) = (self.editor.clone(), stdin().is_terminal());
        let mut printer = lock(&editor).create_external_printer().ok();
        let mut line = tokio::task::spawn_blocking(move || {
            lock(&editor).readline(if is_terminal { prompt } else { "" })
        });
        let mut is_connected = true;
        loop {
            let message = tokio::select! {
                biased;
                line = &mut line => return Ok(line?),
                message = self.client.receive(), if is_connected => message,
            };
            // Half a line would be wiped with the prompt, so an answer is shown once it is whole.
            if matches!(message, Ok(FromCore::Event(Event::Progress(_)))) {
                continue;
            }
            if printer.is_some() {
                eprint!("\r\x1b[K");
            }
            match message {
                Ok(FromCore::Event(Event::Question(question))) => {
                    aside(&format!("{} Press Enter to see it and answer.", question.title));
                    self.questions.push_back(question);
                }
                Ok(FromCore::Event(event)) => {
                    if matches!(&event, Event::Settled { question, .. } if self.put_now.take_if(|id| id == question).is_some())
                    {
                        aside("That question is settled. Press Enter.");
                    }
                    self.show(&event)?
                }
                Ok(FromCore::Idle { requests }) => self.is_idle = requests == self.requests_sent,
                Ok(_) => {}
                // Leaving now would leave the terminal in the editor's mode.
                Err(error) => {
                    aside(&format!("{error:#}"));
                    is_connected = false;
                }
            }
            // It draws the prompt again.
            printer.as_mut().map(|printer| printer.print(String::new())).transpose()?;
        }
    }

    fn show(&mut self, event: &Event) -> Result<()> {
        if let Event::Settled { question, .. } = event {
            self.questions.retain(|open| open.id != *question);
        }
        self.screen.show(event)
    }

    async fn put_questions(&mut self) -> Result<()> {
        while let Some(question) = self.questions.pop_front() {
            self.put(question).await?;
            self.until_idle().await?;
        }
        Ok(())
    }

    async fn put(&mut self, question: Question) -> Result<()> {
        // What was typed before the question was shown is no answer to it.
        let _ = tcflush(stdin(), FlushArg::TCIFLUSH);
        self.screen.show(&Event::Question(question.clone()))?;
        self.put_now = Some(question.id.clone());
        match self.read_answer(&question).await? {
            Some(answer) => self.send(answer).await,
            None => Ok(()),
        }
    }

    async fn until_idle(&mut self) -> Result<()> {
        while !self.is_idle {
            // The run may have asked again while the last answer was typed.
            let of_this_run = self.questions.iter().position(|question| !question.is_of_task());
            if let Some(question) = of_this_run.and_then(|at| self.questions.remove(at)) {
                self.put(question).await?;
                continue;
            }
            let event = tokio::select! {
                biased;
                _ = self.hangups.recv() => bail!("the terminal was closed"),
                _ = self.interrupts.recv() => {
                    self.send(Request::Command(Command::Stop)).await?;
                    continue;
                }
                message = self.client.receive() => match message? {
                    FromCore::Event(event) => event,
                    FromCore::Idle { requests } if requests == self.requests_sent => break,
                    _ => continue,
                },
            };
            match event {
                // Nothing here waits for it, and a pipe's "no" would be nobody's.
                Event::Question(question) if question.is_of_task() && !stdin().is_terminal() => {}
                Event::Question(question) => self.put(question).await?,
                event => self.show(&event)?,
            }
        }
        self.is_idle = true;
        Ok(())
    }

    /// `None` if it was settled elsewhere.
    async fn read_answer(&mut self, asked: &Question) -> Result<Option<Request>> {
        let question = asked.id.clone();
        if self.has_agreed {
            return Ok(Some(Request::Answer { question, answer: Answer::Yes }));
        }
        // A pipe cannot have seen the question, and could hold anyone's "yes".
        if !stdin().is_terminal() {
            let cure = if asked.is_offer() { "" } else { " A rule in policy.yaml can allow it." };
            aside(&format!("No terminal to ask at, so the answer is no.{cure}"));
            return Ok(Some(Request::Answer { question, answer: Answer::No }));
        }
        loop {
            return Ok(Some(match self.prompt("yes or no> ").await? {
                Ok(line) if line.trim().is_empty() && self.put_now.is_none() => return Ok(None),
                Ok(line) if line.trim().is_empty() => continue,
                Ok(line) => match Answer::from_words(&line, asked) {
                    Some(answer) => Request::Answer { question, answer },
                    None => match typed(line) {
                        // It would leave the question open, with no prompt to answer it at.
                        Request::Command(command)
                            if !matches!(command, Command::Stop | Command::Reset) =>
                        {
                            aside("Answer yes or no, write a message, or /stop.");
                            continue;
                        }
                        request => request,
                    },
                },
                Err(_) => Request::Command(Command::Stop),
            }));
        }
    }
}
