//! Brings the index up to date with the files.

use std::collections::{HashMap, HashSet};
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
use super::watch::Watch;
use super::{Hit, Kind, Search};
use crate::config::decode_text;
use crate::lock;

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_DEPTH: usize = 32;
/// So that a search waits only briefly during a long scan.
const BYTES_PER_UPDATE: usize = 256 * 1024;
/// A file this new can change again without its times doing so.
pub const COARSEST_CLOCK: Duration = Duration::from_secs(2);

/// A write through a memory map, or to another name of a file, makes no event.
const LONGEST_QUIET: Duration = Duration::from_secs(60);

/// A file, or a folder of them.
pub struct Source {
    pub kind: Kind,
    /// What hits call it.
    pub name: String,
    pub path: PathBuf,
}

/// The sources that need no scan while the watch is silent, each with its own stamp and when that ends.
#[derive(Default)]
pub struct Quiet {
    watch: Option<Watch>,
    sources: HashMap<usize, (i64, Instant)>,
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
    enter: &mut impl FnMut(&Path),
    take: &mut impl FnMut(String, Metadata),
) {
    enter(path);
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
            walk(&entry.path(), &format!("{name}/{own}"), depth + 1, is_wanted, enter, take);
        } else if kind.is_file() && is_wanted(&own) {
            entry.metadata().into_iter().for_each(|found| take(format!("{name}/{own}"), found));
        }
    }
}

/// Changes when any file at or beneath these paths does.
pub fn stamps_in(paths: impl Iterator<Item = PathBuf>) -> i64 {
    let mut sum = 0_i64;
    paths.for_each(|path| {
        walk(&path, "", 0, |_| true, &mut |_| {}, &mut |_, found| {
            sum = sum.wrapping_add(stamp(&found))
        })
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

    /// Worth it for a process that lasts.
    pub fn watch(&self) {
        lock(&self.scanning).watch = Watch::new();
    }

    /// Reads only the files that have changed.
    pub fn scan(&self) -> Result<()> {
        let mut quiet = lock(&self.scanning);
        let mut scan = || self.scan_once(&mut quiet).inspect_err(|_| quiet.sources.clear());
        match scan() {
            // The index has been discarded by now.
            Err(error) if super::index::is_damaged(&error) => scan(),
            scanned => scanned,
        }
    }

    fn scan_once(&self, Quiet { watch, sources: quiet }: &mut Quiet) -> Result<()> {
        // An index that has just been opened may have been made anew.
        if self.with_index(|index| Ok(std::mem::take(&mut index.is_fresh)))? {
            quiet.clear();
        }
        let (began, mut found, mut scanned) = (Instant::now(), Vec::new(), Vec::new());
        let now = self.zone.now();
        let changed = watch.as_mut().map(Watch::changed).unwrap_or_default();
        for (number, source) in self.sources.iter().enumerate() {
            let own = source.path.metadata().map_or(1, |found| stamp(&found));
            let is_quiet = |(known, until): &(i64, Instant)| *known == own && began < *until;
            if !changed.contains(&number) && quiet.get(&number).is_some_and(is_quiet) {
                continue;
            }
            let mut is_watched = source.path.is_dir();
            let mut enter = |folder: &Path| {
                is_watched =
                    is_watched && watch.as_mut().is_some_and(|watch| watch.add(folder, number))
            };
            let mut rest = LONGEST_QUIET;
            walk(&source.path, &source.name, 0, is_text, &mut enter, &mut |path, file| {
                // An odd stamp matches no file, so the next scan reads it again.
                let is_doubtful = source.kind != Kind::Conversation
                    && now.timestamp().abs_diff(file.ctime()) <= COARSEST_CLOCK.as_secs();
                if is_doubtful {
                    rest = COARSEST_CLOCK;
                }
                found.push((source, path, stamp(&file), is_doubtful, file.mtime()))
            });
            _ = match is_watched {
                true => quiet.insert(number, (own, began + rest)),
                false => quiet.remove(&number),
            };
            scanned.push(source);
        }
        let is_whole = scanned.len() == self.sources.len();
        let gone = self.with_index(|index| {
            let present: HashSet<_> = found.iter().map(|(_, path, ..)| path).collect();
            let was_looked_for = |path: &&String| {
                is_whole || scanned.iter().any(|source| source.beneath(path).is_some())
            };
            let gone: Vec<_> = index
                .files
                .keys()
                .filter(was_looked_for)
                .filter(|path| !present.contains(path))
                .cloned()
                .collect();
            found.retain(|(_, path, stamp, ..)| {
                index.files.get(path).is_none_or(|(_, known)| known != stamp)
            });
            Ok(gone)
        })?;
        let cost = began.elapsed();
        found.sort_unstable_by(|a, b| a.1.cmp(&b.1));
        let gone = gone.into_iter().map(|path| Reading {
            path,
            kind: Kind::Notes,
            stamp: 0,
            modified: now.date_naive(),
            text: None,
        });
        let changed = found.into_iter().map(|(source, path, stamp, is_doubtful, modified)| {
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
