//! The tidy, which changes only Steward's own lines, and the audit, which only proposes.

use std::collections::HashSet;

use anyhow::Result;
use chrono::Days;

use super::sheet::{Row, Sheet, orders};
use super::{SOURCE, Scheduler};
use crate::memory::{Edits, MEMORY, Memory, RETIRED};
use crate::search::OUTSIDE;
use crate::tasks::{Ending, Job, Upshot};
use crate::text::{self, count};

/// Digests of what each last looked at.
const TIDIED: &str = "reflection.tidied";
const AUDITED: &str = "reflection.audited";
const UNCHANGED: &str = "Nothing has changed.";
const MAX_PROPOSALS: usize = 15;
const TIDY: &str = "You tidy the memory of a personal assistant. Answer only with lines of these forms:\n\
    MERGE numbers: one fact, in their language, with all that these repeats say\n\
    RETIRE number\n\
    Retire only what is plainly over, such as a plan whose date has passed, or what a later fact replaces. \
    When in doubt, leave it. If there is nothing to do, answer NOTHING.";
const AUDIT: &str = "You audit the memory of a personal assistant for its owner. You get its facts and the week's notes. \
    Answer only with lines of these forms, in the owner's language:\n\
    REPORT: a contradiction, or a pattern that keeps coming up, in a sentence or two addressed to the owner\n\
    REPLACE number: the fact as it should read\n\
    REMOVE number\n\
    ADD: a fact that the pattern shows\n\
    Propose a change only for something that you report. If there is nothing worth their time, answer NOTHING.";

impl Scheduler {
    fn has_seen(&self, key: &str, text: &str) -> Result<bool> {
        Ok(self.store().tx(|tx| tx.meta(key))? == Some(text::digest(text)))
    }

    fn note_seen(&self, key: &str, text: &str) -> Result<()> {
        self.store().tx(|tx| tx.set_meta(key, &text::digest(text)))
    }

    fn today(&self) -> String {
        format!("Today is {}.", self.gateway.agent().today())
    }

    pub(super) async fn tidy(&self, job: &Job) -> Result<Ending> {
        let sheet = Sheet::of(self.memory(), 2 * self.room())?;
        if !sheet.rows.iter().any(|row| row.is_own) || self.has_seen(TIDIED, &sheet.text)? {
            return Ok(Ending::new(Upshot::Silent, UNCHANGED));
        }
        let answer = self.consult(job, TIDY, format!("{}\n{}", self.today(), sheet.text)).await?;
        let tidy = move |memory: &Memory| {
            // A model that has misread its task does not get to empty the prompt.
            let (mut left, mut named, mut retired) =
                ((sheet.rows.len() / 3).max(5), HashSet::new(), 0);
            for order in orders(&answer) {
                let (rows, mut edits) = (sheet.rows_of(&order, &mut named), Edits::default());
                let mut merged = match (order.verb.as_str(), rows.len()) {
                    ("MERGE", 2..) if memory.check_fact(&order.text).is_ok() => {
                        Some(memory.line_for(&order.text, SOURCE))
                    }
                    ("RETIRE", 1..) => None,
                    _ => continue,
                };
                for Row { place, .. } in &rows {
                    edits.add(RETIRED, &place.heading, &place.raw);
                    edits.replace(place, merged.take());
                }
                if rows.len() <= left
                    && rows.iter().all(|row| row.is_own)
                    && memory.still_fit(&edits)?
                {
                    memory.apply(&edits)?;
                    (left, retired) = (left - rows.len(), retired + rows.len());
                }
            }
            Ok(retired)
        };
        let retired = self.memory().change("Weekly tidy".into(), tidy).await?;
        self.note_seen(TIDIED, &Sheet::of(self.memory(), 2 * self.room())?.text)?;
        Ok(Ending::new(Upshot::Silent, format!("Merged or retired {}.", count(retired, "fact"))))
    }

    pub(super) async fn audit(&self, job: &Job) -> Result<Ending> {
        let (memory, today) = (self.memory(), self.tasks().zone.now().date_naive());
        let (sheet, mut notes) = (Sheet::of(memory, self.room())?, String::new());
        for day in (1..=7).rev().map(|ago| today - Days::new(ago)) {
            let note = memory.read(&format!("memory/{day}.md"))?;
            notes.extend(
                note.lines().filter(|line| !line.contains(OUTSIDE)).map(|line| format!("{line}\n")),
            );
        }
        if notes.is_empty() && (sheet.rows.len() < 2 || self.has_seen(AUDITED, &sheet.text)?) {
            return Ok(Ending::new(Upshot::Silent, UNCHANGED));
        }
        let request = format!(
            "{}\n# Facts\n{}\n# Notes\n{}",
            self.today(),
            sheet.text,
            text::tail(&notes, self.room())
        );
        let answer = self.consult(job, AUDIT, request).await?;
        let (mut report, mut edits, mut named) = (Vec::new(), Edits::default(), HashSet::new());
        for order in orders(&answer).take(MAX_PROPOSALS) {
            let line =
                memory.check_fact(&order.text).ok().map(|()| memory.line_for(&order.text, "audit"));
            match (order.verb.as_str(), &sheet.rows_of(&order, &mut named)[..], line) {
                ("REPORT", _, Some(_)) => report.push(format!("• {}", order.text)),
                ("REPLACE", [row], line @ Some(_)) => edits.replace(&row.place, line),
                ("REMOVE", [row], _) => edits.replace(&row.place, None),
                ("ADD", _, Some(line)) => edits.add(MEMORY, "", &line),
                _ => {}
            }
        }
        self.note_seen(AUDITED, &sheet.text)?;
        if report.is_empty() {
            return Ok(Ending::new(Upshot::Silent, "It found nothing."));
        }
        let report = format!("I have looked over what I remember.\n{}", report.join("\n"));
        Ok(Ending {
            proposal: Some(edits).filter(|edits| !edits.is_empty()),
            ..Ending::new(Upshot::Spoke, report)
        })
    }

    pub(super) async fn apply_approved(&self, edits: &str) -> Result<Ending> {
        let edits: Edits = serde_json::from_str(edits)?;
        let apply = move |memory: &Memory| {
            memory.still_fit(&edits)?.then(|| memory.apply(&edits)).transpose()
        };
        Ok(Ending::new(
            Upshot::Spoke,
            match self.memory().change("Changes from the audit".into(), apply).await? {
                Some(()) => "I have made those changes. /memory can take them back.",
                None => "Those facts have changed since I asked, so I have left them as they are.",
            },
        ))
    }
}
