//! The end of a job: what the owner is told, and what becomes of its task.

use anyhow::Result;

use super::work::{CUT_OFF, job_and_task};
use super::{HookAnswer, Scheduler, now};
use crate::protocol::{Event, ReplyKind, Report};
use crate::store::Tx;
use crate::tasks::{
    Cause, Delivered, Ending, Job, JobId, SILENCE, Stage, State, Task, Timing, Upshot, Work,
    in_zone, local_time,
};
use crate::{lock, text};

const MAX_FAILURES: u32 = 3;
/// Seconds. With the next try nearer than this, one failure is no news.
const NEXT_TRY_SOON: i64 = 60 * 60;
/// Words beside the sign of silence up to this length are the reasons for it. More is a report.
const LONGEST_REMARK: usize = 600;
const LONGEST_ERROR: usize = 6000;
const LONGEST_BODY_SHOWN: usize = 3000;

/// What the answer has to say to the owner, if anything.
pub fn unless_silence(answer: &str) -> Option<String> {
    let is_markup = |c: char| c.is_whitespace() || "*_`\"'.[]()".contains(c);
    let bare = answer.trim_matches(is_markup);
    let after = bare.strip_prefix(SILENCE).filter(|rest| rest.chars().next().is_none_or(is_markup));
    let Some(rest) = after.or(bare.strip_suffix(SILENCE).filter(|rest| rest.ends_with(is_markup)))
    else {
        return Some(answer.trim().to_owned()).filter(|answer| !answer.is_empty());
    };
    (rest.len() > LONGEST_REMARK).then(|| answer.replace(SILENCE, "").trim().into())
}

impl Scheduler {
    pub(super) fn send_message(
        &self,
        tx: &Tx,
        job: &Job,
        task: &Task,
        message: &str,
    ) -> Result<()> {
        let body = tx.job_input(job.id)?.filter(|body| !body.trim().is_empty());
        let body =
            body.map(|body| format!("\n\n{}", text::shorten(body.trim(), LONGEST_BODY_SHOWN)));
        let text = message.to_owned() + &body.unwrap_or_default();
        let is_replaced = |earlier: &Job| {
            earlier.delivery == Some(Delivered::Refused)
                && earlier.ending.as_ref().is_some_and(|ending| ending.text == text)
        };
        tx.last_job(task.id)?
            .filter(is_replaced)
            .map(|earlier| tx.drop_report(earlier.id))
            .transpose()?;
        self.finish(tx, job.id, Some(Ending::new(Upshot::Spoke, text)))
    }

    /// Without an `ending`, the agent's reply gives it.
    pub(super) fn finish(&self, tx: &Tx, id: JobId, ending: Option<Ending>) -> Result<()> {
        let (mut job, mut task) = job_and_task(tx, id)?;
        if job.ending.is_some() {
            return Ok(());
        }
        job.chat = self.tasks().chat_of(&task);
        let mut events = Vec::new();
        let is_reflection = task.plan.work.is_reflection();
        if job.stage != Stage::Waiting || is_reflection {
            self.close_run(tx, &job)?;
            events = tx.take_events(&job.conversation)?;
        }
        let mut ending = match ending {
            Some(ending) => ending,
            None => self.ending_of(tx, &job, &task, &events)?,
        };
        ending.receipt = events.iter().find_map(|event| match event {
            Event::Receipt { text, .. } => Some(text.clone()),
            _ => None,
        });
        // Nobody has dealt with a hook's body or a script's finding, and neither may come again.
        let undone = tx.job_input(id)?.filter(|input| {
            !matches!(ending.upshot, Upshot::Spoke | Upshot::Silent)
                && task.state != State::Deleted
                && !is_reflection
                && !job.stands_alone(&task)
                && !input.trim().is_empty()
        });
        if let Some(input) = &undone {
            ending.text += &format!(
                "\n\nThis was not dealt with:\n{}",
                text::shorten(input.trim(), LONGEST_BODY_SHOWN)
            );
        }
        ending.note = note(&job, &task).join(" ");
        if job.stage == Stage::Agent || is_reflection {
            let pattern = Job::conversation("*", job.id);
            ending.spent = tx.spent_in(&pattern, &self.day_of(job.at))?;
        }
        let earlier = tx.last_job(task.id)?;
        let has_broken = count_towards_pause(&mut task, &job, ending.upshot);
        let is_repeat = earlier
            .iter()
            .flat_map(|earlier| &earlier.ending)
            .any(|earlier| earlier.text == ending.text);
        let is_news = (undone.is_some() && !is_repeat)
            || self.is_news(&job, &task, &ending, earlier.as_ref());
        let has_spoken = self.report(tx, &job, &task, &ending, has_broken, is_news)?;
        for event in events {
            // A silent script stays so: the owner has approved what it changes.
            let is_passed_on = match &event {
                Event::Receipt { .. } => has_spoken || job.stage == Stage::Agent,
                Event::Reply { kind, .. } => *kind == ReplyKind::Notice,
                _ => true,
            };
            is_passed_on.then(|| tx.enqueue(&job.chat, event)).transpose()?;
        }
        let has_offered = !job.is_stopped && task.offer_extension(tx, &job)?;
        let is_new_skip =
            !job.skipped.is_empty() && earlier.is_none_or(|earlier| earlier.skipped != job.skipped);
        if is_new_skip && !has_spoken && !has_offered && !job.is_stopped {
            send(
                tx,
                &job,
                format!("\"{}\" had nothing to say.", task.name),
                false,
                note(&job, &task),
            )?;
        }
        ending.proposal.take().map(|edits| task.offer_edits(tx, &job.chat, edits)).transpose()?;
        if has_broken && !is_reflection {
            task.offer_mending(tx, &job.chat, &ending.text)?;
        }
        if job.stage != Stage::Waiting {
            tx.reset(&job.conversation)?;
        }
        tx.save_task(&mut task)?;
        tx.end_job(&job, &ending)
    }

