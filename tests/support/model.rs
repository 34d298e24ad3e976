//! A Chat Completions server that plays a script, and refuses what a strict provider would.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::wait_for;

pub const KEY: &str = "sk-test-0123456789abcdef";

#[derive(Clone)]
pub enum Turn {
    /// These deltas, then a proper end.
    Deltas(Vec<Value>),
    /// These deltas, and the connection closes.
    Cut(Vec<Value>),
    /// These deltas, and the rest when [`Model::release`] is called.
    Paused(Vec<Value>, Box<Turn>),
    Status(u16, String),
}

pub fn say(text: &str) -> Turn {
    let (first, second) = text.split_at(text.floor_char_boundary(text.len() / 2));
    Turn::Deltas(vec![json!({"role": "assistant", "content": first}), json!({"content": second})])
}

pub fn calls(calls: &[(&str, Value)]) -> Turn {
    let pieces = calls.iter().enumerate().flat_map(|(index, (name, arguments))| {
        let arguments = arguments.as_str().map_or_else(|| arguments.to_string(), String::from);
        let (first, second) = arguments.split_at(arguments.floor_char_boundary(arguments.len() / 2));
        let id = format!("call_{}", fastrand::u64(..));
        [
            json!({"index": index, "id": id, "type": "function", "function": {"name": name, "arguments": first}}),
            json!({"index": index, "function": {"arguments": second}}),
        ]
    });
    Turn::Deltas(pieces.map(|piece| json!({"tool_calls": [piece]})).collect())
}

pub fn call(name: &str, arguments: Value) -> Turn {
    calls(&[(name, arguments)])
}

pub fn shell(command: &str) -> Turn {
    call("run_shell", json!({"command": command}))
}

pub fn bash(command: &str) -> (&'static str, Value) {
    ("run_shell", json!({"command": command}))
}

pub fn python(code: &str) -> (&'static str, Value) {
    ("run_python", json!({"code": code}))
}

impl Turn {
    pub fn held(self) -> Self {
        Self::Paused(Vec::new(), self.into())
    }

    fn events(deltas: &[Value]) -> String {
        deltas
            .iter()
            .map(|delta| {
                format!("data: {}\n\n", json!({"choices": [{"index": 0, "delta": delta}]}))
            })
            .collect()
    }

    fn body(&self) -> String {
        match self {
            Self::Deltas(deltas) => {
                let finish =
                    json!({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]});
                let usage =
                    json!({"choices": [], "usage": {"prompt_tokens": 90, "completion_tokens": 10}});
                format!(
                    ": comment\n\n{}data: {finish}\n\ndata: {usage}\n\ndata: [DONE]\n\n",
                    Self::events(deltas)
                )
            }
            Self::Cut(deltas) | Self::Paused(deltas, _) => Self::events(deltas),
            Self::Status(_, body) => body.clone(),
        }
    }
}

#[derive(Clone)]
pub struct Request {
    pub body: Value,
    pub bytes: usize,
    pub authorization: Option<String>,
    pub arrived: Instant,
    pub answered: Instant,
}

impl Request {
    pub fn contents(&self, role: &str) -> Vec<String> {
        let of_role = self.body["messages"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|message| message["role"] == role);
        of_role.map(|message| message["content"].as_str().unwrap_or_default().into()).collect()
    }

    pub fn last(&self, role: &str) -> String {
        self.contents(role).pop().unwrap_or_default()
    }
}

#[derive(Default)]
struct Shared {
    script: Mutex<VecDeque<Turn>>,
    requests: Mutex<Vec<Request>>,
    complaints: Mutex<Vec<String>>,
    released: Notify,
}

pub struct Model {
    pub url: String,
    shared: Arc<Shared>,
}

impl Model {
    pub fn start(host: &str) -> Self {
        let shared = Arc::<Shared>::default();
        let router =
            axum::Router::new().route("/v1/chat/completions", axum::routing::post(complete));
        Self {
            url: format!("http://{}/v1", super::serve(host, router.with_state(shared.clone()))),
            shared,
        }
    }

    pub fn will(&self, turns: impl IntoIterator<Item = Turn>) {
        self.shared.script.lock().unwrap().extend(turns);
    }

    pub fn release(&self) {
        self.shared.released.notify_one();
    }

