//! Telegram: teloxide's requests, with a polling loop that stores before it acknowledges.

mod api;
mod bot;
mod content;
mod incoming;
mod line;
mod markdown;
mod outgoing;
mod owners;
mod pace;
mod parts;
mod progress;
mod question;

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::FutureExt;
use serde_json::Value;
use teloxide::payloads::{GetUpdates, SetMyCommands};
use teloxide::types::{AllowedUpdate, BotCommand, ChatId};
use tokio::time::sleep;

use self::api::{Fault, REQUEST_TIMEOUT};
use self::bot::Address;
pub use self::bot::Bot;
pub use self::owners::PAIRED;
use self::pace::Pace;
use crate::gateway::Gateway;
use crate::lock;
use crate::protocol::Command;

const POLL_SECONDS: u32 = 25;
const POLL_TIMEOUT: Duration = Duration::from_secs(POLL_SECONDS as u64 + 10);
const RECENT: Duration = Duration::from_secs(70);

pub struct Telegram {
    bot: Arc<Bot>,
    gateway: Gateway,
    pace: Mutex<Pace>,
    polls: Mutex<Polls>,
    /// Chats whose next message keeps failing, and why.
    held_up: Mutex<HashMap<ChatId, String>>,
    /// Held from sending a question until its place in the chat is stored, since the answer can
    /// arrive before the request returns.
    showing_question: tokio::sync::RwLock<()>,
    /// Where and when the bot was last addressed in a group, and whether more of that may follow.
    last_addressed: Mutex<Option<(Address, Instant, bool)>>,
    /// The latest request could not be stored, and its sender has been told.
    disk_is_full: AtomicBool,
}

#[derive(Default)]
struct Polls {
    succeeded: Option<Instant>,
    /// Why the latest one failed.
    fault: Option<String>,
    /// Two pollers take turns to win, so one success says nothing of the other.
    met_other_poller: Option<Instant>,
}

/// Waits out a full disk. Only the record is tried again, never the sending that it records.
async fn stored<T>(record: impl Fn() -> Result<T>) -> T {
    loop {
        match record() {
            Ok(value) => return value,
            Err(error) => tracing::error!("Telegram: the outbox cannot be updated: {error:#}"),
        }
        sleep(Duration::from_secs(3)).await;
    }
}

impl Telegram {
    pub fn new(bot: Arc<Bot>, gateway: Gateway) -> Self {
        let (pace, polls, held_up, showing_question, last_addressed, disk_is_full) = <_>::default();
        Self { bot, gateway, pace, polls, held_up, showing_question, last_addressed, disk_is_full }
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>) -> Result<()> {
        let feed = self.gateway.attach(&self.bot.scope)?;
        tokio::select! {
            ended = outgoing::deliver(self.clone(), feed) => ended,
            _ = async { tokio::join!(self.poll(), self.introduce()) } => Ok(()),
        }
    }

    pub fn check(&self) -> Result<String> {
        let polls = lock(&self.polls);
        let is_recent = |time: Option<Instant>| time.is_some_and(|time| time.elapsed() < RECENT);
        if let Some(fault) = &polls.fault {
            bail!("{fault}");
        } else if is_recent(polls.met_other_poller) {
            bail!(Fault::OtherPoller);
        } else if !is_recent(polls.succeeded) {
            bail!("no recent poll has succeeded");
        } else if let Some(why) = lock(&self.held_up).values().next() {
            bail!("a reply cannot be delivered: {why}");
        }
        let unpaired = self
            .bot
            .owners
            .pairing_code()
            .map(|_| "; no owner yet: see the link in the log or the console");
        Ok(format!("polling{}", unpaired.unwrap_or_default()))
    }

    /// An offset is sent only to acknowledge the batch just stored, and none is kept. So an update
    /// with a lower id is never dropped, and the gateway ignores one that comes twice.
    async fn poll(&self) {
        let (mut offset, mut failures, mut is_proven) = (None, 0, false);
        loop {
            let request = GetUpdates {
                offset,
                limit: None,
                // A poll that returns at once shows sooner that the connection works.
                timeout: Some(if is_proven { POLL_SECONDS } else { 0 }),
                allowed_updates: Some(vec![
                    AllowedUpdate::Message,
                    AllowedUpdate::EditedMessage,
                    AllowedUpdate::CallbackQuery,
                ]),
            };
            let polled = match api::call(&self.bot.api, request, POLL_TIMEOUT).await {
                Ok(updates) => self.take_all(&updates, &mut offset).await,
                Err(fault) => Err(fault),
            };
            self.note_poll(&polled);
            is_proven = polled.is_ok();
            if let Err(fault) = polled {
                // A /stop may be among what waits, and must be read before its run goes on.
                let is_full = self.disk_is_full.load(Ordering::Relaxed);
                sleep(fault.pause(if is_full { failures.min(2) } else { failures })).await;
            }
            failures = if is_proven { 0 } else { failures + 1 };
        }
    }

    async fn take_all(&self, updates: &Value, offset: &mut Option<i32>) -> Result<(), Fault> {
        *offset = None;
        let updates = updates.as_array().map_or(&[][..], Vec::as_slice);
        for (at, update) in updates.iter().enumerate() {
            // An update that is never acknowledged would keep all later ones out.
            match AssertUnwindSafe(self.take(update, &updates[at + 1..])).catch_unwind().await {
                Ok(Ok(())) => {}
                Ok(Err(error)) if error.is::<Fault>() || crate::store::is_passing(&error) => {
                    return Err(Fault::Passing(format!("a message cannot be stored: {error:#}")));
                }
                Ok(Err(error)) => self.report_unread(update, &format!("{error:#}")),
                Err(_) => self.report_unread(update, "its log has the details"),
            }
            *offset = update["update_id"].as_i64().and_then(|id| (id + 1).try_into().ok());
        }
        Ok(())
    }

    fn note_poll(&self, polled: &Result<(), Fault>) {
        let (mut polls, now) = (lock(&self.polls), Some(Instant::now()));
        let fault = polled.as_ref().err().map(ToString::to_string);
        if let Some(new) = fault.as_ref().filter(|_| fault != polls.fault) {
            tracing::warn!("Telegram: {new}; trying again");
        }
        polls.fault = fault;
        match polled {
            Ok(()) => polls.succeeded = now,
            Err(Fault::OtherPoller) => polls.met_other_poller = now,
            Err(_) => {}
        }
    }

    /// Prints the pairing link if there is no owner, and sets the command menu.
    async fn introduce(&self) {
        let mut failures = 0;
        let name = loop {
            match self.bot.username().await {
                Ok(name) => break name,
                Err(fault) => sleep(fault.pause(failures)).await,
            }
            failures += 1;
        };
        match self.bot.pairing_link() {
            // Not through the log's filter: without this line the owner has no way in.
            Some(link) => eprintln!(
                "This bot has no owner. Open this link to become it; it works once:\n  {link}"
            ),
            None => tracing::info!("Telegram: answering as @{name}"),
        }
        let menu = Command::MENU.map(|(name, _, purpose)| BotCommand::new(name, purpose));
        if let Err(fault) =
            api::call(&self.bot.api, SetMyCommands::new(menu), REQUEST_TIMEOUT).await
        {
            tracing::warn!("Telegram: the command menu was not set: {fault}");
        }
    }
}
