//! What installing a skill would do, from the question about it to the deed.

use anyhow::{Context, Result, ensure};

use super::source::Fetched;
use crate::config::Home;
use crate::skills::{Package, Record, Skill, Skills, check_name};
use crate::tools::run_code::{Enclosure, Scratch};
use crate::tools::{Services, plugins, registry};

pub struct Proposal {
    name: String,
    package: Package,
    record: Record,
    /// The skill whose place it takes, and the digest of its files.
    old: Option<(Skill, String)>,
    /// It is from the same place as that one, and so keeps its settings and storage.
    is_heir: bool,
    /// It is there and approved already.
    pub is_settled: bool,
    pub title: String,
    pub preview: String,
    pub warning: Option<String>,
}

/// Without its version, and however it is spelled.
fn place(source: &Option<String>) -> Option<&str> {
    let address = source.as_ref()?.split('#').next()?;
    Some(address.trim_end_matches('/').trim_end_matches(".git"))
}

/// What of a skill's folder could not be brought back.
pub fn loss_of(skill: &Skill, files: &Package, services: &Services) -> Option<String> {
    let is_lost = |path: &&String| {
        !services.memory.keeps_history_of(&format!("skills/{}/{path}", skill.folder))
    };
    let lost: Vec<_> = files.left_out.iter().chain(files.paths().filter(is_lost)).collect();
    (!lost.is_empty()).then(|| {
        format!(
            "These go for good, since the history does not keep them: {}.",
            Package::named(lost)
        )
    })
}

fn check(name: &str, package: &Package) -> Result<()> {
    check_name(name).with_context(|| format!("{name:?} needs another name"))?;
    package.description()?;
    let names = package.plugin()?.map(|plugin| plugin.tools.into_keys().chain([name.into()]));
    for own in names.into_iter().flatten() {
        let is_taken =
            registry::all().iter().any(|tool| tool.name == own.to_lowercase().replace('-', "_"));
        ensure!(!is_taken, "{own} is the name of one of Steward's own tools");
    }
    Ok(())
}

impl Proposal {
    pub fn new(
        fetched: Fetched,
        source: Option<String>,
        skills: &Skills,
        services: &Services,
    ) -> Result<Self> {
        let Fetched { name, within, commit, package } = fetched;
        check(&name, &package)?;
        let old = match skills.find(&name) {
            Ok(old) => Some((skills.package_of(&old)?, skills.record_of(&old)?, old)),
            Err(_) => skills.check_room_for(&name).map(|()| None)?,
        };
        let kept = old
            .as_ref()
            .map(|(_, record, _)| record.clone())
            .filter(|record| place(&record.source) == place(&source));
        let (is_heir, record) =
            (kept.is_some(), Record { source, within, commit, ..kept.unwrap_or_default() });
        let (digest, mut warnings) = (package.digest(), Vec::new());
        let is_settled = record.approved.as_ref() == Some(&digest)
            && old.as_ref().is_some_and(|(files, ..)| files.digest() == digest);
        let (verb, diff) = match &old {
            None => ("Install", None),
            Some((files, ..)) if is_heir && files.digest() == digest => {
                let approved = record
                    .approved
                    .as_ref()
                    .map(|digest| plugins::approved_files(&services.home, &name).join(digest));
                warnings.extend(approved.as_ref().map(|_| {
                    "It has been changed here since you approved it. It gets the storage, settings and folders that it had then.".into()
                }));
                (
                    "Approve",
                    approved
                        .and_then(|folder| Package::at(&folder).ok())
                        .map(|before| package.diff_from(&before)),
                )
            }
            Some((files, before, skill)) => {
                let from = before
                    .source
                    .as_ref()
                    .map(|source| format!(" from {source}"))
                    .unwrap_or_default();
                warnings.extend((!is_heir).then(|| format!("It takes the place of another skill{from}, whose settings and storage are deleted.")));
                warnings
                    .extend(loss_of(skill, files, services).filter(|_| files.digest() != digest));
                (if is_heir { "Update" } else { "Replace" }, Some(package.diff_from(files)))
            }
        };
        let diff = diff
            .filter(|diff| !diff.is_empty())
            .map(|diff| format!("\n\nWhat changes:\n{}", diff.trim_end()));
        Ok(Self {
            title: format!("{verb} the skill {name}"),
            preview: services
                .net
                .secrets
                .masked(&(package.shown(&record)? + &diff.unwrap_or_default())),
            warning: Some(warnings.join("\n")).filter(|warning| !warning.is_empty()),
            old: old.map(|(files, _, skill)| (skill, files.digest())),
            name,
            package,
            record,
            is_heir,
            is_settled,
        })
    }

    pub fn carry_out(self, skills: &Skills, home: &Home) -> Result<()> {
        let Self { name, package, record, old, is_heir, .. } = self;
        skills.install(&name, &package, record, old.as_ref())?;
        match is_heir {
            true => Enclosure::forget_packages(&plugins::storage(home, &name)),
            false => drop(Scratch(plugins::storage(home, &name))),
        }
        package
            .plugin()?
            .map(|_| package.snapshot(&plugins::approved_files(home, &name)))
            .transpose()
            .map(drop)
    }
}
