//! An event's times: their zones, and the rules by which they repeat.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use calcard::common::timezone::Tz as Named;
use calcard::icalendar::ICalendar;
use chrono::{DateTime, Datelike, NaiveDate, NaiveDateTime, Offset, TimeDelta, TimeZone};

use super::lines::{Component, Property};

pub const DAY: i64 = 24 * 60 * 60;
const FORMAT: &str = "%Y%m%dT%H%M%S";
pub const MAX_REPEATS: usize = 100_000;
const MAX_TIMES_A_DAY: usize = 48;
/// Of all the zones that one calendar defines.
const MAX_CHANGES: usize = 20_000;
const RULE_PARTS: &str = "FREQ INTERVAL WKST BYSECOND BYMINUTE BYHOUR BYDAY BYMONTHDAY BYYEARDAY BYWEEKNO BYMONTH BYSETPOS";

/// How a wall clock relates to UTC.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clock<'a> {
    Named(chrono_tz::Tz),
    /// Seconds east of UTC.
    Fixed(i64),
    /// The instant of each change and the offset after it, from the calendar's own VTIMEZONE.
    Own(&'a [(i64, i64)]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Moment<'a> {
    pub local: NaiveDateTime,
    pub clock: Clock<'a>,
    pub is_date: bool,
}

/// Those of one calendar.
pub struct Clocks {
    own: HashMap<String, Vec<(i64, i64)>>,
    /// For dates, and for times that name no zone.
    owners: chrono_tz::Tz,
    /// `X-WR-TIMEZONE`.
    calendars: Option<chrono_tz::Tz>,
}

impl Clock<'_> {
    fn offset_at(self, instant: i64) -> i64 {
        match self {
            Self::Named(zone) => {
                zone.offset_from_utc_datetime(&naive(instant)).fix().local_minus_utc().into()
            }
            Self::Fixed(offset) => offset,
            Self::Own(changes) => {
                changes[changes.partition_point(|(at, _)| *at <= instant).saturating_sub(1)].1
            }
        }
    }

    pub fn local(self, instant: i64) -> NaiveDateTime {
        naive(instant + self.offset_at(instant))
    }

    /// As RFC 5545 has it: a time that is shown twice is the first, and one that is skipped has the offset from before.
    pub fn instant(self, local: NaiveDateTime) -> i64 {
        let shown = local.and_utc().timestamp();
        let offsets = [shown - DAY, shown + DAY].map(|near| self.offset_at(near));
        shown
            - offsets
                .into_iter()
                .find(|offset| self.offset_at(shown - offset) == *offset)
                .unwrap_or(offsets[0])
    }
}

fn naive(seconds: i64) -> NaiveDateTime {
    DateTime::from_timestamp(seconds, 0).unwrap_or_default().naive_utc()
}

pub fn parse_local(text: &str) -> Option<(NaiveDateTime, bool)> {
    let text = text.trim().trim_end_matches(['Z', 'z']);
    let found = match text.len() {
        8 => (NaiveDate::parse_from_str(text, "%Y%m%d").ok()?.into(), true),
        _ => (NaiveDateTime::parse_from_str(text, FORMAT).ok()?, false),
    };
    Some(found).filter(|(local, _)| (1..=9999).contains(&local.year()))
}

pub fn in_utc(instant: i64) -> String {
    format!("{}Z", naive(instant).format(FORMAT))
}

impl Moment<'_> {
    pub fn instant(self) -> i64 {
        self.clock.instant(self.local)
    }

    /// In the form of `like`, whose zone it must have.
    pub fn written_like(self, name: &str, like: &Property) -> Property {
        match like.parameter("TZID") {
            _ if self.is_date => {
                Property::new(name, self.local.format("%Y%m%d").to_string()).with("VALUE", "DATE")
            }
            _ if like.value.trim().ends_with('Z') => Property::new(name, in_utc(self.instant())),
            Some(zone) => {
                Property::new(name, self.local.format(FORMAT).to_string()).with("TZID", zone)
            }
            None => Property::new(name, self.local.format(FORMAT).to_string()),
        }
    }
}

