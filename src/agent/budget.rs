//! Counts what a run spends, stops it at a limit, and offers to go on.

use anyhow::{Result, bail};

use super::Agent;
use super::run::{Halt, Run};
use crate::config::Budget;
use crate::gate::{self, Origin, Role};
use crate::lock;
use crate::model::{Completion, Message, Meter, Prompt, Usage};
use crate::protocol::{Question, Verdict};
use crate::specialists::{delegated, principal};
use crate::store::{RunId, Tx};
use crate::text::{grouped, random_id};

#[derive(Clone, Copy, PartialEq)]
enum Limit {
    Day,
    /// What the scheduler has left a job to spend.
    Job,
    Tokens,
    Steps,
}

/// Records its meter when it is dropped, so that a request which `/stop` cuts short counts too.
pub struct Spending<'a> {
    run: &'a Run<'a>,
    pub meter: Meter,
}

impl Drop for Spending<'_> {
    fn drop(&mut self) {
        let Run { agent, conversation, state, .. } = self.run;
        let charge = |usage| Charge {
            conversation: principal(conversation).into(),
            run: state.payer,
            usage,
        };
        lock(&agent.unrecorded).extend(self.meter.readings().map(charge));
        // On a full disk they wait, and no run takes another step before they are recorded.
        let _ = agent.record_spending();
    }
}

pub struct Charge {
    conversation: String,
    run: RunId,
    usage: Usage,
}

/// The step that a run's offers are parts of.
pub fn offers_of(run: RunId) -> String {
    format!("budget.{run}")
}

impl Agent {
    pub fn today(&self) -> String {
        self.timezone.now().date_naive().to_string()
    }

    pub(super) fn record_spending(&self) -> Result<()> {
        let mut charges = lock(&self.unrecorded);
        if !charges.is_empty() {
            let add = |tx: &Tx, charge: &Charge| {
                tx.add_usage(&self.today(), &charge.conversation, charge.run, charge.usage)
            };
            self.services.store.tx(|tx| charges.iter().try_for_each(|charge| add(tx, charge)))?;
            charges.clear();
        }
        Ok(())
    }

    /// One request with no tools, as a run of its own.
    pub async fn consult(
        &self,
        conversation: &str,
        title: &str,
        system: &str,
        text: String,
    ) -> Result<Completion> {
        let run = self.services.store.tx(|tx| tx.begin_run(conversation, title))?;
        let (history, mut meter) = ([Message::note(text)], Meter::default());
        let completion = self
            .model
            .complete(
                &Prompt { system, tools: &[], history: &history, images: "".as_ref() },
                &mut meter,
                drop,
            )
            .await;
        lock(&self.unrecorded).extend(meter.readings().map(|usage| Charge {
            conversation: conversation.into(),
            run,
            usage,
        }));
        self.record_spending()?;
        self.services.store.tx(|tx| tx.end_run(run))?;
        Ok(completion?)
    }

    /// What counts against today's budget so far, and that budget.
    pub fn days_budget(&self, tx: &Tx) -> Result<(u64, u64)> {
        let today = self.today();
        let limit = self.budget.daily_tokens.max(tx.raised_limit(&today)?.unwrap_or(0));
        Ok((tx.spent_on(&today)?.charged(), limit))
    }
}

