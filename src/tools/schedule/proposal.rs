//! A task as the model wants it, worked out in full so that the owner can be shown all of it.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context as _, Result, bail, ensure};

use super::{CHANGE, HOOK, INSTALL, Schedule};
use crate::config::{Access, Zone};
use crate::folders::{Folders, SandboxPath};
use crate::gate::{Action, Describe, Span, Target};
use crate::sandbox::Language;
use crate::tasks::{HEARTBEAT, OWNER, Plan, Script, Task, Timing, Work};
use crate::text;
use crate::tools::{Context, Services};

const MAX_NAME_CHARS: usize = 64;
const MAX_TEXT_BYTES: usize = 16 * 1024;
const MAX_SCRIPT_BYTES: usize = 64 * 1024;
const MAX_PACKAGES: usize = 50;
const HIDDEN: &str = "What goes over a bare connection is hidden from the gate.";

pub struct Proposal {
    /// With no grant, and no token or storage that is new.
    pub task: Task,
    pub needs: Vec<Action>,
    /// It runs a prompt or a script, or takes the place of a task that does.
    pub is_instruction: bool,
}

impl Describe for Proposal {
    fn describe(&self) -> Action {
        let Self { task: Task { id, name, plan, .. }, needs, is_instruction } = self;
        let (is_hook, when) =
            (matches!(plan.timing, Timing::Hook(_)), plan.timing.describe(name, plan.zone));
        let verb = if *id == 0 { "Set up" } else { "Change" };
        let wanted: String = needs.iter().map(|need| format!("\n• {}", need.title)).collect();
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
            needs.iter().any(|need| matches!(need.target, Target::Socket(_))).then_some(HIDDEN),
        ];
        let remark = remarks.into_iter().flatten().collect::<Vec<_>>().join("\n");
        let whole = Action {
            is_instruction: *is_instruction,
            span: Span::Task,
            remark: Some(remark).filter(|remark| !remark.is_empty()),
            ..Action::new(
                if is_hook { HOOK } else { CHANGE },
                format!("{verb} the task \"{name}\", {when}"),
                grant + &plan.work.in_full(),
            )
        };
        let script = plan.script().map(|script| Action { span: Span::Task, ..script.describe() });
        let install = plan.script().filter(|script| script.lacks_packages());
        let install = install
            .map(|_| Action { span: Span::Task, ..Action::new(INSTALL, "its packages", "") });
        // A bare connection carries no secret in the gate's sight.
        let judged = |need: &Action| match need.target {
            Target::Socket(_) => Action { secrets: Vec::new(), ..need.clone() },
            _ => need.clone(),
        };
        let parts = [whole.clone()]
            .into_iter()
            .chain(script)
            .chain(install)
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
            let needs = match plan.work {
                Work::Message(_) | Work::Dictation => Vec::new(),
                _ => self.needs(
                    old.as_ref().map(|old| &old.plan),
                    plan.work.holder(),
                    &services.net.secrets,
                )?,
            };
            let is_hook = matches!(plan.timing, Timing::Hook(_));
            ensure!(
                guest == OWNER || (plan.work.is_message() && !is_hook),
                "in this chat, only reminders (`message`) can be scheduled"
            );
            let chat =
                origin.run.mandate.as_ref().map_or(&*origin.conversation, |mandate| &mandate.chat);
            let is_instruction =
                old.iter().map(|old| &old.plan).chain([&plan]).any(|plan| !plan.work.is_message());
            let task = match old {
                Some(old) => Task { plan, ..old },
                None => Task::new(guest, &name, chat, plan),
            };
            check_name(&task.name, is_hook)?;
            if task.id == 0 {
                services.store.tx(|tx| task.check_room(tx))?;
            }
            Ok(Proposal { task, needs, is_instruction })
        };
        context.blocking(work_out).await.context("Nothing was scheduled")
    }

    fn plan(&self, old: Option<&Plan>, now: i64, services: &Services) -> Result<Plan> {
        ensure!(
            old.is_none_or(|old| old.work != Work::Heartbeat),
            "the heartbeat follows HEARTBEAT.md (edit_instructions), and `heartbeat` in config.yaml"
        );
        let zone = match &self.timezone {
            Some(name) => Zone::try_from(name.trim().to_owned()).map_err(anyhow::Error::msg)?,
            None => old.map_or(services.tasks.zone, |old| old.zone),
        };
        let times = [&self.at, &self.every, &self.cron].map(|text| text.as_deref().map(str::trim));
        let timing = match (
            Timing::from_speech(times, now, zone)?,
            &self.hook,
            old.map(|old| &old.timing),
        ) {
            (Some(_), Some(_), _) => bail!("a hook has no `at`, `every` or `cron`"),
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

    fn script(&self, old: Option<&Script>, services: &Services) -> Result<Script> {
        let (language, source) = match (&self.script, old) {
            (None, Some(old)) => (old.language, old.source.clone()),
            (given, _) => source_of(given.as_deref().unwrap_or_default(), &services.folders)?,
        };
        let most = services.sandbox.config().max_timeout.as_secs();
        ensure!(
            self.timeout.is_none_or(|seconds| seconds <= most),
            "`timeout` can be at most {most} seconds"
        );
        let packages =
            self.packages.clone().or(old.map(|old| old.packages.clone())).unwrap_or_default();
        ensure!(
            packages.len() <= MAX_PACKAGES && packages.iter().all(|name| is_requirement(name)),
            "`packages` takes up to {MAX_PACKAGES} names such as requests or requests==2.32.3"
        );
        Ok(Script {
            language,
            source,
            prompt: self.prompt.clone().or(old.and_then(|old| old.prompt.clone())),
            timeout: self
                .timeout
                .filter(|seconds| *seconds > 0)
                .or(old.and_then(|old| old.timeout)),
            folders: match &self.folders {
                Some(given) => folders_of(given, &services.folders)?,
                None => old.map(|old| old.folders.clone()).unwrap_or_default(),
            },
            storage: old.map(|old| old.storage.clone()).unwrap_or_default(),
            package_storage: old
                .filter(|old| old.packages == packages)
                .and_then(|old| old.package_storage.clone()),
            packages,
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
    ensure!(name.to_lowercase() != HEARTBEAT, "that name is taken by the review of HEARTBEAT.md");
    Ok(())
}

/// pip reads anything else as an option, a file or a URL.
fn is_requirement(text: &str) -> bool {
    text.len() <= 100
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.[],=<>!~*".contains(c))
}

/// A file is read now, and later changes to it do not count.
fn source_of(given: &str, folders: &Folders) -> Result<(Language, String)> {
    let word = Some(given.trim()).filter(|word| !word.contains(char::is_whitespace));
    let file = word.filter(|word| {
        word.starts_with("/workspace/") || word.ends_with(".py") || word.ends_with(".sh")
    });
    let mut source = if file.is_some() { String::new() } else { given.into() };
    if let Some(file) = file {
        let path = SandboxPath::try_from(file.to_owned()).map_err(anyhow::Error::msg)?;
        let read = folders.open_file(&path, MAX_SCRIPT_BYTES as u64)?.read_to_string(&mut source);
        read.with_context(|| format!("cannot read {path} as UTF-8"))?;
    }
    let source = source.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    ensure!(
        !source.trim().is_empty() && source.len() <= MAX_SCRIPT_BYTES,
        "a script is 1 byte to 64 KiB long"
    );
    let is_python = match source.trim_start().strip_prefix("#!") {
        Some(rest) => rest.lines().next().is_some_and(|program| program.contains("python")),
        None if file.is_some_and(|file| file.ends_with(".py")) => true,
        None => {
            let first = source
                .lines()
                .map(str::trim)
                .find(|line| !line.is_empty() && !line.starts_with('#'));
            let openings =
                ["import ", "from ", "def ", "print(", "with ", "try:", "raise ", "\"\"\""];
            first.is_some_and(|line| openings.iter().any(|opening| line.starts_with(opening)))
        }
    };
    Ok((if is_python { Language::Python } else { Language::Bash }, source))
}

fn folders_of(given: &[String], folders: &Folders) -> Result<BTreeMap<String, Access>> {
    let read = |written: &String| {
        let name = written.trim().trim_start_matches("/folders/").trim_end_matches(":ro");
        let (name, access) =
            name.strip_suffix(":rw").map_or((name, Access::Ro), |name| (name, Access::Rw));
        let root = folders.mapped().find(|root| root.short_name() == name.trim_end_matches('/'));
        let root =
            root.with_context(|| format!("{:?} is no mapped folder", text::shorten(written, 100)))?;
        ensure!(access == Access::Ro || root.access == Access::Rw, "{} is read-only", root.name);
        Ok((root.short_name().into(), access))
    };
    given.iter().map(read).collect()
}
