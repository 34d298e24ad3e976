//! CalDAV and CardDAV: finding an account's collections, and reading and writing what is in them.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use roxmltree::{Document, Node};
use url::Url;

use super::clock::in_utc;
use crate::config::{DavConfig, Password};
use crate::net::{Answer, HttpRequest, Net, Unanswered};
use crate::secrets::placeholder;
use crate::{lock, text};

/// A calendar that is added elsewhere is seen after this time.
const KNOWN_FOR: Duration = Duration::from_mins(5);
const MAX_COLLECTIONS: usize = 100;
const NAMESPACES: &str = r#"xmlns="DAV:" xmlns:c="urn:ietf:params:xml:ns:caldav" xmlns:a="urn:ietf:params:xml:ns:carddav""#;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Calendar,
    AddressBook,
}

pub struct Account {
    pub name: String,
    pub config: DavConfig,
    kind: Kind,
    known: Mutex<Option<(Instant, Arc<Known>)>>,
}

#[derive(Default)]
pub struct Known {
    pub collections: Vec<Collection>,
    /// The owner's, as organiser or attendee.
    pub addresses: Vec<String>,
}

#[derive(Clone)]
pub struct Collection {
    pub name: String,
    pub url: Url,
}

pub struct Object {
    pub url: Url,
    /// Names its version.
    pub etag: String,
    pub content: Vec<u8>,
}

/// A character that XML forbids, bare or by number, in one event must not hide all the others.
fn without_forbidden(xml: &str) -> String {
    let is_forbidden =
        |code: u32| matches!(code, 0..=8 | 11 | 12 | 14..=31 | 0xD800..=0xDFFF | 0xFFFE | 0xFFFF);
    let xml = xml.replace(|c: char| is_forbidden(c.into()), "");
    let mut pieces = xml.split("&#");
    let start = pieces.next().unwrap_or_default().to_owned();
    pieces.fold(start, |kept, piece| {
        let (number, rest) = piece.split_once(';').unwrap_or_default();
        let code =
            number.strip_prefix('x').map_or(number.parse(), |hex| u32::from_str_radix(hex, 16));
        if code.is_ok_and(is_forbidden) { kept + rest } else { kept + "&#" + piece }
    })
}

fn beneath<'a, 'b>(node: Node<'a, 'b>, name: &str) -> impl Iterator<Item = Node<'a, 'b>> {
    node.descendants().filter(move |inner| inner.tag_name().name() == name)
}

fn text_of(node: Node, name: &str) -> Option<String> {
    let texts = beneath(node, name)
        .flat_map(|found| found.children())
        .filter_map(|piece| piece.text().filter(|_| piece.is_text()));
    Some(texts.collect::<String>().trim().to_owned()).filter(|text| !text.is_empty())
}

fn addresses_in(node: Node, name: &str) -> Vec<String> {
    beneath(node, name)
        .flat_map(|found| beneath(found, "href"))
        .filter_map(|href| Some(href.text()?.trim().into()))
        .collect()
}

impl Account {
    pub fn new(name: &str, config: &DavConfig, kind: Kind) -> Self {
        Self { name: name.into(), config: config.clone(), kind, known: <_>::default() }
    }

