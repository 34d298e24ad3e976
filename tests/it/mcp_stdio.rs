//! MCP servers that run in a container of their own.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::heartbeat::{beat, beating, serving};
use crate::support::mcp::{SHELL_SERVER, serve_wheels};
use crate::support::model::calls;
use crate::support::steward::SECRET;
use crate::support::*;

fn run(command: &str) -> (&'static str, Value) {
    using("mcp.sh.run", json!({"command": command}))
}

/// Its one tool needs no yes.
fn with_shell(steward: Steward, settings: &str) -> Steward {
    steward.policy("rules: [{action: mcp.sh.run, decision: allow}]");
    steward.configured(&format!(
        "mcp:\n  sh: {{command: python3, args: [-c, {}], {settings}}}\n",
        json!(SHELL_SERVER)
    ))
}

#[track_caller]
fn printed(steward: &Steward, command: &str) -> String {
    let result = steward.answering("No", run(command)).0;
    assert!(result.ends_with('>'), "{result}");
    result.lines().nth(1).unwrap().into()
}

#[test]
fn the_real_time_and_git_servers_work_as_their_manuals_set_them_up() {
    let (steward, index) = (Steward::new().online(), Site::named("index.test"));
    on_host(&steward.path("notes"), "git init -q; git add .; git commit -qm 'The first note'");
    let pip = format!("env: {{PIP_NO_INDEX: 1, PIP_FIND_LINKS: '{}'}}", serve_wheels(&index));
    let steward = steward.configured(&format!(
        "mcp:
          time: {{command: uvx, args: [mcp-server-time, --local-timezone, UTC], {pip}}}
          git: {{command: uvx, args: [mcp-server-git], folders: ['notes:rw'], {pip}}}\n"
    ));
    let steward = steward.serving();
    assert!(steward.containers().is_empty());
    assert_has(
        &steward.run(&["mcp", "time"]).out,
        "convert_time [asks; the server suggests read_only]",
    );
    assert_has(&steward.run(&["mcp", "git"]).out, "git_status");
    steward.run(&["mcp", "accept", "time", "*", "suggested"]);

    let times = json!({"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"});
    let (result, questions) = steward.answering("No", using("mcp.time.convert_time", times));
    assert_has(&result, "T21:00:00+09:00");
    assert!(questions.is_empty());
    let log = using("mcp.git.git_log", json!({"repo_path": "/folders/notes"}));
    let branch = using(
        "mcp.git.git_create_branch",
        json!({"repo_path": "/folders/notes", "branch_name": "idea"}),
    );
    assert_has(&steward.talk("go", &[log, branch], |_| "Yes").results[0], "The first note");
    assert_has(&on_host(&steward.path("notes"), "git branch"), "idea");
    assert_has(&steward.telegram.exchange("/undo"), "Undid");
    assert_eq!(on_host(&steward.path("notes"), "git branch --list idea"), "");
    steward.running(2);
}

#[test]
fn a_hundred_heartbeats_share_one_instance() {
    let steward = serving(with_shell(beating(), ""));
    let instances = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let seen = instances.clone();
    steward.model.answer_with(move |request| {
        let Some(result) = request.contents("tool").pop() else {
            return calls(&[run("echo $INSTANCE")]);
        };
        seen.lock().unwrap().push(result.lines().nth(1).unwrap().to_owned());
        say("NO_REPLY").using(1, 0, 1)
    });
    for number in 0..100 {
        steward.write("home/HEARTBEAT.md", format!("- Check {number}"));
        steward.execute("DELETE FROM usage");
        beat(&steward);
        let ending = steward.query("SELECT id || ending FROM jobs ORDER BY id DESC LIMIT 2");
        assert_eq!(instances.lock().unwrap().len(), number + 1, "{ending:?}");
    }
    let instances = instances.lock().unwrap();
    let distinct: std::collections::BTreeSet<_> = instances.iter().collect();
    assert_eq!((instances.len(), distinct.len()), (100, 1), "{distinct:?}");
    assert_eq!(steward.containers().len(), 1);
}

#[test]
fn one_that_dies_hangs_or_idles_is_started_again_and_none_outlives_steward() {
    let mut steward = with_shell(Steward::new(), "timeout: 4s, idle: 3s").serving();
    let mut instances = vec![printed(&steward, "echo kept >state; echo $INSTANCE")];
    docker(&["kill", &steward.running(1)[0]]);
    instances.push(printed(&steward, "echo $INSTANCE"));

    let result = steward.answering("No", run("echo last words >&2; kill -9 $SERVER")).0;
    assert_has(&result, "last words");
    assert_has(&result, "Outcome unknown");
    assert_has(&steward.answering("Yes", run("sleep 60")).0, "It took over 4s");
    steward.running(0);

    steward.answering("Yes", run("true"));
    instances.push(printed(&steward, "echo $INSTANCE"));
    steward.running(0);
    instances.push(printed(&steward, "echo $INSTANCE"));
    instances.dedup();
    assert_eq!((instances.len(), &*printed(&steward, "cat state")), (4, "kept"));

    steward.model.will([calls(&[run("touch started; sleep 60")])]);
    steward.telegram.write("go");
    wait_for("the call", || {
        steward.path("home/extensions/mcp.sh/own/workspace/started").exists().then_some(())
    });
    assert_eq!(steward.telegram.exchange("/stop"), "Stopped.");
    steward.running(0);
    steward.answering("Yes", run("true"));
    steward.signal(Signal::SIGKILL);
    steward.running(0);
}

