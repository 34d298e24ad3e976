//! Events and free time in words, on the owner's clock.

use std::ops::Range;

use chrono::{NaiveDate, NaiveTime};
use chrono_tz::Tz;

use super::Entry;
use super::clock::Clock;
use super::lines::{Component, Property};
use super::occurrences::Occurrence;
use crate::text;

const DAY_FORMAT: &str = "%a %Y-%m-%d";

pub(super) fn span(Occurrence { start, end, is_all_day, .. }: &Occurrence, zone: Tz) -> String {
    let [first, last] =
        [*start, end - i64::from(*is_all_day)].map(|instant| Clock::Named(zone).local(instant));
    let [first_day, last_day] = [first, last].map(|time| time.format(DAY_FORMAT));
    let [first_time, last_time] = [first, last].map(|time| time.format("%H:%M"));
    match (is_all_day, first.date() == last.date()) {
        (true, true) => format!("{first_day} all day"),
        (true, false) => format!("{first_day} through {last_day}, all day"),
        (false, true) => format!("{first_day} {first_time}–{last_time}"),
        (false, false) => format!("{first_day} {first_time} – {last_day} {last_time}"),
    }
}

fn answer_of(attendee: &Property) -> String {
    attendee
        .parameter("PARTSTAT")
        .unwrap_or("needs-action")
        .to_lowercase()
        .replace("needs-action", "not answered")
}

/// All that Steward knows of an event, a line each.
pub(super) fn details(event: &Component, when: &Occurrence, zone: Tz) -> Vec<String> {
    let people = event.all("ATTENDEE").map(|own| format!("{} ({})", own.address(), answer_of(own)));
    let fields = [
        ("Title", event.text("SUMMARY")),
        ("When", format!("{} ({zone})", span(when, zone))),
        ("Repeats", event.text("RRULE")),
        ("Place", event.text("LOCATION")),
        ("Shown as", if is_busy(event, when) { "busy" } else { "free" }.into()),
        ("Organiser", event.get("ORGANIZER").map(Property::address).unwrap_or_default()),
        ("Attendees", people.collect::<Vec<_>>().join(", ")),
        ("Notes", event.text("DESCRIPTION")),
    ];
    fields
        .into_iter()
        .filter(|(_, value)| !value.is_empty())
        .map(|(name, value)| format!("{name}: {}", value.replace('\n', "\n  ")))
        .collect()
}

/// A birthday or a holiday takes no time unless it says so.
fn is_busy(event: &Component, when: &Occurrence) -> bool {
    if when.is_all_day { event.is("TRANSP", "OPAQUE") } else { !event.is("TRANSP", "TRANSPARENT") }
}

impl Entry {
    fn own_answer(&self) -> Option<String> {
        self.event()
            .all("ATTENDEE")
            .find(|own| self.source.known.addresses.contains(&own.address()))
            .map(answer_of)
    }

    fn takes_time(&self) -> bool {
        is_busy(self.event(), &self.when)
            && self.own_answer().is_none_or(|answer| answer != "declined")
    }

    pub fn organiser(&self) -> Option<String> {
        self.event().get("ORGANIZER").map(Property::address)
    }

    pub fn in_full(&self, zone: Tz) -> String {
        format!(
            "In {}, id {}\n{}",
            self.source.label,
            self.id(zone),
            details(self.event(), &self.when, zone).join("\n")
        )
    }

    /// All but its time.
    pub fn searchable(&self, zone: Tz) -> String {
        let mut lines = details(self.event(), &self.when, zone);
        lines.retain(|line| !line.starts_with("When:"));
        lines.join("\n")
    }

    pub fn title(&self) -> String {
        let title = text::one_line(&self.event().text("SUMMARY"));
        if title.is_empty() { "(no title)".into() } else { text::shorten(&title, 200).into() }
    }

    pub fn line(&self, zone: Tz) -> String {
        let (event, place) = (self.event(), text::one_line(&self.event().text("LOCATION")));
        let remarks = [
            Some(self.source.label.clone()),
            (!place.is_empty()).then(|| format!("at {}", text::shorten(&place, 120))),
            self.organiser()
                .filter(|own| !self.source.known.addresses.contains(own))
                .map(|own| format!("from {}", text::shorten(&own, 100))),
            self.own_answer(),
            event.is("STATUS", "TENTATIVE").then(|| "tentative".into()),
            (!self.when.is_all_day && !is_busy(event, &self.when)).then(|| "free".into()),
            self.when.slot.map(|_| "repeats".into()),
        ];
        format!(
            "{} {} [{}; id {}]",
            span(&self.when, zone),
            self.title(),
            remarks.into_iter().flatten().collect::<Vec<_>>().join("; "),
            self.id(zone)
        )
    }
}

/// The gaps of at least `seconds` within each day's hours, from now on. `entries` are in order of time.
pub fn free_times(
    entries: &[Entry],
    days: impl Iterator<Item = NaiveDate>,
    hours: Range<NaiveTime>,
    seconds: i64,
    zone: Tz,
) -> Vec<String> {
    let (mut gaps, now) = (Vec::new(), chrono::Utc::now().timestamp());
    let busy: Vec<_> = entries
        .iter()
        .filter(|entry| entry.takes_time())
        .map(|entry| entry.when.start..entry.when.end)
        .filter(|busy| !busy.is_empty())
        .collect();
    for day in days {
        let last_day = if hours.end <= hours.start { day + chrono::Days::new(1) } else { day };
        let [from, until] = [day.and_time(hours.start), last_day.and_time(hours.end)]
            .map(|local| Clock::Named(zone).instant(local));
        let mut start = from.max(now + 59 - (now + 59) % 60);
        for taken in busy
            .iter()
            .filter(|busy| busy.start < until)
            .cloned()
            .chain(std::iter::once(until..until))
        {
            if taken.start - start >= seconds {
                gaps.push(span(
                    &Occurrence {
                        event: 0,
                        start,
                        end: taken.start,
                        is_all_day: false,
                        slot: None,
                    },
                    zone,
                ));
            }
            start = start.max(taken.end);
        }
    }
    gaps
}
