//! Tries each thing that Steward depends on for real, and says how to mend what fails.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use serde::{Deserialize, Serialize};

use crate::channels::telegram::Bot;
use crate::config::{Access, Config, SearchProvider};
use crate::folders::Root;
use crate::gateway::Gateway;
use crate::health::{Check, Health, Status};
use crate::model::{Embedder, trial};
use crate::protocol::Chats;
use crate::text;
use crate::tools::{self, Services};

/// Longer than a model's trial, and than building an image.
const PATIENCE: Duration = Duration::from_mins(20);
const MODEL: &str = "Give a working key and a model that calls tools, in the console's settings, with /model, or in .env.";
const BOT: &str = "Get the token from @BotFather with /token, and give it in the console's settings or as TELEGRAM_BOT_TOKEN.";
const DOCKER: &str = "Start Docker, and let this user open its socket, or set DOCKER_HOST. Under Compose, set STEWARD_DOCKER_SOCKET if the socket is elsewhere.";
const IMAGE: &str = "Build the images again with `docker compose up -d --build` or scripts/build-images, or correct the image's name in the settings.";
const FOLDER: &str = "Check its path and its owner. On a Mac, add it to Docker Desktop's file sharing, and let Docker open it in Privacy & Security.";
const DISK: &str = "Free some room; `docker system prune` often does. Below undo.min_free, folders become read-only.";
const ZONE: &str =
    "If that is not your time, choose your zone in the console's settings, or set TZ.";
const ACCOUNT: &str = "Check its address and login in config.yaml. Many providers want an app password, and not your usual one.";
const SERVER: &str =
    "Check its URL, key and model in the settings, and that the server is running.";

pub struct Doctor {
    pub gateway: Gateway,
    pub config: Config,
    pub embedder: Option<crate::config::ModelService>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub part: String,
    #[serde(flatten)]
    pub check: Check,
    /// How to mend it, or how to turn it on.
    pub cure: Option<String>,
}

impl Finding {
    pub fn new(part: impl Into<String>, check: Check, cure: &str) -> Self {
        Self { part: part.into(), cure: (check.status != Status::Ok).then(|| cure.into()), check }
    }

    pub fn of_health(health: Health) -> Vec<Self> {
        health.parts.into_iter().map(|(part, check)| Self { part, check, cure: None }).collect()
    }
}

fn trying<'a>(
    part: impl Into<String>,
    cure: &'a str,
    work: impl Future<Output = Result<String>> + Send + 'a,
) -> BoxFuture<'a, Finding> {
    let part = part.into();
    tokio::time::timeout(PATIENCE, work)
        .map(move |result| {
            Finding::new(part, Check::of(result.context("it takes too long").flatten()), cure)
        })
        .boxed()
}

impl Doctor {
    fn services(&self) -> &Arc<Services> {
        &self.gateway.agent().services
    }

    pub async fn examine(&self) -> Vec<Finding> {
        let (services, config) = (self.services(), &self.config);
        let mut checks = Vec::new();
        for (number, (model, _)) in self.gateway.agent().model.line_up().into_iter().enumerate() {
            let (part, works) = (
                if number == 0 { "model".into() } else { format!("fallback {number}") },
                format!("{model} takes the key and calls tools"),
            );
            checks.push(trying(part, MODEL, trial::run(model).map(|tried| tried.map(|()| works))));
        }
        checks.push(self.bot().boxed());
        let (mut findings, sandbox, accounts) =
            tokio::join!(join_all(checks), self.sandbox(), join_all(self.accounts()));
        findings.extend(sandbox);
        findings.push(Finding::new("disk", Check::of(self.disk()), DISK));
        let zone = format!(
            "{}, where it is {}",
            config.timezone.0,
            config.timezone.now().format("%a %-d %b %H:%M")
        );
        // A container has UTC unless it is told otherwise.
        findings.push(Finding {
            cure: config.timezone.0.name().ends_with("UTC").then(|| ZONE.into()),
            ..Finding::new("time zone", Check::new(Status::Ok, zone), "")
        });
        let faults =
            services.memory.faults().into_iter().chain(services.gate.policy.current().error);
        findings.extend(faults.map(|fault| {
            Finding::new(
                "home",
                Check::new(Status::Failing, fault),
                "Mend that file or setting. Steward notices by itself.",
            )
        }));
        findings.extend(accounts);
        findings
    }

