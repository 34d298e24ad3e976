//! The Chat Completions adapter: requests out, and errors sorted by who can act on them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER};
use secrecy::SecretString;
use serde_json::{Value, json};

use super::chat_stream::{Assembly, error_message};
use super::{Completion, ErrorKind, Message, ModelError, Prompt, ToolCall, Usage};
use crate::config::{ModelConfig, scrub};
use crate::{net, text};

pub struct Chat {
    endpoint: Endpoint,
    http: reqwest::Client,
}

/// In place of the crate's own settings, which would read `OPENAI_API_KEY` for any server.
#[derive(Clone)]
struct Endpoint {
    base: String,
    key: SecretString,
    headers: HeaderMap,
}

impl async_openai::config::Config for Endpoint {
    fn headers(&self) -> HeaderMap {
        self.headers.clone()
    }

    fn url(&self, path: &str) -> String {
        format!("{}{path}", self.base)
    }

    fn query(&self) -> Vec<(&str, &str)> {
        Vec::new()
    }

    fn api_base(&self) -> &str {
        &self.base
    }

    fn api_key(&self) -> &SecretString {
        &self.key
    }
}

impl Chat {
    pub fn new(config: &ModelConfig) -> anyhow::Result<Self> {
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(net::tls()?)
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(config.timeout)
            .build()?;
        let mut endpoint = Endpoint {
            base: config.base_url.as_str().into(),
            key: "".into(),
            headers: HeaderMap::new(),
        };
        if let Some(key) = &config.api_key {
            let mut bearer = HeaderValue::try_from(format!("Bearer {}", key.expose()))?;
            bearer.set_sensitive(true);
            endpoint.headers.insert(AUTHORIZATION, bearer);
            endpoint.key = key.secret_string().clone();
        }
        Ok(Self { endpoint, http })
    }

    pub async fn complete(
        &self,
        config: &ModelConfig,
        prompt: &Prompt<'_>,
        spent: &mut Usage,
        on_text: impl Fn(&str),
    ) -> Result<Completion, ModelError> {
        let saw_done = Arc::new(AtomicBool::new(false));
        let (client, request) = (self.client(config, &saw_done), request_body(config, prompt));
        let mut chunks =
            client.chat().create_stream_byot::<_, Value>(request).await.map_err(sort_error)?;
        let mut assembly = Assembly::default();
        let streamed = loop {
            match chunks.next().await {
                Some(Ok(chunk)) => {
                    if let Err(error) = assembly.add(&chunk, &on_text) {
                        break Err(error);
                    }
                }
                Some(Err(error)) if !assembly.is_finished() => break Err(sort_error(error)),
                _ => break Ok(()),
            }
        };
        spent.input_tokens = spent.input_tokens.saturating_add(assembly.usage.input_tokens);
        spent.output_tokens = spent.output_tokens.saturating_add(assembly.usage.output_tokens);
        streamed.and_then(|()| assembly.finish(saw_done.load(Ordering::Relaxed)))
    }

    /// The crate's own HTTP service retries unseen and loses the status of unusual error bodies,
    /// and its stream ends the same way at `[DONE]` as at a cut.
    fn client(
        &self,
        config: &ModelConfig,
        saw_done: &Arc<AtomicBool>,
    ) -> async_openai::Client<Endpoint> {
        let captured = (self.http.clone(), config.clone(), saw_done.clone());
        let service = tower::service_fn(move |request: HttpRequestFactory| {
            let (http, config, saw_done) = captured.clone();
            async move {
                let sent = send(&http, request.build().await?, &config).await;
                let body = sent.map_err(|error| OpenAIError::Boxed(error.into()))?.bytes_stream();
                let watched = body.inspect_ok(move |bytes| {
                    if let last @ [_, ..] = bytes.trim_ascii_end() {
                        saw_done.store(last.ends_with(b"[DONE]"), Ordering::Relaxed);
                    }
                });
                Ok::<_, OpenAIError>(
                    axum::http::Response::new(reqwest::Body::wrap_stream(watched)).into(),
                )
            }
        });
        async_openai::Client::build(self.http.clone(), self.endpoint.clone())
            .with_http_service(service)
    }

    /// Whether the server is there and takes the key. It need not have a list of models.
    pub async fn knock(&self, config: &ModelConfig) -> anyhow::Result<()> {
        let endpoint = &self.endpoint;
        let request =
            self.http.get(format!("{}/models", endpoint.base)).headers(endpoint.headers.clone());
        match request.timeout(Duration::from_secs(3)).send().await {
            Ok(response) if response.status().as_u16() == 401 => {
                Err(refusal(response, config).await.into())
            }
            Ok(_) => Ok(()),
            Err(error) => Err(unreachable(&error, config).into()),
        }
    }
}

