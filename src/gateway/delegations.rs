//! Sees each specialist's job through, and brings its answer to its caller. All that it knows is in the store.

use anyhow::Result;

use super::Gateway;
use crate::protocol::{Brief, Event, Incoming, ReplyKind};
use crate::store::{self, Delegation, Tx};
use crate::{lock, text};

const LONGEST_ANSWER: usize = 32 * 1024;

impl Gateway {
    /// Runs until it is dropped.
    pub async fn look_after_specialists(self) -> Result<()> {
        let mut changes = self.store().watch_tasks();
        loop {
            changes.mark_unchanged();
            if let Err(error) = self.tend().await {
                store::wait_for_room(&error).await;
                continue;
            }
            tokio::select! {
                _ = changes.changed() => {}
                () = self.0.worker_left.notified() => {}
            }
        }
    }

    /// Returns whether any was at work.
    pub(super) async fn stop_specialists(&self, caller: &str) -> Result<bool> {
        let had_any = self.store().tx(|tx| tx.stop_delegations(caller, true))?;
        if had_any {
            self.tend().await?;
        }
        Ok(had_any)
    }

    fn has_worker(&self, conversation: &str) -> bool {
        lock(&self.0.workers).as_ref().is_some_and(|workers| workers.contains_key(conversation))
    }

    async fn tend(&self) -> Result<()> {
        let _alone = self.0.tending.lock().await;
        let (store, is_service) = (self.store(), self.agent().services.tasks.are_run);
        for mut job in store.tx(|tx| tx.delegations())? {
            let conversation = job.conversation();
            // Others have come to read there, as in a group that is no longer enabled.
            let is_overheard = self.agent().guest_in(&job.caller).is_some();
            if is_overheard {
                job.chat = self.agent().services.tasks.owners_chat();
            }
            if job.is_stopped || (is_overheard && job.answer.is_none()) {
                self.end_worker(&conversation).await;
                store.tx(|tx| {
                    tx.has_unanswered(&conversation)?
                        .then(|| self.agent().abandon(tx, &conversation))
                        .transpose()?;
                    wind_up(tx, &job).and_then(|_| tx.remove_delegation(job.id))
                })?;
            // A core that serves one command would cut the work of other conversations short.
            } else if !is_service && !self.has_worker(&job.caller) {
                continue;
            } else if job.answer.is_none() && self.is_busy(&conversation)? {
                self.wake(&conversation);
            } else if job.answer.is_none() {
                store.tx(|tx| tx.note_answer(job.id, &wind_up(tx, &job)?))?;
            } else if !job.is_awaited {
                self.hand_back(&job)?;
            }
        }
        Ok(())
    }

    /// Only to a caller at rest, or it would pass for the owner's word and decline an open question.
    fn hand_back(&self, job: &Delegation) -> Result<()> {
        let to = &job.chat;
        let Delegation { specialist, title, .. } = job;
        let brief = Brief {
            title: format!("{specialist}: {title}"),
            instructions: format!(
                "[Your specialist {specialist} has ended its work in the background. Tell the owner what came of it.]"
            ),
            outside: Some((
                "specialists".into(),
                format!("## {specialist}: {title}\n{}", job.answer.as_deref().unwrap_or_default()),
            )),
            payer: Some(job.payer),
        };
        let is_handed = self.store().tx(|tx| {
            let is_due = !tx.has_unanswered(to)?
                && tx.delegations_by(&job.caller)?.iter().any(|open| open.id == job.id);
            if is_due {
                tx.remove_delegation(job.id)?;
                tx.accept(to, &Incoming { brief: Some(brief.into()), ..<_>::default() })?;
            }
            Ok(is_due)
        })?;
        is_handed.then(|| self.wake(to));
        Ok(())
    }
}

/// Passes its files and receipts on to the owner, and returns its answer.
fn wind_up(tx: &Tx, job: &Delegation) -> Result<String> {
    let (conversation, mut said) = (job.conversation(), Vec::new());
    for event in tx.take_events(&conversation)? {
        match event {
            Event::Reply { kind: ReplyKind::Failure, text } => {
                said.push(format!("[It did not finish.] {text}"))
            }
            Event::Reply { kind: ReplyKind::Answer | ReplyKind::Interim, text } => said.push(text),
            Event::Receipt { text, undo } => {
                let text = format!("{text} By {}.", job.specialist);
                tx.enqueue(&job.chat, Event::Receipt { text, undo })?;
            }
            event => drop(tx.enqueue(&job.chat, event)?),
        }
    }
    tx.forget_conversation(&conversation)?;
    Ok(text::shorten_middle(&said.join("\n\n"), LONGEST_ANSWER).into())
}
