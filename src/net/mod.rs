//! The one HTTP client for tools.

#![allow(
    clippy::disallowed_types,
    clippy::disallowed_methods,
    reason = "the one module through which tools reach the network"
)]

mod address;
mod authority;
mod body;
mod credentials;
pub mod mcp;
mod mcp_login;
mod oauth;
pub mod page;
pub mod proxy;
mod request;
mod service;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bytes::Bytes;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt};
use reqwest::dns::{Name, Resolve, Resolving};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, LOCATION};
pub use reqwest::{Method, StatusCode};
use rustls::crypto::CryptoProvider;
use rustls_platform_verifier::BuilderVerifierExt;
use tokio::net::TcpStream;
use url::Url;

pub use self::address::{HostAndPort, host_name, is_plainly_private, site_name};
pub use self::authority::Authority;
pub use self::mcp_login::Login;
pub use self::oauth::Consent;
pub use self::request::{HttpRequest, web_url};
pub use self::service::{Answer, SecureStream, upgrade};
use crate::secrets::Secrets;

pub const MAX_RESPONSE_BYTES: usize = 5 << 20;
pub const MAX_DOCUMENT_BYTES: usize = 32 << 20;
const TIMEOUT: Duration = Duration::from_secs(45);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Net {
    /// By [`Reach`], and by whether they leave a body as it was sent.
    clients: [[reqwest::Client; 2]; 2],
    pub secrets: Arc<Secrets>,
    renewing: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    /// Decompressed, and within [`TIMEOUT`].
    Whole,
    Decoded,
    AsSent,
}

/// A response whose body is still on its way.
pub struct Incoming {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: BoxStream<'static, io::Result<Bytes>>,
}

/// Which addresses a request may connect to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reach {
    Public,
    /// Its host is in `private_hosts`.
    Listed,
}

pub struct HttpResponse {
    pub status: StatusCode,
    pub content_type: Option<mime::Mime>,
    pub redirect: Option<Url>,
    pub body: Vec<u8>,
    /// Why the body is incomplete, if it is.
    pub cut: Option<String>,
}

/// For a media type that may be a document's, the ending of its file.
pub fn document_ending(media_type: &str) -> Option<&'static str> {
    const KINDS: [(&str, &str); 10] = [
        ("/pdf", "pdf"),
        ("wordprocessingml.document", "docx"),
        ("spreadsheetml.sheet", "xlsx"),
        ("presentationml.presentation", "pptx"),
        ("opendocument.text", "odt"),
        ("opendocument.spreadsheet", "ods"),
        ("opendocument.presentation", "odp"),
        ("epub+zip", "epub"),
        ("/octet-stream", "bin"),
        ("/zip", "zip"),
    ];
    KINDS.into_iter().find(|(kind, _)| media_type.ends_with(kind)).map(|(_, ending)| ending)
}

fn provider() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "teloxide links ring, and one provider is enough")]
    rustls::crypto::ring::default_provider().into()
}

/// Trusts the system's roots, or `SSL_CERT_FILE`. They are loaded once for every client.
pub fn tls() -> Result<rustls::ClientConfig> {
    static CONFIG: OnceLock<Result<rustls::ClientConfig, rustls::Error>> = OnceLock::new();
    let config = CONFIG.get_or_init(|| {
        let builder = rustls::ClientConfig::builder_with_provider(provider());
        Ok(builder
            .with_safe_default_protocol_versions()?
            .with_platform_verifier()?
            .with_no_client_auth())
    });
    config.clone().context("cannot load the system's certificates")
}

