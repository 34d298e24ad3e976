//! One job, from its start or from where a restart found it.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::Scheduler;
use crate::agent::end_run;
use crate::gate::{Origin, RunState};
use crate::protocol::{Brief, Incoming};
use crate::store::{self, Outcome, Tx};
use crate::tasks::{Ending, Job, JobId, SILENCE, Script, Stage, Task, Upshot, Work, local_time};
use crate::text;
use crate::tools::Ran;

const LONGEST_INPUT: usize = 24 * 1024;
const CUT_OFF: &str =
    "Steward stopped while the script ran, so it may be half done. That run is not repeated.";
const DICTATED: &str =
    "[This came through the owner's own hook, and may be dictated. Answer briefly, in plain text.]";

impl Scheduler {
    pub(super) async fn work(self: Arc<Self>, id: JobId, stop: CancellationToken) {
        let attempt =
            stop.run_until_cancelled(AssertUnwindSafe(self.see_through(id)).catch_unwind()).await;
        let ending = match attempt.map(|ran| {
            ran.unwrap_or_else(|_| Err(anyhow!("a fault in Steward, which its log shows")))
        }) {
            Some(Ok(ending)) => ending,
            // The next look picks it up again.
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

    /// `None` if it is the agent that has ended it.
    async fn see_through(&self, id: JobId) -> Result<Option<Ending>> {
        let (job, task) = self.store().tx(|tx| job_and_task(tx, id))?;
        let mut outside = None;
        match (job.stage, task.plan.script()) {
            _ if job.is_stopped => return Ok(Some(Ending::new(Upshot::Stopped, ""))),
            (Stage::Script, _) => return Ok(Some(Ending::new(Upshot::Failed, CUT_OFF))),
            (Stage::Waiting, Some(script)) => {
                let Ran { printed, output, .. } = self.run_script(&job, &task, script).await?;
                let upshot = match (printed.trim(), &script.prompt) {
                    _ if output.failed => {
                        return Ok(Some(Ending::new(Upshot::Failed, output.in_full())));
                    }
                    ("", _) => Some(Upshot::Silent),
                    (_, None) => Some(Upshot::Spoke),
                    (_, Some(_)) => None,
                };
                if let Some(upshot) = upshot {
                    return Ok(Some(Ending::new(upshot, printed.trim_end())));
                }
                outside = Some(printed);
            }
            _ => {}
        }
        // On record before the wait for a turn, since a script's finding may not come again.
        if job.stage != Stage::Agent
            && let Some(ending) = self
                .store()
                .insist(|tx| self.hand_to_agent(tx, &job, &task, outside.clone()))
                .await?
        {
            return Ok(Some(ending));
        }
        let can_wait_for_owner = self
            .store()
            .tx(|tx| Job::mandate_in(tx, &job.conversation))?
            .is_some_and(|mandate| mandate.can_ask());
        let _turn = if can_wait_for_owner { None } else { Some(self.prompts.acquire().await?) };
        while self.gateway.is_busy(&job.conversation)? {
            self.gateway.run_once(&job.conversation).await;
        }
        Ok(None)
    }

    async fn run_script(&self, job: &Job, task: &Task, script: &Script) -> Result<Ran> {
        let _turn = self.scripts.acquire().await?;
        let (state, input) = self.store().tx(|tx| {
            tx.advance_job(job.id, Stage::Script, &self.tasks().chat_of(task))?;
            tx.open_conversation(&job.conversation)?;
            let run = tx.begin_run(&job.conversation, &task.name)?;
            Ok((
                RunState::new(run, None, Job::mandate_in(tx, &job.conversation)?),
                tx.job_input(job.id)?,
            ))
        })?;
        let origin = Origin::new(&job.conversation, step_of(job), state.into());
        script.run(&input.unwrap_or_default(), &self.gateway.agent().services, origin).await
    }

    /// Returns how the job ends instead, if the agent is not to run.
    fn hand_to_agent(
        &self,
        tx: &Tx,
        job: &Job,
        task: &Task,
        finding: Option<String>,
    ) -> Result<Option<Ending>> {
        let body = tx.job_input(job.id)?;
        let mut brief =
            Brief { title: task.name.clone(), instructions: DICTATED.into(), outside: None };
        let mut words = String::new();
        if task.plan.work == Work::Dictation {
            words = body.unwrap_or_default();
        } else {
            let (spent, budget) = self.gateway.agent().days_budget(tx)?;
            if spent >= budget {
                let finding = finding
                    .map(|finding| format!(" Its script found:\n{finding}"))
                    .unwrap_or_default();
                let why = format!("Today's budget (budget.daily_tokens) is used up.{finding}");
                return Ok(Some(Ending::new(Upshot::Skipped, why)));
            }
            (brief.instructions, brief.outside) = match &task.plan.work {
                Work::Prompt(prompt) | Work::Script(Script { prompt: Some(prompt), .. }) => {
                    let outside = (finding.map(|text| ("the task's script", text)))
                        .or(body.map(|text| ("the hook's body", text)))
                        .map(|(source, text)| {
                            (source.into(), text::shorten_middle(&text, LONGEST_INPUT).into())
                        });
                    (instructions(tx, job, task, prompt)?, outside)
                }
                _ => match self.review(tx, job)? {
                    Ok(review) => review,
                    Err(ending) => return Ok(Some(ending)),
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
        Ok(None)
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
         sent to them. If there is nothing worth sending, answer only {SILENCE}.]\n{prompt}",
        task.name,
        late.unwrap_or_default(),
        last.unwrap_or_default(),
    ))
}
