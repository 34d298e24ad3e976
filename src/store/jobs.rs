//! Each run of a task, from when it is set off until its report is delivered.

use anyhow::Result;
use rusqlite::{Row, params};

use super::{Json, Tx, first};
use crate::gate::Skipped;
use crate::protocol::Event;
use crate::tasks::{Cause, Delivered, Ending, Job, JobId, Stage, Task, TaskId};

const JOBS_KEPT: u32 = 50;
/// All but `input`, which can be large.
const COLUMNS: &str = "id, task, conversation, cause, at, missed, is_late, stage, is_stopped, chat, \
    most_tokens, skipped, ending, delivery";

fn read(row: &Row) -> rusqlite::Result<Job> {
    Ok(Job {
        id: row.get("id")?,
        task: row.get("task")?,
        conversation: row.get("conversation")?,
        cause: row.get::<_, Json<_>>("cause")?.0,
        at: row.get("at")?,
        missed: row.get("missed")?,
        is_late: row.get("is_late")?,
        stage: row.get::<_, Json<_>>("stage")?.0,
        is_stopped: row.get("is_stopped")?,
        chat: row.get("chat")?,
        most_tokens: row.get::<_, Option<i64>>("most_tokens")?.map(i64::unsigned_abs),
        skipped: row.get::<_, Json<_>>("skipped")?.0,
        ending: row.get::<_, Option<Json<_>>>("ending")?.map(|ending| ending.0),
        delivery: row.get::<_, Option<Json<_>>>("delivery")?.map(|delivery| delivery.0),
    })
}

