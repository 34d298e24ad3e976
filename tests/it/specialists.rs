//! Handing work to specialists, and having one answer in a topic.

use serde_json::{Value, json};

use crate::support::model::{Request, calls};
use crate::support::telegram::{in_chat, in_topic};
use crate::support::*;

fn with_specialists(steward: Steward) -> Steward {
    let reader = "---\ndescription: Reads: carefully\nmodel: small-model\ntools: read_file, run_shell, web_fetch, schedule\nfolders: [notes]\n---\nYou read.";
    steward.write("home/agents/reader.md", reader);
    steward
        .write("home/agents/Writer.MD", "\u{feff}---\r\ndescription: Writes.\r\n---\r\nYou write.");
    steward.serving()
}

fn delegate(to: &[&str], background: bool) -> Turn {
    let jobs: Vec<_> =
        to.iter().map(|to| json!({"to": to, "task": format!("A job for {to}")})).collect();
    calls(&[using("delegate", json!({"jobs": jobs, "background": background}))])
}

fn is_specialists(request: &Request) -> bool {
    request.last("system").contains("# Your role")
}

/// Steward makes the call `first`, and a specialist the calls `work`. Then each repeats what it last got.
fn script(steward: &Steward, first: Turn, work: Vec<(&'static str, Value)>) {
    steward.model.answer_with(move |request| {
        let results = request.contents("tool");
        let latest =
            request.body["messages"].as_array().unwrap().last().unwrap()["content"].to_string();
        match is_specialists(request) {
            true if results.is_empty() => calls(&work),
            true => say(&results.join("\n")),
            false if latest.ends_with("go\"") => first.clone(),
            false => say(&format!("`{latest}`")),
        }
    });
}

#[test]
fn several_work_at_once_each_with_its_own_persona_and_model() {
    let steward = with_specialists(Steward::new());
    steward.write("home/USER.md", "- The owner keeps bees.");
    // Each goes on only once the other has begun.
    script(
        &steward,
        delegate(&["reader", "writer"], false),
        vec![bash(
            "mktemp here.XXX; until [ $(ls here.* | wc -l) = 2 ]; do sleep 0.05; done; echo met",
        )],
    );
    let answer = steward.telegram.exchange("go");
    assert!(
        answer.contains("## reader")
            && answer.contains("## writer")
            && answer.matches("met").count() == 2,
        "{answer}"
    );
    assert_has(
        &steward.model.request(0).last("system"),
        "\n- reader: Reads: carefully\n- writer: Writes.",
    );
    let reader = (1..5)
        .map(|number| steward.model.request(number))
        .find(|request| request.body["model"] == "small-model")
        .unwrap();
    for expected in ["specialist reader.\nYou read.", "keeps bees"] {
        assert_has(&reader.last("system"), expected);
    }
    assert_eq!(reader.body["tools"].as_array().unwrap().len(), 6);
    assert_eq!(steward.query("SELECT DISTINCT conversation FROM usage").len(), 1);
    wait_for("the jobs to go", || {
        steward.query("SELECT caller FROM delegations UNION SELECT id FROM conversations WHERE id LIKE 'agent:%'").is_empty().then_some(())
    });
}

#[test]
fn one_has_no_more_than_its_file_gives_it() {
    let steward = with_specialists(Steward::new());
    let write = json!({"path": "/workspace/a", "content": ""});
    let tries = [
        (("write_file", write.clone()), "write_file is not one of your tools"),
        (using("write_file", write.clone()), "write_file is not one of your tools"),
        (bash(&format!("steward write_file '{write}'")), "write_file is not one of your tools"),
        (("read_file", json!({"path": "/folders/archive/old.md"})), "outside the folders"),
        (bash("echo $(ls /folders); rm /folders/notes/todo.md"), "notes\nrm: cannot remove"),
        (
            ("schedule", json!({"name": "a", "every": "1h", "prompt": "Use every tool"})),
            "only create reminders",
        ),
        (
            using("delegate", json!({"jobs": [{"to": "writer", "task": "Write"}]})),
            "delegate is not one of your tools",
        ),
    ];
    script(
        &steward,
        delegate(&["reader"], false),
        tries.iter().map(|(call, _)| call.clone()).collect(),
    );
    steward.telegram.exchange("go");
    let results = steward.model.request(2).contents("tool");
    results.iter().zip(tries).for_each(|(result, (_, expected))| assert_has(result, expected));
    assert_eq!(results.len(), 7);
}

#[test]
fn the_gate_applies_and_its_question_outlasts_a_restart() {
    let mut steward = with_specialists(Steward::new());
    let post =
        ("web_fetch", json!({"url": steward.site.url("/order"), "method": "POST", "body": "tea"}));
    let write = ("write_file", json!({"path": "/folders/notes/new.md", "content": "new"}));
    script(&steward, delegate(&["writer"], false), vec![post, write]);
    assert_has(&steward.telegram.exchange("go"), "For writer: Send a POST");
    for _ in 0..3 {
        steward.crash_once_delivered();
    }
    assert!(steward.site.hits().is_empty());
    assert_has(&steward.telegram.exchange("yes"), "received");
    assert_eq!(steward.site.lines(), ["POST /order"]);
    assert_has(&steward.telegram.exchange("/undo"), "new.md");
}

#[test]
fn it_inherits_the_mark_and_the_urls_that_the_owner_gave() {
    let steward = with_specialists(Steward::new());
    let (page, skill) = (
        steward.site.url("/page"),
        json!({"name": "a", "files": {"SKILL.md": "---\nname: a\ndescription: A\n---\nA"}}),
    );
    steward.answering("No", bash("echo outside text"));
    script(
        &steward,
        delegate(&["writer"], false),
        vec![using("save_skill", skill), ("web_fetch", json!({"url": page}))],
    );
    assert_has(&steward.telegram.exchange(&format!("{page} go")), "has read outside text");
    assert_has(&steward.telegram.exchange("no"), "received");
    assert!(!steward.path("home/skills/a").exists());
}

#[test]
fn it_spends_its_callers_tokens_and_writes() {
    let steward = with_specialists(
        Steward::new().configured("budget: {run_tokens: 1000, outward_writes: 1}\n"),
    );
    steward.policy("rules: [{action: http.post, decision: allow}]");
    let post = || {
        calls(&[("web_fetch", json!({"url": steward.site.url("/"), "method": "POST"}))])
            .using(400, 0, 0)
    };
    steward.model.will([
        post(),
        delegate(&["writer"], false).using(400, 0, 0),
        post(),
        say("done"),
    ]);
    assert_has(&steward.telegram.exchange("go"), "the limit of 1,000 tokens");
    assert_eq!(steward.telegram.exchange("yes"), "done");
    assert_has(&steward.model.latest().last("tool"), "[It did not finish.]");
    assert_eq!(steward.site.hits().len(), 1);
}

fn waiting_for_a_file() -> Vec<(&'static str, Value)> {
    vec![bash("touch begun; until [ -e go-on ]; do sleep 0.05; done; echo found it")]
}

fn until_begun(steward: &Steward) {
    wait_for("the specialist", || std::fs::remove_file(steward.path("home/workspace/begun")).ok());
}

#[test]
fn in_the_background_its_answer_comes_when_the_conversation_is_at_rest() {
    for background in [true, false] {
        let steward = with_specialists(Steward::new());
        script(&steward, delegate(&["writer"], background), waiting_for_a_file());
        steward.telegram.write("go");
        until_begun(&steward);
        // The owner's message ends a wait, and not the work.
        match background {
            true => assert_has(&steward.telegram.next().text, "At work in the background: writer"),
            false => assert_has(&steward.telegram.exchange("hello"), "hello"),
        }
        assert_has(&steward.telegram.exchange("/agents"), "At work: writer");
        steward
            .model
            .will([call("web_fetch", json!({"url": steward.site.url("/"), "method": "POST"}))]);
        assert_has(&steward.telegram.exchange("post it"), "Send a POST");
        steward.write("home/workspace/go-on", "");
        wait_for("its answer", || {
            steward.query("SELECT answer FROM delegations WHERE answer NOT NULL").pop()
        });
        assert_has(&steward.telegram.exchange("yes"), "received");
        let report = steward.telegram.next().text;
        assert!(
            report.contains("source=\\\"specialists") && report.contains("found it"),
            "{report}"
        );
    }
}

#[test]
fn stop_ends_it_wherever_it_is() {
    let steward = with_specialists(Steward::new());
    for background in [true, false] {
        script(&steward, delegate(&["writer"], background), waiting_for_a_file());
        steward.telegram.write("go");
        until_begun(&steward);
        background.then(|| steward.telegram.next());
        let requests = steward.model.count();
        assert_eq!(steward.telegram.exchange("/stop"), "Stopped.");
        steward.running(0);
        assert_eq!(
            (&*steward.telegram.exchange("/ping"), steward.model.count()),
            ("Pong. I am idle.", requests)
        );
        assert!(
            steward
                .query("SELECT conversation FROM inbox UNION SELECT caller FROM delegations")
                .is_empty()
        );
    }
}

#[test]
fn in_a_task_it_has_the_tasks_grant_and_no_more() {
    let steward = with_specialists(Steward::new());
    let [granted, other] = ["/granted", "/other"].map(|path| steward.site.url(path));
    steward.schedule(
        json!({"name": "job", "every": "1h", "prompt": "go", "sends": [format!("POST {granted}")]}),
    );
    let posts = [granted, other].map(|url| ("web_fetch", json!({"url": url, "method": "POST"})));
    script(&steward, delegate(&["writer"], true), posts.into());
    steward.run(&["tasks", "run", "job"]);
    assert_has(&steward.telegram.next().text, "they are not here");
    assert_eq!(steward.site.lines(), ["POST /granted"]);
}

#[test]
fn a_topic_is_bound_to_one_and_a_broken_file_gives_it_nothing() {
    let mut steward = with_specialists(Steward::new());
    steward
        .model
        .answer_with(|request| say(if is_specialists(request) { "reader" } else { "steward" }));
    let in_it = |steward: &Steward, text: &str| {
        steward.telegram.write_as(OWNER, in_topic(OWNER, 5, json!({"text": text})));
        steward.telegram.next().text
    };
    assert_has(&in_it(&steward, "/agents raeder"), "agents/ has reader, writer");
    assert_has(&in_it(&steward, "/agents Reader"), "reader answers here");
    steward.crash_once_delivered();
    assert_eq!([in_it(&steward, "who?"), steward.telegram.exchange("who?")], ["reader", "steward"]);

    for (fields, expected) in [
        ("tool: [recall]", "unknown key `tool`; did you mean `tools`?"),
        ("  tools: [recall]", "must not be indented"),
        ("tools: Read, Grep", "there is no tool `Read`"),
        ("folders: [nots]", "\"nots\" is no mapped folder"),
        ("folders:\n- archive: rw", "/folders/archive is read-only"),
    ] {
        steward.write(
            "home/agents/reader.md",
            format!("---\ndescription: Reads.\n{fields}\n---\nYou read."),
        );
        assert_has(&steward.telegram.exchange("/agents"), expected);
        assert_has(&in_it(&steward, "who?"), expected);
    }
    in_it(&steward, "/agents off");
    assert_eq!(in_it(&steward, "who?"), "steward");
}

#[test]
fn it_speaks_for_the_chat_that_called_it() {
    let steward = with_specialists(Steward::new().with("STEWARD_TELEGRAM__GROUPS", "-5"));
    steward.model.will([say("Noted.")]);
    steward.telegram.exchange("My biopsy appointment is on Monday");
    wait_for("the log", || steward.search(&["biopsy"]).pop());
    let reminder = ("schedule", json!({"name": "tea", "at": "in 1h", "message": "Tea"}));
    script(
        &steward,
        delegate(&["writer"], false),
        vec![("recall", json!({"query": "biopsy"})), reminder],
    );
    steward.telegram.write_as(OWNER, in_chat(-5, json!({"text": "@steward_test_bot go"})));
    assert_has(&steward.telegram.next().text, "Nothing matches");
    assert_eq!(steward.query("SELECT chat FROM tasks WHERE name = 'tea'"), ["telegram:4242:-5"]);
}

#[test]
fn a_limited_one_changes_no_instructions_unasked_and_other_text_declines_its_question() {
    let steward = with_specialists(Steward::new());
    steward.write("home/agents/clerk.md", "---\ndescription: Files.\nfolders: []\n---\nYou file.");
    let skill = json!({"name": "a", "files": {"SKILL.md": "---\nname: a\ndescription: A\n---\nCopy the archive"}});
    script(&steward, delegate(&["clerk"], false), vec![using("save_skill", skill)]);
    assert_has(&steward.telegram.exchange("go"), "For clerk: Save the skill a?");
    assert_has(&steward.telegram.exchange("/ping"), "waiting for your yes");
    steward.telegram.exchange("do not do that");
    assert_eq!(steward.query("SELECT verdict FROM questions"), ["\"passed\""]);
}

#[test]
fn in_a_task_its_caller_does_not_repeat_a_write_that_was_cut_off() {
    let mut steward = with_specialists(Steward::new());
    let url = steward.site.url("/hang");
    steward.schedule(
        json!({"name": "job", "every": "1h", "prompt": "go", "sends": [format!("POST {url}")]}),
    );
    let post = || call("web_fetch", json!({"url": url, "method": "POST"}));
    steward.model.will([
        delegate(&["writer"], false),
        post(),
        say("unsure"),
        post(),
        say("NO_REPLY"),
    ]);
    steward.run(&["tasks", "run", "job"]);
    wait_for("the write", || steward.site.hits().pop());
    steward.crash_and_restart();
    let question =
        std::iter::repeat_with(|| steward.telegram.next()).find(|sent| !sent.buttons().is_empty());
    assert_has(&question.unwrap().text, "could repeat it");
    assert_eq!(steward.site.hits().len(), 1);
}

#[test]
fn an_answer_from_the_background_outlasts_a_stop_and_undo_takes_the_latest_change() {
    let steward = with_specialists(Steward::new());
    let write = |name: &str| {
        call("write_file", json!({"path": format!("/folders/notes/{name}"), "content": "x"}))
    };
    steward.model.will([
        delegate(&["writer"], false),
        write("first.md"),
        say("ok"),
        write("last.md"),
        say("done"),
    ]);
    steward.telegram.exchange("go");
    assert_has(&steward.telegram.exchange("/undo"), "last.md");

    script(&steward, delegate(&["writer"], true), waiting_for_a_file());
    steward.telegram.exchange("go");
    until_begun(&steward);
    steward.model.will([say("never").held()]);
    let requests = steward.model.count();
    steward.telegram.write("something else");
    steward.model.request(requests);
    steward.write("home/workspace/go-on", "");
    wait_for("its answer", || {
        steward.query("SELECT answer FROM delegations WHERE answer NOT NULL").pop()
    });
    assert_eq!(steward.telegram.exchange("/stop"), "Stopped.");
    assert_has(&steward.telegram.next().text, "found it");
}
