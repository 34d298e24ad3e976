//! Which of the differences that a scan finds are the run's doing.

use std::collections::HashSet;
use std::path::PathBuf;

use anyhow::Result;

use super::autorun;
use crate::store::{Change, List, Node, NodeKind, RunId, Tx};

/// Times are seconds since 1970.
#[derive(Clone, Copy, PartialEq)]
pub struct Stint {
    pub run: RunId,
    pub began_at: i64,
    /// After a crash, the last moment at which the call can have been alive.
    pub until: i64,
    /// A file that it had mapped into memory by then can change with no trace in its times.
    pub was_scanned_alive: bool,
}

pub struct Attribution {
    stint: Stint,
    aliases: Vec<PathBuf>,
    /// Directories that appeared after the call was dead, and may hold older files.
    late: HashSet<PathBuf>,
}

impl Attribution {
    pub fn new(stint: Stint, aliases: Vec<PathBuf>) -> Self {
        Self { stint, aliases, late: HashSet::new() }
    }

    /// `changed_at` is that of the entry, or of its directory if it is gone.
    pub fn note(&mut self, tx: &Tx, root: &str, mut change: Change, changed_at: i64) -> Result<()> {
        let Stint { run, began_at, until, .. } = self.stint;
        let was_moved_in = changed_at < began_at
            && change.path.parent().is_some_and(|dir| self.late.contains(dir));
        if changed_at > until || was_moved_in {
            // Bringing back a file that the owner deleted loses nothing, but leaving it gone could.
            change.is_shared = true;
            if Node::is_dir(&change.after) && change.before.is_none() {
                self.late.insert(change.path.clone());
            }
            if change.after.is_some() {
                return Ok(());
            }
        }
        tx.note_change(run, List::Made, root, &change)?;
        let is_link = [&change.before, &change.after]
            .into_iter()
            .flatten()
            .any(|node| node.kind == NodeKind::Link);
        if is_link
            || autorun::is_suspect(&change.path)
            || autorun::is_beneath(&change.path, &self.aliases)
        {
            tx.note_change(run, List::Suspect, root, &change)?;
        }
        Ok(())
    }
}