impl Tx<'_> {
    pub fn add_job(&self, task: &Task, cause: Cause, at: i64, input: Option<&str>) -> Result<Job> {
        let id = self.insert(
            "INSERT INTO jobs (task, conversation, cause, at, missed, is_late, input) VALUES (?, '', ?, ?, 0, 0, ?)",
            params![task.id, Json(cause), at, input],
        )?;
        self.note_tasks_changed();
        let sql = format!("UPDATE jobs SET conversation = ? WHERE id = ? RETURNING {COLUMNS}");
        Ok(self.all(&sql, params![Job::conversation(&task.name, id), id], read)?.remove(0))
    }

    pub fn job(&self, id: JobId) -> Result<Option<Job>> {
        self.one(&format!("SELECT {COLUMNS} FROM jobs WHERE id = ?"), [id], read)
    }

    pub fn job_input(&self, id: JobId) -> Result<Option<String>> {
        Ok(self.one("SELECT input FROM jobs WHERE id = ?", [id], first)?.flatten())
    }

    /// Oldest first; of one task, or of all.
    pub fn open_jobs(&self, task: Option<TaskId>) -> Result<Vec<Job>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM jobs INDEXED BY open_jobs WHERE ending IS NULL AND task BETWEEN ? AND ? ORDER BY id"
        );
        self.all(&sql, [task.unwrap_or(0), task.unwrap_or(TaskId::MAX)], read)
    }

    /// Newest first.
    pub fn jobs_of(&self, task: TaskId) -> Result<Vec<Job>> {
        let sql = format!("SELECT {COLUMNS} FROM jobs WHERE task = ? ORDER BY id DESC LIMIT ?");
        self.all(&sql, params![task, JOBS_KEPT], read)
    }

    /// The latest that has ended, drafts aside.
    pub fn last_job(&self, task: TaskId) -> Result<Option<Job>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM jobs WHERE task = ? AND ending IS NOT NULL AND cause != ? ORDER BY id DESC"
        );
        self.one(&sql, params![task, Json(Cause::Draft)], read)
    }

    pub fn note_missed(&self, job: JobId, slots: u32, is_late: bool) -> Result<()> {
        let sql = "UPDATE jobs SET missed = missed + ?, is_late = is_late OR ? WHERE id = ?";
        self.run(sql, params![slots, is_late, job]).map(drop)
    }

    pub fn advance_job(&self, job: JobId, stage: Stage, chat: &str) -> Result<()> {
        let sql = "UPDATE jobs SET stage = ?, chat = ? WHERE id = ?";
        self.run(sql, params![Json(stage), chat, job]).map(drop)
    }

    pub fn set_job_input(&self, job: JobId, input: &str) -> Result<()> {
        self.run("UPDATE jobs SET input = ? WHERE id = ?", params![input, job]).map(drop)
    }

    pub fn limit_job(&self, job: JobId, tokens: u64) -> Result<()> {
        let sql = "UPDATE jobs SET most_tokens = ? WHERE id = ?";
        self.run(sql, params![i64::try_from(tokens).unwrap_or(i64::MAX), job]).map(drop)
    }

    /// The scheduler ends it.
    pub fn stop_job(&self, job: JobId) -> Result<()> {
        self.note_tasks_changed();
        self.run("UPDATE jobs SET is_stopped = 1 WHERE id = ?", [job]).map(drop)
    }

    pub fn set_skipped(&self, job: JobId, skipped: &[Skipped]) -> Result<()> {
        self.run("UPDATE jobs SET skipped = ? WHERE id = ?", params![Json(skipped), job]).map(drop)
    }

    pub fn end_job(&self, job: &Job, ending: &Ending) -> Result<()> {
        self.note_tasks_changed();
        let sql = "UPDATE jobs SET ending = ?, input = NULL WHERE id = ?";
        self.run(sql, params![Json(ending), job.id])?;
        self.prune_jobs(job.task, JOBS_KEPT)
    }

    pub(super) fn prune_jobs(&self, task: TaskId, kept: u32) -> Result<()> {
        let sql = "DELETE FROM jobs WHERE task = ?1 AND ending IS NOT NULL
                   AND id <= (SELECT id FROM jobs WHERE task = ?1 ORDER BY id DESC LIMIT 1 OFFSET ?2)
                   RETURNING iif(stage = ?3, NULL, conversation)";
        let pruned: Vec<Option<String>> =
            self.all(sql, params![task, kept, Json(Stage::Waiting)], first)?;
        pruned.iter().flatten().try_for_each(|conversation| self.forget_conversation(conversation))
    }

    pub fn enqueue_report(&self, job: JobId, chat: &str, report: Event) -> Result<()> {
        let outbox_id = self.enqueue(chat, report)?;
        let sql = "UPDATE jobs SET chat = ?, delivery = ?, outbox_id = ? WHERE id = ?";
        self.run(sql, params![chat, Json(Delivered::Queued), outbox_id, job]).map(drop)
    }

    pub fn note_delivery(&self, job: JobId, delivery: Delivered) -> Result<()> {
        let sql = "UPDATE jobs SET delivery = ?, is_untold = ? WHERE id = ?";
        self.run(sql, params![Json(delivery), delivery == Delivered::Yes, job]).map(drop)
    }

    /// For a report that a newer one of the same words makes needless.
    pub fn drop_report(&self, job: JobId) -> Result<()> {
        self.run("DELETE FROM outbox WHERE id = (SELECT outbox_id FROM jobs WHERE id = ?)", [job])?;
        self.note_delivery(job, Delivered::Replaced)
    }

    /// The latest reports that the chat's model has not heard of, newest first. Then it has.
    pub fn take_untold_jobs(&self, chat: &str, limit: u32) -> Result<Vec<Job>> {
        let sql = format!(
            "SELECT {COLUMNS} FROM jobs WHERE chat = ? AND is_untold ORDER BY id DESC LIMIT ?"
        );
        let jobs = self.all(&sql, params![chat, limit], read)?;
        if !jobs.is_empty() {
            self.run("UPDATE jobs SET is_untold = 0 WHERE chat = ? AND is_untold", [chat])?;
        }
        Ok(jobs)
    }
}
