//! The `mcp` section, in the shapes that servers' own manuals give.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize, Serializer};
use url::Url;

use super::secret::hide_from_now_on;
use super::yaml::{Document, Value};
use super::{FolderGrant, keys, scrub};
use crate::gate::TargetPattern;
use crate::net::{HttpRequest, web_url};
use crate::secrets::{names_in, parse_name};

const MAX_SERVERS: usize = 50;
/// `/mcp` takes these for commands.
const RESERVED_NAMES: [&str; 4] = ["list", "accept", "revoke", "update"];

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a server, with `command` or `url`")]
pub struct McpConfig {
    pub command: Option<String>,
    pub args: Vec<Word>,
    #[serde(serialize_with = "hiding_secrets")]
    pub env: BTreeMap<String, Word>,
    pub image: Option<String>,
    pub packages: Vec<Word>,
    pub folders: FolderGrant,
    pub hosts: Vec<String>,
    pub secrets: Vec<String>,
    #[serde(alias = "serverUrl", alias = "httpUrl")]
    pub url: Option<Word>,
    #[serde(serialize_with = "hiding_secrets")]
    pub headers: BTreeMap<String, Word>,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub idle: Duration,
    pub enabled: bool,
    #[serde(rename = "type", alias = "transport", skip_serializing)]
    kind: Option<String>,
    #[serde(skip_serializing)]
    disabled: bool,
    #[serde(skip_serializing)]
    description: String,
    #[serde(rename = "autoApprove", alias = "alwaysAllow", skip_serializing)]
    approved: Vec<String>,
}

/// Text, also where YAML sees a number or a truth value. It is shown with its keys hidden.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
pub struct Word(pub String);

impl TryFrom<Value> for Word {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        Ok(Self(match value {
            Value::String(text) => text,
            Value::Number(number) => number.to_string(),
            Value::Bool(truth) => truth.to_string(),
            _ => return Err("expected text; put it in quotes"),
        }))
    }
}

impl Serialize for Word {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&scrub(&self.0))
    }
}

fn hiding_secrets<S: Serializer>(map: &BTreeMap<String, Word>, to: S) -> Result<S::Ok, S::Error> {
    to.collect_map(map.iter().map(|(name, Word(value))| {
        (name, if keys::is_key(name, value) { "[hidden]".into() } else { scrub(value) })
    }))
}

impl Default for McpConfig {
    fn default() -> Self {
        let (command, args, env, image, packages, folders) = <_>::default();
        let (hosts, secrets, url, headers, kind, disabled, description, approved) = <_>::default();
        let (timeout, idle, enabled) = (Duration::from_mins(2), Duration::from_mins(10), true);
        Self {
            command,
            args,
            env,
            image,
            packages,
            folders,
            hosts,
            secrets,
            url,
            headers,
            timeout,
            idle,
            enabled,
            kind,
            disabled,
            description,
            approved,
        }
    }
}

/// Checks each server, and puts it in the form that it is started from.
pub fn settle(servers: &mut BTreeMap<String, McpConfig>, source: &Document) -> Result<()> {
    let has = |section: &&str| source.get(&[section.to_string()]).is_some();
    let section = ["mcp_servers", "mcpServers"].into_iter().find(has).unwrap_or("mcp");
    if servers.len() > MAX_SERVERS {
        return Err(source.error_at(&[section], "can name 50 servers at most"));
    }
    let names: Vec<_> = servers.keys().map(|name| McpConfig::secret_of(name)).collect();
    for (name, server) in servers {
        let is_plain = (1..=40).contains(&name.len())
            && !RESERVED_NAMES.contains(&&*name.to_lowercase())
            && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"-_".contains(&c))
            && names.iter().filter(|other| **other == McpConfig::secret_of(name)).count() == 1;
        if !is_plain {
            let rule = "a server needs a name of its own, of up to 40 letters, digits, - and _";
            return Err(source.error_at(&[section, name], rule));
        }
        server.hide_keys();
        server.settle().map_err(|(key, why)| source.error_at(&[section, name, key], why))?;
    }
    Ok(())
}

