//! Who may use the console and the API, and how often a stranger may guess.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Result;
use axum::http::StatusCode;

use super::Refusal;
use crate::config::Secret;
use crate::lock;
use crate::store::Store;
use crate::text::{digest, random_id};

pub const ASKED_LINK_SECONDS: i64 = 15 * 60;
/// The one in the log waits for an owner who left while the images were built.
pub const FIRST_LINK_SECONDS: i64 = 24 * 60 * 60;
const LOGIN_SECONDS: i64 = 90 * 24 * 60 * 60;
const MAX_GUESSES: usize = 10;
const GUESSING_TIME: Duration = Duration::from_mins(1);
const MAX_GUESSERS: usize = 1000;
const NO_TOKEN: &str =
    "Send http.token as `Authorization: Bearer TOKEN`. The console's settings can make one.";

pub struct Access {
    store: Store,
    token: Option<Secret>,
    /// Since when each address has been wrong, and the digests of its tries. A client that repeats an old token locks nobody out.
    guesses: Mutex<HashMap<IpAddr, (Instant, HashSet<String>)>>,
}

/// It works once. Its code is in the fragment, which no proxy and no log sees.
pub fn new_link(store: &Store, port: u16, seconds: i64) -> Result<String> {
    let code = random_id(16);
    store.tx(|tx| tx.add_login(&digest(&code), true, seconds))?;
    Ok(format!("http://localhost:{port}/#login={code}"))
}

impl Access {
    pub fn new(store: Store, token: Option<Secret>) -> Self {
        Self { store, token, guesses: <_>::default() }
    }

    /// The owner chooses `http.token`, so it could be guessed. After too many tries even the right one is refused.
    pub fn check_token(&self, given: Option<&str>, from: IpAddr) -> Result<(), Refusal> {
        let mut guesses = lock(&self.guesses);
        guesses.retain(|_, (since, _)| since.elapsed() < GUESSING_TIME);
        if guesses
            .get(&from)
            .map_or(guesses.len() >= MAX_GUESSERS, |(_, tries)| tries.len() >= MAX_GUESSES)
        {
            return Err(Refusal(
                StatusCode::TOO_MANY_REQUESTS,
                "Too many wrong tries. Wait a minute.".into(),
            ));
        }
        // Digests are compared so that the time taken says nothing of the token.
        if self
            .token
            .as_ref()
            .zip(given)
            .is_some_and(|(token, given)| digest(given) == digest(token.expose()))
        {
            return Ok(());
        }
        guesses.entry(from).or_insert((Instant::now(), HashSet::new())).1.extend(given.map(digest));
        Err(Refusal(StatusCode::UNAUTHORIZED, NO_TOKEN.into()))
    }

    /// Trades a link's code, or `http.token`, for a login of the console.
    pub fn log_in(&self, secret: &str, from: IpAddr) -> Result<String, Refusal> {
        if !self.store.tx(|tx| tx.spend_link(&digest(secret)))? {
            let wrong = "That is wrong, or it is a link that has been used or has expired.";
            let reworded = |Refusal(status, why)| {
                Refusal(status, if status == StatusCode::UNAUTHORIZED { wrong.into() } else { why })
            };
            self.check_token(Some(secret), from).map_err(reworded)?;
        }
        let login = random_id(32);
        self.store.tx(|tx| tx.add_login(&digest(&login), false, LOGIN_SECONDS))?;
        Ok(login)
    }

    pub fn is_logged_in(&self, login: &str) -> Result<bool> {
        self.store.tx(|tx| tx.is_logged_in(Some(&digest(login))))
    }

    pub fn keep_only(&self, login: &str) -> Result<()> {
        self.store.synced_tx(|tx| {
            tx.end_logins(None).and_then(|()| tx.add_login(&digest(login), false, LOGIN_SECONDS))
        })
    }

    /// With no login, everywhere.
    pub fn log_out(&self, login: Option<&str>) -> Result<()> {
        self.store.synced_tx(|tx| tx.end_logins(login.map(digest).as_deref()))
    }
}
