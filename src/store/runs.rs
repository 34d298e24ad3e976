//! Runs: what receipts, the cap on outward writes and undo are counted by.

use anyhow::Result;
use rusqlite::{Row, params};

use super::{Tx, first};

pub type RunId = i64;

pub struct StoredRun {
    pub id: RunId,
    pub at: i64,
    pub ended_at: Option<i64>,
    pub request: String,
}

fn read(row: &Row) -> rusqlite::Result<StoredRun> {
    Ok(StoredRun {
        id: row.get("id")?,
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
        let sql = "INSERT INTO runs (conversation, request) VALUES (?, ?)";
        self.current_run(conversation)?
            .map_or_else(|| self.insert(sql, [conversation, request]), Ok)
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
            "SELECT * FROM runs WHERE ended_at IS NOT NULL AND coalesce(conversation = ?, 1)
             AND id >= (SELECT min(run) FROM changes)
             AND EXISTS (SELECT 1 FROM changes WHERE run = runs.id AND list = 'made')
             ORDER BY id DESC LIMIT ?",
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
