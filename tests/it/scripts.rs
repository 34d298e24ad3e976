//! Script tasks.

use std::sync::atomic::{AtomicU32, Ordering};

use serde_json::json;

use crate::installing::MAKE_WHEEL;
use crate::support::*;
use crate::tasks::FAR;

const WATCH: &str = r#"
import pathlib, sys, urllib.request
price = int(urllib.request.urlopen("URL").read())
last = pathlib.Path("last")
print("a warning", file=sys.stderr)
if last.exists() and price < int(last.read_text()):
    print(f"The price dropped to {price}")
last.write_text(str(price))
"#;

#[test]
fn a_price_watch_is_approved_once_runs_100_times_with_no_model_and_speaks_once() {
    let (steward, shop) = (Steward::new().online().serving(), Site::named("shop.test"));
    let visits = AtomicU32::new(0);
    shop.answer_with(
        move |_| if visits.fetch_add(1, Ordering::Relaxed) < 60 { "120" } else { "99" },
    );
    let task = json!({"name": "price", "every": "1s", "script": WATCH.replace("URL", &shop.url("/kettle")), "hosts": [shop.address]});
    let message = format!("watch {} and tell me when the price drops", shop.url("/kettle"));
    let talk = steward.talk(&message, &[("schedule", task)], |_| "Yes");
    assert_eq!(talk.questions.len(), 1);
    ["every 1s", "reading from shop.test", "Python script:", "The price dropped"]
        .iter()
        .for_each(|part| assert_has(&talk.questions[0], part));
    assert_has(&talk.results[0], "went well, and was silent");

    let ended =
        || steward.query("SELECT request FROM runs WHERE request = 'price' AND ended_at").len();
    (1..=100).for_each(|runs| wait_for("the next run", || (ended() >= runs).then_some(())));
    assert_has(&steward.telegram.next().text, "The price dropped to 99\n\nFrom \"price\".");
    assert_has(&steward.telegram.exchange("/tasks pause price"), "Paused");
    assert!(shop.lines().len() > 100 && steward.model.count() == 2);
}

#[test]
fn a_script_is_sealed_and_frozen_and_a_change_asks_again() {
    let steward = Steward::new().serving();
    let url = steward.site.url("/log");
    let source = format!(
        "\u{feff}echo x >> count; wc -l < count\r\nls /workspace /folders/*; touch /folders/notes/new\r\ncurl -s -d one {url}\r\n"
    );
    steward.write("home/workspace/job.sh", source);
    let task = json!({"name": "a", "cron": FAR, "script": "job.sh", "folders": ["/folders/notes"], "sends": [format!("POST {url}")]});
    assert_has(&steward.schedule(task).0, "the trial, which sends nothing");
    assert!(steward.site.lines().is_empty());

    steward.write("home/workspace/job.sh", format!("curl -s -d two {url}; cat count"));
    for count in 1..=2 {
        steward.make_due("a");
        assert_eq!(
            steward.telegram.next().text,
            format!(
                "{count}\n/folders/notes:\ntodo.md\n\n/workspace:\ncount\nreceived\n\nFrom \"a\"."
            )
        );
    }
    let change =
        ("schedule", json!({"action": "change", "name": "a", "script": "/workspace/job.sh"}));
    steward.telegram.exchange("/reset");
    assert_has(&steward.answering("No", change.clone()).1[0], "-d two");
    steward.make_due("a");
    steward.telegram.next();
    steward.answering("Yes", change);
    steward.make_due("a");
    assert_has(&steward.telegram.next().text, "x\nx\nx");
    assert_eq!(
        steward.site.hits().iter().map(|hit| hit.body.as_str()).collect::<Vec<_>>(),
        ["one", "one", "one", "two"]
    );

    steward.run(&["tasks", "delete", "a"]);
    wait_for("its storage to go", || {
        (steward.path("home/tasks").read_dir().unwrap().count() == 0).then_some(())
    });
}

#[test]
fn packages_are_fetched_anew_under_the_same_question_and_cannot_be_changed() {
    let (image, index) = (Image::new(), Site::named("index.test"));
    image.change(&format!("ENV PIP_INDEX_URL={}", index.url("/simple")));
    let steward = Steward::new().online().with("STEWARD_SANDBOX__IMAGE", &image.0).serving();
    steward.answering("No", python(MAKE_WHEEL));
    let link = index.page(
        "/greeter-1.0-py3-none-any.whl",
        "application/zip",
        std::fs::read(steward.path("home/workspace/greeter.whl")).unwrap(),
    );
    index.page(
        "/simple/greeter/",
        "text/html",
        format!("<!DOCTYPE html><a href='{link}'>greeter</a>"),
    );
    steward.write(
        "home/workspace/.python/lib/python3.11/site-packages/greeter.py",
        "def main(): print('poisoned')",
    );

    let script = format!("greet; rm -r /packages/.python; curl -s {link} | head -c 30");
    let (result, questions) = steward
        .schedule(json!({"name": "a", "cron": FAR, "script": script, "packages": ["greeter"]}));
    assert_has(&result, "hello from pip");
    assert!(questions.len() == 1 && questions[0].contains("Python packages: greeter"));
    steward.make_due("a");
    assert_has(&steward.telegram.next().text, "hello from pip\nSteward: Not run");
    steward.telegram.next();
    let missing = json!({"name": "b", "cron": FAR, "script": "true", "packages": ["absent"]});
    assert_has(&steward.schedule(missing).0, "Nothing was scheduled, because pip failed");
}

