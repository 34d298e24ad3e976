//! A request as it will go on the wire, checked before anyone is asked about it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use reqwest::header::{
    ACCEPT, CONTENT_ENCODING, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, UPGRADE,
};
use reqwest::{Method, StatusCode};
use url::Url;

use super::body::{self, Body};
use crate::secrets::names_in;

const MAX_URL_BYTES: usize = 8 * 1024;
const MAX_HEADER_BYTES: usize = 16 * 1024;
/// These are about one connection, and Steward makes its own.
pub const CONNECTION_HEADERS: [&str; 11] = [
    "host",
    "content-length",
    "transfer-encoding",
    "connection",
    "keep-alive",
    "upgrade",
    "te",
    "trailer",
    "expect",
    "proxy-authorization",
    "proxy-connection",
];
/// These would send the request somewhere, or as something, other than what was judged.
const DIVERTING_HEADERS: [&str; 8] = [
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
    "x-original-url",
    "x-rewrite-url",
    "x-forwarded-host",
    "x-host",
    "forwarded",
];
/// Starts of the names of headers that servers log, store or echo, and so are no place for a secret.
const ECHOED_HEADERS: [&str; 10] = [
    "user-agent",
    "referer",
    "origin",
    "from",
    "accept",
    "content-",
    "range",
    "if-",
    "x-request-",
    "x-forwarded-",
];
/// What programs send unasked, and what a plain GET can do without.
const HABITUAL_HEADERS: [&str; 3] = ["user-agent", "accept-encoding", "accept-language"];

#[derive(Clone, Debug)]
pub struct HttpRequest {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Option<Body>,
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

fn secrets_in(value: &HeaderValue) -> Vec<String> {
    names_in(&String::from_utf8_lossy(value.as_bytes()))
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
            body.as_ref().is_none_or(|body| body.len() <= body::MAX_IN_MEMORY),
            "the body is over 1 MiB"
        );
        let mut headers = HeaderMap::new();
        for (name, value) in &given {
            let invalid = || format!("the header {name:?} is not valid HTTP");
            let parsed = HeaderName::try_from(name).with_context(invalid)?;
            ensure!(
                !CONNECTION_HEADERS.contains(&parsed.as_str()),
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
        Self {
            method,
            url: web_url(url)?,
            headers,
            body: body.map(|body| Body::InMemory(body.into())),
        }
        .checked()
    }

    pub fn from_program(
        method: Method,
        url: Url,
        mut headers: HeaderMap,
        body: Option<Body>,
    ) -> Result<Self> {
        let is_websocket =
            headers.get(UPGRADE).is_some_and(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"));
        ensure!(
            !is_websocket && method != Method::CONNECT,
            "the gate cannot read a WebSocket or an inner tunnel; `steward connect HOST PORT` asks for a bare connection"
        );
        CONNECTION_HEADERS.iter().for_each(|name| drop(headers.remove(*name)));
        Self { method, url, headers, body }.checked()
    }

    fn checked(self) -> Result<Self> {
        let sizes = self.headers.iter().map(|(name, value)| name.as_str().len() + value.len());
        ensure!(sizes.sum::<usize>() <= MAX_HEADER_BYTES, "the headers are over 16 KiB");
        ensure!(
            names_in(self.url.as_str()).is_empty(),
            "a secret can go only in a header, not in the URL"
        );
        for (name, value) in &self.headers {
            // Some servers read an underscore as a hyphen.
            let name = name.as_str().replace('_', "-");
            ensure!(!DIVERTING_HEADERS.contains(&name.as_str()), "the header {name} cannot be set");
            let is_echoed = ECHOED_HEADERS.iter().any(|start| name.starts_with(start));
            ensure!(
                !is_echoed || secrets_in(value).is_empty(),
                "a secret cannot go in the header {name}"
            );
        }
        Ok(self)
    }

    /// The names of the secrets whose placeholders are in its headers.
    pub fn secrets(&self) -> Vec<String> {
        self.headers.values().flat_map(secrets_in).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// It carries nothing but its URL.
    pub fn is_plain_get(&self) -> bool {
        self.method == Method::GET && self.headers.is_empty() && self.body.is_none()
    }

    /// The plain GET that would serve a program as well, if there is one.
    pub fn as_plain_get(&self) -> Option<Self> {
        let is_habit = |(name, value): (&HeaderName, &HeaderValue)| {
            HABITUAL_HEADERS.contains(&name.as_str()) || (name == ACCEPT && value == "*/*")
        };
        let plain = Self { headers: HeaderMap::new(), ..self.clone() };
        (plain.is_plain_get() && self.headers.iter().all(is_habit)).then_some(plain)
    }

    /// Git asks for objects with a POST. Nothing in this one may lead a server to another handler.
    pub fn is_git_fetch(&self) -> bool {
        let (path, start) = (self.url.path(), self.body.as_ref().map_or(&[][..], Body::start));
        let is_packets =
            start.get(..4).is_some_and(|length| length.iter().all(u8::is_ascii_hexdigit));
        let mut types = self.headers.get_all(CONTENT_TYPE).iter();
        self.method == Method::POST
            && self.url.query().is_none()
            && path.ends_with("/git-upload-pack")
            && !path.replace("%20", "").contains(['%', ';'])
            && types.next().is_some_and(|kind| kind == "application/x-git-upload-pack-request")
            && types.next().is_none()
            && (is_packets || self.headers.get(CONTENT_ENCODING).is_some_and(|by| by == "gzip"))
    }

    /// All that the caller put in it, as the owner is shown it, and a remark if some is left out.
    pub fn preview(&self) -> (String, Option<String>) {
        let mut preview = format!("{} {}", self.method, self.url);
        for (name, value) in &self.headers {
            preview += &format!("\n{name}: {}", String::from_utf8_lossy(value.as_bytes()));
        }
        let Some((body, remark)) = self.body.as_ref().map(Body::shown) else {
            return (preview, None);
        };
        (format!("{preview}\n\n{body}"), remark)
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
