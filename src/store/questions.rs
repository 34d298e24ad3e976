//! Questions to the owner, and their verdicts.

use std::ops::RangeInclusive;

use anyhow::Result;
use rusqlite::{Row, params};
use tokio::sync::watch;

use super::{Json, Store, Tx};
use crate::protocol::{Event, Question, Verdict};

#[derive(Clone, Debug)]
pub struct StoredQuestion {
    pub question: Question,
    pub conversation: String,
    /// Where it is shown and answered. For a member, that is the owner's conversation.
    pub asked_in: String,
    pub step: String,
    pub nth: u32,
    pub asked_at: i64,
    /// Its positions in the chat, once the owner can see all of it.
    pub shown: Option<RangeInclusive<i64>>,
    pub verdict: Option<Verdict>,
    outbox_id: i64,
}

fn read(row: &Row) -> rusqlite::Result<StoredQuestion> {
    Ok(StoredQuestion {
        question: Question {
            id: row.get("id")?,
            title: row.get("title")?,
            remark: row.get("remark")?,
            details: row.get("details")?,
            always: row.get("always")?,
        },
        conversation: row.get("conversation")?,
        asked_in: row.get("asked_in")?,
        step: row.get("step")?,
        nth: row.get("nth")?,
        asked_at: row.get("at")?,
        shown: row
            .get::<_, Option<i64>>("shown_from")?
            .zip(row.get("shown_to")?)
            .map(|(from, to)| from..=to),
        verdict: row.get::<_, Option<Json<Verdict>>>("verdict")?.map(|verdict| verdict.0),
        outbox_id: row.get("outbox_id")?,
    })
}

impl Store {
    /// Changes whenever any question is asked or gets its verdict.
    pub fn watch_questions(&self) -> watch::Receiver<()> {
        self.0.questions_changed.subscribe()
    }
}

impl Tx<'_> {
    pub fn ask(
        &self,
        conversation: &str,
        asked_in: &str,
        step: &str,
        nth: u32,
        question: &Question,
    ) -> Result<()> {
        let outbox_id = self.enqueue(asked_in, Event::Question(question.clone()))?;
        let Question { id, title, remark, details, always } = question;
        self.run(
            "INSERT INTO questions (id, conversation, asked_in, step, nth, title, remark, details, always, outbox_id)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![id, conversation, asked_in, step, nth, title, remark, details, always, outbox_id],
        )
        .map(drop)
    }

    pub fn question(&self, id: &str) -> Result<Option<StoredQuestion>> {
        self.one("SELECT * FROM questions WHERE id = ?", [id], read)
    }

    /// Those of its parts too, which are named `STEP/PART`.
    pub fn questions_of_step(&self, step: &str) -> Result<Vec<StoredQuestion>> {
        let sql =
            "SELECT * FROM questions WHERE step = ?1 OR (step > ?1 || '/' AND step < ?1 || '0')";
        self.all(sql, [step], read)
    }

    /// Withdraws the step's open questions, which nothing waits for any longer.
    pub fn withdraw_questions(&self, step: &str) -> Result<()> {
        for open in self.questions_of_step(step)?.iter().filter(|asked| asked.verdict.is_none()) {
            self.settle(open, Verdict::Withdrawn)?;
        }
        Ok(())
    }

    /// Withdraws them for a program that hung up, and returns how many there were.
    pub fn note_given_up(&self, step: &str) -> Result<usize> {
        let open = self.run(
            "UPDATE questions SET given_up_at = unixepoch()
             WHERE verdict IS NULL AND (step = ?1 OR (step > ?1 || '/' AND step < ?1 || '0'))",
            [step],
        )?;
        self.withdraw_questions(step).map(|()| open)
    }

    /// Whether a program gave up on one of the conversation's questions at or after `time`.
    pub fn was_given_up_since(&self, conversation: &str, time: i64) -> Result<bool> {
        let sql = "SELECT 1 FROM questions WHERE conversation = ? AND given_up_at >= ?";
        Ok(self.one(sql, params![conversation, time], super::first::<i64>)?.is_some())
    }

    pub fn open_questions(&self, conversation: &str) -> Result<Vec<StoredQuestion>> {
        self.all(
            "SELECT * FROM questions WHERE conversation = ? AND verdict IS NULL",
            [conversation],
            read,
        )
    }

    /// Those that its run waits for: its own, and those of the specialists that it waits for.
    pub fn live_questions(&self, conversation: &str) -> Result<Vec<StoredQuestion>> {
        let mut live = self.open_questions(conversation)?;
        for job in self.delegations_by(conversation)?.iter().filter(|job| job.is_awaited) {
            live.extend(self.open_questions(&job.conversation())?);
        }
        Ok(live)
    }

    /// Those that can be answered in this conversation, whichever raised them.
    pub fn questions_open_in(&self, conversation: &str) -> Result<Vec<StoredQuestion>> {
        self.all(
            "SELECT * FROM questions WHERE asked_in = ? AND verdict IS NULL",
            [conversation],
            read,
        )
    }

    /// Of every conversation, the oldest first.
    pub fn all_open_questions(&self) -> Result<Vec<StoredQuestion>> {
        self.all("SELECT * FROM questions INDEXED BY open_questions WHERE verdict IS NULL ORDER BY outbox_id", [], read)
    }

    pub fn note_shown(&self, id: &str, at: RangeInclusive<i64>) -> Result<()> {
        let sql = "UPDATE questions SET shown_from = ?, shown_to = ? WHERE id = ?";
        self.run(sql, params![at.start(), at.end(), id]).map(drop)
    }

    /// The first verdict stands; a later one changes nothing.
    pub fn settle(&self, open: &StoredQuestion, verdict: Verdict) -> Result<()> {
        let id = &open.question.id;
        let sql = "UPDATE questions SET verdict = ? WHERE id = ? AND verdict IS NULL";
        if self.run(sql, params![Json(verdict), id])? == 1 {
            self.remove_from_outbox(open.outbox_id)?;
            let settled = Event::Settled { question: id.clone(), verdict };
            self.enqueue(&open.asked_in, settled)?;
        }
        Ok(())
    }
}
