//! What channels talk to. It stores each request before acting on it, and keeps one run going for
//! each conversation that has unanswered messages.

mod agents;
mod commands;
mod delegations;
mod help;
mod mcp;
mod memory;
mod model;
pub mod policy;
mod skills;
mod tasks;
mod undo;
mod usage;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use tokio::task::JoinHandle;

use self::commands::Said;
pub use self::undo::{Undoable, undoable};
pub use self::usage::metrics;
use crate::agent::{Agent, Errand};
use crate::config::scrub;
use crate::protocol::{
    Answer, Command, Event, Incoming, MAX_MESSAGE_BYTES, ReplyKind, Request, is_fleeting,
};
use crate::store::{self, Delivery, Feed, Store, Tx};
use crate::tasks::{Delivered, Offer};
use crate::voice::DEAF;
use crate::{gate, lock, text};

/// How long `/stop` and `/undo` wait for what a call has changed to be on record.
const SETTLING: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Gateway(Arc<Shared>);

struct Shared {
    agent: Agent,
    /// `None` after shutdown.
    workers: Mutex<Option<HashMap<String, JoinHandle<()>>>>,
    /// Keeps a message from starting a run while `/stop` is ending one.
    intake: tokio::sync::Mutex<()>,
    worker_left: tokio::sync::Notify,
    tending: tokio::sync::Mutex<()>,
}

/// How a channel that can deliver a request twice tells it from others.
pub struct Arrival {
    pub key: String,
    /// A message's position in its chat, and its text.
    pub wording: Option<(i64, String)>,
    pub is_edit: bool,
}

impl Arrival {
    /// Returns whether it is news, which an edit that leaves the text as it was is not.
    fn note(&self, tx: &Tx, conversation: &str) -> Result<bool> {
        tx.note_received(&self.key)?;
        let Some((position, words)) = &self.wording else { return Ok(true) };
        Ok(tx.note_wording(conversation, *position, &text::digest(words)[..16])? || !self.is_edit)
    }
}

impl Gateway {
    pub fn new(agent: Agent) -> Self {
        Self(Arc::new(Shared {
            agent,
            workers: Mutex::new(Some(HashMap::new())),
            intake: <_>::default(),
            worker_left: <_>::default(),
            tending: <_>::default(),
        }))
    }

    pub fn agent(&self) -> &Agent {
        &self.0.agent
    }

    pub fn store(&self) -> &Store {
        &self.0.agent.services.store
    }

    /// Gives a channel the events of its conversations, and resumes their unfinished runs.
    /// Whoever had them before loses them.
    pub fn attach(&self, scope: &str) -> Result<Feed> {
        let (feed, unanswered) = self.store().listen(scope)?;
        for conversation in unanswered {
            self.wake(&conversation);
        }
        Ok(feed)
    }

    /// Once this returns, the request is on disk and the channel may acknowledge it. One that has
    /// arrived before does nothing.
    pub async fn submit(
        &self,
        conversation: &str,
        arrival: Option<&Arrival>,
        request: Request,
    ) -> Result<()> {
        if matches!(request, Request::Command(Command::Undo(_))) {
            // A failure shows again in the undo itself.
            let _ = tokio::time::timeout(SETTLING, self.agent().services.undo.flush()).await;
        }
        let _in_turn = self.0.intake.lock().await;
        if let Some(Arrival { key, .. }) = arrival
            && self.store().tx(|tx| tx.was_received(key))?
        {
            return Ok(());
        }
        let mut has_stopped_specialists = false;
        if matches!(request, Request::Command(Command::Stop | Command::Reset))
            && self.store().tx(|tx| tx.waiting_undo(conversation))?.is_none()
        {
            self.end_worker(conversation).await;
            has_stopped_specialists = self.stop_specialists(conversation).await?;
        }
        // These work on files and with git, so not within a transaction.
        let is_owners = self.agent().guest_in(conversation).is_none();
        let from_files = match &request {
            Request::Command(Command::Memory(words)) => {
                Some(self.on_memory(conversation, words).await)
            }
            Request::Command(command) if !is_owners || Errand::of(command).is_some() => None,
            Request::Command(Command::Skills(words)) => {
                Some(Said::of(skills::run(words, &self.agent().services)))
            }
            Request::Command(Command::Mcp(words)) => {
                Some(Said::of(mcp::run(words, &self.agent().services.mcp)))
            }
            Request::Command(Command::Stop)
                if has_stopped_specialists && !self.is_busy(conversation)? =>
            {
                Some(Said::Notice("Stopped.".into()))
            }
            _ => None,
        };
        // If a /stop cannot be stored, its run stays stopped until the channel brings it again.
        self.store().synced_tx(|tx| {
            if !arrival.map_or(Ok(true), |arrival| arrival.note(tx, conversation))? {
                return Ok(());
            }
            // First too, so that an answer to one that is too old does nothing.
            Offer::settle_all(tx)?;
            match request {
                Request::Message(message)
                    if message.is_spoken()
                        && message.text.is_empty()
                        && !self.agent().services.voice.can_listen() =>
                {
                    tx.notify(conversation, format!("I did not hear that. {DEAF}"))
                }
                Request::Message(message) => take_message(tx, conversation, &message),
                Request::Answer { question, answer } => {
                    take_answer(tx, conversation, &question, answer)
                }
                Request::Command(command) => {
                    if has_stopped_specialists && command == Command::Stop {
                        self.agent().note_specialists_stopped(tx, conversation)?;
                    }
                    match from_files.map_or_else(
                        || commands::run(&command, tx, conversation, self.agent()),
                        Ok,
                    )? {
                        Said::Notice(text) => tx.notify(conversation, text),
                        Said::Refusal(text) => tx
                            .enqueue(conversation, Event::reply(ReplyKind::Failure, text))
                            .map(drop),
                        Said::Nothing => Ok(()),
                    }
                }
            }?;
            Offer::settle_all(tx)
        })?;
        self.wake(conversation);
        self.agent().news.send_replace(());
        Ok(())
    }

