//! Starts a task for whoever has its token.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use tokio::sync::oneshot;

use super::{Scheduler, now};
use crate::store::Tx;
use crate::tasks::{Cause, Job, OWNER, State, Task, TaskId, Timing, Work};
use crate::{lock, text};

const MAX_PER_MINUTE: usize = 60;
const MINUTE: Duration = Duration::from_secs(60);
pub const MAX_WAITING: usize = 100;
/// They run side by side, since one may wait for a yes.
const MAX_DICTATIONS: usize = 10;
/// Phones give up on a request after a minute.
const PATIENCE: Duration = Duration::from_secs(50);

/// When each hook's latest requests came.
pub type Rates = HashMap<TaskId, VecDeque<Instant>>;

/// Proof that a request had the hook's token, and is within its rate.
pub struct Hook(Task);

pub enum HookAnswer {
    /// It is stored, and the rest happens in the chat.
    Accepted(&'static str),
    Answered(String),
    Failed(String),
}

#[derive(Debug, thiserror::Error)]
pub enum HookRefusal {
    #[error(
        "No hook has this name and token. Send the token as `Authorization: Bearer TOKEN`, or as ?token=TOKEN."
    )]
    Unknown,
    #[error("This hook is paused.")]
    Paused,
    #[error("The body is empty, so there is nothing to do.")]
    Empty,
    #[error("A hook takes {MAX_PER_MINUTE} requests a minute. Try again in {0} s.")]
    TooFast(u64),
    #[error("This hook has {0} requests that are not done yet. Try again later.")]
    TooMany(usize),
}

impl Scheduler {
    pub fn admit(&self, name: &str, token: &str) -> Result<Hook> {
        let task = self.store().tx(|tx| tx.task_named(OWNER, name))?;
        // Digests are compared, so the time taken says nothing of the token.
        let Some(task) = task.filter(|task| task.plan.timing == Timing::Hook(text::digest(token)))
        else {
            bail!(HookRefusal::Unknown);
        };
        let mut rates = lock(&self.rates);
        rates.retain(|_, times| times.back().is_some_and(|latest| latest.elapsed() < MINUTE));
        let times = rates.entry(task.id).or_default();
        times.retain(|time| time.elapsed() < MINUTE);
        if times.len() >= MAX_PER_MINUTE {
            bail!(HookRefusal::TooFast(MINUTE.saturating_sub(times[0].elapsed()).as_secs() + 1));
        }
        times.push_back(Instant::now());
        Ok(Hook(task))
    }

    /// Once this returns, the body is on disk.
    pub async fn post(&self, Hook(admitted): Hook, body: &str) -> Result<HookAnswer> {
        let (caller, mut answer) = oneshot::channel();
        let mut changes = self.store().watch_tasks();
        let store = |tx: &Tx| {
            let task = tx.task(admitted.id)?.filter(|task| {
                task.plan.timing == admitted.plan.timing && task.state != State::Deleted
            });
            let task = task.ok_or(HookRefusal::Unknown)?;
            ensure!(task.state == State::Active, HookRefusal::Paused);
            let is_dictation = task.plan.work == Work::Dictation;
            ensure!(!is_dictation || !body.trim().is_empty(), HookRefusal::Empty);
            let open = tx.open_jobs(Some(task.id))?.len();
            ensure!(
                open < if is_dictation { MAX_DICTATIONS } else { MAX_WAITING },
                HookRefusal::TooMany(open)
            );
            let job = tx.add_job(&task, Cause::Hook, now(), Some(body))?;
            is_dictation.then(|| lock(&self.callers).insert(job.id, caller));
            Ok(is_dictation.then_some(job))
        };
        let Some(Job { conversation, .. }) = self.store().synced_tx(store)? else {
            return Ok(HookAnswer::Accepted("Accepted."));
        };
        let has_asked = async {
            while self
                .store()
                .tx(|tx| tx.open_questions(&conversation))
                .is_ok_and(|open| open.is_empty())
            {
                let _ = changes.changed().await;
            }
        };
        let meanwhile = tokio::select! {
            Ok(answer) = &mut answer => return Ok(answer),
            () = has_asked => "That needs your yes. I have asked in our chat, and will answer there.",
            () = tokio::time::sleep(PATIENCE) => "I am still working on it, and will answer in our chat.",
        };
        answer.close();
        Ok(answer.try_recv().unwrap_or(HookAnswer::Accepted(meanwhile)))
    }
}
