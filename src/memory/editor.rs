//! The files of memory, skills and specialists, as the owner edits them in the console.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::Memory;
use super::history::{TRACKED, is_tracked};
use super::rewrite::rewrite;
use crate::config::read_text;
use crate::text;

const MAX_LISTED: usize = 20_000;
const MAX_EDITED_BYTES: u64 = 1 << 20;

/// For [`rewrite`]: `new`, if the file is still the one that has this digest.
pub fn unless_changed(now: &str, digest: &str, new: &str) -> Result<String> {
    ensure!(
        text::digest(now) == digest,
        "it has changed since you opened it. Copy your text, discard your changes, and make them again"
    );
    Ok(new.into())
}

impl Memory {
    /// From the home.
    pub fn editable_files(&self) -> Vec<String> {
        let (mut files, mut pending) = (Vec::new(), TRACKED.map(String::from).to_vec());
        while let Some(path) = pending.pop().filter(|_| files.len() < MAX_LISTED) {
            match self.home.join(&path).symlink_metadata() {
                Ok(found) if found.is_dir() => {
                    let inside = self.home.join(&path).read_dir().into_iter().flatten().flatten();
                    let inside = inside.filter_map(|entry| {
                        Some(format!("{path}/{}", entry.file_name().to_str()?))
                    });
                    pending.extend(inside.filter(|path| is_tracked(path)));
                }
                Ok(_) if self.editable(&path).is_ok() => files.push(path),
                _ => {}
            }
        }
        files.sort();
        files
    }

    /// The owner may have linked SOUL.md and its like to elsewhere, but a link in a skill could be anyone's.
    fn editable(&self, path: &str) -> Result<PathBuf> {
        let is_linked = Path::new(path)
            .ancestors()
            .any(|part| part.components().count() > 1 && self.home.join(part).is_symlink());
        ensure!(
            is_tracked(path) && !path.split('/').any(str::is_empty) && !is_linked,
            "That is no file of memory or of a skill."
        );
        Ok(self.home.join(path))
    }

    pub fn read_for_editor(&self, path: &str) -> Result<String> {
        read_text(&self.editable(path)?, MAX_EDITED_BYTES)
    }

    /// `digest` is of the text that the owner started from.
    pub async fn save_from_editor(
        self: &Arc<Self>,
        path: &str,
        new: String,
        digest: String,
    ) -> Result<()> {
        ensure!(new.len() as u64 <= MAX_EDITED_BYTES, "It is over the limit of 1 MiB.");
        self.refuse_secrets(&new)?;
        let file = self.editable(path)?;
        self.change(format!("Edit {path} in the console"), move |_| {
            rewrite(&file, |now| unless_changed(now, &digest, &new))
        })
        .await
    }
}
