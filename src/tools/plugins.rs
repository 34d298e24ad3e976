//! The tools that plugins declare. Each call runs sealed, with its arguments on stdin.

use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use cap_std::fs::Dir;
use serde_json::Value;

use super::run_code::{Enclosure, Scratch};
use super::{Context, Output, Services};
use crate::config::{Access, Home};
use crate::folders::{Folders, RECEIVED, SandboxPath, without_waiting};
use crate::gate::{Action, ActionKind, Describe, PLUGIN, Seal, Tier};
use crate::skills::{PluginTool, Ready, Skills};
use crate::text;

const MAX_ARGUMENT_BYTES: usize = 256 * 1024;
const MAX_FILES_OUT: usize = 100;

struct Call {
    ready: Ready,
    tool: String,
    arguments: Value,
}

/// Like any code in a sandbox: what it sends is judged by itself.
pub fn kind(name: &str) -> ActionKind {
    ActionKind::named(name, Tier::Reversible)
}

pub fn storage(home: &Home, plugin: &str) -> PathBuf {
    home.extension(&format!("{PLUGIN}{plugin}"))
}

/// Where its code runs from, so that no hidden file, link or later edit is a part of it.
pub fn approved_files(home: &Home, plugin: &str) -> PathBuf {
    storage(home, plugin).join("approved")
}

/// Each by its whole name.
pub fn all(skills: Option<&Skills>) -> Vec<(String, PluginTool)> {
    let tools_of = |Ready { name, plugin, .. }| {
        plugin.tools.into_iter().map(move |(own, tool)| (format!("{PLUGIN}{name}.{own}"), tool))
    };
    skills.into_iter().flat_map(Skills::plugins).flat_map(tools_of).collect()
}

/// What the owner has yet to give it, if anything.
pub fn lacks(Ready { name, plugin, record, .. }: &Ready, services: &Services) -> Option<String> {
    let (values, secrets) = (plugin.values(record), services.net.secrets.names());
    let settings = plugin
        .settings
        .keys()
        .filter(|key| !values.contains_key(*key))
        .map(|key| format!("/skills set {name} {key} VALUE"));
    let secrets = plugin
        .secrets
        .iter()
        .filter(|key| !secrets.contains(key))
        .map(|key| format!("steward secret set {key} --host HOST"));
    Some(settings.chain(secrets).collect::<Vec<_>>().join("\n")).filter(|steps| !steps.is_empty())
}

impl Describe for Call {
    fn describe(&self) -> Action {
        let (plugin, tool) = (&self.ready.name, &self.tool);
        let name = format!("{PLUGIN}{plugin}.{tool}");
        Action::new(
            kind(&name),
            format!("Use {tool} of {plugin}"),
            format!("{name}\n{:#}", self.arguments),
        )
    }
}

fn find(plugin: &str, services: &Services) -> Result<Ready> {
    let skills = services.skills.as_deref().context("there are no plugins here")?;
    let skill = skills.find(plugin)?;
    skill.fault.iter().try_for_each(|fault| Err(anyhow!("{fault}")))?;
    skills.ready(&skill)?.context("that skill has no tools")
}

pub async fn call(name: &str, arguments: Value, context: &Context) -> Result<Output> {
    let (plugin, tool) =
        name[PLUGIN.len()..].rsplit_once('.').context("Not run: expected plugin.NAME.TOOL")?;
    let look = async || {
        let plugin = plugin.to_owned();
        context.blocking(move |services| find(&plugin, services)).await.context("Not run")
    };
    let ready = look().await?;
    let Some(declared) = ready.plugin.tools.get(tool) else {
        bail!(
            "Not run: the tools of {} are {}",
            ready.name,
            Vec::from_iter(ready.plugin.tools.into_keys()).join(", ")
        );
    };
    let arguments = declared
        .checked(arguments)
        .with_context(|| format!("Not run: wrong arguments for {name}"))?;
    ensure!(
        arguments.to_string().len() <= MAX_ARGUMENT_BYTES,
        "Not run: the arguments are over 256 KiB"
    );
    if let Some(steps) = lacks(&ready, &context.services) {
        bail!("Not run: the owner must set it up first:\n{steps}");
    }
    let permit = context.authorize(Call { ready, tool: tool.into(), arguments }).await?;
    let (has_waited, call) = (permit.terms().is_approved, permit.spend());
    ensure!(
        !has_waited || look().await?.record.approved == call.ready.record.approved,
        "Not run: the plugin has changed meanwhile"
    );
    run(call, context).await
}

async fn run(Call { ready, tool, arguments }: Call, context: &Context) -> Result<Output> {
    let (Ready { name, package, plugin, record }, services) = (ready, &context.services);
    let files = approved_files(&services.home, &name);
    let files = context.blocking(move |_| package.snapshot(&files)).await?;
    let scratch = Scratch::new(&services.home);
    let out = Home::private_storage(scratch.0.clone())?;
    services.folders.hand_over_workspace(&out)?;
    let (variables, out) = (plugin.values(&record), out.join("workspace"));
    let seal = Seal {
        name: format!("the plugin {name}"),
        hosts: plugin.hosts_with(&variables)?,
        secrets: plugin.secrets.clone(),
        is_installing: false,
    };
    let enclosure = Enclosure {
        storage: storage(&services.home, &name),
        seal: seal.into(),
        variables,
        folders: record.folders,
        packages: plugin.packages.clone(),
        mounts: vec![("/plugin", files, Access::Ro), ("/out", out.clone(), Access::Rw)],
        ..<_>::default()
    };
    let sealed = match context.enclosed(enclosure).await? {
        Ok(sealed) => sealed,
        Err(failure) => return Ok(failure),
    };
    let PluginTool { command, timeout, .. } = &plugin.tools[&tool];
    let (command, time) = (
        format!("cd /plugin || exit\n{command}"),
        timeout.unwrap_or(services.sandbox.config().timeout),
    );
    let mut output = sealed.run_sealed(&command, &arguments.to_string(), time).await?.output;
    if !output.failed {
        let moved = context
            .blocking(move |services| Ok((take_files(&out, &services.folders), scratch).0))
            .await?;
        moved
            .unwrap_or_else(|why| vec![format!("[Its files were not saved: {why:#}]")])
            .iter()
            .for_each(|line| output.add_outside(line));
    }
    Ok(output)
}

/// Copies them to the caller's workspace, and says where.
fn take_files(out: &std::path::Path, folders: &Folders) -> Result<Vec<String>> {
    let (mut lines, folder) = (Vec::new(), format!("{RECEIVED}/{}", text::random_id(4)));
    for entry in Dir::open_ambient_dir(out, cap_std::ambient_authority())?.entries()? {
        let entry = entry?;
        let name = text::one_line(&entry.file_name().to_string_lossy());
        if lines.len() == MAX_FILES_OUT {
            lines.push(format!("[Only {MAX_FILES_OUT} files are saved.]"));
            break;
        } else if !entry.file_type()?.is_file() {
            lines.push(format!("[Not saved, as no plain file: {name}]"));
            continue;
        }
        let path = SandboxPath::try_from(format!("{folder}/{name}")).map_err(anyhow::Error::msg)?;
        let size = std::io::copy(
            &mut entry.open_with(&without_waiting())?.into_std(),
            &mut folders.create(&path)?,
        )?;
        lines.push(format!("[Saved {path}, {}]", bytesize::ByteSize(size)));
    }
    lines.sort();
    Ok(lines)
}
