//! Finds the skills in the home. They are looked for anew each time, and read only when they change.

mod bundled;
mod installed;
mod listing;
mod manifest;
mod package;
mod plugin;
mod revision;

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, anyhow, ensure};

pub use self::installed::{Ready, Record};
pub use self::listing::{Offered, for_prompt};
pub use self::manifest::{Manifest, check_name};
pub use self::package::{Package, is_instructions};
pub use self::plugin::{Plugin, PluginTool, is_requirement};
use crate::config::{Home, read_text};
use crate::search::COARSEST_CLOCK;
use crate::{lock, text};

const MAX_FOLDERS: usize = 5000;
/// A skill can be within two categories.
const MAX_DEPTH: usize = 3;
const MAX_FILE_BYTES: u64 = 128 * 1024;
/// What the skills of OpenClaw, Claude and Hermes call it.
const OWN_FOLDER: [&str; 3] = ["{baseDir}", "${CLAUDE_SKILL_DIR}", "${HERMES_SKILL_DIR}"];
const OFF: &str = "it is switched off";
const LINK: &str = "it is a link, which the sandbox cannot follow; copy it here";

#[derive(Clone, Debug)]
pub struct Skill {
    /// Its folder's.
    pub name: String,
    /// Within `skills/`.
    pub folder: String,
    pub description: Arc<str>,
    /// Why it is not loaded.
    pub fault: Option<String>,
    /// SKILL.md, in the letter case that it has.
    file: String,
}

type Stamp = (u64, u64, i64, i64);

pub struct Skills {
    root: PathBuf,
    records_file: PathBuf,
    editing_records: Mutex<()>,
    descriptions: Mutex<HashMap<Stamp, Arc<str>>>,
}

/// One look through the folders.
struct Scan<'a> {
    root: &'a Path,
    known: &'a HashMap<Stamp, Arc<str>>,
    seen: HashMap<Stamp, Arc<str>>,
    found: Vec<Skill>,
    folders: usize,
}

impl Skill {
    fn at(folder: &str, file: &str, description: Result<Arc<str>>) -> Self {
        Self {
            name: folder.rsplit('/').next().unwrap_or(folder).into(),
            folder: folder.into(),
            fault: description.as_ref().err().map(|why| format!("{why:#}")),
            description: description.unwrap_or_default(),
            file: file.into(),
        }
    }

    /// Not a link, a loose file or a category, which are listed only to say what is wrong with them.
    pub fn is_whole_folder(&self) -> bool {
        !self.file.is_empty()
    }

    pub fn key(&self) -> String {
        self.name.to_lowercase()
    }

    fn is_named(&self, name: &str) -> bool {
        self.key() == name.trim().to_lowercase()
    }
}

impl Scan<'_> {
    fn beneath(&mut self, folder: &str, depth: usize) {
        let entries = match self.root.join(folder).read_dir() {
            Ok(entries) => entries.flatten(),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return,
            Err(error) => return self.refuse(folder, anyhow!(error).context("it cannot be read")),
        };
        let mut entries: Vec<_> = entries
            .filter_map(|entry| {
                Some((entry.file_name().into_string().ok()?, entry.file_type().ok()?))
            })
            .filter(|(name, _)| !name.starts_with('.') && name != "node_modules")
            .collect();
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let main = entries.iter().find(|(name, _)| name.eq_ignore_ascii_case(manifest::FILE));
        match main {
            Some((file, _)) if depth == 0 => {
                self.refuse(file, anyhow!("it needs a folder of its own"))
            }
            Some((file, _)) if self.take(folder, file) => return,
            _ => {}
        }
        if depth == MAX_DEPTH {
            let has_skill = |name| self.root.join(folder).join(name).join(manifest::FILE).exists();
            if entries.iter().any(|(name, _)| has_skill(name)) {
                self.refuse(folder, anyhow!("its skills are more than {MAX_DEPTH} folders deep"));
            }
            return;
        }
        let (before, has_entries) = (self.found.len(), !entries.is_empty());
        for (name, kind) in entries {
            let inner = format!("{folder}{}{name}", if depth == 0 { "" } else { "/" });
            self.folders += usize::from(!kind.is_file());
            if self.folders > MAX_FOLDERS {
                break;
            } else if kind.is_symlink() {
                self.refuse(&inner, anyhow!(LINK));
            } else if kind.is_dir() && !self.take(&inner, manifest::FILE) {
                self.beneath(&inner, depth + 1);
            }
        }
        if depth == 1 && has_entries && self.found.len() == before {
            self.refuse(folder, anyhow!("it has no {}", manifest::FILE));
        }
    }

    fn refuse(&mut self, folder: &str, why: anyhow::Error) {
        self.found.push(Skill::at(folder, "", Err(why)));
    }

    /// Whether there is such a file.
    fn take(&mut self, folder: &str, file: &str) -> bool {
        let path = self.root.join(folder).join(file);
        let Ok(found) = path.symlink_metadata() else { return false };
        let description = self.description_in(&path, &found).with_context(|| file.to_owned());
        self.found.push(Skill::at(folder, file, description));
        true
    }

    fn description_in(&mut self, path: &Path, found: &Metadata) -> Result<Arc<str>> {
        // Its target could be in a folder that commands can write to.
        ensure!(!found.is_symlink(), LINK);
        ensure!(found.is_file(), "it is not a file");
        let stamp = (found.ino(), found.len(), found.ctime(), found.ctime_nsec());
        let description = match self.known.get(&stamp) {
            Some(known) => known.clone(),
            None => Manifest::of(&read_text(path, MAX_FILE_BYTES)?)?.description()?.into(),
        };
        if chrono::Utc::now().timestamp().abs_diff(found.ctime()) > COARSEST_CLOCK.as_secs() {
            self.seen.insert(stamp, description.clone());
        }
        Ok(description)
    }
}

