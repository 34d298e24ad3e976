//! OpenAI's Responses, with nothing stored on the server.

use std::collections::{HashMap, HashSet};

use serde_json::{Value, json};

use super::reply::{Kind, Reply, Step, named_event};
use super::request::{Api, Request, kind, list, string, text_of};
use super::rules::{self, Checked, has_text, require};

pub fn contents(body: &Value, role: &str) -> Vec<String> {
    let plain = [("system", &body["instructions"]), ("user", &body["input"])];
    let mut all: Vec<_> = plain.into_iter().filter(|(_, text)| text.is_string()).collect();
    for item in list(&body["input"]) {
        let is_in_reply = all.last().is_some_and(|(role, _)| *role == "assistant");
        match (kind(item), string(&item["role"])) {
            ("function_call", _) if !is_in_reply => all.push(("assistant", &Value::Null)),
            ("function_call_output", _) => all.push(("tool", &item["output"])),
            (_, "") => {}
            (_, "developer") => all.push(("system", &item["content"])),
            (_, role) => all.push((role, &item["content"])),
        }
    }
    all.into_iter().filter(|(of, _)| *of == role).map(|(_, content)| text_of(content)).collect()
}

/// For each text, the model that said it and its phase. `None` once it was also said otherwise,
/// since a replay need not have an id that tells which is meant.
#[derive(Default)]
pub struct Phases(HashMap<String, Option<(Value, &'static str)>>);

impl Phases {
    pub fn note(&mut self, request: &Request, reply: &Reply) {
        let said =
            (request.api == Api::Responses).then(|| (request.body["model"].clone(), phase(reply)));
        for block in reply.blocks.iter().filter(|block| block.kind == Kind::Text) {
            let known = self.0.entry(block.text.clone()).or_insert(said.clone());
            if *known != said {
                *known = None;
            }
        }
    }

    fn check(&self, message: &Value, model: &Value) -> Checked {
        match self.0.get(&text_of(&message["content"])) {
            Some(Some((issuer, phase))) if issuer == model => {
                require(message["phase"] == *phase, "a message without its phase")
            }
            _ => Ok(()),
        }
    }
}

fn phase(reply: &Reply) -> &'static str {
    if reply.has_calls() { "commentary" } else { "final_answer" }
}

fn encrypted(id: &Value, summary: &Value) -> String {
    blake3::hash(format!("{id}{summary}").as_bytes()).to_string()
}

pub fn check(body: &Value, phases: &Phases) -> Checked {
    require(body["store"] == false, "store is not false")?;
    let foreign = ["previous_response_id", "messages", "max_tokens", "max_completion_tokens"];
    require(foreign.iter().all(|field| body.get(field).is_none()), "an unsupported parameter")?;
    for tool in list(&body["tools"]) {
        require(
            kind(tool) == "function" && tool["strict"] == false,
            "a tool is not strict: false",
        )?;
        rules::tool(&tool["name"], &tool["parameters"])?;
    }
    let items = list(&body["input"]);
    require(!items.is_empty() || has_text(&body["input"]), "no input")?;
    let (mut unanswered, mut ids) = (HashSet::new(), HashSet::new());
    for (at, item) in items.iter().enumerate() {
        require(item["id"].as_str().is_none_or(|id| ids.insert(id)), "a duplicate item")?;
        let call_id = string(&item["call_id"]);
        match (kind(item), string(&item["role"])) {
            ("function_call", _) => {
                rules::call(item)?;
                require(item["id"].as_str().is_none_or(|id| id.starts_with("fc")), "a wrong id")?;
                let is_new = (1..=64).contains(&call_id.len()) && unanswered.insert(call_id);
                require(is_new, "a malformed call_id")?;
            }
            ("function_call_output", _) => {
                require(unanswered.remove(call_id), "a result without its call")?;
                check_content(&item["output"], "input_text")?;
            }
            ("reasoning", _) => check_reasoning(item, items.get(at + 1).unwrap_or(&Value::Null))?,
            ("message", "assistant") => {
                phases.check(item, &body["model"])?;
                check_content(&item["content"], "output_text")?;
            }
            ("", "assistant") => {
                return Err("an assistant item has no type, which llama.cpp needs");
            }
            ("message" | "", "user" | "system" | "developer") => {
                require(unanswered.is_empty(), "a call without its result")?;
                require(item["phase"].is_null(), "a phase that is not the assistant's")?;
                check_content(&item["content"], "input_text")?;
            }
            _ => return Err("an unknown item"),
        }
    }
    require(unanswered.is_empty(), "a call without its result")?;
    require(items.last().is_none_or(|last| last["role"] != "assistant"), "a wrong end")
}

fn check_reasoning(item: &Value, next: &Value) -> Checked {
    let is_issued = item["encrypted_content"] == encrypted(&item["id"], &item["summary"]);
    require(is_issued, "reasoning without the id, summary and encrypted_content that were issued")?;
    let is_followed =
        next["role"] == "assistant" || matches!(kind(next), "function_call" | "reasoning");
    require(is_followed, "reasoning without its following item")
}

fn check_content(content: &Value, text_kind: &str) -> Checked {
    require(has_text(content) || !list(content).is_empty(), "an empty message")?;
    list(content).iter().try_for_each(|part| match kind(part) {
        "input_image" if text_kind == "input_text" => rules::image_url(&part["image_url"]),
        kind => require(kind == text_kind && has_text(&part["text"]), "a malformed part"),
    })
}

pub fn stream(reply: &Reply, body: &Value) -> Vec<String> {
    let mut numbers = 0..;
    reply.chunks(|step| {
        let numbered = events(reply, step, body).into_iter().map(|(name, mut event)| {
            event["type"] = format!("response.{name}").into();
            event["sequence_number"] = json!(numbers.next());
            named_event(event)
        });
        numbered.collect()
    })
}

fn events(reply: &Reply, step: &Step, body: &Value) -> Vec<(&'static str, Value)> {
    let response = |status, output: Vec<Value>, usage: Option<Value>| {
        json!({"response": {
            "id": format!("resp_{}", reply.id), "object": "response", "created_at": 1_800_000_000,
            "model": body["model"], "status": status, "error": null, "incomplete_details": null,
            "output": output, "usage": usage,
        }})
    };
    match *step {
        Step::Begin => ["created", "in_progress"]
            .map(|name| (name, response("in_progress", Vec::new(), None)))
            .into(),
        Step::Open(at) | Step::Piece(at, _) | Step::Close(at) => item_events(reply, at, step),
        Step::End => {
            let output = (0..reply.blocks.len()).map(|at| item(reply, at, true)).collect();
            let usage = reply.usage.map(|usage| {
                json!({
                    "input_tokens": usage.input,
                    "input_tokens_details": {"cached_tokens": usage.cached, "cache_write_tokens": 0},
                    "output_tokens": usage.output,
                    "output_tokens_details": {"reasoning_tokens": 0},
                    "total_tokens": usage.input + usage.output,
                })
            });
            vec![("completed", response("completed", output, usage))]
        }
        _ => Vec::new(),
    }
}

fn item_events(reply: &Reply, at: usize, step: &Step) -> Vec<(&'static str, Value)> {
    let (block, whole) = (&reply.blocks[at], item(reply, at, true));
    let (kind, text) = (&block.kind, &block.text[..]);
    let inside = |field: &str, value: Value| {
        let mut event = json!({"output_index": at, "item_id": whole["id"], field: value});
        match kind {
            Kind::Thinking => event["summary_index"] = 0.into(),
            Kind::Text => (event["content_index"], event["logprobs"]) = (0.into(), json!([])),
            Kind::Call { .. } => {}
        }
        event
    };
    let mut events = match (step, kind) {
        (Step::Piece(_, piece), _) => {
            let name = match kind {
                Kind::Thinking => "reasoning_summary_text.delta",
                Kind::Text => "output_text.delta",
                Kind::Call { .. } => "function_call_arguments.delta",
            };
            return vec![(name, inside("delta", json!(piece)))];
        }
        (Step::Open(_), Kind::Thinking) => {
            vec![("reasoning_summary_part.added", inside("part", part(kind, "")))]
        }
        (Step::Open(_), Kind::Text) => vec![("content_part.added", inside("part", part(kind, "")))],
        (Step::Open(_), Kind::Call { .. }) => Vec::new(),
        (_, Kind::Thinking) => vec![
            ("reasoning_summary_text.done", inside("text", json!(text))),
            ("reasoning_summary_part.done", inside("part", part(kind, text))),
        ],
        (_, Kind::Text) => vec![
            ("output_text.done", inside("text", json!(text))),
            ("content_part.done", inside("part", part(kind, text))),
        ],
        (_, Kind::Call { .. }) => {
            vec![("function_call_arguments.done", inside("arguments", json!(text)))]
        }
    };
    let around = |item: Value| json!({"output_index": at, "item": item});
    match step {
        Step::Open(_) => events.insert(0, ("output_item.added", around(item(reply, at, false)))),
        _ => events.push(("output_item.done", around(whole))),
    }
    events
}

fn part(kind: &Kind, text: &str) -> Value {
    match kind {
        Kind::Thinking => json!({"type": "summary_text", "text": text}),
        _ => json!({"type": "output_text", "text": text, "annotations": [], "logprobs": []}),
    }
}

fn item(reply: &Reply, at: usize, is_done: bool) -> Value {
    let block = &reply.blocks[at];
    let id = |prefix| json!(format!("{prefix}_{}_{at}", reply.id));
    let (status, text, parts) = match is_done {
        true => ("completed", &block.text[..], json!([part(&block.kind, &block.text)])),
        false => ("in_progress", "", json!([])),
    };
    match &block.kind {
        Kind::Thinking => json!({
            "type": "reasoning", "id": id("rs"), "summary": parts,
            "encrypted_content": is_done.then(|| encrypted(&id("rs"), &parts)),
        }),
        Kind::Text => json!({
            "type": "message", "id": id("msg"), "status": status, "role": "assistant",
            "phase": phase(reply), "content": parts,
        }),
        Kind::Call { id: call_id, name } => json!({
            "type": "function_call", "id": id("fc"), "status": status, "call_id": call_id,
            "name": name, "arguments": text,
        }),
    }
}
