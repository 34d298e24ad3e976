//! `/tasks`.

use anyhow::{Result, ensure};

use crate::store::Tx;
use crate::tasks::{self, Order, Tasks};

const TASKS_LISTED: u32 = 20;
const USAGE: &str = "/tasks NAME shows one with its runs. /tasks pause, resume, run, revoke or delete NAME acts on it. \
    To make or change one, just tell me.";

pub fn run(words: &str, tx: &Tx, guest: i64, tasks: &Tasks) -> Result<String> {
    let (first, name) = words.split_once(' ').unwrap_or((words, ""));
    let order = Order::NAMES.into_iter().find(|(word, _)| word.eq_ignore_ascii_case(first));
    match order {
        Some((_, order)) if let Some(task) = tx.task_named(guest, name)? => {
            tasks.carry_out(tx, order, task)
        }
        // A task can be called "run club".
        _ if !words.eq_ignore_ascii_case("list")
            && let Some(task) = tx.task_named(guest, words)? =>
        {
            tasks.show(tx, &task)
        }
        _ if words.is_empty() || words.eq_ignore_ascii_case("list") => {
            Ok(format!("{}\n\n{USAGE}", tasks.list(tx, guest, TASKS_LISTED)?.text))
        }
        Some((_, order)) => {
            ensure!(!name.is_empty(), USAGE);
            tasks.carry_out(tx, order, tasks::find(tx, guest, name)?)
        }
        None => {
            let name = if first.eq_ignore_ascii_case("show") { name } else { words };
            let task = tasks::find(tx, guest, name)
                .map_err(|error| anyhow::anyhow!("{error}\n{USAGE}"))?;
            tasks.show(tx, &task)
        }
    }
}
