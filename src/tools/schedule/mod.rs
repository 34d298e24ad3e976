//! `schedule`.

mod needs;
mod proposal;
mod script;
mod set_up;

use anyhow::{Context as _, Result, ensure};
use schemars::JsonSchema;
use serde::Deserialize;

use super::registry::register;
use super::{Context, Output, Tool, unless_blank};
use crate::gate::{Action, ActionKind, Describe, Permit, Role, Tier};
use crate::store::{Outcome, Tx};
use crate::tasks::{self, OWNER, Order};

const READ: ActionKind = ActionKind { name: "task.read", tier: Tier::ReadOnly };
const CHANGE: ActionKind = ActionKind { name: "task.change", tier: Tier::Reversible };
/// It opens a way in from the network.
const HOOK: ActionKind = ActionKind { name: "task.hook", tier: Tier::ExternallyVisible };
/// The names of the packages leave the machine.
const INSTALL: ActionKind = ActionKind { name: "task.install", tier: Tier::ExternallyVisible };
/// Nobody sees a silent script's changes in time to undo them.
const WRITE: ActionKind = ActionKind { name: "task.write", tier: Tier::Destructive };
const TASKS_LISTED: u32 = 50;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    #[serde(default, deserialize_with = "unless_blank")]
    #[schemars(extend("enum" = ["create", "change", "list", "show", "pause", "resume", "run", "delete"]))]
    action: Option<String>,
    #[serde(default, deserialize_with = "unless_blank")]
    name: Option<String>,
    /// "tomorrow 18:00", "in 5m"
    #[serde(default, deserialize_with = "unless_blank")]
    at: Option<String>,
    /// "15m", "weekday at 8"
    #[serde(default, deserialize_with = "unless_blank")]
    every: Option<String>,
    #[serde(default, deserialize_with = "unless_blank")]
    cron: Option<String>,
    #[serde(default, deserialize_with = "unless_blank")]
    timezone: Option<String>,
    /// A webhook: its body is outside text (a script's stdin), or the owner's instruction
    #[serde(default, deserialize_with = "unless_blank")]
    #[schemars(extend("enum" = ["outside", "owner"]))]
    hook: Option<String>,
    /// A reminder, sent as is
    #[serde(default, deserialize_with = "unless_blank")]
    message: Option<String>,
    /// Work for you, in a new conversation
    #[serde(default, deserialize_with = "unless_blank")]
    prompt: Option<String>,
    /// Bash, Python or a file's path. Has its own lasting /workspace. Any output is sent, or goes to `prompt`. Must exit with 0
    #[serde(default, deserialize_with = "unless_blank")]
    script: Option<String>,
    /// To read from
    hosts: Option<Vec<String>>,
    /// "POST URL"
    sends: Option<Vec<String>>,
    secrets: Option<Vec<String>>,
    /// For a script: "notes", "notes:rw"
    folders: Option<Vec<String>>,
    /// For a script, from pip
    packages: Option<Vec<String>>,
    timeout: Option<u64>,
}

register!(Schedule);

/// Harmless in itself: what it would change goes through the gate once that is worked out.
impl Describe for Schedule {
    fn describe(&self) -> Action {
        Action::new(READ, "Use the schedule", "")
    }
}

impl Tool for Schedule {
    const NAME: &str = "schedule";
    const DESCRIPTION: &str = "Create or manage reminders and tasks. Prefer a script for checks: it costs \
        nothing. Name all the hosts, sends and secrets that a task will need.";
    const ACTIONS: &[ActionKind] = &[READ, CHANGE, HOOK, INSTALL, WRITE];
    const IS_CORE: bool = true;
    const IS_FOR_CODE: bool = false;

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let (call, services, run) = (permit.spend(), &context.services, &context.origin.run);
        context.record(Outcome::Done).await?;
        let guest = run.guest.as_ref().map_or(OWNER, |guest| guest.id);
        let action = call.action.as_deref().unwrap_or("create").to_lowercase();
        if action == "list" {
            let listed = services.store.tx(|tx| services.tasks.list(tx, guest, TASKS_LISTED))?;
            return Ok(told(listed.text, listed.is_marked));
        }
        let order = Order::NAMES.into_iter().find(|(word, _)| *word == action);
        ensure!(
            order.is_some() || ["create", "change", "show"].contains(&action.as_str()),
            "Not run: `action` is create, change, list, show, pause, resume, run or delete"
        );
        ensure!(
            action == "show" || run.role().is_none_or(|role| role == Role::Dictation),
            "Not run: a task's run cannot create or change tasks. Do the work now."
        );
        // Any other task runs with all of Steward's tools and folders.
        let is_reminder = action == "create"
            && [&call.prompt, &call.script, &call.hook].iter().all(|work| work.is_none())
            && call.every.as_deref().and_then(tasks::Timing::of_mail).is_none();
        ensure!(
            services.specialist.is_none() || action == "show" || is_reminder,
            "Not run: a specialist can only create reminders, with `message`. The owner can ask Steward itself, or use /tasks."
        );
        let name = call.name.clone().context("Not run: give the task's `name`")?;
        if action == "create" {
            return call.propose(None, guest, &name, context).await?.set_up(context).await;
        }
        // The error can name another task.
        let task = match services.store.tx(|tx| tasks::find(tx, guest, &name)) {
            Ok(task) => task,
            Err(error) => return Ok(Output { failed: true, ..told(format!("{error:#}"), true) }),
        };
        match order {
            None if action == "change" => {
                call.propose(Some(task), guest, &name, context).await?.set_up(context).await
            }
            None => Ok(told(services.store.tx(|tx| services.tasks.show(tx, &task))?, true)),
            Some((word, order)) => {
                let title = format!(
                    "{}{} the task \"{}\"",
                    word[..1].to_uppercase(),
                    &word[1..],
                    task.name
                );
                let action = Action {
                    is_instruction: !task.plan.work.is_message(),
                    ..Action::new(CHANGE, title, task.plan.work.in_full())
                };
                context.authorize(action).await?.spend();
                let now =
                    |tx: &Tx| services.tasks.carry_out(tx, order, tasks::find(tx, guest, &name)?);
                services.store.synced_tx(now).map(Output::note)
            }
        }
    }
}

fn told(text: String, is_outside: bool) -> Output {
    if is_outside { Output::default().with_outside("tasks", text) } else { Output::note(text) }
}
