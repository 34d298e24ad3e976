//! `agents/NAME.md`: a persona, a model, and a part of the tools and folders.

use anyhow::{Context, Result, anyhow, bail, ensure};

use crate::config::yaml::{self, Value};
use crate::config::{FolderGrant, Home, read_text};
use crate::folders::Folders;
use crate::gate::{Glob, MCP, PLUGIN};
use crate::skills::Manifest;
use crate::text;

const MAX_SPECIALISTS: usize = 100;
const MAX_FILE_BYTES: u64 = 64 * 1024;
const PROMPT_BUDGET: usize = 1500;
/// `name` and `color` are what other agents' files have, and mean nothing here.
const KEYS: [&str; 6] = ["description", "model", "tools", "folders", "name", "color"];
const PREFIX: &str = "agent:";

pub struct Specialist {
    pub name: String,
    pub description: String,
    pub persona: String,
    pub model: Option<String>,
    /// Names and patterns. `None` for all of them, as with folders.
    pub tools: Option<Vec<String>>,
    pub folders: Option<FolderGrant>,
}

/// What a specialist's file can name.
pub struct Known<'a> {
    pub tools: Vec<&'static str>,
    pub folders: &'a Folders,
}

/// For one job that `caller` hands over.
pub fn conversation(name: &str, id: i64, caller: &str) -> String {
    format!("{PREFIX}{name}/{id}@{caller}")
}

/// The specialist and the caller, if the conversation is such a job's.
pub fn delegated(conversation: &str) -> Option<(&str, &str)> {
    let (own, caller) = conversation.strip_prefix(PREFIX)?.split_once('@')?;
    Some((own.split_once('/')?.0, caller))
}

/// The conversation on whose account this one runs.
pub fn principal(conversation: &str) -> &str {
    delegated(conversation).map_or(conversation, |(_, caller)| caller)
}

/// By name, with the reason for each that cannot be loaded.
pub fn all(home: &Home, known: &Known) -> Vec<(String, Result<Specialist>)> {
    let files = home.join("agents").read_dir().into_iter().flatten().flatten();
    let named = files.filter_map(|file| {
        Some((file.file_name().to_str()?.to_lowercase().strip_suffix(".md")?.to_owned(), file))
    });
    let mut named: Vec<_> = named.filter(|(name, _)| !name.starts_with('.')).collect();
    named.sort_by(|a, b| a.0.cmp(&b.0));
    let load = |(number, same): (usize, &[(String, std::fs::DirEntry)])| {
        let (name, file) = &same[0];
        let read = || {
            ensure!(number < MAX_SPECIALISTS, "there can be {MAX_SPECIALISTS} specialists");
            ensure!(same.len() == 1, "two files have this name");
            // A link's target could be in a folder that commands can write to.
            ensure!(file.file_type()?.is_file(), "it is not a plain file");
            Specialist::parse(name, &read_text(&file.path(), MAX_FILE_BYTES)?, known)
        };
        (name.clone(), read())
    };
    named.chunk_by(|a, b| a.0 == b.0).enumerate().map(load).collect()
}

pub fn find(home: &Home, known: &Known, name: &str) -> Result<Specialist> {
    let mut all = all(home, known);
    let Some(at) = all.iter().position(|(own, _)| own.eq_ignore_ascii_case(name.trim())) else {
        let names: Vec<_> = all.into_iter().map(|(name, _)| name).collect();
        let others = if names.is_empty() { "none".into() } else { text::list(&names, 20, ", ") };
        bail!("there is no specialist {:?}; agents/ has {others}", text::shorten(name, 64));
    };
    let (name, found) = all.swap_remove(at);
    found.with_context(|| format!("agents/{name}.md is not loaded"))
}

pub fn for_prompt(all: &[(String, Result<Specialist>)]) -> Option<String> {
    let loaded: Vec<_> = all.iter().filter_map(|(_, found)| found.as_ref().ok()).collect();
    let room = PROMPT_BUDGET.checked_div(loaded.len())?;
    let line =
        |own: &&Specialist| format!("\n- {}: {}", own.name, text::shorten(&own.description, room));
    Some(format!(
        "# Specialists\nHand them work with the tool delegate {{jobs: [{{to, task}}], background?}}:{}",
        loaded.iter().map(line).collect::<String>()
    ))
}

