//! Brings waiting messages into a run: joins a burst, hears what is spoken, and saves what is attached.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::run::Run;
use crate::folders::SandboxPath;
use crate::gate::{ActionKind, Decision, Target};
use crate::model::Image;
use crate::protocol::{Attachment, Incoming, Progress, Sound};
use crate::text;
use crate::tools::{self, Services};
use crate::voice::TRANSCRIBE;

/// For the next part of an album, of a long text, or of several forwards.
const JOIN_WAIT: Duration = Duration::from_millis(800);

pub struct Saved {
    /// `None` in read-only mode, where only an image gets through.
    pub path: Option<SandboxPath>,
    pub bytes: usize,
    /// For an image: its copy for the model, or why it has none.
    pub image: Option<Result<Image>>,
    /// For a recording: its first words with a note on the rest, or why it has none.
    pub heard: Option<Result<(String, Option<String>)>>,
}

enum Fetched {
    /// The sender's own, from a voice message, which is then not kept.
    Words(String),
    File(Saved),
}

impl Run<'_> {
    /// Returns whether there were any.
    pub async fn take_new_messages(&mut self) -> Result<bool> {
        let (mut news, mut join_until, mut took_any) = (self.agent.news.subscribe(), None, false);
        loop {
            let Some(mut waiting) = self.store.tx(|tx| tx.next_new_message(self.conversation))?
            else {
                match join_until {
                    Some(until) if timeout_at(until, news.changed()).await.is_ok() => continue,
                    _ => return Ok(took_any),
                }
            };
            join_until = waiting.incoming.more_may_follow.then(|| Instant::now() + JOIN_WAIT);
            let (saved, notice) = self.unpack(&mut waiting.incoming).await;
            let recalled = self.recalled_for(&waiting.incoming.text).await;
            let (store, zone) = (self.store, self.agent.timezone);
            store.tx(|tx| {
                notice.map(|notice| tx.notify(self.conversation, notice)).transpose()?;
                self.transcript.take(tx, &waiting, saved, &recalled, zone)
            })?;
            took_any = true;
        }
    }

    /// Returns if a forward or an album comes so soon that the message before was its comment.
    pub async fn until_comment_is_followed(&self) {
        let (mut news, until) = (self.agent.news.subscribe(), Instant::now() + JOIN_WAIT);
        loop {
            let next = self.store.tx(|tx| tx.next_new_message(self.conversation));
            if next.is_ok_and(|next| next.is_some_and(|next| next.incoming.more_may_follow)) {
                return;
            }
            if timeout_at(until, news.changed()).await.is_err() {
                return std::future::pending().await;
            }
        }
    }

    /// After a crash it is saved again, under the same name.
    async fn fetch(&self, file: &Attachment) -> Result<Fetched> {
        self.store.show_progress(
            self.conversation,
            Progress::Step(format!("Getting {}", text::file_name(&file.name))),
        );
        let content = Bytes::from(match self.agent.chats_of(self.conversation) {
            Some(chats) => chats.download(file).await?,
            None => tokio::fs::read(self.services.home.chat_file(&file.id)?)
                .await
                .context("it is no longer there")?,
        });
        let heard = match self.hear(file, &content).await {
            Some(Ok(words)) if file.sound == Some(Sound::OwnVoice) => {
                return Ok(Fetched::Words(words));
            }
            heard => heard,
        };
        let heard = heard.map(|words| Ok(tools::transcript(&words?, &self.services.folders)));
        let (path, services) =
            (SandboxPath::received(file.id.as_bytes(), &file.name)?, self.services.clone());
        tokio::task::spawn_blocking(move || {
            let Services { folders, home, gate, .. } = &*services;
            let path = (!gate.policy.current().chat.read_only).then_some(path);
            path.iter().try_for_each(|path| folders.write(path, &content))?;
            let image =
                Image::media_type_of(&content).map(|_| Image::keep(&content, &home.images()));
            ensure!(
                path.is_some() || matches!(image, Some(Ok(_))) || heard.is_some(),
                "read-only mode is on, so I save no files"
            );
            Ok(Fetched::File(Saved { path, bytes: content.len(), image, heard }))
        })
        .await?
    }

    /// `None` if there is no call to listen to it.
    async fn hear(&self, file: &Attachment, content: &Bytes) -> Option<Result<String>> {
        let voice = &self.services.voice;
        file.sound.filter(|sound| voice.can_listen() || *sound == Sound::OwnVoice)?;
        self.store.show_progress(self.conversation, Progress::Step("Listening".into()));
        if self.is_denied(TRANSCRIBE) {
            return Some(Err(anyhow!("the policy denies {}", TRANSCRIBE.name)));
        }
        Some(voice.transcribe(content.clone(), &file.name).await)
    }

    /// Hearing a message and saying its answer ask nobody, but keep to a denial.
    pub fn is_denied(&self, kind: ActionKind) -> bool {
        self.services
            .gate
            .policy
            .current()
            .decide(kind.name, kind.tier, &Target::None, &[])
            .decision
            == Decision::Deny
    }

    /// Takes the words of a voice message into its text. Returns the file that came with it, and what the owner is to be told.
    async fn unpack(&self, incoming: &mut Incoming) -> (Option<Saved>, Option<String>) {
        for file in incoming
            .attachment
            .clone()
            .into_iter()
            .chain(incoming.file_replied_to.as_deref().cloned())
        {
            let name = text::file_name(&file.name);
            match self.fetch(&file).await {
                Ok(Fetched::Words(words)) => {
                    incoming.text = format!("{words}\n{}", incoming.text).trim_end().into()
                }
                Ok(Fetched::File(saved)) => {
                    let why = saved.heard.as_ref().and_then(|heard| heard.as_ref().err());
                    let notice = why.map(|why| format!("I could not hear {name}: {why:#}"));
                    return (Some(saved), notice);
                }
                Err(why) => {
                    incoming.attachment = Some(Attachment { sound: None, ..file });
                    return (None, Some(format!("I could not get {name}: {why:#}")));
                }
            }
        }
        (None, None)
    }
}
