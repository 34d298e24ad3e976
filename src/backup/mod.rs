//! One archive of a home, and a home from that archive.
//!
//! It is a gzipped tar file: a label, the home beneath `home/`, and a list of what was left out.
//! Under a passphrase, all of that is encrypted.

mod cipher;
mod contents;
mod pack;
mod restore;
mod schedule;
mod unpack;

use std::fs::DirBuilder;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use self::pack::{to_file, to_stream};
pub use self::restore::restore;
pub use self::schedule::on_schedule;
use crate::text;

const FORMAT: u32 = 1;
const LABEL: &str = "steward-backup.json";
const HOME: &str = "home";
const LEFT_OUT: &str = "left-out.txt";
const MAX_ENTRIES: u64 = 5_000_000;
const MAX_FILE_BYTES: u64 = 64 << 30;
const MAX_DEPTH: usize = 100;

/// Its JSON is stored data.
#[derive(Serialize, Deserialize)]
struct Label {
    format: u32,
    version: String,
    made_at: String,
}

/// A private folder that is removed when this is dropped.
pub struct Temporary(pub PathBuf);

impl Temporary {
    pub fn within(folder: &Path) -> Result<Self> {
        Self::remove_stale(folder);
        let path = folder.join(format!(".steward-transfer-{}.tmp", text::random_id(6)));
        let made = DirBuilder::new().mode(0o700).create(&path);
        made.with_context(|| format!("cannot write in {}", folder.display()))?;
        Ok(Self(path))
    }

    /// A kill leaves one behind.
    fn remove_stale(folder: &Path) {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
            if entry.file_name().to_string_lossy().starts_with(".steward-transfer-")
                && age().is_some_and(|age| age > std::time::Duration::from_hours(24))
            {
                drop(Self(entry.path()));
            }
        }
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

pub fn open_folder(path: &Path) -> Result<cap_std::fs::Dir> {
    cap_std::fs::Dir::open_ambient_dir(path, cap_std::ambient_authority())
        .with_context(|| format!("cannot open the folder {}", path.display()))
}
