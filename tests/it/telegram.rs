//! The Telegram channel.

use std::time::Duration;

use serde_json::json;

use crate::support::telegram::{TOKEN, error};
use crate::support::*;

#[test]
fn the_pairing_link_makes_one_owner_and_nobody_else_reaches_the_model() {
    let mut steward = Steward::new().with("STEWARD_TELEGRAM__OWNERS", "").serving();
    let code = wait_for("the link", || {
        Some(
            steward
                .log()
                .split_once("https://t.me/steward_test_bot?start=")?
                .1
                .split_once('\n')?
                .0
                .to_owned(),
        )
    });
    let (start, stranger) = (json!({"text": format!("/start {code}")}), 666);
    for text in ["hello", "/start", "/start guess"] {
        steward.telegram.write_as(stranger, json!({"text": text}));
    }
    steward.telegram.write_as(OWNER, start.clone());
    assert_has(&steward.telegram.next().text, "Hello, I am Steward");
    wait_for("an empty outbox", || {
        steward.health().1["store"]["detail"].as_str()?.contains(" 0 ").then_some(())
    });

    steward.crash_and_restart();
    steward.telegram.write_as(stranger, start);
    steward.telegram.write_as(stranger, json!({"text": "hello"}));
    steward.telegram.write_as(
        OWNER,
        json!({"text": "in a group", "chat": {"id": -5, "type": "group", "title": "g"}}),
    );
    steward.model.will([say("hi")]);
    assert_eq!(steward.telegram.exchange("mine"), "hi");
    assert!(steward.telegram.world().sent.iter().all(|sent| sent.request["chat_id"] == OWNER));
    assert!(steward.model.count() == 1 && !steward.log().contains("t.me"));
}

#[test]
fn each_owner_has_a_conversation_that_waits_for_no_other() {
    let steward = Steward::new().with("STEWARD_TELEGRAM__OWNERS", "1001,1002").serving();
    steward.model.will([say("slow").held(), say("quick")]);
    steward.telegram.write("first owner");
    steward.model.request(0);
    steward.telegram.write_as(1002, json!({"text": "second owner"}));
    let reply = steward.telegram.next();
    assert_eq!((&reply.text[..], &reply.request["chat_id"]), ("quick", &json!(1002)));
    assert!(!steward.model.latest().body.to_string().contains("first owner"));
}

#[test]
fn a_long_reply_is_split_in_order_with_its_formatting_closed() {
    let steward = Steward::new().serving();
    let lines: Vec<_> = (0..400).map(|number| format!("if a < {number} {{ 😀 }}")).collect();
    steward.model.will([
        say(&format!("**Code:**\n```rust\n{}\n```", lines.join("\n"))),
        say(&"x".repeat(4097)),
    ]);
    steward.telegram.write("code");
    let parts = [steward.telegram.next(), steward.telegram.next()];
    assert_eq!(
        format!("{}\n{}", parts[0].text, parts[1].text),
        format!("Code:\n\n{}", lines.join("\n"))
    );
    assert!(
        parts[1].request["text"]
            .as_str()
            .unwrap()
            .starts_with("<pre><code class=\"language-rust\">if a &lt; ")
    );
    assert_eq!(
        [steward.telegram.exchange("long").len(), steward.telegram.next().text.len()],
        [4096, 1]
    );
}

#[test]
fn a_reply_survives_a_parse_error_and_a_rate_limit() {
    let steward = Steward::new().serving();
    let too_fast = json!({"ok": false, "error_code": 429, "description": "Too Many Requests", "parameters": {"retry_after": 1}});
    steward.telegram.world().faults.extend(
        [too_fast, error(400, "Bad Request: can't parse entities: x")]
            .map(|fault| ("sendmessage", fault)),
    );
    steward.model.will([say("**A <a@example.com>** [b](https://b.example/) *open")]);
    assert_eq!(steward.telegram.exchange("hi"), "A a@example.com b (https://b.example/) *open");
    let tries = steward.telegram.calls_of("sendmessage");
    assert!(tries[1].1 - tries[0].1 >= Duration::from_secs(1));
    assert!(tries[2].0["parse_mode"].is_null());
}

#[test]
fn a_slow_run_shows_one_progress_message_that_the_answer_replaces() {
    let steward = Steward::new().serving();
    steward.model.will([call("read_file", json!({"path": "."})), say("answer").held()]);
    steward.telegram.write("slow");
    let progress = wait_for("progress", || steward.telegram.world().sent.first().cloned());
    assert_has(&progress.text, "Working…");
    steward.model.release();
    assert_eq!(steward.telegram.next().text, "answer");
    assert_eq!(
        wait_for("its removal", || steward.telegram.calls_of("deletemessage").pop()).0["message_id"],
        progress.id
    );
    assert_eq!(steward.telegram.world().sent.len(), 2);
}

#[test]
fn commands_work_mid_run_and_while_the_model_is_down() {
    let steward = Steward::new().serving();
    steward.model.will([say("never").held(), say("fresh")]);
    steward.telegram.write("old topic");
    steward.model.request(0);
    for (command, expected) in [
        ("/start", "Hello"),
        ("/help", "/folders/notes"),
        ("/ping", "working"),
        ("/stpo", "Try /stop"),
        ("/reset", "new conversation"),
        ("/stop", "Nothing is running"),
    ] {
        assert_has(&steward.telegram.exchange(command), expected);
    }
    assert_eq!(steward.telegram.exchange("new topic"), "fresh");
    assert!(!steward.model.latest().body.to_string().contains("old topic"));

    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let steward = Steward::new().with("OPENAI_BASE_URL", &format!("http://{closed}/v1")).serving();
    assert_eq!(steward.health().1["model"]["status"], "failing");
    assert_has(&steward.telegram.exchange("hi"), "does not answer");
    assert_has(&steward.telegram.exchange("/stop"), "Stopped");
    assert_has(&steward.telegram.exchange("/ping"), "idle");
}

