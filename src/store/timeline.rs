//! Runs and decisions, a page at a time.

use anyhow::Result;
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use super::{AuditEntry, Json, RunId, Spent, Tx, audit, usage};
use crate::model::Message;

const PAGE: u32 = 50;
const RUNS: &str = "SELECT input_tokens, cached_tokens, output_tokens, unpriced_tokens, dollars, runs.id, conversation, at,
    ended_at IS NULL, request, coalesce(audience, '') != '' FROM runs LEFT JOIN conversations ON conversations.id = conversation";

#[derive(Serialize)]
pub struct ListedRun {
    pub id: RunId,
    pub conversation: String,
    at: i64,
    is_open: bool,
    pub request: String,
    spent: Spent,
    /// It is a member's, or of a group that is not enabled.
    #[serde(skip)]
    pub is_guests: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AuditFilter {
    pub before: Option<i64>,
    pub words: String,
    pub decision: String,
    pub tier: String,
}

#[derive(Serialize)]
pub struct Decided {
    id: i64,
    run: Option<RunId>,
    #[serde(flatten)]
    pub entry: AuditEntry,
}

fn read_run(row: &Row) -> rusqlite::Result<ListedRun> {
    Ok(ListedRun {
        spent: usage::read(row)?,
        id: row.get(5)?,
        conversation: row.get(6)?,
        at: row.get(7)?,
        is_open: row.get(8)?,
        request: row.get(9)?,
        is_guests: row.get(10)?,
    })
}

fn read_decided(row: &Row) -> rusqlite::Result<Decided> {
    Ok(Decided { id: row.get("id")?, run: row.get("run")?, entry: audit::read(row)? })
}

impl Tx<'_> {
    pub fn runs_before(&self, id: RunId) -> Result<Vec<ListedRun>> {
        self.all(
            &format!("{RUNS} WHERE runs.id < ? ORDER BY runs.id DESC LIMIT ?"),
            params![id, PAGE],
            read_run,
        )
    }

    pub fn listed_run(&self, id: RunId) -> Result<Option<ListedRun>> {
        self.one(&format!("{RUNS} WHERE runs.id = ?"), [id], read_run)
    }

    pub fn messages_of_run(&self, id: RunId, limit: u32) -> Result<Vec<Message>> {
        let sql = "SELECT body FROM runs JOIN messages USING (conversation) WHERE runs.id = ?1 AND messages.id > after_message
            AND messages.id <= coalesce((SELECT after_message FROM runs AS next WHERE next.conversation = runs.conversation
                AND next.id > ?1 ORDER BY next.id LIMIT 1), messages.id) ORDER BY messages.id LIMIT ?2";
        self.all(sql, params![id, limit], |row| Ok(row.get::<_, Json<Message>>(0)?.0))
    }

    pub fn decisions_of_run(&self, id: RunId, limit: u32) -> Result<Vec<Decided>> {
        self.all(
            "SELECT * FROM audit WHERE run = ? ORDER BY id LIMIT ?",
            params![id, limit],
            read_decided,
        )
    }

    /// Among the `span` ids below `before`, so that a search for what is rare does not hold the store for long.
    pub fn decisions(&self, filter: &AuditFilter, before: i64, span: i64) -> Result<Vec<Decided>> {
        let sql = "SELECT * FROM audit WHERE id < ?1 AND id >= ?1 - ?2 AND ?3 IN ('', decision) AND ?4 IN ('', tier)
            AND (?5 = '' OR instr(lower(action || ' ' || target || ' ' || summary || ' ' || origin), lower(?5))) ORDER BY id DESC LIMIT ?6";
        self.all(
            sql,
            params![before, span, filter.decision, filter.tier, filter.words.trim(), PAGE],
            read_decided,
        )
    }

    pub fn next_decision_id(&self) -> Result<i64> {
        Ok(self.one("SELECT coalesce(max(id), 0) + 1 FROM audit", [], super::first)?.unwrap_or(1))
    }
}

impl super::Store {
    /// A page of them, the newest first.
    pub fn decisions(&self, filter: &AuditFilter) -> Result<Vec<Decided>> {
        const SPAN: i64 = 5000;
        let newest = self.tx(|tx| tx.next_decision_id())?;
        let (mut found, mut before) = (Vec::new(), filter.before.unwrap_or(newest).min(newest));
        while before > 0 && found.len() < PAGE as usize {
            found.extend(self.tx(|tx| tx.decisions(filter, before, SPAN))?);
            before -= SPAN;
        }
        found.truncate(PAGE as usize);
        Ok(found)
    }
}
