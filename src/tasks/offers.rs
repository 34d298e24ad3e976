//! Questions about a task that no run waits for: to extend its grant, or to have it mended.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Cause, Job, State, Task, Work};
use crate::gate::{self, Grant, Holder, TaskGrant};
use crate::memory::Edits;
use crate::protocol::{Brief, Incoming, Question, Verdict};
use crate::store::Tx;
use crate::text::{self, random_id, reveal_invisible};

const MAX_DECLINED: usize = 100;
const MAX_GRANTS: usize = 200;

/// Its JSON is stored data.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Offer {
    Extend(Vec<TaskGrant>),
    /// With the latest error.
    Mend(String),
    /// The audit's changes to memory.
    Edit(Edits),
}

impl Task {
    /// Returns whether it asked. There is one such question at a time.
    pub fn offer_extension(&self, tx: &Tx, job: &Job) -> Result<bool> {
        let is_declined =
            |wanted: &TaskGrant| self.plan.declined.iter().any(|no| no.covers(&wanted.grant));
        let wanted: Vec<_> = job
            .skipped
            .iter()
            .filter_map(|skipped| skipped.wanted.clone())
            .filter(|wanted| !is_declined(wanted))
            .collect();
        let is_open = |(_, task, offer): &(_, _, Offer)| {
            *task == self.id && matches!(offer, Offer::Extend(_))
        };
        if wanted.is_empty()
            || self.state == State::Done
            || self.plan.grants.len() >= MAX_GRANTS
            || tx.offers()?.iter().any(is_open)
        {
            return Ok(false);
        }
        let suspicion = gate::suspicion_in(tx, &job.conversation)?;
        let remarks = [
            suspicion.as_deref(),
            Some("It had to skip this. Yes allows it in this task's later runs."),
            Grant::warning(wanted.iter().map(|wanted| &wanted.grant)),
        ];
        let mut details: Vec<_> =
            wanted.iter().map(|wanted| self.plan.wording_of(wanted)).collect();
        // The grant is for this very code, which may have needed no yes so far.
        if wanted.iter().any(|wanted| wanted.holder == Holder::Script) {
            details.push(format!("\n{}", self.plan.work.in_full()));
        }
        let question = Question {
            title: format!("Extend the grant of \"{}\"?", self.name),
            remark: Some(remarks.into_iter().flatten().collect::<Vec<_>>().join("\n")),
            details: details.join("\n"),
            ..<_>::default()
        };
        self.offer(tx, &job.chat, question, &Offer::Extend(wanted)).map(|()| true)
    }

    pub fn offer_mending(&self, tx: &Tx, chat: &str, error: &str) -> Result<()> {
        let question = Question {
            title: format!("Shall I try to mend \"{}\"?", self.name),
            remark: Some("Yes has me look into it in this chat.".into()),
            details: text::tail(error, 300).into(),
            ..<_>::default()
        };
        self.offer(tx, chat, question, &Offer::Mend(error.into()))
    }

    pub fn offer_edits(&self, tx: &Tx, chat: &str, edits: Edits) -> Result<()> {
        self.withdraw_offers(tx)?;
        let question = Question {
            title: "Make these changes to my memory?".into(),
            details: edits.diff(),
            ..<_>::default()
        };
        self.offer(tx, chat, question, &Offer::Edit(edits))
    }

    fn offer(&self, tx: &Tx, chat: &str, question: Question, offer: &Offer) -> Result<()> {
        let question = Question {
            id: format!("{}{}", Question::OF_TASK, random_id(12)),
            details: reveal_invisible(&question.details),
            ..question
        };
        let about = Job::conversation(&self.name, "offer");
        tx.ask(&about, chat, &format!("offer.{}", question.id), 0, &question)?;
        tx.add_offer(&question.id, self.id, offer)
    }

    /// They were about the task as it was.
    pub(super) fn withdraw_offers(&self, tx: &Tx) -> Result<()> {
        self.withdraw(tx, |_| true)
    }

    pub(super) fn withdraw_mending(&self, tx: &Tx) -> Result<()> {
        self.withdraw(tx, |offer| matches!(offer, Offer::Mend(_)))
    }

    fn withdraw(&self, tx: &Tx, which: impl Fn(&Offer) -> bool) -> Result<()> {
        for (question, task, offer) in tx.offers()? {
            if task == self.id && which(&offer) {
                tx.withdraw_questions(&format!("offer.{question}"))?;
                tx.remove_offer(&question)?;
            }
        }
        Ok(())
    }

    /// Adds to the grant of a task that is not over.
    pub fn extend_grant(&mut self, grants: Vec<TaskGrant>) {
        if !matches!(self.state, State::Done | State::Deleted) {
            self.plan.grants.retain(|old| {
                !grants.iter().any(|new| new.holder == old.holder && new.grant.covers(&old.grant))
            });
            self.plan.grants.extend(grants);
        }
    }
}

impl Offer {
    /// Acts on the answers that have come, and ends the offers that are too old.
    pub fn settle_all(tx: &Tx) -> Result<()> {
        for (question, task, offer) in tx.offers()? {
            let (Some(asked), Some(task)) = (tx.question(&question)?, tx.task(task)?) else {
                tx.remove_offer(&question)?;
                continue;
            };
            match asked.verdict {
                Some(verdict) => offer.act_on(tx, verdict, task, &asked.asked_in)?,
                None if gate::seconds_left(&asked) <= 0 => tx.settle(&asked, Verdict::Expired)?,
                None => continue,
            }
            tx.remove_offer(&question)?;
        }
        Ok(())
    }

    fn act_on(self, tx: &Tx, verdict: Verdict, mut task: Task, chat: &str) -> Result<()> {
        match (self, verdict) {
            (Self::Extend(grants), Verdict::Yes) => {
                if let Work::Script(script) = &mut task.plan.work {
                    script.was_shown |=
                        grants.iter().any(|granted| granted.holder == Holder::Script);
                }
                task.extend_grant(grants);
                if task.state == State::Broken {
                    task.activate(chrono::Utc::now().timestamp());
                    task.withdraw_mending(tx)?;
                    tx.notify(chat, format!("Resumed \"{}\".", task.name))?;
                }
            }
            (Self::Extend(grants), Verdict::No) => {
                let declined = &mut task.plan.declined;
                declined.extend(grants.into_iter().map(|wanted| wanted.grant));
                declined.drain(..declined.len().saturating_sub(MAX_DECLINED));
            }
            (Self::Edit(edits), Verdict::Yes) => {
                tx.add_job(
                    &task,
                    Cause::Owner,
                    chrono::Utc::now().timestamp(),
                    Some(&serde_json::to_string(&edits)?),
                )?;
            }
            (Self::Mend(error), Verdict::Yes) => {
                let brief = Brief {
                    title: format!("Mend {}", task.name),
                    instructions: format!(
                        "The task {:?} failed three times in a row and is paused. The owner asks you to mend it. \
                         Read it with schedule's action \"show\", find the cause, and then use \"change\", or \
                         \"resume\" if the cause has passed.",
                        task.name
                    ),
                    outside: Some(("its latest error".into(), error)),
                    payer: None,
                };
                tx.accept(chat, &Incoming { brief: Some(brief.into()), ..<_>::default() })?;
            }
            _ => {}
        }
        tx.save_task(&mut task)
    }
}
