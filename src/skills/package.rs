//! All the files of one skill, held in memory from the owner's look at them until they are installed.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cap_std::fs::{Dir, PermissionsExt};

use super::manifest::{self, Manifest};
use super::{MAX_FILE_BYTES, Plugin, Record, plugin};
use crate::config::decode_text;
use crate::folders::without_waiting;
use crate::text;

const MAX_ENTRIES: usize = 2000;
const MAX_BYTES: u64 = 20 << 20;
const MAX_DEPTH: usize = 12;
/// How far, and through how many entries, a repository is searched for skills.
const SEARCH_DEPTH: usize = 5;
const SEARCHED_ENTRIES: usize = 50_000;
const FILES_NAMED: usize = 40;

#[derive(Default)]
pub struct Package {
    /// By path, with whether it is executable.
    pub(super) files: BTreeMap<String, (Vec<u8>, bool)>,
    /// Hidden files, links and the like.
    pub left_out: Vec<String>,
}

fn beneath(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { format!("{folder}/{name}") }
}

/// Only these of a skill's files reach the model with no fence.
pub fn is_instructions(path: &str) -> bool {
    path.to_lowercase().ends_with(".md")
}

fn readable(content: &[u8]) -> String {
    encoding_rs::UTF_8.decode(content).0.replace("\r\n", "\n").replace('\r', "\n")
}

impl Package {
    /// The folders in `top` that are skills. An empty one stands for `top` itself.
    pub fn find_in(top: &Dir) -> Result<Vec<String>> {
        let (mut found, mut pending, mut seen) = (Vec::new(), vec![(String::new(), 0)], 0);
        while let Some((folder, depth)) = pending.pop() {
            let (mut inner, mut is_skill) = (Vec::new(), false);
            for entry in top.read_dir(Path::new(".").join(&folder))? {
                seen += 1;
                ensure!(
                    seen <= SEARCHED_ENTRIES,
                    "it has over {SEARCHED_ENTRIES} files; name the skill's own folder"
                );
                let (name, kind) =
                    entry.and_then(|entry| Ok((entry.file_name(), entry.file_type()?)))?;
                let Some(name) =
                    name.to_str().filter(|name| ![".git", "node_modules"].contains(name))
                else {
                    continue;
                };
                is_skill |= kind.is_file() && name.eq_ignore_ascii_case(manifest::FILE);
                inner.extend(
                    (kind.is_dir() && depth < SEARCH_DEPTH)
                        .then(|| (beneath(&folder, name), depth + 1)),
                );
            }
            if is_skill { found.push(folder) } else { pending.extend(inner) }
        }
        found.sort();
        Ok(found)
    }

    /// Without hidden files, and through no link.
    pub fn read(top: &Dir) -> Result<Self> {
        let (mut package, mut pending) = (Self::default(), vec![(String::new(), 0)]);
        let (mut entries, mut room) = (0, MAX_BYTES);
        while let Some((folder, depth)) = pending.pop() {
            ensure!(depth <= MAX_DEPTH, "it has folders more than {MAX_DEPTH} deep");
            let before = entries;
            for entry in top.read_dir(Path::new(".").join(&folder))? {
                let entry = entry?;
                let (name, kind) =
                    (entry.file_name().to_string_lossy().into_owned(), entry.file_type()?);
                entries += 1;
                ensure!(entries <= MAX_ENTRIES, "it has over {MAX_ENTRIES} files and folders");
                let path = beneath(&folder, &name);
                if name.starts_with('.') {
                    package.left_out.push(path);
                } else if kind.is_dir() {
                    pending.push((path, depth + 1));
                } else if kind.is_file() {
                    let (file, mut content) = (entry.open_with(&without_waiting())?, Vec::new());
                    let is_program = file.metadata()?.permissions().mode() & 0o100 != 0;
                    file.take(room + 1).read_to_end(&mut content)?;
                    room = room
                        .checked_sub(content.len() as u64)
                        .context("its files are over 20 MiB together")?;
                    package.files.insert(path, (content, is_program));
                } else {
                    package.left_out.push(path);
                }
            }
            package
                .left_out
                .extend((entries == before).then(|| format!("{folder} (empty, or a submodule)")));
        }
        package.left_out.sort();
        Ok(package)
    }

    fn text_of(&self, name: &str) -> Result<Option<String>> {
        let Some((_, (content, _))) =
            self.files.iter().find(|(path, _)| path.eq_ignore_ascii_case(name))
        else {
            return Ok(None);
        };
        let twins = self.files.keys().filter(|path| path.eq_ignore_ascii_case(name)).count();
        ensure!(twins == 1, "it has {name} twice, in different letter case");
        ensure!(content.len() as u64 <= MAX_FILE_BYTES, "its {name} is over the limit of 128 KiB");
        decode_text(content).with_context(|| format!("its {name} is not UTF-8 text")).map(Some)
    }

    pub fn instructions(&self) -> Result<String> {
        self.text_of(manifest::FILE)?.context("it has no SKILL.md")
    }

