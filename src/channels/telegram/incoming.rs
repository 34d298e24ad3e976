//! Turns updates into requests. Only an owner's private chat gets past here.

use std::time::Duration;

use anyhow::Result;
use teloxide::prelude::*;
use teloxide::types::{MediaKind, MessageEntityKind, MessageKind, UpdateKind};

use super::{REQUEST_TIMEOUT, Telegram, within};
use crate::protocol::{Incoming, Request};

/// The poller waits this long at most for a question that is being sent.
const QUESTION_WAIT: Duration = Duration::from_secs(3);

impl Telegram {
    pub(super) async fn take(&self, update: Update) -> Result<()> {
        let id = update.id.0;
        let (user, mark, request) = match update.kind {
            UpdateKind::Message(message) if message.chat.is_private() => {
                let Some(user) = message.from.as_ref().map(|user| user.id.0) else { return Ok(()) };
                if !is_second_hand(&message) {
                    self.owners.try_pairing(
                        user,
                        message.text().unwrap_or_default(),
                        self.gateway.store(),
                    )?;
                }
                (
                    user,
                    format!("{}/{}", message.id, message.date.timestamp()),
                    read_message(&message),
                )
            }
            UpdateKind::CallbackQuery(press) => {
                if self.owners.include(press.from.id.0) {
                    tokio::spawn(within(
                        REQUEST_TIMEOUT,
                        self.bot.answer_callback_query(press.id.clone()),
                    ));
                }
                (press.from.id.0, press.id.to_string(), press.data.as_deref().and_then(read_button))
            }
            // A message of a kind newer than teloxide still gets a word back.
            UpdateKind::Error(raw) if raw["message"]["chat"]["type"] == "private" => {
                let unreadable = Incoming { unreadable: Some("message".into()), ..<_>::default() };
                (
                    raw["message"]["from"]["id"].as_u64().unwrap_or(0),
                    raw["message"]["date"].to_string(),
                    Some(Request::Message(unreadable)),
                )
            }
            _ => return Ok(()),
        };
        if !self.owners.include(user) {
            tracing::info!("Telegram: ignored user {user}, who is not an owner");
            return Ok(());
        }
        let Some(request) = request else { return Ok(()) };
        if matches!(request, Request::Message(_)) {
            drop(tokio::time::timeout(QUESTION_WAIT, self.showing_question.write()).await);
        }
        // Update ids start afresh after an idle week, so the id alone is no key.
        let conversation = format!("{}{user}", self.scope);
        self.gateway
            .submit(&conversation, Some(&format!("{conversation}/{id}/{mark}")), request)
            .await
    }
}

fn is_second_hand(message: &Message) -> bool {
    message.forward_origin().is_some() || message.via_bot.is_some()
}

fn read_message(message: &Message) -> Option<Request> {
    let MessageKind::Common(common) = &message.kind else { return None };
    let unreadable = match common.media_kind {
        MediaKind::Text(_) => None,
        MediaKind::Photo(_) => Some("photo"),
        MediaKind::Document(_) => Some("file"),
        MediaKind::Voice(_) | MediaKind::Audio(_) => Some("audio"),
        MediaKind::Video(_) | MediaKind::VideoNote(_) | MediaKind::Animation(_) => Some("video"),
        MediaKind::Location(_) | MediaKind::Venue(_) => Some("location"),
        MediaKind::Sticker(_) => Some("sticker"),
        _ => Some("attachment"),
    };
    let mut text = message.text().or(message.caption()).unwrap_or_default().to_owned();
    for entity in message.entities().or(message.caption_entities()).unwrap_or_default() {
        if let MessageEntityKind::TextLink { url } = &entity.kind {
            text += &format!("\n{url}");
        }
    }
    let incoming = Incoming {
        unreadable: unreadable.map(String::from),
        position: Some(message.id.0.into()),
        reply_to: message
            .reply_to_message()
            .filter(|earlier| earlier.forum_topic_created().is_none())
            .map(|earlier| earlier.id.0.into()),
        ..<_>::default()
    };
    Some(match is_second_hand(message) {
        true => Request::Message(Incoming { forwarded: Some(text), ..incoming }),
        false => Request::from_typed(Incoming { text, ..incoming }),
    })
}

pub fn button_data(question: &str, yes: bool) -> String {
    format!("{}:{question}", if yes { "yes" } else { "no" })
}

fn read_button(data: &str) -> Option<Request> {
    let (word, question) = data.split_once(':').filter(|(word, _)| ["yes", "no"].contains(word))?;
    Some(Request::Answer { question: question.into(), yes: word == "yes" })
}
