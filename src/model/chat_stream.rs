//! Puts a reply together from Chat Completions chunks, as the many compatible servers send them.

use serde_json::{Map, Value};

use super::{Completion, ErrorKind, ModelError, ToolCall, Usage};
use crate::config::scrub;
use crate::text;

const MAX_REPLY_BYTES: usize = 4 << 20;
const MAX_CALLS: usize = 128;
const BROKE_OFF: &str = "The model's reply broke off before its end.";
const NO_STREAM: &str =
    "The model's server sent no stream of events. Check model.base_url, which usually ends in /v1.";
/// Fields beside the text that a provider needs back with the message.
const KEPT_FIELDS: [&str; 3] = ["reasoning_content", "reasoning_details", "extra_content"];

#[derive(Default)]
pub struct Assembly {
    completion: Completion,
    pub usage: Usage,
    /// The `index` that each call came with.
    indexes: Vec<Option<u64>>,
    finish_reason: Option<String>,
    started: bool,
    bytes: usize,
}

/// The message of an error body, in any of the shapes that servers use.
pub fn error_message(body: &Value) -> Option<String> {
    let error = body.get(0).unwrap_or(body).get("error").filter(|error| !error.is_null())?;
    Some(
        error["message"]
            .as_str()
            .or(error.as_str())
            .map_or_else(|| error.to_string(), String::from),
    )
}

