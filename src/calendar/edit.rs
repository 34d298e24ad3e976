//! A change to a calendar: worked out and put in words first, and made only over the version that was read.

use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use chrono::{Datelike, NaiveDate, NaiveDateTime, TimeDelta};
use url::Url;

use super::clock::{Clock, Clocks, DAY, Moment, definition_of, in_utc, repeats};
use super::dav::Account;
use super::lines::{Component, Property};
use super::occurrences::Occurrence;
use super::series::{
    apply_to_all, exception_for, is_lasting, is_master, move_series, naming, with_valid_end,
};
use super::words::details;
use super::{Calendars, Entry};
use crate::net::Net;
use crate::text;

const MAX_ATTENDEES: usize = 100;
const MAX_TEXT_BYTES: usize = 32 * 1024;

/// What is to be set. All else stays as it is.
#[derive(Clone, Default, PartialEq)]
pub struct Fields {
    pub title: Option<String>,
    /// On the owner's clock. A date alone is a whole day, and as an end it is the last one.
    pub start: Option<String>,
    pub end: Option<String>,
    pub place: Option<String>,
    pub notes: Option<String>,
    pub invite: Vec<String>,
    pub is_free: Option<bool>,
    /// ACCEPTED, DECLINED or TENTATIVE.
    pub answer: Option<&'static str>,
}

pub struct Write {
    account: Arc<Account>,
    url: Url,
    /// `None` for a new event.
    etag: Option<String>,
    /// `None` deletes it.
    content: Option<String>,
    pub preview: String,
    /// The server may mail them about it.
    pub has_attendees: bool,
}

impl Write {
    pub async fn send(self, net: &Net) -> Result<()> {
        self.account.write(net, &self.url, self.etag.as_deref(), self.content).await
    }
}

fn parse_time(text: &str, zone: chrono_tz::Tz) -> Result<(i64, bool)> {
    let text = text.trim().replacen(' ', "T", 1);
    let local = ["%Y-%m-%dT%H:%M", "%Y-%m-%dT%H:%M:%S"]
        .iter()
        .find_map(|form| NaiveDateTime::parse_from_str(&text, form).ok());
    let fixed = ["%Y-%m-%dT%H:%M%#z", "%Y-%m-%dT%H:%M:%S%#z"]
        .iter()
        .find_map(|form| chrono::DateTime::parse_from_str(&text, form).ok());
    let (instant, is_date) = match (local, fixed, text.parse::<NaiveDate>()) {
        (Some(local), ..) => (Clock::Named(zone).instant(local), false),
        (_, Some(fixed), _) => (fixed.timestamp(), false),
        (.., Ok(day)) => (Clock::Named(zone).instant(day.into()), true),
        _ => bail!("expected a time such as 2027-01-05T15:00, or a date"),
    };
    ensure!(
        (1900..3000).contains(&Clock::Named(zone).local(instant).year()),
        "the year must be from 1900 to 2999"
    );
    Ok((instant, is_date))
}

impl Fields {
    /// An event that is only moved keeps its length.
    fn times(&self, old: Option<&Occurrence>, zone: chrono_tz::Tz) -> Result<Occurrence> {
        let [start, end] = [&self.start, &self.end]
            .map(|text| text.as_deref().map(|text| parse_time(text, zone)).transpose());
        let (start, is_all_day) =
            start?.or(old.map(|old| (old.start, old.is_all_day))).context("give its `start`")?;
        let days_after = |instant, days| {
            Clock::Named(zone).instant(Clock::Named(zone).local(instant) + TimeDelta::days(days))
        };
        let length = old.filter(|old| old.is_all_day == is_all_day).map(|old| old.end - old.start);
        let end = match end? {
            Some((_, is_date)) if is_date != is_all_day => {
                bail!("`start` and `end` must both be dates, or both be times")
            }
            Some((last, true)) => days_after(last, 1),
            Some((end, false)) => end,
            None if is_all_day => {
                days_after(start, length.map_or(1, |length| (length + DAY / 2) / DAY))
            }
            None => start + length.unwrap_or(3600),
        };
        ensure!(end > start || (end == start && !is_all_day), "it would end before it starts");
        Ok(Occurrence { event: 0, start, end, is_all_day, slot: None })
    }

