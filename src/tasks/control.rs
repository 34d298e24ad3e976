//! Saving, pausing, starting and deleting a task, for the tool and the commands alike.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{Cause, Job, OWNER, Stage, State, Task, Tasks, Timing, Work, local_time};
use crate::store::Tx;
use crate::text;

const MAX_TASKS: u32 = 5000;
const MAX_TASKS_OF_GUEST: u32 = 100;
pub(super) const NOT_SERVING: &str =
    " Tasks run only under `steward serve`, which is not running now.";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Order {
    Pause,
    Resume,
    Run,
    Delete,
    /// Takes the task's grant away.
    Revoke,
}

impl Order {
    pub const NAMES: [(&str, Self); 5] = [
        ("pause", Self::Pause),
        ("resume", Self::Resume),
        ("run", Self::Run),
        ("delete", Self::Delete),
        ("revoke", Self::Revoke),
    ];
}

pub fn find(tx: &Tx, guest: i64, name: &str) -> Result<Task> {
    let name = text::one_line(name);
    let name = name.trim_matches(['"', '“', '”']);
    if let Some(task) = tx.task_named(guest, name)? {
        return Ok(task);
    }
    let names = tx.task_names(guest)?;
    let meant = text::nearest(name, names.iter().map(String::as_str));
    let meant = meant.map(|meant| format!(" Did you mean \"{meant}\"?"));
    bail!("There is no task \"{}\".{}", text::shorten(name, 64), meant.unwrap_or_default())
}

impl Task {
    /// A single slot that has passed is still owed. Of recurring ones, none is.
    pub fn activate(&mut self, now: i64) {
        (self.state, self.failures) = (State::Active, 0);
        self.due_at = match self.plan.timing {
            Timing::Once(at) => Some(at),
            ref timing => timing.next_after(now, self.plan.zone),
        };
    }

    pub fn rest(&mut self, state: State) {
        (self.state, self.due_at) = (state, None);
    }

    /// The needs stay on record, so that a change asks for them again.
    pub fn end_grant(&mut self) {
        self.plan.grants.iter_mut().for_each(|granted| granted.rule = None);
    }

    /// Says why a new task cannot be added, if it cannot.
    pub fn check_room(&self, tx: &Tx) -> Result<()> {
        let namesake = tx.task_named(self.guest, &self.name)?;
        ensure!(
            namesake.is_none_or(|old| old.state == State::Done),
            "a task of this name exists. Give another name, or use the action \"change\""
        );
        let most = if self.guest == OWNER { MAX_TASKS } else { MAX_TASKS_OF_GUEST };
        ensure!(tx.count_tasks(self.guest)? < most, "there can be {most} tasks; delete some first");
        Ok(())
    }

    /// Returns whether there were any.
    fn stop_jobs(&self, tx: &Tx, which: impl Fn(&Job) -> bool) -> Result<bool> {
        let mut open = tx.open_jobs(Some(self.id))?;
        open.retain(which);
        open.iter().try_for_each(|job| tx.stop_job(job.id)).map(|()| !open.is_empty())
    }
}

/// A hook's body was promised a run, and a draft has a question of its own.
fn is_under_way(job: &Job) -> bool {
    job.stage != Stage::Waiting && job.cause != Cause::Draft
}

