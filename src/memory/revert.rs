//! Taking back one commit of the history.

use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::Memory;
use super::history::is_tracked;
use super::rewrite::{carry_over, rewrite};
use crate::config::{Home, decode_text, write_private};
use crate::text;

/// With the folders that this empties, but for the home's own.
fn remove(home: &Home, path: &str) -> std::io::Result<()> {
    std::fs::remove_file(home.join(path))?;
    let mut folders =
        Path::new(path).ancestors().skip(1).filter(|folder| folder.iter().count() > 1);
    let _ = folders.try_for_each(|folder| std::fs::remove_dir(home.join(folder)));
    Ok(())
}

impl Memory {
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
                history.git(&["ls-tree", parent, "--", path]).await?.starts_with("100755"),
            ));
        }
        let revert = move |memory: &Self| {
            let mut changed = Vec::new();
            for (path, before, after, was_executable) in versions {
                let file = memory.home.join(&path);
                let current = std::fs::read(&file).ok();
                match [&before, &after]
                    .map(|bytes| decode_text(bytes.as_deref().unwrap_or_default()))
                {
                    _ if before.is_none() && current == after => remove(&memory.home, &path)?,
                    [Some(before), Some(after)] => {
                        rewrite(&file, |text| Ok(carry_over(&after, &before, text)))?
                    }
                    _ if current == after => write_private(&file, &before.unwrap_or_default())?,
                    _ => {}
                }
                if current.is_none() && file.exists() && path.starts_with("skills/") {
                    let mode = if was_executable { 0o755 } else { 0o644 };
                    std::fs::set_permissions(&file, std::fs::Permissions::from_mode(mode))?;
                }
                changed.extend((std::fs::read(&file).ok() != current).then_some(path));
            }
            Ok(changed)
        };
        self.change(format!("Revert {}", text::head(&commit, 7)), revert).await
    }
}
