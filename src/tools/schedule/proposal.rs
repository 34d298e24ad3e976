//! A task as the model wants it, worked out in full so that the owner can be shown all of it.

use anyhow::{Context as _, Result, bail, ensure};

use super::needs::Wishes;
use super::script::file_named;
use super::{CHANGE, HOOK, INSTALL, Schedule, WRITE};
use crate::config::{Access, Zone};
use crate::gate::{Action, Describe, Grant, Holder, Span, Target, TaskGrant};
use crate::tasks::{
    HEARTBEAT, MAX_TEXT_BYTES, OWNER, Plan, Reflection, Script, Task, Timing, Work, local_time,
};
use crate::text;
use crate::tools::{Context, Services};

const MAX_NAME_CHARS: usize = 64;

pub struct Proposal {
    /// With no grant, and no token or storage that is new.
    pub task: Task,
    pub needs: Vec<(Holder, Action)>,
    /// For a change, the work that the task had.
    pub had: Option<Work>,
}

impl Describe for Proposal {
    fn describe(&self) -> Action {
        let Self { task: Task { id, name, plan, .. }, needs, had } = self;
        let (is_hook, when) = (plan.timing.has_input(), plan.timing.describe(name, plan.zone));
        let verb = if *id == 0 { "Set up" } else { "Change" };
        let wanted = needs.iter().filter_map(|(holder, need)| {
            Some(TaskGrant { grant: Grant::of(need)?, holder: *holder, rule: None })
        });
        let wanted: Vec<_> = wanted.collect();
        let warning = Grant::warning(wanted.iter().map(|wanted| &wanted.grant));
        let wanted: String =
            wanted.iter().map(|wanted| format!("\n• {}", plan.wording_of(wanted))).collect();
        let next = plan
            .timing
            .next_after(chrono::Utc::now().timestamp(), plan.zone)
            .filter(|_| !matches!(plan.timing, Timing::Once(_)));
        let next = next
            .map(|next| format!(", next on {}", local_time(next, plan.zone)))
            .unwrap_or_default();
        let grant = if needs.is_empty() {
            String::new()
        } else {
            format!("With no further question:{wanted}\n\n")
        };
        let remarks = [
            (!needs.is_empty())
                .then_some("Yes allows these for this task alone, for as long as it exists."),
            (plan.work == Work::Dictation)
                .then_some("Whoever has its token can instruct me as you can."),
            warning,
        ];
        let remark = remarks.into_iter().flatten().collect::<Vec<_>>().join("\n");
        let whole = Action {
            is_instruction: had.iter().chain([&plan.work]).any(|work| !work.is_message()),
            span: Span::Task,
            remark: Some(remark).filter(|remark| !remark.is_empty()),
            ..Action::new(
                if is_hook { HOOK } else { CHANGE },
                format!("{verb} the task \"{name}\", {when}{next}"),
                grant + &plan.work.in_full(),
            )
        };
        let script = plan.script().map(|script| Action { span: Span::Task, ..script.describe() });
        let of_script = plan.script().into_iter().flat_map(|script| {
            let writes = script.folders.values().any(|access| *access == Access::Rw);
            [
                (script.lacks_packages(), INSTALL, "its packages"),
                (writes, WRITE, "its writable folders"),
            ]
        });
        let of_script = of_script
            .filter(|(applies, ..)| *applies)
            .map(|(_, kind, title)| Action { span: Span::Task, ..Action::new(kind, title, "") });
        // A bare connection carries no secret in the gate's sight.
        let judged = |(_, need): &(Holder, Action)| match need.target {
            Target::Socket(_) => Action { secrets: Vec::new(), ..need.clone() },
            _ => need.clone(),
        };
        let parts = [whole.clone()]
            .into_iter()
            .chain(script)
            .chain(of_script)
            .chain(needs.iter().map(judged))
            .collect();
        Action { parts, ..whole }
    }
}

