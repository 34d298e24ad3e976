//! The one Chromium, in a sealed container. It starts at first use, and stops when idle.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, ensure};
use futures_util::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::codec::{Framed, LinesCodec};
use tokio_util::task::AbortOnDropHandle;
use url::Url;

use crate::config::BrowserConfig;
use crate::folders::SandboxPath;
use crate::gate::Seal;
use crate::lock;
use crate::net::proxy::Socket;
use crate::sandbox::Channel;
use crate::tools::Context;
use crate::tools::run_code::{Attended, Enclosure, Launch, Resident};

/// The driver's own limits, on loading and downloading, add up to less.
const COMMAND_TIME: Duration = Duration::from_mins(6);
/// For Chromium to save its profile.
const CLOSING_TIME: Duration = Duration::from_secs(3);
pub const STORAGE: &str = ".browser";
const MAX_REPLY_BYTES: usize = 8 << 20;

pub struct Browser {
    image: String,
    idle: Duration,
    /// A command takes the link out while it lasts, so one that is stopped ends the container.
    open: Arc<tokio::sync::Mutex<Option<Link>>>,
    /// It is not idle while anyone subscribes.
    holds: watch::Sender<()>,
    closer: Mutex<Option<AbortOnDropHandle<()>>>,
}

type Lines = Framed<Box<dyn Socket>, LinesCodec>;

struct Link {
    lines: Lines,
    resident: Resident,
}

/// For `browser-image/driver.py`. An act is carried out only on its `origin`.
#[derive(Serialize)]
#[serde(tag = "do", rename_all = "snake_case")]
pub enum Command {
    /// A page that `is_held` follows no redirect to another site.
    Open {
        url: String,
        is_held: bool,
        /// The element that leads there.
        link: Option<u32>,
    },
    Read {
        wait: u8,
        scroll: u8,
    },
    Inspect {
        refs: Vec<u32>,
    },
    /// With the first of `refs` marked.
    Screenshot {
        refs: Vec<u32>,
    },
    Click {
        refs: Vec<u32>,
        origin: String,
    },
    Type {
        refs: Vec<u32>,
        origin: String,
        texts: Vec<String>,
        enter: bool,
    },
    Upload {
        refs: Vec<u32>,
        origin: String,
        path: String,
    },
}

/// All of it is outside text.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reply {
    pub error: Option<String>,
    /// The command failed, and may yet have taken effect.
    pub is_unknown: bool,
    pub url: String,
    pub title: String,
    pub status: u16,
    pub outline: String,
    pub elements: Vec<Element>,
    /// A JPEG in base64.
    pub picture: String,
    pub notes: Vec<String>,
    pub downloads: Vec<Download>,
}

#[derive(Deserialize)]
pub struct Element {
    pub label: String,
    pub link: Option<String>,
    /// Its frame's.
    pub origin: String,
}

#[derive(Deserialize)]
pub struct Download {
    pub name: String,
    /// In the browser's own workspace.
    pub path: SandboxPath,
}

/// What the owner has let the current call do.
#[derive(Clone)]
pub enum Browsing {
    Reading,
    Opening(Url),
    ActingOn(Url),
}

/// A call's turn with the browser.
pub struct Turn<'a> {
    browser: &'a Browser,
    link: tokio::sync::MutexGuard<'a, Option<Link>>,
    /// With the browser's own storage as its workspace.
    pub sealed: Context,
}

impl Browser {
    pub fn new(config: &BrowserConfig) -> Option<Self> {
        let (open, holds, closer) = <_>::default();
        Some(Self { image: config.image.clone()?, idle: config.idle, open, holds, closer })
    }

    /// Keeps the pages open until it is dropped, as while the owner is asked about one.
    pub(super) fn hold(&self) -> impl Send + Sync + use<> {
        self.holds.subscribe()
    }

    pub(super) async fn turn(&self, browsing: Browsing, context: &Context) -> Result<Turn<'_>> {
        let is_read_only = context.services.gate.policy.current().chat.read_only;
        ensure!(
            !is_read_only,
            "Not run: read-only mode is on, and the browser writes to its profile; use web_fetch"
        );
        let enclosure = Enclosure {
            storage: context.services.home.extension(STORAGE),
            seal: Seal { name: "the browser".into(), ..<_>::default() }.into(),
            image: Some(self.image.clone()),
            browsing: Some(browsing),
            ..<_>::default()
        };
        let sealed = context.enclosed(enclosure).await?.map_err(|failure| anyhow!(failure.note))?;
        let link = timeout(COMMAND_TIME, self.open.lock())
            .await
            .context("Not run: the browser is busy")?;
        *lock(&self.closer) = None;
        Ok(Turn { browser: self, link, sealed })
    }

    pub async fn shut_down(&self) {
        close(self.open.try_lock().ok().and_then(|mut link| link.take())).await;
    }
}

async fn close(link: Option<Link>) {
    let Some(Link { mut lines, resident }) = link else { return };
    let _ = lines.send(json!({"do": "close"}).to_string()).await;
    let _ = timeout(CLOSING_TIME, lines.next()).await;
    drop(resident);
}

impl Turn<'_> {
    pub async fn ask(&mut self, command: &Command) -> Result<Reply> {
        let (origin, mut line) = (&self.sealed.origin, serde_json::to_value(command)?);
        // A task's call that waits for a yes moves to another conversation, and needs the same page.
        let task = origin.run.mandate.as_ref().map(|mandate| format!("task {}", mandate.task));
        line["tab"] = task.unwrap_or(origin.conversation.to_string()).into();
        let (lines, resident) = self.link.take().map(|link| (link.lines, link.resident)).unzip();
        let work = |stdio: Option<Channel>| async move {
            let codec = LinesCodec::new_with_max_length(MAX_REPLY_BYTES);
            let new = stdio.map(|stdio| Lines::new(Box::new(stdio.into_stream()), codec));
            let mut lines = new.or(lines).context("it has no link")?;
            lines.send(line.to_string()).await?;
            let reply: Reply = serde_json::from_str(&lines.next().await.context("it has ended")??)?;
            Ok((lines, reply))
        };
        let launch = Launch { program: None, arguments: Vec::new() };
        let Attended { result, resident, remarks } =
            Resident::attend(resident, launch, COMMAND_TIME, &self.sealed, work).await?;
        let mut reply = match result.unwrap_or(Err(anyhow!("it took too long"))) {
            Ok((lines, reply)) => {
                *self.link = resident.map(|resident| Link { lines, resident });
                reply
            }
            Err(why) => {
                let error = Some(format!("The browser stopped, and its pages are closed: {why:#}"));
                Reply { error, is_unknown: true, ..<_>::default() }
            }
        };
        reply.notes.extend(remarks);
        Ok(reply)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let Browser { open, holds, idle, closer, .. } = self.browser;
        let (open, holds, idle) = (open.clone(), holds.clone(), *idle);
        let when_idle = async move {
            holds.closed().await;
            sleep(idle).await;
            let mut link = open.lock().await;
            close(link.take()).await;
            crate::allocator::give_back_free_memory();
        };
        *lock(closer) = Some(AbortOnDropHandle::new(tokio::spawn(when_idle)));
    }
}
