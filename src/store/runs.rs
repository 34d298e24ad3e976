//! Runs: what receipts, the cap on outward writes and undo are counted by.

use anyhow::Result;
use rusqlite::{Row, params};

use super::{Tx, first};

pub type RunId = i64;

pub struct StoredRun {
    pub id: RunId,
    pub conversation: String,
    pub at: i64,
    pub ended_at: Option<i64>,
    pub request: String,
}

fn read(row: &Row) -> rusqlite::Result<StoredRun> {
    Ok(StoredRun {
        id: row.get("id")?,
        conversation: row.get("conversation")?,
        at: row.get("at")?,
        ended_at: row.get("ended_at")?,
        request: row.get("request")?,
    })
}

impl Tx<'_> {
    pub fn current_run(&self, conversation: &str) -> Result<Option<RunId>> {
        let sql = "SELECT id FROM runs WHERE conversation = ? AND ended_at IS NULL";
        self.one(sql, [conversation], first)
    }

    /// A run that a restart interrupted goes on under its old id.
    pub fn begin_run(&self, conversation: &str, request: &str) -> Result<RunId> {
        let sql = "UPDATE runs SET is_active = 1 WHERE conversation = ? AND ended_at IS NULL RETURNING id";
        if let Some(interrupted) = self.all(sql, [conversation], first)?.pop() {
            return Ok(interrupted);
        }
        self.insert(
            "INSERT INTO runs (conversation, request, is_active, after_message)
             VALUES (?, ?, 1, (SELECT coalesce(max(id), 0) FROM messages))",
            [conversation, request],
        )
    }

    /// For the start of a core, before its actions are abandoned. A run that waited for the owner has crashed nothing.
    pub fn count_crashes(&self) -> Result<()> {
        self.run(
            "UPDATE runs INDEXED BY open_runs SET crashes = crashes + 1, crashes_in_calls = crashes_in_calls
                 + EXISTS (SELECT 1 FROM audit WHERE run = runs.id AND outcome = 'started')
             WHERE ended_at IS NULL AND is_active
             AND conversation NOT IN (SELECT conversation FROM questions WHERE verdict IS NULL)",
            [],
        )?;
        self.rest_runs()
    }

    /// For a clean stop.
    pub fn rest_runs(&self) -> Result<()> {
        self.run("UPDATE runs INDEXED BY open_runs SET is_active = 0 WHERE ended_at IS NULL", [])
            .map(drop)
    }

    pub fn crashes_in(&self, conversation: &str) -> Result<u32> {
        let sql = "SELECT crashes FROM runs WHERE conversation = ? AND ended_at IS NULL";
        Ok(self.one(sql, [conversation], first)?.unwrap_or(0))
    }

    pub fn set_active(&self, run: RunId, is_active: bool) -> Result<()> {
        self.run("UPDATE runs SET is_active = ? WHERE id = ?", params![is_active, run]).map(drop)
    }

    /// For a run that has got further. Crashes within a call stay, since the model may make it again.
    pub fn forget_crashes(&self, run: RunId) -> Result<()> {
        self.run("UPDATE runs SET crashes = crashes_in_calls WHERE id = ? AND crashes > 0", [run])
            .map(drop)
    }

    /// Hides the run's messages from the model without reading them, and closes its actions.
    pub fn set_aside(&self, conversation: &str, run: RunId) -> Result<()> {
        self.run(
            "UPDATE audit SET outcome = 'unknown' WHERE run = ? AND outcome = 'started'",
            [run],
        )?;
        self.run(
            "UPDATE messages SET is_set_aside = 1
             WHERE conversation = ? AND id > (SELECT after_message FROM runs WHERE id = ?)",
            params![conversation, run],
        )
        .map(drop)
    }

    pub fn set_payer(&self, run: RunId, payer: RunId) -> Result<()> {
        self.run("UPDATE runs SET payer = ? WHERE id = ?", [payer, run]).map(drop)
    }

    pub fn end_run(&self, run: RunId) -> Result<()> {
        self.run("UPDATE runs SET ended_at = unixepoch() WHERE id = ?", [run]).map(drop)
    }

    pub fn find_run(&self, run: RunId) -> Result<Option<StoredRun>> {
        self.one("SELECT * FROM runs WHERE id = ?", [run], read)
    }

    /// Ended runs whose changes are still kept, newest first; of one conversation, or of all.
    pub fn runs_with_changes(
        &self,
        conversation: Option<&str>,
        limit: u32,
    ) -> Result<Vec<StoredRun>> {
        self.all(
            "SELECT * FROM runs WHERE ended_at IS NOT NULL
             AND (?1 IS NULL OR ?1 IN (conversation, (SELECT conversation FROM runs AS other WHERE other.id = runs.payer)))
             AND id >= (SELECT min(run) FROM changes)
             AND EXISTS (SELECT 1 FROM changes WHERE run = runs.id AND list = 'made')
             ORDER BY ended_at DESC, coalesce(payer, id) DESC, conversation LIKE 'agent:%', id DESC LIMIT ?2",
            params![conversation, limit],
            read,
        )
    }

    /// The latest run that has changed files and is not over.
    pub fn open_run_with_changes(&self) -> Result<Option<StoredRun>> {
        let sql = "SELECT * FROM runs INDEXED BY open_runs WHERE ended_at IS NULL
                   AND EXISTS (SELECT 1 FROM changes WHERE run = runs.id AND list = 'made') ORDER BY id DESC";
        self.one(sql, [], read)
    }

    pub fn sends_of(&self, run: RunId) -> Result<u32> {
        Ok(self.one("SELECT sends FROM runs WHERE id = ?", [run], first)?.unwrap_or(0))
    }

    /// Counts one more outward write, unless the run has had `cap` of them.
    pub fn count_send(&self, run: RunId, cap: u32) -> Result<bool> {
        let sql = "UPDATE runs SET sends = sends + 1 WHERE id = ? AND sends < ?";
        Ok(self.run(sql, params![run, cap])? == 1)
    }
}
