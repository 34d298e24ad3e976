//! Reads an archive to its end, into two empty folders, and trusts nothing in it.

use std::cell::Cell;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use cap_std::fs::{Dir, DirBuilder, DirBuilderExt, OpenOptions};
use flate2::read::GzDecoder;
use tar::{Archive, Entry, EntryType};

use super::cipher::{Decrypting, MAGIC};
use super::contents::{is_never_archived, is_sandboxes};
use super::{FORMAT, HOME, LABEL, LEFT_OUT, Label, MAX_DEPTH, MAX_ENTRIES, MAX_FILE_BYTES};
use crate::store::DATABASE;
use crate::text;

const NO_BACKUP: &str = "it is not a Steward backup";
const DAMAGED: &str = "the archive is damaged or cut short";
/// For all that is held in memory: an entry's headers, the label, and the list at the end.
const HELD_BYTES: u64 = 1 << 20;

/// The tar reader would take a name of any length into memory.
struct Rationed<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Rationed<'_, R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count =
            self.0.read(into).map_err(|why| io::Error::other(format!("{DAMAGED}: {why}")))?;
        let left = self.1.get().checked_sub(count as u64);
        self.1.set(left.ok_or_else(|| io::Error::other("an entry's header is over 1 MiB"))?);
        Ok(count)
    }
}

/// Returns the label, and what the backup left out.
pub fn unpack(
    mut input: impl Read,
    passphrase: impl FnOnce() -> Result<String>,
    home: Dir,
    state: Dir,
) -> Result<(Label, String)> {
    let mut start = Vec::new();
    input.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
    let input: Box<dyn Read> = match &start[..] {
        magic if magic == MAGIC => Box::new(Decrypting::new(input, &passphrase()?)?),
        [0x1f, 0x8b, ..] => Box::new(start.as_slice().chain(input)),
        _ => bail!(NO_BACKUP),
    };
    let ration = Cell::new(HELD_BYTES);
    let mut archive = Archive::new(Rationed(BufReader::new(GzDecoder::new(input)), &ration));
    let mut entries = archive.entries()?;
    let first = entries.next().context(NO_BACKUP)?.context(NO_BACKUP)?;
    ensure!(first.path()? == Path::new(LABEL), NO_BACKUP);
    let label: Label = serde_json::from_reader(first).context(DAMAGED)?;
    ensure!(label.format <= FORMAT, "it is from a newer Steward, {}; upgrade first", label.version);
    let mut tree = Tree { open: vec![(PathBuf::new(), home)], state };
    let mut left_out = None;
    for (entry, count) in entries.zip(0..) {
        let mut entry = entry.context(DAMAGED)?;
        ensure!(count <= MAX_ENTRIES + 2, "it has over {MAX_ENTRIES} files");
        let path = entry.path()?.into_owned();
        if path == Path::new(LEFT_OUT) {
            left_out = Some(io::read_to_string(entry)?);
            continue;
        }
        ration.set(entry.size().saturating_add(HELD_BYTES));
        tree.add(&path, &mut entry).with_context(|| {
            format!("cannot unpack {}", text::shorten(&path.to_string_lossy(), 200))
        })?;
        ration.set(HELD_BYTES);
    }
    // The checksum is at the very end.
    io::copy(&mut archive.into_inner(), &mut io::sink())?;
    Ok((label, left_out.context(DAMAGED)?))
}

struct Tree {
    /// The folders down to the latest entry. Only they get new entries, so no path leads through a link.
    open: Vec<(PathBuf, Dir)>,
    state: Dir,
}

impl Tree {
    fn add(&mut self, path: &Path, entry: &mut Entry<impl Read>) -> Result<()> {
        let outside = "it lies outside the home";
        let path = path.strip_prefix(HOME).ok().context(outside)?;
        ensure!(path.components().all(|step| matches!(step, Component::Normal(_))), outside);
        ensure!(path.iter().count() <= MAX_DEPTH, "it is over {MAX_DEPTH} folders deep");
        let is_database = path == Path::new("state").join(DATABASE);
        if !is_database && path.ancestors().any(is_never_archived) {
            return Ok(io::copy(entry, &mut io::sink()).map(drop)?);
        }
        let (name, parent) = path.file_name().zip(path.parent()).context(outside)?;
        let depth = self.open.iter().position(|(folder, _)| folder == parent);
        let depth = depth.context("it is not within a folder of the archive")?;
        self.open.truncate(depth + 1);
        let (dir, mode) = (&self.open[depth].1, entry.header().mode()? & 0o777);
        match entry.header().entry_type() {
            kind if entry.size() > 0 && !kind.is_file() => bail!(DAMAGED),
            kind if path == "state" => {
                ensure!(kind.is_dir(), "it is no folder");
                self.open.push((path.into(), self.state.try_clone()?));
            }
            EntryType::Directory => {
                dir.create_dir_with(name, DirBuilder::new().mode(mode | 0o700))?;
                self.open.push((path.into(), dir.open_dir(name)?));
            }
            EntryType::Regular => {
                ensure!(entry.size() <= MAX_FILE_BYTES, "it is over the limit of 64 GiB");
                let new = dir.open_with(name, OpenOptions::new().write(true).create_new(true))?;
                let mut file = new.into_std();
                ensure!(io::copy(entry, &mut file)? == entry.size(), DAMAGED);
                file.set_permissions(PermissionsExt::from_mode(mode))?;
                let modified = UNIX_EPOCH.checked_add(Duration::from_secs(entry.header().mtime()?));
                file.set_modified(modified.context(DAMAGED)?)?;
            }
            EntryType::Symlink if is_sandboxes(path) => {
                dir.symlink_contents(entry.link_name()?.context(DAMAGED)?, name)?
            }
            _ => bail!("it is a link or a special file"),
        }
        Ok(())
    }
}
