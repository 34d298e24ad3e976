//! `steward tasks`.

use std::process::ExitCode;

use anyhow::{Result, bail};
use clap::{Args, Subcommand};

use super::client::Client;
use super::{print, print_json};
use crate::channels::terminal::{FromCore, ToCore};
use crate::config::Home;
use crate::tasks::Order;

#[derive(Args)]
pub struct TasksCommand {
    #[command(subcommand)]
    verb: Option<Verb>,
    /// Print a listing as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Verb {
    /// List them with their next and last run; this is the default
    List,
    /// Show one with its grant, and each run's result, delivery and cost
    Show { name: String },
    /// Stop it, and keep it from running
    Pause { name: String },
    /// Let it run again, from its next time on
    Resume { name: String },
    /// Run it now
    Run { name: String },
    /// Take its grant away
    Revoke { name: String },
    /// Remove it, with its grant and its storage
    Delete { name: String },
}

pub async fn run(home: &Home, TasksCommand { verb, json }: TasksCommand) -> Result<ExitCode> {
    let (name, order) = match verb.unwrap_or(Verb::List) {
        Verb::List => (None, None),
        Verb::Show { name } => (Some(name), None),
        Verb::Pause { name } => (Some(name), Some(Order::Pause)),
        Verb::Resume { name } => (Some(name), Some(Order::Resume)),
        Verb::Run { name } => (Some(name), Some(Order::Run)),
        Verb::Revoke { name } => (Some(name), Some(Order::Revoke)),
        Verb::Delete { name } => (Some(name), Some(Order::Delete)),
    };
    let is_one = name.is_some();
    match Client::exchange(home, ToCore::Tasks { name, order, as_data: json }).await? {
        FromCore::Tasks(tasks) if is_one => print_json(&tasks.first())?,
        FromCore::Tasks(tasks) => print_json(&tasks)?,
        FromCore::Text(text) => print(&(text + "\n"))?,
        _ => bail!("Steward gave no list"),
    }
    Ok(ExitCode::SUCCESS)
}
