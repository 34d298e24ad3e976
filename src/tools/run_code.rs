//! `run_shell` and `run_python`.

use std::time::Duration;

use anyhow::{Result, ensure};
use humantime::format_duration;
use schemars::JsonSchema;
use serde::Deserialize;

use super::long_output::LongOutput;
use super::registry::register;
use super::{Context, Output, Tool};
use crate::config::SandboxConfig;
use crate::folders::Root;
use crate::gate::{Action, ActionKind, Describe, Permit, Tier};
use crate::sandbox::{Ending, Language, MAX_OUTPUT_BYTES};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunShell {
    command: String,
    /// Seconds, if it needs longer than usual
    timeout: Option<u64>,
}

register!(RunShell);

impl Describe for RunShell {
    fn describe(&self) -> Action {
        Action::new(
            Self::ACTIONS[0],
            format!("Run {}", crate::text::shorten(&self.command, 100)),
            &self.command,
        )
    }
}

impl Tool for RunShell {
    const NAME: &str = "run_shell";
    const DESCRIPTION: &str =
        "Run a bash command or script in a new container. Has python3, git, jq and rg.";
    const ACTIONS: &[ActionKind] = &[ActionKind { name: "shell.run", tier: Tier::Reversible }];
    const IS_CORE: bool = true;

    async fn run(permit: Permit<Self>, context: &Context<'_>) -> Result<Output> {
        let Self { command, timeout } = permit.spend();
        run(Language::Bash, command, timeout, context).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RunPython {
    code: String,
    /// Seconds, if it needs longer than usual
    timeout: Option<u64>,
}

register!(RunPython);

impl Describe for RunPython {
    fn describe(&self) -> Action {
        Action::new(Self::ACTIONS[0], "Run Python code", &self.code)
    }
}

impl Tool for RunPython {
    const NAME: &str = "run_python";
    const DESCRIPTION: &str = "Run Python 3 code in a new container, with the standard library. \
        Print what you want to see.";
    const ACTIONS: &[ActionKind] = &[ActionKind { name: "python.run", tier: Tier::Reversible }];
    const IS_CORE: bool = true;

    async fn run(permit: Permit<Self>, context: &Context<'_>) -> Result<Output> {
        let Self { code, timeout } = permit.spend();
        run(Language::Python, code, timeout, context).await
    }
}

async fn run(
    language: Language,
    source: String,
    seconds: Option<u64>,
    context: &Context<'_>,
) -> Result<Output> {
    let (sandbox, folders) = (&context.services.sandbox, &context.services.folders);
    let config = sandbox.config();
    let time_limit =
        seconds.filter(|seconds| *seconds > 0).map_or(config.timeout, Duration::from_secs);
    ensure!(
        time_limit <= config.max_timeout,
        "Not run: timeout can be at most {} seconds",
        config.max_timeout.as_secs()
    );

    let mut printed = LongOutput::new(folders);
    let ending = sandbox.run(language, source, time_limit, |bytes| printed.push(bytes)).await?;
    let (text, rest) = printed.finish();
    let failed = !matches!(ending, Ending::Exited(report) if report.exit_code == 0);
    let mut notes = explain(ending, time_limit, config);
    notes.extend(rest);
    if failed {
        notes.extend(folders.roots.iter().filter_map(Root::trouble).chain(folders.unwritable()));
    }
    Ok(Output { failed, ..Output::note(notes.join("\n")) }.with_outside("command output", text))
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
