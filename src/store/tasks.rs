//! Tasks, the offers made about them, and what the heartbeat has found.

use anyhow::Result;
use rusqlite::{Row, params};
use tokio::sync::watch;

use super::{Json, Store, Tx, first};
use crate::tasks::{Offer, State, Task, TaskId};

const FINDINGS_KEPT: u32 = 1000;

fn read(row: &Row) -> rusqlite::Result<Task> {
    Ok(Task {
        id: row.get("id")?,
        guest: row.get("guest")?,
        name: row.get("name")?,
        chat: row.get("chat")?,
        state: row.get::<_, Json<_>>("state")?.0,
        due_at: row.get("due_at")?,
        failures: row.get("failures")?,
        plan: row.get::<_, Json<_>>("plan")?.0,
    })
}

impl Store {
    /// Changes whenever the scheduler has something to look at.
    pub fn watch_tasks(&self) -> watch::Receiver<()> {
        self.0.tasks_changed.subscribe()
    }
}

impl Tx<'_> {
    pub fn note_tasks_changed(&self) {
        self.tasks_changed.set(true);
    }

    /// One whose id is 0 is new, and gets an id.
    pub fn save_task(&self, task: &mut Task) -> Result<()> {
        let Task { id, guest, name, chat, state, due_at, failures, plan } = &*task;
        let saved = self.all(
            "INSERT INTO tasks (id, guest, name, key, chat, state, due_at, failures, plan)
             VALUES (nullif(?1, 0), ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9)
             ON CONFLICT (id) DO UPDATE SET state = ?6, due_at = ?7, failures = ?8, plan = ?9,
             changed_at = unixepoch() RETURNING id",
            params![
                id,
                guest,
                name,
                name.to_lowercase(),
                chat,
                Json(state),
                due_at,
                failures,
                Json(plan)
            ],
            first,
        )?;
        task.id = saved[0];
        self.note_tasks_changed();
        Ok(())
    }

    pub fn task(&self, id: TaskId) -> Result<Option<Task>> {
        self.one("SELECT * FROM tasks WHERE id = ?", [id], read)
    }

    pub fn task_named(&self, guest: i64, name: &str) -> Result<Option<Task>> {
        let sql = r#"SELECT * FROM tasks WHERE guest = ? AND key = ? AND state != '"deleted"'"#;
        self.one(sql, params![guest, name.to_lowercase()], read)
    }

    /// The next to run come first, and those that are over last.
    pub fn tasks_of(&self, guest: i64, limit: u32) -> Result<Vec<Task>> {
        let sql = r#"SELECT * FROM tasks WHERE guest = ? AND state != '"deleted"'
                     ORDER BY state = '"done"', state != '"broken"', due_at NULLS LAST, id DESC LIMIT ?"#;
        self.all(sql, params![guest, limit], read)
    }

    /// The owner's active ones that new mail sets off.
    pub fn mail_tasks(&self) -> Result<Vec<Task>> {
        let sql = "SELECT * FROM tasks WHERE due_at IS NULL AND guest = 0 AND state = ? AND plan -> '$.timing.mail' IS NOT NULL";
        self.all(sql, [Json(State::Active)], read)
    }

    pub fn task_names(&self, guest: i64) -> Result<Vec<String>> {
        let sql = r#"SELECT key FROM tasks WHERE guest = ? AND state != '"deleted"'"#;
        self.all(sql, [guest], first)
    }

    /// Those that are not over.
    pub fn count_tasks(&self, guest: i64) -> Result<u32> {
        let sql = r#"SELECT count(*) FROM tasks WHERE guest = ? AND state != '"deleted"' AND state != '"done"'"#;
        Ok(self.one(sql, [guest], first)?.unwrap_or(0))
    }

    /// By their due times, up to this one. One that is still at work is not due.
    pub fn tasks_due(&self, by: i64, limit: u32) -> Result<Vec<Task>> {
        let sql = r#"SELECT * FROM tasks WHERE due_at <= ? AND NOT EXISTS (
                         SELECT 1 FROM jobs WHERE task = tasks.id AND ending IS NULL AND cause != '"draft"'
                     ) ORDER BY due_at LIMIT ?"#;
        self.all(sql, params![by, limit], read)
    }

    /// The active ones.
    pub fn tasks_changed_after(&self, time: i64) -> Result<Vec<Task>> {
        self.all(
            "SELECT * FROM tasks WHERE state = ? AND changed_at > ?",
            params![Json(State::Active), time],
            read,
        )
    }

    /// Those with no open job that have been in this state since `time`.
    pub fn tasks_left(&self, state: State, time: i64) -> Result<Vec<TaskId>> {
        let sql = "SELECT id FROM tasks WHERE state = ? AND changed_at <= ?
                   AND NOT EXISTS (SELECT 1 FROM jobs WHERE task = tasks.id AND ending IS NULL)";
        self.all(sql, params![Json(state), time], first)
    }

    pub fn remove_task(&self, id: TaskId) -> Result<()> {
        self.prune_jobs(id, 0)?;
        self.run("DELETE FROM tasks WHERE id = ?", [id]).map(drop)
    }

    /// The keys of the storage that scripts have.
    pub fn storage_in_use(&self) -> Result<Vec<String>> {
        let sql = "SELECT value FROM tasks, json_each(plan, '$.work.script')
                   WHERE json_each.key IN ('storage', 'package_storage') AND value IS NOT NULL";
        self.all(sql, [], first)
    }

    pub fn add_offer(&self, question: &str, task: TaskId, offer: &Offer) -> Result<()> {
        let sql = "INSERT INTO task_offers VALUES (?, ?, ?)";
        self.run(sql, params![question, task, Json(offer)]).map(drop)
    }

    /// Each with the id of its question.
    pub fn offers(&self) -> Result<Vec<(String, TaskId, Offer)>> {
        self.all("SELECT * FROM task_offers", [], |row| {
            let (question, task, Json(offer)) = row.try_into()?;
            Ok((question, task, offer))
        })
    }

    pub fn remove_offer(&self, question: &str) -> Result<()> {
        self.run("DELETE FROM task_offers WHERE question = ?", [question]).map(drop)
    }

    /// Returns whether it is news.
    pub fn add_finding(&self, key: &str, text: &str) -> Result<bool> {
        let sql = "DELETE FROM findings WHERE id <= (SELECT max(id) FROM findings) - ?";
        self.run(sql, [FINDINGS_KEPT])?;
        Ok(self.run("INSERT OR IGNORE INTO findings (key, text) VALUES (?, ?)", [key, text])? == 1)
    }

    /// The key, time and text of the latest, newest first.
    pub fn findings(&self, limit: u32) -> Result<Vec<(String, i64, String)>> {
        let sql = "SELECT key, at, text FROM findings ORDER BY id DESC LIMIT ?";
        self.all(sql, [limit], |row| row.try_into())
    }
}
