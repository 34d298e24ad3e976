//! Checkpoints of the writable mapped folders, what each run changed in them, and taking that back.

mod attribution;
mod autorun;
mod copies;
mod dir;
mod repositories;
mod restore;
mod scan;
mod turn;
mod withheld;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::hash::{DefaultHasher, Hash};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::sync::{OwnedMutexGuard, watch};

use self::copies::Copies;
use self::restore::{Left, restore};
use self::scan::{Purpose, Scan};
use self::turn::Marker;
pub use self::turn::Turn;
use crate::config::{Access, Home, UndoConfig};
use crate::folders::{Folders, Root};
use crate::lock;
use crate::store::{List, RunId, Store, StoredRun};

/// Out of the way of the request to the model.
const PREPARE_DELAY: Duration = Duration::from_millis(20);
/// Retries of a folder that cannot be checkpointed take about one part in this many of the time.
const RETRY_RATIO: u32 = 20;
const SWEEP_KEY: &str = "undo.swept";
const SWEEP_SECONDS: i64 = 24 * 60 * 60;
const SHARED: &str = "put back, but someone else may have had a hand in its change";

pub struct Undo {
    store: Store,
    folders: Arc<Folders>,
    config: UndoConfig,
    copies: Copies,
    /// Its time of change is the latest sign of life of a turn.
    pulse: PathBuf,
    /// Has been given a key that no sandbox knows.
    keyed: DefaultHasher,
    in_use: Arc<tokio::sync::Mutex<()>>,
    /// Cloned by each who waits for `in_use`.
    waiting: Arc<()>,
    holder: watch::Sender<Option<RunId>>,
    /// By name. A folder that is not here has yet to be tried.
    tried: Mutex<HashMap<String, Result<(), Trouble>>>,
}

struct Trouble {
    why: String,
    retry_at: Instant,
}

impl Undo {
    pub fn start(
        home: &Home,
        config: UndoConfig,
        store: Store,
        folders: Arc<Folders>,
        key: String,
    ) -> Result<Arc<Self>> {
        let copies = Copies { folder: home.copies(), min_free: config.min_free };
        let mut keyed = DefaultHasher::new();
        key.hash(&mut keyed);
        let (in_use, waiting, holder, tried) = <_>::default();
        let undo = Arc::new(Self {
            store,
            folders,
            config,
            copies,
            pulse: home.lock_file(),
            keyed,
            in_use,
            waiting,
            holder,
            tried,
        });
        if let Some(left_open) = Marker::find(&undo)? {
            undo.holder.send_replace(Some(left_open.run));
            let undo = undo.clone();
            tokio::spawn(async move { undo.alone(|_, _| Ok(())).await });
        }
        Ok(undo)
    }

    /// For the start of a run: reads what has changed while the model thinks.
    pub fn prepare(self: &Arc<Self>) {
        lock(&self.tried).retain(|_, tried| {
            tried.as_ref().err().is_none_or(|trouble| Instant::now() < trouble.retry_at)
        });
        let undo = self.clone();
        tokio::spawn(async move {
            tokio::time::sleep(PREPARE_DELAY).await;
            let Ok(_lock) = undo.in_use.clone().try_lock_owned() else { return };
            tokio::task::spawn_blocking(move || {
                let _lock = _lock;
                let prepared = Marker::recover(&undo).and_then(|()| undo.sweep_if_due());
                match prepared {
                    Ok(()) => undo.writable().for_each(|root| _ = undo.protect(root)),
                    Err(error) => tracing::error!("undo: {error:#}"),
                }
            });
        });
    }

    /// The writable folders that cannot be checkpointed, and why.
    pub async fn troubles(self: &Arc<Self>) -> Result<BTreeMap<String, String>> {
        fn untried(undo: &Undo) -> impl Iterator<Item = &Root> {
            undo.writable().filter(|root| !lock(&undo.tried).contains_key(&root.name))
        }
        if untried(self).next().is_some() {
            let try_all = |undo: Arc<Self>, _lock| {
                untried(&undo).for_each(|root| _ = undo.protect(root));
                Ok(())
            };
            self.alone(try_all).await?;
        }
        let why = |(name, tried): (&String, &Result<(), Trouble>)| {
            Some((name.clone(), tried.as_ref().err()?.why.clone()))
        };
        Ok(lock(&self.tried).iter().filter_map(why).collect())
    }

