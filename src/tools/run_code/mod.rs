//! `run_shell` and `run_python`.

mod environment;
mod errands;
mod exit;
mod pace;
mod resident;
mod script;
mod sealed;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use humantime::format_duration;
use schemars::JsonSchema;
use serde::Deserialize;

use self::errands::Desk;
pub(super) use self::exit::CONNECT;
use self::pace::Pace;
pub use self::resident::{Attended, Launch, Resident};
pub use self::script::Ran;
pub use self::sealed::{Enclosure, Scratch, quoted};
use super::changes::{KEEP_AUTORUN, WRITE_WITHOUT_UNDO};
use super::long_output::LongOutput;
use super::registry::register;
use super::{Context, Output, Services, Tool, http};
use crate::config::{Access, SandboxConfig};
use crate::folders::{Root, SandboxPath};
use crate::gate::{Action, ActionKind, Describe, Permit, Program, Span, Target, Tier, is_send};
use crate::net::{site_name, web_url};
use crate::sandbox::{Call, Command, Ending, Language, MAX_OUTPUT_BYTES};
use crate::{lock, text};

const MAX_SOURCE_BYTES: usize = 1 << 20;
const MAX_HOSTS: usize = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunShell {
    command: String,
    /// Seconds, if it needs longer than usual
    timeout: Option<u64>,
    /// Hosts that it will read from
    hosts: Option<Vec<String>>,
    /// Only if told to: folders to write to with no undo
    write: Option<Vec<SandboxPath>>,
}

register!(RunShell);

impl Describe for RunShell {
    fn describe(&self) -> Action {
        Action::new(
            Self::ACTIONS[0],
            format!("Run {}", text::shorten(&self.command, 100)),
            &self.command,
        )
    }
}

impl Tool for RunShell {
    const NAME: &str = "run_shell";
    const DESCRIPTION: &str = "Run a bash command or script in a new container. Has python3, pip, curl, git, ssh, jq and rg.";
    const ACTIONS: &[ActionKind] = &[
        ActionKind { name: "shell.run", tier: Tier::Reversible },
        CONNECT,
        WRITE_WITHOUT_UNDO,
        KEEP_AUTORUN,
    ];
    const IS_CORE: bool = true;
    const IS_FOR_CODE: bool = false;

