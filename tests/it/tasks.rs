//! Reminders and prompts: their times, their delivery, and what the owner can do with them.

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::model::calls;
use crate::support::telegram::{error, in_chat, in_topic};
use crate::support::*;

pub const FAR: &str = "0 4 1 1 *";

#[test]
fn a_reminder_is_sent_as_it_is_with_no_model_and_can_be_answered() {
    let steward = Steward::new().serving();
    let (result, questions) =
        steward.schedule(json!({"name": "tea", "at": "in 3 seconds", "message": "*Tea* <now>"}));
    assert!(questions.is_empty());
    assert_has(&result, "Next run: ");
    assert_has(&steward.telegram.receipt().text, "set up the task \"tea\", once, on ");
    assert_eq!(steward.telegram.next().text, "*Tea* <now>");
    let run = steward.run_ending("tea", "ok");
    assert_eq!(
        (&run["delivery"], &run["cost"]["input"], &run["late"]),
        (&json!("delivered"), &json!(0), &json!(false))
    );
    assert_eq!((steward.model.count(), &steward.task("tea")["state"]), (2, &json!("done")));

    steward.model.will([say("fine"), say("fine")]);
    steward.telegram.exchange("later");
    assert_has(&steward.model.latest().last("user"), "tea: *Tea* <now>\nlater");
    steward.telegram.exchange("again");
    assert!(!steward.model.latest().last("user").contains("Tea"));
}

#[test]
fn a_time_is_that_of_the_tasks_zone_and_is_shown_locally() {
    let steward = Steward::new().with("TZ", "Pacific/Auckland");
    let result = steward
        .result_of("schedule", json!({"name": "lunch", "cron": "0 13 * * *", "message": "Eat"}));
    assert_has(&result, " 13:00. Tasks run only under `steward serve`");
    let next = steward.task("lunch")["next_run"].as_str().unwrap().to_owned();
    assert!(next.ends_with("T13:00:00+13:00") || next.ends_with("T13:00:00+12:00"), "{next}");

    let abroad = json!({"name": "call", "at": "2099-07-01 09:00", "timezone": "asia/tokyo", "message": "Call", "prompt": ""});
    assert_has(
        &steward.result_of("schedule", abroad),
        "09:00 in Asia/Tokyo, which is Wed 1 Jul 2099 12:00 in Pacific/Auckland",
    );
    assert_has(
        &steward.run(&["tasks"]).out,
        "lunch – message, every day at 13:00 (Pacific/Auckland)",
    );
}

#[test]
fn a_call_that_cannot_work_says_why_and_changes_nothing() {
    let steward = Steward::new();
    steward.result_of("schedule", json!({"name": "Rent", "cron": FAR, "message": "Pay"}));
    let wrong = [
        (json!({"name": "rent", "at": "in 1h", "message": "Other"}), "a task of this name exists"),
        (json!({"name": "a", "at": "2020-01-01 10:00", "message": "x"}), "has passed"),
        (json!({"name": "a", "message": "x"}), "give `at`, `every`, `cron` or `hook`"),
        (json!({"name": "a", "every": "1h"}), "give `message`, `prompt` or `script`"),
        (json!({"name": "a", "every": "1h", "message": "x", "prompt": "y"}), "without"),
        (json!({"name": "a", "every": "1h", "message": "x".repeat(17_000)}), "16 KiB"),
        (json!({"name": "a\u{202e}", "every": "1h", "message": "x"}), "visible characters"),
        (json!({"name": "Heartbeat", "every": "1h", "message": "x"}), "taken"),
        (json!({"name": "a", "every": "1h", "timezone": "Mars", "message": "x"}), "a time zone"),
        (
            json!({"name": "a", "every": "1h", "script": "true", "folders": ["archive:rw"]}),
            "is read-only",
        ),
        (
            json!({"name": "a", "every": "1h", "script": "true", "packages": ["-r x"]}),
            "`packages` takes",
        ),
        (json!({"name": "a", "every": "1h", "script": "/workspace/none.py"}), "none.py"),
        (
            json!({"name": "a", "every": "1h", "prompt": "x", "sends": ["https://a.test/"]}),
            "`sends` takes",
        ),
        (
            json!({"name": "a", "every": "1h", "prompt": "x", "secrets": ["KEY"]}),
            "is no secret for",
        ),
        (json!({"name": "rent", "action": "change", "at": "9:00"}), "Give `every` too"),
        (json!({"name": "new", "action": "add"}), "`action` is create"),
        (json!({"name": "rnet", "action": "delete"}), "Did you mean \"rent\"?"),
    ];
    for (arguments, expected) in wrong {
        assert_has(&steward.result_of("schedule", arguments), expected);
    }
    assert_eq!(steward.query("SELECT name || (plan ->> '$.work.message') FROM tasks"), ["RentPay"]);
}

