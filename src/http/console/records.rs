//! What the console shows of the past and the present: runs, decisions, tasks, spending and health.

use anyhow::{Context, Result};
use axum::extract::{Path, Query, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use chrono::Days;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Reply, Site, blocking, reply};
use crate::agent::files_changed;
use crate::doctor::Finding;
use crate::model::Message;
use crate::store::timeline::{AuditFilter, ListedRun};
use crate::store::{RunId, Tx};
use crate::tasks::{self, OWNER, Order, TaskView};
use crate::text::{self, reveal_invisible};
use crate::tools::Services;

const DAYS_CHARTED: u64 = 30;
const MAX_SHOWN: u32 = 500;
const MAX_DIFFS: usize = 50;
const LONGEST_DIFF: usize = 50_000;
const GUESTS: &str = "What is said in a guest's chat is not shown here.";

pub fn routes() -> Router<Site> {
    let audit = async |State(site): State<Site>, Query(filter): Query<AuditFilter>| {
        reply(blocking(&site, move |services| services.store.decisions(&filter)).await?)
    };
    let tasks = async |State(site): State<Site>| {
        reply(site.gateway.store().tx(|tx| site.services().tasks.views(tx, OWNER))?)
    };
    Router::new()
        .route("/runs", get(runs))
        .route(
            "/runs/{id}",
            get(async |State(site): State<Site>, Path(id): Path<RunId>| {
                reply(blocking(&site, move |services| run(id, services)).await?)
            }),
        )
        .route("/audit", get(audit))
        .route("/tasks", get(tasks))
        .route("/task", get(task).post(order))
        .route("/spending", get(spending))
        .route(
            "/health",
            get(async |State(site): State<Site>| {
                reply(Finding::of_health((site.desk.health)().await))
            }),
        )
        .route(
            "/doctor",
            post(async |State(site): State<Site>| reply(site.desk.doctor.examine().await)),
        )
}

fn shown(tx: &Tx, run: &ListedRun) -> Result<Value> {
    let mut shown = json!(run);
    shown["changes"] = files_changed(tx, run.id)?.into();
    if run.is_guests {
        shown["request"] = "A guest's request".into();
    }
    Ok(shown)
}

async fn runs(
    State(site): State<Site>,
    Query(AuditFilter { before, .. }): Query<AuditFilter>,
) -> Reply {
    reply(site.gateway.store().tx(|tx| {
        tx.runs_before(before.unwrap_or(RunId::MAX))?
            .iter()
            .map(|run| shown(tx, run))
            .collect::<Result<Vec<_>>>()
    })?)
}

#[derive(Serialize)]
struct Step {
    title: String,
    input: String,
    output: String,
}

fn steps(messages: Vec<Message>) -> Vec<Step> {
    let said = |title: &str, output| Step { title: title.into(), input: String::new(), output };
    // Results follow their calls in order.
    let (mut steps, mut open) = (Vec::new(), 0..0);
    for message in messages {
        match message {
            Message::User { words, .. } if !words.is_empty() => steps.push(said("You", words)),
            Message::User { context, .. } => steps.push(said("Steward told the model", context)),
            Message::Assistant(reply) => {
                steps
                    .extend((!reply.text.trim().is_empty()).then(|| said("The model", reply.text)));
                open = steps.len()..steps.len() + reply.calls.len();
                steps.extend(reply.calls.into_iter().map(|call| Step {
                    input: readable(&call.arguments),
                    ..said(&call.name, String::new())
                }));
            }
            Message::Tool { text, .. } => {
                open.next().into_iter().for_each(|at| steps[at].output = reveal_invisible(&text))
            }
        }
    }
    steps
}

/// A command as it would be typed, and not as a string in JSON.
fn readable(arguments: &str) -> String {
    let line = |(name, value): (String, Value)| match value {
        Value::String(text) if ["command", "code"].contains(&&*name) => text,
        Value::String(text) => format!("{name}: {text}"),
        other => format!("{name}: {other}"),
    };
    let lines = serde_json::from_str::<Map<_, _>>(arguments)
        .ok()
        .filter(|all| !all.is_empty())
        .map(|all| all.into_iter().map(line).collect::<Vec<_>>().join("\n"));
    reveal_invisible(lines.as_deref().unwrap_or(arguments))
}

fn run(id: RunId, Services { store, undo, .. }: &Services) -> Result<Value> {
    let (run, shown, messages, decisions) = store.tx(|tx| {
        let run = tx.listed_run(id)?.context("There is no such run.")?;
        let (shown, messages) = (
            shown(tx, &run)?,
            if run.is_guests { Vec::new() } else { tx.messages_of_run(id, MAX_SHOWN)? },
        );
        Ok((run, shown, messages, tx.decisions_of_run(id, MAX_SHOWN)?))
    })?;
    let (diffs, files) = undo.diffs_of(id, MAX_DIFFS)?;
    let diffs: Vec<_> = diffs
        .iter()
        .map(|diff| reveal_invisible(&text::shorten(diff.trim_end(), LONGEST_DIFF)))
        .collect();
    let left_out = [
        run.is_guests.then(|| GUESTS.into()),
        (files > MAX_DIFFS).then(|| format!("Of {files} files, the first {MAX_DIFFS} are shown.")),
        (messages.len().max(decisions.len()) == MAX_SHOWN as usize)
            .then(|| format!("Only the first {MAX_SHOWN} steps and decisions are shown.")),
    ];
    let left_out: Vec<String> = left_out.into_iter().flatten().collect();
    Ok(
        json!({"run": shown, "steps": steps(messages), "diffs": diffs, "decisions": decisions, "left_out": left_out}),
    )
}

#[derive(Deserialize)]
struct Named {
    name: String,
    order: Option<Order>,
}

async fn task(State(site): State<Site>, Query(Named { name, .. }): Query<Named>) -> Reply {
    reply(site.gateway.store().tx(|tx| {
        tasks::find(tx, OWNER, &name).and_then(|task| Ok(TaskView::of(&task, tx.jobs_of(task.id)?)))
    })?)
}

async fn order(State(site): State<Site>, Json(Named { name, order }): Json<Named>) -> Reply {
    let order = order.context("Give an order.")?;
    reply(site.gateway.store().synced_tx(|tx| {
        site.services().tasks.carry_out(tx, order, tasks::find(tx, OWNER, &name)?)
    })?)
}

async fn spending(State(site): State<Site>) -> Reply {
    let (agent, now) = (site.gateway.agent(), site.gateway.agent().timezone.now());
    let days: Vec<_> = (0..DAYS_CHARTED)
        .rev()
        .map(|ago| (now.date_naive() - Days::new(ago)).to_string())
        .collect();
    reply(site.gateway.store().tx(|tx| {
        let ((used, limit), total) = (agent.days_budget(tx)?, tx.spent_since(&days[0])?);
        let days = days.iter().map(|day| Ok((day, tx.spent_on(day)?))).collect::<Result<Vec<_>>>()?;
        Ok(json!({"used": used, "limit": limit, "days": days, "total": total, "requests": tx.spent_by_request(now.timestamp() - 7 * 86_400, 10)?}))
    })?)
}
