//! Tasks and their runs, as the owner and the model are shown them.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::control::NOT_SERVING;
use super::timing::in_zone;
use super::{
    Cause, Delivered, Job, OWNER, Reflection, Stage, State, Task, Tasks, Upshot, Work, local_time,
};
use crate::memory::checklist;
use crate::store::{Spent, Tx};
use crate::text::{self, count, reveal_invisible};

const RUNS_SHOWN: usize = 10;

/// A listing in words.
pub struct Listed {
    pub text: String,
    /// A name in it may be outside text.
    pub is_marked: bool,
}

/// What `steward tasks --json` prints.
#[derive(Debug, Serialize, Deserialize)]
pub struct TaskView {
    name: String,
    kind: String,
    state: State,
    schedule: String,
    timezone: String,
    next_run: Option<String>,
    work: String,
    grants: Vec<String>,
    failures_in_a_row: u32,
    /// Newest first.
    runs: Vec<RunView>,
}

#[derive(Debug, Serialize, Deserialize)]
struct RunView {
    at: String,
    cause: Cause,
    late: bool,
    missed: u32,
    result: String,
    delivery: Option<Delivered>,
    text: String,
    skipped: Vec<String>,
    receipt: Option<String>,
    cost: Spent,
}

impl Job {
    /// A run is "ok" only once the owner has what it said.
    fn result(&self) -> &'static str {
        match (self.ending.as_ref().map(|ending| ending.upshot), self.delivery) {
            (None, _) if self.stage == Stage::Waiting || self.cause == Cause::Draft => "waiting",
            (None, _) => "running",
            (Some(Upshot::Spoke), Some(Delivered::Yes | Delivered::Returned)) => "ok",
            (Some(Upshot::Spoke), _) => "undelivered",
            (Some(Upshot::Silent), _) => "silent",
            (Some(Upshot::Failed), _) => "failed",
            (Some(Upshot::Skipped), _) => "skipped",
            (Some(Upshot::Stopped), _) => "stopped",
        }
    }

    fn line(&self, task: &Task) -> String {
        let cause = match self.cause {
            Cause::Schedule => None,
            Cause::Owner => Some("by hand"),
            Cause::Hook => Some("by hook"),
            Cause::Draft => Some("a draft"),
        };
        let delivery = self.delivery.map(|delivery| match delivery {
            Delivered::Queued => "queued",
            Delivered::Refused => "refused by the chat, and still queued",
            Delivered::Replaced => "refused by the chat",
            Delivered::Yes => "delivered",
            Delivered::Returned => "returned to the caller",
        });
        let cost = self.ending.as_ref().map(|ending| match ending.spent.input {
            0 => "no tokens".into(),
            _ => ending.spent.to_string(),
        });
        let facts = [Some(self.result()), cause, self.is_late.then_some("late"), delivery];
        let facts = (facts.into_iter().flatten().map(String::from))
            .chain(
                (self.missed > 0).then(|| format!("{} missed", count(self.missed, "other slot"))),
            )
            .chain(
                (!self.skipped.is_empty())
                    .then(|| format!("{} skipped", count(self.skipped.len(), "action"))),
            )
            .chain(cost);
        format!("{}: {}", local_time(self.at, task.plan.zone), facts.collect::<Vec<_>>().join("; "))
    }
}

fn built_in(tx: &Tx, guest: i64) -> Result<Vec<Task>> {
    let named = Reflection::ALL
        .iter()
        .filter(|_| guest == OWNER)
        .map(|(name, ..)| tx.task_named(OWNER, name));
    named.filter_map(Result::transpose).collect()
}

fn grants_of(task: &Task) -> Vec<String> {
    task.plan
        .grants
        .iter()
        .filter(|granted| granted.rule.is_some())
        .map(|granted| task.plan.wording_of(granted))
        .collect()
}

impl Tasks {
    /// The heartbeat is left out while it has nothing to review.
    fn listed(&self, tx: &Tx, guest: i64, limit: u32) -> Result<Vec<Task>> {
        let mut tasks = tx.tasks_of(guest, limit.saturating_add(4))?;
        tasks.retain(|task| {
            task.plan.work != Work::Heartbeat || !matches!(checklist(&self.home), Ok(None))
        });
        tasks.retain(|task| !task.plan.work.is_reflection());
        tasks.truncate(limit as usize);
        Ok(tasks)
    }

