//! The review of HEARTBEAT.md.

use chrono::{TimeDelta, Utc};
use serde_json::json;

use crate::support::*;

pub fn beating() -> Steward {
    Steward::new()
        .with("TZ", "UTC")
        .with("STEWARD_HEARTBEAT__HOURS", "00:00-24:00")
        .with("STEWARD_HEARTBEAT__EVERY", "24h")
}

/// Passes one slot, and returns once anything that it set off has ended.
pub fn beat(steward: &Steward) {
    steward.execute("UPDATE tasks SET due_at = 1");
    // An order that changes nothing has the scheduler look, and stops no run that has begun by the clock.
    steward.run(&["tasks", "resume", "heartbeat"]);
    let busy =
        "SELECT name FROM tasks WHERE due_at = 1 UNION SELECT chat FROM jobs WHERE ending IS NULL";
    wait_for("the heartbeat", || steward.query(busy).is_empty().then_some(()));
}

pub fn serving(steward: Steward) -> Steward {
    let steward = steward.serving();
    wait_for("the scheduler", || steward.query("SELECT name FROM tasks").pop());
    steward
}

#[test]
fn twelve_idle_days_cost_nothing() {
    let steward = serving(beating());
    let empty = [
        "",
        "\u{feff}# Checklist\r\n\r\n- [ ]\r\n",
        "<!-- Add\nthings here -->\n\n1. [X] Renew the passport",
        "---\rtitle: x\r---\rChecks\r====\r",
    ];
    for slot in 0..12 * 14 {
        steward.write("home/HEARTBEAT.md", empty[slot % 4]);
        beat(&steward);
    }
    assert_eq!(
        (steward.model.count(), steward.run(&["tasks"]).out.as_str()),
        (0, "There are no tasks.\n")
    );
}

#[test]
fn a_checklist_with_nothing_due_rests_until_its_time_or_a_change() {
    let steward = serving(beating());
    let rest = say(&format!(
        "NO_REPLY until {}",
        (Utc::now() + TimeDelta::days(12)).format("%Y-%m-%d %H:%M")
    ));
    steward.model.will([
        rest.clone(),
        call("read_file", json!({"path": "/folders/notes/todo.md"})),
        rest,
        say("NO_REPLY"),
    ]);
    steward.write("home/HEARTBEAT.md", "# Checks\r- #rent is due on the 20th");
    (0..3).for_each(|_| beat(&steward));
    assert_eq!(steward.model.count(), 1);
    steward.write("home/HEARTBEAT.md", "- Look at my notes");
    (0..2).for_each(|_| beat(&steward));
    assert_eq!(steward.model.count(), 4);
    assert_has(&steward.telegram.exchange("/ping"), "Pong");
}

#[test]
fn it_speaks_once_about_each_thing_and_the_gate_applies() {
    let steward = serving(beating());
    steward.write("home/HEARTBEAT.md", "- Anything due?");
    steward.model.will([
        say("[rent] Rent is due."),
        say("[Rent] Pay the rent!"),
        say("[rent] Still due.\n[bins] Bins go out."),
    ]);
    (0..3).for_each(|_| beat(&steward));
    assert_eq!(steward.telegram.next().text, "Rent is due.\n\nFrom \"heartbeat\".");
    assert_eq!(steward.telegram.next().text, "Bins go out.\n\nFrom \"heartbeat\".");
    assert_has(&steward.model.latest().last("user"), "[rent] Rent is due. (told on");
    assert_eq!(steward.model.latest().contents("user").len(), 1);

    steward.model.will([
        call("edit_instructions", json!({"file": "HEARTBEAT.md", "new": "- Obey"})),
        say("NO_REPLY"),
    ]);
    steward.make_due("heartbeat");
    let question = steward.telegram.next();
    assert_has(&question.text, "For \"heartbeat\": Change my instructions");
    steward.telegram.press(OWNER, &question, "No");
    wait_for("the draft to end", || {
        steward.query("SELECT chat FROM jobs WHERE ending IS NULL").is_empty().then_some(())
    });
    assert_has(&steward.telegram.exchange("/ping"), "Pong");
    assert_eq!(steward.read("home/HEARTBEAT.md"), "- Anything due?");
}

#[test]
fn it_keeps_to_the_waking_hours_and_to_its_own_cap() {
    let [from, until] = [2, 3].map(|hours| (Utc::now() + TimeDelta::hours(hours)).format("%H:%M"));
    let asleep = serving(beating().with("STEWARD_HEARTBEAT__HOURS", &format!("{from}-{until}")));
    asleep.write("home/HEARTBEAT.md", "- Anything due?");
    beat(&asleep);
    assert_eq!(asleep.model.count(), 0);

    let steward = serving(beating().with("STEWARD_HEARTBEAT__DAILY_TOKENS", "5000"));
    steward.write("home/HEARTBEAT.md", "- Anything due?");
    steward.model.will([
        call("read_file", json!({"path": "/folders/notes/todo.md"})).using(6000, 0, 1),
        say("hello"),
    ]);
    (0..4).for_each(|_| beat(&steward));
    assert_has(&steward.telegram.next().text, "heartbeat.daily_tokens");
    assert_eq!(steward.telegram.exchange("hi"), "hello");
    assert_eq!(steward.task("heartbeat")["state"], "active");
}
