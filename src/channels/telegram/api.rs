//! Sending one Bot API request, and what its failure means.

use std::time::Duration;

use serde::Serialize;
use serde_json::Value;
use teloxide::payloads::GetMe;
use teloxide::requests::{JsonRequest, Payload};
use teloxide::{ApiError, Bot, RequestError};

use crate::config::scrub;
use crate::{net, text};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// For the largest upload on a slow line.
pub const UPLOAD_TIMEOUT: Duration = Duration::from_mins(10);

/// After this many, `/health` fails; and a file that alone is the trouble is given up.
pub const MANY_FAILURES: u32 = 3;

/// In words that hold no token.
#[derive(Debug, thiserror::Error)]
pub enum Fault {
    #[error("Telegram asks for a pause of {} s", .0.as_secs())]
    TooFast(Duration),
    #[error("409 Conflict: another program is polling with this bot token")]
    OtherPoller,
    /// Sending the same again cannot work.
    #[error("Telegram refused: {0}")]
    Rejected(String),
    /// The chat is closed to the bot, until someone there opens it.
    #[error("{0}")]
    ShutOut(String),
    #[error("{0}")]
    Passing(String),
}

impl From<RequestError> for Fault {
    fn from(error: RequestError) -> Self {
        use ApiError::{BotBlocked, CantInitiateConversation, ChatNotFound};
        let safe = |text: String| text::shorten(&scrub(&text), 300).into_owned();
        Self::Passing(match error {
            RequestError::RetryAfter(seconds) => return Self::TooFast(seconds.duration()),
            RequestError::Api(ApiError::TerminatedByOtherGetUpdates) => return Self::OtherPoller,
            RequestError::Api(ApiError::InvalidToken) => {
                "Telegram does not accept the bot token; check TELEGRAM_BOT_TOKEN, or the one given in the console".into()
            }
            RequestError::Api(ApiError::Unknown(said)) if said.starts_with("Forbidden") => {
                return Self::ShutOut(safe(said));
            }
            // teloxide drops the status code, so the description is all there is to go by.
            RequestError::Api(ApiError::Unknown(said)) if !said.starts_with("Bad Request") => {
                safe(format!("Telegram answered: {said}"))
            }
            RequestError::Api(ApiError::Unknown(said)) => return Self::Rejected(safe(said)),
            RequestError::Api(error @ (BotBlocked | ChatNotFound | CantInitiateConversation)) => {
                return Self::ShutOut(safe(error.to_string()));
            }
            RequestError::Api(error) => return Self::Rejected(safe(error.to_string())),
            RequestError::MigrateToChatId(id) => {
                return Self::Rejected(format!("the group has become {id}"));
            }
            RequestError::InvalidJson { .. } => "Telegram's answer was not Bot API JSON".into(),
            other => safe(format!("Telegram cannot be reached: {}", net::cause(&other))),
        })
    }
}

impl Fault {
    /// How long to wait after this many failures in a row.
    pub fn pause(&self, failures: u32) -> Duration {
        match self {
            Self::TooFast(asked) => *asked,
            _ => Duration::from_millis(250 << failures.min(7)),
        }
    }
}

/// Leaves the result as JSON. teloxide's own types turn a message with anything newer than they
/// know into an empty one, and a delivered reply into an error.
#[derive(Serialize)]
#[serde(transparent)]
struct Lenient<P>(P);

impl<P: Payload> Payload for Lenient<P> {
    type Output = Value;
    const NAME: &'static str = P::NAME;
}

pub async fn call<P>(bot: &Bot, payload: P, limit: Duration) -> Result<Value, Fault>
where
    P: Payload + Serialize + 'static,
{
    within(limit, JsonRequest::new(bot.clone(), Lenient(payload))).await
}

pub async fn within<T>(
    limit: Duration,
    request: impl IntoFuture<Output = Result<T, RequestError>>,
) -> Result<T, Fault> {
    let silent = |_| Fault::Passing(format!("Telegram was silent for {} s", limit.as_secs()));
    Ok(tokio::time::timeout(limit, request).await.map_err(silent)??)
}

/// For a file after so many failures. An outage is waited out, but a file that keeps failing while
/// Telegram answers would hold up its chat.
pub async fn unless_hopeless<T>(
    bot: &Bot,
    failures: u32,
    transfer: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let is_last = failures + 1 >= MANY_FAILURES;
    if is_last {
        call(bot, GetMe::new(), REQUEST_TIMEOUT).await?;
    }
    match transfer.await {
        Err(Fault::Passing(why)) if is_last => {
            call(bot, GetMe::new(), REQUEST_TIMEOUT).await?;
            Err(Fault::Rejected(why))
        }
        result => result,
    }
}