    fn heading(&self, task: &Task) -> String {
        let outlook = match (task.state, task.due_at) {
            (State::Paused, _) => "\n  Paused".into(),
            (State::Broken, _) => "\n  Paused, because it kept failing".into(),
            (State::Done, _) => "\n  Done".into(),
            (_, Some(due)) => format!("\n  Next: {}", self.next_run(task, due)),
            (_, None) => String::new(),
        };
        let when = task.plan.timing.describe(&task.name, task.plan.zone);
        format!("{} – {}, {when}{outlook}", task.name, task.plan.work.kind())
    }

    pub fn list(&self, tx: &Tx, guest: i64, limit: u32) -> Result<Listed> {
        let (tasks, mut entries) = (self.listed(tx, guest, limit.saturating_add(1))?, Vec::new());
        for task in tasks.iter().take(limit as usize) {
            let running =
                tx.open_jobs(Some(task.id))?.into_iter().find(|job| job.cause != Cause::Draft);
            let last = running
                .or(tx.last_job(task.id)?)
                .map(|job| format!("\n  Last: {}", job.line(task)));
            entries.push(self.heading(task) + &last.unwrap_or_default());
        }
        entries.extend(
            (tasks.len() > limit as usize)
                .then(|| format!("These are the first {limit}. `steward tasks` lists all.")),
        );
        entries.extend((!self.are_run && !tasks.is_empty()).then(|| NOT_SERVING.trim().into()));
        entries.extend(tasks.is_empty().then(|| "There are no tasks.".into()));
        let built_in = built_in(tx, guest)?;
        let name = |task: &Task| {
            format!("{}{}", task.name, if task.state == State::Active { "" } else { " (paused)" })
        };
        let built_in: Vec<_> = built_in.iter().map(name).collect();
        entries.extend(
            (!built_in.is_empty())
                .then(|| format!("Built in, for memory: {}.", built_in.join(", "))),
        );
        Ok(Listed {
            text: entries.join("\n\n"),
            is_marked: tasks.iter().any(|task| task.plan.is_marked),
        })
    }

    /// It holds outside text.
    pub fn show(&self, tx: &Tx, task: &Task) -> Result<String> {
        let mut sections = vec![self.heading(task), reveal_invisible(&task.plan.work.in_full())];
        let grants = grants_of(task);
        sections.extend((!grants.is_empty()).then(|| format!("Grant:\n{}", grants.join("\n"))));
        let run = |job: &Job| {
            let said = job
                .ending
                .iter()
                .flat_map(|ending| [Some(&ending.text), ending.receipt.as_ref()])
                .flatten();
            let skipped = job.skipped.iter().map(|skipped| format!("Skipped: {skipped}"));
            let notes = said.filter(|text| !text.is_empty()).cloned().chain(skipped);
            let notes =
                notes.map(|note| format!("\n  {}", text::shorten(&text::one_line(&note), 200)));
            job.line(task) + &notes.collect::<String>()
        };
        let runs: Vec<_> = tx.jobs_of(task.id)?.iter().take(RUNS_SHOWN).map(run).collect();
        sections.extend((!runs.is_empty()).then(|| format!("Latest runs:\n{}", runs.join("\n"))));
        Ok(sections.join("\n\n"))
    }

    pub fn views(&self, tx: &Tx, guest: i64) -> Result<Vec<TaskView>> {
        self.listed(tx, guest, u32::MAX)?
            .iter()
            .chain(&built_in(tx, guest)?)
            .map(|task| Ok(TaskView::of(task, tx.last_job(task.id)?)))
            .collect()
    }
}

impl TaskView {
    pub fn of(task: &Task, jobs: impl IntoIterator<Item = Job>) -> Self {
        let time = |at| in_zone(at, task.plan.zone).to_rfc3339();
        let run = |job: Job| {
            let result = job.result().into();
            let (text, receipt, cost) = job
                .ending
                .map(|ending| (ending.text, ending.receipt, ending.spent))
                .unwrap_or_default();
            RunView {
                at: time(job.at),
                cause: job.cause,
                late: job.is_late,
                missed: job.missed,
                result,
                delivery: job.delivery,
                text,
                skipped: job.skipped.iter().map(ToString::to_string).collect(),
                receipt,
                cost,
            }
        };
        Self {
            name: task.name.clone(),
            kind: task.plan.work.kind().into(),
            state: task.state,
            schedule: task.plan.timing.describe(&task.name, task.plan.zone),
            timezone: task.plan.zone.into(),
            next_run: task.due_at.map(time),
            work: task.plan.work.in_full(),
            grants: grants_of(task),
            failures_in_a_row: task.failures,
            runs: jobs.into_iter().map(run).collect(),
        }
    }
}
