//! What a server last said of its tools, and the tiers that the owner has accepted for them.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::{Context, Result, ensure};
use rmcp::model::{Tool, ToolAnnotations};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Server;
use crate::config::{scrub, write_private};
use crate::gate::{Glob, Tier};
use crate::{lock, text};

const MAX_TOOLS: usize = 1000;
const MAX_DEFINITION_BYTES: usize = 64 * 1024;
const LONGEST_DESCRIPTION: usize = 4000;
/// Seconds. A list that has not changed is not written again sooner.
const REWRITE_AFTER: i64 = 60 * 60;

/// Its JSON is stored data.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    /// A digest of the settings that say which server it is.
    server: String,
    /// `None` if the server has never been asked.
    pub at: Option<i64>,
    pub tools: Vec<Listed>,
    /// How many had a name or a size that is of no use.
    pub left_out: usize,
    /// These stay denied whatever the server lists, and whichever server has the name.
    #[serde(default)]
    denied: BTreeSet<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub name: String,
    pub description: String,
    pub parameters: Value,
    /// From the server's hints. Only the owner can make it count.
    pub suggested: Option<Tier>,
    /// Of its whole definition.
    pub digest: String,
    pub accepted: Option<Tier>,
    /// Its acceptance was withdrawn.
    pub was_changed: bool,
}

fn suggestion(hints: &ToolAnnotations) -> Option<Tier> {
    Some(match (hints.read_only_hint, hints.destructive_hint, hints.open_world_hint) {
        (None, None, _) => return None,
        // Even a read tells the open world what it is asked.
        (Some(true), _, Some(true)) => Tier::ExternallyVisible,
        (Some(true), ..) => Tier::ReadOnly,
        (_, Some(false), Some(false)) => Tier::Reversible,
        (_, Some(false), _) => Tier::ExternallyVisible,
        _ => Tier::Destructive,
    })
}

impl Listed {
    fn new(tool: Tool, before: Option<&Self>, is_denied: bool) -> Option<Self> {
        let Tool { name, title, description, input_schema, output_schema, annotations, .. } = tool;
        let definition =
            json!([name, title, description, input_schema, output_schema, annotations]).to_string();
        let is_plain = (1..=128).contains(&name.len())
            && name.bytes().all(|c| c.is_ascii_alphanumeric() || b"_-./".contains(&c));
        let digest = text::digest(&definition);
        let (was_accepted, is_same) = (
            before.and_then(|before| before.accepted),
            before.is_some_and(|before| before.digest == digest),
        );
        let accepted =
            is_denied.then_some(Tier::AccountSecurity).or(was_accepted.filter(|_| is_same));
        let about = scrub(description.as_deref().or(title.as_deref()).unwrap_or_default().trim());
        (is_plain && definition.len() <= MAX_DEFINITION_BYTES).then(|| Self {
            name: name.into(),
            description: text::shorten(&about, LONGEST_DESCRIPTION).into(),
            parameters: serde_json::from_str(&scrub(&json!(input_schema).to_string()))
                .unwrap_or_default(),
            suggested: annotations.as_ref().and_then(suggestion),
            digest,
            was_changed: accepted.is_none()
                && before.is_some_and(|before| before.accepted.is_some() || before.was_changed),
            accepted,
        })
    }
}

impl Server {
    /// One that cannot be read, or is another server's, is an empty one.
    pub fn listing(&self) -> Listing {
        let server = text::digest(&self.config.identity());
        let stored = std::fs::read(&self.list_file)
            .ok()
            .and_then(|json| serde_json::from_slice::<Listing>(&json).ok());
        match stored.unwrap_or_default() {
            stored if stored.server == server => stored,
            Listing { denied, .. } => Listing { server, denied, ..<_>::default() },
        }
    }

    fn edit_listing<T>(&self, edit: impl FnOnce(&mut Listing) -> Result<T>) -> Result<T> {
        let _alone = lock(&self.editing_list);
        let before = self.listing();
        let mut listing = before.clone();
        let edited = edit(&mut listing)?;
        if listing != before {
            write_private(&self.list_file, &serde_json::to_vec(&listing)?)?;
        }
        Ok(edited)
    }

    /// Returns the digest of each by its name.
    pub(super) fn note_tools(&self, tools: Vec<Tool>) -> Result<HashMap<String, String>> {
        ensure!(tools.len() <= MAX_TOOLS, "it lists more than {MAX_TOOLS} tools");
        // Of two with one name, there is no knowing which the server would run.
        let mut seen = HashSet::new();
        let twins: HashSet<_> = tools
            .iter()
            .map(|tool| tool.name.clone())
            .filter(|name| !seen.insert(name.clone()))
            .collect();
        self.edit_listing(|listing| {
            let before: HashMap<_, _> =
                listing.tools.iter().map(|tool| (&*tool.name, tool)).collect();
            let (count, now) = (tools.len(), chrono::Utc::now().timestamp());
            let listed =
                tools.into_iter().filter(|tool| !twins.contains(&tool.name)).filter_map(|tool| {
                    let before = before.get(&*tool.name).copied();
                    let is_denied = listing.denied.contains(&*tool.name);
                    Listed::new(tool, before, is_denied)
                });
            listing.tools = listed.collect();
            listing.left_out = count - listing.tools.len();
            listing.at =
                listing.at.filter(|at| (0..REWRITE_AFTER).contains(&(now - at))).or(Some(now));
            Ok(listing.tools.iter().map(|tool| (tool.name.clone(), tool.digest.clone())).collect())
        })
    }

    /// Gives each tool that the pattern names the tier that `choose` picks, and returns them.
    pub(super) fn set_tiers(
        &self,
        pattern: &str,
        choose: impl Fn(&Listed) -> Option<Tier>,
    ) -> Result<Vec<Listed>> {
        self.edit_listing(|listing| {
            listing.at.with_context(|| format!("Look at its tools first: /mcp {}", self.name))?;
            let glob = Glob::new(pattern);
            let mut changed = Vec::new();
            for tool in listing.tools.iter_mut().filter(|tool| glob.matches(&tool.name)) {
                (tool.accepted, tool.was_changed) = (choose(tool), false);
                match tool.accepted {
                    Some(Tier::AccountSecurity) => listing.denied.insert(tool.name.clone()),
                    _ => listing.denied.remove(&tool.name),
                };
                changed.push(tool.clone());
            }
            ensure!(
                !changed.is_empty(),
                "{} has no tool {}.",
                self.name,
                text::shorten(pattern, 128)
            );
            Ok(changed)
        })
    }
}
