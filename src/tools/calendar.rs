//! `check_calendar`, `create_event`, `change_event`, `delete_event` and `find_contact`.

use anyhow::{Context as _, Result, bail, ensure};
use chrono::{Datelike, NaiveDate, NaiveTime};
use schemars::JsonSchema;
use serde::Deserialize;

use super::registry::register;
use super::{Context, Output, Services, Tool, unless_blank};
use crate::calendar::{Agenda, Entry, Fields, Write, free_times};
use crate::gate::{Action, ActionKind, Describe, MARK_FREE, Permit, Target, Tier};
use crate::net::Unanswered;
use crate::search::words;
use crate::store::Outcome;
use crate::text;

const READ: ActionKind = ActionKind { name: "calendar.read", tier: Tier::ReadOnly };
const CREATE: ActionKind = ActionKind { name: "calendar.create", tier: Tier::ExternallyVisible };
const CHANGE: ActionKind = ActionKind { name: "calendar.change", tier: Tier::ExternallyVisible };
const ANSWER: ActionKind = ActionKind { name: "calendar.answer", tier: Tier::ExternallyVisible };
pub const FREE: ActionKind = ActionKind { name: MARK_FREE, tier: Tier::ExternallyVisible };
const DELETE: ActionKind = ActionKind { name: "calendar.delete", tier: Tier::Destructive };
const SOURCE: &str = "calendar";
const MAX_DAYS: i64 = 400;
const MAX_LISTED: usize = 2000;
/// With no more than these, each is shown with its attendees and notes.
const SHOWN_IN_FULL: usize = 5;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckCalendar {
    /// The first day, as YYYY-MM-DD; today by default
    #[serde(default, deserialize_with = "unless_blank")]
    from: Option<String>,
    /// The last day; the first by default
    #[serde(default, deserialize_with = "unless_blank")]
    to: Option<String>,
    /// Only events with these words. A few such are shown with attendees and notes
    #[serde(default, deserialize_with = "unless_blank")]
    query: Option<String>,
    /// Also list free times of at least this length
    free_minutes: Option<u16>,
    /// For free times; 09:00-18:00 by default
    #[serde(default, deserialize_with = "unless_blank")]
    hours: Option<String>,
}

register!(CheckCalendar);

impl Describe for CheckCalendar {
    fn describe(&self) -> Action {
        Action::new(READ, "Look at the calendar", "")
    }
}

impl Tool for CheckCalendar {
    const NAME: &str = "check_calendar";
    const DESCRIPTION: &str = "List or search the owner's calendar events, meetings and invitations for a day or a range, or find free time.";
    const ACTIONS: &[ActionKind] = &[READ];

    fn is_offered(services: &Services) -> bool {
        services.calendars.can_read()
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let (Self { from, to, query, free_minutes, hours }, Services { calendars, net, tasks, .. }) =
            (permit.spend(), &*context.services);
        let day = |text: &String| {
            text::head(text.trim(), 10)
                .parse::<NaiveDate>()
                .ok()
                .filter(|day| (1900..3000).contains(&day.year()))
                .context("Not run: expected a day such as 2027-01-05")
        };
        let first = from.as_ref().map_or(Ok(tasks.zone.now().date_naive()), day)?;
        let last = to.as_ref().map_or(Ok(first), day)?;
        ensure!(
            (0..MAX_DAYS).contains(&(last - first).num_days()),
            "Not run: `to` must be from 0 to {} days after `from`",
            MAX_DAYS - 1
        );
        let time = |text: &str| {
            NaiveTime::parse_from_str(&text.trim().replace("24:00", "00:00"), "%H:%M").ok()
        };
        let hours = hours
            .as_deref()
            .unwrap_or("09:00-18:00")
            .split_once(['-', '–'])
            .and_then(|(start, end)| Some(time(start)?..time(end)?));
        let hours = hours
            .filter(|hours| hours.start < hours.end || hours.end == NaiveTime::MIN)
            .context("Not run: expected hours such as 09:00-18:00")?;

        let (Agenda { entries, faults }, zone) =
            (calendars.agenda(net, calendars.span_of(first, last)).await?, calendars.zone);
        let wanted = words(text::head(query.as_deref().unwrap_or_default(), 200));
        let mut matches = std::collections::HashMap::new();
        let has_words = |entry: &&Entry| {
            wanted.is_empty()
                || *matches.entry(entry.kind()).or_insert_with(|| {
                    let own = words(&entry.searchable(zone));
                    wanted.iter().all(|word| own.iter().any(|own| own.starts_with(word)))
                })
        };
        let found: Vec<_> = entries.iter().filter(has_words).collect();
        let is_in_full = query.is_some() && found.len() <= SHOWN_IN_FULL;
        let shown =
            |entry: &&Entry| if is_in_full { entry.in_full(zone) + "\n" } else { entry.line(zone) };
        let mut lines: Vec<_> = faults.iter().take(10).map(|fault| format!("[{fault}]")).collect();
        if let Some(minutes) = free_minutes.filter(|minutes| *minutes > 0) {
            let gaps = free_times(
                &entries,
                first.iter_days().take_while(|day| *day <= last),
                hours,
                i64::from(minutes) * 60,
                zone,
            );
            lines.push(format!(
                "Free: {}",
                if gaps.is_empty() { "never".into() } else { gaps.join("; ") }
            ));
        }
        lines.extend(found.iter().take(MAX_LISTED).map(shown));
        let (text, rest) = context.first_part(&lines.join("\n"));
        let notes = [
            Some(format!(
                "{} from {first} through {last}. Times are in {zone}.",
                text::count(found.len(), "event")
            )),
            (found.len() > MAX_LISTED).then(|| format!("Only the first {MAX_LISTED} are listed.")),
            (!faults.is_empty())
                .then(|| "Not all could be read, so there may be more. Tell the owner.".into()),
            rest,
        ];
        Ok(Output::note(notes.into_iter().flatten().collect::<Vec<_>>().join("\n"))
            .with_outside(SOURCE, text))
    }
}

