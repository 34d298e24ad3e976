//! Copies of the whole database: before an upgrade, for a backup, and out of one.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OpenFlags};
use rusqlite_migration::Migrations;

use super::{Json, MIGRATIONS, Store, Tx, first};
use crate::model::Message;
use crate::protocol::{HOOK_TOKEN_PREFIX, Verdict};
use crate::tasks::{Delivered, Ending, State, Timing, Upshot};

pub const DATABASE: &str = "steward.db";
/// Beside the database while a restore moves files, when the home is a mixture of two.
pub const RESTORING: &str = "restoring";
const CUT_OFF: &str = "[Steward was restored from a backup. The request that was under way then is \
    left out here, and may have been carried out.]";

/// What a restore has kept from happening.
#[derive(Default)]
pub struct Voided {
    pub questions: usize,
    pub requests: usize,
    pub jobs: usize,
    pub paused_tasks: Vec<String>,
}

pub(super) fn format_of(connection: &Connection) -> Result<usize> {
    Ok(connection.query_row("PRAGMA user_version", [], first::<u32>)? as usize)
}

pub(super) fn refuse_newer(format: usize, name: &str) -> Result<()> {
    ensure!(
        format <= MIGRATIONS.len(),
        "{name} is from a newer Steward: it has format {format}, and this one reads up to {}. \
         Upgrade Steward; nothing was changed",
        MIGRATIONS.len()
    );
    Ok(())
}

/// It reads in one transaction, and holds up no writer.
fn copy(connection: &Connection, to: &Path) -> Result<()> {
    connection.execute("VACUUM INTO CAST(? AS TEXT)", [to.as_os_str().as_bytes()])?;
    Ok(())
}

pub(super) fn keep_before_upgrade(from: &Connection, file: &Path, format: usize) -> Result<()> {
    let kept = file.with_file_name(format!("before-upgrade-{format}.db"));
    let partial = kept.with_extension("partial");
    let keep = || {
        let _ = std::fs::remove_file(&partial);
        copy(from, &partial)?;
        std::fs::File::open(&partial)?.sync_all()?;
        anyhow::Ok(std::fs::rename(&partial, &kept)?)
    };
    keep().inspect_err(|_| _ = std::fs::remove_file(&partial)).with_context(|| {
        format!("cannot copy the database to {} before its upgrade", kept.display())
    })
}

/// The database as it is at one instant, whether or not a core has it open.
pub fn snapshot(file: &Path, to: &Path) -> Result<()> {
    copy(&Connection::open_with_flags(file, OpenFlags::SQLITE_OPEN_READ_WRITE)?, to)?;
    let copy = Connection::open(to)?;
    // What Steward says to the owner can hold a hook's token or a share link.
    copy.execute_batch("PRAGMA secure_delete = ON; DELETE FROM outbox")?;
    if copy.table_exists(None, "chat_lines")? {
        let with_a_token = "DELETE FROM chat_lines WHERE instr(line, ?) OR instr(line, '/share/')";
        copy.execute(with_a_token, [HOOK_TOKEN_PREFIX])?;
    }
    Ok(())
}

/// Checks and upgrades a database from an archive, and ends all that was under way in it.
pub fn void_pending(file: &Path) -> Result<Voided> {
    let damaged = "the archive's database is damaged";
    let mut connection = Connection::open(file)?;
    refuse_newer(format_of(&connection).context(damaged)?, "the archive's database")?;
    let found: String =
        connection.query_row("PRAGMA quick_check(1)", [], first).context(damaged)?;
    ensure!(found == "ok", "{damaged}: {found}");
    Migrations::from_slice(MIGRATIONS).to_latest(&mut connection)?;
    drop(connection);
    Store::open(file)?.synced_tx(|tx| tx.void_pending())
}

impl Tx<'_> {
    fn void_pending(&self) -> Result<Voided> {
        // A yes belongs to a step, and no step of a run that is set aside is taken up again.
        let open = "SELECT id, conversation FROM runs WHERE ended_at IS NULL";
        for (run, conversation) in self.all(open, [], |row| <(i64, String)>::try_from(row))? {
            self.set_aside(&conversation, run)?;
            self.append(&conversation, &Message::note(CUT_OFF.into()))?;
            self.end_run(run)?;
        }
        self.abandon_unfinished_actions()?;
        let jobs = self.open_jobs(None)?;
        let ending = Ending::new(Upshot::Stopped, "It was under way when the backup was made.");
        jobs.iter().try_for_each(|job| self.end_job(job, &ending))?;
        self.run(
            "UPDATE jobs SET delivery = NULL, outbox_id = NULL WHERE delivery IN (?, ?)",
            [Json(Delivered::Queued), Json(Delivered::Refused)],
        )?;
        let withdraw = "UPDATE questions SET verdict = ? WHERE verdict IS NULL";
        let voided = Voided {
            questions: self.run(withdraw, [Json(Verdict::Withdrawn)])?,
            requests: self.run("DELETE FROM inbox", [])?,
            jobs: jobs.len(),
            paused_tasks: self.pass_over_missed_slots()?,
        };
        // Undo's copies are in no archive. Mail since the backup may have been dealt with already.
        self.sql.execute_batch(
            "DELETE FROM outbox; DELETE FROM task_offers; DELETE FROM delegations; DELETE FROM logins;
             DELETE FROM changes; DELETE FROM checkpoint_entries; DELETE FROM checkpoint_dirs;
             DELETE FROM meta WHERE key = 'undo.turn' OR key GLOB 'mail.*' OR key GLOB 'backup.*'",
        )?;
        Ok(voided)
    }

    /// They may have run since the backup. Returns the tasks that had no other slot.
    fn pass_over_missed_slots(&self) -> Result<Vec<String>> {
        let (now, mut paused) = (chrono::Utc::now().timestamp(), Vec::new());
        for mut task in self.tasks_changed_after(i64::MIN)? {
            let is_missed = task.due_at.is_some_and(|due| due <= now);
            if matches!(task.plan.timing, Timing::Once(_)) && (is_missed || task.due_at.is_none()) {
                task.rest(State::Paused);
                paused.push(task.name.clone());
            } else if is_missed {
                task.due_at = task.plan.timing.next_after(now, task.plan.zone);
            } else {
                continue;
            }
            self.save_task(&mut task)?;
        }
        Ok(paused)
    }
}