impl Clocks {
    pub fn of(calendar: &Component, owners: chrono_tz::Tz) -> Self {
        let zones = calendar.children.iter().filter(|zone| {
            zone.name == "VTIMEZONE" && zone.text("TZID").parse::<chrono_tz::Tz>().is_err()
        });
        let mut room = MAX_CHANGES;
        let own = zones
            .take(50)
            .map(|zone| (zone.text("TZID"), changes_of(zone, &mut room)))
            .filter(|(_, changes)| !changes.is_empty());
        Self { own: own.collect(), owners, calendars: calendar.text("X-WR-TIMEZONE").parse().ok() }
    }

    fn named(&self, name: &str) -> Result<Clock<'_>> {
        Ok(match (name.parse(), self.own.get(name), name.parse()) {
            (Ok(zone), ..) => Clock::Named(zone),
            (_, Some(changes), _) => Clock::Own(changes),
            (.., Ok(Named::Tz(zone))) => Clock::Named(zone),
            (.., Ok(Named::Fixed(offset))) => Clock::Fixed(offset.local_minus_utc().into()),
            _ => bail!("its time zone {:?} is unknown", crate::text::shorten(name, 60)),
        })
    }

    /// One of the property's values. With no zone of its own, it is on the clock `beside`.
    pub fn read<'a>(
        &'a self,
        property: &Property,
        value: &str,
        beside: Option<Clock<'a>>,
    ) -> Result<Moment<'a>> {
        let (local, is_date) =
            parse_local(value).with_context(|| format!("its {} is no time", property.name))?;
        let (local, clock) = match (property.parameter("TZID"), self.calendars) {
            _ if is_date => (local, Clock::Named(self.owners)),
            _ if value.trim().ends_with(['Z', 'z']) => (local, Clock::Fixed(0)),
            (Some(name), _) => (local, self.named(name)?),
            (None, zone) => (local, beside.unwrap_or(Clock::Named(zone.unwrap_or(self.owners)))),
        };
        Ok(Moment { local, clock, is_date })
    }

    pub fn first<'a>(
        &'a self,
        event: &Component,
        name: &str,
        beside: Option<Clock<'a>>,
    ) -> Result<Option<Moment<'a>>> {
        event.get(name).map(|property| self.read(property, &property.value, beside)).transpose()
    }
}

fn changes_of(zone: &Component, room: &mut usize) -> Vec<(i64, i64)> {
    let offset = |part: &Component, name| {
        let text = part.text(name);
        let digits = |range| text.get(range).and_then(|digits: &str| digits.parse::<i64>().ok());
        Some(
            (digits(1..3)? * 3600 + digits(3..5)? * 60)
                * if text.starts_with('-') { -1 } else { 1 },
        )
    };
    let of_part = |part: &Component| {
        let (before, after) = (offset(part, "TZOFFSETFROM")?, offset(part, "TZOFFSETTO")?);
        let start = Moment {
            local: parse_local(&part.text("DTSTART"))?.0,
            clock: Clock::Fixed(before),
            is_date: false,
        };
        let mut ruled = Vec::new();
        if let Some(rule) =
            part.get("RRULE").filter(|rule| rule.value.contains("YEARLY") && *room > 0)
        {
            ruled = repeats(&rule.value, start, naive(200 * 365 * DAY), 1000).unwrap_or_default();
            *room = room.saturating_sub(ruled.len().max(100));
        }
        let listed = part
            .all("RDATE")
            .flat_map(|dates| dates.value.split(','))
            .filter_map(|date| Some(parse_local(date)?.0));
        Some(
            ruled
                .into_iter()
                .chain(listed)
                .chain([start.local])
                .map(|local| (start.clock.instant(local), after))
                .collect::<Vec<_>>(),
        )
    };
    let mut changes: Vec<_> =
        zone.children.iter().take(200).filter_map(of_part).flatten().collect();
    changes.sort_unstable();
    changes
}

