//! What the owner has decided about each skill: where it is from, what they approved, and its settings.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::{Package, Plugin, Skill, Skills, plugin};
use crate::config::{FolderGrant, read_text, write_private};
use crate::folders::Folders;
use crate::{lock, text};

const MAX_RECORDS_BYTES: u64 = 16 << 20;
const LONGEST_VALUE: usize = 2000;
/// In `skills/`, while one takes the place of another. The second is followed by the old one's folder.
const INCOMING: &str = ".steward-incoming";
const DISPLACED: &str = ".steward-displaced-";

/// Its JSON is stored data.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// As `/skills add` takes it.
    pub source: Option<String>,
    /// Its folder there.
    pub within: String,
    pub commit: Option<String>,
    /// The digest of the files that the owner said yes to.
    pub approved: Option<String>,
    pub settings: BTreeMap<String, String>,
    pub folders: FolderGrant,
    pub is_off: bool,
}

/// A plugin that is just as the owner approved it.
pub struct Ready {
    pub name: String,
    pub package: Package,
    pub plugin: Plugin,
    pub record: Record,
}

impl Skills {
    /// By each skill's name in small letters.
    pub(super) fn records(&self) -> Result<BTreeMap<String, Record>> {
        let json = read_text(&self.records_file, MAX_RECORDS_BYTES)?;
        serde_json::from_str(if json.is_empty() { "{}" } else { &json }).map_err(|_| {
            anyhow!(
                "{} is damaged; delete it, and approve each plugin again",
                self.records_file.display()
            )
        })
    }

    pub fn record_of(&self, skill: &Skill) -> Result<Record> {
        Ok(self.records()?.remove(&skill.key()).unwrap_or_default())
    }

    fn edit_records(
        &self,
        edit: impl FnOnce(&mut BTreeMap<String, Record>) -> Result<()>,
    ) -> Result<()> {
        let _alone = lock(&self.editing_records);
        let mut records = self.records()?;
        edit(&mut records)?;
        write_private(&self.records_file, &serde_json::to_vec_pretty(&records)?)
    }

    pub(super) fn is_plugin(&self, skill: &Skill) -> bool {
        let mut files = self.root.join(&skill.folder).read_dir().into_iter().flatten().flatten();
        files.any(|file| file.file_name().eq_ignore_ascii_case(plugin::FILE))
    }

    pub fn package_of(&self, skill: &Skill) -> Result<Package> {
        let path = self.root.join(&skill.folder);
        ensure!(path.symlink_metadata()?.is_dir(), "skills/{} is not a plain folder", skill.folder);
        Package::at(&path)
    }

    /// `None` if it is no plugin, or not loaded. The error says why its tools cannot be used.
    pub fn ready(&self, skill: &Skill) -> Result<Option<Ready>> {
        if skill.fault.is_some() || !self.is_plugin(skill) {
            return Ok(None);
        }
        let (name, record, package) =
            (skill.key(), self.record_of(skill)?, self.package_of(skill)?);
        let Some(plugin) = package.plugin()? else { return Ok(None) };
        let state = if record.approved.is_some() {
            "its files have changed since it was approved"
        } else {
            "it is not approved"
        };
        ensure!(record.approved == Some(package.digest()), "{state}; /skills approve {name}");
        Ok(Some(Ready { name, package, plugin, record }))
    }

    pub fn plugins(&self) -> Vec<Ready> {
        let records = self.records().unwrap_or_default();
        let is_approved = |skill: &Skill| {
            records.get(&skill.key()).is_some_and(|record| record.approved.is_some())
        };
        let all = if records.is_empty() { Vec::new() } else { self.all() };
        all.into_iter().filter(is_approved).filter_map(|skill| self.ready(&skill).ok()?).collect()
    }

    pub fn switch(&self, name: &str, is_off: bool) -> Result<()> {
        let key = self.find(name)?.key();
        self.edit_records(|records| {
            records.entry(key).or_default().is_off = is_off;
            Ok(())
        })
    }

