//! What each run changed in the writable folders.

use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::types::ToSqlOutput;
use rusqlite::{Row, ToSql, params};

use super::checkpoints::{bytes, node, path};
use super::{Json, Node, RunId, Tx, first};

#[derive(Clone, Debug)]
pub struct Change {
    pub path: PathBuf,
    pub before: Option<Node>,
    pub after: Option<Node>,
    /// Someone else may have had a hand in it.
    pub is_shared: bool,
}

/// All of a run's changes are `Made`. One that the host may run passes through the others too.
#[derive(Clone, Copy)]
pub enum List {
    Made,
    /// Seen in the open turn, and not judged yet.
    Suspect,
    /// Taken back, and not offered yet.
    Withheld,
    /// Taken back for good.
    Declined,
    /// It should have been taken back, and that failed.
    Stuck,
}

impl ToSql for List {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(["made", "suspect", "withheld", "declined", "stuck"][*self as usize].into())
    }
}

impl Change {
    pub fn new(path: PathBuf, before: Option<Node>, after: Option<Node>) -> Self {
        Self { path, before, after, is_shared: false }
    }
}

fn read(row: &Row) -> rusqlite::Result<Change> {
    Ok(Change {
        is_shared: row.get(3)?,
        ..Change::new(path(row, 0)?, node(row, 1)?, node(row, 2)?)
    })
}

impl Tx<'_> {
    pub fn change_at(
        &self,
        run: RunId,
        list: List,
        root: &str,
        path: &Path,
    ) -> Result<Option<Change>> {
        let sql = "SELECT path, before, after, is_shared FROM changes
                   WHERE run = ? AND list = ? AND root = ? AND path = ?";
        self.one(sql, params![run, list, root, bytes(path)], read)
    }

    /// Joins it to the earlier one at that path. After another's edit, theirs is the version before.
    pub fn note_change(&self, run: RunId, list: List, root: &str, change: &Change) -> Result<()> {
        let earlier = self.change_at(run, list, root, &change.path)?;
        let (before, is_shared) = match &earlier {
            Some(earlier) if Node::are_same(&earlier.after, &change.before) => {
                (&earlier.before, earlier.is_shared)
            }
            _ => (&change.before, earlier.is_some()),
        };
        let path = bytes(&change.path);
        if *before == change.after {
            return self.forget_change(run, list, root, &change.path);
        }
        let [before, after] = [before, &change.after].map(|node| node.as_ref().map(Json));
        self.run(
            "INSERT OR REPLACE INTO changes VALUES (?, ?, ?, ?, ?, ?, ?)",
            params![run, list, root, path, before, after, is_shared || change.is_shared],
        )
        .map(drop)
    }

    pub fn forget_change(&self, run: RunId, list: List, root: &str, path: &Path) -> Result<()> {
        let sql = "DELETE FROM changes WHERE run = ? AND list = ? AND root = ? AND path = ?";
        self.run(sql, params![run, list, root, bytes(path)]).map(drop)
    }

    /// Empties a list, into another or for good.
    pub fn move_changes(&self, run: RunId, from: List, to: Option<List>) -> Result<()> {
        match to {
            Some(to) => self.run(
                "UPDATE OR REPLACE changes SET list = ? WHERE run = ? AND list = ?",
                params![to, run, from],
            ),
            None => self.run("DELETE FROM changes WHERE run = ? AND list = ?", params![run, from]),
        }
        .map(drop)
    }

    pub fn changed_roots(&self, run: RunId, list: List) -> Result<Vec<String>> {
        self.all(
            "SELECT DISTINCT root FROM changes WHERE run = ? AND list = ?",
            params![run, list],
            first,
        )
    }

    /// A directory comes before what is in it.
    pub fn changes(&self, run: RunId, list: List, root: &str) -> Result<Vec<Change>> {
        let sql = "SELECT path, before, after, is_shared FROM changes
                   WHERE run = ? AND list = ? AND root = ? ORDER BY path";
        self.all(sql, params![run, list, root], read)
    }

    /// Those of files and links, beneath their folders.
    pub fn changed_files(&self, run: RunId, list: List) -> Result<Vec<String>> {
        self.all(
            "SELECT path FROM changes WHERE run = ? AND list = ?
             AND (before ->> 'kind' != 'dir' OR after ->> 'kind' != 'dir')",
            params![run, list],
            |row| Ok(path(row, 0)?.display().to_string()),
        )
    }

    /// How many paths the run made, changed and deleted: of directories, or of all else.
    pub fn count_changes(&self, run: RunId, of_dirs: bool) -> Result<[u32; 3]> {
        let counts = self.one(
            "SELECT count(*) - count(before), count(before || after), count(*) - count(after)
             FROM changes WHERE run = ? AND list = 'made' AND ? =
             (coalesce(before ->> 'kind', 'dir') = 'dir' AND coalesce(after ->> 'kind', 'dir') = 'dir')",
            params![run, of_dirs],
            |row| Ok([row.get(0)?, row.get(1)?, row.get(2)?]),
        )?;
        Ok(counts.unwrap_or_default())
    }
}
