//! policy.yaml, and the decision that it gives for an action.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use serde::Deserialize;

use super::pattern::{Glob, TargetPattern};
use super::{ActionKind, Decision, Target, Tier};
use crate::config::yaml::Document;
use crate::net::{HostAndPort, Reach, is_plainly_private};
use crate::{lock, text};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    tiers: BTreeMap<Tier, Decision>,
    rules: Vec<Rule>,
    private_hosts: Vec<HostAndPort>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    action: String,
    /// A blank one is an error, or a half-written rule would cover everything.
    #[serde(default, deserialize_with = "present")]
    target: Option<TargetPattern>,
    decision: Decision,
}

fn present<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<TargetPattern>, D::Error> {
    TargetPattern::deserialize(value).map(Some)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Ruling {
    pub decision: Decision,
    /// What decided it, in words.
    pub rule: String,
}

impl Policy {
    pub fn read(file: &Path, known: &Vocabulary) -> Result<Self> {
        Self::new(&Document::read(file)?, known)
    }

    /// A rule that can match nothing is an error: the owner believes that it protects them.
    fn new(source: &Document, known: &Vocabulary) -> Result<Self> {
        let policy: Self = source.decode()?;
        for (index, rule) in policy.rules.iter().enumerate() {
            let at = |key, problem| source.error_at(&["rules", &index.to_string(), key], problem);
            let named: Vec<_> = known.actions.iter().filter(|kind| rule.names(kind.name)).collect();
            if named.is_empty() {
                return Err(at("action", known.unknown_action(&rule.action)));
            }
            if rule.target.as_ref().is_some_and(|target| {
                !named.iter().any(|kind| target.suits(kind.name, &known.folders))
            }) {
                return Err(at("target", known.unknown_target()));
            }
        }
        Ok(policy)
    }

    pub fn reach(&self, target: &Target) -> Reach {
        match target {
            Target::Url(url) if self.private_hosts.iter().any(|host| host.covers(url)) => {
                Reach::Listed
            }
            _ => Reach::Public,
        }
    }

    /// A rule beats its tier, and among matching rules the strictest wins.
    pub fn decide(&self, action: &str, tier: Tier, target: &Target) -> Ruling {
        if matches!(target, Target::Url(url) if is_plainly_private(url))
            && self.reach(target) == Reach::Public
        {
            return Ruling {
                decision: Decision::Deny,
                rule: "a private address that is not in private_hosts".into(),
            };
        }
        let matching = self.rules.iter().zip(1..).filter(|(rule, _)| {
            rule.names(action)
                && rule.target.as_ref().is_none_or(|pattern| pattern.matches(target, rule.decision))
        });
        if let Some((rule, number)) = matching.max_by_key(|(rule, _)| rule.decision) {
            let target = rule
                .target
                .as_ref()
                .map(|target| format!(" {}", target.written))
                .unwrap_or_default();
            return Ruling {
                decision: rule.decision,
                rule: format!("rule {number} of policy.yaml ({}{target})", rule.action),
            };
        }
        match self.tiers.get(&tier) {
            Some(&decision) => Ruling { decision, rule: format!("tiers.{tier} in policy.yaml") },
            None => Ruling {
                decision: tier.default_decision(),
                rule: format!("the default for {tier}"),
            },
        }
    }
}

impl Rule {
    fn names(&self, action: &str) -> bool {
        Glob::new_case_insensitive(self.action.trim()).matches(action)
    }
}

/// What a rule can name in this install.
pub struct Vocabulary {
    pub actions: Vec<ActionKind>,
    pub folders: Vec<String>,
}

impl Vocabulary {
    pub fn unknown_action(&self, written: &str) -> String {
        let names = || self.actions.iter().map(|kind| kind.name);
        let meant =
            text::nearest(written, names()).map(|meant| format!(" did you mean `{meant}`?"));
        let all = names().collect::<Vec<_>>().join(", ");
        format!("unknown action;{} The actions are {all}", meant.unwrap_or_default())
    }

    fn unknown_target(&self) -> String {
        format!(
            "it can never match: http actions take a host, file actions a path in one of {}, \
             and others no target",
            self.folders.join(", ")
        )
    }
}

/// Follows the file as it changes. While the file is wrong, the last good policy stays.
pub struct LivePolicy {
    file: PathBuf,
    known: Vocabulary,
    state: Mutex<Seen>,
}

struct Seen {
    /// Compared whole: timestamps are too coarse, and unreliable on some mounts.
    bytes: Option<Vec<u8>>,
    policy: Arc<Policy>,
    error: Option<String>,
}

impl LivePolicy {
    pub fn open(file: PathBuf, known: Vocabulary) -> Result<Self> {
        let bytes = std::fs::read(&file).ok();
        let policy = Arc::new(Policy::read(&file, &known)?);
        Ok(Self { file, known, state: Mutex::new(Seen { bytes, policy, error: None }) })
    }

    /// The policy in force, and what is wrong with the file if that is an older one.
    pub fn current(&self) -> (Arc<Policy>, Option<String>) {
        let mut seen = lock(&self.state);
        let bytes = std::fs::read(&self.file).ok();
        if bytes != seen.bytes {
            // Editors remove or empty a file on the way to saving it, and its denials must hold meanwhile.
            let read = match &bytes {
                Some(bytes) if !bytes.is_empty() => Policy::read(&self.file, &self.known),
                _ => Err(anyhow::anyhow!(
                    "{} is empty or gone; write {{}} in it for the defaults",
                    self.file.display()
                )),
            };
            seen.bytes = bytes;
            seen.error = read
                .as_ref()
                .err()
                .map(|error| format!("{error:#}; the last good policy stays in force"));
            match (read, &seen.error) {
                (Ok(policy), _) => seen.policy = Arc::new(policy),
                (Err(_), error) => tracing::error!("{}", error.as_deref().unwrap_or_default()),
            }
        }
        (seen.policy.clone(), seen.error.clone())
    }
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
