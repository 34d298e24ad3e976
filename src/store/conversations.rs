//! Transcripts, and what is known about each conversation.

use anyhow::Result;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::{Json, Tx, first};
use crate::model::{Message, Usage};

/// Who wrote a URL first.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Author {
    Owner,
    PublicSite,
    Model,
}

impl Tx<'_> {
    pub fn open_conversation(&self, conversation: &str) -> Result<()> {
        self.run("INSERT OR IGNORE INTO conversations (id) VALUES (?)", [conversation]).map(drop)
    }

    /// Returns the message's id.
    pub fn append(&self, conversation: &str, message: &Message) -> Result<i64> {
        let sql = "INSERT INTO messages (conversation, body) VALUES (?, ?)";
        self.insert(sql, params![conversation, Json(message)])
    }

    /// Everything since the last reset, with ids.
    pub fn transcript(&self, conversation: &str) -> Result<Vec<(i64, Message)>> {
        self.all(
            "SELECT id, body FROM messages WHERE conversation = ?1
             AND id > (SELECT starts_after FROM conversations WHERE id = ?1) ORDER BY id",
            [conversation],
            |row| Ok((row.get(0)?, row.get::<_, Json<Message>>(1)?.0)),
        )
    }

    /// The old messages stay stored; the model no longer sees them.
    pub fn reset(&self, conversation: &str) -> Result<()> {
        self.run("DELETE FROM told_sites WHERE conversation = ?", [conversation])?;
        self.run("DELETE FROM urls WHERE conversation = ?", [conversation])?;
        self.run(
            "UPDATE conversations SET marked = 0, suspect = NULL, standing_digest = '',
             starts_after = (SELECT coalesce(max(id), 0) FROM messages) WHERE id = ?",
            [conversation],
        )
        .map(drop)
    }

    pub fn mark(&self, conversation: &str) -> Result<()> {
        self.run("UPDATE conversations SET marked = 1 WHERE id = ? AND NOT marked", [conversation])
            .map(drop)
    }

    pub fn note_suspect(&self, conversation: &str, source: &str) -> Result<()> {
        let sql = "UPDATE conversations SET suspect = ? WHERE id = ? AND suspect IS NULL";
        self.run(sql, [source, conversation]).map(drop)
    }

    /// The source of outside text that read like instructions, if there was any.
    pub fn suspect(&self, conversation: &str) -> Result<Option<String>> {
        let sql = "SELECT suspect FROM conversations WHERE id = ?";
        Ok(self.one(sql, [conversation], first)?.flatten())
    }

    pub fn is_marked(&self, conversation: &str) -> Result<bool> {
        let sql = "SELECT marked FROM conversations WHERE id = ?";
        Ok(self.one(sql, [conversation], first)?.unwrap_or(true))
    }

    /// The standing instructions of the current segment. A new `digest` starts a new segment.
    pub fn pin_standing(&self, conversation: &str, text: &str, digest: &str) -> Result<String> {
        self.run(
            "UPDATE conversations SET standing = ?2, standing_digest = ?3
             WHERE id = ?1 AND standing_digest != ?3",
            [conversation, text, digest],
        )?;
        let sql = "SELECT standing FROM conversations WHERE id = ?";
        Ok(self.one(sql, [conversation], first)?.unwrap_or_else(|| text.into()))
    }

    /// Keeps the segment through a change to the files that its own transcript already shows.
    pub fn keep_segment(&self, conversation: &str, before: &str, after: &str) -> Result<()> {
        let sql =
            "UPDATE conversations SET standing_digest = ? WHERE id = ? AND standing_digest = ?";
        self.run(sql, [after, conversation, before]).map(drop)
    }

    /// The first author stays, except that the owner can adopt a site's link.
    pub fn note_url(&self, conversation: &str, url: &str, author: Author) -> Result<()> {
        self.run(
            "INSERT INTO urls VALUES (?1, ?2, ?3)
             ON CONFLICT DO UPDATE SET author = ?3 WHERE ?3 = ?4 AND author = ?5",
            params![conversation, url, Json(author), Json(Author::Owner), Json(Author::PublicSite)],
        )
        .map(drop)
    }

    pub fn url_author(&self, conversation: &str, url: &str) -> Result<Option<Author>> {
        let sql = "SELECT author FROM urls WHERE conversation = ? AND url = ?";
        Ok(self.one(sql, [conversation, url], first::<Json<Author>>)?.map(|author| author.0))
    }

    pub fn note_told_site(&self, conversation: &str, site: &str) -> Result<()> {
        self.run("INSERT OR IGNORE INTO told_sites VALUES (?, ?)", [conversation, site]).map(drop)
    }

    pub fn was_site_told(&self, conversation: &str, site: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM told_sites WHERE conversation = ? AND site = ?";
        Ok(self.one(sql, [conversation, site], first::<i64>)?.is_some())
    }

    pub fn add_usage(&self, day: &str, conversation: &str, usage: Usage) -> Result<()> {
        self.run(
            "INSERT INTO usage VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE
             SET input_tokens = input_tokens + ?3, output_tokens = output_tokens + ?4",
            params![day, conversation, usage.input_tokens, usage.output_tokens],
        )
        .map(drop)
    }

    pub fn tokens_used(&self, day: &str) -> Result<u64> {
        let sql = "SELECT coalesce(sum(input_tokens + output_tokens), 0) FROM usage WHERE day = ?";
        Ok(self.one(sql, [day], first::<i64>)?.unwrap_or(0).unsigned_abs())
    }
}
