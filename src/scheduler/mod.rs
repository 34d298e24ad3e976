//! Sets tasks off when they are due, and sees each job through to its report. All that it knows is
//! in the store, so it can be killed at any point.

mod alarm;
mod due;
mod heartbeat;
mod hooks;
mod mail;
mod reflection;
mod report;
mod work;

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use tokio::sync::{Semaphore, oneshot};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::alarm::Alarm;
use self::due::Clock;
pub use self::hooks::{HookAnswer, HookRefusal};
use crate::config::HeartbeatConfig;
use crate::gateway::Gateway;
use crate::store::{Store, Tx};
use crate::tasks::{Job, JobId, Offer, Stage, State, Storage, TaskId, Tasks, Work};

/// Of scripts, and of prompts: one that waits for the model holds up no script.
const JOBS_AT_ONCE: usize = 4;
/// Seconds. The longest time between two looks at the store.
const LONGEST_SLEEP: i64 = 60;
const FINISHED_TASKS_KEPT: i64 = 7 * 24 * 60 * 60;

pub struct Scheduler {
    gateway: Gateway,
    heartbeat: HeartbeatConfig,
    scripts: Semaphore,
    prompts: Semaphore,
    /// Requests to hooks that wait for their job's answer.
    callers: Mutex<HashMap<JobId, oneshot::Sender<HookAnswer>>>,
    rates: Mutex<hooks::Rates>,
}

type Workers = HashMap<JobId, (AbortOnDropHandle<()>, CancellationToken)>;

fn now() -> i64 {
    chrono::Utc::now().timestamp()
}

impl Scheduler {
    pub fn new(gateway: Gateway, heartbeat: HeartbeatConfig) -> Self {
        let ([scripts, prompts], (callers, rates)) =
            ([JOBS_AT_ONCE; 2].map(Semaphore::new), <_>::default());
        Self { gateway, heartbeat, scripts, prompts, callers, rates }
    }

    fn store(&self) -> &Store {
        self.gateway.store()
    }

    fn tasks(&self) -> &Tasks {
        &self.gateway.agent().services.tasks
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>) -> Result<()> {
        let (started, mut workers) = (now(), Workers::new());
        let (mut changes, mut alarm) = (self.store().watch_tasks(), Alarm::start().await?);
        self.store()
            .insist(|tx| self.set_up_heartbeat(tx).and_then(|()| self.set_up_reflection(tx)))
            .await?;
        self.sweep();
        loop {
            changes.mark_unchanged();
            let clock = Clock { now: now(), started };
            let next = self.look(clock, &mut workers).unwrap_or_else(|error| {
                tracing::error!("Tasks: {error:#}");
                clock.now + 3
            });
            alarm.set(next).await?;
            tokio::select! {
                () = alarm.rings() => {}
                _ = changes.changed() => {}
            }
        }
    }

    /// Returns when to look again.
    fn look(self: &Arc<Self>, clock: Clock, workers: &mut Workers) -> Result<i64> {
        let (jobs, next, has_removed) = self.store().tx(|tx| {
            Offer::settle_all(tx)?;
            let mut left = tx.tasks_left(State::Deleted, i64::MAX)?;
            left.extend(tx.tasks_left(State::Done, clock.now - FINISHED_TASKS_KEPT)?);
            left.iter().try_for_each(|task| tx.remove_task(*task))?;
            due::mend_clock(tx, clock.now)?;
            due::set_off(tx, clock, || self.wants_review(tx), |task| self.tasks().chat_of(task))?;
            let next =
                tx.tasks_due(clock.now + LONGEST_SLEEP, 1)?.pop().and_then(|task| task.due_at);
            Ok((self.jobs_to_work_on(tx)?, next, !left.is_empty()))
        })?;
        if has_removed {
            self.sweep();
        }
        workers.retain(|_, (worker, _)| !worker.is_finished());
        for job in jobs {
            let spawn = || {
                let stop = CancellationToken::new();
                (
                    AbortOnDropHandle::new(tokio::spawn(self.clone().work(job.id, stop.clone()))),
                    stop,
                )
            };
            let (_, stop) = workers.entry(job.id).or_insert_with(spawn);
            if job.is_stopped {
                stop.cancel();
            }
        }
        Ok(next.unwrap_or(clock.now + LONGEST_SLEEP))
    }

    /// Of each task's runs, only the oldest. A message needs no worker, and is sent here.
    fn jobs_to_work_on(&self, tx: &Tx) -> Result<Vec<Job>> {
        let (mut busy, mut jobs) = (HashSet::<TaskId>::new(), Vec::new());
        for job in tx.open_jobs(None)? {
            let Some(task) = tx.task(job.task)? else { continue };
            if job.is_held(&task) {
                continue;
            }
            let is_next = job.stands_alone(&task) || busy.insert(task.id);
            match &task.plan.work {
                Work::Message(text)
                    if is_next && job.stage == Stage::Waiting && !job.is_stopped =>
                {
                    self.send_message(tx, &job, &task, text)?;
                    busy.remove(&task.id);
                }
                _ => jobs.extend((is_next || job.is_stopped).then_some(job)),
            }
        }
        Ok(jobs)
    }

    fn sweep(&self) {
        Storage::sweep(&self.tasks().home, self.store());
    }
}
