//! `steward health`, `steward audit` and `steward undo --list --json`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use chrono::DateTime;

use super::client::Client;
use super::{print, print_json};
use crate::channels::terminal::{FromCore, ToCore};
use crate::config::{Home, Loaded};
use crate::health::Status;
use crate::store::AuditEntry;
use crate::text::{reveal_invisible, shorten};

pub async fn health(home: &Home, json: bool) -> Result<ExitCode> {
    let connected = Client::to_running_core(home).await;
    let mut client = connected
        .with_context(|| format!("Steward is not running in {}", home.root().display()))?;
    client.send(ToCore::Health).await?;
    let FromCore::Health(health) = client.receive().await? else { bail!("Steward gave no report") };
    if json {
        print_json(&health)?;
    } else {
        for (part, check) in &health.parts {
            let status = match check.status {
                Status::Ok => "ok",
                Status::Off => "off",
                Status::Failing => "FAILING",
            };
            print(&format!("{part:9}{status:8}{}\n", check.detail))?;
        }
    }
    Ok(ExitCode::from(u8::from(!health.ok)))
}

pub async fn audit(home: &Home, limit: u32, json: bool) -> Result<ExitCode> {
    let mut client = Client::to_any_core(home).await?;
    let read = async {
        client.send(ToCore::Audit { limit }).await?;
        let mut entries = Vec::new();
        while let FromCore::Audit(entry) = client.receive().await? {
            entries.push(entry);
        }
        anyhow::Ok(entries)
    };
    let entries = read.await;
    client.close().await;
    let entries = entries?;
    if json {
        return print_json(&entries).map(|()| ExitCode::SUCCESS);
    }
    if entries.is_empty() {
        eprintln!("The gate has decided nothing yet.");
    }
    let zone = Loaded::from_home(home).map(|loaded| loaded.config.timezone).unwrap_or_default().0;
    for AuditEntry { at, origin, action, tier, target, summary, rule, decision, outcome } in entries
    {
        let at = DateTime::from_timestamp(at, 0)
            .unwrap_or_default()
            .with_timezone(&zone)
            .format("%Y-%m-%d %H:%M:%S");
        let target = reveal_invisible(&shorten(&target, 200)).replace('\n', "\\n");
        let what = format!("{action} {}", if target.is_empty() { summary } else { target });
        print(&format!(
            "{at}  {decision:10} {outcome:7}  {}  ({tier}; {rule}; {origin})\n",
            what.trim_end()
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn undoable(home: &Home) -> Result<ExitCode> {
    let reply = Client::exchange(home, ToCore::Undoable).await;
    let FromCore::Undoable(runs) = reply? else { bail!("Steward gave no list") };
    print_json(&runs).map(|()| ExitCode::SUCCESS)
}
