//! Anthropic's Messages API.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::assembly::{Assembly, Ending, non_empty, tokens};
use super::message::is_name_byte;
use super::wire::{Body, Wire};
use super::{Image, Message, ModelError, Prompt, Reply, ToolCall};

/// In a reply's opaque fields: its blocks in order. A call stands there as its type alone.
const BLOCKS: &str = "blocks";
/// Beside them, a digest of all that came before. Thinking is signed for exactly that, and is
/// refused after anything else.
const BOUND_TO: &str = "bound_to";
const MOST_OUTPUT_TOKENS: u32 = 32_000;

#[derive(Default)]
struct Conversation {
    messages: Vec<Value>,
    digest: blake3::Hasher,
    digested: usize,
    /// Of the step whose results are still to come, last first.
    open_ids: Vec<String>,
    used_ids: HashSet<String>,
}

pub fn body(wire: &Wire, prompt: &Prompt, window: u32, assembly: &mut Assembly) -> Body {
    let tools = prompt.tools.iter().map(
        |tool| json!({"name": tool.name, "description": tool.description, "input_schema": tool.parameters}),
    );
    let (tools, model) = (tools.collect::<Vec<_>>(), &wire.model);
    // One breakpoint keeps what all conversations share; the other moves along with the history.
    let cached = json!({"type": "ephemeral"});
    let mut settings = json!({
        "model": model.name,
        "stream": true,
        "system": [{"type": "text", "text": prompt.system, "cache_control": cached}],
        "cache_control": (!tools.is_empty()).then_some(&cached),
        "output_config": model.settings.reasoning_effort.as_ref().map(|effort| json!({"effort": effort})),
    });
    settings["tools"] = (!tools.is_empty()).then_some(tools).into();

    let mut conversation = Conversation::default();
    let _ = serde_json::to_writer(&mut conversation.digest, &settings);
    settings["max_tokens"] = (window / 4).min(MOST_OUTPUT_TOKENS).into();
    let image = |image: &Image| {
        let mut block =
            json!({"type": "image", "source": {"type": "base64", "media_type": image.media_type}});
        block["source"]["data"] = image.base64(prompt.images).into();
        block
    };
    for message in prompt.messages() {
        match &*message {
            Message::User { images, .. } => {
                let text = text_block(&message.text());
                conversation.add("user", text.into_iter().chain(images.iter().map(image)).collect())
            }
            Message::Assistant(reply) => conversation.add_reply(reply, reply.author == wire.author),
            Message::Tool { text, .. } => {
                let id = conversation.open_ids.pop();
                conversation.add(
                    "user",
                    vec![json!({"type": "tool_result", "tool_use_id": id, "content": text})],
                );
            }
        }
    }
    assembly.reply.opaque.insert(BOUND_TO.into(), conversation.digest_so_far().into());
    Body { settings, conversation: ("messages", conversation.messages) }
}

fn text_block(text: &str) -> Option<Value> {
    (!text.trim().is_empty()).then(|| json!({"type": "text", "text": text}))
}

impl Conversation {
    fn add(&mut self, role: &str, blocks: Vec<Value>) {
        if self.messages.last().is_none_or(|last| last["role"] != role) {
            self.messages.push(json!({"role": role, "content": []}));
        }
        let content = self.messages.last_mut().and_then(|last| last["content"].as_array_mut());
        content.into_iter().zip([blocks]).for_each(|(content, blocks)| content.extend(blocks));
    }

    fn digest_so_far(&mut self) -> String {
        let mut new = Vec::new();
        for message in &self.messages[self.digested..] {
            let _ = serde_json::to_writer(&mut new, message);
        }
        self.digested = self.messages.len();
        self.digest.update(&new).finalize().to_hex()[..16].into()
    }

    fn add_reply(&mut self, reply: &Reply, is_own: bool) {
        let field = |name| reply.opaque.get(name).filter(|_| is_own);
        let signed = field(BLOCKS).and_then(Value::as_array);
        let signed =
            signed.filter(|_| field(BOUND_TO).is_some_and(|bound| *bound == self.digest_so_far()));
        self.open_ids = reply.calls.iter().rev().map(|call| self.valid_id(&call.id)).collect();
        let mut calls = reply.calls.iter().zip(self.open_ids.iter().rev()).map(|(call, id)| {
            let (name, arguments) = call.well_formed();
            let input: Value = serde_json::from_str(arguments).unwrap_or_default();
            json!({"type": "tool_use", "id": id, "name": name, "input": input})
        });
        let blocks = match signed {
            Some(blocks) => (blocks.iter())
                .filter_map(|block| match block["type"].as_str()? {
                    "tool_use" => calls.next(),
                    "text" => text_block(block["text"].as_str()?),
                    _ => Some(block.clone()),
                })
                .collect(),
            None => text_block(&reply.text).into_iter().chain(calls).collect(),
        };
        self.add("assistant", blocks);
    }