    fn ending_of(&self, tx: &Tx, job: &Job, task: &Task, events: &[Event]) -> Result<Ending> {
        let texts = |wanted: &'static [ReplyKind]| {
            events.iter().filter_map(move |event| match event {
                Event::Reply { kind, text } if wanted.contains(kind) => Some(text.as_str()),
                _ => None,
            })
        };
        let said = texts(&[ReplyKind::Interim, ReplyKind::Answer]);
        if texts(&[ReplyKind::Failure]).next().is_some() {
            let all: Vec<_> = said.chain(texts(&[ReplyKind::Failure])).collect();
            let (spent, budget) = self.gateway.agent().days_budget(tx)?;
            let is_spent = spent >= budget
                || (task.plan.work == Work::Heartbeat && self.heartbeats_tokens_left(tx)? == 0);
            let is_spent = is_spent && !job.stands_alone(task);
            return Ok(Ending::new(
                if is_spent { Upshot::Skipped } else { Upshot::Failed },
                all.join("\n\n"),
            ));
        }
        let whole = said.clone().collect::<Vec<_>>().join("\n\n");
        let text = match task.plan.work {
            Work::Dictation => whole.clone(),
            Work::Heartbeat if job.cause != Cause::Draft => {
                self.news_in(tx, job, &said.collect::<Vec<_>>())?
            }
            _ => said.filter_map(unless_silence).collect::<Vec<_>>().join("\n\n"),
        };
        Ok(if text.is_empty() {
            Ending::new(Upshot::Silent, whole)
        } else {
            Ending::new(Upshot::Spoke, text)
        })
    }

    /// Whether the owner is to hear that the job failed or was skipped.
    fn is_news(&self, job: &Job, task: &Task, ending: &Ending, earlier: Option<&Job>) -> bool {
        let was_skipped_today = |earlier: &Job| {
            self.day_of(earlier.at) == self.day_of(job.at)
                && earlier.ending.as_ref().is_some_and(|ending| ending.upshot == Upshot::Skipped)
        };
        match ending.upshot {
            Upshot::Stopped => false,
            _ if job.cause != Cause::Schedule || ending.text == CUT_OFF => true,
            // It runs at night, and catches up by itself.
            _ if task.plan.work.is_reflection() => false,
            Upshot::Skipped => !earlier.is_some_and(was_skipped_today),
            _ => task.due_at.is_none_or(|due| due - now() > NEXT_TRY_SOON),
        }
    }

    /// Returns whether there was anything to tell.
    fn report(
        &self,
        tx: &Tx,
        job: &Job,
        task: &Task,
        ending: &Ending,
        has_broken: bool,
        is_news: bool,
    ) -> Result<bool> {
        let (name, said) = (&task.name, &ending.text);
        if let Some(caller) = lock(&self.callers).remove(&job.id) {
            let answer = if ending.upshot == Upshot::Spoke {
                HookAnswer::Answered
            } else {
                HookAnswer::Failed
            };
            if caller.send(answer(said.clone())).is_ok() {
                return tx.note_delivery(job.id, Delivered::Returned).map(|()| true);
            }
        }
        let error = text::shorten_middle(said, LONGEST_ERROR);
        let text = match ending.upshot {
            Upshot::Spoke => said.clone(),
            Upshot::Failed if has_broken => {
                format!(
                    "\"{name}\" failed {MAX_FAILURES} times in a row, so I have paused it. To go on: /tasks resume {name}\n\n{error}"
                )
            }
            Upshot::Failed if job.cause == Cause::Draft => {
                format!("A draft of \"{name}\" did not go well.\n\n{error}")
            }
            Upshot::Failed if is_news => format!("\"{name}\" failed.\n\n{error}"),
            Upshot::Skipped if is_news => {
                format!("\"{name}\" could not run. {error}")
            }
            Upshot::Stopped if is_news => format!("\"{name}\" was stopped.{error}"),
            Upshot::Silent if job.cause == Cause::Owner && task.plan.work.is_reflection() => {
                format!("\"{name}\" ran. {said}")
            }
            Upshot::Silent if job.cause == Cause::Owner => {
                format!("\"{name}\" ran, and had nothing to say.")
            }
            _ => return Ok(false),
        };
        let mut note = note(job, task);
        if ending.upshot == Upshot::Spoke
            && (job.cause == Cause::Hook || !task.plan.work.is_message())
        {
            note.insert(0, format!("From \"{name}\"."));
        }
        send(tx, job, text, ending.upshot == Upshot::Spoke && job.stage == Stage::Agent, note)
            .map(|()| true)
    }

    fn day_of(&self, time: i64) -> String {
        in_zone(time, self.tasks().zone).date_naive().to_string()
    }
}

