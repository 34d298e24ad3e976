//! The HTTP proxy that a sandbox's programs talk to. It reads each request whole, TLS or not, and
//! hands it to an [`Exit`]; it looks up no name and opens no connection itself.

use std::convert::Infallible;
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::stream::mux::MAX_OPEN_CHANNELS;
use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use http_body_util::{BodyDataStream, StreamBody};
use hyper::body::Frame;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST, HeaderValue};
use hyper::server::conn::http1;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, StatusCode};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use url::{Position, Url};

use super::body::Body;
use super::request::CONNECTION_HEADERS;
use super::{Authority, HostAndPort, HttpRequest, Incoming, host_name, web_url};
use crate::{lock, text};

/// Sent by `steward connect`, so that a refusal can be the answer to its CONNECT.
const TUNNEL_HEADER: &str = "steward-tunnel";
/// A client that says nothing for this long waits for the server's greeting, which HTTP never does.
const SILENCE: Duration = Duration::from_secs(3);
/// The runner carries only so many connections, and idle ones must not keep new ones waiting.
const MAX_KEPT_OPEN: usize = MAX_OPEN_CHANNELS / 2;
const TLS_HANDSHAKE: u8 = 0x16;
const METHODS: [&str; 7] = ["GET ", "HEAD ", "POST ", "PUT ", "PATCH ", "DELETE ", "OPTIONS "];

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

/// The way out. The token is cancelled when the program hangs up.
pub trait Exit: Send + Sync + 'static {
    fn send(
        self: Arc<Self>,
        request: HttpRequest,
        given_up: CancellationToken,
    ) -> BoxFuture<'static, Result<Incoming, Rejection>>;

    fn connect(
        self: Arc<Self>,
        to: Url,
        given_up: CancellationToken,
    ) -> BoxFuture<'static, Result<Tunnel, Rejection>>;
}

/// Given the program's end, it carries bytes both ways until the connection is over.
pub type Tunnel = Box<dyn FnOnce(Box<dyn Socket>) -> BoxFuture<'static, ()> + Send>;

pub struct Rejection {
    pub status: StatusCode,
    pub why: String,
}

/// Serves the connections of one call.
pub struct Proxy {
    exit: Arc<dyn Exit>,
    authority: Arc<Authority>,
    spool_folder: PathBuf,
    one_large_body: Arc<Semaphore>,
    /// Cloned by each open connection.
    connections: Arc<()>,
}

type Request = hyper::Request<hyper::body::Incoming>;
type Response = hyper::Response<StreamBody<stream::BoxStream<'static, io::Result<Frame<Bytes>>>>>;

struct Connected {
    to: Url,
    upgrade: OnUpgrade,
    tunnel: Option<Tunnel>,
}

impl Proxy {
    pub fn new(exit: Arc<dyn Exit>, authority: Arc<Authority>, spool_folder: PathBuf) -> Self {
        Self {
            exit,
            authority,
            spool_folder,
            one_large_body: Arc::new(Semaphore::new(1)),
            connections: <_>::default(),
        }
    }

    pub async fn serve(&self, program: Box<dyn Socket>, given_up: CancellationToken) -> Result<()> {
        let _counted = self.connections.clone();
        let Some(Connected { mut to, upgrade, tunnel }) =
            self.serve_http(program, None, &given_up).await?
        else {
            return Ok(());
        };
        let mut program = BufReader::new(TokioIo::new(upgrade.await?));
        if let Some(tunnel) = tunnel {
            tunnel(Box::new(program)).await;
            return Ok(());
        }
        let patience = if to.port().is_none() { Duration::MAX } else { SILENCE };
        let opening =
            tokio::time::timeout(patience, program.fill_buf()).await.unwrap_or(Ok(b"?"))?;
        if opening.first() == Some(&TLS_HANDSHAKE) {
            let acceptor = self.authority.acceptor_for(host_name(&to).trim_matches(['[', ']']))?;
            self.serve_http(Box::new(acceptor.accept(program).await?), Some(to), &given_up).await?;
        } else if METHODS.iter().any(|method| opening.starts_with(method.as_bytes())) {
            let port = to.port_or_known_default();
            let _ = (to.set_scheme("http"), to.set_port(port));
            self.serve_http(Box::new(program), Some(to), &given_up).await?;
        } else if !opening.is_empty() {
            match self.exit.clone().connect(to, given_up).await {
                Ok(tunnel) => tunnel(Box::new(program)).await,
                Err(Rejection { why, .. }) => {
                    program.write_all(format!("Steward: {why}\r\n").as_bytes()).await?;
                    program.shutdown().await?;
                }
            }
        }
        Ok(())
    }

    /// Returns when the program hangs up, or has had its CONNECT accepted.
    async fn serve_http(
        &self,
        program: Box<dyn Socket>,
        inside: Option<Url>,
        given_up: &CancellationToken,
    ) -> Result<Option<Connected>> {
        let connected = Mutex::new(None);
        let service = hyper::service::service_fn(|request: Request| async {
            let answered = if request.method() == Method::CONNECT && inside.is_none() {
                self.accept_connect(request, given_up).await.map(|accepted| {
                    *lock(&connected) = Some(accepted);
                    respond(StatusCode::OK, stream::empty().boxed())
                })
            } else {
                self.forward(request, inside.as_ref(), given_up).await
            };
            let mut response = answered.unwrap_or_else(Rejection::into_response);
            if Arc::strong_count(&self.connections) > MAX_KEPT_OPEN && lock(&connected).is_none() {
                response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
            }
            Ok::<_, Infallible>(response)
        });
        http1::Builder::new()
            .serve_connection(TokioIo::new(program), service)
            .with_upgrades()
            .await?;
        Ok(lock(&connected).take())
    }

