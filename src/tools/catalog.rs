//! `find_tools` and `use_tool`: the way to every tool that the prompt does not list.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::registry::{self, register};
use super::{Context, Output, Tool};
use crate::gate::{Action, ActionKind, Describe, Permit, Tier};

const MAX_FOUND: usize = 3;
const MAX_QUERY_WORDS: usize = 50;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindTools {
    /// What you need to do, in plain words
    query: String,
}

register!(FindTools);

impl Describe for FindTools {
    fn describe(&self) -> Action {
        Action::new(Self::ACTIONS[0], "Look for a tool", &self.query)
    }
}

impl Tool for FindTools {
    const NAME: &str = "find_tools";
    const DESCRIPTION: &str = "Search all tools, also those not listed here.";
    const ACTIONS: &[ActionKind] = &[ActionKind { name: "tools.find", tier: Tier::ReadOnly }];
    const IS_CORE: bool = true;

    async fn run(permit: Permit<Self>, _: &Context) -> Result<Output> {
        let wanted: Vec<_> = stems(&permit.spend().query).take(MAX_QUERY_WORDS).collect();
        let hits =
            |text: &str| wanted.iter().filter(|stem| stems(text).any(|own| own == **stem)).count();
        let others = registry::all()
            .into_iter()
            .filter(|tool| ![Self::NAME, UseTool::NAME].contains(&tool.name));
        let mut scored: Vec<_> = others
            .map(|tool| (tool.spec)())
            .map(|spec| (3 * hits(spec.name) + hits(spec.description), spec))
            .collect();
        scored.retain(|(score, _)| *score > 0);
        scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        if scored.is_empty() {
            return Ok(Output::note("No tool matches."));
        }
        let found = scored.iter().take(MAX_FOUND).map(|(_, spec)| serde_json::to_string(spec));
        Ok(Output::note(found.collect::<Result<Vec<_>, _>>()?.join("\n")))
    }
}

fn stems(text: &str) -> impl Iterator<Item = String> {
    let words = text.split(|c: char| !c.is_alphanumeric()).map(str::to_lowercase);
    let telling = words
        .filter(|word| word.len() > 2 && !["the", "and", "for", "with"].contains(&word.as_str()));
    telling.map(|word| word.trim_end_matches('s').to_owned())
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct UseTool {
    name: String,
    #[serde(default)]
    arguments: Map<String, Value>,
}

register!(UseTool);

/// Harmless in itself: the tool that it names goes through the gate in its turn.
impl Describe for UseTool {
    fn describe(&self) -> Action {
        Action::new(Self::ACTIONS[0], format!("Use the tool {}", self.name), &self.name)
    }
}

impl Tool for UseTool {
    const NAME: &str = "use_tool";
    const DESCRIPTION: &str = "Call a tool that find_tools returned.";
    const ACTIONS: &[ActionKind] = &[ActionKind { name: "tools.use", tier: Tier::ReadOnly }];
    const IS_CORE: bool = true;

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let Self { name, arguments } = permit.spend();
        ensure!(name != Self::NAME, "Not run: use_tool cannot call itself");
        context.record(crate::store::Outcome::Done).await?;
        registry::call_with(&name, Value::Object(arguments), context).await
    }
}
