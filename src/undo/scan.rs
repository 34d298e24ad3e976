//! Brings a folder's checkpoint up to date. Only what looks different to `stat` is read.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::hash::{Hash, Hasher};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::fs::Stat;

use super::attribution::{Attribution, Stint};
use super::dir::{Opened, TO_READ, node_of};
use super::{Undo, autorun, copies};
use crate::store::{Change, Node, NodeKind, Tx};

const MAX_ENTRIES: u64 = 1_000_000;
const MAX_DEPTH: usize = 100;
const ROWS_PER_TRANSACTION: usize = 1000;
/// The stamp of an entry or directory that must be read again at the next scan.
const UNSURE: i64 = 0;
/// The stamp of an empty directory. Those of its entries are added to it.
const EMPTY: i64 = 1;
/// A second write within one tick of the system's clock would leave the same times.
const TICK: Duration = Duration::from_millis(20);
const TICK_OF_COARSE_DISKS: Duration = Duration::from_millis(2100);
/// Waiting out the tick is quicker than reading a file of this size twice.
const WORTH_WAITING_BYTES: u64 = 16 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Fails unless all that is there can be restored.
    Protect,
    /// Keeps what it can.
    CatchUp,
    /// The same, and what has changed is the run's doing.
    Attribute(Stint),
}

pub struct Scan<'a> {
    undo: &'a Undo,
    root: &'a str,
    purpose: Purpose,
    entries: u64,
    bytes: u64,
    /// Directories that differ from the checkpoint, each before those in it.
    differing: Vec<PathBuf>,
    /// Directories whose contents lie beyond the depth that is read.
    too_deep: Vec<PathBuf>,
    attribution: Option<Attribution>,
}

struct Found {
    path: PathBuf,
    entry: Option<(i64, Node)>,
    changed_at: i64,
}

impl<'a> Scan<'a> {
    /// Returns the directories that lie too deep to be looked into.
    pub fn run(undo: &'a Undo, root: &'a str, purpose: Purpose) -> Result<Vec<PathBuf>> {
        let (entries, bytes, differing, too_deep, attribution) = <_>::default();
        let mut scan =
            Self { undo, root, purpose, entries, bytes, differing, too_deep, attribution };
        let known = undo.store.tx(|tx| tx.dir_stamps(root))?;
        match Opened::dir(root.as_ref(), "".as_ref(), TO_READ) {
            Ok(top) => scan.walk(&top, "".as_ref(), &known)?,
            Err(error) => ensure!(purpose != Purpose::Protect, "it cannot be opened: {error}"),
        }
        if purpose == Purpose::Protect && known.is_empty() {
            undo.copies.ensure_room(scan.bytes)?;
        }
        if let (Purpose::Attribute(stint), false) = (purpose, scan.differing.is_empty()) {
            scan.attribution = Some(Attribution::new(stint, autorun::aliases(undo, root)?));
        }
        for dir in std::mem::take(&mut scan.differing) {
            scan.update(&dir)?;
        }
        Ok(scan.too_deep)
    }

    fn walk(&mut self, dir: &Opened, path: &Path, known: &HashMap<PathBuf, i64>) -> Result<()> {
        let (mut sum, mut inner) = (EMPTY, Vec::<OsString>::new());
        let listed = dir.list(is_top(path), |name, stat| {
            let node = node_of(stat);
            sum = sum.wrapping_add(self.trusted_stamp(name, stat, &node).unwrap_or(EMPTY));
            (self.entries, self.bytes) = (self.entries + 1, self.bytes.saturating_add(node.size));
            inner.extend((node.kind == NodeKind::Dir && !name.is_empty()).then(|| name.into()));
        });
        if self.tolerate(listed, path)?.is_some() && known.get(path) != Some(&sum) {
            self.differing.push(path.into());
        }
        let is_too_deep = !inner.is_empty() && path.iter().count() >= MAX_DEPTH;
        if self.purpose == Purpose::Protect {
            ensure!(self.entries <= MAX_ENTRIES, "it has over {MAX_ENTRIES} files");
            ensure!(self.fits(), "it holds over {} (undo.max_folder)", self.undo.config.max_folder);
            ensure!(!is_too_deep, "it has folders over {MAX_DEPTH} deep");
        }
        for name in &inner {
            let path = path.join(name);
            if is_too_deep {
                self.too_deep.push(path);
            } else if let Some(child) = self.tolerate(dir.child(name, TO_READ), &path)? {
                self.walk(&child, &path, known)?;
            }
        }
        Ok(())
    }

