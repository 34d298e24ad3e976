//! Work that is handed to a specialist. Whoever watches the tasks hears of each change.

use anyhow::Result;
use rusqlite::{Row, params};

use super::{RunId, Tx};
use crate::specialists;

#[derive(Clone, Default)]
pub struct Delegation {
    pub id: i64,
    pub caller: String,
    pub step: String,
    pub payer: RunId,
    pub specialist: String,
    pub title: String,
    pub chat: String,
    pub is_awaited: bool,
    pub is_stopped: bool,
    pub answer: Option<String>,
}

impl Delegation {
    pub fn conversation(&self) -> String {
        specialists::conversation(&self.specialist, self.id, &self.caller)
    }
}

fn read(row: &Row) -> rusqlite::Result<Delegation> {
    let (id, caller, step, payer, specialist, title, chat, is_awaited, is_stopped, answer) =
        row.try_into()?;
    Ok(Delegation {
        id,
        caller,
        step,
        payer,
        specialist,
        title,
        chat,
        is_awaited,
        is_stopped,
        answer,
    })
}

impl Tx<'_> {
    /// Gives it its id.
    pub fn add_delegation(&self, new: &mut Delegation) -> Result<()> {
        self.note_tasks_changed();
        let Delegation { caller, step, payer, specialist, title, chat, is_awaited, .. } = &*new;
        new.id = self.insert(
            "INSERT INTO delegations (caller, step, payer, specialist, title, chat, is_awaited) VALUES (?, ?, ?, ?, ?, ?, ?)",
            params![caller, step, payer, specialist, title, chat, is_awaited],
        )?;
        Ok(())
    }

    pub fn delegations(&self) -> Result<Vec<Delegation>> {
        self.all("SELECT * FROM delegations ORDER BY id", [], read)
    }

    pub fn delegations_by(&self, caller: &str) -> Result<Vec<Delegation>> {
        self.all(
            "SELECT * FROM delegations WHERE caller = ? AND NOT is_stopped ORDER BY id",
            [caller],
            read,
        )
    }

    pub fn note_answer(&self, id: i64, answer: &str) -> Result<()> {
        self.change_delegations(
            "UPDATE delegations SET answer = ? WHERE id = ?",
            params![answer, id],
        )
        .map(drop)
    }

    /// Those of the step that are still at work go on in the background.
    pub fn stop_awaiting(&self, step: &str) -> Result<()> {
        self.change_delegations(
            "UPDATE delegations SET is_awaited = 0 WHERE step = ? AND answer IS NULL",
            [step],
        )
        .map(drop)
    }

    /// The gateway ends them. An answer from the background is kept, since it is paid for.
    pub fn stop_delegations(&self, caller: &str, also_in_background: bool) -> Result<bool> {
        let sql = "UPDATE delegations SET is_stopped = 1 WHERE caller = ? AND (is_awaited OR (? AND answer IS NULL))";
        self.change_delegations(sql, params![caller, also_in_background])
    }

    pub fn remove_delegation(&self, id: i64) -> Result<()> {
        self.run("DELETE FROM delegations WHERE id = ?", [id]).map(drop)
    }

    fn change_delegations(&self, sql: &str, values: impl rusqlite::Params) -> Result<bool> {
        let has_changed = self.run(sql, values)? > 0;
        has_changed.then(|| self.note_tasks_changed());
        Ok(has_changed)
    }
}
