//! Puts a proposal to the gate, and makes a task of it: with its grant, packages, token and trial.

use std::sync::Arc;

use anyhow::Result;

use super::proposal::Proposal;
use crate::gate::{Describe, Holder, Mandate, Origin, Role, RunState};
use crate::protocol::HOOK_TOKEN_PREFIX;
use crate::store::Tx;
use crate::tasks::{Job, Script, Storage, Task, Timing, Work};
use crate::text;
use crate::tools::{Context, Output, Ran, Services};

const TRIAL_SECONDS: u64 = 20;

impl Proposal {
    pub(super) async fn set_up(self, context: &Context) -> Result<Output> {
        let has_script = self.task.plan.script().is_some();
        let output = self.carry_out(context).await;
        // A trial's storage, and packages that have been replaced.
        has_script.then(|| Storage::sweep(&context.services.home, &context.services.store));
        output
    }

    async fn carry_out(self, context: &Context) -> Result<Output> {
        let Services { store, gate, tasks, .. } = &*context.services;
        let permit = context.authorize(self).await?;
        let (is_approved, Self { mut task, mut needs, had }) =
            (permit.terms().is_approved, permit.spend());
        needs.extend(task.plan.script().map(|script| (Holder::Script, script.describe())));
        let grants = needs
            .into_iter()
            .flat_map(|(holder, need)| gate.task_grants(&[need], holder, is_approved));
        task.plan.grants = grants.collect();
        task.plan.is_marked = !is_approved
            && (task.plan.is_marked || store.tx(|tx| context.origin.has_read_outside_text(tx))?);

        let (own, for_packages) = (Storage::new(), Storage::new());
        if let Some(script) = task.plan.script().filter(|script| script.lacks_packages()) {
            let origin = Rehearsal::new(&task, Role::Installing, context);
            let ran = script
                .install_packages(&for_packages.key, &context.services, origin.begin())
                .await?;
            if ran.output.failed {
                return Ok(Output {
                    note: "Nothing was scheduled, because pip failed.".into(),
                    ..ran.output
                });
            }
        }
        if let Work::Script(script) = &mut task.plan.work {
            script.was_shown |= is_approved;
            script.storage = Some(script.storage.clone())
                .filter(|key| !key.is_empty())
                .unwrap_or(own.key.clone());
            if script.lacks_packages() {
                script.package_storage = Some(for_packages.key.clone());
            }
        }
        let token = (task.plan.timing == Timing::Hook(String::new()))
            .then(|| format!("{HOOK_TOKEN_PREFIX}{}", text::random_id(20)));
        if let Some(token) = &token {
            task.plan.timing = Timing::Hook(text::digest(token));
        }
        let save = |tx: &Tx| {
            let mut told = format!("Saved. {}", tasks.put(tx, task.clone(), had.as_ref())?);
            let asked_in = context.origin.chat();
            if let Some(token) = &token {
                tx.notify(
                    &tasks.private_chat(asked_in),
                    how_to_call(&task.name, token, tasks.port),
                )?;
                told += "Steward has sent the owner its token, which you do not see.";
            }
            if tasks.are_run && tasks.chat_of(&task) != asked_in {
                told += if tasks.chats.is_some() {
                    " It reports in Telegram."
                } else if tasks.chat_of(&task) == crate::protocol::CONSOLE {
                    " It reports in the console."
                } else {
                    " It reports in `steward chat`."
                };
            }
            Ok(told)
        };
        let saved = store.synced_tx(save)?;
        match task.plan.script().filter(|_| !task.plan.timing.has_input()) {
            Some(script) => Ok(try_out(script, &task, saved, context).await),
            None => Ok(Output::note(saved)),
        }
    }
}

fn how_to_call(name: &str, token: &str, port: u16) -> String {
    format!(
        "This is the token of the hook \"{name}\". I keep no copy, and the model does not see it.\n\n{token}\n\n\
         curl -H 'Authorization: Bearer {token}' -d 'TEXT' http://127.0.0.1:{port}/hooks/{name}\n\n\
         Use the address at which you reach me, if it is another."
    )
}

/// The task stays either way: the site may be down, or a file not there yet.
async fn try_out(script: &Script, task: &Task, saved: String, context: &Context) -> Output {
    let (storage, rehearsal) = (Storage::new(), Rehearsal::new(task, Role::Trial, context));
    let limit = script.timeout.unwrap_or(context.services.sandbox.config().timeout.as_secs());
    let on_trial = script.for_trial(&storage.key, limit.min(TRIAL_SECONDS));
    let Ran { printed, output, is_out_of_time } =
        match on_trial.run("", &context.services, rehearsal.begin()).await {
            Ok(ran) => ran,
            Err(error) => {
                return Output::note(format!("{saved}\nIt could not be tried out: {error:#}"));
            }
        };
    let read = output.in_full();
    let verdict = match output.failed {
        _ if read.contains(Mandate::NOT_COVERED) => {
            "FAILED, for want of a grant. Add to `hosts`, `sends` or `secrets` with the action \"change\".".into()
        }
        true if is_out_of_time && limit > TRIAL_SECONDS => {
            format!("was ended after {TRIAL_SECONDS} s, so it proves nothing.")
        }
        true if read.contains(Mandate::HELD_BACK) || read.contains("Read-only file system") => {
            "got as far as its first write, which a trial holds back.".into()
        }
        true => {
            format!(
                "FAILED. Mend it with the action \"change\", or delete it. It ran as {:?}; a #! line chooses.\n{}",
                script.language, output.note
            )
        }
        false if printed.trim().is_empty() => "went well, and was silent.".into(),
        false => "went well. It printed this, which the owner has not been sent.".into(),
    };
    Output {
        failed: false,
        note: format!("{saved}\nA trial run, with empty storage, {verdict}"),
        ..output
    }
}

/// A sealed run within the call. It has none of the conversation's URLs or grants, as no later run will.
struct Rehearsal<'a> {
    conversation: String,
    step: String,
    state: Arc<RunState>,
    context: &'a Context,
}

impl<'a> Rehearsal<'a> {
    fn new(task: &Task, role: Role, context: &'a Context) -> Self {
        let mandate = Mandate {
            role,
            holder: Holder::Script,
            task: task.id,
            name: task.name.clone(),
            job: 0,
            chat: String::new(),
            grants: task.plan.grants.clone(),
            most_tokens: None,
        };
        let step = context.origin.next_part().step;
        let state = RunState::new(context.origin.run.id, None, Some(mandate)).into();
        Self { conversation: Job::conversation(&task.name, "trial"), step, state, context }
    }

    fn begin(&self) -> Origin {
        Origin::new(&self.conversation, self.step.clone(), self.state.clone())
    }
}

impl Drop for Rehearsal<'_> {
    fn drop(&mut self) {
        let _ = self.context.services.store.tx(|tx| tx.reset(&self.conversation));
    }
}
