//! Writes an archive, while a core may be at work in the home.

use std::fs::File;
use std::io::{self, BufWriter, ErrorKind, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use cap_std::fs::Dir;
use flate2::Compression;
use flate2::write::GzEncoder;
use tar::{Builder, EntryType, Header};

use super::cipher::Encrypting;
use super::contents::{is_credential, is_never_archived, is_sandboxes};
use super::{
    FORMAT, HOME, LABEL, LEFT_OUT, Label, MAX_DEPTH, MAX_ENTRIES, MAX_FILE_BYTES, Temporary,
    open_folder,
};
use crate::config::yaml::Document;
use crate::config::{Home, read_text};
use crate::folders::without_waiting;
use crate::store::{self, DATABASE, RESTORING};
use crate::text;

/// A file up to this size is read again if it changes meanwhile. Every memory file is.
const HELD_BYTES: u64 = 16 << 20;
const TRIES: usize = 5;
const MOST_NAMED: usize = 100;

#[derive(Default)]
pub struct Packed {
    entries: u64,
    bytes: u64,
    credentials: Vec<String>,
    /// Each with its reason.
    troubles: Vec<String>,
}

impl Packed {
    pub fn size(&self) -> String {
        format!("{} files and folders, {}", text::grouped(self.entries), ByteSize(self.bytes))
    }

    /// Whole lines, or none.
    pub fn left_out(&self) -> String {
        let lists = [
            ("Left out, since there was no passphrase", &self.credentials),
            ("Not copied in full", &self.troubles),
        ];
        let lists = lists.into_iter().filter(|(_, items)| !items.is_empty());
        lists
            .map(|(title, items)| {
                format!("{title}:\n  {}\n", text::list(items, MOST_NAMED, "\n  "))
            })
            .collect()
    }
}

/// The file appears only once it is whole.
pub fn to_file(home: &Home, file: &Path, passphrase: Option<&str>) -> Result<Packed> {
    let file = &std::path::absolute(file)?;
    ensure!(file.symlink_metadata().is_err(), "{} exists already", file.display());
    let folder = file.parent().unwrap_or(file);
    let scratch = Temporary::within(folder)?;
    let partial = scratch.0.join("archive");
    let mut output = File::options().write(true).create_new(true).mode(0o600).open(&partial)?;
    let packed = to_stream(home, &mut output, passphrase)?;
    output.sync_all()?;
    std::fs::rename(&partial, file).with_context(|| format!("cannot write {}", file.display()))?;
    // Older archives may be deleted next. Not every file system can do this.
    let _ = File::open(folder).and_then(|folder| folder.sync_all());
    Ok(packed)
}

pub fn to_stream(home: &Home, output: &mut File, passphrase: Option<&str>) -> Result<Packed> {
    ensure!(home.state().is_dir(), "there is no Steward home at {}", home.root().display());
    ensure!(!home.state().join(RESTORING).exists(), "a restore into this home is not finished");
    let found = output.metadata()?;
    let own = (found.dev(), found.ino());
    let Some(passphrase) = passphrase else { return pack(home, output, own, false) };
    let mut output = Encrypting::new(output, passphrase)?;
    let packed = pack(home, &mut output, own, true)?;
    output.finish()?;
    Ok(packed)
}

fn pack(home: &Home, to: &mut dyn Write, own: (u64, u64), has_secrets: bool) -> Result<Packed> {
    let tar = Builder::new(BufWriter::new(GzEncoder::new(to, Compression::fast())));
    let mut packer = Packer { home, tar, own, has_secrets, packed: Packed::default() };
    let label = Label {
        format: FORMAT,
        version: env!("CARGO_PKG_VERSION").into(),
        made_at: chrono::Utc::now().format("%Y-%m-%d %H:%M:%S UTC").to_string(),
    };
    packer.add_text(LABEL.as_ref(), &serde_json::to_string(&label)?)?;
    // First, so that every file which the database names is there when its folder is read.
    packer.add_folder(&open_folder(&home.state())?, "state".as_ref())?;
    packer.add_entries(&open_folder(home.root())?, "".as_ref())?;
    packer.add_text(LEFT_OUT.as_ref(), &packer.packed.left_out())?;
    packer.tar.into_inner()?.into_inner().map_err(|error| error.into_error())?.finish()?;
    Ok(packer.packed)
}

struct Packer<'a, W: Write> {
    home: &'a Home,
    tar: Builder<BufWriter<GzEncoder<W>>>,
    /// The device and inode of the archive, which may lie in the home.
    own: (u64, u64),
    has_secrets: bool,
    packed: Packed,
}