impl Schedule {
    /// For a change, what the call leaves out stays as it is in `old`.
    pub(super) async fn propose(
        self,
        old: Option<Task>,
        guest: i64,
        name: &str,
        context: &Context,
    ) -> Result<Proposal> {
        let (name, origin) = (text::one_line(name), context.origin.clone());
        let work_out = move |services: &Services| {
            // Not the present, so that after a restart "in an hour" is the time that was asked about.
            let asked_at = services
                .store
                .tx(|tx| tx.time_of_step(&origin.step))?
                .context("the call is gone")?;
            let plan = self.plan(old.as_ref().map(|old| &old.plan), asked_at, services)?;
            let needs = self.needs(old.as_ref().map(|old| &old.plan), &plan.work, services)?;
            // The model has not written it here, and any call can have changed it.
            if self.script.as_deref().and_then(file_named).is_some() {
                services.store.tx(|tx| tx.mark(&origin.conversation))?;
            }
            let is_hook = matches!(plan.timing, Timing::Hook(_));
            ensure!(
                guest == OWNER || (plan.work.is_message() && !is_hook),
                "in this chat, only reminders (`message`) can be scheduled"
            );
            let chat = origin.chat();
            let had = old.as_ref().map(|old| old.plan.work.clone());
            let task = match old {
                Some(old) => Task { plan, ..old },
                None => Task::new(guest, &name, chat, plan),
            };
            check_name(&task.name, is_hook)?;
            if task.id == 0 {
                services.store.tx(|tx| task.check_room(tx))?;
            }
            Ok(Proposal { task, needs, had })
        };
        context.blocking(work_out).await.context("Nothing was scheduled")
    }

    fn needs(
        &self,
        old: Option<&Plan>,
        work: &Work,
        services: &Services,
    ) -> Result<Vec<(Holder, Action)>> {
        let (hosts, sends, secrets) =
            (self.hosts.as_deref(), self.sends.as_deref(), self.secrets.as_deref());
        let (named, prompt) =
            (Wishes { hosts, sends, secrets, prompt: None }, self.prompt.as_deref());
        let wishes = match work {
            Work::Prompt(_) => vec![(Holder::Agent, Wishes { prompt, ..named })],
            Work::Script(Script { prompt: None, .. }) => vec![(Holder::Script, named)],
            Work::Script(_) => {
                vec![(Holder::Script, named), (Holder::Agent, Wishes { prompt, ..<_>::default() })]
            }
            _ => Vec::new(),
        };
        let mut needs = Vec::new();
        for (holder, wishes) in wishes {
            needs.extend(
                wishes
                    .needs(old, holder, &services.net.secrets)?
                    .into_iter()
                    .map(|need| (holder, need)),
            );
        }
        Ok(needs)
    }