impl Tasks {
    /// Adds the task, or gives the one with its id this plan in place of the work that it `had`. Returns
    /// what the owner is told.
    pub fn put(&self, tx: &Tx, mut task: Task, had: Option<&Work>) -> Result<String> {
        let (now, mut stopped) = (chrono::Utc::now().timestamp(), "");
        if task.id == 0 {
            task.check_room(tx)?;
            if let Some(mut finished) = tx.task_named(task.guest, &task.name)? {
                finished.rest(State::Deleted);
                tx.save_task(&mut finished)?;
            }
            task.activate(now);
        } else {
            let old = tx.task(task.id)?.filter(|old| old.state != State::Deleted);
            let old = old.context("the task was deleted meanwhile")?;
            ensure!(
                had == Some(&old.plan.work),
                "the task was changed meanwhile; look at it and try again"
            );
            let keeps_grant =
                old.plan.grants.iter().all(|granted| task.plan.grants.contains(granted));
            if (old.plan.work != task.plan.work || !keeps_grant)
                && old.stop_jobs(tx, is_under_way)?
            {
                stopped = " The run that was under way is stopped.";
            }
            old.withdraw_offers(tx)?;
            match old.state {
                State::Paused => task.rest(State::Paused),
                _ => task.activate(now),
            }
            // A slot that waits for a run to end is still owed.
            if old.plan.timing == task.plan.timing && old.due_at.is_some_and(|due| due <= now) {
                task.due_at = old.due_at;
            }
        }
        tx.save_task(&mut task)?;
        Ok(format!(
            "It runs {}. {}{stopped}",
            task.plan.timing.describe(&task.name, task.plan.zone),
            self.outlook(&task)
        ))
    }

    /// Returns what the owner is told.
    pub fn carry_out(&self, tx: &Tx, order: Order, mut task: Task) -> Result<String> {
        let (now, name) = (chrono::Utc::now().timestamp(), format!("\"{}\"", task.name));
        let told = match order {
            Order::Pause | Order::Resume if task.state == State::Done => {
                bail!("{name} has run, and has no time to come.")
            }
            Order::Pause => {
                task.rest(State::Paused);
                task.stop_jobs(tx, |job| {
                    job.cause != Cause::Draft && (is_under_way(job) || job.cause != Cause::Hook)
                })?;
                format!("Paused {name}.")
            }
            Order::Resume if task.state == State::Active => {
                format!("{name} is not paused. {}", self.outlook(&task))
            }
            Order::Resume => {
                task.activate(now);
                task.withdraw_mending(tx)?;
                format!("Resumed {name}. {}", self.outlook(&task))
            }
            Order::Run => {
                ensure!(
                    task.plan.work != Work::Dictation,
                    "{name} runs only on what is posted to it."
                );
                let open = tx.open_jobs(Some(task.id))?;
                ensure!(
                    open.iter().all(|job| job.cause == Cause::Draft || job.is_stopped),
                    "{name} has a run under way or waiting."
                );
                tx.add_job(&task, Cause::Owner, now, None)?;
                if self.are_run {
                    format!("Started {name}.")
                } else {
                    format!("{name} waits to run.{NOT_SERVING}")
                }
            }
            Order::Delete if task.plan.work == Work::Heartbeat => {
                bail!("The heartbeat is built in. Pause it, or empty HEARTBEAT.md.")
            }
            Order::Delete if task.plan.work.is_reflection() => {
                bail!("{name} is built in. Pause it, or set memory.reflection to false.")
            }
            Order::Delete => {
                task.rest(State::Deleted);
                task.stop_jobs(tx, |_| true)?;
                task.withdraw_offers(tx)?;
                format!("Deleted {name}.")
            }
            Order::Revoke => {
                task.plan.grants.clear();
                task.stop_jobs(tx, is_under_way)?;
                format!("{name} has no grant now.")
            }
        };
        tx.save_task(&mut task)?;
        Ok(told.trim_end().into())
    }

    fn outlook(&self, task: &Task) -> String {
        let next = match (task.state, task.due_at) {
            (State::Paused, _) => "It is paused.".into(),
            (_, Some(due)) => format!("Next run: {}.", self.next_run(task, due)),
            (_, None) => String::new(),
        };
        next + if self.are_run { "" } else { NOT_SERVING }
    }

    /// In the task's zone, and in the owner's if their clocks differ.
    pub(super) fn next_run(&self, task: &Task, due: i64) -> String {
        let [there, here] = [task.plan.zone, self.zone].map(|zone| local_time(due, zone));
        match there == here {
            true => here,
            false => format!("{there} in {}, which is {here} in {}", task.plan.zone.0, self.zone.0),
        }
    }
}
