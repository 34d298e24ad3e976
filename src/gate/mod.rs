//! Decides whether a call may run, asks the owner when it must, and writes down every decision.

mod action;
pub mod outside;
mod pattern;
mod policy;
mod question;

use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::{Context, Result};

pub use self::action::{Action, ActionKind, Decision, Describe, Target, Tier};
pub use self::policy::{LivePolicy, Policy, Ruling, Vocabulary};
pub use self::question::answer_in_words;
use crate::net::Reach;
use crate::protocol::{Progress, Verdict};
use crate::store::{AuditEntry, Author, Outcome, Store};

const FREE_FETCHES_PER_RUN: u32 = 50;
const COMPOSED: &str = "The model may have composed this address, so it could carry your data.";

/// Leave to run one call, once, with exactly these arguments. Only [`Gate::authorize`] makes one.
#[must_use]
pub struct Permit<A> {
    arguments: A,
    reach: Reach,
}

impl<A> Permit<A> {
    pub fn spend(self) -> A {
        self.arguments
    }

    pub fn reach(&self) -> Reach {
        self.reach
    }
}

/// What the gate counts over one run.
#[derive(Default)]
pub struct RunTally {
    free_fetches: AtomicU32,
}

/// Where an action comes from.
pub struct Origin<'a> {
    pub conversation: &'a str,
    /// Names the tool call, the same way after a restart.
    pub step: String,
    tally: &'a RunTally,
    /// A call can lead to several actions, and each needs a yes of its own.
    actions: AtomicU32,
}

impl<'a> Origin<'a> {
    pub fn new(conversation: &'a str, step: String, tally: &'a RunTally) -> Self {
        Self { conversation, step, tally, actions: AtomicU32::new(0) }
    }
}

/// Worded for the model.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("Not run: denied by {0}. Tell the owner, and do not look for another way.")]
    Denied(String),
    #[error("Not run: the owner said no. Do not try again or look for another way.")]
    Declined,
    #[error("Not run: the owner wrote a message instead of answering. It follows.")]
    Passed,
    #[error("Not run: the owner did not answer.")]
    Unanswered,
}

pub struct Gate {
    store: Store,
    pub policy: LivePolicy,
}

struct Judgement {
    tier: Tier,
    ruling: Ruling,
    reach: Reach,
    /// Why the owner is asked, where that is not plain from the action.
    remark: Option<&'static str>,
}

impl Gate {
    pub fn new(store: Store, policy: LivePolicy) -> Self {
        Self { store, policy }
    }

    /// The error is a [`Refusal`] unless the store failed. The action is on record as started
    /// before the permit exists.
    pub async fn authorize<A: Describe>(
        &self,
        arguments: A,
        origin: &Origin<'_>,
    ) -> Result<Permit<A>> {
        let action = arguments.describe();
        let nth = origin.actions.fetch_add(1, Ordering::Relaxed);
        let mut judged = self.judge(&action, origin)?;
        // A question from before a restart stands, even if the action would now need none.
        let asked = self.store.tx(|tx| tx.questions_of_step(&origin.step))?;
        if asked.iter().any(|asked| asked.nth == nth) {
            judged.ruling.decision = judged.ruling.decision.max(Decision::Confirm);
        }
        let mut verdict = None;
        if judged.ruling.decision == Decision::Confirm {
            // The row is there while the question waits, and stays if the run is stopped meanwhile.
            self.record(&action, &judged, origin, "asked", Outcome::NotRun)?;
            verdict = Some(question::ask(&self.store, origin, nth, &action, judged.remark).await?);
            // The wait can be long, and a denial written meanwhile beats the yes.
            let now = self.judge(&action, origin)?;
            judged.reach = now.reach;
            if now.ruling.decision == Decision::Deny {
                judged = now;
            }
        }
        let (word, refusal) = match (judged.ruling.decision, verdict) {
            (Decision::Deny, _) => ("denied", Some(Refusal::Denied(judged.ruling.rule.clone()))),
            (Decision::Allow, _) => ("allowed", None),
            (_, Some(Verdict::Yes)) => ("approved", None),
            (_, Some(Verdict::No)) => ("declined", Some(Refusal::Declined)),
            (_, Some(Verdict::Passed)) => ("declined", Some(Refusal::Passed)),
            _ => ("unanswered", Some(Refusal::Unanswered)),
        };
        self.record(
            &action,
            &judged,
            origin,
            word,
            if refusal.is_some() { Outcome::NotRun } else { Outcome::Started },
        )?;
        if let Some(refusal) = refusal {
            return Err(refusal.into());
        }
        if action.is_plain_get && judged.tier == Tier::ReadOnly {
            origin.tally.free_fetches.fetch_add(1, Ordering::Relaxed);
        }
        self.store.show_progress(origin.conversation, Progress::Step(action.summary()));
        Ok(Permit { arguments, reach: judged.reach })
    }

