//! Builds every part and wires them together. No other module knows them all.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::net::{TcpListener, UnixListener};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::agent::Agent;
use crate::calendar::Calendars;
use crate::channels::telegram::{Bot, Telegram};
use crate::channels::terminal::{self, Desk};
use crate::channels::web::Web;
use crate::config::{Config, Home, Loaded, ModelSpec, read_text};
use crate::doctor::Doctor;
use crate::folders::Folders;
use crate::gate::{Gate, LivePolicy};
use crate::gateway::Gateway;
use crate::health::{Check, Health, HealthSource, Status};
use crate::http::{
    self,
    access::{self, Access},
};
use crate::mail::Mailboxes;
use crate::memory::Memory;
use crate::model::{Choices, Model};
use crate::net::{Authority, Net};
use crate::protocol::Chats;
use crate::sandbox::Sandbox;
use crate::scheduler::Scheduler;
use crate::secrets::Secrets;
use crate::share::Share;
use crate::skills::Skills;
use crate::store::Store;
use crate::tasks::Tasks;
use crate::text;
use crate::tools::mcp::Servers;
use crate::tools::{self, Browser, Scratch, Services};
use crate::undo::Undo;
use crate::voice::Voice;

const INSTALL_ID_FILE: &str = ".install-id";

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    /// `steward serve`: every channel, the scheduler and the HTTP server.
    Service,
    /// Inside a command that found no service: only the socket.
    ForOneCommand,
}

pub struct Core {
    gateway: Gateway,
    parts: JoinSet<Result<()>>,
    clients: TaskTracker,
    /// Cancelled when settings have been given that only a new start takes in.
    pub restart: CancellationToken,
    _lock: File,
}

impl Core {
    /// `None` if another core holds the home.
    pub async fn start(home: &Home, mode: Mode) -> Result<Option<Self>> {
        home.create_missing()?;
        let Some(lock) = home.try_lock()? else { return Ok(None) };
        let loaded = Loaded::from_home(home)?;
        let (services, bot) = build_services(home, &loaded, &lock, mode)?;
        let Loaded { config, models, servers, fixed, .. } = loaded;
        let embedder = config.memory.embedder(&servers);
        let model =
            Model::new(Choices { file: home.chat_model_file(), servers, configured: models })?;
        let gateway = Gateway::new(Agent::new(model, services, config.budget, config.timezone));
        let telegram = bot.clone().map(|bot| Arc::new(Telegram::new(bot, gateway.clone())));
        let health = health_source(gateway.clone(), telegram.clone(), mode);
        let (mut parts, clients) = (JoinSet::new(), TaskTracker::new());
        let doctor = Doctor { gateway: gateway.clone(), config: config.clone(), embedder }.into();
        let (mut desk, restart) = (
            Desk { gateway: gateway.clone(), health, doctor, console_port: None, is_remote: false },
            CancellationToken::new(),
        );
        gateway.forget_fleeting_requests()?;
        let socket = bind_socket(home)?;
        if mode == Mode::Service {
            let address = config.http.listen;
            let listener = TcpListener::bind(address).await.with_context(|| {
                format!("cannot listen on {address}; set http.listen to a free port")
            })?;
            // Under Compose, the port outside the container can be another.
            let outer_port = std::env::var("STEWARD_PORT").ok().and_then(|port| port.parse().ok());
            let port =
                *desk.console_port.insert(outer_port.unwrap_or(listener.local_addr()?.port()));
            invite(&gateway, &config, port)?;
            tracing::info!(
                "Steward {} is up: health at http://{}/health",
                env!("CARGO_PKG_VERSION"),
                listener.local_addr()?
            );
            let scheduler = Arc::new(Scheduler::new(gateway.clone(), config.heartbeat));
            parts.spawn(scheduler.clone().run());
            parts.spawn(scheduler.clone().watch_mail());
            parts.spawn(crate::backup::on_schedule(gateway.clone(), config.backup.clone()));
            let Services { memory, gate, .. } = Services::clone(&gateway.agent().services);
            parts.spawn(memory.keep_up(move || gate.policy.current().chat.read_only));
            let web = Arc::new(Web::new(gateway.clone()));
            let site = http::Shared {
                scheduler,
                gateway: gateway.clone(),
                desk: desk.clone(),
                web: web.clone(),
                bot,
                access: Access::new(gateway.store().clone(), config.http.token.clone()),
                hosts: config.http.hosts.clone(),
                fixed,
                start: text::random_id(8),
                restart: restart.clone(),
            };
            parts.spawn(async move { web.run().await });
            parts.spawn(async { Ok(http::serve(site.into(), listener).await?) });
            tokio::spawn(say_what_is_missing(gateway.clone(), config));
            gateway.agent().services.sandbox.warm_up_after(Duration::ZERO);
        }
        if let Some(telegram) = telegram {
            parts.spawn(telegram.run());
        }
        parts.spawn(gateway.clone().look_after_specialists());
        let listening = terminal::listen(socket, desk, clients.clone());
        parts.spawn(async {
            listening.await;
            Ok(())
        });
        Ok(Some(Self { gateway, parts, clients, restart, _lock: lock }))
    }

