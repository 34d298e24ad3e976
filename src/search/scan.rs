//! Brings the index up to date with the files. File events are unreliable on some mounts, so it looks.

use std::collections::HashSet;
use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt};
use chrono::DateTime;

use super::index::Reading;
use super::{Hit, Kind, Search};
use crate::config::decode_text;
use crate::lock;

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_DEPTH: usize = 32;
/// So that a search waits only briefly during a long scan.
const BYTES_PER_UPDATE: usize = 256 * 1024;
/// Seconds. A file this new can change again without its times doing so.
const COARSEST_CLOCK: i64 = 2;

/// A file, or a folder of them.
pub struct Source {
    pub kind: Kind,
    /// What hits call it.
    pub name: String,
    pub path: PathBuf,
}

fn stamp(found: &Metadata) -> i64 {
    let mut hasher = DefaultHasher::new();
    (
        found.ino(),
        found.len(),
        found.mtime(),
        found.mtime_nsec(),
        found.ctime(),
        found.ctime_nsec(),
    )
        .hash(&mut hasher);
    hasher.finish() as i64 & !1
}

/// Each visible file at or beneath `path`. No link beneath it is followed.
fn walk(
    path: &Path,
    name: &str,
    depth: usize,
    is_wanted: fn(&str) -> bool,
    take: &mut impl FnMut(String, Metadata),
) {
    let Ok(entries) = path.read_dir() else {
        return path
            .metadata()
            .into_iter()
            .filter(|found| depth == 0 && found.is_file())
            .for_each(|found| take(name.into(), found));
    };
    for entry in entries.flatten() {
        let (Ok(own), Ok(kind)) = (entry.file_name().into_string(), entry.file_type()) else {
            continue;
        };
        if own.starts_with('.') || own == "node_modules" {
            continue;
        }
        if kind.is_dir() && depth < MAX_DEPTH {
            walk(&entry.path(), &format!("{name}/{own}"), depth + 1, is_wanted, take);
        } else if kind.is_file() && is_wanted(&own) {
            entry.metadata().into_iter().for_each(|found| take(format!("{name}/{own}"), found));
        }
    }
}

/// Changes when any file at or beneath these paths does.
pub fn stamps_in(paths: impl Iterator<Item = PathBuf>) -> i64 {
    let mut sum = 0_i64;
    paths.for_each(|path| {
        walk(&path, "", 0, |_| true, &mut |_, found| sum = sum.wrapping_add(stamp(&found)))
    });
    sum
}

fn is_text(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, extension)| {
        ["md", "markdown", "txt"].iter().any(|known| extension.eq_ignore_ascii_case(known))
    })
}

impl Source {
    /// What is left of a hit's path, if it is in here.
    fn beneath<'a>(&self, path: &'a str) -> Option<&'a str> {
        let rest = path.strip_prefix(&self.name)?;
        rest.strip_prefix('/').or(rest.is_empty().then_some(""))
    }

    /// Through a handle on the folder, since a command can put a link anywhere in it.
    fn read(&self, path: &str) -> Result<String> {
        let file = match self.beneath(path).unwrap_or_default() {
            "" => std::fs::File::open(&self.path)?,
            inner => {
                let options = OpenOptions::new()
                    .read(true)
                    .custom_flags(nix::fcntl::OFlag::O_NONBLOCK.bits())
                    .clone();
                Dir::open_ambient_dir(&self.path, cap_std::ambient_authority())?
                    .open_with(inner, &options)?
                    .into_std()
            }
        };
        ensure!(file.metadata()?.len() <= MAX_FILE_BYTES, "it is over the limit of 16 MiB");
        let mut bytes = Vec::new();
        file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        decode_text(&bytes)
            .ok_or_else(|| anyhow::anyhow!("it is not UTF-8 text; save it again as UTF-8"))
    }
}

