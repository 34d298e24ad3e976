//! Parses what a stranger made in a short-lived copy of Steward with no environment.
//!
//! It can be built to exhaust a parser's stack, memory or time, and a thread can be stopped for none of these.

#![allow(clippy::disallowed_types, reason = "it starts only Steward itself")]

use std::io::{Read, Write};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, setrlimit};
use tokio::io::AsyncWriteExt;

const TIME_LIMIT: Duration = Duration::from_secs(15);
const MEMORY_LIMIT: u64 = 1 << 30;

/// On Linux, a name that keeps working after an upgrade has replaced the file.
pub fn own_program() -> std::io::Result<std::path::PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// `arguments` name a hidden command that calls [`answer`].
pub async fn ask(arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
    let mut command = tokio::process::Command::new(own_program()?);
    command.args(arguments).env_clear().kill_on_drop(true);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let parse = async {
        child.stdin.take().context("no pipe")?.write_all(input).await?;
        anyhow::Ok(child.wait_with_output().await?)
    };
    let output =
        tokio::time::timeout(TIME_LIMIT, parse).await.context("it took too long to parse")??;
    ensure!(output.status.success(), "it is too deeply nested or too complex to parse");
    Ok(output.stdout)
}

pub fn answer(parse: impl FnOnce(&[u8]) -> Result<Vec<u8>>) -> Result<()> {
    for (resource, limit) in [
        (Resource::RLIMIT_DATA, MEMORY_LIMIT),
        (Resource::RLIMIT_CPU, TIME_LIMIT.as_secs()),
        (Resource::RLIMIT_CORE, 0),
    ] {
        // A limit that is already lower, or that this system lacks, is no reason to stop.
        let _ = setrlimit(resource, limit, limit);
    }
    let mut input = Vec::new();
    std::io::stdin().read_to_end(&mut input)?;
    Ok(std::io::stdout().write_all(&parse(&input)?)?)
}