/// Puts a change that is worked out to the gate, and makes it. An error can quote the calendar.
async fn carry_out(
    planned: Result<(ActionKind, String, Target, Write)>,
    context: &Context,
) -> Result<Output> {
    let (kind, title, target, write) = match planned {
        Ok(planned) => planned,
        Err(why) => {
            return Ok(
                Output::failure("Nothing was changed.").with_outside(SOURCE, format!("{why:#}"))
            );
        }
    };
    context.record(Outcome::Done).await?;
    let remark =
        write.has_attendees.then(|| "The calendar's server may mail the others about it.".into());
    context
        .authorize(Action { target, remark, ..Action::new(kind, title, &write.preview) })
        .await?
        .spend();
    let Err(why) = write.send(&context.services.net).await else {
        return Ok(Output::note("Done."));
    };
    let is_unknown = why.is::<Unanswered>();
    context.record(if is_unknown { Outcome::Unknown } else { Outcome::Failed }).await?;
    let note = if is_unknown {
        "It may have been done. Check before you repeat it."
    } else {
        "Nothing was changed."
    };
    Ok(Output::failure(note).with_outside(SOURCE, format!("{why:#}")))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateEvent {
    title: String,
    /// The owner's local time, as 2027-01-05T15:00; a date alone for a whole day
    start: String,
    /// An hour later by default. For whole days, the last one
    #[serde(default, deserialize_with = "unless_blank")]
    end: Option<String>,
    #[serde(default, deserialize_with = "unless_blank")]
    place: Option<String>,
    #[serde(default, deserialize_with = "unless_blank")]
    notes: Option<String>,
    /// Mail addresses
    invite: Option<Vec<String>>,
    /// An RRULE, such as FREQ=WEEKLY;BYDAY=MO
    #[serde(default, deserialize_with = "unless_blank")]
    repeat: Option<String>,
    /// If there are several
    #[serde(default, deserialize_with = "unless_blank")]
    calendar: Option<String>,
}

register!(CreateEvent);

/// Harmless in itself, as are the two below: the change goes through the gate once it is worked out.
impl Describe for CreateEvent {
    fn describe(&self) -> Action {
        Action::new(READ, "Prepare an event", "")
    }
}

impl Tool for CreateEvent {
    const NAME: &str = "create_event";
    const DESCRIPTION: &str = "Add an event, appointment or meeting to the owner's calendar.";
    const ACTIONS: &[ActionKind] = &[CREATE];

    fn is_offered(services: &Services) -> bool {
        services.calendars.can_write()
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let (Self { title, start, end, place, notes, invite, repeat, calendar }, services) =
            (permit.spend(), &context.services);
        ensure!(
            Self::is_offered(services),
            "Not run: the owner has added no calendar that can be written to"
        );
        let question = format!("Add \"{}\" to the calendar", text::shorten(&title, 100));
        let fields = Fields {
            title: Some(title),
            start: Some(start),
            end,
            place,
            notes,
            invite: invite.unwrap_or_default(),
            ..<_>::default()
        };
        let write = services
            .calendars
            .create(&services.net, calendar.as_deref(), &fields, repeat.as_deref())
            .await;
        carry_out(write.map(|write| (CREATE, question, Target::None, write)), context).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChangeEvent {
    /// From check_calendar
    id: String,
    #[serde(default, deserialize_with = "unless_blank")]
    title: Option<String>,
    /// The owner's local time, as 2027-01-05T15:00. It keeps its length
    #[serde(default, deserialize_with = "unless_blank")]
    start: Option<String>,
    #[serde(default, deserialize_with = "unless_blank")]
    end: Option<String>,
    #[serde(default, deserialize_with = "unless_blank")]
    place: Option<String>,
    #[serde(default, deserialize_with = "unless_blank")]
    notes: Option<String>,
    /// Further mail addresses
    invite: Option<Vec<String>>,
    /// To an invitation
    #[serde(default, deserialize_with = "unless_blank")]
    #[schemars(extend("enum" = ["yes", "no", "maybe"]))]
    answer: Option<String>,
    /// A task can do this alone with sends: ["MARK_FREE organiser@example.com"]
    #[serde(default, deserialize_with = "unless_blank")]
    #[schemars(extend("enum" = ["free", "busy"]))]
    show_as: Option<String>,
    /// For one that repeats: every time, and not just this one
    whole_series: Option<bool>,
}

register!(ChangeEvent);

impl Describe for ChangeEvent {
    fn describe(&self) -> Action {
        Action::new(READ, "Prepare a change to an event", "")
    }
}

impl Tool for ChangeEvent {
    const NAME: &str = "change_event";
    const DESCRIPTION: &str =
        "Move or edit a calendar event, accept or decline an invitation, or mark it as free.";
    const ACTIONS: &[ActionKind] = &[CHANGE, ANSWER, FREE];

    fn is_offered(services: &Services) -> bool {
        services.calendars.can_write()
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let Self { id, title, start, end, place, notes, invite, answer, show_as, whole_series } =
            permit.spend();
        let (answer, verb) = match answer.map(|answer| answer.to_lowercase()).as_deref() {
            None => (None, ""),
            Some("yes") => (Some("ACCEPTED"), "Accept"),
            Some("no") => (Some("DECLINED"), "Decline"),
            Some("maybe") => (Some("TENTATIVE"), "Say maybe to"),
            Some(_) => bail!("Not run: `answer` is yes, no or maybe"),
        };
        ensure!(
            show_as.as_deref().is_none_or(|shown| ["free", "busy"].contains(&shown)),
            "Not run: `show_as` is free or busy"
        );
        let fields = Fields {
            title,
            start,
            end,
            place,
            notes,
            invite: invite.unwrap_or_default(),
            answer,
            is_free: show_as.map(|shown| shown == "free"),
        };
        ensure!(fields != Fields::default(), "Not run: give what is to change");
        let Services { calendars, net, .. } = &*context.services;
        let planned = calendars.find(net, &id).await.and_then(|entry| {
            let (write, title) =
                (calendars.change(&entry, &fields, whole_series == Some(true))?, entry.title());
            // The narrower actions are for a change that does nothing else.
            Ok(if fields == (Fields { is_free: Some(true), ..<_>::default() }) {
                (
                    FREE,
                    format!("Mark \"{title}\" as free"),
                    Target::people(entry.organiser().as_deref()),
                    write,
                )
            } else if fields == (Fields { answer, ..<_>::default() }) {
                (ANSWER, format!("{verb} \"{title}\""), Target::None, write)
            } else {
                (CHANGE, format!("Change the event \"{title}\""), Target::None, write)
            })
        });
        carry_out(planned, context).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DeleteEvent {
    /// From check_calendar
    id: String,
    /// For one that repeats: every time, and not just this one
    whole_series: Option<bool>,
}

register!(DeleteEvent);

impl Describe for DeleteEvent {
    fn describe(&self) -> Action {
        Action::new(READ, "Look for an event", "")
    }
}

impl Tool for DeleteEvent {
    const NAME: &str = "delete_event";
    const DESCRIPTION: &str = "Cancel or delete a calendar event.";
    const ACTIONS: &[ActionKind] = &[DELETE];

    fn is_offered(services: &Services) -> bool {
        services.calendars.can_write()
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let (Self { id, whole_series }, Services { calendars, net, .. }) =
            (permit.spend(), &*context.services);
        let planned = calendars.find(net, &id).await.and_then(|entry| {
            let write = calendars.delete(&entry, whole_series == Some(true))?;
            Ok((DELETE, format!("Delete the event \"{}\"", entry.title()), Target::None, write))
        });
        carry_out(planned, context).await
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct FindContact {
    /// A name, an address, a number or a firm
    query: String,
}

register!(FindContact);

impl Describe for FindContact {
    fn describe(&self) -> Action {
        Action::new(Self::ACTIONS[0], "Look up a contact", &self.query)
    }
}

impl Tool for FindContact {
    const NAME: &str = "find_contact";
    const DESCRIPTION: &str = "Look up a person's email address, phone number, postal address or birthday in the owner's contacts.";
    const ACTIONS: &[ActionKind] = &[ActionKind { name: "contacts.read", tier: Tier::ReadOnly }];

    fn is_offered(services: &Services) -> bool {
        services.calendars.has_contacts()
    }

    async fn run(permit: Permit<Self>, context: &Context) -> Result<Output> {
        let (found, faults) = context
            .services
            .calendars
            .contacts(&context.services.net, &permit.spend().query)
            .await?;
        let note = if found.is_empty() && faults.is_empty() { "Nobody matches." } else { "" };
        Ok(Output::note(note)
            .with_outside("contacts", format!("{}\n{found}", faults.join("\n")).trim().into()))
    }
}
