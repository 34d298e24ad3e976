//! A conversation's history during a run. The store has every step first, so a run can be picked
//! up from there at any point.

use anyhow::Result;

use super::prompt;
use crate::config::Zone;
use crate::gate::outside;
use crate::model::{Message, ToolCall};
use crate::store::{Outcome, Tx};
use crate::tools::Output;

const INTERRUPTED: &str = "Not run: interrupted.";
const RESULT_LOST: &str =
    "This ran to its end, but was interrupted before its result was kept. Do not repeat it.";
const OUTCOME_UNKNOWN: &str = "Outcome unknown: this was interrupted after it had started, and \
    may have taken effect. It was not run again. Check before you repeat it, and tell the owner.";

pub struct Transcript<'a> {
    conversation: &'a str,
    pub messages: Vec<Message>,
    /// The place and the stored id of the model's latest message.
    last_reply: Option<(usize, i64)>,
}

pub struct OpenCall {
    pub step: String,
    pub call: ToolCall,
}

impl<'a> Transcript<'a> {
    pub fn load(tx: &Tx, conversation: &'a str) -> Result<Self> {
        tx.open_conversation(conversation)?;
        let mut transcript = Self { conversation, messages: Vec::new(), last_reply: None };
        for (id, message) in tx.transcript(conversation)? {
            transcript.keep(id, message);
        }
        Ok(transcript)
    }

    /// If the transaction then fails, this transcript must be dropped.
    pub fn append(&mut self, tx: &Tx, message: Message) -> Result<()> {
        self.keep(tx.append(self.conversation, &message)?, message);
        Ok(())
    }

    fn keep(&mut self, id: i64, message: Message) {
        if matches!(message, Message::Assistant(_)) {
            self.last_reply = Some((self.messages.len(), id));
        }
        self.messages.push(message);
    }

    /// The first call that has no result. Results follow their calls in order.
    pub fn open_call(&self) -> Option<OpenCall> {
        let (place, id) = self.last_reply?;
        let Message::Assistant(reply) = &self.messages[place] else { return None };
        let answered = self.messages.len() - place - 1;
        Some(OpenCall {
            step: format!("{id}.{answered}"),
            call: reply.calls.get(answered)?.clone(),
        })
    }

    /// Returns whether there were any.
    pub fn take_new_messages(&mut self, tx: &Tx, zone: Zone) -> Result<bool> {
        let before = self.messages.len();
        for (at, incoming) in tx.take_new_messages(self.conversation)? {
            self.append(tx, prompt::user_message(tx, self.conversation, incoming, at, zone)?)?;
        }
        Ok(self.messages.len() > before)
    }

    pub fn add_result(&mut self, tx: &Tx, call_id: String, output: Output) -> Result<()> {
        let fence =
            |(source, text): (_, String)| outside::fence(tx, self.conversation, source, &text);
        // Empty text says nothing, so it needs no fence and leaves the conversation unmarked.
        let fenced = output
            .outside
            .filter(|(_, text)| !text.is_empty())
            .map(fence)
            .transpose()?
            .unwrap_or_default();
        if let Some(OpenCall { step, .. }) = self.open_call() {
            tx.withdraw_questions(&step)?;
            tx.abandon_parts_of(&step)?;
        }
        let text = format!("{fenced}\n{}", output.note.trim()).trim().to_owned();
        self.append(tx, Message::Tool { call_id, text })
    }

    /// Providers refuse a history in which a call has no result.
    pub fn close_open_calls(&mut self, tx: &Tx) -> Result<()> {
        while let Some(OpenCall { step, call }) = self.open_call() {
            tx.record_outcome(&step, Outcome::Unknown)?;
            let result = earlier_effect(tx, &step)?.unwrap_or_else(|| Output::failure(INTERRUPTED));
            self.add_result(tx, call.id, result)?;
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
        self.append(tx, Message::User { context: format!("[{note}]"), words: String::new() })
    }
}

/// The result for a call that must not run again, because an interrupted try at it got too far.
pub fn earlier_effect(tx: &Tx, step: &str) -> Result<Option<Output>> {
    let outcomes = tx.effects_of_step(step)?;
    let all_ended = outcomes.iter().all(|outcome| outcome == Outcome::Done.as_str());
    Ok((!outcomes.is_empty())
        .then(|| Output::failure(if all_ended { RESULT_LOST } else { OUTCOME_UNKNOWN })))
}