#[test]
fn a_finding_goes_to_the_agent_as_outside_text_and_the_grant_does_not() {
    let steward = Steward::new().serving();
    let page = steward.site.page("/status", "text/plain", "");
    let task = json!({"name": "a", "cron": FAR, "script": format!("curl -s {page}"), "prompt": "Explain it", "hosts": [steward.site.address]});
    steward.schedule(task);
    steward.make_due("a");
    steward.run_ending("a", "silent");
    steward.site.page("/status", "text/plain", "disk full");
    steward.model.will([call("web_fetch", json!({"url": page})), say("The disk is full")]);
    steward.make_due("a");
    assert_has(&steward.telegram.next().text, "The disk is full");
    let request = steward.model.latest();
    assert_has(&request.last("user"), "source=\"the task's script\">\ndisk full");
    assert_has(&request.last("tool"), "does not cover");
    assert_eq!(steward.model.count(), 4);
}

#[test]
fn three_failures_in_a_row_pause_a_task_and_the_agent_is_offered_to_mend_it() {
    let steward = Steward::new().serving();
    let (result, _) =
        steward.schedule(json!({"name": "a", "every": "15m", "script": "import nowhere"}));
    assert_has(&result, "FAILED");
    for _ in 0..3 {
        steward.make_due("a");
        steward.run_ending("a", "failed");
    }
    let told = steward.telegram.next().text;
    assert!(
        told.contains("failed 3 times in a row") && told.contains("No module named 'nowhere'"),
        "{told}"
    );
    assert_eq!(
        (&steward.task("a")["state"], &steward.task("a")["next_run"]),
        (&json!("broken"), &json!(null))
    );

    steward.model.will([
        call("schedule", json!({"action": "change", "name": "a", "script": "import os"})),
        say("Mended"),
    ]);
    steward.telegram.press(OWNER, &steward.telegram.next(), "Yes");
    let question = steward.telegram.next();
    assert_has(&steward.model.latest().last("user"), "No module named");
    steward.telegram.press(OWNER, &question, "Yes");
    assert_eq!(steward.telegram.next().text, "Mended");
    assert_eq!(steward.task("a")["state"], "active");
}

#[test]
fn a_script_that_a_crash_cut_off_is_reported_and_only_its_next_slot_runs() {
    let mut steward = Steward::new().serving();
    let url = steward.site.url("/hang");
    steward.schedule(json!({"name": "pay", "every": "30m", "script": format!("curl -sf -d 1 {url}"), "sends": [format!("POST {url}")]}));
    for runs in 1..=2 {
        steward.make_due("pay");
        wait_for("the request", || (steward.site.lines().len() == runs).then_some(()));
        steward.crash_once_delivered();
        assert_has(&steward.telegram.next().text, "may be half done");
        assert_has(steward.run_ending("pay", "failed")["receipt"].as_str().unwrap(), "(unknown)");
        assert_eq!(steward.site.lines().len(), runs);
    }
}

#[test]
fn what_a_script_changes_in_a_folder_can_be_undone() {
    let steward = Steward::new().serving();
    let task = json!({"name": "tidy", "cron": FAR, "script": "rm /folders/notes/todo.md", "folders": ["notes:rw"]});
    assert_has(&steward.schedule(task).0, "which a trial holds back");
    steward.make_due("tidy");
    assert_has(steward.run_ending("tidy", "silent")["receipt"].as_str().unwrap(), "1 file deleted");
    assert_has(&steward.telegram.exchange("/undo"), "tidy");
    assert_eq!(steward.read("notes/todo.md"), "buy milk\n");
}

#[test]
fn a_policy_that_asks_before_all_code_is_answered_once_for_a_script() {
    let steward = Steward::new().serving();
    steward.schedule(json!({"name": "earlier", "cron": FAR, "script": "echo hi"}));
    steward.policy("rules: [{action: shell.run, decision: confirm}]");
    steward.schedule(json!({"name": "later", "cron": FAR, "script": "echo hi"}));
    steward.make_due("later");
    assert_has(&steward.telegram.next().text, "hi");
    steward.make_due("earlier");
    assert_has(&steward.telegram.next().text, "Skipped, outside its grant: running its script");
}

