//! The one connection to a server. It is made at first use, made again if it has broken, and
//! closed when idle.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow};
use rmcp::model::{
    CallToolRequestParams, CallToolResult, ClientConfig, ErrorData, Implementation, ProtocolVersion,
};
use rmcp::service::{RunningService, ServiceError};
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::transport::{IntoTransport, StreamableHttpClientTransport};
use rmcp::{ClientCacheConfig, ClientLifecycleMode, ClientServiceExt, RoleClient};
use tokio::sync::MutexGuard;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::{Call, Server};
use crate::config::{McpConfig, Word, scrub};
use crate::gate::{Seal, TargetPattern};
use crate::net::mcp::Carrier;
use crate::net::{self, HttpRequest, Net};
use crate::sandbox::Channel;
use crate::secrets::placeholder;
use crate::store::Outcome;
use crate::tools::run_code::{Attended, Enclosure, Launch, Resident};
use crate::tools::{Context, Output};
use crate::{lock, text};

const MAX_PAGES: usize = 100;
const MAY_HAVE_RUN: &str = "Outcome unknown: the server had the call, and gave no answer. It may have taken effect. \
    Check before you repeat it, and tell the owner.";

type Client = RunningService<RoleClient, ClientConfig>;
pub type Answer = Result<CallToolResult, ErrorData>;

struct Link {
    client: Client,
    resident: Option<Resident>,
}

/// A call takes the link out while it lasts, so one that is stopped ends the server.
#[derive(Default)]
pub struct Links {
    open: Arc<tokio::sync::Mutex<Option<Link>>>,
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

/// `None` for a server that has no address.
pub fn carrier(name: &str, config: &McpConfig, net: &Arc<Net>) -> Result<Option<Carrier>> {
    let Some(Word(url)) = &config.url else { return Ok(None) };
    let headers = config.headers.iter().map(|(name, Word(value))| (name.clone(), value.clone()));
    let mut request = HttpRequest::new("POST", url, headers.collect(), None)?;
    let login = McpConfig::secret_of(name);
    if net.secrets.names().contains(&login) {
        request
            .headers
            .entry("authorization")
            .or_insert(format!("Bearer {}", placeholder(&login)).try_into()?);
    }
    Ok(Some(Carrier { net: net.clone(), request }))
}

async fn connect<E: std::error::Error + Send + Sync + 'static, A>(
    transport: impl IntoTransport<RoleClient, E, A>,
) -> Result<Client> {
    let own = Implementation::new("steward", env!("CARGO_PKG_VERSION"));
    let either = ClientLifecycleMode::Auto {
        preferred_versions: vec![ProtocolVersion::LATEST],
        legacy_version: Some(ProtocolVersion::LATEST_WITH_INITIALIZE),
    };
    let client =
        ClientConfig::new(<_>::default(), own).serve_with_lifecycle(transport, either).await?;
    // Only a list that is fresh shows that a tool is still as it was accepted.
    client.set_response_cache_config(ClientCacheConfig::disabled()).await;
    Ok(client)
}

