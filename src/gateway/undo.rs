//! Reads `/undo`, and queues it or lists what can be undone.

use anyhow::Result;
use chrono::DateTime;
use serde::{Deserialize, Serialize};

use super::commands::Said;
use crate::agent::{Agent, files_changed};
use crate::config::Access;
use crate::store::{List, RunId, StoredRun, Tx};

const USAGE: &str =
    "Write /undo for the latest changes, /undo list to see earlier ones, or /undo NUMBER.";
const NOTHING: &str = "There is nothing to undo: no recent run has changed a mapped folder.";
const RUNS_LISTED: u32 = 20;

pub fn run(words: &str, tx: &Tx, conversation: &str, agent: &Agent) -> Result<Said> {
    let latest =
        |conversation| anyhow::Ok(tx.runs_with_changes(conversation, 1)?.pop().map(|run| run.id));
    // A guest sees and takes back only the runs of their own conversation.
    let guest = agent.guest_in(conversation);
    let only = guest.as_ref().map(|_| conversation);
    let target = match words.to_lowercase().as_str() {
        "list" => return list(tx, only, agent),
        "" if only.is_some() => latest(only)?,
        "" => match (latest(Some(conversation))?, latest(None)?, tx.open_run_with_changes()?) {
            (Some(own), ..) => Some(own),
            (None, ended, Some(open)) if ended < Some(open.id) => Some(open.id),
            (None, ended, _) => ended,
        },
        number => match number.trim_start_matches('#').parse::<RunId>() {
            Ok(run)
                if tx.changed_roots(run, List::Made)?.is_empty()
                    || (only.is_some()
                        && tx
                            .find_run(run)?
                            .is_none_or(|run| run.conversation != conversation)) =>
            {
                return Ok(Said::Refusal(format!(
                    "Run {run} changed no mapped folder, or is too long ago."
                )));
            }
            Ok(run) => Some(run),
            Err(_) => return Ok(Said::Refusal(USAGE.into())),
        },
    };
    let Some(target) = target else { return Ok(Said::Refusal(NOTHING.into())) };
    if guest.is_some() {
        let folders = &agent.services_for(guest.as_ref())?.folders;
        let is_theirs = |path: &String| {
            folders.mapped().any(|root| root.path == *path && root.access == Access::Rw)
        };
        if !tx.changed_roots(target, List::Made)?.iter().all(is_theirs) {
            return Ok(Said::Refusal(
                "That changed a folder which this chat can no longer write to.".into(),
            ));
        }
    }
    if tx.has_unanswered(conversation)?
        || tx.find_run(target)?.is_none_or(|run| run.ended_at.is_none())
    {
        return Ok(Said::Refusal("I am still working, here or on that run. Let it finish, or /stop it in its conversation, and then undo.".into()));
    }
    tx.accept_undo(conversation, target).map(|()| Said::Nothing)
}

/// A run that can be undone.
#[derive(Debug, Serialize, Deserialize)]
pub struct Undoable {
    run: RunId,
    /// Seconds since 1970.
    at: i64,
    request: String,
    changes: String,
}

pub fn undoable(tx: &Tx, conversation: Option<&str>) -> Result<Vec<Undoable>> {
    let describe = |StoredRun { id: run, at, request, .. }| {
        Ok(Undoable { run, at, request, changes: files_changed(tx, run)?.unwrap_or_default() })
    };
    tx.runs_with_changes(conversation, RUNS_LISTED)?.into_iter().map(describe).collect()
}

fn list(tx: &Tx, conversation: Option<&str>, agent: &Agent) -> Result<Said> {
    let line = |Undoable { run, at, request, changes }| {
        let at =
            DateTime::from_timestamp(at, 0).unwrap_or_default().with_timezone(&agent.timezone.0);
        format!("{run}. {} \"{request}\": {changes}\n", at.format("%a %-d %b %H:%M"))
    };
    let lines: String = undoable(tx, conversation)?.into_iter().map(line).collect();
    Ok(Said::Notice(if lines.is_empty() {
        NOTHING.into()
    } else {
        lines + "/undo NUMBER takes one back."
    }))
}
