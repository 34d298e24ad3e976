//! When each chat may next be written to, within Telegram's rate limits.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use teloxide::types::ChatId;
use tokio::time::Instant;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
/// As many as the largest limit counts.
const REMEMBERED: usize = 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    /// A short burst of these is allowed in a private chat.
    Message,
    /// One of the many parts of a long answer.
    LaterPart,
    /// Progress, which leaves room for the answer.
    Spare,
}

#[derive(Default)]
pub struct Pace {
    chats: HashMap<ChatId, Chat>,
    all: Sends,
}

#[derive(Default)]
struct Chat {
    /// A 429 holds for every request to the chat, in all its topics.
    quiet_until: Option<Instant>,
    sends: Sends,
}

/// Newest first.
#[derive(Default)]
struct Sends(VecDeque<Instant>);

impl Sends {
    fn add(&mut self, now: Instant) {
        self.0.push_front(now);
        self.0.truncate(REMEMBERED);
    }

    /// When one more keeps to `most` within `time`.
    fn free_at(&self, (most, time): (usize, Duration)) -> Option<Instant> {
        self.0.get(most - 1).map(|earlier| *earlier + time)
    }
}

impl Pace {
    /// `None` if that is now.
    pub fn free_at(&self, id: ChatId, urgency: Urgency) -> Option<Instant> {
        let limits: &[_] = match (id.0 < 0, urgency) {
            (false, Urgency::Message) => &[],
            (false, _) => &[(1, SECOND)],
            (true, Urgency::Message) => &[(20, MINUTE)],
            (true, Urgency::LaterPart) => &[(20, MINUTE), (1, SECOND)],
            (true, Urgency::Spare) => &[(12, MINUTE), (1, 3 * SECOND)],
        };
        let overall = self.all.free_at((20, SECOND)).filter(|_| urgency != Urgency::Message);
        let of_chat = self.chats.get(&id).into_iter().flat_map(|chat| {
            limits.iter().filter_map(|limit| chat.sends.free_at(*limit)).chain(chat.quiet_until)
        });
        of_chat.chain(overall).max().filter(|at| *at > Instant::now())
    }

    pub fn note_send(&mut self, id: ChatId) {
        let now = Instant::now();
        self.all.add(now);
        self.chats.entry(id).or_default().sends.add(now);
    }

    pub fn keep_quiet(&mut self, id: ChatId, pause: Duration) {
        let until = &mut self.chats.entry(id).or_default().quiet_until;
        *until = (*until).max(Some(Instant::now() + pause));
    }
}
