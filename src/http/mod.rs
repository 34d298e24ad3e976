//! The HTTP server. `/health` needs no login, so it says nothing private.

pub mod access;
mod console;
mod hooks;
mod openai;
mod share;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::extract::{ConnectInfo, FromRequestParts, Request, State};
use axum::http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_TYPE, UPGRADE, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use self::access::Access;
use crate::channels::telegram::Bot;
use crate::channels::terminal::{Connection, Desk, PROTOCOL};
use crate::channels::web::Web;
use crate::config::scrub;
use crate::gateway::{self, Gateway};
use crate::net::HostAndPort;
use crate::scheduler::Scheduler;
use crate::tools::Services;

pub type Site = Arc<Shared>;

pub struct Shared {
    pub gateway: Gateway,
    pub desk: Desk,
    pub scheduler: Arc<Scheduler>,
    pub web: Arc<Web>,
    pub bot: Option<Arc<Bot>>,
    pub access: Access,
    pub hosts: Vec<HostAndPort>,
    /// The settings that the console cannot change.
    pub fixed: Vec<&'static str>,
    /// Tells this start from the next, which `restart` brings about.
    pub start: String,
    pub restart: CancellationToken,
}

pub struct Refusal(StatusCode, String);

/// A request that has `http.token`.
struct Owner;

pub async fn serve(site: Site, listener: TcpListener) -> std::io::Result<()> {
    let routes = Router::new()
        .route("/health", get(health))
        .route("/metrics", get(metrics))
        .route("/terminal", get(terminal))
        .route("/hooks/{name}", post(hooks::post))
        .route("/share/{token}/{name}", get(share::get))
        .merge(openai::routes())
        .merge(console::routes(&site));
    let routes = routes.fallback((
        StatusCode::NOT_FOUND,
        "Nothing is here. The console is at /, and a hook at /hooks/NAME.\n",
    ));
    let wrong_method =
        (StatusCode::METHOD_NOT_ALLOWED, "That takes another method. A hook takes POST.\n");
    let routes = routes.method_not_allowed_fallback(wrong_method).with_state(site);
    // Or each piece of a streamed answer would wait for the one before to be acknowledged.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    axum::serve(listener, routes.into_make_service_with_connect_info::<SocketAddr>()).await
}

impl Shared {
    fn services(&self) -> &Arc<Services> {
        &self.gateway.agent().services
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        let status = if crate::store::is_passing(&error) {
            StatusCode::SERVICE_UNAVAILABLE
        } else {
            StatusCode::BAD_REQUEST
        };
        Self(status, scrub(&format!("{error:#}")))
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let challenge =
            (self.0 == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.0, challenge, [(X_CONTENT_TYPE_OPTIONS, "nosniff")], self.1 + "\n").into_response()
    }
}

impl FromRequestParts<Site> for Owner {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, site: &Site) -> Result<Self, Refusal> {
        let ConnectInfo(from) =
            parts.extensions.get::<ConnectInfo<SocketAddr>>().expect("the server adds it");
        site.access.check_token(bearer_token(&parts.headers), from.ip()).map(|()| Self)
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

async fn health(State(site): State<Site>) -> impl IntoResponse {
    let health = (site.desk.health)().await;
    (if health.ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health))
}

async fn metrics(State(site): State<Site>, _: Owner) -> Result<impl IntoResponse, Refusal> {
    let health = (site.desk.health)().await;
    let text = site.gateway.store().tx(|tx| gateway::metrics(tx, site.gateway.agent(), &health))?;
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

/// The connection then carries what the socket in the home does.
async fn terminal(
    State(site): State<Site>,
    _: Owner,
    request: Request,
) -> Result<impl IntoResponse, Refusal> {
    if request.headers().get(UPGRADE).is_none_or(|wanted| wanted != PROTOCOL) {
        return Err(Refusal(
            StatusCode::UPGRADE_REQUIRED,
            "This is for `steward chat --url`. A proxy must pass on its Upgrade header.".into(),
        ));
    }
    tokio::spawn(async move {
        if let Ok(stream) = hyper::upgrade::on(request).await {
            Desk { is_remote: true, ..site.desk.clone() }
                .attend(Connection::new(TokioIo::new(stream)))
                .await;
        }
    });
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, PROTOCOL)]))
}
