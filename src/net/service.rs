//! Requests to a service that the settings name, such as a calendar's server. It may be a private one.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures_util::StreamExt;
use lettre::transport::smtp::client::{AsyncSmtpConnection, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use reqwest::header::{AUTHORIZATION, HeaderMap};
use tokio::net::TcpStream;
use url::Url;

use super::body::Body;
use super::{HttpRequest, MAX_DOCUMENT_BYTES, Net, Reach, Reading, StatusCode, Unanswered};

const PATIENCE: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 5;

pub struct Answer {
    /// Where it came from in the end.
    pub url: Url,
    pub status: StatusCode,
    pub body: Vec<u8>,
}

impl HttpRequest {
    pub fn to_service(
        method: &str,
        url: Url,
        headers: &[(&'static str, &str)],
        body: Option<String>,
    ) -> Result<Self> {
        let headers = headers.iter().map(|(name, value)| Ok((name.parse()?, value.parse()?)));
        let body = body.map(|body| Body::InMemory(body.into()));
        Ok(Self {
            method: method.parse()?,
            url,
            headers: headers.collect::<Result<HeaderMap>>()?,
            body,
        })
    }
}

/// A connection that an HTTP server has handed over to another protocol.
pub async fn upgrade(url: &str, token: &str, protocol: &str) -> Result<reqwest::Upgraded> {
    let client = reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .tls_backend_preconfigured(super::tls()?);
    let request =
        client.connect_timeout(super::CONNECT_TIMEOUT).build()?.get(url).bearer_auth(token);
    let sent = request.header("connection", "upgrade").header("upgrade", protocol).send().await;
    let response = sent.map_err(|error| anyhow!(super::cause(&error)))?;
    match response.status() {
        StatusCode::SWITCHING_PROTOCOLS => Ok(response.upgrade().await?),
        status => bail!("{status}: {}", crate::text::shorten(response.text().await?.trim(), 200)),
    }
}

pub type SecureStream = tokio_rustls::client::TlsStream<TcpStream>;

impl Net {
    pub async fn dial(host: &str, port: u16) -> Result<TcpStream> {
        let stream = TcpStream::connect((host, port)).await?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    pub async fn secure(stream: TcpStream, host: &str) -> Result<SecureStream> {
        let connector = tokio_rustls::TlsConnector::from(std::sync::Arc::new(super::tls()?));
        connector.connect(host.to_owned().try_into()?, stream).await.context("TLS did not begin")
    }

    /// Returns once TLS has begun.
    pub async fn dial_smtp(
        host: &str,
        port: u16,
        uses_starttls: bool,
    ) -> Result<AsyncSmtpConnection> {
        let (tls, own) = (TlsParameters::new(host.into())?, ClientId::default());
        let from_start = Some(tls.clone()).filter(|_| !uses_starttls);
        let mut smtp = AsyncSmtpConnection::connect_tokio1(
            (host, port),
            Some(PATIENCE),
            &own,
            from_start,
            None,
        )
        .await?;
        if uses_starttls {
            smtp.starttls(tls, &own).await?;
        }
        Ok(smtp)
    }

    /// Follows no redirect. Unless the error is [`Unanswered`], nothing was sent.
    pub async fn ask_once(
        &self,
        request: &HttpRequest,
        reach: Reach,
    ) -> Result<(Answer, Option<Url>)> {
        let exchange = async {
            let mut response = self.exchange_with_secrets(request, reach, Reading::Decoded).await?;
            let (mut body, moved) = (Vec::new(), response.redirect(&request.url));
            while let Some(chunk) = response.body.next().await {
                body.extend(chunk.map_err(|why| Unanswered(why.to_string()))?);
                ensure!(body.len() <= MAX_DOCUMENT_BYTES, "its answer is over the limit of 32 MiB");
            }
            Ok((Answer { url: request.url.clone(), status: response.status, body }, moved))
        };
        tokio::time::timeout(PATIENCE, exchange)
            .await
            .map_err(|_| anyhow!(Unanswered("it took over a minute".into())))?
    }

    /// Sends the same request wherever the service redirects it, and again once a token is renewed.
    pub async fn ask(&self, mut request: HttpRequest) -> Result<Answer> {
        let (first, is_write) =
            (request.url.clone(), ["PUT", "DELETE"].contains(&request.method.as_str()));
        let mut may_renew = !request.secrets().is_empty();
        for _ in 0..=MAX_REDIRECTS {
            let reach = if is_kin(&first, &request.url) { Reach::Listed } else { Reach::Public };
            match self.ask_once(&request, reach).await? {
                (answer, None)
                    if answer.status == StatusCode::UNAUTHORIZED
                        && std::mem::take(&mut may_renew) => {}
                (answer, None) => return Ok(answer),
                // Another redirect, as to a login page, does not ask for the write again.
                (answer, _) if is_write && ![307, 308].contains(&answer.status.as_u16()) => {
                    return Ok(answer);
                }
                (_, Some(next)) => {
                    let has_login = request.headers.contains_key(AUTHORIZATION);
                    request.url = Self::onward(&request.url, next.as_str(), has_login)?;
                }
            }
        }
        bail!("it redirects more than {MAX_REDIRECTS} times")
    }

    /// An address that a service has named. A login leaves its first server only over https, and within its domain.
    pub fn onward(from: &Url, to: &str, has_login: bool) -> Result<Url> {
        let to = from.join(to).context("it names an address that is none")?;
        let is_safe = match to.scheme() {
            _ if to.origin() == from.origin() => true,
            "https" if is_kin(from, &to) => true,
            "http" | "https" => !has_login && !super::is_plainly_private(&to),
            _ => false,
        };
        ensure!(
            is_safe,
            "it leads on to {}. If that is right, give that address in the settings",
            to.authority()
        );
        Ok(to)
    }
}

/// The same host, one beneath it, or one beside it, as iCloud's numbered servers are.
fn is_kin(first: &Url, other: &Url) -> bool {
    let beneath =
        |domain: &str| other.domain().is_some_and(|name| name.ends_with(&format!(".{domain}")));
    let parent = first.domain().and_then(|name| name.split_once('.')).map(|(_, parent)| parent);
    first.host() == other.host()
        || first.domain().is_some_and(beneath)
        || parent.filter(|parent| parent.contains('.')).is_some_and(beneath)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_stays_within_its_domain_and_a_feed_on_public_hosts() {
        for (from, to, with_login, without) in [
            ("https://caldav.example.com", "https://p7-caldav.example.com/", true, true),
            ("https://example.com", "https://dav.example.com/", true, true),
            ("http://10.0.0.2:5232", "/me/", true, true),
            ("https://example.com", "https://other.com/", false, true),
            ("https://dav.example.com", "https://notexample.com/", false, true),
            ("https://dav.example.com", "http://dav.example.com/", false, true),
            ("https://example.com", "https://10.0.0.2/", false, false),
            ("https://example.com", "file:///etc/passwd", false, false),
        ] {
            let follows = |has_login| Net::onward(&from.parse().unwrap(), to, has_login).is_ok();
            assert_eq!((follows(true), follows(false)), (with_login, without), "{to}");
        }
    }
}
