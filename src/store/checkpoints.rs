//! How each writable folder was last seen.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use super::{Json, Tx};

/// One entry of a folder, with all that undo restores. Its JSON is stored data.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Node {
    pub kind: NodeKind,
    pub mode: u32,
    pub owner: (u32, u32),
    /// Zero for a directory, as is `modified`.
    pub size: u64,
    /// Seconds and nanoseconds.
    pub modified: (i64, u32),
    /// The digest of a file's bytes or a link's target, which names its copy, if it was read.
    pub content: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeKind {
    File,
    Dir,
    Link,
    /// A pipe, socket or device.
    Special,
}

impl Node {
    pub fn has_content(&self) -> bool {
        matches!(self.kind, NodeKind::File | NodeKind::Link)
    }

    pub fn is_dir(node: &Option<Self>) -> bool {
        node.as_ref().is_some_and(|node| node.kind == NodeKind::Dir)
    }

    /// The time counts only where the contents cannot be compared.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.kind, self.mode, self.size) == (other.kind, other.mode, other.size)
            && match (&self.content, &other.content) {
                (Some(own), Some(others)) => own == others,
                _ => self.modified == other.modified,
            }
    }

    pub fn are_same(one: &Option<Self>, other: &Option<Self>) -> bool {
        one.as_ref().zip(other.as_ref()).map_or(one == other, |(one, other)| one.is_same(other))
    }
}

fn read_entry(row: &Row) -> rusqlite::Result<(PathBuf, Node)> {
    Ok((path(row, 0)?.join(path(row, 1)?), row.get::<_, Json<Node>>(2)?.0))
}

pub(super) fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

pub(super) fn path(row: &Row, column: usize) -> rusqlite::Result<PathBuf> {
    Ok(OsString::from_vec(row.get(column)?).into())
}

pub(super) fn node(row: &Row, column: usize) -> rusqlite::Result<Option<Node>> {
    Ok(row.get::<_, Option<Json<Node>>>(column)?.map(|node| node.0))
}

fn split(path: &Path) -> (&[u8], &[u8]) {
    (path.parent().map_or(&[], bytes), path.file_name().map_or(&[], OsStrExt::as_bytes))
}

/// Matches `?2` and every directory beneath it. `||` would turn the bytes into text.
const AT_OR_BENEATH: &str = "root = ?1 AND dir >= ?2 AND dir < ?4 AND (dir = ?2 OR dir >= ?3)";

fn subtree<'a>(root: &'a str, dir: &'a Path) -> (&'a str, &'a [u8], Vec<u8>, Vec<u8>) {
    (root, bytes(dir), [bytes(dir), b"/"].concat(), [bytes(dir), b"0"].concat())
}

impl Tx<'_> {
    pub fn dir_stamps(&self, root: &str) -> Result<HashMap<PathBuf, i64>> {
        let sql = "SELECT dir, stamp FROM checkpoint_dirs WHERE root = ?";
        Ok(self.all(sql, [root], |row| Ok((path(row, 0)?, row.get(1)?)))?.into_iter().collect())
    }

    pub fn set_dir_stamp(&self, root: &str, dir: &Path, stamp: i64) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO checkpoint_dirs VALUES (?, ?, ?)";
        self.run(sql, params![root, bytes(dir), stamp]).map(drop)
    }

    pub fn entry_stamps(&self, root: &str, dir: &Path) -> Result<HashMap<PathBuf, i64>> {
        let sql = "SELECT name, stamp FROM checkpoint_entries WHERE root = ? AND dir = ?";
        let read = |row: &Row| Ok((path(row, 0)?, row.get(1)?));
        Ok(self.all(sql, params![root, bytes(dir)], read)?.into_iter().collect())
    }

    pub fn entry(&self, root: &str, path: &Path) -> Result<Option<Node>> {
        let (dir, name) = split(path);
        let sql = "SELECT node FROM checkpoint_entries WHERE root = ? AND dir = ? AND name = ?";
        Ok(self.one(sql, params![root, dir, name], |row| node(row, 0))?.flatten())
    }

    pub fn set_entry(&self, root: &str, path: &Path, entry: Option<(i64, &Node)>) -> Result<()> {
        let (dir, name) = split(path);
        match entry {
            Some((stamp, node)) => self.run(
                "INSERT OR REPLACE INTO checkpoint_entries VALUES (?, ?, ?, ?, ?)",
                params![root, dir, name, stamp, Json(node)],
            ),
            None => self.run(
                "DELETE FROM checkpoint_entries WHERE root = ? AND dir = ? AND name = ?",
                params![root, dir, name],
            ),
        }
        .map(drop)
    }

    /// Everything beneath `dir`, which is not the top.
    pub fn entries_beneath(&self, root: &str, dir: &Path) -> Result<Vec<(PathBuf, Node)>> {
        let sql = format!("SELECT dir, name, node FROM checkpoint_entries WHERE {AT_OR_BENEATH}");
        self.all(&sql, subtree(root, dir), read_entry)
    }

    pub fn forget_beneath(&self, root: &str, dir: &Path) -> Result<()> {
        ["checkpoint_entries", "checkpoint_dirs"].iter().try_for_each(|table| {
            self.run(&format!("DELETE FROM {table} WHERE {AT_OR_BENEATH}"), subtree(root, dir))
                .map(drop)
        })
    }

    /// Every link, and every entry named `config`.
    pub fn links_and_configs(&self, root: &str) -> Result<Vec<(PathBuf, Node)>> {
        let sql = "SELECT dir, name, node FROM checkpoint_entries INDEXED BY links_and_configs
                   WHERE root = ? AND (name = x'636f6e666967' OR node ->> 'kind' = 'link')";
        self.all(sql, [root], read_entry)
    }

    /// Forgets the changes of runs that ended before `time`, and folders other than `roots`.
    pub fn expire_checkpoints(&self, time: i64, roots: &[&str]) -> Result<()> {
        self.run(
            "DELETE FROM changes WHERE (SELECT ended_at FROM runs WHERE id = changes.run) < ?",
            [time],
        )?;
        ["checkpoint_entries", "checkpoint_dirs"].iter().try_for_each(|table| {
            let sql =
                format!("DELETE FROM {table} WHERE root NOT IN (SELECT value FROM json_each(?))");
            self.run(&sql, [Json(roots)]).map(drop)
        })
    }

    /// Calls `visit` with every content that is still referred to.
    pub fn contents_in_use(&self, mut visit: impl FnMut(&str)) -> Result<()> {
        let sql = "SELECT node ->> 'content' FROM checkpoint_entries
                   UNION ALL SELECT before ->> 'content' FROM changes
                   UNION ALL SELECT after ->> 'content' FROM changes";
        let read = |row: &Row| Ok(row.get_ref(0)?.as_str().ok().map(&mut visit));
        self.all(sql, [], read).map(drop)
    }
}
