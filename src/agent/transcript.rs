//! A conversation's history during a run. The store has every step first, so a run can be picked
//! up from there at any point.

use anyhow::Result;

use crate::model::{Message, ToolCall};
use crate::store::Tx;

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
}
