//! A request as a test sees it, on any of the APIs.

use std::time::Instant;

use axum::http::HeaderMap;
use serde_json::Value;

use super::{anthropic, chat, responses};

const IMAGE_TOKENS: usize = 1000;

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Chat,
    Responses,
    Anthropic,
}

#[derive(Clone)]
pub struct Request {
    pub(super) api: Api,
    pub path: String,
    pub headers: HeaderMap,
    /// The body as it was sent.
    pub raw: String,
    pub body: Value,
    pub bytes: usize,
    pub authorization: Option<String>,
    pub arrived: Instant,
    pub answered: Instant,
}

impl Request {
    /// `None` for a path of no API.
    pub(super) fn new(path: &str, headers: HeaderMap, raw: String) -> Option<Self> {
        let api = match path {
            "/v1/chat/completions" => Api::Chat,
            "/v1/responses" => Api::Responses,
            "/v1/messages" => Api::Anthropic,
            _ => return None,
        };
        let authorization = headers.get("authorization").map(|key| key.to_str().unwrap().into());
        let (path, bytes, body, now) = (path.into(), raw.len(), Value::Null, Instant::now());
        Some(Self {
            api,
            path,
            headers,
            raw,
            body,
            bytes,
            authorization,
            arrived: now,
            answered: now,
        })
    }

    pub(super) fn parsed(self) -> Self {
        Self { body: serde_json::from_str(&self.raw).unwrap_or_default(), ..self }
    }

    pub fn is_summary(&self) -> bool {
        self.body.get("tools").is_none()
    }

    /// The text of each "system", "user", "assistant" or "tool" message, with a blank line between
    /// its parts. A reply that is only calls has an empty text.
    pub fn contents(&self, role: &str) -> Vec<String> {
        match self.api {
            Api::Chat => chat::contents(&self.body, role),
            Api::Responses => responses::contents(&self.body, role),
            Api::Anthropic => anthropic::contents(&self.body, role),
        }
    }

    pub fn last(&self, role: &str) -> String {
        self.contents(role).pop().unwrap_or_default()
    }

    pub fn images(&self) -> usize {
        self.size().images
    }

    /// A token for four bytes of text, that of tools and calls included, and 1,000 for an image.
    pub fn tokens(&self) -> usize {
        let Size { text, images } = self.size();
        text / 4 + images * IMAGE_TOKENS
    }

    fn size(&self) -> Size {
        let mut size = Size::default();
        for field in ["system", "instructions", "tools", "messages", "input"] {
            size.add(&self.body[field]);
        }
        size
    }
}

#[derive(Default)]
struct Size {
    text: usize,
    images: usize,
}

impl Size {
    fn add(&mut self, value: &Value) {
        let is_text = |key: &str| {
            !matches!(key, "type" | "role" | "status" | "phase" | "signature" | "encrypted_content")
                && key != "id"
                && !key.ends_with("_id")
        };
        match value {
            Value::String(text) => self.text += text.len(),
            Value::Array(values) => values.iter().for_each(|value| self.add(value)),
            Value::Object(_) if matches!(kind(value), "image_url" | "input_image" | "image") => {
                self.images += 1
            }
            Value::Object(fields) => {
                fields.iter().filter(|(key, _)| is_text(key)).for_each(|(_, value)| self.add(value))
            }
            _ => {}
        }
    }
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn kind(value: &Value) -> &str {
    string(&value["type"])
}

/// Of a content that is a string or a list of parts.
pub fn text_of(content: &Value) -> String {
    let parts = list(content).iter().filter_map(|part| part["text"].as_str());
    content.as_str().into_iter().chain(parts).collect::<Vec<_>>().join("\n\n")
}
