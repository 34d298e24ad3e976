//! One container, from its making through its single call to its removal.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::stream::call::{Command, PROTOCOL, Purpose, Report, Service};
use crate::stream::mux::{Channel, Mux, Receiver, Side};
use anyhow::{Context, Result, anyhow, bail};
use bollard::container::LogOutput;
use bollard::models::ContainerCreateBody;
use bollard::query_parameters::{AttachContainerOptions, CreateContainerOptions};
use bytes::Bytes;
use futures_util::{FutureExt, StreamExt};
use tokio::time::{sleep, timeout};
use tokio_util::io::StreamReader;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::engine::Engine;
use super::spec::{self, Fingerprint};
use super::{Ending, MAX_OUTPUT_BYTES, Shared, foreign};
use crate::{lock, text};

const START_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a runner that was told to stop has to report, before its container is killed.
const STOP_GRACE: Duration = Duration::from_secs(3);

pub struct Container {
    pub fingerprint: Fingerprint,
    pub mux: Mux,
    pub output: Receiver,
    _pump: AbortOnDropHandle<io::Result<()>>,
    pub removal: Removal,
}

/// Removes the container in the background, however its owner ends.
pub struct Removal {
    pub id: String,
    pub engine: Arc<Engine>,
    /// Dropped once the container is gone.
    pub kept: Option<Box<dyn Send + Sync>>,
    tasks: TaskTracker,
}

impl Removal {
    pub async fn create(
        shared: &Shared,
        engine: &Arc<Engine>,
        spec: ContainerCreateBody,
    ) -> Result<Self> {
        let name = Some(format!("steward-sandbox-{}", text::random_id(6)));
        let options = CreateContainerOptions { name, ..<_>::default() };
        let created = engine.docker.create_container(Some(options), spec).await;
        let id = created.context("Docker did not create a container")?.id;
        Ok(Self { id, engine: engine.clone(), kept: None, tasks: shared.tasks.clone() })
    }
}

impl Drop for Removal {
    fn drop(&mut self) {
        let (id, engine, kept) =
            (std::mem::take(&mut self.id), self.engine.clone(), self.kept.take());
        self.tasks.spawn(async move {
            engine.remove(&id).await;
            drop(kept);
        });
    }
}

impl Container {
    /// Create, attach, then start: in this order no container runs without a stream that ends it.
    pub async fn start(shared: &Arc<Shared>, read_only: &[String]) -> Result<Self> {
        let engine = shared.engine().await?;
        let fingerprint = Fingerprint::now(shared, &engine, read_only).await?;
        let spec = spec::container(shared, &engine, &fingerprint)?;
        let removal = match shared.foreign_image {
            Some(_) => foreign::create(shared, &engine, spec).await?,
            None => Removal::create(shared, &engine, spec).await?,
        };
        let (docker, id) = (&engine.docker, &removal.id);

        let all = AttachContainerOptions {
            stream: true,
            stdin: true,
            stdout: true,
            stderr: true,
            ..<_>::default()
        };
        let attached =
            docker.attach_container(id, Some(all)).await.context("Docker did not attach")?;
        let complaint = Arc::new(Mutex::new(String::new()));
        let stderr = complaint.clone();
        let stdout = attached.output.map(move |chunk| match chunk.map_err(io::Error::other)? {
            LogOutput::StdOut { message } => io::Result::Ok(message),
            other => {
                *lock(&stderr) = text::shorten(other.to_string().trim(), 300).into();
                Ok(Bytes::new())
            }
        });
        let (mut mux, pump) = Mux::new(Side::Steward, StreamReader::new(stdout), attached.input);
        let pump = AbortOnDropHandle::new(tokio::spawn(pump));

        docker.start_container(id, None).await.context("Docker did not start a container")?;
        let image = &shared.config.image;
        let output = match timeout(START_TIMEOUT, mux.accept()).await {
            Ok(Some((Purpose::Output { protocol: PROTOCOL }, channel))) => channel.receiver,
            Ok(Some(_)) => {
                bail!("the image `{image}` is from another version of Steward; build it again")
            }
            _ => bail!("the image `{image}` did not start Steward's runner. {}", lock(&complaint)),
        };
        Ok(Self { fingerprint, mux, output, _pump: pump, removal })
    }

    pub fn is_alive(&self) -> bool {
        self.mux.is_open()
    }

    /// The command is stopped when `limit` gives the reason for that.
    pub async fn run(
        &mut self,
        command: Command,
        source: String,
        limit: impl Future<Output = Ending> + Send,
        mut on_output: impl FnMut(&[u8]),
        on_connection: impl Fn(Service, Channel),
    ) -> Result<Ending> {
        let channel = self.mux.open(Purpose::Command(command))?;
        let (mut sender, mut report) = (channel.sender, channel.receiver);
        let sent = timeout(START_TIMEOUT, sender.send(source.into())).await;
        sent.ok()
            .and_then(Result::ok)
            .ok_or_else(|| anyhow!("the container did not take the command"))?;
        drop(sender);

        let mut room = MAX_OUTPUT_BYTES;
        let (mut limit, mut cut_short) = (limit.boxed(), None);
        loop {
            let limit_reached = tokio::select! {
                biased;
                ending = &mut limit => ending,
                Some((purpose, channel)) = self.mux.accept() => {
                    if let (Purpose::Connection(service), None) = (purpose, cut_short) {
                        on_connection(service, channel);
                    }
                    continue;
                }
                data = self.output.recv() => {
                    let Ok(Some(data)) = data else { break };
                    let kept = data.len().min(room);
                    on_output(&data[..kept]);
                    room -= kept;
                    if kept == data.len() || cut_short.is_some() {
                        continue;
                    }
                    Ending::TooMuchOutput
                }
            };
            if let Some(ending) = cut_short {
                return Ok(ending);
            }
            cut_short = Some(limit_reached);
            limit = sleep(STOP_GRACE).map(move |()| limit_reached).boxed();
            let _ = self.mux.open(Purpose::Stop);
        }
        let report = timeout(STOP_GRACE, report.read_to_end(1024)).await.ok().and_then(Result::ok);
        let report = report.and_then(|json| serde_json::from_slice::<Report>(&json).ok());
        Ok(cut_short.or(report.map(Ending::Exited)).unwrap_or(Ending::Lost))
    }
}
