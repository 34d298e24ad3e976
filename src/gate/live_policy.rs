//! The policy in force: policy.yaml, and beside it what the owner has said in chat.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use super::action::is_read;
use super::policy::{Rule, strictest};
use super::{Decision, Grant, Policy, Ruling, Target, Tier, Vocabulary};
use crate::config::yaml::{self, Document};
use crate::config::{Home, write_private};
use crate::lock;

const CHAT_FILE_HEADER: &str =
    "# Steward rewrites this file for /policy and \"always\". Your own rules go in policy.yaml.\n";
const MAX_CHAT_ENTRIES: usize = 1000;
const MAX_CHAT_FILE_BYTES: usize = 1 << 20;
/// In read-only mode, the sandbox gets every folder read-only.
const ALLOWED_READ_ONLY: [&str; 3] = ["shell.run", "python.run", "file.send"];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChatPolicy {
    pub read_only: bool,
    pub rules: Vec<Rule>,
    pub always: Vec<Grant>,
}

pub struct InForce {
    pub file: Arc<Policy>,
    pub chat: Arc<ChatPolicy>,
    /// What is wrong with a file, whose last good content this then has.
    pub error: Option<String>,
}

impl InForce {
    /// Chat can tighten anything. It loosens only a tier's "confirm", and never account_security.
    pub fn decide(&self, action: &str, tier: Tier, target: &Target, secrets: &[String]) -> Ruling {
        let of_file = self.file.decide(action, tier, target);
        let changes =
            tier > Tier::ReadOnly && !is_read(action) && !ALLOWED_READ_ONLY.contains(&action);
        if self.chat.read_only && changes && of_file.decision != Decision::Deny {
            return Ruling::new(
                Decision::Deny,
                "read-only mode, which `/policy read-only off` ends",
            );
        }
        let can_loosen = can_loosen(&of_file, tier);
        if let Some((number, rule)) = strictest(&self.chat.rules, action, tier, target)
            && (can_loosen || rule.decision >= of_file.decision)
        {
            return Ruling::new(rule.decision, format!("entry {number} of /policy ({rule})"));
        }
        let wanted = Grant::new(action, target, secrets).filter(|_| can_loosen);
        match wanted.and_then(|wanted| self.chat.always.iter().find(|given| given.covers(&wanted)))
        {
            Some(given) => Ruling::new(Decision::Allow, format!("your \"always\" to {given}")),
            None => of_file,
        }
    }
}

pub fn can_loosen(ruling: &Ruling, tier: Tier) -> bool {
    ruling.is_default && ruling.decision == Decision::Confirm && tier != Tier::AccountSecurity
}

/// Follows both files as they change. While one is wrong, its last good content stays.
pub struct LivePolicy {
    pub known: Vocabulary,
    file: Mutex<Followed<Policy>>,
    chat: Mutex<Followed<ChatPolicy>>,
}

struct Followed<T> {
    path: PathBuf,
    /// Compared whole: timestamps are too coarse, and unreliable on some mounts.
    bytes: Option<Vec<u8>>,
    content: Arc<T>,
    error: Option<String>,
}

impl<T> Followed<T> {
    fn open(path: PathBuf, decode: impl Fn(&Document) -> Result<T>) -> Result<Mutex<Self>> {
        let bytes = std::fs::read(&path).ok();
        let content = Arc::new(decode(&Document::read(&path)?)?);
        Ok(Mutex::new(Self { path, bytes, content, error: None }))
    }

    fn refresh(&mut self, decode: impl Fn(&Document) -> Result<T>) -> (Arc<T>, Option<String>) {
        let bytes = std::fs::read(&self.path).ok();
        if bytes != self.bytes {
            // Editors remove or empty a file on the way to saving it, and its denials must hold meanwhile.
            let read = match &bytes {
                Some(bytes) if !bytes.is_empty() => {
                    Document::read(&self.path).and_then(|source| decode(&source))
                }
                _ => Err(anyhow!(
                    "{} is empty or gone; write {{}} in it for the defaults",
                    self.path.display()
                )),
            };
            self.bytes = bytes;
            self.error = None;
            match read {
                Ok(content) => self.content = Arc::new(content),
                Err(error) => {
                    let error = format!("{error:#}; the last good policy stays in force");
                    tracing::error!("{}", self.error.insert(error));
                }
            }
        }
        (self.content.clone(), self.error.clone())
    }
}