fn non_empty(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

impl Assembly {
    pub fn is_finished(&self) -> bool {
        self.finish_reason.is_some()
    }

    pub fn add(&mut self, chunk: &Value, on_text: impl Fn(&str)) -> Result<(), ModelError> {
        self.started = true;
        let choice = &chunk["choices"][0];
        if let Some(message) = error_message(chunk).or_else(|| error_message(choice)) {
            let message =
                format!("The model's server reported: {}", text::shorten(&scrub(&message), 400));
            return Err(ModelError::new(ErrorKind::Passing(None), message));
        }
        if let Some(usage) = chunk["usage"].as_object() {
            let count = |name| {
                usage.get(name).and_then(Value::as_u64).map_or(0, |n| n.min(u32::MAX.into()) as u32)
            };
            self.usage = Usage {
                input_tokens: count("prompt_tokens"),
                output_tokens: count("completion_tokens"),
            };
        }
        if let Some(reason) = non_empty(&choice["finish_reason"]) {
            self.finish_reason = Some(reason.into());
        }

        let delta = &choice["delta"];
        let parts = delta["content"].as_array().into_iter().flatten().map(|part| &part["text"]);
        for text in parts.chain([&delta["content"], &delta["refusal"]]).filter_map(non_empty) {
            self.bytes += text.len();
            self.completion.reply.text += text;
            on_text(text);
        }
        for field in KEPT_FIELDS {
            self.bytes += merge(&mut self.completion.reply.opaque, field, &delta[field]);
        }
        for piece in delta["tool_calls"].as_array().into_iter().flatten() {
            self.add_to_call(piece);
        }
        if self.bytes > MAX_REPLY_BYTES || self.indexes.len() > MAX_CALLS {
            return Err(ModelError::new(
                ErrorKind::BadRequest,
                "The model's reply was over 4 MiB or 128 tool calls.",
            ));
        }
        Ok(())
    }

    fn add_to_call(&mut self, piece: &Value) {
        let calls = &mut self.completion.reply.calls;
        let (index, id, name) = (
            piece["index"].as_u64(),
            non_empty(&piece["id"]),
            non_empty(&piece["function"]["name"]),
        );
        // Some servers leave the index out, and some give every call index 0.
        let continued =
            self.indexes.iter().rposition(|known| *known == index || index.is_none()).filter(
                |at| {
                    let is_another = id.map_or(index.is_none(), |id| id != calls[*at].id);
                    !(is_another && name.is_some() && !calls[*at].name.is_empty())
                },
            );
        let at = continued.unwrap_or_else(|| {
            self.indexes.push(index);
            calls.push(ToolCall::default());
            calls.len() - 1
        });
        let call = &mut calls[at];
        for (field, given) in [(&mut call.id, id), (&mut call.name, name)] {
            if field.is_empty() {
                *field = text::head(given.unwrap_or_default(), 4096).into();
            }
        }
        let before = call.arguments.len();
        match &piece["function"]["arguments"] {
            Value::Null => {}
            Value::String(more) => call.arguments += more,
            whole => call.arguments += &whole.to_string(),
        }
        self.bytes += call.arguments.len() - before;
        let is_opaque = |(field, _): &(&String, _)| {
            !["index", "id", "type", "function"].contains(&field.as_str())
        };
        for (field, value) in piece.as_object().into_iter().flatten().filter(is_opaque) {
            self.bytes += merge(&mut call.opaque, field, value);
        }
    }

    /// A reply is whole if it gave a finish reason, or if its stream ended in `[DONE]`.
    pub fn finish(mut self, saw_done: bool) -> Result<Completion, ModelError> {
        let reply = &mut self.completion.reply;
        if self.finish_reason.is_none() && !saw_done {
            let message = if self.started { BROKE_OFF } else { NO_STREAM };
            return Err(ModelError::new(ErrorKind::Passing(None), message));
        }
        self.completion.cut_off = match self.finish_reason.as_deref() {
            Some("length") => Some("The model ran out of room before it had finished."),
            Some("content_filter") => Some("The provider's content filter stopped the reply."),
            Some("error" | "insufficient_system_resource") => {
                return Err(ModelError::new(ErrorKind::Passing(None), BROKE_OFF));
            }
            _ => None,
        };
        if reply.text.trim().is_empty() && reply.calls.is_empty() {
            return Err(match self.completion.cut_off {
                Some(why) => ModelError::new(ErrorKind::BadRequest, why),
                None => ModelError::new(ErrorKind::Empty, "The model sent an empty reply."),
            });
        }
        for at in 0..reply.calls.len() {
            let id = &reply.calls[at].id;
            if id.is_empty() || reply.calls[..at].iter().any(|earlier| earlier.id == *id) {
                // Nine letters and digits suit every provider.
                reply.calls[at].id = format!("c{}", text::random_id(4));
            }
        }
        Ok(self.completion)
    }
}

/// Text and lists grow; anything else is replaced. Returns the bytes added.
fn merge(fields: &mut Map<String, Value>, field: &str, more: &Value) -> usize {
    match (fields.get_mut(field), more) {
        (_, Value::Null) => return 0,
        (Some(Value::String(text)), Value::String(more)) => *text += more,
        (Some(Value::Array(list)), Value::Array(more)) => {
            more.iter().for_each(|piece| add_block(list, piece))
        }
        (None, Value::Array(_)) => {
            fields.insert(field.into(), Value::Array(Vec::new()));
            return merge(fields, field, more);
        }
        _ => drop(fields.insert(field.into(), more.clone())),
    }
    more.as_str().map_or_else(|| more.to_string().len(), str::len)
}

/// A signed block of reasoning streams as pieces with one type and index, and must go back whole.
fn add_block(blocks: &mut Vec<Value>, piece: &Value) {
    let is_prose =
        ["reasoning.text", "reasoning.summary"].iter().any(|kind| piece["type"] == *kind);
    let continues = |last: &&mut Value| {
        is_prose && last["type"] == piece["type"] && last["index"] == piece["index"]
    };
    let Some(last) = blocks.last_mut().filter(continues) else { return blocks.push(piece.clone()) };
    for (field, more) in
        piece.as_object().into_iter().flatten().filter(|(_, more)| !more.is_null() && *more != "")
    {
        match (&mut last[field], more) {
            (Value::String(text), Value::String(more)) if field == "text" || field == "summary" => {
                *text += more
            }
            (place, _) => *place = more.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn calls_of(pieces: &[Value]) -> Vec<(String, String)> {
        let mut assembly = Assembly::default();
        for piece in pieces {
            assembly
                .add(&json!({"choices": [{"delta": {"tool_calls": [piece]}}]}), |_| {})
                .unwrap();
        }
        assembly.add(&json!({"choices": [{"finish_reason": "stop"}]}), |_| {}).unwrap();
        let calls = assembly.finish(false).unwrap().reply.calls;
        assert!(!calls[0].id.is_empty() && calls[0].id != calls[1].id);
        calls.into_iter().map(|call| (call.name, call.arguments)).collect()
    }

    #[test]
    fn two_calls_stay_two_in_every_servers_dialect() {
        let piece = |index: Option<u8>, id: Option<&str>, name: Option<&str>, arguments: Value| {
            let function = json!({"name": name, "arguments": arguments});
            json!({"index": index, "id": id, "function": function})
        };
        let (a, b) = (Some("a"), Some("b"));
        let interleaved = vec![
            piece(Some(0), a, a, json!("{")),
            piece(Some(1), b, b, json!("{")),
            piece(Some(0), None, None, json!("}")),
            piece(Some(1), b, b, json!("}")),
        ];
        let no_index_or_id = vec![
            piece(None, None, a, json!({})),
            piece(None, None, b, json!("{")),
            piece(None, None, None, json!("}")),
        ];
        let all_index_zero =
            vec![piece(Some(0), a, a, json!("{}")), piece(Some(0), b, b, json!("{}"))];
        let same_id = vec![piece(Some(0), a, a, json!("{}")), piece(Some(1), a, b, json!("{}"))];
        for pieces in [interleaved, no_index_or_id, all_index_zero, same_id] {
            assert_eq!(
                calls_of(&pieces),
                [("a".into(), "{}".into()), ("b".into(), "{}".into())],
                "{pieces:?}"
            );
        }
    }

    #[test]
    fn reasoning_in_pieces_and_text_in_parts_come_out_whole() {
        let block = |text: Option<&str>, signature: &str| json!({"type": "reasoning.text", "index": 0, "text": text, "signature": signature});
        let mut assembly = Assembly::default();
        for delta in [
            json!({"reasoning_details": [block(Some("a"), ""), block(Some("b"), "")]}),
            json!({"reasoning_details": [block(None, "signed")], "content": [{"type": "text", "text": "hi"}]}),
        ] {
            assembly.add(&json!({"choices": [{"delta": delta}]}), |_| {}).unwrap();
        }
        let reply = assembly.finish(true).unwrap().reply;
        assert_eq!(reply.opaque["reasoning_details"], json!([block(Some("ab"), "signed")]));
        assert_eq!(reply.text, "hi");
    }
}
