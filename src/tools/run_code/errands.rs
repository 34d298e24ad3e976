//! What Steward does for a command's programs: requests, connections, tools and SSH logins.
//! Each passes the gate as a part of the command's own step.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Result, ensure};
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::sync::Semaphore;
use tokio_util::codec::{Framed, FramedRead, LengthDelimitedCodec, LinesCodec};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use url::Url;

use super::pace::Pace;
use crate::gate::Program;
use crate::lock;
use crate::net::proxy::{Proxy, Socket};
use crate::sandbox::{Channel, Service};
use crate::secrets::{Credential, ssh};
use crate::store::Tx;
use crate::tools::{Context, Output, registry};

/// Each leaves a row in the audit log.
const MAX_ERRANDS: u32 = 50_000;
const MAX_TOOL_CALL_BYTES: usize = 20 << 20;
/// Each can hold a large file in memory.
const MAX_TOOL_CALLS_AT_ONCE: usize = 4;
const MAX_AGENT_MESSAGE_BYTES: usize = 64 * 1024;

pub struct Errands {
    context: Context,
    program: Arc<Program>,
    count: AtomicU32,
    tool_calls: Semaphore,
    over: CancellationToken,
    tasks: TaskTracker,
    /// Requests that did not go through, in words. Programs such as pip hide the reason.
    pub failures: Mutex<Vec<String>>,
    /// An SSH key signs only while there are connections to its hosts, and to no other.
    pub connected: Mutex<Vec<Url>>,
}

/// Dropping it ends every errand.
pub struct Desk {
    errands: Arc<Errands>,
    proxy: Arc<Proxy>,
    _ends_errands: DropGuard,
}

#[derive(Deserialize)]
struct ToolCall {
    name: String,
    arguments: Value,
}

impl Desk {
    pub fn open(context: &Context, pace: &Pace) -> Self {
        let (context, program) =
            (Context { turn: Some(pace.turn.clone()), ..context.clone() }, pace.program.clone());
        let (count, over, tasks, failures, connected) = <_>::default();
        let (services, tool_calls) =
            (context.services.clone(), Semaphore::new(MAX_TOOL_CALLS_AT_ONCE));
        let errands = Arc::new(Errands {
            context,
            program,
            count,
            tool_calls,
            over,
            tasks,
            failures,
            connected,
        });
        let proxy = Arc::new(Proxy::new(
            errands.clone(),
            services.authority.clone(),
            services.home.state(),
        ));
        Self { _ends_errands: errands.over.clone().drop_guard(), errands, proxy }
    }

    pub fn serve(&self, service: Service, channel: Channel) {
        let (errands, proxy, given_up) =
            (self.errands.clone(), self.proxy.clone(), channel.receiver.ended());
        let program = Box::new(channel.into_stream());
        self.errands.spawn(async move {
            let served = match service {
                Service::Proxy => proxy.serve(program, given_up).await,
                Service::Tools => errands.call_tool(program, given_up).await,
                Service::SshAgent => errands.act_as_ssh_agent(program).await,
            };
            if served.is_err() {
                tracing::trace!("a connection from a sandbox to {service:?} broke off");
            }
        });
    }

    /// Returns what did not go through.
    pub async fn close(self) -> Result<Vec<String>> {
        let Errands { context, over, tasks, failures, .. } = &*self.errands;
        over.cancel();
        tasks.close();
        tasks.wait().await;
        let mut failures = std::mem::take(&mut *lock(failures));
        if self.errands.count.load(Ordering::Relaxed) > 0 {
            let step = &context.origin.step;
            let close = |tx: &Tx| tx.abandon_parts_of(step).and_then(|()| tx.note_given_up(step));
            if context.services.store.insist(close).await? > 0 {
                failures.push(super::exit::GAVE_UP.into());
            }
        }
        Ok(failures)
    }
}

impl Errands {
    /// It outlasts the connection that asked for it, but not the call.
    pub fn spawn<T: Send + 'static>(
        &self,
        errand: impl Future<Output = T> + Send + 'static,
    ) -> tokio::task::JoinHandle<Option<T>> {
        self.tasks.spawn(self.over.clone().run_until_cancelled_owned(errand))
    }

    pub fn next_context(&self, given_up: CancellationToken) -> Result<Context> {
        let count = self.count.fetch_add(1, Ordering::Relaxed);
        ensure!(count < MAX_ERRANDS, "one call can make {MAX_ERRANDS} requests and tool calls");
        Ok(self.context.with(self.context.origin.next_part_by(&self.program, given_up)))
    }

    /// A line of JSON each way, and then the text that the tool read.
    async fn call_tool(
        &self,
        mut program: Box<dyn Socket>,
        given_up: CancellationToken,
    ) -> Result<()> {
        let _in_turn = self.tool_calls.acquire().await?;
        let called = async {
            let line =
                FramedRead::new(&mut program, LinesCodec::new_with_max_length(MAX_TOOL_CALL_BYTES))
                    .next()
                    .await;
            let line =
                line.transpose().map_err(|_| anyhow::anyhow!("the arguments are over 20 MiB"))?;
            let ToolCall { name, arguments } = serde_json::from_str(&line.unwrap_or_default())?;
            ensure!(
                self.context.enclosure.is_none(),
                "Not run: a plugin or server has none of Steward's tools"
            );
            let context = self.next_context(given_up)?;
            let output = Output::of(registry::call_with(&name, arguments, &context).await);
            context.record(output.outcome()).await?;
            Ok(output)
        };
        let Output { outside, note, failed, .. } = Output::of(called.await);
        let reply = json!({"note": note.trim(), "failed": failed, "has_read": outside.is_some()});
        program.write_all(format!("{reply}\n").as_bytes()).await?;
        program.write_all(outside.unwrap_or_default().1.as_bytes()).await?;
        Ok(program.shutdown().await?)
    }

    async fn act_as_ssh_agent(&self, program: Box<dyn Socket>) -> Result<()> {
        let codec =
            LengthDelimitedCodec::builder().max_frame_length(MAX_AGENT_MESSAGE_BYTES).new_codec();
        let mut messages = Framed::new(program, codec);
        while let Some(request) = messages.next().await {
            let secrets = self.context.services.net.secrets.all().into_iter();
            let usable = secrets.filter(|(name, stored)| {
                let connected = lock(&self.connected);
                self.context.may_use_key(name)
                    && !connected.is_empty()
                    && connected.iter().all(|url| stored.is_for(url))
            });
            let keys: Vec<_> = usable
                .filter_map(|(_, stored)| {
                    if let Credential::Ssh(key) = stored.credential { Some(key) } else { None }
                })
                .collect();
            messages.send(bytes::Bytes::from(ssh::answer(&request?, &keys))).await?;
        }
        Ok(())
    }
}