impl Skills {
    pub fn new(home: &Home) -> Self {
        let (editing_records, descriptions) = <_>::default();
        Self {
            root: home.join("skills"),
            records_file: home.state().join("skills.json"),
            editing_records,
            descriptions,
        }
    }

    /// By name, with those that cannot be loaded.
    pub fn all(&self) -> Vec<Skill> {
        let mut known = lock(&self.descriptions);
        let mut scan = Scan {
            root: &self.root,
            known: &known,
            seen: <_>::default(),
            found: Vec::new(),
            folders: 0,
        };
        scan.beneath("", 0);
        if scan.folders > MAX_FOLDERS {
            scan.refuse("the rest", anyhow!("skills/ is over its limit of {MAX_FOLDERS} folders"));
        }
        let Scan { seen, mut found, .. } = scan;
        *known = seen;
        found.sort_by_cached_key(|skill| (skill.key(), skill.fault.is_some(), skill.folder.len()));
        for same in found.chunk_by_mut(|a, b| a.is_named(&b.name)) {
            let [first, others @ ..] = same else { continue };
            for other in others {
                other.fault.get_or_insert(format!("skills/{} has the same name", first.folder));
            }
        }
        match self.records() {
            Ok(records) => {
                let is_off = |skill: &&mut Skill| {
                    records.get(&skill.key()).is_some_and(|record| record.is_off)
                };
                found.iter_mut().filter(is_off).for_each(|skill| skill.fault = Some(OFF.into()));
            }
            // Any of them may have been switched off.
            Err(why) => found.iter_mut().for_each(|skill| skill.fault = Some(format!("{why:#}"))),
        }
        found
    }

    pub fn find(&self, name: &str) -> Result<Skill> {
        let all = self.all();
        all.iter().find(|skill| skill.is_named(name)).cloned().with_context(|| {
            let meant = text::nearest(name, all.iter().map(|skill| &*skill.name));
            let hint = meant.map(|meant| format!(" Try {meant}.")).unwrap_or_default();
            format!("There is no skill {:?}.{hint}", text::shorten(name, 64))
        })
    }

    pub fn loaded(&self) -> Vec<Skill> {
        self.all().into_iter().filter(|skill| skill.fault.is_none()).collect()
    }

    /// A skill's instructions, or another of its files, and where the sandbox has them.
    pub fn instructions(&self, name: &str, file: &str) -> Result<String> {
        let skill = match (self.find(name), Package::bundled(name)) {
            (Err(_), Some(bundled)) => {
                ensure!(
                    bundled.plugin()?.is_none(),
                    "It comes with Steward, and is not installed yet. Use add_skill, with its name as source."
                );
                return Ok(Manifest::of(&bundled.instructions()?)?.body.into());
            }
            (found, _) => found?,
        };
        if let Some(fault) = &skill.fault {
            anyhow::bail!("The skill in /skills/{} is not loaded: {fault}", skill.folder);
        }
        let place = format!("/skills/{}", skill.folder);
        let content = if file.is_empty() {
            let content =
                read_text(&self.root.join(&skill.folder).join(&skill.file), MAX_FILE_BYTES)?;
            let body = Manifest::of(&content)?.body;
            format!(
                "Its files are in {place}, read-only. Load any further instructions with `file`.\n\n{body}"
            )
        } else {
            let file = file.trim_start_matches(&format!("{place}/")).trim_start_matches("./");
            revision::check_path(file)?;
            revision::content_of(&self.root, &format!("{}/{file}", skill.folder))?
                .with_context(|| format!("{place} has no file {file}"))?
        };
        Ok(OWN_FOLDER.iter().fold(content, |content, name| content.replace(name, &place)))
    }
}
