//! Carries the history to and from `memory.remote`.

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::Memory;
use super::history::{BY_HAND, History, OWN_MERGE, is_tracked};
use super::rewrite::{carry_over, rewrite};
use crate::config::{FIRST_SOUL, Secret, decode_text, write_private};
use crate::text;

const THEIRS: &str = "refs/steward/remote";
/// Git hosts offer to start a repository with these.
const HARMLESS: [&str; 2] = ["README.md", "LICENSE"];
/// With these, git and ssh find the owner's own logins, proxy and certificates.
const PASSED_ON: [&str; 8] = [
    "HOME",
    "SSH_AUTH_SOCK",
    "SSL_CERT_FILE",
    "GIT_SSL_CAINFO",
    "https_proxy",
    "HTTPS_PROXY",
    "no_proxy",
    "NO_PROXY",
];

impl Memory {
    pub(super) async fn sync(&self) -> Result<()> {
        let (Some(history), Some(remote)) = (&self.history, &self.config.remote) else {
            return Ok(());
        };
        let exchange = |arguments| history.exchange(arguments, self.config.remote_token.as_ref());
        let (look, fetch) =
            (["ls-remote", "--", remote, "refs/heads/main"], format!("+refs/heads/main:{THEIRS}"));
        let (fetch, push) = (
            ["fetch", "--quiet", "--no-tags", "--", remote, &fetch],
            ["push", "--quiet", "--", remote, "HEAD:refs/heads/main"],
        );
        let sync = async {
            let theirs = exchange(&look[..]).await?;
            let ours = self.history().await?.git(&["rev-parse", "HEAD"]).await?;
            ensure!(
                history.git(&["branch", "--show-current"]).await?.trim() == "main",
                "the home is not on the branch main"
            );
            if theirs.starts_with(ours.trim()) {
                return Ok(());
            }
            if !theirs.is_empty() {
                exchange(&fetch).await?;
                history.check_files(THEIRS).await.context("it is not merged")?;
                let _alone = self.changing.lock().await;
                self.commit(BY_HAND).await;
                history.merge().await?;
            }
            history.check_files("HEAD").await.context("nothing is sent to it")?;
            exchange(&push).await.map(drop)
        };
        sync.await.context("memory.remote")
    }
}

