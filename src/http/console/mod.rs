//! The console: its files, and the checks on every request of its pages.

mod chat;
mod records;
mod rules;
mod settings;

use std::net::SocketAddr;
use std::sync::atomic::Ordering;

use axum::extract::{ConnectInfo, DefaultBodyLimit, Path, Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, HeaderName, ORIGIN,
    REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use url::{Host, Url};

use super::{Refusal, Site, bearer_token};
use crate::net::{HostAndPort, host_name};
use crate::protocol::MAX_UPLOAD_BYTES;
use crate::tools::Services;

macro_rules! assets {
    ($($name:literal),+) => { [$(($name, include_str!(concat!("assets/", $name)))),+] };
}

const ASSETS: [(&str, &str); 13] = assets!(
    "index.html",
    "style.css",
    "icon.svg",
    "api.js",
    "app.js",
    "chat.js",
    "dom.js",
    "files.js",
    "policy.js",
    "reports.js",
    "runs.js",
    "settings.js",
    "tasks.js"
);
/// With Trusted Types and no policy for them, no script can turn text into markup.
const GUARDS: [(HeaderName, &str); 4] = [
    (
        CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob:; media-src blob:; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    (REFERRER_POLICY, "same-origin"),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (CACHE_CONTROL, "no-store"),
];

type Reply = Result<Json<Value>, Refusal>;

fn reply(value: impl serde::Serialize) -> Reply {
    Ok(Json(json!(value)))
}

/// For work on disk.
async fn blocking<T: Send + 'static>(
    site: &Site,
    work: impl FnOnce(&Services) -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let services = site.services().clone();
    tokio::task::spawn_blocking(move || work(&services)).await?
}

pub fn routes(site: &Site) -> Router<Site> {
    let api = [chat::routes(), records::routes(), rules::routes(), settings::routes()]
        .into_iter()
        .fold(Router::new(), Router::merge);
    let api = api.route("/logout", post(log_out)).layer(DefaultBodyLimit::max(MAX_UPLOAD_BYTES));
    let api = api
        .route_layer(from_fn_with_state(site.clone(), require_login))
        .route("/login", post(log_in));
    let pages = Router::new()
        .route("/", get(async || asset("index.html")))
        .route("/console/{name}", get(async |Path(name): Path<String>| asset(&name)));
    pages.nest("/console/api", api).route_layer(from_fn_with_state(site.clone(), guard))
}

fn asset(name: &str) -> Response {
    let Some((_, content)) = ASSETS.iter().find(|(own, _)| *own == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    (
        [(
            CONTENT_TYPE,
            format!("{}; charset=utf-8", mime_guess::from_path(name).first_or_octet_stream()),
        )],
        *content,
    )
        .into_response()
}

/// A stranger's page can lead a name of its own to this machine, but not an address, localhost or a Tailscale name.
fn is_own_name(host: &Url, listed: &[HostAndPort]) -> bool {
    let name = host_name(host);
    !matches!(host.host(), Some(Host::Domain(_)))
        || name == "localhost"
        || name.ends_with(".ts.net")
        || listed.iter().any(|own| own.host == name)
}

async fn guard(
    State(site): State<Site>,
    request: Request,
    next: Next,
) -> Result<impl IntoResponse, Refusal> {
    check_source(request.headers(), &site.hosts)?;
    Ok((GUARDS, next.run(request).await))
}

fn check_source(headers: &HeaderMap, hosts: &[HostAndPort]) -> Result<(), Refusal> {
    let header = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    let named = header(HOST).unwrap_or_default();
    let forbidden = |why: &str| Refusal(StatusCode::FORBIDDEN, why.into());
    if !Url::parse(&format!("http://{named}")).is_ok_and(|host| is_own_name(&host, hosts)) {
        return Err(forbidden(
            "The console does not answer under this name. If it is yours, add it to http.hosts in config.yaml.",
        ));
    }
    if header(ORIGIN).is_some_and(|origin| {
        origin.split_once("://").is_none_or(|(_, from)| !from.eq_ignore_ascii_case(named))
    }) {
        return Err(forbidden(
            "This request comes from another site. A proxy must pass on the Host header as it is.",
        ));
    }
    Ok(())
}

async fn require_login(
    State(site): State<Site>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    match site.access.is_logged_in(bearer_token(request.headers()).unwrap_or_default())? {
        true => Ok(next.run(request).await),
        false => Err(Refusal(StatusCode::UNAUTHORIZED, "Log in first.".into())),
    }
}

#[derive(Deserialize)]
struct Login {
    secret: String,
}

async fn log_in(
    State(site): State<Site>,
    ConnectInfo(from): ConnectInfo<SocketAddr>,
    Json(Login { secret }): Json<Login>,
) -> Reply {
    let login = site.access.log_in(&secret, from.ip())?;
    site.services().tasks.has_console.store(true, Ordering::Relaxed);
    reply(login)
}

#[derive(Deserialize)]
struct Logout {
    everywhere: bool,
}

async fn log_out(
    State(site): State<Site>,
    headers: HeaderMap,
    Json(Logout { everywhere }): Json<Logout>,
) -> Reply {
    site.access.log_out(bearer_token(&headers).filter(|_| !everywhere))?;
    // Open pages look at their login again.
    let _ = site.web.news.send(None);
    reply(())
}