impl Run<'_> {
    pub fn spending(&self) -> Spending<'_> {
        Spending { run: self, meter: Meter::default() }
    }

    fn limit_reached(&self, tx: &Tx) -> Result<Option<Limit>> {
        let (today, most_today) = self.agent.days_budget(tx)?;
        let (steps, tokens) = (tx.charged_to(self.state.id)?.0, tx.charged_to(self.state.payer)?.1);
        let limits = [
            (today >= most_today, Limit::Day),
            (
                self.state
                    .mandate
                    .as_ref()
                    .and_then(|mandate| mandate.most_tokens)
                    .is_some_and(|most| tokens >= most),
                Limit::Job,
            ),
            (tokens >= self.agent.budget.run_tokens, Limit::Tokens),
            (steps >= self.agent.budget.steps, Limit::Steps),
        ];
        let reached =
            limits.into_iter().find_map(|(is_reached, limit)| is_reached.then_some(limit));
        // An offer from before a restart may be about a day that is over.
        if reached.is_none() {
            tx.withdraw_questions(&offers_of(self.state.id))?;
        }
        Ok(reached)
    }

    /// If it is not, this returns once the owner has said to go on, or has written something else.
    pub async fn is_within_budget(&mut self) -> Result<bool> {
        self.agent.record_spending()?;
        let Some(limit) = self.store.tx(|tx| self.limit_reached(tx))? else { return Ok(true) };
        let Budget { daily_tokens, run_tokens, steps, .. } = self.agent.budget;
        let more = run_tokens.min(daily_tokens);
        let (reached, key, offer) = match limit {
            Limit::Day => (
                format!("today's budget of {} tokens", grouped(daily_tokens)),
                "daily_tokens",
                format!("Yes allows {} more today. The budget renews at midnight.", grouped(more)),
            ),
            Limit::Job => bail!(Halt::Budget("the day's limit of heartbeat.daily_tokens".into())),
            Limit::Tokens => (
                format!("the limit of {} tokens for one request", grouped(run_tokens)),
                "run_tokens",
                "Yes allows as many again.".into(),
            ),
            Limit::Steps => (
                format!("the limit of {steps} steps for one request"),
                "steps",
                "Yes allows as many again.".into(),
            ),
        };
        if self.state.role() == Some(Role::Unattended) || delegated(self.conversation).is_some() {
            bail!(Halt::Budget(format!("{reached} (budget.{key})")));
        }
        let is_report = self.state.payer != self.state.id;
        let request = is_report
            .then(|| self.store.tx(|tx| tx.oldest_request(self.conversation)))
            .transpose()?;
        let question = Question {
            remark: request
                .map(|request| format!("I have an answer to tell you of, from {request}")),
            id: format!(
                "{}{}",
                if limit == Limit::Day { Question::OFFER_FOR_DAY } else { Question::OFFER },
                random_id(12)
            ),
            title: format!("I stopped at {reached}. Go on?"),
            details: format!("{offer} The setting is budget.{key}."),
            ..<_>::default()
        };
        // A yes is for this point of this run and this limit, also after a restart.
        let (_, most_today) = self.store.tx(|tx| self.agent.days_budget(tx))?;
        // A member's further messages leave the day's offer as it is.
        let is_members = self.state.guest.as_ref().is_some_and(|guest| guest.name.is_some());
        let stays_open = is_members && limit == Limit::Day;
        let point = if stays_open { 0 } else { self.transcript.last_id() };
        let step = format!("{}/{point}.{most_today}", offers_of(self.state.id));
        let origin = Origin::new(self.conversation, step, self.state.clone());
        let verdict = tokio::select! {
            biased;
            verdict = gate::ask(self.store, &origin, 0, question, None) => verdict?,
            // The day has turned, or the owner has raised its limit elsewhere.
            lifted = self.until_written_to_within_budget(), if stays_open => return lifted.map(|()| false),
        };
        match verdict {
            Verdict::Yes | Verdict::Always => self.store.tx(|tx| {
                let (today, most_today) = self.agent.days_budget(tx)?;
                if limit == Limit::Day && today >= most_today {
                    tx.raise_limit(&self.agent.today(), today.saturating_add(more))?;
                }
                tx.renew_run_budget(self.state.payer)?;
                tx.renew_run_budget(self.state.id).map(|()| false)
            }),
            Verdict::Passed if limit == Limit::Day => Ok(false),
            Verdict::Passed => bail!(Halt::Overtaken),
            _ => {
                // The answer holds for what a member wrote meanwhile too.
                if stays_open {
                    self.take_new_messages().await?;
                }
                bail!(Halt::Budget(reached))
            }
        }
    }

    async fn until_written_to_within_budget(&self) -> Result<()> {
        let mut news = self.agent.news.subscribe();
        loop {
            news.changed().await?;
            let is_lifted = |tx: &Tx| {
                Ok(tx.has_new_messages(self.conversation)?
                    && self.limit_reached(tx)? != Some(Limit::Day))
            };
            if self.store.tx(is_lifted)? {
                return self.store.tx(|tx| tx.withdraw_questions(&offers_of(self.state.id)));
            }
        }
    }
}