fn request_body(config: &ModelConfig, prompt: &Prompt) -> Value {
    let mut messages = vec![json!({"role": "system", "content": prompt.system})];
    for message in prompt.history {
        let wire = wire_message(message);
        match messages.last_mut() {
            // Many chat templates refuse two user messages in a row.
            Some(last) if last["role"] == "user" && wire["role"] == "user" => {
                let both = [&last["content"], &wire["content"]]
                    .map(|text| text.as_str().unwrap_or_default());
                last["content"] = both.join("\n\n").into();
            }
            // Mistral's refuse one straight after a tool's result.
            Some(last) if last["role"] == "tool" && wire["role"] == "user" => {
                messages.extend([json!({"role": "assistant", "content": "(Interrupted.)"}), wire]);
            }
            _ => messages.push(wire),
        }
    }
    let tools: Vec<_> =
        prompt.tools.iter().map(|tool| json!({"type": "function", "function": tool})).collect();
    let mut body =
        json!({"model": config.name, "stream": true, "stream_options": {"include_usage": true}});
    body["tools"] = tools.into();
    body["messages"] = messages.into();
    if let Some(effort) = &config.reasoning_effort {
        body["reasoning_effort"] = effort.as_str().into();
    }
    body
}

fn wire_message(message: &Message) -> Value {
    match message {
        Message::User { context, words } => {
            json!({"role": "user", "content": format!("{context}\n{words}").trim()})
        }
        Message::Tool { call_id, text } => {
            json!({"role": "tool", "tool_call_id": call_id, "content": text})
        }
        Message::Assistant(reply) => {
            let mut wire = Value::Object(reply.opaque.clone());
            wire["role"] = "assistant".into();
            wire["content"] =
                Some(reply.text.as_str()).filter(|text| !text.trim().is_empty()).into();
            if !reply.calls.is_empty() {
                wire["tool_calls"] = reply.calls.iter().map(wire_call).collect();
            }
            wire
        }
    }
}

/// A server may refuse its own model's malformed call, which would break the conversation for good.
fn wire_call(call: &ToolCall) -> Value {
    let is_object =
        serde_json::from_str::<Value>(&call.arguments).is_ok_and(|parsed| parsed.is_object());
    let is_name = (1..=64).contains(&call.name.len())
        && call.name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
    let mut wire = Value::Object(call.opaque.clone());
    wire["id"] = call.id.as_str().into();
    wire["type"] = "function".into();
    wire["function"] = json!({
        "name": if is_name { &call.name } else { "unknown_tool" },
        "arguments": if is_object { &call.arguments } else { "{}" },
    });
    wire
}

async fn send(
    http: &reqwest::Client,
    request: reqwest::Request,
    config: &ModelConfig,
) -> Result<reqwest::Response, ModelError> {
    match http.execute(request).await {
        Ok(response) if response.status().is_success() => Ok(response),
        Ok(response) => Err(refusal(response, config).await),
        Err(error) => Err(unreachable(&error, config)),
    }
}

fn unreachable(error: &reqwest::Error, config: &ModelConfig) -> ModelError {
    let (server, cause) = (config.base_url.as_str(), net::cause(error));
    let mut message = format!("The model's server at {server} does not answer: {cause}.");
    let is_loopback = matches!(config.base_url.url().host_str(), Some("localhost" | "127.0.0.1"));
    if is_loopback && std::path::Path::new("/.dockerenv").exists() {
        message += " From inside a container, the host is host.docker.internal.";
    }
    ModelError::new(ErrorKind::Unreachable, message)
}

async fn refusal(mut response: reqwest::Response, config: &ModelConfig) -> ModelError {
    let status = response.status();
    let seconds =
        response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
    let mut body = Vec::new();
    while body.len() < 64 * 1024
        && let Ok(Some(chunk)) = response.chunk().await
    {
        body.extend_from_slice(&chunk);
    }
    let body = String::from_utf8_lossy(&body);
    let said = serde_json::from_str(&body)
        .ok()
        .and_then(|json| error_message(&json))
        .unwrap_or_else(|| body.to_string());
    let is_too_long = ["context length", "context_length", "context size", "context window"]
        .iter()
        .any(|words| body.contains(words));
    let (kind, advice) = match status.as_u16() {
        401 | 403 if config.api_key.is_none() => (
            ErrorKind::Lasting,
            "No key was sent: set model.api_key. OPENAI_API_KEY goes only to OpenAI or to OPENAI_BASE_URL.",
        ),
        401 | 403 => (ErrorKind::Lasting, "Check the API key."),
        404 => {
            (ErrorKind::Lasting, "Check model.name, and model.base_url, which usually ends in /v1.")
        }
        400 | 413 if is_too_long => (
            ErrorKind::BadRequest,
            "The conversation is too long for this model. /reset starts a new one; \
             if that does not help, give the server a larger context.",
        ),
        429 if body.contains("insufficient_quota") => (ErrorKind::Lasting, ""),
        408 | 409 | 429 | 500.. => (ErrorKind::Passing(seconds.map(Duration::from_secs)), ""),
        _ => (ErrorKind::Lasting, ""),
    };
    // Scrubbed before it is shortened, or half a key could remain.
    let said = text::one_line(&scrub(&said));
    ModelError::new(
        kind,
        format!("The model's server answered {status}: {}\n{advice}", text::shorten(&said, 400))
            .trim(),
    )
}

fn sort_error(error: OpenAIError) -> ModelError {
    let broke = |cause: String| {
        let cause = scrub(&cause);
        ModelError::new(
            ErrorKind::Passing(None),
            format!("The model's reply broke off: {}", text::shorten(&cause, 300)),
        )
    };
    match error {
        OpenAIError::Boxed(error) => {
            error.downcast().map_or_else(|other| broke(other.to_string()), |own| *own)
        }
        other => broke(other.to_string()),
    }
}
