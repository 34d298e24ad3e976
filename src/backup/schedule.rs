//! Backups that the service makes by itself. The names in their folder tell when one is due.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use chrono::{DateTime, NaiveDateTime, Utc};

use crate::config::{BackupConfig, Home, scrub};
use crate::gateway::Gateway;
use crate::store::Store;
use crate::text;

const NAME: &str = "steward-%Y%m%dT%H%M%SZ";
/// Ends the name of each. A restored home gets its own, and so deletes none of another's.
const SERIES: &str = "backup.series";
const LAST_LEFT_OUT: &str = "backup.left_out";
/// A timer stands still while the machine sleeps. This is also the wait after a failure.
const LONGEST_SLEEP: Duration = Duration::from_mins(30);

pub fn time_of(file: &Path) -> Option<DateTime<Utc>> {
    let name = file.file_name()?.to_str()?.strip_suffix(".backup")?;
    Some(NaiveDateTime::parse_and_remainder(name, NAME).ok()?.0.and_utc())
}

/// Runs until it is dropped.
pub async fn on_schedule(gateway: Gateway, config: BackupConfig) -> Result<()> {
    let Some(every) = config.every else { return std::future::pending().await };
    let services = &gateway.agent().services;
    let tell = |notice: String| {
        let _ = services.store.tx(|tx| tx.notify(&services.tasks.owners_chat(), notice));
    };
    let mut is_failing = false;
    loop {
        let (own, config) = (services.clone(), config.clone());
        let tended =
            tokio::task::spawn_blocking(move || tend(&own.home, &own.store, &config, every))
                .await?;
        let was_failing = std::mem::replace(&mut is_failing, tended.is_err());
        let wait = match tended {
            Ok((wait, notice)) => {
                notice.map(tell);
                wait
            }
            Err(error) => {
                let why = scrub(&format!("{error:#}"));
                tracing::error!("Backup: {why}");
                (!was_failing).then(|| tell(format!("The backup failed: {why}. I keep trying.")));
                every
            }
        };
        tokio::time::sleep(wait.min(LONGEST_SLEEP)).await;
    }
}

/// Makes one if it is due. Returns the time until the next, and what the owner is told.
fn tend(
    home: &Home,
    store: &Store,
    config: &BackupConfig,
    every: Duration,
) -> Result<(Duration, Option<String>)> {
    let (folder, now) = (home.join(&config.folder), Utc::now());
    let series = store.tx(|tx| {
        let series = tx.meta(SERIES)?.unwrap_or_else(|| text::random_id(4));
        tx.set_meta(SERIES, &series).map(|()| series)
    })?;
    let ending = format!("-{series}.backup");
    let earlier = archives_in(&folder, &ending, now)
        .with_context(|| format!("cannot use the folder {}", folder.display()))?;
    let age = earlier.first().and_then(|(time, _)| (now - *time).to_std().ok());
    if let Some(age) = age.filter(|age| *age < every) {
        return Ok((every - age, None));
    }
    let file = folder.join(now.format(NAME).to_string() + &ending);
    let passphrase = config.passphrase.as_ref().map(|passphrase| passphrase.0.expose());
    let packed = super::to_file(home, &file, passphrase)?;
    let left_out = packed.left_out();
    tracing::info!("Backup: {} has {}. {}", file.display(), packed.size(), left_out.trim_end());
    for (_, old) in earlier.iter().skip(config.keep - 1) {
        std::fs::remove_file(old).with_context(|| format!("cannot delete {}", old.display()))?;
    }
    let before = store.tx(|tx| {
        let before = tx.meta(LAST_LEFT_OUT)?;
        tx.set_meta(LAST_LEFT_OUT, &left_out).map(|()| before.unwrap_or_default())
    })?;
    let is_news = left_out.lines().any(|line| !before.lines().any(|known| known == line));
    Ok((every, is_news.then(|| format!("The latest backup is {}.\n{left_out}", file.display()))))
}

/// Newest first. One from a clock that was ahead must not hold up the rest.
fn archives_in(
    folder: &Path,
    ending: &str,
    now: DateTime<Utc>,
) -> Result<Vec<(DateTime<Utc>, PathBuf)>> {
    std::fs::create_dir_all(folder)?;
    let files = folder.read_dir()?.flatten().map(|entry| entry.path());
    let mut archives: Vec<_> = files.filter_map(|file| Some((time_of(&file)?, file))).collect();
    archives.retain(|(time, file)| *time <= now && file.to_string_lossy().ends_with(ending));
    archives.sort_by(|a, b| b.cmp(a));
    Ok(archives)
}
