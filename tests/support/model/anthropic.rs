//! Anthropic's Messages.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::{Value, json};

use super::reply::{Kind, Reply, Step, named_event};
use super::request::{Request, kind, list, string, text_of};
use super::rules::{self, Checked, has_text, is_name, require};

pub const NO_KEY: &str = "x-api-key header is required";
const MAX_BREAKPOINTS: usize = 4;
const MAX_IMAGE_BYTES: usize = 5 << 20;

pub fn contents(body: &Value, role: &str) -> Vec<String> {
    let is_result = |block: &Value| kind(block) == "tool_result";
    let messages = list(&body["messages"]).iter();
    match role {
        "system" => body.get("system").map(text_of).into_iter().collect(),
        "tool" => messages
            .flat_map(|message| list(&message["content"]))
            .filter(|block| is_result(block))
            .map(|result| text_of(&result["content"]))
            .collect(),
        _ => messages
            .filter(|message| message["role"] == role)
            .filter(|message| !list(&message["content"]).last().is_some_and(is_result))
            .map(|message| text_of(&message["content"]))
            .collect(),
    }
}

/// All that came before a thinking block, which its signature is bound to.
struct Prefix(DefaultHasher);

impl Prefix {
    fn before_messages(body: &Value) -> Self {
        let mut prefix = Self(DefaultHasher::new());
        body["model"].hash(&mut prefix.0);
        prefix.add_content(&body["tools"]);
        prefix.add_content(&body["system"]);
        prefix
    }

    fn add_message(&mut self, message: &Value) {
        message["role"].hash(&mut self.0);
        self.add_content(&message["content"]);
    }

    /// A string is the same as one text block, and breakpoints may move.
    fn add_content(&mut self, content: &Value) {
        if let Some(text) = content.as_str() {
            return self.add_content(&json!([{"type": "text", "text": text}]));
        }
        for (key, value) in list(content).iter().filter_map(Value::as_object).flatten() {
            match &key[..] {
                "cache_control" => {}
                "content" => self.add_content(value),
                _ => (key, value).hash(&mut self.0),
            }
        }
    }

    fn sign(&self, thinking: &str) -> String {
        let mut hasher = self.0.clone();
        thinking.hash(&mut hasher);
        format!("{:016x}", hasher.finish())
    }
}

pub fn check(Request { headers, body, .. }: &Request) -> Checked {
    let header = |name| headers.get(name).map_or(&[][..], |value| value.as_bytes());
    require(!header("x-api-key").is_empty(), NO_KEY)?;
    require(header("anthropic-version") == b"2023-06-01", "no anthropic-version")?;
    require(body["max_tokens"].as_u64() > Some(0), "no max_tokens")?;
    require(body.get("temperature").is_none(), "temperature is not supported")?;
    require(!matches!(kind(&body["tool_choice"]), "any" | "tool"), "a forced tool_choice")?;
    for tool in list(&body["tools"]) {
        rules::tool(&tool["name"], &tool["input_schema"])?;
    }
    for block in list(&body["system"]) {
        require(kind(block) == "text" && has_text(&block["text"]), "a malformed system block")?;
    }
    require(breakpoints(body) <= MAX_BREAKPOINTS, "too many cache breakpoints")?;

    let messages = list(&body["messages"]);
    let mut prefix = Prefix::before_messages(body);
    let (mut ids, mut unanswered) = (HashSet::new(), HashSet::new());
    for (message, role) in messages.iter().zip(["user", "assistant"].into_iter().cycle()) {
        require(message["role"] == role, "roles do not alternate, starting with the user")?;
        let blocks = list(&message["content"]);
        require(has_text(&message["content"]) || !blocks.is_empty(), "an empty message")?;
        let results = blocks.iter().take_while(|block| kind(block) == "tool_result").count();
        for result in &blocks[..results] {
            require(unanswered.remove(&result["tool_use_id"]), "a result without its call")?;
            list(&result["content"]).iter().try_for_each(check_text_or_image)?;
        }
        require(unanswered.is_empty(), "a call without its result first in the next message")?;
        for block in &blocks[results..] {
            match (kind(block), role) {
                ("tool_use", "assistant") => {
                    require(is_name(&block["id"]), "a malformed tool_use id")?;
                    require(ids.insert(&block["id"]), "tool_use ids are not unique")?;
                    let is_whole = is_name(&block["name"]) && block["input"].is_object();
                    require(is_whole, "a malformed call")?;
                    unanswered.insert(&block["id"]);
                }
                ("thinking", "assistant") => {
                    require(block.get("cache_control").is_none(), "a breakpoint on thinking")?;
                    let is_signed = block["signature"] == prefix.sign(string(&block["thinking"]));
                    require(is_signed, "a thinking block, or something before it, has changed")?;
                }
                ("text", _) | ("image", "user") => check_text_or_image(block)?,
                _ => return Err("a block that cannot stand here"),
            }
        }
        prefix.add_message(message);
    }
    require(messages.len() % 2 == 1, "a wrong end")
}