    /// A quick exchange is over before containers would be ready, and should not wait for their removal.
    pub fn warm_up_soon(&self) {
        self.gateway.agent().services.sandbox.warm_up_after(Duration::from_millis(150));
    }

    /// No part ends by itself. If one does, the process should exit and be restarted.
    pub async fn failure(&mut self) -> anyhow::Error {
        match self.parts.join_next().await {
            Some(Ok(Err(error))) => error,
            Some(Err(panic)) => panic.into(),
            _ => anyhow::anyhow!("a part of Steward stopped"),
        }
    }

    pub async fn all_clients_gone(&self) {
        self.clients.close();
        self.clients.wait().await;
    }

    pub async fn shut_down(mut self) {
        let services = &self.gateway.agent().services;
        let _ = std::fs::remove_file(services.home.socket());
        self.parts.shutdown().await;
        self.gateway.shut_down().await;
        services.mcp.shut_down();
        if let Some(browser) = &services.browser {
            browser.shut_down().await;
        }
        services.sandbox.shut_down().await;
        let _ = tokio::time::timeout(Duration::from_secs(3), services.undo.idle()).await;
    }
}

fn build_services(
    home: &Home,
    loaded: &Loaded,
    lock: &File,
    mode: Mode,
) -> Result<(Services, Option<Arc<Bot>>)> {
    let config = &loaded.config;
    let folders = Arc::new(Folders::find(home, loaded)?);
    let policy = LivePolicy::open(home, tools::vocabulary(&folders))?;
    folders.hand_over_workspace(home)?;
    Scratch::remove_all(home);
    let skills = Skills::new(home);
    skills.tidy();
    let store = Store::open(&home.state().join(crate::store::DATABASE))?;
    store.tx(|tx| tx.count_crashes().and_then(|()| tx.abandon_unfinished_actions()))?;
    let install = install_id(home, &store)?;
    // With the inode, a copy of a home does not take the original's containers for its own.
    let label = format!("{install}-{}", lock.metadata()?.ino());
    let (secrets, packages) = (Arc::new(Secrets::new(home)), home.state().join("packages"));
    let are_run = mode == Mode::Service;
    let token = config.telegram.token.as_ref().filter(|_| are_run);
    let bot =
        token.map(|token| Bot::new(token, &config.telegram, &store)).transpose()?.map(Arc::new);
    let chats = bot.clone().map(|bot| bot as Arc<dyn Chats>);
    let services = Services {
        tasks: Tasks {
            home: home.clone(),
            zone: config.timezone,
            chats,
            has_console: store.tx(|tx| tx.is_logged_in(None))?.into(),
            are_run,
            port: config.http.listen.port(),
        }
        .into(),
        home: home.clone(),
        skills: Some(skills.into()),
        mcp: Servers::new(home, &config.mcp).into(),
        specialist: None,
        calendars: Calendars::new(config).into(),
        mail: Mailboxes::new(&config.mail).into(),
        browser: Browser::new(&config.browser).map(Arc::new),
        share: config
            .share
            .url
            .as_ref()
            .map(|url| Share::open(home, url))
            .transpose()?
            .map(Arc::new),
        search: config.search.clone(),
        voice: Voice::new(loaded, store.clone())?.into(),
        gate: Gate::new(store.clone(), policy, secrets.clone(), config.budget.outward_writes)
            .into(),
        sandbox: Sandbox::new(
            config.sandbox.clone(),
            config.timezone,
            folders.clone(),
            label,
            packages,
        )?,
        memory: Memory::new(home, loaded, &folders, store.clone(), secrets.clone())?.into(),
        net: Net::new(secrets)?.into(),
        authority: Authority::new()?.into(),
        undo: Undo::start(home, config.undo, store.clone(), folders.clone(), install)?,
        folders,
        store,
    };
    Ok((services, bot))
}

