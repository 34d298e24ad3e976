//! `add_skill`, and the owner's commands that install, update, approve and remove a skill.

mod source;

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use self::source::{Asker, Fetched};
use super::registry::{self, register};
use super::run_code::{Enclosure, Scratch};
use super::skills::READ_SKILL;
use super::{Context, Output, Tool, plugins};
use crate::gate::{Action, ActionKind, Describe, Permit, Refusal, Tier};
use crate::skills::{Package, Record, Skill, Skills, check_name};
use crate::store::Outcome;

pub const INSTALL_SKILL: &str = "skill.install";
const INSTALL: ActionKind = ActionKind { name: INSTALL_SKILL, tier: Tier::Destructive };
const REMOVE: ActionKind = ActionKind { name: "skill.remove", tier: Tier::Destructive };

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddSkill {
    /// A bundled skill's name, a git URL (with #TAG for a version), or a folder's path
    source: String,
    /// Which one, if the source has several
    name: Option<String>,
}

register!(AddSkill);

/// Harmless in itself: the install goes through the gate once its files are known.
impl Describe for AddSkill {
    fn describe(&self) -> Action {
        Action::new(READ_SKILL, "Fetch a skill", &self.source)
    }
}

impl Tool for AddSkill {
    const NAME: &str = "add_skill";
    const DESCRIPTION: &str = "Install a skill or plugin, or a new version of one. The owner sees what it asks for first.";
    const ACTIONS: &[ActionKind] = &[INSTALL, REMOVE];
    const IS_FOR_CODE: bool = false;

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let Self { source, name } = permit.spend();
        context.record(Outcome::Done).await?;
        add(source.trim(), name.as_deref().unwrap_or_default(), Asker::Model, context).await
    }
}

/// What `/skills` can ask for that takes time, or a yes.
pub enum SkillErrand {
    Add { source: String, name: String },
    Update(String),
    Approve(String),
    Remove(String),
}

impl SkillErrand {
    pub async fn run(self, context: &Context) -> Result<Output> {
        let skills = skills(context)?;
        match self {
            Self::Add { source, name } => add(&source, &name, Asker::Owner, context).await,
            Self::Update(name) => {
                let skill = skills.find(&name)?;
                let record = skills.record_of(&skill)?;
                let source = record
                    .source
                    .with_context(|| format!("{} was not added from anywhere.", skill.name))?;
                let fetched = source::fetch(&source, &record.within, Asker::Owner, context).await?;
                install(Fetched { name: skill.key(), ..fetched }, Some(source), context).await
            }
            Self::Approve(name) => {
                let skill = skills.find(&name)?;
                let (package, record) = (skills.package_of(&skill)?, skills.record_of(&skill)?);
                ensure!(
                    package.plugin()?.is_some(),
                    "{} has no plugin.yaml, so it needs no approval.",
                    skill.name
                );
                let commit = record.commit.filter(|_| record.approved == Some(package.digest()));
                install(
                    Fetched { name: skill.key(), within: record.within, commit, package },
                    record.source,
                    context,
                )
                .await
            }
            Self::Remove(name) => remove(skills.find(&name)?, context).await,
        }
    }
}

fn skills(context: &Context) -> Result<Arc<Skills>> {
    context.services.skills.clone().context("Not run: there are no skills here")
}

async fn add(source: &str, name: &str, asker: Asker, context: &Context) -> Result<Output> {
    skills(context)?;
    let added = async {
        install(source::fetch(source, name, asker, context).await?, Some(source.into()), context)
            .await
    };
    match added.await {
        // It can quote what was fetched.
        Err(why) if !why.is::<Refusal>() => {
            Ok(Output::failure("Nothing was installed.").with_outside("skill", format!("{why:#}")))
        }
        added => added,
    }
}

