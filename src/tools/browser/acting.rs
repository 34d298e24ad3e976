//! `browser_click`, `browser_type` and `browser_upload`. Each looks at the page first, so that the
//! owner is asked about the very site and element.

use anyhow::{Context as _, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;
use url::Url;

use super::link::{Browsing, Command, Reply, STORAGE};
use super::{MAY_HAVE_ACTED, READ, Visit, browser_of, go_to, present};
use crate::config::{Word, write_private};
use crate::folders::SandboxPath;
use crate::gate::{self, Action, ActionKind, Describe, Permit, Span, Target, Tier, outside};
use crate::net::{site_name, web_url};
use crate::protocol::Event;
use crate::secrets::names_in;
use crate::store::{Outcome, Tx};
use crate::text;
use crate::tools::registry::register;
use crate::tools::{Context, Output, Scratch, Services, Tool};

const ACT: ActionKind = ActionKind { name: gate::BROWSER_ACT, tier: Tier::ExternallyVisible };
const UPLOAD: ActionKind = ActionKind { name: gate::BROWSER_UPLOAD, tier: Tier::ExternallyVisible };
const MAX_FIELDS: usize = 50;
const MAX_TEXT_BYTES: usize = 100_000;
const MAX_UPLOAD_BYTES: u64 = 100_000_000;

/// For any page of the same origin.
pub fn acting_on(page: &Url) -> Action {
    let target = page.join("/").map_or(Target::None, Target::Url);
    Action { target, span: Span::Run, ..Action::new(ACT, "", "") }
}

/// Elements of the open page, all of one origin.
struct Found {
    reply: Reply,
    refs: Vec<u32>,
    site: Url,
    _hold: Box<dyn Send + Sync>,
}

struct Act {
    action: Action,
    command: Command,
}

impl Describe for Act {
    fn describe(&self) -> Action {
        self.action.clone()
    }
}

impl Found {
    /// The inner error is what the browser said.
    async fn look_up(refs: Vec<u32>, context: &Context) -> Result<Result<Self, Output>> {
        let browser = browser_of(context)?;
        let (_hold, inspect) = (Box::new(browser.hold()), Command::Inspect { refs: refs.clone() });
        let reply = browser.turn(Browsing::Reading, context).await?.ask(&inspect).await?;
        let Some(first) = reply.elements.first().filter(|_| reply.elements.len() == refs.len())
        else {
            return Ok(Err(reply.into_failure()));
        };
        ensure!(
            reply.elements.iter().all(|one| one.origin == first.origin),
            "Not run: these fields are in frames of different sites; call once for each"
        );
        let site =
            web_url(&first.origin).ok().context("Not run: that element belongs to no site")?;
        Ok(Ok(Self { reply, refs, site, _hold }))
    }

    fn origin(&self) -> String {
        self.reply.elements[0].origin.clone()
    }

    fn action(&self, kind: ActionKind, verb: &str, deed: &str) -> Action {
        let (title, page) =
            (format!("{verb} {}", site_name(&self.site)), text::shorten(&self.reply.url, 500));
        Action { kind, title, preview: format!("{page}\n\n{deed}"), ..acting_on(&self.site) }
    }

    /// `upload` is a file for the browser's own storage, which it gets only with the permit.
    async fn carry_out(
        self,
        mut act: Act,
        upload: Option<(SandboxPath, Vec<u8>)>,
        context: &Context,
    ) -> Result<Output> {
        let (browser, Services { gate, store, .. }) = (browser_of(context)?, &*context.services);
        let mut _copy = None;
        if gate.would_ask(&act.action, &context.origin) {
            let screenshot = Command::Screenshot { refs: self.refs.clone() };
            let mut reply =
                browser.turn(Browsing::Reading, context).await?.ask(&screenshot).await?;
            let Some(picture) = reply.take_picture() else { return Ok(reply.into_failure()) };
            (act.action.picture, _copy) = Some(for_question(&picture, context)?).unzip();
        }
        context.record(Outcome::Done).await?;
        let Act { command, .. } = context.authorize(act).await?.spend();
        let conversation = &context.origin.conversation;
        let note_told = |url: &Url| store.tx(|tx| outside::note_told(tx, conversation, url));
        note_told(&self.site)?;

        let mut turn = browser.turn(Browsing::ActingOn(self.site.clone()), context).await?;
        if let Some((path, content)) = upload {
            turn.sealed.blocking(move |own| own.folders.write(&path, &content)).await?;
        }
        let reply = turn.ask(&command).await?;
        // The site that it leads to may have been given what was typed.
        web_url(&reply.url).iter().try_for_each(note_told)?;
        let is_unknown = reply.is_unknown;
        let mut output = present(reply, &turn.sealed, context).await?;
        if is_unknown {
            context.record(Outcome::Unknown).await?;
            output.note = MAY_HAVE_ACTED.into();
        }
        Ok(output)
    }
}

/// The outbox's copy goes once the question is over, also if it was never shown.
fn for_question(picture: &[u8], context: &Context) -> Result<(Event, Scratch)> {
    let (home, copy, name) = (&context.services.home, text::random_id(12), "screenshot.jpg");
    // For a terminal, which can only name a file. No sandbox sees it there.
    let (latest, file) = (home.extension(STORAGE).join(name), Scratch(home.outgoing().join(&copy)));
    write_private(&latest, picture)?;
    let origin = latest.display().to_string();
    write_private(&file.0, picture)?;
    Ok((
        Event::File { name: name.into(), origin, copy, is_photo: true, spoken_seconds: None },
        file,
    ))
}

/// The outline has the whole page, so a link within it is of use only for what it opens. `#/path` is another page.
fn is_for_a_script(link: &str, page: &str) -> bool {
    link.split_once('#').is_some_and(|(to, part)| {
        page.split('#').next() == Some(to) && !part.starts_with(['/', '!'])
    })
}

fn finding() -> Action {
    Action::new(READ, "Find an element in the browser", "")
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BrowserClick {
    #[serde(rename = "ref")]
    element: u32,
    /// A link is only followed. Set this if that did not work, to really click it
    press: Option<bool>,
}

register!(BrowserClick);

impl Describe for BrowserClick {
    fn describe(&self) -> Action {
        finding()
    }
}

impl Tool for BrowserClick {
    const NAME: &str = "browser_click";
    const DESCRIPTION: &str = "Click a button or a checkbox, or follow or download a link, on the web page that is open in the browser.";
    const ACTIONS: &[ActionKind] = &[READ, ACT];
    const IS_FOR_CODE: bool = false;

    fn is_offered(services: &Services) -> bool {
        services.browser.is_some()
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let Self { element, press } = permit.spend();
        let found = match Found::look_up(vec![element], context).await? {
            Ok(found) => found,
            Err(failure) => return Ok(failure),
        };
        let target = &found.reply.elements[0];
        let link = target
            .link
            .as_deref()
            .filter(|link| press != Some(true) && !is_for_a_script(link, &found.reply.url));
        ensure!(
            !link.is_some_and(|link| link.starts_with("mailto:") || link.starts_with("tel:")),
            "Not run: the browser cannot open that link; its address is in the outline"
        );
        if let Some((url, sent)) = link.and_then(|link| link.parse().ok().zip(web_url(link).ok())) {
            let (conversation, page) = (&context.origin.conversation, web_url(&found.reply.url)?);
            // A page can hand what it was told to a frame from another site.
            let is_passed_on = |tx: &Tx| {
                anyhow::Ok(
                    page.origin() != found.site.origin()
                        && outside::was_told(tx, conversation, &page)?,
                )
            };
            context.services.store.tx(|tx| match is_passed_on(tx)? {
                true => Ok(()),
                false => {
                    outside::note_served_urls(tx, conversation, &found.site, std::iter::once(sent))
                }
            })?;
            return go_to(Visit { url, is_plain: true, link: Some(element) }, context).await;
        }
        let action = found.action(ACT, "Click on", &format!("Click {}", target.label));
        let command = Command::Click { refs: found.refs.clone(), origin: found.origin() };
        found.carry_out(Act { action, command }, None, context).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BrowserType {
    fields: Vec<Field>,
    /// Press Enter after the last
    enter: Option<bool>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Field {
    #[serde(rename = "ref")]
    element: u32,
    /// Replaces what is there. For a combobox, an option
    #[schemars(with = "String")]
    text: Word,
}

register!(BrowserType);

impl Describe for BrowserType {
    fn describe(&self) -> Action {
        finding()
    }
}

impl Tool for BrowserType {
    const NAME: &str = "browser_type";
    const DESCRIPTION: &str = "Fill in a form on the web page that is open in the browser: type into its fields, and choose from its lists.";
    const ACTIONS: &[ActionKind] = &[READ, ACT];
    const IS_FOR_CODE: bool = false;

    fn is_offered(services: &Services) -> bool {
        services.browser.is_some()
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let Self { fields, enter } = permit.spend();
        let (refs, texts): (Vec<_>, Vec<_>) =
            fields.into_iter().map(|field| (field.element, field.text.0)).unzip();
        let fits = (1..=MAX_FIELDS).contains(&refs.len())
            && texts.iter().map(String::len).sum::<usize>() <= MAX_TEXT_BYTES;
        ensure!(fits, "Not run: a call fills 1 to {MAX_FIELDS} fields, with 100 kB in all");
        ensure!(
            texts.iter().all(|text| names_in(text).is_empty()),
            "Not run: a secret goes only in a header, and never into the browser"
        );
        let found = match Found::look_up(refs, context).await? {
            Ok(found) => found,
            Err(failure) => return Ok(failure),
        };
        let enter = enter == Some(true);
        let typed = found
            .reply
            .elements
            .iter()
            .zip(&texts)
            .map(|(field, text)| format!("Into {}: {text}", field.label));
        let deed: Vec<_> = typed.chain(enter.then(|| "Then Enter".into())).collect();
        let action = found.action(ACT, "Type on", &deed.join("\n"));
        let command =
            Command::Type { refs: found.refs.clone(), origin: found.origin(), texts, enter };
        found.carry_out(Act { action, command }, None, context).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct BrowserUpload {
    /// The button that asks for a file
    #[serde(rename = "ref")]
    element: u32,
    path: SandboxPath,
}

register!(BrowserUpload);

impl Describe for BrowserUpload {
    fn describe(&self) -> Action {
        finding()
    }
}

impl Tool for BrowserUpload {
    const NAME: &str = "browser_upload";
    const DESCRIPTION: &str = "Upload a file to the web page that is open in the browser.";
    const ACTIONS: &[ActionKind] = &[READ, UPLOAD];
    const IS_FOR_CODE: bool = false;

    fn is_offered(services: &Services) -> bool {
        services.browser.is_some()
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let Self { element, path } = permit.spend();
        let found = match Found::look_up(vec![element], context).await? {
            Ok(found) => found,
            Err(failure) => return Ok(failure),
        };
        let content = context.read_file(&path, MAX_UPLOAD_BYTES).await?;
        let size = bytesize::ByteSize(content.len() as u64);
        let action = found.action(
            UPLOAD,
            "Upload to",
            &format!("Give {path} ({size}) to {}", found.reply.elements[0].label),
        );
        let copy = format!("uploads/{}/{}", text::random_id(4), path.file_name());
        let copy = SandboxPath::try_from(copy).map_err(anyhow::Error::msg)?;
        let command = Command::Upload {
            refs: found.refs.clone(),
            origin: found.origin(),
            path: copy.to_string(),
        };
        found.carry_out(Act { action, command }, Some((copy, content)), context).await
    }
}
