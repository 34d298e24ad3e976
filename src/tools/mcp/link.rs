//! The one connection to a server. It is made at first use, made again if it has broken, and
//! closed when idle.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use tokio::sync::MutexGuard;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::session::{Answer, Opening, Session, carrier, is_handshake_refused};
use super::{Call, Server};
use crate::config::{McpConfig, Word, scrub};
use crate::gate::{Seal, TargetPattern};
use crate::net;
use crate::net::mcp::{Carrier, Trouble};
use crate::sandbox::Channel;
use crate::store::Outcome;
use crate::tools::run_code::{Attended, Enclosure, Launch, Resident};
use crate::tools::{Context, Output};
use crate::{lock, text};

const MAY_HAVE_RUN: &str = "Outcome unknown: the server had the call, and gave no answer. It may have taken effect. \
    Check before you repeat it, and tell the owner.";

struct Link {
    session: Session,
    resident: Option<Resident>,
}

/// A call takes the link out while it lasts, so one that is stopped ends the server.
#[derive(Default)]
pub struct Links {
    open: Arc<tokio::sync::Mutex<Option<Link>>>,
    trouble: Arc<Mutex<Option<Trouble>>>,
    closer: Mutex<Option<AbortOnDropHandle<()>>>,
}

pub enum Reached {
    /// No call was made: there was none to make, or its tool has changed.
    Listed,
    Answered {
        answer: Answer,
        remarks: Vec<String>,
    },
    Failed {
        output: Output,
        outcome: Outcome,
    },
}

impl Links {
    pub fn is_open(&self) -> bool {
        self.open.try_lock().map_or(true, |link| link.is_some())
    }

    pub fn close(&self) {
        drop(self.open.try_lock().map(|mut link| link.take()));
    }

    pub async fn while_closed(&self, patience: Duration, work: impl FnOnce()) -> Result<()> {
        let mut link = self.turn(patience).await?;
        *link = None;
        work();
        Ok(())
    }

    /// One call at a time, so that each request of the server's belongs to one.
    async fn turn(&self, patience: Duration) -> Result<MutexGuard<'_, Option<Link>>> {
        let link = timeout(patience, self.open.lock()).await;
        let link = link.map_err(|_| anyhow!("Not run: the server is busy with another call"))?;
        *lock(&self.closer) = None;
        Ok(link)
    }

    fn close_after(&self, idle: Duration) {
        let open = self.open.clone();
        let close = async move {
            sleep(idle).await;
            *open.lock().await = None;
            crate::allocator::give_back_free_memory();
        };
        *lock(&self.closer) = Some(AbortOnDropHandle::new(tokio::spawn(close)));
    }
}

impl Server {
    /// Lists the server's tools, and makes the call if its tool is as the gate saw it.
    pub(super) async fn reach(
        &self,
        call: Option<&Call<'_>>,
        context: &Context,
    ) -> Result<Reached> {
        let granted = context.services.folders.check_grant(&self.config.folders.0);
        granted.context("Not run: the server has a folder that you lack")?;
        let (mut open, is_remote) =
            (self.links.turn(self.config.timeout).await?, self.config.url.is_some());
        let (mut opening, mut has_renewed) = (Opening::Handshake, false);
        loop {
            let (was_sent, was_open) = (AtomicBool::new(false), open.is_some());
            *lock(&self.links.trouble) = None;
            let Attended { result, resident, remarks } =
                match self.attempt(open.take(), opening, call, &was_sent, context).await? {
                    Ok(attended) => attended,
                    Err(output) => return Ok(self.failed(output, Outcome::NotRun)),
                };
            let error = match result {
                Some(Ok((session, answer))) => {
                    *open = (is_remote || resident.is_some()).then_some(Link { session, resident });
                    *lock(&self.failure) = None;
                    self.links.close_after(self.config.idle);
                    return Ok(answer
                        .map_or(Reached::Listed, |answer| Reached::Answered { answer, remarks }));
                }
                failure => failure.and_then(Result::err),
            };
            let trouble = lock(&self.links.trouble).take();
            let may_have_run = was_sent.into_inner()
                && !trouble.as_ref().is_some_and(|trouble| trouble.was_refused);
            let wants_login = trouble.as_ref().is_some_and(|trouble| trouble.login.is_some());
            match error.as_ref().filter(|_| !may_have_run) {
                // An old link may have broken unseen, and a token that was turned down is renewed.
                Some(_) if was_open => continue,
                Some(_) if wants_login && !std::mem::replace(&mut has_renewed, true) => continue,
                Some(error)
                    if opening == Opening::Handshake && is_handshake_refused(error, is_remote) =>
                {
                    opening = Opening::Discovery;
                    continue;
                }
                _ => {}
            }
            let said = scrub(&[vec![self.explain(error, trouble)], remarks].concat().join("\n"));
            let (note, outcome) = match may_have_run {
                true => (MAY_HAVE_RUN.into(), Outcome::Unknown),
                false => (
                    format!("Not run: the MCP server {} does not work.", self.name),
                    Outcome::NotRun,
                ),
            };
            return Ok(self.failed(Output::failure(note).with_outside("MCP server", said), outcome));
        }
    }

