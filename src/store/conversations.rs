//! Transcripts, and what is known about each conversation.

use anyhow::Result;
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use super::{Json, Tx, first};
use crate::model::Message;
use crate::specialists::principal;

/// The id that a transcript gives its summary.
pub const SUMMARY: i64 = 0;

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

    /// What the model sees, with ids: the summary, if there is one, and what it does not stand for.
    pub fn transcript(&self, conversation: &str) -> Result<Vec<(i64, Message)>> {
        let sql =
            "SELECT summary, starts_after, kept, blind_through FROM conversations WHERE id = ?";
        let read = |row: &Row| <(Option<String>, i64, String, i64)>::try_from(row);
        let (summary, after, kept, blind_through) =
            self.one(sql, [conversation], read)?.unwrap_or_default();
        let read = |row: &Row| {
            let (id, Json(mut message)): (i64, Json<Message>) = row.try_into()?;
            if id <= blind_through {
                message.leave_out_images();
            }
            Ok((id, message))
        };
        let mut messages = Vec::from_iter(summary.map(|summary| (SUMMARY, Message::note(summary))));
        if !messages.is_empty() {
            let sql = "SELECT id, body FROM messages
                       WHERE id IN (SELECT value FROM json_each(?)) AND id <= ? AND NOT is_set_aside ORDER BY id";
            messages.extend(self.all(sql, params![kept, after], read)?);
        }
        let sql = "SELECT id, body FROM messages
                   WHERE conversation = ? AND id > ? AND NOT is_set_aside ORDER BY id";
        messages.extend(self.all(sql, params![conversation, after], read)?);
        Ok(messages)
    }

    /// Starts a segment in which `summary` stands for the messages up to `through`, but for `kept`.
    pub fn compact(
        &self,
        conversation: &str,
        summary: &str,
        through: i64,
        kept: &[i64],
    ) -> Result<()> {
        self.run(
            "UPDATE conversations SET summary = ?, starts_after = max(starts_after, ?), kept = ?,
             standing_digest = '' WHERE id = ?",
            params![summary, through, Json(kept), conversation],
        )
        .map(drop)
    }

    /// For all the images that the conversation has so far.
    pub fn leave_out_images(&self, conversation: &str) -> Result<()> {
        let sql =
            "UPDATE conversations SET blind_through = (SELECT max(id) FROM messages) WHERE id = ?";
        self.run(sql, [conversation]).map(drop)
    }

    /// Returns whether that is a change.
    pub fn set_audience(&self, conversation: &str, audience: &str) -> Result<bool> {
        let sql = "UPDATE conversations SET audience = ?2 WHERE id = ?1 AND audience != ?2";
        Ok(self.run(sql, [conversation, audience])? == 1)
    }

    /// The old messages stay stored; the model no longer sees them.
    pub fn reset(&self, conversation: &str) -> Result<()> {
        self.run("DELETE FROM told_sites WHERE conversation = ?", [conversation])?;
        self.take_untold_jobs(conversation, 1)?;
        self.run("DELETE FROM urls WHERE conversation = ?", [conversation])?;
        self.run(
            "UPDATE conversations SET marked = 0, suspect = NULL, standing_digest = '', summary = NULL,
             starts_after = (SELECT coalesce(max(id), 0) FROM messages) WHERE id = ?",
            [conversation],
        )
        .map(drop)
    }

    /// For one that nothing will read again.
    pub fn forget_conversation(&self, conversation: &str) -> Result<()> {
        self.reset(conversation)?;
        self.run("DELETE FROM conversations WHERE id = ?", [conversation])?;
        // Steps are named after messages, so the highest id must not come free.
        let sql = "UPDATE messages SET conversation = '', body = 'null' WHERE conversation = ?";
        self.run(sql, [conversation])?;
        let sql =
            "DELETE FROM messages WHERE conversation = '' AND id < (SELECT max(id) FROM messages)";
        self.run(sql, []).map(drop)
    }

    /// When the model made the call that a step is named after.
    pub fn time_of_step(&self, step: &str) -> Result<Option<i64>> {
        self.one("SELECT at FROM messages WHERE id = ?", [step.split('.').next()], first)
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

    pub fn specialist_of(&self, conversation: &str) -> Result<Option<String>> {
        Ok(self
            .one("SELECT specialist FROM conversations WHERE id = ?", [conversation], first)?
            .flatten())
    }

    pub fn bind(&self, conversation: &str, specialist: Option<&str>) -> Result<()> {
        self.open_conversation(conversation)?;
        self.run(
            "UPDATE conversations SET specialist = ? WHERE id = ?",
            params![specialist, conversation],
        )
        .map(drop)
    }

    /// The first author stays, except that the owner can adopt a site's link. A specialist shares
    /// its caller's URLs and told sites, or one could launder what the other wrote.
    pub fn note_url(&self, conversation: &str, url: &str, author: Author) -> Result<()> {
        self.run(
            "INSERT INTO urls VALUES (?1, ?2, ?3)
             ON CONFLICT DO UPDATE SET author = ?3 WHERE ?3 = ?4 AND author = ?5",
            params![
                principal(conversation),
                url,
                Json(author),
                Json(Author::Owner),
                Json(Author::PublicSite)
            ],
        )
        .map(drop)
    }

    pub fn url_author(&self, conversation: &str, url: &str) -> Result<Option<Author>> {
        let sql = "SELECT author FROM urls WHERE conversation = ? AND url = ?";
        Ok(self
            .one(sql, [principal(conversation), url], first::<Json<Author>>)?
            .map(|author| author.0))
    }

    pub fn note_told_site(&self, conversation: &str, site: &str) -> Result<()> {
        self.run("INSERT OR IGNORE INTO told_sites VALUES (?, ?)", [principal(conversation), site])
            .map(drop)
    }

    pub fn was_site_told(&self, conversation: &str, site: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM told_sites WHERE conversation = ? AND site = ?";
        Ok(self.one(sql, [principal(conversation), site], first::<i64>)?.is_some())
    }
}
