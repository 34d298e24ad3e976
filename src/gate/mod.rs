//! Decides whether a call may run, asks the owner when it must, and writes down every decision.

mod action;
mod consult;
mod grant;
mod judge;
mod live_policy;
mod mandate;
mod origin;
pub mod outside;
mod pattern;
mod policy;
pub mod policy_file;
mod question;
mod seal;
mod suspicion;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result, bail};
use tokio::time::Instant;

pub use self::action::{
    Action, ActionKind, BROWSER_ACT, BROWSER_UPLOAD, Decision, Describe, MARK_FREE, MCP, PLUGIN,
    READ, Span, Target, Tier, is_read, is_send,
};
pub use self::grant::Grant;
use self::judge::Judgement;
pub use self::live_policy::{ChatPolicy, InForce, LivePolicy, can_loosen};
pub use self::mandate::{Holder, Mandate, Role, Skipped, TaskGrant};
pub use self::origin::{Origin, Program, RunState};
pub use self::pattern::{Glob, TargetPattern};
pub use self::policy::{Policy, Rule, Ruling, Vocabulary, parse_target};
pub use self::question::{answer_in_words, ask, seconds_left, takes_a_bare_word};
pub use self::seal::Seal;
pub use self::suspicion::suspicion_in;
use crate::config::scrub;
use crate::lock;
use crate::net::Reach;
use crate::protocol::{Progress, Verdict};
use crate::secrets::Secrets;
use crate::store::{AuditEntry, Outcome, Store, Tx};

const SENDS_CAP: &str = "budget.outward_writes";

/// Leave to run one call, once, with exactly these arguments. Only [`Gate::authorize`] makes one.
#[must_use]
pub struct Permit<A> {
    arguments: A,
    terms: Terms,
}

/// What a permit holds its user to.
#[derive(Clone, Copy)]
pub struct Terms {
    pub reach: Reach,
    /// It was let through as a plain GET, so none of the program's headers may go with it.
    pub is_plain: bool,
    pub until: Option<Instant>,
    /// The owner was asked about this very action.
    pub is_approved: bool,
}

impl<A> Permit<A> {
    pub fn spend(self) -> A {
        self.arguments
    }

    pub fn terms(&self) -> Terms {
        self.terms
    }
}

/// Worded for the model.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("Not run: denied by {0}. Tell the owner, and do not look for another way.")]
    Denied(String),
    #[error("refused, because {0}")]
    TurnedDown(&'static str),
    #[error("Not run: the owner said no. Do not try again or look for another way.")]
    Declined,
    #[error("Not run: the owner wrote a message instead of answering. It follows.")]
    Passed,
    #[error("Not run: the owner did not answer.")]
    Unanswered,
    #[error("Not run: the program gave up before the owner answered.")]
    GivenUp,
    #[error("Not run, and not asked: five of this call's questions have had no yes.")]
    TooManyNoes,
    #[error(
        "Not run: this run has made its {0} outward writes (budget.outward_writes). Tell the \
         owner what is left. In their next request, web_batch sends many as one."
    )]
    TooManySends(u32),
    #[error("Not run: it needs the owner's yes, and they are not here.")]
    NobodyToAsk,
    #[error(
        "Not run: {why} {0}.", why = Mandate::NOT_COVERED
    )]
    OutsideGrant(String),
}

pub struct Gate {
    store: Store,
    pub policy: LivePolicy,
    secrets: Arc<Secrets>,
    max_sends: u32,
}

impl Gate {
    pub fn new(store: Store, policy: LivePolicy, secrets: Arc<Secrets>, max_sends: u32) -> Self {
        Self { store, policy, secrets, max_sends }
    }

    /// The error is a [`Refusal`] unless the store failed. The action is on record as started
    /// before the permit exists.
    pub async fn authorize<A: Describe>(&self, arguments: A, origin: &Origin) -> Result<Permit<A>> {
        let action = arguments.describe();
        let nth = origin.actions.fetch_add(1, Ordering::Relaxed);
        let mut judged = self.judge(&action, origin)?;
        // A question from before a restart stands, even if the action would now need none.
        let asked = self.store.tx(|tx| tx.questions_of_step(&origin.step))?;
        if asked.iter().any(|asked| (&asked.step, asked.nth) == (&origin.step, nth)) {
            judged.ruling.decision = judged.ruling.decision.max(Decision::Confirm);
        }
        if judged.ruling.decision != Decision::Deny && lock(&origin.tickets_of_whole).take(&action)
        {
            judged.ruling = Ruling::new(Decision::Allow, "your yes to its batch");
            judged.granted = Some(None);
        }
        let mut verdict = None;
        let is_over_cap = action.is_send()
            && self.store.tx(|tx| tx.sends_of(origin.run.payer))? >= self.max_sends;
        let alone = origin.run.mandate.as_ref().filter(|mandate| !mandate.can_ask());
        if judged.ruling.decision == Decision::Confirm && !is_over_cap && alone.is_none() {
            verdict = self.consult(&action, &judged, origin, nth).await?;
            // The wait can be long, and a denial written meanwhile beats the yes.
            let now = self.judge(&action, origin)?;
            let is_yes = verdict.is_some_and(Verdict::is_yes);
            (judged.reach, judged.granted) = (now.reach, now.granted);
            if verdict.is_none() || (is_yes && now.ruling.decision == Decision::Deny) {
                judged = now;
            }
        }
        let (word, refusal) = match (judged.ruling.decision, verdict) {
            (Decision::Deny, _) => ("denied", Some(Refusal::Denied(judged.ruling.rule.clone()))),
            (Decision::Allow, _) => ("allowed", None),
            _ if is_over_cap => ("denied", Some(Refusal::TooManySends(self.max_sends))),
            _ if let Some(mandate) = alone => {
                ("skipped", Some(self.turn_away(&action, &judged, origin, mandate)?))
            }
            (_, None) if origin.program.is_some() => ("denied", Some(Refusal::TooManyNoes)),
            (_, Some(Verdict::Yes | Verdict::Always)) => ("approved", None),
            (_, Some(Verdict::No)) => ("declined", Some(Refusal::Declined)),
            (_, Some(Verdict::Passed)) => ("declined", Some(Refusal::Passed)),
            _ => ("unanswered", Some(Refusal::Unanswered)),
        };
        let refusal = refusal.or(origin.given_up.is_cancelled().then_some(Refusal::GivenUp));
        self.conclude(&action, &mut judged, origin, word, refusal)?;

        let is_plain = action.is_plain_get && judged.tier == Tier::ReadOnly;
        origin.run.free_fetches.fetch_add(is_plain.into(), Ordering::Relaxed);
        // The parts of a step can run into the thousands.
        if !origin.step.contains('/') {
            self.store.show_progress(&origin.conversation, Progress::Step(action.summary()));
        }
        let (reach, until) = (judged.reach, judged.granted.flatten());
        let terms = Terms { reach, is_plain, until, is_approved: word == "approved" };
        Ok(Permit { arguments, terms })
    }

