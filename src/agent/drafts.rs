//! A call that needs a yes, made by a task with nobody there. It waits as a job of its own, so
//! that the task can finish on time.

use anyhow::{Context, Result};

use super::receipt;
use super::run::Run;
use super::transcript::Transcript;
use crate::model::{Message, Reply, ToolCall};
use crate::protocol::{Brief, Event, Incoming, ReplyKind};
use crate::store::Tx;
use crate::tasks::{Cause, Stage};
use crate::tools::Output;

const MAX_WAITING: usize = 5;
const WAITS: &str = "Not run yet: it needs the owner's yes. They are asked, and it runs once they agree. \
    Do not repeat it; go on with the rest.";
const TOO_MANY: &str =
    "Not run: it needs the owner's yes, and five of this task's questions are open already.";

impl Run<'_> {
    /// Returns what the model is told.
    pub fn leave_for_owner(&self, tx: &Tx, call: &ToolCall) -> Result<Output> {
        let mandate = self.state.mandate.as_ref().context("only a task has drafts")?;
        let task = tx.task(mandate.task)?.context("the task is gone")?;
        let mut waiting = tx.open_jobs(Some(task.id))?;
        waiting.retain(|job| job.cause == Cause::Draft);
        let wording = format!("{} {}", call.name, call.arguments);
        for job in &waiting {
            if tx.job_input(job.id)?.as_ref() == Some(&wording) {
                return Ok(Output::note(WAITS));
            }
        }
        if waiting.len() >= MAX_WAITING {
            return Ok(Output::failure(TOO_MANY));
        }
        let job =
            tx.add_job(&task, Cause::Draft, chrono::Utc::now().timestamp(), Some(&wording))?;
        tx.advance_job(job.id, Stage::Agent, &mandate.chat)?;
        let brief = Brief { title: format!("A draft of {}", task.name), ..<_>::default() };
        tx.accept(&job.conversation, &Incoming { brief: Some(brief.into()), ..<_>::default() })?;
        let mut transcript = Transcript::load(tx, &job.conversation)?;
        tx.mark(&job.conversation)?;
        tx.suspect(self.conversation)?
            .map(|source| tx.note_suspect(&job.conversation, &source))
            .transpose()?;
        tx.note_taken(&tx.next_new_message(&job.conversation)?.context("the draft is gone")?)?;
        transcript.append(
            tx,
            Message::Assistant(Reply { calls: vec![call.clone()], ..<_>::default() }),
        )?;
        Ok(Output::note(WAITS))
    }

    /// No model hears of its result, so the owner is told if what they approved did not go well.
    pub fn end_draft(&self, tx: &Tx, step: &str, output: &Output) -> Result<()> {
        let has_begun = !tx.effects_of_step(step)?.is_empty();
        let is_yes = |asked: &crate::store::StoredQuestion| {
            asked.verdict.is_some_and(|verdict| verdict.is_yes())
        };
        let was_declined =
            !has_begun && tx.questions_of_step(step)?.last().is_some_and(|asked| !is_yes(asked));
        if output.failed && !was_declined {
            tx.enqueue(self.conversation, Event::reply(ReplyKind::Failure, output.in_full()))?;
        }
        tx.close_taken_messages(self.conversation)?;
        receipt::end_run(tx, self.conversation)
    }
}