    fn fits(&self) -> bool {
        self.bytes <= self.undo.config.max_folder.as_u64()
    }

    /// A directory that has just gone is no fault. Nor is another user's that Steward cannot
    /// enter, since commands cannot either.
    fn tolerate<T>(&self, result: io::Result<T>, path: &Path) -> Result<Option<T>> {
        match result {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) =>
            {
                Ok(None)
            }
            Err(_) if self.purpose != Purpose::Protect => Ok(None),
            other => other.map(Some).with_context(|| format!("{} cannot be read", path.display())),
        }
    }

    /// Keyed, so that a command cannot make a changed directory add up to its old sum.
    #[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
    fn stamp(&self, name: &OsStr, stat: &Stat, node: &Node) -> i64 {
        let (owner, time) =
            (u64::from(node.owner.0) << 32 | u64::from(node.owner.1), node.modified);
        let fields = [
            stat.st_mode.into(),
            owner,
            stat.st_ino,
            node.size,
            time.0 as u64,
            time.1.into(),
            stat.st_ctime as u64,
            stat.st_ctime_nsec as u64,
        ];
        let mut hasher = self.undo.keyed.clone();
        (name, &fields[..if node.has_content() { fields.len() } else { 2 }]).hash(&mut hasher);
        hasher.finish() as i64
    }

    fn trusted_stamp(&self, name: &OsStr, stat: &Stat, node: &Node) -> Option<i64> {
        let may_be_mapped =
            |stint: Stint| stint.was_scanned_alive && stat.st_ctime >= stint.began_at;
        match (self.purpose, node.kind) {
            (Purpose::Attribute(stint), NodeKind::File) if may_be_mapped(stint) => None,
            _ => Some(self.stamp(name, stat, node)),
        }
    }

    fn update(&mut self, path: &Path) -> Result<()> {
        let (store, root) = (&self.undo.store, self.root);
        let Some(dir) = self.tolerate(Opened::dir(root.as_ref(), path, TO_READ), path)? else {
            return Ok(());
        };
        let mut unseen = store.tx(|tx| tx.entry_stamps(root, path))?;
        let (mut sum, mut differing) = (EMPTY, Vec::<OsString>::new());
        let mut own = None;
        let listed = dir.list(is_top(path), |name, stat| {
            own = own.or(name.is_empty().then_some(*stat));
            match (unseen.remove(Path::new(name)), self.trusted_stamp(name, stat, &node_of(stat))) {
                (Some(known), Some(stamp)) if known == stamp => sum = sum.wrapping_add(stamp),
                _ => differing.push(name.into()),
            }
        });
        if self.tolerate(listed, path)?.is_none() {
            return Ok(());
        }
        let changed_at = rustix::fs::fstat(&dir.fd)?.st_ctime;
        let gone =
            unseen.into_keys().map(|name| Found { path: path.join(name), entry: None, changed_at });
        let (mut batch, mut is_sure) = (Vec::from_iter(gone), true);
        for name in differing {
            let stat =
                if name.is_empty() { own } else { self.tolerate(dir.stat(&name), path)?.flatten() };
            let found = self.read(&dir, &name, path.join(&name), stat)?;
            if let Some((stamp, _)) = found.entry {
                (sum, is_sure) = (sum.wrapping_add(stamp), is_sure && stamp != UNSURE);
            }
            batch.push(found);
            if batch.len() >= ROWS_PER_TRANSACTION {
                store.tx(|tx| {
                    tx.set_dir_stamp(root, path, UNSURE)?;
                    batch.drain(..).try_for_each(|found| self.record(tx, found))
                })?;
            }
        }
        store.tx(|tx| {
            batch.into_iter().try_for_each(|found| self.record(tx, found))?;
            tx.set_dir_stamp(root, path, if is_sure { sum } else { UNSURE })
        })
    }

    fn read(&self, dir: &Opened, name: &OsStr, path: PathBuf, stat: Option<Stat>) -> Result<Found> {
        let Some(stat) = stat else { return Ok(Found { path, entry: None, changed_at: 0 }) };
        let mut node = node_of(&stat);
        let mut stamp = self.stamp(name, &stat, &node);
        if node.has_content() {
            if node.size >= WORTH_WAITING_BYTES && is_fresh(&stat) {
                std::thread::sleep(TICK);
            }
            let is_unsure = is_fresh(&stat);
            let is_telling = node.kind == NodeKind::Link
                || (autorun::is_suspect(&path) && node.size <= autorun::MAX_SHOWN_BYTES);
            node.content = match (self.fits() || is_telling).then(|| self.keep(dir, name, &node)) {
                Some(Err(error))
                    if self.purpose == Purpose::Protect && dir.stat(name)?.is_some() =>
                {
                    return Err(error.context(path.display().to_string()));
                }
                kept => kept.and_then(Result::ok),
            };
            if is_unsure || node.content.is_none() {
                stamp = UNSURE;
            }
            if node.content.is_none() {
                node.content = self.digest_if_in_doubt(dir, name, &path, node.size)?;
            }
        }
        Ok(Found { path, entry: Some((stamp, node)), changed_at: stat.st_ctime })
    }

    /// With no room for a copy, only reading tells a file from an earlier one of the same size.
    fn digest_if_in_doubt(
        &self,
        dir: &Opened,
        name: &OsStr,
        path: &Path,
        size: u64,
    ) -> Result<Option<String>> {
        let before = self.undo.store.tx(|tx| tx.entry(self.root, path))?;
        let is_in_doubt =
            before.is_some_and(|before| before.size == size && before.content.is_some());
        let read = || copies::digest(File::from(dir.file(name)?.fd.try_clone()?).take(size));
        Ok(is_in_doubt.then(read).and_then(Result::ok))
    }

    fn keep(&self, dir: &Opened, name: &OsStr, node: &Node) -> Result<String> {
        if node.kind == NodeKind::Link {
            return self
                .undo
                .copies
                .keep_bytes(rustix::fs::readlinkat(&dir.fd, name, Vec::new())?.as_bytes());
        }
        let opened = dir.file(name)?;
        self.undo.copies.keep_file(&File::from(opened.fd.try_clone()?), node.size)
    }

    fn record(&mut self, tx: &Tx, Found { path, entry, changed_at }: Found) -> Result<()> {
        let before = tx.entry(self.root, &path)?;
        let (stamp, after) = entry.map_or((UNSURE, None), |(stamp, node)| (stamp, Some(node)));
        if Node::is_dir(&before) && !Node::is_dir(&after) {
            for (path, node) in tx.entries_beneath(self.root, &path)? {
                self.attribute(tx, Change::new(path, Some(node), None), changed_at)?;
            }
            tx.forget_beneath(self.root, &path)?;
        }
        tx.set_entry(self.root, &path, after.as_ref().map(|node| (stamp, node)))?;
        if before != after {
            self.attribute(tx, Change::new(path, before, after), changed_at)?;
        }
        Ok(())
    }

    fn attribute(&mut self, tx: &Tx, change: Change, changed_at: i64) -> Result<()> {
        self.attribution
            .as_mut()
            .map_or(Ok(()), |attribution| attribution.note(tx, self.root, change, changed_at))
    }
}

fn is_top(path: &Path) -> bool {
    path.as_os_str().is_empty()
}

#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
fn is_fresh(stat: &Stat) -> bool {
    let changed = chrono::DateTime::from_timestamp(stat.st_ctime as i64, stat.st_ctime_nsec as u32);
    let age = (chrono::Utc::now() - changed.unwrap_or_default()).abs().to_std().unwrap_or_default();
    age < if stat.st_ctime_nsec == 0 { TICK_OF_COARSE_DISKS } else { TICK }
}
