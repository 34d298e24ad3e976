//! The `backup` section, and config.yaml as an archive with no passphrase has it.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::yaml::{self, Document, Value};
use super::{Password, keys};
use crate::secrets::names_in;

const TEMPLATE: &str = include_str!("templates/config.yaml");
const LEFT_OUT: &str = "FILL IN";
const SERVERS: [&str; 3] = ["mcp", "mcp_servers", "mcpServers"];
const ACCOUNTS: [&str; 3] = ["calendars", "contacts", "mail"];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BackupConfig {
    /// Without it, none is scheduled.
    #[serde(with = "humantime_serde")]
    pub every: Option<Duration>,
    /// From the home.
    pub folder: PathBuf,
    pub keep: usize,
    pub passphrase: Option<Password>,
}

impl Default for BackupConfig {
    fn default() -> Self {
        Self { every: None, folder: Self::FOLDER.into(), keep: 7, passphrase: None }
    }
}

impl BackupConfig {
    pub const FOLDER: &str = "backups";

    /// The rule that it breaks.
    pub fn fault_of_passphrase(passphrase: &str) -> Option<&'static str> {
        (!(12..=1000).contains(&passphrase.trim().chars().count()))
            .then_some("must be 12 to 1000 characters long")
    }

    /// The key at fault, and its rule.
    pub(super) fn fault(&self) -> Option<(&'static str, &'static str)> {
        let sane = Duration::from_secs(1)..=Duration::from_hours(365 * 24);
        if self.every.is_some_and(|every| !sane.contains(&every)) {
            return Some(("backup.every", "must be from 1s to 365d"));
        }
        if !(1..=1000).contains(&self.keep) {
            return Some(("backup.keep", "must be from 1 to 1000"));
        }
        let rule = Self::fault_of_passphrase(self.passphrase.as_ref()?.0.expose())?;
        Some(("backup.passphrase", rule))
    }
}

impl Document {
    /// config.yaml with no credential in it, and what it lacks. What would not load without its
    /// credential is turned into a comment, so that a restored home starts.
    pub fn without_credentials(text: &str) -> Result<(String, Vec<String>)> {
        let mut value = Self::parse("config.yaml".as_ref(), text.into())?.value;
        let mut places = Vec::new();
        blank_credentials(&mut value, &mut Vec::new(), &mut places);
        let mut lacking: Vec<_> = places.iter().map(|path| path.join(".")).collect();
        // An old key is often kept in one.
        if text.lines().any(|line| line.contains('#') && !TEMPLATE.contains(line)) {
            lacking.push("its comments".into());
        }
        if lacking.is_empty() {
            return Ok((text.into(), lacking));
        }
        let mut comments = String::new();
        for path in &places {
            let depth = match &*path[0] {
                "search" => 1,
                section if SERVERS.contains(&section) || ACCOUNTS.contains(&section) => 2,
                _ => path.len(),
            };
            let path = &path[..depth.min(path.len())];
            if let Some(removed) = remove(&mut value, path) {
                let entry = std::collections::BTreeMap::from([(path.join("."), removed)]);
                comments.extend(yaml::to_text(&entry)?.lines().map(|line| format!("# {line}\n")));
            }
        }
        if !comments.is_empty() {
            comments.insert_str(0, "\n# The backup had no passphrase. Put these back above:\n");
        }
        Ok((yaml::to_text(&value)? + &comments, lacking))
    }
}

fn remove(value: &mut Value, path: &[String]) -> Option<Value> {
    let (last, parents) = path.split_last()?;
    let parent = parents.iter().try_fold(value, |value, key| match key.parse::<usize>() {
        Ok(index) if value.is_sequence() => value.get_mut(index),
        _ => value.get_mut(key),
    })?;
    parent.as_mapping_mut()?.shift_remove(last)
}

fn blank_credentials(value: &mut Value, path: &mut Vec<String>, places: &mut Vec<Vec<String>>) {
    let text_of = |value: &Value| super::Word::try_from(value.clone()).unwrap_or_default().0;
    let children: Vec<(String, &mut Value)> = match value {
        Value::Mapping(map) => map.iter_mut().map(|(key, child)| (text_of(key), child)).collect(),
        Value::Sequence(list) => (0..).map(|index: u32| index.to_string()).zip(list).collect(),
        Value::Tagged(tagged) => return blank_credentials(&mut tagged.value, path, places),
        _ => return,
    };
    let mut previous = String::new();
    for (key, child) in children {
        path.push(key);
        let text = text_of(if let Value::Tagged(tagged) = child { &tagged.value } else { child });
        if is_credential(path, &previous, &text) {
            *child = LEFT_OUT.into();
            places.push(path.clone());
        }
        blank_credentials(child, path, places);
        previous = text;
        path.pop();
    }
}

/// `previous` is the value before it, which among arguments may be its option.
fn is_credential(path: &[String], previous: &str, text: &str) -> bool {
    let is_reference = |word: &str| {
        let variable = word.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        variable.is_some_and(|name| !name.contains('}'))
            || names_in(word).iter().any(|name| crate::secrets::placeholder(name) == word)
            || word == "Bearer"
    };
    if text.split_whitespace().all(is_reference) {
        return false;
    }
    let is_random = |run: &str| run.len() >= 20 && run.contains(|c: char| c.is_ascii_digit());
    let is_uuid = |run: &str| run.len() == 36 && run.matches('-').count() == 4;
    let holds_key = || {
        !keys::within("", text).is_empty()
            || text.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
            || text.split(|c: char| !c.is_ascii_hexdigit() && c != '-').any(is_uuid)
            || url::Url::parse(text)
                .is_ok_and(|url| url.query().is_some() || !url.username().is_empty())
    };
    let is_option_for_key = |name: &str| {
        name.starts_with('-') && keys::is_key(name, "")
            || name == "-p" && text.parse::<u16>().is_err()
    };
    let sets_key =
        |word: &str| word.split_once('=').is_some_and(|(name, value)| keys::is_key(name, value));
    match &path.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [section, _, "env" | "headers", _] if SERVERS.contains(section) => true,
        [section, _, "secrets", ..] if SERVERS.contains(section) => false,
        [section, _, "image"] if SERVERS.contains(section) => false,
        [section, _, _, ..] if SERVERS.contains(section) => {
            holds_key() || is_option_for_key(previous) || text.split([' ', ';']).any(sets_key)
        }
        [section, _, "url"] if ACCOUNTS.contains(section) => holds_key(),
        // `secret` is the name of a stored one.
        [.., "secret"] => false,
        [.., key] => ["feed", "passphrase"].contains(key) || keys::is_key(key, ""),
        [] => false,
    }
}
