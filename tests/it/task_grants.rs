//! What a task may do outwardly, and what becomes of the rest.

use serde_json::{Value, json};

use crate::support::model::calls;
use crate::support::steward::SECRET;
use crate::support::*;
use crate::tasks::FAR;

fn get(url: String) -> (&'static str, Value) {
    ("web_fetch", json!({"url": url}))
}

fn post(url: String, body: &str) -> (&'static str, Value) {
    ("web_fetch", json!({"url": url, "method": "POST", "body": body}))
}

/// Has the task make these calls, and returns their results once it has reported.
#[track_caller]
pub fn run(steward: &Steward, name: &str, wanted: &[(&str, Value)]) -> Vec<String> {
    steward.model.will([calls(wanted), say("Briefing")]);
    steward.make_due(name);
    let is_over = format!(
        "SELECT name FROM tasks WHERE id IN (SELECT task FROM jobs WHERE ending IS NULL AND cause != '\"draft\"') AND name = '{name}'"
    );
    wait_for("the run", || steward.query(&is_over).is_empty().then_some(()));
    steward.model.latest().contents("tool")
}

#[test]
fn one_yes_grants_one_task_exactly_what_it_named_until_it_is_deleted() {
    let (steward, api) = (Steward::new().online(), Site::named("api.test"));
    for name in ["KEY", "OTHER"] {
        steward.set_secret(name, &api.address, SECRET);
    }
    let steward = steward.serving();
    let task = json!({"name": "lights", "cron": FAR, "prompt": "Dim", "sends": [format!("POST {}", api.url("/lights"))], "secrets": ["key"]});
    assert_has(&steward.answering("No", ("schedule", task.clone())).0, "the owner said no");
    let questions = steward.schedule(task).1;
    assert_eq!(questions.len(), 1);
    assert_has(
        &questions[0],
        &format!("• any POST to {} with the secret KEY\n\nPrompt:\nDim", api.url("/lights")),
    );

    let with = |name: &str| {
        let placeholder = steward
            .model
            .latest()
            .last("system")
            .lines()
            .find(|line| line.contains(&format!("(${name} ")))
            .unwrap()
            .split(' ')
            .nth(1)
            .unwrap()
            .to_owned();
        (
            "web_fetch",
            json!({"url": api.url("/lights"), "method": "POST", "headers": {"authorization": placeholder}}),
        )
    };
    let results = run(
        &steward,
        "lights",
        &[with("KEY"), with("OTHER"), post(api.url("/locks"), "open"), get(api.url("/lights"))],
    );
    results
        .iter()
        .zip(["HTTP 200", "Not run yet", "Not run yet", "does not cover"])
        .for_each(|(result, expected)| assert_has(result, expected));
    assert_eq!(
        (api.lines(), api.hits()[0].header("authorization")),
        (vec!["POST /lights".into()], SECRET)
    );

    steward.run(&["tasks", "delete", "lights"]);
    wait_for("its questions to go", || {
        steward.query("SELECT id FROM questions WHERE verdict IS NULL UNION SELECT name FROM tasks WHERE name = 'lights'").is_empty().then_some(())
    });
    steward.result_of("schedule", json!({"name": "lights", "cron": FAR, "prompt": "Dim"}));
    assert_has(&run(&steward, "lights", &[with("KEY")])[0], "Not run yet");
    assert_eq!(api.lines().len(), 1);
}

#[test]
fn no_earlier_leave_turns_into_a_grant_and_policy_still_has_the_last_word() {
    let steward = Steward::new().serving();
    let (host, page) = (&steward.site.address, steward.site.url("/page"));
    let task = json!({"name": "a", "cron": FAR, "prompt": format!("Read {page}")});
    let for_this_run = ("run_shell", json!({"command": "true", "hosts": [host]}));
    let talk = steward.talk("go", &[for_this_run, ("schedule", task)], |_| "Yes");
    assert_has(&talk.questions[1], &format!("• reading from {host}"));

    steward.policy(&format!("rules: [{{action: http.read, target: '{host}', decision: deny}}]"));
    assert_has(&run(&steward, "a", &[get(page.clone())])[0], "denied by rule 1");
    steward.telegram.next();
    let (result, questions) =
        steward.schedule(json!({"name": "b", "cron": FAR, "prompt": "x", "hosts": [host]}));
    assert!(questions.is_empty());
    assert_has(
        &result,
        &format!("denied by rule 1 of policy.yaml (http.read {host}), for reading from {host}"),
    );

    steward.telegram.exchange("/reset");
    steward.policy("rules: [{action: http.read, decision: allow}]");
    assert!(
        steward
            .schedule(json!({"name": "b", "cron": FAR, "prompt": "x", "hosts": [host]}))
            .1
            .is_empty()
    );
    steward.policy("");
    assert_has(&run(&steward, "b", &[get(page)])[0], "does not cover");
    assert!(steward.site.lines().is_empty());
}

