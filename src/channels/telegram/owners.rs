//! Who may talk to the bot: those in `telegram.owners`, or else the one who opened the pairing link.

use std::sync::Mutex;

use anyhow::Result;

use crate::store::Store;
use crate::{lock, text};

pub const PAIRED: &str = "telegram.owner";

pub struct Owners(Mutex<State>);

enum State {
    Unpaired { code: String },
    Known(Vec<u64>),
}

impl Owners {
    pub fn load(configured: &[u64], store: &Store) -> Result<Self> {
        let state = match store.tx(|tx| tx.meta(PAIRED))? {
            _ if !configured.is_empty() => State::Known(configured.into()),
            Some(paired) => State::Known(vec![paired.parse()?]),
            None => State::Unpaired { code: text::random_id(16) },
        };
        Ok(Self(Mutex::new(state)))
    }

    pub fn include(&self, user: u64) -> bool {
        matches!(&*lock(&self.0), State::Known(owners) if owners.contains(&user))
    }

    /// The one whom members' questions go to.
    pub fn first(&self) -> Option<u64> {
        match &*lock(&self.0) {
            State::Known(owners) => owners.first().copied(),
            State::Unpaired { .. } => None,
        }
    }

    pub fn pairing_code(&self) -> Option<String> {
        match &*lock(&self.0) {
            State::Unpaired { code } => Some(code.clone()),
            State::Known(_) => None,
        }
    }

    /// Makes `user` the owner if `message` is what the pairing link sends.
    pub fn try_pairing(&self, user: u64, message: &str, store: &Store) -> Result<()> {
        let Some(code) = self.pairing_code() else { return Ok(()) };
        // Digests are compared so that the time taken says nothing of the code.
        if text::digest(message.trim()) == text::digest(&format!("/start {code}")) {
            store.synced_tx(|tx| tx.set_meta(PAIRED, &user.to_string()))?;
            *lock(&self.0) = State::Known(vec![user]);
            tracing::info!("Telegram: paired with user {user}");
        }
        Ok(())
    }
}
