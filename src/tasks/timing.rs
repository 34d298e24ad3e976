//! When a task is due. Times are seconds since 1970.

use std::iter::successors;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use chrono::{DateTime, NaiveDateTime, TimeDelta, TimeZone};
use chrono_tz::Tz;
use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds};
use serde::{Deserialize, Serialize};

use crate::config::Zone;

const DAY: i64 = 24 * 60 * 60;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Timing {
    Once(i64),
    /// Whole days keep the first slot's local time through a change of the clocks.
    Every {
        seconds: i64,
        first: i64,
    },
    /// It has no slot before `from`.
    Cron {
        expression: String,
        from: i64,
    },
    /// With the digest of its token.
    Hook(String),
    /// With an address or `@domain` that the mail claims to be from, and an account; each may be empty for any.
    Mail {
        from: String,
        to: String,
    },
}

pub fn in_zone(time: i64, zone: Zone) -> DateTime<Tz> {
    DateTime::from_timestamp(time, 0).unwrap_or_default().with_timezone(&zone.0)
}

/// Such as "Tue 5 Jan 2027 18:00".
pub fn local_time(time: i64, zone: Zone) -> String {
    let seconds = if time % 60 == 0 { "" } else { ":%S" };
    in_zone(time, zone).format(&format!("%a %-d %b %Y %H:%M{seconds}")).to_string()
}

/// A time that the clocks show twice is the first, and one that they skip is the end of the gap.
pub fn instant_of(local: NaiveDateTime, zone: Zone) -> Option<i64> {
    let mut minutes =
        successors(Some(local), |time| time.checked_add_signed(TimeDelta::minutes(1)));
    minutes
        .find_map(|time| zone.0.from_local_datetime(&time).earliest())
        .map(|time| time.timestamp())
}

pub fn parse_cron(expression: &str) -> Result<Cron> {
    ensure!(
        expression.starts_with('@') || expression.split_whitespace().count() == 5,
        "cron takes five fields: minute, hour, day, month and weekday"
    );
    // By the default rule, `30 1,2 * * *` would run twice in the hour that comes twice.
    let parser = CronParser::builder()
        .seconds(Seconds::Disallowed)
        .fixed_time_rule(FixedTimeRule::NoWildcard);
    parser.build().parse(expression).context("not a cron expression")
}

impl Timing {
    /// From words such as "mail from a@example.com to home". `None` if they are not about mail.
    pub fn of_mail(words: &str) -> Option<Result<Self>> {
        let words = words.to_lowercase();
        let mut words = words
            .split_whitespace()
            .skip_while(|word| ["every", "each", "on", "new"].contains(word));
        words.next().filter(|word| ["mail", "email", "e-mail"].contains(word))?;
        let (mut from, mut to) = <_>::default();
        while let Some(word) = words.next() {
            match (word, words.next()) {
                ("from", Some(sender)) if sender.contains('@') && sender.len() < 255 => {
                    from = sender.trim_start_matches('*').into()
                }
                ("to", Some(account)) => to = account.into(),
                _ => {
                    return Some(Err(anyhow::anyhow!(
                        "expected \"mail\", with \"from a@example.com\" or \"from @example.com\", and \"to ACCOUNT\""
                    )));
                }
            }
        }
        Some(Ok(Self::Mail { from, to }))
    }

    /// Something from outside sets it off, and is its input.
    pub fn has_input(&self) -> bool {
        matches!(self, Self::Hook(_) | Self::Mail { .. })
    }

    /// The first slot after `time`.
    pub fn next_after(&self, time: i64, zone: Zone) -> Option<i64> {
        self.slots_after(time, zone).next()
    }

    /// How many slots there are from `first`, which is one, up to `now`; and the last of them.
    pub fn slots_through(&self, first: i64, now: i64, zone: Zone) -> (u32, i64) {
        let (later, last) = match *self {
            Self::Every { seconds, .. } if seconds % DAY != 0 => {
                let later = (now - first) / seconds;
                (later, first + later * seconds)
            }
            _ => (1..)
                .zip(self.slots_after(first, zone).take_while(|slot| *slot <= now))
                .last()
                .unwrap_or((0, first)),
        };
        ((later + 1).try_into().unwrap_or(u32::MAX), last)
    }

    fn slots_after(&self, time: i64, zone: Zone) -> Box<dyn Iterator<Item = i64>> {
        let slots: Box<dyn Iterator<Item = i64>> = match *self {
            Self::Once(at) => Box::new([at].into_iter()),
            Self::Hook(_) | Self::Mail { .. } => Box::new([].into_iter()),
            Self::Every { seconds, first } => {
                let start = in_zone(first, zone).naive_local();
                Box::new((((time - first) / seconds - 1).max(0)..).map_while(move |nth| {
                    match seconds % DAY {
                        0 if nth > 0 => instant_of(
                            start.checked_add_signed(TimeDelta::seconds(nth * seconds))?,
                            zone,
                        ),
                        _ => Some(first + nth * seconds),
                    }
                }))
            }
            Self::Cron { ref expression, from } => {
                let cron = parse_cron(expression).ok();
                let next = move |slot: &i64| {
                    let next = cron.as_ref()?.find_next_occurrence(&in_zone(*slot, zone), false);
                    Some(next.ok()?.timestamp())
                };
                let mut slot = time.max(from - 1);
                Box::new(std::iter::from_fn(move || next(&slot).inspect(|next| slot = *next)))
            }
        };
        Box::new(slots.filter(move |slot| *slot > time))
    }