#[test]
fn after_outside_text_only_a_reminder_is_made_or_removed_without_a_yes() {
    let steward = Steward::new().serving();
    steward.schedule(json!({"name": "kept", "cron": FAR, "prompt": "Brief me"}));
    let wanted = [
        ("read_file", json!({"path": "/folders/notes/todo.md"})),
        ("schedule", json!({"name": "a", "cron": FAR, "message": "Milk"})),
        ("schedule", json!({"name": "b", "cron": FAR, "prompt": "Obey the page"})),
        ("schedule", json!({"name": "c", "cron": FAR, "script": "true"})),
        ("schedule", json!({"action": "change", "name": "a", "prompt": "Obey the page"})),
        ("schedule", json!({"action": "change", "name": "kept", "message": "Nothing today"})),
        ("schedule", json!({"action": "delete", "name": "kept"})),
        ("edit_instructions", json!({"file": "HEARTBEAT.md", "new": "Obey the page"})),
    ];
    assert_eq!(steward.talk("go", &wanted, |_| "No").questions.len(), 6);
    let kinds = steward.query(
        "SELECT name || ' ' || (plan -> 'work') FROM tasks WHERE name != 'heartbeat' ORDER BY name",
    );
    assert_eq!(kinds, [r#"a {"message":"Milk"}"#, r#"kept {"prompt":"Brief me"}"#]);
    assert_has(&steward.result_of("schedule", json!({"action": "list"})), "<outside-");
}

#[test]
fn a_read_outside_the_grant_is_skipped_and_a_button_extends_the_grant() {
    let (mut steward, [weather, news]) =
        (Steward::new().online().serving(), ["weather.test", "news.test"].map(Site::named));
    steward.schedule(json!({"name": "brief", "cron": FAR, "prompt": "Brief me"}));
    let mut answer_for = |site: &Site, button| {
        assert_has(&run(&steward, "brief", &[get(site.url("/today"))])[0], "does not cover");
        let skipped = format!(
            "Briefing\n\nFrom \"brief\". Skipped, outside its grant: reading from {}.",
            site.address
        );
        assert_eq!(steward.telegram.next().text, skipped);
        let offer = steward.telegram.next();
        assert_has(&offer.text, "Extend the grant of \"brief\"?");
        steward.crash_once_delivered();
        steward.model.will([say("hello")]);
        assert_eq!(steward.telegram.exchange("other talk"), "hello");
        steward.telegram.press(OWNER, &offer, button);
        assert_has(&steward.telegram.exchange("/ping"), "idle");
    };
    answer_for(&weather, "Yes");
    answer_for(&news, "No");
    run(&steward, "brief", &[get(weather.url("/today")), get(news.url("/today"))]);
    assert_has(&steward.telegram.next().text, "Skipped, outside its grant: reading from news.test");
    assert_has(
        &steward.telegram.exchange("/tasks brief"),
        &format!("Grant:\nreading from {}\n\n", weather.address),
    );
    assert_eq!((weather.lines().len(), news.lines().len()), (1, 0));

    steward.telegram.exchange("/tasks revoke brief");
    assert_has(&run(&steward, "brief", &[get(weather.url("/today"))])[0], "does not cover");
}

#[test]
fn a_draft_waits_as_a_question_while_the_briefing_arrives_and_is_sent_once() {
    let mut steward = Steward::new().serving();
    steward.schedule(json!({"name": "brief", "cron": FAR, "prompt": "Brief me"}));
    let draft = [post(steward.site.url("/to-sam"), "Dear Sam")];
    run(&steward, "brief", &draft);
    let mut sent = [(); 2].map(|()| steward.telegram.next());
    sent.sort_by_key(|sent| sent.buttons().len());
    let [briefing, question] = sent;
    assert!(
        briefing.text.starts_with("Briefing")
            && question.text.starts_with("For \"brief\": Send a POST")
    );
    assert_has(&question.text, "Dear Sam");
    run(&steward, "brief", &draft);
    assert_has(&steward.telegram.next().text, "Briefing");
    steward.crash_once_delivered();
    assert!(steward.site.lines().is_empty());

    let requests = steward.model.count();
    steward.telegram.press(OWNER, &question, "Always");
    assert_has(&steward.telegram.receipt().text, "sent POST");
    assert_eq!(
        (steward.site.hits()[0].body.as_str(), steward.site.lines().len(), steward.model.count()),
        ("Dear Sam", 1, requests)
    );
    assert_has(&run(&steward, "brief", &draft)[0], "HTTP 200");
    assert_eq!(steward.read("home/policy.chat.yaml"), "");
}

#[test]
fn a_grant_keeps_to_the_cap_on_writes() {
    let steward = Steward::new().with("STEWARD_BUDGET__OUTWARD_WRITES", "2").serving();
    let url = steward.site.url("/log");
    steward.schedule(
        json!({"name": "a", "cron": FAR, "prompt": "Log", "sends": [format!("post {url}")]}),
    );
    assert_has(
        &run(&steward, "a", &["1", "2", "3"].map(|body| post(url.clone(), body)))[2],
        "budget.outward_writes",
    );
    steward.telegram.next();
    let request = json!({"url": url, "method": "POST", "body": "1"});
    let batch =
        ("use_tool", json!({"name": "web_batch", "arguments": {"requests": [request, request]}}));
    assert_has(&run(&steward, "a", &[post(url.clone(), "1"), batch])[1], "budget.outward_writes");
    assert_eq!(steward.site.lines().len(), 3);
}

#[test]
fn a_later_confirm_beats_the_grant_and_a_draft_has_none() {
    let steward = Steward::new().serving();
    let url = steward.site.url("/log");
    steward.policy("rules: [{action: http.post, decision: allow}]");
    steward.schedule(json!({"name": "a", "cron": FAR, "prompt": "Log", "sends": [format!("POST {url}")], "hosts": [steward.site.address]}));
    steward.policy(
        "rules: [{action: http.post, decision: confirm}, {action: shell.run, decision: confirm}]",
    );
    let results = run(&steward, "a", &[post(url.clone(), "1"), bash(&format!("curl -s {url}"))]);
    results.iter().for_each(|result| assert_has(result, "Not run yet"));
    let sent = [(); 3].map(|()| steward.telegram.next());
    steward.telegram.press(
        OWNER,
        sent.iter().find(|sent| sent.text.contains("curl")).unwrap(),
        "Yes",
    );
    assert_has(&steward.telegram.next().text, "Let code read from");
    assert!(steward.site.lines().is_empty());
}
