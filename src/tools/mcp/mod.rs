//! The tools of the owner's MCP servers.

mod link;
mod listing;
mod report;
mod result;
mod session;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail, ensure};
use futures_util::future::join_all;
use serde_json::{Map, Value};

use self::link::{Links, Reached};
use self::listing::Listed;
pub use self::session::carrier;
use super::run_code::Enclosure;
use super::{Context, Output};
use crate::config::{Home, McpConfig};
use crate::gate::{Action, ActionKind, Describe, MCP, Tier};
use crate::store::Outcome;
use crate::{lock, text};

pub const LIST: ActionKind = ActionKind { name: "mcp.list", tier: Tier::ReadOnly };
const MAX_ARGUMENT_BYTES: usize = 1 << 20;
/// `find_tools` leaves a server alone for this long after it has failed.
const REST: Duration = Duration::from_mins(5);
/// Seconds. A server elsewhere can gain tools at any time.
const LIST_LASTS: i64 = 24 * 60 * 60;

#[derive(Default)]
pub struct Servers(Vec<Server>);

pub struct Server {
    pub name: String,
    pub config: McpConfig,
    storage: PathBuf,
    list_file: PathBuf,
    editing_list: Mutex<()>,
    links: Links,
    /// The latest try to reach it, if that failed.
    failure: Mutex<Option<(Instant, String)>>,
}

struct Call<'a> {
    server: &'a Server,
    tool: Listed,
    arguments: &'a Map<String, Value>,
}

impl Servers {
    /// Starts none.
    pub fn new(home: &Home, configured: &BTreeMap<String, McpConfig>) -> Self {
        let server = |(name, config): (&String, &McpConfig)| Server {
            name: name.clone(),
            config: config.clone(),
            storage: home.extension(&format!("{MCP}{name}")),
            list_file: home.mcp_lists().join(format!("{name}.json")),
            editing_list: <_>::default(),
            links: <_>::default(),
            failure: <_>::default(),
        };
        Self(configured.iter().filter(|(_, config)| config.enabled).map(server).collect())
    }

    pub fn all(&self) -> impl Iterator<Item = &Server> {
        self.0.iter()
    }

    pub fn find(&self, name: &str) -> Result<&Server> {
        self.all().find(|server| server.name.eq_ignore_ascii_case(name)).with_context(|| {
            let meant = text::nearest(name, self.all().map(|server| &*server.name));
            let hint = meant.map(|meant| format!(" Try {meant}.")).unwrap_or_default();
            format!("There is no MCP server {:?}.{hint}", text::shorten(name, 64))
        })
    }

    /// For when no call is under way any longer.
    pub fn shut_down(&self) {
        self.all().for_each(|server| server.links.close());
    }
}

impl Server {
    pub fn name_of(&self, tool: &str) -> String {
        format!("{MCP}{}.{tool}", self.name)
    }

    pub fn kind_of(&self, tool: &Listed) -> ActionKind {
        ActionKind::named(&self.name_of(&tool.name), tool.accepted.unwrap_or(Tier::Destructive))
    }

    /// Asks the server for its tools. Returns the failure, if there is one.
    pub async fn list_anew(&self, context: &Context) -> Result<Option<Output>> {
        let part = context.with(context.origin.part(format!("{MCP}{}", self.name)));
        part.authorize(Action::new(LIST, format!("List the tools of {}", self.name), ""))
            .await?
            .spend();
        let output = match self.reach(None, &part).await {
            Ok(Reached::Failed { output, .. }) => output,
            reached => Output::of(reached.map(|_| Output::default())),
        };
        part.record(output.outcome()).await?;
        Ok(output.failed.then_some(output))
    }

    /// It is started again at its next use, with its packages fetched anew.
    pub async fn renew(&self) -> Result<()> {
        self.links
            .while_closed(self.config.timeout, || Enclosure::forget_packages(&self.storage))
            .await
    }

    fn listed(&self, tool: &str) -> Option<Listed> {
        self.listing().tools.into_iter().find(|listed| listed.name == tool)
    }
}

/// Lists the tools of servers that are new. Returns what failed, which is outside text.
pub async fn discover(context: &Context) -> Vec<String> {
    let list = async |server: &Server| {
        let is_wanted = context
            .services
            .specialist
            .as_ref()
            .is_none_or(|own| own.may_use_any(&server.name_of("")));
        let is_resting = lock(&server.failure).as_ref().is_some_and(|(at, _)| at.elapsed() < REST);
        let is_stale =
            |at| server.config.url.is_some() && chrono::Utc::now().timestamp() - at > LIST_LASTS;
        if !is_wanted || !server.listing().at.is_none_or(is_stale) {
            return None;
        }
        let why = match is_resting {
            true => lock(&server.failure).clone()?.1,
            false => Output::of(server.list_anew(context).await.transpose()?).in_full(),
        };
        Some(format!(
            "The MCP server {} gave no list: {}",
            server.name,
            text::shorten_middle(&why, 600)
        ))
    };
    join_all(context.services.mcp.all().map(list)).await.into_iter().flatten().collect()
}

impl Describe for Call<'_> {
    fn describe(&self) -> Action {
        let Self { server, tool, arguments } = self;
        let (name, own) = (&server.name, &tool.name);
        let place = server
            .config
            .address()
            .map(|url| format!(" at {}", url.authority()))
            .unwrap_or_default();
        let standing = match (tool.was_changed, tool.accepted) {
            (true, _) => Some("The server has changed this tool since you accepted it."),
            (_, None) => Some("You have accepted no tier for this tool, so it asks each time."),
            _ => None,
        };
        let preview = format!(
            "{}\n{}",
            server.name_of(own),
            serde_json::to_string_pretty(arguments).unwrap_or_default()
        );
        Action {
            remark: standing.map(|standing| format!("{standing} See /mcp {name}")),
            ..Action::new(server.kind_of(tool), format!("Use {own} of {name}{place}"), preview)
        }
    }
}

pub async fn call(name: &str, arguments: Value, context: &Context) -> Result<Output> {
    let (server, tool) =
        name[MCP.len()..].split_once('.').context("Not run: expected mcp.SERVER.TOOL")?;
    let server = context.services.mcp.find(server)?;
    let arguments =
        arguments.as_object().context("Not run: the arguments are not a JSON object")?;
    ensure!(
        serde_json::to_vec(arguments)?.len() <= MAX_ARGUMENT_BYTES,
        "Not run: the arguments are over 1 MiB"
    );
    if server.listed(tool).is_none()
        && let Some(failure) = server.list_anew(context).await?
    {
        return Ok(failure);
    }
    // The gate judges the tool as it was last listed, and again if the server now lists it otherwise.
    for _ in 0..2 {
        let tool = server.listed(tool).with_context(|| {
            format!(
                "Not run: {} has no tool {:?}. Try find_tools.",
                server.name,
                text::shorten(tool, 64)
            )
        })?;
        let call = context.authorize(Call { server, tool, arguments }).await?.spend();
        let output = match server.reach(Some(&call), context).await? {
            Reached::Listed => {
                context.record(Outcome::NotRun).await?;
                continue;
            }
            Reached::Failed { output, outcome } => {
                context.record(outcome).await.map(|()| output)?
            }
            Reached::Answered { answer, remarks } => {
                let mut output = result::output_of(answer, &server.name, context);
                remarks.iter().for_each(|remark| output.add_outside(remark));
                output
            }
        };
        return context.offer_withheld(output).await;
    }
    bail!("Not run: the server keeps changing this tool")
}