    async fn ask_ahead(&self, context: &Context) -> Result<()> {
        ask_ahead(self, &self.hosts, &self.write, context).await
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let Self { command, timeout, .. } = permit.spend();
        Ok(run(Language::Bash, command, timeout, context).await?.output)
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunPython {
    code: String,
    timeout: Option<u64>,
    hosts: Option<Vec<String>>,
    write: Option<Vec<SandboxPath>>,
}

register!(RunPython);

impl Describe for RunPython {
    fn describe(&self) -> Action {
        Action::new(Self::ACTIONS[0], "Run Python code", &self.code)
    }
}

impl Tool for RunPython {
    const NAME: &str = "run_python";
    const DESCRIPTION: &str = "Run Python 3 code in a new container, with the options of run_shell. \
        Print what you want to see.";
    const ACTIONS: &[ActionKind] = &[ActionKind { name: "python.run", tier: Tier::Reversible }];
    const IS_CORE: bool = true;
    const IS_FOR_CODE: bool = false;

    async fn ask_ahead(&self, context: &Context) -> Result<()> {
        ask_ahead(self, &self.hosts, &self.write, context).await
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let Self { code, timeout, .. } = permit.spend();
        Ok(run(Language::Python, code, timeout, context).await?.output)
    }
}

async fn ask_ahead(
    call: &(impl Describe + Sync),
    hosts: &Option<Vec<String>>,
    write: &Option<Vec<SandboxPath>>,
    context: &Context,
) -> Result<()> {
    if let Some(hosts) = hosts.as_ref().filter(|hosts| !hosts.is_empty()) {
        context.ask_ahead_of(&call.describe(), reading_from(hosts)?).await?;
    }
    context.ask_to_write(write.as_deref().unwrap_or_default(), call).await
}

/// For an item of `hosts`.
pub(super) fn host_url(host: &str) -> Result<url::Url> {
    let url = web_url(&if host.contains("://") { host.into() } else { format!("https://{host}") });
    url.ok()
        .filter(|_| !host.contains('*'))
        .context("Not run: `hosts` takes names such as example.com")
}

fn reading_from(hosts: &[String]) -> Result<Action> {
    ensure!(hosts.len() <= MAX_HOSTS, "Not run: a call can name {MAX_HOSTS} hosts");
    let mut parts = Vec::<Action>::new();
    for host in hosts {
        let url = host_url(host)?;
        let name = site_name(&url);
        if parts.iter().all(|part| part.title != name) {
            parts.push(Action {
                target: Target::Url(url),
                span: Span::Run,
                ..Action::new(http::GET, name, "")
            });
        }
    }
    let names: Vec<_> = parts.iter().map(|part| part.title.clone()).collect();
    let title = format!("Let code read from {}", text::list(&names, 3, ", "));
    Ok(Action { parts, span: Span::Run, ..Action::new(http::READS, title, "") })
}

async fn run(
    language: Language,
    source: String,
    seconds: Option<u64>,
    context: &Context,
) -> Result<Ran> {
    let Services { sandbox, folders, authority, .. } = &*context.services;
    let config = sandbox.config();
    let time_limit =
        seconds.filter(|seconds| *seconds > 0).map_or(config.timeout, Duration::from_secs);
    let most = config.max_timeout.as_secs();
    ensure!(time_limit <= config.max_timeout, "Not run: timeout can be at most {most} seconds");
    ensure!(source.len() <= MAX_SOURCE_BYTES, "the code is over 1 MiB; put its data in a file");

    let (call, pace) = set_up(context, &mut None).await?;
    let (program, environment) = (pace.program.clone(), environment::variables(context));
    let command = Command { language, environment, authority: authority.pem.clone() };
    let is_whole = context.enclosure.as_ref().is_some_and(|(own, _)| own.is_printed_whole);
    let readable = context.enclosure.as_ref().map_or(folders, |(_, outer)| outer);
    let (desk, mut printed) =
        (Desk::open(context, &pace), LongOutput::new(readable).kept_whole(is_whole));
    let (on_output, on_connection) =
        (|bytes: &[u8]| printed.push(bytes), |service, channel| desk.serve(service, channel));
    let ending = call.run(command, source, pace.allow(time_limit), on_output, on_connection).await;
    let (failures, recorded) = (desk.close().await, pace.finish().await);
    let ending = ending?;

    let (text, rest) = printed.finish();
    let failed = !matches!(ending, Ending::Exited(report) if report.exit_code == 0);
    let mut notes = explain(ending, time_limit, config);
    notes.extend(rest);
    if failed {
        notes.extend(writes_sent(context)?);
        notes.extend(folders.roots.iter().filter_map(Root::trouble).chain(folders.unwritable()));
        notes.extend(sandbox.missing_packages());
    }
    if failed || text.contains("Read-only file system") {
        notes.extend(why_read_only(&program.read_only, context));
    }
    let mut output = Output { failed, ..Output::note(notes.join("\n")) }
        .with_outside("command output", text.clone());
    let ran = "the command ran, so do not repeat it, but its effects are not on record yet";
    failures
        .context(ran)?
        .iter()
        .for_each(|failure| output.add_outside(&format!("[Network: {failure}]")));
    recorded.context(ran)?;
    let output = context.offer_withheld(output).await?;
    Ok(Ran { printed: text, output, is_out_of_time: ending == Ending::OutOfTime })
}

/// A container in which only folders with a checkpoint, or a yes, are writable. `kept` is taken if it is such.
async fn set_up(context: &Context, kept: &mut Option<Call>) -> Result<(Call, Pace)> {
    let (Services { sandbox, folders, undo, gate, .. }, run) =
        (&*context.services, context.origin.run.id);
    loop {
        let writable = folders.roots.iter().filter(|root| root.access == Access::Rw);
        let writable: Vec<_> = writable.map(|root| root.name.clone()).collect();
        let (read_only, protected) = if gate.policy.current().chat.read_only {
            (writable, Vec::new())
        } else {
            let (mut protected, mut others) = undo.sort_folders().await?;
            let opened = lock(&context.without_undo).clone();
            protected.retain(|name| writable.contains(name));
            others.retain(|name| writable.contains(name) && !opened.contains(name));
            (others, protected)
        };
        let is_fit = match kept {
            Some(kept) => kept.is_current(&read_only).await,
            None => false,
        };
        let (call, turn) = match is_fit {
            true => (None, undo.begin(run, &protected).await),
            false => {
                let (call, turn) = sandbox.reserve(&read_only, undo.begin(run, &protected)).await?;
                (Some(call), turn)
            }
        };
        if let Some(turn) = turn? {
            let mut call = call.or_else(|| kept.take()).context("there is no container")?;
            let seal = context.enclosure.as_ref().map(|(own, _)| own.seal.clone());
            let program = Arc::new(Program::new(read_only, seal));
            let pace = Pace::new(undo.clone(), run, protected, turn, program, &mut call);
            return Ok((call, pace));
        }
    }
}

/// A command that fails part way invites another try from the start.
fn writes_sent(context: &Context) -> Result<Option<String>> {
    let deeds = context.services.store.tx(|tx| tx.deeds_of_parts(&context.origin.step))?;
    let sent = deeds
        .iter()
        .filter(|deed| deed.is_outward && is_send(&deed.action) && !deed.target.is_empty())
        .count();
    Ok((sent > 0).then(|| {
        format!("By then it had sent {}. Do not send those again.", text::count(sent, "write"))
    }))
}

fn why_read_only(folders: &[String], context: &Context) -> Option<String> {
    match (folders, context.services.gate.policy.current().chat.read_only) {
        ([], _) => None,
        (_, true) => {
            Some("The owner has switched on read-only mode, so only /tmp is writable.".into())
        }
        (_, false) => Some(format!(
            "Read-only, for want of a checkpoint: {}. To write there, name it in `write`, and the owner is asked.",
            folders.join(", ")
        )),
    }
}

fn explain(ending: Ending, time_limit: Duration, config: &SandboxConfig) -> Vec<String> {
    let SandboxConfig { memory, processes, max_timeout, .. } = config;
    let report = match ending {
        Ending::Exited(report) => report,
        Ending::OutOfTime => {
            let (limit, most) = (format_duration(time_limit), max_timeout.as_secs());
            return vec![format!(
                "Stopped at the time limit of {limit}. A call can ask for a timeout of up to {most} seconds."
            )];
        }
        Ending::TooMuchOutput => {
            return vec![format!(
                "Stopped at the output limit of {} MiB. Write large output to a file.",
                MAX_OUTPUT_BYTES >> 20
            )];
        }
        Ending::Lost => {
            return vec![format!(
                "Outcome unknown: the container ended without a report. Docker stopped it, \
                 or it passed the memory limit of {memory}."
            )];
        }
    };
    let notes = [
        (true, format!("Exit code {}.", report.exit_code)),
        (report.out_of_memory, format!("A process was killed at the memory limit of {memory}.")),
        (
            report.out_of_processes,
            format!("It reached the limit of {processes} processes and threads."),
        ),
        (
            report.killed_leftovers,
            "Its background processes were killed: nothing outlives a call.".into(),
        ),
    ];
    notes.into_iter().filter_map(|(applies, note)| applies.then_some(note)).collect()
}