fn send(tx: &Tx, job: &Job, text: String, is_markdown: bool, note: Vec<String>) -> Result<()> {
    let report = Report { job: job.id, text, is_markdown, note: note.join(" ") };
    tx.enqueue_report(job.id, &job.chat, Event::Report(report))
}

fn note(job: &Job, task: &Task) -> Vec<String> {
    let missed = match job.missed {
        0 => String::new(),
        missed => format!(", after {} that I missed", text::count(missed, "earlier run")),
    };
    let late = job
        .is_late
        .then(|| format!("Late: it was due on {}{missed}.", local_time(job.at, task.plan.zone)));
    let skipped: Vec<_> = job.skipped.iter().map(ToString::to_string).collect();
    let skipped = (!skipped.is_empty())
        .then(|| format!("Skipped, outside its grant: {}.", text::list(&skipped, 5, "; ")));
    late.into_iter().chain(skipped).collect()
}

/// Also ends a task that has had its one run. Returns whether it is paused by this.
fn count_towards_pause(task: &mut Task, job: &Job, upshot: Upshot) -> bool {
    if job.stands_alone(task) {
        return false;
    }
    task.failures = match upshot {
        Upshot::Failed => task.failures + 1,
        Upshot::Spoke | Upshot::Silent => 0,
        Upshot::Skipped | Upshot::Stopped => task.failures,
    };
    let is_once = matches!(task.plan.timing, Timing::Once(_));
    let has_broken = task.state == State::Active && task.failures >= MAX_FAILURES && !is_once;
    if has_broken {
        task.rest(State::Broken);
    } else if task.state == State::Active && is_once && task.due_at.is_none() {
        task.rest(State::Done);
        task.end_grant();
    }
    has_broken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sign_of_silence_hides_a_remark_and_never_a_report() {
        let long = "Rain from noon. ".repeat(40);
        for (answer, expected) in [
            ("NO_REPLY", None),
            (" **NO_REPLY**.\n", None),
            ("The price is as it was.\n\n`NO_REPLY`", None),
            ("", None),
            ("NO_REPLY@bank.test wrote", Some("NO_REPLY@bank.test wrote")),
            ("Mail from NO_REPLY at the bank", Some("Mail from NO_REPLY at the bank")),
            (&format!("{long}\nNO_REPLY"), Some(long.trim())),
        ] {
            assert_eq!(unless_silence(answer).as_deref(), expected, "{answer}");
        }
    }
}
