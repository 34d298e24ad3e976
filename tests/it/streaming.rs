//! Answers that show in Telegram while they are written.

use std::time::Duration;

use serde_json::json;

use crate::support::telegram::in_chat;
use crate::support::*;

/// Each piece follows a call of `release`.
fn in_pieces(pieces: &[&str]) -> Turn {
    let add = |rest: Turn, piece: &&str| Turn::Paused(vec![json!({"content": piece})], rest.into());
    pieces.iter().rev().fold(say(" End."), add)
}

#[test]
fn a_private_chat_gets_drafts_a_second_apart_with_no_live_link() {
    let steward = Steward::new().serving();
    let drafts = |count| {
        wait_for("a draft", || {
            Some(steward.telegram.calls_of("sendmessagedraft")).filter(|all| all.len() == count)
        })
    };
    steward.model.will([in_pieces(&["**See** [this](https://a.example/x)", " or b.example/y"])]);
    steward.telegram.write("hi");
    assert_eq!(drafts(1)[0].0["text"], "<b>See</b> this");
    steward.model.release();
    let both = drafts(2);
    assert_eq!(both[1].0["text"], "<b>See</b> this or <code>b.example/y</code>");
    assert!(both[1].1 - both[0].1 >= Duration::from_millis(900));
    steward.model.release();
    assert_eq!(steward.telegram.next().text, "See this or b.example/y End.");
    assert_eq!(steward.telegram.world().sent.len(), 1);
}

#[test]
fn a_pause_that_telegram_asks_of_a_draft_holds_for_all_that_follows() {
    let steward = Steward::new().serving();
    let too_fast = json!({"ok": false, "error_code": 429, "description": "Too Many Requests", "parameters": {"retry_after": 3}});
    steward.telegram.world().faults.push_back(("sendmessagedraft", too_fast));
    steward.model.will([in_pieces(&["One", " two"])]);
    steward.telegram.write("hi");
    let (_, refused) = wait_for("a draft", || steward.telegram.calls_of("sendmessagedraft").pop());
    steward.model.release();
    std::thread::sleep(Duration::from_millis(1500));
    steward.model.release();
    assert_eq!(steward.telegram.next().text, "One two End.");
    let world = steward.telegram.world();
    let mut later =
        world.calls.iter().filter(|(method, _, at)| method.starts_with("send") && *at > refused);
    assert!(later.all(|(.., at)| *at - refused >= Duration::from_secs(3)));
}

#[test]
fn a_group_gets_one_silent_message_that_grows_and_that_the_answer_replaces() {
    let steward = Steward::new().with("STEWARD_TELEGRAM__GROUPS", "-7").serving();
    steward.model.will([in_pieces(&["One", " two"])]);
    steward.telegram.write_as(OWNER, in_chat(-7, json!({"text": "hi"})));
    let first = wait_for("the start", || steward.telegram.world().sent.first().cloned());
    steward.model.release();
    let (edit, at) = wait_for("more", || steward.telegram.calls_of("editmessagetext").pop());
    assert_eq!((&first.text[..], &edit["text"]), ("One", &json!("One two")));
    assert!(at - first.at >= Duration::from_millis(2900));
    steward.model.release();
    assert_eq!(steward.telegram.next().text, "One two End.");
    assert_eq!(
        wait_for("its removal", || steward.telegram.calls_of("deletemessage").pop()).0["message_id"],
        first.id
    );
}
