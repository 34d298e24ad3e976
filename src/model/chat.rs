//! Requests in the Chat Completions format.

use serde_json::{Value, json};

use super::wire::{Body, Wire};
use super::{Image, Message, Prompt, Reply, ToolCall};
use crate::config::Provider;

pub fn body(wire: &Wire, prompt: &Prompt) -> Body {
    let mut messages = vec![json!({"role": "system", "content": prompt.system})];
    for message in prompt.messages() {
        match &*message {
            Message::User { images, .. } => {
                add_user(&mut messages, message.text(), images, wire, prompt)
            }
            Message::Assistant(reply) => messages.push(assistant(reply, wire)),
            Message::Tool { call_id, text, .. } => {
                messages.push(json!({"role": "tool", "tool_call_id": call_id, "content": text}))
            }
        }
    }
    let model = &wire.model;
    let tools: Vec<_> =
        prompt.tools.iter().map(|tool| json!({"type": "function", "function": tool})).collect();
    let mut settings = json!({
        "model": model.name,
        "stream": true,
        "stream_options": {"include_usage": true},
        "reasoning_effort": model.settings.reasoning_effort,
    });
    settings["tools"] = (!tools.is_empty()).then_some(tools).into();
    // Other servers cache by themselves, and some refuse a field that they do not know.
    match model.provider() {
        Some(Provider::OpenAi) => settings["prompt_cache_key"] = prompt.cache_key().into(),
        Some(Provider::OpenRouter) if model.name.contains("anthropic/") => {
            settings["cache_control"] = json!({"type": "ephemeral"})
        }
        _ => {}
    }
    Body { settings, conversation: ("messages", messages) }
}

fn add_user(
    messages: &mut Vec<Value>,
    text: String,
    images: &[Image],
    wire: &Wire,
    prompt: &Prompt,
) {
    let parts = |content: Value| match content {
        Value::Array(parts) => parts,
        text => vec![json!({"type": "text", "text": text})],
    };
    let image = |image: &Image| json!({"type": "image_url", "image_url": {"url": image.data_url(prompt.images)}});
    let mut content = Value::from(text);
    if !images.is_empty() {
        content = parts(content).into_iter().chain(images.iter().map(image)).collect();
    }
    match messages.last_mut() {
        // Many chat templates refuse two user messages in a row.
        Some(last) if last["role"] == "user" => {
            last["content"] = match (last["content"].take(), content) {
                (Value::String(first), Value::String(second)) => (first + "\n\n" + &second).into(),
                (first, second) => parts(first).into_iter().chain(parts(second)).collect(),
            };
            return;
        }
        // Mistral's refuse one straight after a tool's result.
        Some(last) if last["role"] == "tool" => messages
            .push(assistant(&Reply { text: "(Reading on.)".into(), ..<_>::default() }, wire)),
        _ => {}
    }
    let mut user = json!({"role": "user"});
    user["content"] = content;
    messages.push(user);
}

fn assistant(reply: &Reply, wire: &Wire) -> Value {
    let is_own = reply.author.is_empty() || reply.author == wire.author;
    let mut message = if is_own { Value::Object(reply.opaque.clone()) } else { json!({}) };
    message["role"] = "assistant".into();
    message["content"] = Some(reply.text.as_str()).filter(|text| !text.trim().is_empty()).into();
    if !reply.calls.is_empty() {
        message["tool_calls"] = reply.calls.iter().map(|one| call(one, is_own)).collect();
    }
    // These two insist on their own fields, also where another model wrote the message.
    match wire.model.provider() {
        Some(Provider::DeepSeek) if message.get("reasoning_content").is_none() => {
            message["reasoning_content"] = "".into()
        }
        Some(Provider::Gemini) if !is_own && !reply.calls.is_empty() => {
            message["tool_calls"][0]["extra_content"] =
                json!({"google": {"thought_signature": "skip_thought_signature_validator"}})
        }
        _ => {}
    }
    message
}

fn call(call: &ToolCall, is_own: bool) -> Value {
    let (name, arguments) = call.well_formed();
    let mut wire = if is_own { Value::Object(call.opaque.clone()) } else { json!({}) };
    wire["id"] = call.id.as_str().into();
    wire["type"] = "function".into();
    wire["function"] = json!({"name": name, "arguments": arguments});
    wire
}
