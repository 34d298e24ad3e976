//! One container, from its making through its single call to its removal.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bollard::container::LogOutput;
use bollard::query_parameters::{AttachContainerOptions, CreateContainerOptions};
use bytes::Bytes;
use futures_util::StreamExt;
use steward_runner::call::{Language, PROTOCOL, Purpose, Report};
use steward_runner::mux::{Mux, Receiver, Side};
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::io::StreamReader;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::engine::Engine;
use super::spec::{self, Fingerprint};
use super::{Ending, MAX_OUTPUT_BYTES, Shared};
use crate::{lock, text};

const START_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a runner that was told to stop has to report, before its container is killed.
const STOP_GRACE: Duration = Duration::from_secs(3);

pub struct Container {
    pub fingerprint: Fingerprint,
    mux: Mux,
    output: Receiver,
    _pump: AbortOnDropHandle<io::Result<()>>,
    _removal: Removal,
}

/// Removes the container in the background, however its owner ends.
struct Removal {
    id: String,
    engine: Arc<Engine>,
    tasks: TaskTracker,
}

impl Drop for Removal {
    fn drop(&mut self) {
        let (id, engine) = (std::mem::take(&mut self.id), self.engine.clone());
        self.tasks.spawn(async move { engine.remove(&id).await });
    }
}

impl Container {
    /// Create, attach, then start: in this order no container runs without a stream that ends it.
    pub async fn start(shared: &Shared) -> Result<Self> {
        let engine = shared.engine().await?;
        let fingerprint = Fingerprint::now(shared, &engine).await?;
        let spec = spec::container(shared, &engine, &fingerprint)?;
        let docker = &engine.docker;
        let name = Some(format!("steward-sandbox-{}", text::random_id(6)));
        let id = docker
            .create_container(Some(CreateContainerOptions { name, ..<_>::default() }), spec)
            .await
            .context("Docker did not create a container")?
            .id;
        let removal =
            Removal { id: id.clone(), engine: engine.clone(), tasks: shared.tasks.clone() };

        let all = AttachContainerOptions {
            stream: true,
            stdin: true,
            stdout: true,
            stderr: true,
            ..<_>::default()
        };
        let attached =
            docker.attach_container(&id, Some(all)).await.context("Docker did not attach")?;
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

        docker.start_container(&id, None).await.context("Docker did not start a container")?;
        let image = &shared.config.image;
        let output = match timeout(START_TIMEOUT, mux.accept()).await {
            Ok(Some((Purpose::Output { protocol: PROTOCOL }, channel))) => channel.receiver,
            Ok(Some(_)) => {
                bail!("the image `{image}` is from another version of Steward; build it again")
            }
            _ => bail!("the image `{image}` did not start Steward's runner. {}", lock(&complaint)),
        };
        Ok(Self { fingerprint, mux, output, _pump: pump, _removal: removal })
    }

    pub fn is_alive(&self) -> bool {
        self.mux.is_open()
    }

    pub async fn run(
        &mut self,
        language: Language,
        source: String,
        time_limit: Duration,
        mut on_output: impl FnMut(&[u8]),
    ) -> Result<Ending> {
        let mut deadline = Instant::now() + time_limit;
        let channel = self.mux.open(Purpose::Command { language })?;
        let (mut sender, mut report) = (channel.sender, channel.receiver);
        let sent = timeout(START_TIMEOUT, sender.send(source.into())).await;
        sent.ok()
            .and_then(Result::ok)
            .ok_or_else(|| anyhow!("the container did not take the command"))?;
        drop(sender);

        let mut room = MAX_OUTPUT_BYTES;
        let mut cut_short = None;
        loop {
            let limit_reached = tokio::select! {
                biased;
                () = sleep_until(deadline) => Ending::OutOfTime,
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
            deadline = Instant::now() + STOP_GRACE;
            let _ = self.mux.open(Purpose::Stop);
        }
        let report = timeout(STOP_GRACE, report.read_to_end(1024)).await.ok().and_then(Result::ok);
        let report = report.and_then(|json| serde_json::from_slice::<Report>(&json).ok());
        Ok(cut_short.or(report.map(Ending::Exited)).unwrap_or(Ending::Lost))
    }
}
