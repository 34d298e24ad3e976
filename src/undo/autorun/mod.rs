//! Changes that a program on the host would later run by itself, outside any sandbox.

mod git_config;
mod links;
mod paths;

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

pub use self::links::aliases;
pub use self::paths::is_suspect;
use self::paths::{folded, is_listed};
use super::Undo;
use crate::store::{Change, List, Node, NodeKind, RunId};

pub const MAX_SHOWN_BYTES: u64 = 1 << 20;

/// Those of the turn's suspects that must be taken back, in order of their paths.
pub fn select(undo: &Undo, root: &str, run: RunId, suspects: &[Change]) -> Result<Vec<Change>> {
    let aliases = aliases(undo, root)?;
    let new = suspects
        .iter()
        .filter(|change| change.before.is_none())
        .map(|change| &*change.path)
        .collect();
    let mut folder = Folder { undo, root, run, new, git_dirs: HashMap::new() };
    // Moving a project brings its hooks along.
    let moved = folder.vetted_and_deleted(suspects)?;
    let mut selected = Vec::new();
    for change @ Change { path, before, after, .. } in suspects {
        let Some(after) = after.as_ref().filter(|node| node.has_content()) else { continue };
        let is_no_more_runnable = |before: &Node| {
            after.mode & !before.mode & 0o111 == 0
                && before.is_same(&Node { mode: before.mode, ..after.clone() })
        };
        if before.as_ref().is_some_and(is_no_more_runnable) {
            continue;
        }
        let was_moved =
            before.is_none() && identity(path, after).is_some_and(|new| moved.contains(&new));
        let is_aliased = aliases.iter().any(|alias| path.starts_with(alias));
        if links::leads_out(undo, path, after, was_moved)
            || is_aliased
            || (!was_moved && folder.would_run(change, after)?)
        {
            selected.push(change.clone());
        }
    }
    Ok(selected)
}

type Identity = (OsString, u32, String);

fn identity(path: &Path, node: &Node) -> Option<Identity> {
    Some((path.file_name()?.into(), node.mode, node.content.clone()?))
}

fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn is_named(path: &Path, name: &str) -> bool {
    path.file_name().is_some_and(|own| folded(own.as_ref()) == [name])
}

/// The directory that must be git's for this path to be a hook or a setting.
fn git_dir_of(path: &Path) -> Option<&Path> {
    if is_named(parent(path), "hooks") {
        return is_hook(path).then(|| parent(parent(path)));
    }
    ["hooks", "config", "config.worktree", "commondir"]
        .iter()
        .any(|name| is_named(path, name))
        .then(|| parent(path))
}

fn is_hook(path: &Path) -> bool {
    path.extension().is_none_or(|ending| ending != "sample")
}

struct Folder<'a> {
    undo: &'a Undo,
    root: &'a str,
    run: RunId,
    /// These did not exist before the turn, and are judged in their own right.
    new: HashSet<&'a Path>,
    git_dirs: HashMap<PathBuf, bool>,
}

