//! The git repository in the home. It has memory, persona and skills, and nothing else.

#![allow(
    clippy::disallowed_types,
    reason = "git runs on the host, with no argument of the model's"
)]

use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use wildmatch::WildMatch;

use super::Memory;
use super::secrecy::holds_secret;
use crate::config::{Home, decode_text, write_private};
use crate::secrets::Secrets;
use crate::text;

pub const BY_HAND: &str = "Changed by hand";
pub const TRACKED: [&str; 7] =
    ["SOUL.md", "USER.md", "MEMORY.md", "HEARTBEAT.md", "memory", "skills", "agents"];
const NEVER_TRACKED: [&str; 10] = [
    ".*",
    "*.env",
    "*.pem",
    "*.key",
    "id_rsa*",
    "id_ecdsa*",
    "id_ed25519*",
    "*~",
    "__pycache__",
    "node_modules",
];
/// In `.git` while one of these is open.
const OPERATIONS: [&str; 5] =
    ["MERGE_HEAD", "rebase-merge", "rebase-apply", "CHERRY_PICK_HEAD", "REVERT_HEAD"];
/// In `.git` while the open merge is Steward's own.
pub const OWN_MERGE: &str = ".git/steward-merge";
const OWN_INDEX: &str = ".git/steward-index";
const PATIENCE: Duration = Duration::from_secs(60);
const SETTINGS: [&str; 8] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.autocrlf=false",
    "core.quotePath=false",
    "commit.gpgSign=false",
    "gc.autoDetach=false",
    "user.name=Steward",
    "user.email=steward@localhost",
];

pub struct History {
    pub(super) home: Home,
    secrets: Arc<Secrets>,
}

pub fn is_tracked(path: &str) -> bool {
    let is_private = |name: &str| {
        NEVER_TRACKED.iter().any(|pattern| WildMatch::new_case_insensitive(pattern).matches(name))
    };
    TRACKED.contains(&path.split('/').next().unwrap_or_default())
        && !path.split('/').any(is_private)
}

impl History {
    pub fn new(home: &Home, secrets: Arc<Secrets>) -> Self {
        Self { home: home.clone(), secrets }
    }

    /// With none of the machine's own git settings, and none of Steward's environment.
    pub(super) fn command(&self, arguments: &[&str]) -> Command {
        let mut git = Command::new("git");
        git.current_dir(self.home.root())
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.envs([("GIT_DIR", self.home.join(".git")), ("GIT_WORK_TREE", self.home.root().into())]);
        git.envs([
            ("GIT_CONFIG_NOSYSTEM", "1"),
            ("GIT_TERMINAL_PROMPT", "0"),
            ("GIT_LITERAL_PATHSPECS", "1"),
            ("GIT_OPTIONAL_LOCKS", "0"),
        ]);
        git.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        git
    }

    pub(super) async fn run(&self, mut git: Command, input: &[u8]) -> Result<Vec<u8>> {
        let child = git
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn();
        let mut child =
            child.context("memory has no history, because git cannot be started; install it")?;
        let mut stdin = child.stdin.take().context("git has no input")?;
        let ran = async move {
            tokio::join!(async move { stdin.write_all(input).await }, child.wait_with_output()).1
        };
        let output =
            tokio::time::timeout(PATIENCE, ran).await.context("git took over a minute")??;
        ensure!(
            output.status.success(),
            "git failed: {}",
            text::shorten(&text::one_line(&String::from_utf8_lossy(&output.stderr)), 300)
        );
        Ok(output.stdout)
    }

