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
pub fn select(
    undo: &Undo,
    root: &str,
    run: RunId,
    mut suspects: Vec<Change>,
) -> Result<Vec<Change>> {
    let aliases = aliases(undo, root)?;
    let [former, fresh] = changed_aliases(undo, &suspects);
    if !fresh.is_empty() {
        // The scan could not know that these would come to be hooks.
        let made = undo.store.tx(|tx| tx.changes(run, List::Made, root))?;
        suspects.extend(made.into_iter().filter(|change| is_beneath(&change.path, &fresh)));
        suspects.sort_by(|a, b| a.path.cmp(&b.path));
        suspects.dedup_by(|later, first| later.path == first.path);
    }
    let deleted: Vec<_> = (suspects.iter().filter(|change| change.after.is_none()))
        .filter_map(|old| Some((&*old.path, old.before.as_ref()?)))
        .collect();
    // Moving a project brings its hooks and its links along.
    let moved = vetted(&deleted, &[former, aliases.clone()].concat());
    let known_ways_out: HashSet<_> =
        deleted.iter().filter_map(|(path, node)| links::destination(undo, path, node)).collect();
    let new = suspects
        .iter()
        .filter(|change| change.before.is_none())
        .map(|change| &*change.path)
        .collect();
    let (mut folder, mut selected) =
        (Folder { undo, root, run, new, git_dirs: HashMap::new() }, Vec::new());
    for change @ Change { path, before, after, .. } in &suspects {
        let Some(after) = after.as_ref().filter(|node| node.has_content()) else { continue };
        if before.as_ref().is_some_and(|before| is_no_more_runnable(before, after)) {
            continue;
        }
        let opens_way_out = links::leads_out(undo, path, after)
            && links::destination(undo, path, after).is_none_or(|to| !known_ways_out.contains(&to));
        let was_moved =
            before.is_none() && identity(path, after).is_some_and(|new| moved.contains(&new));
        let diverts_alias =
            after.kind == NodeKind::Link && aliases.iter().any(|alias| alias.starts_with(path));
        if opens_way_out
            || (!was_moved
                && (is_beneath(path, &aliases)
                    || diverts_alias
                    || folder.would_run(change, after)?))
        {
            selected.push(change.clone());
        }
    }
    Ok(selected)
}

pub fn is_beneath(path: &Path, places: &[PathBuf]) -> bool {
    places.iter().any(|place| path.starts_with(place))
}

/// The aliases that the changes did away with, and those that they made.
fn changed_aliases(undo: &Undo, changes: &[Change]) -> [Vec<PathBuf>; 2] {
    let [mut former, mut fresh] = [Vec::new(), Vec::new()];
    for Change { path, before, after, .. } in changes {
        let [old, new] = [before, after].map(|node| {
            node.as_ref().map(|node| links::aliases_by(undo, path, node)).unwrap_or_default()
        });
        if old != new {
            former.extend(old);
            fresh.extend(new);
        }
    }
    [former, fresh]
}

fn is_no_more_runnable(before: &Node, after: &Node) -> bool {
    after.mode & !before.mode & 0o111 == 0
        && before.is_same(&Node { mode: before.mode, ..after.clone() })
}

/// What was deleted from a place where only the owner, or their yes, can have put it.
fn vetted(deleted: &[(&Path, &Node)], aliases: &[PathBuf]) -> HashSet<Identity> {
    let git_dirs: HashSet<_> = deleted
        .iter()
        .filter(|(path, _)| is_named(path, "head"))
        .map(|(path, _)| parent(path))
        .collect();
    let is_vetted = |path: &Path| {
        git_dir_of(path).is_some_and(|dir| git_dirs.contains(dir) || is_named(dir, ".git"))
            || is_named(path, ".git")
            || is_listed(&folded(path), false)
            || is_beneath(path, aliases)
    };
    deleted
        .iter()
        .filter(|(path, _)| is_vetted(path))
        .filter_map(|(path, node)| identity(path, node))
        .collect()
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
