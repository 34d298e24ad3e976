//! How a part of Steward says whether it works.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::config::scrub;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Ok,
    /// Optional and not set up. It does not fail the whole.
    Off,
    Failing,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub status: Status,
    pub detail: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Health {
    pub ok: bool,
    #[serde(flatten)]
    pub parts: BTreeMap<String, Check>,
}

pub type HealthSource = Arc<dyn Fn() -> BoxFuture<'static, Health> + Send + Sync>;

impl Check {
    pub fn new(status: Status, detail: impl AsRef<str>) -> Self {
        Self { status, detail: scrub(detail.as_ref()) }
    }

    pub fn of(result: anyhow::Result<String>) -> Self {
        match result {
            Ok(detail) => Self::new(Status::Ok, detail),
            Err(error) => Self::new(Status::Failing, format!("{error:#}")),
        }
    }
}

impl<'a> FromIterator<(&'a str, Check)> for Health {
    fn from_iter<I: IntoIterator<Item = (&'a str, Check)>>(checks: I) -> Self {
        let parts: BTreeMap<_, _> =
            checks.into_iter().map(|(name, check)| (name.to_owned(), check)).collect();
        Self { ok: parts.values().all(|check| check.status != Status::Failing), parts }
    }
}
