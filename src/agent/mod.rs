//! Answers a conversation's messages with the model and the tools. It knows no channel.

mod asking;
mod budget;
mod compaction;
mod drafts;
mod errand;
mod intake;
mod memories;
mod prompt;
mod receipt;
mod run;
mod transcript;
mod undo;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::sync::watch;

pub use self::errand::Errand;
pub use self::receipt::{end_run, files_changed};
use self::run::{Halt, Run};
use self::transcript::Transcript;
use crate::config::{Budget, Zone};
use crate::model::{Message, Model, ToolSpec};
use crate::protocol::{Chats, Event, Guest, ReplyKind, Verdict};
use crate::store::{Outcome, Tx};
use crate::tools::{self, Services};
use crate::{lock, text};

const MAX_CRASHES: u32 = 3;
/// The longest that a run waits for another which may be about to crash.
const TRIAL_WAIT: Duration = Duration::from_secs(60);

/// Without these notes, the model would take an old request for a part of the next one.
const GAVE_UP: &str = "The work ended here unfinished. Take it up again only if the owner asks.";
const STOPPED: &str = "The owner stopped the work here. Take it up again only if they ask.";
const SET_ASIDE: &str =
    "[A request that kept crashing Steward is left out here. It may be half done.]";
const OTHER_AUDIENCE: &str =
    "What this chat may use has changed, so I start afresh. Please ask again.";

pub struct Agent {
    pub model: Arc<Model>,
    /// The owner's.
    pub services: Arc<Services>,
    pub budget: Budget,
    pub timezone: Zone,
    /// Changes whenever a request comes in, so that a run which waits can look again.
    pub news: watch::Sender<()>,
    guests: Mutex<HashMap<i64, Arc<Services>>>,
    tools: Vec<ToolSpec>,
    unrecorded: Mutex<Vec<budget::Charge>>,
    /// When each conversation's latest summary failed, if it did.
    failed_summaries: Mutex<HashMap<String, Instant>>,
    /// Runs that are one crash from being set aside go one at a time, so that the right one is.
    on_trial: tokio::sync::Mutex<()>,
}

impl Agent {
    pub fn new(model: Model, services: Services, budget: Budget, timezone: Zone) -> Self {
        let (services, tools) = (services.into(), tools::core_specs());
        let (news, guests, unrecorded, failed_summaries, on_trial) = <_>::default();
        Self {
            model: model.into(),
            services,
            budget,
            timezone,
            news,
            guests,
            tools,
            unrecorded,
            failed_summaries,
            on_trial,
        }
    }

    fn chats_of(&self, conversation: &str) -> Option<&dyn Chats> {
        self.services.tasks.chats.as_deref().filter(|chats| chats.serves(conversation))
    }

    pub fn guest_in(&self, conversation: &str) -> Option<Guest> {
        self.chats_of(conversation)?.guest_in(conversation)
    }

    pub fn services_for(&self, guest: Option<&Guest>) -> Result<Arc<Services>> {
        let Some(guest) = guest else { return Ok(self.services.clone()) };
        let mut guests = lock(&self.guests);
        if let Some(services) = guests.get(&guest.id) {
            return Ok(services.clone());
        }
        Ok(guests.entry(guest.id).or_insert(self.services.for_guest(guest)?.into()).clone())
    }

    /// Ends with a reply in the outbox. On an error, the messages are still waiting.
    pub async fn run(&self, conversation: &str) -> Result<()> {
        let (store, guest) = (&self.services.store, self.guest_in(conversation));
        let (crashes, undo, errand, is_waiting) = store.tx(|tx| {
            self.meet_audience(tx, conversation, guest.as_ref())?;
            Ok((
                tx.crashes_in(conversation)?,
                tx.waiting_undo(conversation)?,
                tx.waiting_errand(conversation)?,
                tx.has_unanswered(conversation)?,
            ))
        })?;
        if !is_waiting {
            return Ok(());
        }
        if crashes >= MAX_CRASHES {
            self.settled(conversation).await;
            return store.tx(|tx| {
                self.set_aside(tx, conversation, "I crashed three times while working on it")
            });
        }
        let _alone = match crashes + 1 == MAX_CRASHES {
            true => tokio::time::timeout(TRIAL_WAIT, self.on_trial.lock()).await.ok(),
            false => None,
        };
        if let Some(target) = undo {
            return self.undo(conversation, target).await;
        }
        if let Some(command) = errand {
            return self.run_errand(conversation, &command).await;
        }
        let Err(error) = Run::load(self, conversation, guest.clone())?.until_answered().await
        else {
            return Ok(());
        };
        match error.downcast()? {
            Halt::Overtaken => store.tx(|tx| self.end_unfinished(tx, conversation, None)),
            halt => store.tx(|tx| self.give_up(tx, conversation, &halt.told_to(guest.as_ref()))),
        }
    }

