//! Messages from their arrival until their answer is in the outbox.

use anyhow::Result;
use chrono::{DateTime, Utc};
use rusqlite::params;

use super::{Json, RunId, Tx, first};
use crate::protocol::Incoming;

impl Tx<'_> {
    pub fn was_received(&self, key: &str) -> Result<bool> {
        Ok(self.one("SELECT 1 FROM received WHERE key = ?", [key], first::<i64>)?.is_some())
    }

    pub fn note_received(&self, key: &str) -> Result<()> {
        self.run("INSERT OR IGNORE INTO received (key) VALUES (?)", [key]).map(drop)
    }

    pub fn accept(&self, conversation: &str, message: &Incoming) -> Result<()> {
        let sql = "INSERT INTO inbox (conversation, body) VALUES (?, ?)";
        self.run(sql, params![conversation, Json(message)]).map(drop)
    }

    pub fn accept_undo(&self, conversation: &str, run: RunId) -> Result<()> {
        let sql =
            "INSERT INTO inbox (conversation, body, in_transcript, undo) VALUES (?, '', 1, ?)";
        self.run(sql, params![conversation, run]).map(drop)
    }

    pub fn waiting_undo(&self, conversation: &str) -> Result<Option<RunId>> {
        let sql = "SELECT undo FROM inbox WHERE conversation = ? AND undo IS NOT NULL";
        self.one(sql, [conversation], first)
    }

    /// The owner's words in the oldest message that waits.
    pub fn oldest_request(&self, conversation: &str) -> Result<String> {
        let sql =
            "SELECT body ->> 'text' FROM inbox WHERE conversation = ? AND undo IS NULL ORDER BY id";
        Ok(self.one(sql, [conversation], first)?.unwrap_or_default())
    }

    pub fn has_unanswered(&self, conversation: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM inbox WHERE conversation = ?";
        Ok(self.one(sql, [conversation], first::<i64>)?.is_some())
    }

    pub fn has_new_messages(&self, conversation: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM inbox WHERE conversation = ? AND NOT in_transcript";
        Ok(self.one(sql, [conversation], first::<i64>)?.is_some())
    }

    pub fn conversations_with_unanswered(&self) -> Result<Vec<String>> {
        self.all("SELECT DISTINCT conversation FROM inbox", [], first)
    }

    /// Messages that the transcript does not have yet, oldest first. The caller must add them.
    pub fn take_new_messages(&self, conversation: &str) -> Result<Vec<(DateTime<Utc>, Incoming)>> {
        let new = self.all(
            "SELECT at, body FROM inbox WHERE conversation = ? AND NOT in_transcript ORDER BY id",
            [conversation],
            |row| {
                let at = DateTime::from_timestamp(row.get(0)?, 0).unwrap_or_default();
                Ok((at, row.get::<_, Json<Incoming>>(1)?.0))
            },
        )?;
        if !new.is_empty() {
            self.run("UPDATE inbox SET in_transcript = 1 WHERE conversation = ?", [conversation])?;
        }
        Ok(new)
    }

    /// Belongs in the transaction that queues their answer.
    pub fn close_taken_messages(&self, conversation: &str) -> Result<()> {
        self.run("DELETE FROM inbox WHERE conversation = ? AND in_transcript", [conversation])
            .map(drop)
    }
}