impl LivePolicy {
    pub fn open(home: &Home, known: Vocabulary) -> Result<Self> {
        let file = Followed::open(home.policy_file(), |source| Policy::new(source, &known))?;
        Ok(Self { file, chat: Followed::open(home.chat_policy_file(), Document::decode)?, known })
    }

    pub fn current(&self) -> InForce {
        let (file, error) = lock(&self.file).refresh(|source| Policy::new(source, &self.known));
        let (chat, chat_error) = lock(&self.chat).refresh(Document::decode);
        InForce { file, chat, error: error.or(chat_error) }
    }

    pub fn change<T>(&self, edit: impl FnOnce(&mut ChatPolicy) -> Result<T>) -> Result<T> {
        let mut followed = lock(&self.chat);
        let (chat, error) = followed.refresh(Document::decode);
        // Writing now would lose an edit that is only half done.
        if let Some(error) = error.filter(|_| followed.bytes.is_some()) {
            bail!(error);
        }
        let mut chat = ChatPolicy::clone(&chat);
        let edited = edit(&mut chat)?;
        let text = CHAT_FILE_HEADER.to_owned() + &yaml::to_text(&chat)?;
        if chat.rules.len() + chat.always.len() > MAX_CHAT_ENTRIES
            || text.len() > MAX_CHAT_FILE_BYTES
        {
            bail!("/policy is full, at {MAX_CHAT_ENTRIES} entries or 1 MiB; remove some");
        }
        write_private(&followed.path, text.as_bytes())?;
        Ok(edited)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gate::ActionKind;

    #[test]
    fn chat_tightens_anything_and_loosens_only_a_tiers_confirm() {
        let mut rng = fastrand::Rng::with_seed(4);
        let decisions = [Decision::Allow, Decision::Confirm, Decision::Deny];
        let target = Target::Url("https://a.test/x".parse().unwrap());
        let parse = |text: String| Document::parse("policy.yaml".as_ref(), text).unwrap();
        for _ in 0..500 {
            let tier = rng.choice([Tier::ExternallyVisible, Tier::AccountSecurity]).unwrap();
            let known = Vocabulary {
                actions: vec![ActionKind { name: "http.post", tier }],
                folders: Vec::new(),
            };
            let of_tier = rng.choice(decisions).unwrap();
            let [of_file, of_chat] = [(); 2].map(|()| rng.choice(decisions).filter(|_| rng.bool()));
            let rules = |decision: Option<Decision>| {
                let rule =
                    decision.map(|decision| format!("{{action: '*', decision: {decision}}}"));
                format!("rules: [{}]\n", rule.unwrap_or_default())
            };
            let file = parse(format!("{}tiers: {{{tier}: {of_tier}}}", rules(of_file)));
            let mut chat: ChatPolicy = parse(rules(of_chat)).decode().unwrap();
            chat.always.extend(Grant::new("http.post", &target, &[]).filter(|_| rng.bool()));
            let asked_for = of_chat.or((!chat.always.is_empty()).then_some(Decision::Allow));
            let file = Arc::new(Policy::new(&file, &known).unwrap());
            let policy = InForce { file, chat: Arc::new(chat), error: None };

            let written = of_file.unwrap_or(of_tier);
            let is_open =
                of_file.is_none() && of_tier == Decision::Confirm && tier != Tier::AccountSecurity;
            let expected =
                asked_for.map_or(written, |asked| if is_open { asked } else { asked.max(written) });
            assert_eq!(policy.decide("http.post", tier, &target, &[]).decision, expected);
        }
    }
}
