//! One request and its stream of events, whichever API it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_openai::error::OpenAIError;
use async_openai::middleware::HttpRequestFactory;
use futures_util::StreamExt;
use reqwest::header::{HeaderMap, HeaderValue};
use secrecy::SecretString;
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::assembly::Assembly;
use super::{
    Completion, ErrorKind, ModelError, Prompt, Usage, anthropic, chat, chat_stream, responses,
};
use crate::config::{Api, ModelSpec};
use crate::{net, text};

/// Many times the largest reply, since each piece of one comes in an envelope.
const MAX_STREAM_BYTES: usize = 128 << 20;
const MAX_EVENT_BYTES: usize = 8 << 20;

/// The conversation comes last, so that each request of a segment starts with the one before it.
pub struct Body {
    pub settings: Value,
    pub conversation: (&'static str, Vec<Value>),
}

impl Serialize for Body {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (key, value) in self.settings.as_object().into_iter().flatten() {
            if !value.is_null() {
                map.serialize_entry(key, value)?;
            }
        }
        map.serialize_entry(self.conversation.0, &self.conversation.1)?;
        map.end()
    }
}

pub struct Wire {
    pub model: Arc<ModelSpec>,
    /// What [`Reply::author`](super::Reply) is for this model.
    pub author: String,
    endpoint: Endpoint,
    http: reqwest::Client,
}

/// In place of the crate's own settings, which would read `OPENAI_API_KEY` for any server.
#[derive(Clone)]
struct Endpoint {
    base: String,
    /// All three APIs are one POST and a stream of JSON events, so one call of the crate serves them.
    path: &'static str,
    key: SecretString,
    headers: HeaderMap,
}

impl async_openai::config::Config for Endpoint {
    fn headers(&self) -> HeaderMap {
        self.headers.clone()
    }