#[test]
fn a_task_is_changed_paused_run_and_deleted_by_tool_and_by_both_commands() {
    let steward = Steward::new().serving();
    steward.schedule(json!({"name": "water plants", "cron": FAR, "message": "Water"}));
    steward.schedule(json!({"name": "pause water plants", "cron": FAR, "message": "Not this"}));
    assert_has(&steward.telegram.exchange("/tasks pause Water Plants"), "Paused");
    assert_has(
        &steward
            .schedule(json!({"action": "change", "name": "water plants", "message": "Water them"}))
            .0,
        "It is paused",
    );
    assert_has(&steward.telegram.exchange("/tasks"), "by the cron line 0 4 1 1 * (");
    assert_has(&steward.run(&["tasks", "run", "water plants"]).out, "Started");
    assert_eq!(steward.telegram.next().text, "Water them");
    steward.run_ending("water plants", "ok");
    assert_has(
        &steward.telegram.exchange("/tasks water plants"),
        "ok; by hand; delivered; no tokens",
    );
    assert_has(&steward.schedule(json!({"action": "resume", "name": "water plants"})).0, "1 Jan");
    assert_has(&steward.schedule(json!({"action": "list"})).0, "water plants – message");
    assert_has(&steward.telegram.exchange("/tasks delete water plants"), "Deleted");
    steward.run(&["tasks", "delete", "pause water plants"]);
    assert_eq!(steward.run(&["tasks", "--json"]).out, "[]\n");
    assert_eq!(steward.run(&["tasks", "run", "water plants"]).code, 1);
}

#[test]
fn after_downtime_a_task_runs_once_marked_late_and_a_restart_repeats_nothing() {
    let mut steward = Steward::new().with("TZ", "UTC").serving();
    let hour = (chrono::Timelike::hour(&chrono::Utc::now()) + 18) % 24;
    steward
        .schedule(json!({"name": "pills", "cron": format!("0 {hour} * * *"), "message": "Pills"}));
    let next = steward.task("pills")["next_run"].take();
    steward.signal(Signal::SIGKILL);
    steward.execute("UPDATE tasks SET due_at = due_at - 3 * 86400 WHERE name = 'pills'");
    steward.serve();
    let late = steward.telegram.next().text;
    assert!(
        late.starts_with("Pills\n\nLate: it was due on ")
            && late.ends_with("after 2 earlier runs that I missed."),
        "{late}"
    );
    steward.crash_once_delivered();
    assert_has(&steward.telegram.exchange("/ping"), "Pong");
    let task = steward.task("pills");
    assert_eq!((task["runs"].as_array().unwrap().len(), &task["next_run"]), (1, &next));
}

#[test]
fn a_reminder_that_cannot_be_delivered_stays_queued_and_does_not_read_ok() {
    let mut steward = Steward::new().serving();
    steward.schedule(json!({"name": "stretch", "cron": FAR, "message": "Stretch"}));
    steward.telegram.go_offline();
    steward.make_due("stretch");
    assert_eq!(steward.run_ending("stretch", "undelivered")["delivery"], "queued");
    steward.execute("UPDATE tasks SET due_at = unixepoch() WHERE name = 'stretch'");
    steward.crash_and_restart();
    wait_for("the next slot", || (steward.task("stretch")["runs"][0]["missed"] == 1).then_some(()));
    steward.telegram.go_online();
    assert_eq!(steward.telegram.next().text, "Stretch");
    steward.run_ending("stretch", "ok");

    let refuse_twice = || [(); 2].map(|()| ("sendmessage", error(400, "Bad Request: no")));
    steward.telegram.world().faults.extend(refuse_twice());
    steward.make_due("stretch");
    wait_for("the refusal", || {
        (steward.task("stretch")["runs"][0]["delivery"] == "refused").then_some(())
    });
    steward.run_ending("stretch", "undelivered");
    steward.crash_and_restart();
    assert_eq!(steward.telegram.next().text, "Stretch");
}

