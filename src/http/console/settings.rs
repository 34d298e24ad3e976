//! The first run: the model, the bot and the time zone.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use axum::extract::State;
use axum::http::HeaderMap;
use axum::routing::{get, post};
use axum::{Json, Router};
use qrcodegen::{QrCode, QrCodeEcc};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Reply, Site, reply};
use crate::channels::telegram::Bot;
use crate::config::{Given, Loaded, ModelConfig};
use crate::http::bearer_token;
use crate::model::trial::find_ollama;

/// For the answer to reach the page.
const BEFORE_RESTART: Duration = Duration::from_millis(100);

pub fn routes() -> Router<Site> {
    Router::new()
        .route("/status", get(status))
        .route(
            "/ollama",
            get(async |State(site): State<Site>| reply(find_ollama(&site.services().net).await)),
        )
        .route("/model", post(choose_model))
        .route(
            "/settings",
            post(async |State(site): State<Site>, headers: HeaderMap, Json(changes)| {
                reply(give(&site, changes, bearer_token(&headers).unwrap_or_default()).await?)
            }),
        )
}

/// With its QR code as the path of an SVG.
fn pairing(link: String) -> Option<Value> {
    let code = QrCode::encode_text(&link, QrCodeEcc::Medium).ok()?;
    let places = (0..code.size()).flat_map(|y| (0..code.size()).map(move |x| (x, y)));
    let path: String = places
        .filter(|(x, y)| code.get_module(*x, *y))
        .map(|(x, y)| format!("M{x} {y}h1v1h-1z"))
        .collect();
    Some(json!({"link": link, "size": code.size(), "path": path}))
}

async fn status(State(site): State<Site>) -> Reply {
    let agent = site.gateway.agent();
    let (model, _) = agent.model.line_up().remove(0);
    let is_set_up =
        model.missing().is_none() && (!model.is_optional || agent.model.check().await.is_ok());
    let bot = site.bot.as_ref().map(
        |bot| json!({"name": bot.known_name(), "pairing": bot.pairing_link().and_then(pairing)}),
    );
    let given: Vec<_> = Given::read(&agent.services.home)?.0.into_keys().collect();
    reply(json!({
        "version": env!("CARGO_PKG_VERSION"), "start": site.start, "model": is_set_up.then(|| model.to_string()),
        "timezone": agent.timezone, "fixed": site.fixed, "given": given, "bot": bot,
    }))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Wish {
    name: String,
    url: String,
    key: String,
}

fn filled<T: TryFrom<String, Error: std::fmt::Display>>(
    what: &str,
    text: &str,
) -> Result<Option<T>> {
    let parsed = Some(text.trim().to_owned()).filter(|text| !text.is_empty()).map(T::try_from);
    parsed.transpose().map_err(|why| anyhow!("{what}: {why}"))
}

async fn choose_model(
    State(site): State<Site>,
    Json(Wish { name, url, key }): Json<Wish>,
) -> Reply {
    let wish = ModelConfig {
        name: filled("Model", &name)?,
        base_url: filled("Server", &url)?,
        api_key: filled("API key", &key)?,
        ..<_>::default()
    };
    if wish.name.is_none() && wish.base_url.is_none() && wish.api_key.is_none() {
        return Err(anyhow!("Give a key, or a server and a model.").into());
    }
    let model = &site.gateway.agent().model;
    model.try_and_switch(wish).await?;
    reply(format!("{} works, and is in use.", model.line_up()[0].0))
}

/// An empty value takes a setting away. Returns whether Steward starts afresh for them.
async fn give(site: &Site, changes: BTreeMap<String, String>, login: &str) -> Result<bool> {
    let home = &site.services().home;
    let (mut given, mut restarts) = (Given::read(home)?, false);
    for (key, value) in &changes {
        ensure!(
            Given::KEYS.contains(&&**key) && !site.fixed.contains(&&**key),
            "{key} is set in config.yaml or the environment."
        );
        let value = value.trim();
        let before = if value.is_empty() {
            given.0.remove(key)
        } else {
            given.0.insert(key.clone(), value.into())
        };
        let before = if key == "timezone" {
            site.gateway.agent().timezone.into()
        } else {
            before.unwrap_or_default()
        };
        restarts |= before != value;
    }
    // What would keep Steward from starting again is refused now.
    let ours = |why: anyhow::Error| {
        anyhow!(
            format!("{why:#}").replace(&format!("environment variable {}: ", Given::SOURCE), "")
        )
    };
    let loaded = Loaded::with_given(home, &given).map_err(ours)?;
    crate::app::check_files(home, &loaded)?;
    let telegram = &loaded.config.telegram;
    if let Some(token) = telegram.token.as_ref().filter(|_| changes.contains_key("telegram.token"))
    {
        Bot::new(token, telegram, site.gateway.store())?.name().await?;
    }
    given.write(home)?;
    if changes.contains_key("http.token") {
        // Whoever had the old one could log in with it.
        site.access.keep_only(login)?;
    }
    if restarts {
        let restart = site.restart.clone();
        tokio::spawn(async move {
            tokio::time::sleep(BEFORE_RESTART).await;
            restart.cancel();
        });
    }
    Ok(restarts)
}
