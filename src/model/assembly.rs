//! A reply while its events arrive, and the checks that it must pass to be kept.

use serde_json::Value;

use super::size::BYTES_PER_TOKEN;
use super::{Completion, ErrorKind, Message, ModelError, Prompt, Reply, Usage};
use crate::text;

const MAX_REPLY_BYTES: usize = 4 << 20;
const MAX_CALLS: usize = 128;
const BROKE_OFF: &str = "The model's reply broke off before its end.";
const NO_STREAM: &str = "The model's server sent no stream of events. Check model.api, and \
    model.base_url, which usually ends in /v1.";
const CALL_AS_TEXT: &str = "The model wrote a tool call as text, so nothing ran. Its server does not \
    parse this model's calls. Start llama.cpp with --jinja, or vLLM with --enable-auto-tool-choice and \
    a --tool-call-parser; or choose a model that is trained to use tools.";
const CALL_MARKERS: [&str; 5] =
    ["<tool_call>", "<function=", "[TOOL_CALLS]", "<|python_tag|>", "<｜tool▁call"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Whole,
    OutOfRoom,
    Filtered,
    Failed,
}

#[derive(Default)]
pub struct Assembly {
    pub reply: Reply,
    pub usage: Usage,
    pub ending: Option<Ending>,
    /// Not even a count of tokens can follow.
    pub is_over: bool,
    pub has_started: bool,
    /// The server's number for each call.
    pub indexes: Vec<Option<u64>>,
    /// Of all but the text. It grows with every sign of progress.
    pub other_bytes: usize,
}

pub fn non_empty(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

pub fn tokens(value: &Value) -> u32 {
    value.as_u64().map_or(0, |count| count.min(1 << 28) as u32)
}

impl Assembly {
    pub fn new(author: &str) -> Self {
        Self { reply: Reply { author: author.into(), ..<_>::default() }, ..Self::default() }
    }

    pub fn size(&self) -> usize {
        self.reply.text.len() + self.other_bytes
    }

    pub fn check_size(&mut self) -> Result<(), ModelError> {
        self.has_started = true;
        if self.size() > MAX_REPLY_BYTES || self.reply.calls.len() > MAX_CALLS {
            let message = "The model's reply was over 4 MiB or 128 tool calls.";
            return Err(ModelError::new(ErrorKind::BadReply, message));
        }
        Ok(())
    }

    /// Budgets must hold with a server that counts nothing, and for a reply that is cut.
    pub fn usage_or_guess(&self, input_guess: usize) -> Usage {
        let mut usage = Usage { is_counted: self.usage.input > 0, ..self.usage };
        if usage.input == 0 {
            usage.input = input_guess as u32;
        }
        if usage.output == 0 || self.ending.is_none() {
            usage.output = usage.output.max((self.size() / BYTES_PER_TOKEN) as u32);
        }
        Usage { cached: usage.cached.min(usage.input), ..usage }
    }

    /// A reply is whole if it said how it ended, or if its stream ended in `[DONE]`.
    pub fn finish(self, saw_done: bool, prompt: &Prompt) -> Result<Completion, ModelError> {
        let cut_off = match self.ending.or(saw_done.then_some(Ending::Whole)) {
            None if !self.has_started => {
                return Err(ModelError::new(ErrorKind::Passing, NO_STREAM));
            }
            None | Some(Ending::Failed) => {
                return Err(ModelError::new(ErrorKind::Passing, BROKE_OFF));
            }
            Some(Ending::OutOfRoom) => Some("The model ran out of room before it had finished."),
            Some(Ending::Filtered) => Some("The provider's content filter stopped the reply."),
            Some(Ending::Whole) => None,
        };
        let mut reply = self.reply;
        let is_blank = reply.text.trim().is_empty() && reply.calls.is_empty();
        // The last call of a reply that was cut may lack arguments that were meant to follow.
        let is_call_cut =
            reply.calls.last().is_some_and(|call| call.well_formed().1 != call.arguments);
        match cut_off {
            Some(why)
                if is_blank
                    || is_call_cut
                    || (self.ending == Some(Ending::Filtered) && !reply.calls.is_empty()) =>
            {
                // A window is a round number, which a reply that the prompt crowds out fills to the brim.
                let Usage { input, output, .. } = self.usage;
                let is_crowded = self.ending == Some(Ending::OutOfRoom)
                    && output < input / 3
                    && [1000, 1024].iter().any(|round| (input + output + 8) % round <= 16);
                return Err(ModelError::new(
                    if is_crowded { ErrorKind::TooLong(None) } else { ErrorKind::BadReply },
                    why,
                ));
            }
            None if is_blank => {
                return Err(ModelError::new(ErrorKind::Empty, "The model sent an empty reply."));
            }
            _ if reply.calls.is_empty() && is_call(&reply.text, prompt) => {
                return Err(ModelError::new(ErrorKind::BadReply, CALL_AS_TEXT));
            }
            _ => {}
        }
        give_unique_ids(&mut reply, prompt.history);
        Ok(Completion { reply, cut_off, ..<_>::default() })
    }
}

/// Some servers give no id, or count from 0 in every reply, which others refuse.
fn give_unique_ids(reply: &mut Reply, history: &[Message]) {
    for at in 0..reply.calls.len() {
        let id = &reply.calls[at].id;
        let has_it =
            |message: &Message| matches!(message, Message::Tool { call_id, .. } if call_id == id);
        let is_taken =
            reply.calls[..at].iter().any(|earlier| earlier.id == *id) || history.iter().any(has_it);
        if id.is_empty() || is_taken {
            // Nine letters and digits suit every provider.
            reply.calls[at].id = format!("c{}", text::random_id(4));
        }
    }
}

/// Whether the text is a call that the server did not parse. One in backticks is being talked about.
fn is_call(text: &str, prompt: &Prompt) -> bool {
    let names_a_tool = |text: &str| prompt.tools.iter().any(|tool| text.contains(tool.name));
    let is_marked = CALL_MARKERS
        .iter()
        .filter_map(|marker| text.split_once(marker))
        .any(|(before, after)| !before.contains('`') && names_a_tool(text::head(after, 200)));
    let bare = text.trim().trim_start_matches("```json").trim_matches('`');
    is_marked
        || serde_json::from_str::<Value>(bare).is_ok_and(|json| {
            let call = json.get(0).unwrap_or(&json);
            let call = call.get("function").filter(|inner| inner.is_object()).unwrap_or(call);
            prompt.tools.iter().any(|tool| call["name"] == tool.name)
                && (call.get("arguments").or(call.get("parameters"))).is_some()
        })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::ToolSpec;

    #[test]
    fn a_call_in_the_text_is_told_from_talk_about_one() {
        let tools = [ToolSpec { name: "run_shell", description: "", parameters: Value::Null }];
        let prompt = Prompt { tools: &tools, ..Prompt::empty() };
        for (text, expected) in [
            ("Let me see.\n<tool_call>\n{\"name\": \"run_shell\"}", true),
            ("<function=run_shell><parameter=command>ls", true),
            ("```json\n{\"name\": \"run_shell\", \"arguments\": {}}\n```", true),
            ("[{\"name\": \"run_shell\", \"parameters\": {}}]", true),
            ("Qwen writes `<tool_call>` before run_shell.", false),
            ("<tool_call> is a tag.", false),
            ("{\"name\": \"Ada\", \"arguments\": 3}", false),
            ("I would call {\"name\": \"run_shell\", \"arguments\": {}}", false),
        ] {
            assert_eq!(is_call(text, &prompt), expected, "{text}");
        }
    }
}
