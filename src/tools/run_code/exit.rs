//! The gate between a sandbox's proxy and the network.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::timeout_at;
use tokio_util::sync::CancellationToken;
use url::Url;

use super::errands::Errands;
use crate::gate::{
    Action, ActionKind, Describe, Refusal, RunState, Span, Target, Tier, is_read, outside,
};
use crate::net::proxy::{Exit, Rejection, Socket, Tunnel};
use crate::net::{HttpRequest, Incoming, StatusCode, site_name};
use crate::store::Outcome;
use crate::tools::browser::traffic;
use crate::tools::{Context, http};
use crate::{lock, text};

pub const CONNECT: ActionKind = ActionKind { name: "tcp.connect", tier: Tier::ExternallyVisible };
pub const GAVE_UP: &str = "A program gave up before the owner answered. Name its hosts in `hosts`, \
    give it a longer timeout, or send a write with web_fetch.";
const CONNECTION_TIME: Duration = Duration::from_mins(30);
const HIDDEN: &str =
    "What goes over it is hidden from the gate: the code could send anything that it can read.";
const MAX_FAILURES_TOLD: usize = 5;

struct FromProgram {
    request: HttpRequest,
    kind: ActionKind,
}

impl FromProgram {
    /// A read is a request that a server does not act on. Only git's own POST counts as one, and
    /// only where the server has shown itself to be git's.
    fn new(request: HttpRequest, run: &RunState) -> Self {
        let kind = match http::kind_of(&request) {
            _ if request.is_git_fetch()
                && lock(&run.git_services).contains(request.url.as_str()) =>
            {
                http::GIT_FETCH
            }
            kind if is_read(kind.name) && request.body.is_some() => http::OTHER,
            kind => kind,
        };
        Self { request, kind }
    }
}

impl Describe for FromProgram {
    fn describe(&self) -> Action {
        let Self { request, kind } = self;
        let action = Action {
            kind: *kind,
            is_plain_get: request.as_plain_get().is_some(),
            ..http::describe(request)
        };
        if !is_read(action.kind.name) {
            return action;
        }
        Action {
            title: format!("Let code read from {}", site_name(&request.url)),
            span: Span::Run,
            ..action
        }
    }
}

struct Connection {
    to: Url,
    keys: Vec<String>,
}

impl Describe for Connection {
    fn describe(&self) -> Action {
        let target = Target::Socket(self.to.clone());
        let keys = self.keys.iter().map(|name| format!("\nIt can log in with the SSH key {name}."));
        let preview = format!("TCP to {target}{}", keys.collect::<String>());
        let action = Action::new(CONNECT, format!("Let code connect to {target}"), preview);
        Action {
            target,
            span: Span::Limited(CONNECTION_TIME),
            remark: Some(HIDDEN.into()),
            ..action
        }
    }
}

impl Exit for Errands {
    fn send(
        self: Arc<Self>,
        request: HttpRequest,
        given_up: CancellationToken,
    ) -> BoxFuture<'static, Result<Incoming, Rejection>> {
        let what = format!("{} to {}", request.method, request.url.authority());
        self.run(what, given_up, |context| match context.browsing() {
            Some(browsing) => traffic::send(request, browsing, context).boxed(),
            None => send(request, context).boxed(),
        })
    }

    fn connect(
        self: Arc<Self>,
        to: Url,
        given_up: CancellationToken,
    ) -> BoxFuture<'static, Result<Tunnel, Rejection>> {
        let what = format!("TCP to {}", Target::Socket(to.clone()));
        self.clone().run(what, given_up, |context| self.open_tunnel(to, context))
    }
}

impl Errands {
    fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        self: Arc<Self>,
        what: String,
        given_up: CancellationToken,
        errand: impl FnOnce(Context) -> F,
    ) -> BoxFuture<'static, Result<T, Rejection>> {
        let (errands, errand) = (self.clone(), self.next_context(given_up.clone()).map(errand));
        let task = self.spawn(async move {
            let error = match async { errand?.await }.await {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            let told = match error.downcast_ref() {
                Some(Refusal::Unanswered | Refusal::GivenUp) if given_up.is_cancelled() => {
                    GAVE_UP.into()
                }
                _ => text::shorten(&format!("{what}: {error:#}"), 400).into(),
            };
            let mut failures = lock(&errands.failures);
            if failures.len() < MAX_FAILURES_TOLD && !failures.contains(&told) {
                failures.push(told);
            }
            let status =
                if error.is::<Refusal>() { StatusCode::FORBIDDEN } else { StatusCode::BAD_GATEWAY };
            Err(Rejection { status, ..error.into() })
        });
        async {
            task.await.ok().flatten().unwrap_or_else(|| Err(anyhow!("the call is over").into()))
        }
        .boxed()
    }

    async fn open_tunnel(self: Arc<Self>, to: Url, context: Context) -> Result<Tunnel> {
        ensure!(context.browsing().is_none(), "the browser gets no bare connection");
        let (services, conversation) = (&context.services, &context.origin.conversation);
        let mut keys = services.net.secrets.keys_for(&to);
        keys.retain(|name| context.may_use_key(name));
        let permit = context.authorize(Connection { to, keys }).await?;
        let (terms, to) = (permit.terms(), permit.spend().to);
        services.store.tx(|tx| outside::note_told(tx, conversation, &to))?;
        let server = services.net.connect(&to, terms.reach).await;
        context.record(if server.is_ok() { Outcome::Done } else { Outcome::NotRun }).await?;
        let mut server = server?;
        Ok(Box::new(move |mut program: Box<dyn Socket>| {
            Box::pin(async move {
                lock(&self.connected).push(to.clone());
                let carry = tokio::io::copy_bidirectional_with_sizes(
                    &mut program,
                    &mut server,
                    1 << 16,
                    1 << 16,
                );
                match terms.until {
                    Some(until) => drop(timeout_at(until, carry).await),
                    None => drop(carry.await),
                }
                let mut connected = lock(&self.connected);
                let own = connected.iter().position(|url| *url == to);
                own.map(|own| connected.remove(own));
            })
        }))
    }
}

async fn send(request: HttpRequest, context: Context) -> Result<Incoming> {
    let (services, origin) = (&context.services, &context.origin);
    let permit = context.authorize(FromProgram::new(request, &origin.run)).await?;
    let (terms, FromProgram { request, kind }) = (permit.terms(), permit.spend());
    let request = request.as_plain_get().filter(|_| terms.is_plain).unwrap_or(request);
    services.store.tx(|tx| outside::note_request(tx, &origin.conversation, &request))?;

    let mut sending = pin!(services.net.stream(&request, terms.reach));
    let Some(response) = origin.given_up.run_until_cancelled(&mut sending).await else {
        if is_read(kind.name) {
            context.record(Outcome::Failed).await?;
        } else {
            // At once, so that the program's next try is asked about. The write is not cut short.
            context.record(Outcome::Unknown).await?;
            let _ = sending.await;
        }
        anyhow::bail!("the program hung up before the server answered");
    };
    context.record(http::outcome_of(response.as_ref().map(|response| response.status))).await?;
    let response = response?;
    lock(&origin.run.git_services).extend(response.git_service(&request.url).map(String::from));
    let next = response
        .redirect(&request.url)
        .and_then(|to| request.redirected(response.status, &to).ok());
    if let Some(next) = next {
        services.store.tx(|tx| {
            outside::note_redirect(tx, &origin.conversation, &request, &next, terms.reach)
        })?;
    }
    Ok(response)
}
