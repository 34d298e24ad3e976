//! How often HEARTBEAT.md is reviewed, and for how much.

use std::time::Duration;

use chrono::NaiveTime;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HeartbeatConfig {
    #[serde(with = "humantime_serde")]
    pub every: Duration,
    pub hours: Hours,
    pub daily_tokens: u64,
}

/// A part of the day. It can pass midnight, and is all of the day if it ends where it starts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Hours {
    pub from: NaiveTime,
    until: NaiveTime,
}

impl Default for HeartbeatConfig {
    fn default() -> Self {
        let hours = Hours::try_from("08:00-22:00".to_owned()).expect("valid hours");
        Self { every: Duration::from_hours(1), hours, daily_tokens: 150_000 }
    }
}

impl Hours {
    pub fn include(self, time: NaiveTime) -> bool {
        match self.from < self.until {
            true => self.from <= time && time < self.until,
            false => self.from <= time || time < self.until,
        }
    }
}

impl TryFrom<String> for Hours {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let time = |text: &str| {
            NaiveTime::parse_from_str(&text.trim().replace("24:00", "00:00"), "%H:%M").ok()
        };
        let ends =
            text.split_once(['-', '–']).and_then(|(from, until)| time(from).zip(time(until)));
        ends.map(|(from, until)| Self { from, until }).ok_or("expected hours such as 08:00-22:00")
    }
}

impl From<Hours> for String {
    fn from(Hours { from, until }: Hours) -> Self {
        format!("{}-{}", from.format("%H:%M"), until.format("%H:%M"))
    }
}
