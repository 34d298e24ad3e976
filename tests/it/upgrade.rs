//! Stored data of earlier formats.

use crate::support::*;

#[test]
fn a_format_1_database_keeps_its_history_and_its_open_question() {
    let mut steward = Steward::new();
    steward.write("home/state/steward.db", "");
    let rows = include_str!("format-1.sql").replace("CHAT", &format!("telegram:4242:{OWNER}"));
    let sql = include_str!("../../src/store/schema-1.sql").to_owned()
        + &rows.replace("SITE", &steward.site.url(""));
    rusqlite::Connection::open(steward.path("home/state/steward.db"))
        .unwrap()
        .execute_batch(&sql)
        .unwrap();

    steward.model.will([say("paid")]);
    steward.serve();
    steward.telegram.press(OWNER, &steward.telegram.next(), "Yes");
    assert_eq!(steward.telegram.next().text, "paid");
    assert_eq!(steward.site.lines(), ["POST /pay"]);
    assert_has(&steward.model.latest().contents("user")[0], "I like leeks");
    assert_eq!(steward.audit(), ["memory.remember allowed done", "http.post approved done"]);
}
