//! A change to one skill's files: checked, shown, and only then made.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cap_std::fs::{Dir, OpenOptions, OpenOptionsExt, PermissionsExt};

use super::manifest::{self, Manifest};
use super::{MAX_FILE_BYTES, Skills};
use crate::config::{decode_text, read_text};
use crate::text;

const MAX_FILES: usize = 50;
const LONGEST_PATH: usize = 200;

pub struct Revision {
    root: PathBuf,
    /// Within `skills/`.
    pub folder: String,
    /// SKILL.md is last, so that no skill is listed before its scripts are there.
    changes: Vec<Change>,
    /// The skill exists already.
    pub is_mending: bool,
}

struct Change {
    /// Within `skills/`.
    path: String,
    old: Option<String>,
    new: Option<String>,
}

pub(super) fn check_path(path: &str) -> Result<()> {
    let is_plain = |part: &str| {
        !part.is_empty()
            && !part.starts_with('.')
            && part.chars().all(|c| c.is_alphanumeric() || "-_. ".contains(c))
    };
    ensure!(
        path.len() <= LONGEST_PATH && path.split('/').all(is_plain),
        "{:?} is not a plain path within the skill, such as scripts/run.py",
        text::shorten(path, 80)
    );
    Ok(())
}

/// Through no link, so that neither a diff nor a write reaches another file.
pub(super) fn content_of(root: &Path, path: &str) -> Result<Option<String>> {
    for inner in Path::new(path).ancestors().filter(|inner| *inner != Path::new("")) {
        let Ok(found) = root.join(inner).symlink_metadata() else { continue };
        let is_last = inner == Path::new(path);
        ensure!(
            if is_last { found.is_file() } else { found.is_dir() },
            "skills/{} is not a plain {}",
            inner.display(),
            if is_last { "file" } else { "folder" }
        );
    }
    let file = root.join(path);
    file.exists().then(|| read_text(&file, MAX_FILE_BYTES)).transpose()
}

impl Skills {
    /// A file with no content is to be deleted.
    pub fn revise(&self, name: &str, files: BTreeMap<String, Option<String>>) -> Result<Revision> {
        ensure!((1..=MAX_FILES).contains(&files.len()), "give 1 to {MAX_FILES} files");
        let all = self.all();
        let existing = all.iter().find(|skill| skill.is_named(name));
        if existing.is_none() {
            manifest::check_name(name)?;
            let is_category = |folder: &str| folder.to_lowercase().starts_with(&format!("{name}/"));
            ensure!(
                !all.iter().any(|skill| is_category(&skill.folder)),
                "{name} is a folder of other skills"
            );
        }
        let (name, folder, main) = existing.map_or((name, name, manifest::FILE), |skill| {
            (
                &skill.name,
                &skill.folder,
                if skill.is_whole_folder() { &skill.file } else { manifest::FILE },
            )
        });
        let mut changes = BTreeMap::new();
        for (path, new) in files {
            check_path(&path)?;
            let is_main = path.eq_ignore_ascii_case(manifest::FILE);
            // What is written is what the diff shows.
            let new = new.and_then(|new| decode_text(new.as_bytes()));
            let size = new.as_ref().map_or(0, String::len);
            ensure!(size as u64 <= MAX_FILE_BYTES, "{path} is over the limit of 128 KiB");
            if is_main {
                let new = new.as_deref().context("only the owner can delete a skill")?;
                Manifest::of(new).and_then(|new| new.check(name)).context(manifest::FILE)?;
            }
            let path = format!("{folder}/{}", if is_main { main } else { &path });
            let change = Change { old: content_of(&self.root, &path)?, path, new };
            let twin = changes.insert((is_main, change.path.to_lowercase()), change);
            ensure!(twin.is_none(), "two of the files differ only in letter case");
        }
        let has_main = changes.keys().any(|(is_main, _)| *is_main);
        ensure!(has_main || existing.is_some(), "a new skill needs a {}", manifest::FILE);
        for (_, path) in changes.keys() {
            let is_beneath = |(_, other): &(bool, String)| other.starts_with(&format!("{path}/"));
            ensure!(!changes.keys().any(is_beneath), "{path} cannot be both a file and a folder");
        }
        let changes = changes.into_values().filter(|change| change.old != change.new).collect();
        Ok(Revision {
            root: self.root.clone(),
            folder: folder.into(),
            changes,
            is_mending: existing.is_some(),
        })
    }
}

impl Revision {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    /// Each file that it overwrites or deletes, named from the home, with its text.
    pub fn displaced(&self) -> impl Iterator<Item = (String, &str)> {
        self.changes
            .iter()
            .filter_map(|change| Some((format!("skills/{}", change.path), change.old.as_deref()?)))
    }

    pub fn diff(&self) -> String {
        let shown = |Change { path, old, new }: &Change| {
            let [before, after] = [old, new].map(|text| {
                text.iter()
                    .flat_map(|text| text.lines())
                    .map(|line| format!("{line}\n"))
                    .collect::<String>()
            });
            let fate = if new.is_none() { " (deleted)" } else { "" };
            format!("skills/{path}{fate}\n{}", text::diff(&before, &after))
        };
        self.changes.iter().rev().map(shown).collect::<Vec<_>>().join("\n").trim_end().into()
    }

    pub fn apply(&self) -> Result<()> {
        for Change { path, old, .. } in &self.changes {
            ensure!(
                content_of(&self.root, path)? == *old,
                "skills/{path} has changed meanwhile; read it again"
            );
        }
        let root = Dir::open_ambient_dir(&self.root, cap_std::ambient_authority())?;
        for Change { path, new, .. } in &self.changes {
            let done = match new {
                Some(content) => write(&root, Path::new(path), content),
                None => root.remove_file(path),
            };
            done.with_context(|| format!("cannot change skills/{path}"))?;
        }
        Ok(())
    }
}

/// A new file is readable by all, since commands may run as another user than Steward.
fn write(root: &Dir, path: &Path, content: &str) -> std::io::Result<()> {
    path.parent().map(|folder| root.create_dir_all(folder)).transpose()?;
    let temporary = path.with_file_name(text::temporary_name());
    let mode = root.metadata(path).map_or(0o644, |old| old.permissions().mode());
    let mode = if content.starts_with("#!") { mode | 0o111 } else { mode };
    let mut file =
        root.open_with(&temporary, OpenOptions::new().write(true).create_new(true).mode(mode))?;
    let written = file.write_all(content.as_bytes()).and_then(|()| file.sync_data());
    written
        .and_then(|()| root.rename(&temporary, root, path))
        .inspect_err(|_| drop(root.remove_file(&temporary)))
}
