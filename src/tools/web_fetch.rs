//! `web_fetch`.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::documents::is_document;
use super::registry::register;
use super::{Context, Output, Tool, http};
use crate::gate::{Action, ActionKind, Describe, Permit, Refusal, outside};
use crate::model::Image;
use crate::net::{HttpRequest, HttpResponse, Reach, document_ending, page};
use crate::text;

const MAX_REDIRECTS: usize = 10;
const MAX_LINKS_PER_PAGE: usize = 5000;
const MISREAD: &str =
    "The server did not name the real encoding: \u{fffd} stands for unreadable bytes.";
const REDIRECTED: &str = "The request was sent and answered, so do not repeat it. \
    Only its redirect was not followed to the end.";

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Arguments")]
#[schemars(with = "Arguments")]
pub struct WebFetch(pub(super) HttpRequest);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Arguments {
    url: String,
    /// GET by default
    method: Option<String>,
    headers: Option<BTreeMap<String, String>>,
    /// Text, such as JSON
    #[schemars(with = "Option<String>")]
    body: Option<Value>,
}

register!(WebFetch);

impl TryFrom<Arguments> for WebFetch {
    type Error = anyhow::Error;

    fn try_from(Arguments { url, method, headers, body }: Arguments) -> Result<Self> {
        let body = body.map(|body| body.as_str().map_or_else(|| body.to_string(), String::from));
        let method = method.filter(|method| !method.is_empty());
        HttpRequest::new(
            method.as_deref().unwrap_or("GET"),
            &url,
            headers.unwrap_or_default(),
            body,
        )
        .map(Self)
    }
}

impl Describe for WebFetch {
    fn describe(&self) -> Action {
        http::describe(&self.0)
    }
}

impl WebFetch {
    pub(super) async fn send_once(permit: Permit<Self>, context: &Context) -> Result<HttpResponse> {
        let (request, reach) = spend(permit, context)?;
        context.services.net.send(&request, reach).await
    }
}

fn spend(permit: Permit<WebFetch>, context: &Context) -> Result<(HttpRequest, Reach)> {
    let (reach, WebFetch(request)) = (permit.terms().reach, permit.spend());
    context
        .services
        .store
        .tx(|tx| outside::note_request(tx, &context.origin.conversation, &request))?;
    Ok((request, reach))
}

impl Tool for WebFetch {
    const NAME: &str = "web_fetch";
    const DESCRIPTION: &str = "Fetch a URL or call an HTTP API. Pages and PDFs come back as \
        text. A plain GET of a URL from the owner or from a page, \
        exactly as given, needs no approval.";
    const ACTIONS: &[ActionKind] = http::ACTIONS;
    const IS_CORE: bool = true;

    /// Servers choose the redirects and the words of errors, so both stay inside the fence.
    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let mut trail = String::new();
        match follow(permit, &mut trail, context).await {
            Ok((request, response, reach)) => {
                present(trail, &request, response, reach, context).await
            }
            Err(error) if error.is::<Refusal>() => {
                Ok(Output::failure(format!("{REDIRECTED}\n{error}")).with_outside("web", trail))
            }
            Err(error) => {
                let note = if trail.is_empty() { "The request failed." } else { REDIRECTED };
                Ok(Output::failure(note).with_outside("web", format!("{trail}{error:#}")))
            }
        }
    }
}

/// Sends the request, and each redirect that keeps its decision or passes the gate itself.
async fn follow(
    permit: Permit<WebFetch>,
    trail: &mut String,
    context: &Context,
) -> Result<(HttpRequest, HttpResponse, Reach)> {
    let (services, conversation) = (&context.services, &context.origin.conversation);
    let (mut request, mut reach) = spend(permit, context)?;
    for _ in 0..=MAX_REDIRECTS {
        let response = services.net.send(&request, reach).await;
        context.record(http::outcome_of(response.as_ref().map(|response| response.status))).await?;
        let response = response?;
        let Some(location) = &response.redirect else { return Ok((request, response, reach)) };
        *trail += &format!("{} to {}\n", response.status, text::shorten(location.as_str(), 1000));

        let next = WebFetch(request.redirected(response.status, location)?);
        if request.continues_in(&next.0) && !services.gate.objects_to(&next.describe(), reach) {
            request = next.0;
            continue;
        }
        if reach == Reach::Public {
            let served = || std::iter::once(next.0.url.clone());
            services
                .store
                .insist(|tx| outside::note_served_urls(tx, conversation, &request.url, served()))
                .await?;
        }
        (request, reach) = spend(context.authorize(next).await?, context)?;
    }
    bail!("more than {MAX_REDIRECTS} redirects")
}

