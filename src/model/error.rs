//! Why a request to a model failed, sorted by what can be done about it.

use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::Value;

use crate::config::{ModelSpec, scrub};
use crate::{net, text};

const TOO_LONG: [&str; 7] = [
    "context length",
    "context_length",
    "context size",
    "context window",
    "prompt is too long",
    "prompt too long",
    "input token count",
];
/// What stands before the size of the window, where a server names it.
const BEFORE_WINDOW: [&str; 4] =
    ["context length is ", "context size (", " tokens > ", "tokens allowed ("];
const OUT_OF_CREDIT: [&str; 2] = ["insufficient_quota", "credit balance"];
const NO_KEY: &str = "No key was sent: set model.api_key. OPENAI_API_KEY and ANTHROPIC_API_KEY go only \
    to their providers, or to OPENAI_BASE_URL and ANTHROPIC_BASE_URL.";

/// Worded for the owner.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ModelError {
    pub kind: ErrorKind,
    pub(super) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    Unreachable,
    /// The server is there and takes no work now, perhaps for a stated time.
    Busy(Option<Duration>),
    /// Worth another try.
    Passing,
    Empty,
    /// With the model's window, if the server names it.
    TooLong(Option<u32>),
    /// The server does not take something in this request.
    Rejected,
    /// The reply is of no use, and another would be the same.
    BadReply,
    /// The settings or the account are at fault.
    Lasting,
}

impl ErrorKind {
    /// Whether waiting may mend it.
    pub fn is_outage(self) -> bool {
        matches!(self, Self::Unreachable | Self::Busy(_))
    }

    /// Whether other conversations would fail too.
    pub(super) fn is_of_the_server(self) -> bool {
        self.is_outage() || matches!(self, Self::Passing | Self::Lasting)
    }
}

/// The message of an error body, in any of the shapes that servers use.
pub(super) fn error_message(body: &Value) -> Option<String> {
    let error = body.get(0).unwrap_or(body).get("error").filter(|error| !error.is_null())?;
    Some(
        error["message"]
            .as_str()
            .or(error.as_str())
            .map_or_else(|| error.to_string(), String::from),
    )
}

/// Scrubbed before it is shortened, or half a key could remain.
fn quote(said: &str) -> String {
    text::shorten(&text::one_line(&scrub(said)), 400).into()
}

fn too_long(body: &str) -> Option<ErrorKind> {
    let window = BEFORE_WINDOW.iter().find_map(|lead| {
        body.split_once(lead)?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    });
    TOO_LONG.iter().any(|words| body.contains(words)).then_some(ErrorKind::TooLong(window))
}

/// In milliseconds, in seconds or as a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name| headers.get(name)?.to_str().ok().map(str::trim);
    let number = |name| header(name)?.parse::<f64>().ok();
    let until_date = || {
        let date = chrono::DateTime::parse_from_rfc2822(header("retry-after")?).ok()?;
        Some((date.to_utc() - chrono::Utc::now()).as_seconds_f64().max(0.0))
    };
    let seconds = number("retry-after-ms").map(|ms| ms / 1000.0).or(number("retry-after"));
    Duration::try_from_secs_f64(seconds.or_else(until_date)?.min(86_400.0)).ok()
}

