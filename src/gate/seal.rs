//! The grant of code that is not Steward's own: a plugin's, or an MCP server's.

use super::live_policy::can_loosen;
use super::{Action, Decision, Ruling, TargetPattern, Tier, is_read};
use crate::net::Reach;

#[derive(Clone, Debug, Default)]
pub struct Seal {
    /// Such as "the plugin weather".
    pub name: String,
    /// It reads from these with no question.
    pub hosts: Vec<TargetPattern>,
    /// It can use no others.
    pub secrets: Vec<String>,
    /// It holds nothing of the owner's, so it reads from any public host, and does nothing else.
    pub is_installing: bool,
}

impl Seal {
    /// What stands in place of policy's ruling. A rule of the owner's beats the grant.
    pub(super) fn amend(
        &self,
        ruling: Ruling,
        action: &Action,
        tier: Tier,
        reach: Reach,
    ) -> Ruling {
        let (name, reads) = (&self.name, is_read(action.kind.name));
        let denial = |why| Ruling::new(Decision::Deny, format!("Steward, because {why}"));
        if let Some(secret) = action.secrets.iter().find(|secret| !self.secrets.contains(secret)) {
            return denial(format!("{name} was not given the secret {secret}"));
        }
        if self.is_installing && !reads {
            return denial("an install only reads".into());
        }
        let is_granted = (self.is_installing && reach == Reach::Public)
            || self.hosts.iter().any(|host| host.matches(&action.target, Decision::Allow));
        match reads && is_granted && can_loosen(&ruling, tier) {
            true => Ruling::new(Decision::Allow, format!("the grant of {name}")),
            false => ruling,
        }
    }
}
