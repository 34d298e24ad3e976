//! Brings waiting messages into a run: joins a burst, and saves what is attached.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::{Instant, timeout_at};

use super::run::Run;
use crate::folders::SandboxPath;
use crate::model::Image;
use crate::protocol::{Attachment, Progress};
use crate::text;
use crate::tools::Services;

/// For the next part of an album, of a long text, or of several forwards.
const JOIN_WAIT: Duration = Duration::from_millis(800);

pub struct Saved {
    /// `None` in read-only mode, where only an image gets through.
    pub path: Option<SandboxPath>,
    pub bytes: usize,
    /// For an image: its copy for the model, or why it has none.
    pub image: Option<Result<Image>>,
}

impl Run<'_> {
    /// Returns whether there were any.
    pub async fn take_new_messages(&mut self) -> Result<bool> {
        let (mut news, mut join_until, mut took_any) = (self.agent.news.subscribe(), None, false);
        loop {
            let Some(waiting) = self.store.tx(|tx| tx.next_new_message(self.conversation))? else {
                match join_until {
                    Some(until) if timeout_at(until, news.changed()).await.is_ok() => continue,
                    _ => return Ok(took_any),
                }
            };
            join_until = waiting.incoming.more_may_follow.then(|| Instant::now() + JOIN_WAIT);
            let saved = match &waiting.incoming.attachment {
                Some(file) => Some(
                    self.save(file).await.map_err(|error| (text::file_name(&file.name), error)),
                ),
                None => None,
            };
            let recalled = self.recalled_for(&waiting.incoming.text).await;
            let (store, zone) = (self.store, self.agent.timezone);
            store.tx(|tx| {
                if let Some(Err((name, why))) = &saved {
                    let notice = format!("I could not get {name}: {why:#}");
                    tx.notify(self.conversation, notice)?;
                }
                self.transcript.take(tx, &waiting, saved.and_then(Result::ok), &recalled, zone)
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
    async fn save(&self, file: &Attachment) -> Result<Saved> {
        let chats =
            self.agent.chats_of(self.conversation).context("this channel holds no files")?;
        self.store.show_progress(
            self.conversation,
            Progress::Step(format!("Getting {}", text::file_name(&file.name))),
        );
        let content = chats.download(file).await?;
        let (path, services) =
            (SandboxPath::received(file.id.as_bytes(), &file.name)?, self.services.clone());
        tokio::task::spawn_blocking(move || {
            let Services { folders, home, gate, .. } = &*services;
            let path = (!gate.policy.current().chat.read_only).then_some(path);
            path.iter().try_for_each(|path| folders.write(path, &content))?;
            let image =
                Image::media_type_of(&content).map(|_| Image::keep(&content, &home.images()));
            ensure!(
                path.is_some() || matches!(image, Some(Ok(_))),
                "read-only mode is on, so I save no files"
            );
            Ok(Saved { path, bytes: content.len(), image })
        })
        .await?
    }
}
