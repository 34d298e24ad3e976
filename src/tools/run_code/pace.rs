//! When a command runs and when it sleeps. It sleeps while it waits for the owner, and while
//! another call has its turn with the folders. Neither counts against its time, and what changes
//! in a folder meanwhile is not its doing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout};

use crate::gate::Program;
use crate::sandbox::{Call, Ending, Pause};
use crate::store::RunId;
use crate::tools::SharedTurn;
use crate::undo::{Turn, Undo};

/// How long a call keeps the folders once another wants them.
const SLICE: Duration = Duration::from_secs(1);
/// A waiting program is woken after this time, and then ever less often, so that it can give up.
const FIRST_NAP: Duration = Duration::from_secs(1);
const BREATH: Duration = Duration::from_millis(200);

pub struct Pace {
    undo: Arc<Undo>,
    run: RunId,
    folders: Vec<String>,
    began_at: i64,
    pub program: Arc<Program>,
    pub turn: SharedTurn,
    pause: Pause,
    /// From before it is paused until it runs again.
    is_resting: AtomicBool,
}

impl Pace {
    pub fn new(
        undo: Arc<Undo>,
        run: RunId,
        folders: Vec<String>,
        turn: Turn,
        program: Arc<Program>,
        call: &mut Call,
    ) -> Self {
        let turn = SharedTurn::new(Some(turn).into());
        // If the run is stopped, the turn ends only once nothing can write any longer.
        call.keep_until_gone(turn.clone());
        let began_at = chrono::Utc::now().timestamp();
        Self {
            undo,
            run,
            folders,
            began_at,
            program,
            turn,
            pause: call.pause(),
            is_resting: false.into(),
        }
    }

    /// Returns when the command must be stopped.
    pub async fn allow(&self, time: Duration) -> Ending {
        self.until_spent(time).await.map_or_else(
            |error| {
                tracing::error!("a command could not be resumed: {error:#}");
                Ending::Lost
            },
            |()| Ending::OutOfTime,
        )
    }

    /// For a server, which must not write to a folder between its calls. Returns whether it can be kept.
    pub async fn put_away(&self) -> bool {
        !self.is_resting.load(Ordering::Relaxed)
            && (self.folders.is_empty() || self.pause.start().await.is_ok())
    }

    /// For a server that was put away.
    pub async fn bring_back(&self) -> Result<()> {
        if self.folders.is_empty() { Ok(()) } else { self.pause.end().await }
    }

    /// For when the command's processes are all dead or paused.
    pub async fn finish(self) -> Result<()> {
        self.turn.write().await.take().unwrap_or(Turn::NONE).end().await?;
        // If the command's report came just as it was paused, that turn may still be ending.
        self.undo.settled(self.run).await;
        Ok(())
    }

    async fn until_spent(&self, mut left: Duration) -> Result<()> {
        let (mut waits, mut nap) = (self.program.waits.subscribe(), FIRST_NAP);
        while !left.is_zero() {
            let began = Instant::now();
            let _ = timeout(left.min(SLICE), waits.wait_for(|waits| waits.open > 0)).await;
            left = left.saturating_sub(began.elapsed());
            let is_wanted = self.turn.read().await.as_ref().is_some_and(|turn| {
                turn.note_alive();
                turn.is_wanted()
            });
            let seen = *waits.borrow();
            if left.is_zero() || (seen.open == 0 && !is_wanted) {
                continue;
            }
            let mut has_slept_out = false;
            let rest = async {
                if seen.open > 0 {
                    self.program.is_asleep.send_replace(true);
                    has_slept_out =
                        timeout(nap, waits.wait_for(|now| now.over != seen.over)).await.is_err();
                }
            };
            self.is_resting.store(true, Ordering::Relaxed);
            self.asleep_during(rest).await?;
            self.is_resting.store(false, Ordering::Relaxed);
            self.program.is_asleep.send_replace(false);
            sleep(BREATH).await;
            (nap, left) = if has_slept_out {
                (nap * 2, left)
            } else {
                (FIRST_NAP, left.saturating_sub(BREATH))
            };
        }
        Ok(())
    }

    async fn asleep_during(&self, rest: impl Future<Output = ()>) -> Result<()> {
        let mut turn = self.turn.write().await;
        // Where Docker cannot pause a container, the command runs on and keeps its turn.
        if self.pause.start().await.is_err() {
            rest.await;
            let _ = self.pause.end().await;
            return Ok(());
        }
        turn.take().unwrap_or(Turn::NONE).end().await?;
        rest.await;
        *turn = Some(self.undo.resume(self.run, &self.folders, self.began_at).await?);
        self.pause.end().await
    }
}
