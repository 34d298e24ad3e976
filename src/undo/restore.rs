//! Puts paths back as they were, where nobody has changed them since.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::fs::{self, AtFlags, Gid, Mode, OFlags, Timespec, Timestamps, UTIME_OMIT, Uid};

use super::Undo;
use super::dir::{Opened, TO_WRITE, node_of};
use crate::store::{Change, Node, NodeKind};
use crate::text::{is_temporary, temporary_name};

pub const CHANGED_SINCE: &str = "changed since";

/// A path that was not put back, and why.
pub type Left = (PathBuf, String);

struct Step<'a> {
    path: &'a Path,
    now: Option<Node>,
    wanted: &'a Option<Node>,
    failure: Option<String>,
}

/// Turns each `after` back into its `before`. The checkpoint must be up to date, and the changes
/// in order of their paths.
pub fn restore(undo: &Undo, root: &str, changes: &[Change]) -> Result<Vec<Left>> {
    let mut steps = Vec::new();
    for Change { path, before, after, .. } in changes {
        let now = undo.store.tx(|tx| tx.entry(root, path))?;
        let is_untouched = Node::are_same(&now, after);
        if now != *before && (is_untouched || !Node::are_same(&now, before)) {
            let is_lost =
                before.as_ref().is_some_and(|node| node.has_content() && node.content.is_none());
            let failure = match (is_untouched, is_lost) {
                (false, _) => Some(CHANGED_SINCE.into()),
                (true, true) => Some("there was no room for a copy of it".into()),
                (true, false) => None,
            };
            steps.push(Step { path, now, wanted: before, failure });
        }
    }
    let root = Path::new(root);
    move_back(undo, root, &mut steps);
    // What is in the way goes from the inside out, and a directory gets its mode once it is filled.
    steps.iter_mut().rev().for_each(|step| step.attempt(|step| step.clear(root)));
    steps.iter_mut().for_each(|step| step.attempt(|step| step.make(undo, root)));
    steps.iter_mut().rev().for_each(|step| step.attempt(|step| step.finish_dir(root)));
    Ok(steps.into_iter().filter_map(|step| Some((step.path.into(), step.failure?))).collect())
}

/// For an undo that a crash cut short: what it had `begun` is its own, and no edit to be spared.
pub fn take_up(changes: Vec<Change>, begun: Vec<Change>) -> Vec<Change> {
    let mut all: BTreeMap<_, _> =
        changes.into_iter().map(|change| (change.path.clone(), change)).collect();
    for own in begun.into_iter().filter(|own| !own.is_shared) {
        match all.get_mut(&own.path) {
            Some(change) => change.after = own.after,
            None if is_temporary(&own.path) => drop(all.insert(own.path.clone(), own)),
            None => {}
        }
    }
    all.into_values().collect()
}

/// Links a file that the run moved to its old place, before it goes from the new one. That needs
/// no copy and no room, and keeps its extended attributes. What fails here is done the long way.
fn move_back(undo: &Undo, root: &Path, steps: &mut [Step]) {
    let mut leaving = HashMap::<_, Vec<_>>::new();
    for (at, step) in
        steps.iter().enumerate().filter(|(_, step)| step.failure.is_none() && step.wanted.is_none())
    {
        if let Some(file) = step.now.clone().filter(|node| node.kind == NodeKind::File) {
            leaving.entry(file).or_default().push(at);
        }
    }
    for at in 0..steps.len() {
        let Step { now: None, wanted: Some(wanted), failure: None, .. } = steps[at] else {
            continue;
        };
        let is_back = match leaving.get_mut(wanted).and_then(Vec::pop) {
            Some(twin) => steps[at].link_to(&steps[twin], root).is_ok(),
            None => wanted.kind == NodeKind::Dir && steps[at].make(undo, root).is_ok(),
        };
        steps[at].now = is_back.then(|| wanted.clone());
    }
}

