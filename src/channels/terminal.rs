//! The core's side of the socket that the `steward` commands connect to. One JSON value a line.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use chrono::NaiveDate;
use futures_util::{SinkExt, StreamExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::UnixListener;
use tokio_util::codec::{Framed, LinesCodec};
use tokio_util::task::TaskTracker;

use crate::doctor::{Doctor, Finding};
use crate::gateway::{Gateway, Undoable, undoable};
use crate::health::{Health, HealthSource};
use crate::http::access;
use crate::net::proxy::Socket;
use crate::protocol::{Command, Event, Request};
use crate::search::{Hit, Kind, Query};
use crate::store::{AuditEntry, Feed};
use crate::tasks::{self, OWNER, Order, TaskView};
use crate::tools::Services;

/// For the `Upgrade` header, where a command reaches the core over HTTP.
pub const PROTOCOL: &str = "steward";
const MAX_LINE_BYTES: usize = 64 << 20;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ToCore {
    Health,
    Doctor,
    ConsoleLink,
    Audit {
        limit: u32,
    },
    Undoable,
    Search {
        query: String,
        limit: usize,
        since: Option<NaiveDate>,
        until: Option<NaiveDate>,
    },
    /// All tasks or one, as words or as data; or an order to one.
    Tasks {
        name: Option<String>,
        order: Option<Order>,
        as_data: bool,
    },
    /// Joins the named conversation, after which only requests follow.
    Join {
        name: String,
    },
    Request(Request),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FromCore {
    Health(Health),
    Findings(Vec<Finding>),
    Audit(AuditEntry),
    Undoable(Vec<Undoable>),
    Tasks(Vec<TaskView>),
    Text(String),
    /// With what the search could not take in.
    Found(Vec<Found>, Vec<String>),
    Event(Event),
    /// The first so many requests are answered, or the listing is over.
    Idle {
        requests: u64,
    },
    Error(String),
}

/// What `steward memory search --json` prints.
#[derive(Debug, Serialize, Deserialize)]
pub struct Found {
    /// Relative to the home.
    pub path: String,
    pub line: u32,
    pub text: String,
    pub score: f64,
}

pub struct Connection(Framed<Box<dyn Socket>, LinesCodec>);

impl Connection {
    pub fn new(stream: impl Socket + 'static) -> Self {
        Self(Framed::new(Box::new(stream), LinesCodec::new_with_max_length(MAX_LINE_BYTES)))
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        Ok(self.0.send(serde_json::to_string(message)?).await?)
    }

    /// `None` when the other side has gone. Safe to cancel.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        let Some(Ok(line)) = self.0.next().await else { return Ok(None) };
        serde_json::from_str(&line).context("the running Steward is another version; restart it")
    }
}

/// What a client can reach.
#[derive(Clone)]
pub struct Desk {
    pub gateway: Gateway,
    pub health: HealthSource,
    pub doctor: Arc<Doctor>,
    /// The console's, as this machine reaches it. Only `steward serve` has one.
    pub console_port: Option<u16>,
    /// The client cannot open this machine's files.
    pub is_remote: bool,
}

pub async fn listen(listener: UnixListener, desk: Desk, clients: TaskTracker) {
    let mut serving = tokio::task::JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            continue;
        };
        while serving.try_join_next().is_some() {}
        serving.spawn(clients.track_future(desk.clone().attend(Connection::new(stream))));
    }
}

impl Desk {
    pub async fn attend(self, mut client: Connection) {
        if let Err(error) = serve(&mut client, &self).await {
            let _ = client.send(&FromCore::Error(format!("{error:#}"))).await;
        }
    }
}

