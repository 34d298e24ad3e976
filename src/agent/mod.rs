//! Answers a conversation's messages with the model and the tools. It knows no channel.

mod prompt;
mod receipt;
mod run;
mod transcript;
mod undo;

use std::sync::Arc;

use anyhow::Result;

pub use self::receipt::files_changed;
use self::run::Run;
use self::transcript::Transcript;
use crate::config::{Budget, Zone};
use crate::model::{Model, ToolSpec};
use crate::protocol::{Event, ReplyKind};
use crate::store::Tx;
use crate::tools::{self, Services};

/// Without these notes, the model would take an old request for a part of the next one.
const GAVE_UP: &str = "The work ended here unfinished. Take it up again only if the owner asks.";
const STOPPED: &str = "The owner stopped the work here. Take it up again only if they ask.";

pub struct Agent {
    pub model: Model,
    pub services: Arc<Services>,
    tools: Vec<ToolSpec>,
    budget: Budget,
    pub timezone: Zone,
}

impl Agent {
    pub fn new(model: Model, services: Arc<Services>, budget: Budget, timezone: Zone) -> Self {
        Self { model, services, tools: tools::core_specs(), budget, timezone }
    }

    /// Ends with a reply in the outbox. On an error, the messages are still waiting.
    pub async fn run(&self, conversation: &str) -> Result<()> {
        if let Some(target) = self.services.store.tx(|tx| tx.waiting_undo(conversation))? {
            return self.undo(conversation, target).await;
        }
        let Err(error) = Run::load(self, conversation)?.until_answered().await else {
            return Ok(());
        };
        let why = error.downcast::<run::Halt>()?.to_string();
        self.services.store.tx(|tx| self.give_up(tx, conversation, &why))
    }

    /// Ends the run with `why` as its reply. Messages that it has not seen go on waiting.
    pub fn give_up(&self, tx: &Tx, conversation: &str, why: &str) -> Result<()> {
        Transcript::load(tx, conversation)?.end_early(tx, GAVE_UP)?;
        tx.enqueue(conversation, Event::reply(ReplyKind::Failure, why))?;
        receipt::end_run(tx, conversation)
    }

    /// Returns once all that the conversation's run has changed is on record.
    pub async fn settled(&self, conversation: &str) {
        if let Ok(Some(run)) = self.services.store.tx(|tx| tx.current_run(conversation)) {
            self.services.undo.settled(run).await;
        }
    }

    /// Ends the run and every waiting message with no reply. The run's task must be gone already.
    pub fn abandon(&self, tx: &Tx, conversation: &str) -> Result<()> {
        let mut transcript = Transcript::load(tx, conversation)?;
        transcript.close_open_calls(tx)?;
        transcript.take_new_messages(tx, self.timezone)?;
        transcript.end_early(tx, STOPPED)?;
        receipt::end_run(tx, conversation)
    }
}
