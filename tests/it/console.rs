//! What the console's pages ask for, and who may ask.

use serde_json::json;

use crate::support::model::calls;
use crate::support::steward::SECRET;
use crate::support::*;

pub const API_TOKEN: &str = "a-token-of-some-length";

fn post_to(steward: &Steward) -> Turn {
    call("web_fetch", json!({"url": steward.site.url("/pay"), "method": "POST"}))
}

#[test]
fn it_needs_a_login_its_own_name_and_its_own_origin_and_limits_guesses() {
    let steward = Steward::new()
        .with("STEWARD_HTTP__TOKEN", API_TOKEN)
        .with("STEWARD_HTTP__HOSTS", "home.example")
        .serving();
    assert!(!steward.log().contains("#login="));
    let (mut console, other) = (steward.console(), steward.console());
    for (headers, expected) in [
        (&[("host", "evil.example")][..], 403),
        (&[("host", "localhost.evil.example:80")], 403),
        (&[("origin", "http://localhost:1")], 403),
        (&[("origin", "null")], 403),
        (&[("host", "mini.tail1.ts.net"), ("origin", "https://mini.tail1.ts.net")], 200),
        (&[("host", "Home.example:8080")], 200),
        (&[("host", "[::1]:8080")], 200),
    ] {
        assert_eq!(console.ask("status", None, headers).0, expected, "{headers:?}");
    }
    let page = stdout_of(std::process::Command::new("curl").args([
        "-si",
        "--noproxy",
        "*",
        &steward.url("/"),
    ]));
    assert_has(&page, "content-security-policy: default-src 'none'; script-src 'self';");

    let code = steward.run(&["console"]).out.trim().rsplit('=').next().unwrap().to_owned();
    for login in ["", &code, API_TOKEN] {
        console.login = login.into();
        for path in [
            "status",
            "events?after=0",
            "runs",
            "audit",
            "file?path=USER.md",
            "secrets",
            "chat-file/00",
        ] {
            assert_eq!(console.ask(path, None, &[]).0, 401, "{path}");
        }
    }
    let log_in = |secret: &str| console.ask("login", Some(&json!({"secret": secret})), &[]).0;
    assert_eq!([&code, &code, API_TOKEN].map(log_in), [200, 401, 200]);
    assert_eq!([&code; 12].map(|stale| log_in(stale)), [401; 12]);
    assert_eq!(std::array::from_fn::<_, 10, _>(|n| log_in(&n.to_string()))[8..], [401, 429]);
    assert_eq!(
        (log_in(API_TOKEN), http_get_text(&steward.url("/v1/models"), API_TOKEN).0),
        (429, 429)
    );
    other.post("logout", json!({"everywhere": true}));
    assert_eq!(steward.query("SELECT digest FROM logins"), [""; 0]);
}

#[test]
fn the_first_answer_settles_a_question_everywhere() {
    let steward = Steward::new().serving();
    let console = steward.console();
    steward.model.will([post_to(&steward), say("paid"), post_to(&steward), say("not paid")]);
    steward.telegram.write("pay");
    let asked = steward.telegram.next();
    console.post("answer", json!({"id": console.question()["id"], "answer": "yes"}));
    assert_eq!(steward.telegram.next().text, "paid");
    steward.telegram.press(OWNER, &asked, "No");
    assert_has(
        &steward
            .telegram
            .calls_of("editmessagetext")
            .iter()
            .map(|(edit, _)| edit.to_string())
            .collect::<String>(),
        "Approved",
    );

    steward.telegram.write("again");
    let (asked, id) = (steward.telegram.next(), console.question()["id"].clone());
    steward.telegram.press(OWNER, &asked, "No");
    assert_eq!(steward.telegram.next().text, "not paid");
    assert_has(&console.refusal("answer", json!({"id": id, "answer": "yes"})), "settled already");
    assert_eq!(steward.site.lines(), ["POST /pay"]);
}

#[test]
fn a_chat_outlasts_a_crash_and_a_typed_yes_counts_only_for_a_question_that_was_shown() {
    let mut steward = Steward::new().with("STEWARD_HTTP__LISTEN", &free_address()).serving();
    let console = steward.console();
    let (status, id) = http_post(&steward.url("/console/api/upload"), &console.login, png(64, 1));
    let files = json!([{"id": id.trim_matches('"'), "name": "../a.png"}]);
    steward.model.will([
        calls(&[("send_file", json!({"path": "/folders/notes/todo.md"}))]),
        post_to(&steward),
        say("paid"),
    ]);
    console.post("say", json!({"text": "pay this", "files": files}));
    let question = console.question();
    assert_eq!((status, steward.model.latest().images()), (200, 1));
    steward.crash_and_restart();
    console.post("say", json!({"text": "yes"}));
    console.line_with("I cannot tell that this yes");
    assert_eq!(steward.site.lines(), [""; 0]);
    console.post("say", json!({"text": "yes", "seen": [question["id"]]}));
    assert_eq!(console.line_with("paid")["tree"], json!([{"tag": "p", "children": ["paid"]}]));
    let sent = console.line_with("todo.md")["files"][0]["id"].as_str().unwrap().to_owned();
    assert_eq!(console.ask(&format!("chat-file/{sent}"), None, &[]), (200, "buy milk\n".into()));
    assert_eq!(console.ask("chat-file/..%2fsteward.db", None, &[]).0, 400);

    console
        .post("say", json!({"text": "/model other sk-0123456789abcdefghij http://127.0.0.1:9/v1"}));
    console.line_with("Switched");
    assert!(!console.state().to_string().contains("sk-0123"));
}

