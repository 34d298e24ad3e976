//! The list that tools add themselves to, and the one way to call a tool by name.

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::{Context, Output, Services, Tool, mcp, plugins};
use crate::folders::Folders;
use crate::gate::{ActionKind, MCP, PLUGIN, Vocabulary};
use crate::model::ToolSpec;
use crate::skills::Skills;
use crate::text;

pub struct Registration {
    pub name: &'static str,
    actions: &'static [ActionKind],
    is_core: bool,
    pub is_offered: fn(&Services) -> bool,
    pub spec: fn() -> ToolSpec,
    call: for<'a> fn(Value, &'a Context) -> BoxFuture<'a, Result<Output>>,
}

inventory::collect!(Registration);

macro_rules! register {
    ($tool:ty) => {
        inventory::submit!($crate::tools::registry::Registration::of::<$tool>());
    };
}
pub(super) use register;

impl Registration {
    pub const fn of<T: Tool>() -> Self {
        Self {
            name: T::NAME,
            actions: T::ACTIONS,
            is_core: T::IS_CORE,
            is_offered: T::is_offered,
            spec: spec::<T>,
            call: through_the_gate::<T>,
        }
    }
}

fn through_the_gate<'a, T: Tool>(
    arguments: Value,
    context: &'a Context,
) -> BoxFuture<'a, Result<Output>> {
    Box::pin(async move {
        let arguments: T = serde_path_to_error::deserialize(arguments).map_err(|error| {
            let error = error.to_string();
            anyhow!("Not run: wrong arguments for {}: {}", T::NAME, text::shorten(&error, 500))
        })?;
        ensure!(
            T::IS_FOR_CODE || context.origin.program.is_none(),
            "Not run: code cannot call {}",
            T::NAME
        );
        arguments.ask_ahead(context).await?;
        T::run(context.authorize(arguments).await?, context).await
    })
}

/// Only the part of JSON Schema that every provider takes, which also keeps the prompt small.
fn spec<T: Tool>() -> ToolSpec {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    for property in
        schema["properties"].as_object_mut().into_iter().flat_map(|all| all.values_mut())
    {
        if let Some(not_null) = property["type"].get(0) {
            property["type"] = not_null.clone();
        }
        if let Some(property) = property.as_object_mut() {
            property.retain(|key, value| {
                ["type", "description", "enum", "items"].contains(&key.as_str()) && value != ""
            });
        }
    }
    let required = schema.get("required").cloned().unwrap_or(json!([]));
    let parameters =
        json!({"type": "object", "properties": schema["properties"], "required": required});
    ToolSpec { name: T::NAME, description: T::DESCRIPTION, parameters }
}

/// By name, so that the prompt does not depend on the order of linking.
pub fn all() -> Vec<&'static Registration> {
    let mut all: Vec<_> = inventory::iter::<Registration>.into_iter().collect();
    all.sort_by_key(|tool| tool.name);
    all
}

pub fn core_specs() -> Vec<ToolSpec> {
    all().iter().filter(|tool| tool.is_core).map(|tool| (tool.spec)()).collect()
}

pub fn vocabulary(folders: &Folders) -> Vocabulary {
    let mut kinds: Vec<_> = all().iter().flat_map(|tool| tool.actions).copied().collect();
    kinds.sort_by_key(|kind| kind.name);
    kinds.dedup_by_key(|kind| kind.name);
    Vocabulary { actions: kinds, folders: folders.names() }
}

/// The actions of the plugins and MCP servers that there are now.
pub fn added_kinds(skills: Option<&Skills>, servers: &mcp::Servers) -> Vec<ActionKind> {
    let of_plugins = plugins::all(skills).into_iter().map(|(name, _)| plugins::kind(&name));
    let of_servers = servers
        .all()
        .flat_map(|server| server.listing().tools.into_iter().map(|tool| server.kind_of(&tool)));
    of_plugins.chain(of_servers).collect()
}

pub async fn call(name: &str, arguments: &str, context: &Context) -> Result<Output> {
    let arguments = if arguments.trim().is_empty() { "{}" } else { arguments };
    let arguments =
        serde_json::from_str(arguments).context("Not run: the arguments are not a JSON object")?;
    call_with(name, Value::Object(arguments), context).await
}

pub async fn call_with(name: &str, arguments: Value, context: &Context) -> Result<Output> {
    let built_in = all().into_iter().find(|tool| tool.name == name);
    let name = match built_in.is_some() || name.starts_with(MCP) || name.starts_with(PLUGIN) {
        true => name.into(),
        false => full_name(name, context).await?,
    };
    ensure!(
        context.services.may_use(&name),
        "Not run: {} is not one of your tools",
        text::shorten(&name, 200)
    );
    match built_in {
        Some(tool) => (tool.call)(arguments, context).await,
        None if name.starts_with(MCP) => mcp::call(&name, arguments, context).boxed().await,
        None => plugins::call(&name, arguments, context).boxed().await,
    }
}

/// A skill's instructions may name an added tool by the end of its name alone.
async fn full_name(name: &str, context: &Context) -> Result<String> {
    let added = context
        .blocking(|services| Ok(added_kinds(services.skills.as_deref(), &services.mcp)))
        .await?;
    let ending = format!(".{name}");
    if let [only] = added.iter().filter(|kind| kind.name.ends_with(&ending)).collect::<Vec<_>>()[..]
    {
        return Ok(only.name.into());
    }
    let meant = text::nearest(name, all().iter().map(|tool| tool.name)).unwrap_or("find_tools");
    bail!("Not run: there is no tool {:?}. Try {meant}.", text::shorten(name, 64))
}