#[test]
fn one_that_starts_only_after_a_slow_yes_works() {
    let steward = with_shell(Steward::new(), "timeout: 4s");
    let (url, start) = (
        steward.site.url("/setup"),
        "command: sh, args: [-c, 'curl -s URL >&2; exec python3 -c \"$0\"', ",
    );
    let settings = steward
        .read("home/config.yaml")
        .replace("command: python3, args: [-c, ", &start.replace("URL", &url));
    steward.write("home/config.yaml", settings);
    let slowly = |_: &_| {
        std::thread::sleep(std::time::Duration::from_secs(11));
        "Yes"
    };
    assert_has(&steward.serving().talk("go", &[run("echo ready")], slowly).results[0], "ready");
}

#[test]
fn a_server_has_only_what_it_is_given() {
    let steward = Steward::new().online();
    let (own, other) = (Site::named("own.test"), Site::named("other.test"));
    steward.set_secret("GIVEN", "own.test", SECRET);
    steward.set_secret("OTHER", "own.test", "another-secret-value");
    steward.write("home/workspace/private.txt", "Steward's own");
    let settings = "folders: [archive], hosts: [own.test], env: {AUTH: steward-secret-GIVEN, API_KEY: plain-key-0123}";
    let steward = with_shell(steward, settings).serving();
    assert_eq!(
        printed(&steward, "echo $(ls /folders /workspace /skills) $OTHER $API_KEY"),
        "/folders: archive /skills: /workspace: [hidden]"
    );
    assert_has(
        &printed(&steward, r#"steward recall '{"query": "x"}' 2>&1; true"#),
        "none of Steward's tools",
    );

    let get = |secret: &str| format!("curl -s -H \"Authorization: {secret}\" {}", own.url("/a"));
    assert_eq!(printed(&steward, &get("$AUTH")), "received");
    assert_eq!(own.hits()[0].header("authorization"), SECRET);
    assert_has(&printed(&steward, &get("steward-secret-OTHER")), "was not given the secret OTHER");
    for command in
        [format!("curl -s {}", other.url("/")), format!("curl -s -d $API_KEY {}", own.url("/b"))]
    {
        let question = steward.answering("No", run(&command)).1.remove(0);
        assert_has(&question, "It is the MCP server sh that asks.");
        assert!(!question.contains("plain-key"), "{question}");
    }
    assert_has(
        &steward.answering("Yes", run(&format!("curl -s -d x {}", own.url("/c")))).0,
        "received",
    );
    // Between calls nobody answers for it.
    printed(
        &steward,
        &format!("(sleep 0.3; touch tried; curl -s {}) >/dev/null 2>&1 & echo", own.url("/late")),
    );
    wait_for("its try", || {
        steward.path("home/extensions/mcp.sh/own/workspace/tried").exists().then_some(())
    });
    std::thread::sleep(std::time::Duration::from_millis(500));
    printed(&steward, "sleep 0.3; echo");
    assert_eq!((own.lines(), other.lines().len()), (vec!["GET /a".into(), "POST /c".into()], 0));
}

#[test]
fn it_writes_to_a_folder_only_within_a_call_that_can_be_undone() {
    let steward = with_shell(Steward::new(), "folders: ['notes:rw']").serving();
    printed(&steward, "(sleep 1; echo late >/folders/notes/late.md) >/dev/null 2>&1 & echo");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert!(!steward.path("notes/late.md").exists());
    printed(&steward, "until [ -s /folders/notes/late.md ]; do sleep 0.1; done; echo");
    assert_has(&steward.telegram.receipt().text, "1 file added");

    let hook = "cd /folders/notes; git init -q; echo x >.git/hooks/pre-commit; chmod +x .git/hooks/pre-commit";
    assert_has(&steward.answering("No", run(hook)).1[0], "pre-commit");
    assert!(!steward.path("notes/.git/hooks/pre-commit").exists());

    steward.run(&["mcp", "accept", "sh", "run", "read_only"]);
    steward.telegram.exchange("/policy read-only on");
    assert_has(
        &printed(&steward, "touch /folders/notes/new.md 2>&1; true"),
        "Read-only file system",
    );
}

#[test]
fn an_image_needs_nothing_of_stewards_and_a_server_that_cannot_start_says_why() {
    let (image, steward) = (Image::new(), Steward::new());
    steward.write("server.py", SHELL_SERVER);
    let strip =
        "rm /usr/local/bin/steward-runner /usr/bin/bash /bin/bash /etc/*.image; mkdir /app; true";
    let container =
        docker(&["run", "-d", "--network=none", "--entrypoint=sh", &image.0, "-c", strip]);
    docker(&["wait", &container]);
    docker(&["cp", steward.path("server.py").to_str().unwrap(), &format!("{container}:/app/")]);
    let start = [r#"ENTRYPOINT ["python3"]"#, r#"CMD ["server.py"]"#, "WORKDIR /app"]
        .map(|line| format!("--change={line}"));
    docker(&["commit", &start[0], &start[1], &start[2], &container, &image.0]);
    docker(&["rm", &container]);
    steward.policy("rules: [{action: mcp.sh.run, decision: allow}]");
    let steward = steward.configured(&format!(
        "mcp:
          sh: {{image: '{}'}}
          absent: {{image: no-such-image-here}}
          node: {{command: npx, args: [-y, server]}}
          broken: {{command: sh, args: [-c, 'echo no key >&2; exit 3']}}\n",
        image.0
    ));
    let steward = steward.serving();
    let found = steward.answering("No", ("find_tools", json!({"query": "run a command"}))).0;
    for expected in
        ["mcp.sh.run", "docker pull no-such-image-here", "cannot start npx", "no key", "code 3"]
    {
        assert_has(&found, expected);
    }
    assert_eq!(
        printed(
            &steward,
            "echo $PWD $(touch x 2>&1 | grep -c Read-only) $(grep CapEff /proc/self/status)"
        ),
        "/app 1 CapEff: 0000000000000000"
    );
    assert_eq!(steward.containers().len(), 1);
}
