//! The `backup` section.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BackupConfig {}

impl BackupConfig {
    /// The key at fault, and its rule.
    pub(super) fn fault(&self) -> Option<(&'static str, &'static str)> {
        None
    }
}
