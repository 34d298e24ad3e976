//! One run's sole use of the checkpointed folders, so that whatever changes meanwhile is its doing.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::OwnedMutexGuard;

use super::attribution::Stint;
use super::dir::{Opened, TO_WRITE};
use super::restore::restore;
use super::scan::{Purpose, Scan};
use super::{Undo, autorun};
use crate::store::{self, List, RunId};
use crate::text::temporary_name;

const MARKER_KEY: &str = "undo.turn";
/// A sandbox outlives the last sign of life of its core by less than this.
const AFTERLIFE_SECONDS: i64 = 5;
const TIME_TO_DIE: Duration = Duration::from_millis(500);

/// On disk while a turn lasts, so that a crash does not make the run's changes the owner's.
#[derive(Clone, Serialize, Deserialize)]
pub struct Marker {
    pub run: RunId,
    pub roots: Vec<String>,
    /// It only applies what the owner has approved, so nothing is taken back.
    pub is_approved: bool,
    pub began_at: i64,
    /// The call has had a turn before, and was paused.
    pub is_resumed: bool,
    pub alive_at: i64,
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
    pub fn note_alive(&self) {
        self.0.iter().for_each(Held::note_alive);
    }

    /// Nothing of the run's may be writing any longer.
    pub async fn end(mut self) -> Result<()> {
        let Some(held) = self.0.take() else { return Ok(()) };
        let undo = held.undo.clone();
        let mut ended = tokio::task::spawn_blocking(move || held.end()).await?;
        // The marker is still there, and whoever has the folders next ends the turn.
        while let Some(error) = ended.as_ref().err().filter(|error| store::is_passing(error)) {
            store::wait_for_room(error).await;
            ended = undo.flush().await;
        }
        ended
    }

    /// Ends the turn after `work`, which Steward itself does on this thread.
    pub(super) fn spend_on<T>(mut self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let (working, done) = mpsc::channel::<()>();
        let result = std::thread::scope(|scope| {
            let turn = &self;
            scope.spawn(move || {
                while done.recv_timeout(Duration::from_secs(1))
                    == Err(mpsc::RecvTimeoutError::Timeout)
                {
                    turn.note_alive();
                }
            });
            (work(), working).0
        });
        self.0.take().map_or(Ok(()), Held::end).and(result)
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
    /// In a file's time, which can be set on a full disk too.
    fn note_alive(&self) {
        let _ = File::open(&self.undo.pulse).and_then(|file| file.set_modified(SystemTime::now()));
    }

    fn end(self) -> Result<()> {
        self.note_alive();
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
        let pulse = undo.pulse.metadata().map_or(0, |file| file.mtime());
        let until = marker.alive_at.max(pulse) + AFTERLIFE_SECONDS;
        if chrono::Utc::now().timestamp() <= until {
            std::thread::sleep(TIME_TO_DIE);
        }
        marker.close(undo, until)
    }

    fn save(&self, undo: &Undo) -> Result<()> {
        undo.store.tx(|tx| tx.set_meta(MARKER_KEY, &serde_json::to_string(self)?))
    }

    fn close(&self, undo: &Undo, until: i64) -> Result<()> {
        // A folder that has gone from its place was not emptied by the run.
        let mut roots = self.roots.iter().filter(|root| undo.root_at(root).is_some());
        let closed =
            roots.try_for_each(|root| self.close_folder(undo, root, until)).and_then(|()| {
                undo.store.tx(|tx| {
                    tx.move_changes(self.run, List::Suspect, None)?;
                    tx.remove_meta(MARKER_KEY)
                })
            });
        undo.holder.send_replace(None);
        closed
    }

    /// Each step is on disk before the next, so a crash in between only has them done again.
    fn close_folder(&self, undo: &Undo, root: &str, until: i64) -> Result<()> {
        let (store, run) = (&undo.store, self.run);
        // A file's clock is the coarser one, and can be a second behind.
        let stint =
            Stint { run, began_at: self.began_at - 1, until, was_scanned_alive: self.is_resumed };
        let too_deep = Scan::run(undo, root, Purpose::Attribute(stint))?;
        if self.is_approved {
            return Ok(());
        }
        let mut has_changed = false;
        for path in too_deep {
            let made = store.tx(|tx| tx.change_at(run, List::Made, root, &path))?;
            has_changed |= made.is_some() && remove_unseen(root, &path).is_ok();
        }
        let suspects = store.tx(|tx| tx.changes(run, List::Suspect, root))?;
        let changes = if suspects.is_empty() {
            suspects
        } else {
            autorun::select(undo, root, run, suspects)?
        };
        if !changes.is_empty() {
            store.tx(|tx| {
                changes
                    .iter()
                    .try_for_each(|change| tx.note_change(run, List::Withheld, root, change))
            })?;
            for (path, why) in restore(undo, root, &changes)? {
                tracing::error!("{} in {root} could not be taken back: {why}", path.display());
                store.tx(|tx| {
                    let stuck = tx.change_at(run, List::Withheld, root, &path)?;
                    tx.forget_change(run, List::Withheld, root, &path)?;
                    stuck.map_or(Ok(()), |stuck| tx.note_change(run, List::Stuck, root, &stuck))
                })?;
            }
        }
        if has_changed || !changes.is_empty() {
            Scan::run(
                undo,
                root,
                Purpose::Attribute(Stint { until: i64::MAX, was_scanned_alive: false, ..stint }),
            )?;
        }
        Ok(())
    }
}

/// What lies too deep to be looked at could be anything. The owner's own files, if they were
/// moved there, count as deleted and are in the checkpoint.
fn remove_unseen(root: &str, path: &Path) -> Result<()> {
    let parent = Opened::dir(root.as_ref(), path.parent().unwrap_or(path), TO_WRITE)?;
    let dir = cap_std::fs::Dir::from(parent.fd.try_clone()?);
    // Under a name that no link leads to, in case it cannot be removed.
    let aside = temporary_name();
    dir.rename(path.file_name().unwrap_or_default(), &dir, &aside)?;
    let _ = dir.remove_dir_all(aside);
    Ok(())
}
