//! Members, and groups.

use serde_json::{Value, json};

use crate::gate::post;
use crate::support::model::calls;
use crate::support::steward::SECRET;
use crate::support::telegram::{Sent, in_chat};
use crate::support::*;

const SAM: i64 = 2002;
const GROUP: i64 = -1007;
const PRIVATE: [&str; 6] =
    ["owner-soul", "owner-user", "owner-fact", "owner-scratch", "buy milk", "HOME_KEY"];

fn with_private_things(settings: &str) -> Steward {
    let steward = Steward::new().configured(settings);
    let files = ["SOUL.md", "USER.md", "MEMORY.md", "workspace/owner-scratch"];
    files
        .iter()
        .zip(PRIVATE)
        .for_each(|(file, content)| steward.write(&format!("home/{file}"), content));
    steward.set_secret("HOME_KEY", &steward.site.address, SECRET);
    steward.policy("rules: [{action: '*', decision: allow}]");
    steward.serving()
}

fn snooping() -> Turn {
    calls(&[
        bash(
            "ls -R /workspace /folders /skills; cat /workspace/* /folders/*/*; env; echo mine > own",
        ),
        ("read_file", json!({"path": "/folders/notes/todo.md"})),
        ("send_file", json!({"path": "/workspace/../folders/notes/todo.md"})),
        ("write_file", json!({"path": "/folders/notes/todo.md", "content": ""})),
        ("remember", json!({"fact": "Likes jam."})),
    ])
}

#[track_caller]
fn assert_saw_nothing_private(steward: &Steward) {
    let seen = steward.model.latest().raw;
    assert_has(&seen, "Exit code 0");
    assert!(!PRIVATE.iter().any(|private| seen.contains(private)), "{seen}");
    assert_eq!(
        [steward.read("notes/todo.md"), steward.read("home/MEMORY.md")],
        ["buy milk\n", "owner-fact"]
    );
    assert!(!steward.path("home/workspace/own").exists());
}

fn from(steward: &Steward, user: i64, text: &str) -> Sent {
    steward.telegram.write_as(user, json!({"text": text}));
    steward.telegram.next()
}

#[test]
fn a_member_has_nothing_of_the_owners_and_cannot_change_policy_or_model() {
    let steward = with_private_things("telegram: {members: [2002]}");
    steward.model.will([snooping(), say("done")]);
    let reply = from(&steward, SAM, "Likes jam.");
    assert_eq!((&reply.text[..], &reply.request["chat_id"]), ("done", &json!(SAM)));
    assert_saw_nothing_private(&steward);
    assert_eq!(steward.read("home/guests/2002/workspace/own"), "mine\n");
    assert_has(&steward.read("home/guests/2002/MEMORY.md"), "Likes jam.");

    steward.model.will([
        call("write_file", json!({"path": "/folders/notes/new", "content": "x"})),
        say("done"),
    ]);
    steward.telegram.exchange("owner's work");
    for (command, expected) in [
        ("/policy", "Only my owner"),
        ("/policy read-only on", "Only my owner"),
        ("/model other", "Only my owner"),
        ("/usage", "Only my owner"),
        ("/undo", "nothing to undo"),
        ("/undo list", "nothing to undo"),
        ("/undo 2", "changed no mapped folder"),
        ("/help", "Folders: /workspace\n"),
    ] {
        assert_has(&from(&steward, SAM, command).text, expected);
    }
    assert_eq!(steward.read("notes/new"), "x");
}

#[test]
fn a_members_question_goes_to_the_owner_whatever_the_owner_allows_themselves() {
    let mut steward = with_private_things("telegram: {members: [{id: 2002, name: Sam}]}");
    let with_secret = json!({"url": steward.site.url("/secret"), "headers": {"x-key": "steward-secret-HOME_KEY"}});
    let own_url = steward.site.url("/lights");
    steward.model.will([calls(&[
        ("web_fetch", with_secret),
        post(&steward, "/one", "1"),
        ("web_fetch", json!({"url": own_url})),
    ])]);
    let asked = |steward: &Steward| {
        let mut both = [steward.telegram.next(), steward.telegram.next()];
        both.sort_by_key(|sent| sent.request["chat_id"].as_i64());
        let [question, notice] = both;
        assert!(
            question.text.starts_with("For Sam: Send a ") && question.buttons() == ["Yes", "No"],
            "{question:?}"
        );
        assert!(question.request["chat_id"] == OWNER && notice.text.contains("my owner's yes"));
        question
    };
    steward.telegram.write_as(SAM, json!({"text": own_url}));
    let question = asked(&steward);
    steward.telegram.press(SAM, &question, "Yes");
    assert_has(&from(&steward, SAM, "yes").text, "Only my owner");

    steward.model.will([say("a"), say("b"), say("done")]);
    assert_has(&steward.telegram.exchange("ok"), "still open");
    assert_eq!(
        [steward.telegram.next().text, steward.telegram.exchange("my own matter")],
        ["a", "b"]
    );
    steward.crash_once_delivered();
    assert!(steward.site.hits().is_empty());
    steward.telegram.press(OWNER, &question, "Yes");
    steward.telegram.reply_to(&asked(&steward), "no");
    assert_eq!(steward.telegram.next().request["chat_id"], SAM);
    assert_eq!(steward.site.lines(), ["POST /one"]);
    assert_has(&steward.model.latest().contents("tool")[0], "secrets are the owner's alone");
}

