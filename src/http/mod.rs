//! The HTTP server. `/health` needs no login, so it says nothing private.

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use tokio::net::TcpListener;

use crate::health::HealthSource;

pub async fn serve(listener: TcpListener, health: HealthSource) -> std::io::Result<()> {
    let report = move || async move {
        let health = health().await;
        (if health.ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(health))
    };
    axum::serve(listener, Router::new().route("/health", get(report))).await
}
