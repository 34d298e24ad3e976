//! OpenAI's Responses API. Nothing is stored there, so its encrypted reasoning is sent back.

use serde_json::{Value, json};

use super::assembly::{Assembly, Ending, non_empty, tokens};
use super::wire::{Body, Wire};
use super::{Image, Message, ModelError, Prompt, Reply, ToolCall, Usage};
use crate::text;

/// In a reply's opaque fields: its items in order. A call stands there as its type alone.
const ITEMS: &str = "items";

pub fn body(wire: &Wire, prompt: &Prompt) -> Body {
    let image = |image: &Image| json!({"type": "input_image", "detail": "auto", "image_url": image.data_url(prompt.images)});
    let mut input = Vec::new();
    for message in prompt.messages() {
        match &*message {
            Message::User { images, .. } => {
                let text = json!({"type": "input_text", "text": message.text()});
                let mut item = json!({"type": "message", "role": "user"});
                item["content"] = [text].into_iter().chain(images.iter().map(image)).collect();
                input.push(item);
            }
            Message::Assistant(reply) => add_reply(&mut input, reply, reply.author == wire.author),
            Message::Tool { call_id, text, .. } => input.push(
                json!({"type": "function_call_output", "call_id": text::head(call_id, 64), "output": text}),
            ),
        }
    }
    let tools = prompt.tools.iter().map(|tool| {
        // A strict tool has no optional arguments.
        json!({"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": false})
    });
    let tools: Vec<_> = tools.collect();
    let effort = &wire.model.settings.reasoning_effort;
    let mut settings = json!({
        "model": wire.model.name,
        "stream": true,
        "store": false,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": prompt.cache_key(),
        "instructions": prompt.system,
        "reasoning": effort.as_ref().map(|effort| json!({"effort": effort})),
    });
    settings["tools"] = (!tools.is_empty()).then_some(tools).into();
    Body { settings, conversation: ("input", input) }
}

fn assistant(text: &str) -> Value {
    json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text, "annotations": []}]})
}

fn add_reply(input: &mut Vec<Value>, reply: &Reply, is_own: bool) {
    let mut calls = reply.calls.iter().map(|call| {
        let (name, arguments) = call.well_formed();
        json!({"type": "function_call", "call_id": text::head(&call.id, 64), "name": name, "arguments": arguments})
    });
    let items = reply.opaque.get(ITEMS).and_then(Value::as_array).filter(|_| is_own);
    let items = items.map_or(&[][..], Vec::as_slice);
    // Reasoning is refused without the item that it led to.
    let led_somewhere =
        items.iter().rposition(|item| item["type"] != "reasoning").map_or(0, |last| last + 1);
    for item in &items[..led_somewhere] {
        input.extend(if item["type"] == "function_call" {
            calls.next()
        } else {
            Some(item.clone())
        });
    }
    if !reply.text.trim().is_empty() && items.iter().all(|item| item["type"] != "message") {
        input.push(assistant(&reply.text));
    }
    input.extend(calls);
}

pub fn read(assembly: &mut Assembly, event: &Value) -> Result<(), ModelError> {
    let (kind, response) = (event["type"].as_str().unwrap_or_default(), &event["response"]);
    match kind.strip_prefix("response.").unwrap_or(kind) {
        "failed" => return Err(ModelError::reported(response)),
        "error" => return Err(ModelError::reported(event)),
        "" if event.get("error").is_some() => return Err(ModelError::reported(event)),
        "output_text.delta" | "refusal.delta" => {
            assembly.reply.text.extend(event["delta"].as_str())
        }
        "output_item.added" => {
            assembly.other_bytes += 1;
            if event["item"]["type"] == "message" && !assembly.reply.text.is_empty() {
                assembly.reply.text += "\n\n";
            }
        }
        "output_item.done" => add_item(assembly, &event["item"]),
        "completed" | "incomplete" => {
            let (usage, reason) = (&response["usage"], &response["incomplete_details"]["reason"]);
            let details = &usage["input_tokens_details"];
            assembly.usage = Usage {
                input: tokens(&usage["input_tokens"]),
                cached: tokens(&details["cached_tokens"]),
                written: tokens(&details["cache_write_tokens"]),
                output: tokens(&usage["output_tokens"]),
                ..<_>::default()
            };
            assembly.is_over = true;
            assembly.ending = Some(match kind {
                "response.completed" => Ending::Whole,
                _ if reason == "content_filter" => Ending::Filtered,
                _ => Ending::OutOfRoom,
            });
        }
        _ => assembly.other_bytes += event["delta"].as_str().map_or(0, str::len),
    }
    Ok(())
}

/// Only reasoning needs its id. That of any other item would name what was never stored.
fn add_item(assembly: &mut Assembly, item: &Value) {
    let field = |name| item[name].as_str().unwrap_or_default().to_owned();
    let kept = match item["type"].as_str().unwrap_or_default() {
        "function_call" => {
            let arguments = match &item["arguments"] {
                object @ Value::Object(_) => object.to_string(),
                _ => field("arguments"),
            };
            let call =
                ToolCall { id: field("call_id"), name: field("name"), arguments, ..<_>::default() };
            assembly.reply.calls.push(call);
            json!({"type": "function_call"})
        }
        "reasoning" if non_empty(&item["encrypted_content"]).is_some() => {
            let summary = item["summary"].as_array().cloned().unwrap_or_default();
            json!({"type": "reasoning", "id": item["id"], "summary": summary, "encrypted_content": item["encrypted_content"]})
        }
        "message" => {
            let parts = item["content"].as_array().into_iter().flatten();
            let text: String = parts
                .filter_map(|part| part["text"].as_str().or(part["refusal"].as_str()))
                .collect();
            if text.trim().is_empty() {
                return;
            }
            // Some servers send no pieces before it.
            if !assembly.reply.text.trim_end().ends_with(text.trim()) {
                assembly.reply.text += &text;
            }
            let mut message = assistant(&text);
            if let Some(phase) = non_empty(&item["phase"]) {
                message["phase"] = phase.into();
            }
            message
        }
        _ => return,
    };
    assembly.other_bytes += 1 + kept["encrypted_content"].as_str().map_or(0, str::len) / 8;
    if let Value::Array(items) = assembly.reply.opaque.entry(ITEMS).or_insert(json!([])) {
        items.push(kept);
    }
}