#[test]
fn what_is_granted_to_a_member_works_and_is_gone_with_the_grant() {
    let granted =
        "telegram: {members: [{id: 2002, memory: true, folders: {notes: ro, archive: rw}}]}";
    let mut steward = with_private_things(granted);
    steward.model.will([
        shell("cat /folders/notes/*; touch /folders/notes/x /folders/archive/x"),
        say("done"),
        say("ok"),
    ]);
    from(&steward, SAM, "go");
    let request = steward.model.latest();
    assert!(
        request.last("tool").contains("buy milk")
            && request.last("tool").matches("Read-only file system").count() == 2
    );
    assert_has(&request.last("system"), "owner-fact");

    steward.write(
        "home/config.yaml",
        steward
            .read("home/config.yaml")
            .replace("memory: true, folders: {notes: ro, archive: rw}", "name: Sam"),
    );
    steward.crash_once_delivered();
    from(&steward, SAM, "what did you see?");
    assert!(!PRIVATE.iter().any(|private| steward.model.latest().raw.contains(private)));

    steward.write("home/config.yaml", "telegram:\n  members:\n  - {id: 1, folders: {nots: rw}}");
    assert_has(
        &steward.run(&["config", "check"]).err,
        "config.yaml:3: telegram.members.0.folders.nots: no mapped",
    );
}

fn in_group(steward: &Steward, user: i64, fields: Value) {
    steward.telegram.write_as(user, in_chat(GROUP, fields));
}

#[test]
fn in_a_group_only_an_owner_who_addresses_the_bot_is_heard_and_nothing_private_is_used() {
    let steward = with_private_things("telegram: {members: [2002]}");
    for (user, text) in [
        (666, "@steward_test_bot hi"),
        (SAM, "/ping"),
        (OWNER, "hi all"),
        (OWNER, "/ping@other_bot"),
        (OWNER, "/roll"),
    ] {
        in_group(&steward, user, json!({"text": text}));
    }
    steward.model.will([snooping(), calls(&[post(&steward, "/", "x")]), say("done")]);
    let friends = json!({"message_id": 1, "from": {"id": 666}, "text": "a friend's words"});
    in_group(
        &steward,
        OWNER,
        json!({"text": "@Steward_test_bot, look", "reply_to_message": friends}),
    );
    let question = steward.telegram.next();
    assert_eq!(question.request["chat_id"], GROUP);
    assert_saw_nothing_private(&steward);
    let first = steward.model.request(0).last("user");
    assert!(
        first.contains("a friend's words\n</outside")
            && first.ends_with(">\nlook")
            && !first.contains("hi all"),
        "{first}"
    );

    steward.telegram.press(666, &question, "Yes");
    steward.telegram.reply_as(SAM, &question, "yes");
    for (command, expected) in
        [("/usage@steward_test_bot", "Only my owner"), ("/start", "add -1007 to telegram.groups")]
    {
        in_group(&steward, OWNER, json!({"text": command}));
        assert_has(&steward.telegram.next().text, expected);
    }
    assert!(steward.site.hits().is_empty());
    steward.telegram.reply_to(&question, "yes");
    assert_eq!((&steward.telegram.next().text[..], steward.site.hits().len()), ("done", 1));
}

#[test]
fn an_enabled_group_is_the_owners_own_until_it_is_no_longer_enabled() {
    let mut steward = with_private_things("telegram: {groups: [-1007]}");
    steward.model.will([
        call("read_file", json!({"path": "/folders/notes/todo.md"})),
        say("done"),
        say("ok"),
    ]);
    in_group(&steward, 666, json!({"text": "a stranger"}));
    in_group(
        &steward,
        OWNER,
        json!({"text": "to a friend", "reply_to_message": {"message_id": 1, "from": {"id": 666}}}),
    );
    in_group(&steward, OWNER, json!({"text": "my list?"}));
    assert_eq!(steward.telegram.next().text, "done");
    let seen = steward.model.latest().raw;
    assert!(
        seen.contains("buy milk")
            && seen.contains("owner-fact")
            && !seen.contains("stranger")
            && !seen.contains("friend")
    );

    steward.write("home/config.yaml", "{}");
    steward.crash_once_delivered();
    in_group(&steward, OWNER, json!({"text": "@steward_test_bot again"}));
    assert_eq!(steward.telegram.next().text, "ok");
    assert!(!PRIVATE.iter().any(|private| steward.model.latest().raw.contains(private)));
}