impl Folder<'_> {
    /// What was deleted from a place where only the owner, or their yes, can have put it.
    fn vetted_and_deleted(&mut self, suspects: &[Change]) -> Result<HashSet<Identity>> {
        let deleted = || suspects.iter().filter(|change| change.after.is_none());
        let former: HashSet<_> = deleted()
            .filter(|old| is_named(&old.path, "head"))
            .map(|old| parent(&old.path))
            .collect();
        let mut vetted = HashSet::new();
        for (path, node) in deleted().filter_map(|old| Some((&old.path, old.before.as_ref()?))) {
            let is_vetted = match git_dir_of(path) {
                Some(dir) => former.contains(dir) || is_named(dir, ".git"),
                None => is_named(path, ".git") || is_listed(&folded(path), false),
            };
            let is_absolute_link =
                links::target(self.undo, node).is_some_and(|to| to.is_absolute());
            vetted.extend(identity(path, node).filter(|_| is_vetted || is_absolute_link));
        }
        Ok(vetted)
    }

    fn would_run(&mut self, Change { path, before, .. }: &Change, after: &Node) -> Result<bool> {
        // A `.git` that is no directory names the real one, which could be any other.
        if is_listed(&folded(path), after.kind == NodeKind::Link) || is_named(path, ".git") {
            return Ok(true);
        }
        if is_named(path, "head")
            && before.is_none()
            && !is_named(parent(path), ".git")
            && self.would_arm(parent(path))?
        {
            return Ok(true);
        }
        let Some(dir) = git_dir_of(path) else { return Ok(false) };
        if !self.is_git_dir(dir)? {
            return Ok(false);
        }
        // With the run's first version too, so that a remote cannot be swapped in two calls.
        let first = self.undo.store.tx(|tx| tx.change_at(self.run, List::Made, self.root, path))?;
        let known = [first.and_then(|change| change.before), before.clone()];
        Ok(dir != parent(path) || !self.is_harmless_config(path, &known, after))
    }

    fn is_git_dir(&mut self, dir: &Path) -> Result<bool> {
        if !self.git_dirs.contains_key(dir) {
            let is_git_dir = is_named(dir, ".git")
                || self.paths_in(dir)?.iter().any(|path| is_named(path, "head"));
            self.git_dirs.insert(dir.into(), is_git_dir);
        }
        Ok(self.git_dirs[dir])
    }

    /// Whether `dir` has held what was harmless only while it was no git directory.
    fn would_arm(&self, dir: &Path) -> Result<bool> {
        let is_old = |path: &PathBuf| !self.new.contains(&**path);
        for path in
            self.paths_in(dir)?.iter().filter(|path| git_dir_of(path) == Some(dir) && is_old(path))
        {
            let Some(node) = self.undo.store.tx(|tx| tx.entry(self.root, path))? else { continue };
            let is_armed = match node.kind {
                NodeKind::Dir => {
                    is_named(path, "hooks")
                        && self.paths_in(path)?.iter().any(|hook| is_hook(hook) && is_old(hook))
                }
                _ => !self.is_harmless_config(path, &[], &node),
            };
            if is_armed {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn paths_in(&self, dir: &Path) -> Result<Vec<PathBuf>> {
        let names = self.undo.store.tx(|tx| tx.entry_stamps(self.root, dir))?.into_keys();
        Ok(names.map(|name| dir.join(name)).collect())
    }

    fn is_harmless_config(&self, path: &Path, known: &[Option<Node>], after: &Node) -> bool {
        let known: Vec<_> =
            known.iter().flatten().filter_map(|node| text(self.undo, node)).collect();
        let is_config = after.kind == NodeKind::File
            && (is_named(path, "config") || is_named(path, "config.worktree"));
        is_config
            && text(self.undo, after)
                .is_some_and(|after| git_config::is_harmless_change(&known, &after))
    }
}

fn text(undo: &Undo, node: &Node) -> Option<String> {
    let content = node.content.as_deref().filter(|_| node.size <= MAX_SHOWN_BYTES)?;
    String::from_utf8(undo.copies.read(content).ok()?).ok()
}

/// The change as a unified diff, under the name that the owner knows it by.
pub fn diff(undo: &Undo, name: &str, change: &Change) -> String {
    let [before, after] = [&change.before, &change.after].map(|node| match node {
        Some(node) if node.has_content() => match (text(undo, node), node.kind) {
            (Some(target), NodeKind::Link) => format!("a link to {target}\n"),
            (Some(text), _) => text,
            (None, _) => {
                format!("({} that cannot be shown as text)\n", bytesize::ByteSize(node.size))
            }
        },
        _ => String::new(),
    });
    let mode = |node: &Option<Node>| {
        node.as_ref().map_or("new".into(), |node| format!("mode {:o}", node.mode))
    };
    let name = name.escape_debug();
    let (old, new) = (mode(&change.before), mode(&change.after));
    format!("--- {name} ({old})\n+++ {name} ({new})\n{}", crate::text::diff(&before, &after))
}
