//! `steward health`, `doctor`, `console`, `audit` and `steward undo --list --json`.

use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use chrono::DateTime;

use super::client::Client;
use super::{print, print_json};
use crate::app::check_files;
use crate::channels::terminal::{FromCore, ToCore};
use crate::config::{Home, Loaded};
use crate::doctor::Finding;
use crate::health::{Check, Status};
use crate::store::AuditEntry;
use crate::text::{reveal_invisible, shorten};

async fn running(home: &Home) -> Result<Client> {
    Client::to_running_core(home)
        .await
        .with_context(|| format!("Steward is not running in {}", home.root().display()))
}

fn word_for(status: Status) -> &'static str {
    match status {
        Status::Ok => "ok",
        Status::Off => "off",
        Status::Failing => "FAILING",
    }
}

pub async fn console_link(home: &Home) -> Result<ExitCode> {
    let mut client = running(home).await?;
    client.send(ToCore::ConsoleLink).await?;
    let FromCore::Text(link) = client.receive().await? else { bail!("Steward gave no link") };
    eprintln!(
        "It works once, within 15 minutes. On another device, put the name that you reach Steward by in place of localhost."
    );
    print(&format!("{link}\n")).map(|()| ExitCode::SUCCESS)
}

pub async fn doctor(home: &Home, json: bool) -> Result<ExitCode> {
    // A running core has the settings of its start, and the next start may not take today's.
    let settings = Loaded::from_home(home)
        .and_then(|loaded| if home.root().exists() { check_files(home, &loaded) } else { Ok(()) });
    let cure = "Mend that, and run this again. `steward config check` tests only the files.";
    let mut findings = vec![Finding::new(
        "settings",
        Check::of(settings.map(|()| format!("valid, in {}", home.root().display()))),
        cure,
    )];
    match Client::exchange(home, ToCore::Doctor).await {
        Ok(FromCore::Findings(found)) => findings.extend(found),
        Err(why) if findings[0].cure.is_none() => findings.push(Finding::new(
            "start",
            Check::of(Err(why)),
            "Mend that, and run this again.",
        )),
        _ => {}
    }
    if json {
        print_json(&findings)?;
    }
    let width = findings.iter().map(|finding| finding.part.len()).max().unwrap_or_default() + 2;
    for Finding { part, check, cure } in findings.iter().filter(|_| !json) {
        let cure =
            cure.as_ref().map(|cure| format!("{:width$}        {cure}\n", "")).unwrap_or_default();
        print(&format!("{part:width$}{:8}{}\n{cure}", word_for(check.status), check.detail))?;
    }
    Ok(ExitCode::from(u8::from(
        findings.iter().any(|finding| finding.check.status == Status::Failing),
    )))
}

pub async fn health(home: &Home, json: bool) -> Result<ExitCode> {
    let mut client = running(home).await?;
    client.send(ToCore::Health).await?;
    let FromCore::Health(health) = client.receive().await? else { bail!("Steward gave no report") };
    if json {
        print_json(&health)?;
    } else {
        health.parts.iter().try_for_each(|(part, check)| {
            print(&format!("{part:9}{:8}{}\n", word_for(check.status), check.detail))
        })?;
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