    /// Whether policy singles this action out, so that it cannot ride on an earlier decision.
    pub fn objects_to(&self, action: &Action, reach: Reach) -> bool {
        let (policy, _) = self.policy.current();
        policy.reach(&action.target) != reach
            || policy.decide(action.kind.name, Tier::ReadOnly, &action.target).decision
                != Decision::Allow
    }

    fn judge(&self, action: &Action, origin: &Origin) -> Result<Judgement> {
        let (policy, _) = self.policy.current();
        let reach = policy.reach(&action.target);
        let (mut tier, mut remark) = (action.kind.tier, None);
        let target = action.target.to_string();
        if action.is_plain_get {
            let is_within_cap =
                origin.tally.free_fetches.load(Ordering::Relaxed) < FREE_FETCHES_PER_RUN;
            match (self.store.tx(|tx| tx.url_author(origin.conversation, &target))?, reach) {
                (Some(Author::Owner), _) | (Some(Author::PublicSite), Reach::Public)
                    if is_within_cap =>
                {
                    tier = Tier::ReadOnly
                }
                _ if !is_within_cap => {
                    remark = Some("This run has used up the pages that it may read without asking.")
                }
                (_, Reach::Listed) => {
                    remark = Some("This address is on a private network, and you did not write it.")
                }
                _ => remark = Some(COMPOSED),
            }
        }
        let mut ruling = policy.decide(action.kind.name, tier, &action.target);
        let could_repeat = tier >= Tier::ExternallyVisible && ruling.decision != Decision::Deny;
        if could_repeat
            && self.store.tx(|tx| tx.last_attempt_is_unknown(action.kind.name, &target))?
        {
            ruling = Ruling {
                decision: Decision::Confirm,
                rule: "the last attempt's outcome is unknown".into(),
            };
            remark = Some(
                "The last attempt was cut off and may have gone through. This could repeat it.",
            );
        }
        Ok(Judgement { tier, ruling, reach, remark })
    }

    fn record(
        &self,
        action: &Action,
        judged: &Judgement,
        origin: &Origin,
        decision: &str,
        outcome: Outcome,
    ) -> Result<()> {
        let entry = AuditEntry {
            at: chrono::Utc::now().timestamp(),
            origin: origin.conversation.into(),
            action: action.kind.name.into(),
            tier: judged.tier.to_string(),
            target: action.target.to_string(),
            summary: action.summary(),
            rule: judged.ruling.rule.clone(),
            decision: decision.into(),
            outcome: outcome.as_str().into(),
        };
        tracing::debug!(action = entry.action, tier = entry.tier, "gate: {decision}");
        let write = |tx: &crate::store::Tx| tx.record_decision(&origin.step, &entry);
        let is_outward = outcome == Outcome::Started
            && (judged.tier >= Tier::ExternallyVisible || decision == "approved");
        let written = if is_outward { self.store.synced_tx(write) } else { self.store.tx(write) };
        written.context("Not run: the audit log cannot be written")
    }
}

#[cfg(test)]
mod tests;