#[test]
fn a_report_goes_to_the_owners_own_chat_if_its_chat_is_gone_or_no_longer_theirs() {
    let mut steward = Steward::new().with("STEWARD_TELEGRAM__GROUPS", "-1007").serving();
    steward.model.will([
        call("schedule", json!({"name": "a", "cron": FAR, "message": "Private"})),
        say("done"),
    ]);
    steward.telegram.write_as(OWNER, in_topic(-1007, 5, json!({"text": "go"})));
    steward.telegram.next();
    steward.telegram.receipt();
    steward.make_due("a");
    assert_eq!(steward.telegram.next().request["message_thread_id"], 5);
    steward.run_ending("a", "ok");
    steward.telegram.world().faults.extend(
        [(); 2].map(|()| ("sendmessage", error(400, "Bad Request: message thread not found"))),
    );
    steward.make_due("a");
    assert_eq!(steward.telegram.next().request["chat_id"], OWNER);
    steward.env.remove("STEWARD_TELEGRAM__GROUPS");
    steward.crash_once_delivered();
    steward.make_due("a");
    assert_eq!(steward.telegram.next().request["chat_id"], OWNER);
}

#[test]
fn a_member_has_reminders_of_their_own_and_nothing_else() {
    let steward = Steward::new().with("STEWARD_TELEGRAM__MEMBERS", "2002").serving();
    steward.schedule(json!({"name": "owners-secret", "cron": FAR, "message": "x"}));
    let wanted = [
        json!({"name": "b", "cron": FAR, "prompt": "Read the notes"}),
        json!({"name": "b", "hook": "outside", "message": "x"}),
        json!({"name": "owners-secret", "action": "delete"}),
        json!({"name": "own", "at": "in 3s", "message": "Sam's"}),
    ];
    steward.model.will([calls(&wanted.map(|arguments| ("schedule", arguments))), say("done")]);
    steward.telegram.write_as(2002, in_chat(2002, json!({"text": "go"})));
    assert_eq!(steward.telegram.next().text, "done");
    let results = steward.model.latest().contents("tool");
    results
        .iter()
        .zip(["only reminders", "only reminders", "no task", "Saved"])
        .for_each(|(result, expected)| assert_has(result, expected));
    assert_eq!(steward.telegram.next().request["chat_id"], 2002);
    steward.telegram.write_as(2002, json!({"text": "/tasks"}));
    let listed = steward.telegram.next().text;
    assert!(listed.starts_with("own – ") && !listed.contains("secret"), "{listed}");
}

#[test]
fn a_prompt_runs_afresh_may_stay_silent_and_creates_no_tasks() {
    let steward = Steward::new().serving();
    steward.schedule(json!({"name": "brief", "cron": FAR, "prompt": "Remind me in a minute"}));
    steward.model.will([
        calls(&[
            ("schedule", json!({"name": "loop", "at": "in 1m", "message": "x"})),
            ("remember", json!({"fact": "Remind me in a minute"})),
        ]),
        say("**Rain** today").using(900, 0, 50),
    ]);
    steward.make_due("brief");
    let report = steward.telegram.next();
    assert_eq!(report.text, "Rain today\n\nFrom \"brief\".");
    let request = steward.model.latest();
    assert_eq!(request.contents("user").len(), 1);
    assert_has(&request.contents("tool")[0], "cannot create or change tasks");
    assert_eq!(steward.read("home/MEMORY.md"), "");
    assert!(steward.run_ending("brief", "ok")["cost"]["input"].as_u64().unwrap() >= 900);

    for silence in [say("Nothing new.\nNO_REPLY"), say("")] {
        steward.model.answer_with(move |_| silence.clone());
        steward.make_due("brief");
        steward.run_ending("brief", "silent");
    }
    steward.model.will([say("Take an umbrella")]);
    steward.telegram.reply_to(&report, "so?");
    assert_eq!(steward.telegram.next().text, "Take an umbrella");
    assert_has(
        &steward.model.latest().last("user"),
        "source=\"a task's report\">\nbrief: **Rain** today",
    );
    assert_has(&steward.telegram.exchange("/usage"), "\"brief\": ");
}

