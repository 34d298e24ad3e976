//! Which user Steward and its commands run as, so that the files they make belong to a person.

use std::os::unix::fs::{MetadataExt, lchown};
use std::path::Path;

use anyhow::{Context, Result};
use nix::unistd::{Gid, Uid, getegid, geteuid, setgid, setuid};

use super::{Folders, Root};
use crate::config::{Access, Home};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    fn of(path: &Path) -> Option<Self> {
        path.metadata().ok().map(|found| Self { uid: found.uid(), gid: found.gid() })
    }

    /// The home's owner. Root has no powers in a sandbox and could not write to another user's
    /// folder, so a home that root owns takes the user whom all the writable folders belong to.
    pub(super) fn for_commands(home: &Home, mapped: &[Root]) -> Self {
        let this_process = Self { uid: geteuid().as_raw(), gid: getegid().as_raw() };
        let home_owner = Self::of(home.root()).unwrap_or(this_process);
        let any_writable = mapped.iter().any(|root| root.access == Access::Rw);
        let deciding = mapped.iter().filter(|root| root.access == Access::Rw || !any_writable);
        let owners: Vec<_> = deciding.filter_map(|root| Self::of(&root.path)).collect();
        match owners.first() {
            Some(first)
                if home_owner.uid == 0 && owners.iter().all(|other| other.uid == first.uid) =>
            {
                *first
            }
            _ => home_owner,
        }
    }

    /// Hands over a tree that is root's to give. Links are not followed.
    fn take(self, tree: &Path) -> std::io::Result<()> {
        let mut folders = vec![tree.to_owned()];
        while let Some(folder) = folders.pop() {
            for entry in folder.read_dir()? {
                let entry = entry?;
                lchown(entry.path(), Some(self.uid), Some(self.gid))?;
                folders.extend(entry.file_type()?.is_dir().then(|| entry.path()));
            }
        }
        // Last, so that a handover that is cut short is done again.
        lchown(tree, Some(self.uid), Some(self.gid))
    }

    fn take_if_needed(self, tree: &Path) -> Result<()> {
        if geteuid().is_root()
            && tree.symlink_metadata().is_ok_and(|now| now.is_dir() && now.uid() != self.uid)
        {
            self.take(tree)
                .with_context(|| format!("cannot give {} to user {}", tree.display(), self.uid))?;
        }
        Ok(())
    }
}

impl Folders {
    pub fn hand_over_workspace(&self, home: &Home) -> Result<()> {
        self.owner.take_if_needed(&home.join("workspace"))
    }

    /// Writable folders whose permissions shut out the user that commands run as.
    pub fn unwritable(&self) -> impl Iterator<Item = String> {
        let Owner { uid, gid } = self.owner;
        self.roots.iter().filter(|root| root.access == Access::Rw).filter_map(move |root| {
            let found = root.path.metadata().ok()?;
            let bit = if found.uid() == uid { 0o200 } else if found.gid() == gid { 0o020 } else { 0o002 };
            let Root { name, .. } = root;
            let owner = found.uid();
            (found.mode() & bit == 0).then(|| {
                format!("{name} belongs to user {owner}, and commands run as user {uid}, who may not write there")
            })
        })
    }
}

/// A container starts as root. This gives that up for the home's owner, and keeps the group that
/// opens the Docker socket.
pub fn become_home_owner(home: &Home) -> Result<()> {
    let Some(owner) = Owner::of(home.root()).filter(|owner| owner.uid != 0 && geteuid().is_root())
    else {
        return Ok(());
    };
    owner.take_if_needed(&home.state())?;
    #[cfg(target_os = "linux")]
    {
        let host = std::env::var("DOCKER_HOST").unwrap_or_default();
        let socket =
            Owner::of(host.strip_prefix("unix://").unwrap_or("/var/run/docker.sock").as_ref());
        let groups = [Some(owner), socket].into_iter().flatten().map(|of| Gid::from_raw(of.gid));
        nix::unistd::setgroups(&groups.collect::<Vec<_>>()).context("cannot set groups")?;
    }
    setgid(Gid::from_raw(owner.gid))
        .and_then(|()| setuid(Uid::from_raw(owner.uid)))
        .with_context(|| format!("cannot become user {}, who owns the home", owner.uid))
}
