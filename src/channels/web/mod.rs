//! The console's chat. Each event becomes a stored line, which any open page then fetches.

mod tree;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::broadcast;

use crate::config::{Home, scrub};
use crate::gate::takes_a_bare_word;
use crate::gateway::Gateway;
use crate::protocol::{
    Answer, Attachment, CONSOLE, Event, Incoming, MAX_MESSAGE_BYTES, Progress, ReplyKind, Request,
    holds_key,
};
use crate::store::console::{ChatFile, ChatLine, Speaker};
use crate::store::{Delivery, StoredQuestion, Tx};

const MAX_FILES: usize = 20;
/// For a file that has been uploaded and is in no line.
const GRACE: Duration = Duration::from_hours(24);
const LINES_BETWEEN_SWEEPS: i64 = 100;

pub struct Web {
    gateway: Gateway,
    /// `None` says that there are new lines.
    pub news: broadcast::Sender<Option<Progress>>,
}

#[derive(Deserialize)]
pub struct Said {
    text: String,
    #[serde(default)]
    files: Vec<ChatFile>,
    /// The questions that the page showed as it was sent.
    #[serde(default)]
    seen: Vec<String>,
}

impl Web {
    pub fn new(gateway: Gateway) -> Self {
        Self { gateway, news: broadcast::Sender::new(1024) }
    }

    fn home(&self) -> &Home {
        &self.gateway.agent().services.home
    }

    /// Runs until it is dropped.
    pub async fn run(&self) -> Result<()> {
        let mut feed = self.gateway.attach(CONSOLE)?;
        self.sweep_files()?;
        while let Some(delivery) = feed.recv().await {
            match (delivery.id, &delivery.event) {
                (_, Event::Progress(progress)) => drop(self.news.send(Some(progress.clone()))),
                (Some(id), _) => self.take(id, &delivery).await?,
                (None, _) => {}
            }
        }
        Ok(())
    }

    async fn take(&self, id: i64, delivery: &Delivery) -> Result<()> {
        if let Event::File { copy, .. } = &delivery.event {
            // After a crash it may have been moved already.
            let _ = std::fs::rename(self.gateway.outgoing_file(copy), self.home().chat_file(copy)?);
        }
        let add = |tx: &Tx| {
            let added =
                line_for(tx, &delivery.event)?.map(|line| tx.add_chat_line(&line)).transpose()?;
            Gateway::note_delivered(tx, id, &delivery.event).map(|()| added)
        };
        let added = self.gateway.store().insist(add).await?;
        let _ = self.news.send(None);
        if added.is_some_and(|line| line % LINES_BETWEEN_SWEEPS == 0) {
            self.sweep_files()
        } else {
            Ok(())
        }
    }

    fn sweep_files(&self) -> Result<()> {
        let shown: HashSet<_> =
            self.gateway.store().tx(|tx| tx.chat_file_ids())?.into_iter().collect();
        for file in self.home().chat_files().read_dir().into_iter().flatten().flatten() {
            let age = file
                .metadata()
                .and_then(|found| found.modified())
                .ok()
                .and_then(|time| time.elapsed().ok());
            if age > Some(GRACE) && !shown.contains(&*file.file_name().to_string_lossy()) {
                let _ = std::fs::remove_file(file.path());
            }
        }
        Ok(())
    }

