//! One run's sole use of the checkpointed folders, so that whatever changes meanwhile is its doing.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use super::restore::restore;
use super::scan::{Purpose, Scan};
use super::{Undo, autorun};
use crate::store::{Change, RunId};

const MARKER_KEY: &str = "undo.turn";
/// A sandbox outlives the last sign of life of its core by less than this.
const AFTERLIFE_SECONDS: i64 = 5;
const TIME_TO_DIE: Duration = Duration::from_millis(500);

/// On disk while a turn lasts, so that a crash does not make the run's changes the owner's.
#[derive(Serialize, Deserialize)]
pub struct Marker {
    pub run: RunId,
    pub roots: Vec<String>,
    /// It only applies what the owner has approved, so nothing is taken back.
    pub is_approved: bool,
    pub alive_at: i64,
}

/// A change that was taken back, because the host would have run it.
pub struct Withheld {
    pub root: String,
    pub change: Change,
}

impl Withheld {
    pub fn place(&self) -> (&str, &std::ffi::OsStr) {
        (&self.root, self.change.path.as_os_str())
    }
}

/// Dropping it ends it in the background.
pub struct Turn(Option<Held>);

struct Held {
    undo: Arc<Undo>,
    marker: Marker,
    _lock: OwnedMutexGuard<()>,
}

impl Turn {
    pub const NONE: Self = Self(None);

    /// The checkpoints of the marker's folders must be up to date.
    pub(super) fn open(undo: Arc<Undo>, marker: Marker, lock: OwnedMutexGuard<()>) -> Result<Self> {
        marker.save(&undo)?;
        undo.holder.send_replace(Some(marker.run));
        Ok(Self(Some(Held { undo, marker, _lock: lock })))
    }

    pub fn is_wanted(&self) -> bool {
        self.0.as_ref().is_some_and(|held| held.undo.is_wanted())
    }

    /// To be called about once a second.
    pub fn note_alive(&mut self) {
        if let Some(Held { undo, marker, .. }) = &mut self.0 {
            marker.alive_at = chrono::Utc::now().timestamp();
            let _ = marker.save(undo);
        }
    }

    /// Nothing of the run's may be writing any longer.
    pub async fn end(mut self) -> Result<Vec<Withheld>> {
        let Some(held) = self.0.take() else { return Ok(Vec::new()) };
        tokio::task::spawn_blocking(move || held.end()).await?
    }

    pub(super) fn end_here(mut self) -> Result<Vec<Withheld>> {
        self.0.take().map_or(Ok(Vec::new()), Held::end)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let (Some(held), Ok(runtime)) = (self.0.take(), tokio::runtime::Handle::try_current()) {
            runtime.spawn_blocking(move || {
                held.end().inspect_err(|error| tracing::error!("undo: {error:#}"))
            });
        }
    }
}

impl Held {
    fn end(self) -> Result<Vec<Withheld>> {
        self.marker.close(&self.undo, i64::MAX)
    }
}

impl Marker {
    pub fn find(undo: &Undo) -> Result<Option<Self>> {
        let stored = undo.store.tx(|tx| tx.meta(MARKER_KEY))?;
        Ok(stored.map(|json| serde_json::from_str(&json)).transpose()?)
    }

    /// Ends a turn that a crash or a full disk left open.
    pub fn recover(undo: &Undo) -> Result<()> {
        let Some(marker) = Self::find(undo)? else { return Ok(()) };
        let until = marker.alive_at + AFTERLIFE_SECONDS;
        if chrono::Utc::now().timestamp() <= until {
            std::thread::sleep(TIME_TO_DIE);
        }
        marker.close(undo, until).map(drop)
    }

    fn save(&self, undo: &Undo) -> Result<()> {
        undo.store.tx(|tx| tx.set_meta(MARKER_KEY, &serde_json::to_string(self)?))
    }

    fn close(&self, undo: &Undo, until: i64) -> Result<Vec<Withheld>> {
        let close = || {
            let mut withheld = Vec::new();
            // A folder that has gone from its place was not emptied by the run.
            for root in self.roots.iter().filter(|root| undo.root_at(root).is_some()) {
                withheld.extend(self.close_folder(undo, root, until)?);
            }
            undo.store.tx(|tx| tx.remove_meta(MARKER_KEY))?;
            Ok(withheld)
        };
        let closed = close();
        undo.holder.send_replace(None);
        closed
    }

    fn close_folder(&self, undo: &Undo, root: &str, until: i64) -> Result<Vec<Withheld>> {
        let run = self.run;
        let suspects = Scan::run(undo, root, Purpose::Attribute { run, until })?;
        let changes =
            if self.is_approved { Vec::new() } else { autorun::select(undo, root, &suspects)? };
        if !changes.is_empty() {
            for (path, why) in restore(undo, root, &changes)? {
                tracing::error!("{} in {root} could not be taken back: {why}", path.display());
            }
            Scan::run(undo, root, Purpose::Attribute { run, until: i64::MAX })?;
        }
        Ok(changes.into_iter().map(|change| Withheld { root: root.into(), change }).collect())
    }
}
