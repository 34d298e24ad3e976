//! Adds to config.yaml what it does not set yet. Every line that it has stays.

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Map, Value, json};

use super::source::{Source, hide, items, keys_but, word};
use super::{Found, Plan};
use crate::backup::Temporary;
use crate::channels::telegram::PAIRED;
use crate::config::yaml::{self, Document};
use crate::config::{Home, Loaded, read_text};
use crate::secrets::names_in;

const ALREADY_SET: &str = "Steward has one already";
const MAX_SERVERS: usize = 200;
const NODE_IMAGE: &str = "node:24-slim";

struct Draft<'a> {
    text: String,
    loaded: &'a Loaded,
    /// A home in which each addition is tried.
    trial: Temporary,
}

impl Draft<'_> {
    fn has(&self, path: &[&str]) -> bool {
        let path: Vec<_> = path.iter().map(|key| key.to_string()).collect();
        self.loaded.source.get(&path).is_some_and(|value| !value.is_null())
    }

    /// With no section, at the top level.
    fn add(&mut self, section: Option<&str>, entries: Value) -> Result<()> {
        // Steward would fill these in with credentials of its own.
        let written = entries.to_string();
        ensure!(
            !written.contains("${") && names_in(&written).is_empty(),
            "it refers to one of Steward's variables or secrets"
        );
        let entries = entries.as_object().cloned().unwrap_or_default();
        let text = with_entries(&self.text, section, &entries);
        let parse = |text: &str| Document::parse("config.yaml".as_ref(), text.into());
        let mut expected = parse(&self.text)?;
        for (key, value) in &entries {
            let path = section.into_iter().chain([&**key]).map(String::from).collect();
            expected.set(path, yaml::to_value(value)?, "");
        }
        ensure!(
            parse(&text).is_ok_and(|new| new.value == expected.value),
            "config.yaml is laid out so that it cannot be added there; add it by hand"
        );
        let trial = Home::at(self.trial.0.clone());
        std::fs::write(trial.config_file(), &text)?;
        Loaded::from_home(&trial).map_err(|error| {
            let error = error.to_string();
            anyhow!("{}", error.split_once(": ").map_or(&*error, |(_place, problem)| problem))
        })?;
        self.text = text;
        Ok(())
    }
}

/// Each value is written as JSON, which is YAML too.
fn with_entries(text: &str, section: Option<&str>, entries: &Map<String, Value>) -> String {
    let is_plain =
        |key: &str| key.starts_with(char::is_alphabetic) && !key.contains([':', ' ', '#']);
    let entries = entries.iter().map(|(key, value)| match is_plain(key) {
        true => format!("{key}: {value}"),
        false => format!("{}: {value}", json!(key)),
    });
    let mut lines: Vec<_> = text.lines().map(String::from).collect();
    let Some(section) = section else {
        return lines.into_iter().chain(entries).map(|line| line + "\n").collect();
    };
    let heading = format!("{section}:");
    let at = lines.iter().position(|line| line.starts_with(&heading)).unwrap_or_else(|| {
        lines.push(heading.clone());
        lines.len() - 1
    });
    if lines[at][heading.len()..].trim_start().starts_with('{') {
        let entries: String = entries.map(|entry| entry + ", ").collect();
        lines[at] = lines[at].replacen('{', &format!("{{{entries}"), 1);
    } else {
        let next = lines[at + 1..].iter().find(|line| line.trim().starts_with(|c| c != '#'));
        let depth =
            next.map(|line| line.len() - line.trim_start().len()).filter(|depth| *depth > 0);
        let indent = " ".repeat(depth.unwrap_or(2));
        lines.splice(at + 1..at + 1, entries.map(|entry| format!("{indent}{entry}")));
    }
    lines.into_iter().map(|line| line + "\n").collect()
}

impl Plan {
    pub(super) fn add_settings(
        &mut self,
        found: &Found,
        source: &Source,
        loaded: &Loaded,
    ) -> Result<()> {
        let before = read_text(&self.home.config_file(), 1 << 20)?;
        let trial = Temporary::within(&self.home.state())?;
        let mut draft = Draft { text: before.clone(), loaded, trial };
        if let Some(zone) = &found.timezone {
            let added = unless_set(draft.has(&["timezone"]))
                .and_then(|()| draft.add(None, json!({"timezone": zone})));
            self.record(&format!("The time zone {zone}"), added.map(|()| String::new()));
        }
        self.add_models(found, source, &mut draft);
        self.add_telegram(found, &mut draft)?;
        let section = ["mcp_servers", "mcpServers"].into_iter().find(|name| draft.has(&[name]));
        let section = section.unwrap_or("mcp");
        for ((name, server), count) in found.servers.as_object().into_iter().flatten().zip(1..) {
            let mut add = || {
                ensure!(count <= MAX_SERVERS, "only the first {MAX_SERVERS} are tried");
                unless_set(draft.has(&[section, name]))?;
                let (server, shown) = server_settings(server, source)?;
                draft.add(Some(section), json!({name: server})).map(|()| shown)
            };
            self.record(&format!("The MCP server {name}"), add());
        }
        self.left.note_all("Keys, for `steward secret set`", source.keys_not_in(&draft.text));
        if draft.text != before {
            self.edit("config.yaml", draft.text)?;
        }
        Ok(())
    }

