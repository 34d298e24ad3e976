//! Chat Completions.

use std::collections::VecDeque;

use serde_json::{Value, json};

use super::reply::{Reply, Step};
use super::request::{Request, kind, list, text_of};
use super::rules::{self, Checked, has_text, require};

pub fn contents(body: &Value, role: &str) -> Vec<String> {
    let of_role = list(&body["messages"]).iter().filter(|message| message["role"] == role);
    of_role.map(|message| text_of(&message["content"])).collect()
}

pub fn check(request: &Request) -> Checked {
    for tool in list(&request.body["tools"]) {
        rules::tool(&tool["function"]["name"], &tool["function"]["parameters"])?;
    }
    let messages = match list(&request.body["messages"]) {
        [system, rest @ ..] if system["role"] == "system" => rest,
        all if request.is_summary() => all,
        _ => return Err("a wrong start"),
    };
    require(messages.first().is_some_and(|first| first["role"] == "user"), "a wrong start")?;
    let (mut unanswered, mut before) = (VecDeque::new(), "system");
    for message in messages {
        let role = message["role"].as_str().ok_or("no role")?;
        let (parts, calls) = (list(&message["content"]), list(&message["tool_calls"]));
        let has_content = has_text(&message["content"]) || !parts.is_empty();
        require(has_content || !calls.is_empty(), "an empty message")?;
        parts.iter().try_for_each(|part| check_part(part, role))?;
        if role == "tool" {
            let is_next = unanswered.pop_front() == Some(&message["tool_call_id"]);
            require(is_next, "a result without its call")?;
        } else {
            require(unanswered.is_empty(), "a call without its result")?;
            require(role != before && role != "system", "roles do not alternate")?;
            // A result cannot hold an image here, so that has to follow it.
            let has_image = parts.iter().any(|part| kind(part) == "image_url");
            require((before, role) != ("tool", "user") || has_image, "a user after a tool")?;
        }
        for call in calls {
            rules::call(&call["function"])?;
            unanswered.push_back(&call["id"]);
        }
        before = role;
    }
    require(unanswered.is_empty() && before != "assistant", "a wrong end")
}

fn check_part(part: &Value, role: &str) -> Checked {
    match (kind(part), role) {
        ("text", _) => require(has_text(&part["text"]), "an empty text part"),
        ("image_url", "user") => rules::image_url(&part["image_url"]["url"]),
        _ => Err("a part that this role cannot have"),
    }
}

pub fn stream(reply: &Reply) -> Vec<String> {
    let data = |chunk: Value| format!("data: {chunk}\n\n");
    reply.chunks(|step| match step {
        Step::Begin => ": comment\n\n".into(),
        Step::Delta(delta) => data(json!({"choices": [{"index": 0, "delta": delta}]})),
        Step::End => {
            // "stop" even after calls, as Gemini has it.
            let finish = json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]});
            let usage = reply.usage.map(|usage| {
                data(json!({"choices": [], "usage": {
                    "prompt_tokens": usage.input,
                    "prompt_tokens_details": {"cached_tokens": usage.cached},
                    "completion_tokens": usage.output,
                    "total_tokens": usage.input + usage.output,
                }}))
            });
            data(finish) + &usage.unwrap_or_default() + "data: [DONE]\n\n"
        }
        _ => String::new(),
    })
}