    fn failed(&self, output: Output, outcome: Outcome) -> Reached {
        *lock(&self.failure) = Some((Instant::now(), output.in_full()));
        Reached::Failed { output, outcome }
    }

    /// With no error, time has run out.
    fn explain(&self, error: Option<anyhow::Error>, trouble: Option<Trouble>) -> String {
        let Self { name, config, .. } = self;
        let needs_node = config.image.is_none()
            && config.command.as_deref().is_some_and(|own| ["npx", "node"].contains(&own));
        match (error, trouble) {
            (None, _) => format!(
                "It took over {}, its `timeout`.",
                humantime::format_duration(config.timeout)
            ),
            (_, Some(Trouble { login: Some(scope), .. })) => {
                let scope = scope
                    .map(|scope| format!(" --scope {:?}", text::shorten(&scope, 200)))
                    .unwrap_or_default();
                format!(
                    "It wants a login: a token in `headers`, or `steward mcp login {name}{scope}`."
                )
            }
            (_, Some(Trouble { why, .. })) => why,
            (Some(error), None) => {
                let cause = net::cause(error.as_ref());
                let cause = if cause.contains("with_max_line_length") {
                    "Its answer is over 16 MiB."
                } else {
                    &cause
                };
                let hint = if needs_node {
                    " Has it an image with Node, such as `image: node:24-slim`?"
                } else {
                    ""
                };
                format!("{}{hint}", text::shorten(cause, 500))
            }
        }
    }

    /// The inner error says why its packages are missing.
    async fn attempt(
        &self,
        link: Option<Link>,
        opening: Opening,
        call: Option<&Call<'_>>,
        was_sent: &AtomicBool,
        context: &Context,
    ) -> Result<Result<Attended<(Session, Option<Answer>)>, Output>> {
        let (session, resident) = link.map(|link| (link.session, link.resident)).unzip();
        let carrier = carrier(&self.name, &self.config, &context.services.net)?;
        let work = |stdio: Option<Channel>| async move {
            let session = match (stdio, session) {
                (Some(stdio), _) => Session::over_stdio(stdio, opening).await?,
                (None, Some(session)) => session,
                (None, None) => {
                    let carrier = Carrier {
                        trouble: self.links.trouble.clone(),
                        ..carrier.context("it has no address")?
                    };
                    Session::over_http(carrier, opening).await?
                }
            };
            let answer = session.list_and_call(self, call, was_sent).await?;
            Ok((session, answer))
        };
        if self.config.url.is_some() {
            let result = timeout(self.config.timeout, work(None)).await.ok();
            return Ok(Ok(Attended { result, resident: None, remarks: Vec::new() }));
        }
        let sealed = match context.enclosed(self.enclosure()).await? {
            Ok(sealed) => sealed,
            Err(failure) => return Ok(Err(failure)),
        };
        let arguments = self.config.args.iter().map(|Word(word)| word.clone()).collect();
        let launch = Launch { program: self.config.command.clone(), arguments };
        Resident::attend(resident.flatten(), launch, self.config.timeout, &sealed, work)
            .await
            .map(Ok)
    }

    fn enclosure(&self) -> Enclosure {
        let McpConfig { env, image, packages, folders, hosts, secrets, .. } = self.config.clone();
        let hosts = hosts.iter().filter_map(|host| TargetPattern::of_host(host).ok()).collect();
        // What npx and uvx fetch is kept for the next start.
        let caches = [("npm_config_cache", "/workspace/.npm"), ("UV_CACHE_DIR", "/workspace/.uv")];
        let caches = caches.into_iter().map(|(name, path)| (name.into(), path.into()));
        Enclosure {
            storage: self.storage.clone(),
            seal: Seal {
                name: format!("the MCP server {}", self.name),
                hosts,
                secrets,
                is_installing: false,
            }
            .into(),
            variables: caches
                .chain(env.into_iter().map(|(name, Word(value))| (name, value)))
                .collect(),
            folders,
            packages: packages.into_iter().map(|Word(name)| name).collect(),
            image,
            ..<_>::default()
        }
    }
}
