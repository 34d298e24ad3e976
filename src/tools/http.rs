//! An HTTP request as the gate sees it, whether a tool or a program makes it.

use crate::gate::{Action, ActionKind, READ, Target, Tier};
use crate::net::{HttpRequest, StatusCode, Unanswered};
use crate::store::Outcome;

const fn outward(name: &'static str) -> ActionKind {
    ActionKind { name, tier: Tier::ExternallyVisible }
}

pub const GET: ActionKind = outward("http.get");
pub const READS: ActionKind = outward(READ);
pub const GIT_FETCH: ActionKind = outward("http.git_fetch");
pub const OTHER: ActionKind = ActionKind { name: "http.other", tier: Tier::Destructive };

pub const ACTIONS: &[ActionKind] = &[
    GET,
    outward("http.head"),
    outward("http.post"),
    outward("http.put"),
    outward("http.patch"),
    ActionKind { name: "http.delete", tier: Tier::Destructive },
    READS,
    GIT_FETCH,
    OTHER,
];
/// The actions above that are named after a method.
const METHODS: usize = 6;

pub fn kind_of(request: &HttpRequest) -> ActionKind {
    // A method is case-sensitive, and `get` is none that Steward knows.
    let is_named =
        |kind: &&ActionKind| kind.name["http.".len()..].to_uppercase() == request.method.as_str();
    *ACTIONS[..METHODS].iter().find(is_named).unwrap_or(&OTHER)
}

pub fn describe(request: &HttpRequest) -> Action {
    let title = format!("Send a {} request to {}", request.method, request.url.authority());
    let ((preview, unseen), secrets) = (request.preview(), request.secrets());
    // A Basic login does not show its placeholder.
    let carried = secrets.iter().map(|name| format!("It carries the secret {name}."));
    let remark =
        Some(carried.chain(unseen).collect::<Vec<_>>().join("\n")).filter(|text| !text.is_empty());
    Action {
        target: Target::Url(request.url.clone()),
        is_plain_get: request.is_plain_get(),
        secrets,
        remark,
        ..Action::new(kind_of(request), title, preview)
    }
}

pub fn outcome_of(sent: Result<StatusCode, &anyhow::Error>) -> Outcome {
    match sent {
        Ok(status) if status.as_u16() < 400 => Outcome::Done,
        Ok(_) => Outcome::Failed,
        Err(error) if error.is::<Unanswered>() => Outcome::Unknown,
        Err(_) => Outcome::NotRun,
    }
}
