//! Calendars and contacts, against Radicale.

use serde_json::{Value, json};

use crate::support::accounts::{PASSWORD, Radicale};
use crate::support::*;
use crate::task_grants::run;
use crate::tasks::FAR;

/// On Mondays at 09:00 in New York, whose clocks change three weeks before Berlin's in 2037.
const STANDUP: &str = "SUMMARY:Standup\nDTSTART;TZID=America/New_York:20370302T090000\nDURATION:PT30M\n\
    RRULE:FREQ=WEEKLY;COUNT=6\nEXDATE;TZID=America/New_York:20370316T090000\nX-COLOUR;X-SHADE=dark:blue\n\
    BEGIN:VALARM\nACTION:DISPLAY\nDESCRIPTION:Soon\nTRIGGER:-PT5M\nEND:VALARM";

fn invitation(from: &str, title: &str) -> String {
    format!(
        "SUMMARY:{title}\nDTSTART:20370303T100000Z\nDTEND:20370303T110000Z\nORGANIZER:mailto:{from}\n\
        ATTENDEE;PARTSTAT=NEEDS-ACTION;RSVP=TRUE:mailto:ME@example.com\nATTENDEE;PARTSTAT=TENTATIVE:mailto:cy@example.com"
    )
}

fn start() -> (Radicale, Steward) {
    let server = Radicale::start();
    let settings = format!(
        "timezone: Europe/Berlin\ncalendars:\n  home: {0}\ncontacts:\n  home: {0}\n",
        server.account()
    );
    (server, Steward::new().configured(&settings).serving())
}

#[track_caller]
fn check(steward: &Steward, arguments: Value) -> String {
    let (result, questions) = steward.answering("No", ("check_calendar", arguments));
    assert_eq!(questions, [""; 0]);
    result
}

fn march(steward: &Steward) -> String {
    check(steward, json!({"from": "2037-03-01", "to": "2037-04-30"}))
}

/// The events of a listing, without their remarks.
fn events(listing: &str) -> Vec<&str> {
    listing.lines().filter_map(|line| Some(line.split_once(" [")?.0)).collect()
}

#[track_caller]
fn id_of<'a>(listing: &'a str, part: &str) -> &'a str {
    let line = listing.lines().find(|line| line.contains(part)).expect(listing);
    line.rsplit_once("id ").unwrap().1.trim_end_matches(']')
}

#[test]
fn events_and_free_time_are_on_the_owners_clock() {
    let (server, steward) = start();
    server.put_event("standup", STANDUP);
    server
        .put_event("trip", "SUMMARY:Trip\nDTSTART;VALUE=DATE:20370309\nDTEND;VALUE=DATE:20370311");
    server.put_event(
        "off",
        "SUMMARY:Off\nDTSTART:20370309T100000Z\nDTEND:20370309T110000Z\nSTATUS:CANCELLED",
    );
    let listing = march(&steward);
    assert_has(&listing, "source=\"calendar\"");
    assert_eq!(
        events(&listing),
        [
            "Mon 2037-03-02 15:00–15:30 Standup",
            "Mon 2037-03-09 through Tue 2037-03-10, all day Trip",
            "Mon 2037-03-09 14:00–14:30 Standup",
            "Mon 2037-03-23 14:00–14:30 Standup",
            "Mon 2037-03-30 15:00–15:30 Standup",
            "Mon 2037-04-06 15:00–15:30 Standup",
        ]
    );
    let free = check(&steward, json!({"from": "2037-03-09", "free_minutes": 60}));
    assert_has(&free, "Free: Mon 2037-03-09 09:00–14:00; Mon 2037-03-09 14:30–18:00\n");
    assert_eq!(events(&check(&steward, json!({"from": "2037-03-11"}))), [""; 0]);
    assert_has(&check(&steward, json!({"from": "2037-03-09", "to": "2047-03-09"})), "399 days");
    assert_has(&check(&steward, json!({"from": "tomorrow"})), "such as 2027-01-05");

    server.ask("PUT", "people/ann.vcf", "BEGIN:VCARD\nVERSION:3.0\nUID:ann\nFN:Ann Müller\nN:Müller;Ann;;;\nEMAIL:ann@example.com\nEND:VCARD\n");
    let find = |query| steward.answering("No", ("find_contact", json!({"query": query}))).0;
    assert_has(&find("müller"), "ann@example.com");
    assert_has(&find("bob"), "Nobody matches");
    let seen = steward.log()
        + &steward.model.latest().body.to_string()
        + &steward.run(&["config", "show"]).out;
    assert!(!seen.contains(&PASSWORD[..7]) && !seen.contains("bWU6Y29ycjNj"));
}

