//! What the owner reads about the servers, and the tiers that they give.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::listing::Listed;
use super::{Server, Servers};
use crate::gate::Tier;
use crate::{lock, text};

const TIERS: &str =
    "read_only, reversible, externally_visible, destructive, account_security or suggested";

impl Servers {
    pub fn overview(&self) -> String {
        if self.0.is_empty() {
            return "There are no MCP servers. Add one under `mcp` in config.yaml, and restart me."
                .into();
        }
        let lines: Vec<_> =
            self.all().map(|server| format!("{}: {}", server.name, server.state())).collect();
        format!("{}\n\n/mcp NAME shows one's tools.", lines.join("\n"))
    }

    /// For a line of the prompt.
    pub fn names(&self) -> Vec<String> {
        self.all().map(|server| server.name.clone()).collect()
    }
}

fn line(tool: &Listed) -> String {
    let changed = if tool.was_changed { "changed, so it " } else { "" };
    let standing = match (tool.accepted, tool.suggested) {
        (Some(tier), _) => tier.to_string(),
        (None, Some(tier)) => format!("{changed}asks; the server suggests {tier}"),
        (None, None) => format!("{changed}asks"),
    };
    let description =
        text::reveal_invisible(&text::shorten(&text::one_line(&tool.description), 300));
    format!("• {} [{standing}] {description}", tool.name)
}

impl Server {
    fn state(&self) -> String {
        let listing = self.listing();
        let accepted = listing.tools.iter().filter(|tool| tool.accepted.is_some()).count();
        let tools = match listing.at {
            Some(_) => {
                format!("{}, {accepted} with a tier", text::count(listing.tools.len(), "tool"))
            }
            None => "its tools are not listed yet".into(),
        };
        let state = match lock(&self.failure).is_some() {
            true => "its last use failed",
            false if self.links.is_open() => "connected",
            false => "at rest",
        };
        format!("{tools}; {state}")
    }

    /// As it was last seen. Starting it could need a yes.
    pub fn check(&self) -> Result<String> {
        match (&*lock(&self.failure), self.listing().tools.len()) {
            (Some((_, why)), _) => anyhow::bail!(why.clone()),
            (None, 0) => Ok("it has not been started yet".into()),
            (None, tools) => {
                Ok(format!("it listed {} when it last ran", text::count(tools, "tool")))
            }
        }
    }

    pub fn details(&self) -> String {
        let (name, listing) = (&self.name, self.listing());
        let mut lines = vec![format!("{name}: {}", self.state())];
        lines.extend(listing.tools.iter().map(line));
        lines.extend((listing.left_out > 0).then(|| {
            format!(
                "Left out, for an odd or repeated name or a definition over 64 KiB: {}.",
                listing.left_out
            )
        }));
        lines.extend((!listing.tools.is_empty()).then(|| {
            format!(
                "\nThe words and suggestions are the server's own. A tool that is read_only or reversible runs with no question.\n\
                 /mcp accept {name} TOOL TIER\nTOOL can hold a *. TIER is {TIERS}."
            )
        }));
        lines.join("\n")
    }

    pub fn as_json(&self) -> Value {
        let tool = |tool: Listed| {
            json!({
                "name": self.name_of(&tool.name), "description": tool.description, "parameters": tool.parameters,
                "accepted": tool.accepted, "suggested": tool.suggested, "was_changed": tool.was_changed,
            })
        };
        let listing = self.listing();
        json!({"name": self.name, "listed_at": listing.at, "tools": listing.tools.into_iter().map(tool).collect::<Vec<_>>()})
    }

    /// With no `tier`, the tools ask again.
    pub fn accept(&self, pattern: &str, tier: Option<&str>) -> Result<String> {
        let changed = match tier.map(|tier| tier.to_lowercase().replace('-', "_")).as_deref() {
            None => self.set_tiers(pattern, |_| None),
            Some("suggested") => self.set_tiers(pattern, |tool| tool.accepted.or(tool.suggested)),
            Some(tier) => {
                let tier: Tier = serde_json::from_value(tier.into())
                    .ok()
                    .with_context(|| format!("The tier is {TIERS}."))?;
                self.set_tiers(pattern, |_| Some(tier))
            }
        };
        Ok(format!("Done.\n{}", changed?.iter().map(line).collect::<Vec<_>>().join("\n")))
    }
}
