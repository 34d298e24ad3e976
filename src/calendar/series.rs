//! Editing an event that repeats: its exceptions, and all of it at once.

use anyhow::{Context, Result, ensure};
use chrono::TimeDelta;

use super::Entry;
use super::clock::{Clocks, DAY, Moment, in_utc, parse_local};
use super::edit::{Fields, next_version, set_times};
use super::lines::{Component, Property};
use super::occurrences::Occurrence;

/// An exception keeps a text of its own, unless it is the one that the owner is shown.
pub fn apply_to_all(whole: &mut Component, entry: &Entry, fields: &Fields) -> Result<()> {
    let own = &entry.source.known.addresses;
    let usual =
        whole.children.iter().find(|event| is_master(event)).unwrap_or(entry.event()).clone();
    for (at, event) in
        whole.children.iter_mut().enumerate().filter(|(_, event)| event.name == "VEVENT")
    {
        let is_shown = at == entry.when.event;
        let unless_own = |value: &Option<String>, name| {
            value.clone().filter(|_| is_shown || event.text(name) == usual.text(name))
        };
        let is_invited = event.all("ATTENDEE").any(|one| own.contains(&one.address()));
        let fields = Fields {
            title: unless_own(&fields.title, "SUMMARY"),
            place: unless_own(&fields.place, "LOCATION"),
            notes: unless_own(&fields.notes, "DESCRIPTION"),
            answer: fields.answer.filter(|_| is_shown || is_invited),
            ..fields.clone()
        };
        fields.apply(event, own)?;
    }
    Ok(())
}

/// RFC 5545 wants a date to end whole days, and a time in UTC to end all others.
pub fn with_valid_end(rule: &str, start: Moment) -> Result<String> {
    ensure!(
        !(rule.contains("COUNT") && rule.contains("UNTIL")),
        "`repeat` has COUNT or UNTIL, not both"
    );
    let valid = |part: &str| match part.split_once('=') {
        Some(("COUNT", count)) if !count.parse::<u32>().is_ok_and(|count| count > 0) => None,
        Some(("UNTIL", until)) if start.is_date => Some(format!("UNTIL={}", until.get(..8)?)),
        Some(("UNTIL", until)) if !until.ends_with('Z') => {
            let (local, is_date) = parse_local(until)?;
            let last = local + TimeDelta::seconds(if is_date { DAY - 1 } else { 0 });
            Some(format!("UNTIL={}", in_utc(start.clock.instant(last))))
        }
        _ => Some(part.into()),
    };
    let parts = rule.split_terminator(';').map(valid).collect::<Option<Vec<_>>>();
    Ok(parts.context("the COUNT or UNTIL of `repeat` is none")?.join(";"))
}

pub fn is_master(event: &Component) -> bool {
    event.name == "VEVENT" && event.get("RECURRENCE-ID").is_none()
}

pub fn is_lasting(event: &Component) -> bool {
    event.get("RECURRENCE-ID").is_some_and(|id| id.parameter("RANGE").is_some())
}

/// A property that names one slot of the series, in the form of its start.
pub fn naming(master: &Component, name: &str, slot: i64, clocks: &Clocks) -> Result<Property> {
    let like = master.get("DTSTART").context("it has no start")?;
    let start = clocks.read(like, &like.value, None)?;
    Ok(Moment { local: start.clock.local(slot), ..start }.written_like(name, like))
}

/// The place of the event that stands for this one time alone. It is made if need be.
pub fn exception_for(
    whole: &mut Component,
    entry: &Entry,
    slot: i64,
    clocks: &Clocks,
    zone: chrono_tz::Tz,
) -> Result<usize> {
    ensure!(
        !is_lasting(entry.event()),
        "its series was split here, so change it in a calendar app"
    );
    if !is_master(entry.event()) {
        return Ok(entry.when.event);
    }
    let (mut own, like) =
        (entry.event().clone(), entry.event().get("DTSTART").context("it has no start")?);
    own.set(naming(entry.event(), "RECURRENCE-ID", slot, clocks)?);
    ["RRULE", "RDATE", "EXDATE", "EXRULE"].iter().for_each(|name| own.remove(name));
    set_times(&mut own, &entry.when, like, clocks.read(like, &like.value, None)?.clock, zone);
    whole.children.push(own);
    Ok(whole.children.len() - 1)
}

/// To another time of day. What names its slots moves with them, and an exception stays only if it had been moved.
pub fn move_series(
    whole: &mut Component,
    entry: &Entry,
    when: &Occurrence,
    clocks: &Clocks,
    zone: chrono_tz::Tz,
) -> Result<()> {
    ensure!(is_master(entry.event()), "this one is an exception; give the id of a usual one");
    let like = entry.event().get("DTSTART").context("it has no start")?;
    let first = clocks.read(like, &like.value, None)?;
    let [from, to] = [entry.when.start, when.start].map(|instant| first.clock.local(instant));
    ensure!(
        from.date() == to.date() && !when.is_all_day && !first.is_date,
        "a whole series can only move to another time of day. Otherwise delete it and create it anew"
    );
    ensure!(
        ["BYHOUR", "BYMINUTE", "BYSECOND"]
            .iter()
            .all(|part| !entry.event().text("RRULE").contains(part)),
        "its rule names its times, so move it in a calendar app"
    );
    for event in whole.children.iter_mut().filter(|event| event.name == "VEVENT") {
        let [slot, start] = ["RECURRENCE-ID", "DTSTART"]
            .map(|name| clocks.first(event, name, Some(first.clock)).ok().flatten());
        if let Some((slot, _)) =
            slot.zip(start).filter(|(slot, start)| slot.instant() == start.instant())
        {
            let start = first.clock.instant(first.clock.local(slot.instant()) + (to - from));
            set_times(
                event,
                &Occurrence { start, end: start + when.end - when.start, ..when.clone() },
                like,
                first.clock,
                zone,
            );
            next_version(event);
        }
    }
    for property in whole
        .children
        .iter_mut()
        .filter(|event| event.name == "VEVENT")
        .flat_map(|event| &mut event.properties)
    {
        if ["EXDATE", "RDATE", "RECURRENCE-ID"].contains(&property.name.as_str()) {
            let moved = property.value.split(',').map(|date| {
                let named = clocks.read(property, date, Some(first.clock))?;
                let local = named.local + if named.is_date { TimeDelta::zero() } else { to - from };
                Ok(Moment { local, ..named }.written_like("", property).value)
            });
            property.value = moved.collect::<Result<Vec<_>>>()?.join(",");
        } else if let ("RRULE", Some((before, rest))) =
            (property.name.as_str(), property.value.split_once("UNTIL="))
        {
            // Or a later time would lose the last one.
            let (until, after) = rest.split_at(rest.find(';').unwrap_or(rest.len()));
            let last = clocks.read(&Property::default(), until, Some(first.clock))?;
            let moved = Moment {
                local: last.local + if last.is_date { TimeDelta::zero() } else { to - from },
                ..last
            };
            property.value = format!(
                "{before}UNTIL={}{after}",
                moved.written_like("", &Property::new("", until)).value
            );
        }
    }
    let start = first.clock.instant(first.local + (to - from));
    let master = &mut whole.children[entry.when.event];
    set_times(
        master,
        &Occurrence { start, end: start + when.end - when.start, ..when.clone() },
        like,
        first.clock,
        zone,
    );
    next_version(master);
    Ok(())
}
