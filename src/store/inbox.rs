//! Messages from their arrival until their answer is in the outbox.

use anyhow::Result;
use chrono::{DateTime, Utc};
use rusqlite::params;

use super::{Json, RunId, Tx, first};
use crate::protocol::{Command, Incoming};

/// What a message can be recognised by.
const START: &str = "substr(coalesce(nullif(body ->> 'text', ''), body ->> '$.attachment.name', body ->> '$.brief.title', '(no text)'), 1, 200)";

pub struct Waiting {
    id: i64,
    pub at: DateTime<Utc>,
    pub incoming: Incoming,
}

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

    pub fn accept_errand(
        &self,
        conversation: &str,
        typed: String,
        command: &Command,
    ) -> Result<()> {
        let sql =
            "INSERT INTO inbox (conversation, body, in_transcript, errand) VALUES (?, ?, 1, ?)";
        self.run(
            sql,
            params![conversation, Json(Incoming { text: typed, ..<_>::default() }), Json(command)],
        )
        .map(drop)
    }

    pub fn waiting_errand(&self, conversation: &str) -> Result<Option<Command>> {
        let sql = "SELECT errand FROM inbox WHERE conversation = ? AND errand IS NOT NULL";
        Ok(self.one(sql, [conversation], first::<Json<Command>>)?.map(|errand| errand.0))
    }

    /// The run on whose budget the oldest message that waits is answered, if it is a brief that names one.
    pub fn oldest_payer(&self, conversation: &str) -> Result<Option<RunId>> {
        let sql = "SELECT body ->> '$.brief.payer' FROM inbox WHERE conversation = ? AND undo IS NULL ORDER BY id";
        Ok(self.one(sql, [conversation], first)?.flatten())
    }

    /// The start of the oldest message that waits.
    pub fn oldest_request(&self, conversation: &str) -> Result<String> {
        let sql = format!(
            "SELECT {START} FROM inbox WHERE conversation = ? AND undo IS NULL ORDER BY id"
        );
        Ok(self.one(&sql, [conversation], first)?.unwrap_or_default())
    }

    pub fn has_unanswered(&self, conversation: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM inbox WHERE conversation = ?";
        Ok(self.one(sql, [conversation], first::<i64>)?.is_some())
    }

    pub fn has_taken_messages(&self, conversation: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM inbox WHERE conversation = ? AND in_transcript";
        Ok(self.one(sql, [conversation], first::<i64>)?.is_some())
    }

    /// Whether the latest message that the run has taken is a voice message.
    pub fn was_asked_aloud(&self, conversation: &str) -> Result<bool> {
        let sql = "SELECT body ->> '$.attachment.sound' IS 'own_voice' FROM inbox
                   WHERE conversation = ? AND in_transcript AND undo IS NULL ORDER BY id DESC";
        Ok(self.one(sql, [conversation], first)?.unwrap_or_default())
    }

    pub fn has_new_messages(&self, conversation: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM inbox WHERE conversation = ? AND NOT in_transcript";
        Ok(self.one(sql, [conversation], first::<i64>)?.is_some())
    }

    pub fn conversations_with_unanswered(&self) -> Result<Vec<String>> {
        self.all("SELECT DISTINCT conversation FROM inbox", [], first)
    }

    /// The oldest message that the transcript does not have yet.
    pub fn next_new_message(&self, conversation: &str) -> Result<Option<Waiting>> {
        self.one(
            "SELECT id, at, body FROM inbox WHERE conversation = ? AND NOT in_transcript ORDER BY id",
            [conversation],
            |row| {
                let (id, at, Json(incoming)) = row.try_into()?;
                Ok(Waiting { id, at: DateTime::from_timestamp(at, 0).unwrap_or_default(), incoming })
            },
        )
    }

    /// Belongs in the transaction that adds it to the transcript.
    pub fn note_taken(&self, message: &Waiting) -> Result<()> {
        self.run("UPDATE inbox SET in_transcript = 1 WHERE id = ?", [message.id]).map(drop)
    }

    /// Removes the messages that a run has taken, or else the one that it was taking. Returns the
    /// start of each.
    pub fn drop_current_messages(&self, conversation: &str) -> Result<Vec<String>> {
        self.all(
            &format!(
                "DELETE FROM inbox WHERE conversation = ?1
                 AND (in_transcript OR id = (SELECT min(id) FROM inbox WHERE conversation = ?1))
                 RETURNING iif(undo IS NULL, {START}, '/undo ' || undo)"
            ),
            [conversation],
            first,
        )
    }

    /// Returns whether the message at this position read otherwise before.
    pub fn note_wording(&self, conversation: &str, position: i64, digest: &str) -> Result<bool> {
        let sql = "INSERT INTO wordings VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET digest = ?3 WHERE digest != ?3";
        Ok(self.run(sql, params![conversation, position, digest])? == 1)
    }

    /// Belongs in the transaction that queues their answer.
    pub fn close_taken_messages(&self, conversation: &str) -> Result<()> {
        self.run("DELETE FROM inbox WHERE conversation = ? AND in_transcript", [conversation])
            .map(drop)
    }
}