    /// For a command that is answered at once, outside any conversation.
    pub async fn carry_out(&self, text: String) -> Result<String> {
        let (agent, request) =
            (self.agent(), Request::from_typed(Incoming { text, ..<_>::default() }));
        match &request {
            Request::Command(Command::Policy(words)) => policy::run(words, &agent.services),
            Request::Command(Command::Memory(words)) => {
                memory::run(words, &agent.services.memory, agent.timezone, true).await
            }
            Request::Command(command @ Command::Skills(words)) if Errand::of(command).is_none() => {
                skills::run(words, &agent.services)
            }
            _ => anyhow::bail!("Send that in the chat."),
        }
    }

    /// For the start of a core: their clients have gone, and nobody could see the answers.
    pub fn forget_fleeting_requests(&self) -> Result<()> {
        self.store().tx(|tx| {
            let mut orphans = tx.conversations_with_unanswered()?;
            orphans.retain(|conversation| is_fleeting(conversation));
            orphans.iter().try_for_each(|conversation| self.agent().abandon(tx, conversation))?;
            tx.api_chats_with_events()?.iter().try_for_each(|chat| self.pass_on_unseen(tx, chat))
        })
    }

    /// Its client has gone, but a receipt must be seen.
    pub fn pass_on_unseen(&self, tx: &Tx, conversation: &str) -> Result<()> {
        let owners_chat = self.agent().services.tasks.owners_chat();
        let unseen = tx.take_events(conversation)?.into_iter();
        unseen
            .filter(|event| matches!(event, Event::Receipt { .. } | Event::File { .. }))
            .try_for_each(|event| tx.enqueue(&owners_chat, event).map(drop))
    }

    async fn on_memory(&self, conversation: &str, words: &str) -> Said {
        let agent = self.agent();
        let is_private =
            agent.services.tasks.chats.as_ref().is_none_or(|chats| !chats.is_group(conversation));
        let run = async {
            memory::run(
                words,
                &agent.services_for(agent.guest_in(conversation).as_ref())?.memory,
                agent.timezone,
                is_private,
            )
            .await
        };
        Said::of(run.await)
    }

    /// The channel has put the event before the owner.
    pub fn delivered(&self, delivery: &Delivery) -> Result<()> {
        let Some(id) = delivery.id else { return Ok(()) };
        self.store().tx(|tx| Self::note_delivered(tx, id, &delivery.event))?;
        if let Event::File { copy, .. } = &delivery.event {
            let _ = std::fs::remove_file(self.outgoing_file(copy));
        }
        Ok(())
    }

    /// For a channel that keeps the event in the same transaction.
    pub fn note_delivered(tx: &Tx, id: i64, event: &Event) -> Result<()> {
        if let Event::Report(report) = event {
            tx.note_delivery(report.job, Delivered::Yes)?;
        }
        tx.remove_from_outbox(id)
    }

    /// The chat will not take a task's report. The owner's goes to their own chat; any other stays queued.
    pub fn refused(&self, Delivery { id, conversation, event }: &Delivery) -> Result<()> {
        let (Some(id), Event::Report(report)) = (id, event) else { return Ok(()) };
        let owners_chat = self.agent().services.tasks.owners_chat();
        let is_members =
            self.agent().guest_in(conversation).is_some_and(|guest| guest.name.is_some());
        self.store().tx(|tx| {
            if is_members || *conversation == owners_chat {
                return tx.note_delivery(report.job, Delivered::Refused);
            }
            tx.remove_from_outbox(*id)?;
            tx.enqueue_report(report.job, &owners_chat, event.clone())
        })
    }

