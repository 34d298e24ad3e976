//! Spares a scan of a folder in which nothing has happened. Only a local filesystem tells of every
//! change, and does so before the write returns; any other folder is always scanned.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify, WatchDescriptor};
use nix::sys::statfs::{self, FsType};

const LOCAL: [FsType; 4] = [
    statfs::EXT4_SUPER_MAGIC,
    statfs::XFS_SUPER_MAGIC,
    statfs::BTRFS_SUPER_MAGIC,
    statfs::TMPFS_MAGIC,
];
/// The user's other programs draw on the same allowance.
const MAX_FOLDERS: usize = 4000;

pub struct Watch {
    events: Inotify,
    sources: HashMap<WatchDescriptor, usize>,
}

impl Watch {
    pub fn new() -> Option<Self> {
        Some(Self {
            events: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC).ok()?,
            sources: HashMap::new(),
        })
    }

    /// Returns whether every change in the folder will be told, as one of this source's.
    pub fn add(&mut self, folder: &Path, source: usize) -> bool {
        let changes = AddWatchFlags::IN_ALL_EVENTS
            - AddWatchFlags::IN_ACCESS
            - AddWatchFlags::IN_OPEN
            - AddWatchFlags::IN_CLOSE_NOWRITE;
        let is_local =
            statfs::statfs(folder).is_ok_and(|found| LOCAL.contains(&found.filesystem_type()));
        let watch = (is_local && self.sources.len() < MAX_FOLDERS)
            .then(|| self.events.add_watch(folder, changes).ok());
        watch.flatten().is_some_and(|watch| *self.sources.entry(watch).or_insert(source) == source)
    }

    /// The sources that have changed since this was last asked.
    pub fn changed(&mut self) -> HashSet<usize> {
        let mut changed = HashSet::new();
        while let Ok(events) = self.events.read_events() {
            for event in events {
                match self.sources.get(&event.wd) {
                    Some(source) => changed.extend([*source]),
                    // Events were lost.
                    None => changed.extend(self.sources.values()),
                }
                if event.mask.contains(AddWatchFlags::IN_IGNORED) {
                    self.sources.remove(&event.wd);
                }
            }
        }
        changed
    }
}
