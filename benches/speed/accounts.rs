//! Calendars and mail, on real servers whose own time is included.

use serde_json::json;

use super::extensions::measure;
use super::support::accounts::{MailServer, Radicale};
use super::support::*;
use super::{resident_mib, with_defaults};

pub fn accounts() -> bool {
    for (events, messages) in [(100, 100), (20_000, 20_000)] {
        let (steward, mail, dav) = (
            with_defaults().with("STEWARD_BUDGET__DAILY_TOKENS", "1000000000"),
            MailServer::start(),
            Radicale::start(),
        );
        let event = |number: u64| {
            let day = chrono::NaiveDate::default() + chrono::Days::new(21_000 - number % 3000);
            let rule = if number.is_multiple_of(100) { "RRULE:FREQ=WEEKLY\n" } else { "" };
            format!(
                "BEGIN:VEVENT\nUID:{number}\nSUMMARY:Meeting\nDTSTART;TZID=Europe/Berlin:{}T100000\n{rule}END:VEVENT\n",
                day.format("%Y%m%d")
            )
        };
        let feed = format!(
            "BEGIN:VCALENDAR\n{}END:VCALENDAR\n",
            (0..events).map(event).collect::<String>()
        );
        let feed = steward.site.page("/all.ics", "text/calendar", feed);
        dav.put_event("gym", "SUMMARY:Gym\nDTSTART:20260101T100000Z\nRRULE:FREQ=WEEKLY");
        for number in 0..messages {
            mail.deliver(&format!(
                "From: a{number}@example.com\nSubject: Hello\n\n{}",
                "Some words.\n".repeat(200)
            ));
        }
        let settings = format!(
            "calendars:\n  feed: {{feed: '{feed}'}}\n  dav: {}\nmail:\n  home: {}\n",
            dav.account(),
            mail.account("")
        );
        let steward = steward.configured(&settings).serving();
        println!("With a feed of {events} events beside a CalDAV account, and {messages} messages");
        let week = json!({"from": "2027-06-28", "to": "2027-07-04"});
        measure(&steward, "check_calendar of a week", using("check_calendar", week), "Gym", &[]);
        measure(
            &steward,
            "search_mail for the newest unread",
            using("search_mail", json!({"unread": true})),
            "Hello",
            &[],
        );
        measure(
            &steward,
            "read_mail",
            using("read_mail", json!({"id": "home/INBOX/7"})),
            "Some words.",
            &[],
        );
        println!("  Resident size {:.1} MiB", resident_mib(&steward));
    }
    true
}
