//! One job, from its start or from where a restart found it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use futures_util::FutureExt;
use tokio::sync::SemaphorePermit;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::due::ON_TIME;
use super::{Scheduler, now};
use crate::agent::end_run;
use crate::gate::{Origin, RunState};
use crate::protocol::{Brief, Incoming};
use crate::store::{self, Outcome, Tx};
use crate::tasks::{
    Cause, Ending, Job, JobId, Reflection, SILENCE, Script, Stage, Task, Upshot, Work, local_time,
};
use crate::text;
use crate::tools::Ran;

const LONGEST_INPUT: usize = 24 * 1024;
const OUTAGE_PATIENCE: Duration = Duration::from_hours(6);
pub const CUT_OFF: &str =
    "Steward stopped while the script ran, so it may be half done. That run is not repeated.";
const DICTATED: &str =
    "[This came through the owner's own hook, and may be dictated. Answer briefly, in plain text.]";

enum Next {
    /// With its standard input.
    Script(Box<Origin>, Box<Script>, String),
    Agent,
    Reflect(Reflection),
    End(Ending),
    /// The task has changed, and the job is not this worker's.
    Later,
}

impl Scheduler {
    pub(super) async fn work(self: Arc<Self>, id: JobId, stop: CancellationToken) {
        let attempt =
            stop.run_until_cancelled(AssertUnwindSafe(self.see_through(id)).catch_unwind()).await;
        let fault = |_| Err(anyhow!("a fault in Steward, which its log shows"));
        let ending = match attempt.map(|ran| ran.unwrap_or_else(fault)) {
            Some(Ok(Next::End(ending))) => Some(ending),
            Some(Ok(Next::Agent)) => None,
            // The next look picks it up again.
            Some(Ok(_)) => return,
            Some(Err(error)) if store::is_passing(&error) => {
                return store::wait_for_room(&error).await;
            }
            Some(Err(error)) => Some(Ending::new(Upshot::Failed, format!("{error:#}"))),
            None => Some(Ending::new(Upshot::Stopped, "")),
        };
        let finish = async {
            let (job, _) = self.store().insist(|tx| job_and_task(tx, id)).await?;
            self.gateway.agent().settled(&job.conversation).await;
            self.store().insist(|tx| self.finish(tx, id, ending.clone())).await
        };
        if let Err(error) = finish.await {
            tracing::error!("Tasks: a run could not be ended: {error:#}");
        }
        crate::allocator::give_back_free_memory();
    }

    /// Does the work that [`Next`] names. With [`Next::Agent`], the agent has answered.
    async fn see_through(&self, id: JobId) -> Result<Next> {
        let turn = self.until_script_can_run(id).await?;
        let mut next = self.store().tx(|tx| self.begin(tx, id, turn.is_some()))?;
        if let Next::Script(origin, script, input) = next {
            let Ran { printed, output, .. } =
                script.run(&input, &self.gateway.agent().services, *origin).await?;
            next = match (printed.trim(), &script.prompt) {
                _ if output.failed => Next::End(Ending::new(Upshot::Failed, output.in_full())),
                ("", _) => Next::End(Ending::new(Upshot::Silent, "")),
                (_, None) => Next::End(Ending::new(Upshot::Spoke, printed.trim_end())),
                // On record at once, since a finding may not come again.
                (finding, Some(_)) => {
                    let hand_over = |tx: &Tx| {
                        tx.set_job_input(id, finding)?;
                        let (job, task) = job_and_task(tx, id)?;
                        self.hand_to_agent(tx, &job, &task)
                    };
                    self.store().insist(hand_over).await?
                }
            };
        }
        drop(turn);
        if let Next::Reflect(reflection) = next {
            let ((job, _), input) =
                self.store().tx(|tx| Ok((job_and_task(tx, id)?, tx.job_input(id)?)))?;
            return self.reflect(reflection, &job, input).await.map(Next::End);
        }
        if let Next::Agent = next {
            let (job, task) = self.store().tx(|tx| job_and_task(tx, id))?;
            let _turn =
                if job.stands_alone(&task) { None } else { Some(self.prompts.acquire().await?) };
            while self.gateway.is_busy(&job.conversation)? {
                self.gateway.run_once(&job.conversation).await;
            }
        }
        Ok(next)
    }