    /// All but its times. `own` are the owner's addresses.
    pub(super) fn apply(&self, event: &mut Component, own: &[String]) -> Result<()> {
        for (name, value) in
            [("SUMMARY", &self.title), ("LOCATION", &self.place), ("DESCRIPTION", &self.notes)]
        {
            let Some(value) = value else { continue };
            ensure!(value.len() <= MAX_TEXT_BYTES, "a text can be 32 KiB long");
            event.set(Property::of_text(name, value));
        }
        // These would go on showing the old place and notes.
        self.place.iter().for_each(|_| {
            ["X-APPLE-STRUCTURED-LOCATION", "GEO"].iter().for_each(|name| event.remove(name))
        });
        self.notes.iter().for_each(|_| event.remove("X-ALT-DESC"));
        if let Some(is_free) = self.is_free {
            event.set(Property::new("TRANSP", if is_free { "TRANSPARENT" } else { "OPAQUE" }));
        }
        if let Some(answer) = self.answer {
            let mut attendees = event.properties.iter_mut().filter(|one| one.name == "ATTENDEE");
            let attendee = attendees.find(|one| own.contains(&one.address()));
            let attendee = attendee.context("the owner is not among its attendees. If they are under another address, that goes in the calendar's `address`")?;
            *attendee = attendee.clone().with("PARTSTAT", answer);
            attendee.parameters.retain(|(name, _)| name != "RSVP");
        }
        ensure!(self.invite.len() <= MAX_ATTENDEES, "an event can invite {MAX_ATTENDEES} people");
        for address in &self.invite {
            let address = address
                .trim()
                .parse::<lettre::Address>()
                .ok()
                .context("`invite` takes plain mail addresses")?
                .to_string()
                .to_lowercase();
            if event.get("ORGANIZER").is_none() {
                let own = own.first().context(
                    "to invite, the calendar needs the owner's `address` in config.yaml",
                )?;
                event.set(Property::new("ORGANIZER", format!("mailto:{own}")));
            }
            if event.all("ATTENDEE").all(|one| one.address() != address) {
                event.properties.push(
                    Property::new("ATTENDEE", format!("mailto:{address}"))
                        .with("PARTSTAT", "NEEDS-ACTION")
                        .with("RSVP", "TRUE"),
                );
            }
        }
        let now = in_utc(chrono::Utc::now().timestamp());
        event.set(Property::new("DTSTAMP", &now));
        event.set(Property::new("LAST-MODIFIED", now));
        Ok(())
    }
}

/// In the form that its start has, so that it keeps its zone.
pub fn set_times(
    event: &mut Component,
    when: &Occurrence,
    like: &Property,
    clock: Clock,
    zone: chrono_tz::Tz,
) {
    let utc = Property::new("", "Z");
    let (like, clock) = match (when.is_all_day, like.value.trim().len() == 8) {
        (true, _) => (like, Clock::Named(zone)),
        (false, true) => (&utc, Clock::Fixed(0)),
        (false, false) => (like, clock),
    };
    for (name, instant) in [("DTSTART", when.start), ("DTEND", when.end)] {
        event.set(
            Moment { local: clock.local(instant), clock, is_date: when.is_all_day }
                .written_like(name, like),
        );
    }
    event.remove("DURATION");
}

pub fn next_version(event: &mut Component) {
    event.set(Property::new(
        "SEQUENCE",
        (event.text("SEQUENCE").parse::<u32>().unwrap_or(0).saturating_add(1)).to_string(),
    ));
}