impl Step<'_> {
    fn link_to(&self, twin: &Self, root: &Path) -> Result<()> {
        let ((from, old), (to, new)) = (twin.open_parent(root)?, self.open_parent(root)?);
        Ok(fs::linkat(&from.fd, old, &to.fd, new, AtFlags::empty())?)
    }

    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) {
        if self.failure.is_none() {
            self.failure = work(self).err().map(|error| format!("{error:#}"));
        }
    }

    /// Looks once more, since a long undo gives the owner time to save the file.
    fn open_parent(&self, root: &Path) -> Result<(Opened, &OsStr)> {
        let parent = Opened::dir(root, self.path.parent().unwrap_or(self.path), TO_WRITE);
        let parent = parent.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => anyhow!("its folder is gone"),
            _ => error.into(),
        })?;
        let name = self.path.file_name().unwrap_or_default();
        let found = parent.stat(name)?.as_ref().map(node_of);
        ensure!(Node::are_same(&found, &self.now), CHANGED_SINCE);
        Ok((parent, name))
    }

    fn clear(&mut self, root: &Path) -> Result<()> {
        let is_dir = Node::is_dir(&self.now);
        if self.now.is_none() || (self.wanted.is_some() && is_dir == Node::is_dir(self.wanted)) {
            return Ok(());
        }
        let (parent, name) = self.open_parent(root)?;
        match fs::unlinkat(
            &parent.fd,
            name,
            if is_dir { AtFlags::REMOVEDIR } else { AtFlags::empty() },
        ) {
            Err(rustix::io::Errno::NOTEMPTY) => bail!("it holds newer files"),
            removed => removed?,
        }
        self.now = None;
        Ok(())
    }

    fn make(&mut self, undo: &Undo, root: &Path) -> Result<()> {
        let Some(wanted) =
            self.wanted.as_ref().filter(|_| !Node::is_dir(&self.now) && self.now != *self.wanted)
        else {
            return Ok(());
        };
        let (parent, name) = self.open_parent(root)?;
        let has_content = |now: &Node| (now.kind, &now.content) == (wanted.kind, &wanted.content);
        match (wanted.kind, wanted.content.as_deref()) {
            (NodeKind::Dir, _) => Ok(fs::mkdirat(&parent.fd, name, Mode::RWXU)?),
            _ if self.now.as_ref().is_some_and(has_content) => Ok(dress(&parent, name, wanted)?),
            (_, None) => bail!("a pipe, socket or device cannot be restored"),
            (kind, Some(content)) => {
                let temporary = temporary_name();
                let fill = || {
                    if kind == NodeKind::Link {
                        fs::symlinkat(undo.copies.read(content)?, &parent.fd, &temporary)?;
                    } else {
                        let new = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
                        let mut file =
                            File::from(fs::openat(&parent.fd, &temporary, new, Mode::RUSR)?);
                        io::copy(&mut undo.copies.open(content)?, &mut file)
                            .context("it cannot be written")?;
                    }
                    dress(&parent, temporary.as_ref(), wanted)?;
                    Ok(fs::renameat(&parent.fd, &temporary, &parent.fd, name)?)
                };
                fill().inspect_err(|_| _ = fs::unlinkat(&parent.fd, &temporary, AtFlags::empty()))
            }
        }
    }

    fn finish_dir(&mut self, root: &Path) -> Result<()> {
        let Some(wanted) = self.wanted.as_ref().filter(|node| node.kind == NodeKind::Dir) else {
            return Ok(());
        };
        let dir = Opened::dir(root, self.path, TO_WRITE)?;
        let (user, group) = owner(wanted);
        let _ = fs::fchown(&dir.fd, user, group);
        Ok(dir.set_mode(Mode::from_raw_mode(wanted.mode as _))?)
    }
}

fn owner(node: &Node) -> (Option<Uid>, Option<Gid>) {
    (Some(Uid::from_raw(node.owner.0)), Some(Gid::from_raw(node.owner.1)))
}

/// Gives a file or link its owner, mode and time.
fn dress(parent: &Opened, name: &OsStr, node: &Node) -> io::Result<()> {
    let (user, group) = owner(node);
    // Only root can give a file away, and another's set-user-id program must not become ours.
    let is_given = fs::chownat(&parent.fd, name, user, group, AtFlags::SYMLINK_NOFOLLOW).is_ok();
    if node.kind != NodeKind::Link {
        let mode = Mode::from_raw_mode((node.mode & if is_given { 0o7777 } else { 0o777 }) as _);
        parent.file(name)?.set_mode(mode)?;
    }
    let last_modification = Timespec { tv_sec: node.modified.0, tv_nsec: node.modified.1.into() };
    let times =
        Timestamps { last_access: Timespec { tv_sec: 0, tv_nsec: UTIME_OMIT }, last_modification };
    Ok(fs::utimensat(&parent.fd, name, &times, AtFlags::SYMLINK_NOFOLLOW)?)
}
