//! `browser_open`, `browser_read` and `browser_screenshot`, and how a page is shown to the model.

mod acting;
mod link;
pub mod traffic;

use std::io::Read;

use anyhow::{Context as _, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

pub use self::link::{Browser, Browsing};
use self::link::{Command, Download, Reply};
use super::registry::register;
use super::{Context, Output, Services, Tool, http};
use crate::gate::{Action, ActionKind, Describe, Permit, Target, Tier, outside};
use crate::model::Image;
use crate::net::{HttpRequest, Reach, is_plainly_private, site_name, web_url};
use crate::store::{Outcome, Tx};
use crate::text;

const READ: ActionKind = ActionKind { name: "browser.read", tier: Tier::ReadOnly };
const PRIVATE: &str = "the browser reaches no private address";
const MAX_DOWNLOAD_BYTES: u64 = 100_000_000;
const MAX_DOWNLOADS: usize = 5;
const MAX_WAIT_SECONDS: u8 = 60;
const MAX_SCREENS: u8 = 20;
const MAY_HAVE_ACTED: &str =
    "Outcome unknown: it may have taken effect. Check before you repeat it, and tell the owner.";

/// Even one in `private_hosts`, which any page could otherwise reach.
fn is_private(url: &Url, services: &Services) -> bool {
    is_plainly_private(url)
        || services.gate.policy.current().file.reach(&Target::Url(url.clone())) == Reach::Listed
}

fn browser_of(context: &Context) -> Result<&Browser> {
    context
        .services
        .browser
        .as_deref()
        .context("Not run: there is no browser; the owner turns it on with browser.image")
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BrowserOpen {
    url: String,
}

register!(BrowserOpen);

impl Describe for BrowserOpen {
    fn describe(&self) -> Action {
        Action::new(READ, "Use the browser", &self.url)
    }
}

impl Tool for BrowserOpen {
    const NAME: &str = "browser_open";
    const DESCRIPTION: &str = "Open a website in a real browser, for a page that needs JavaScript, a login or a form. \
        Gives an outline in which [12 link \"Help\"] has the ref 12, for browser_click, browser_type and browser_upload. \
        browser_read and browser_screenshot look again. Downloads are saved.";
    const ACTIONS: &[ActionKind] = &[READ, traffic::LOAD];
    const IS_FOR_CODE: bool = false;

    fn is_offered(services: &Services) -> bool {
        services.browser.is_some()
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let written = permit.spend().url;
        web_url(&written).context("Not run")?;
        let url: Url = written.parse()?;
        // The page can read a fragment, which no supplied URL has.
        go_to(Visit { is_plain: url.fragment().is_none(), url, link: None }, context).await
    }
}

struct Visit {
    url: Url,
    is_plain: bool,
    link: Option<u32>,
}

impl Describe for Visit {
    fn describe(&self) -> Action {
        let mut sent = self.url.clone();
        sent.set_fragment(None);
        Action {
            target: Target::Url(sent),
            is_plain_get: self.is_plain,
            ..Action::new(
                http::GET,
                format!("Open {} in the browser", site_name(&self.url)),
                self.url.as_str(),
            )
        }
    }
}

async fn go_to(visit: Visit, context: &Context) -> Result<Output> {
    let (browser, Services { gate, store, .. }) = (browser_of(context)?, &*context.services);
    let (action, conversation) = (visit.describe(), &context.origin.conversation);
    let request = HttpRequest::new("GET", visit.url.as_str(), <_>::default(), None)?;
    context.record(Outcome::Done).await?;
    if is_private(&visit.url, &context.services) {
        return gate.turn_down(&action, &context.origin, PRIVATE).context("Not run");
    }
    let Visit { url, is_plain, link } = context.authorize(visit).await?.spend();
    let is_held = store.tx(|tx| {
        outside::note_request(tx, conversation, &request)?;
        (!is_plain).then(|| outside::note_told(tx, conversation, &url)).transpose()?;
        // Or its redirect could carry the model's words to a host that nobody was asked about.
        outside::was_told(tx, conversation, &url)
    })?;
    let mut turn = browser.turn(Browsing::Opening(url.clone()), context).await?;
    let reply = turn.ask(&Command::Open { url: url.into(), is_held, link }).await?;
    present(reply, &turn.sealed, context).await
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BrowserRead {
    /// Seconds to let the page run first, up to 60. It stands still between calls
    wait: Option<u8>,
    /// Screens to scroll down first, up to 20, for a page that loads more that way
    scroll: Option<u8>,
}

register!(BrowserRead);

impl Describe for BrowserRead {
    fn describe(&self) -> Action {
        Action::new(READ, "Read the page in the browser", "")
    }
}

impl Tool for BrowserRead {
    const NAME: &str = "browser_read";
    const DESCRIPTION: &str =
        "Read the page that is open in the browser again, after waiting or scrolling.";
    const ACTIONS: &[ActionKind] = &[READ];
    const IS_FOR_CODE: bool = false;

    fn is_offered(services: &Services) -> bool {
        services.browser.is_some()
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let Self { wait, scroll } = permit.spend();
        let (wait, scroll) = (wait.unwrap_or(0), scroll.unwrap_or(0));
        ensure!(
            wait <= MAX_WAIT_SECONDS && scroll <= MAX_SCREENS,
            "Not run: `wait` is up to {MAX_WAIT_SECONDS}, and `scroll` up to {MAX_SCREENS}"
        );
        let mut turn = browser_of(context)?.turn(Browsing::Reading, context).await?;
        let reply = turn.ask(&Command::Read { wait, scroll }).await?;
        present(reply, &turn.sealed, context).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BrowserScreenshot {
    /// An element to scroll to and mark
    #[serde(rename = "ref")]
    element: Option<u32>,
}

register!(BrowserScreenshot);

impl Describe for BrowserScreenshot {
    fn describe(&self) -> Action {
        Action::new(READ, "Take a screenshot in the browser", "")
    }
}

impl Tool for BrowserScreenshot {
    const NAME: &str = "browser_screenshot";
    const DESCRIPTION: &str =
        "Look at a screenshot of the web page that is open in the browser, and save it.";
    const ACTIONS: &[ActionKind] = &[READ];
    const IS_FOR_CODE: bool = false;

    fn is_offered(services: &Services) -> bool {
        services.browser.is_some()
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let refs = permit.spend().element.into_iter().filter(|number| *number > 0).collect();
        let mut turn = browser_of(context)?.turn(Browsing::Reading, context).await?;
        let mut reply = turn.ask(&Command::Screenshot { refs }).await?;
        let picture = reply.take_picture();
        let mut output = present(reply, &turn.sealed, context).await?;
        if let Some(picture) = picture {
            output.image = Some(Image::keep(&picture, &context.services.home.images())?);
            output.note += &format!("Saved as {}", context.receive("screenshot.jpg", &picture)?);
        }
        Ok(output)
    }
}

impl Reply {
    fn take_picture(&mut self) -> Option<Vec<u8>> {
        let picture = BASE64_STANDARD.decode(std::mem::take(&mut self.picture)).ok();
        picture.filter(|picture| Image::media_type_of(picture) == Some("image/jpeg"))
    }

    fn into_failure(self) -> Output {
        let said = self.error.into_iter().chain(self.notes).collect::<Vec<_>>().join("\n");
        Output::failure("That failed.").with_outside("browser", text::shorten(&said, 4000).into())
    }
}

/// The caller still has its turn, so the downloads are still there.
async fn present(mut reply: Reply, sealed: &Context, context: &Context) -> Result<Output> {
    for Download { name, path } in
        std::mem::take(&mut reply.downloads).into_iter().take(MAX_DOWNLOADS)
    {
        let (own, context) = (sealed.services.clone(), context.clone());
        let keep = move || {
            let mut content = Vec::new();
            own.folders.open_file(&path, MAX_DOWNLOAD_BYTES)?.read_to_end(&mut content)?;
            context.receive(&name, &content)
        };
        let kept = tokio::task::spawn_blocking(keep).await?;
        reply.notes.push(kept.map_or_else(
            |why| format!("A download was not saved: {why:#}"),
            |path| format!("Downloaded to {path}"),
        ));
    }
    if reply.error.is_some() {
        return Ok(reply.into_failure());
    }
    let Reply { url, title, status, outline, notes, .. } = reply;
    // So that the model can come back to it.
    if let Ok(own) = web_url(&url) {
        let note = |tx: &Tx| {
            outside::note_served_urls(
                tx,
                &context.origin.conversation,
                &own,
                std::iter::once(own.clone()),
            )
        };
        context.services.store.insist(note).await?;
    }
    let status = if status >= 400 { format!(" (HTTP {status})") } else { String::new() };
    let head = [title, format!("{}{status}", text::shorten(&url, 1000))].into_iter().chain(notes);
    let (shown, rest) =
        context.first_part(&format!("{}\n\n{outline}", head.collect::<Vec<_>>().join("\n").trim()));
    Ok(Output::note(rest.unwrap_or_default()).with_outside("browser", shown))
}
