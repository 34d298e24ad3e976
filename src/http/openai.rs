//! `/v1/models` and `/v1/chat/completions`.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, FromRequest, Path, Request, State};
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};

use super::{Owner, Refusal, Site};
use crate::channels::api::{AGENT, Chat, PLAIN, Piece, Said};
use crate::store::Spent;
use crate::text;

const MAX_BODY_BYTES: usize = 32 << 20;
static AT_ONCE: Semaphore = Semaphore::const_new(8);

/// What else a client sends, such as its tools or a temperature, is Steward's own business.
#[derive(Deserialize)]
struct Asked {
    model: String,
    messages: Vec<Said>,
    stream: Option<bool>,
    #[serde(default)]
    stream_options: Value,
    n: Option<u32>,
}

struct ApiError(Refusal);

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> Self {
        Self(refusal)
    }
}

fn error(status: StatusCode, message: &str) -> Value {
    let kind = if status.is_server_error() { "server_error" } else { "invalid_request_error" };
    json!({"error": {"message": message, "type": kind, "param": null, "code": null}})
}

impl IntoResponse for ApiError {
    /// The SDKs would try again by themselves, and a run may have done part of its work.
    fn into_response(self) -> Response {
        let Self(Refusal(status, message)) = self;
        (status, [("x-should-retry", "false")], Json(error(status, &message))).into_response()
    }
}

pub fn routes() -> Router<Site> {
    let list = async |owner: Result<Owner, Refusal>| {
        owner?;
        Ok::<_, ApiError>(Json(json!({"object": "list", "data": [model(AGENT)?, model(PLAIN)?]})))
    };
    let one = async |owner: Result<Owner, Refusal>, Path(name): Path<String>| {
        Ok::<_, ApiError>(Json(owner.and_then(|_| model(&name))?))
    };
    let routes = Router::new().route("/v1/models", get(list)).route("/v1/models/{name}", get(one));
    routes
        .route("/v1/chat/completions", post(complete))
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

fn model(name: &str) -> Result<Value, Refusal> {
    match [AGENT, PLAIN].contains(&name) {
        true => Ok(json!({"id": name, "object": "model", "created": 0, "owned_by": "steward"})),
        false => {
            Err(Refusal(StatusCode::NOT_FOUND, format!("The models here are {AGENT} and {PLAIN}.")))
        }
    }
}

fn usage(Spent { input, cached, output, .. }: Spent) -> Value {
    json!({"prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output, "prompt_tokens_details": {"cached_tokens": cached}})
}

async fn complete(
    State(site): State<Site>,
    owner: Result<Owner, Refusal>,
    request: Request,
) -> Result<Response, ApiError> {
    owner?;
    let place = AT_ONCE.try_acquire().map_err(|_| {
        Refusal(StatusCode::TOO_MANY_REQUESTS, "Eight requests are being answered already.".into())
    })?;
    // The official SDKs send a request again after a timeout, which no header can keep them from.
    let is_retry =
        request.headers().get("x-stainless-retry-count").is_some_and(|count| count != "0");
    let unread = |why: BytesRejection| {
        Refusal(why.status(), "The body did not arrive whole, or is over 32 MiB.".into())
    };
    let body = Bytes::from_request(request, &()).await.map_err(unread)?;
    let bad = |why: String| Refusal(StatusCode::BAD_REQUEST, text::shorten(&why, 300).into());
    let asked: Asked = serde_json::from_slice(&body).map_err(|why| bad(why.to_string()))?;
    model(&asked.model)?;
    if asked.n.is_some_and(|n| n != 1) {
        return Err(bad("n can only be 1.".into()).into());
    }
    let (chat, streams) = (
        Chat::new(&asked.model, asked.messages).map_err(Refusal::from)?,
        asked.stream == Some(true),
    );
    if is_retry && !chat.is_plain {
        let why =
            "This is a retry, and the first try may have done its work. See the console's runs.";
        return Err(Refusal(StatusCode::CONFLICT, why.into()).into());
    }
    let (sender, mut pieces) = mpsc::unbounded_channel();
    tokio::spawn(async move { (chat.answer(site.gateway.clone(), streams, sender).await, place) });

    let object = if streams { "chat.completion.chunk" } else { "chat.completion" };
    let head = json!({"id": format!("chatcmpl-{}", text::random_id(12)), "object": object, "created": chrono::Utc::now().timestamp(), "model": asked.model});
    let with = move |choices: Value, spent: Option<Spent>| {
        let mut whole = head.clone();
        (whole["choices"], whole["usage"]) = (choices, spent.map(usage).into());
        whole
    };
    if !streams {
        let mut content = String::new();
        loop {
            match pieces
                .recv()
                .await
                .unwrap_or(Piece::End(Err("Steward's log says what went wrong.".into())))
            {
                Piece::Text(text) => content += &text,
                Piece::Step(_) => {}
                Piece::End(ended) => {
                    let spent = ended.map_err(|why| Refusal(StatusCode::BAD_GATEWAY, why))?;
                    let choice = json!({"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"});
                    return Ok(Json(with(json!([choice]), Some(spent))).into_response());
                }
            }
        }
    }
    let wants_usage = asked.stream_options["include_usage"] == true;
    let lines = move |piece: Option<Piece>| {
        let chunk = |delta: Value, reason: Option<&str>| {
            with(json!([{"index": 0, "delta": delta, "finish_reason": reason}]), None).to_string()
        };
        stream::iter(match piece {
            None => vec![chunk(json!({"role": "assistant", "content": ""}), None)],
            Some(Piece::Text(text)) => vec![chunk(json!({"content": text}), None)],
            Some(Piece::Step(step)) => vec![chunk(json!({"reasoning_content": step}), None)],
            Some(Piece::End(Err(why))) => vec![error(StatusCode::BAD_GATEWAY, &why).to_string()],
            Some(Piece::End(Ok(spent))) => {
                let counted = wants_usage.then(|| with(json!([]), Some(spent)).to_string());
                [Some(chunk(json!({}), Some("stop"))), counted, Some("[DONE]".into())]
                    .into_iter()
                    .flatten()
                    .collect()
            }
        })
    };
    let pieces =
        stream::iter([None]).chain(stream::poll_fn(move |waker| pieces.poll_recv(waker)).map(Some));
    let events =
        pieces.flat_map(lines).map(|line| Ok::<_, Infallible>(Event::default().data(line)));
    Ok(Sse::new(events)
        .keep_alive(KeepAlive::new().interval(Duration::from_secs(10)))
        .into_response())
}
