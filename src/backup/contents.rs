//! Which of a home's files go into an archive. Paths are from the home.

use std::path::Path;

use wildmatch::WildMatch;

use crate::config::BackupConfig;
use crate::text;

pub const SET_ASIDE: &str = "before-restore-";

/// What is rebuilt, belongs to a running core, or is a copy already.
const NEVER: [&str; 14] = [
    BackupConfig::FOLDER,
    "*.backup",
    "before-restore-*",
    "lost+found",
    "extensions/.scratch",
    "state/before-*",
    "state/copies",
    "state/core.sock",
    "state/lock",
    "state/lost+found",
    "state/outgoing",
    "state/restoring",
    "state/search*.db*",
    "state/steward.db*",
];

/// With the copies of config.yaml that editors leave.
const CREDENTIALS: [&str; 8] = [
    "*config.y*ml*",
    "extensions/.browser",
    "state/chat-history",
    "state/mcp",
    "state/model.json",
    "state/secrets",
    "state/settings.yaml",
    "state/share-token",
];

fn is_among(path: &Path, patterns: &[&str]) -> bool {
    let depth = path.iter().count();
    let mut as_deep = patterns.iter().filter(|pattern| pattern.split('/').count() == depth);
    as_deep.any(|pattern| WildMatch::new(pattern).matches(&path.to_string_lossy()))
}

pub fn is_never_archived(path: &Path) -> bool {
    let is_own = || {
        text::is_temporary(path)
            || super::schedule::time_of(path).is_some()
            || (path.starts_with(".git") && path.extension().is_some_and(|end| end == "lock"))
    };
    !is_sandboxes(path) && (is_among(path, &NEVER) || is_own())
}

pub fn is_credential(path: &Path) -> bool {
    let name = Path::new(path.file_name().unwrap_or_default());
    is_among(path, &CREDENTIALS) || (!is_sandboxes(path) && is_among(name, &["*.env", ".env.*"]))
}

/// Within a workspace. Commands make links there, so Steward follows none out of it.
pub fn is_sandboxes(path: &Path) -> bool {
    let steps: Vec<_> = path.iter().take(4).map(|step| step.to_str().unwrap_or("?")).collect();
    matches!(
        steps[..],
        ["workspace", _, ..] | ["guests" | "tasks" | "extensions", _, "workspace", _]
    )
}