    fn plan(&self, old: Option<&Plan>, now: i64, services: &Services) -> Result<Plan> {
        ensure!(
            old.is_none_or(|old| old.work != Work::Heartbeat),
            "the heartbeat follows HEARTBEAT.md (edit_instructions), and `heartbeat` in config.yaml"
        );
        ensure!(
            old.is_none_or(|old| !old.work.is_reflection()),
            "it is built in, and can only be paused or run"
        );
        let zone = match &self.timezone {
            Some(name) => Zone::try_from(name.trim().to_owned()).map_err(anyhow::Error::msg)?,
            None => old.map_or(services.tasks.zone, |old| old.zone),
        };
        let times = [&self.at, &self.every, &self.cron].map(|text| text.as_deref().map(str::trim));
        let mut of_mail = times[1].and_then(Timing::of_mail).transpose()?;
        if let Some(Timing::Mail { to, .. }) = &mut of_mail {
            ensure!(times[0].or(times[2]).is_none(), "a task for new mail has no `at` or `cron`");
            if !to.is_empty() || services.mail.all().is_empty() {
                to.clone_from(&services.mail.find(Some(to))?.name);
            }
        }
        let timing = match (
            of_mail
                .map_or_else(|| Timing::from_speech(times, now, zone), |timing| Ok(Some(timing)))?,
            &self.hook,
            old.map(|old| &old.timing),
        ) {
            (Some(_), Some(_), _) => bail!("a hook has no `at`, `every` or `cron`"),
            (Some(Timing::Once(_)), _, Some(old)) if !matches!(old, Timing::Once(_)) => {
                bail!(
                    "with `at` alone it would run only once. Give `every` too, or create another task"
                )
            }
            (Some(timing), ..) => timing,
            (None, _, Some(hook @ Timing::Hook(_))) => hook.clone(),
            (None, Some(_), _) => Timing::Hook(String::new()),
            (None, None, Some(Timing::Once(at))) if *at <= now => {
                bail!("its time has passed; give a new `at`")
            }
            (None, None, Some(Timing::Once(_) | Timing::Every { .. }))
                if old.is_some_and(|old| old.zone.0 != zone.0) =>
            {
                bail!("with a new `timezone`, give `at` or `every` again")
            }
            (None, None, Some(timing)) => timing.clone(),
            (None, None, None) => bail!("give `at`, `every`, `cron` or `hook`"),
        };
        let work = self.work(old.map(|old| &old.work), services)?;
        // Whoever has the old token would gain the owner's voice, or a schedule would have no words.
        ensure!(
            old.is_none_or(|old| (old.work == Work::Dictation) == (work == Work::Dictation))
                && (work != Work::Dictation || matches!(timing, Timing::Hook(_))),
            "a task cannot become an owner's hook, or stop being one. Create another"
        );
        let keeps_words = self.message.is_none() && self.prompt.is_none() && self.script.is_none();
        Ok(Plan {
            is_marked: old.is_some_and(|old| old.is_marked && keeps_words),
            ..Plan::new(timing, zone, work)
        })
    }

    fn work(&self, old: Option<&Work>, services: &Services) -> Result<Work> {
        let mut texts = self.message.iter().chain(&self.prompt);
        ensure!(
            texts.all(|text| text.len() <= MAX_TEXT_BYTES),
            "a message or prompt can be 16 KiB long"
        );
        let old_script =
            old.and_then(|old| if let Work::Script(script) = old { Some(script) } else { None });
        let hook = self.hook.as_ref().map(|hook| hook.to_lowercase());
        Ok(match (hook.as_deref(), &self.message, &self.prompt, &self.script) {
            (Some("owner"), None, None, None) => Work::Dictation,
            (Some("owner"), ..) => bail!("an owner's hook has no message, prompt or script"),
            (Some(other), ..) if other != "outside" => bail!("`hook` is \"outside\" or \"owner\""),
            (_, Some(message), None, None) => Work::Message(message.clone()),
            (_, Some(_), ..) => bail!("give `message` without `prompt` or `script`"),
            (.., source) if source.is_some() || old_script.is_some() => {
                Work::Script(self.script(old_script, services)?)
            }
            (_, _, Some(prompt), _) => Work::Prompt(prompt.clone()),
            _ => old.context("give `message`, `prompt` or `script`")?.clone(),
        })
    }
}

fn check_name(name: &str, is_hook: bool) -> Result<()> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    ensure!(
        name.chars().count() <= MAX_NAME_CHARS
            && text::reveal_invisible(name) == name
            && !name.contains(['"', '“', '”']),
        "a name has up to {MAX_NAME_CHARS} visible characters, and no quotation marks"
    );
    ensure!(
        !is_hook || name.chars().all(is_plain),
        "a hook's name has only letters, digits, - and _"
    );
    let mut built_in = Reflection::ALL.iter().map(|(name, ..)| *name).chain([HEARTBEAT]);
    ensure!(
        built_in.all(|taken| name.to_lowercase() != taken),
        "that name is taken by a built-in task"
    );
    Ok(())
}
