//! What has been spent: `/usage` for the owner, and `/metrics` for Prometheus.

use anyhow::Result;
use chrono::Days;

use crate::agent::Agent;
use crate::health::{Health, Status};
use crate::store::Tx;
use crate::text::grouped;

const DAYS_LISTED: u64 = 7;
const DAYS_SUMMED: u64 = 30;
const TASKS_LISTED: u32 = 5;

pub fn report(tx: &Tx, agent: &Agent) -> Result<String> {
    let now = agent.timezone.now();
    let since = |days| (now.date_naive() - Days::new(days - 1)).to_string();
    let (charged, limit) = agent.days_budget(tx)?;
    let mut lines =
        vec![format!("Today's budget: {} of {} tokens used.", grouped(charged), grouped(limit))];
    let days = tx.spent_by_day(&since(DAYS_LISTED))?;
    let tasks = tx.spent_by_request(now.timestamp() - DAYS_LISTED as i64 * 86_400, TASKS_LISTED)?;
    lines.extend((!days.is_empty()).then(|| "\nBy day".into()));
    lines.extend(days.into_iter().map(|(day, spent)| format!("{day}: {spent}")));
    let month = Some(tx.spent_since(&since(DAYS_SUMMED))?).filter(|spent| spent.input > 0);
    lines.extend(month.map(|spent| format!("Last {DAYS_SUMMED} days: {spent}")));
    lines.extend(
        (!tasks.is_empty()).then(|| format!("\nBy task, the largest of {DAYS_LISTED} days")),
    );
    lines.extend(tasks.into_iter().map(|(request, spent)| format!("\"{request}\": {spent}")));
    Ok(lines.join("\n"))
}

/// Prometheus's text format. Every name and label is Steward's own, so none needs escaping.
pub fn metrics(tx: &Tx, agent: &Agent, health: &Health) -> Result<String> {
    let (spent, (charged, limit)) = (tx.spent_since("")?, agent.days_budget(tx)?);
    let [runs, inbox, outbox, questions] = tx.backlog()?.map(|count| count as f64);
    let one = |value| vec![(String::new(), value)];
    let tokens =
        [("input", spent.input - spent.cached), ("cached", spent.cached), ("output", spent.output)];
    let tokens = tokens.map(|(kind, count)| (format!("{{kind=\"{kind}\"}}"), count as f64));
    let parts = health.parts.iter().filter(|(_, check)| check.status != Status::Off);
    let parts = parts.map(|(part, check)| {
        (format!("{{part=\"{part}\"}}"), f64::from(check.status == Status::Ok))
    });
    let families = [
        ("tokens_total", "Tokens used. Input leaves out the cached ones.", tokens.into()),
        ("unpriced_tokens_total", "Tokens whose price is not known.", one(spent.unpriced as f64)),
        ("cost_dollars_total", "The cost of the others, in US dollars.", one(spent.dollars)),
        ("runs_total", "Runs begun.", one(runs)),
        ("budget_used_tokens", "What counts against today's budget.", one(charged as f64)),
        ("budget_limit_tokens", "Today's budget.", one(limit as f64)),
        ("unanswered_messages", "Messages that have no answer yet.", one(inbox)),
        ("undelivered_events", "Replies and questions that wait to be delivered.", one(outbox)),
        ("open_questions", "Questions that wait for the owner.", one(questions)),
        ("healthy", "Whether each part works.", parts.collect()),
    ];
    let family = |(name, help, samples): (&str, &str, Vec<(String, f64)>)| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let head = format!("# HELP steward_{name} {help}\n# TYPE steward_{name} {kind}\n");
        samples
            .iter()
            .fold(head, |text, (labels, value)| format!("{text}steward_{name}{labels} {value}\n"))
    };
    Ok(families.map(family).concat())
}
