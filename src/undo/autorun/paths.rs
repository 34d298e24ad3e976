//! The paths that programs on the host run without being asked to.

use std::path::Path;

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
pub fn folded(path: &Path) -> Vec<String> {
    path.iter().map(|name| name.to_string_lossy().to_uppercase().to_lowercase()).collect()
}

pub fn is_listed(names: &[String], is_link: bool) -> bool {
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