#[test]
fn a_change_waits_for_a_yes_and_keeps_all_else() {
    let (server, steward) = start();
    server.put_event("standup", STANDUP);
    let (listing, before) = (march(&steward), server.event("standup"));
    let moved =
        ("change_event", json!({"id": id_of(&listing, "03-09"), "start": "2037-03-10T11:00"}));
    assert_has(&steward.answering("No", moved.clone()).0, "the owner said no");
    assert_eq!(server.event("standup"), before);
    let (result, questions) = steward.answering("Yes", moved);
    assert_has(&result, "Done.");
    assert_has(&questions[0], "for this one time of a series");
    assert_has(&questions[0], "Until now:\nWhen: Mon 2037-03-09 14:00–14:30");

    let one = json!({"id": id_of(&listing, "03-23")});
    assert_has(&steward.answering("Yes", ("delete_event", one)).0, "Done.");
    let all = json!({"id": id_of(&listing, "03-02"), "start": "2037-03-02T16:00", "title": "Sync; a, b\nX-NEW:1", "whole_series": true});
    assert_has(&steward.answering("Yes", ("change_event", all)).0, "Done.");
    let listing = march(&steward);
    assert_eq!(
        events(&listing),
        [
            "Mon 2037-03-02 16:00–16:30 Sync; a, b X-NEW:1",
            "Tue 2037-03-10 11:00–11:30 Sync; a, b X-NEW:1",
            "Mon 2037-03-30 16:00–16:30 Sync; a, b X-NEW:1",
            "Mon 2037-04-06 16:00–16:30 Sync; a, b X-NEW:1",
        ]
    );
    let after = server.event("standup");
    for kept in ["X-COLOUR;X-SHADE=dark:blue", "TRIGGER:-PT5M", "DTSTART;TZID=America/New_York"] {
        assert_eq!(after.matches(kept).count(), 2, "{after}");
    }
    let all = json!({"id": id_of(&listing, "03-10"), "whole_series": true});
    assert_has(&steward.answering("Yes", ("delete_event", all)).1[0], "for the whole series");
    assert_eq!(events(&march(&steward)), [""; 0]);
}

#[test]
fn a_newer_version_is_not_overwritten() {
    let (server, steward) = start();
    for tool in ["change_event", "delete_event"] {
        server.put_event("plan", &invitation("me@example.com", "Plan"));
        let mut arguments = json!({"id": id_of(&march(&steward), "Plan")});
        if tool == "change_event" {
            arguments["place"] = "Roof".into();
        }
        let talk = steward.talk("go", &[(tool, arguments)], |_| {
            server.put_event("plan", &invitation("me@example.com", "From the phone"));
            "Yes"
        });
        assert_has(&talk.results[0], "Nothing was changed.");
        assert_eq!(events(&march(&steward)), ["Tue 2037-03-03 11:00–12:00 From the phone"]);
    }
}