impl Search {
    fn source_of(&self, path: &str) -> Option<&Source> {
        self.sources.iter().find(|source| source.beneath(path).is_some())
    }

    /// Where Steward finds a hit's file.
    pub fn file_of(&self, hit: &Hit) -> Option<PathBuf> {
        let source = self.source_of(&hit.path)?;
        Some(source.path.join(source.beneath(&hit.path)?).components().collect())
    }

    /// Whether its file is still as it was read.
    pub fn is_current(&self, hit: &Hit) -> bool {
        self.file_of(hit)
            .and_then(|file| file.metadata().ok())
            .is_some_and(|found| stamp(&found) == hit.stamp & !1)
    }

    /// How long ago the latest scan ended, and what one costs when nothing has changed.
    pub fn last_scan(&self) -> Option<(Duration, Duration)> {
        lock(&self.scanned).map(|(ended, cost)| (ended.elapsed(), cost))
    }

    pub fn is_scanning(&self) -> bool {
        self.scanning.try_lock().is_err()
    }

    /// Reads only the files that have changed.
    pub fn scan(&self) -> Result<()> {
        let _alone = lock(&self.scanning);
        match self.scan_once() {
            // The index has been discarded by now.
            Err(error) if super::index::is_damaged(&error) => self.scan_once(),
            scanned => scanned,
        }
    }

    fn scan_once(&self) -> Result<()> {
        self.with_index(|_| Ok(()))?;
        let (began, mut found) = (Instant::now(), Vec::new());
        for source in &self.sources {
            walk(&source.path, &source.name, 0, is_text, &mut |path, file| {
                found.push((source, path, stamp(&file), file.mtime(), file.ctime()))
            });
        }
        let gone = self.with_index(|index| {
            let known = found.iter().filter(|(_, path, ..)| index.files.contains_key(path)).count();
            let present: HashSet<_> = found
                .iter()
                .filter(|_| known < index.files.len())
                .map(|(_, path, ..)| path)
                .collect();
            let gone: Vec<_> = index
                .files
                .keys()
                .filter(|path| known < index.files.len() && !present.contains(path))
                .cloned()
                .collect();
            found.retain(|(_, path, stamp, ..)| {
                index.files.get(path).is_none_or(|(_, known)| known != stamp)
            });
            Ok(gone)
        })?;
        let (cost, now) = (began.elapsed(), self.zone.now());
        found.sort_unstable_by(|a, b| a.1.cmp(&b.1));
        let gone = gone.into_iter().map(|path| Reading {
            path,
            kind: Kind::Notes,
            stamp: 0,
            modified: now.date_naive(),
            text: None,
        });
        let changed = found.into_iter().map(|(source, path, stamp, modified, touched)| {
            // An odd stamp matches no file, so the next scan reads it again.
            let is_doubtful = source.kind != Kind::Conversation
                && now.timestamp().abs_diff(touched) <= COARSEST_CLOCK.unsigned_abs();
            let modified = DateTime::from_timestamp(modified, 0)
                .unwrap_or_default()
                .with_timezone(&self.zone.0)
                .date_naive();
            let text = Some(source.read(&path).map_err(|error| format!("{error:#}")));
            Reading {
                path,
                kind: source.kind,
                stamp: stamp | i64::from(is_doubtful),
                modified,
                text,
            }
        });
        let mut readings = gone.chain(changed).peekable();
        while readings.peek().is_some() {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while let Some(reading) = readings.next_if(|_| bytes < BYTES_PER_UPDATE) {
                bytes += reading.text.iter().flatten().map(String::len).sum::<usize>() + 1000;
                batch.push(reading);
            }
            self.with_index(|index| index.update(batch))?;
        }
        // One slow scan on a busy machine says little.
        let most = self.last_scan().map_or(Duration::from_millis(2), |(_, earlier)| 2 * earlier);
        *lock(&self.scanned) = Some((Instant::now(), cost.min(most)));
        Ok(())
    }
}
