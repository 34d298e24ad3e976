//! Turns updates into requests. Only an owner's private chat gets past here.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use teloxide::payloads::AnswerCallbackQuery;
use teloxide::types::CallbackQueryId;

use super::api::{self, REQUEST_TIMEOUT};
use super::{Telegram, question};
use crate::protocol::{Incoming, Request};

/// The poller waits this long at most for a question that is being sent.
const QUESTION_WAIT: Duration = Duration::from_secs(3);

/// Fields of a message that Steward cannot read, and what the owner calls each.
const UNREADABLE: [(&str, &str); 9] = [
    ("photo", "photo"),
    ("animation", "video"),
    ("document", "file"),
    ("voice", "voice message"),
    ("audio", "audio"),
    ("video", "video"),
    ("video_note", "video"),
    ("location", "location"),
    ("sticker", "sticker"),
];

/// Notes from Telegram about the chat, which nobody wrote.
const SERVICE_NOTES: [&str; 6] = [
    "pinned_message",
    "message_auto_delete_timer_changed",
    "write_access_allowed",
    "chat_background_set",
    "forum_topic_created",
    "forum_topic_edited",
];

impl Telegram {
    pub(super) async fn take(&self, update: &Value) -> Result<()> {
        let (message, press) = (&update["message"], &update["callback_query"]);
        let Some(user) = message["from"]["id"].as_u64().or(press["from"]["id"].as_u64()) else {
            return Ok(());
        };
        let request = match press["data"].as_str() {
            Some(data) => question::read_button(data),
            None if message["chat"]["type"] == "private" => read_message(message),
            None => None,
        };
        let Some(request) = request else { return Ok(()) };
        if let Some(text) = message["text"].as_str().filter(|_| !is_second_hand(message)) {
            self.owners.try_pairing(user, text, self.gateway.store())?;
        }
        if !self.owners.include(user) {
            tracing::info!("Telegram: ignored user {user}, who is not an owner");
            return Ok(());
        }

        if let Some(press) = press["id"].as_str() {
            let (bot, seen) =
                (self.bot.clone(), AnswerCallbackQuery::new(CallbackQueryId(press.into())));
            tokio::spawn(async move { api::call(&bot, seen, REQUEST_TIMEOUT).await });
        }
        if matches!(request, Request::Message(_)) {
            drop(tokio::time::timeout(QUESTION_WAIT, self.showing_question.write()).await);
        }
        // Update ids start afresh after an idle week, so the id alone is no key.
        let marks = [&update["update_id"], &message["message_id"], &message["date"], &press["id"]];
        let conversation = format!("{}{user}", self.scope);
        let key = format!("{conversation}/{}", marks.map(Value::to_string).join("/"));
        self.gateway.submit(&conversation, Some(&key), request).await
    }
}

fn is_second_hand(message: &Value) -> bool {
    message.get("forward_origin").or(message.get("via_bot")).is_some()
}

fn read_message(message: &Value) -> Option<Request> {
    let has = |field: &str| message.get(field).is_some();
    if SERVICE_NOTES.into_iter().any(has) {
        return None;
    }
    let known = UNREADABLE.into_iter().find(|(field, _)| has(field));
    let unreadable = (!has("text")).then(|| known.map_or("attachment", |(_, name)| name).into());
    let mut text =
        message["text"].as_str().or(message["caption"].as_str()).unwrap_or_default().to_owned();
    let entities = message["entities"].as_array().or(message["caption_entities"].as_array());
    for hidden_link in entities.into_iter().flatten().filter_map(|entity| entity["url"].as_str()) {
        text += &format!("\n{hidden_link}");
    }
    // In a topic, every message is a reply to the topic's start.
    let earlier = &message["reply_to_message"];
    let reply_to =
        earlier["message_id"].as_i64().filter(|_| earlier.get("forum_topic_created").is_none());
    let incoming = Incoming {
        unreadable,
        position: message["message_id"].as_i64(),
        reply_to,
        ..<_>::default()
    };
    Some(match is_second_hand(message) {
        true => Request::Message(Incoming { forwarded: Some(text), ..incoming }),
        false => Request::from_typed(Incoming { text, ..incoming }),
    })
}
