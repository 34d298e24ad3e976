//! Telegram: teloxide's types and requests, with a polling loop that stores before it acknowledges.

mod incoming;
mod markdown;
mod outgoing;
mod owners;
mod parts;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use teloxide::prelude::*;
use teloxide::types::{AllowedUpdate, BotCommand};
use teloxide::{ApiError, RequestError};
use tokio::time::{sleep, timeout};

use self::owners::Owners;
use crate::config::{Secret, TelegramConfig, scrub};
use crate::gateway::Gateway;
use crate::health::{Check, Status};
use crate::protocol::Command;
use crate::{lock, net, text};

const POLL_SECONDS: u32 = 25;
const POLL_TIMEOUT: Duration = Duration::from_secs(POLL_SECONDS as u64 + 10);
/// For the largest upload on a slow line. Every other request has a shorter limit of its own.
const UPLOAD_TIMEOUT: Duration = Duration::from_mins(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Telegram {
    bot: Bot,
    /// The start of this bot's conversation ids. Another bot has other conversations.
    scope: String,
    gateway: Gateway,
    owners: Owners,
    last_poll: Mutex<Result<Instant, String>>,
    /// Held from sending a question until its place in the chat is stored, since the answer can
    /// arrive before the request returns.
    showing_question: tokio::sync::RwLock<()>,
}

/// Why a request failed, in words that hold no token.
#[derive(Debug, thiserror::Error)]
enum Fault {
    #[error("Telegram asks for a pause of {} s", .0.as_secs())]
    TooFast(Duration),
    /// Sending the same again cannot work.
    #[error("Telegram refused: {0}")]
    Rejected(String),
    #[error("{0}")]
    Passing(String),
}

impl From<RequestError> for Fault {
    fn from(error: RequestError) -> Self {
        let safe = |text: String| text::shorten(&scrub(&text), 300).into_owned();
        Self::Passing(match error {
            RequestError::RetryAfter(seconds) => return Self::TooFast(seconds.duration()),
            RequestError::Api(ApiError::InvalidToken) => {
                "Telegram does not accept the bot token; check TELEGRAM_BOT_TOKEN".into()
            }
            RequestError::Api(ApiError::TerminatedByOtherGetUpdates) => {
                "409 Conflict: another program is polling with this bot token".into()
            }
            RequestError::Api(ApiError::CantGetUpdates) => {
                "409 Conflict: this bot has a webhook; remove it with deleteWebhook".into()
            }
            // teloxide drops the status code, so the description is all there is to go by.
            RequestError::Api(ApiError::Unknown(said)) if !said.starts_with("Bad Request") => {
                safe(format!("Telegram answered: {said}"))
            }
            RequestError::Api(
                error @ (ApiError::BotBlocked
                | ApiError::ChatNotFound
                | ApiError::CantInitiateConversation),
            ) => safe(error.to_string()),
            RequestError::Api(error) => return Self::Rejected(safe(error.to_string())),
            RequestError::InvalidJson { .. } => "Telegram's answer was not Bot API JSON".into(),
            other => safe(format!("Telegram cannot be reached: {}", net::cause(&other))),
        })
    }
}

impl Fault {
    /// How long to wait after this many failures in a row.
    fn pause(&self, failures: u32) -> Duration {
        match self {
            Self::TooFast(asked) => *asked,
            _ => Duration::from_millis(250 << failures.min(7)),
        }
    }
}

async fn within<T>(
    limit: Duration,
    request: impl IntoFuture<Output = Result<T, RequestError>>,
) -> Result<T, Fault> {
    let silent = |_| Fault::Passing(format!("Telegram was silent for {} s", limit.as_secs()));
    Ok(timeout(limit, request).await.map_err(silent)??)
}

impl Telegram {
    pub fn new(token: &Secret, config: &TelegramConfig, gateway: Gateway) -> Result<Self> {
        let client = teloxide::net::default_reqwest_settings()
            .use_preconfigured_tls(net::tls()?)
            .timeout(UPLOAD_TIMEOUT)
            .build()?;
        let bot_id = token.expose().split(':').next().unwrap_or_default();
        Ok(Self {
            bot: Bot::with_client(token.expose(), client).set_api_url(config.api_url.url().clone()),
            scope: format!("telegram:{bot_id}:"),
            owners: Owners::load(&config.owners, gateway.store())?,
            gateway,
            last_poll: Mutex::new(Err("no poll has succeeded yet".into())),
            showing_question: <_>::default(),
        })
    }

    /// Runs until it is dropped.
    pub async fn run(self: Arc<Self>) -> Result<()> {
        let feed = self.gateway.attach(&self.scope)?.context("Telegram is attached twice")?;
        tokio::join!(self.poll(), outgoing::deliver(self.clone(), feed), self.introduce());
        Ok(())
    }

    pub fn check(&self) -> Check {
        match &*lock(&self.last_poll) {
            Ok(at) if at.elapsed() > POLL_TIMEOUT * 2 => {
                Check::new(Status::Failing, "no recent poll has succeeded")
            }
            Ok(_) if self.owners.pairing_code().is_some() => {
                Check::new(Status::Ok, "polling; no owner yet: open the pairing link in the log")
            }
            Ok(_) => Check::new(Status::Ok, "polling"),
            Err(why) => Check::new(Status::Failing, why),
        }
    }

    /// An offset is sent only to acknowledge the batch just stored, and none is kept. So an update
    /// with a lower id is never dropped, and the gateway ignores one that comes twice.
    async fn poll(&self) {
        let (mut offset, mut failures, mut is_proven) = (None, 0, false);
        loop {
            let mut request = self
                .bot
                .get_updates()
                .allowed_updates([AllowedUpdate::Message, AllowedUpdate::CallbackQuery]);
            request.offset = offset;
            // A poll that returns at once shows sooner that the connection works.
            request.timeout = Some(if is_proven { POLL_SECONDS } else { 0 });
            let polled = match within(POLL_TIMEOUT, request).await {
                Ok(updates) => self.take_all(updates, &mut offset).await,
                Err(fault) => Err(fault),
            };
            is_proven = polled.is_ok();
            let now = polled.as_ref().map(|()| Instant::now()).map_err(ToString::to_string);
            let before = std::mem::replace(&mut *lock(&self.last_poll), now.clone());
            match polled {
                Ok(()) if failures > 0 => tracing::debug!("Telegram: polling again"),
                Ok(()) => {}
                Err(fault) => {
                    if before != now {
                        tracing::warn!("Telegram: {fault}; trying again");
                    }
                    sleep(fault.pause(failures)).await;
                }
            }
            failures = if is_proven { 0 } else { failures + 1 };
        }
    }

    async fn take_all(&self, updates: Vec<Update>, offset: &mut Option<i32>) -> Result<(), Fault> {
        *offset = None;
        for update in updates {
            let next = update.id.as_offset();
            self.take(update).await.map_err(|error| {
                Fault::Passing(format!("a message cannot be stored: {error:#}"))
            })?;
            *offset = Some(next);
        }
        Ok(())
    }

    /// Prints the pairing link if there is no owner, and sets the command menu.
    async fn introduce(&self) {
        let mut failures = 0;
        let me = loop {
            match within(REQUEST_TIMEOUT, self.bot.get_me()).await {
                Ok(me) => break me,
                Err(fault) => sleep(fault.pause(failures)).await,
            }
            failures += 1;
        };
        let name = me.user.username.unwrap_or_default();
        match self.owners.pairing_code() {
            // Not through the log's filter: without this line the owner has no way in.
            Some(code) => eprintln!(
                "This bot has no owner. Open this link to become it; it works once:\n  https://t.me/{name}?start={code}"
            ),
            None => tracing::info!("Telegram: answering as @{name}"),
        }
        let menu = Command::MENU.map(|(name, _, purpose)| BotCommand::new(name, purpose));
        if let Err(fault) = within(REQUEST_TIMEOUT, self.bot.set_my_commands(menu)).await {
            tracing::warn!("Telegram: the command menu was not set: {fault}");
        }
    }
}