    /// `None` if the job has no script to run. An outage of Docker is no fault of the script's.
    async fn until_script_can_run(&self, id: JobId) -> Result<Option<SemaphorePermit<'_>>> {
        let (job, task) = self.store().tx(|tx| job_and_task(tx, id))?;
        if job.stage != Stage::Waiting || task.plan.script().is_none() {
            return Ok(None);
        }
        let (sandbox, began) = (&self.gateway.agent().services.sandbox, Instant::now());
        while !sandbox.is_reachable().await && began.elapsed() < OUTAGE_PATIENCE {
            sleep((began.elapsed() / 2).clamp(Duration::from_secs(1), Duration::from_secs(60)))
                .await;
        }
        Ok(Some(self.scripts.acquire().await?))
    }

    /// The work and its grant are read together, since the task may have changed during the wait.
    fn begin(&self, tx: &Tx, id: JobId, can_run_script: bool) -> Result<Next> {
        let (job, task) = job_and_task(tx, id)?;
        if job.stage == Stage::Waiting && job.cause == Cause::Schedule && now() - job.at > ON_TIME {
            tx.note_missed(id, 0, true)?;
        }
        Ok(match (job.stage, &task.plan.work) {
            _ if job.is_stopped => Next::End(Ending::new(Upshot::Stopped, "")),
            (Stage::Script, _) => Next::End(Ending::new(Upshot::Failed, CUT_OFF)),
            (Stage::Agent, _) => Next::Agent,
            _ if job.ending.is_some() || job.is_held(&task) => Next::Later,
            (_, Work::Script(script)) if can_run_script => {
                tx.advance_job(id, Stage::Script, &self.tasks().chat_of(&task))?;
                tx.open_conversation(&job.conversation)?;
                let run = tx.begin_run(&job.conversation, &task.name)?;
                let state = RunState::new(run, None, Job::mandate_in(tx, &job.conversation)?);
                let origin = Origin::new(&job.conversation, step_of(&job), state.into());
                Next::Script(
                    origin.into(),
                    script.clone().into(),
                    tx.job_input(id)?.unwrap_or_default(),
                )
            }
            (_, Work::Reflection(reflection)) => Next::Reflect(*reflection),
            (_, Work::Script(_) | Work::Message(_)) => Next::Later,
            _ => self.hand_to_agent(tx, &job, &task)?,
        })
    }

    fn hand_to_agent(&self, tx: &Tx, job: &Job, task: &Task) -> Result<Next> {
        if job.is_stopped {
            return Ok(Next::End(Ending::new(Upshot::Stopped, "")));
        }
        let body = tx.job_input(job.id)?;
        let mut brief =
            Brief { title: task.name.clone(), instructions: DICTATED.into(), ..<_>::default() };
        let mut words = String::new();
        if task.plan.work == Work::Dictation {
            words = body.unwrap_or_default();
        } else {
            let (spent, budget) = self.gateway.agent().days_budget(tx)?;
            if spent >= budget {
                let mut why = "Today's budget (budget.daily_tokens) is used up.".to_owned();
                if matches!(task.plan.timing, crate::tasks::Timing::Mail { .. }) {
                    why += " A new mail is left in the inbox, not dealt with.";
                }
                return Ok(Next::End(Ending::new(Upshot::Skipped, &why)));
            }
            (brief.instructions, brief.outside) = match &task.plan.work {
                Work::Prompt(prompt) | Work::Script(Script { prompt: Some(prompt), .. }) => {
                    let source = if job.stage == Stage::Script {
                        "the task's script"
                    } else if matches!(task.plan.timing, crate::tasks::Timing::Mail { .. }) {
                        "a new mail"
                    } else {
                        "the hook's body"
                    };
                    let outside = body.map(|text| {
                        (source.into(), text::shorten_middle(&text, LONGEST_INPUT).into())
                    });
                    (instructions(tx, job, task, prompt)?, outside)
                }
                _ => match self.review(tx, job)? {
                    Ok(review) => review,
                    Err(ending) => return Ok(Next::End(ending)),
                },
            };
            // With nobody watching, standing instructions change only after a yes.
            tx.open_conversation(&job.conversation)?;
            tx.mark(&job.conversation)?;
        }
        tx.advance_job(job.id, Stage::Agent, &self.tasks().chat_of(task))?;
        tx.accept(
            &job.conversation,
            &Incoming { text: words, brief: Some(brief.into()), ..<_>::default() },
        )?;
        Ok(Next::Agent)
    }

    /// Ends whatever the job has left open.
    pub(super) fn close_run(&self, tx: &Tx, job: &Job) -> Result<()> {
        tx.record_outcome(&step_of(job), Outcome::Unknown)?;
        tx.abandon_parts_of(&step_of(job))?;
        match tx.has_unanswered(&job.conversation)? {
            true => self.gateway.agent().abandon(tx, &job.conversation),
            false => end_run(tx, &job.conversation),
        }
    }
}

pub fn job_and_task(tx: &Tx, id: JobId) -> Result<(Job, Task)> {
    let job = tx.job(id)?.context("the job is gone")?;
    let task = tx.task(job.task)?.context("the task is gone")?;
    Ok((job, task))
}

fn step_of(job: &Job) -> String {
    format!("script.{}", job.id)
}

fn instructions(tx: &Tx, job: &Job, task: &Task, prompt: &str) -> Result<String> {
    let time = |at| format!("{} {}", local_time(at, task.plan.zone), task.plan.zone.0);
    let late = job.is_late.then(|| format!(" It is late: it was due on {}.", time(job.at)));
    let last = tx.last_job(task.id)?.map(|last| format!(" Its last run was on {}.", time(last.at)));
    Ok(format!(
        "[This is a run of your task {:?}, and the owner is away.{}{} Do it now, and ask nothing. Your answer is \
         sent to them; name in it whatever you were refused. If there is nothing worth sending, answer only {SILENCE}.]\n{prompt}",
        task.name,
        late.unwrap_or_default(),
        last.unwrap_or_default(),
    ))
}