impl Server {
    /// Lists the server's tools, and makes the call if its tool is as the gate saw it.
    pub(super) async fn reach(
        &self,
        call: Option<&Call<'_>>,
        context: &Context,
    ) -> Result<Reached> {
        context
            .services
            .folders
            .check_grant(&self.config.folders.0)
            .context("Not run: the server has a folder that you lack")?;
        let mut open = self.links.turn(self.config.timeout).await?;
        let was_sent = AtomicBool::new(false);
        // An old link may have broken unseen, and a token may be due for renewal.
        let mut may_retry = open.is_some() || self.config.url.is_some();
        let (why, remarks) = loop {
            let Attended { result, resident, remarks } =
                match self.attempt(open.take(), call, &was_sent, context).await? {
                    Ok(attended) => attended,
                    Err(output) => return Ok(self.failed(output, Outcome::NotRun)),
                };
            match result {
                Some(Ok((client, answer))) => {
                    let is_alive = self.config.url.is_some() || resident.is_some();
                    *open = is_alive.then_some(Link { client, resident });
                    *lock(&self.failure) = None;
                    self.links.close_after(self.config.idle);
                    return Ok(answer
                        .map_or(Reached::Listed, |answer| Reached::Answered { answer, remarks }));
                }
                Some(Err(_))
                    if !was_sent.load(Ordering::Relaxed) && std::mem::take(&mut may_retry) => {}
                Some(Err(error)) => break (self.explain(&error), remarks),
                None => {
                    break (
                        format!(
                            "It took over {}, its `timeout`.",
                            humantime::format_duration(self.config.timeout)
                        ),
                        remarks,
                    );
                }
            }
        };
        let (note, outcome) = match was_sent.into_inner() {
            true => (MAY_HAVE_RUN.into(), Outcome::Unknown),
            false => {
                (format!("Not run: the MCP server {} does not work.", self.name), Outcome::NotRun)
            }
        };
        let said = scrub(&[vec![why], remarks].concat().join("\n"));
        Ok(self.failed(Output::failure(note).with_outside("MCP server", said), outcome))
    }

    fn failed(&self, output: Output, outcome: Outcome) -> Reached {
        *lock(&self.failure) = Some((Instant::now(), output.in_full()));
        Reached::Failed { output, outcome }
    }

    fn explain(&self, error: &anyhow::Error) -> String {
        let cause = text::shorten(&net::cause(error.as_ref()), 500).into_owned();
        match cause.contains("401 Unauthorized") {
            true => format!(
                "It wants a login: a token in `headers`, or `steward mcp login {}`.",
                self.name
            ),
            false => cause,
        }
    }

    /// The inner error says why its packages are missing.
    async fn attempt(
        &self,
        link: Option<Link>,
        call: Option<&Call<'_>>,
        was_sent: &AtomicBool,
        context: &Context,
    ) -> Result<Result<Attended<(Client, Option<Answer>)>, Output>> {
        let (client, resident) = link.map(|link| (link.client, link.resident)).unzip();
        let carrier = carrier(&self.name, &self.config, &context.services.net)?;
        let is_remote = carrier.is_some();
        let work = |stdio: Option<Channel>| async move {
            let client = match (stdio, client, carrier) {
                (Some(stdio), ..) => connect(tokio::io::split(stdio.into_stream())).await?,
                (None, Some(client), _) => client,
                (None, None, carrier) => {
                    let carrier = carrier.context("it has no address")?;
                    // rmcp would send a call again by itself.
                    let settings = StreamableHttpClientTransportConfig::with_uri(self.name.clone())
                        .reinit_on_expired_session(false);
                    connect(StreamableHttpClientTransport::with_client(carrier, settings)).await?
                }
            };
            let answer = self.list_and_call(&client, call, was_sent).await?;
            Ok((client, answer))
        };
        if is_remote {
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

    async fn list_and_call(
        &self,
        client: &Client,
        call: Option<&Call<'_>>,
        was_sent: &AtomicBool,
    ) -> Result<Option<Answer>> {
        let digests =
            self.note_tools(client.list_all_tools_with_max_pages(MAX_PAGES).await?.items)?;
        let is_unchanged = |call: &&Call| digests.get(&call.tool.name) == Some(&call.tool.digest);
        let Some(Call { tool, arguments, .. }) = call.filter(is_unchanged) else { return Ok(None) };
        was_sent.store(true, Ordering::Relaxed);
        match client
            .call_tool(
                CallToolRequestParams::new(tool.name.clone()).with_arguments((*arguments).clone()),
            )
            .await
        {
            Err(ServiceError::McpError(refusal)) => Ok(Some(Err(refusal))),
            answer => Ok(Some(Ok(answer?))),
        }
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
            mounts: Vec::new(),
            image,
        }
    }
}
