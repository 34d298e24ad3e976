//! Brings waiting messages into a run: joins a burst, hears what is spoken, and saves what is attached.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use super::run::Run;
use crate::folders::SandboxPath;
use crate::model::Image;
use crate::protocol::{Attachment, Progress, Sound};
use crate::text;
use crate::tools::{self, Services};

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
            let (mut saved, mut notice) = (None, None);
            if let Some(file) = waiting.incoming.attachment.clone() {
                let name = text::file_name(&file.name);
                match self.fetch(&file).await {
                    Ok(Fetched::Words(words)) => {
                        let caption = &mut waiting.incoming.text;
                        *caption = format!("{words}\n{caption}").trim_end().into();
                    }
                    Ok(Fetched::File(file)) => {
                        if let Some(Err(why)) = &file.heard {
                            notice = Some(format!("I could not hear {name}: {why:#}"));
                        }
                        saved = Some(file);
                    }
                    Err(why) => notice = Some(format!("I could not get {name}: {why:#}")),
                }
                if saved.is_none() && notice.is_some() {
                    waiting.incoming.attachment = Some(Attachment { sound: None, ..file });
                }
            }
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
        let chats =
            self.agent.chats_of(self.conversation).context("this channel holds no files")?;
        self.store.show_progress(
            self.conversation,
            Progress::Step(format!("Getting {}", text::file_name(&file.name))),
        );
        let content = Bytes::from(chats.download(file).await?);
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
        let heard = voice.transcribe(content.clone(), &file.name).await;
        // Where a server is, and what it says of itself, is the owner's business.
        Some(heard.map_err(|why| match &self.state.guest {
            Some(_) => {
                tracing::warn!("a guest's recording was not heard: {why:#}");
                anyhow!("my log says why")
            }
            None => why,
        }))
    }
}
