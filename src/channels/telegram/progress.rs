//! "Typing", and then one silent message that says what a slow run is doing.

use std::time::Duration;

use teloxide::payloads::{DeleteMessage, SendChatAction};
use teloxide::prelude::*;
use teloxide::types::{ChatAction, MessageId};
use tokio::time::Instant;

use super::line::{Line, message_id};
use crate::protocol::Progress;
use crate::store::Store;

const TYPING_AFTER: Duration = Duration::from_millis(300);
const INTERVAL: Duration = Duration::from_secs(3);

pub struct ProgressNote {
    store: Store,
    /// The message's id is stored under this key, so that a crash does not leave it in the chat.
    key: String,
    message: Option<MessageId>,
    activity: Option<Activity>,
}

struct Activity {
    since: Instant,
    next_update: Instant,
    step: String,
    shown: String,
}

impl ProgressNote {
    pub fn new(store: Store, conversation: &str) -> Self {
        let key = format!("{conversation}.progress");
        let stored = store.tx(|tx| tx.meta(&key)).ok().flatten();
        Self {
            store,
            key,
            message: stored.and_then(|id| id.parse().ok()).map(MessageId),
            activity: None,
        }
    }

    pub fn hear(&mut self, progress: &Progress) {
        let activity = self.activity.get_or_insert_with(|| {
            let since = Instant::now();
            Activity {
                since,
                next_update: since + TYPING_AFTER,
                step: String::new(),
                shown: String::new(),
            }
        });
        if let Progress::Step(step) = progress {
            activity.step.clone_from(step);
        }
    }

    pub fn next_update(&self) -> Option<Instant> {
        self.activity.as_ref().map(|activity| activity.next_update)
    }

    pub async fn update(&mut self, line: &mut Line) {
        let Some(activity) = &mut self.activity else { return };
        let text = format!("Working…\n{}", activity.step).trim_end().to_owned();
        let is_slow = activity.since.elapsed() >= INTERVAL;
        if !is_slow || text == activity.shown {
            line.try_once(SendChatAction::new(line.chat, ChatAction::Typing)).await;
        } else {
            if let Some(id) = self.message {
                line.try_once(line.edit(id, &text)).await;
            } else if let Some(sent) =
                line.try_once(line.message(&text).disable_notification(true)).await
            {
                let id = self.message.insert(message_id(&sent));
                let _ = self.store.tx(|tx| tx.set_meta(&self.key, &id.0.to_string()));
            }
            activity.shown = text;
        }
        activity.next_update = if is_slow { Instant::now() } else { activity.since } + INTERVAL;
    }

    /// The answer is a new message and not an edit of this one, because an edit rings no phone.
    pub async fn remove(&mut self, line: &mut Line) {
        self.activity = None;
        let Some(id) = self.message.take() else { return };
        let _ = line.send(DeleteMessage::new(line.chat, id)).await;
        super::stored(|| self.store.tx(|tx| tx.remove_meta(&self.key))).await;
    }
}
