//! All the files of one skill, held in memory from the owner's look at them until they are installed.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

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
    /// Links and the like.
    left_out: Vec<String>,
}

fn beneath(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.into() } else { format!("{folder}/{name}") }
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
            for entry in top.read_dir(Path::new(".").join(&folder))? {
                let entry = entry?;
                let (name, kind) =
                    (entry.file_name().to_string_lossy().into_owned(), entry.file_type()?);
                if name.starts_with('.') {
                    continue;
                }
                entries += 1;
                ensure!(entries <= MAX_ENTRIES, "it has over {MAX_ENTRIES} files and folders");
                let path = beneath(&folder, &name);
                if kind.is_dir() {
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

    pub fn texts(&self) -> impl Iterator<Item = (&str, &str)> {
        self.files
            .iter()
            .filter_map(|(path, (content, _))| Some((&**path, str::from_utf8(content).ok()?)))
    }

    pub fn digest(&self) -> String {
        let mut digest = blake3::Hasher::new();
        for (path, (content, _)) in &self.files {
            digest.update(format!("{path}\0{}\0", content.len()).as_bytes()).update(content);
        }
        digest.finalize().to_string()
    }

    /// For the owner: where it is from, what it asks for, and what it tells the model.
    pub fn shown(&self, record: &Record) -> Result<String> {
        let commit = record
            .commit
            .as_ref()
            .map(|commit| format!(", at commit {commit}"))
            .unwrap_or_default();
        let names = |paths: Vec<&String>| {
            text::list(
                &paths.into_iter().map(|path| text::one_line(path)).collect::<Vec<_>>(),
                FILES_NAMED,
                ", ",
            )
        };
        let parts = [
            record.source.as_ref().map(|source| format!("From {source}{commit}")),
            self.plugin()?.map(|plugin| plugin.terms(record)),
            Some(format!("Files: {}", names(self.files.keys().collect()))),
            (!self.left_out.is_empty()).then(|| {
                format!("Left out, as no plain files: {}", names(self.left_out.iter().collect()))
            }),
            Some(format!("SKILL.md, which the model follows:\n{}", self.instructions()?.trim())),
        ];
        Ok(parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
    }

    pub fn diff_from(&self, old: &Self) -> String {
        let paths: std::collections::BTreeSet<_> =
            self.files.keys().chain(old.files.keys()).collect();
        let shown = |path: &String| {
            let [before, after] =
                [old, self].map(|package| package.files.get(path).map(|(content, _)| &content[..]));
            let texts = [before, after].map(|content| decode_text(content.unwrap_or_default()));
            let fate = if after.is_none() { " (deleted)" } else { "" };
            (before != after).then(|| match texts {
                [Some(before), Some(after)] => {
                    format!("{path}{fate}\n{}", text::diff(&before, &after))
                }
                _ => format!("{path}{fate} is no text, and differs\n"),
            })
        };
        paths.into_iter().filter_map(shown).collect::<Vec<_>>().join("\n")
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
