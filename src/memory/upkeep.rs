//! Follows the files in the background: for the index, the history and the remote.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use super::Memory;
use super::history::TRACKED;
use crate::search::stamps_in;

pub const LEAST_PAUSE: Duration = Duration::from_secs(2);
/// Each pause is this many times as long as the look before it, which bounds the idle load.
const PAUSE_PER_COST: u32 = 1000;
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
const SYNC_EVERY: Duration = Duration::from_mins(5);
const RETRY_AFTER: Duration = Duration::from_secs(30);

fn pause_after(cost: Duration) -> Duration {
    (cost * PAUSE_PER_COST).clamp(LEAST_PAUSE, LONGEST_PAUSE)
}

impl Memory {
    /// Runs until it is dropped.
    pub async fn keep_up(self: Arc<Self>, is_read_only: impl Fn() -> bool) -> Result<()> {
        let changed = Notify::new();
        self.search.watch();
        // The start is not to wait for any of this.
        sleep(Duration::from_millis(500)).await;
        let sync = async {
            loop {
                if !is_read_only() {
                    self.note_fault("remote", self.sync().await);
                }
                let _ = timeout(
                    if self.faults().is_empty() { SYNC_EVERY } else { RETRY_AFTER },
                    changed.notified(),
                )
                .await;
            }
        };
        tokio::join!(self.follow_for_search(), self.follow_for_history(&changed), sync).0
    }

    async fn follow_for_search(self: &Arc<Self>) -> Result<()> {
        let mut embedded_at: Option<Instant> = None;
        loop {
            self.note_fault("index", self.blocking(Self::catch_up).await);
            if embedded_at.is_none_or(|at| at.elapsed() > RETRY_AFTER)
                || !crate::lock(&self.faults).contains_key("embedding")
            {
                self.embed_what_is_new().await;
                embedded_at = Some(Instant::now());
            }
            let pause = pause_after(self.search.last_scan().unwrap_or_default().1);
            let _ = timeout(pause, self.in_use.notified()).await;
        }
    }

    async fn follow_for_history(self: &Arc<Self>, changed: &Notify) {
        let (mut committed, mut pause) = (None, Duration::ZERO);
        loop {
            let began = Instant::now();
            let stamps = self
                .blocking(|memory| Ok(stamps_in(TRACKED.iter().map(|name| memory.home.join(name)))))
                .await
                .ok();
            pause = pause_after(began.elapsed()).min(LEAST_PAUSE.max(2 * pause));
            if stamps != committed {
                let _ = self.history().await;
                changed.notify_one();
                committed = stamps;
            }
            sleep(pause).await;
        }
    }
}
