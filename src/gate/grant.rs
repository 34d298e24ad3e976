//! Leave that outlasts one action: for a run, for a task, or for good.

use std::collections::HashMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::action::{BROWSER_ACT, BROWSER_UPLOAD, MARK_FREE, READ, is_read};
use super::{Action, Holder, Ruling, Target};
use crate::net::site_name;
use crate::text::digest;

const SCRIPT: &str = "script.run";

/// Reads from one host, or one action on exactly one target; with no secrets but these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub action: String,
    pub target: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub secrets: Vec<String>,
}

impl Grant {
    /// The narrowest one that is of use. Only actions on the network, and marking invitations free, have one.
    pub fn new(action: &str, target: &Target, secrets: &[String]) -> Option<Self> {
        let (action, target) = match is_read(action) {
            true => (READ, site_name(target.url()?)),
            false if action == MARK_FREE && *target != Target::None => (action, target.to_string()),
            // It stands for many methods.
            false if action == "http.other" => return None,
            false => (action, target.url().map(|_| target.to_string())?),
        };
        Some(Self { action: action.into(), target, secrets: secrets.into() })
    }

    pub fn of(action: &Action) -> Option<Self> {
        Self::new(action.kind.name, &action.target, &action.secrets)
    }

    /// A script's own run has one too, for a policy that asks before all code.
    pub fn for_task(action: &Action, holder: Holder) -> Option<Self> {
        let is_script =
            holder == Holder::Script && ["shell.run", "python.run"].contains(&action.kind.name);
        let script = || Self { action: SCRIPT.into(), target: String::new(), secrets: Vec::new() };
        Self::of(action).or(is_script.then(script))
    }

    /// What the owner should know before giving these to a task.
    pub fn warning<'a>(mut grants: impl Iterator<Item = &'a Self>) -> Option<&'static str> {
        grants
            .any(|grant| grant.action.starts_with("tcp."))
            .then_some("What goes over a bare connection is hidden from the gate.")
    }

    pub fn covers(&self, wanted: &Self) -> bool {
        (&self.action, &self.target) == (&wanted.action, &wanted.target)
            && wanted.secrets.iter().all(|secret| self.secrets.contains(secret))
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { action, target, secrets } = self;
        match action.strip_prefix("http.") {
            Some("read") => write!(formatter, "reading from {target}"),
            Some(method) => write!(formatter, "any {} to {target}", method.to_uppercase()),
            None if action == MARK_FREE => {
                write!(formatter, "marking events from {target} as free")
            }
            None if action == BROWSER_ACT => {
                write!(formatter, "any typing and clicking on {target}")
            }
            None if action == BROWSER_UPLOAD => write!(formatter, "uploading any file to {target}"),
            None if action == SCRIPT => write!(formatter, "running its script"),
            None => write!(formatter, "connections to {target}"),
        }?;
        match &secrets[..] {
            [] => Ok(()),
            names => write!(formatter, " with the secret {}", names.join(", ")),
        }
    }
}

/// What the owner has answered during one run, for more than one action.
#[derive(Default)]
pub struct RunGrants {
    granted: Vec<ForRun>,
    refused: Vec<Grant>,
}

pub struct ForRun {
    pub grant: Grant,
    pub until: Option<Instant>,
    /// What had the owner asked.
    pub rule: String,
}

/// The requests of an approved batch that are still to be sent, by digest.
#[derive(Default)]
pub struct Tickets(HashMap<String, u32>);

fn ticket(action: &Action) -> String {
    digest(&format!("{}\n{}", action.kind.name, action.preview))
}

impl RunGrants {
    pub fn grant(&mut self, granted: ForRun) {
        self.granted.push(granted);
    }

    pub fn refuse(&mut self, grant: Grant) {
        self.refused.push(grant);
    }

    pub fn forget_refusals(&mut self) {
        self.refused.clear();
    }

    /// `Some` if it is granted, with the time at which that ends.
    pub fn granted(&self, wanted: &Grant, asking: &Ruling) -> Option<Option<Instant>> {
        let holds = |ForRun { grant, until, rule }: &&ForRun| {
            grant.covers(wanted)
                && asking.is_answered_by(rule)
                && until.is_none_or(|until| Instant::now() < until)
        };
        self.granted.iter().find(holds).map(|granted| granted.until)
    }

    pub fn is_refused(&self, wanted: &Grant) -> bool {
        self.refused.iter().any(|refused| refused.covers(wanted))
    }
}

impl Tickets {
    pub fn add(&mut self, action: &Action) {
        *self.0.entry(ticket(action)).or_default() += 1;
    }

    pub fn take(&mut self, action: &Action) -> bool {
        let left = (!self.0.is_empty()).then(|| self.0.get_mut(&ticket(action)));
        left.flatten().filter(|left| **left > 0).map(|left| *left -= 1).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grant(action: &str, url: &str, secrets: &[&str]) -> Grant {
        let secrets: Vec<_> = secrets.iter().map(|name| name.to_string()).collect();
        Grant::new(action, &Target::Url(url.parse().unwrap()), &secrets).unwrap()
    }

    #[test]
    fn a_grant_covers_nothing_beside_what_it_names() {
        let reads = grant("http.get", "https://a.test/x", &[]);
        let lights = grant("http.post", "https://a.test/lights", &["KEY"]);
        for (given, action, url, secrets, expected) in [
            (&reads, "http.head", "http://A.test./y?z", &[][..], true),
            (&reads, "http.git_fetch", "https://a.test/r/git-upload-pack", &[], true),
            (&reads, "http.get", "https://a.test/x", &["KEY"], false),
            (&reads, "http.get", "https://a.test:8443/x", &[], false),
            (&reads, "http.get", "https://b.a.test/x", &[], false),
            (&reads, "http.post", "https://a.test/x", &[], false),
            (&lights, "http.post", "https://a.test/lights", &["KEY"], true),
            (&lights, "http.post", "https://a.test/lights", &["KEY", "OTHER"], false),
            (&lights, "http.post", "https://a.test/lights/x", &[], false),
            (&lights, "http.post", "https://a.test/lights?_method=DELETE", &[], false),
            (&lights, "http.post", "http://a.test/lights", &[], false),
            (&lights, "http.put", "https://a.test/lights", &[], false),
        ] {
            assert_eq!(given.covers(&grant(action, url, secrets)), expected, "{action} {url}");
        }
    }

    #[test]
    fn a_limited_grant_ends() {
        let (mut grants, ssh) =
            (RunGrants::default(), grant("tcp.connect", "https://a.test:22", &[]));
        for hours in [0, 1] {
            let until = Some(Instant::now() + std::time::Duration::from_hours(hours));
            grants.grant(ForRun { grant: ssh.clone(), until, rule: "rule".into() });
            let asking = Ruling::new(crate::gate::Decision::Confirm, "rule");
            assert_eq!(grants.granted(&ssh, &asking).is_some(), hours > 0);
        }
    }
}
