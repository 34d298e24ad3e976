//! The console's logins and chat, and which conversation each chat of the API is.

use anyhow::Result;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::{Json, RunId, Tx, first};

const LINES_KEPT: i64 = 1000;

/// Its JSON is stored data.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ChatLine {
    pub role: Speaker,
    pub text: String,
    /// Steward's plain words beneath it.
    pub note: String,
    pub undo: Option<RunId>,
    pub files: Vec<ChatFile>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Speaker {
    Owner,
    /// The model, in Markdown.
    Answer,
    /// A task, in plain text.
    Report,
    #[default]
    Notice,
    Failure,
    Receipt,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChatFile {
    /// Its name in the folder of chat files.
    pub id: String,
    pub name: String,
}

impl Tx<'_> {
    pub fn add_login(&self, digest: &str, is_link: bool, seconds: i64) -> Result<()> {
        self.run("DELETE FROM logins WHERE until < unixepoch()", [])?;
        self.run(
            "INSERT INTO logins VALUES (?, ?, unixepoch() + ?)",
            params![digest, is_link, seconds],
        )
        .map(drop)
    }

    /// Returns whether it was still good.
    pub fn spend_link(&self, digest: &str) -> Result<bool> {
        Ok(self.run(
            "DELETE FROM logins WHERE digest = ? AND is_link AND until >= unixepoch()",
            [digest],
        )? == 1)
    }

    /// With no digest, whether anyone is.
    pub fn is_logged_in(&self, digest: Option<&str>) -> Result<bool> {
        let sql = "SELECT 1 FROM logins WHERE digest = coalesce(?, digest) AND NOT is_link AND until >= unixepoch()";
        Ok(self.one(sql, [digest], first::<i64>)?.is_some())
    }

    /// With no digest, all of them and every link.
    pub fn end_logins(&self, digest: Option<&str>) -> Result<()> {
        self.run("DELETE FROM logins WHERE digest = coalesce(?, digest)", [digest]).map(drop)
    }

    pub fn add_chat_line(&self, line: &ChatLine) -> Result<i64> {
        let id = self.insert("INSERT INTO chat_lines (line) VALUES (?)", [Json(line)])?;
        self.run("DELETE FROM chat_lines WHERE id <= ?", [id - LINES_KEPT]).map(|_| id)
    }

    /// The oldest first.
    pub fn chat_lines_after(&self, id: i64) -> Result<Vec<(i64, ChatLine)>> {
        self.all("SELECT id, line FROM chat_lines WHERE id > ? ORDER BY id", [id], |row| {
            let (id, Json(line)) = row.try_into()?;
            Ok((id, line))
        })
    }

    pub fn chat_file_ids(&self) -> Result<Vec<String>> {
        self.all("SELECT value ->> 'id' FROM chat_lines, json_each(line, '$.files')", [], first)
    }

    /// It is forgotten meanwhile, so that a second request with the same history starts a new one.
    pub fn take_api_chat(&self, digest: &str) -> Result<Option<(String, String)>> {
        let sql = "DELETE FROM api_chats WHERE digest = ? RETURNING conversation, system_digest";
        Ok(self.all(sql, [digest], |row| row.try_into())?.pop())
    }

    pub fn put_api_chat(
        &self,
        digest: &str,
        conversation: &str,
        system_digest: &str,
    ) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO api_chats VALUES (?, ?, ?)";
        self.run(sql, [digest, conversation, system_digest]).map(drop)
    }
}