async fn present(
    trail: String,
    request: &HttpRequest,
    response: HttpResponse,
    reach: Reach,
    context: &Context,
) -> Result<Output> {
    let mut notes = vec![format!("HTTP {}", response.status)];
    let is_file = response.status.is_success() && response.cut.is_none();
    if is_file && (is_document(&response.body) || Image::media_type_of(&response.body).is_some()) {
        return present_file(trail, request, response, context).await;
    }
    let charset = response.content_type.as_ref().and_then(|kind| kind.get_param(mime::CHARSET));
    let encoding =
        charset.and_then(|name| encoding_rs::Encoding::for_label(name.as_str().as_bytes()));
    let (mut text, _, malformed) = encoding.unwrap_or(encoding_rs::UTF_8).decode(&response.body);
    let essence = response.content_type.as_ref().map(mime::Mime::essence_str).unwrap_or_default();
    if text.contains('\0') || essence == "application/pdf" {
        notes.push(format!(
            "The body is not text ({} bytes), and is not shown.",
            response.body.len()
        ));
        text = text::head(essence, 100).into();
    } else {
        notes.extend(malformed.then(|| MISREAD.into()));
        if matches!(essence, "text/html" | "application/xhtml+xml") {
            match page::to_markdown(&text, &request.url).await {
                Ok(markdown) => text = markdown.into(),
                Err(error) => notes.push(format!("The page is shown as HTML, because {error}.")),
            }
        }
    }
    if response.cut.is_some() {
        notes.push("The body is incomplete.".into());
    }

    let (shown, rest) = context.first_part(&text);
    notes.extend(rest);
    if reach == Reach::Public {
        let (store, conversation) = (&context.services.store, &context.origin.conversation);
        let links: Vec<_> = outside::urls_in(&text).take(MAX_LINKS_PER_PAGE).collect();
        store
            .insist(|tx| {
                outside::note_served_urls(tx, conversation, &request.url, links.iter().cloned())
            })
            .await?;
    }
    let cut = response.cut.map(|why| format!("\n[cut short: {why}]")).unwrap_or_default();
    let output =
        Output { failed: response.status.as_u16() >= 400, ..Output::note(notes.join("\n")) };
    Ok(output.with_outside("web", trail + &shown + &cut))
}

/// Its links are not supplied, as with any file.
async fn present_file(
    trail: String,
    request: &HttpRequest,
    response: HttpResponse,
    context: &Context,
) -> Result<Output> {
    let HttpResponse { status, content_type, body, .. } = response;
    let ending = Image::media_type_of(&body).map(|kind| &kind["image/".len()..]);
    let named = request.url.path().rsplit('/').next().filter(|name| name.contains('.'));
    let unnamed = ending
        .or(content_type.and_then(|kind| document_ending(kind.essence_str())))
        .unwrap_or("bin");
    let saved = context.receive(&named.map_or(format!("download.{unnamed}"), String::from), &body);
    let saved = saved
        .map_or_else(|why| format!("[Not saved: {why:#}]"), |path| format!("[Saved as {path}]"));
    let mut output = Output::note(format!("HTTP {status}"));
    let (text, more) = match ending {
        Some(_) => match Image::keep(&body, &context.services.home.images()) {
            Ok(image) => {
                output.image = Some(image);
                (String::new(), None)
            }
            Err(why) => (String::new(), Some(format!("You cannot see it as it is: {why:#}."))),
        },
        None => match context.text_of_document(body).await? {
            Ok(text) => context.first_part(&text),
            Err(failure) => (failure.outside.unwrap_or_default().1, Some(failure.note)),
        },
    };
    output.note.extend(more.map(|more| format!("\n{more}")));
    Ok(output.with_outside("web", format!("{trail}{saved}\n{text}")))
}
