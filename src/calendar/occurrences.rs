//! When a calendar's events take place, with their repeats and exceptions.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use chrono::TimeDelta;

use super::clock::{Clocks, DAY, MAX_REPEATS, Moment, parse_duration, repeats};
use super::lines::Component;

/// So that one series cannot crowd all others out of a listing.
const MAX_IN_SPAN: usize = 1000;

#[derive(Clone, Debug)]
pub struct Occurrence {
    /// The place of its event among the calendar's children.
    pub event: usize,
    pub start: i64,
    pub end: i64,
    pub is_all_day: bool,
    /// In a series: when the rule would have it start, which is what names it.
    pub slot: Option<i64>,
}

struct Timed<'a> {
    index: usize,
    event: &'a Component,
    start: Moment<'a>,
    /// Days on its clock, and then seconds.
    length: (i64, i64),
    replaces: Option<Moment<'a>>,
}

impl<'a> Timed<'a> {
    fn read(index: usize, event: &'a Component, clocks: &'a Clocks) -> Result<Self> {
        let start = clocks
            .first(event, "DTSTART", None)?
            .or(clocks.first(event, "RECURRENCE-ID", None)?)
            .context("it has no start")?;
        let length = match (clocks.first(event, "DTEND", Some(start.clock))?, event.get("DURATION"))
        {
            (Some(end), _) if start.is_date && end.is_date => {
                ((end.local - start.local).num_days(), 0)
            }
            (Some(end), _) => (0, end.instant() - start.instant()),
            (None, Some(length)) => {
                parse_duration(&length.value).context("its DURATION is none")?
            }
            (None, None) => (0, 0),
        };
        let length = if start.is_date && length == (0, 0) { (1, 0) } else { length };
        Ok(Self {
            index,
            event,
            start,
            length,
            replaces: clocks.first(event, "RECURRENCE-ID", Some(start.clock))?,
        })
    }

    fn version(&self) -> i64 {
        self.event.text("SEQUENCE").parse().unwrap_or(0)
    }

    fn at(&self, start: Moment, slot: Option<i64>) -> Occurrence {
        let (days, seconds) = self.length;
        let (first, last) =
            (start.instant(), start.clock.instant(start.local + TimeDelta::days(days)) + seconds);
        Occurrence {
            event: self.index,
            start: first.min(last),
            end: first.max(last),
            is_all_day: start.is_date && seconds == 0,
            slot,
        }
    }

    /// The slot of this series that a moment names, though it be a date for a time or the reverse.
    fn slot_named(&self, named: Moment) -> i64 {
        match named.is_date != self.start.is_date {
            true => self.start.clock.instant(named.local.date().and_time(self.start.local.time())),
            false => named.instant(),
        }
    }

    /// By slot, each with its own end if it has one.
    fn slots(
        &self,
        clocks: &'a Clocks,
        until: i64,
    ) -> Result<BTreeMap<i64, (Moment<'a>, Option<i64>)>> {
        let (start, beside) = (self.start, Some(self.start.clock));
        let mut slots = BTreeMap::from([(start.instant(), (start, None))]);
        for rule in self.event.all("RRULE").filter(|rule| !rule.value.trim().is_empty()).take(2) {
            let times = repeats(&rule.value, start, start.clock.local(until), MAX_REPEATS)?;
            ensure!(times.len() < MAX_REPEATS, "it repeats more than {MAX_REPEATS} times");
            let moments = times.into_iter().map(|local| Moment { local, ..start });
            slots.extend(moments.map(|moment| (moment.instant(), (moment, None))));
        }
        let listed = |name| {
            self.event
                .all(name)
                .flat_map(|dates| dates.value.split(',').map(move |date| (dates, date)))
                .filter(|(_, date)| !date.trim().is_empty())
        };
        for (dates, date) in listed("RDATE") {
            let (first, last) = date.split_once('/').unwrap_or((date, ""));
            let first = clocks.read(dates, first, beside)?;
            let first = if first.is_date {
                Moment { local: first.local.date().and_time(start.local.time()), ..start }
            } else {
                first
            };
            let end = match parse_duration(last) {
                _ if last.is_empty() => None,
                Some((days, seconds)) => Some(first.instant() + days * DAY + seconds),
                None => Some(clocks.read(dates, last, beside)?.instant()),
            };
            slots.insert(first.instant(), (first, end));
        }
        for (dates, date) in listed("EXDATE") {
            slots.remove(&self.slot_named(clocks.read(dates, date, beside)?));
        }
        Ok(slots)
    }
}