#[test]
fn failing_polls_are_named_in_health_and_tried_again() {
    let steward = Steward::new();
    let conflict = error(
        409,
        "Conflict: terminated by other getUpdates request; make sure that only one bot instance is running",
    );
    let echo = error(404, &format!("no route to /bot{TOKEN}/getUpdates"));
    steward
        .telegram
        .world()
        .faults
        .extend([echo].into_iter().chain(vec![conflict; 99]).map(|fault| ("getupdates", fault)));
    let steward = steward.serving();
    wait_for("the cause", || {
        steward.health().1["telegram"]["detail"].as_str()?.contains("409").then_some(())
    });
    assert_eq!(steward.health().0, 503);
    assert_has(&steward.log(), "/bot[hidden]/getUpdates");
    steward.telegram.world().faults.clear();
    assert_has(&steward.telegram.exchange("/ping"), "Pong");
    assert_has(steward.health().1["telegram"]["detail"].as_str().unwrap(), "another program");
}

#[test]
fn a_file_that_never_goes_through_does_not_hold_up_the_chat() {
    let steward = Steward::new().serving();
    steward.telegram.world().faults.extend(vec![("senddocument", json!("<html>413</html>")); 99]);
    steward
        .model
        .will([call("send_file", json!({"path": "/folders/notes/todo.md"})), say("There.")]);
    assert_has(&steward.telegram.exchange("send it"), "I could not send");
    assert_eq!(steward.telegram.next().text, "There.");
}

#[test]
fn a_message_newer_than_the_library_is_still_answered() {
    let steward = Steward::new().serving();
    steward.model.will([say("ok")]);
    let entities = json!([{"type": "date_time", "offset": 0, "length": 4, "unix_time": 1}]);
    steward.telegram.write_as(OWNER, json!({"text": "noon", "entities": entities}));
    assert_eq!(steward.telegram.next().text, "ok");
    steward.telegram.write_as(OWNER, json!({"pinned_message": {}}));
    steward.telegram.write_as(OWNER, json!({"not_invented_yet": {}}));
    assert_has(&steward.telegram.next().text, "did not see the attachment");
    assert_has(&steward.telegram.exchange("/ping"), "Pong");
}

#[test]
fn an_update_acts_once_however_often_it_comes_and_whatever_its_id() {
    let steward = Steward::new().serving();
    steward.model.will([say("one"), say("two")]);
    steward.telegram.world().forgets_offsets = true;
    assert_eq!(steward.telegram.exchange("first"), "one");
    wait_for("repeats", || (steward.telegram.calls_of("getupdates").len() > 5).then_some(()));
    steward.telegram.world().forgets_offsets = false;
    wait_for("the acknowledgement", || steward.telegram.world().updates.is_empty().then_some(()));

    wait_for("a poll with no offset", || {
        steward.telegram.calls_of("getupdates").pop().filter(|(poll, _)| poll["offset"].is_null())
    });
    steward.telegram.world().next_update = 5;
    assert_eq!(steward.telegram.exchange("second"), "two");
}

#[test]
fn what_cannot_be_read_is_named_to_both_the_owner_and_the_model() {
    let steward = Steward::new().serving();
    steward.model.will([say("ok")]);
    let sticker = json!({"file_id": "a", "file_unique_id": "a"});
    steward.telegram.write_as(OWNER, json!({"sticker": sticker, "caption": "what is this?"}));
    assert_has(&steward.telegram.next().text, "did not see the sticker");
    assert_has(&steward.model.request(0).last("user"), "cannot see: sticker.]\nwhat is this?");
}

#[test]
fn help_explains_each_topic_that_it_lists_and_the_menu_has_every_command() {
    let steward = Steward::new().serving();
    let help = steward.telegram.exchange("/help");
    let topics = help.split_once("says more, on: ").unwrap().1.trim_end_matches('.');
    for topic in topics.split(", ").chain(["Budgets", "/undo"]) {
        assert_has(&steward.telegram.exchange(&format!("/help {topic}")), "For example");
    }
    assert_has(&steward.telegram.exchange("/help xyzzy"), topics);
    let menu = wait_for("the menu", || steward.telegram.calls_of("setmycommands").pop()).0;
    for entry in menu["commands"].as_array().unwrap() {
        assert_has(&help, &format!("/{} – ", entry["command"].as_str().unwrap()));
    }
    assert_eq!(menu["commands"].as_array().unwrap().len(), help.matches(" – ").count());
}

#[test]
fn a_connection_that_goes_silent_is_named_in_health_and_made_again() {
    let held = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let holder = held.clone();
    let port = serve_tcp(move |stream| holder.lock().unwrap().push(stream));
    let url = format!("http://127.0.0.1:{port}");
    let steward = Steward::new().with("STEWARD_TELEGRAM__API_URL", &url).serving();
    wait_for("the cause", || {
        std::thread::sleep(Duration::from_millis(200));
        steward.health().1["telegram"]["detail"].as_str()?.contains("silent for").then_some(())
    });
    assert_eq!(steward.health().0, 503);
    // The poll and the question for the bot's name, twice each.
    wait_for("another poll", || (held.lock().unwrap().len() >= 4).then_some(()));
}