    /// An empty value brings the default back.
    pub fn configure(
        &self,
        name: &str,
        key: &str,
        value: &str,
        folders: &Folders,
    ) -> Result<String> {
        let skill = self.find(name)?;
        let plugin = self
            .package_of(&skill)?
            .plugin()?
            .with_context(|| format!("{} is no plugin, so it has no settings.", skill.name))?;
        ensure!(value.len() <= LONGEST_VALUE, "A setting can be {LONGEST_VALUE} bytes long.");
        let key = key.to_uppercase();
        self.edit_records(|records| {
            let record = records.entry(skill.key()).or_default();
            if key == "FOLDERS" {
                record.folders = value.split([',', ' ']).collect();
                return folders.check_grant(&record.folders.0);
            }
            let known: Vec<_> = plugin.settings.keys().cloned().chain(["folders".into()]).collect();
            ensure!(
                plugin.settings.contains_key(&key),
                "Its settings are {}.",
                text::list(&known, 20, ", ")
            );
            record.settings.insert(key, value.into());
            record.settings.retain(|_, value| !value.is_empty());
            plugin.hosts_with(&plugin.values(record)).map(drop)
        })?;
        Ok(plugin.terms(&self.record_of(&skill)?))
    }

    pub fn check_room_for(&self, name: &str) -> Result<()> {
        ensure!(
            self.root.join(name).symlink_metadata().is_err(),
            "skills/{name} is there already, and is no skill"
        );
        Ok(())
    }

    /// Finishes or takes back an install that was cut short.
    pub fn tidy(&self) {
        let _ = std::fs::remove_dir_all(self.root.join(INCOMING));
        for entry in self.root.read_dir().into_iter().flatten().flatten() {
            let Some(folder) = entry
                .file_name()
                .to_str()
                .and_then(|name| Some(name.strip_prefix(DISPLACED)?.replace('\\', "/")))
            else {
                continue;
            };
            let place = self.root.join(folder);
            let _ = if place.exists() {
                std::fs::remove_dir_all(entry.path())
            } else {
                std::fs::rename(entry.path(), place)
            };
        }
    }

    /// `old` is the skill whose place it takes, with the digest of the files that the owner saw go.
    pub fn install(
        &self,
        name: &str,
        package: &Package,
        record: Record,
        old: Option<&(Skill, String)>,
    ) -> Result<()> {
        let (digest, folder) = (package.digest(), old.map_or(name, |(old, _)| &old.folder));
        match old {
            Some((old, seen)) => ensure!(
                self.package_of(old)?.digest() == *seen,
                "skills/{folder} has changed meanwhile"
            ),
            None => self.check_room_for(name)?,
        }
        if old.is_none_or(|(_, seen)| *seen != digest) {
            let [place, new, displaced] =
                [folder, INCOMING, &format!("{DISPLACED}{}", folder.replace('/', "\\"))]
                    .map(|name| self.root.join(name));
            let swap = || {
                package.write_to(&new)?;
                old.map(|_| std::fs::rename(&place, displaced)).transpose()?;
                anyhow::Ok(std::fs::rename(&new, &place)?)
            };
            let swapped = swap();
            self.tidy();
            swapped?;
        }
        self.edit_records(|records| {
            records.insert(name.into(), Record { approved: Some(digest), ..record });
            Ok(())
        })
    }

    /// Adds a skill as if it had been copied there by hand: a plugin in it is not approved.
    pub fn adopt(&self, name: &str, package: &Package, is_off: bool) -> Result<()> {
        self.tidy();
        self.check_room_for(name)?;
        self.edit_records(|records| {
            records.insert(name.into(), Record { is_off, ..Record::default() });
            Ok(())
        })?;
        package.write_to(&self.root.join(INCOMING))?;
        Ok(std::fs::rename(self.root.join(INCOMING), self.root.join(name))?)
    }

    pub fn remove(&self, skill: &Skill) -> Result<()> {
        std::fs::remove_dir_all(self.root.join(&skill.folder))
            .with_context(|| format!("cannot remove skills/{}", skill.folder))?;
        self.edit_records(|records| {
            records.remove(&skill.key());
            Ok(())
        })
    }
}
