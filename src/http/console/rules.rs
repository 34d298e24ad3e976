//! What the owner edits in the console: memory, skills, the policy and secrets.

use anyhow::{Result, ensure};
use axum::extract::{Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::json;

use super::{Reply, Site, blocking, reply};
use crate::config::read_text;
use crate::gate::policy_file;
use crate::gateway::policy::{entries, remove_entry};
use crate::memory::unless_changed;
use crate::net::HostAndPort;
use crate::secrets::{Credential, Hidden, Stored, parse_name};
use crate::text::{self, reveal_invisible};
use crate::tools::added_kinds;

const POLICY: &str = "policy.yaml";
const CHANGES_LISTED: usize = 30;

/// Each request has the fields that it needs.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    path: String,
    text: String,
    digest: String,
    id: String,
    entry: String,
    host: String,
    is_listed: bool,
    name: String,
    hosts: String,
    value: String,
}

pub fn routes() -> Router<Site> {
    let files = async |State(site): State<Site>| {
        reply(blocking(&site, |services| Ok(services.memory.editable_files())).await?)
    };
    let skills = async |State(site): State<Site>| {
        reply(
            blocking(&site, |services| Ok(services.skills.as_ref().map(|all| all.as_json())))
                .await?,
        )
    };
    let remove_rule = async |State(site): State<Site>, Json(Fields { entry, .. })| {
        reply(site.services().gate.policy.change(|chat| remove_entry(&entry, chat))?)
    };
    let remove_secret = async |State(site): State<Site>, Json(Fields { name, .. })| {
        reply(site.services().net.secrets.remove(&name_of_secret(&name)?)?)
    };
    Router::new()
        .route("/files", get(files))
        .route("/file", get(read).post(save))
        .route("/history", get(history))
        .route("/change", get(change))
        .route("/skills", get(skills))
        .route("/policy", get(policy))
        .route("/policy-entry", post(remove_rule))
        .route("/private-host", post(private_host))
        .route("/secrets", get(secrets))
        .route("/secret", post(set_secret))
        .route("/remove-secret", post(remove_secret))
}

async fn read(State(site): State<Site>, Query(Fields { path, .. }): Query<Fields>) -> Reply {
    let services = site.services();
    let text = if path == POLICY {
        read_text(&services.home.policy_file(), 1 << 20)
    } else {
        services.memory.read_for_editor(&path)
    }?;
    reply(json!({"digest": text::digest(&text), "text": text}))
}

async fn save(
    State(site): State<Site>,
    Json(Fields { path, text, digest, .. }): Json<Fields>,
) -> Reply {
    match path == POLICY {
        true => {
            blocking(&site, move |services| {
                policy_file::change(
                    &services.home.policy_file(),
                    &services.gate.policy.known,
                    |now| unless_changed(now, &digest, &text),
                )
            })
            .await?
        }
        false => site.services().memory.save_from_editor(&path, text, digest).await?,
    }
    reply("Saved.")
}

async fn history(State(site): State<Site>, Query(Fields { path, .. }): Query<Fields>) -> Reply {
    let changes = site
        .services()
        .memory
        .history()
        .await?
        .changes(CHANGES_LISTED, &format!("./{path}"))
        .await?;
    reply(
        changes
            .into_iter()
            .map(|(id, at, title)| json!({"id": id, "at": at, "title": title}))
            .collect::<Vec<_>>(),
    )
}

async fn change(State(site): State<Site>, Query(Fields { id, .. }): Query<Fields>) -> Reply {
    reply(reveal_invisible(&text::shorten(
        &site.services().memory.history().await?.diff(&id).await?,
        1 << 20,
    )))
}

async fn policy(State(site): State<Site>) -> Reply {
    let services = site.services();
    let (now, added) =
        (services.gate.policy.current(), added_kinds(services.skills.as_deref(), &services.mcp));
    let actions: Vec<_> =
        services.gate.policy.known.actions.iter().chain(&added).map(|kind| kind.name).collect();
    reply(
        json!({"is_read_only": now.chat.read_only, "entries": entries(&now.chat), "private_hosts": now.file.private_hosts, "actions": actions, "error": now.error}),
    )
}

fn host(written: &str) -> Result<HostAndPort> {
    HostAndPort::try_from(written.trim().to_owned()).map_err(anyhow::Error::msg)
}

async fn private_host(
    State(site): State<Site>,
    Json(Fields { host: written, is_listed, .. }): Json<Fields>,
) -> Reply {
    let host = host(&written)?;
    let change = move |services: &crate::tools::Services| {
        let known = &services.gate.policy.known;
        policy_file::change(&services.home.policy_file(), known, |now| {
            policy_file::with_private_host(now, known, &host, is_listed)
        })
    };
    reply(blocking(&site, change).await?)
}

async fn secrets(State(site): State<Site>) -> Reply {
    let all = site.services().net.secrets.all().into_iter();
    reply(all.map(|(name, stored)| json!({"name": name, "kind": stored.kind(), "hosts": stored.host_list()})).collect::<Vec<_>>())
}

fn name_of_secret(written: &str) -> Result<String> {
    parse_name(written.trim()).map_err(anyhow::Error::msg)
}

async fn set_secret(
    State(site): State<Site>,
    Json(Fields { name, hosts, value, .. }): Json<Fields>,
) -> Reply {
    let save = || {
        let hosts = hosts
            .split([' ', ','])
            .filter(|word| !word.is_empty())
            .map(host)
            .collect::<Result<Vec<_>>>()?;
        ensure!(!hosts.is_empty(), "Name a host that it may be sent to.");
        let (name, stored) = (
            name_of_secret(&name)?,
            Stored { hosts, credential: Credential::Token(Hidden::token(&value)?) },
        );
        site.services()
            .net
            .secrets
            .set(&name, &stored)
            .map(|()| format!("Saved {name}, for {}.", stored.host_list()))
    };
    reply(save()?)
}
