//! Runs each call in a new container, taken from a pool that was started ahead of need.

#![allow(clippy::disallowed_types, reason = "the one module that talks to Docker")]

mod call;
mod container;
mod engine;
mod foreign;
mod images;
mod packages;
mod spec;

use std::collections::{BTreeSet, VecDeque};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use crate::stream::call::{Command, Language, Report, Server, Service};
pub use crate::stream::mux::Channel;
use anyhow::{Context, Result, bail, ensure};
use tokio::sync::{OnceCell, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

use self::call::Place;
pub use self::call::{Call, Pause};
use self::container::Container;
use self::engine::Engine;
use self::packages::Packages;
use self::spec::Fingerprint;
use crate::config::{SandboxConfig, Zone};
use crate::folders::{Folders, Root};
use crate::{lock, text};

pub const MAX_OUTPUT_BYTES: usize = 16 << 20;
const MAX_CALLS_AT_ONCE: usize = 8;
/// For each guest, besides the owner's: a call that waits for a yes keeps its place.
const GUESTS_CALLS_AT_ONCE: usize = 2;
const RESTART_PATIENCE: Duration = Duration::from_secs(30);
/// Making and removing containers keeps a small machine busy, so both wait until a quick call's
/// result is on its way.
const UPKEEP_DELAY: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Sandbox(Arc<Shared>);

struct Shared {
    config: SandboxConfig,
    timezone: Zone,
    folders: Arc<Folders>,
    /// An image that is not Steward's, to be used in place of the one in the settings.
    foreign_image: Option<String>,
    install: String,
    core: String,
    engine: Arc<OnceCell<Arc<Engine>>>,
    /// Containers that wait or are still starting, oldest first. `None` if none are to wait.
    pool: Mutex<Option<VecDeque<JoinHandle<Result<Container>>>>>,
    /// As the latest call wanted them, which the next most likely does too.
    read_only: Mutex<Vec<String>>,
    packages: Arc<Packages>,
    last_start_failed: AtomicBool,
    calls: Arc<Semaphore>,
    tasks: TaskTracker,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    Exited(Report),
    OutOfTime,
    TooMuchOutput,
    /// The container went away without a report.
    Lost,
}

impl Shared {
    async fn engine(&self) -> Result<Arc<Engine>> {
        let connect = || async {
            let engine = Arc::new(Engine::connect().await?);
            let (sweeper, install, core) =
                (engine.clone(), self.install.clone(), self.core.clone());
            tokio::spawn(async move {
                // Twice, as Docker may still be making a container for a core that just died.
                for pause in [Duration::ZERO, Duration::from_secs(3)] {
                    sleep(pause).await;
                    if let Err(error) = sweeper.sweep(&install, &core).await {
                        tracing::warn!("old containers were not removed: {error:#}");
                    }
                }
            });
            anyhow::Ok(engine)
        };
        self.engine.get_or_try_init(connect).await.cloned()
    }
}

impl Sandbox {
    /// Touches nothing until the first call, check or `warm_up_after`.
    pub fn new(
        config: SandboxConfig,
        timezone: Zone,
        folders: Arc<Folders>,
        install: String,
        package_list: PathBuf,
    ) -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            config,
            timezone,
            folders,
            foreign_image: None,
            install,
            core: text::random_id(8),
            engine: <_>::default(),
            pool: Mutex::new(Some(VecDeque::new())),
            last_start_failed: AtomicBool::new(false),
            read_only: <_>::default(),
            packages: Packages::load(package_list)?.into(),
            calls: Semaphore::new(MAX_CALLS_AT_ONCE).into(),
            tasks: TaskTracker::new(),
        })))
    }

    /// The same with other folders, and perhaps another image. It keeps no containers waiting.
    pub fn with(&self, folders: Arc<Folders>, foreign_image: Option<String>) -> Self {
        let own = &self.0;
        Self(Arc::new(Shared {
            config: own.config.clone(),
            timezone: own.timezone,
            folders,
            foreign_image,
            install: own.install.clone(),
            core: own.core.clone(),
            engine: own.engine.clone(),
            pool: Mutex::new(None),
            read_only: <_>::default(),
            packages: own.packages.clone(),
            last_start_failed: AtomicBool::new(false),
            calls: Semaphore::new(GUESTS_CALLS_AT_ONCE).into(),
            tasks: own.tasks.clone(),
        }))
    }

    pub fn config(&self) -> &SandboxConfig {
        &self.0.config
    }

    /// A container for one call, with these writable folders mounted read-only.
    /// `last_step` runs just before the call: beside the check of a container that is ready, and
    /// after the wait for one that is not.
    pub async fn reserve<T>(
        &self,
        read_only: &[String],
        last_step: impl Future<Output = T>,
    ) -> Result<(Call, T)> {
        let place = self.0.calls.clone().acquire_owned().await?;
        let is_as_before =
            std::mem::replace(&mut *lock(&self.0.read_only), read_only.into()) == read_only;
        let is_ready = lock(&self.0.pool)
            .as_ref()
            .and_then(VecDeque::front)
            .is_some_and(JoinHandle::is_finished);
        let (taken, stepped) = match is_as_before && is_ready {
            true => tokio::join!(self.take(read_only), last_step),
            false => (self.take(read_only).await, last_step.await),
        };
        // While another container waits, the next is made after the call and does not slow it down.
        if lock(&self.0.pool).as_ref().is_some_and(VecDeque::is_empty) {
            self.warm_up_after(UPKEEP_DELAY);
        }
        let container = taken.context("nothing ran, because there is no sandbox")?;
        Ok((Call { container, place: Place { sandbox: self.clone(), _permit: place } }, stepped))
    }

    pub async fn change_packages(
        &self,
        add: &[String],
        remove: &[String],
    ) -> Result<BTreeSet<String>> {
        packages::change(&self.0, add, remove).await
    }

    pub fn missing_packages(&self) -> Option<String> {
        self.0.packages.trouble()
    }

    /// An engine that was there and has gone is most likely restarting.
    async fn take(&self, read_only: &[String]) -> Result<Container> {
        let taken = self.take_now(read_only).await;
        let Some(engine) = self.0.engine.get().filter(|_| taken.is_err()) else { return taken };
        if engine.docker.ping().await.is_ok() {
            return taken;
        }
        let is_back = async {
            while engine.docker.ping().await.is_err() {
                sleep(Duration::from_millis(250)).await;
            }
        };
        let _ = timeout(RESTART_PATIENCE, is_back).await;
        self.take_now(read_only).await
    }

    async fn take_now(&self, read_only: &[String]) -> Result<Container> {
        let engine = self.0.engine().await?;
        loop {
            let next = lock(&self.0.pool).as_mut().and_then(VecDeque::pop_front);
            let Some(starting) = next else { return self.start_one(read_only.into()).await? };
            // One that failed is passed over: a new attempt gives the error as it stands now.
            if let Ok(container) = starting.await?
                && container
                    .fingerprint
                    .still_holds(&Fingerprint::now(&self.0, &engine, read_only).await?)
                && container.is_alive()
            {
                return Ok(container);
            }
        }
    }

    /// In a task of its own, so that a cancelled call leaves no half-made container.
    fn start_one(&self, read_only: Vec<String>) -> JoinHandle<Result<Container>> {
        let shared = self.0.clone();
        self.0.tasks.spawn(async move {
            let started = Container::start(&shared, &read_only).await;
            let failed_before = shared.last_start_failed.swap(started.is_err(), Ordering::Relaxed);
            if let (Err(error), false) = (&started, failed_before) {
                tracing::warn!("Sandbox: {error:#}");
            }
            started
        })
    }

    pub fn warm_up_after(&self, delay: Duration) {
        let sandbox = self.clone();
        tokio::spawn(async move {
            sleep(delay).await;
            if let Some(pool) = lock(&sandbox.0.pool).as_mut() {
                let wanted = sandbox.0.config.warm.saturating_sub(pool.len());
                pool.extend(
                    (0..wanted).map(|_| sandbox.start_one(lock(&sandbox.0.read_only).clone())),
                );
            }
        });
    }

    pub async fn engine_version(&self) -> Result<String> {
        Ok(format!(
            "Docker {}",
            self.0.engine().await?.docker.version().await?.version.unwrap_or_default()
        ))
    }

    pub async fn have_image(&self, image: &str) -> Result<()> {
        self.0.engine().await?.image_id(image).await.map(drop)
    }

    /// What a command of Steward's own prints. It has no network, and must change nothing: no checkpoint is taken.
    pub async fn probe(&self, command: &str) -> Result<String> {
        let ((call, ()), mut printed) = (self.reserve(&[], async {}).await?, Vec::new());
        let own = Command {
            language: Language::Bash,
            environment: <_>::default(),
            authority: String::new(),
        };
        let limit = async {
            sleep(Duration::from_secs(30)).await;
            Ending::OutOfTime
        };
        let ending =
            call.run(own, command.into(), limit, |bytes| printed.extend(bytes), |_, _| {}).await?;
        let printed = String::from_utf8_lossy(&printed).into_owned();
        ensure!(
            matches!(ending, Ending::Exited(report) if report.exit_code == 0),
            "it failed in a sandbox: {}",
            text::shorten(printed.trim(), 300)
        );
        Ok(printed)
    }

    pub async fn is_reachable(&self) -> bool {
        let ping = async { anyhow::Ok(self.0.engine().await?.docker.ping().await?) };
        matches!(timeout(Duration::from_secs(5), ping).await, Ok(Ok(_)))
    }

    pub async fn check(&self) -> Result<String> {
        let Shared { config, folders, .. } = &*self.0;
        let reach = async {
            let engine = self.0.engine().await?;
            spec::container(&self.0, &engine, &Fingerprint::now(&self.0, &engine, &[]).await?)?;
            if self.0.last_start_failed.load(Ordering::Relaxed) {
                self.start_one(Vec::new()).await??;
            }
            anyhow::Ok(engine)
        };
        let late = || {
            if images::is_building() {
                "an image is being built, which takes a few minutes"
            } else {
                "Docker does not answer"
            }
        };
        let engine = timeout(Duration::from_secs(5), reach).await.with_context(late)??;
        if let Some(trouble) = folders.roots.iter().find_map(Root::trouble) {
            bail!(trouble);
        }
        let version = engine.info.server_version.as_deref().unwrap_or("of unknown version");
        let mut notes = vec![format!("Docker {version}, image {}", config.image)];
        notes.extend(
            spec::missing_limits(&engine)
                .iter()
                .map(|what| format!("this host cannot limit {what}")),
        );
        notes.extend(folders.unwritable().chain(self.missing_packages()));
        Ok(notes.join("; "))
    }

    /// Returns once every container is on its way out.
    pub async fn shut_down(&self) {
        drop(lock(&self.0.pool).take());
        self.0.tasks.close();
        let _ = timeout(Duration::from_secs(5), self.0.tasks.wait()).await;
    }
}
