//! What every tool that can write to a mapped folder does around its work, so that it can be undone.

use anyhow::{Result, bail, ensure};

use super::{Context, Output, Services};
use crate::folders::SandboxPath;
use crate::gate::{Action, ActionKind, Describe, Refusal, Target, Tier};
use crate::protocol::Verdict;
use crate::store::{List, Outcome};
use crate::{lock, text};

pub const WRITE_WITHOUT_UNDO: ActionKind =
    ActionKind { name: "folder.write", tier: Tier::Destructive };
pub const KEEP_AUTORUN: ActionKind = ActionKind { name: "folder.autorun", tier: Tier::Destructive };
const WHY_WITHHELD: &str =
    "Your own programs could run or follow it, outside the sandbox. I have taken it back for now.";
const MAX_DIFF_BYTES: usize = 8 << 20;

impl Context {
    /// Asks for each of the paths' folders that has no checkpoint. `call` is what would write there.
    pub(super) async fn ask_to_write(
        &self,
        paths: &[SandboxPath],
        call: &(impl Describe + Sync),
    ) -> Result<()> {
        let mut folders = Vec::new();
        for path in paths {
            folders.push(self.services.folders.writable_root(path)?.name.clone());
        }
        if folders.is_empty() || self.origin.program.is_some() {
            return Ok(());
        }
        for (folder, why) in self.services.undo.troubles().await? {
            if folders.contains(&folder) {
                let call = call.describe();
                let path = SandboxPath::try_from(folder.clone()).map_err(anyhow::Error::msg)?;
                let action = Action {
                    target: Target::Path(path),
                    remark: Some(format!(
                        "I have no checkpoint of it: {why}. Nothing that this does there can be undone or taken back."
                    )),
                    ..Action::new(
                        WRITE_WITHOUT_UNDO,
                        format!("Write to {folder} with no undo"),
                        &call.preview,
                    )
                };
                if self.ask_ahead_of(&call, action).await? {
                    lock(&self.without_undo).push(folder);
                }
            }
        }
        Ok(())
    }

    /// For a question that comes before the call itself, unless that would be denied anyway.
    /// Returns whether the gate permitted it.
    pub(super) async fn ask_ahead_of(&self, call: &Action, action: Action) -> Result<bool> {
        if self.services.gate.denies(call, &self.origin)? {
            return Ok(false);
        }
        let part = self.with(self.origin.next_part());
        part.authorize(action).await?.spend();
        part.record(Outcome::Done).await.map(|()| true)
    }

    /// Runs `work`, which writes to `path` and nowhere else, within a turn of this run.
    pub(super) async fn change(
        &self,
        path: &SandboxPath,
        work: impl FnOnce(&Services) -> Result<Output> + Send + 'static,
    ) -> Result<Output> {
        let (undo, run) = (&self.services.undo, self.origin.run.id);
        let root = self.services.folders.writable_root(path)?;
        let folder = std::slice::from_ref(&root.name);
        if let Some((program, turn)) = self.origin.program.as_ref().zip(self.turn.clone()) {
            ensure!(
                !program.read_only.contains(&root.name),
                "{} is read-only for this call",
                root.name
            );
            let turn = turn.read_owned().await;
            ensure!(turn.is_some(), "Not run: the call is over.");
            return self.blocking(move |services| (work(services), turn).0).await;
        }
        if !root.is_mapped() || lock(&self.without_undo).contains(&root.name) {
            return self.blocking(work).await;
        }
        let Some(turn) = undo.begin(run, folder).await? else {
            bail!(
                "Not run: {} can no longer be checkpointed. Call again, and the owner is asked.",
                root.name
            );
        };
        let (output, turn) = self.blocking(move |services| Ok((work(services), turn))).await?;
        turn.end().await?;
        self.offer_withheld(output?).await
    }

    /// Asks whether to keep what was taken back, and adds the answer to the call's output.
    pub async fn offer_withheld(&self, mut output: Output) -> Result<Output> {
        let (Services { store, undo, .. }, run) = (&*self.services, self.origin.run.id);
        let withheld = undo.withheld(run)?;
        if withheld.is_empty() {
            return Ok(output);
        }
        // By a name of its own, so that after a restart the same question is found again.
        let part = self.with(self.origin.part("keep"));
        store.tx(|tx| {
            tx.record_outcome(&self.origin.step, output.outcome())?;
            let asked = tx.questions_of_step(&self.origin.step)?;
            let mut others = asked.iter().filter(|asked| asked.step != part.origin.step);
            others.try_for_each(|asked| tx.settle(asked, Verdict::Withdrawn))
        })?;
        let names: Vec<_> = withheld.iter().map(|one| one.name.clone()).collect();
        let diff = self
            .blocking(move |services| {
                let mut diffs = withheld.iter().map(|one| services.undo.diff(one));
                let diff = diffs.try_fold(String::new(), |all, diff| {
                    (all.len() < MAX_DIFF_BYTES).then(|| all + &diff)
                });
                Ok(diff)
            })
            .await?;
        let listed = text::list(&names, 10, ", ");
        let keep = async {
            let Some(diff) = diff else { bail!("It is too large to show the owner.") };
            let title = format!("Keep the change to {}", text::list(&names, 2, ", "));
            let action = Action {
                remark: Some(WHY_WITHHELD.into()),
                ..Action::new(KEEP_AUTORUN, title, diff.trim_end())
            };
            part.authorize(action).await?.spend();
            let left = undo.keep_withheld(run).await?;
            part.record(if left.is_empty() { Outcome::Done } else { Outcome::Failed }).await?;
            Ok(left)
        };
        let kept = keep.await;
        store.tx(|tx| tx.move_changes(run, List::Withheld, Some(List::Declined)))?;
        match kept {
            Ok(left) if left.is_empty() => {}
            Ok(left) => output
                .add_outside(&format!("[Approved, but not kept: {}]", text::list(&left, 10, "; "))),
            Err(error) => {
                let why = if error.is::<Refusal>() {
                    error.to_string().replace("Not run", "Not kept")
                } else {
                    format!("{error:#}")
                };
                output.add_outside(&format!("[Taken back: {listed}]"));
                output.note += &format!(
                    "\nA change that the owner's own programs would run was taken back. {why}"
                );
            }
        }
        Ok(output)
    }
}
