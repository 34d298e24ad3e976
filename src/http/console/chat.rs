//! The console's chat: what is said, the stream of what happens, files, and answers to questions.

use std::time::Duration;

use anyhow::Context;
use axum::body::{Body, Bytes};
use axum::extract::{Path, Query, Request, State};
use axum::http::HeaderMap;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::stream;
use serde::Deserialize;
use serde_json::json;
use tower_http::services::ServeFile;

use super::{Refusal, Reply, Site, bearer_token, blocking, reply};
use crate::channels::web::Said;
use crate::config::write_private;
use crate::protocol::{self, Answer};
use crate::text::random_id;

/// Keeps a proxy from closing the stream.
const HEARTBEAT: Duration = Duration::from_secs(20);

pub fn routes() -> Router<Site> {
    Router::new()
        .route("/events", get(events))
        .route(
            "/say",
            post(async |State(site): State<Site>, Json(said): Json<Said>| {
                reply(site.web.hear(said).await?)
            }),
        )
        .route("/answer", post(answer))
        .route("/command", post(command))
        .route("/upload", post(upload))
        .route("/chat-file/{id}", get(download))
}

#[derive(Deserialize)]
struct After {
    after: i64,
}

/// A line of JSON for each piece of news, for as long as the login lasts.
async fn events(
    State(site): State<Site>,
    headers: HeaderMap,
    Query(After { after }): Query<After>,
) -> impl IntoResponse {
    let login = bearer_token(&headers).unwrap_or_default().to_owned();
    let (news, mut questions) = (site.web.news.subscribe(), site.gateway.store().watch_questions());
    questions.mark_changed();
    let lines =
        stream::unfold((news, questions, after), move |(mut news, mut questions, mut latest)| {
            let (site, login) = (site.clone(), login.clone());
            async move {
                let progress = tokio::select! {
                    news = news.recv() => news.ok().flatten(),
                    _ = questions.changed() => None,
                    () = tokio::time::sleep(HEARTBEAT) => None,
                };
                let line = match progress {
                    Some(progress) => json!({"progress": progress}),
                    None if site.access.is_logged_in(&login).ok()? => {
                        site.web.catch_up(&mut latest).ok()?
                    }
                    None => return None,
                };
                Some((anyhow::Ok(format!("{line}\n")), (news, questions, latest)))
            }
        });
    (
        [(CONTENT_TYPE.as_str(), "application/x-ndjson"), ("x-accel-buffering", "no")],
        Body::from_stream(lines),
    )
}

#[derive(Deserialize)]
struct Answered {
    id: String,
    answer: Answer,
}

/// As if it had been given where the question was asked, which then shows the verdict too.
async fn answer(State(site): State<Site>, Json(Answered { id, answer }): Json<Answered>) -> Reply {
    let asked =
        site.gateway.store().tx(|tx| tx.question(&id))?.filter(|asked| asked.verdict.is_none());
    let asked = asked.context("That question has been settled already.")?;
    reply(
        site.gateway
            .submit(&asked.asked_in, None, protocol::Request::Answer { question: id, answer })
            .await?,
    )
}

#[derive(Deserialize)]
struct Typed {
    text: String,
}

async fn command(State(site): State<Site>, Json(Typed { text }): Json<Typed>) -> Reply {
    reply(site.gateway.carry_out(text).await?)
}

async fn upload(State(site): State<Site>, content: Bytes) -> Reply {
    let id = random_id(12);
    reply(
        blocking(&site, move |services| {
            write_private(&services.home.chat_file(&id)?, &content).map(|()| id)
        })
        .await?,
    )
}

async fn download(
    State(site): State<Site>,
    Path(id): Path<String>,
    request: Request,
) -> Result<impl IntoResponse, Refusal> {
    let mut file = ServeFile::new_with_mime(
        site.services().home.chat_file(&id)?,
        &mime::APPLICATION_OCTET_STREAM,
    );
    Ok(file.try_call(request).await.context("It cannot be read.")?)
}
