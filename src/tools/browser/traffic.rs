//! What a page may request by itself. Nobody is asked: it knows nothing that it was not given with a yes.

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

    /// Many sites load their own content by POST.
    fn is_loading(&self) -> bool {
        let is_own = matches!(self.header("sec-fetch-site"), Some("same-origin" | "same-site"))
            || self.sender().is_some_and(|sender| sender.origin() == self.0.url.origin());
        matches!(self.0.method, Method::GET | Method::HEAD | Method::OPTIONS)
            || (self.0.method == Method::POST && is_own)
    }

    fn objection(
        &self,
        browsing: Browsing,
        Context { services, origin, .. }: &Context,
    ) -> Option<&'static str> {
        let (gate, as_http) = (
            &services.gate,
            Action { target: Target::Url(self.0.url.clone()), ..Action::new(self.kind(), "", "") },
        );
        let may_act = || {
            browsing == Browsing::Acting
                || self.sender().is_some_and(|sender| gate.allows(&acting_on(&sender), origin))
        };
        let rules = [
            (
                !crate::net::is_plainly_private(&self.0.url)
                    && gate.policy.current().file.reach(&as_http.target) == Reach::Public,
                super::PRIVATE,
            ),
            (self.0.secrets().is_empty(), "the browser has no secrets"),
            (
                self.is_loading() || may_act(),
                "a page may only load until the owner lets you act on it",
            ),
            (!gate.objects_to(&as_http, Reach::Public), "a rule of the owner's singles it out"),
        ];
        rules.into_iter().find(|(holds, _)| !holds).map(|(_, why)| why)
    }

    fn kind(&self) -> ActionKind {
        if self.0.method == Method::OPTIONS { http::GET } else { http::kind_of(&self.0) }
    }
}

pub async fn send(request: HttpRequest, browsing: Browsing, context: Context) -> Result<Incoming> {
    let (request, gate) = (FromPage(request), &context.services.gate);
    let objection = request.objection(browsing, &context);
    if let Some(why) = objection.or((!gate.allows(&request.describe(), &context.origin))
        .then_some("the policy does not allow browser.load"))
    {
        return gate.turn_down(&request.describe(), &context.origin, why);
    }
    let FromPage(request) = context.authorize(request).await?.spend();
    let response = context.services.net.stream(&request, Reach::Public).await;
    context.record(http::outcome_of(response.as_ref().map(|response| response.status))).await?;
    response
}
