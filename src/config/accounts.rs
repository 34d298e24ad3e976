//! The owner's accounts elsewhere: search, calendars, contacts and mail.

use anyhow::Result;
use serde::{Deserialize, Serialize, Serializer};
use url::Url;

use super::secret::hide_from_now_on;
use super::yaml::Document;
use super::{Config, Secret, ServiceUrl, Word, keys};
use crate::net::{is_plainly_private, web_url};
use crate::secrets::{Hidden, parse_name};

const MAX_ACCOUNTS: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SearchConfig {
    pub provider: SearchProvider,
    pub api_key: Option<Secret>,
    pub url: Option<ServiceUrl>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SearchProvider {
    #[default]
    Duckduckgo,
    Brave,
    Tavily,
    Searxng,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(
    default,
    deny_unknown_fields,
    expecting = "an account such as {url: …, user: …, password: …}"
)]
pub struct DavConfig {
    pub url: Option<ServiceUrl>,
    /// An ICS file to read, in place of `url`.
    pub feed: Option<Feed>,
    pub user: Option<String>,
    pub password: Option<Password>,
    /// The name of a stored secret, in place of `password`.
    pub secret: Option<String>,
    /// The owner's, among an event's attendees, if the server does not say.
    pub address: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an account with address, imap, smtp and password")]
pub struct MailConfig {
    pub address: String,
    pub name: Option<String>,
    pub imap: MailServer,
    pub smtp: Option<MailServer>,
    pub user: Option<String>,
    pub password: Option<Password>,
    pub secret: Option<String>,
    /// It is Steward's own address, and says in each message that an AI wrote it.
    #[serde(default)]
    pub persona: bool,
}

/// `HOST[:PORT]`, or a URL whose scheme says how TLS begins. It always does.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct MailServer {
    written: String,
    pub host: String,
    pub port: Option<u16>,
    pub uses_starttls: bool,
}

/// Unlike a key, it can hold any character.
#[derive(Clone, Deserialize)]
#[serde(from = "Word")]
pub struct Password(pub Hidden);

/// Its path is often all that keeps it private, so only its host is shown.
#[derive(Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Feed(pub Url);

impl From<Word> for Password {
    fn from(Word(text): Word) -> Self {
        keys::within("password", &text).iter().for_each(|key| hide_from_now_on(key));
        Self(Hidden::new(&text))
    }
}

impl Serialize for Password {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str("[hidden]")
    }
}

impl std::fmt::Debug for Password {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("[hidden]")
    }
}

impl TryFrom<String> for Feed {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = web_url(&text.trim().replacen("webcal://", "https://", 1));
        url.map(Self).map_err(|_| "expected a URL that starts with https:// or webcal://")
    }
}

impl std::fmt::Debug for Feed {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{}/[hidden]", self.0.origin().ascii_serialization())
    }
}

impl Serialize for Feed {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&format!("{self:?}"))
    }
}

impl TryFrom<String> for MailServer {
    type Error = &'static str;

    fn try_from(written: String) -> Result<Self, Self::Error> {
        const EXPECTED: &str = "expected a server such as mail.example.com, mail.example.com:587 or starttls://mail.example.com:1143";
        let (scheme, rest) = written.trim().split_once("://").unwrap_or(("", written.trim()));
        let url = Url::parse(&format!("mail://{rest}")).map_err(|_| EXPECTED)?;
        let uses_starttls = match scheme {
            "" => matches!(url.port(), Some(25 | 143 | 587)),
            "tls" | "imaps" | "smtps" => false,
            "starttls" => true,
            _ => return Err(EXPECTED),
        };
        let host = url
            .host_str()
            .filter(|_| url.username().is_empty() && url.path().len() < 2)
            .ok_or(EXPECTED)?;
        Ok(Self {
            host: host.trim_matches(['[', ']']).to_lowercase(),
            port: url.port(),
            uses_starttls,
            written,
        })
    }
}

impl From<MailServer> for String {
    fn from(server: MailServer) -> Self {
        server.written
    }
}

pub fn check(config: &Config, source: &Document) -> Result<()> {
    let SearchConfig { provider, api_key, url } = &config.search;
    let needs_key = matches!(provider, SearchProvider::Brave | SearchProvider::Tavily);
    let mut rules = vec![
        (
            needs_key == api_key.is_some(),
            vec!["search", "api_key"],
            "brave and tavily need one, and no other provider takes one",
        ),
        (
            *provider != SearchProvider::Searxng || url.is_some(),
            vec!["search", "url"],
            "searxng needs the address of your instance",
        ),
    ];
    let is_name = |secret: &Option<String>| {
        secret.as_ref().is_none_or(|name| parse_name(name).as_ref().ok() == Some(name))
    };
    let mut names: Vec<_> =
        config.mail.keys().map(|name| ("mail", name, config.mail.len())).collect();
    for (section, accounts) in [("calendars", &config.calendars), ("contacts", &config.contacts)] {
        for (name, DavConfig { url, feed, user, password, secret, .. }) in accounts {
            let at = |key| vec![section, name, key];
            let address = url.as_ref().map(ServiceUrl::url).or(feed.as_ref().map(|feed| &feed.0));
            let is_local = |url: &Url| {
                is_plainly_private(url)
                    || url.domain().is_some_and(|name| {
                        !name.contains('.')
                            || name.ends_with(".internal")
                            || name.ends_with(".local")
                    })
            };
            names.push((section, name, accounts.len()));
            rules.extend([
                (
                    url.is_some() != feed.is_some() && (section == "calendars" || feed.is_none()),
                    at("url"),
                    "give `url`, or for a calendar `feed` instead",
                ),
                (
                    password.is_none() || (user.is_some() && secret.is_none()),
                    at("password"),
                    "goes with `user`, and without `secret`",
                ),
                (
                    user.is_none() || password.is_some() || secret.is_some(),
                    at("user"),
                    "needs `password` or `secret` beside it",
                ),
                (
                    is_name(secret),
                    at("secret"),
                    "expected the name of a stored secret, in capitals",
                ),
                (
                    password.is_none() && secret.is_none()
                        || address.is_none_or(|url| url.scheme() == "https" || is_local(url)),
                    at("url"),
                    "a login goes to a public server only over https",
                ),
            ]);
        }
    }
    for (name, account) in &config.mail {
        rules.extend([
            (
                account.address.parse::<lettre::Address>().is_ok(),
                vec!["mail", name, "address"],
                "expected an address such as me@example.com",
            ),
            (
                account.password.is_some() != account.secret.is_some(),
                vec!["mail", name, "password"],
                "give either `password` or `secret`",
            ),
            (
                is_name(&account.secret),
                vec!["mail", name, "secret"],
                "expected the name of a stored secret, in capitals",
            ),
        ]);
    }
    for (section, name, count) in names {
        let is_plain = (1..=40).contains(&name.len())
            && name.chars().all(|c| c.is_alphanumeric() || "-_".contains(c));
        rules.push((
            is_plain,
            vec![section, name],
            "an account's name is up to 40 letters, digits, - and _",
        ));
        rules.push((count <= MAX_ACCOUNTS, vec![section], "can name 20 accounts at most"));
    }
    rules
        .into_iter()
        .find(|(holds, ..)| !holds)
        .map_or(Ok(()), |(_, path, rule)| Err(source.error_at(&path, rule)))
}
