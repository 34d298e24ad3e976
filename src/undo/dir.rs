//! An open directory of a mapped folder. No step to it follows a link.

use std::ffi::OsStr;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{self, AtFlags, CWD, FileType, Mode, OFlags, Stat};

use crate::store::{Node, NodeKind};

pub const TO_READ: Mode = Mode::RUSR.union(Mode::XUSR);
pub const TO_WRITE: Mode = Mode::RWXU;

/// A command can take away its own user's permissions, to hide a file or to keep it from being
/// restored. They are given back for as long as this is open.
pub struct Opened {
    pub fd: OwnedFd,
    mode_to_restore: Option<Mode>,
}

impl Opened {
    pub fn dir(root: &Path, beneath: &Path, needed: Mode) -> io::Result<Self> {
        let mut steps = beneath.iter().peekable();
        let needs = |is_last: bool| if is_last { needed } else { TO_READ };
        let mut dir =
            Self::open(CWD, root.as_os_str(), OFlags::DIRECTORY, needs(steps.peek().is_none()))?;
        while let Some(step) = steps.next() {
            dir = dir.child(step, needs(steps.peek().is_none()))?;
        }
        Ok(dir)
    }

    pub fn child(&self, name: &OsStr, needed: Mode) -> io::Result<Self> {
        Self::open(&self.fd, name, OFlags::DIRECTORY, needed)
    }

    /// Opening a named pipe would otherwise wait for a writer.
    pub fn file(&self, name: &OsStr) -> io::Result<Self> {
        Self::open(&self.fd, name, OFlags::NONBLOCK, Mode::RUSR)
    }

    fn open(
        parent: impl std::os::fd::AsFd,
        name: &OsStr,
        flags: OFlags,
        needed: Mode,
    ) -> io::Result<Self> {
        let found = fs::statat(&parent, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let mode = Mode::from_raw_mode(found.st_mode);
        let is_shut = !mode.contains(needed)
            && found.st_uid != 0
            && found.st_uid == nix::unistd::geteuid().as_raw();
        if is_shut {
            fs::chmodat(&parent, name, mode | needed, AtFlags::empty())?;
        }
        let fd =
            fs::openat(parent, name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        Ok(Self { fd, mode_to_restore: is_shut.then_some(mode) })
    }

    pub fn stat(&self, name: &OsStr) -> io::Result<Option<Stat>> {
        let name = if name.is_empty() { ".".as_ref() } else { name };
        match fs::statat(&self.fd, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(rustix::io::Errno::NOENT) => Ok(None),
            found => Ok(Some(found?)),
        }
    }

    /// With `is_top`, the directory itself is listed too, under the empty name.
    pub fn list(&self, is_top: bool, mut visit: impl FnMut(&OsStr, &Stat)) -> io::Result<()> {
        if is_top {
            let mut own = fs::fstat(&self.fd)?;
            if let Some(mode) = self.mode_to_restore {
                own.st_mode = own.st_mode & !0o7777 | mode.as_raw_mode();
            }
            visit("".as_ref(), &own);
        }
        for entry in fs::Dir::new(self.fd.try_clone()?)? {
            let entry = entry?;
            let name = entry.file_name();
            if name != c"." && name != c".." {
                match fs::statat(&self.fd, name, AtFlags::SYMLINK_NOFOLLOW) {
                    Err(rustix::io::Errno::NOENT) => {}
                    found => visit(OsStr::from_bytes(name.to_bytes()), &found?),
                }
            }
        }
        Ok(())
    }

    /// Sets the mode that it is left with.
    pub fn set_mode(mut self, mode: Mode) -> io::Result<()> {
        self.mode_to_restore = None;
        Ok(fs::fchmod(&self.fd, mode)?)
    }
}

impl Drop for Opened {
    fn drop(&mut self) {
        if let Some(mode) = self.mode_to_restore {
            let _ = fs::fchmod(&self.fd, mode);
        }
    }
}

/// All but its content.
#[allow(clippy::unnecessary_cast, reason = "the types differ between systems")]
pub fn node_of(stat: &Stat) -> Node {
    let kind = match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => NodeKind::File,
        FileType::Directory => NodeKind::Dir,
        FileType::Symlink => NodeKind::Link,
        _ => NodeKind::Special,
    };
    let (size, modified) = match kind {
        NodeKind::File | NodeKind::Link => {
            (stat.st_size as u64, (stat.st_mtime as i64, stat.st_mtime_nsec as u32))
        }
        NodeKind::Dir | NodeKind::Special => (0, (0, 0)),
    };
    let (mode, owner) = (stat.st_mode as u32 & 0o7777, (stat.st_uid, stat.st_gid));
    Node { kind, mode, owner, size, modified, content: None }
}
