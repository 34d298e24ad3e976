//! Carries MCP's Streamable HTTP, so that a server's token is handled like any other secret.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue, WWW_AUTHENTICATE};
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse as Posted,
};
use sse_stream::{Sse, SseStream};

use super::body::Body;
use super::{HttpRequest, Incoming, Method, Net, Reach, Reading, StatusCode, Unanswered};
use crate::lock;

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
    /// Why the latest message failed. rmcp buries that in words of its own.
    pub trouble: Arc<Mutex<Option<Trouble>>>,
}

#[derive(Clone)]
pub struct Trouble {
    pub why: String,
    /// The server has certainly not acted on it.
    pub was_refused: bool,
    /// It wants a login, with this scope if it names one.
    pub login: Option<Option<String>>,
}

/// One of the quoted values of a `WWW-Authenticate` header.
pub(super) fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    challenge.split_once(&format!("{name}=\""))?.1.split('"').next()
}

impl Carrier {
    fn fault(&self, why: String, was_refused: bool, login: Option<Option<String>>) -> io::Error {
        *lock(&self.trouble) = Some(Trouble { why: why.clone(), was_refused, login });
        io::Error::other(why)
    }

    fn limited(&self, response: Incoming) -> impl Stream<Item = io::Result<Bytes>> + use<> {
        let (carrier, mut size) = (self.clone(), 0);
        response.body.map(move |chunk| {
            let chunk = chunk.map_err(|why| {
                carrier.fault(format!("Its answer broke off: {why}"), false, None)
            })?;
            size += chunk.len();
            if size > MAX_MESSAGE_BYTES {
                Err(carrier.fault("Its answer is over 16 MiB.".into(), false, None))
            } else {
                Ok(chunk)
            }
        })
    }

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
        let sent = self
            .send(Method::POST, session.as_deref(), headers, Some(serde_json::to_vec(&message)?))
            .await;
        let response =
            sent.map_err(|why| self.fault(format!("{why:#}"), !why.is::<Unanswered>(), None))?;
        let (status, new_session) = (response.status, response.header(SESSION).map(String::from));
        let scope = response
            .header(WWW_AUTHENTICATE)
            .and_then(|challenge| parameter(challenge, "scope"))
            .map(String::from);
        let login = (status == StatusCode::UNAUTHORIZED
            || (status == StatusCode::FORBIDDEN && scope.is_some()))
        .then_some(scope);
        let refusal = || {
            self.fault(format!("It answered {status}."), status.is_client_error(), login.clone())
                .into()
        };
        // Only these two may come with a JSON-RPC answer that is final.
        let is_answer = status.is_success() || status == StatusCode::BAD_REQUEST;
        let (ClientJsonRpcMessage::Request(request), true) = (message, is_answer) else {
            return status.is_success().then_some(Posted::Accepted).ok_or_else(refusal);
        };
        if status.is_success()
            && response.header(CONTENT_TYPE).is_some_and(|kind| kind.starts_with(EVENTS))
        {
            return Ok(Posted::Sse(
                SseStream::from_bytes_stream(self.limited(response)).boxed(),
                new_session,
            ));
        }
        match serde_json::from_slice(
            &self.limited(response).try_collect::<Vec<_>>().await?.concat(),
        ) {
            Ok(answer) if status.is_success() => Ok(Posted::Json(answer, new_session)),
            // One about a session that is gone answers no request.
            Ok(ServerJsonRpcMessage::Error(answer)) if answer.id.as_ref() == Some(&request.id) => {
                Ok(Posted::Json(ServerJsonRpcMessage::Error(answer), None))
            }
            _ if status.is_success() => {
                Err(self.fault("Its answer is not MCP.".into(), false, None).into())
            }
            _ => Err(refusal()),
        }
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
        let response = self
            .send(Method::GET, session.as_deref(), headers, None)
            .await
            .map_err(|_| Fault::SessionExpired)?;
        match response.status.is_success() {
            true => Ok(SseStream::from_bytes_stream(self.limited(response)).boxed()),
            false => Err(Fault::SessionExpired),
        }
    }
}