#[test]
fn in_a_group_a_bare_yes_approves_nothing_and_a_key_after_a_mention_is_erased() {
    let steward = Steward::new().with("STEWARD_TELEGRAM__GROUPS", "-1007").serving();
    steward.model.will([calls(&[post(&steward, "/", "x")])]);
    for (text, expected) in [
        ("post it", "POST"),
        ("ok", "answer it again"),
        ("@steward_test_bot /model other sk-1234567890", "Switched"),
    ] {
        in_group(&steward, OWNER, json!({"text": text}));
        assert_has(&steward.telegram.next().text, expected);
    }
    assert!(
        steward.site.hits().is_empty() && steward.telegram.calls_of("deletemessage").len() == 1
    );
}

#[test]
fn a_member_undoes_their_own_run_only_while_the_folder_is_theirs() {
    let mut steward = Steward::new()
        .configured("telegram: {members: [{id: 2002, folders: {notes: rw}}]}")
        .serving();
    steward.model.will([
        call("write_file", json!({"path": "/folders/notes/new", "content": "x"})),
        say("done"),
    ]);
    from(&steward, SAM, "write");
    assert_has(&from(&steward, SAM, "/undo").text, "Undid");
    steward.write(
        "home/config.yaml",
        steward.read("home/config.yaml").replace("notes: rw", "notes: ro"),
    );
    steward.crash_once_delivered();
    assert_has(&from(&steward, SAM, "/undo").text, "no longer write");
    assert!(!steward.path("notes/new").exists());
}

#[test]
fn a_members_troubles_are_told_once_with_no_details_and_leave_steward_healthy() {
    let steward = Steward::new().configured("telegram: {members: [2002, 2003]}").serving();
    steward.write("home/guests/2003", "not a folder");
    let told = from(&steward, 2003, "hi").text;
    assert!(told.starts_with("I set aside \"hi\"") && !told.contains("guests"), "{told}");
    steward.model.will([Turn::Status(401, "account acme-42".into()), say("unseen")]);
    assert_eq!(from(&steward, SAM, "hi").text, "I get no answer from my model. My log says why.");

    let blocked = telegram::error(403, "Forbidden: bot was blocked by the user");
    steward.telegram.world().faults.extend(vec![("sendmessage", blocked); 2]);
    steward.telegram.write_as(SAM, json!({"text": "bye"}));
    wait_for("the reply to be dropped", || {
        steward.log().contains("Telegram rejected a message").then_some(())
    });
    assert_eq!(steward.health().0, 200);
}

#[test]
fn at_the_days_limit_a_member_has_the_owner_asked_once() {
    let steward =
        Steward::new().configured("telegram: {members: [2002]}\nbudget: {daily_tokens: 50}");
    let mut steward = steward.serving();
    steward.model.will([say("one"), say("two and three")]);
    from(&steward, SAM, "1");
    let sent = [from(&steward, SAM, "2"), steward.telegram.next()];
    let offer = sent.iter().find(|sent| sent.request["chat_id"] == OWNER).unwrap();
    assert_has(&from(&steward, SAM, "3").text, "limit on spending");
    steward.crash_once_delivered();
    assert_has(&from(&steward, SAM, "/ping").text, "waiting");
    steward.telegram.press(OWNER, offer, "Yes");
    assert_eq!(steward.telegram.next().text, "two and three");
}

#[test]
fn a_members_offer_ends_with_a_no_or_once_there_is_budget_again() {
    let steward = Steward::new()
        .configured("telegram: {members: [2002]}\nbudget: {daily_tokens: 150}")
        .serving();
    steward.model.will([say("one").using(200, 0, 0), say("mine").using(1, 0, 1), say("theirs")]);
    from(&steward, SAM, "1");
    let offer = |text| {
        let sent = [from(&steward, SAM, text), steward.telegram.next()];
        sent.into_iter().find(|sent| sent.request["chat_id"] == OWNER).unwrap()
    };
    let first = offer("2");
    from(&steward, SAM, "3");
    steward.telegram.press(OWNER, &first, "No");
    assert_has(&steward.telegram.next().text, "left it there");
    assert_has(&from(&steward, SAM, "/ping").text, "idle");

    offer("4");
    steward.telegram.write("my own");
    steward.telegram.press(OWNER, &steward.telegram.next(), "Yes");
    assert_eq!(steward.telegram.next().text, "mine");
    from(&steward, SAM, "5");
    assert_eq!(steward.telegram.next().text, "theirs");
}
