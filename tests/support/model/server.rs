//! Checks each request, picks its turn, and keeps the record.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use axum::body::Body;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::json;
use tokio::sync::Notify;

use super::reply::Reply;
use super::request::{Api, Request};
use super::responses::Phases;
use super::turn::{Turn, say};
use super::{anthropic, chat, responses, rules};

type Answer = Arc<dyn Fn(&Request) -> Turn + Send + Sync>;

#[derive(Default)]
pub struct State {
    pub script: VecDeque<Turn>,
    pub summaries: VecDeque<Turn>,
    pub answer: Option<Answer>,
    pub window: Option<usize>,
    pub is_text_only: bool,
    /// Without `body`: thousands of parsed histories would take gigabytes.
    pub requests: Vec<Request>,
    pub complaints: Vec<String>,
    default_summaries: usize,
    phases: Phases,
}

#[derive(Default)]
pub struct Server {
    state: Mutex<State>,
    pub released: Notify,
}

impl Server {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub async fn handle(
        self: Arc<Self>,
        http: hyper::Request<Incoming>,
    ) -> hyper::Result<Response> {
        let (head, body) = http.into_parts();
        let raw = String::from_utf8_lossy(&body.collect().await?.to_bytes()).into();
        let request = Request::new(head.uri.path(), head.headers, raw);
        let Some(mut request) =
            request.filter(|_| head.method == Method::POST).map(Request::parsed)
        else {
            return Ok(StatusCode::NOT_FOUND.into_response());
        };
        let turn = self.check(&request).and_then(|()| self.turn_for(&request));
        let turn = turn.unwrap_or_else(|complaint| {
            let history = request.body.get("input").or(request.body.get("messages"));
            self.state().complaints.push(format!("{complaint}: {}", json!(history)));
            let status = if complaint == anthropic::NO_KEY { 401 } else { 400 };
            Turn::Status(status, error(request.api, status, None, complaint))
        });
        let response = self.clone().play(turn, &request);
        request.body.take();
        self.state().requests.push(Request { answered: Instant::now(), ..request });
        Ok(response)
    }

    fn check(&self, request: &Request) -> rules::Checked {
        rules::basics(&request.body)?;
        match request.api {
            Api::Chat => chat::check(request),
            Api::Responses => responses::check(&request.body, &self.state().phases),
            Api::Anthropic => anthropic::check(request),
        }
    }

    fn turn_for(&self, request: &Request) -> Result<Turn, &'static str> {
        let mut state = self.state();
        if state.is_text_only && request.images() > 0 {
            return Ok(no_images(request.api));
        }
        if let Some(window) = state.window.filter(|window| request.tokens() > *window) {
            return Ok(too_long(request.api, request.tokens(), window));
        }
        if request.is_summary() {
            return Ok(state.summaries.pop_front().unwrap_or_else(|| {
                state.default_summaries += 1;
                say(&format!("SUMMARY {}", state.default_summaries))
            }));
        }
        let (scripted, answer) = (state.script.pop_front(), state.answer.clone());
        drop(state);
        scripted.or_else(|| Some(answer?(request))).ok_or("the script is over")
    }

    fn play(self: Arc<Self>, turn: Turn, request: &Request) -> Response {
        let failure = |status, wait: &str, body: String| {
            let headers = [("retry-after", wait), ("content-type", "application/json")];
            (StatusCode::from_u16(status).unwrap(), headers, body).into_response()
        };
        let reply = match turn {
            Turn::Status(status, body) => return failure(status, "0", body),
            Turn::RetryAfter(status, wait) => {
                return failure(
                    status,
                    &wait,
                    error(request.api, status, None, "Try again later."),
                );
            }
            turn => Reply::of(turn),
        };
        self.state().phases.note(request, &reply);
        let mut chunks = match request.api {
            Api::Chat => chat::stream(&reply),
            Api::Responses => responses::stream(&reply, &request.body),
            Api::Anthropic => anthropic::stream(&reply, &request.body),
        };
        let first = chunks.remove(0);
        let body = if chunks.is_empty() {
            first.into()
        } else {
            let rest = stream::iter(chunks).then(move |chunk| {
                let server = self.clone();
                async move {
                    server.released.notified().await;
                    chunk
                }
            });
            Body::from_stream(stream::iter([first]).chain(rest).map(std::io::Result::Ok))
        };
        ([("content-type", "text/event-stream")], body).into_response()
    }
}

fn too_long(api: Api, tokens: usize, window: usize) -> Turn {
    let message = match api {
        Api::Chat => format!(
            "This model's maximum context length is {window} tokens. However, you requested \
             {tokens} tokens. Please reduce the length of the messages."
        ),
        Api::Responses => "Your input exceeds the context window of this model. Please adjust \
            your input and try again."
            .into(),
        Api::Anthropic => format!("prompt is too long: {tokens} tokens > {window} maximum"),
    };
    Turn::Status(400, error(api, 400, Some("context_length_exceeded"), &message))
}

fn no_images(api: Api) -> Turn {
    let message = match api {
        Api::Chat => "Invalid content type. image_url is only supported by certain models.",
        Api::Responses | Api::Anthropic => "This model does not support image inputs.",
    };
    Turn::Status(400, error(api, 400, None, message))
}

fn error(api: Api, status: u16, code: Option<&str>, message: &str) -> String {
    let kind = match (api, status) {
        (Api::Anthropic, 401) => "authentication_error",
        (Api::Anthropic, 529) => "overloaded_error",
        (Api::Anthropic, 500..) => "api_error",
        (_, 429) => "rate_limit_error",
        (_, 500..) => "server_error",
        _ => "invalid_request_error",
    };
    let body = match api {
        Api::Anthropic => json!({"type": "error", "error": {"type": kind, "message": message}}),
        _ => json!({"error": {"message": message, "type": kind, "param": null, "code": code}}),
    };
    body.to_string()
}
