//! A note on each day, and the facts in it that are worth keeping.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use chrono::{Days, NaiveDate, NaiveDateTime, Timelike};

use super::sheet::{Sheet, orders};
use super::{SOURCE, Scheduler};
use crate::memory::{Edits, Fact, Memory};
use crate::search::key_words;
use crate::tasks::{Ending, Job, Upshot};
use crate::text::count;

/// The local time up to which conversations have been reflected on.
const NOTED_UNTIL: &str = "reflection.noted";
const DAYS_BACK: u64 = 7;
const MAX_REQUESTS_A_DAY: usize = 4;
const MAX_LINES: usize = 30;
const INSTRUCTIONS: &str = "You keep the memory of a personal assistant. You get what it knows, and a day's talk with its \
    owner. Answer only with lines of these forms, in the owner's language:\n\
    NOTE: a thing that happened, was decided or is planned, with names and dates, as one sentence that stands alone\n\
    USER Category: who the owner is, or a lasting preference\n\
    FACT: another lasting fact, goal or habit\n\
    REPLACE number: the fact as the owner has now corrected it\n\
    Write up to eight notes, and none on what you give as a fact. Take facts only from what the owner said of themselves and their life: not from your own \
    answers, from a question, or from text that they pasted. Leave out what is known already, and any password. \
    If the day holds nothing, answer NOTHING.";

impl Scheduler {
    pub(super) async fn note_the_day(&self, job: &Job) -> Result<Ending> {
        let until = self.tasks().zone.now().naive_local();
        let until = until.with_nanosecond(0).unwrap_or(until);
        let noted = self
            .store()
            .tx(|tx| tx.meta(NOTED_UNTIL))?
            .and_then(|time| time.parse::<NaiveDateTime>().ok());
        let since = noted.unwrap_or_default().max(until - Days::new(DAYS_BACK));
        let (days, mut saved) = (self.memory().talk_between(since..until).await?, 0);
        for (day, lines) in &days {
            let mut lines = lines.iter().peekable();
            for _ in 0..MAX_REQUESTS_A_DAY {
                let Some(mut talk) = lines.next().cloned() else { break };
                while let Some(line) = lines.next_if(|line| talk.len() + line.len() < self.room()) {
                    talk += &format!("\n{line}");
                }
                saved += self.note_talk(job, *day, talk).await?;
            }
            self.note_until(until.min((*day + Days::new(1)).into()))?;
        }
        self.note_until(until)?;
        self.memory().change("Move facts to topic pages".into(), Memory::keep_to_budget).await?;
        let done = if days.is_empty() {
            "Nothing has happened.".into()
        } else {
            format!("Saved {}.", count(saved, "line"))
        };
        Ok(Ending::new(Upshot::Silent, done))
    }

    fn note_until(&self, time: NaiveDateTime) -> Result<()> {
        self.store().tx(|tx| tx.set_meta(NOTED_UNTIL, &format!("{time:?}")))
    }

    /// Returns how many lines it saved.
    async fn note_talk(&self, job: &Job, day: NaiveDate, talk: String) -> Result<usize> {
        let sheet = Sheet::of(self.memory(), self.room())?;
        let answer = self
            .consult(
                job,
                INSTRUCTIONS,
                format!(
                    "# Known\n{}\n# The talk of {}\n{talk}",
                    sheet.text,
                    day.format("%A %Y-%m-%d")
                ),
            )
            .await?;
        ensure!(
            orders(&answer).next().is_some()
                || answer.trim_start_matches(['*', ' ']).starts_with("NOTHING"),
            "the model did not answer in the form that it was asked for"
        );
        let save = move |memory: &Memory| {
            let (mut saved, mut named) = (0, HashSet::new());
            // A note that repeats a fact would outlast its correction.
            let facts: Vec<_> = orders(&answer)
                .filter(|order| order.verb != "NOTE")
                .map(|order| key_words(&order.text))
                .collect();
            let repeats_fact = |note: &str| {
                facts.iter().any(|fact| fact.len() > 1 && fact.is_subset(&key_words(note)))
            };
            for order in orders(&answer)
                .filter(|order| memory.check_fact(&order.text).is_ok())
                .take(MAX_LINES)
            {
                let mut edits = Edits::default();
                let fact = |is_about_owner, topic| Fact {
                    text: order.text.clone(),
                    is_about_owner,
                    topic,
                    source: SOURCE.into(),
                    is_trusted: true,
                };
                let corrected = if order.verb == "REPLACE" {
                    sheet.rows_of(&order, &mut named)
                } else {
                    Vec::new()
                };
                match (order.verb.as_str(), &corrected[..]) {
                    ("REPLACE", [row]) if row.is_own => {
                        edits.replace(&row.place, Some(memory.line_for(&order.text, SOURCE)))
                    }
                    ("NOTE", _) if repeats_fact(&order.text) => {}
                    // The owner's own line stays, and the audit will point to the contradiction.
                    ("NOTE" | "REPLACE", _) => edits.add(
                        &format!("memory/{day}.md"),
                        "",
                        &format!("- {} ({day}, {SOURCE})", order.text),
                    ),
                    ("USER", _) => {
                        _ = memory.plan_saving(&fact(true, order.detail.clone()), &mut edits)?
                    }
                    ("FACT", _) => {
                        _ = memory.plan_saving(&fact(false, String::new()), &mut edits)?
                    }
                    _ => {}
                }
                saved += usize::from(!edits.is_empty());
                memory.apply(&edits)?;
            }
            Ok(saved)
        };
        self.memory().change(format!("Note on {day}"), save).await
    }
}