/// The wall-clock times that a rule gives, up to `last` and no more than `limit`. calcard counts them, and knows no zone here.
pub fn repeats(
    rule: &str,
    start: Moment,
    last: NaiveDateTime,
    limit: usize,
) -> Result<Vec<NaiveDateTime>> {
    let mut times_a_day: usize = 1;
    let (mut kept, mut last, mut count) = (Vec::new(), last, usize::MAX);
    for part in rule
        .split(';')
        .map(|part| part.replace(' ', "").to_uppercase())
        .filter(|part| !part.is_empty())
    {
        match part.split_once('=') {
            Some(("UNTIL", until)) => {
                let (local, is_date) = parse_local(until).context("its rule ends at no time")?;
                last = last.min(match until.ends_with('Z') && !start.is_date {
                    _ if is_date => local + TimeDelta::seconds(DAY - 1),
                    true => start.clock.local(local.and_utc().timestamp()),
                    false => local,
                });
            }
            // Some programs write -1 for "no end".
            Some(("COUNT", number)) => count = number.parse().unwrap_or(usize::MAX),
            Some(("FREQ", "SECONDLY" | "MINUTELY")) => bail!("it repeats by the minute or second"),
            Some((name, values)) if RULE_PARTS.split(' ').any(|known| known == name) => {
                if ["BYHOUR", "BYMINUTE", "BYSECOND"].contains(&name) {
                    times_a_day = times_a_day.saturating_mul(values.split(',').count());
                }
                kept.push(part);
            }
            _ if part.starts_with("X-") || ["RSCALE=GREGORIAN", "SKIP=OMIT"].contains(&&*part) => {}
            _ => bail!("its rule cannot be read"),
        }
    }
    ensure!(times_a_day <= MAX_TIMES_A_DAY, "it repeats more than {MAX_TIMES_A_DAY} times a day");
    if last < start.local {
        return Ok(Vec::new());
    }
    let [first, last] = [start.local, last].map(|time| time.format(FORMAT));
    let alone = format!(
        "BEGIN:VCALENDAR\r\nBEGIN:VEVENT\r\nDTSTART:{first}\r\nRRULE:{};UNTIL={last}\r\nEND:VEVENT\r\nEND:VCALENDAR\r\n",
        kept.join(";")
    );
    let parsed = ICalendar::parse(alone).ok().context("its rule cannot be read")?;
    let is_rule = |entry: &calcard::icalendar::ICalendarEntry| {
        matches!(entry.values.first(), Some(calcard::icalendar::ICalendarValue::RecurrenceRule(_)))
    };
    let expanded = parsed.expand_dates(Named::Floating, count.min(limit));
    ensure!(
        expanded.errors.is_empty()
            && parsed.components.iter().flat_map(|part| &part.entries).any(is_rule),
        "its rule cannot be read"
    );
    Ok(expanded.events.iter().map(|event| event.start.naive_local()).collect())
}

/// For an event that is to repeat by this zone's clock.
pub fn definition_of(zone: chrono_tz::Tz, from: i64) -> Option<Component> {
    let mut calendar = ICalendar::parse("BEGIN:VCALENDAR\r\nEND:VCALENDAR\r\n").ok()?;
    calendar.add_timezone(zone.name(), from - 366 * DAY, from + 10 * 366 * DAY)?;
    Component::parse(calendar.to_string().as_bytes()).ok()?.pop()?.children.pop()
}

/// Such as `P1DT2H`, as whole days and seconds. A day is not always 24 hours long.
pub fn parse_duration(text: &str) -> Option<(i64, i64)> {
    let (mut days, mut seconds, text) = (0, 0, text.trim().to_uppercase());
    for piece in text
        .split_once('P')?
        .1
        .split_inclusive(|c: char| c.is_ascii_alphabetic())
        .filter(|piece| *piece != "T")
    {
        let (number, unit) = piece.split_at_checked(piece.len() - 1)?;
        let number = i64::from(
            number.parse::<u32>().ok().filter(|number| *number < 10_000_000 || unit == "S")?,
        );
        match unit {
            "W" => days += number * 7,
            "D" => days += number,
            "H" => seconds += number * 3600,
            "M" => seconds += number * 60,
            "S" => seconds += number,
            _ => return None,
        }
    }
    let sign = if text.starts_with('-') { -1 } else { 1 };
    (days < 1_000_000 && seconds < 1_000_000 * DAY).then_some((sign * days, sign * seconds))
}