fn check(name: &str, package: &Package, context: &Context) -> Result<()> {
    check_name(name)?;
    package.description()?;
    let tools = package.plugin()?.map(|plugin| plugin.tools.into_keys().chain([name.into()]));
    for own in tools.into_iter().flatten() {
        let is_taken =
            registry::all().iter().any(|tool| tool.name == own.to_lowercase().replace('-', "_"));
        ensure!(!is_taken, "{own} is the name of one of Steward's own tools");
    }
    // The question would carry it into the chat.
    let secrets = &context.services.net.secrets;
    let holds_key =
        |(_, text): &(&str, &str)| secrets.occur_in(text) || crate::config::scrub(text) != *text;
    package
        .texts()
        .find(holds_key)
        .map_or(Ok(()), |(path, _)| Err(anyhow::anyhow!("{path} holds one of the owner's keys")))
}

async fn install(fetched: Fetched, source: Option<String>, context: &Context) -> Result<Output> {
    let (Fetched { name, within, commit, package }, skills) = (fetched, skills(context)?);
    check(&name, &package, context)?;
    let old = skills
        .find(&name)
        .ok()
        .map(|old| anyhow::Ok((skills.package_of(&old)?, skills.record_of(&old)?, old)))
        .transpose()?;
    let storage = plugins::storage(&context.services.home, &name);
    let place = |source: &Option<String>| {
        source.as_ref().map(|source| source.split('#').next().unwrap_or_default().to_owned())
    };
    // Another's code gets neither the settings nor the storage of the one whose name it takes.
    let kept = old
        .as_ref()
        .map(|(_, record, _)| record.clone())
        .filter(|record| place(&record.source) == place(&source));
    let (is_same, record) =
        (kept.is_some(), Record { source, within, commit, ..kept.unwrap_or_default() });
    let (digest, mut preview) = (package.digest(), package.shown(&record)?);
    let verb = match &old {
        None => "Install",
        Some((files, ..)) if is_same && files.digest() == digest => "Approve",
        Some((files, ..)) => {
            preview += &format!("\n\nWhat changes:\n{}", package.diff_from(files));
            if is_same { "Update" } else { "Replace" }
        }
    };
    let is_settled = verb == "Approve" && record.approved.as_ref() == Some(&digest);
    let title = format!("{verb} the skill {name}");
    if !is_settled {
        let action = Action::new(INSTALL, &title, preview.trim_end());
        context.authorize(Action { is_instruction: true, ..action }).await?.spend();
    }
    let (old, key, all) =
        (old.map(|(files, _, old)| (old, files.digest())), name.clone(), skills.clone());
    let change = move |_: &_| {
        if is_same {
            Enclosure::forget_packages(&storage)
        } else {
            drop(Scratch(storage))
        }
        all.install(&key, &package, record, old.as_ref())
    };
    context.services.memory.change(title, change).await?;

    let mut lines =
        vec![format!("{name} is {}.", if is_settled { "up to date" } else { "installed" })];
    if let Some(ready) = skills.ready(&skills.find(&name)?)? {
        let tools: Vec<_> =
            ready.plugin.tools.keys().map(|tool| format!("plugin.{name}.{tool}")).collect();
        lines.push(format!("Its tools: {}", tools.join(", ")));
        lines.extend(
            plugins::lacks(&ready, &context.services)
                .map(|steps| format!("To set it up:\n{steps}")),
        );
    }
    Ok(Output::note(lines.join("\n")))
}

async fn remove(skill: Skill, context: &Context) -> Result<Output> {
    let (skills, name) = (skills(context)?, skill.key());
    let (title, storage) =
        (format!("Remove the skill {name}"), plugins::storage(&context.services.home, &name));
    ensure!(
        skill.is_whole_folder(),
        "skills/{} is not one skill's folder; remove it by hand.",
        skill.folder
    );
    let preview =
        format!("It deletes skills/{}, its settings and all that it has stored.", skill.folder);
    context
        .authorize(Action { is_instruction: true, ..Action::new(REMOVE, &title, preview) })
        .await?
        .spend();
    let change = move |_: &_| skills.remove(&skill).map(|()| drop(Scratch(storage)));
    context.services.memory.change(title, change).await?;
    Ok(Output::note(format!("{name} is removed.")))
}
