//! Keeps keys out of memory and its history.

use anyhow::{Result, ensure};

use super::Memory;
use crate::config::scrub;
use crate::protocol::HOOK_TOKEN_PREFIX;
use crate::secrets::Secrets;

/// How the keys of well-known services start.
const KEY_STARTS: [&str; 11] = [
    "sk-",
    "sk_live_",
    "ghp_",
    "gho_",
    "github_pat_",
    "glpat-",
    "xoxb-",
    "xoxp-",
    "AKIA",
    "AIza",
    HOOK_TOKEN_PREFIX,
];

/// One that Steward has, or one that plainly is a key.
pub fn holds_secret(text: &str, secrets: &Secrets) -> bool {
    let is_key = |word: &str| {
        let has_random_run = || {
            word.split(['-', '_'])
                .any(|run| run.len() >= 16 && run.contains(|c: char| c.is_ascii_digit()))
        };
        KEY_STARTS.iter().any(|start| word.starts_with(start)) && has_random_run()
    };
    text.contains("PRIVATE KEY-----")
        || text.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c)).any(is_key)
        || scrub(text) != text
        || secrets.occur_in(text)
}

impl Memory {
    pub fn refuse_secrets(&self, text: &str) -> Result<()> {
        ensure!(
            !holds_secret(text, &self.secrets),
            "it holds a key or token, which is not kept in memory or in a skill. `steward secret set` stores one"
        );
        Ok(())
    }
}
