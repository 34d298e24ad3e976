//! plugin.yaml: the tools that a skill declares, and what they need.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::Record;
use crate::config::Word;
use crate::config::yaml::Document;
use crate::gate::TargetPattern;
use crate::secrets::parse_name;
use crate::text::{self, one_line};

pub const FILE: &str = "plugin.yaml";
/// Of tools, and of each other list.
const MAX_ITEMS: usize = 100;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Plugin {
    pub tools: BTreeMap<String, PluginTool>,
    hosts: Vec<String>,
    pub secrets: Vec<String>,
    pub packages: Vec<String>,
    pub settings: BTreeMap<String, Setting>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PluginTool {
    pub description: String,
    pub command: String,
    #[serde(default = "no_parameters")]
    pub parameters: Value,
    #[serde(default, with = "humantime_serde")]
    pub timeout: Option<Duration>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Setting {
    description: String,
    default: Option<Word>,
}

fn no_parameters() -> Value {
    json!({"type": "object", "properties": {}})
}

impl Plugin {
    pub fn parse(text: String) -> Result<Self> {
        let source = Document::parse(FILE.as_ref(), text)?;
        let plugin: Self = source.decode()?;
        let Self { tools, hosts, secrets, packages, settings } = &plugin;
        let sizes = [tools.len(), hosts.len(), secrets.len(), packages.len(), settings.len()];
        ensure!(
            sizes.iter().all(|size| *size <= MAX_ITEMS),
            "{FILE}: each list can have {MAX_ITEMS} items"
        );
        ensure!(!tools.is_empty(), "{FILE} has no `tools`");
        for (name, tool) in tools {
            let is_plain = (1..=64).contains(&name.len())
                && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-".contains(&c));
            let rules = [
                (is_plain, "a tool's name is up to 64 letters, digits, _ and -"),
                (
                    (1..=2000).contains(&tool.description.trim().len()),
                    "it needs a description of up to 2,000 bytes",
                ),
                (!tool.command.trim().is_empty(), "it needs a command"),
                (
                    tool.parameters["type"] == "object",
                    "its parameters must be a JSON schema with `type: object`",
                ),
            ];
            if let Some((_, rule)) = rules.into_iter().find(|(holds, _)| !holds) {
                return Err(source.error_at(&["tools", name], rule));
            }
        }
        for (key, name) in secrets
            .iter()
            .map(|name| ("secrets", name))
            .chain(settings.keys().map(|name| ("settings", name)))
        {
            if parse_name(name).ok().as_ref() != Some(name) {
                return Err(source
                    .error_at(&[key], "each is a variable's name in capitals, such as API_TOKEN"));
            }
        }
        if !packages.iter().all(|name| is_requirement(name)) {
            return Err(source
                .error_at(&["packages"], "expected names such as requests or requests==2.32.3"));
        }
        plugin
            .hosts_with(&plugin.values(&Record::default()))
            .map_err(|why| source.error_at(&["hosts"], why))?;
        Ok(plugin)
    }

    /// Each setting that has a value.
    pub fn values(&self, record: &Record) -> BTreeMap<String, String> {
        let value = |(name, setting): (&String, &Setting)| {
            let value =
                record.settings.get(name).or(setting.default.as_ref().map(|Word(word)| word));
            Some((name.clone(), value?.clone()))
        };
        self.settings.iter().filter_map(value).collect()
    }

    fn filled(&self, values: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
        let fill = |host: String, (name, value): (&String, &String)| {
            host.replace(&format!("${{{name}}}"), value)
        };
        let hosts = self.hosts.iter().map(move |host| values.iter().fold(host.clone(), fill));
        hosts.filter(|host| !host.is_empty())
    }

    /// Less those whose settings have no value yet.
    pub fn hosts_with(&self, values: &BTreeMap<String, String>) -> Result<Vec<TargetPattern>> {
        let parse = |host: String| {
            ensure!(!host.contains("${"), "{:?} names no setting", text::shorten(&host, 100));
            TargetPattern::of_host(&host)
                .map_err(|why| anyhow!("{:?}: {why}", text::shorten(&host, 100)))
        };
        let is_unset =
            |host: &String| self.settings.keys().any(|name| host.contains(&format!("${{{name}}}")));
        self.filled(values).filter(|host| !is_unset(host)).map(parse).collect()
    }

    /// All that it asks for, for the owner.
    pub fn terms(&self, record: &Record) -> String {
        let values = self.values(record);
        let lists = [
            ("Reads with no question from", self.filled(&values).collect::<Vec<_>>().join(", ")),
            ("Uses the secrets", self.secrets.join(", ")),
            ("Has the folders", record.folders.to_string()),
            ("Installs with pip, at its first use", self.packages.join(", ")),
        ];
        let lists = lists.into_iter().filter(|(_, items)| !items.is_empty());
        let settings = self.settings.iter().map(|(name, setting)| {
            format!(
                "Setting {name} = {} ({})",
                values.get(name).map_or("not set", String::as_str),
                setting.description
            )
        });
        let tools = self.tools.iter().map(|(name, tool)| {
            format!(
                "Tool {name}: {} Runs: {} Takes: {}",
                tool.description, tool.command, tool.parameters
            )
        });
        let lines =
            lists.map(|(what, items)| format!("{what}: {items}")).chain(settings).chain(tools);
        lines
            .map(|line| format!("\n• {}", one_line(&line)))
            .fold("Its tools run sealed, with no question.".into(), |all, line| all + &line)
    }
}

/// pip reads anything else as an option, a file or a URL.
pub fn is_requirement(text: &str) -> bool {
    text.len() <= 100
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.[],=<>!~*".contains(c))
}

impl PluginTool {
    /// Holds them to the top level of its schema: names, types and choices. A null stands for none.
    pub fn checked(&self, arguments: Value) -> Result<Value> {
        let Value::Object(mut given) = arguments else { bail!("they are not a JSON object") };
        given.retain(|_, value| !value.is_null());
        let schema = &self.parameters;
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str) {
            ensure!(given.contains_key(name), "`{name}` is missing");
        }
        let takes_others =
            schema.get("additionalProperties").is_some_and(|others| *others != false);
        for (name, value) in &given {
            let wanted = schema["properties"].get(name).or(takes_others.then_some(&Value::Null));
            let wanted =
                wanted.with_context(|| format!("it takes no `{}`", text::shorten(name, 64)))?;
            let fits = match wanted["type"].as_str().unwrap_or_default() {
                "string" => value.is_string(),
                "integer" => value.is_i64() || value.is_u64(),
                "number" => value.is_number(),
                "boolean" => value.is_boolean(),
                "array" => value.is_array(),
                "object" => value.is_object(),
                _ => true,
            };
            ensure!(fits, "`{name}` must be of type {}", wanted["type"]);
            ensure!(
                wanted["enum"].as_array().is_none_or(|choices| choices.contains(value)),
                "`{name}` must be one of {}",
                wanted["enum"]
            );
        }
        Ok(given.into())
    }
}
