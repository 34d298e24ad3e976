//! Links, by which a path that the host runs can stand for one that looks harmless.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use super::paths::{folded, is_listed};
use super::{git_config, git_dir_of, is_named, parent, text};
use crate::store::{Node, NodeKind};
use crate::undo::Undo;

/// On the host these hold nothing private, and nothing that a sandbox can write to.
const HARMLESS_PLACES: [&str; 5] = ["/usr", "/bin", "/lib", "/folders", "/workspace"];

pub fn target(undo: &Undo, node: &Node) -> Option<PathBuf> {
    (node.kind == NodeKind::Link).then(|| text(undo, node)).flatten().map(PathBuf::from)
}

/// Where `to` leads from `dir`, if that is in the folder. A `..` after a name could follow a link.
fn resolve(dir: &Path, to: &Path) -> Option<PathBuf> {
    let (mut path, mut has_descended) = (dir.to_owned(), false);
    for step in to.components() {
        match step {
            Component::CurDir => {}
            Component::ParentDir if !has_descended && path.pop() => {}
            Component::Normal(name) => {
                path.push(name);
                has_descended = true;
            }
            _ => return None,
        }
    }
    Some(path)
}

/// The host would follow such a link to a private file, or to one that no checkpoint watches.
pub fn leads_out(undo: &Undo, path: &Path, node: &Node) -> bool {
    let stays = |to: PathBuf| match to.strip_prefix("/") {
        Ok(rest) => resolve("/".as_ref(), rest)
            .is_some_and(|to| HARMLESS_PLACES.iter().any(|place| to.starts_with(place))),
        Err(_) => resolve(parent(path), &to).is_some(),
    };
    node.kind == NodeKind::Link && !target(undo, node).is_some_and(stays)
}

/// For a link that leads out of the folder: where to, as seen from its top.
pub fn destination(undo: &Undo, path: &Path, node: &Node) -> Option<PathBuf> {
    let (to, depth) = (target(undo, node)?, parent(path).iter().count());
    if to.is_absolute() {
        return Some(to);
    }
    let reaches_top = to.iter().take_while(|name| *name == "..").count() > depth;
    reaches_top.then(|| to.iter().skip(depth).collect())
}

/// What the folder's hooks and the like link to, and where its repositories keep their hooks.
pub fn aliases(undo: &Undo, root: &str) -> Result<Vec<PathBuf>> {
    let sources = undo.store.tx(|tx| tx.links_and_configs(root))?;
    Ok(sources.iter().flat_map(|(path, node)| aliases_by(undo, path, node)).collect())
}

pub fn aliases_by(undo: &Undo, path: &Path, node: &Node) -> Vec<PathBuf> {
    let is_in_git = git_dir_of(path).is_some_and(|dir| is_named(dir, ".git"));
    let hooks_path = || Some(PathBuf::from(git_config::hooks_path(&text(undo, node)?)?));
    let (from, to) = match node.kind {
        NodeKind::Link if is_in_git || is_listed(&folded(path), false) => {
            (parent(path), target(undo, node))
        }
        NodeKind::File if is_in_git && is_named(path, "config") => {
            (parent(parent(path)), hooks_path())
        }
        _ => return Vec::new(),
    };
    let mut aliases: Vec<_> = match to {
        // In a container, Steward does not know where the folder is on the host, so any ending may be in it.
        Some(to) if to.is_absolute() => {
            (1..to.iter().count()).map(|skip| to.iter().skip(skip).collect()).collect()
        }
        to => to.and_then(|to| resolve(from, &to)).into_iter().collect(),
    };
    aliases
        .retain(|alias: &PathBuf| !alias.as_os_str().is_empty() && !alias.ends_with(".git/hooks"));
    aliases
}
