//! Changes that a program on the host would later run by itself, outside any sandbox.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Undo, git_config};
use crate::store::{Change, Node, NodeKind};

pub const MAX_SHOWN_BYTES: u64 = 1 << 20;

/// Each stands for that path at any depth, and all beneath it.
const RUN_BY_THE_HOST: &str = "\
    .envrc .mise.toml mise.toml .exrc .nvim.lua .nvimrc .vimrc .dir-locals.el \
    .vscode/tasks.json .vscode/settings.json .vscode/launch.json .vscode/mcp.json .idea .zed \
    .devcontainer .devcontainer.json .cursor .claude/settings.json .claude/settings.local.json \
    .claude/hooks .mcp.json .obsidian/plugins .obsidian/community-plugins.json \
    .husky .githooks .pre-commit-config.yaml lefthook.yml .lefthook.yml .gitconfig .hg/hgrc \
    .bashrc .bash_profile .profile .zshrc .zshenv .zprofile .config/fish .config/git .ssh \
    launchagents .config/autostart .config/systemd";
/// In a git directory. `head` is what makes any directory one.
const GIT_NAMES: [&str; 6] = ["hooks", "config", "config.worktree", "commondir", "head", ".git"];

/// As a disk that ignores letter case would match it.
fn folded(path: &Path) -> Vec<String> {
    path.iter().map(|name| name.to_string_lossy().to_uppercase().to_lowercase()).collect()
}

fn is_listed(names: &[String], is_link: bool) -> bool {
    let leads_there = |listed: &str| {
        (0..names.len()).any(|from| {
            // A link in place of `.vscode` decides what `.vscode/tasks.json` is.
            (is_link || listed.split('/').count() <= names.len() - from)
                && listed.split('/').zip(&names[from..]).all(|(wanted, name)| wanted == name)
        })
    };
    RUN_BY_THE_HOST.split_whitespace().any(leads_there)
        || names.last().is_some_and(|name| name.ends_with(".code-workspace"))
}

/// A quick first sieve, by the path alone.
pub fn is_suspect(path: &Path) -> bool {
    let names = folded(path);
    let in_git = names.iter().rev().take(2).any(|name| name == "hooks")
        || names.last().is_some_and(|name| GIT_NAMES.contains(&name.as_str()));
    in_git || is_listed(&names, true)
}

/// Those of the run's changes that must be taken back, in order of their paths.
pub fn select(undo: &Undo, root: &str, suspects: &[Change]) -> Result<Vec<Change>> {
    let mut selected = Vec::new();
    for change in suspects {
        let Some(after) = change.after.as_ref().filter(|node| node.has_content()) else { continue };
        let is_no_more_runnable = |before: &Node| {
            after.mode & !before.mode & 0o111 == 0
                && before.is_same(&Node { mode: before.mode, ..after.clone() })
        };
        if !change.before.as_ref().is_some_and(is_no_more_runnable)
            && (Folder { undo, root }).would_run(change, after)?
        {
            selected.push(change.clone());
        }
    }
    // Moving a project brings its hooks along.
    let identity = |path: &Path, node: &Option<Node>| {
        let node = node.as_ref()?;
        Some((path.file_name()?.to_owned(), node.mode, node.content.clone()?))
    };
    let deleted = suspects.iter().filter(|old| old.after.is_none() && is_vetted(&old.path));
    let moved: HashSet<_> = deleted.filter_map(|old| identity(&old.path, &old.before)).collect();
    selected.retain(|new| identity(&new.path, &new.after).is_none_or(|new| !moved.contains(&new)));
    selected.sort_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
    Ok(selected)
}

/// Whether a file here can only have been put there by the owner, or with their yes.
fn is_vetted(path: &Path) -> bool {
    let names = folded(path);
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    is_listed(&folded(path), false)
        || matches!(
            names[..],
            [.., ".git"] | [.., ".git", "config" | "hooks"] | [.., ".git", "hooks", _]
        )
}

struct Folder<'a> {
    undo: &'a Undo,
    root: &'a str,
}

impl Folder<'_> {
    fn would_run(&self, Change { path, before, .. }: &Change, after: &Node) -> Result<bool> {
        let (folded, is_link) = (folded(path), after.kind == NodeKind::Link);
        let dir = path.parent().unwrap_or(path);
        let names: Vec<_> = folded.iter().map(String::as_str).collect();
        Ok(is_listed(&folded, is_link)
            || match names[..] {
                // It names the git directory, which could be any other.
                [.., ".git"] => true,
                [.., "hooks", hook] => {
                    !hook.ends_with(".sample") && self.is_git_dir(dir.parent().unwrap_or(dir))?
                }
                [.., "config" | "config.worktree"] => {
                    self.is_git_dir(dir)? && !self.is_harmless_config(before.as_ref(), after)
                }
                [.., "hooks" | "commondir"] => self.is_git_dir(dir)?,
                [.., ".git", "head"] => false,
                [.., "head"] => before.is_none() && self.would_arm(dir)?,
                _ => false,
            })
    }

    fn is_git_dir(&self, dir: &Path) -> Result<bool> {
        Ok(folded(dir).last().is_some_and(|name| name == ".git")
            || self.names_in(dir)?.iter().any(|name| folded(name) == ["head"]))
    }

    /// Whether `dir` holds what was harmless only while it was no git directory.
    fn would_arm(&self, dir: &Path) -> Result<bool> {
        for name in self.names_in(dir)?.iter().filter(|name| is_suspect(name)) {
            let path = dir.join(name);
            let Some(node) = self.undo.store.tx(|tx| tx.entry(self.root, &path))? else { continue };
            let is_armed = match folded(name).concat().as_str() {
                "config" | "config.worktree" => !self.is_harmless_config(None, &node),
                "hooks" if node.kind == NodeKind::Dir => self
                    .names_in(&path)?
                    .iter()
                    .any(|hook| hook.extension().is_none_or(|end| end != "sample")),
                other => ["hooks", "commondir"].contains(&other),
            };
            if is_armed {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn names_in(&self, dir: &Path) -> Result<Vec<PathBuf>> {
        Ok(self.undo.store.tx(|tx| tx.entry_stamps(self.root, dir))?.into_keys().collect())
    }

    fn is_harmless_config(&self, before: Option<&Node>, after: &Node) -> bool {
        let before = before.and_then(|node| text(self.undo, node)).unwrap_or_default();
        let after = text(self.undo, after).filter(|_| after.kind == NodeKind::File);
        after.is_some_and(|after| git_config::is_harmless_change(&before, &after))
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
