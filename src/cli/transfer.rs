//! `steward backup`, `restore` and `import`.

use std::process::ExitCode;

use anyhow::Result;
use clap::Subcommand;

use crate::config::Home;

#[derive(Subcommand)]
pub enum TransferCommand {}

pub async fn run(_: &Home, command: TransferCommand) -> Result<ExitCode> {
    match command {}
}
