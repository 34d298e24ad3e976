//! File access for tools. Every path is opened beneath a handle on its folder, so no link leads out.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::fchown;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cap_std::fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt};
use nix::fcntl::OFlag;

use super::{Folders, Root, SandboxPath};
use crate::config::Access;
use crate::text::temporary_name;

pub enum Entry {
    File(File),
    Folder(Dir),
}

impl Folders {
    pub fn open(&self, path: &SandboxPath) -> Result<Entry> {
        let (root, inner) = self.locate(path)?;
        let file = root
            .open()?
            .open_with(inner, &without_waiting())
            .map_err(|error| explain(path, error))?;
        let kind = file.metadata()?.file_type();
        ensure!(kind.is_dir() || kind.is_file(), "{path} is not a regular file");
        let file = file.into_std();
        Ok(if kind.is_dir() { Entry::Folder(Dir::from_std_file(file)) } else { Entry::File(file) })
    }

    /// Opens a regular file of at most `limit` bytes.
    pub fn open_file(&self, path: &SandboxPath, limit: u64) -> Result<io::Take<File>> {
        let Entry::File(file) = self.open(path)? else { bail!("{path} is a folder") };
        let size = file.metadata()?.len();
        let (shown, most) = (bytesize::ByteSize(size), bytesize::ByteSize(limit));
        ensure!(size <= limit, "{path} is {shown}, and the limit here is {most}");
        Ok(io::Read::take(file, limit))
    }

    /// Replaces the file in one step, so that a crash or a full disk leaves the old one whole.
    pub fn write(&self, path: &SandboxPath, content: &[u8]) -> Result<()> {
        let (dir, inner) = self.prepare(path)?;
        replace(&dir, &inner, content).map_err(|error| explain(path, error))
    }

    /// Creates a file that must not exist yet.
    pub fn create(&self, path: &SandboxPath) -> Result<File> {
        let (dir, inner) = self.prepare(path)?;
        let created = dir.dir_metadata().and_then(|like| create_like(&dir, &inner, &like));
        created.map_err(|error| explain(path, error))
    }

    /// Where the owner finds the file, as well as Steward knows.
    pub fn whereabouts(&self, path: &SandboxPath) -> Result<String> {
        let (root, inner) = self.locate(path)?;
        Ok(root.path.join(inner).display().to_string())
    }

    pub fn writable_root(&self, path: &SandboxPath) -> Result<&Root> {
        let (root, _) = self.locate(path)?;
        ensure!(root.access == Access::Rw, "{} is read-only", root.name);
        Ok(root)
    }

    fn locate<'a>(&self, path: &'a SandboxPath) -> Result<(&Root, &'a Path)> {
        let beneath = |root: &Root| Path::new(path.as_str()).strip_prefix(&root.name).ok();
        let found = self.roots.iter().find_map(|root| Some((root, beneath(root)?)));
        let (root, inner) = found.with_context(|| {
            format!("{path} is outside the folders that you can use: {}", self.names().join(", "))
        })?;
        Ok((root, if inner.as_os_str().is_empty() { ".".as_ref() } else { inner }))
    }

    /// Makes the folders on the way, and returns the last with the file's name in it.
    fn prepare(&self, path: &SandboxPath) -> Result<(Dir, PathBuf)> {
        let (top, (_, inner)) = (self.writable_root(path)?.open()?, self.locate(path)?);
        let prepare = || {
            // A write to a link goes to its target, and the link stays.
            let is_link = top.symlink_metadata(inner).is_ok_and(|found| found.is_symlink());
            let inner = if is_link { top.canonicalize(inner)? } else { inner.into() };
            let name = inner.file_name().ok_or(ErrorKind::IsADirectory)?;
            let mut folder = PathBuf::from(".");
            for step in inner.parent().into_iter().flatten() {
                let parent = top.metadata(&folder)?;
                folder.push(step);
                match top.create_dir(&folder) {
                    Ok(()) => {
                        give(&top.open_with(&folder, &without_waiting())?.into_std(), &parent)
                    }
                    Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                    Err(error) => return Err(error),
                }
            }
            Ok((top.open_dir(folder)?, name.into()))
        };
        prepare().map_err(|error| explain(path, error))
    }
}

impl Root {
    fn open(&self) -> Result<Dir> {
        if let Some(trouble) = self.trouble() {
            bail!(trouble);
        }
        Dir::open_ambient_dir(&self.path, cap_std::ambient_authority())
            .with_context(|| format!("cannot open {}", self.name))
    }
}

/// Opening a named pipe would otherwise wait for a writer.
pub fn without_waiting() -> OpenOptions {
    OpenOptions::new().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).clone()
}

fn replace(dir: &Dir, name: &Path, content: &[u8]) -> io::Result<()> {
    let old = match dir.symlink_metadata(name) {
        Ok(old) if old.is_dir() => return Err(ErrorKind::IsADirectory.into()),
        Ok(old) if !old.is_file() => return Err(io::Error::other("it is not a regular file")),
        Ok(old) if old.permissions().readonly() => {
            return Err(io::Error::other("it is marked read-only"));
        }
        Ok(old) => Some(old),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error),
    };
    let temporary = PathBuf::from(temporary_name());
    let mut file = create_like(dir, &temporary, old.as_ref().unwrap_or(&dir.dir_metadata()?))?;
    let mut fill = || {
        if let Some(old) = &old {
            file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(old.mode() & 0o777))?;
        }
        file.write_all(content)?;
        file.sync_data()?;
        dir.rename(&temporary, dir, name)
    };
    fill().inspect_err(|_| drop(dir.remove_file(&temporary)))
}

fn create_like(dir: &Dir, name: &Path, like: &Metadata) -> io::Result<File> {
    let file = dir.open_with(name, OpenOptions::new().write(true).create_new(true))?.into_std();
    give(&file, like);
    Ok(file)
}

/// Matters when Steward is root. Any other user may be refused, and then keeps the file.
fn give(file: &File, like: &Metadata) {
    let _ = fchown(file, Some(like.uid()), Some(like.gid()));
}

fn explain(path: &SandboxPath, error: io::Error) -> anyhow::Error {
    if error.kind() == ErrorKind::PermissionDenied && error.raw_os_error().is_none() {
        return anyhow!("{path} goes through a link that is absolute or leaves its folder");
    }
    anyhow::Error::new(error).context(path.clone())
}
