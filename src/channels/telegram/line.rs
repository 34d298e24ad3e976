//! The line to one conversation: it keeps trying until Telegram has a message, and keeps to its pauses.

use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use teloxide::payloads::{EditMessageText, SendMessage};
use teloxide::prelude::*;
use teloxide::requests::Payload;
use teloxide::types::{InputFile, LinkPreviewOptions, MessageId, ParseMode};
use tokio::time::{Instant, sleep, sleep_until};

use super::Telegram;
use super::api::{self, Fault, MANY_FAILURES, REQUEST_TIMEOUT, UPLOAD_TIMEOUT};
use super::bot::Address;
use super::pace::Urgency;
use super::parts::{self, Part, Span};
use crate::lock;

/// A preview makes Telegram fetch the link, which nobody has approved.
const NO_PREVIEW: LinkPreviewOptions = LinkPreviewOptions {
    is_disabled: true,
    url: None,
    prefer_small_media: false,
    prefer_large_media: false,
    show_above_text: false,
};

#[derive(Clone)]
pub struct Line {
    pub telegram: Arc<Telegram>,
    pub to: Address,
}

pub fn message_id(sent: &Value) -> MessageId {
    MessageId(sent["message_id"].as_i64().and_then(|id| id.try_into().ok()).unwrap_or(i32::MAX))
}

impl Address {
    pub fn message(self, text: &str) -> SendMessage {
        let message = SendMessage::new(self.chat, text).link_preview_options(NO_PREVIEW);
        SendMessage { message_thread_id: self.topic, ..message }
    }

    pub fn edit(self, id: MessageId, text: &str) -> EditMessageText {
        EditMessageText::new(self.chat, id, text).link_preview_options(NO_PREVIEW)
    }
}

impl Line {
    pub fn free_at(&self, urgency: Urgency) -> Option<Instant> {
        lock(&self.telegram.pace).free_at(self.to.chat, urgency)
    }

    pub async fn until_free(&self, urgency: Urgency) {
        while let Some(time) = self.free_at(urgency) {
            sleep_until(time).await;
        }
    }

    /// Tries until Telegram takes the request, or rejects it for what it is.
    pub async fn insist<T, R>(&self, request: impl Fn(u32) -> R) -> Result<T, String>
    where
        R: Future<Output = Result<T, Fault>>,
    {
        let (Telegram { pace, held_up, .. }, chat, mut failures) =
            (&*self.telegram, self.to.chat, 0);
        let is_owners =
            u64::try_from(chat.0).is_ok_and(|user| self.telegram.bot.owners.include(user));
        let result = loop {
            self.until_free(Urgency::Message).await;
            let fault = match request(failures).await {
                Ok(answer) => break Ok(answer),
                Err(Fault::Rejected(why)) => break Err(why),
                // An owner will be back. Anyone else would keep /health failing for good.
                Err(Fault::ShutOut(why)) if !is_owners => break Err(why),
                Err(fault) => fault,
            };
            let pause = fault.pause(failures);
            failures += 1;
            if failures == MANY_FAILURES {
                tracing::warn!("Telegram: a message is held up: {fault}");
                lock(held_up).insert(chat, fault.to_string());
            }
            match fault {
                Fault::TooFast(_) => lock(pace).keep_quiet(chat, pause),
                _ => sleep(pause).await,
            }
        };
        lock(pace).note_send(chat);
        lock(held_up).remove(&chat);
        result
    }

    pub async fn send<P: Payload + Serialize + Clone + 'static>(
        &self,
        payload: P,
    ) -> Result<Value, String> {
        let bot = self.telegram.bot.api.clone();
        self.insist(move |_| {
            let (bot, payload) = (bot.clone(), payload.clone());
            async move { api::call(&bot, payload, REQUEST_TIMEOUT).await }
        })
        .await
    }

    /// One try, for what is not worth holding up the answer.
    pub async fn try_once<P: Payload + Serialize + 'static>(
        &self,
        payload: P,
    ) -> Result<Value, Fault> {
        // "Typing" is no message.
        if P::NAME != "SendChatAction" {
            lock(&self.telegram.pace).note_send(self.to.chat);
        }
        let result = api::call(&self.telegram.bot.api, payload, Duration::from_secs(5)).await;
        if let Err(Fault::TooFast(pause)) = result {
            lock(&self.telegram.pace).keep_quiet(self.to.chat, pause);
        }
        result
    }

    /// Returns whether Telegram took it.
    pub async fn send_part(&self, part: &Part) -> bool {
        let sent = self.send(self.to.message(&part.html).parse_mode(ParseMode::Html)).await;
        let Err(why) = sent else { return true };
        tracing::warn!("Telegram: sending as plain text, because of: {why}");
        self.say(&part.plain).await
    }

    /// Returns whether Telegram took all of it.
    pub async fn say(&self, text: &str) -> bool {
        let mut is_whole = true;
        for part in parts::split(vec![Span::new(text, [])]) {
            if let Err(why) = self.send(self.to.message(&part.plain)).await {
                tracing::error!("Telegram rejected a message, which stays stored: {why}");
                is_whole = false;
            }
        }
        is_whole
    }

    pub async fn send_document(&self, file: InputFile) -> Result<MessageId, String> {
        let mut request = self.telegram.bot.api.send_document(self.to.chat, file);
        request.message_thread_id = self.to.topic;
        self.upload(|| request.clone().send()).await
    }

    pub async fn send_photo(&self, file: InputFile) -> Result<MessageId, String> {
        let mut request = self.telegram.bot.api.send_photo(self.to.chat, file);
        request.message_thread_id = self.to.topic;
        self.upload(|| request.clone().send()).await
    }

    pub async fn send_voice(&self, file: InputFile, seconds: u32) -> Result<MessageId, String> {
        let mut request = self.telegram.bot.api.send_voice(self.to.chat, file).duration(seconds);
        request.message_thread_id = self.to.topic;
        self.upload(|| request.clone().send()).await
    }

    async fn upload<R>(&self, send: impl Fn() -> R) -> Result<MessageId, String>
    where
        R: Future<Output = Result<Message, teloxide::RequestError>>,
    {
        let bot = &self.telegram.bot.api;
        let upload =
            |failures| api::unless_hopeless(bot, failures, api::within(UPLOAD_TIMEOUT, send()));
        self.insist(upload).await.map(|sent| sent.id)
    }
}