/// Under Compose the home and its state are two mounts, and either can be swapped by mistake.
fn install_id(home: &Home, store: &Store) -> Result<String> {
    let file = home.join(INSTALL_ID_FILE);
    let in_home = Some(read_text(&file, 1024)?.trim().to_owned()).filter(|id| !id.is_empty());
    let in_state = store.tx(|tx| tx.meta("install"))?;
    match (&in_home, &in_state) {
        (Some(in_home), Some(in_state)) => {
            ensure!(
                in_home == in_state,
                "{} belongs to another install than the home around it. Mount the right one, \
                 or delete {} to join the two",
                home.state().display(),
                file.display(),
            );
            return Ok(in_home.clone());
        }
        (Some(_), None) => tracing::warn!(
            "this home has been used before, but its state is new: conversations and pairing start afresh"
        ),
        (None, Some(_)) => {
            tracing::warn!("this state has been used before, but the home around it is new to it")
        }
        (None, None) => {}
    }
    let id = in_home.or(in_state).unwrap_or_else(|| text::random_id(8));
    store.tx(|tx| tx.set_meta("install", &id))?;
    std::fs::write(&file, format!("{id}\n"))
        .with_context(|| format!("cannot write {}", file.display()))?;
    Ok(id)
}

fn bind_socket(home: &Home) -> Result<UnixListener> {
    let path = home.socket();
    // The lock is held, so a socket that is there was left by a core that died.
    let _ = std::fs::remove_file(&path);
    UnixListener::bind(&path).with_context(|| {
        format!("cannot make the socket {}; is the home's path over 90 bytes long?", path.display())
    })
}

fn health_source(gateway: Gateway, telegram: Option<Arc<Telegram>>, mode: Mode) -> HealthSource {
    Arc::new(move || {
        let (gateway, telegram) = (gateway.clone(), telegram.clone());
        Box::pin(async move {
            let Agent { model, services, .. } = gateway.agent();
            let (model, docker) = tokio::join!(model.check(), services.sandbox.check());
            let off = match mode {
                Mode::Service => "TELEGRAM_BOT_TOKEN is not set",
                Mode::ForOneCommand => "only `steward serve` connects to Telegram",
            };
            let policy = services
                .gate
                .policy
                .current()
                .error
                .map_or(Ok("in force".into()), |error| Err(anyhow::anyhow!(error)));
            let memory = Some(services.memory.faults().join("; "))
                .filter(|faults| !faults.is_empty())
                .unwrap_or("in order".into());
            let mail = services.mail.state().map_or_else(
                || Check::new(Status::Off, "no task waits for mail"),
                |state| Check::new(Status::Ok, &state),
            );
            Health::from_iter([
                // A restart would not mend a mail server either.
                ("mail", mail),
                ("model", Check::of(model)),
                ("docker", Check::of(docker)),
                ("store", Check::of(services.store.check())),
                ("policy", Check::of(policy)),
                // Steward goes on without its history, remote or embeddings, and a restart would mend none.
                ("memory", Check::new(Status::Ok, &memory)),
                (
                    "telegram",
                    telegram.map_or_else(
                        || Check::new(Status::Off, off),
                        |telegram| Check::of(telegram.check()),
                    ),
                ),
            ])
        })
    })
}

/// An install that is set up puts no link in its log.
fn invite(gateway: &Gateway, config: &Config, port: u16) -> Result<()> {
    let (model, _) = gateway.agent().model.line_up().remove(0);
    let is_set_up =
        model.missing().is_none() && !model.is_optional && config.telegram.token.is_some();
    if is_set_up || gateway.store().tx(|tx| tx.is_logged_in(None))? {
        tracing::info!(
            "The console is at http://localhost:{port}/, and `steward console` prints a link to log in."
        );
    } else {
        // Not through the log's filter: without this line the owner has no way in.
        eprintln!(
            "Open this link to set Steward up. It works once:\n  {}",
            access::new_link(gateway.store(), port, access::FIRST_LINK_SECONDS)?
        );
    }
    Ok(())
}

/// What a start would refuse, beyond the settings themselves.
pub fn check_files(home: &Home, loaded: &Loaded) -> Result<()> {
    LivePolicy::open(home, tools::vocabulary(&Folders::find(home, loaded)?)).map(drop)
}

async fn say_what_is_missing(gateway: Gateway, config: Config) {
    match gateway.agent().model.line_up().remove(0) {
        (model, _) if model.is_optional => tracing::warn!(
            "{} Until then I look for the server of `--profile local`.",
            ModelSpec::NOT_SET_UP
        ),
        (model, _) if model.missing().is_some() => tracing::warn!("{}", ModelSpec::NOT_SET_UP),
        (model, _) => tracing::info!("Model: {model}"),
    }
    if config.telegram.token.is_none() {
        tracing::warn!(
            "Telegram is off, because TELEGRAM_BOT_TOKEN is not set. The console and `steward chat` work without it."
        );
    }
    let services = &gateway.agent().services;
    for problem in services.folders.unwritable() {
        tracing::warn!("{problem}");
    }
    match services.sandbox.check().await {
        Ok(sandbox) => tracing::info!("Sandbox: {sandbox}"),
        Err(error) => tracing::warn!("Sandbox: {error:#}"),
    }
}
