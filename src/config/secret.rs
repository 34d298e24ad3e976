//! Keys and tokens, and their removal from any text that might echo one.

use std::sync::{PoisonError, RwLock};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize, Serializer};

const HIDDEN: &str = "[hidden]";
/// Local servers take placeholders such as "x" or "ollama", which would match ordinary text.
const SHORTEST_SCRUBBED: usize = 8;

static EVERY_SECRET: RwLock<Vec<SecretString>> = RwLock::new(Vec::new());

/// Fit for an HTTP header. It prints and serializes as hidden, and [`scrub`] knows it.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Secret(SecretString);

impl Secret {
    pub fn secret_string(&self) -> &SecretString {
        &self.0
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl TryFrom<String> for Secret {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim();
        if text.is_empty() || !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("expected a key with no spaces, line breaks or non-ASCII characters in it");
        }
        // The half of a bot token after the colon is the secret, however a URL encodes the colon.
        let after_colon = text.split_once(':').map(|(_, rest)| rest).filter(|rest| rest.len() > 16);
        [text].into_iter().chain(after_colon).for_each(hide_from_now_on);
        Ok(Self(text.into()))
    }
}

impl Serialize for Secret {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(HIDDEN)
    }
}

pub fn hide_from_now_on(text: &str) {
    if text.len() >= SHORTEST_SCRUBBED {
        EVERY_SECRET.write().unwrap_or_else(PoisonError::into_inner).push(text.into());
    }
}

pub fn scrub(text: &str) -> String {
    let known = EVERY_SECRET.read().unwrap_or_else(PoisonError::into_inner);
    known.iter().fold(text.to_owned(), |text, secret| text.replace(secret.expose_secret(), HIDDEN))
}
