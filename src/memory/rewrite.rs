//! Changes a file that the owner may be saving at this very moment.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{CWD, RenameFlags, renameat_with};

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

/// Makes in `other` the change that leads from `from` to `to`, by lines. A new line goes after the
/// one that it follows in `to`, or else to the end.
pub fn carry_over(from: &str, to: &str, other: &str) -> String {
    if other == from {
        return to.into();
    }
    let [before, after, present] =
        [from, to, other].map(|text| text.lines().collect::<HashSet<_>>());
    let (mut following, mut anchor) = (std::collections::HashMap::<_, Vec<_>>::new(), None);
    for line in to.lines().filter(|line| !line.trim().is_empty()) {
        if present.contains(line) {
            anchor = Some(line);
        } else if !before.contains(line) {
            following.entry(anchor).or_default().push(line);
        }
    }
    let mut lines =
        if anchor.is_some() { following.remove(&None).unwrap_or_default() } else { Vec::new() };
    for line in other
        .lines()
        .filter(|line| line.trim().is_empty() || after.contains(line) || !before.contains(line))
    {
        lines.push(line);
        lines.extend(following.remove(&Some(line)).unwrap_or_default());
    }
    lines.extend(following.into_values().flatten());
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
