//! What a call would do, in the terms that the gate judges.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::folders::SandboxPath;
use crate::net::host_name;
use crate::protocol::Event;
use crate::text;

/// The name for all three reads together, in a rule or a grant.
pub const READ: &str = "http.read";
const READS: [&str; 4] = [READ, "http.get", "http.head", "http.git_fetch"];
/// Families that may need a yes, and yet send nothing of the model's away.
const LOCAL_FAMILIES: [&str; 4] = ["folder.", "sandbox.", "skill.", "task."];
/// The families whose actions are named by what the owner has installed.
pub const MCP: &str = "mcp.";
pub const PLUGIN: &str = "plugin.";

/// Its target is an event's organiser, so a grant can be for one sender's invitations.
pub const MARK_FREE: &str = "calendar.mark_free";

/// Their target is a site, on which one yes lasts for the run.
pub const BROWSER_ACT: &str = "browser.act";
pub const BROWSER_UPLOAD: &str = "browser.upload";

pub fn is_read(action: &str) -> bool {
    READS.contains(&action)
}

/// Whether an action of an outward tier counts as a write.
pub fn is_send(action: &str) -> bool {
    !is_read(action) && !LOCAL_FAMILIES.iter().any(|family| action.starts_with(family))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    ReadOnly,
    Reversible,
    ExternallyVisible,
    Destructive,
    AccountSecurity,
}

/// From the mildest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Allow,
    Confirm,
    Deny,
}

/// A name that policy.yaml can use, and its tier.
#[derive(Clone, Copy, Debug)]
pub struct ActionKind {
    pub name: &'static str,
    pub tier: Tier,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    None,
    Path(SandboxPath),
    Url(Url),
    /// A TCP connection to this URL's host and port.
    Socket(Url),
    /// Mail addresses, in small letters and in order.
    People(Vec<String>),
}

/// What a yes covers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Span {
    Once,
    /// Every action of its [`Grant`](super::Grant) until the run ends.
    Run,
    /// The same, but no longer than this.
    Limited(Duration),
    /// Its parts, in the runs of one task. Nothing is sent now, and no earlier yes stands for it.
    Task,
}

#[derive(Clone, Debug)]
pub struct Action {
    pub kind: ActionKind,
    pub target: Target,
    /// One line, such as "Send a POST request to example.com".
    pub title: String,
    /// Everything that will happen.
    pub preview: String,
    /// A GET that carries nothing but its URL. It is read-only if that URL was supplied.
    pub is_plain_get: bool,
    /// The names of the secrets that would be sent with it.
    pub secrets: Vec<String>,
    /// It changes what the model is told in later conversations.
    pub is_instruction: bool,
    pub span: Span,
    /// Something that the owner should know before answering.
    pub remark: Option<String>,
    /// A file that is shown just before the question.
    pub picture: Option<Event>,
    /// For a question about several actions at once. Each is judged by itself.
    pub parts: Vec<Action>,
}

/// The gate asks the arguments themselves, so what it judges is what will run.
pub trait Describe {
    fn describe(&self) -> Action;
}

impl ActionKind {
    /// For a name that is not known until Steward runs. Each is kept once, for good.
    pub fn named(name: &str, tier: Tier) -> Self {
        static NAMES: Mutex<BTreeSet<&str>> = Mutex::new(BTreeSet::new());
        let mut names = crate::lock(&NAMES);
        let name = names.get(name).copied().unwrap_or_else(|| name.to_owned().leak());
        names.insert(name);
        Self { name, tier }
    }
}

impl Action {
    pub fn new(kind: ActionKind, title: impl Into<String>, preview: impl Into<String>) -> Self {
        Self {
            kind,
            target: Target::None,
            title: title.into(),
            preview: preview.into(),
            is_plain_get: false,
            secrets: Vec::new(),
            is_instruction: false,
            span: Span::Once,
            remark: None,
            picture: None,
            parts: Vec::new(),
        }
    }

    /// Its parts, or else itself.
    pub fn leaves(&self) -> &[Self] {
        if self.parts.is_empty() { std::slice::from_ref(self) } else { &self.parts }
    }

    pub fn is_send(&self) -> bool {
        let sends =
            |leaf: &Self| leaf.kind.tier >= Tier::ExternallyVisible && is_send(leaf.kind.name);
        self.span != Span::Task && self.leaves().iter().any(sends)
    }

    /// The title, fit for one line of a chat or a listing.
    pub fn summary(&self) -> String {
        text::reveal_invisible(&text::shorten(&text::one_line(&self.title), 300))
    }

    pub fn on_file(kind: ActionKind, verb: &str, path: &SandboxPath, more: &str) -> Self {
        let action =
            Self::new(kind, format!("{verb} {path}"), format!("{path}\n\n{more}").trim_end());
        Self { target: Target::Path(path.clone()), ..action }
    }
}

impl Describe for Action {
    fn describe(&self) -> Action {
        self.clone()
    }
}

impl Target {
    pub fn people<'a>(addresses: impl IntoIterator<Item = &'a str>) -> Self {
        let all: BTreeSet<_> =
            addresses.into_iter().map(|address| address.trim().to_lowercase()).collect();
        if all.is_empty() { Self::None } else { Self::People(all.into_iter().collect()) }
    }

    pub fn url(&self) -> Option<&Url> {
        match self {
            Self::Url(url) | Self::Socket(url) => Some(url),
            Self::None | Self::Path(_) | Self::People(_) => None,
        }
    }
}

impl Tier {
    pub fn default_decision(self) -> Decision {
        match self {
            Self::ReadOnly | Self::Reversible => Decision::Allow,
            Self::ExternallyVisible | Self::Destructive => Decision::Confirm,
            Self::AccountSecurity => Decision::Deny,
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::ReadOnly => "read_only",
            Self::Reversible => "reversible",
            Self::ExternallyVisible => "externally_visible",
            Self::Destructive => "destructive",
            Self::AccountSecurity => "account_security",
        })
    }
}

impl fmt::Display for Decision {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::Allow => "allow",
            Self::Confirm => "confirm",
            Self::Deny => "deny",
        })
    }
}

impl fmt::Display for Target {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => Ok(()),
            Self::Path(path) => path.fmt(formatter),
            Self::People(addresses) => formatter.write_str(&addresses.join(", ")),
            Self::Url(url) => url.fmt(formatter),
            Self::Socket(url) => {
                let port = url.port_or_known_default().unwrap_or_default();
                write!(formatter, "{}:{port}", host_name(url))
            }
        }
    }
}
