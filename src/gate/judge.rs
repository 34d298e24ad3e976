//! What policy, the run's grants and the conversation's past say about an action. It asks nobody.

use std::sync::atomic::Ordering;

use anyhow::Result;
use tokio::time::Instant;

use super::live_policy::{InForce, can_loosen};
use super::{
    Action, BROWSER_ACT, BROWSER_UPLOAD, Decision, Gate, Grant, MCP, Origin, Role, Ruling, Span,
    Tier, is_read,
};
use crate::lock;
use crate::net::Reach;
use crate::store::Author;

const FREE_FETCHES_PER_RUN: u32 = 50;
const COMPOSED: &str = "The model may have composed this address, so it could carry your data.";
const NO_FREE_FETCHES: &str = "This run has used up the pages that it may read without asking.";
const PRIVATE: &str = "This address is on a private network, and you did not write it.";
const MAY_REPEAT: &str =
    "The last attempt was cut off and may have gone through. This could repeat it.";
const MARKED: &str =
    "This conversation has read outside text, which could have shaped this change.";

pub struct Judgement {
    pub tier: Tier,
    pub ruling: Ruling,
    pub reach: Reach,
    /// Why the owner is asked, where that is not plain from the action.
    pub remark: Option<&'static str>,
    /// A standing grant would spare this question in future.
    pub can_be_always: bool,
    /// No grant would spare it.
    pub is_asked_regardless: bool,
    /// It rides on an earlier yes of this run, until this time if that is limited.
    pub granted: Option<Option<Instant>>,
}

impl Gate {
    /// An action with parts is judged as the strictest of them.
    pub(super) fn judge(&self, action: &Action, origin: &Origin) -> Result<Judgement> {
        let policy = self.policy.current();
        let mut whole = self.judge_leaf(&policy, action, origin)?;
        if action.parts.is_empty()
            || (whole.ruling.decision == Decision::Deny && !whole.ruling.is_default)
        {
            return Ok(whole);
        }
        let (mut can_be_always, mut tier) = (true, action.kind.tier);
        for (number, part) in action.parts.iter().enumerate() {
            let mut judged = self.judge_leaf(&policy, part, origin)?;
            tier = tier.max(judged.tier);
            can_be_always &= judged.can_be_always || judged.ruling.decision == Decision::Allow;
            let repeats =
                judged.remark == Some(MAY_REPEAT) && whole.ruling.decision != Decision::Deny;
            if number == 0 || repeats || judged.ruling.decision > whole.ruling.decision {
                judged.ruling.rule += &match (action.span, number) {
                    (Span::Task, 0) => String::new(),
                    (Span::Task, _) => format!(", for {}", part.title),
                    _ => format!(", for part {}", number + 1),
                };
                whole = judged;
            }
        }
        let remark = whole.remark.filter(|remark| [MAY_REPEAT, MARKED].contains(remark));
        // A batch that rules allow needs no yes, unless only a yes lets it count as one write.
        let sends = action.parts.iter().filter(|part| part.is_send()).count() as u32;
        if whole.ruling.decision == Decision::Allow
            && sends + self.store.tx(|tx| tx.sends_of(origin.run.payer))? > self.max_sends
            && sends > 0
        {
            whole.ruling = Ruling::new(Decision::Confirm, super::SENDS_CAP);
        }
        let can_be_always = can_be_always && action.span == Span::Run && origin.run.guest.is_none();
        Ok(Judgement { tier, remark, can_be_always, ..whole })
    }

