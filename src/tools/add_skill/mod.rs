//! `add_skill`, and the owner's commands that install, update, approve and remove a skill.

mod proposal;
mod source;

use std::sync::Arc;

use anyhow::{Context as _, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use self::proposal::{Proposal, loss_of};
use self::source::{Asker, Fetched};
use super::registry::register;
use super::run_code::Scratch;
use super::skills::READ_SKILL;
use super::{Context, Output, Tool, plugins};
use crate::gate::{Action, ActionKind, Describe, Permit, Refusal, Tier};
use crate::skills::{Skill, Skills};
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

async fn install(fetched: Fetched, source: Option<String>, context: &Context) -> Result<Output> {
    let (name, skills) = (fetched.name.clone(), skills(context)?);
    let proposal = context
        .blocking({
            let skills = skills.clone();
            move |services| Proposal::new(fetched, source, &skills, services)
        })
        .await?;
    let (title, is_settled) = (proposal.title.clone(), proposal.is_settled);
    if !is_settled {
        let action = Action::new(INSTALL, &title, &proposal.preview);
        context
            .authorize(Action { is_instruction: true, remark: proposal.warning.clone(), ..action })
            .await?
            .spend();
    }
    let (all, home) = (skills.clone(), context.services.home.clone());
    context.services.memory.change(title, move |_| proposal.carry_out(&all, &home)).await?;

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
    let remark = match skills.package_of(&skill) {
        Ok(files) => loss_of(&skill, &files, &context.services),
        Err(_) => Some("This may be for good.".into()),
    };
    let preview =
        format!("It deletes skills/{}, its settings and all that it has stored.", skill.folder);
    context
        .authorize(Action { is_instruction: true, remark, ..Action::new(REMOVE, &title, preview) })
        .await?
        .spend();
    let change = move |_: &_| skills.remove(&skill).map(|()| drop(Scratch(storage)));
    context.services.memory.change(title, change).await?;
    Ok(Output::note(format!("{name} is removed.")))
}
