//! `edit_instructions`.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;

use super::registry::register;
use super::{Context, Output, Tool};
use crate::gate::{Action, ActionKind, Describe, Permit, Tier};
use crate::text;

pub const EDIT_INSTRUCTIONS: &str = "instructions.edit";

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EditInstructions {
    file: File,
    /// Exact text that occurs once. Leave out to add at the end
    #[serde(default)]
    old: String,
    new: String,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
enum File {
    #[serde(rename = "SOUL.md")]
    Soul,
    #[serde(rename = "USER.md")]
    User,
    #[serde(rename = "MEMORY.md")]
    Memory,
    #[serde(rename = "HEARTBEAT.md")]
    Heartbeat,
}

register!(EditInstructions);

impl File {
    fn name(self) -> &'static str {
        ["SOUL.md", "USER.md", "MEMORY.md", "HEARTBEAT.md"][self as usize]
    }
}

impl Describe for EditInstructions {
    fn describe(&self) -> Action {
        let [old, new] = [&self.old, &self.new]
            .map(|text| text.lines().map(|line| format!("{line}\n")).collect::<String>());
        // Words that are replaced are gone from the prompt, and a guest's have no history.
        let tier = if old.is_empty() { Tier::Reversible } else { Tier::Destructive };
        let (kind, name) = (ActionKind { tier, ..Self::ACTIONS[0] }, self.file.name());
        let preview = format!("{name}\n{}", text::diff(&old, &new));
        Action {
            is_instruction: true,
            ..Action::new(kind, format!("Change my instructions in {name}"), preview.trim_end())
        }
    }
}

impl Tool for EditInstructions {
    const NAME: &str = "edit_instructions";
    const DESCRIPTION: &str = "Change your standing instructions: your persona (SOUL.md), what you \
        know of the owner (USER.md), correct or forget a memory (MEMORY.md), or the checklist that your \
        heartbeat reviews (HEARTBEAT.md).";
    const ACTIONS: &[ActionKind] =
        &[ActionKind { name: EDIT_INSTRUCTIONS, tier: Tier::Reversible }];

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let Self { file, old, new } = permit.spend();
        context
            .services
            .memory
            .change(format!("Edit {}", file.name()), move |memory| {
                memory.edit(file.name(), &old, &new)
            })
            .await?;
        Ok(Output::note(format!("Changed {}. It applies from the next message.", file.name())))
    }
}