    fn judge_leaf(&self, policy: &InForce, action: &Action, origin: &Origin) -> Result<Judgement> {
        let (name, reach) = (action.kind.name, policy.file.reach(&action.target));
        let (tier, mut remark) = self.tier_of(action, reach, origin)?;
        let mut ruling = policy.decide(name, tier, &action.target, &action.secrets);
        if let Some(url) = action.target.url()
            && let Some(why) =
                action.secrets.iter().find_map(|name| self.secrets.for_use(name, url, reach).err())
        {
            ruling = Ruling::new(Decision::Deny, format!("Steward, because {why:#}"));
        }
        if origin.run.guest.is_some()
            && (ruling.decision == Decision::Allow || !action.secrets.is_empty())
        {
            ruling = for_guest(action, tier, reach).unwrap_or(ruling);
        }
        if let Some(seal) = origin.seal() {
            ruling = seal.amend(ruling, action, tier, reach);
        }
        if let Some(mandate) = origin.run.mandate.as_ref().filter(|_| action.span != Span::Task) {
            ruling = mandate.amend(ruling, action, reach, origin);
        }
        let mut can_be_always = origin.run.guest.is_none()
            && can_loosen(&ruling, tier)
            && !matches!(action.span, Span::Limited(_));
        let mut granted = None;
        let could_ride = ruling.decision == Decision::Confirm && action.span != Span::Task;
        if let Some(wanted) = Grant::of(action).filter(|_| could_ride) {
            let grants = lock(&origin.run.grants);
            granted = grants.granted(&wanted, &ruling);
            if granted.is_some() {
                ruling = Ruling::new(Decision::Allow, "your yes earlier in this run");
            } else if grants.is_refused(&wanted) {
                ruling = Ruling::new(Decision::Deny, "the owner, who said no to this host");
            }
        }
        let reason =
            self.reason_to_ask(action, tier, origin)?.filter(|_| ruling.decision != Decision::Deny);
        if let Some([rule, shown]) = reason {
            (ruling, remark, can_be_always) =
                (Ruling::new(Decision::Confirm, rule), Some(shown), false);
        }
        let is_asked_regardless = reason.is_some();
        Ok(Judgement { tier, ruling, reach, remark, can_be_always, is_asked_regardless, granted })
    }

    /// A plain GET of a supplied URL is read-only.
    fn tier_of(
        &self,
        action: &Action,
        reach: Reach,
        origin: &Origin,
    ) -> Result<(Tier, Option<&'static str>)> {
        if !action.is_plain_get {
            return Ok((action.kind.tier, None));
        }
        let url = action.target.to_string();
        let remark = match (self.store.tx(|tx| tx.url_author(&origin.conversation, &url))?, reach) {
            _ if origin.run.free_fetches.load(Ordering::Relaxed) >= FREE_FETCHES_PER_RUN => {
                NO_FREE_FETCHES
            }
            (Some(Author::Owner), _) | (Some(Author::PublicSite), Reach::Public) => {
                return Ok((Tier::ReadOnly, None));
            }
            (_, Reach::Listed) => PRIVATE,
            _ => COMPOSED,
        };
        Ok((action.kind.tier, Some(remark)))
    }

    /// Why the owner must be asked whatever was allowed: as a rule in words, and as a remark.
    fn reason_to_ask(
        &self,
        action: &Action,
        tier: Tier,
        origin: &Origin,
    ) -> Result<Option<[&'static str; 2]>> {
        let target = crate::config::scrub(&action.target.to_string());
        // A download that a program broke off is tried again as a matter of course.
        let is_routine =
            action.span != Span::Once && ![BROWSER_ACT, BROWSER_UPLOAD].contains(&action.kind.name);
        let is_definite = !target.is_empty() || action.kind.name.starts_with(MCP);
        let could_repeat = tier >= Tier::ExternallyVisible && !is_routine && is_definite;
        // A task's next run is a new deed, and no repetition.
        let within = (origin.run.role() == Some(Role::Unattended)).then_some(origin.run.payer);
        self.store.tx(|tx| {
            if could_repeat && tx.last_attempt_is_unknown(action.kind.name, &target, within)? {
                return Ok(Some(["the last attempt's outcome is unknown", MAY_REPEAT]));
            }
            let is_doubtful = action.is_instruction && origin.has_read_outside_text(tx)?;
            Ok(is_doubtful.then_some(["the conversation has read outside text", MARKED]))
        })
    }
}

/// The owner's standing leave is not a guest's, beyond reading public sites.
fn for_guest(action: &Action, tier: Tier, reach: Reach) -> Option<Ruling> {
    if !action.secrets.is_empty() {
        return Some(Ruling::new(Decision::Deny, "Steward, because secrets are the owner's alone"));
    }
    let acts = tier >= Tier::ExternallyVisible && !is_read(action.kind.name);
    // As a default, it is answered by a yes for the run.
    let asking = || Ruling {
        is_default: true,
        ..Ruling::new(Decision::Confirm, "it is not the owner's own chat")
    };
    (acts || reach == Reach::Listed).then(asking)
}