    pub fn description(&self) -> Result<String> {
        Manifest::of(&self.instructions()?)
            .and_then(|found| found.description())
            .context(manifest::FILE)
    }

    /// The one in its front matter, if that is of use.
    pub fn own_name(&self) -> Option<String> {
        let name = Manifest::of(&self.instructions().ok()?).ok()?.field("name")?;
        Some(name.trim().trim_matches(['"', '\'']).to_owned())
            .filter(|name| manifest::check_name(name).is_ok())
    }

    pub fn plugin(&self) -> Result<Option<Plugin>> {
        self.text_of(plugin::FILE)?.map(Plugin::parse).transpose()
    }

    pub fn paths(&self) -> impl Iterator<Item = &String> {
        self.files.keys()
    }

    /// Each with its path.
    pub fn texts(&self) -> impl Iterator<Item = (&String, &str)> {
        self.files.iter().filter_map(|(path, (bytes, _))| Some((path, str::from_utf8(bytes).ok()?)))
    }

    pub fn digest(&self) -> String {
        let mut digest = blake3::Hasher::new();
        for (path, (content, is_program)) in &self.files {
            digest
                .update(format!("{path}\0{is_program}{}\0", content.len()).as_bytes())
                .update(content);
        }
        digest.finalize().to_string()
    }

    /// For the owner: where it is from, what it asks for, and all that it tells the model.
    pub fn shown(&self, record: &Record) -> Result<String> {
        let commit = record
            .commit
            .as_ref()
            .map(|commit| format!(", at commit {commit}"))
            .unwrap_or_default();
        let parts = [
            record.source.as_ref().map(|source| format!("From {source}{commit}")),
            self.plugin()?.map(|plugin| plugin.terms(record)),
            Some(format!("Files: {}", Self::named(self.paths()))),
            (!self.left_out.is_empty()).then(|| {
                format!("Left out, as hidden or no plain files: {}", Self::named(&self.left_out))
            }),
        ];
        let mut followed: Vec<_> =
            self.files.iter().filter(|(path, _)| is_instructions(path)).collect();
        followed.sort_by_key(|(path, _)| !path.eq_ignore_ascii_case(manifest::FILE));
        // With a bar before each line, none can pass for Steward's own.
        let quoted = followed.into_iter().map(|(path, (content, _))| {
            let lines: String =
                readable(content).trim().lines().map(|line| format!("\n| {line}")).collect();
            format!("{}, which the model follows:{lines}", text::one_line(path))
        });
        Ok(parts.into_iter().flatten().chain(quoted).collect::<Vec<_>>().join("\n\n"))
    }

    pub fn named<'a>(paths: impl IntoIterator<Item = &'a String>) -> String {
        text::list(
            &paths.into_iter().map(|path| text::one_line(path)).collect::<Vec<_>>(),
            FILES_NAMED,
            ", ",
        )
    }

    pub fn diff_from(&self, old: &Self) -> String {
        let paths: std::collections::BTreeSet<_> = self.paths().chain(old.paths()).collect();
        let shown = |path: &String| {
            let [before, after] = [old, self].map(|package| package.files.get(path));
            let [was, is] =
                [before, after].map(|file| file.map_or(&[][..], |(content, _)| content));
            let (path, fate) =
                (text::one_line(path), if after.is_none() { " (deleted)" } else { "" });
            (before != after).then(|| {
                match [was, is]
                    .iter()
                    .any(|content| content.iter().take(1000).any(|byte| *byte == 0))
                {
                    true => format!("{path}{fate} is no text, and differs\n"),
                    false => format!("{path}{fate}\n{}", text::diff(&readable(was), &readable(is))),
                }
            })
        };
        paths.into_iter().filter_map(shown).collect::<Vec<_>>().join("\n")
    }

    /// A copy with only these files, in `folder`. It takes the place of any other there.
    pub fn snapshot(&self, folder: &Path) -> Result<PathBuf> {
        static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let (_alone, place) = (crate::lock(&ONE_AT_A_TIME), folder.join(self.digest()));
        if !place.exists() {
            let _ = std::fs::remove_dir_all(folder);
            let new = folder.join(text::temporary_name());
            self.write_to(&new)?;
            std::fs::rename(new, &place)?;
        }
        Ok(place)
    }

    pub fn at(folder: &Path) -> Result<Self> {
        Self::read(&Dir::open_ambient_dir(folder, cap_std::ambient_authority())?)
    }

    /// Readable by all, since commands may run as another user than Steward.
    pub(super) fn write_to(&self, folder: &Path) -> Result<()> {
        for (path, (content, is_program)) in &self.files {
            let file = folder.join(path);
            file.parent().map(std::fs::create_dir_all).transpose()?;
            let mode = if *is_program { 0o755 } else { 0o644 };
            let mut file =
                std::fs::File::options().write(true).create_new(true).mode(mode).open(file)?;
            file.write_all(content).and_then(|()| file.sync_data())?;
        }
        Ok(())
    }
}
