//! Carries out `/undo`. It is a run of its own, so it survives a restart and can be undone.

use anyhow::{Context, Result};

use super::transcript::Transcript;
use super::{Agent, receipt};
use crate::store::{List, RunId};
use crate::text::{self, reveal_invisible};

const MOST_NAMED: usize = 100;

impl Agent {
    pub(super) async fn undo(&self, conversation: &str, target: RunId) -> Result<()> {
        let store = &self.services.store;
        let (run, undone) = store.tx(|tx| {
            let run = tx.begin_run(conversation, &format!("/undo {target}"))?;
            Ok((run, tx.find_run(target)?.context("the run is gone")?))
        })?;
        let request = undone.request.clone();
        let left = self.services.undo.undo(undone, run).await?;
        store.tx(|tx| {
            let mut text = match receipt::files_changed(tx, run)? {
                Some(files) => {
                    let note = format!(
                        "The owner had the file changes of run {target}, \"{request}\", undone."
                    );
                    Transcript::load(tx, conversation)?.add_note(tx, &note)?;
                    let named = receipt::named(tx, run, List::Made)?
                        .map(|files| format!(" ({files})"))
                        .unwrap_or_default();
                    format!("Undid \"{request}\": {files}{named}. /undo {run} reverses this.")
                }
                None if left.is_empty() => {
                    format!("All that \"{request}\" changed is undone already.")
                }
                None => format!("Nothing more of \"{request}\" can be undone."),
            };
            if !left.is_empty() {
                let left: Vec<_> =
                    left.iter().map(|line| reveal_invisible(line).replace('\n', "\\n")).collect();
                text +=
                    &format!("\nPlease look at these:\n{}", text::list(&left, MOST_NAMED, "\n"));
            }
            tx.end_run(run)?;
            tx.close_taken_messages(conversation)?;
            tx.notify(conversation, text)
        })
    }
}