#[test]
fn an_event_is_created_and_an_invitation_answered() {
    let (server, steward) = start();
    let event = json!({"title": "Choir", "start": "2037-03-24T19:00", "repeat": "FREQ=WEEKLY;COUNT=2", "invite": ["Bo@example.com"]});
    let (result, questions) = steward.answering("Yes", ("create_event", event));
    assert_has(&result, "Done.");
    assert_has(&questions[0], "Attendees: bo@example.com");
    assert_has(&steward.telegram.receipt().text, "Add \"Choir\" to the calendar");
    assert_eq!(
        events(&march(&steward)),
        ["Tue 2037-03-24 19:00–20:00 Choir", "Tue 2037-03-31 19:00–20:00 Choir"]
    );

    server.put_event("plan", &invitation("ann@example.com", "Plan"));
    let listing = march(&steward);
    assert_has(&listing, "from ann@example.com; not answered");
    let id = id_of(&listing, "Plan");
    let (result, questions) =
        steward.answering("Yes", ("change_event", json!({"id": id, "start": "2037-03-04T10:00"})));
    assert!(result.contains("only its organiser") && questions.is_empty(), "{result}");
    assert_has(
        &steward.answering("Yes", ("change_event", json!({"id": id, "answer": "no"}))).1[0],
        "Decline \"Plan\"",
    );
    assert_has(&server.event("plan"), "PARTSTAT=DECLINED:mailto:ME@example.com");
    assert_has(&server.event("plan"), "PARTSTAT=TENTATIVE:mailto:cy@example.com");
    assert_has(&check(&steward, json!({"from": "2037-03-03", "free_minutes": 60})), "09:00–18:00");
}

#[test]
fn a_task_marks_one_senders_invitations_as_free_and_can_do_nothing_else() {
    let (server, steward) = start();
    server.put_event("sales", &invitation("Sales@example.com", "Pitch"));
    server.put_event("boss", &invitation("boss@example.com", "Review"));
    let task = json!({"name": "tidy", "cron": FAR, "prompt": "Tidy", "sends": ["MARK_FREE sales@example.com"]});
    assert_has(&steward.schedule(task).1[0], "marking events from sales@example.com as free");
    let listing = march(&steward);
    let [pitch, review] = ["Pitch", "Review"].map(|title| id_of(&listing, title));
    let results = run(
        &steward,
        "tidy",
        &[
            ("change_event", json!({"id": review, "show_as": "free"})),
            ("change_event", json!({"id": pitch, "show_as": "free", "answer": "yes"})),
            ("change_event", json!({"id": pitch, "show_as": "free"})),
        ],
    );
    for (result, wanted) in results.iter().zip(["Not run yet", "Not run yet", "Done."]) {
        assert_has(result, wanted);
    }
    assert_has(&server.event("sales"), "TRANSP:TRANSPARENT");
    assert!(
        !server.event("sales").contains("ACCEPTED") && !server.event("boss").contains("TRANSP")
    );
}

#[test]
fn a_feed_is_read_beside_an_account_that_fails() {
    let (server, steward) = (Radicale::start(), Steward::new());
    let feed = format!(
        "\u{feff}begin:vcalendar\r\n\r\nBEGIN:VEVENT\r\nUID:1\r\n{STANDUP}\r\nEND:VEVENT\r\nEND:VCALENDAR"
    );
    let url = steward.site.page("/private-a8c3/basic.ics", "text/calendar", feed);
    let wrong = server.account().replace("horse", "mule");
    let steward = steward
        .configured(&format!("calendars:\n  club: {{feed: '{url}'}}\n  home: {wrong}\n"))
        .serving();
    let listing = march(&steward);
    assert_eq!(events(&listing).len(), 5);
    assert_has(&listing, "home could not be read");
    assert_has(&listing, "Not all could be read");
    let deleted =
        steward.answering("Yes", ("delete_event", json!({"id": id_of(&listing, "03-02")}))).0;
    assert_has(&deleted, "it is in a feed");
    assert!(!(listing + &deleted + &steward.log()).contains("a8c3"));
}

#[test]
fn an_account_that_cannot_work_is_named_in_the_settings() {
    for (settings, error) in [
        ("calendars:\n  a: {user: me}", "calendars.a"),
        (
            "calendars:\n  a: {url: 'http://dav.example.com', user: me, password: x}",
            "only over https",
        ),
        (
            "mail:\n  a: {address: me, imap: mail.example.com, password: x}",
            "such as me@example.com",
        ),
        (
            "mail:\n  a: {address: a@example.com, imap: 'imap://example.com', password: x}",
            "expected a server",
        ),
        ("search: {provider: brave}", "need one"),
    ] {
        assert_has(&Steward::new().configured(settings).run(&["ask", "hi"]).err, error);
    }
}