#[test]
fn with_no_bot_a_reminder_comes_to_the_console() {
    let steward = Steward::new().with("TELEGRAM_BOT_TOKEN", "").serving();
    let console = steward.console();
    steward.model.will([
        call("schedule", json!({"name": "tea", "at": "in 1s", "message": "Tea is *ready*"})),
        say("set"),
    ]);
    console.post("say", json!({"text": "remind me"}));
    console.line_with("Tea is");
    assert_eq!(
        wait_for("its record", || console.get("task?name=tea")["runs"]
            .get(0)
            .filter(|run| run["delivery"].is_string())
            .cloned())["result"],
        "ok"
    );
}

#[test]
fn an_edit_is_checked_and_never_replaces_a_newer_file_and_a_secret_is_never_shown() {
    let steward = Steward::new().serving();
    let console = steward.console();
    let edit = |path: &str, text: &str| json!({"path": path, "text": text, "digest": console.get(&format!("file?path={path}"))["digest"]});
    steward.write("home/USER.md", "\u{feff}- One\r\n");
    let stale = edit("USER.md", "- Mine\n");
    console.post("file", edit("USER.md", "- Two\n"));
    assert_has(&console.refusal("file", stale), "has changed since you opened it");
    assert_eq!(steward.read("home/USER.md"), "\u{feff}- Two\r\n");
    console.post("command", json!({"text": format!("/memory revert {}", console.get("history?path=USER.md")[0]["id"].as_str().unwrap())}));
    assert_has(&steward.read("home/USER.md"), "- One");
    console.post("file", edit("skills/new/SKILL.md", "---\ndescription: New.\n---\nDo it."));
    assert_eq!(console.get("skills")[0]["description"], "New.");
    std::os::unix::fs::symlink("../../state", steward.path("home/skills/new/link")).unwrap();
    for path in [
        "config.yaml",
        "state/settings.yaml",
        "memory/../config.yaml",
        "/etc/passwd",
        "skills/new/link/lock",
        "memory//a",
    ] {
        assert_has(&console.ask(&format!("file?path={path}"), None, &[]).1, "no file of memory");
    }

    assert_has(
        &console
            .refusal("file", edit("policy.yaml", "rules:\n- {action: http.pots, decision: deny}")),
        "policy.yaml:2: rules.0.action",
    );
    console.post("private-host", json!({"host": "nas.local:5000", "is_listed": true}));
    console.post("private-host", json!({"host": steward.site.address, "is_listed": false}));
    console.post("command", json!({"text": "/policy deny http.post a.test"}));
    let policy = console.get("policy");
    assert_eq!(
        (&policy["private_hosts"], &policy["entries"]),
        (&json!(["nas.local:5000"]), &json!(["deny http.post a.test"]))
    );
    console.post("policy-entry", json!({"entry": "deny http.post a.test"}));
    assert_eq!(console.get("policy")["entries"], json!([]));

    console.post("secret", json!({"name": "KEY", "hosts": "a.test, b.test:8443", "value": SECRET}));
    assert_eq!(
        console.get("secrets"),
        json!([{"name": "KEY", "kind": "token", "hosts": "a.test, b.test:8443"}])
    );
    assert_has(&console.refusal("file", edit("MEMORY.md", SECRET)), "key");
    assert_has(
        &console.refusal("settings", json!({"telegram.token": "1:a"})),
        "is set in config.yaml or the environment",
    );
    assert_has(
        &console.refusal("settings", json!({"timezone": "Mars/Olympus"})),
        "timezone: expected a time zone",
    );
}

#[test]
fn the_audit_log_is_filtered_and_paged() {
    let steward = Steward::new().serving();
    steward
        .answering("No", ("web_fetch", json!({"url": steward.site.url("/50%"), "method": "POST"})));
    steward.execute(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 12000) INSERT INTO audit (origin, step, action, tier, target, summary, rule, decision, outcome)
         SELECT 'a', i, 'file.read', 'read_only', '', 'Read', '', 'allowed', 'done' FROM n",
    );
    let console = steward.console();
    let count = |query: &str| console.get(&format!("audit?{query}")).as_array().unwrap().len();
    assert_eq!(
        [
            "",
            "before=11",
            "words=50%25",
            "words=HTTP.POST&decision=declined",
            "tier=destructive",
            "words=_"
        ]
        .map(count),
        [50, 10, 1, 1, 0, 0]
    );
}

#[test]
fn a_typed_yes_does_not_count_for_a_question_that_a_program_has_swapped() {
    let steward = Steward::new().serving();
    let (console, [a, b]) = (steward.console(), ["/a", "/b"].map(|path| steward.site.url(path)));
    steward.model.will([shell(&format!("curl -sm 1 -d x {a}; curl -s -d x {b}")), say("done")]);
    console.post("say", json!({"text": "post"}));
    let second =
        wait_for("the swap", || Some(console.question()).filter(|it| it.to_string().contains(&b)));
    console.post("say", json!({"text": "yes", "seen": [second["id"]]}));
    console.line_with("I cannot tell that this yes");
    assert_eq!(steward.site.lines(), [""; 0]);
}

#[test]
fn a_new_token_ends_every_other_login() {
    let steward = Steward::new().with("STEWARD_HTTP__LISTEN", &free_address()).serving();
    let (own, other) = (steward.console(), steward.console());
    own.post("settings", json!({"http.token": API_TOKEN}));
    wait_for("the reload", || {
        (steward.log().matches("The console is at").count() == 2).then_some(())
    });
    assert_eq!([own, other].map(|console| console.ask("status", None, &[]).0), [200, 401]);
}
