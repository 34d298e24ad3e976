//! `find_tools` and `use_tool`: the way to every tool that the prompt does not list.

use std::collections::HashSet;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::registry::{self, register};
use super::{Context, Output, Tool};
use crate::gate::{Action, ActionKind, Describe, Permit, Tier};
use crate::skills::{Skill, Skills};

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
    const DESCRIPTION: &str = "Search all tools and skills, also those not listed here.";
    const ACTIONS: &[ActionKind] = &[ActionKind { name: "tools.find", tier: Tier::ReadOnly }];
    const IS_CORE: bool = true;

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let wanted: HashSet<_> = stems(&permit.spend().query).take(MAX_QUERY_WORDS).collect();
        let hits = |text: &str| {
            stems(text).filter(|stem| wanted.contains(stem)).collect::<HashSet<_>>().len()
        };
        let score = |name: &str, description: &str| 3 * hits(name) + hits(description);
        let tools = registry::all()
            .into_iter()
            .filter(|tool| ![Self::NAME, UseTool::NAME].contains(&tool.name))
            .map(|tool| (tool.spec)())
            .map(|spec| (score(spec.name, spec.description), serde_json::to_string(&spec)));
        let skills =
            context.blocking(|services| Ok(services.skills.as_deref().map(Skills::loaded))).await?;
        let skills = skills.into_iter().flatten().map(|Skill { name, description, .. }| {
            let shown =
                json!({"skill": name, "description": *description, "load_with": "read_skill"});
            (score(&name, &description), serde_json::to_string(&shown))
        });
        let mut scored: Vec<_> = tools.chain(skills).filter(|(score, _)| *score > 0).collect();
        scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        if scored.is_empty() {
            return Ok(Output::note("No tool matches."));
        }
        let found = scored.into_iter().take(MAX_FOUND).map(|(_, shown)| shown);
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