impl Calendars {
    /// `calendar` is an account's name, a calendar's, or both with a slash.
    pub async fn create(
        &self,
        net: &Net,
        calendar: Option<&str>,
        fields: &Fields,
        rule: Option<&str>,
    ) -> Result<Write> {
        let mut failure = String::new();
        let (mut places, wanted) = (Vec::new(), calendar.map(str::to_lowercase));
        for account in self.accounts.iter().filter(|account| account.config.url.is_some()) {
            let is_other = wanted
                .as_ref()
                .and_then(|wanted| wanted.split_once('/'))
                .is_some_and(|(name, _)| name != account.name.to_lowercase());
            if !is_other {
                let known = match account.known(net).await.with_context(|| account.name.clone()) {
                    Err(why) if wanted.is_some() => {
                        failure = format!(". {why:#}");
                        continue;
                    }
                    known => known?,
                };
                places.extend(known.collections.iter().map(|own| {
                    (
                        format!("{}/{}", account.name, own.name),
                        own.url.clone(),
                        account,
                        known.clone(),
                    )
                }));
            }
        }
        let names: Vec<_> = places.iter().map(|(label, ..)| label.clone()).collect();
        places.retain(|(label, ..)| {
            wanted.as_ref().is_none_or(|wanted| {
                label.to_lowercase() == *wanted
                    || label.to_lowercase().split('/').any(|part| part == wanted)
            })
        });
        let [(label, url, account, known)] = &places[..] else {
            bail!("give `calendar`, as one of: {}{failure}", text::list(&names, 30, ", "))
        };

        let (when, id, clock) =
            (fields.times(None, self.zone)?, text::random_id(16), Clock::Named(self.zone));
        let (mut whole, mut event) = (Component::named("VCALENDAR"), Component::named("VEVENT"));
        whole.properties =
            vec![Property::new("VERSION", "2.0"), Property::new("PRODID", "-//Steward//EN")];
        event.set(Property::new("UID", &id));
        let mut like = Property::new("", "Z");
        if let Some(rule) = rule.map(|rule| rule.trim().to_uppercase().replace("RRULE:", "")) {
            ensure!(
                rule.bytes().all(|c| c.is_ascii_alphanumeric() || b"=;,+-".contains(&c)),
                "`repeat` is a rule such as FREQ=WEEKLY;BYDAY=MO"
            );
            let start = Moment { local: clock.local(when.start), clock, is_date: when.is_all_day };
            ensure!(
                repeats(&rule, start, start.local, 1)?.contains(&start.local),
                "`start` must be the first time that the rule gives"
            );
            event.set(Property::new("RRULE", with_valid_end(&rule, start)?));
            whole
                .children
                .extend(definition_of(self.zone, when.start).filter(|_| !when.is_all_day));
            like = Property::new("", "").with("TZID", self.zone.name());
        }
        set_times(&mut event, &when, &like, clock, self.zone);
        if when.is_all_day {
            event.set(Property::new("TRANSP", "TRANSPARENT"));
        }
        fields.apply(&mut event, &known.addresses)?;
        let preview = format!("In {label}\n{}", details(&event, &when, self.zone).join("\n"));
        whole.children.push(event);
        let url = format!("{}/{id}.ics", url.as_str().trim_end_matches('/')).parse()?;
        Ok(Write {
            account: Arc::clone(account),
            url,
            etag: None,
            content: Some(whole.written()),
            preview,
            has_attendees: !fields.invite.is_empty(),
        })
    }

