//! Carries MCP's Streamable HTTP, so that a server's token is handled like any other secret.

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use rmcp::model::{ClientJsonRpcMessage, ClientRequest, ErrorData, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse as Posted,
};
use sse_stream::{Sse, SseStream};

use super::body::Body;
use super::{HttpRequest, Incoming, Method, Net, Reach, Reading, StatusCode};

pub const MAX_MESSAGE_BYTES: usize = 16 << 20;
const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
const EVENTS: &str = "text/event-stream";

type Headers = HashMap<HeaderName, HeaderValue>;
type Fault = StreamableHttpError<io::Error>;

#[derive(Clone)]
pub struct Carrier {
    pub net: Arc<Net>,
    /// With the server's address, and the headers of the settings.
    pub request: HttpRequest,
}

fn fault(why: anyhow::Error) -> Fault {
    Fault::Client(io::Error::other(format!("{why:#}")))
}

fn limited(response: Incoming) -> impl Stream<Item = io::Result<Bytes>> {
    let mut size = 0;
    response.body.map(move |chunk| {
        size += chunk.as_ref().map_or(0, Bytes::len);
        if size > MAX_MESSAGE_BYTES {
            Err(io::Error::other("the answer is over 16 MiB"))
        } else {
            chunk
        }
    })
}

impl Carrier {
    pub(super) async fn send(
        &self,
        method: Method,
        session: Option<&str>,
        headers: Headers,
        body: Option<Vec<u8>>,
    ) -> Result<Incoming> {
        let body = body.map(|body| Body::InMemory(body.into()));
        let mut request = HttpRequest { method, body, ..self.request.clone() };
        request.headers.extend(headers);
        request.headers.insert(ACCEPT, format!("application/json, {EVENTS}").try_into()?);
        request.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
        request.headers.extend(session.map(str::parse).transpose()?.map(|id| (SESSION, id)));
        // A session's id is the server's choice, and a header can mirror an argument of the model's.
        anyhow::ensure!(
            request.secrets() == self.request.secrets(),
            "a secret cannot go in that header"
        );
        // The owner gave this address, so it may be a private one.
        let exchange = async |request: &HttpRequest| {
            self.net.exchange_with_secrets(request, Reach::Listed, Reading::Decoded).await
        };
        let response = exchange(&request).await?;
        // Many servers add or drop a slash at the end.
        let moved =
            response.redirect(&request.url).filter(|to| to.origin() == request.url.origin());
        match moved.filter(|_| response.status.as_u16() >= 307) {
            Some(url) => exchange(&HttpRequest { url, ..request }).await,
            None => Ok(response),
        }
    }
}

impl StreamableHttpClient for Carrier {
    type Error = io::Error;

    async fn post_message(
        &self,
        _: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<Posted, Fault> {
        let body = Some(serde_json::to_vec(&message)?);
        let response =
            self.send(Method::POST, session.as_deref(), headers, body).await.map_err(fault)?;
        let (status, new_session) = (response.status, response.header(SESSION).map(String::from));
        let refusal = || fault(anyhow!("it answered {status}"));
        let request = match message {
            _ if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
                return Err(refusal());
            }
            _ if status == StatusCode::NOT_FOUND && session.is_some() => {
                return Err(Fault::SessionExpired);
            }
            ClientJsonRpcMessage::Request(request) => request,
            _ => return status.is_success().then_some(Posted::Accepted).ok_or_else(refusal),
        };
        let is_events = response.header(CONTENT_TYPE).is_some_and(|kind| kind.starts_with(EVENTS));
        if status.is_success() && is_events {
            return Ok(Posted::Sse(
                SseStream::from_bytes_stream(limited(response)).boxed(),
                new_session,
            ));
        }
        let body = limited(response).try_collect::<Vec<_>>().await?.concat();
        // A server from before `server/discover` turns that down in any way it likes.
        let is_probe = matches!(request.request, ClientRequest::DiscoverRequest(_));
        let error = match serde_json::from_slice(&body) {
            Ok(answer) if status.is_success() => return Ok(Posted::Json(answer, new_session)),
            Ok(ServerJsonRpcMessage::Error(answer)) => answer.error,
            _ if is_probe && status.is_client_error() => {
                ErrorData::invalid_request(status.to_string(), None)
            }
            _ if status.is_success() => return Err(fault(anyhow!("its answer is not MCP"))),
            _ => return Err(refusal()),
        };
        Ok(Posted::Json(ServerJsonRpcMessage::error(error, Some(request.id)), None))
    }

    async fn delete_session(
        &self,
        _: Arc<str>,
        session: Arc<str>,
        _: Option<String>,
        headers: Headers,
    ) -> Result<(), Fault> {
        // It is only a courtesy.
        let _ = self.send(Method::DELETE, Some(&session), headers, None).await;
        Ok(())
    }

    /// Only for the rest of an answer. Steward listens for nothing between calls.
    async fn get_stream(
        &self,
        _: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        _: Option<String>,
        mut headers: Headers,
    ) -> Result<BoxStream<'static, Result<Sse, SseError>>, Fault> {
        let last_event = last_event.and_then(|id| id.try_into().ok());
        headers.insert(
            HeaderName::from_static("last-event-id"),
            last_event.ok_or(Fault::ServerDoesNotSupportSse)?,
        );
        let response =
            self.send(Method::GET, session.as_deref(), headers, None).await.map_err(fault)?;
        match response.status.is_success() {
            true => Ok(SseStream::from_bytes_stream(limited(response)).boxed()),
            false => Err(Fault::SessionExpired),
        }
    }
}
