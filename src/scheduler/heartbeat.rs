//! The review of HEARTBEAT.md: when it is worth a request, and which of its findings are news.

use anyhow::Result;
use chrono::Days;

use super::report::unless_silence;
use super::{Scheduler, now};
use crate::memory::checklist;
use crate::store::Tx;
use crate::tasks::{
    Ending, HEARTBEAT, Job, OWNER, Plan, SILENCE, State, Task, Timing, Upshot, Work, instant_of,
    local_time,
};
use crate::text;

/// The time up to which no review is needed, and a digest of what that was judged by.
const REST: &str = "heartbeat.rest";
/// The same digest, for the review that is under way.
const REVIEWED: &str = "heartbeat.reviewed";
const LONGEST_REST: i64 = 14 * 24 * 60 * 60;
const FINDINGS_RECALLED: u32 = 30;

/// Its instructions, and what it has said before.
type Review = (String, Option<(String, String)>);

impl Scheduler {
    pub(super) fn set_up_heartbeat(&self, tx: &Tx) -> Result<()> {
        let (zone, seconds) = (self.tasks().zone, self.heartbeat.every.as_secs().try_into()?);
        // From the start of the waking hours, or a daily one could always fall outside them.
        let yesterday =
            (zone.now().date_naive() - Days::new(1)).and_time(self.heartbeat.hours.from);
        let timing =
            Timing::Every { seconds, first: instant_of(yesterday, zone).unwrap_or_default() };
        let mut task = tx.task_named(OWNER, HEARTBEAT)?.unwrap_or_else(|| {
            Task::new(OWNER, HEARTBEAT, "", Plan::new(timing.clone(), zone, Work::Heartbeat))
        });
        let owed = task.due_at.filter(|due| *due <= now());
        (task.plan.timing, task.plan.zone) = (timing, zone);
        if task.state == State::Active {
            task.due_at = owed.or(task.plan.timing.next_after(now(), zone));
        }
        tx.save_task(&mut task)
    }

    pub(super) fn wants_review(&self, tx: &Tx) -> Result<bool> {
        if !self.heartbeat.hours.include(self.tasks().zone.now().time()) {
            return Ok(false);
        }
        // A file that cannot be read fails the review, which tells the owner why.
        let Ok(checklist) = checklist(&self.tasks().home) else { return Ok(true) };
        let Some(checklist) = checklist else { return Ok(false) };
        let rest = tx.meta(REST)?.unwrap_or_default();
        let until =
            rest.strip_suffix(&self.digest(&checklist)).and_then(|until| until.trim().parse().ok());
        Ok(until.is_none_or(|until: i64| now() >= until))
    }

    fn digest(&self, checklist: &str) -> String {
        let standing = self.gateway.agent().services.memory.standing().unwrap_or_default();
        text::digest(&format!("{checklist}\n{standing}"))
    }

    pub(super) fn heartbeats_tokens_left(&self, tx: &Tx) -> Result<u64> {
        let spent =
            tx.spent_in(&Job::conversation(HEARTBEAT, "*"), &self.gateway.agent().today())?;
        Ok(self.heartbeat.daily_tokens.saturating_sub(spent.charged()))
    }

    /// Or else how the job ends without one.
    pub(super) fn review(&self, tx: &Tx, job: &Job) -> Result<Result<Review, Ending>> {
        let Some(checklist) = checklist(&self.tasks().home)? else {
            return Ok(Err(Ending::new(Upshot::Silent, "")));
        };
        let left = self.heartbeats_tokens_left(tx)?;
        if left == 0 {
            return Ok(Err(Ending::new(
                Upshot::Skipped,
                "It has used up heartbeat.daily_tokens, and goes on tomorrow.",
            )));
        }
        tx.limit_job(job.id, left)?;
        tx.set_meta(REVIEWED, &self.digest(&checklist))?;
        let instructions = format!(
            "[This is your heartbeat, and the owner is away. Go through their checklist. Start a line for each thing \
             that needs them now with a short key in brackets, as in \"[rent-march] Rent is due on Friday.\" Never tell \
             them the same thing twice; a new occurrence gets a new key. If nothing needs them, answer only {SILENCE}. \
             If you need no tool to know that nothing will before some time, answer \"{SILENCE} until YYYY-MM-DD HH:MM\".]\n\
             {checklist}"
        );
        let line = |(key, at, said): &(String, i64, String)| {
            format!(
                "[{key}] {} (told on {})",
                text::shorten(said, 120),
                local_time(*at, self.tasks().zone)
            )
        };
        let told: Vec<_> = tx.findings(FINDINGS_RECALLED)?.iter().map(line).collect();
        Ok(Ok((
            instructions,
            (!told.is_empty()).then(|| ("what you have told them before".into(), told.join("\n"))),
        )))
    }

