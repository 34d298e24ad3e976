//! Stored data of earlier formats.

use crate::support::*;

const FORMATS: [&str; 3] = [
    concat!(include_str!("../../src/store/schema-1.sql"), include_str!("format-1.sql")),
    concat!(include_str!("../../src/store/schema-2.sql"), include_str!("format-2.sql")),
    concat!(include_str!("../../src/store/schema-3.sql"), include_str!("format-3.sql")),
];

fn upgraded_from(format: usize) -> Steward {
    let steward = Steward::new().with("TZ", "UTC");
    steward.write("home/state/outgoing/0a1b", "a file");
    let sql = FORMATS[..format].concat().replace("CHAT", &format!("telegram:4242:{OWNER}"));
    let database = rusqlite::Connection::open(steward.path("home/state/steward.db")).unwrap();
    database.execute_batch(&sql.replace("SITE", &steward.site.url(""))).unwrap();
    steward
}

fn assert_history_and_question_are_kept(steward: &Steward) {
    steward.model.will([say("paid")]);
    steward.telegram.press(OWNER, &steward.telegram.next(), "Yes");
    assert_eq!(steward.telegram.next().text, "paid");
    assert_eq!(steward.site.lines(), ["POST /pay"]);
    assert_has(&steward.model.latest().contents("user")[0], "I like leeks");
    assert_eq!(steward.audit(), ["memory.remember allowed done", "http.post approved done"]);
}

#[test]
fn a_format_1_database_keeps_its_history_and_its_open_question() {
    assert_history_and_question_are_kept(&upgraded_from(1).serving());
}

#[test]
fn a_format_2_database_keeps_its_files_and_its_usage_too_and_goes_on_in_any_api() {
    for api in APIS {
        let steward = upgraded_from(2).speaking(api).serving();
        assert_eq!(steward.telegram.next().text, "a file");
        assert_history_and_question_are_kept(&steward);
        assert_has(
            &steward.telegram.exchange("/usage"),
            "990 in (0% cached), 110 out, price unknown",
        );
    }
}

#[test]
fn a_format_3_database_keeps_its_waiting_message_and_its_costs_and_takes_tasks() {
    let steward = upgraded_from(3).serving();
    assert_eq!(steward.telegram.next().text, "a file");
    assert_history_and_question_are_kept(&steward);
    assert_has(&steward.telegram.exchange("/usage"), "990 in (45% cached), 110 out, $1.50");
    steward.model.will([say("yes")]);
    assert_eq!(steward.run(&["chat"]).out, "yes\n");
    steward.schedule(serde_json::json!({"name": "a", "at": "in 2s", "message": "Now"}));
    assert_eq!(steward.telegram.next().text, "Now");
}

#[test]
fn a_run_from_before_the_upgrade_is_set_aside_whole() {
    let mut steward = upgraded_from(2).serving();
    steward.model.will(vec![say("late").held(); 3].into_iter().chain([say("fine")]));
    steward.telegram.next();
    steward.telegram.press(OWNER, &steward.telegram.next(), "Yes");
    for number in 0..3 {
        steward.model.request(number);
        steward.crash_once_delivered();
    }
    assert_has(&steward.telegram.next().text, "I set aside \"pay\"");
    assert_eq!(steward.telegram.exchange("and now?"), "fine");
    assert_eq!(steward.model.latest().contents("tool"), ["Saved to MEMORY.md."]);
}

#[test]
fn the_database_is_copied_before_an_upgrade_and_a_newer_one_is_refused() {
    let steward = upgraded_from(2);
    let messages = steward.query("SELECT body FROM messages");
    assert_eq!(steward.audit().len(), 2);
    let copy = rusqlite::Connection::open(steward.path("home/state/before-upgrade-2.db")).unwrap();
    let number = |sql| copy.query_row(sql, [], |row| row.get::<_, u32>(0)).unwrap() as usize;
    assert_eq!(number("PRAGMA user_version"), 2);
    assert_eq!(number("SELECT count(*) FROM messages"), messages.len());

    steward.execute("PRAGMA user_version = 999");
    let before = std::fs::read(steward.path("home/state/steward.db")).unwrap();
    let ran = steward.run(&["serve"]);
    assert_eq!(ran.code, 1);
    assert_has(&ran.err, "is from a newer Steward: it has format 999");
    assert_eq!(std::fs::read(steward.path("home/state/steward.db")).unwrap(), before);
}
