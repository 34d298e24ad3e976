//! The owner's calendars and contacts.

mod clock;
mod contacts;
mod dav;
mod edit;
mod lines;
mod occurrences;
mod series;
mod words;

use std::ops::Range;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use chrono::NaiveDate;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use url::Url;

use self::clock::{Clock, Clocks, DAY};
use self::dav::{Account, Kind, Known, Object};
pub use self::edit::{Fields, Write};
use self::lines::Component;
use self::occurrences::Occurrence;
pub use self::words::free_times;
use crate::config::Config;
use crate::net::Net;
use crate::text;

const REQUESTS_AT_ONCE: usize = 4;

#[derive(Default)]
pub struct Calendars {
    accounts: Vec<Arc<Account>>,
    books: Vec<Account>,
    pub zone: chrono_tz::Tz,
}

/// One of a server's objects, or a whole feed.
struct Source {
    account: Arc<Account>,
    known: Arc<Known>,
    /// Its calendar's name.
    label: String,
    url: Url,
    etag: String,
    calendar: Component,
}

/// One occurrence of an event.
pub struct Entry {
    source: Arc<Source>,
    pub when: Occurrence,
}

#[derive(Default)]
pub struct Agenda {
    /// In order of time.
    pub entries: Vec<Entry>,
    /// What could not be read.
    pub faults: Vec<String>,
}

impl Entry {
    fn event(&self) -> &Component {
        &self.source.calendar.children[self.when.event]
    }

    /// The same for the occurrences that have all but their time in common.
    pub fn kind(&self) -> usize {
        std::ptr::from_ref(self.event()).addr()
    }

    /// It holds the day, so that the event can be found again on any server with nothing stored.
    pub fn id(&self, zone: chrono_tz::Tz) -> String {
        let identity =
            format!("{} {} {:?}", self.source.url, self.event().text("UID"), self.when.slot);
        format!(
            "{}@{}",
            &text::digest(&identity)[..8],
            Clock::Named(zone).local(self.when.start).date()
        )
    }
}

impl Calendars {
    pub fn new(config: &Config) -> Self {
        Self {
            accounts: config
                .calendars
                .iter()
                .map(|(name, own)| Account::new(name, own, Kind::Calendar).into())
                .collect(),
            books: config
                .contacts
                .iter()
                .map(|(name, own)| Account::new(name, own, Kind::AddressBook))
                .collect(),
            zone: config.timezone.0,
        }
    }

    pub fn can_read(&self) -> bool {
        !self.accounts.is_empty()
    }

    pub fn can_write(&self) -> bool {
        self.accounts.iter().any(|account| account.config.url.is_some())
    }

    pub fn has_contacts(&self) -> bool {
        !self.books.is_empty()
    }

