//! Decides whose updates count, and which conversation each belongs to.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::Value;
use teloxide::payloads::AnswerCallbackQuery;
use teloxide::types::{CallbackQueryId, ChatId, MessageId, ThreadId};

use super::api::{self, REQUEST_TIMEOUT};
use super::bot::Address;
use super::content::{self, is_second_hand, replied_to};
use super::{Telegram, question};
use crate::gateway::Arrival;
use crate::protocol::{Command, Event, Request, holds_key};
use crate::{lock, store};

/// The poller waits this long at most for a question that is being sent.
const QUESTION_WAIT: Duration = Duration::from_secs(3);
/// In a group, the rest of an album, of a long text, or the forward after a comment has no mention.
const FOLLOW_UP: Duration = Duration::from_secs(2);
const DISK_IS_FULL: &str = "I cannot store your message; my disk may be full. Telegram keeps it for \
    a day, and I will answer once there is room.";

/// What follows "@someone" at the start.
fn after_mention(text: &str) -> &str {
    let parts = text.trim().split_once(char::is_whitespace);
    parts.filter(|(first, _)| first.starts_with('@')).map_or(text, |(_, rest)| rest.trim())
}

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
        let wording = message["message_id"].as_i64().map(|id| (id, content::words_of(message)));
        let arrival = Arrival { key, wording, is_edit };
        let submit = async {
            if let Some(position) = message["message_id"]
                .as_i64()
                .filter(|_| typed.map(after_mention).is_some_and(holds_key))
            {
                self.gateway
                    .store()
                    .tx(|tx| tx.enqueue(&conversation, Event::Erase { position }))?;
            }
            self.gateway.submit(&conversation, Some(&arrival), request).await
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
        let is_part = incoming.more_may_follow;
        (incoming.more_may_follow, incoming.is_among_others) = (is_part || has_more, at.is_group());
        if !at.is_group() {
            if holds_key(after_mention(&incoming.text)) {
                incoming.text = after_mention(&incoming.text).into();
            }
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
        if is_name(&first) {
            incoming.text = after_mention(&incoming.text).into();
        }
        let (request, mut last) = (content::request(incoming), lock(&self.last_addressed));
        let follows = last.is_some_and(|(place, time, was_part)| {
            place == at && time.elapsed() < FOLLOW_UP && (was_part || is_part)
        });
        let is_addressed = match (&request, replied_to(message)) {
            _ if is_named || commanded.is_some() => is_named,
            (Request::Command(Command::Unknown(_)), _) => {
                message["text"].as_str().is_some_and(holds_key)
            }
            (Request::Command(_), _) => true,
            _ if follows => true,
            (_, Some(earlier)) if earlier["from"]["id"] != message["from"]["id"] => {
                earlier["from"]["id"] == self.bot.id
            }
            _ => self.bot.is_enabled(at.chat),
        };
        if is_addressed {
            *last = Some((at, Instant::now(), is_part));
        }
        Ok(is_addressed.then_some(request))
    }
}