    async fn accept_connect(
        &self,
        request: Request,
        given_up: &CancellationToken,
    ) -> Result<Connected, Rejection> {
        let authority =
            request.uri().authority().filter(|authority| authority.port_u16().is_some());
        let to = web_url(&format!("https://{}/", authority.context("CONNECT needs HOST:PORT")?))?;
        let tunnel = match request.headers().contains_key(TUNNEL_HEADER) {
            true => Some(self.exit.clone().connect(to.clone(), given_up.clone()).await?),
            false => None,
        };
        Ok(Connected { to, upgrade: hyper::upgrade::on(request), tunnel })
    }

    async fn forward(
        &self,
        request: Request,
        inside: Option<&Url>,
        given_up: &CancellationToken,
    ) -> Result<Response, Rejection> {
        let (head, body) = request.into_parts();
        let body =
            Body::read(BodyDataStream::new(body), &self.spool_folder, self.one_large_body.clone())
                .await?;
        let hosts = head.headers.get_all(HOST).iter().map(HeaderValue::as_bytes);
        let url = target(&head.uri, hosts, inside)?;
        let request = HttpRequest::from_program(head.method, url, head.headers, body)?;
        let Incoming { status, mut headers, body } =
            self.exit.clone().send(request, given_up.clone()).await?;
        for name in CONNECTION_HEADERS.iter().filter(|name| **name != CONTENT_LENGTH) {
            headers.remove(*name);
        }
        let mut response = respond(status, body);
        *response.headers_mut() = headers;
        Ok(response)
    }
}

/// The one URL that a request is judged by and sent to. Whatever else names a host must agree.
fn target<'a>(
    uri: &hyper::Uri,
    hosts: impl Iterator<Item = &'a [u8]>,
    inside: Option<&Url>,
) -> Result<Url> {
    let url = match inside.filter(|_| uri.scheme().is_none()) {
        Some(origin) => {
            ensure!(uri.path().starts_with('/'), "the request has no path");
            web_url(&format!("{}{uri}", &origin[..Position::BeforePath]))?
        }
        None => web_url(&uri.to_string())?,
    };
    ensure!(
        inside.is_none_or(|origin| origin.origin() == url.origin()),
        "the request is for another host than its connection"
    );
    for host in hosts {
        let named = HostAndPort::try_from(String::from_utf8_lossy(host).into_owned());
        ensure!(
            named.is_ok_and(|named| named.covers(&url)),
            "the Host header differs from the URL's host"
        );
    }
    Ok(url)
}

fn respond(status: StatusCode, body: stream::BoxStream<'static, io::Result<Bytes>>) -> Response {
    let mut response = Response::new(StreamBody::new(body.map_ok(Frame::data).boxed()));
    *response.status_mut() = status;
    response
}

impl Rejection {
    /// The reason is in the status line too, which is all that some programs show.
    fn into_response(self) -> Response {
        let line = format!("Steward: {}", text::one_line(&self.why));
        let body = Bytes::from(format!("{line}\n"));
        let length = HeaderValue::from(body.len());
        let mut response = respond(self.status, stream::iter([Ok(body)]).boxed());
        response.headers_mut().extend([
            (CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8")),
            (CONTENT_LENGTH, length),
        ]);
        if let Ok(reason) = ReasonPhrase::try_from(text::head(&line, 300).as_bytes()) {
            response.extensions_mut().insert(reason);
        }
        response
    }
}

impl From<anyhow::Error> for Rejection {
    fn from(error: anyhow::Error) -> Self {
        Self { status: StatusCode::FORBIDDEN, why: format!("{error:#}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_request_inside_a_connection_leads_to_another_host() {
        let mut rng = fastrand::Rng::with_seed(13);
        let origin: Url = "https://good.test:8443/".parse().unwrap();
        let pieces = [
            "/",
            "//",
            "@",
            "evil.test",
            "good.test",
            ":8443",
            ":",
            "\\",
            "..",
            "?",
            "#",
            "%2f",
            "https://",
            "*",
        ];
        let (mut accepted, mut hosts_refused) = (0, 0);
        for _ in 0..30_000 {
            let mut text = |most| {
                (0..rng.usize(1..most)).map(|_| rng.choice(pieces).unwrap()).collect::<String>()
            };
            let (Ok(uri), host) = (text(7).parse(), text(3)) else { continue };
            let Ok(url) = target(&uri, [].into_iter(), Some(&origin)) else { continue };
            assert_eq!(url.origin(), origin.origin(), "{uri}");
            accepted += 1;
            match target(&uri, [host.as_bytes()].into_iter(), Some(&origin)) {
                Ok(_) => assert!(
                    ["good.test", "good.test:8443", "good.test:", "good.test.."]
                        .contains(&host.as_str()),
                    "{host}"
                ),
                Err(_) => hosts_refused += 1,
            }
        }
        assert!(accepted > 1000 && (1000..accepted).contains(&hosts_refused));
    }
}
