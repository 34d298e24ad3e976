//! The one HTTP client for tools.

#![allow(
    clippy::disallowed_types,
    clippy::disallowed_methods,
    reason = "the one module through which tools reach the network"
)]

mod address;
pub mod page;
mod request;

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use reqwest::dns::{Name, Resolve, Resolving};
use reqwest::header::{CONTENT_TYPE, LOCATION};
pub use reqwest::{Method, StatusCode};
use rustls_platform_verifier::BuilderVerifierExt;
use url::Url;

pub use self::address::{HostAndPort, host_name, is_plainly_private};
pub use self::request::{HttpRequest, web_url};

pub const MAX_RESPONSE_BYTES: usize = 5 << 20;
const TIMEOUT: Duration = Duration::from_secs(45);

pub struct Net {
    public: reqwest::Client,
    /// Skips the address check.
    listed: reqwest::Client,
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

/// Trusts the system's roots, or `SSL_CERT_FILE`. They are loaded once for every client.
pub fn tls() -> Result<rustls::ClientConfig> {
    static CONFIG: OnceLock<Result<rustls::ClientConfig, rustls::Error>> = OnceLock::new();
    let config = CONFIG.get_or_init(|| {
        #[expect(deprecated, reason = "teloxide links ring, and one provider is enough")]
        let provider = rustls::crypto::ring::default_provider();
        let builder = rustls::ClientConfig::builder_with_provider(provider.into());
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
    pub fn new() -> Result<Self> {
        let builder = || {
            // A proxy would resolve names itself, out of sight of the address check.
            let builder =
                reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
            anyhow::Ok(
                builder
                    .tls_backend_preconfigured(tls()?)
                    .user_agent(concat!(
                        "Mozilla/5.0 (compatible; Steward/",
                        env!("CARGO_PKG_VERSION"),
                        ")"
                    ))
                    .retry(reqwest::retry::never())
                    .connect_timeout(Duration::from_secs(15))
                    .timeout(TIMEOUT),
            )
        };
        Ok(Self {
            public: builder()?.dns_resolver(Arc::new(PublicOnly)).build()?,
            listed: builder()?.build()?,
        })
    }

    /// Sends exactly one request: it follows no redirect and never tries again.
    pub async fn send(&self, request: &HttpRequest, reach: Reach) -> Result<HttpResponse> {
        let client = match reach {
            Reach::Listed => &self.listed,
            // An address written as such never meets the resolver.
            Reach::Public if is_plainly_private(&request.url) => return Err(NotPublic.into()),
            Reach::Public => &self.public,
        };
        let mut outgoing = client.request(request.method.clone(), request.url.clone());
        outgoing = outgoing.headers(request.headers.clone());
        if let Some(body) = &request.body {
            outgoing = outgoing.body(body.clone());
        }
        let mut response = outgoing.send().await.map_err(|error| {
            if error.is_connect() {
                anyhow!("nothing was sent: {}", cause(&error))
            } else {
                anyhow!(Unanswered(cause(&error)))
            }
        })?;

        let header = |name| str::from_utf8(response.headers().get(name)?.as_bytes()).ok();
        let status = response.status();
        let content_type = header(CONTENT_TYPE).and_then(|text| text.parse().ok());
        let location =
            header(LOCATION).filter(|_| matches!(status.as_u16(), 301..=303 | 307 | 308));
        let redirect = location.and_then(|location| request.url.join(location).ok());
        let mut body = Vec::new();
        let cut = loop {
            match response.chunk().await {
                Ok(Some(chunk)) => body.extend_from_slice(&chunk),
                Ok(None) => break None,
                Err(error) => break Some(cause(&error)),
            }
            if body.len() > MAX_RESPONSE_BYTES {
                body.truncate(MAX_RESPONSE_BYTES);
                break Some("it is over the limit of 5 MiB".into());
            }
        };
        Ok(HttpResponse { status, content_type, redirect, body, cut })
    }
}

#[derive(Debug, thiserror::Error)]
#[error("outcome unknown: the request may have arrived, but no answer came ({0})")]
pub struct Unanswered(String);

#[derive(Debug, thiserror::Error)]
#[error("the host has a private address and is not in private_hosts of policy.yaml")]
struct NotPublic;

/// The client connects to the very addresses that were checked here.
struct PublicOnly;

impl Resolve for PublicOnly {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found: Vec<SocketAddr> =
                tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            if !found.iter().all(|found| address::is_public(found.ip())) {
                return Err(NotPublic.into());
            }
            Ok(Box::new(found.into_iter()) as _)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_name_that_resolves_to_loopback_gives_no_address() {
        let refusal = PublicOnly.resolve("localhost".parse().unwrap()).await.err().unwrap();
        assert!(refusal.is::<NotPublic>());
    }
}