    fn url(&self, _: &str) -> String {
        format!("{}{}", self.base, self.path)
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

impl Endpoint {
    fn new(model: &ModelSpec) -> anyhow::Result<Self> {
        let (mut base, mut headers) = (model.url.as_str().to_owned(), HeaderMap::new());
        let (path, header, scheme) = match model.api {
            Api::Chat => ("/chat/completions", "authorization", "Bearer "),
            Api::Responses => ("/responses", "authorization", "Bearer "),
            Api::Anthropic => {
                // Its base URL is written both with and without the version.
                base = format!("{}/v1", base.trim_end_matches("/v1"));
                headers.insert("anthropic-version", HeaderValue::from_static("2023-06-01"));
                ("/messages", "x-api-key", "")
            }
        };
        if let Some(key) = &model.key {
            let mut value = HeaderValue::try_from(format!("{scheme}{}", key.expose()))?;
            value.set_sensitive(true);
            headers.insert(header, value);
        }
        let key = model.key.as_ref().map(|key| key.secret_string().clone()).unwrap_or_default();
        Ok(Self { base, path, key, headers })
    }
}

impl Wire {
    pub fn new(model: ModelSpec) -> anyhow::Result<Self> {
        let own_origin = model.url.url().origin();
        // Another host would be handed the conversation, and with `x-api-key` the key too.
        let redirects = reqwest::redirect::Policy::custom(move |attempt| {
            let stays = attempt.url().origin() == own_origin && attempt.previous().len() < 5;
            if stays { attempt.follow() } else { attempt.stop() }
        });
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(net::tls()?)
            .redirect(redirects)
            .connect_timeout(Duration::from_secs(10))
            .build()?;
        let key = model.key.as_ref().map(|key| key.expose()).unwrap_or_default();
        let author = text::digest(&format!("{:?} {model} {key}", model.api))[..12].into();
        Ok(Self { endpoint: Endpoint::new(&model)?, model: model.into(), author, http })
    }

    /// `usage` is kept up to date, so that a request which is dropped half way still counts.
    pub async fn complete(
        &self,
        prompt: &Prompt<'_>,
        window: u32,
        usage: &mut Usage,
        on_text: impl Fn(&str),
    ) -> Result<Completion, ModelError> {
        let mut assembly = Assembly::new(&self.author);
        let (body, read): (_, fn(&mut Assembly, &Value) -> _) = match self.model.api {
            Api::Chat => (chat::body(self, prompt), chat_stream::read),
            Api::Responses => (responses::body(self, prompt), responses::read),
            Api::Anthropic => {
                (anthropic::body(self, prompt, window, &mut assembly), anthropic::read)
            }
        };
        let (patience, saw_done) = (self.model.settings.timeout, Arc::new(AtomicBool::new(false)));
        let stalled = |_| {
            let time = humantime::format_duration(patience);
            ModelError::new(
                ErrorKind::Passing,
                format!("The model was silent for {time} (model.timeout)."),
            )
        };
        let (client, mut deadline) = (self.client(&saw_done), Instant::now() + patience);
        let chat = client.chat();
        let opened = timeout_at(deadline, chat.create_stream_byot::<_, Value>(body)).await;
        let mut events = opened.map_err(stalled)?.map_err(sort_error)?;
        let input = prompt.tokens();
        while !assembly.is_over {
            *usage = assembly.usage_or_guess(input);
            let event = match timeout_at(deadline, events.next()).await {
                Ok(Some(Ok(event))) => event,
                Ok(None) => break,
                _ if assembly.ending.is_some() => break,
                Ok(Some(Err(error))) => return Err(sort_error(error)),
                Err(silence) => return Err(stalled(silence)),
            };
            let (shown, size) = (assembly.reply.text.len(), assembly.size());
            // A server that is overloaded says so in its first event, and charges nothing.
            read(&mut assembly, &event).inspect_err(|_| {
                if size == 0 {
                    *usage = Usage::default()
                }
            })?;
            assembly.check_size()?;
            if let Some(text) = assembly.reply.text.get(shown..).filter(|text| !text.is_empty()) {
                on_text(text);
            }
            // Pings and empty pieces can go on for ever.
            if assembly.size() != size {
                deadline = Instant::now() + patience;
            }
        }
        *usage = assembly.usage_or_guess(input);
        assembly.finish(self.model.api == Api::Chat && saw_done.load(Ordering::Relaxed), prompt)
    }

    /// The crate's own HTTP service retries unseen and loses the status of unusual error bodies,
    /// and its stream has no limit, and ends the same way at `[DONE]` as at a cut.
    fn client(&self, saw_done: &Arc<AtomicBool>) -> async_openai::Client<Endpoint> {
        let captured = (self.http.clone(), self.model.clone(), saw_done.clone());
        let service = tower::service_fn(move |request: HttpRequestFactory| {
            let (http, model, saw_done) = captured.clone();
            async move {
                let sent = send(&http, request.build().await?, &model).await;
                let body = sent.map_err(|error| OpenAIError::Boxed(error.into()))?.bytes_stream();
                let (mut total, mut line) = (0, 0);
                let watched = body.map(move |bytes| {
                    let bytes = bytes.map_err(|error| net::cause(&error))?;
                    if let last @ [_, ..] = bytes.trim_ascii_end() {
                        saw_done.store(last.ends_with(b"[DONE]"), Ordering::Relaxed);
                    }
                    total += bytes.len();
                    line = if bytes.contains(&b'\n') { 0 } else { line + bytes.len() };
                    let fits = total <= MAX_STREAM_BYTES && line <= MAX_EVENT_BYTES;
                    fits.then_some(bytes).ok_or("it is too large".to_owned())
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
    pub async fn knock(&self) -> Result<(), ModelError> {
        let Endpoint { base, headers, .. } = &self.endpoint;
        let request = self.http.get(format!("{base}/models")).headers(headers.clone());
        match request.timeout(Duration::from_secs(3)).send().await {
            Ok(response) if response.status().as_u16() == 401 => {
                Err(ModelError::refusal(response, &self.model).await)
            }
            Ok(_) => Ok(()),
            Err(error) => Err(ModelError::unreachable(&error, &self.model)),
        }
    }
}

async fn send(
    http: &reqwest::Client,
    request: reqwest::Request,
    model: &ModelSpec,
) -> Result<reqwest::Response, ModelError> {
    match http.execute(request).await {
        Ok(response) if response.status().is_success() => Ok(response),
        Ok(response) => Err(ModelError::refusal(response, model).await),
        Err(error) => Err(ModelError::unreachable(&error, model)),
    }
}

fn sort_error(error: OpenAIError) -> ModelError {
    match error {
        OpenAIError::Boxed(error) => error
            .downcast()
            .map_or_else(|other| ModelError::broke_off(&other.to_string()), |own| *own),
        other => ModelError::broke_off(&other.to_string()),
    }
}