    pub fn denies(&self, action: &Action, origin: &Origin) -> Result<bool> {
        Ok(self.judge(action, origin)?.ruling.decision == Decision::Deny)
    }

    /// Whether it could go ahead with no question.
    pub fn allows(&self, action: &Action, origin: &Origin) -> bool {
        self.judge(action, origin).is_ok_and(|judged| judged.ruling.decision == Decision::Allow)
    }

    pub fn would_ask(&self, action: &Action, origin: &Origin) -> bool {
        self.judge(action, origin).is_ok_and(|judged| judged.ruling.decision == Decision::Confirm)
    }

    /// Records and returns a refusal that no policy and no yes could lift.
    pub fn turn_down<T>(&self, action: &Action, origin: &Origin, why: &'static str) -> Result<T> {
        let ruling = Ruling::new(Decision::Deny, format!("Steward, because {why}"));
        let judged = Judgement { ruling, ..self.judge(action, origin)? };
        self.store.tx(|tx| self.record(tx, action, &judged, origin, "denied", Outcome::NotRun))?;
        bail!(Refusal::TurnedDown(why))
    }

    /// Whether policy singles this action out, so that it cannot ride on an earlier decision.
    pub fn objects_to(&self, action: &Action, reach: Reach) -> bool {
        let policy = self.policy.current();
        policy.file.reach(&action.target) != reach
            || policy.decide(action.kind.name, Tier::ReadOnly, &action.target, &[]).decision
                != Decision::Allow
    }

    /// Counts a write and records the decision in one step, so that parallel ones keep to the cap.
    fn conclude(
        &self,
        action: &Action,
        judged: &mut Judgement,
        origin: &Origin,
        mut word: &str,
        mut refusal: Option<Refusal>,
    ) -> Result<()> {
        // The parts of a batch that nobody was asked about count one by one.
        let is_new = word == "approved" || (judged.granted.is_none() && action.parts.is_empty());
        let counts = action.is_send() && is_new;
        let is_routine_read = is_read(action.kind.name) && origin.program.is_some();
        let is_outward = judged.tier >= Tier::ExternallyVisible || word == "approved";
        let must_outlast_power = refusal.is_none() && is_outward && !is_routine_read;
        let write = |tx: &Tx| {
            if refusal.is_none() && counts && !tx.count_send(origin.run.payer, self.max_sends)? {
                (word, refusal) = ("denied", Some(Refusal::TooManySends(self.max_sends)));
            }
            if matches!(refusal, Some(Refusal::TooManySends(_))) {
                judged.ruling.rule = SENDS_CAP.into();
            }
            let outcome = if refusal.is_some() { Outcome::NotRun } else { Outcome::Started };
            self.record(tx, action, judged, origin, word, outcome)
        };
        let written =
            if must_outlast_power { self.store.synced_tx(write) } else { self.store.tx(write) };
        written.context("Not run: the audit log cannot be written")?;
        match refusal {
            Some(refusal) => bail!(refusal),
            None => Ok(()),
        }
    }

    fn record(
        &self,
        tx: &Tx,
        action: &Action,
        judged: &Judgement,
        origin: &Origin,
        decision: &str,
        outcome: Outcome,
    ) -> Result<()> {
        let entry = AuditEntry {
            at: chrono::Utc::now().timestamp(),
            origin: origin.conversation.to_string(),
            action: action.kind.name.into(),
            tier: judged.tier.to_string(),
            target: scrub(&action.target.to_string()),
            summary: action.summary(),
            rule: judged.ruling.rule.clone(),
            decision: decision.into(),
            outcome: outcome.as_str().into(),
        };
        tracing::debug!(action = entry.action, tier = entry.tier, "gate: {decision}");
        tx.record_decision(origin.run.id, &origin.step, &entry)
    }
}

#[cfg(test)]
mod tests;