    /// Another provider's ids can hold other characters, and repeat.
    fn valid_id(&mut self, id: &str) -> String {
        let mut id: String =
            id.bytes().map(|byte| if is_name_byte(byte) { byte as char } else { '_' }).collect();
        while !self.used_ids.insert(id.clone()) {
            id += &format!("_{}", self.used_ids.len());
        }
        id
    }
}

pub fn read(assembly: &mut Assembly, event: &Value) -> Result<(), ModelError> {
    let delta = &event["delta"];
    match event["type"].as_str().unwrap_or_default() {
        "message_start" => count(assembly, &event["message"]["usage"]),
        "content_block_start" => {
            start_block(assembly, &event["content_block"], event["index"].as_u64())
        }
        "content_block_delta" => grow_block(assembly, delta, event["index"].as_u64()),
        "message_delta" => {
            count(assembly, &event["usage"]);
            assembly.ending = non_empty(&delta["stop_reason"]).map(|reason| match reason {
                "max_tokens" | "model_context_window_exceeded" => Ending::OutOfRoom,
                "refusal" => Ending::Filtered,
                "schema_enforcement_failed" => Ending::Failed,
                _ => Ending::Whole,
            });
        }
        "message_stop" => assembly.is_over = true,
        _ if event.get("error").is_some() => return Err(ModelError::reported(event)),
        _ => {}
    }
    // Without signed thinking, the text and the calls say it all.
    let is_signed =
        |block: &Value| non_empty(&block["signature"]).or(non_empty(&block["data"])).is_some();
    if assembly.ending.is_some()
        && let Some(Value::Array(blocks)) = assembly.reply.opaque.get_mut(BLOCKS)
    {
        blocks.retain(|block| {
            is_signed(block) || block["type"] == "text" || block["type"] == "tool_use"
        });
        if !blocks.iter().any(is_signed) {
            assembly.reply.opaque.clear();
        }
    }
    Ok(())
}

/// A later event gives totals, and may leave some out. `input_tokens` is only what no cache touched.
fn count(assembly: &mut Assembly, reported: &Value) {
    let usage = &mut assembly.usage;
    let uncached =
        (usage.input - usage.cached - usage.written).max(tokens(&reported["input_tokens"]));
    usage.cached = usage.cached.max(tokens(&reported["cache_read_input_tokens"]));
    usage.written = usage.written.max(tokens(&reported["cache_creation_input_tokens"]));
    usage.input = uncached + usage.cached + usage.written;
    usage.output = usage.output.max(tokens(&reported["output_tokens"]));
}

fn blocks_of(assembly: &mut Assembly) -> Option<&mut Vec<Value>> {
    assembly.reply.opaque.entry(BLOCKS).or_insert(json!([])).as_array_mut()
}

fn start_block(assembly: &mut Assembly, block: &Value, index: Option<u64>) {
    let mut kept = block.clone();
    assembly.other_bytes += block.to_string().len();
    if block["type"] == "tool_use" {
        let [id, name] =
            ["id", "name"].map(|field| block[field].as_str().unwrap_or_default().into());
        // Some servers send the arguments whole.
        let whole = block["input"].as_object().filter(|input| !input.is_empty());
        let arguments = whole.map(|_| block["input"].to_string()).unwrap_or_default();
        assembly.reply.calls.push(ToolCall { id, name, arguments, ..<_>::default() });
        assembly.indexes.push(index);
        kept = json!({"type": "tool_use"});
    }
    assembly.reply.text.extend(block["text"].as_str());
    blocks_of(assembly).into_iter().zip([kept]).for_each(|(blocks, kept)| blocks.push(kept));
}

fn grow_block(assembly: &mut Assembly, delta: &Value, index: Option<u64>) {
    if let Some(more) = delta["partial_json"].as_str()
        && let Some(at) = assembly.indexes.iter().rposition(|known| *known == index)
    {
        assembly.reply.calls[at].arguments += more;
        assembly.other_bytes += more.len();
    }
    for field in ["text", "thinking", "signature"] {
        let Some(more) = delta[field].as_str() else { continue };
        match field {
            "text" => assembly.reply.text += more,
            _ => assembly.other_bytes += more.len(),
        }
        let kind = if field == "text" { "text" } else { "thinking" };
        let block = blocks_of(assembly)
            .and_then(|blocks| blocks.iter_mut().rfind(|block| block["type"] == kind));
        match block.map(|block| &mut block[field]) {
            Some(Value::String(text)) => *text += more,
            Some(place) => *place = more.into(),
            None => {}
        }
    }
}
