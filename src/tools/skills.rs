//! `read_skill` and `save_skill`.

use std::collections::BTreeMap;

use anyhow::{Context as _, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::registry::register;
use super::{Context, Output, Services, Tool};
use crate::gate::{Action, ActionKind, Describe, Permit, Tier};
use crate::skills::{Skills, is_instructions};
use crate::store::Outcome;

pub const READ_SKILL: ActionKind = ActionKind { name: "skill.read", tier: Tier::ReadOnly };
pub const SAVE_SKILL: &str = "skill.save";

fn skills(services: &Services) -> Result<&Skills> {
    services.skills.as_deref().context("Not run: there are no skills here")
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadSkill {
    name: String,
    /// One that it refers to
    file: Option<String>,
}

register!(ReadSkill);

impl Describe for ReadSkill {
    fn describe(&self) -> Action {
        Action::new(READ_SKILL, "Read a skill", &self.name)
    }
}

impl Tool for ReadSkill {
    const NAME: &str = "read_skill";
    const DESCRIPTION: &str = "Load a skill's instructions.";
    const ACTIONS: &[ActionKind] = &[READ_SKILL];
    const IS_CORE: bool = true;

    /// Instructions come with no fence: the owner has written or seen them, or `save_skill` wrote them.
    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let Self { name, file } = permit.spend();
        let file = file.unwrap_or_default();
        let is_followed = file.is_empty() || is_instructions(&file);
        let text =
            context.blocking(move |services| skills(services)?.instructions(&name, &file)).await?;
        Ok(if is_followed {
            Output::note(text)
        } else {
            Output::default().with_outside("file", text)
        })
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SaveSkill {
    /// Small letters, digits and hyphens
    name: String,
    /// The whole text of each file by its path, such as scripts/run.py; null deletes one, and others stay. SKILL.md has YAML front matter with name and description (what it does, and when to use it), then the instructions
    files: BTreeMap<String, Option<String>>,
}

register!(SaveSkill);

/// Harmless in itself: the change goes through the gate once its diff is known.
impl Describe for SaveSkill {
    fn describe(&self) -> Action {
        Action::new(READ_SKILL, "Check a change to a skill", &self.name)
    }
}

impl Tool for SaveSkill {
    const NAME: &str = "save_skill";
    const DESCRIPTION: &str = "Create or mend a skill: instructions and scripts for a job, kept for later \
        conversations. Test scripts in /workspace first; they then run from /skills/NAME.";
    const ACTIONS: &[ActionKind] = &[ActionKind { name: SAVE_SKILL, tier: Tier::Reversible }];
    const IS_FOR_CODE: bool = false;

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let (Self { name, files }, memory) = (permit.spend(), &context.services.memory);
        context.record(Outcome::Done).await?;
        files.values().flatten().try_for_each(|content| memory.refuse_secrets(content))?;
        let revision =
            context.blocking(move |services| skills(services)?.revise(&name, files)).await?;
        if revision.is_empty() {
            return Ok(Output::note("The skill has exactly this already."));
        }
        let (folder, (verb, tier)) = (
            revision.folder.clone(),
            if revision.is_mending {
                ("Change", Tier::Destructive)
            } else {
                ("Save", Tier::Reversible)
            },
        );
        let mut preview = revision.diff();
        for (path, old) in revision.displaced() {
            // The diff would carry the key into the chat.
            ensure!(
                memory.refuse_secrets(old).is_ok(),
                "{path} holds a key or token; the owner must first move that to `steward secret set`"
            );
            if !memory.keeps_history_of(&path) {
                preview.insert_str(
                    0,
                    &format!("This may be for good: the history does not keep {path}.\n"),
                );
            }
        }
        let title = format!("{verb} the skill {folder}");
        let action = Action::new(ActionKind { tier, ..Self::ACTIONS[0] }, &title, preview);
        context.authorize(Action { is_instruction: true, ..action }).await?.spend();
        memory.change(title, move |_| revision.apply()).await?;
        Ok(Output::note(format!("Saved in /skills/{folder}.")))
    }
}
