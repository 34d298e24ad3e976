//! The owner's mail, and Steward's own: reading over IMAP and sending over SMTP, both with TLS.

pub mod body;
mod draft;
mod imap;
mod letter;
mod smtp;

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};

pub use self::draft::{Draft, Enclosed, parse_people};
pub use self::imap::{Filter, INBOX, Session};
pub use self::letter::Letter;
use crate::config::{MailConfig, MailServer, Password};
use crate::net::Net;
use crate::secrets::{Credential, Hidden};
use crate::{lock, text};

#[derive(Default)]
pub struct Mailboxes(Vec<Account>);

pub struct Account {
    pub name: String,
    pub config: MailConfig,
    /// How the wait for new mail goes, if there is one.
    pub watching: Mutex<Option<String>>,
}

enum Login {
    Password(Hidden),
    Token(Hidden),
}

/// Names one message.
#[derive(Clone, Debug, PartialEq)]
pub struct MailId {
    pub account: String,
    pub folder: String,
    pub uid: u32,
}

impl std::fmt::Display for MailId {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}/{}/{}", self.account, self.folder, self.uid)
    }
}

impl std::str::FromStr for MailId {
    type Err = anyhow::Error;

    fn from_str(id: &str) -> Result<Self> {
        let parts = id
            .trim()
            .split_once('/')
            .and_then(|(account, rest)| Some((account, rest.rsplit_once('/')?)));
        let parsed = parts.and_then(|(account, (folder, uid))| {
            Some(Self { account: account.into(), folder: folder.into(), uid: uid.parse().ok()? })
        });
        parsed.context("expected an id from search_mail, such as home/INBOX/42")
    }
}

impl Mailboxes {
    pub fn new(configured: &BTreeMap<String, MailConfig>) -> Self {
        Self(
            configured
                .iter()
                .map(|(name, config)| Account {
                    name: name.clone(),
                    config: config.clone(),
                    watching: <_>::default(),
                })
                .collect(),
        )
    }

    pub fn all(&self) -> &[Account] {
        &self.0
    }

    /// By its name or address. With neither, the only one.
    pub fn find(&self, name: Option<&str>) -> Result<&Account> {
        ensure!(
            !self.0.is_empty(),
            "there is no mail account. The owner can add one under `mail` in config.yaml"
        );
        let is_named = |own: &&Account| {
            name.is_none_or(|name| {
                [&own.name, &own.config.address]
                    .iter()
                    .any(|own| own.eq_ignore_ascii_case(name.trim()))
            })
        };
        if let [only] = self.0.iter().filter(is_named).collect::<Vec<_>>()[..] {
            return Ok(only);
        }
        let shown = |own: &Account| {
            format!(
                "{} ({}, {})",
                own.name,
                own.config.address,
                if own.config.persona { "your own" } else { "the owner's" }
            )
        };
        bail!(
            "give `account`, as one of: {}",
            text::list(&self.0.iter().map(shown).collect::<Vec<_>>(), 20, ", ")
        )
    }

    /// `None` if no account is watched.
    pub fn state(&self) -> Option<String> {
        let states = self
            .0
            .iter()
            .filter_map(|own| Some(format!("{}: {}", own.name, lock(&own.watching).as_ref()?)));
        Some(states.collect::<Vec<_>>().join("; ")).filter(|states| !states.is_empty())
    }
}

impl Account {
    fn user(&self) -> &str {
        self.config.user.as_ref().unwrap_or(&self.config.address)
    }

    async fn login_at(&self, server: &MailServer, port: u16, net: &Net) -> Result<Login> {
        let name = match (&self.config.password, &self.config.secret) {
            (Some(Password(password)), _) => return Ok(Login::Password(password.clone())),
            (None, name) => name.as_deref().unwrap_or_default(),
        };
        let host = if server.host.contains(':') {
            format!("[{}]", server.host)
        } else {
            server.host.clone()
        };
        Ok(
            match net
                .secrets
                .for_use(
                    name,
                    &format!("https://{host}:{port}").parse()?,
                    crate::net::Reach::Listed,
                )?
                .credential
            {
                Credential::Token(password) => Login::Password(password),
                _ => Login::Token(net.access_token(name).await?),
            },
        )
    }

    /// Sees to it that the next try has a new token.
    async fn refused(&self, login: &Login, net: &Net) -> anyhow::Error {
        if let (Login::Token(token), Some(name)) = (login, &self.config.secret) {
            let _ = net.expire_token(name, token).await;
        }
        anyhow::anyhow!("it refuses the login. Many servers want an app password")
    }
}