    pub fn count(&self) -> usize {
        self.shared.requests.lock().unwrap().len()
    }

    /// Waits for the request with this number, from 0.
    #[track_caller]
    pub fn request(&self, number: usize) -> Request {
        wait_for("a request to the model", || {
            self.shared.requests.lock().unwrap().get(number).cloned()
        })
    }

    pub fn latest(&self) -> Request {
        self.request(self.count().saturating_sub(1))
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        let complaints = self.shared.complaints.lock().unwrap().clone();
        assert!(
            complaints.is_empty() || std::thread::panicking(),
            "the model refused: {complaints:?}"
        );
    }
}

async fn complete(State(shared): State<Arc<Shared>>, headers: HeaderMap, raw: String) -> Response {
    let arrived = Instant::now();
    let body: Value = serde_json::from_str(&raw).unwrap();
    let next = check(&body)
        .and_then(|()| shared.script.lock().unwrap().pop_front().ok_or("the script is over"));
    let turn = next.unwrap_or_else(|complaint| {
        shared.complaints.lock().unwrap().push(format!("{complaint}: {}", body["messages"]));
        Turn::Status(400, json!({"error": {"message": complaint}}).to_string())
    });
    let text = turn.body();
    let authorization = headers.get("authorization").map(|value| value.to_str().unwrap().into());
    shared.requests.lock().unwrap().push(Request {
        body,
        bytes: raw.len(),
        authorization,
        arrived,
        answered: Instant::now(),
    });
    let body = match turn {
        Turn::Status(status, _) => {
            return (StatusCode::from_u16(status).unwrap(), [("retry-after", "0")], text)
                .into_response();
        }
        Turn::Paused(_, rest) => {
            let rest = futures_util::stream::once(async move {
                shared.released.notified().await;
                rest.body()
            });
            Body::from_stream(
                futures_util::stream::iter([text]).chain(rest).map(std::io::Result::Ok),
            )
        }
        _ => text.into(),
    };
    ([("content-type", "text/event-stream")], body).into_response()
}

fn check(body: &Value) -> Result<(), &'static str> {
    let require = |holds: bool, complaint| if holds { Ok(()) } else { Err(complaint) };
    let is_name = |name: &Value| {
        name.as_str().is_some_and(|name| {
            (1..=64).contains(&name.len())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
        })
    };
    require(body["stream"] == true && body["model"].is_string(), "no stream or model")?;
    for tool in body["tools"].as_array().ok_or("no tools")? {
        let parameters = &tool["function"]["parameters"];
        require(
            is_name(&tool["function"]["name"]) && parameters["type"] == "object",
            "a malformed tool",
        )?;
        let mut properties = parameters["properties"].as_object().ok_or("no properties")?.values();
        require(
            properties.all(|property| property["type"].is_string()),
            "a property without one type",
        )?;
    }
    let messages = body["messages"].as_array().ok_or("no messages")?;
    require(
        messages.len() > 1 && messages[0]["role"] == "system" && messages[1]["role"] == "user",
        "a wrong start",
    )?;
    let mut unanswered = VecDeque::new();
    for (before, message) in messages.iter().zip(&messages[1..]) {
        let has_text = message["content"].as_str().is_some_and(|text| !text.trim().is_empty());
        let calls = message["tool_calls"].as_array();
        require(has_text || calls.is_some_and(|calls| !calls.is_empty()), "an empty message")?;
        if message["role"] == "tool" {
            require(
                unanswered.pop_front() == Some(&message["tool_call_id"]),
                "a result without its call",
            )?;
            continue;
        }
        require(unanswered.is_empty(), "a call without its result")?;
        require(
            message["role"] != before["role"] && message["role"] != "system",
            "roles do not alternate",
        )?;
        require(before["role"] != "tool" || message["role"] != "user", "a user after a tool")?;
        for call in calls.into_iter().flatten() {
            let arguments = serde_json::from_str::<Value>(
                call["function"]["arguments"].as_str().unwrap_or_default(),
            );
            require(
                arguments.is_ok_and(|arguments| arguments.is_object())
                    && is_name(&call["function"]["name"]),
                "a malformed call",
            )?;
            unanswered.push_back(&call["id"]);
        }
    }
    require(
        unanswered.is_empty() && messages[messages.len() - 1]["role"] != "assistant",
        "a wrong end",
    )
}
