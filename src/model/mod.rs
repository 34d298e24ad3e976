//! The language model: one neutral message type, and one adapter for each wire format.

#![allow(clippy::disallowed_types, reason = "the one module that talks to the model's server")]

mod chat;
mod chat_stream;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::bail;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::config::ModelConfig;
use crate::lock;
use crate::protocol::Progress;

const PAUSES: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(2)];
const TRUSTED_FOR: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "role", rename_all = "snake_case")]
pub enum Message {
    /// `words` are the owner's own. `context` is what Steward adds: the clock, fenced text, notes.
    User {
        context: String,
        words: String,
    },
    Assistant(Reply),
    Tool {
        call_id: String,
        text: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub text: String,
    pub calls: Vec<ToolCall>,
    /// The provider's own fields, which it may need back.
    pub opaque: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub arguments: String,
    pub opaque: Map<String, Value>,
}

#[derive(Clone, Debug, Serialize)]
pub struct ToolSpec {
    pub name: &'static str,
    pub description: &'static str,
    pub parameters: Value,
}

pub struct Prompt<'a> {
    pub system: &'a str,
    pub tools: &'a [ToolSpec],
    pub history: &'a [Message],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Usage {
    pub input_tokens: u32,
    pub output_tokens: u32,
}

#[derive(Debug, Default)]
pub struct Completion {
    pub reply: Reply,
    /// Why the reply is not whole, in words for the owner.
    pub cut_off: Option<&'static str>,
}

/// Worded for the owner.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    pub kind: ErrorKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    Unreachable,
    /// Worth another try, after the pause that the server asked for, if any.
    Passing(Option<Duration>),
    Empty,
    /// The fault lies in this conversation, so others may still work.
    BadRequest,
    Lasting,
}

impl ModelError {
    fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: crate::config::scrub(message.as_ref()) }
    }
}

pub struct Model {
    config: ModelConfig,
    adapter: chat::Chat,
    /// When the server last answered, or how it failed. `None` before the first contact.
    last: Mutex<Option<Result<Instant, ModelError>>>,
}

impl Model {
    pub fn new(config: ModelConfig) -> anyhow::Result<Self> {
        Ok(Self { adapter: chat::Chat::new(&config)?, config, last: Mutex::new(None) })
    }

    /// Never returns an empty reply. A fault that may pass is tried three times in all, and
    /// every try adds to `spent`.
    pub async fn complete(
        &self,
        prompt: &Prompt<'_>,
        spent: &mut Usage,
        show: impl Fn(Progress),
    ) -> Result<Completion, ModelError> {
        if let Some(missing) = self.config.missing() {
            return Err(ModelError::new(ErrorKind::Lasting, missing));
        }
        let mut pauses = PAUSES.into_iter();
        loop {
            show(Progress::Thinking);
            let result = self
                .adapter
                .complete(&self.config, prompt, spent, |text| show(Progress::Text(text.into())))
                .await;
            let fault = result
                .as_ref()
                .err()
                .filter(|error| !matches!(error.kind, ErrorKind::Empty | ErrorKind::BadRequest));
            *lock(&self.last) = Some(fault.cloned().map_or(Ok(Instant::now()), Err));
            let Err(error) = &result else { return result };
            tracing::warn!("model: {error}");
            let pause = match error.kind {
                ErrorKind::BadRequest | ErrorKind::Lasting => None,
                ErrorKind::Passing(Some(asked)) => {
                    pauses.next().and(Some(asked).filter(|asked| *asked <= LONGEST_PAUSE))
                }
                ErrorKind::Empty => pauses.next().and(Some(Duration::ZERO)),
                _ => pauses.next(),
            };
            let Some(pause) = pause else { return result };
            tokio::time::sleep(pause).await;
        }
    }

    /// Spends no tokens: it tells how the last request went, and knocks if none got through lately.
    pub async fn check(&self) -> anyhow::Result<String> {
        if let Some(missing) = self.config.missing() {
            bail!(missing);
        }
        let last = lock(&self.last).clone();
        match last {
            Some(Err(error)) if error.kind != ErrorKind::Unreachable => {
                bail!("the last request failed: {error}")
            }
            Some(Ok(at)) if at.elapsed() < TRUSTED_FOR => {}
            _ => {
                self.adapter.knock(&self.config).await?;
                *lock(&self.last) = Some(Ok(Instant::now()));
            }
        }
        Ok(format!("{} at {}", self.config.name, self.config.base_url.as_str()))
    }
}
