//! Changes a file that the owner may be saving at this very moment.

use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline};

use super::MAX_FILE_BYTES;
use crate::config::decode_text;
use crate::text::temporary_name;

/// For a program that opened the old file just before it was replaced, to finish writing.
const SETTLING: Duration = Duration::from_millis(30);
const MAX_ROUNDS: u32 = 100;
const BOM: &[u8] = b"\xef\xbb\xbf";

/// `edit` gets text with plain line ends, and the file keeps its own. What someone else saves
/// meanwhile is merged with the result.
pub fn rewrite(path: &Path, edit: impl Fn(&str) -> Result<String>) -> Result<()> {
    let path = &path.canonicalize().unwrap_or(path.into());
    let rewrite = || {
        // What the file should have had, and what was written instead.
        let mut clash: Option<(String, String)> = None;
        for _ in 0..MAX_ROUNDS {
            let mut file = open(path)?;
            let bytes = read(&mut file)?;
            let current = text_of(&bytes)?;
            let new = match clash.take() {
                Some((wanted, written)) => carry_over(&written, &current, &wanted),
                None => edit(&current)?,
            };
            ensure!(new.len() as u64 <= MAX_FILE_BYTES, "it would be over the limit of 16 MiB");
            if new == current {
                return Ok(());
            }
            let styled = in_style_of(&bytes, &new);
            if let Some(more) = styled.strip_prefix(&bytes[..]) {
                let mut end = File::options().append(true).open(path)?;
                return Ok(end.write_all(more).and_then(|()| end.sync_data())?);
            }
            let displaced = swap(path, file, &styled)?;
            if displaced == bytes {
                return Ok(());
            }
            let displaced = decode_text(&displaced)
                .unwrap_or_else(|| String::from_utf8_lossy(&displaced).into());
            clash = Some((carry_over(&current, &new, &displaced), new));
        }
        bail!("it keeps changing")
    };
    rewrite().with_context(|| format!("cannot change {}", path.display()))
}

fn open(path: &Path) -> Result<File> {
    path.parent().map(fs::create_dir_all).transpose()?;
    Ok(File::options().read(true).append(true).create(true).mode(0o600).open(path)?)
}

fn read(file: &mut File) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "it is over the limit of 16 MiB");
    Ok(bytes)
}

fn text_of(bytes: &[u8]) -> Result<String> {
    decode_text(bytes).context("it is not UTF-8 text; save it again as UTF-8")
}

fn in_style_of(old: &[u8], text: &str) -> Vec<u8> {
    let newline = if old.contains(&b'\r') { "\r\n" } else { "\n" };
    [if old.starts_with(BOM) { BOM } else { &[] }, text.replace('\n', newline).as_bytes()].concat()
}

/// Returns what the file held in the end, which is `opened` unless an editor has replaced that.
fn swap(path: &Path, mut opened: File, content: &[u8]) -> Result<Vec<u8>> {
    let temporary = path.with_file_name(temporary_name());
    let mut swap = || {
        let mut new = File::options().write(true).create_new(true).mode(0o600).open(&temporary)?;
        new.set_permissions(opened.metadata()?.permissions())?;
        new.write_all(content).and_then(|()| new.sync_data())?;
        match renameat_with(CWD, &temporary, CWD, path, RenameFlags::EXCHANGE) {
            Ok(()) => opened = File::open(&temporary)?,
            // Shared folders cannot exchange files, which leaves a moment unguarded.
            Err(_) => {
                opened = File::open(path)?;
                fs::rename(&temporary, path)?;
            }
        }
        std::thread::sleep(SETTLING);
        read(&mut opened)
    };
    let displaced = swap();
    let _ = fs::remove_file(&temporary);
    displaced
}

/// Which of the old lines a new text lacks, and the lines that it has before each of them.
fn changes<'a>(old: &[&str], new: &'a [&'a str]) -> (Vec<bool>, Vec<&'a [&'a str]>) {
    let (mut is_removed, mut added) = (vec![false; old.len()], vec![&new[..0]; old.len() + 1]);
    let (mut at, deadline) = (0, Instant::now() + Duration::from_secs(2));
    for step in capture_diff_slices_deadline(Algorithm::Myers, old, new, Some(deadline)) {
        let (kind, gone, come) = step.as_tag_tuple();
        if kind != DiffTag::Equal {
            is_removed[at..at + gone.len()].fill(true);
            added[at] = if come.is_empty() { added[at] } else { &new[come] };
        }
        at += gone.len();
    }
    (is_removed, added)
}

/// Makes in `other` the change that leads from `from` to `to`. A line that either side has removed
/// goes, and where both have added lines, both stay.
pub fn carry_over(from: &str, to: &str, other: &str) -> String {
    if other == from {
        return to.into();
    }
    let [from, to, other] = [from, to, other].map(|text| text.lines().collect::<Vec<_>>());
    let ((we_removed, ours), (they_removed, theirs)) =
        (changes(&from, &to), changes(&from, &other));
    let mut lines = Vec::<&str>::new();
    for (at, (ours, theirs)) in ours.into_iter().zip(theirs).enumerate() {
        lines.extend(theirs);
        if !ours.is_empty() && !theirs.windows(ours.len()).any(|block| block == ours) {
            lines.extend(ours);
        }
        lines.extend(from.get(at).filter(|_| !we_removed[at] && !they_removed[at]));
    }
    lines.iter().map(|line| format!("{line}\n")).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_is_carried_over_beside_later_ones() {
        assert_eq!(carry_over("a\nb\nc\n", "a\nB\nc\n", "x\na\nb\nc\nd\n"), "x\na\nB\nc\nd\n");
        assert_eq!(carry_over("a\n", "", "a\nb\n"), "b\n");
        assert_eq!(carry_over("", "a\n", "b\n"), "b\na\n");
        assert_eq!(carry_over("f\nx\n", "f\nx\ng\nx\n", "top\nf\nx\n"), "top\nf\nx\ng\nx\n");
        assert_eq!(carry_over("a\n", "a\nb\n", "a\nb\nc\n"), "a\nb\nc\n");
    }

    #[test]
    fn a_save_between_the_reading_and_the_writing_is_kept_however_it_is_made() {
        let folder = tempfile::tempdir().unwrap();
        let (path, beside) = (folder.path().join("a.md"), folder.path().join("b"));
        let saves: [&dyn Fn(); 3] = [
            &|| fs::write(&path, "one\r\ntwo\r\nby hand\r\n").unwrap(),
            &|| {
                File::options().append(true).open(&path).unwrap().write_all(b"by hand\r\n").unwrap()
            },
            &|| {
                fs::write(&beside, "one\r\ntwo\r\nby hand\r\n")
                    .and_then(|()| fs::rename(&beside, &path))
                    .unwrap()
            },
        ];
        for save in saves {
            fs::write(&path, "one\r\ntwo\r\n").unwrap();
            let once = std::sync::Once::new();
            let edit = |text: &str| {
                once.call_once(save);
                Ok(text.replace("one", "1"))
            };
            rewrite(&path, edit).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), "1\r\ntwo\r\nby hand\r\n");
        }
    }
}