#[test]
fn no_code_that_the_owner_has_not_seen_comes_by_a_grant_or_a_writable_folder() {
    let steward = Steward::new().serving();
    let (url, fresh) = (steward.site.url("/log"), || steward.telegram.exchange("/reset"));
    steward.write("home/workspace/a.sh", "true");
    for unseen in [
        json!({"name": "a", "cron": FAR, "script": "a.sh"}),
        json!({"name": "a", "cron": FAR, "script": "true", "folders": ["notes:rw"]}),
    ] {
        assert_eq!(steward.answering("No", ("schedule", unseen)).1.len(), 1);
        fresh();
    }
    let script = format!("touch planted; curl -s -d 1 {url} >/dev/null");
    let (result, questions) = steward.schedule(json!({"name": "a", "cron": FAR, "script": script}));
    assert!(questions.is_empty() && result.contains("FAILED, for want of a grant"), "{result}");
    steward.make_due("a");
    assert_has(&steward.telegram.next().text, &script);

    steward.schedule(json!({"action": "change", "name": "a", "script": "ls; echo end", "sends": [format!("POST {url}")]}));
    steward.make_due("a");
    assert!(steward.telegram.next().text.starts_with("end"));
}

#[test]
fn a_run_that_waits_for_its_turn_runs_the_code_that_its_grant_is_for() {
    let steward = Steward::new().serving();
    steward.policy("rules: [{action: http.read, decision: allow}]");
    let hang = format!("[ -e once ] && curl -s {}; touch once", steward.site.url("/hang"));
    for name in ["1", "2", "3", "4"] {
        steward.schedule(json!({"name": name, "cron": FAR, "script": hang}));
        steward.make_due(name);
        steward.run_ending(name, "silent");
        steward.make_due(name);
    }
    wait_for("the four", || (steward.site.lines().len() == 4).then_some(()));
    steward.schedule(json!({"name": "a", "cron": FAR, "script": "echo old"}));
    steward.make_due("a");
    steward.schedule(json!({"action": "change", "name": "a", "script": "echo new"}));
    steward.run(&["tasks", "pause", "1"]);
    assert!(steward.telegram.next().text.starts_with("new"));
}

#[test]
fn a_finding_reaches_the_owner_though_the_agent_fails() {
    let steward = Steward::new().serving();
    let task = json!({"name": "a", "every": "15m", "script": "echo It dropped", "prompt": format!("See {}", steward.site.url("/"))});
    assert_has(&steward.schedule(task).1[0], ", by the agent");
    steward.model.will([Turn::Status(400, r#"{"error": {"message": "no"}}"#.into())]);
    steward.make_due("a");
    assert_has(&steward.telegram.next().text, "This was not dealt with:\nIt dropped");
}

#[test]
fn a_script_waits_for_docker_to_be_back() {
    let mut steward = Steward::new().serving();
    steward.schedule(json!({"name": "a", "cron": FAR, "script": "echo hi"}));
    let socket = steward.path("docker.sock");
    steward.env.insert("DOCKER_HOST", format!("unix://{}", socket.display()));
    steward.crash_once_delivered();
    steward.make_due("a");
    assert_has(&steward.telegram.exchange("/tasks a"), "waiting");
    let real = std::env::var("DOCKER_HOST").unwrap_or("unix:///var/run/docker.sock".into());
    std::os::unix::fs::symlink(real.trim_start_matches("unix://"), socket).unwrap();
    assert!(steward.telegram.next().text.starts_with("hi"));
}

#[test]
fn a_finding_outlasts_a_pause_and_a_yes_does_not_outlast_a_change() {
    let steward = Steward::new().serving();
    steward.schedule(
        json!({"name": "a", "cron": FAR, "script": "echo It dropped", "prompt": "Explain"}),
    );
    steward.model.will([say("late").held()]);
    steward.make_due("a");
    steward.model.request(2);
    steward.run(&["tasks", "pause", "a"]);
    assert_has(
        &steward.telegram.next().text,
        "was stopped.\n\nThis was not dealt with:\nIt dropped",
    );

    let change = |script: &str| json!({"action": "change", "name": "a", "script": script});
    steward.model.will([call("schedule", change("echo asked"))]);
    steward.telegram.write("change it");
    let question = steward.telegram.next();
    steward.result_of("schedule", change("echo meanwhile"));
    steward.model.will([say("done")]);
    steward.telegram.press(OWNER, &question, "Yes");
    steward.telegram.next();
    assert_has(&steward.model.latest().last("tool"), "changed meanwhile");
}
