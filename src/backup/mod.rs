//! One archive of a home, and a home from that archive.

use anyhow::Result;

use crate::config::BackupConfig;
use crate::gateway::Gateway;

/// Runs until it is dropped.
pub async fn on_schedule(_: Gateway, _: BackupConfig) -> Result<()> {
    std::future::pending().await
}