impl Specialist {
    fn parse(name: &str, text: &str, known: &Known) -> Result<Self> {
        let is_plain = (1..=64).contains(&name.len())
            && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
        ensure!(
            is_plain && name != "off",
            "its name must be up to 64 letters, digits, - and _, and not \"off\""
        );
        let manifest = Manifest::of(text)?;
        let fields = manifest.fields();
        // A mistyped `tools` must not leave it with all of them.
        for (at, (key, _)) in fields.iter().enumerate() {
            let hint = || {
                text::nearest(key, KEYS)
                    .map(|meant| format!("; did you mean `{meant}`?"))
                    .unwrap_or_default()
            };
            ensure!(
                KEYS.contains(&key.as_str()),
                "unknown key `{}`{}",
                text::shorten(key, 40),
                hint()
            );
            ensure!(fields[..at].iter().all(|(other, _)| other != key), "`{key}` is given twice");
        }
        let is_limit = |line: &str| {
            ["tools:", "folders:"]
                .iter()
                .any(|key| line.trim_start().to_lowercase().starts_with(key))
        };
        ensure!(
            !fields.iter().any(|(_, value)| value.lines().skip(1).any(is_limit)),
            "`tools` and `folders` must not be indented"
        );
        let list = |key: &str| {
            manifest
                .field(key)
                .map(|value| items(&value).with_context(|| format!("`{key}` is no list of names")))
                .transpose()
        };
        let (tools, folders) = (list("tools")?, list("folders")?.map(FolderGrant::from_iter));
        for tool in tools.iter().flatten() {
            let is_known = tool.starts_with(MCP)
                || tool.starts_with(PLUGIN)
                || known.tools.iter().any(|own| Glob::new(tool).matches(own));
            let hint = text::nearest(tool, known.tools.iter().copied())
                .map(|meant| format!("; did you mean `{meant}`?"));
            ensure!(
                is_known,
                "there is no tool `{}`{}",
                text::shorten(tool, 64),
                hint.unwrap_or_default()
            );
        }
        folders.iter().try_for_each(|granted| known.folders.check_grant(&granted.0))?;
        let mut models = list("model")?.unwrap_or_default();
        ensure!(models.len() <= 1, "`model` takes one name");
        let model = models.pop().filter(|name| name != "inherit");
        ensure!(
            tools.iter().flatten().all(|tool| tool != "delegate"),
            "a specialist cannot have `delegate`"
        );
        ensure!(!manifest.body.is_empty(), "it has no persona after its front matter");
        Ok(Self {
            name: name.into(),
            description: manifest.description()?,
            persona: manifest.body.into(),
            model,
            tools,
            folders,
        })
    }

    /// None hands work on, which could be to one with more rights.
    pub fn may_use(&self, tool: &str) -> bool {
        tool != "delegate"
            && self
                .tools
                .as_ref()
                .is_none_or(|own| own.iter().any(|own| Glob::new(own).matches(tool)))
    }

    /// Of the tools whose names start so.
    pub fn may_use_any(&self, start: &str) -> bool {
        self.may_use(start) || self.tools.iter().flatten().any(|own| own.starts_with(start))
    }
}

/// From `a, b`, from a YAML list, or from a map such as `{notes: rw}`.
fn items(value: &str) -> Result<Vec<String>> {
    let word = |value: &Value| value.as_str().map(String::from).ok_or(anyhow!("expected text"));
    let pairs = |map: &Value| {
        let pairs = map.as_mapping().into_iter().flatten();
        pairs.map(|(key, value)| Ok(format!("{}:{}", word(key)?, word(value)?))).collect::<Vec<_>>()
    };
    let parsed = yaml::parse_inline(&format!("key: {value}\n")).context("it is not valid YAML")?;
    match &parsed["key"] {
        Value::Null => Ok(Vec::new()),
        Value::Sequence(list) => list
            .iter()
            .flat_map(|item| if item.is_mapping() { pairs(item) } else { vec![word(item)] })
            .collect(),
        map @ Value::Mapping(_) => pairs(map).into_iter().collect(),
        line => Ok(word(line)?
            .split(',')
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .map(String::from)
            .collect()),
    }
}
