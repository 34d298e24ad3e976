//! `find_tools` and `use_tool`: the way to every tool that the prompt does not list.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::ranking::{Entry, rank};
use super::registry::{self, register};
use super::{Context, Output, Services, Tool, mcp, plugins};
use crate::gate::{Action, ActionKind, Describe, MCP, Permit, Tier};
use crate::skills::Offered;

const SHOWN_IN_FULL: usize = 3;
const NAMED_AFTER_THOSE: usize = 17;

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
    const ACTIONS: &[ActionKind] =
        &[ActionKind { name: "tools.find", tier: Tier::ReadOnly }, mcp::LIST];
    const IS_CORE: bool = true;

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let query = permit.spend().query;
        let failures = mcp::discover(context).await;
        let found = context.blocking(move |services| Ok(rank(&query, entries(services)))).await?;
        let found = &found[..found.len().min(SHOWN_IN_FULL + NAMED_AFTER_THOSE)];
        let (best, others) = found.split_at(found.len().min(SHOWN_IN_FULL));
        let mut lines: Vec<_> = best.iter().map(shown).collect();
        let names: Vec<_> = others.iter().map(|entry| &*entry.name).collect();
        lines
            .extend((!names.is_empty()).then(|| {
                format!("Less likely; search for a name to see it: {}", names.join(", "))
            }));
        lines.extend(found.is_empty().then(|| "No tool matches.".into()));
        // A server words its own tools, and its failures.
        let is_outside =
            !failures.is_empty() || found.iter().any(|entry| entry.name.starts_with(MCP));
        let text = [lines, failures].concat().join("\n");
        Ok(if is_outside {
            Output::default().with_outside("list of tools", text)
        } else {
            Output::note(text)
        })
    }
}

pub fn is_way_to_tools(name: &str) -> bool {
    [FindTools::NAME, UseTool::NAME].contains(&name)
}

fn entries(services: &Services) -> Vec<Entry> {
    let tool = |name: String, description: &str, parameters| Entry {
        name,
        description: description.into(),
        parameters,
        step: None,
    };
    let built_in = registry::all()
        .into_iter()
        .filter(|tool| (tool.is_offered)(services))
        .map(|tool| (tool.spec)())
        .filter(|spec| !is_way_to_tools(spec.name));
    let mut entries: Vec<_> =
        built_in.map(|spec| tool(spec.name.into(), spec.description, spec.parameters)).collect();
    for (name, own) in plugins::all(services.skills.as_deref()) {
        entries.push(tool(name, &own.description, own.parameters));
    }
    for server in services.mcp.all() {
        let listed = server.listing().tools.into_iter();
        entries.extend(
            listed.map(|own| tool(server.name_of(&own.name), &own.description, own.parameters)),
        );
    }
    entries.retain(|entry| services.may_use(&entry.name));
    let offered = services
        .skills
        .iter()
        .filter(|_| services.may_use("read_skill"))
        .flat_map(|skills| skills.offered());
    entries.extend(offered.map(|Offered { name, description, needs_install }| Entry {
        step: Some(if needs_install {
            ("install_with", "add_skill, with its name as source")
        } else {
            ("load_with", "read_skill")
        }),
        ..tool(name, &description, Value::Null)
    }));
    entries
}

/// Written out, so that the name comes first.
fn shown(Entry { name, description, parameters, step }: &Entry) -> String {
    let (name, description) = (json!(name), json!(description));
    match step {
        Some((key, tool)) => {
            format!(r#"{{"skill":{name},"description":{description},"{key}":"{tool}"}}"#)
        }
        None => {
            format!(r#"{{"name":{name},"description":{description},"parameters":{parameters}}}"#)
        }
    }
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