    /// For each account, its name and a real look at it.
    pub fn checks<'a>(
        &'a self,
        net: &'a Net,
    ) -> impl Iterator<Item = (String, impl Future<Output = Result<String>>)> {
        let calendars = self.accounts.iter().map(|account| ("calendar", &**account));
        calendars.chain(self.books.iter().map(|book| ("contacts", book))).map(
            move |(kind, account)| {
                let look = async move {
                    let Some(feed) = &account.config.feed else {
                        return Ok(format!(
                            "{} found",
                            text::count(account.known(net).await?.collections.len(), "collection")
                        ));
                    };
                    ensure!(
                        Component::parse(&account.feed(net, &feed.0).await?)?
                            .iter()
                            .any(|own| own.name == "VCALENDAR"),
                        "the feed is no calendar"
                    );
                    Ok("the feed can be read".into())
                };
                (format!("{kind} {}", account.name), look)
            },
        )
    }

    /// From the start of the first to the end of the last, on the owner's clock.
    pub fn span_of(&self, first: NaiveDate, last: NaiveDate) -> Range<i64> {
        let [start, end] = [first, last + chrono::Days::new(1)]
            .map(|day| Clock::Named(self.zone).instant(day.into()));
        start..end
    }

    pub async fn agenda(&self, net: &Net, span: Range<i64>) -> Result<Agenda> {
        ensure!(
            self.can_read(),
            "There is no calendar. The owner can add one under `calendars` in config.yaml."
        );
        let (fetched, zone) = (
            join_all(self.accounts.iter().map(|account| fetch(account, net, &span))).await,
            self.zone,
        );
        let expand = move || {
            let mut agenda = Agenda::default();
            for (account, known, label, objects) in fetched.into_iter().flatten() {
                let mut add = |Object { url, etag, content }| {
                    let calendars = Component::parse(&content)?;
                    ensure!(
                        calendars.iter().any(|calendar| calendar.name == "VCALENDAR"),
                        "it is no calendar"
                    );
                    for calendar in calendars {
                        let (found, faults) =
                            occurrences::within(&calendar, &Clocks::of(&calendar, zone), &span);
                        let source = Arc::new(Source {
                            account: account.clone(),
                            known: known.clone(),
                            label: label.clone(),
                            url: url.clone(),
                            etag: etag.clone(),
                            calendar,
                        });
                        agenda.entries.extend(
                            found.into_iter().map(|when| Entry { source: source.clone(), when }),
                        );
                        agenda
                            .faults
                            .extend(faults.into_iter().map(|fault| format!("{label}: {fault}")));
                    }
                    Ok(())
                };
                let faults: Vec<_> = objects.map_or_else(
                    |why| vec![why],
                    |all: Vec<_>| all.into_iter().filter_map(|object| add(object).err()).collect(),
                );
                agenda.faults.extend(
                    faults.into_iter().map(|why| format!("{label} could not be read: {why:#}")),
                );
            }
            agenda
                .entries
                .sort_by_key(|entry| (entry.when.start, !entry.when.is_all_day, entry.when.end));
            agenda
        };
        Ok(tokio::task::spawn_blocking(expand).await?)
    }

    pub async fn find(&self, net: &Net, id: &str) -> Result<Entry> {
        let day = id.split_once('@').and_then(|(_, day)| {
            day.trim().parse::<NaiveDate>().ok().filter(|_| day.trim().len() == 10)
        });
        let day = day.context("expected an id from check_calendar, such as 1a2b3c4d@2027-01-05")?;
        let Agenda { entries, faults } = self.agenda(net, self.span_of(day, day)).await?;
        match entries.into_iter().find(|entry| entry.id(self.zone) == id.trim()) {
            Some(entry) => Ok(entry),
            None => bail!(
                "that event is not there, or has moved; look with check_calendar again. {}",
                text::list(&faults, 3, "; ")
            ),
        }
    }
}

type Fetched = (Arc<Account>, Arc<Known>, String, Result<Vec<Object>>);

/// Each of the account's calendars, with its name.
async fn fetch(account: &Arc<Account>, net: &Net, span: &Range<i64>) -> Vec<Fetched> {
    let alone = |objects| vec![(account.clone(), Arc::default(), account.name.clone(), objects)];
    if let Some(feed) = &account.config.feed {
        return alone(
            account
                .feed(net, &feed.0)
                .await
                .map(|content| vec![Object { url: feed.0.clone(), etag: String::new(), content }]),
        );
    }
    let known = match account.known(net).await {
        Ok(known) => known,
        Err(why) => return alone(Err(why)),
    };
    // Wider, since the server reads dates and times with no zone by a clock of its own.
    let requests: Vec<_> = known
        .collections
        .iter()
        .map(|own| account.objects(net, &own.url, Some(span.start - DAY..span.end + DAY)))
        .collect();
    let objects: Vec<_> = stream::iter(requests).buffered(REQUESTS_AT_ONCE).collect().await;
    let labelled = known.collections.iter().zip(objects);
    labelled
        .map(|(own, objects)| {
            (account.clone(), known.clone(), format!("{}/{}", account.name, own.name), objects)
        })
        .collect()
}
