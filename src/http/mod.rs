//! The HTTP server. `/health` needs no login, so it says nothing private.

mod hooks;
mod share;

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use tokio::net::TcpListener;

use crate::config::Secret;
use crate::gateway::{self, Gateway};
use crate::health::HealthSource;
use crate::scheduler::Scheduler;
use crate::text::digest;

#[derive(Clone)]
pub struct Site {
    pub gateway: Gateway,
    pub scheduler: Arc<Scheduler>,
    pub health: HealthSource,
    pub token: Option<Secret>,
}

impl Site {
    pub async fn serve(self, listener: TcpListener) -> std::io::Result<()> {
        let routes = Router::new()
            .route("/health", get(health))
            .route("/metrics", get(metrics))
            .route("/hooks/{name}", post(hooks::post))
            .route("/share/{token}/{name}", get(share::get));
        let routes = routes
            .fallback((StatusCode::NOT_FOUND, "Nothing is here. A hook is at /hooks/NAME.\n"));
        let wrong_method =
            (StatusCode::METHOD_NOT_ALLOWED, "A hook takes POST, and all else GET.\n");
        axum::serve(listener, routes.method_not_allowed_fallback(wrong_method).with_state(self))
            .await
    }

    /// Digests are compared so that the time taken says nothing of the token.
    fn admits(&self, headers: &HeaderMap) -> bool {
        let tokens = self.token.as_ref().zip(bearer_token(headers));
        tokens.is_some_and(|(token, given)| digest(given) == digest(token.expose()))
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

async fn health(State(site): State<Site>) -> impl IntoResponse {
    let health = (site.health)().await;
    (if health.ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health))
}

async fn metrics(State(site): State<Site>, headers: HeaderMap) -> Response {
    if !site.admits(&headers) {
        let how = "Set http.token, and send it as `Authorization: Bearer TOKEN`.\n";
        return (StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], how).into_response();
    }
    let health = (site.health)().await;
    match site.gateway.store().tx(|tx| gateway::metrics(tx, site.gateway.agent(), &health)) {
        Ok(text) => {
            ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text).into_response()
        }
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}\n")).into_response(),
    }
}
