//! When a command runs and when it sleeps. It sleeps while it waits for the owner, and while
//! another call has its turn with the folders. Neither counts against its time, and what changes
//! in a folder meanwhile is not its doing.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep, timeout};

use crate::gate::Program;
use crate::lock;
use crate::sandbox::{Call, Ending, Pause};
use crate::store::RunId;
use crate::undo::{Turn, Undo, Withheld};

/// How long a call keeps the folders once another wants them.
const SLICE: Duration = Duration::from_secs(1);
/// A waiting program is woken after this time, and then ever less often, so that it can give up.
const FIRST_NAP: Duration = Duration::from_secs(1);
const BREATH: Duration = Duration::from_millis(200);

pub struct Pace {
    undo: Arc<Undo>,
    run: RunId,
    folders: Vec<String>,
    program: Arc<Program>,
    pause: Pause,
    turn: Arc<Mutex<Turn>>,
    /// Locked while a turn is being ended.
    withheld: Arc<tokio::sync::Mutex<Vec<Withheld>>>,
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
        let turn = Arc::new(Mutex::new(turn));
        // If the run is stopped, the turn ends only once nothing can write any longer.
        call.keep_until_gone(turn.clone());
        Self { undo, run, folders, program, pause: call.pause(), turn, withheld: <_>::default() }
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

    /// For when the command's processes are all dead.
    pub async fn finish(self) -> Result<Vec<Withheld>> {
        let _tools_done = self.program.awake.write().await;
        let last = self.take_turn().end().await?;
        let mut withheld = std::mem::take(&mut *self.withheld.lock().await);
        withheld.extend(last);
        // A path can have been taken back more than once, and its latest version counts.
        withheld.reverse();
        withheld.sort_by(|a, b| a.place().cmp(&b.place()));
        withheld.dedup_by(|a, b| a.place() == b.place());
        Ok(withheld)
    }

    async fn until_spent(&self, mut left: Duration) -> Result<()> {
        let (mut waits, mut nap) = (self.program.waits.subscribe(), FIRST_NAP);
        while !left.is_zero() {
            let began = Instant::now();
            let _ = timeout(left.min(SLICE), waits.wait_for(|waits| waits.open > 0)).await;
            left = left.saturating_sub(began.elapsed());
            lock(&self.turn).note_alive();
            let seen = *waits.borrow();
            if left.is_zero() || (seen.open == 0 && !lock(&self.turn).is_wanted()) {
                continue;
            }
            let mut has_slept_out = false;
            let rest = async {
                if seen.open > 0 {
                    self.program.is_asleep.send_replace(true);
                    has_slept_out =
                        timeout(nap, waits.wait_for(|now| now.over != seen.over)).await.is_err();
                    self.program.is_asleep.send_replace(false);
                }
            };
            self.asleep_during(rest).await?;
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
        let _asleep = self.program.awake.write().await;
        // Where Docker cannot pause a container, the command runs on and keeps its turn.
        if self.pause.start().await.is_err() {
            rest.await;
            let _ = self.pause.end().await;
            return Ok(());
        }
        let (turn, mut withheld) = (self.take_turn(), self.withheld.clone().lock_owned().await);
        // In a task of its own, since the command's report may be on its way already.
        tokio::spawn(async move { turn.end().await.map(|more| withheld.extend(more)) }).await??;
        rest.await;
        let turn = self.undo.resume(self.run, &self.folders).await?;
        *lock(&self.turn) = turn;
        self.pause.end().await
    }

    fn take_turn(&self) -> Turn {
        std::mem::replace(&mut lock(&self.turn), Turn::NONE)
    }
}
