//! Puts a reply together from Chat Completions chunks, as the many compatible servers send them.

use serde_json::{Map, Value};

use super::assembly::{Assembly, Ending, non_empty, tokens};
use super::error::error_message;
use super::{ModelError, ToolCall, Usage};
use crate::text;

/// Fields beside the text that a provider needs back with the message.
const KEPT_FIELDS: [&str; 3] = ["reasoning_content", "reasoning_details", "extra_content"];

pub fn read(assembly: &mut Assembly, chunk: &Value) -> Result<(), ModelError> {
    let choice = &chunk["choices"][0];
    if let Some(failed) = [chunk, choice].into_iter().find(|part| error_message(part).is_some()) {
        return Err(ModelError::reported(failed));
    }
    if let usage @ Value::Object(_) = &chunk["usage"] {
        let (input, details) = (tokens(&usage["prompt_tokens"]), &usage["prompt_tokens_details"]);
        assembly.usage = Usage {
            input,
            cached: tokens(&details["cached_tokens"])
                .max(tokens(&usage["prompt_cache_hit_tokens"])),
            written: tokens(&details["cache_write_tokens"]),
            // Gemini counts its thinking only in the total.
            output: tokens(&usage["completion_tokens"])
                .max(tokens(&usage["total_tokens"]).saturating_sub(input)),
            dollars: usage["cost"].as_f64().filter(|cost| (0.0..1e4).contains(cost)),
            ..<_>::default()
        };
    }
    if let Some(reason) = non_empty(&choice["finish_reason"]) {
        assembly.ending = Some(match reason {
            "length" => Ending::OutOfRoom,
            "content_filter" => Ending::Filtered,
            "error" | "insufficient_system_resource" => Ending::Failed,
            _ => Ending::Whole,
        });
    }

    let delta = &choice["delta"];
    let parts = delta["content"].as_array().into_iter().flatten().map(|part| &part["text"]);
    assembly
        .reply
        .text
        .extend(parts.chain([&delta["content"], &delta["refusal"]]).filter_map(non_empty));
    for field in KEPT_FIELDS {
        assembly.other_bytes += merge(&mut assembly.reply.opaque, field, &delta[field]);
    }
    // Thinking that need not go back is still progress.
    assembly.other_bytes += delta["reasoning"].as_str().map_or(0, str::len);
    for piece in delta["tool_calls"].as_array().into_iter().flatten() {
        assembly.add_to_call(piece);
    }
    Ok(())
}

impl Assembly {
    fn add_to_call(&mut self, piece: &Value) {
        let calls = &mut self.reply.calls;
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
        self.other_bytes += call.arguments.len() - before;
        let is_opaque = |(field, _): &(&String, _)| {
            !["index", "id", "type", "function"].contains(&field.as_str())
        };
        for (field, value) in piece.as_object().into_iter().flatten().filter(is_opaque) {
            self.other_bytes += merge(&mut call.opaque, field, value);
        }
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
    use crate::model::Prompt;

    fn calls_of(pieces: &[Value]) -> Vec<(String, String)> {
        let mut assembly = Assembly::default();
        for piece in pieces {
            read(&mut assembly, &json!({"choices": [{"delta": {"tool_calls": [piece]}}]})).unwrap();
        }
        read(&mut assembly, &json!({"choices": [{"finish_reason": "stop"}]})).unwrap();
        let calls = assembly.finish(false, &Prompt::empty()).unwrap().reply.calls;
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
            read(&mut assembly, &json!({"choices": [{"delta": delta}]})).unwrap();
        }
        let reply = assembly.finish(true, &Prompt::empty()).unwrap().reply;
        assert_eq!(reply.opaque["reasoning_details"], json!([block(Some("ab"), "signed")]));
        assert_eq!(reply.text, "hi");
    }
}
