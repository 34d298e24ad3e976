//! A request as it will go on the wire, checked before anyone is asked about it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, StatusCode};
use url::Url;

const MAX_URL_BYTES: usize = 8 * 1024;
const MAX_HEADER_BYTES: usize = 16 * 1024;
const MAX_BODY_BYTES: usize = 1 << 20;
/// These would send the request somewhere, or as something, other than what was judged.
const RESERVED_HEADERS: [&str; 11] = [
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "upgrade",
    "te",
    "expect",
    "proxy-authorization",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
];

#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<String>,
}

/// An http or https URL, without the fragment, which is never sent.
pub fn web_url(text: &str) -> Result<Url> {
    ensure!(text.len() <= MAX_URL_BYTES, "the URL is over 8 KiB");
    let mut url = Url::parse(text).context("not a whole URL, such as https://example.com/")?;
    ensure!(matches!(url.scheme(), "http" | "https"), "only http and https URLs can be fetched");
    // `https://bank.example@evil.example` reads as the wrong host.
    let has_login = !url.username().is_empty() || url.password().is_some();
    ensure!(!has_login, "a URL cannot hold a user or password; use an Authorization header");
    url.set_fragment(None);
    Ok(url)
}

impl HttpRequest {
    pub fn new(
        method: &str,
        url: &str,
        given: BTreeMap<String, String>,
        body: Option<String>,
    ) -> Result<Self> {
        let method = match method.trim().to_uppercase().as_str() {
            known @ ("GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE") => known.parse()?,
            _ => bail!("the method must be GET, HEAD, POST, PUT, PATCH or DELETE"),
        };
        let body = body.filter(|body| !body.is_empty());
        ensure!(
            body.as_ref().is_none_or(|body| body.len() <= MAX_BODY_BYTES),
            "the body is over 1 MiB"
        );
        let header_bytes: usize = given.iter().map(|(name, value)| name.len() + value.len()).sum();
        ensure!(header_bytes <= MAX_HEADER_BYTES, "the headers are over 16 KiB");

        let mut headers = HeaderMap::new();
        for (name, value) in &given {
            let invalid = || format!("the header {name:?} is not valid HTTP");
            let parsed = HeaderName::try_from(name).with_context(invalid)?;
            ensure!(
                !RESERVED_HEADERS.contains(&parsed.as_str()),
                "the header {name} cannot be set"
            );
            headers.append(parsed, HeaderValue::try_from(value).with_context(invalid)?);
        }
        let is_json = |body: &String| {
            body.starts_with(['{', '['])
                && serde_json::from_str::<serde::de::IgnoredAny>(body).is_ok()
        };
        if body.as_ref().is_some_and(is_json) {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/json"));
        }
        Ok(Self { method, url: web_url(url)?, headers, body })
    }

    /// It carries nothing but its URL.
    pub fn is_plain_get(&self) -> bool {
        self.method == Method::GET && self.headers.is_empty() && self.body.is_none()
    }

    /// All that the caller put in it, as the owner is shown it.
    pub fn preview(&self) -> String {
        let mut preview = format!("{} {}", self.method, self.url);
        for (name, value) in &self.headers {
            preview += &format!("\n{name}: {}", String::from_utf8_lossy(value.as_bytes()));
        }
        if let Some(body) = &self.body {
            preview += &format!("\n\n{body}");
        }
        preview
    }

    /// The request that a browser would make next. Headers stay with the origin they were meant for.
    pub fn redirected(&self, status: StatusCode, to: &Url) -> Result<Self> {
        let mut next = Self { url: web_url(to.as_str())?, ..self.clone() };
        let becomes_get = match status.as_u16() {
            301 | 302 => self.method == Method::POST,
            303 => self.method != Method::HEAD,
            _ => false,
        };
        if becomes_get {
            (next.method, next.body) = (Method::GET, None);
        }
        let content_type = next.headers.remove(CONTENT_TYPE).filter(|_| next.body.is_some());
        if next.url.origin() != self.url.origin() {
            next.headers.clear();
        }
        next.headers.extend(content_type.map(|value| (CONTENT_TYPE, value)));
        Ok(next)
    }

    /// Whether `next` is this plain GET again at the same server, or at its https side.
    pub fn continues_in(&self, next: &Self) -> bool {
        let (from, to) = (&self.url, &next.url);
        let upgraded = to.scheme() == "https"
            && from.host() == to.host()
            && from.port().or(to.port()).is_none();
        self.is_plain_get() && next.is_plain_get() && (from.origin() == to.origin() || upgraded)
    }
}