    /// The names of the writable folders that have a checkpoint, and of those that cannot.
    pub async fn sort_folders(self: &Arc<Self>) -> Result<(Vec<String>, Vec<String>)> {
        let troubles = self.troubles().await?;
        Ok(self
            .writable()
            .map(|root| root.name.clone())
            .partition(|name| !troubles.contains_key(name)))
    }

    /// `None` if one of the folders turns out to be beyond a checkpoint.
    pub async fn begin(self: &Arc<Self>, run: RunId, names: &[String]) -> Result<Option<Turn>> {
        if names.is_empty() {
            return Ok(Some(Turn::NONE));
        }
        let roots = self.named(names);
        self.alone(move |undo, lock| {
            if !roots.iter().all(|root| undo.protect(root)) {
                return Ok(None);
            }
            Turn::open(undo, marker(run, &roots, false), lock).map(Some)
        })
        .await
    }

    /// For a command that was paused. It has its folders already, so as much is kept as can be.
    pub async fn resume(
        self: &Arc<Self>,
        run: RunId,
        names: &[String],
        began_at: i64,
    ) -> Result<Turn> {
        if names.is_empty() {
            return Ok(Turn::NONE);
        }
        let roots = self.named(names);
        self.alone(move |undo, lock| {
            let marker = Marker { began_at, is_resumed: true, ..marker(run, &roots, false) };
            let turn = undo.clone().catch_up(marker.clone(), lock)?;
            // The command finds its files as it left them, and they are judged again when it stops.
            for root in marker.roots.iter().filter(|root| undo.root_at(root).is_some()) {
                undo.put_back_withheld(run, root)?;
            }
            Ok(turn)
        })
        .await
    }

    /// Returns once all that the run has changed is on record.
    pub async fn settled(&self, run: RunId) {
        let _ = self.holder.subscribe().wait_for(|holder| *holder != Some(run)).await;
    }

    /// Returns once what has been changed so far is on record, by a call that runs or one that crashed.
    pub async fn flush(self: &Arc<Self>) -> Result<()> {
        if self.holder.borrow().is_none() && Marker::find(self)?.is_none() {
            return Ok(());
        }
        self.alone(|_, _| Ok(())).await
    }

    pub async fn idle(&self) {
        let _ = self.holder.subscribe().wait_for(Option::is_none).await;
    }

    /// Takes back what `target` changed, as the doing of `run`. Returns what was left, and why.
    pub async fn undo(self: &Arc<Self>, target: StoredRun, run: RunId) -> Result<Vec<String>> {
        let roots = self.store.tx(|tx| tx.changed_roots(target.id, List::Made))?;
        self.apply(run, roots, move |undo, root| {
            let mut changes = undo.store.tx(|tx| tx.changes(target.id, List::Made, root))?;
            let mut left =
                undo.store.tx(|tx| repositories::spare_used(tx, root, target.at, &mut changes))?;
            let begun = undo.store.tx(|tx| tx.changes(run, List::Made, root))?;
            let mut changes = restore::take_up(changes, begun);
            left.extend(restore(undo, root, &changes)?);
            let named: HashSet<_> = left.iter().map(|(path, _)| path).collect();
            changes.retain(|change| change.is_shared && !named.contains(&change.path));
            left.extend(changes.into_iter().map(|change| (change.path, SHARED.into())));
            Ok(left)
        })
        .await
    }

