//! Keeps the head and tail of long output for the model, and all of it in a file.

use std::fs::File;
use std::io::Write;

use anyhow::Result;

use crate::folders::{Entry, Folders, SandboxPath};
use crate::text;

const HEAD_BYTES: usize = 10 * 1024;
const TAIL_BYTES: usize = 6 * 1024;
const FOLDER: &str = "/workspace/.steward";
const FILE_PREFIX: &str = "output-";
const FILES_KEPT: usize = 50;

pub struct LongOutput<'a> {
    folders: &'a Folders,
    /// All of it while it is short. After that, its head and its latest bytes.
    kept: Vec<u8>,
    total: usize,
    is_kept_whole: bool,
    whole: Option<Result<(SandboxPath, File)>>,
}

impl<'a> LongOutput<'a> {
    pub fn new(folders: &'a Folders) -> Self {
        Self { folders, kept: Vec::new(), total: 0, is_kept_whole: false, whole: None }
    }

    pub fn kept_whole(self, is_kept_whole: bool) -> Self {
        Self { is_kept_whole, ..self }
    }

    pub fn push(&mut self, bytes: &[u8]) {
        self.total += bytes.len();
        self.kept.extend_from_slice(bytes);
        if self.is_kept_whole || self.total <= HEAD_BYTES + TAIL_BYTES {
            return;
        }
        let unsaved = if self.whole.is_none() { &self.kept } else { bytes };
        let whole = self.whole.get_or_insert_with(|| new_file(self.folders));
        if let Ok((_, file)) = whole
            && let Err(error) = file.write_all(unsaved)
        {
            *whole = Err(error.into());
        }
        self.kept.drain(HEAD_BYTES..self.kept.len() - TAIL_BYTES);
    }

    /// The text to show, and a note on where the rest is.
    pub fn finish(self) -> (String, Option<String>) {
        let Some(whole) = self.whole else {
            return (String::from_utf8_lossy(&self.kept).into(), None);
        };
        let [head, tail] =
            [&self.kept[..HEAD_BYTES], &self.kept[HEAD_BYTES..]].map(String::from_utf8_lossy);
        // A character that a cut has split decodes as a replacement, which is dropped.
        let head = text::head(head.trim_end_matches(char::REPLACEMENT_CHARACTER), HEAD_BYTES);
        let tail = text::tail(tail.trim_start_matches(char::REPLACEMENT_CHARACTER), TAIL_BYTES);
        let left_out = self.total - head.len() - tail.len();
        let note = match whole {
            Ok((path, _)) => {
                format!("The middle is left out. All {} bytes are in {path}", self.total)
            }
            Err(error) => format!("The middle is left out, and could not be saved: {error:#}"),
        };
        (format!("{head}\n[… {left_out} bytes left out …]\n{tail}"), Some(note))
    }
}

/// For a text that is read from its start: its first part, and a note on how to read on.
pub fn first_part(whole: &str, folders: &Folders) -> (String, Option<String>) {
    let start = text::head(whole, HEAD_BYTES + TAIL_BYTES);
    if start.len() == whole.len() {
        return (whole.into(), None);
    }
    let start =
        start.rfind('\n').filter(|end| *end > HEAD_BYTES).map_or(start, |end| &start[..=end]);
    let saved = new_file(folders)
        .and_then(|(path, mut file)| Ok(file.write_all(whole.as_bytes()).map(|()| path)?));
    let note = match saved {
        Ok(path) => format!(
            "This is the first part of {} bytes. Go on with read_file, path {path} and offset {}.",
            whole.len(),
            start.matches('\n').count() + 1
        ),
        Err(error) => format!("The rest is left out, and could not be saved: {error:#}"),
    };
    (start.into(), Some(note))
}

fn new_file(folders: &Folders) -> Result<(SandboxPath, File)> {
    let path = |text: String| SandboxPath::try_from(text).map_err(anyhow::Error::msg);
    if let Ok(Entry::Folder(folder)) = folders.open(&path(FOLDER.into())?) {
        let names =
            folder.entries()?.flatten().filter_map(|entry| entry.file_name().into_string().ok());
        let mut names: Vec<_> = names.filter(|name| name.starts_with(FILE_PREFIX)).collect();
        names.sort();
        for old in names.iter().rev().skip(FILES_KEPT - 1) {
            let _ = folder.remove_file(old);
        }
    }
    let now = chrono::Utc::now().format("%Y%m%d-%H%M%S");
    let path = path(format!("{FOLDER}/{FILE_PREFIX}{now}-{}.txt", text::random_id(3)))?;
    let file = folders.create(&path)?;
    Ok((path, file))
}