#[test]
fn a_change_to_a_series_spares_an_exceptions_own_text_and_takes_the_rest_along() {
    let (server, steward) = start();
    let event = json!({"title": "Choir", "start": "2037-03-03T10:00", "repeat": "FREQ=WEEKLY;UNTIL=20370317"});
    steward.answering("Yes", ("create_event", event));
    assert_has(&server.ask("GET", "work/", ""), "UNTIL=20370317T225959Z");
    let listing = march(&steward);
    steward.answering(
        "Yes",
        ("change_event", json!({"id": id_of(&listing, "03-10"), "title": "Concert"})),
    );
    let all = json!({"id": id_of(&listing, "03-03"), "title": "Singing", "start": "2037-03-03T14:00", "whole_series": true});
    steward.answering("Yes", ("change_event", all));
    assert_eq!(
        events(&march(&steward)),
        [
            "Tue 2037-03-03 14:00–15:00 Singing",
            "Tue 2037-03-10 14:00–15:00 Concert",
            "Tue 2037-03-17 14:00–15:00 Singing"
        ]
    );

    server.put_event("fair", "SUMMARY:Fair\nDTSTART;VALUE=DATE:20370401");
    steward.answering(
        "Yes",
        ("change_event", json!({"id": id_of(&march(&steward), "Fair"), "show_as": "free"})),
    );
    assert_has(&server.event("fair"), "TRANSP:TRANSPARENT");
}

#[test]
fn a_rule_that_is_wrong_or_endless_is_named_and_hides_no_other_event() {
    let rules = [
        "FREQ=WEEKLY;UNTL=20370401",
        "FREQ=SECONDLY;BYSETPOS=2;BYSECOND=1",
        "FREQ=HOURLY",
        "FREQ=YEARLY;RSCALE=CHINESE",
        "FREQ=WEEKLY;INTERVAL=5",
    ];
    let event = |rule| {
        format!(
            "BEGIN:VEVENT\nSUMMARY:{rule}\nDTSTART:20370302T100000Z\nRRULE:{rule}\nEND:VEVENT\n"
        )
    };
    let steward = Steward::new();
    let feed = format!(
        "BEGIN:VCALENDAR\nX-WR-TIMEZONE:Europe/Berlin\n{}END:VCALENDAR",
        rules.map(event).concat()
    );
    let url = steward.site.page("/a.ics", "text/calendar", feed);
    let listing =
        march(&steward.configured(&format!("calendars:\n  club: {{feed: '{url}'}}\n")).serving());
    assert_eq!(listing.matches("is left out").count(), 4, "{listing}");
    assert_eq!(
        events(&listing),
        [
            "Mon 2037-03-02 10:00–10:00 FREQ=WEEKLY;INTERVAL=5",
            "Mon 2037-04-06 10:00–10:00 FREQ=WEEKLY;INTERVAL=5"
        ]
    );
}

#[test]
fn a_write_that_is_redirected_or_times_out_is_not_called_done() {
    let steward = Steward::new();
    let url = steward.site.url("/cal/");
    let steward = steward.configured(&format!("calendars:\n  home: {{url: '{url}'}}\n")).serving();
    for (status, said) in [(302, "Nothing was changed."), (504, "It may have been done.")] {
        steward.site.answer_with(move |hit| {
            let status = axum::http::StatusCode::from_u16(if hit.line.starts_with("PUT /cal") { status } else { 207 });
            let found = "<multistatus><response><href>/cal/</href><resourcetype><calendar/></resourcetype></response></multistatus>";
            (status.unwrap(), [("location", "/login")], found)
        });
        assert_has(
            &steward
                .answering("Yes", ("create_event", json!({"title": "A", "start": "2037-03-03"})))
                .0,
            said,
        );
    }
}
