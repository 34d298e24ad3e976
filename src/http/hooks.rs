//! `POST /hooks/NAME`.

use std::time::Duration;

use axum::body::HttpBody;
use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::http::header::{RETRY_AFTER, WWW_AUTHENTICATE, X_CONTENT_TYPE_OPTIONS};
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, LengthLimitError, Limited};

use super::{Site, bearer_token};
use crate::protocol::MAX_MESSAGE_BYTES;
use crate::scheduler::{HookAnswer, HookRefusal};

const BODY_TIME: Duration = Duration::from_secs(30);

pub async fn post(
    State(site): State<Site>,
    Path(name): Path<String>,
    request: Request,
) -> Response {
    let answer = async {
        // Some services can set no header.
        let query =
            url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let in_query = query.into_iter().find(|(key, _)| key == "token").map(|(_, token)| token);
        let token = in_query.as_deref().or(bearer_token(request.headers())).unwrap_or_default();
        let hook = site.scheduler.admit(&name, token)?;
        let body = match read(request).await {
            Ok(body) => body,
            Err(refusal) => return Ok(refusal),
        };
        anyhow::Ok(match site.scheduler.post(hook, &body).await? {
            HookAnswer::Accepted(text) => plain(StatusCode::ACCEPTED, text),
            HookAnswer::Answered(text) => plain(StatusCode::OK, &text),
            HookAnswer::Failed(text) => plain(StatusCode::BAD_GATEWAY, &text),
        })
    };
    answer.await.unwrap_or_else(refuse)
}

async fn read(request: Request) -> Result<String, Response> {
    let too_large = || {
        plain(
            StatusCode::PAYLOAD_TOO_LARGE,
            &format!("The body is over the limit of {} KiB.", MAX_MESSAGE_BYTES / 1024),
        )
    };
    if request.body().size_hint().lower() > MAX_MESSAGE_BYTES as u64 {
        return Err(too_large());
    }
    let body = Limited::new(request.into_body(), MAX_MESSAGE_BYTES).collect();
    let bytes = match tokio::time::timeout(BODY_TIME, body).await {
        Ok(Ok(body)) => body.to_bytes(),
        Ok(Err(error)) if error.is::<LengthLimitError>() => return Err(too_large()),
        _ => {
            return Err(plain(
                StatusCode::REQUEST_TIMEOUT,
                "The body did not arrive whole within 30 s.",
            ));
        }
    };
    match encoding_rs::UTF_8.decode(&bytes) {
        (text, _, false) => Ok(text.into()),
        _ => Err(plain(StatusCode::UNSUPPORTED_MEDIA_TYPE, "The body is not UTF-8 text.")),
    }
}

fn refuse(error: anyhow::Error) -> Response {
    let (why, too_many) = (error.to_string(), StatusCode::TOO_MANY_REQUESTS);
    match error.downcast_ref() {
        Some(HookRefusal::Unknown) => {
            ([(WWW_AUTHENTICATE, "Bearer")], plain(StatusCode::UNAUTHORIZED, &why)).into_response()
        }
        Some(HookRefusal::Paused) => plain(StatusCode::CONFLICT, &why),
        Some(HookRefusal::Empty) => plain(StatusCode::BAD_REQUEST, &why),
        Some(HookRefusal::TooFast(seconds)) => {
            ([(RETRY_AFTER, *seconds)], plain(too_many, &why)).into_response()
        }
        Some(HookRefusal::TooMany(_)) => {
            ([(RETRY_AFTER, 60)], plain(too_many, &why)).into_response()
        }
        None => {
            tracing::error!("a hook's request was not stored: {error:#}");
            plain(StatusCode::SERVICE_UNAVAILABLE, "It could not be stored. Try again later.")
        }
    }
}

fn plain(status: StatusCode, text: &str) -> Response {
    (status, [(X_CONTENT_TYPE_OPTIONS, "nosniff")], format!("{text}\n")).into_response()
}
