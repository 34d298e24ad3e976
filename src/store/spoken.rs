//! What the owner and Steward have said to each other, for memory.

use anyhow::Result;

use super::{Json, Tx, first};
use crate::model::Message;

pub struct Spoken {
    pub conversation: String,
    pub at: i64,
    pub message: Message,
    /// Its conversation had read outside text, or may have.
    pub is_marked: bool,
}

impl Tx<'_> {
    /// The owner's words and their answers among the next `limit` messages, and the id of the last of those.
    pub fn spoken_after(&self, id: i64, limit: u32) -> Result<(Option<i64>, Vec<Spoken>)> {
        let sql = "SELECT max(id) FROM (SELECT id FROM messages WHERE id > ? ORDER BY id LIMIT ?)";
        let Some(last) = self.one(sql, [id, limit.into()], first)?.flatten() else {
            return Ok((None, Vec::new()));
        };
        // The answer to a request to forget would repeat what is forgotten.
        let sql = "SELECT conversation, at, body, marked OR messages.id <= starts_after
            FROM messages JOIN conversations ON conversations.id = conversation
            WHERE messages.id > ? AND messages.id <= ? AND audience = '' AND NOT is_set_aside AND CASE body ->> 'role'
                WHEN 'user' THEN body ->> 'words' != ''
                WHEN 'assistant' THEN json_array_length(body, '$.calls') = 0 AND conversation NOT LIKE 'task:%' AND conversation NOT LIKE 'agent:%' AND NOT EXISTS (
                    SELECT 1 FROM audit WHERE action = 'memory.forget' AND run = (
                        SELECT id FROM runs WHERE conversation = messages.conversation AND after_message < messages.id
                        AND id > (SELECT max(id) FROM runs) - 200 ORDER BY id DESC))
            END ORDER BY messages.id";
        let spoken = self.all(sql, [id, last], |row| {
            let (conversation, at, Json(message), is_marked) = row.try_into()?;
            Ok(Spoken { conversation, at, message, is_marked })
        })?;
        Ok((Some(last), spoken))
    }

    pub fn settle_words(&self, digest: &str) -> Result<()> {
        self.run("INSERT OR IGNORE INTO settled_words VALUES (?)", [digest]).map(drop)
    }

    pub fn are_words_settled(&self, digest: &str) -> Result<bool> {
        Ok(self
            .one("SELECT 1 FROM settled_words WHERE digest = ?", [digest], first::<i64>)?
            .is_some())
    }
}
