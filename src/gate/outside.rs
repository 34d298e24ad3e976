//! Text that is not the owner's: the fence around it, and who wrote each URL first.

use anyhow::Result;
use linkify::{LinkFinder, LinkKind};
use percent_encoding::percent_decode_str;
use pulldown_cmark::{Event, Parser, Tag};
use serde_json::Value;
use url::Url;

use crate::model::Reply;
use crate::net::{HttpRequest, web_url};
use crate::store::{Author, Tx};
use crate::text::random_id;

const MAX_LINKS_PER_PAGE: usize = 5000;

/// Fences `text` for the model and marks the conversation. The tag is chosen after the text was
/// written, so the text cannot close it.
pub fn fence(tx: &Tx, conversation: &str, source: &str, text: &str) -> Result<String> {
    tx.mark(conversation)?;
    let tag = format!("outside-{}", random_id(6));
    Ok(format!("<{tag} source=\"{source}\">\n{}\n</{tag}>", text.trim_end_matches('\n')))
}

/// An owner who writes `example.com/a` has supplied it under either scheme.
pub fn note_owner_urls(tx: &Tx, conversation: &str, words: &str) -> Result<()> {
    let spelled_out = find_links(words, false).filter(|link| !link.contains("://"));
    let with_schemes =
        spelled_out.flat_map(|link| ["https", "http"].map(|scheme| format!("{scheme}://{link}")));
    let urls = with_schemes.filter_map(|link| web_url(&link).ok()).chain(urls_in(words));
    note(tx, conversation, urls, Author::Owner)
}

pub fn note_model_urls(tx: &Tx, conversation: &str, reply: &Reply) -> Result<()> {
    let parsed: Vec<Value> =
        reply.calls.iter().filter_map(|call| serde_json::from_str(&call.arguments).ok()).collect();
    let mut pending: Vec<&Value> = parsed.iter().collect();
    let mut urls: Vec<Url> = urls_in(&reply.text).collect();
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) => urls.extend(web_url(text).into_iter().chain(urls_in(text))),
            Value::Array(list) => pending.extend(list),
            Value::Object(map) => pending.extend(map.values()),
            _ => {}
        }
    }
    note(tx, conversation, urls.into_iter(), Author::Model)
}

/// Notes the links that a public site served. One that only repeats the request is left out,
/// unless that request was itself supplied: the model wrote it.
pub fn note_served_urls(
    tx: &Tx,
    conversation: &str,
    request: &HttpRequest,
    links: impl Iterator<Item = Url>,
) -> Result<()> {
    let author = tx.url_author(conversation, request.url.as_str())?;
    let was_supplied =
        request.is_plain_get() && author.is_some_and(|author| author != Author::Model);
    let sent = plainly(&request.preview());
    let is_echo = |link: &Url| {
        let leaves_the_site = link.host() != request.url.host();
        let from_host_on = plainly(&link[url::Position::BeforeHost..]);
        !was_supplied && leaves_the_site && sent.contains(from_host_on.trim_end_matches('/'))
    };
    note(
        tx,
        conversation,
        links.take(MAX_LINKS_PER_PAGE).filter(|link| !is_echo(link)),
        Author::PublicSite,
    )
}

/// The URLs of a text: its Markdown links, and those written out.
pub fn urls_in(text: &str) -> impl Iterator<Item = Url> {
    let linked = Parser::new(text).filter_map(|event| match event {
        Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
            web_url(&dest_url).ok()
        }
        _ => None,
    });
    linked.chain(find_links(text, true).filter_map(|link| web_url(link).ok()))
}

fn find_links(text: &str, needs_scheme: bool) -> impl Iterator<Item = &str> {
    LinkFinder::new()
        .kinds(&[LinkKind::Url])
        .url_must_have_scheme(needs_scheme)
        .links(text)
        .map(|link| link.as_str())
}

fn plainly(text: &str) -> String {
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    decode(&decode(text)).replace("\\/", "/").replace('+', " ").to_lowercase()
}

fn note(
    tx: &Tx,
    conversation: &str,
    mut urls: impl Iterator<Item = Url>,
    author: Author,
) -> Result<()> {
    urls.try_for_each(|url| tx.note_url(conversation, url.as_str(), author))
}
