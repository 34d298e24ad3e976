//! policy.yaml, and the decision that it gives for an action.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::action::{MCP, PLUGIN, READ, is_read};
use super::pattern::{Glob, TargetPattern, takes_path, takes_people, takes_url};
use super::{ActionKind, Decision, Target, Tier};
use crate::config::yaml::Document;
use crate::folders::SandboxPath;
use crate::net::{HostAndPort, Reach, is_plainly_private, web_url};
use crate::text;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    pub tiers: BTreeMap<Tier, Decision>,
    pub rules: Vec<Rule>,
    pub private_hosts: Vec<HostAndPort>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    /// A name, a pattern of names, or a tier.
    pub action: String,
    /// A blank one is an error, or a half-written rule would cover everything.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub target: Option<TargetPattern>,
    pub decision: Decision,
}

fn present<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<TargetPattern>, D::Error> {
    TargetPattern::deserialize(value).map(Some)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ruling {
    pub decision: Decision,
    /// What decided it, in words.
    pub rule: String,
    /// No rule matched, so the tier decided.
    pub is_default: bool,
}

impl Ruling {
    pub fn new(decision: Decision, rule: impl Into<String>) -> Self {
        Self { decision, rule: rule.into(), is_default: false }
    }

    /// Whether a yes that `rule` asked for answers this too. Another rule wants a yes of its own.
    pub(super) fn is_answered_by(&self, rule: &str) -> bool {
        self.is_default || self.rule == rule
    }
}

impl Policy {
    pub fn new(source: &Document, known: &Vocabulary) -> Result<Self> {
        let policy: Self = source.decode()?;
        // A tool that is gone, or not yet listed, must not keep Steward from starting.
        for (index, rule) in
            policy.rules.iter().enumerate().filter(|(_, rule)| !rule.is_for_added_tool())
        {
            rule.check(known).map_err(|(key, problem)| {
                source.error_at(&["rules", &index.to_string(), key], problem)
            })?;
        }
        Ok(policy)
    }

    pub fn reach(&self, target: &Target) -> Reach {
        match target.url() {
            Some(url) if self.private_hosts.iter().any(|host| host.covers(url)) => Reach::Listed,
            _ => Reach::Public,
        }
    }

    /// A rule beats its tier, and among matching rules the strictest wins.
    pub fn decide(&self, action: &str, tier: Tier, target: &Target) -> Ruling {
        if target.url().is_some_and(is_plainly_private) && self.reach(target) == Reach::Public {
            return Ruling::new(Decision::Deny, "a private address that is not in private_hosts");
        }
        if let Some((number, rule)) = strictest(&self.rules, action, tier, target) {
            return Ruling::new(rule.decision, format!("rule {number} of policy.yaml ({rule})"));
        }
        let (decision, rule) = match self.tiers.get(&tier) {
            Some(&decision) => (decision, format!("tiers.{tier} in policy.yaml")),
            None => (tier.default_decision(), format!("the default for {tier}")),
        };
        Ruling { decision, rule, is_default: true }
    }
}

/// The strictest rule that matches, and its number from 1.
pub fn strictest<'a>(
    rules: &'a [Rule],
    action: &str,
    tier: Tier,
    target: &Target,
) -> Option<(usize, &'a Rule)> {
    let matches = |(_, rule): &(usize, &Rule)| {
        // A bare connection could speak HTTP to a host that is closed to it.
        let closes_host = matches!(target, Target::Socket(_))
            && rule.decision == Decision::Deny
            && rule.target.is_some()
            && rule.names("http.get", tier);
        (closes_host || rule.names(action, tier))
            && rule.target.as_ref().is_none_or(|pattern| pattern.matches(target, rule.decision))
    };
    (1..).zip(rules).filter(matches).max_by_key(|(_, rule)| rule.decision)
}

impl Rule {
    pub fn names(&self, action: &str, tier: Tier) -> bool {
        let glob = Glob::new_case_insensitive(self.action.trim());
        glob.matches(action)
            || (is_read(action) && self.action.trim().eq_ignore_ascii_case(READ))
            || self.action.trim().eq_ignore_ascii_case(&tier.to_string())
    }

    pub fn is_for_added_tool(&self) -> bool {
        let action = self.action.trim().to_lowercase();
        self.target.is_none() && [MCP, PLUGIN].iter().any(|family| action.starts_with(family))
    }

    /// A rule that can match nothing is an error: the owner believes that it protects them.
    /// The error is the key at fault, and what is wrong with it.
    pub fn check(&self, known: &Vocabulary) -> Result<(), (&'static str, String)> {
        let named: Vec<_> =
            known.actions.iter().filter(|kind| self.names(kind.name, kind.tier)).collect();
        if named.is_empty() {
            return Err(("action", known.unknown_action(&self.action)));
        }
        match &self.target {
            Some(target) if !named.iter().any(|kind| target.suits(kind.name, &known.folders)) => {
                Err(("target", known.unknown_target()))
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.action)?;
        self.target.iter().try_for_each(|target| write!(formatter, " {}", target.written))
    }
}

/// What a rule can name in this install.
#[derive(Clone)]
pub struct Vocabulary {
    pub actions: Vec<ActionKind>,
    pub folders: Vec<String>,
}

impl Vocabulary {
    pub fn unknown_action(&self, written: &str) -> String {
        let names = || self.actions.iter().map(|kind| kind.name);
        let meant =
            text::nearest(written, names()).map(|meant| format!(" did you mean `{meant}`?"));
        let all = text::list(&names().map(String::from).collect::<Vec<_>>(), 60, ", ");
        format!("unknown action;{} The actions are {all}", meant.unwrap_or_default())
    }