    /// `added` holds what follows `what` in the plan.
    fn record(&mut self, what: &str, added: Result<String>) {
        self.taken.extend(self.left.unless_ok(what, added).map(|more| format!("{what}{more}")));
    }

    fn add_models(&mut self, found: &Found, source: &Source, draft: &mut Draft) {
        let is_set =
            ["name", "base_url", "api", "api_key"].iter().any(|key| draft.has(&["model", key]))
                || self.home.chat_model_file().exists();
        let mut models = Vec::new();
        for wanted in &found.models {
            let settings = wanted.settings(source).and_then(|it| unless_set(is_set).map(|()| it));
            models.extend(self.left.unless_ok(&format!("The model {}", wanted.name), settings));
        }
        let shown = |model: &Map<String, Value>| {
            let [name, url] = ["name", "base_url"].map(|key| word(&model[key]).unwrap_or_default());
            let key = if model.contains_key("api_key") { "with its key" } else { "no key found" };
            format!("{name} at {url} ({key})")
        };
        let shown = models.iter().map(shown).collect::<Vec<_>>().join(", then ");
        let Some((first, fallbacks)) = models.split_first_mut() else { return };
        (!fallbacks.is_empty()).then(|| first.insert("fallbacks".into(), json!(fallbacks)));
        let added = draft.add(Some("model"), json!(first));
        self.record(&format!("The model {shown}"), added.map(|()| String::new()));
    }

    fn add_telegram(&mut self, found: &Found, draft: &mut Draft) -> Result<()> {
        if let Some(token) = &found.bot_token {
            hide(token);
            let added = unless_set(draft.has(&["telegram", "token"]))
                .and_then(|()| draft.add(Some("telegram"), json!({"token": token})));
            let warning = format!(". Stop {} first: a bot serves one program", self.agent);
            self.record("The bot's token", added.map(|()| warning));
        }
        // Whoever else may talk to the other agent must not get to approve things here.
        let owner = found.telegram_users.iter().find_map(|user| user.parse::<u64>().ok());
        if let Some(owner) = owner {
            let is_paired = self.store.tx(|tx| tx.meta(PAIRED))?.is_some();
            let added = unless_set(is_paired || draft.has(&["telegram", "owners"]))
                .and_then(|()| draft.add(Some("telegram"), json!({"owners": [owner]})));
            self.record(&format!("The Telegram owner {owner}"), added.map(|()| String::new()));
        }
        let is_other = |user: &&String| owner.is_none() || user.parse().ok() != owner;
        let others = found.telegram_users.iter().filter(is_other).cloned();
        self.left.note_all("Other Telegram users, for telegram.members", others);
        Ok(())
    }
}

fn unless_set(is_set: bool) -> Result<()> {
    (!is_set).then_some(()).context(ALREADY_SET)
}

/// Only how it is started or reached: no tier, host, folder or secret. Also what the plan says of it.
fn server_settings(server: &Value, source: &Source) -> Result<(Value, String)> {
    const KNOWN: [&str; 8] =
        ["command", "args", "env", "url", "headers", "transport", "type", "enabled"];
    let mut new = json!({"enabled": false});
    for key in ["command", "url", "transport", "type"] {
        if let Some(text) = source.resolve(&server[key])? {
            new[key] = text.into();
        }
    }
    if !items(&server["args"]).is_empty() {
        let args = items(&server["args"]).iter().map(|arg| source.resolve(arg));
        new["args"] = args.collect::<Result<Vec<_>>>()?.into();
    }
    for key in ["env", "headers"] {
        for (name, value) in server[key].as_object().into_iter().flatten() {
            new[key][name] = source.resolve(value)?.unwrap_or_default().into();
        }
    }
    let program = word(&new["command"]).and_then(|path| Some(path.rsplit('/').next()?.to_owned()));
    if let Some(program @ ("npx" | "node")) = program.as_deref() {
        (new["command"], new["image"]) = (program.into(), NODE_IMAGE.into());
    }
    // Its arguments and its URL's path may hold keys.
    let host =
        word(&new["url"]).and_then(|url| Some(url::Url::parse(&url).ok()?.host()?.to_string()));
    let program = program.and_then(|program| Some(program.split(' ').next()?.to_owned()));
    let dropped = Some(keys_but(server, &KNOWN).join(", ")).filter(|keys| !keys.is_empty());
    let dropped = dropped.map(|keys| format!(", without its {keys}")).unwrap_or_default();
    Ok((new, format!(" ({}), switched off{dropped}", program.or(host).unwrap_or_default())))
}
