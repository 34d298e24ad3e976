//! One run of a task. It has a conversation of its own, which no channel serves.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{State, Task, TaskId, Work};
use crate::gate::{Holder, Mandate, Role, Skipped};
use crate::memory::Edits;
use crate::store::{Spent, Tx};

pub type JobId = i64;

const PREFIX: &str = "task:";

#[derive(Clone, Debug)]
pub struct Job {
    pub id: JobId,
    pub task: TaskId,
    pub conversation: String,
    pub cause: Cause,
    /// Its slot, or when it was asked for.
    pub at: i64,
    /// Other slots that it stands for.
    pub missed: u32,
    pub is_late: bool,
    pub stage: Stage,
    pub is_stopped: bool,
    /// Where its report and its questions go, once it has begun.
    pub chat: String,
    pub most_tokens: Option<u64>,
    pub skipped: Vec<Skipped>,
    pub ending: Option<Ending>,
    /// `None` if it had nothing to deliver.
    pub delivery: Option<Delivered>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Schedule,
    Owner,
    Hook,
    /// One call that an earlier job left waiting for the owner's yes.
    Draft,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    Waiting,
    /// Its script has been started, and must not be started again.
    Script,
    Agent,
}

/// Its JSON is stored data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ending {
    pub upshot: Upshot,
    /// What it said, or why it failed.
    pub text: String,
    /// What Steward added to its report.
    pub note: String,
    pub receipt: Option<String>,
    pub spent: Spent,
    /// For the owner to approve.
    #[serde(skip)]
    pub proposal: Option<Edits>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Upshot {
    Spoke,
    Silent,
    Failed,
    /// A budget was used up, which is no fault of the task's.
    Skipped,
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delivered {
    Queued,
    /// The channel would not take it. It is tried again at the next start.
    Refused,
    /// It was refused, and a later one with the same words has its place.
    Replaced,
    #[serde(rename = "delivered")]
    Yes,
    /// As the answer to a hook's request.
    Returned,
}

impl Job {
    pub fn conversation(task: &str, job: impl std::fmt::Display) -> String {
        format!("{PREFIX}{task}/{job}")
    }

    /// It may wait for the owner, so it holds up no other run of its task.
    pub fn stands_alone(&self, task: &Task) -> bool {
        self.cause == Cause::Draft || task.plan.work == Work::Dictation
    }

    /// A hook's body waits while the hook is paused.
    pub fn is_held(&self, task: &Task) -> bool {
        self.stage == Stage::Waiting
            && self.cause == Cause::Hook
            && task.state != State::Active
            && !self.is_stopped
    }

    /// What the gate holds the conversation to, if it is a job's.
    pub fn mandate_in(tx: &Tx, conversation: &str) -> Result<Option<Mandate>> {
        let Some(named) = conversation.strip_prefix(PREFIX) else { return Ok(None) };
        let id = named.rsplit('/').next().unwrap_or_default().parse()?;
        let job = tx.job(id)?.context("the job is gone")?;
        let task = tx.task(job.task)?.context("the task is gone")?;
        let role = match (job.cause, &task.plan.work) {
            (Cause::Draft, _) => Role::Draft,
            (_, Work::Dictation) => Role::Dictation,
            _ => Role::Unattended,
        };
        // A draft outlasts changes to the task, so it asks for all that it does.
        let grants =
            if job.is_stopped || role == Role::Draft { Vec::new() } else { task.plan.grants };
        Ok(Some(Mandate {
            role,
            holder: if job.stage == Stage::Script { Holder::Script } else { Holder::Agent },
            task: task.id,
            name: task.name,
            job: job.id,
            chat: job.chat,
            grants,
            most_tokens: job.most_tokens,
        }))
    }
}

impl Ending {
    pub fn new(upshot: Upshot, text: impl Into<String>) -> Self {
        Self {
            upshot,
            text: text.into(),
            note: String::new(),
            receipt: None,
            spent: Spent::default(),
            proposal: None,
        }
    }
}