impl McpConfig {
    /// The name of the secret that a server is sent as its bearer token, if there is one.
    pub fn secret_of(server: &str) -> String {
        format!("MCP_{}", server.to_uppercase().replace('-', "_"))
    }

    pub fn address(&self) -> Option<Url> {
        web_url(&self.url.as_ref()?.0).ok()
    }

    /// What makes it this server, and no other under the same name.
    pub fn identity(&self) -> String {
        let Self { command, args, image, packages, url, .. } = self;
        serde_json::json!([command, args, image, packages, url]).to_string()
    }

    fn hide_keys(&self) {
        let named =
            self.env.iter().chain(&self.headers).map(|(name, Word(value))| (&**name, &**value));
        let options = self
            .args
            .windows(2)
            .filter(|pair| pair[0].0.starts_with('-'))
            .map(|pair| (&*pair[0].0, &*pair[1].0));
        let others = self.args.iter().chain(&self.url).map(|Word(value)| ("", &**value));
        for (name, value) in named.chain(options).chain(others) {
            keys::within(name, value).iter().for_each(|key| hide_from_now_on(key));
        }
    }

    /// The error is the key at fault, and what is wrong with it.
    fn settle(&mut self) -> Result<(), (&'static str, String)> {
        self.enabled &= !self.disabled;
        // A manual's path is one of its author's machine.
        let program = self
            .command
            .as_deref()
            .and_then(|command| command.rsplit('/').next())
            .unwrap_or_default();
        let is_uvx = program == "uvx" && self.image.is_none();
        let is_local = self.command.is_some() || self.image.is_some();
        let has_local_keys = !(self.args.is_empty()
            && self.env.is_empty()
            && self.packages.is_empty()
            && self.folders.0.is_empty()
            && self.hosts.is_empty()
            && self.secrets.is_empty());
        let sane = Duration::from_secs(1)..=Duration::from_hours(24);
        let rules = [
            (is_local != self.url.is_some(), "url", "give either `url`, or `command` or `image`"),
            (
                is_local || !has_local_keys,
                "url",
                "a server with a `url` takes only `headers`, `timeout` and `idle`",
            ),
            (
                !is_local || self.headers.is_empty(),
                "headers",
                "only a server with a `url` has them",
            ),
            (
                self.kind.as_ref().is_none_or(|kind| !kind.eq_ignore_ascii_case("sse")),
                "type",
                "the old SSE transport is not spoken; give the server's Streamable HTTP address, which often ends in /mcp",
            ),
            (
                program != "docker",
                "command",
                "Steward starts the container itself; give `image: NAME`, and in `args` only what follows that name",
            ),
            (
                self.image.is_none() || self.packages.is_empty(),
                "packages",
                "cannot be added to an `image`",
            ),
            (
                !program.contains(' '),
                "command",
                "expected one program; what follows it goes in `args`",
            ),
            (
                self.approved.is_empty(),
                "autoApprove",
                "leave it empty, and give those tools a tier with /mcp accept",
            ),
            (sane.contains(&self.timeout), "timeout", "must be from 1s to 24h"),
            (sane.contains(&self.idle), "idle", "must be from 1s to 24h"),
        ];
        if let Some((_, key, rule)) = rules.into_iter().find(|(holds, ..)| !holds) {
            return Err((key, rule.into()));
        }
        if let Some(Word(url)) = &self.url {
            web_url(url).map_err(|why| ("url", why.to_string()))?;
            let headers = self.headers.iter().map(|(name, value)| (name.clone(), value.0.clone()));
            HttpRequest::new("POST", url, headers.collect(), None)
                .map_err(|why| ("headers", why.to_string()))?;
        }
        for host in &self.hosts {
            TargetPattern::of_host(host).map_err(|why| ("hosts", why.into()))?;
        }
        for name in &mut self.secrets {
            *name = parse_name(name).map_err(|why| ("secrets", why.to_string()))?;
        }
        self.secrets.extend(self.env.values().chain(&self.args).flat_map(|word| names_in(&word.0)));
        if is_uvx {
            self.do_without_uvx().map_err(|why| ("args", why.into()))?;
        }
        Ok(())
    }