/// The events that share a UID.
fn of_series(mut events: Vec<Timed>, clocks: &Clocks, until: i64) -> Result<Vec<Occurrence>> {
    events.sort_by_key(Timed::version);
    let master = events.iter().rfind(|event| event.replaces.is_none());
    let slot_of = |event: &Timed| {
        event
            .replaces
            .map(|named| master.map_or(named.instant(), |master| master.slot_named(named)))
    };
    let exceptions: BTreeMap<_, _> =
        events.iter().filter_map(|event| Some((slot_of(event)?, event))).collect();
    let mut found: Vec<_> =
        exceptions.iter().map(|(slot, own)| own.at(own.start, Some(*slot))).collect();
    let Some(master) = master else { return Ok(found) };

    let is_lasting =
        |own: &Timed| own.event.get("RECURRENCE-ID").and_then(|id| id.parameter("RANGE")).is_some();
    let lasting: BTreeMap<_, _> = exceptions.iter().filter(|(_, own)| is_lasting(own)).collect();
    let earliest =
        lasting.iter().map(|(slot, own)| **slot - own.start.instant()).max().unwrap_or(0).max(0);
    let slots = master.slots(clocks, until + earliest + DAY)?;
    let is_series = ["RRULE", "RDATE"].iter().any(|name| master.event.get(name).is_some())
        || !exceptions.is_empty();
    // An exception goes when its slot is taken out.
    let is_taken_out = |slot: i64| {
        let mut dates = master.event.all("EXDATE").flat_map(|dates| {
            dates
                .value
                .split(',')
                .map(move |date| clocks.read(dates, date, Some(master.start.clock)))
        });
        dates.any(|date| date.is_ok_and(|date| master.slot_named(date) == slot))
    };
    found
        .retain(|own| own.slot.is_none_or(|slot| slots.contains_key(&slot) || !is_taken_out(slot)));
    for (slot, (start, end)) in slots.into_iter().filter(|(slot, _)| !exceptions.contains_key(slot))
    {
        let own = match lasting.range::<&i64, _>(..&slot).next_back() {
            Some((from, own)) => {
                let moved =
                    own.start.clock.local(slot) + (own.start.local - own.start.clock.local(**from));
                own.at(Moment { local: moved, ..own.start }, Some(slot))
            }
            None => master.at(start, is_series.then_some(slot)),
        };
        found.push(Occurrence { end: end.unwrap_or(own.end).max(own.start), ..own });
    }
    Ok(found)
}

/// Those that touch the span, cancelled ones aside; and why any event is left out.
pub fn within(
    calendar: &Component,
    clocks: &Clocks,
    span: &Range<i64>,
) -> (Vec<Occurrence>, Vec<String>) {
    let mut series = BTreeMap::<_, Vec<_>>::new();
    for (index, event) in
        calendar.children.iter().enumerate().filter(|(_, event)| event.name == "VEVENT")
    {
        let id = event.text("UID");
        series.entry((id.is_empty().then_some(index), id)).or_default().push((index, event));
    }
    let (mut found, mut faults) = (Vec::new(), Vec::new());
    for events in series.into_values() {
        let mut leave_out = |event: &Component, why: anyhow::Error| {
            faults.push(format!(
                "{:?} is left out: {why:#}",
                crate::text::shorten(&event.text("SUMMARY"), 80)
            ));
        };
        let read = |&(index, event)| {
            Timed::read(index, event, clocks).map_err(|why| leave_out(event, why)).ok()
        };
        let touches = |own: &Occurrence| {
            own.start < span.end
                && (own.end > span.start || own.start >= span.start)
                && !calendar.children[own.event].is("STATUS", "CANCELLED")
        };
        let shown = of_series(events.iter().filter_map(read).collect(), clocks, span.end).and_then(
            |mut all| {
                all.retain(touches);
                ensure!(
                    all.len() <= MAX_IN_SPAN,
                    "it takes place over {MAX_IN_SPAN} times in these days"
                );
                Ok(all)
            },
        );
        found.extend(shown.map_err(|why| leave_out(events[0].1, why)).unwrap_or_default());
    }
    (found, faults)
}