    pub fn outgoing_file(&self, copy: &str) -> std::path::PathBuf {
        self.agent().services.home.outgoing().join(copy)
    }

    pub fn is_busy(&self, conversation: &str) -> Result<bool> {
        self.store().tx(|tx| tx.has_unanswered(conversation))
    }

    /// Runs stop where they are, and go on from there after the next start.
    pub async fn shut_down(&self) {
        let workers = lock(&self.0.workers).take().unwrap_or_default();
        end(workers.into_values()).await;
        let _ = self.store().tx(|tx| tx.rest_runs());
    }

    /// Returns once all that its run has changed is on record.
    async fn end_worker(&self, conversation: &str) {
        let worker =
            lock(&self.0.workers).as_mut().and_then(|workers| workers.remove(conversation));
        end(worker).await;
        let _ = tokio::time::timeout(SETTLING, self.agent().settled(conversation)).await;
    }

    fn wake(&self, conversation: &str) {
        if let Some(workers) = lock(&self.0.workers).as_mut()
            && !workers.contains_key(conversation)
        {
            workers
                .insert(conversation.into(), tokio::spawn(self.clone().work(conversation.into())));
        }
    }

    async fn work(self, conversation: String) {
        while self.keep_working(&conversation) {
            self.run_once(&conversation).await;
        }
        self.0.worker_left.notify_one();
        crate::allocator::give_back_free_memory();
    }

    /// For a conversation that has no worker of the gateway's, such as a job's.
    pub async fn run_once(&self, conversation: &str) {
        let ended = match AssertUnwindSafe(self.agent().run(conversation)).catch_unwind().await {
            Ok(Ok(())) => return,
            // A full disk passes, and the run then goes on from its last recorded step.
            Ok(Err(error)) if store::is_passing(&error) => Err(error),
            Ok(Err(error)) => {
                tracing::error!("{conversation}: {error:#}");
                self.agent().end_after_fault(conversation, Some(error))
            }
            Err(_) => self.agent().end_after_fault(conversation, None),
        };
        if let Err(error) = ended {
            store::wait_for_room(&error).await;
        }
    }

    /// Looks and leaves under one lock, so that `wake` never trusts a worker that is on its way out.
    fn keep_working(&self, conversation: &str) -> bool {
        let mut workers = lock(&self.0.workers);
        let is_busy = self.is_busy(conversation).unwrap_or(true);
        if let (false, Some(workers)) = (is_busy, workers.as_mut()) {
            workers.remove(conversation);
        }
        is_busy
    }
}

async fn end(workers: impl IntoIterator<Item = JoinHandle<()>>) {
    for worker in workers {
        worker.abort();
        let _ = worker.await;
    }
}

fn take_message(tx: &Tx, conversation: &str, message: &Incoming) -> Result<()> {
    let size = message.text.len() + message.forwarded.as_ref().map_or(0, String::len);
    if size > MAX_MESSAGE_BYTES {
        let limit = MAX_MESSAGE_BYTES / 1024;
        let refusal = format!(
            "That message is over the limit of {limit} KiB. Send the text as a file instead."
        );
        return tx.notify(conversation, refusal);
    }
    if let Some(kind) = &message.unreadable {
        tx.notify(
            conversation,
            format!("I did not see the {kind}. I can read text, photos, files and locations."),
        )?;
    }
    let is_empty = size == 0 && message.attachment.is_none() && message.location.is_none();
    if is_empty || gate::answer_in_words(tx, conversation, message)? {
        return Ok(());
    }
    // A run that waits for its specialists looks up.
    (!tx.delegations_by(conversation)?.is_empty()).then(|| tx.note_tasks_changed());
    // The owner may paste or forward a link with the shared folder's token, or one of their keys.
    let (text, forwarded) = (scrub(&message.text), message.forwarded.as_deref().map(scrub));
    tx.accept(conversation, &Incoming { text, forwarded, ..message.clone() })
}

fn take_answer(tx: &Tx, conversation: &str, question: &str, answer: Answer) -> Result<()> {
    match tx.question(question)?.filter(|asked| asked.asked_in == conversation) {
        Some(asked) => tx.settle(&asked, answer.verdict_on(&asked.question)),
        None => tx.notify(conversation, "I do not know that question, so nothing was done."),
    }
}
