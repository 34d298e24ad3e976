//! `delegate`. Each job is a conversation of its own, which the gateway sees through.

use anyhow::{Context as _, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::registry::{self, register};
use super::{Context, Output, Services, Tool};
use crate::gate::{Action, ActionKind, Describe, Origin, Permit, Role, Tier};
use crate::protocol::{Brief, Incoming, is_fleeting};
use crate::specialists::{self, Known, Specialist};
use crate::store::{Delegation, Tx};
use crate::text;

const MAX_AT_ONCE: usize = 8;
const MAX_TASK_BYTES: usize = 64 * 1024;
const BRIEF: &str = "[Steward hands you this job on the owner's behalf. Do it now, and ask nothing. Your answer goes \
    to Steward, who sees nothing else of your work; name in it whatever you were refused.]";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Delegate {
    /// They are done at the same time
    jobs: Vec<Job>,
    /// Do not wait: each answer comes later, as a message
    #[serde(default)]
    background: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Job {
    /// The specialist's name
    to: String,
    /// All that it needs to know, since it does not see this conversation
    task: String,
}

register!(Delegate);

impl Services {
    fn known(&self) -> Known<'_> {
        Known {
            tools: registry::all().iter().map(|tool| tool.name).collect(),
            folders: &self.folders,
        }
    }

    pub fn specialists(&self) -> Vec<(String, Result<Specialist>)> {
        specialists::all(&self.home, &self.known())
    }

    pub fn find_specialist(&self, name: &str) -> Result<Specialist> {
        specialists::find(&self.home, &self.known(), name)
    }
}

/// Harmless in itself: all that a specialist does goes through the gate.
impl Describe for Delegate {
    fn describe(&self) -> Action {
        let names: Vec<_> = self.jobs.iter().map(|job| job.to.clone()).collect();
        let jobs: Vec<_> =
            self.jobs.iter().map(|Job { to, task }| format!("{to}: {task}")).collect();
        Action::new(
            Self::ACTIONS[0],
            format!("Hand work to {}", text::list(&names, 3, ", ")),
            jobs.join("\n\n"),
        )
    }
}

impl Tool for Delegate {
    const NAME: &str = "delegate";
    const DESCRIPTION: &str =
        "Hand work to the owner's specialists (subagents), several at once or in the background.";
    const ACTIONS: &[ActionKind] = &[ActionKind { name: "agent.delegate", tier: Tier::ReadOnly }];
    const IS_FOR_CODE: bool = false;

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let (Self { jobs, background }, Context { services, origin, .. }) =
            (permit.spend(), context);
        ensure!(
            origin.run.guest.is_none() && origin.run.role() != Some(Role::Draft),
            "Not run: there are no specialists here"
        );
        ensure!(!jobs.is_empty(), "Not run: give at least one job");
        ensure!(
            jobs.iter().all(|job| (1..=MAX_TASK_BYTES).contains(&job.task.trim().len())),
            "Not run: a task is 1 byte to 64 KiB long"
        );
        // A later answer needs a conversation that is still there.
        let can_go_on = services.tasks.are_run
            && origin.run.mandate.is_none()
            && !is_fleeting(&origin.conversation);
        let (store, mut changes) = (&services.store, services.store.watch_tasks());
        // After a restart they are there already.
        if store.tx(|tx| jobs_of(tx, origin))?.is_empty() {
            let named = jobs
                .into_iter()
                .take(MAX_AT_ONCE + 1)
                .map(|job| Ok((services.find_specialist(&job.to)?.name, job.task)));
            let jobs = named.collect::<Result<Vec<_>>>().context("Not run")?;
            store.tx(|tx| hand_over(tx, &jobs, !(background && can_go_on), origin))?;
        }
        // A crash during the wait is not this run's doing.
        store.tx(|tx| tx.set_active(origin.run.id, false).map(|()| tx.note_tasks_changed()))?;
        loop {
            changes.mark_unchanged();
            if let Some(output) = store.insist(|tx| result(tx, can_go_on, origin)).await? {
                return Ok(output);
            }
            changes.changed().await?;
        }
    }
}

fn jobs_of(tx: &Tx, origin: &Origin) -> Result<Vec<Delegation>> {
    Ok(tx
        .delegations_by(&origin.conversation)?
        .into_iter()
        .filter(|job| job.step == origin.step)
        .collect())
}

fn hand_over(tx: &Tx, jobs: &[(String, String)], is_awaited: bool, origin: &Origin) -> Result<()> {
    let (caller, payer) = (&*origin.conversation, origin.run.payer);
    let at_work = tx.delegations_by(caller)?.iter().filter(|job| job.answer.is_none()).count();
    ensure!(
        at_work + jobs.len() <= MAX_AT_ONCE,
        "Not run: {MAX_AT_ONCE} jobs can be under way at once, and {at_work} are"
    );
    for (specialist, task) in jobs {
        let title = text::shorten(&text::one_line(task), 60).into_owned();
        let mut job = Delegation {
            caller: caller.into(),
            step: origin.step.clone(),
            payer,
            specialist: specialist.clone(),
            title: title.clone(),
            chat: origin.chat().into(),
            is_awaited,
            ..<_>::default()
        };
        tx.add_delegation(&mut job)?;
        let conversation = job.conversation();
        tx.bind(&conversation, Some(specialist))?;
        tx.is_marked(caller)?.then(|| tx.mark(&conversation)).transpose()?;
        tx.suspect(caller)?.map(|source| tx.note_suspect(&conversation, &source)).transpose()?;
        let brief = Brief {
            title: format!("{specialist}: {title}"),
            instructions: format!("{BRIEF}\n{task}"),
            outside: None,
            payer: Some(payer),
        };
        tx.accept(&conversation, &Incoming { brief: Some(brief.into()), ..<_>::default() })?;
    }
    Ok(())
}

/// `None` while there is something to wait for. The owner's next message ends the wait.
fn result(tx: &Tx, can_go_on: bool, origin: &Origin) -> Result<Option<Output>> {
    let jobs = jobs_of(tx, origin)?;
    let (done, left): (Vec<_>, Vec<_>) =
        jobs.iter().partition(|job| job.is_awaited && job.answer.is_some());
    if left.iter().any(|job| job.is_awaited) && !tx.has_new_messages(&origin.conversation)? {
        return Ok(None);
    }
    tx.set_active(origin.run.id, true)?;
    let names: Vec<_> = left.iter().map(|job| job.specialist.clone()).collect();
    let note = match (names.join(", "), can_go_on) {
        (names, _) if names.is_empty() => names,
        (names, true) => {
            tx.stop_awaiting(&origin.step)?;
            format!(
                "At work in the background: {names}. Each answer will come as a message, so do not wait or ask again."
            )
        }
        (names, false) => {
            tx.stop_delegations(&origin.conversation, false)?;
            format!("Stopped half way, because the owner wrote: {names}.")
        }
    };
    let answer = |job: &&Delegation| {
        format!(
            "## {}: {}\n{}",
            job.specialist,
            job.title,
            job.answer.as_deref().unwrap_or_default()
        )
    };
    Ok(Some(
        Output::note(note)
            .with_outside("specialists", done.iter().map(answer).collect::<Vec<_>>().join("\n\n")),
    ))
}
