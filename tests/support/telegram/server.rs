//! The HTTP side: requests, long polls, downloads and outages.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, Multipart, Path, Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use serde_json::{Value, json};

use super::methods::{Refusal, Upload};
use super::{Shared, TOKEN, World, error, rules, schema};

/// A form has no types, and these stay text even where they look like JSON.
const TEXT_FIELDS: [&str; 4] = ["caption", "document", "parse_mode", "photo"];

pub fn router(shared: Arc<Shared>) -> Router {
    schema::load();
    Router::new()
        .route("/{bot}/{method}", post(handle))
        .route("/file/{bot}/{*path}", get(download))
        .with_state(shared)
}

/// Nothing, if the request is cut short, as when its sender is killed.
async fn read(request: Request) -> Option<(Value, Option<Upload>)> {
    if request.headers().get("content-type").is_none_or(|kind| kind == "application/json") {
        let body = Bytes::from_request(request, &()).await.ok()?;
        return Some((serde_json::from_slice(&body).unwrap_or_default(), None));
    }
    let mut form = Multipart::from_request(request, &()).await.unwrap();
    let (mut fields, mut upload) = (json!({}), None);
    while let Some(field) = form.next_field().await.ok()? {
        let (part, name) = (field.name()?.to_owned(), field.file_name().map(String::from));
        let bytes = field.bytes().await.ok()?;
        if let Some(name) = name {
            upload = Some(Upload { part, name, bytes: bytes.into() });
            continue;
        }
        let typed = serde_json::from_slice(&bytes).ok().filter(|_| !TEXT_FIELDS.contains(&&*part));
        fields[part] = typed.unwrap_or_else(|| String::from_utf8_lossy(&bytes).into());
    }
    Some((fields, upload))
}

fn respond(answer: Value) -> Response {
    let status = answer["error_code"].as_u64().unwrap_or(200) as u16;
    (StatusCode::from_u16(status).unwrap(), Json(answer)).into_response()
}

/// A body that fails makes the server drop the connection.
fn hang_up() -> Response {
    let failure = Err::<Bytes, _>(std::io::Error::other("offline"));
    Body::from_stream(futures_util::stream::iter([failure])).into_response()
}

impl World {
    /// Records a request, and returns the response if it is not to be served.
    fn turn_away(&mut self, bot: &str, method: &str, fields: &Value) -> Option<Response> {
        if self.is_offline {
            return Some(hang_up());
        }
        self.calls.push((method.into(), fields.clone(), Instant::now()));
        let planned = self.faults.iter().position(|(name, _)| *name == method);
        let fault = planned.and_then(|at| self.faults.remove(at)).map(|(_, fault)| fault);
        if bot == format!("bot{TOKEN}") { fault } else { Some(error(401, "Unauthorized")) }
            .map(respond)
    }

    fn complain(&mut self, method: &str, complaint: &str, fields: &Value) -> Response {
        let fields = fields.to_string();
        let shown = &fields[..fields.floor_char_boundary(5000)];
        self.complaints.push(format!("{method}: {complaint}: {shown}"));
        bad_request(complaint)
    }
}

fn bad_request(why: &str) -> Response {
    respond(error(400, &format!("Bad Request: {why}")))
}

async fn handle(
    State(shared): State<Arc<Shared>>,
    Path((bot, method)): Path<(String, String)>,
    request: Request,
) -> Response {
    let Some((mut fields, upload)) = read(request).await else { return hang_up() };
    let method = method.to_lowercase();
    let verdict = schema::check(&method, &fields).and_then(|()| rules::check(&method, &fields));
    if let Some(Upload { name, bytes, .. }) = &upload {
        fields["file"] = json!({"name": name, "content": String::from_utf8_lossy(bytes)});
    }
    let outages = {
        let mut world = shared.world.lock().unwrap();
        // A planned fault does not excuse a wrong request.
        let refusal = verdict.err().map(|why| world.complain(&method, &why, &fields));
        if let Some(response) = world.turn_away(&bot, &method, &fields).or(refusal) {
            return response;
        }
        if method != "getupdates" {
            return match world.act(&method, &fields, upload) {
                Ok(result) => respond(json!({"ok": true, "result": result})),
                Err(Refusal::Ordinary(why)) => bad_request(why),
                Err(Refusal::Complaint(why)) => world.complain(&method, why, &fields),
            };
        }
        if let Some(kinds) = fields["allowed_updates"].as_array() {
            world.allowed_updates.clone_from(kinds);
        }
        world.outages
    };
    poll(&shared, &fields, outages).await
}

async fn poll(shared: &Shared, fields: &Value, outages: usize) -> Response {
    let mut news = shared.news.subscribe();
    let deadline =
        tokio::time::Instant::now() + Duration::from_secs(fields["timeout"].as_u64().unwrap_or(0));
    let limit = fields["limit"].as_u64().unwrap_or(100) as usize;
    loop {
        let updates: Vec<_> = {
            let mut world = shared.world.lock().unwrap();
            if world.outages != outages {
                return hang_up();
            }
            if !world.forgets_offsets {
                world
                    .updates
                    .retain(|update| update["update_id"].as_i64() >= fields["offset"].as_i64());
            }
            world.updates.iter().take(limit).cloned().collect()
        };
        if !updates.is_empty() || tokio::time::timeout_at(deadline, news.changed()).await.is_err() {
            return respond(json!({"ok": true, "result": updates}));
        }
    }
}

async fn download(
    State(shared): State<Arc<Shared>>,
    Path((bot, path)): Path<(String, String)>,
) -> Response {
    let mut world = shared.world.lock().unwrap();
    world.turn_away(&bot, "download", &json!({"file_path": path})).unwrap_or_else(|| {
        match world.file_at(&path) {
            Some(bytes) => bytes.to_vec().into_response(),
            None => respond(error(404, "Not Found")),
        }
    })
}