    async fn apply(
        self: &Arc<Self>,
        run: RunId,
        roots: Vec<String>,
        work: impl Fn(&Self, &str) -> Result<Vec<Left>> + Send + 'static,
    ) -> Result<Vec<String>> {
        self.alone(move |undo, lock| {
            let (roots, gone): (Vec<_>, Vec<_>) =
                roots.into_iter().partition(|root| undo.root_at(root).is_some());
            let mut left: Vec<_> = gone
                .iter()
                .map(|root| format!("{root}: it is not mapped as writable now"))
                .collect();
            let turn = undo
                .clone()
                .catch_up(Marker { roots: roots.clone(), ..marker(run, &[], true) }, lock)?;
            turn.spend_on(|| {
                for root in &roots {
                    left.extend(
                        work(&undo, root)?
                            .iter()
                            .map(|(path, why)| format!("{}: {why}", undo.shown(root, path))),
                    );
                }
                Ok(left)
            })
        })
        .await
    }

    /// Runs `work` off the async threads, when no turn is open.
    async fn alone<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(Arc<Self>, OwnedMutexGuard<()>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (undo, in_line) = (self.clone(), self.waiting.clone());
        let lock = self.in_use.clone().lock_owned().await;
        drop(in_line);
        tokio::task::spawn_blocking(move || Marker::recover(&undo).and_then(|()| work(undo, lock)))
            .await?
    }

    fn catch_up(self: Arc<Self>, marker: Marker, lock: OwnedMutexGuard<()>) -> Result<Turn> {
        for root in marker.roots.iter().filter(|root| self.root_at(root).is_some()) {
            Scan::run(&self, root, Purpose::CatchUp)?;
        }
        Turn::open(self, Marker { alive_at: chrono::Utc::now().timestamp(), ..marker }, lock)
    }

    /// Whether the folder has a whole checkpoint now.
    fn protect(&self, root: &Root) -> bool {
        if lock(&self.tried).get(&root.name).is_some_and(Result::is_err) {
            return false;
        }
        let began = Instant::now();
        let scanned = match root.trouble() {
            Some(trouble) => Err(anyhow!(trouble)),
            None => Scan::run(self, &root.path.to_string_lossy(), Purpose::Protect),
        };
        let retry_at =
            Instant::now() + (began.elapsed() * RETRY_RATIO).min(Duration::from_mins(10));
        let tried =
            scanned.map(drop).map_err(|error| Trouble { why: format!("{error:#}"), retry_at });
        let is_protected = tried.is_ok();
        lock(&self.tried).insert(root.name.clone(), tried);
        is_protected
    }

    fn sweep_if_due(&self) -> Result<()> {
        let now = chrono::Utc::now().timestamp();
        let last =
            self.store.tx(|tx| tx.meta(SWEEP_KEY))?.and_then(|time| time.parse::<i64>().ok());
        if last.is_some_and(|last| (last..last + SWEEP_SECONDS).contains(&now)) {
            return Ok(());
        }
        let roots: Vec<_> = self.writable().filter_map(|root| root.path.to_str()).collect();
        self.store.tx(|tx| {
            tx.expire_checkpoints(now - self.config.keep.as_secs() as i64, &roots)?;
            tx.set_meta(SWEEP_KEY, &now.to_string())
        })?;
        self.copies.drop_unused(&self.store)
    }

    fn is_wanted(&self) -> bool {
        Arc::strong_count(&self.waiting) > 1
    }

    fn writable(&self) -> impl Iterator<Item = &Root> {
        self.folders.mapped().filter(|root| root.access == Access::Rw)
    }

    fn named(&self, names: &[String]) -> Vec<Root> {
        self.writable().filter(|root| names.contains(&root.name)).cloned().collect()
    }

    fn root_at(&self, path: &str) -> Option<&Root> {
        self.writable().find(|root| root.path == Path::new(path) && root.trouble().is_none())
    }

    fn shown(&self, root: &str, path: &Path) -> String {
        Path::new(self.root_at(root).map_or(root, |root| &root.name))
            .join(path)
            .display()
            .to_string()
    }
}

fn marker(run: RunId, roots: &[Root], is_approved: bool) -> Marker {
    let roots = roots.iter().map(|root| root.path.to_string_lossy().into()).collect();
    let now = chrono::Utc::now().timestamp();
    Marker { run, roots, is_approved, began_at: now, is_resumed: false, alive_at: now }
}

#[cfg(test)]
mod tests;
