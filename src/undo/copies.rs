//! The contents of files, each kept once under its digest.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;

use crate::store::Store;
use crate::text::random_id;

const READ_WHOLE_BYTES: u64 = 1 << 20;

pub struct Copies {
    pub folder: PathBuf,
    pub min_free: ByteSize,
}

pub fn digest(content: impl Read) -> io::Result<String> {
    Ok(blake3::Hasher::new().update_reader(content)?.finalize().to_hex().to_string())
}

impl Copies {
    pub fn keep_bytes(&self, bytes: &[u8]) -> Result<String> {
        let name = blake3::hash(bytes).to_hex().to_string();
        if self.has(&name, bytes.len() as u64) {
            return Ok(name);
        }
        self.add(bytes.len() as u64, |copy| io::Write::write_all(copy, bytes).map(|()| name))
    }

    pub fn keep_file(&self, mut file: &File, size: u64) -> Result<String> {
        if size <= READ_WHOLE_BYTES {
            let mut bytes = Vec::with_capacity(size as usize + 1);
            file.take(size).read_to_end(&mut bytes)?;
            return self.keep_bytes(&bytes);
        }
        let name = digest(file.take(size))?;
        if self.has(&name, size) {
            return Ok(name);
        }
        // Where it can, the system shares the blocks. The file may have changed since it was read.
        self.add(size, |copy| {
            file.rewind()?;
            io::copy(&mut file.take(size), copy)?;
            copy.rewind()?;
            digest(copy)
        })
    }

    /// A copy that a power cut has damaged is an error, and is dropped.
    pub fn open(&self, name: &str) -> Result<File> {
        let mut file = File::open(self.path(name)).context("there is no copy of it")?;
        let is_whole = digest(&mut file)? == name;
        if !is_whole {
            fs::remove_file(self.path(name))?;
        }
        ensure!(is_whole, "its copy is damaged");
        file.rewind()?;
        Ok(file)
    }

    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open(name)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }

    pub fn ensure_room(&self, bytes: u64) -> Result<()> {
        let disk = rustix::fs::statvfs(&self.folder)?;
        ensure!(
            disk.f_bavail * disk.f_frsize >= self.min_free.as_u64().saturating_add(bytes),
            "a copy would leave less than {} free on Steward's disk (undo.min_free)",
            self.min_free
        );
        Ok(())
    }

    /// No scan may be under way.
    pub fn drop_unused(&self, store: &Store) -> Result<()> {
        // The start of a digest is enough, since a clash only keeps a copy for longer.
        let start = |name: &str| name.get(..16).and_then(|hex| u64::from_str_radix(hex, 16).ok());
        let mut used = HashSet::new();
        store.tx(|tx| tx.contents_in_use(|name| used.extend(start(name))))?;
        for shelf in self.folder.read_dir()? {
            for copy in shelf?.path().read_dir().into_iter().flatten() {
                let copy = copy?;
                let is_used = copy
                    .file_name()
                    .to_str()
                    .and_then(start)
                    .is_some_and(|start| used.contains(&start));
                if !is_used {
                    fs::remove_file(copy.path())?;
                }
            }
        }
        Ok(())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(&name[..2]).join(name)
    }

    fn has(&self, name: &str, size: u64) -> bool {
        self.path(name).metadata().is_ok_and(|copy| copy.len() == size)
    }

    fn add(&self, size: u64, fill: impl FnOnce(&mut File) -> io::Result<String>) -> Result<String> {
        self.ensure_room(size)?;
        let temporary = self.path(&format!("new-{}", random_id(8)));
        let add = || {
            fs::create_dir_all(temporary.parent().unwrap_or(&self.folder))?;
            let name = fill(&mut File::create_new(&temporary)?)?;
            let path = self.path(&name);
            fs::create_dir_all(path.parent().unwrap_or(&self.folder))?;
            fs::rename(&temporary, path).map(|()| name)
        };
        add()
            .inspect_err(|_| drop(fs::remove_file(&temporary)))
            .context("its copy cannot be written")
    }
}