    fn request(
        &self,
        method: &str,
        url: &Url,
        headers: &[(&'static str, &str)],
        body: Option<String>,
    ) -> Result<HttpRequest> {
        let DavConfig { user, password, secret, .. } = &self.config;
        let key = password
            .as_ref()
            .map(|Password(own)| own.expose().to_owned())
            .or(secret.as_deref().map(placeholder));
        let login = key.map(|key| match user {
            Some(user) => format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{key}"))),
            None => format!("Bearer {key}"),
        });
        let headers: Vec<_> = headers
            .iter()
            .copied()
            .chain(login.as_deref().map(|login| ("authorization", login)))
            .collect();
        HttpRequest::to_service(method, url.clone(), &headers, body)
    }

    fn checked(answer: Answer) -> Result<Answer> {
        match answer.status.as_u16() {
            200..300 => Ok(answer),
            401 => bail!("the server refuses the login. Many want an app password"),
            412 => bail!("it has been changed elsewhere meanwhile, and is left as it is"),
            _ => bail!("the server answered {}", answer.status),
        }
    }

    /// Each entry of a multi-status answer, as `read` takes it.
    async fn ask<T>(
        &self,
        net: &Net,
        [method, depth]: [&str; 2],
        url: &Url,
        body: String,
        read: impl Fn(Node, &Url) -> Result<Option<T>>,
    ) -> Result<Vec<T>> {
        let headers = [("depth", depth), ("content-type", "application/xml; charset=utf-8")];
        let answer =
            Self::checked(net.ask(self.request(method, url, &headers, Some(body))?).await?)?;
        let xml = without_forbidden(&String::from_utf8_lossy(&answer.body));
        let xml = Document::parse(&xml)
            .ok()
            .filter(|xml| xml.root_element().tag_name().name() == "multistatus")
            .context("the server does not speak DAV there")?;
        beneath(xml.root(), "response")
            .filter_map(|entry| read(entry, &answer.url).transpose())
            .collect()
    }

    fn own_url(entry: Node, base: &Url) -> Result<Url> {
        let href = entry
            .children()
            .find(|child| child.tag_name().name() == "href")
            .and_then(|href| href.text());
        Net::onward(base, href.unwrap_or_default().trim(), true)
    }

    async fn look(
        &self,
        net: &Net,
        url: &Url,
        depth: &str,
        found: &Mutex<Known>,
    ) -> Result<Vec<Url>> {
        let (kind, home) = match self.kind {
            Kind::Calendar => ("calendar", "calendar-home-set"),
            Kind::AddressBook => ("addressbook", "addressbook-home-set"),
        };
        let wanted = "<resourcetype/><displayname/><current-user-principal/><c:calendar-home-set/><a:addressbook-home-set/>\
            <c:calendar-user-address-set/><c:supported-calendar-component-set/>";
        let read = |entry: Node, base: &Url| {
            let mut found = lock(found);
            let addresses = addresses_in(entry, "calendar-user-address-set");
            found.addresses.extend(addresses.iter().filter_map(|address| {
                Some(address.to_lowercase().strip_prefix("mailto:")?.to_owned())
            }));
            let parts: Vec<_> =
                beneath(entry, "comp").filter_map(|part| part.attribute("name")).collect();
            let is_one =
                beneath(entry, "resourcetype").any(|own| beneath(own, kind).next().is_some());
            if is_one && (parts.is_empty() || parts.contains(&"VEVENT")) {
                let url = Self::own_url(entry, base)?;
                let name = text_of(entry, "displayname").unwrap_or_else(|| {
                    url.path().trim_end_matches('/').rsplit('/').next().unwrap_or_default().into()
                });
                found.collections.push(Collection {
                    name: text::shorten(&text::one_line(&name), 60).into(),
                    url,
                });
            }
            let homes = addresses_in(entry, home);
            let next = if homes.is_empty() {
                addresses_in(entry, "current-user-principal")
            } else {
                homes
            };
            next.iter()
                .map(|href| Net::onward(base, href, true))
                .collect::<Result<Vec<_>>>()
                .map(Some)
        };
        Ok(self
            .ask(
                net,
                ["PROPFIND", depth],
                url,
                format!("<propfind {NAMESPACES}><prop>{wanted}</prop></propfind>"),
                read,
            )
            .await?
            .concat())
    }

    /// From the settings' address to the user, and on to their collections, unless it is one itself.
    pub async fn known(&self, net: &Net) -> Result<Arc<Known>> {
        if let Some((_, known)) =
            lock(&self.known).as_ref().filter(|(since, _)| since.elapsed() < KNOWN_FOR)
        {
            return Ok(known.clone());
        }
        let url = self.config.url.as_ref().context("it is a feed, which can only be read")?.url();
        let usual = url.join(if self.kind == Kind::Calendar {
            "/.well-known/caldav"
        } else {
            "/.well-known/carddav"
        })?;
        let found = Mutex::new(Known::default());
        let next = match self.look(net, url, "0", &found).await {
            Ok(next) => next,
            // A mistyped calendar must not stand for all of them.
            Err(why) if url.path() != "/" => return Err(why),
            Err(why) => self.look(net, &usual, "0", &found).await.map_err(|_| why)?,
        };
        let is_one = !lock(&found).collections.is_empty();
        for user in next.iter().take(1) {
            let homes = self.look(net, user, "0", &found).await?;
            for home in homes.iter().take(10).filter(|_| !is_one) {
                self.look(net, home, "1", &found).await?;
            }
            // The first answer may have named the home already.
            if lock(&found).collections.is_empty() {
                self.look(net, user, "1", &found).await?;
            }
        }
        let mut known = std::mem::take(&mut *lock(&found));
        known.collections.sort_by(|a, b| a.url.cmp(&b.url));
        known.collections.dedup_by(|a, b| a.url == b.url);
        ensure!(
            (1..=MAX_COLLECTIONS).contains(&known.collections.len()),
            "it has {} collections, and Steward takes 1 to {MAX_COLLECTIONS}",
            known.collections.len()
        );
        for at in 1..known.collections.len() {
            if known.collections[..at].iter().any(|own| own.name == known.collections[at].name) {
                known.collections[at].name += &format!(" {}", at + 1);
            }
        }
        let given = self.config.user.iter().filter(|user| user.contains('@'));
        known
            .addresses
            .splice(0..0, self.config.address.iter().map(|address| address.to_lowercase()));
        known.addresses.extend(given.map(|address| address.to_lowercase()));
        Ok(lock(&self.known).insert((Instant::now(), known.into())).1.clone())
    }

    /// The events that touch the span, or else every card.
    pub async fn objects(
        &self,
        net: &Net,
        collection: &Url,
        span: Option<Range<i64>>,
    ) -> Result<Vec<Object>> {
        let (data, body) = match span {
            Some(Range { start, end }) => (
                "calendar-data",
                format!(
                    r#"<c:calendar-query {NAMESPACES}><prop><getetag/><c:calendar-data/></prop><c:filter><c:comp-filter name="VCALENDAR"><c:comp-filter name="VEVENT"><c:time-range start="{}" end="{}"/></c:comp-filter></c:comp-filter></c:filter></c:calendar-query>"#,
                    in_utc(start),
                    in_utc(end),
                ),
            ),
            None => (
                "address-data",
                format!(
                    r#"<a:addressbook-query {NAMESPACES}><prop><getetag/><a:address-data/></prop><a:filter><a:prop-filter name="FN"/></a:filter></a:addressbook-query>"#
                ),
            ),
        };
        let read = |entry: Node, base: &Url| {
            ensure!(
                !text_of(entry, "status").is_some_and(|status| status.contains(" 507")),
                "the server gave only a part"
            );
            let Some(content) = text_of(entry, data) else { return Ok(None) };
            Ok(Some(Object {
                url: Self::own_url(entry, base)?,
                etag: text_of(entry, "getetag").unwrap_or_default(),
                content: content.into(),
            }))
        };
        self.ask(net, ["REPORT", "1"], collection, body, read).await
    }

    pub async fn feed(&self, net: &Net, url: &Url) -> Result<Vec<u8>> {
        Ok(Self::checked(net.ask(self.request("GET", url, &[], None)?).await?)?.body)
    }

    /// Only over the version `etag`, or with none only where there is nothing. No content deletes it.
    pub async fn write(
        &self,
        net: &Net,
        url: &Url,
        etag: Option<&str>,
        content: Option<String>,
    ) -> Result<()> {
        ensure!(
            etag != Some(""),
            "the server names no versions, so a newer one could be overwritten"
        );
        let headers = [
            etag.map_or(("if-none-match", "*"), |etag| ("if-match", etag)),
            ("content-type", "text/calendar; charset=utf-8"),
        ];
        let request =
            self.request(if content.is_some() { "PUT" } else { "DELETE" }, url, &headers, content)?;
        let answer = net.ask(request).await?;
        // A proxy says so also when the server behind it has done it.
        ensure!(
            !answer.status.is_server_error(),
            Unanswered(format!("the server answered {}", answer.status))
        );
        Self::checked(answer).map(drop)
    }
}

#[test]
fn what_xml_forbids_is_dropped() {
    assert_eq!(without_forbidden("a\u{b}&#11;&#xFFFE;\u{ffff}&#13;&#xe9;\n&#"), "a&#13;&#xe9;\n&#");
}
