//! `web_fetch`.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::long_output::LongOutput;
use super::registry::register;
use super::{Context, Output, Tool};
use crate::gate::{Action, ActionKind, Describe, Permit, Refusal, Target, Tier, outside};
use crate::net::{HttpRequest, HttpResponse, Reach, Unanswered, page};
use crate::store::Outcome;

const MAX_REDIRECTS: usize = 10;

#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Arguments")]
#[schemars(with = "Arguments")]
pub struct WebFetch(HttpRequest);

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
        let Self(request) = self;
        let name = format!("http.{}", request.method.as_str().to_lowercase());
        let kind = Self::ACTIONS.iter().copied().find(|kind| kind.name == name);
        let kind = kind.unwrap_or(ActionKind { name: "http.other", tier: Tier::Destructive });
        let title = format!("Send a {} request to {}", request.method, request.url.authority());
        Action {
            target: Target::Url(request.url.clone()),
            is_plain_get: request.is_plain_get(),
            ..Action::new(kind, title, request.preview())
        }
    }
}

impl Tool for WebFetch {
    const NAME: &str = "web_fetch";
    const DESCRIPTION: &str = "Fetch a URL or call an HTTP API. A web page comes back as Markdown. A plain GET of a URL \
        from the owner or from a page, exactly as given, needs no approval.";
    const ACTIONS: &[ActionKind] = &[
        ActionKind { name: "http.get", tier: Tier::ExternallyVisible },
        ActionKind { name: "http.head", tier: Tier::ExternallyVisible },
        ActionKind { name: "http.post", tier: Tier::ExternallyVisible },
        ActionKind { name: "http.put", tier: Tier::ExternallyVisible },
        ActionKind { name: "http.patch", tier: Tier::ExternallyVisible },
        ActionKind { name: "http.delete", tier: Tier::Destructive },
    ];
    const IS_CORE: bool = true;

    /// Servers choose the redirects and the words of errors, so both stay inside the fence.
    async fn run(permit: Permit<Self>, context: &Context<'_>) -> Result<Output> {
        let mut trail = String::new();
        match follow(permit, &mut trail, context).await {
            Ok((request, response, reach)) => {
                present(trail, &request, response, reach, context).await
            }
            Err(error) if error.is::<Refusal>() => {
                let note = format!(
                    "The first request was sent and answered with a redirect. As for that: {error}"
                );
                Ok(Output::failure(note).with_outside("web", trail))
            }
            Err(error) => Ok(Output::failure("The request failed.")
                .with_outside("web", format!("{trail}{error:#}"))),
        }
    }
}

/// Sends the request, and each redirect that keeps its decision or passes the gate itself.
async fn follow(
    permit: Permit<WebFetch>,
    trail: &mut String,
    context: &Context<'_>,
) -> Result<(HttpRequest, HttpResponse, Reach)> {
    let (services, origin) = (context.services, &context.origin);
    let (mut reach, WebFetch(mut request)) = (permit.reach(), permit.spend());
    let mut redirects = 0;
    loop {
        let response = services.net.send(&request, reach).await;
        if response.as_ref().is_err_and(anyhow::Error::is::<Unanswered>) {
            services.store.tx(|tx| tx.record_outcome(&origin.step, Outcome::Unknown))?;
        }
        let response = response?;
        let Some(location) = &response.redirect else { return Ok((request, response, reach)) };
        *trail +=
            &format!("{} to {}\n", response.status, crate::text::shorten(location.as_str(), 1000));
        redirects += 1;
        ensure!(redirects <= MAX_REDIRECTS, "more than {MAX_REDIRECTS} redirects");

        let next = WebFetch(request.redirected(response.status, location)?);
        if request.continues_in(&next.0) && !services.gate.objects_to(&next.describe(), reach) {
            request = next.0;
            continue;
        }
        services.store.tx(|tx| {
            if reach == Reach::Public {
                outside::note_served_urls(
                    tx,
                    origin.conversation,
                    &request,
                    [next.0.url.clone()].into_iter(),
                )?;
            }
            tx.record_outcome(&origin.step, Outcome::Done)
        })?;
        let permit = context.authorize(next).await?;
        (reach, WebFetch(request)) = (permit.reach(), permit.spend());
    }
}

async fn present(
    trail: String,
    request: &HttpRequest,
    response: HttpResponse,
    reach: Reach,
    context: &Context<'_>,
) -> Result<Output> {
    let mut notes = vec![format!("HTTP {}", response.status)];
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
        text = crate::text::head(essence, 100).into();
    } else {
        notes.extend(malformed.then(|| "The server did not name the text's real encoding: \u{fffd} stands for what could not be read.".into()));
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

    let mut shown = LongOutput::new(&context.services.folders);
    shown.push(text.as_bytes());
    let (shown, rest) = shown.finish();
    notes.extend(rest);
    if reach == Reach::Public {
        let links: Vec<_> = outside::urls_in(&text).collect();
        context.services.store.tx(|tx| {
            outside::note_served_urls(tx, context.origin.conversation, request, links.into_iter())
        })?;
    }
    let cut = response.cut.map(|why| format!("\n[cut short: {why}]")).unwrap_or_default();
    let output =
        Output { failed: response.status.as_u16() >= 400, ..Output::note(notes.join("\n")) };
    Ok(output.with_outside("web", trail + &shown + &cut))
}