/// The innermost cause is the one that says something, and holds no URL.
pub fn cause(error: &(dyn std::error::Error + 'static)) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}

impl Net {
    pub fn new(secrets: Arc<Secrets>) -> Result<Self> {
        let client = |reach, decodes| {
            // A proxy would resolve names itself, out of sight of the address check.
            let builder = reqwest::Client::builder()
                .no_proxy()
                .redirect(reqwest::redirect::Policy::none())
                .tls_backend_preconfigured(tls()?)
                .user_agent(concat!(
                    "Mozilla/5.0 (compatible; Steward/",
                    env!("CARGO_PKG_VERSION"),
                    ")"
                ))
                .retry(reqwest::retry::never())
                .connect_timeout(CONNECT_TIMEOUT)
                .gzip(decodes);
            anyhow::Ok(builder.dns_resolver(Arc::new(reach)).build()?)
        };
        let both = |reach| anyhow::Ok([client(reach, true)?, client(reach, false)?]);
        let clients = [both(Reach::Public)?, both(Reach::Listed)?];
        Ok(Self { clients, secrets, renewing: <_>::default() })
    }

    /// Sends exactly one request: it follows no redirect and never tries again. Unless the error
    /// is [`Unanswered`], nothing was sent.
    pub async fn send(&self, request: &HttpRequest, reach: Reach) -> Result<HttpResponse> {
        let response = self.exchange_with_secrets(request, reach, Reading::Whole).await?;
        Ok(response.collect(&request.url).await)
    }

    /// The same for a program, which sets its own limits on time and size.
    pub async fn stream(&self, request: &HttpRequest, reach: Reach) -> Result<Incoming> {
        self.exchange_with_secrets(request, reach, Reading::AsSent).await
    }

    /// A bare connection to the URL's host and port.
    pub async fn connect(&self, to: &Url, reach: Reach) -> Result<impl proxy::Socket + use<>> {
        let connect = async {
            let port = to.port_or_known_default().unwrap_or_default();
            let addresses = reach.look_up(host_name(to).trim_matches(['[', ']']), port).await?;
            let stream = TcpStream::connect(&addresses[..]).await?;
            stream.set_nodelay(true)?;
            Ok(stream)
        };
        tokio::time::timeout(CONNECT_TIMEOUT, connect).await.context("the host does not answer")?
    }

    async fn exchange(
        &self,
        request: &HttpRequest,
        reach: Reach,
        reading: Reading,
    ) -> Result<Incoming> {
        // An address written as such never meets the resolver.
        ensure!(reach == Reach::Listed || !is_plainly_private(&request.url), NotPublic);
        let client = &self.clients[reach as usize][usize::from(reading == Reading::AsSent)];
        let mut outgoing = client.request(request.method.clone(), request.url.clone());
        outgoing = outgoing.headers(request.headers.clone());
        match &request.body {
            Some(body) => {
                outgoing = outgoing.header(CONTENT_LENGTH, body.size()).body(body.to_send())
            }
            None if matches!(request.method, Method::POST | Method::PUT | Method::PATCH) => {
                outgoing = outgoing.header(CONTENT_LENGTH, 0)
            }
            None => {}
        }
        if reading == Reading::Whole {
            outgoing = outgoing.timeout(TIMEOUT);
        }
        let mut response = outgoing.send().await.map_err(|error| {
            if error.is_connect() {
                anyhow!("nothing was sent: {}", cause(&error))
            } else {
                anyhow!(Unanswered(cause(&error)))
            }
        })?;
        let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
        let body = response.bytes_stream().map_err(|error| io::Error::other(cause(&error)));
        Ok(Incoming { status, headers, body: body.boxed() })
    }
}

impl Incoming {
    fn header(&self, name: HeaderName) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    pub fn redirect(&self, from: &Url) -> Option<Url> {
        let is_redirect = matches!(self.status.as_u16(), 301..=303 | 307 | 308);
        from.join(self.header(LOCATION).filter(|_| is_redirect)?).ok()
    }

    /// Where objects can be fetched, if this is a git server's list of its branches.
    pub fn git_service(&self, from: &Url) -> Option<Url> {
        let is_list = self.header(CONTENT_TYPE)? == "application/x-git-upload-pack-advertisement";
        (is_list && from.path().ends_with("/info/refs"))
            .then(|| from.join("../git-upload-pack").ok())?
    }

    async fn collect(mut self, from: &Url) -> HttpResponse {
        let content_type = self.header(CONTENT_TYPE).and_then(|text| text.parse().ok());
        let is_document = content_type
            .as_ref()
            .is_some_and(|kind: &mime::Mime| document_ending(kind.essence_str()).is_some());
        let (mut body, limit) =
            (Vec::new(), if is_document { MAX_DOCUMENT_BYTES } else { MAX_RESPONSE_BYTES });
        let cut = loop {
            match self.body.next().await {
                Some(Ok(chunk)) => body.extend_from_slice(&chunk),
                Some(Err(error)) => break Some(error.to_string()),
                None => break None,
            }
            if body.len() > limit {
                body.truncate(limit);
                break Some(format!("it is over the limit of {} MiB", limit >> 20));
            }
        };
        HttpResponse { status: self.status, content_type, redirect: self.redirect(from), body, cut }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("outcome unknown: the request may have arrived, but no answer came ({0})")]
pub struct Unanswered(pub String);

#[derive(Debug, thiserror::Error)]
#[error("the host has a private address and is not in private_hosts of policy.yaml")]
struct NotPublic;

impl Reach {
    /// The connection goes to the very addresses that were checked here.
    async fn look_up(self, host: &str, port: u16) -> Result<Vec<SocketAddr>> {
        let found: Vec<_> = tokio::net::lookup_host((host, port)).await?.collect();
        ensure!(
            self == Self::Listed || found.iter().all(|found| address::is_public(found.ip())),
            NotPublic
        );
        Ok(found)
    }
}

impl Resolve for Reach {
    fn resolve(&self, name: Name) -> Resolving {
        let reach = *self;
        Box::pin(
            async move { Ok(Box::new(reach.look_up(name.as_str(), 0).await?.into_iter()) as _) },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_that_resolves_to_loopback_gives_no_address() {
        let refusal = Reach::Public.resolve("localhost".parse().unwrap()).await.err().unwrap();
        assert_eq!(refusal.to_string(), NotPublic.to_string());
    }
}