    /// uvx would ask the owner for its index at every start. Steward installs the package once.
    fn do_without_uvx(&mut self) -> Result<(), &'static str> {
        let (mut words, mut has_source) = (std::mem::take(&mut self.args).into_iter(), false);
        let requirement = |word: &str| match word.split_once('@').filter(|_| !word.contains(':')) {
            Some((name, "latest")) => Word(name.into()),
            Some((name, version)) => Word(format!("{name}=={version}")),
            None => Word(word.into()),
        };
        let program = loop {
            let Word(word) = words.next().ok_or("uvx needs the name of a package")?;
            match word
                .split_once('=')
                .map_or((&*word, None), |(option, value)| (option, Some(value)))
            {
                (option @ ("--from" | "--with"), value) => {
                    let value = value.map(String::from).or_else(|| Some(words.next()?.0));
                    self.packages.push(requirement(&value.ok_or("an option of uvx has no value")?));
                    has_source |= option == "--from";
                }
                ("-q" | "--quiet", _) => {}
                _ if word.starts_with('-') => {
                    return Err("of uvx's own options, only --from and --with are known");
                }
                _ => break word,
            }
        };
        self.packages.extend((!has_source).then(|| requirement(&program)));
        self.command = program.split(['@', '=', '[', '<', '>']).next().map(String::from);
        self.args = words.collect();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(server: &str) -> String {
        let settle = || {
            let source =
                Document::parse("config.yaml".as_ref(), format!("mcpServers:\n  a: {server}"))?;
            let mut servers = source.decode::<crate::config::Config>()?.mcp;
            settle(&mut servers, &source).map(|()| servers["a"].identity())
        };
        settle().unwrap_or_else(|error| error.to_string())
    }

    #[test]
    fn the_usual_shapes_are_read_or_refused_with_the_cure() {
        for (server, expected) in [
            (
                "{command: uvx, args: [time, --port, 80]}",
                r#"["time",["--port","80"],null,["time"],"#,
            ),
            ("{command: uvx, args: [time@latest]}", r#"["time",[],null,["time"],"#),
            ("{command: uvx, args: [-q, time@1.2, -q]}", r#"["time",["-q"],null,["time==1.2"],"#),
            ("{command: uvx, args: [--from=a, --with, b==1, c]}", r#"["c",[],null,["a","b==1"],"#),
            ("{command: uvx, args: [--python, '3.12', a]}", ":2: mcpServers.a.args: of uvx's own"),
            ("{command: uvx, image: own}", r#"["uvx",[],"own",[],"#),
            (
                "{type: http, url: 'https://a.test/0123456789abcdefghijk/mcp'}",
                "a.test/[hidden]/mcp",
            ),
            ("{command: a, args: [--api-key, hunter2-hunter2]}", r#"["--api-key","[hidden]"]"#),
            ("{command: a, args: ['pg://me:hunter3-hunter3@db']}", "pg://me:[hidden]@db"),
            ("{type: sse, url: 'https://a.test'}", "often ends in /mcp"),
            ("{command: docker, args: [run]}", "give `image: NAME`"),
            ("{}", "give either"),
            (
                "{command: /opt/uvx, args: [a], disabled: false, autoApprove: []}",
                r#"["a",[],null,["a"],"#,
            ),
            ("{command: uvx time}", "goes in `args`"),
            ("{command: a, hosts: ['*']}", "expected a host"),
            ("{url: 'https://a.test', headers: {Host: b}}", "cannot be set"),
        ] {
            let found = settled(server);
            assert!(found.contains(expected), "{server} gave {found}");
        }
    }
}
