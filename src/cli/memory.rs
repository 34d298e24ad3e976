//! `steward memory`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use chrono::NaiveDate;
use clap::Subcommand;

use super::client::Client;
use super::screen::aside;
use super::{print, print_json};
use crate::channels::terminal::{Found, FromCore, ToCore};
use crate::config::Home;
use crate::text::one_line;

#[derive(Subcommand)]
pub enum MemoryCommand {
    /// Search memory, past conversations and the folders in memory.notes
    Search {
        #[arg(required = true)]
        query: Vec<String>,
        /// How many hits
        #[arg(long, short = 'n', default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=1000))]
        limit: u16,
        /// The first day
        #[arg(long, value_name = "YYYY-MM-DD")]
        since: Option<NaiveDate>,
        /// The last day
        #[arg(long, value_name = "YYYY-MM-DD")]
        until: Option<NaiveDate>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

pub async fn run(
    home: &Home,
    MemoryCommand::Search { query, limit, since, until, json }: MemoryCommand,
) -> Result<ExitCode> {
    let request = ToCore::Search { query: query.join(" "), limit: limit.into(), since, until };
    let FromCore::Found(hits, troubles) = Client::exchange(home, request).await? else {
        bail!("Steward gave no list")
    };
    troubles.iter().for_each(|trouble| aside(trouble));
    if json {
        return print_json(&hits).map(|()| ExitCode::SUCCESS);
    }
    hits.is_empty().then(|| aside("Nothing matches."));
    let line =
        |Found { path, line, text, .. }: &Found| format!("{path}:{line}: {}\n", one_line(text));
    print(&hits.iter().map(line).collect::<String>()).map(|()| ExitCode::SUCCESS)
}
