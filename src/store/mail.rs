//! How far each inbox has been dealt with, and what the screen has held.

use anyhow::Result;
use rusqlite::params;

use super::{Tx, first};
use crate::mail::{INBOX, MailId};

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct MailCursor {
    /// The inbox's UIDVALIDITY and the last UID that was dealt with, once it has been reached.
    pub place: Option<(u32, u32)>,
    /// What came later is new, if the place is unknown or has lost its meaning.
    pub time: i64,
}

impl Tx<'_> {
    pub fn mail_cursor(&self, account: &str) -> Result<Option<MailCursor>> {
        Ok(self
            .meta(&format!("mail.{account}"))?
            .and_then(|stored| serde_json::from_str(&stored).ok()))
    }

    pub fn set_mail_cursor(&self, account: &str, cursor: Option<MailCursor>) -> Result<()> {
        match cursor {
            Some(cursor) => {
                self.set_meta(&format!("mail.{account}"), &serde_json::to_string(&cursor)?)
            }
            None => self.remove_meta(&format!("mail.{account}")),
        }
    }

    pub fn hold_mail(&self, id: &MailId, validity: u32) -> Result<()> {
        self.run(
            "INSERT OR IGNORE INTO held_mail VALUES (?, ?, ?)",
            params![id.account, validity, id.uid],
        )
        .map(drop)
    }

    pub fn is_mail_held(&self, id: &MailId, validity: u32) -> Result<bool> {
        let sql = "SELECT 1 FROM held_mail WHERE account = ? AND validity = ? AND uid = ?";
        Ok(id.folder == INBOX
            && self.one(sql, params![id.account, validity, id.uid], first::<i64>)?.is_some())
    }
}