async fn serve(
    client: &mut Connection,
    Desk { gateway, health, doctor, console_port, is_remote }: &Desk,
) -> Result<()> {
    match client.receive().await? {
        None => Ok(()),
        Some(ToCore::Health) => client.send(&FromCore::Health(health().await)).await,
        Some(ToCore::Doctor) => client.send(&FromCore::Findings(doctor.examine().await)).await,
        Some(ToCore::ConsoleLink) => {
            let port = console_port.context("only `steward serve` has the console")?;
            client
                .send(&FromCore::Text(access::new_link(
                    gateway.store(),
                    port,
                    access::ASKED_LINK_SECONDS,
                )?))
                .await
        }
        Some(ToCore::Audit { limit }) => {
            for entry in gateway.store().tx(|tx| tx.audit(limit))? {
                client.send(&FromCore::Audit(entry)).await?;
            }
            client.send(&FromCore::Idle { requests: 0 }).await
        }
        Some(ToCore::Undoable) => {
            client.send(&FromCore::Undoable(gateway.store().tx(|tx| undoable(tx, None))?)).await
        }
        Some(ToCore::Tasks { name, order, as_data }) => {
            client.send(&about_tasks(gateway, name, order, as_data)?).await
        }
        Some(ToCore::Search { query, limit, since, until }) => {
            client.send(&search(gateway, Query::asked(&query, limit, since, until)?).await?).await
        }
        Some(ToCore::Join { name }) => {
            let conversation = format!("terminal:{name}");
            // The newest terminal wins: `docker exec` leaves the old one running when its window closes.
            let mut feed = gateway.attach(&conversation)?;
            let result = converse(client, gateway, &conversation, &mut feed, *is_remote).await;
            // As with any program, closing the terminal ends the work.
            if !feed.is_closed() && gateway.is_busy(&conversation)? {
                gateway.submit(&conversation, None, Request::Command(Command::Stop)).await?;
                while let Ok(unseen) = feed.try_recv() {
                    if !matches!(
                        unseen.event,
                        Event::File { .. } | Event::Report(_) | Event::Question(_)
                    ) {
                        gateway.delivered(&unseen)?;
                    }
                }
            }
            result
        }
        Some(ToCore::Request(_)) => bail!("join a conversation first"),
    }
}

async fn search(gateway: &Gateway, query: Query) -> Result<FromCore> {
    let Services { memory, home, .. } = &*gateway.agent().services;
    let (hits, home) = (memory.search(query).await?, home.root().canonicalize()?);
    let found = |hit: Hit| {
        let outside = memory
            .file_of(&hit)
            .filter(|_| hit.kind == Kind::Notes)
            .and_then(|file| pathdiff::diff_paths(file, &home));
        let path = outside.map_or(hit.path, |path| path.display().to_string());
        Found {
            path,
            line: hit.line,
            text: hit.text,
            score: (f64::from(hit.score) * 1000.0).round() / 1000.0,
        }
    };
    Ok(FromCore::Found(hits.into_iter().map(found).collect(), memory.troubles()))
}

fn about_tasks(
    gateway: &Gateway,
    name: Option<String>,
    order: Option<Order>,
    as_data: bool,
) -> Result<FromCore> {
    let all = &gateway.agent().services.tasks;
    gateway.store().synced_tx(|tx| {
        let task = name.map(|name| tasks::find(tx, OWNER, &name)).transpose()?;
        Ok(match (task, order, as_data) {
            (Some(task), Some(order), _) => FromCore::Text(all.carry_out(tx, order, task)?),
            (Some(task), None, true) => {
                FromCore::Tasks(vec![TaskView::of(&task, tx.jobs_of(task.id)?)])
            }
            (Some(task), None, false) => FromCore::Text(all.show(tx, &task)?),
            (None, _, true) => FromCore::Tasks(all.views(tx, OWNER)?),
            (None, _, false) => FromCore::Text(all.list(tx, OWNER, u32::MAX)?.text),
        })
    })
}

async fn converse(
    client: &mut Connection,
    gateway: &Gateway,
    conversation: &str,
    feed: &mut Feed,
    is_remote: bool,
) -> Result<()> {
    let (mut owes_idle, mut requests) = (true, 0);
    loop {
        // In this order: a run's last event is in the feed by the time that it is no longer busy.
        if owes_idle && feed.is_empty() && !gateway.is_busy(conversation)? && feed.is_empty() {
            client.send(&FromCore::Idle { requests }).await?;
            owes_idle = false;
        }
        tokio::select! {
            message = client.receive() => match message? {
                Some(ToCore::Request(request)) => {
                    gateway.submit(conversation, None, request).await?;
                    (owes_idle, requests) = (true, requests + 1);
                }
                _ => return Ok(()),
            },
            delivery = feed.recv() => {
                let delivery = delivery.context("this conversation was opened in another terminal")?;
                let owners_chat = gateway.agent().services.tasks.owners_chat();
                if let (Event::File { name, .. }, Some(id)) = (&delivery.event, delivery.id)
                    && is_remote
                    && owners_chat != conversation
                {
                    gateway.store().tx(|tx| {
                        tx.remove_from_outbox(id)?;
                        tx.notify(conversation, format!("{name} goes to your own chat."))?;
                        tx.enqueue(&owners_chat, delivery.event.clone())
                    })?;
                    continue;
                }
                client.send(&FromCore::Event(delivery.event.clone())).await?;
                // A terminal keeps no history, so a question stays due until it is settled.
                if !matches!(delivery.event, Event::Question(_)) {
                    gateway.delivered(&delivery)?;
                }
            }
        }
    }
}