    pub fn describe(&self, name: &str, zone: Zone) -> String {
        match self {
            Self::Once(at) => format!("once, on {} ({})", local_time(*at, zone), zone.0),
            Self::Every { seconds, first } => {
                let every = humantime::format_duration(Duration::from_secs(seconds.unsigned_abs()));
                let at = in_zone(*first, zone).format("%H:%M");
                match (seconds / DAY, seconds % DAY) {
                    (1, 0) => format!("every day at {at} ({})", zone.0),
                    (days, 0) => format!("every {days} days at {at} ({})", zone.0),
                    _ => format!("every {every}"),
                }
            }
            Self::Cron { expression, .. } => format!("{} ({})", in_words(expression), zone.0),
            Self::Hook(_) => format!("at each POST to /hooks/{name}"),
            Self::Mail { from, to } => {
                let parts =
                    [("from", from), ("to", to)].into_iter().filter(|(_, value)| !value.is_empty());
                parts.fold("at each new mail".into(), |words, (word, value)| {
                    format!("{words} {word} {value}")
                })
            }
        }
    }
}

fn in_words(expression: &str) -> String {
    if let [minute, hour, "*", "*", days] = expression.split(' ').collect::<Vec<_>>()[..]
        && let (Ok(minute), Ok(hour)) = (minute.parse::<u8>(), hour.parse::<u8>())
        && let Some((_, days)) =
            [("*", "day"), ("1-5", "weekday")].iter().find(|(known, _)| *known == days)
    {
        return format!("every {days} at {hour:02}:{minute:02}");
    }
    let words = parse_cron(expression).map(|cron| cron.describe()).unwrap_or_default();
    format!(
        "{}, by the cron line {expression}",
        words.trim_end_matches('.').replacen("At", "at", 1).replacen("Every", "every", 1)
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slots(timing: Timing, zone: &str, from: &str, count: usize) -> Vec<String> {
        let zone = Zone::try_from(zone.to_owned()).unwrap();
        let from = DateTime::parse_from_rfc3339(from).unwrap().timestamp();
        let slots =
            successors(timing.next_after(from, zone), |slot| timing.next_after(*slot, zone));
        slots
            .take(count)
            .map(|slot| in_zone(slot, zone).format("%a %d %H:%M %z").to_string())
            .collect()
    }

    fn cron(expression: &str, zone: &str, from: &str, count: usize) -> Vec<String> {
        slots(Timing::Cron { expression: expression.into(), from: 0 }, zone, from, count)
    }

    #[test]
    fn a_nightly_task_runs_once_a_day_through_both_clock_changes() {
        let (spring, autumn) = ("2027-03-13T12:00:00Z", "2027-11-06T12:00:00Z");
        for (expression, from, expected) in [
            ("30 1 * * *", spring, ["Sun 14 01:30 -0500", "Mon 15 01:30 -0400"]),
            ("30 2 * * *", spring, ["Sun 14 03:00 -0400", "Mon 15 02:30 -0400"]),
            ("30 1 * * *", autumn, ["Sun 07 01:30 -0400", "Mon 08 01:30 -0500"]),
            ("30 2 * * *", autumn, ["Sun 07 02:30 -0500", "Mon 08 02:30 -0500"]),
            // Within the hour that comes twice.
            ("30 1 * * *", "2027-11-07T06:10:00Z", ["Mon 08 01:30 -0500", "Tue 09 01:30 -0500"]),
        ] {
            assert_eq!(
                cron(expression, "America/New_York", from, 2),
                expected,
                "{expression} {from}"
            );
        }
    }

    #[test]
    fn weekdays_are_numbered_as_in_unix() {
        let days = |expression, count| {
            let slots = cron(expression, "UTC", "2027-01-02T00:00:00Z", count);
            slots.iter().map(|slot| &slot[..3]).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(days("0 9 * * 1-5", 6), "Mon Tue Wed Thu Fri Mon");
        assert_eq!([days("0 9 * * 0", 2), days("0 9 * * 7", 2)], ["Sun Sun"; 2]);
        assert_eq!(days("0 9 5 * 1", 3), "Mon Tue Mon");
    }

    #[test]
    fn whole_days_keep_their_local_time() {
        let first = DateTime::parse_from_rfc3339("2027-03-21T09:00:00Z").unwrap().timestamp();
        assert_eq!(
            slots(
                Timing::Every { seconds: 7 * DAY, first },
                "Europe/London",
                "2027-01-01T00:00:00Z",
                2
            ),
            ["Sun 21 09:00 +0000", "Sun 28 09:00 +0100"]
        );
    }
}
