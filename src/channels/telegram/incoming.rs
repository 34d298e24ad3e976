//! Decides whose updates count, and which conversation each belongs to.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use teloxide::payloads::AnswerCallbackQuery;
use teloxide::types::{CallbackQueryId, ChatId, MessageId, ThreadId};

use super::api::{self, REQUEST_TIMEOUT};
use super::bot::Address;
use super::content::{self, is_second_hand, replied_to};
use super::{Telegram, question};
use crate::protocol::{Command, Event, Request, holds_key};
use crate::{lock, store};

/// The poller waits this long at most for a question that is being sent.
const QUESTION_WAIT: Duration = Duration::from_secs(3);
const DISK_IS_FULL: &str = "I cannot store your message; my disk may be full. Telegram keeps it for \
    a day, and I will answer once there is room.";

fn address_of(message: &Value) -> Option<Address> {
    // In a group with no topics, a chain of replies has a thread id too.
    let topic =
        message["message_thread_id"].as_i64().filter(|_| message["is_topic_message"] == true);
    let topic = topic.and_then(|id| id.try_into().ok()).map(|id| ThreadId(MessageId(id)));
    Some(Address { chat: ChatId(message["chat"]["id"].as_i64()?), topic })
}

impl Telegram {
    /// `later` are the updates that came with it.
    pub(super) async fn take(&self, update: &Value, later: &[Value]) -> Result<()> {
        let (message, is_edit) = match update.get("edited_message") {
            Some(edited) => (edited, true),
            None => (&update["message"], false),
        };
        let press = &update["callback_query"];
        let Some(user) = message["from"]["id"].as_u64().or(press["from"]["id"].as_u64()) else {
            return Ok(());
        };
        let private = Address { chat: ChatId(user as i64), topic: None };
        let at = address_of(message).or(address_of(&press["message"])).unwrap_or(private);
        let typed = message["text"]
            .as_str()
            .or(message["caption"].as_str())
            .filter(|_| !is_second_hand(message));
        if let Some(text) = typed.filter(|_| !at.is_group()) {
            self.bot.owners.try_pairing(user, text, self.gateway.store())?;
        }
        if at.is_group() && !self.bot.owners.include(user) {
            return Ok(());
        } else if !self.bot.listens_to(user) {
            tracing::info!("Telegram: ignored user {user}, who is no owner or member");
            return Ok(());
        }

        let mut conversation = self.bot.conversation_at(at);
        let request = match press["data"].as_str() {
            Some(data) => self.read_press(press, data, user, &mut conversation)?,
            None => {
                let has_more = later.iter().any(|next| {
                    address_of(&next["message"]) == Some(at)
                        && next["message"]["from"] == message["from"]
                });
                self.read_message(message, at, is_edit, has_more).await?
            }
        };
        let Some(request) = request else { return Ok(()) };
        if matches!(request, Request::Message(_)) {
            drop(tokio::time::timeout(QUESTION_WAIT, self.showing_question.write()).await);
        }
        // Update ids start afresh after an idle week, so the id alone is no key.
        let marks = [&update["update_id"], &message["message_id"], &message["date"], &press["id"]];
        let key = format!("{conversation}/{}", marks.map(Value::to_string).join("/"));
        let submit = async {
            if let Some(position) =
                message["message_id"].as_i64().filter(|_| typed.is_some_and(holds_key))
            {
                self.gateway
                    .store()
                    .tx(|tx| tx.enqueue(&conversation, Event::Erase { position }))?;
            }
            self.gateway.submit(&conversation, Some(&key), request).await
        };
        let submitted = submit.await;
        let is_full = submitted.as_ref().is_err_and(store::is_passing);
        if !self.disk_is_full.swap(is_full, Ordering::Relaxed) && is_full {
            let _ = api::call(&self.bot.api, at.message(DISK_IS_FULL), REQUEST_TIMEOUT).await;
        }
        submitted
    }

    pub(super) fn report_unread(&self, update: &Value, why: &str) {
        tracing::error!("Telegram: an update was set aside: {why}");
        let message = update.get("message").unwrap_or(&update["callback_query"]["message"]);
        let is_heard =
            |at: &Address| !at.is_group() && self.bot.listens_to(at.chat.0.unsigned_abs());
        if let Some(at) = address_of(message).filter(is_heard) {
            let report = format!("I set that aside, because of a fault in Steward: {why}");
            let _ = self.gateway.store().tx(|tx| tx.notify(&self.bot.conversation_at(at), report));
        }
    }

    fn read_press(
        &self,
        press: &Value,
        data: &str,
        user: u64,
        conversation: &mut String,
    ) -> Result<Option<Request>> {
        let id = CallbackQueryId(press["id"].as_str().unwrap_or_default().into());
        let (bot, request) = (self.bot.api.clone(), question::read_button(data));
        tokio::spawn(async move {
            api::call(&bot, AnswerCallbackQuery::new(id), REQUEST_TIMEOUT).await
        });
        if let Some(Request::Answer { question, .. }) = &request {
            if !self.bot.owners.include(user) {
                return Ok(None);
            }
            // A press on an old message does not say which topic that is in.
            let asked = self.gateway.store().tx(|tx| tx.question(question))?;
            let chat = |conversation: &str| self.bot.address_of(conversation).map(|at| at.chat);
            if let Some(asked) = asked.filter(|asked| chat(&asked.asked_in) == chat(conversation)) {
                *conversation = asked.asked_in;
            }
        }
        Ok(request)
    }

    async fn read_message(
        &self,
        message: &Value,
        at: Address,
        is_edit: bool,
        has_more: bool,
    ) -> Result<Option<Request>> {
        let Some(mut incoming) = content::read(message, self.bot.id, is_edit) else {
            return Ok(None);
        };
        incoming.more_may_follow |= has_more;
        if !at.is_group() {
            return Ok(Some(content::request(incoming)));
        }
        let name = format!("@{}", self.bot.username().await?);
        let is_name = |word: &str| {
            word.trim_end_matches(|c: char| !c.is_alphanumeric()).eq_ignore_ascii_case(&name)
        };
        let first = incoming.text.split_whitespace().next().unwrap_or_default().to_owned();
        let commanded = first
            .strip_prefix('/')
            .and_then(|command| Some(is_name(&command[command.find('@')?..])));
        let is_named = commanded.unwrap_or_else(|| incoming.text.split_whitespace().any(is_name));
        if is_name(&first) && incoming.text.trim().len() > first.len() {
            incoming.text = incoming.text.trim()[first.len()..].trim().into();
        }
        let (request, album) = (content::request(incoming), message["media_group_id"].as_str());
        let is_addressed = match (&request, replied_to(message)) {
            _ if is_named || commanded.is_some() => is_named,
            (Request::Command(command), _) => {
                !matches!(command, Command::Unknown(_))
                    || message["text"].as_str().is_some_and(holds_key)
            }
            // Only one photo of an album has the caption.
            _ if album.is_some() && album == lock(&self.addressed_album).as_deref() => true,
            (_, Some(earlier)) if earlier["from"]["id"] != message["from"]["id"] => {
                earlier["from"]["id"] == self.bot.id
            }
            _ => self.bot.is_enabled(at.chat),
        };
        if let Some(album) = album.filter(|_| is_addressed) {
            *lock(&self.addressed_album) = Some(album.into());
        }
        Ok(is_addressed.then_some(request))
    }
}
