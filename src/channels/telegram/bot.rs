//! The bot, and who is who in each of its chats.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Result, bail};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use teloxide::net::Download;
use teloxide::payloads::{GetFile, GetMe};
use teloxide::types::{ChatId, FileId, MessageId, ThreadId};
use tokio::sync::OnceCell;
use tokio::time::{sleep, timeout};

use super::api::{self, Fault, REQUEST_TIMEOUT, UPLOAD_TIMEOUT};
use super::owners::Owners;
use crate::config::{Member, Secret, Short, TelegramConfig};
use crate::net;
use crate::protocol::{Attachment, Chats, Guest};
use crate::store::Store;

const MAX_DOWNLOAD_BYTES: usize = 20 << 20;
const TOO_BIG: &str = "Telegram lets a bot fetch 20 MB at most. A file in a mapped folder works.";

pub struct Bot {
    pub(super) api: teloxide::Bot,
    pub(super) id: u64,
    /// The start of this bot's conversation ids. Another bot has other conversations.
    pub(super) scope: String,
    pub(super) owners: Owners,
    members: HashMap<u64, Member>,
    enabled_groups: Vec<i64>,
    username: OnceCell<String>,
}

/// Where a conversation is. A private chat has the id of its user, and a group a negative one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Address {
    pub chat: ChatId,
    pub topic: Option<ThreadId>,
}

impl Address {
    pub fn is_group(self) -> bool {
        self.chat.0 < 0
    }
}

impl Bot {
    pub fn new(token: &Secret, config: &TelegramConfig, store: &Store) -> Result<Self> {
        let settings = teloxide::net::default_reqwest_settings().timeout(UPLOAD_TIMEOUT);
        let client = settings.use_preconfigured_tls(net::tls()?).build()?;
        let id = token.expose().split(':').next().unwrap_or_default();
        Ok(Self {
            api: teloxide::Bot::with_client(token.expose(), client)
                .set_api_url(config.api_url.url().clone()),
            id: id.parse()?,
            scope: format!("telegram:{id}:"),
            owners: Owners::load(&config.owners, store)?,
            members: config
                .members
                .iter()
                .map(|Short(member)| (member.id, member.clone()))
                .collect(),
            enabled_groups: config.groups.clone(),
            username: OnceCell::new(),
        })
    }

    /// Asks Telegram, and so proves the token.
    pub async fn name(&self) -> Result<String> {
        let me = api::call(&self.api, GetMe::new(), Duration::from_secs(10)).await?;
        Ok(me["username"].as_str().unwrap_or_default().to_owned())
    }

    /// Once Telegram has said it.
    pub fn known_name(&self) -> Option<&str> {
        self.username.get().map(String::as_str)
    }

    /// While it has no owner.
    pub fn pairing_link(&self) -> Option<String> {
        Some(format!("https://t.me/{}?start={}", self.known_name()?, self.owners.pairing_code()?))
    }

    pub(super) async fn username(&self) -> Result<&str, Fault> {
        let ask = || async {
            let me = api::call(&self.api, GetMe::new(), REQUEST_TIMEOUT).await?;
            Ok(me["username"].as_str().unwrap_or_default().to_owned())
        };
        self.username.get_or_try_init(ask).await.map(String::as_str)
    }

    pub(super) fn conversation_at(&self, Address { chat, topic }: Address) -> String {
        let topic = topic.map(|ThreadId(MessageId(id))| format!("/{id}"));
        format!("{}{}{}", self.scope, chat.0, topic.unwrap_or_default())
    }

    pub(super) fn address_of(&self, conversation: &str) -> Option<Address> {
        let mut numbers = conversation.strip_prefix(&self.scope)?.split('/');
        let chat = ChatId(numbers.next()?.parse().ok()?);
        Some(Address {
            chat,
            topic: numbers.next().and_then(|id| id.parse().ok()).map(|id| ThreadId(MessageId(id))),
        })
    }

    /// A member needs an owner to put their questions to.
    pub(super) fn listens_to(&self, user: u64) -> bool {
        self.owners.include(user)
            || (self.members.contains_key(&user) && self.owners.first().is_some())
    }

    pub(super) fn is_enabled(&self, group: ChatId) -> bool {
        self.enabled_groups.contains(&group.0)
    }

    async fn fetch(&self, file: &Attachment) -> Result<Vec<u8>, Fault> {
        let found =
            api::call(&self.api, GetFile::new(FileId(file.id.clone())), REQUEST_TIMEOUT).await?;
        let (mut content, path) = (Vec::new(), found["file_path"].as_str().unwrap_or_default());
        let mut chunks = self.api.download_file_stream(path);
        let silent = |_| Fault::Passing("the download stalled".into());
        while let Some(chunk) = timeout(REQUEST_TIMEOUT, chunks.next()).await.map_err(silent)? {
            // The URL holds the token.
            let chunk = chunk.map_err(|error| Fault::Passing(net::cause(&error.without_url())))?;
            content.extend_from_slice(&chunk);
            if content.len() > MAX_DOWNLOAD_BYTES {
                return Err(Fault::Rejected("file is too big".into()));
            }
        }
        Ok(content)
    }

    async fn insist_on(&self, file: &Attachment) -> Result<Vec<u8>> {
        let mut failures = 0;
        loop {
            let fault = match api::unless_hopeless(&self.api, failures, self.fetch(file)).await {
                Ok(content) => return Ok(content),
                Err(Fault::Rejected(why)) if why.contains("too big") => bail!(TOO_BIG),
                Err(Fault::Rejected(why)) => bail!(why),
                Err(fault) => fault,
            };
            sleep(fault.pause(failures)).await;
            failures += 1;
        }
    }
}

impl Chats for Bot {
    fn serves(&self, conversation: &str) -> bool {
        conversation.starts_with(&self.scope)
    }

    /// Someone who is no longer listed is a guest with nothing granted.
    fn guest_in(&self, conversation: &str) -> Option<Guest> {
        let id = self.address_of(conversation).map_or(0, |address| address.chat.0);
        let Ok(user) = u64::try_from(id) else {
            // Only owners are heard in a group, so its questions stay there.
            let guest = Guest { id, approver: conversation.into(), ..<_>::default() };
            return (!self.is_enabled(ChatId(id))).then_some(guest);
        };
        let Member { name, folders, memory, .. } =
            self.members.get(&user).cloned().unwrap_or_default();
        (!self.owners.include(user)).then(|| Guest {
            id,
            name: Some(name.unwrap_or_else(|| format!("member {id}"))),
            folders,
            sees_memory: memory,
            approver: self.owners_chat().unwrap_or_else(|| format!("{}0", self.scope)),
        })
    }

    fn is_group(&self, conversation: &str) -> bool {
        self.address_of(conversation).is_some_and(Address::is_group)
    }

    fn owners_chat(&self) -> Option<String> {
        self.owners.first().map(|owner| format!("{}{owner}", self.scope))
    }

    fn download<'a>(&'a self, file: &'a Attachment) -> BoxFuture<'a, Result<Vec<u8>>> {
        self.insist_on(file).boxed()
    }
}