    /// Once this returns, it is on disk.
    pub async fn hear(&self, Said { text, files, seen }: Said) -> Result<()> {
        ensure!(
            text.len() <= MAX_MESSAGE_BYTES,
            "That is over the limit of {} KiB. Attach it as a file instead.",
            MAX_MESSAGE_BYTES / 1024
        );
        ensure!(files.len() <= MAX_FILES, "A message can have {MAX_FILES} files.");
        let shown = if holds_key(&text) { "/model, with a key".into() } else { scrub(&text) };
        let line =
            ChatLine { role: Speaker::Owner, text: shown, files: files.clone(), ..<_>::default() };
        let open = self
            .gateway
            .store()
            .tx(|tx| tx.add_chat_line(&line).and_then(|_| tx.live_questions(CONSOLE)))?;
        // A bare word answers only the one question that the owner had before them.
        let answer = match (&open[..], &seen[..]) {
            ([asked], [id]) if asked.question.id == *id && files.is_empty() => {
                let is_meant = |answer: &Answer| {
                    self.gateway
                        .store()
                        .tx(|tx| takes_a_bare_word(tx, asked, *answer))
                        .unwrap_or(false)
                };
                let answer = Answer::from_words(&text, &asked.question).filter(is_meant);
                answer.map(|answer| Request::Answer { question: id.clone(), answer })
            }
            _ => None,
        };
        let files =
            files.into_iter().map(|ChatFile { id, name }| Attachment::uploaded(id, name)).collect();
        let requests = answer.map_or_else(
            || Request::with_files(Incoming { text, ..<_>::default() }, files),
            |answer| vec![answer],
        );
        for request in requests {
            self.gateway.submit(CONSOLE, None, request).await?;
        }
        let _ = self.news.send(None);
        Ok(())
    }

    /// The lines after `latest`, which it moves on, and how things stand.
    pub fn catch_up(&self, latest: &mut i64) -> Result<Value> {
        let read = |tx: &Tx| {
            Ok((
                tx.chat_lines_after(*latest)?,
                tx.all_open_questions()?,
                tx.has_unanswered(CONSOLE)?,
            ))
        };
        let (lines, open, is_busy) = self.gateway.store().tx(read)?;
        *latest = lines.last().map_or(*latest, |(id, _)| *id);
        let line = |(id, ChatLine { role, text, note, undo, files }): (i64, ChatLine)| {
            let tree = (role == Speaker::Answer).then(|| tree::of(&text));
            let text = if tree.is_some() { "" } else { &text };
            json!({"id": id, "role": role, "text": text, "tree": tree, "note": note, "undo": undo, "files": files})
        };
        let question = |StoredQuestion { question, asked_in, .. }| {
            let mut shown = json!(question);
            shown["asked_in"] = asked_in.into();
            shown
        };
        let (lines, questions): (Vec<_>, Vec<_>) =
            (lines.into_iter().map(line).collect(), open.into_iter().map(question).collect());
        Ok(json!({"lines": lines, "questions": questions, "is_busy": is_busy}))
    }
}

/// An open question is no line: every page shows those of all channels.
fn line_for(tx: &Tx, event: &Event) -> Result<Option<ChatLine>> {
    let line = |role, text: &str| ChatLine { role, text: text.into(), ..<_>::default() };
    Ok(match event {
        Event::Reply { kind: ReplyKind::Answer | ReplyKind::Interim, text } => {
            Some(line(Speaker::Answer, text))
        }
        Event::Reply { kind: ReplyKind::Failure, text } => Some(line(Speaker::Failure, text)),
        Event::Reply { kind: ReplyKind::Notice, text } => Some(line(Speaker::Notice, text)),
        Event::Receipt { text, undo } => {
            Some(ChatLine { undo: *undo, ..line(Speaker::Receipt, text) })
        }
        Event::Report(report) => {
            let role = if report.is_markdown { Speaker::Answer } else { Speaker::Report };
            Some(ChatLine { note: report.note.clone(), ..line(role, &report.text) })
        }
        Event::File { name, copy, .. } => Some(ChatLine {
            files: vec![ChatFile { id: copy.clone(), name: name.clone() }],
            ..<_>::default()
        }),
        Event::Settled { question, verdict } => tx.question(question)?.map(|asked| {
            line(
                Speaker::Receipt,
                &format!("{} {}.", asked.question.title, verdict.label(question)),
            )
        }),
        Event::Question(_) | Event::Progress(_) | Event::Erase { .. } | Event::Aloud(_) => None,
    })
}
