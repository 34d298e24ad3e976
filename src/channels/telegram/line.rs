//! The line to one chat: it keeps trying until Telegram has a message, and keeps to its pauses.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use teloxide::payloads::{EditMessageText, GetMe, SendMessage};
use teloxide::prelude::*;
use teloxide::requests::Payload;
use teloxide::types::{InputFile, LinkPreviewOptions, MessageId, ParseMode};
use tokio::time::{Instant, sleep_until};

use super::Telegram;
use super::api::{self, Fault, REQUEST_TIMEOUT, UPLOAD_TIMEOUT};
use super::parts::{self, Part, Span};
use crate::lock;

/// After this many, `/health` fails; and a file that alone is the trouble is given up.
const MANY_FAILURES: u32 = 3;

/// A preview makes Telegram fetch the link, which nobody has approved.
const NO_PREVIEW: LinkPreviewOptions = LinkPreviewOptions {
    is_disabled: true,
    url: None,
    prefer_small_media: false,
    prefer_large_media: false,
    show_above_text: false,
};

pub struct Line {
    pub telegram: Arc<Telegram>,
    pub chat: ChatId,
    /// A 429 holds for every request to this chat.
    pub quiet_until: Instant,
}

pub fn message_id(sent: &Value) -> MessageId {
    MessageId(sent["message_id"].as_i64().and_then(|id| id.try_into().ok()).unwrap_or(i32::MAX))
}

impl Line {
    pub fn message(&self, text: &str) -> SendMessage {
        SendMessage::new(self.chat, text).link_preview_options(NO_PREVIEW)
    }

    pub fn edit(&self, id: MessageId, text: &str) -> EditMessageText {
        EditMessageText::new(self.chat, id, text).link_preview_options(NO_PREVIEW)
    }

    /// Tries until Telegram takes the request, or rejects it for what it is.
    pub async fn insist<T, R>(&mut self, request: impl Fn(u32) -> R) -> Result<T, String>
    where
        R: Future<Output = Result<T, Fault>>,
    {
        let mut failures = 0;
        let result = loop {
            // A timer rounds up to the next millisecond, even for a time that has passed.
            if self.quiet_until > Instant::now() {
                sleep_until(self.quiet_until).await;
            }
            let fault = match request(failures).await {
                Ok(answer) => break Ok(answer),
                Err(Fault::Rejected(why)) => break Err(why),
                Err(fault) => fault,
            };
            self.quiet_until = Instant::now() + fault.pause(failures);
            failures += 1;
            if failures == MANY_FAILURES {
                tracing::warn!("Telegram: a message is held up: {fault}");
                lock(&self.telegram.held_up).insert(self.chat, fault.to_string());
            }
        };
        lock(&self.telegram.held_up).remove(&self.chat);
        result
    }

    pub async fn send<P: Payload + Serialize + Clone + 'static>(
        &mut self,
        payload: P,
    ) -> Result<Value, String> {
        let bot = self.telegram.bot.clone();
        self.insist(move |_| {
            let (bot, payload) = (bot.clone(), payload.clone());
            async move { api::call(&bot, payload, REQUEST_TIMEOUT).await }
        })
        .await
    }

    /// One try, for what is not worth holding up the answer.
    pub async fn try_once<P: Payload + Serialize + 'static>(
        &mut self,
        payload: P,
    ) -> Option<Value> {
        let result = api::call(&self.telegram.bot, payload, Duration::from_secs(5)).await;
        if let Err(Fault::TooFast(pause)) = result {
            self.quiet_until = Instant::now() + pause;
        }
        result.ok()
    }

    pub async fn send_part(&mut self, part: &Part) {
        if let Err(why) = self.send(self.message(&part.html).parse_mode(ParseMode::Html)).await {
            tracing::warn!("Telegram: sending as plain text, because of: {why}");
            self.say(&part.plain).await;
        }
    }

    pub async fn say(&mut self, text: &str) {
        for part in parts::split(vec![Span::new(text, [])]) {
            if let Err(why) = self.send(self.message(&part.plain)).await {
                tracing::error!(
                    "Telegram rejected a message, which stays in the transcript: {why}"
                );
            }
        }
    }

    /// Waits out an outage. But a file that fails while Telegram answers would hold up the chat.
    pub async fn send_document(&mut self, file: InputFile) -> Result<MessageId, String> {
        let bot = self.telegram.bot.clone();
        let (bot, document) = (&bot, &bot.send_document(self.chat, file));
        let upload = |failures| async move {
            match api::within(UPLOAD_TIMEOUT, document.clone()).await {
                Err(Fault::Passing(why)) if failures + 1 >= MANY_FAILURES => {
                    api::call(bot, GetMe::new(), REQUEST_TIMEOUT).await?;
                    Err(Fault::Rejected(why))
                }
                sent => sent.map(|sent| sent.id),
            }
        };
        self.insist(upload).await
    }
}
