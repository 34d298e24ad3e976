//! What a call would do, in the terms that the gate judges.

use std::fmt;

use serde::Deserialize;
use url::Url;

use crate::folders::SandboxPath;
use crate::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tier {
    ReadOnly,
    Reversible,
    ExternallyVisible,
    Destructive,
    AccountSecurity,
}

/// From the mildest to the strictest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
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
}

/// The gate asks the arguments themselves, so what it judges is what will run.
pub trait Describe {
    fn describe(&self) -> Action;
}

impl Action {
    pub fn new(kind: ActionKind, title: impl Into<String>, preview: impl Into<String>) -> Self {
        Self {
            kind,
            target: Target::None,
            title: title.into(),
            preview: preview.into(),
            is_plain_get: false,
        }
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
            Self::Url(url) => url.fmt(formatter),
        }
    }
}