    fn unknown_target(&self) -> String {
        format!(
            "it can never match: http, tcp and browser actions take a host, file actions and share.publish a path in one \
             of {}, mail.send and calendar.mark_free an address, and others no target",
            self.folders.join(", ")
        )
    }
}

/// A target as the owner types one for this action.
pub fn parse_target(action: &str, written: Option<&str>) -> Result<Target> {
    let Some(written) = written else { return Ok(Target::None) };
    let url = || match written.contains("://") {
        true => web_url(written),
        false => web_url(&format!("https://{written}")),
    };
    Ok(match action.split('.').next() {
        Some("tcp") => Target::Socket(url().context("expected HOST:PORT")?),
        _ if takes_url(action) => Target::Url(url()?),
        _ if takes_people(action) => Target::people(written.split(',')),
        _ if takes_path(action) => {
            Target::Path(SandboxPath::try_from(written.to_owned()).map_err(anyhow::Error::msg)?)
        }
        _ => bail!("{action} has no target"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const KNOWN: [ActionKind; 3] = [
        ActionKind { name: "file.read", tier: Tier::ReadOnly },
        ActionKind { name: "http.post", tier: Tier::ExternallyVisible },
        ActionKind { name: "shell.run", tier: Tier::Reversible },
    ];

    fn parse(text: &str) -> Result<Policy> {
        Policy::new(
            &Document::parse("policy.yaml".as_ref(), text.into())?,
            &Vocabulary { actions: KNOWN.into(), folders: vec!["/folders/notes".into()] },
        )
    }

    #[test]
    fn the_strictest_matching_rule_wins_in_any_order_and_beats_the_tier() {
        let mut rng = fastrand::Rng::with_seed(2);
        let target = Target::Url("https://a.test/x".parse().unwrap());
        let decisions = [Decision::Allow, Decision::Confirm, Decision::Deny];
        for _ in 0..300 {
            let tier = rng.choice(decisions).unwrap();
            let mut text = format!("tiers: {{externally_visible: {tier}}}\nrules:\n");
            let mut strictest = None;
            for _ in 0..rng.usize(..5) {
                let action = rng.choice(["http.post", "HTTP.*", "*"]).unwrap();
                let (host, decision) =
                    (rng.choice(["a.test", "b.test"]).unwrap(), rng.choice(decisions).unwrap());
                text +=
                    &format!("  - {{action: '{action}', target: {host}, decision: {decision}}}\n");
                strictest = strictest.max((host == "a.test").then_some(decision));
            }
            let ruling =
                parse(&text).unwrap().decide("http.post", Tier::ExternallyVisible, &target);
            assert_eq!(ruling.decision, strictest.unwrap_or(tier), "{text}");
        }
    }

    #[test]
    fn no_rule_opens_an_unlisted_private_address() {
        let policy =
            parse("rules: [{action: '*', decision: allow}]\nprivate_hosts: ['10.0.0.1:80']")
                .unwrap();
        let decide = |url: &str| {
            policy.decide("http.post", Tier::ReadOnly, &Target::Url(url.parse().unwrap())).decision
        };
        assert_eq!(decide("http://10.0.0.1/"), Decision::Allow);
        assert_eq!(decide("http://10.0.0.1:81/"), Decision::Deny);
    }

    #[test]
    fn a_rule_that_cannot_work_is_an_error_with_its_line() {
        for (text, expected) in [
            (
                "rules:\n- {action: http.pots, decision: deny}",
                ":2: rules.0.action: unknown action; did you mean `http.post`?",
            ),
            (
                "rules:\n- {action: shell.run, target: rm, decision: deny}",
                ":2: rules.0.target: it can never match",
            ),
            (
                "rules:\n- action: http.post\n  decision: Deny",
                ":3: rules.0.decision: unknown value; did you mean `deny`?",
            ),
            ("rules:\n- action: http.post\n  target:\n  decision: allow", ":3: rules.0.target"),
            ("rules:\n- action: http.post", ":2: rules.0: missing field `decision`"),
            (
                "rules: [{action: file.*, target: /folders/note/a, decision: deny}]",
                "can never match",
            ),
            ("tiers:\n  destructiv: deny", "did you mean `destructive`?"),
            ("private_hosts:\n- 192.168.0.0/16", ":2: private_hosts.0: expected HOST or HOST:PORT"),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(expected), "{text:?} gave {error}");
        }
    }
}
