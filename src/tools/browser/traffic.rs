//! What a page may request by itself. Nobody is asked: of the model's words, it has only those that the gate let through to its site.

use anyhow::Result;
use url::Url;

use super::acting::acting_on;
use super::link::Browsing;
use crate::gate::{Action, ActionKind, Describe, Target, Tier};
use crate::net::{HttpRequest, Incoming, Method, Reach, site_name};
use crate::tools::{Context, http};

pub const LOAD: ActionKind = ActionKind { name: "browser.load", tier: Tier::ReadOnly };

struct FromPage(HttpRequest);

impl Describe for FromPage {
    fn describe(&self) -> Action {
        let (HttpRequest { method, url, .. }, mut place) = (&self.0, self.0.url.clone());
        // It can hold the token of a login, which is nothing for the audit log.
        place.set_query(None);
        let title = format!("Let a page send a {method} to {}", site_name(url));
        Action { target: Target::Url(place), ..Action::new(LOAD, title, "") }
    }
}

impl FromPage {
    fn header(&self, name: &str) -> Option<&str> {
        self.0.headers.get(name)?.to_str().ok()
    }

    /// Chromium sets it, and no script can.
    fn sender(&self) -> Option<Url> {
        self.header("origin")?.parse().ok()
    }

    fn is_read(&self) -> bool {
        matches!(self.0.method, Method::GET | Method::HEAD | Method::OPTIONS)
    }

    /// Many sites load their own content by POST. A form that sends itself is more than that.
    fn is_loading(&self) -> bool {
        let is_own = matches!(self.header("sec-fetch-site"), Some("same-origin" | "same-site"))
            || self.sender().is_some_and(|sender| sender.origin() == self.0.url.origin());
        let is_form = self.header("upgrade-insecure-requests").is_some();
        self.is_read() || (self.0.method == Method::POST && is_own && !is_form)
    }

    fn objection(
        &self,
        browsing: &Browsing,
        Context { services, origin, .. }: &Context,
    ) -> Option<&'static str> {
        let (gate, url) = (&services.gate, &self.0.url);
        let as_http =
            Action { target: Target::Url(url.clone()), ..Action::new(self.kind(), "", "") };
        let is_denied = |action: &Action| gate.denies(action, origin).unwrap_or(true);
        let may_act = || match (self.sender(), browsing) {
            (Some(sender), Browsing::ActingOn(site)) if sender.origin() == site.origin() => true,
            (Some(sender), _) => gate.allows(&acting_on(&sender), origin),
            // A page can have its name withheld.
            (None, browsing) => matches!(browsing, Browsing::ActingOn(_)),
        };
        let is_allowed_by_rules = match browsing {
            // A rule that confirms has had its yes.
            Browsing::Opening(opened) if self.is_read() && opened.origin() == url.origin() => {
                !is_denied(&as_http)
            }
            _ => {
                !gate.objects_to(&as_http, Reach::Public)
                    && (self.is_loading() || !is_denied(&acting_on(url)))
            }
        };
        let rules = [
            (!super::is_private(url, services), super::PRIVATE),
            (self.0.secrets().is_empty(), "the browser has no secrets"),
            (
                self.is_loading() || may_act(),
                "a page may only load until the owner lets you act on it",
            ),
            (is_allowed_by_rules, "a rule of the owner's singles it out"),
            (gate.allows(&self.describe(), origin), "the policy does not allow browser.load"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, why)| why)
    }

    fn kind(&self) -> ActionKind {
        if self.0.method == Method::OPTIONS { http::GET } else { http::kind_of(&self.0) }
    }
}

pub async fn send(request: HttpRequest, browsing: Browsing, context: Context) -> Result<Incoming> {
    let (request, gate) = (FromPage(request), &context.services.gate);
    if let Some(why) = request.objection(&browsing, &context) {
        return gate.turn_down(&request.describe(), &context.origin, why);
    }
    let FromPage(request) = context.authorize(request).await?.spend();
    let response = context.services.net.stream(&request, Reach::Public).await;
    context.record(http::outcome_of(response.as_ref().map(|response| response.status))).await?;
    response
}
