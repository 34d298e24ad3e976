//! The git repository in the home. It has memory, persona and skills, and nothing else.

#![allow(
    clippy::disallowed_types,
    reason = "git runs on the host, with no argument of the model's"
)]

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::Memory;
use super::rewrite::{carry_over, rewrite};
use super::secrecy::holds_secret;
use crate::config::{Home, decode_text, write_private};
use crate::secrets::Secrets;
use crate::text;

pub const BY_HAND: &str = "Changed by hand";
pub const TRACKED: [&str; 7] =
    ["SOUL.md", "USER.md", "MEMORY.md", "HEARTBEAT.md", "memory", "skills", "agents"];
const NEVER_TRACKED: &str =
    ".*\n*.env\n*.pem\n*.key\nid_rsa*\nid_ecdsa*\nid_ed25519*\n*~\n__pycache__/\nnode_modules/\n";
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
    TRACKED.contains(&path.split('/').next().unwrap_or_default())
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
        let attributes = self.home.join(".git/info/attributes");
        if !attributes.exists() {
            let is_new = !self.home.join(".git/HEAD").exists();
            self.git(&["init", "--quiet", "--initial-branch=main", "--template=", "--shared=0600"])
                .await?;
            std::fs::create_dir_all(self.home.join(".git/info"))?;
            // So that the owner's own `git add` takes no settings or keys either.
            if is_new || !self.home.join(".git/info/exclude").exists() {
                let tracked: String = TRACKED.map(|name| format!("!/{name}\n")).concat();
                write_private(
                    &self.home.join(".git/info/exclude"),
                    format!("/*\n{tracked}{NEVER_TRACKED}").as_bytes(),
                )?;
            }
            write_private(&attributes, b"*.md merge=union\n")?;
        }
        // A kill leaves git's locks behind.
        for lock in ["index.lock", "HEAD.lock", "refs/heads/main.lock"]
            .map(|name| self.home.join(".git").join(name))
        {
            if lock
                .metadata()
                .and_then(|found| found.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age > 2 * PATIENCE))
            {
                std::fs::remove_file(lock)?;
            }
        }
        Ok(())
    }

    /// Commits whatever has changed. It fails after that if it had to leave out a file.
    pub async fn commit(&self, title: &str) -> Result<()> {
        self.prepare().await?;
        let status = ["status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--"];
        let status = self.git(&[&status[..], &TRACKED].concat()).await?;
        let changed: Vec<String> =
            status.split('\0').filter_map(|entry| Some(entry.get(3..)?.into())).collect();
        let (home, secrets) = (self.home.clone(), self.secrets.clone());
        let (paths, left_out) =
            tokio::task::spawn_blocking(move || sort_out(changed, &home, &secrets)).await?;
        if !paths.is_empty() {
            let title =
                if self.home.join(".git/index").exists() { title } else { "Begin the history" };
            let (paths, title) =
                (paths.join("\0"), text::shorten(&text::one_line(title), 100).replace('\0', ""));
            self.run(
                self.command(&["update-index", "--add", "--remove", "-z", "--stdin"]),
                paths.as_bytes(),
            )
            .await?;
            // The title can hold the model's words, so it is no argument.
            self.run(
                self.command(&["commit", "--quiet", "--no-verify", "--allow-empty", "--file=-"]),
                title.as_bytes(),
            )
            .await?;
        }
        ensure!(left_out.is_empty(), "left out of the history: {}", text::list(&left_out, 5, "; "));
        Ok(())
    }

    /// The latest, each with its short id, its time and its title.
    pub async fn changes(&self, limit: usize) -> Result<Vec<(String, i64, String)>> {
        let log = self
            .git(&["log", "--no-merges", "--format=%h %ct %s", &format!("--max-count={limit}")])
            .await?;
        let read = |line: &str| {
            let [id, time, title] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else {
                return None;
            };
            Some((id.into(), time.parse().ok()?, title.into()))
        };
        Ok(log.lines().filter_map(read).collect())
    }

    async fn resolve(&self, id: &str) -> Result<String> {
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

/// The paths that can be committed, and the others with their cause.
fn sort_out(changed: Vec<String>, home: &Home, secrets: &Secrets) -> (Vec<String>, Vec<String>) {
    let (mut paths, mut left_out) = (Vec::new(), Vec::new());
    for path in changed {
        let file = home.join(&path);
        let has_secret = || {
            let bytes = std::fs::read(&file).unwrap_or_default();
            holds_secret(
                &decode_text(&bytes).unwrap_or_else(|| String::from_utf8_lossy(&bytes).into()),
                secrets,
            )
        };
        match file.symlink_metadata() {
            // A link, or a repository of its own.
            Ok(found) if !found.is_file() => {}
            Ok(found) if found.len() > super::MAX_FILE_BYTES => {
                left_out.push(format!("{path} is over 16 MiB"))
            }
            Ok(_) if has_secret() => left_out.push(format!("{path} holds a key or token")),
            Err(_) if path.contains(char::REPLACEMENT_CHARACTER) => {}
            _ => paths.push(path),
        }
    }
    (paths, left_out)
}

impl Memory {
    /// With all that has changed by hand committed.
    pub async fn history(&self) -> Result<&History> {
        let _alone = self.changing.lock().await;
        self.commit(BY_HAND).await;
        self.history.as_ref().context("this memory has no history")
    }

    /// Takes back one change, and leaves later ones. Returns the files that this changed.
    pub async fn revert(self: &Arc<Self>, id: &str) -> Result<Vec<String>> {
        let history = self.history().await?;
        let commit = history.resolve(id).await?;
        let parents = history.git(&["log", "--max-count=1", "--format=%P", &commit]).await?;
        let [parent] = parents.split_whitespace().collect::<Vec<_>>()[..] else {
            bail!("That is the first commit or a merge, which cannot be taken back.")
        };
        let mut versions = Vec::new();
        for path in history
            .git(&["diff-tree", "-r", "-z", "--name-only", parent, &commit])
            .await?
            .split('\0')
            .filter(|path| is_tracked(path))
        {
            versions.push((
                path.to_owned(),
                history.content(parent, path).await,
                history.content(&commit, path).await,
            ));
        }
        let revert = move |memory: &Self| {
            let mut changed = Vec::new();
            for (path, before, after) in versions {
                let file = memory.home.join(&path);
                let current = std::fs::read(&file).ok();
                match [&before, &after]
                    .map(|bytes| decode_text(bytes.as_deref().unwrap_or_default()))
                {
                    _ if before.is_none() && current == after => std::fs::remove_file(&file)?,
                    [Some(before), Some(after)] => {
                        rewrite(&file, |text| Ok(carry_over(&after, &before, text)))?
                    }
                    _ if current == after => write_private(&file, &before.unwrap_or_default())?,
                    _ => {}
                }
                changed.extend((std::fs::read(&file).ok() != current).then_some(path));
            }
            Ok(changed)
        };
        self.change(format!("Revert {}", text::head(&commit, 7)), revert).await
    }
}