    /// What was read under an earlier grant must not outlast it.
    fn meet_audience(&self, tx: &Tx, conversation: &str, guest: Option<&Guest>) -> Result<()> {
        tx.open_conversation(conversation)?;
        let granted =
            guest.map(|guest| serde_json::to_string(&(&guest.folders, guest.sees_memory)));
        if !tx.set_audience(conversation, &granted.transpose()?.unwrap_or_default())?
            || guest.is_none()
        {
            return Ok(());
        }
        if tx.current_run(conversation)?.is_some() {
            self.give_up(tx, conversation, OTHER_AUDIENCE)?;
        }
        tx.reset(conversation)
    }

    /// Ends the run with `why` as its reply. Messages that it has not seen go on waiting.
    fn give_up(&self, tx: &Tx, conversation: &str, why: &str) -> Result<()> {
        self.end_unfinished(tx, conversation, Some(why))
    }

    fn end_unfinished(&self, tx: &Tx, conversation: &str, why: Option<&str>) -> Result<()> {
        Transcript::load(tx, conversation)?.end_early(tx, GAVE_UP)?;
        why.map(|why| tx.enqueue(conversation, Event::reply(ReplyKind::Failure, why)))
            .transpose()?;
        receipt::end_run(tx, conversation)
    }

    /// For a run that ended in an error of Steward's own, or with none in a panic.
    pub fn end_after_fault(&self, conversation: &str, error: Option<anyhow::Error>) -> Result<()> {
        let told = error.as_ref().filter(|_| self.guest_in(conversation).is_none());
        let fault = told.map_or("a fault in Steward, which its log shows".into(), |error| {
            format!("a fault in Steward: {error:#}")
        });
        let store = &self.services.store;
        let gave_up = store.tx(|tx| {
            // Otherwise the same message would meet the same fault again.
            ensure!(error.is_some() && tx.has_taken_messages(conversation)?);
            self.give_up(tx, conversation, &format!("I had to stop because of {fault}"))
        });
        gave_up.or_else(|_| {
            store.tx(|tx| self.set_aside(tx, conversation, &format!("it ran into {fault}")))
        })
    }

    /// Ends the run without reading any of it again, and keeps it from all later requests.
    fn set_aside(&self, tx: &Tx, conversation: &str, why: &str) -> Result<()> {
        if let Some(run) = tx.current_run(conversation)? {
            tx.set_aside(conversation, run)?;
        }
        for open in tx.open_questions(conversation)? {
            tx.settle(&open, Verdict::Withdrawn)?;
        }
        tx.append(conversation, &Message::note(SET_ASIDE.into()))?;
        let quoted = |start: &String| format!("\"{}\"", short_request(start));
        let requests: Vec<_> = tx.drop_current_messages(conversation)?.iter().map(quoted).collect();
        let report = format!(
            "I set aside {}, because {why}. It may be half done, and I will not try it again by myself.",
            text::list(&requests, 10, " and ")
        );
        tracing::error!("{conversation}: a request was set aside, because {why}");
        tx.enqueue(conversation, Event::reply(ReplyKind::Failure, report))?;
        receipt::end_run(tx, conversation)
    }

    /// Returns once all that the conversation's run has changed is on record.
    pub async fn settled(&self, conversation: &str) {
        if let Ok(Some(run)) = self.services.store.tx(|tx| tx.current_run(conversation)) {
            self.services.undo.settled(run).await;
        }
    }

    /// The model has been told to expect their answers.
    pub fn note_specialists_stopped(&self, tx: &Tx, conversation: &str) -> Result<()> {
        let mut transcript = Transcript::load(tx, conversation)?;
        transcript.close_open_calls(tx)?;
        transcript.add_note(
            tx,
            "The owner stopped the specialists who were at work. No answer will come from those.",
        )
    }

    /// Ends the run and every waiting message with no reply. The run's task must be gone already.
    pub fn abandon(&self, tx: &Tx, conversation: &str) -> Result<()> {
        if let (Some(run), Some(_)) =
            (tx.current_run(conversation)?, tx.waiting_errand(conversation)?)
        {
            errand::close_errand(tx, run, Outcome::Unknown)?;
        }
        let mut transcript = Transcript::load(tx, conversation)?;
        transcript.close_open_calls(tx)?;
        while let Some(waiting) = tx.next_new_message(conversation)? {
            transcript.take(tx, &waiting, None, &[], self.timezone)?;
        }
        transcript.end_early(tx, STOPPED)?;
        receipt::end_run(tx, conversation)
    }
}

fn short_request(start: &str) -> String {
    text::shorten(&text::one_line(start), 60).into()
}
