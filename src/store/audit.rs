//! Every decision of the gate, and what came of it.

use anyhow::Result;
use rusqlite::params;
use serde::{Deserialize, Serialize};

use super::{RunId, Tx, first};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditEntry {
    /// Seconds since 1970.
    pub at: i64,
    pub origin: String,
    pub action: String,
    pub tier: String,
    pub target: String,
    /// The action in one line.
    pub summary: String,
    pub rule: String,
    pub decision: String,
    pub outcome: String,
}

/// An action that began.
pub struct Deed {
    pub action: String,
    pub target: String,
    pub summary: String,
    pub is_outward: bool,
    pub outcome: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    NotRun,
    Started,
    Done,
    Failed,
    /// It started, and Steward did not see it end.
    Unknown,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::NotRun => "not_run",
            Self::Started => "started",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
        }
    }
}

impl Tx<'_> {
    /// An action has one row: its verdict takes the place of the row that says it was asked.
    pub fn record_decision(&self, run: RunId, step: &str, entry: &AuditEntry) -> Result<()> {
        self.run("DELETE FROM audit WHERE step = ? AND decision = 'asked'", [step])?;
        let AuditEntry { at, origin, action, tier, target, summary, rule, decision, outcome } =
            entry;
        self.run(
            "INSERT INTO audit (run, at, origin, step, action, tier, target, summary, rule, decision, outcome)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            params![run, at, origin, step, action, tier, target, summary, rule, decision, outcome],
        )
        .map(drop)
    }

    /// Closes the step's actions that are under way.
    pub fn record_outcome(&self, step: &str, outcome: Outcome) -> Result<()> {
        let sql = "UPDATE audit SET outcome = ? WHERE step = ? AND outcome = 'started'";
        self.run(sql, [outcome.as_str(), step]).map(drop)
    }

    /// For the end of a step: what its program had under way was cut off.
    pub fn abandon_parts_of(&self, step: &str) -> Result<()> {
        self.run(
            "UPDATE audit INDEXED BY unfinished_actions SET outcome = 'unknown'
             WHERE outcome = 'started' AND step > ?1 || '/' AND step < ?1 || '0'",
            [step],
        )
        .map(drop)
    }

    pub fn deeds_of(&self, run: RunId) -> Result<Vec<Deed>> {
        self.deeds("run = ?1", run)
    }

    pub fn deeds_of_parts(&self, step: &str) -> Result<Vec<Deed>> {
        self.deeds("step > ?1 || '/' AND step < ?1 || '0'", step)
    }

    fn deeds(&self, condition: &str, value: impl rusqlite::ToSql) -> Result<Vec<Deed>> {
        let sql = format!(
            "SELECT action, target, tier NOT IN ('read_only', 'reversible'), outcome, summary FROM audit
             WHERE {condition} AND outcome != 'not_run' ORDER BY id"
        );
        self.all(&sql, [value], |row| {
            let (action, target, is_outward, outcome, summary) = row.try_into()?;
            Ok(Deed { action, target, summary, is_outward, outcome })
        })
    }

    /// For the start of a core: whatever was under way died with the last one.
    pub fn abandon_unfinished_actions(&self) -> Result<()> {
        self.run("UPDATE audit SET outcome = 'unknown' WHERE outcome = 'started'", []).map(drop)
    }

    /// The outcomes of what the step began that must not happen twice.
    pub fn effects_of_step(&self, step: &str) -> Result<Vec<String>> {
        let sql = "SELECT outcome FROM audit WHERE step = ? AND outcome != 'not_run'
                   AND (tier != 'read_only' OR decision = 'approved')";
        self.all(sql, [step], first)
    }

    /// Whether the latest attempt at this action was cut off, so that it may have happened.
    /// In one run and its specialists', or in any.
    pub fn last_attempt_is_unknown(
        &self,
        action: &str,
        target: &str,
        run: Option<RunId>,
    ) -> Result<bool> {
        let last: Option<String> = self.one(
            "SELECT outcome FROM audit WHERE target = ? AND action = ? AND outcome != 'not_run'
             AND tier NOT IN ('read_only', 'reversible')
             AND (?3 IS NULL OR run = ?3 OR (SELECT payer FROM runs WHERE id = audit.run) = ?3) ORDER BY id DESC",
            params![target, action, run],
            first,
        )?;
        Ok(last.is_some_and(|outcome| outcome == Outcome::Unknown.as_str()))
    }

    /// The latest entries, oldest first.
    pub fn audit(&self, limit: u32) -> Result<Vec<AuditEntry>> {
        let sql = "SELECT * FROM (SELECT * FROM audit ORDER BY id DESC LIMIT ?) ORDER BY id";
        self.all(sql, [limit], read)
    }
}

pub(super) fn read(row: &rusqlite::Row) -> rusqlite::Result<AuditEntry> {
    Ok(AuditEntry {
        at: row.get("at")?,
        origin: row.get("origin")?,
        action: row.get("action")?,
        tier: row.get("tier")?,
        target: row.get("target")?,
        summary: row.get("summary")?,
        rule: row.get("rule")?,
        decision: row.get("decision")?,
        outcome: row.get("outcome")?,
    })
}
