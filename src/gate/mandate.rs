//! What a task's run may do with nobody there to ask.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::judge::Judgement;
use super::{
    Action, Decision, Gate, Grant, Origin, Refusal, Ruling, SENDS_CAP, Target, Tier, is_read,
};
use crate::net::Reach;
use crate::tasks::{JobId, TaskId};
use crate::text;

const MAX_SKIPS_NOTED: usize = 10;

#[derive(Clone, Debug)]
pub struct Mandate {
    pub role: Role,
    /// Whose grants count.
    pub holder: Holder,
    pub task: TaskId,
    pub name: String,
    pub job: JobId,
    /// Where its questions go.
    pub chat: String,
    pub grants: Vec<TaskGrant>,
    pub most_tokens: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// What needs a yes is not done.
    Unattended,
    /// One call of an unattended run, which waits for the owner by itself.
    Draft,
    /// The owner's own request, through a hook.
    Dictation,
    /// A new script's first run, which sends and changes nothing.
    Trial,
    /// pip, in a container that holds nothing of the owner's.
    Installing,
}

/// A script's grant is for the code that the owner saw, so the agent does not share it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    Script,
    Agent,
}

/// Its JSON is stored data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskGrant {
    pub grant: Grant,
    pub holder: Holder,
    /// What had the owner asked, if anything did. `None` if they have not said yes, so that policy alone decides.
    pub rule: Option<String>,
}

/// Its JSON is stored data.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Skipped {
    pub what: String,
    /// What would let it through, if anything would.
    pub wanted: Option<TaskGrant>,
}

impl fmt::Display for Skipped {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.what)
    }
}

impl Mandate {
    pub fn can_ask(&self) -> bool {
        matches!(self.role, Role::Draft | Role::Dictation)
    }

    fn own_grants(&self) -> impl Iterator<Item = &TaskGrant> {
        self.grants.iter().filter(|granted| granted.holder == self.holder && granted.rule.is_some())
    }

    pub fn has_secret(&self, name: &str) -> bool {
        self.own_grants().any(|granted| granted.grant.secrets.iter().any(|own| own == name))
    }

    /// What stands in place of policy's ruling.
    pub(super) fn amend(
        &self,
        ruling: Ruling,
        action: &Action,
        reach: Reach,
        origin: &Origin,
    ) -> Ruling {
        let (name, is_programs) = (action.kind.name, origin.program.is_some());
        if ruling.decision == Decision::Deny {
            return ruling;
        }
        if self.role == Role::Installing {
            return match !is_programs || (is_read(name) && action.secrets.is_empty()) {
                true if reach == Reach::Public => {
                    Ruling::new(Decision::Allow, "your yes to the task's packages")
                }
                true => ruling,
                false => Ruling::new(Decision::Deny, "Steward, because an install only reads"),
            };
        }
        let holds = |wanted: Grant| {
            let mut own = self.own_grants();
            own.any(|own| {
                own.grant.covers(&wanted)
                    && own.rule.as_ref().is_some_and(|rule| ruling.is_answered_by(rule))
            })
        };
        let is_granted = ruling.decision == Decision::Confirm
            && Grant::for_task(action, self.holder).is_some_and(holds);
        let is_harmless =
            is_read(name) || action.kind.tier == Tier::ReadOnly || name == "file.write";
        match is_granted || ruling.decision == Decision::Allow {
            true if self.role == Role::Trial && is_programs && !is_harmless => {
                Ruling::new(Decision::Deny, Self::HELD_BACK)
            }
            true if is_granted => Ruling::new(Decision::Allow, "the task's grant"),
            _ => ruling,
        }
    }

    pub const HELD_BACK: &str = "the trial, which sends nothing. A real run may do this";
    pub const NOT_COVERED: &str = "this task's grant does not cover";
}

impl Gate {
    /// What a yes to these actions gives a task.
    pub fn task_grants(
        &self,
        actions: &[Action],
        holder: Holder,
        is_approved: bool,
    ) -> Vec<TaskGrant> {
        let policy = self.policy.current();
        let grant = |action: &Action| {
            let ruling =
                policy.decide(action.kind.name, action.kind.tier, &action.target, &action.secrets);
            let is_needless = action.target == Target::None && ruling.decision == Decision::Allow;
            let grant = Grant::for_task(action, holder).filter(|_| !is_needless)?;
            let rule =
                if ruling.decision == Decision::Confirm { ruling.rule } else { String::new() };
            Some(TaskGrant { grant, holder, rule: is_approved.then_some(rule) })
        };
        actions.iter().filter_map(grant).collect()
    }

    /// For an action that needs a yes in a run that cannot ask. The model's own writes can wait
    /// as a question. All else is skipped, and noted for the report.
    pub(super) fn turn_away(
        &self,
        action: &Action,
        whole: &Judgement,
        origin: &Origin,
        mandate: &Mandate,
    ) -> Result<Refusal> {
        // As a draft, it would have a cap of its own.
        if whole.ruling.rule == SENDS_CAP {
            return Ok(Refusal::TooManySends(self.max_sends));
        }
        let only_reads = action.leaves().iter().all(|leaf| is_read(leaf.kind.name));
        if mandate.holder == Holder::Agent && origin.program.is_none() && !only_reads {
            return Ok(Refusal::NobodyToAsk);
        }
        let mut skipped = Vec::new();
        for leaf in action.leaves() {
            if self.judge(leaf, origin)?.ruling.decision == Decision::Confirm {
                skipped.push(self.skip_of(leaf, whole, mandate));
            }
        }
        let named: Vec<_> = skipped.iter().map(ToString::to_string).collect();
        self.store.tx(|tx| {
            let Some(job) = tx.job(mandate.job)? else { return Ok(()) };
            let mut all = job.skipped;
            for skipped in skipped {
                if all.len() < MAX_SKIPS_NOTED && !all.contains(&skipped) {
                    all.push(skipped);
                    tx.set_skipped(job.id, &all)?;
                }
            }
            Ok(())
        })?;
        Ok(Refusal::OutsideGrant(text::list(&named, 5, "; ")))
    }

    fn skip_of(&self, action: &Action, judged: &Judgement, mandate: &Mandate) -> Skipped {
        let mut wanted = self.task_grants(std::slice::from_ref(action), mandate.holder, true).pop();
        if let (Some(wanted), Target::Socket(to)) = (&mut wanted, &action.target) {
            wanted.grant.secrets = self.secrets.keys_for(to);
        }
        match wanted.filter(|_| !judged.is_asked_regardless) {
            Some(wanted) => Skipped {
                what: text::shorten(&wanted.grant.to_string(), 300).into(),
                wanted: Some(wanted),
            },
            None => Skipped {
                what: format!("{} ({})", action.summary(), judged.ruling.rule),
                wanted: None,
            },
        }
    }
}
