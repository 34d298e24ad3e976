//! A conversation's history during a run. The store has every step first, so a run can be picked
//! up from there at any point.

use anyhow::Result;

use super::intake::Saved;
use super::prompt;
use crate::config::Zone;
use crate::gate::outside;
use crate::model::{Message, ToolCall};
use crate::search::Hit;
use crate::store::{Outcome, Tx, Waiting};
use crate::tools::Output;

const INTERRUPTED: &str = "Not run: interrupted.";
const RESULT_LOST: &str =
    "This ran to its end, but was interrupted before its result was kept. Do not repeat it.";
const OUTCOME_UNKNOWN: &str = "Outcome unknown: this was interrupted after it had started, and \
    may have taken effect. It was not run again. Check before you repeat it, and tell the owner.";

pub struct Transcript<'a> {
    conversation: &'a str,
    pub messages: Vec<Message>,
    /// The stored id of each message.
    pub ids: Vec<i64>,
}

pub struct OpenCall {
    pub step: String,
    pub call: ToolCall,
}

impl<'a> Transcript<'a> {
    pub fn load(tx: &Tx, conversation: &'a str) -> Result<Self> {
        tx.open_conversation(conversation)?;
        let (ids, messages) = tx.transcript(conversation)?.into_iter().unzip();
        Ok(Self { conversation, messages, ids })
    }

    /// If the transaction then fails, this transcript must be dropped.
    pub fn append(&mut self, tx: &Tx, message: Message) -> Result<()> {
        self.ids.push(tx.append(self.conversation, &message)?);
        self.messages.push(message);
        Ok(())
    }

    pub fn last_id(&self) -> i64 {
        self.ids.last().copied().unwrap_or_default()
    }

    /// The first call that has no result. Results follow their calls in order.
    pub fn open_call(&self) -> Option<OpenCall> {
        let place =
            self.messages.iter().rposition(|message| !matches!(message, Message::Tool { .. }))?;
        let Message::Assistant(reply) = &self.messages[place] else { return None };
        let answered = self.messages.len() - place - 1;
        Some(OpenCall {
            step: format!("{}.{answered}", self.ids[place]),
            call: reply.calls.get(answered)?.clone(),
        })
    }

    pub fn take(
        &mut self,
        tx: &Tx,
        waiting: &Waiting,
        saved: Option<Saved>,
        recalled: &[Hit],
        zone: Zone,
    ) -> Result<()> {
        tx.note_taken(waiting)?;
        self.append(
            tx,
            prompt::user_message(
                tx,
                self.conversation,
                waiting,
                saved,
                recalled,
                &self.messages,
                zone,
            )?,
        )
    }

    pub fn add_result(&mut self, tx: &Tx, call_id: String, output: &Output) -> Result<()> {
        let fence =
            |(source, text): &(&str, String)| outside::fence(tx, self.conversation, source, text);
        // Empty text says nothing, so it needs no fence and leaves the conversation unmarked.
        let fenced = output
            .outside
            .as_ref()
            .filter(|(_, text)| !text.is_empty())
            .map(fence)
            .transpose()?
            .unwrap_or_default();
        if let Some(OpenCall { step, .. }) = self.open_call() {
            tx.withdraw_questions(&step)?;
            tx.abandon_parts_of(&step)?;
        }
        let text = format!("{fenced}\n{}", output.note.trim()).trim().to_owned();
        // An image can hold words as well as any page.
        output.image.is_some().then(|| tx.mark(self.conversation)).transpose()?;
        self.append(
            tx,
            Message::Tool { call_id, text, images: Vec::from_iter(output.image.clone()) },
        )
    }

    /// Providers refuse a history in which a call has no result.
    pub fn close_open_calls(&mut self, tx: &Tx) -> Result<()> {
        while let Some(OpenCall { step, call }) = self.open_call() {
            tx.record_outcome(&step, Outcome::Unknown)?;
            let result = earlier_effect(tx, &step)?.unwrap_or_else(|| Output::failure(INTERRUPTED));
            self.add_result(tx, call.id, &result)?;
        }
        Ok(())
    }

    /// Closes the messages taken so far, and leaves the model a note in place of their answer.
    pub fn end_early(&mut self, tx: &Tx, note: &str) -> Result<()> {
        self.close_open_calls(tx)?;
        self.add_note(tx, note)?;
        tx.close_taken_messages(self.conversation)
    }

    pub fn add_note(&mut self, tx: &Tx, note: &str) -> Result<()> {
        self.append(tx, Message::note(format!("[{note}]")))
    }
}

/// The result for a call that must not run again, because an interrupted try at it got too far.
pub fn earlier_effect(tx: &Tx, step: &str) -> Result<Option<Output>> {
    let outcomes = tx.effects_of_step(step)?;
    let all_ended = outcomes.iter().all(|outcome| outcome == Outcome::Done.as_str());
    Ok((!outcomes.is_empty())
        .then(|| Output::failure(if all_ended { RESULT_LOST } else { OUTCOME_UNKNOWN })))
}
