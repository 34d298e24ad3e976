//! The built-in tasks that look after memory. Each is a request with no tools, on text that nothing
//! outside has shaped, so what comes of it can be trusted like the owner's own words.

mod nightly;
mod sheet;
mod weekly;

use std::sync::Arc;

use anyhow::{Result, ensure};

use super::{Scheduler, now};
use crate::gate::{Decision, Target};
use crate::memory::Memory;
use crate::model::{BYTES_PER_TOKEN, ModelError};
use crate::store::Tx;
use crate::tasks::{Ending, Job, OWNER, Plan, Reflection, State, Task, Timing, Upshot, Work};
use crate::tools::REMEMBER;

const LONGEST_REQUEST: usize = 48 * 1024;
/// The origin of what they save.
const SOURCE: &str = "reflection";

impl Scheduler {
    fn memory(&self) -> &Arc<Memory> {
        &self.gateway.agent().services.memory
    }

    pub(super) fn set_up_reflection(&self, tx: &Tx) -> Result<()> {
        let zone = self.tasks().zone;
        for (name, reflection, cron) in Reflection::ALL {
            let timing = Timing::Cron { expression: cron.into(), from: 0 };
            let mut task = match (tx.task_named(OWNER, name)?, self.memory().reflects()) {
                (None, false) => continue,
                (None, true) => Task::new(
                    OWNER,
                    name,
                    "",
                    Plan::new(timing, zone, Work::Reflection(reflection)),
                ),
                (Some(task), _) => task,
            };
            if !self.memory().reflects() {
                task.rest(State::Deleted);
            } else if task.state == State::Active && task.due_at.is_none_or(|due| due > now()) {
                task.plan.zone = zone;
                task.activate(now());
            }
            tx.save_task(&mut task)?;
        }
        Ok(())
    }

    /// It can be begun again after a crash: nothing is saved twice.
    pub(super) async fn reflect(
        &self,
        reflection: Reflection,
        job: &Job,
        input: Option<String>,
    ) -> Result<Ending> {
        let policy = self.gateway.agent().services.gate.policy.current();
        let ruling = policy.decide(REMEMBER.name, REMEMBER.tier, &Target::None, &[]);
        if ruling.decision == Decision::Deny
            || (ruling.decision == Decision::Confirm
                && input.is_none()
                && reflection != Reflection::Audit)
        {
            return Ok(Ending::new(
                Upshot::Skipped,
                format!("It would change memory, against {}.", ruling.rule),
            ));
        }
        let (spent, budget) = self.store().tx(|tx| self.gateway.agent().days_budget(tx))?;
        let reflected = match (reflection, input) {
            (_, Some(approved)) => self.apply_approved(&approved).await,
            _ if spent >= budget => {
                Ok(Ending::new(Upshot::Skipped, "Today's budget (budget.daily_tokens) is used up."))
            }
            (Reflection::Note, _) => self.note_the_day(job).await,
            (Reflection::Tidy, _) => self.tidy(job).await,
            (Reflection::Audit, _) => self.audit(job).await,
        };
        // What it has missed waits for its next run.
        reflected.or_else(|error| match error.downcast_ref::<ModelError>() {
            Some(outage) if outage.kind.is_outage() => {
                Ok(Ending::new(Upshot::Skipped, outage.to_string()))
            }
            _ => Err(error),
        })
    }

    /// The bytes that each half of a request can have.
    fn room(&self) -> usize {
        (self.gateway.agent().model.window() * BYTES_PER_TOKEN / 2).min(LONGEST_REQUEST) / 2
    }

    async fn consult(&self, job: &Job, instructions: &str, text: String) -> Result<String> {
        let title = job.conversation.split([':', '/']).nth(1).unwrap_or_default();
        let completion =
            self.gateway.agent().consult(&job.conversation, title, instructions, text).await?;
        ensure!(
            completion.cut_off.is_none(),
            "the model's answer was cut off, so none of it is used"
        );
        Ok(completion.reply.text)
    }
}
