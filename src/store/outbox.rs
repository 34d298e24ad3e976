//! Events from their making until a channel has delivered them.

use std::sync::Mutex;

use anyhow::Result;
use rusqlite::params;
use tokio::sync::mpsc;

use super::{Json, Store, Tx};
use crate::lock;
use crate::protocol::{Event, Progress, ReplyKind};

#[derive(Clone, Debug)]
pub struct Delivery {
    /// Its row in the outbox. Progress has none.
    pub id: Option<i64>,
    pub conversation: String,
    pub event: Event,
}

pub type Feed = mpsc::UnboundedReceiver<Delivery>;

#[derive(Default)]
pub(super) struct Listeners(Mutex<Vec<(String, mpsc::UnboundedSender<Delivery>)>>);

/// A scope is one conversation, or a family such as `telegram:42:` if it ends in a colon.
fn covers(scope: &str, conversation: &str) -> bool {
    conversation == scope || (scope.ends_with(':') && conversation.starts_with(scope))
}

impl Listeners {
    pub(super) fn tell(&self, delivery: Delivery) {
        let listeners = lock(&self.0);
        if let Some((_, feed)) =
            listeners.iter().find(|(scope, _)| covers(scope, &delivery.conversation))
        {
            // If the channel has gone, the event waits in the outbox for the next one.
            let _ = feed.send(delivery);
        }
    }
}

impl Store {
    /// Every undelivered event in `scope`, then each new one, and the conversations there that
    /// have unanswered messages. The feed of the scope's earlier listener ends.
    pub fn listen(&self, scope: &str) -> Result<(Feed, Vec<String>)> {
        self.tx(|tx| {
            let mut listeners = lock(&self.0.listeners.0);
            listeners.retain(|(taken, feed)| taken != scope && !feed.is_closed());
            let (sender, feed) = mpsc::unbounded_channel();
            let waiting =
                tx.all("SELECT id, conversation, event FROM outbox ORDER BY id", [], |row| {
                    let event = row.get::<_, Json<Event>>(2)?.0;
                    Ok(Delivery { id: row.get(0)?, conversation: row.get(1)?, event })
                })?;
            for delivery in
                waiting.into_iter().filter(|waiting| covers(scope, &waiting.conversation))
            {
                sender.send(delivery)?;
            }
            listeners.push((scope.into(), sender));
            let mut unanswered = tx.conversations_with_unanswered()?;
            unanswered.retain(|conversation| covers(scope, conversation));
            Ok((feed, unanswered))
        })
    }

    pub fn show_progress(&self, conversation: &str, progress: Progress) {
        let event = Event::Progress(progress);
        self.0.listeners.tell(Delivery { id: None, conversation: conversation.into(), event });
    }
}

impl Tx<'_> {
    pub fn enqueue(&self, conversation: &str, event: Event) -> Result<i64> {
        let sql = "INSERT INTO outbox (conversation, event) VALUES (?, ?)";
        let id = self.insert(sql, params![conversation, Json(&event)])?;
        self.enqueued.borrow_mut().push(Delivery {
            id: Some(id),
            conversation: conversation.into(),
            event,
        });
        Ok(id)
    }

    /// Steward's own words, which end no run.
    pub fn notify(&self, conversation: &str, text: impl Into<String>) -> Result<()> {
        self.enqueue(conversation, Event::reply(ReplyKind::Notice, text)).map(drop)
    }

    /// How many parts of a long event are delivered, and how many tries at it there have been with
    /// this one. `None` if it no longer needs delivering.
    pub fn begin_delivery(&self, id: i64) -> Result<Option<(u32, u32)>> {
        let sql = "UPDATE outbox SET tries = tries + 1 WHERE id = ? RETURNING parts_sent, tries";
        Ok(self.all(sql, [id], |row| row.try_into())?.pop())
    }

    pub fn note_part_sent(&self, id: i64) -> Result<()> {
        self.run("UPDATE outbox SET parts_sent = parts_sent + 1 WHERE id = ?", [id]).map(drop)
    }

    /// Takes the events of a conversation that no channel serves, oldest first.
    pub fn take_events(&self, conversation: &str) -> Result<Vec<Event>> {
        let sql = "SELECT event FROM outbox WHERE conversation = ? ORDER BY id";
        let events = self.all(sql, [conversation], |row| Ok(row.get::<_, Json<Event>>(0)?.0))?;
        self.run("DELETE FROM outbox WHERE conversation = ?", [conversation])?;
        Ok(events)
    }

    pub fn api_chats_with_events(&self) -> Result<Vec<String>> {
        let sql = "SELECT DISTINCT conversation FROM outbox WHERE conversation GLOB ? || '*'";
        self.all(sql, [crate::protocol::OF_API], super::first)
    }

    pub fn remove_from_outbox(&self, id: i64) -> Result<()> {
        self.run("DELETE FROM outbox WHERE id = ?", [id]).map(drop)
    }
}
