//! `kill -9`, and a clean stop.

use nix::sys::signal::Signal;

use crate::gate::{post, raise_question};
use crate::support::model::calls;
use crate::support::*;

#[test]
fn a_message_is_answered_after_a_crash_or_a_stop_in_mid_run() {
    let mut steward = Steward::new().serving();
    steward.model.will([say("lost").held(), say("lost").held(), say("answer")]);
    steward.telegram.write("hello");
    steward.model.request(0);
    steward.crash_and_restart();
    steward.model.request(1);
    assert!(steward.signal(Signal::SIGTERM).success());
    steward.serve();
    assert_eq!(steward.telegram.next().text, "answer");
    assert_eq!(steward.model.latest().last("user").matches("hello").count(), 1);
}

#[test]
fn an_undelivered_reply_arrives_after_a_crash() {
    let mut steward = Steward::new().serving();
    steward.telegram.world().faults.extend(vec![
        (
            "sendmessage",
            telegram::error(403, "Forbidden: bot was blocked by the user")
        );
        100
    ]);
    steward.model.will([say("answer")]);
    steward.telegram.write("hello");
    wait_for("health to tell", || {
        steward.health().1["telegram"]["detail"].as_str()?.contains("blocked").then_some(())
    });
    steward.signal(Signal::SIGKILL);
    steward.telegram.world().faults.clear();
    steward.serve();
    assert_eq!(steward.telegram.next().text, "answer");
}

#[test]
fn a_question_keeps_its_buttons_across_a_crash() {
    let mut steward = Steward::new().serving();
    let question = raise_question(&steward, "/once");
    assert_has(&steward.telegram.exchange("/ping"), "waiting");
    steward.crash_and_restart();
    steward.telegram.press(OWNER, &question, "Yes");
    while steward.telegram.next().text != "done" {}
    assert_eq!(steward.site.lines(), ["POST /once"]);
    assert_eq!(steward.audit(), ["http.post approved done"]);
}

#[test]
fn an_action_that_was_cut_off_is_not_repeated_without_a_yes_whatever_policy_allows() {
    let mut steward = Steward::new();
    steward.policy("rules: [{action: http.post, decision: allow}]");
    steward.serve();
    steward
        .model
        .will(vec![calls(&[post(&steward, "/hang", "pay")]); 2].into_iter().chain([say("done")]));
    steward.telegram.write("pay");
    wait_for("the POST", || steward.site.hits().pop());
    steward.crash_and_restart();
    assert_has(&steward.telegram.next().text, "may have gone through");
    assert_has(&steward.model.latest().last("tool"), "Outcome unknown");
    assert_eq!(steward.telegram.exchange("no"), "done");
    assert_eq!(steward.site.hits().len(), 1);
    assert_eq!(steward.audit(), ["http.post allowed unknown", "http.post declined not_run"]);
}

#[test]
fn a_question_stands_after_a_restart_even_if_policy_would_no_longer_ask() {
    let mut steward = Steward::new().serving();
    let question = raise_question(&steward, "/");
    steward.policy("rules: [{action: http.post, decision: allow}]");
    steward.crash_and_restart();
    steward.telegram.press(OWNER, &question, "No");
    while steward.telegram.next().text != "done" {}
    assert!(steward.site.hits().is_empty());
}

#[test]
fn a_yes_is_spent_even_on_a_read() {
    let mut steward = Steward::new();
    steward.policy("rules: [{action: http.get, decision: confirm}]");
    steward.serve();
    let url = steward.site.url("/hang");
    steward.model.will([call("web_fetch", serde_json::json!({"url": url})), say("done")]);
    steward.telegram.exchange(&url);
    steward.telegram.write("yes");
    wait_for("the GET", || steward.site.hits().pop());
    steward.crash_and_restart();
    assert_eq!(steward.telegram.next().text, "done");
    assert_eq!(steward.site.hits().len(), 1);
}

#[test]
fn no_container_outlives_a_crash_and_a_command_is_not_run_again() {
    let mut steward = Steward::new().with("STEWARD_SANDBOX__WARM", "1").serving();
    steward
        .model
        .will([shell("echo ran >> /folders/notes/runs; trap '' TERM HUP; sleep 600"), say("done")]);
    steward.telegram.write("go");
    wait_for("the command", || (steward.read("notes/runs") == "ran\n").then_some(()));
    steward.running(2);
    steward.signal(Signal::SIGKILL);
    wait_for("the containers to go by themselves", || {
        steward.containers().is_empty().then_some(())
    });

    docker(&["create", "--label", &steward.label(), SANDBOX_IMAGE]);
    let never_started = steward.containers().remove(0);
    steward.serve();
    assert_eq!(steward.telegram.next().text, "done");
    assert_has(&steward.model.latest().last("tool"), "Outcome unknown");
    wait_for("the sweep", || (!steward.containers().contains(&never_started)).then_some(()));
    assert_eq!(steward.read("notes/runs"), "ran\n");

    assert!(steward.signal(Signal::SIGTERM).success());
    wait_for("the pool to go", || steward.containers().is_empty().then_some(()));
}