    pub(super) async fn git(&self, arguments: &[&str]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.run(self.command(arguments), &[]).await?).into())
    }

    pub(super) async fn content(&self, commit: &str, path: &str) -> Option<Vec<u8>> {
        self.run(self.command(&["cat-file", "blob", &format!("{commit}:{path}")]), &[]).await.ok()
    }

    async fn prepare(&self) -> Result<()> {
        let inside = |name: &str| self.home.join(".git").join(name);
        if !inside("HEAD").exists() {
            std::fs::DirBuilder::new().recursive(true).mode(0o700).create(inside("info"))?;
            // So that the owner's own `git add` takes no settings or keys either.
            let tracked = TRACKED.map(|name| format!("!/{name}\n")).concat();
            write_private(
                &inside("info/exclude"),
                format!("/*\n{tracked}{}\n", NEVER_TRACKED.join("\n")).as_bytes(),
            )?;
            self.git(&["init", "--quiet", "--initial-branch=main", "--template="]).await?;
        }
        // A kill leaves git's locks behind.
        for lock in
            ["index.lock", "steward-index.lock", "HEAD.lock", "refs/heads/main.lock"].map(inside)
        {
            if lock
                .metadata()
                .and_then(|found| found.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > 2 * PATIENCE))
            {
                std::fs::remove_file(lock)?;
            }
        }
        if self.home.join(OWN_MERGE).exists() {
            if inside("MERGE_HEAD").exists() {
                self.leave_merge().await?;
            }
            std::fs::remove_file(self.home.join(OWN_MERGE))?;
        }
        ensure!(
            !OPERATIONS.map(inside).iter().any(|file| file.exists()),
            "the history waits for a merge or rebase that is open in the home"
        );
        Ok(())
    }

    /// Commits whatever has changed. It fails after that if it had to leave out a file.
    pub async fn commit(&self, title: &str) -> Result<()> {
        self.prepare().await?;
        let status = [
            "status",
            "--porcelain",
            "--branch",
            "-z",
            "--no-renames",
            "--untracked-files=all",
            "--",
        ];
        let status = self.git(&[&status[..], &TRACKED].concat()).await?;
        let is_first = status.starts_with("## No commits yet");
        let changed = status
            .split('\0')
            .skip(1)
            .filter_map(|entry| entry.get(3..))
            .filter(|path| is_tracked(path));
        let (changed, home, secrets) =
            (changed.map(String::from).collect(), self.home.clone(), self.secrets.clone());
        let Sorted { present, gone, left_out } =
            tokio::task::spawn_blocking(move || sort_out(changed, &home, &secrets)).await?;
        if !present.is_empty() || !gone.is_empty() {
            // With an index of its own, it takes nothing along that the owner has staged.
            let in_own_index = |arguments: &[&str]| {
                let mut git = self.command(arguments);
                git.env("GIT_INDEX_FILE", self.home.join(OWN_INDEX));
                git
            };
            let updates = [("--force-remove", gone), ("--add", present)]
                .into_iter()
                .filter(|(_, paths)| !paths.is_empty());
            let updates: Vec<_> = updates
                .map(|(how, paths)| (["update-index", how, "-z", "--stdin"], paths.join("\0")))
                .collect();
            self.run(in_own_index(&["read-tree", if is_first { "--empty" } else { "HEAD" }]), &[])
                .await?;
            for (update, paths) in &updates {
                self.run(in_own_index(update), paths.as_bytes()).await?;
                self.run(self.command(update), paths.as_bytes()).await?;
            }
            // The title can hold the model's words, so it is no argument.
            let title = if is_first {
                "Begin the history".into()
            } else {
                text::shorten(&text::one_line(title), 100).replace('\0', "")
            };
            self.run(
                in_own_index(&["commit", "--quiet", "--no-verify", "--allow-empty", "--file=-"]),
                title.as_bytes(),
            )
            .await?;
        }
        ensure!(left_out.is_empty(), "left out of the history: {}", text::list(&left_out, 5, "; "));
        Ok(())
    }

    /// The latest beneath `path`, each with its short id, its time and its title.
    pub async fn changes(&self, limit: usize, path: &str) -> Result<Vec<(String, i64, String)>> {
        let log = self
            .git(&[
                "log",
                "--no-merges",
                "--format=%h %ct %s",
                &format!("--max-count={limit}"),
                "--",
                path,
            ])
            .await?;
        let read = |line: &str| {
            let [id, time, title] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some((id.into(), time.parse().ok()?, title.into()))
        };
        Ok(log.lines().filter_map(read).collect())
    }

    pub(super) async fn resolve(&self, id: &str) -> Result<String> {
        let is_id = (4..=64).contains(&id.len()) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        let found = if is_id {
            self.git(&["rev-parse", "--verify", "--quiet", &format!("{id}^{{commit}}")]).await.ok()
        } else {
            None
        };
        found.map(|id| id.trim().into()).with_context(|| {
            format!("There is no change {}. /memory lists them.", text::shorten(id, 40))
        })
    }

    pub async fn diff(&self, id: &str) -> Result<String> {
        let show = [
            "show",
            "--format=%s",
            "--unified=0",
            "--no-prefix",
            "--no-ext-diff",
            &self.resolve(id).await?,
            "--",
        ];
        let shown = self.git(&[&show[..], &TRACKED].concat()).await?;
        let lines = shown.lines().filter(|line| {
            !["diff --git ", "index ", "--- ", "@@ ", "new file ", "\\ "]
                .iter()
                .any(|start| line.starts_with(start))
        });
        Ok(lines.map(|line| line.trim_start_matches("+++ ")).collect::<Vec<_>>().join("\n"))
    }
}

#[derive(Default)]
struct Sorted {
    present: Vec<String>,
    gone: Vec<String>,
    /// Each with its cause.
    left_out: Vec<String>,
}

fn sort_out(changed: Vec<String>, home: &Home, secrets: &Secrets) -> Sorted {
    let mut sorted = Sorted::default();
    for path in changed {
        let file = home.join(&path);
        let has_secret = || {
            let bytes = std::fs::read(&file).unwrap_or_default();
            holds_secret(
                &decode_text(&bytes).unwrap_or_else(|| String::from_utf8_lossy(&bytes).into()),
                secrets,
            )
        };
        let is_linked =
            Path::new(&path).ancestors().any(|part| part != "" && home.join(part).is_symlink());
        match file.metadata() {
            // Neither a link nor a repository of its own is followed, or taken for a deletion.
            _ if is_linked || path.ends_with('/') || path.contains(char::REPLACEMENT_CHARACTER) => {
            }
            Ok(found) if found.len() > super::MAX_FILE_BYTES => {
                sorted.left_out.push(format!("{path} is over 16 MiB"))
            }
            Ok(found) if found.is_file() && has_secret() => {
                sorted.left_out.push(format!("{path} holds a key or token"))
            }
            Ok(found) if found.is_file() => sorted.present.push(path),
            _ => sorted.gone.push(path),
        }
    }
    sorted
}

impl Memory {
    /// Whether a change to this file could be taken back.
    pub fn keeps_history_of(&self, path: &str) -> bool {
        let is_repository =
            |folder: &Path| folder != "" && self.home.join(folder).join(".git").exists();
        self.has_history()
            && !crate::lock(&self.faults).contains_key("history")
            && is_tracked(path)
            && !Path::new(path).ancestors().any(is_repository)
    }

    /// With all that has changed by hand committed.
    pub async fn history(&self) -> Result<&History> {
        let _alone = self.changing.lock().await;
        self.commit(BY_HAND).await;
        self.history.as_ref().context("this memory has no history")
    }
}
