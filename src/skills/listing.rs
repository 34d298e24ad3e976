//! The lists of skills that the model and the owner see.

use anyhow::Result;
use serde_json::{Value, json};

use super::{OFF, Package, Skill, Skills};
use crate::text;

const PROMPT_BUDGET: usize = 1400;
/// Descriptions get shorter until all of them fit.
const DESCRIPTION_BYTES: [usize; 4] = [300, 180, 120, 70];
const SAVING: &str = "# Skills\nfind_tools has some ready-made ones, such as weather. After a long job that worked and may recur, offer to keep it with the tool save_skill.";

/// A skill as `find_tools` shows it.
pub struct Offered {
    pub name: String,
    pub description: String,
    pub needs_install: bool,
}

pub fn for_prompt(skills: &[Skill]) -> String {
    if skills.is_empty() {
        return SAVING.into();
    }
    let fits = |lines: &mut dyn Iterator<Item = String>| {
        let mut size = 0;
        let is_within = |line: &String| {
            size += line.len();
            size <= PROMPT_BUDGET
        };
        lines.take_while(is_within).collect::<Vec<_>>()
    };
    let described = DESCRIPTION_BYTES.into_iter().map(|most| {
        let line = |skill: &Skill| {
            format!("\n- {}: {}", skill.name, text::shorten(&skill.description, most))
        };
        fits(&mut skills.iter().map(line))
    });
    let list = match described.into_iter().find(|lines| lines.len() == skills.len()) {
        Some(lines) => lines.concat(),
        None => {
            let names = fits(&mut skills.iter().map(|skill| format!(" {},", skill.name)));
            format!("{} and others that find_tools finds; {} in all.", names.concat(), skills.len())
        }
    };
    format!("{SAVING} Before a job that one of these covers, load it with read_skill:{list}")
}

impl Skills {
    /// Those that come with Steward, and whose name no other skill has.
    fn bundled_beside(all: &[Skill]) -> Vec<Offered> {
        let offer = |name: &str| {
            let package =
                Package::bundled(name).filter(|_| !all.iter().any(|skill| skill.is_named(name)))?;
            Some(Offered {
                name: name.into(),
                description: package.description().ok()?,
                needs_install: package.plugin().ok()?.is_some(),
            })
        };
        Package::bundled_names().filter_map(offer).collect()
    }

    pub fn offered(&self) -> Vec<Offered> {
        let all = self.all();
        let loaded = all.iter().filter(|skill| skill.fault.is_none());
        let loaded = loaded.map(|skill| Offered {
            name: skill.name.clone(),
            description: skill.description.to_string(),
            needs_install: false,
        });
        loaded.chain(Self::bundled_beside(&all)).collect()
    }

    pub fn for_owner(&self) -> String {
        let all = self.all();
        let (broken, loaded): (Vec<_>, Vec<_>) =
            all.iter().partition(|skill| skill.fault.is_some());
        let line = |skill: &Skill| {
            let about = format!("{}: {}", skill.name, text::shorten(&skill.description, 100));
            match (skill.fault.as_deref(), self.ready(skill)) {
                (Some(OFF), _) => format!("Off: {}", skill.name),
                (Some(fault), _) => format!("Not loaded: skills/{}: {fault}", skill.folder),
                (None, Ok(None)) => about,
                (None, Ok(Some(ready))) => {
                    format!("{about} [{}]", text::count(ready.plugin.tools.len(), "tool"))
                }
                (None, Err(why)) => format!("{about} [no tools: {why:#}]"),
            }
        };
        let mut lines: Vec<_> = broken.into_iter().chain(loaded).map(line).collect();
        lines.extend(all.is_empty().then(|| {
            "You have no skills yet. Describe a job and ask me to keep it as one, or add one: /skills add GIT-URL".into()
        }));
        let bundled: Vec<_> =
            Self::bundled_beside(&all).into_iter().map(|offered| offered.name).collect();
        lines.extend((!bundled.is_empty()).then(|| {
            format!("\nThese come with me; /skills add NAME installs one: {}", bundled.join(", "))
        }));
        lines.join("\n")
    }

    /// Where one is from and what it asks for, and then its instructions.
    pub fn details(&self, name: &str) -> Result<String> {
        let (package, record) = match (self.find(name), Package::bundled(name)) {
            (Err(_), Some(bundled)) => (bundled, <_>::default()),
            (found, _) => {
                let skill = found?;
                let record = self.record_of(&skill)?;
                if record.source.is_none() && !self.is_plugin(&skill) {
                    return self.instructions(name, "");
                }
                (self.package_of(&skill)?, record)
            }
        };
        package.shown(&record)
    }

    pub fn as_json(&self) -> Vec<Value> {
        let records = self.records().unwrap_or_default();
        let entry = |skill: &Skill| {
            let (record, ready) =
                (records.get(&skill.key()).cloned().unwrap_or_default(), self.ready(skill));
            let tools: Vec<_> =
                ready.iter().flatten().flat_map(|ready| ready.plugin.tools.keys()).collect();
            json!({
                "name": skill.name, "folder": skill.folder, "description": *skill.description, "fault": skill.fault,
                "source": record.source, "commit": record.commit, "tools": tools,
                "plugin_fault": ready.as_ref().err().map(|why| format!("{why:#}")),
            })
        };
        self.all().iter().map(entry).collect()
    }
}