fn check_text_or_image(block: &Value) -> Checked {
    let (source, data) = (&block["source"], string(&block["source"]["data"]));
    match kind(block) {
        "text" => require(has_text(&block["text"]), "a blank text block"),
        "image" if kind(source) == "base64" => {
            require(data.len() <= MAX_IMAGE_BYTES, "an image exceeds 5 MB")?;
            rules::image(string(&source["media_type"]), data)
        }
        _ => Err("a block that cannot stand here"),
    }
}

fn breakpoints(value: &Value) -> usize {
    let inside = ["tools", "system", "messages", "content"].map(|field| list(&value[field]));
    usize::from(value["cache_control"].is_object())
        + inside.into_iter().flatten().map(breakpoints).sum::<usize>()
}

pub fn stream(reply: &Reply, body: &Value) -> Vec<String> {
    reply.chunks(|step| events(reply, step, body).into_iter().map(named_event).collect())
}

fn events(reply: &Reply, step: &Step, body: &Value) -> Vec<Value> {
    let delta = |at, delta| json!({"type": "content_block_delta", "index": at, "delta": delta});
    // Both the start and the end have the counts so far, so they must not be added up.
    let metered = |mut value: Value| {
        if let Some(usage) = reply.usage {
            value["usage"] = json!({
                "input_tokens": usage.input - usage.cached,
                "cache_creation_input_tokens": 0,
                "cache_read_input_tokens": usage.cached,
                "output_tokens": if matches!(step, Step::End) { usage.output } else { 1 },
            });
        }
        value
    };
    match *step {
        Step::Begin => {
            let message = metered(json!({
                "id": format!("msg_{}", reply.id), "type": "message", "role": "assistant",
                "model": body["model"], "content": [], "stop_reason": null, "stop_sequence": null,
            }));
            vec![json!({"type": "message_start", "message": message})]
        }
        Step::Open(at) => {
            let block = match &reply.blocks[at].kind {
                Kind::Thinking => json!({"type": "thinking", "thinking": "", "signature": ""}),
                Kind::Text => json!({"type": "text", "text": ""}),
                Kind::Call { id, name } => {
                    json!({"type": "tool_use", "id": id, "name": name, "input": {}})
                }
            };
            let start = json!({"type": "content_block_start", "index": at, "content_block": block});
            vec![start, json!({"type": "ping"})]
        }
        Step::Piece(at, ref text) => {
            let piece = match reply.blocks[at].kind {
                Kind::Thinking => json!({"type": "thinking_delta", "thinking": text}),
                Kind::Text => json!({"type": "text_delta", "text": text}),
                Kind::Call { .. } => json!({"type": "input_json_delta", "partial_json": text}),
            };
            vec![delta(at, piece)]
        }
        Step::Close(at) => {
            let signature = (reply.blocks[at].kind == Kind::Thinking).then(|| {
                let mut prefix = Prefix::before_messages(body);
                list(&body["messages"]).iter().for_each(|message| prefix.add_message(message));
                let signature = prefix.sign(&reply.blocks[at].text);
                delta(at, json!({"type": "signature_delta", "signature": signature}))
            });
            signature
                .into_iter()
                .chain([json!({"type": "content_block_stop", "index": at})])
                .collect()
        }
        Step::End => {
            let reason = if reply.has_calls() { "tool_use" } else { "end_turn" };
            let stop = json!({"stop_reason": reason, "stop_sequence": null});
            let end = metered(json!({"type": "message_delta", "delta": stop}));
            vec![end, json!({"type": "message_stop"})]
        }
        _ => Vec::new(),
    }
}
