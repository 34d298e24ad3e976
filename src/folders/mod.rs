//! What the model can see of this machine: `/workspace`, `/folders/NAME` and `/skills`.

mod files;
mod mapping;
mod mounts;
mod owner;
mod path;
mod refusal;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

pub use self::files::{Entry, without_waiting};
pub use self::mounts::MountTable;
use self::mounts::Place;
pub use self::owner::{Owner, become_home_owner};
pub use self::path::{SandboxPath, normalize};
use crate::config::Access;

pub const WORKSPACE: &str = "/workspace";
/// For files that come with a message or a result.
pub const RECEIVED: &str = "/workspace/received";
pub const PACKAGES: &str = "/packages";
const MAPPED: &str = "/folders";

pub struct Folders {
    pub roots: Vec<Root>,
    /// The user that commands run as.
    pub owner: Owner,
}

#[derive(Clone, Debug)]
pub struct Root {
    /// Where tools and sandboxes see it.
    pub name: String,
    /// Where Steward sees it, with no links in the path.
    pub path: PathBuf,
    pub access: Access,
    /// For a mount in Steward's own container: where on the host it was at the start.
    mounted_from: Option<Place>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    At {
        device: u64,
        inode: u64,
    },
    /// Renamed or deleted on the host. Steward's own mount still shows the old folder.
    Moved,
    Missing,
}

impl Folders {
    pub fn names(&self) -> Vec<String> {
        self.roots.iter().map(|root| root.name.clone()).collect()
    }

    /// The owner's own folders.
    pub fn mapped(&self) -> impl Iterator<Item = &Root> {
        self.roots.iter().filter(|root| root.is_mapped())
    }
}

impl Root {
    pub fn is_mapped(&self) -> bool {
        self.name.starts_with(MAPPED)
    }

    pub fn short_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    pub fn presence(&self) -> Presence {
        if let Some(then) = &self.mounted_from
            && MountTable::read().at(&self.path).is_none_or(|now| now.place != *then)
        {
            return Presence::Moved;
        }
        // A link put in its place could lead anywhere.
        let is_itself = self.path.canonicalize().is_ok_and(|real| real == self.path);
        match self.path.metadata() {
            Ok(found) if is_itself && found.is_dir() => {
                Presence::At { device: found.dev(), inode: found.ino() }
            }
            _ => Presence::Missing,
        }
    }

    /// Why the folder cannot be used now, if it cannot.
    pub fn trouble(&self) -> Option<String> {
        let Self { name, path, .. } = self;
        match self.presence() {
            Presence::At { .. } => None,
            Presence::Moved => Some(format!(
                "{name} was moved or replaced on the host; until Steward is restarted, only \
                 run_shell and run_python see the new folder"
            )),
            Presence::Missing => Some(format!("{name} is unavailable: {} is gone", path.display())),
        }
    }
}