    pub fn change(&self, entry: &Entry, fields: &Fields, is_for_series: bool) -> Result<Write> {
        let (mut whole, own) = (entry.source.calendar.clone(), &entry.source.known.addresses);
        let (clocks, when) =
            (Clocks::of(&whole, self.zone), fields.times(Some(&entry.when), self.zone)?);
        let has_moved = (when.start, when.end, when.is_all_day)
            != (entry.when.start, entry.when.end, entry.when.is_all_day);
        let is_guest = entry.organiser().is_some_and(|organiser| !own.contains(&organiser));
        ensure!(
            !is_guest
                || (!has_moved
                    && fields.invite.is_empty()
                    && [&fields.title, &fields.place, &fields.notes] == [&None; 3]),
            "only its organiser can do that; a guest can answer it, or mark it as free or busy"
        );
        let like = entry.event().get("DTSTART").context("it has no start")?;
        let clock = clocks.read(like, &like.value, None)?.clock;
        let edited = match entry.when.slot {
            Some(_) if is_for_series => {
                has_moved
                    .then(|| move_series(&mut whole, entry, &when, &clocks, self.zone))
                    .transpose()?;
                apply_to_all(&mut whole, entry, fields)?;
                entry.when.event
            }
            slot => {
                let at = slot.map_or(Ok(entry.when.event), |slot| {
                    exception_for(&mut whole, entry, slot, &clocks, self.zone)
                })?;
                if has_moved {
                    set_times(&mut whole.children[at], &when, like, clock, self.zone);
                    next_version(&mut whole.children[at]);
                }
                fields.apply(&mut whole.children[at], own).map(|()| at)?
            }
        };
        let (before, after) = (
            details(entry.event(), &entry.when, self.zone),
            details(&whole.children[edited], &when, self.zone),
        );
        let is_changed = |line: &&String, other: &[String]| {
            !other.contains(line) && !line.starts_with("Repeats")
        };
        let was: String = before
            .iter()
            .filter(|line| is_changed(line, &after))
            .map(|line| format!("\n{line}"))
            .collect();
        ensure!(
            entry.event().text("TRANSP") != whole.children[edited].text("TRANSP")
                || !was.is_empty()
                || after.iter().any(|line| is_changed(&line, &before))
                || is_for_series,
            "it is just so already"
        );
        let preview = format!(
            "{}{}{}",
            after.join("\n"),
            if was.is_empty() { "" } else { "\n\nUntil now:" },
            was
        );
        entry.write(Some(whole), is_for_series, preview)
    }

    pub fn delete(&self, entry: &Entry, is_for_series: bool) -> Result<Write> {
        let (mut whole, preview) = (
            entry.source.calendar.clone(),
            details(entry.event(), &entry.when, self.zone).join("\n"),
        );
        let Some(slot) = entry.when.slot.filter(|_| !is_for_series) else {
            return entry.write(None, is_for_series, preview);
        };
        let clocks = Clocks::of(&whole, self.zone);
        if !is_master(entry.event()) {
            ensure!(
                !is_lasting(entry.event()),
                "later ones follow this one, so delete it in a calendar app"
            );
            whole.children.remove(entry.when.event);
        }
        if let Some(master) = whole.children.iter_mut().find(|event| is_master(event)) {
            let date = naming(master, "EXDATE", slot, &clocks)?;
            master.properties.push(date);
            entry
                .organiser()
                .is_none_or(|organiser| entry.source.known.addresses.contains(&organiser))
                .then(|| next_version(master));
        }
        entry.write(
            Some(whole).filter(|whole| whole.children.iter().any(|event| event.name == "VEVENT")),
            false,
            preview,
        )
    }
}

impl Entry {
    fn write(
        &self,
        content: Option<Component>,
        is_for_series: bool,
        preview: String,
    ) -> Result<Write> {
        let source = &self.source;
        ensure!(source.account.config.url.is_some(), "it is in a feed, which can only be read");
        let mut events = source.calendar.children.iter().filter(|event| event.name == "VEVENT");
        ensure!(
            events.all(|event| event.text("UID") == self.event().text("UID")),
            "the server keeps other events in the same file"
        );
        let mut organisers =
            source.calendar.children.iter().filter_map(|event| event.get("ORGANIZER"));
        ensure!(
            !is_for_series || organisers.all(|own| Some(own.address()) == self.organiser()),
            "its times have different organisers"
        );
        let scope = match (self.when.slot, is_for_series) {
            (None, _) => "",
            (_, true) => ", for the whole series",
            (_, false) => ", for this one time of a series",
        };
        let has_attendees = content
            .iter()
            .flat_map(|whole| &whole.children)
            .chain([self.event()])
            .any(|event| event.get("ATTENDEE").is_some());
        Ok(Write {
            account: source.account.clone(),
            url: source.url.clone(),
            etag: Some(source.etag.clone()),
            has_attendees,
            content: content.map(|whole| whole.written()),
            preview: format!("In {}{scope}\n{preview}", source.label),
        })
    }
}