impl History {
    async fn exchange(&self, arguments: &[&str], token: Option<&Secret>) -> Result<String> {
        let mut git = self.command(arguments);
        git.envs(PASSED_ON.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
        if let Some(token) = token {
            let header = format!(
                "Authorization: Basic {}",
                STANDARD.encode(format!("steward:{}", token.expose()))
            );
            git.envs([
                ("GIT_CONFIG_COUNT", "2"),
                ("GIT_CONFIG_KEY_0", "http.extraHeader"),
                ("GIT_CONFIG_VALUE_0", &header),
            ]);
            git.envs([
                ("GIT_CONFIG_KEY_1", "http.followRedirects"),
                ("GIT_CONFIG_VALUE_1", "false"),
            ]);
        }
        Ok(String::from_utf8_lossy(&self.run(git, &[]).await?).into())
    }

    /// A merge would write a remote's policy.yaml or link into the home, and a push would publish
    /// whatever else the owner has committed here.
    async fn check_files(&self, commit: &str) -> Result<()> {
        let tree = self.git(&["ls-tree", "-r", "-z", commit]).await?;
        let entries = tree.split('\0').filter_map(|entry| entry.split_once('\t'));
        let links = entries.filter(|(mode, _)| !mode.starts_with("100")).map(|(_, path)| path);
        let ever = self
            .git(&[
                "log",
                "-z",
                "--format=",
                "--name-only",
                "--no-renames",
                "--diff-merges=first-parent",
                commit,
            ])
            .await?;
        let others = ever
            .split('\0')
            .map(str::trim)
            .filter(|path| !path.is_empty() && !is_tracked(path) && !HARMLESS.contains(path));
        match links.chain(others).next() {
            Some(path) => bail!(
                "the history has {}, which is no plain file of memory, persona or skills",
                text::shorten(path, 100)
            ),
            None => Ok(()),
        }
    }

    /// After a stop in the middle of one. An abort would discard what the owner has written since.
    pub(super) async fn leave_merge(&self) -> Result<()> {
        let conflicts = self.conflicts().await?;
        self.git(&["reset", "--quiet"]).await?;
        for path in conflicts.split_terminator('\0') {
            let file = self.home.join(path);
            let content = std::fs::read(&file).unwrap_or_default();
            if !decode_text(&content).is_some_and(|text| text.contains("<<<<<<< HEAD")) {
                continue;
            }
            if path.ends_with(".md") {
                let is_marker = |line: &str| {
                    ["<<<<<<< ", "||||||| ", "=======\n", ">>>>>>> "]
                        .iter()
                        .any(|mark| line.starts_with(mark))
                };
                rewrite(&file, |text| {
                    Ok(text.split_inclusive('\n').filter(|line| !is_marker(line)).collect())
                })?;
            } else {
                std::fs::rename(&file, self.home.join(format!("{path}.in-conflict")))?;
                write_private(&file, &self.content("HEAD", path).await.unwrap_or_default())?;
            }
        }
        Ok(())
    }

    async fn conflicts(&self) -> Result<String> {
        self.git(&["diff", "-z", "--name-only", "--diff-filter=U"]).await
    }

    /// Where both sides have changed a file, Markdown is merged by lines, and any other is kept twice.
    async fn merge(&self) -> Result<()> {
        ensure!(!self.home.join(".git/MERGE_HEAD").exists(), "a merge is open in the home");
        let base = self.git(&["merge-base", "HEAD", THEIRS]).await.ok();
        let has_own_soul = std::fs::read(self.home.join("SOUL.md"))
            .is_ok_and(|soul| soul != FIRST_SOUL.as_bytes());
        write_private(&self.home.join(OWN_MERGE), b"")?;
        let merge = [
            "merge",
            "--quiet",
            "--no-commit",
            "--no-overwrite-ignore",
            "-Xno-renames",
            "--allow-unrelated-histories",
            THEIRS,
        ];
        let merged = self.git(&merge).await;
        if !self.home.join(".git/MERGE_HEAD").exists() {
            std::fs::remove_file(self.home.join(OWN_MERGE))?;
            return merged.map(drop);
        }
        let mut settled = Vec::new();
        for path in self.conflicts().await?.split_terminator('\0') {
            let sides = [self.content("HEAD", path).await, self.content(THEIRS, path).await];
            let texts = sides
                .each_ref()
                .map(|side| decode_text(side.as_ref()?).filter(|_| path.ends_with(".md")));
            let kept = match (texts, &base) {
                // A new machine takes the persona that the others have.
                ([_, Some(soul)], None) if path == "SOUL.md" && !has_own_soul => vec![soul.into()],
                ([Some(ours), Some(theirs)], _) => {
                    let before = self
                        .content(base.as_deref().unwrap_or(THEIRS).trim(), path)
                        .await
                        .filter(|_| base.is_some());
                    let before = before
                        .and_then(|before| decode_text(&before))
                        .unwrap_or_else(|| in_both(&ours, &theirs));
                    vec![carry_over(&before, &theirs, &ours).into()]
                }
                _ => sides.into_iter().flatten().collect(),
            };
            for (name, content) in
                [path.to_owned(), format!("{path}.from-remote")].into_iter().zip(kept)
            {
                write_private(&self.home.join(&name), &content)?;
                settled.push(name);
            }
        }
        self.run(
            self.command(&["update-index", "--add", "-z", "--stdin"]),
            settled.join("\0").as_bytes(),
        )
        .await?;
        self.git(&["commit", "--quiet", "--no-verify", "--message=Merge the remote"]).await?;
        Ok(std::fs::remove_file(self.home.join(OWN_MERGE))?)
    }
}

/// Stands for the earlier version of a file that began on both sides.
fn in_both(ours: &str, theirs: &str) -> String {
    let lines = similar::TextDiff::configure()
        .timeout(std::time::Duration::from_secs(2))
        .diff_lines(ours, theirs);
    lines
        .iter_all_changes()
        .filter(|line| line.tag() == similar::ChangeTag::Equal)
        .map(|line| line.value())
        .collect()
}