fn header(kind: EntryType, mode: u32, modified: i64, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_mode(mode & 0o777);
    header.set_mtime(modified.max(0).unsigned_abs());
    header.set_size(size);
    header.set_uid(0);
    header.set_gid(0);
    header
}

impl<W: Write> Packer<'_, W> {
    fn add_text(&mut self, name: &Path, text: &str) -> Result<()> {
        let now = chrono::Utc::now().timestamp();
        let mut header = header(EntryType::Regular, 0o600, now, text.len() as u64);
        Ok(self.tar.append_data(&mut header, name, text.as_bytes())?)
    }

    fn note(&mut self, path: &Path, trouble: &str) {
        let name = text::one_line(&path.to_string_lossy());
        self.packed.troubles.push(format!("{}: {trouble}", text::shorten(&name, 200)));
    }

    fn add_folder(&mut self, dir: &Dir, path: &Path) -> Result<()> {
        let found = dir.try_clone()?.into_std_file().metadata()?;
        let mut header = header(EntryType::Directory, found.mode(), found.mtime(), 0);
        self.tar.append_data(&mut header, Path::new(HOME).join(path), io::empty())?;
        let database = self.home.state().join(DATABASE);
        if path == "state" && database.exists() {
            let scratch = Temporary::within(&self.home.state())?;
            let copy = scratch.0.join(DATABASE);
            store::snapshot(&database, &copy).context("cannot copy the database")?;
            self.add_file(File::open(copy)?, &path.join(DATABASE))?;
        }
        self.add_entries(dir, path)
    }

    fn add_entries(&mut self, dir: &Dir, folder: &Path) -> Result<()> {
        let names = dir.entries()?.map(|entry| Ok(entry?.file_name()));
        let mut names = names.collect::<io::Result<Vec<_>>>()?;
        // Git writes an object before the reference to it. Likewise, a fact reaches its page in
        // memory/ before it leaves MEMORY.md, which sorts first.
        names.sort_by(|a, b| (a == "objects", a).cmp(&(b == "objects", b)));
        for name in names {
            let path = folder.join(&name);
            if path == Path::new("state") || is_never_archived(&path) {
                continue;
            }
            self.packed.entries += 1;
            ensure!(self.packed.entries <= MAX_ENTRIES, "the home has over {MAX_ENTRIES} files");
            let Err(error) = self.add_entry(dir, name.as_ref(), &path) else { continue };
            match error.downcast_ref::<Unopened>().map(|unopened| unopened.0.kind()) {
                Some(ErrorKind::NotFound) => {}
                // A command can make any of its files unreadable, and must not stop every backup.
                Some(kind) if is_sandboxes(&path) => self.note(&path, &kind.to_string()),
                Some(_) => bail!("cannot read {}: {error}", self.home.join(path).display()),
                None => return Err(error),
            }
        }
        Ok(())
    }

    fn add_entry(&mut self, dir: &Dir, name: &Path, path: &Path) -> Result<()> {
        let kind = dir.symlink_metadata(name).map_err(Unopened)?.file_type();
        if path.iter().count() > MAX_DEPTH {
            self.note(path, &format!("it is over {MAX_DEPTH} folders deep"));
        } else if kind.is_symlink() && is_sandboxes(path) {
            let target = dir.read_link_contents(name).map_err(Unopened)?;
            let mut header = header(EntryType::Symlink, 0o777, 0, 0);
            let name = Path::new(HOME).join(path);
            // `append_link` tidies a target that fits in the header.
            match header.set_link_name_literal(target.as_os_str().as_encoded_bytes()) {
                Ok(()) => self.tar.append_data(&mut header, name, io::empty())?,
                Err(_) => self.tar.append_link(&mut header, name, target)?,
            }
        } else if kind.is_symlink() {
            self.note(path, "it is a link, which is not followed");
        } else if !self.has_secrets && path == "config.yaml" {
            self.add_settings(path)?;
        } else if !self.has_secrets && (is_credential(path) || self.is_git_login(path)) {
            let is_empty = dir.read_dir(name).is_ok_and(|mut entries| entries.next().is_none());
            self.packed.credentials.extend((!is_empty).then(|| path.display().to_string()));
        } else if kind.is_dir() {
            let inner = dir.open_dir(name).map_err(Unopened)?;
            inner.entries().map_err(Unopened)?;
            self.add_folder(&inner, path)?;
        } else if kind.is_file() {
            let file = dir.open_with(name, &without_waiting()).map_err(Unopened)?;
            self.add_file(file.into_std(), path)?;
        }
        Ok(())
    }

    /// The owner may have given the home's history a remote with a token in its URL.
    fn is_git_login(&self, path: &Path) -> bool {
        let has_login = |line: &str| line.contains("://") && line.contains('@');
        path == ".git/config"
            && read_text(&self.home.join(path), HELD_BYTES)
                .map_or(true, |text| text.lines().any(has_login))
    }

    fn add_settings(&mut self, path: &Path) -> Result<()> {
        let text = read_text(&self.home.config_file(), HELD_BYTES)?;
        let (text, lacking) = Document::without_credentials(&text)?;
        self.packed.credentials.extend(lacking.iter().map(|key| format!("config.yaml: {key}")));
        self.add_text(&Path::new(HOME).join(path), &text)
    }

    fn add_file(&mut self, mut file: File, path: &Path) -> Result<()> {
        let stamp = |found: &std::fs::Metadata| (found.len(), found.mtime(), found.mtime_nsec());
        let (mut found, mut held) = (file.metadata()?, Vec::new());
        if !found.is_file() || (found.dev(), found.ino()) == self.own {
            return Ok(());
        }
        for _ in 0..TRIES {
            found = file.metadata()?;
            held.clear();
            file.rewind()?;
            if found.len() <= HELD_BYTES {
                (&file).take(found.len()).read_to_end(&mut held)?;
            }
            if stamp(&found) == stamp(&file.metadata()?) {
                break;
            }
        }
        if found.len() > MAX_FILE_BYTES {
            ensure!(is_sandboxes(path), "{} is over the limit of 64 GiB", path.display());
            self.note(path, "it is over the limit of 64 GiB");
            return Ok(());
        }
        // One `truncate` makes such a file, and a restore would write it out in full.
        if is_sandboxes(path) && found.len() > HELD_BYTES.max(found.blocks() * 512 * 100) {
            self.note(path, "it is a sparse file, and nearly all holes");
            return Ok(());
        }
        // The header has promised a size, which a file that shrinks must still fill.
        let content = held.as_slice().chain(&file).chain(io::repeat(0)).take(found.len());
        let mut header = header(EntryType::Regular, found.mode(), found.mtime(), found.len());
        (self.tar.append_data(&mut header, Path::new(HOME).join(path), content))
            .with_context(|| format!("cannot copy {} into the archive", path.display()))?;
        if found.len() > HELD_BYTES && stamp(&found) != stamp(&file.metadata()?) {
            self.note(path, "it changed while it was read");
        }
        self.packed.bytes += found.len();
        Ok(())
    }
}

/// Nothing of the entry is in the archive yet, so the backup could go on without it.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Unopened(io::Error);