#[test]
fn two_that_are_due_at_once_each_run_once_though_one_lists_the_tasks() {
    let mut steward = Steward::new().serving();
    for name in ["first", "second"] {
        steward.schedule(json!({"name": name, "cron": FAR, "prompt": name}));
    }
    steward.model.answer_with(|request| match request.last("user").lines().last().unwrap() {
        "first" if request.contents("tool").is_empty() => {
            call("schedule", json!({"action": "list"}))
        }
        name => say(name),
    });
    steward.execute("UPDATE tasks SET due_at = unixepoch() WHERE name != 'heartbeat'");
    steward.crash_once_delivered();
    let mut said =
        [(); 2].map(|()| steward.telegram.next().text.lines().next().unwrap().to_owned());
    said.sort();
    assert_eq!(said, ["first", "second"]);
    assert_has(&steward.telegram.exchange("/ping"), "Pong");
    assert_eq!(
        (steward.model.count(), steward.query("SELECT conversation FROM jobs").len()),
        (7, 2)
    );
}

#[test]
fn a_prompt_outlasts_a_crash_and_an_outage_and_never_overlaps_itself() {
    let mut steward = Steward::new().serving();
    steward.schedule(json!({"name": "brief", "cron": FAR, "prompt": "Brief me"}));
    steward.model.will([say("lost").held(), say("News").held()]);
    steward.make_due("brief");
    steward.model.request(2);
    assert_has(&steward.run(&["tasks", "run", "brief"]).err, "has a run under way");
    steward.model.go_offline();
    steward.execute("UPDATE tasks SET due_at = unixepoch() WHERE name = 'brief'");
    steward.crash_once_delivered();
    wait_for("the wait", || {
        (steward.query("SELECT '' || is_active FROM runs WHERE ended_at IS NULL") == ["0"])
            .then_some(())
    });
    steward.model.go_online();
    steward.model.request(3);
    assert_eq!(steward.task("brief")["runs"].as_array().unwrap().len(), 1);
    steward.model.will([say("More").held()]);
    steward.model.release();
    assert_has(&steward.telegram.next().text, "News");

    steward.model.request(4);
    assert_has(&steward.telegram.exchange("/tasks pause brief"), "Paused");
    steward.run_ending("brief", "stopped");
    assert!(steward.query("SELECT conversation FROM inbox UNION SELECT conversation FROM runs WHERE ended_at IS NULL").is_empty());
}

#[test]
fn a_spent_budget_skips_a_prompt_and_does_not_pause_it() {
    let steward = Steward::new().with("STEWARD_BUDGET__DAILY_TOKENS", "50000").serving();
    steward.schedule(json!({"name": "poll", "every": "30m", "prompt": "Look"}));
    steward
        .model
        .will([call("read_file", json!({"path": "/folders/notes/todo.md"})).using(60_000, 0, 1)]);
    for _ in 0..4 {
        steward.make_due("poll");
        steward.run_ending("poll", "skipped");
    }
    assert_has(&steward.telegram.next().text, "today's budget of 50,000 tokens");
    assert_has(&steward.telegram.exchange("/ping"), "Pong");
    assert_eq!((steward.model.count(), &steward.task("poll")["state"]), (3, &json!("active")));
}

#[test]
fn a_reminder_goes_on_after_a_wrong_clock_and_in_a_new_chat() {
    let mut steward = Steward::new();
    let token = steward.env.remove("TELEGRAM_BOT_TOKEN").unwrap();
    steward.serve();
    steward.result_of("schedule", json!({"name": "a", "cron": FAR, "message": "Hello"}));
    let next = steward.task("a")["next_run"].take();
    steward.make_due("a");
    steward.execute("UPDATE tasks SET due_at = due_at + 1e8, changed_at = changed_at + 1e8");
    steward.env.insert("TELEGRAM_BOT_TOKEN", token);
    steward.crash_and_restart();
    wait_for("its real time", || (steward.task("a")["next_run"] == next).then_some(()));
    steward.make_due("a");
    assert_eq!(steward.telegram.next().text, "Hello");
}