    async fn bot(&self) -> Finding {
        let Some(token) = &self.config.telegram.token else {
            return Finding::new("telegram", Check::new(Status::Off, "there is no bot token"), BOT);
        };
        let ask = async {
            let bot = Bot::new(token, &self.config.telegram, self.gateway.store())?;
            anyhow::Ok((bot.name().await?, bot.owners_chat().is_some()))
        };
        match ask.await {
            Ok((name, false)) => Finding::new(
                "telegram",
                Check::new(Status::Failing, format!("@{name} has no owner")),
                "Open the pairing link, in the console's settings or in the log.",
            ),
            asked => {
                Finding::new("telegram", Check::of(asked.map(|(name, _)| format!("@{name}"))), BOT)
            }
        }
    }

    /// Each check needs the one before it.
    async fn sandbox(&self) -> Vec<Finding> {
        let (Services { sandbox, folders, .. }, config) = (&**self.services(), &self.config);
        let mut findings = vec![trying("docker", DOCKER, sandbox.engine_version()).await];
        if findings[0].cure.is_some() {
            return findings;
        }
        let runs = async {
            sandbox
                .probe("python3 -c pass")
                .await
                .map(|_| format!("{} runs a command", config.sandbox.image))
        };
        findings.push(trying("sandbox", IMAGE, runs).await);
        if findings[1].cure.is_some() {
            return findings;
        }
        for root in &folders.roots {
            findings.push(trying(&root.name, FOLDER, self.folder(root)).await);
        }
        if let Some(image) = &config.browser.image {
            findings.push(
                trying(
                    "browser",
                    IMAGE,
                    sandbox
                        .have_image(image)
                        .map(|found| found.map(|()| format!("{image} is there"))),
                )
                .await,
            );
        }
        findings
    }

    /// Docker makes up an empty folder for a path that it cannot see, so the entries are counted on both sides.
    async fn folder(&self, root: &Root) -> Result<String> {
        root.trouble().map_or(Ok(()), |trouble| Err(anyhow::anyhow!(trouble)))?;
        let count = || anyhow::Ok(root.path.read_dir()?.count());
        let look = format!(
            "cd {} && find . -mindepth 1 -maxdepth 1 -printf . | wc -c && if [ -w . ]; then echo writable; fi",
            tools::quoted(&root.name)
        );
        let (before, seen, after) =
            (count()?, self.services().sandbox.probe(&look).await?, count()?);
        let inside = seen.lines().next().and_then(|line| line.parse::<usize>().ok());
        let inside = inside.with_context(|| format!("a sandbox says: {seen}"))?;
        let is_writable = seen.contains("writable");
        ensure!(
            (before.min(after)..=before.max(after)).contains(&inside),
            "it has {after} entries, and a sandbox sees {inside}"
        );
        match (root.access, is_writable) {
            (Access::Rw, false) => {
                bail!("a sandbox cannot write to it as user {}", self.services().folders.owner.uid)
            }
            _ => Ok(format!(
                "a sandbox sees its {}, {}",
                text::count(inside, "item"),
                if is_writable { "and can write" } else { "read-only" }
            )),
        }
    }

    fn disk(&self) -> Result<String> {
        let home = &self.services().home;
        let free =
            |path| rustix::fs::statvfs(path).map(|disk| ByteSize(disk.f_bavail * disk.f_frsize));
        let least = free(home.root().to_owned())?.min(free(home.state())?);
        ensure!(least >= self.config.undo.min_free, "only {least} is free");
        self.gateway.store().check().map(|_| format!("{least} is free"))
    }

    fn accounts(&self) -> Vec<BoxFuture<'_, Finding>> {
        let services = self.services();
        let Services { calendars, mail, net, voice, search, .. } = &**services;
        let mut checks: Vec<_> =
            calendars.checks(net).map(|(part, check)| trying(part, ACCOUNT, check)).collect();
        checks.extend(
            mail.all().iter().map(|account| {
                trying(format!("mail {}", account.name), ACCOUNT, account.check(net))
            }),
        );
        if search.provider != SearchProvider::Duckduckgo {
            checks.push(trying("search", SERVER, tools::check_search(services)));
        }
        checks.extend(
            (voice.can_listen() || voice.can_speak())
                .then(|| trying("voice", SERVER, voice.check())),
        );
        checks.extend(self.embedder.iter().map(|service| {
            let embed = async {
                Embedder::new(service.clone())?
                    .embed(&["hello"], Duration::from_mins(1))
                    .await
                    .map(|_| format!("{} answers", service.model))
            };
            trying("embeddings", SERVER, embed)
        }));
        checks.extend(services.mcp.names().into_iter().map(|name| {
            let cure = "Check its entry under `mcp` in config.yaml. `steward mcp NAME` starts it, and can ask for what it needs.";
            trying(format!("mcp {name}"), cure, async move { services.mcp.find(&name)?.check() })
        }));
        checks
    }
}