impl ModelError {
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: scrub(message.as_ref()) }
    }

    pub(super) fn broke_off(cause: &str) -> Self {
        Self::new(ErrorKind::Passing, format!("The model's reply broke off: {}", quote(cause)))
    }

    /// For an error within a stream that began well.
    pub(super) fn reported(event: &Value) -> Self {
        let (whole, said) = (event.to_string(), error_message(event));
        let has = |words: &[&str]| words.iter().any(|word| whole.contains(word));
        let kind = too_long(&whole).unwrap_or(match () {
            () if has(&OUT_OF_CREDIT) => ErrorKind::Lasting,
            () if has(&["overloaded", "rate_limit", "\"code\":429"]) => ErrorKind::Busy(None),
            () if has(&["invalid_", "\"code\":400"]) => ErrorKind::Rejected,
            () => ErrorKind::Passing,
        });
        let said = said.as_deref().or(event["message"].as_str()).unwrap_or(&whole);
        Self::new(kind, format!("The model's server reported: {}", quote(said)))
    }

    pub(super) fn unreachable(error: &reqwest::Error, model: &ModelSpec) -> Self {
        // Compose knows the name only while that profile runs.
        if model.is_optional && error.is_dns() {
            return Self::new(ErrorKind::Lasting, ModelSpec::NOT_SET_UP);
        }
        let (server, cause) = (model.url.as_str(), net::cause(error));
        let mut message = format!("The model's server at {server} does not answer: {cause}.");
        let is_loopback = matches!(model.url.url().host_str(), Some("localhost" | "127.0.0.1"));
        if model.is_optional {
            message += " On its first start it downloads the model, which takes some minutes.";
        } else if is_loopback && std::path::Path::new("/.dockerenv").exists() {
            message += " From inside a container, the host is host.docker.internal.";
        }
        Self::new(ErrorKind::Unreachable, message)
    }

    pub(super) async fn refusal(mut response: reqwest::Response, model: &ModelSpec) -> Self {
        let (status, pause) = (response.status(), retry_after(response.headers()));
        let mut body = Vec::new();
        while body.len() < 64 * 1024
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        let body = String::from_utf8_lossy(&body);
        let said = serde_json::from_str(&body).ok().and_then(|json| error_message(&json));
        let said = said.unwrap_or_else(|| body.to_string());
        let (kind, advice) = match (status.as_u16(), too_long(&said).or(too_long(&body))) {
            (401 | 403, _) if model.key.is_none() => (ErrorKind::Lasting, NO_KEY),
            (401 | 403, _) => (ErrorKind::Lasting, "Check the API key. /model can take a new one."),
            _ if OUT_OF_CREDIT.iter().any(|words| body.contains(words)) => (ErrorKind::Lasting, ""),
            (400 | 413 | 422 | 500, Some(too_long)) => (too_long, ""),
            // A request that is over a whole minute's allowance would never get through.
            (429, _) if body.contains("Request too large") => (ErrorKind::TooLong(None), ""),
            (413, _) => (ErrorKind::TooLong(None), ""),
            // OpenRouter and llama.cpp refuse an image with these.
            (404 | 500, _) if body.contains("image") => (ErrorKind::Rejected, ""),
            (300..400 | 404 | 405, _) => (
                ErrorKind::Lasting,
                "Check model.name, model.api and model.base_url, which usually ends in /v1.",
            ),
            (400 | 415 | 422, _) => (ErrorKind::Rejected, ""),
            (429 | 502..=504 | 520..=524 | 529, _) => (ErrorKind::Busy(pause), ""),
            (408 | 409 | 500.., _) if pause.is_some_and(|pause| !pause.is_zero()) => {
                (ErrorKind::Busy(pause), "")
            }
            (408 | 409 | 500.., _) => (ErrorKind::Passing, ""),
            _ => (ErrorKind::Lasting, ""),
        };
        let message = format!("The model's server answered {status}: {}\n{advice}", quote(&said));
        Self::new(kind, message.trim())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_window_is_read_from_each_servers_words() {
        for (said, window) in [
            ("This model's maximum context length is 8192 tokens. However, you", Some(8192)),
            ("prompt is too long: 210000 tokens > 200000 maximum", Some(200_000)),
            ("request (5000 tokens) exceeds the available context size (4096 tokens)", Some(4096)),
            ("The input token count (9) exceeds the maximum number of tokens allowed (8)", Some(8)),
            ("Your input exceeds the context window of this model", None),
            ("prompt too long; exceeded max context length by 12 tokens", None),
        ] {
            assert_eq!(too_long(said), Some(ErrorKind::TooLong(window)), "{said}");
        }
    }

    #[test]
    fn retry_after_is_read_in_every_form() {
        let soon = (chrono::Utc::now() + Duration::from_secs(100)).format("%a, %d %b %Y %T GMT");
        for (name, value, seconds) in [
            ("retry-after", "7", Some(7..=7)),
            ("retry-after", "1.5", Some(1..=1)),
            ("retry-after-ms", "3000", Some(3..=3)),
            ("retry-after", &soon.to_string(), Some(90..=100)),
            ("retry-after", "Sun, 06 Nov 1994 08:49:37 GMT", Some(0..=0)),
            ("retry-after", "1e99", Some(86_400..=86_400)),
            ("retry-after", "-1", None),
            ("retry-after", "soon", None),
        ] {
            let headers = HeaderMap::from_iter([(name.parse().unwrap(), value.parse().unwrap())]);
            let found = retry_after(&headers).map(|pause| pause.as_secs());
            assert_eq!(found.is_some(), seconds.is_some(), "{value}");
            assert!(
                found.zip(seconds).is_none_or(|(found, range)| range.contains(&found)),
                "{value}"
            );
        }
    }
}