    /// The findings that the owner has not had.
    pub(super) fn news_in(&self, tx: &Tx, job: &Job, said: &[&str]) -> Result<String> {
        let until =
            said.last().and_then(|answer| answer.split_once(SILENCE)?.1.split_once("until"));
        let until = until.map(|(_, time)| time.trim_matches(|c: char| !c.is_alphanumeric()));
        // What a tool has read can change at any time.
        let has_used_tools = tx.transcript(&job.conversation)?.len() > 2;
        let rest = match Timing::from_speech([until, None, None], now(), self.tasks().zone) {
            Ok(Some(Timing::Once(until))) if !has_used_tools => until.min(now() + LONGEST_REST),
            _ => 0,
        };
        tx.set_meta(REST, &format!("{rest} {}", tx.meta(REVIEWED)?.unwrap_or_default()))?;
        let mut news = Vec::new();
        for (key, finding) in said.iter().flat_map(|answer| findings(answer)) {
            if tx.add_finding(&key, &text::one_line(&finding))? {
                news.push(finding);
            }
        }
        Ok(news.join("\n\n"))
    }
}

/// Each with its key. In an answer with no keys, each line stands for itself.
fn findings(answer: &str) -> Vec<(String, String)> {
    let plain = |text: &str| {
        text::one_line(&text.to_lowercase().replace(|c: char| !c.is_alphanumeric(), " "))
            .replace(' ', "-")
    };
    let mut found = Vec::<(String, String)>::new();
    let lines = answer.lines().filter_map(|line| line.split(SILENCE).next());
    for line in lines.filter(|line| line.contains(char::is_alphanumeric)) {
        let keyed = line
            .trim_start_matches(|c: char| c.is_ascii_digit() || " -*•.`".contains(c))
            .strip_prefix('[');
        let keyed = keyed
            .and_then(|rest| rest.split_once(']'))
            .filter(|(key, rest)| key.trim().len() > 1 && !rest.starts_with('('));
        match (keyed, found.last_mut()) {
            (Some((key, rest)), _) => {
                let rest = ["**", "`", ":"]
                    .iter()
                    .fold(rest, |rest, mark| rest.strip_prefix(mark).unwrap_or(rest));
                found.push((text::head(&plain(key), 80).into(), rest.trim().into()));
            }
            (None, Some((_, finding))) => *finding += &format!("\n{line}"),
            (None, None) => {}
        }
    }
    if !found.is_empty() {
        return found.into_iter().filter(|(_, finding)| !finding.trim().is_empty()).collect();
    }
    let without_time =
        answer.split_inclusive(SILENCE).next().filter(|_| answer.contains(" until "));
    let answer = unless_silence(without_time.unwrap_or(answer)).unwrap_or_default();
    let lines = answer.lines().filter(|line| !line.trim().is_empty());
    lines.map(|line| (text::digest(&plain(line))[..12].into(), line.into())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_has_the_same_key_however_it_is_marked_up() {
        for line in [
            "[Rent March] Due.",
            "- [rent-march]: Due.",
            "1. **[rent_march]** Due.",
            "Two things:\n[rent-march] Due.\n**NO_REPLY**",
            "[rent-march] Due. NO_REPLY until 2027-03-01 09:00",
        ] {
            assert_eq!(findings(line), [("rent-march".to_owned(), "Due.".to_owned())], "{line}");
        }
        let link = "[Your bill](https://a.test/) is due.";
        assert_eq!(findings(link)[0].1, link);
        assert_eq!(findings("Rent is due!")[0].0, findings("- rent is due")[0].0);
        assert_eq!(findings("NO_REPLY until 2027-03-01 09:00"), []);
    }
}
