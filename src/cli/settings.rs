//! `steward config` and `steward policy`. They read the files, and need no core.

use std::process::ExitCode;

use anyhow::{Context, Result};
use serde_json::json;

use super::{print, print_json};
use crate::config::{Access, FolderConfig, Home, Loaded, ModelConfig, ModelSpec, Short, yaml};
use crate::folders::Folders;
use crate::gate::{LivePolicy, Ruling, Tier, parse_target};
use crate::memory::{checklist, standing_of};
use crate::model::Choices;
use crate::skills::Skills;
use crate::tools::mcp::Servers;
use crate::tools::{added_kinds, vocabulary};

pub fn check(home: &Home) -> Result<ExitCode> {
    let loaded = Loaded::from_home(home)?;
    let (config, folders) = (&loaded.config, Folders::find(home, &loaded)?);
    let policy = live_policy(home, &loaded, &folders)?;
    standing_of(home, None, 0)?;
    checklist(home)?;

    print(&format!("The settings in {} are valid.\n", home.root().display()))?;
    for root in folders.mapped() {
        let access = if root.access == Access::Ro { "read-only" } else { "writable" };
        print(&format!("{} is {}, {access}.\n", root.name, root.path.display()))?;
    }
    let no_telegram = config
        .telegram
        .token
        .is_none()
        .then_some("Telegram is off, because TELEGRAM_BOT_TOKEN is not set.");
    let models = line_up(home, &loaded)?;
    let no_key =
        |model: &ModelSpec| model.missing().map(|_| format!("The fallback {model} has no key."));
    let notes = (models[0].missing().into_iter().chain(no_telegram).map(String::from))
        .chain(models[1..].iter().filter_map(no_key))
        .chain(folders.unwritable())
        .chain(rules_for_no_tool(&policy));
    for note in notes {
        print(&format!("note: {note}\n"))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// It also knows the tools that plugins and servers have now.
fn live_policy(home: &Home, loaded: &Loaded, folders: &Folders) -> Result<LivePolicy> {
    let mut policy = LivePolicy::open(home, vocabulary(folders))?;
    policy
        .known
        .actions
        .extend(added_kinds(Some(&Skills::new(home)), &Servers::new(home, &loaded.config.mcp)));
    Ok(policy)
}

fn rules_for_no_tool(policy: &LivePolicy) -> Vec<String> {
    let file = policy.current().file;
    let idle = file.rules.iter().filter(|rule| rule.check(&policy.known).is_err());
    idle.map(|rule| format!("The rule for {rule} matches no tool that is installed or listed now."))
        .collect()
}

fn line_up(home: &Home, loaded: &Loaded) -> Result<Vec<ModelSpec>> {
    let (servers, configured) = (loaded.servers.clone(), loaded.models.clone());
    Choices { file: home.chat_model_file(), servers, configured }.line_up()
}

pub fn show(home: &Home, json: bool) -> Result<ExitCode> {
    let loaded = Loaded::from_home(home)?;
    let folders = Folders::find(home, &loaded)?;
    let mut models = line_up(home, &loaded)?.into_iter().map(ModelConfig::from);
    let mut config = loaded.config;
    config.model = models.next().unwrap_or_default();
    config.model.fallbacks = models.map(Short).collect();
    let in_force = folders.mapped().map(|root| {
        (root.short_name().into(), FolderConfig { path: root.path.clone(), access: root.access })
    });
    config.folders = in_force.collect();
    if json { print_json(&config) } else { print(&yaml::to_text(&config)?) }
        .map(|()| ExitCode::SUCCESS)
}

pub fn explain(home: &Home, action: &str, target: Option<&str>, json: bool) -> Result<ExitCode> {
    let loaded = Loaded::from_home(home)?;
    let live = live_policy(home, &loaded, &Folders::find(home, &loaded)?)?;
    let (policy, known) = (live.current(), &live.known);
    let kind = known
        .actions
        .iter()
        .find(|kind| kind.name.eq_ignore_ascii_case(action))
        .with_context(|| known.unknown_action(action))?;
    let target = parse_target(kind.name, target)?;
    let Ruling { decision, rule, .. } = policy.decide(kind.name, kind.tier, &target, &[]);
    let if_supplied =
        (kind.name == "http.get").then(|| policy.decide(kind.name, Tier::ReadOnly, &target, &[]));
    if json {
        let if_supplied = if_supplied
            .map(|ruling| json!({"decision": ruling.decision.to_string(), "rule": ruling.rule}));
        print_json(&json!({
            "action": kind.name, "target": target.to_string(), "tier": kind.tier.to_string(),
            "decision": decision.to_string(), "rule": rule, "if_supplied": if_supplied,
        }))?;
        return Ok(ExitCode::SUCCESS);
    }
    let what = format!("{} {target}", kind.name);
    print(&format!(
        "{}\ntier:     {}\ndecision: {decision}, by {rule}\n",
        what.trim_end(),
        kind.tier
    ))?;
    if let Some(Ruling { decision, rule, .. }) =
        if_supplied.filter(|other| other.decision != decision)
    {
        print(&format!(
            "As a plain GET of a URL that was supplied, it is read_only: {decision}, by {rule}\n"
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}
