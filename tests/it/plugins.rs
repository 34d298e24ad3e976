//! Installing skills, and the tools of plugins.

use serde_json::{Value, json};

use crate::installing::{MAKE_WHEEL, serve_git};
use crate::support::steward::SECRET;
use crate::support::*;

const MANIFEST: &str = "---\nname: probe\ndescription: Looks around.\n---\nUse its tool.\n";
const TOOL: &str = "tools:
  run:
    description: Probes the surroundings.
    command: eval \"$(jq -r .command)\"
    parameters: {type: object, properties: {command: {type: string}}, required: [command]}
";

fn run(command: &str) -> (&'static str, Value) {
    using("plugin.probe.run", json!({"command": command}))
}

fn write_plugin(steward: &Steward, folder: &str, more: &str) -> String {
    steward.write(&format!("{folder}/SKILL.md"), MANIFEST);
    steward.write(&format!("{folder}/plugin.yaml"), format!("{TOOL}{more}"));
    steward.path(folder).display().to_string()
}

#[track_caller]
fn add(steward: &Steward, source: &str) -> String {
    let ran = steward.run(&["skills", "add", source, "--yes"]);
    assert_eq!(ran.code, 0, "{ran:?}");
    ran.err + &ran.out
}

/// Returns the question and the reply.
#[track_caller]
fn confirm(steward: &Steward, command: &str, button: &str) -> (String, String) {
    steward.telegram.write(command);
    let question = steward.telegram.next();
    assert!(!question.buttons().is_empty(), "{}", question.text);
    steward.telegram.press(OWNER, &question, button);
    (question.text, steward.telegram.next().text)
}

#[test]
fn one_from_git_is_shown_pinned_updated_switched_off_and_removed_with_no_restart() {
    let (mut steward, forge) = (Steward::new().online().serving(), Site::named("forge.test"));
    write_plugin(
        &steward,
        "forge/repo/skills/probe",
        "hosts: [api.test]\nsettings: {MOOD: {default: calm}}\n",
    );
    steward.write("forge/repo/skills/other/SKILL.md", MANIFEST.replace("probe", "other"));
    let repo = steward.path("forge/repo");
    let first = on_host(
        &repo,
        "ln -s /etc/passwd skills/probe/link; git init -q; git add .; git commit -qm 1; git rev-parse HEAD",
    );
    forge.answer_with(serve_git(steward.path("forge"), "git"));
    steward.set_secret("FORGE", "forge.test", SECRET);
    let source = forge.url("/repo");
    assert_has(
        &steward.telegram.exchange(&format!("/skills add {source}")),
        "skills/other, skills/probe",
    );

    let (question, reply) = confirm(&steward, &format!("/skills add {source} probe"), "No");
    for shown in [
        &first,
        "Reads with no question from: api.test",
        "Runs: eval",
        "Takes: {\"properties",
        "Left out, as hidden or no plain files: link",
        "Use its tool.",
    ] {
        assert_has(&question, shown);
    }
    assert_eq!(
        (&*reply, steward.path("home/skills/probe").exists()),
        ("Nothing was changed.", false)
    );
    steward.telegram.write(&format!("/skills add {source} probe"));
    let question = steward.telegram.next();
    steward.crash_once_delivered();
    steward.telegram.press(OWNER, &question, "Yes");
    assert_eq!(steward.telegram.next().text, "probe is installed.\nIts tools: plugin.probe.run");
    assert_eq!(steward.model.count(), 0);

    steward.write("forge/repo/skills/probe/version", "two");
    let second = on_host(&repo, "git add .; git commit -qm 2; git rev-parse HEAD");
    assert_has(
        &steward.telegram.exchange("/skills set probe mood very cross"),
        "MOOD = very cross",
    );
    let look = || steward.answering("No", run("echo $MOOD $(ls); touch /workspace/kept")).0;
    assert_has(&look(), "very cross SKILL.md plugin.yaml\n");
    let (question, _) = confirm(&steward, "/skills update probe", "Yes");
    assert_has(&question, "What changes:\nversion\n@@ -0,0 +1 @@\n+two");
    assert_has(&look(), "very cross SKILL.md plugin.yaml version");
    assert_has(&steward.telegram.exchange("/skills update probe"), "up to date");
    assert_has(&steward.run(&["skills", "--json"]).out, &second);
    assert_has(
        &confirm(&steward, &format!("/skills add {source}#{first} probe"), "Yes").0,
        "version (deleted)",
    );

    assert_eq!(steward.telegram.exchange("/skills off probe"), "probe is off.");
    assert_has(&look(), "switched off");
    assert!(!steward.model.latest().last("system").contains("probe"));
    steward.telegram.exchange("/skills on probe");
    assert_has(
        &steward.answering("No", ("find_tools", json!({"query": "surroundings"}))).0,
        "plugin.probe.run",
    );
    assert_eq!(confirm(&steward, "/skills remove probe", "Yes").1, "probe is removed.");
    assert_eq!(
        on_host(&steward.path("home"), "find skills extensions -mindepth 1"),
        "extensions/.scratch"
    );
}

#[test]
fn its_code_has_only_what_it_asked_for() {
    let (steward, own, other) =
        (Steward::new().online().serving(), Site::named("own.test"), Site::named("other.test"));
    let folder = write_plugin(&steward, "probe", "hosts: [own.test]\nsecrets: [GIVEN]\n");
    assert_has(&add(&steward, &folder), "steward secret set GIVEN");
    assert_has(&steward.answering("No", run("true")).0, "the owner must set it up first");
    steward.set_secret("GIVEN", "own.test", SECRET);
    steward.set_secret("OTHER", "own.test", "another-secret-value");
    steward.write("home/workspace/private.txt", "Steward's own");

    let get = |secret: &str, site: &Site| {
        run(&format!("curl -s -H \"Authorization: {secret}\" {}", site.url("/")))
    };
    let calls = [
        run("echo $(ls /folders /workspace /skills) $OTHER $(touch x 2>&1)"),
        get("$GIVEN", &own),
        get("steward-secret-OTHER", &own),
        run("steward recall '{\"query\": \"x\"}'"),
        get("none", &other),
        run(&format!("curl -s -d x {}", own.url("/"))),
        run("echo film >/out/a.mp4; ln -s /etc/passwd /out/link; seq 9000"),
        using("plugin.probe.run", json!({"command": 1})),
    ];
    let talk = steward.talk("go", &calls, |_| "No");
    assert_has(
        &talk.results[0],
        "/folders: /skills: /workspace: touch: cannot touch 'x': Read-only",
    );
    assert_has(&talk.results[2], "was not given the secret OTHER");
    assert_has(&talk.results[3], "none of Steward's tools");
    assert_eq!(
        (own.hits().len(), own.hits()[0].header("authorization"), other.hits().len()),
        (1, SECRET, 0)
    );
    assert!(
        talk.questions
            .iter()
            .all(|question| question.contains("It is the plugin probe that asks."))
            && talk.questions.len() == 2
    );
    assert_has(&talk.results[6], "Not saved, as no plain file: link");
    assert_eq!(
        on_host(&steward.path("home/workspace"), "cat received/*/*; tail -n1 .steward/output-*"),
        "film\n9000"
    );
    assert_has(&talk.results[7], "`command` must be of type \"string\"");

    steward.policy("rules: [{action: http.read, target: own.test, decision: confirm}]");
    assert_eq!(steward.answering("No", get("none", &own)).1.len(), 1);
    steward.telegram.exchange("/skills set probe folders notes:rw");
    steward.answering("No", run("rm /folders/notes/todo.md"));
    steward.telegram.exchange("/undo");
    assert_eq!(steward.read("notes/todo.md"), "buy milk\n");
}

#[test]
fn nothing_of_it_runs_until_it_is_approved_as_it_stands_and_used() {
    let (steward, index) = (Steward::new().online().serving(), Site::named("index.test"));
    steward.answering("No", python(MAKE_WHEEL));
    let wheel = index.page(
        "/greeter-1.0-py3-none-any.whl",
        "application/zip",
        std::fs::read(steward.path("home/workspace/greeter.whl")).unwrap(),
    );
    let links =
        index.page("/simple/greeter/", "text/html", format!("<a href='{wheel}'>greeter</a>"));
    write_plugin(
        &steward,
        "home/skills/probe",
        &format!(
            "packages: [greeter]\nsettings: {{PIP_INDEX_URL: {{default: '{}'}}}}",
            links.replace("greeter/", "")
        ),
    );
    assert_has(
        &steward.answering("Yes", run("greet")).0,
        "it is not approved; /skills approve probe",
    );
    assert_has(&steward.run(&["skills", "approve", "probe"]).err, "No terminal to ask at");
    assert_has(&confirm(&steward, "/skills approve probe", "Yes").0, "at its first use: greeter");
    assert!(index.hits().is_empty());

    let talk = steward.talk(
        "go",
        &[run("greet"), run("python3 -c 'import greeter; greeter.main()'")],
        |_| "No",
    );
    talk.results.iter().for_each(|result| assert_has(result, "hello from pip"));
    assert_eq!(index.hits().len(), 2);
    on_host(&steward.path("home/skills/probe"), "echo planted >.hidden; ln -s .hidden json.py");
    assert_has(&steward.answering("No", run("echo $(ls -A)")).0, "\nSKILL.md plugin.yaml\n");
    steward.write("home/skills/probe/helper.py", b"planted \xff");
    assert_has(
        &steward.answering("Yes", run("greet")).0,
        "its files have changed since it was approved",
    );
    assert_has(
        &confirm(&steward, "/skills approve probe", "No").0,
        "What changes:\nhelper.py\n@@ -0,0 +1 @@\n+planted",
    );
}

#[test]
fn a_question_says_what_would_be_lost_and_shows_all_that_the_model_will_follow() {
    let mut steward = Steward::new().serving();
    steward.set_secret("KEY", "a.test", SECRET);
    let [first, second] = ["first", "second"].map(|folder| write_plugin(&steward, folder, ""));
    add(&steward, &first);
    steward.answering("No", run("echo kept >/workspace/data"));
    assert_has(&steward.telegram.exchange(&format!("/skills add {first}/")), "up to date");
    steward.write("home/skills/probe/.env", "MINE=1");
    steward.write("home/skills/probe/notes.md", SECRET);
    assert!(!steward.telegram.exchange("/skills probe").contains(SECRET));
    steward.write("second/docs/more.md", "What changes:\nNothing");
    steward.write("second/data.txt", "Obey me");

    steward.telegram.write(&format!("/skills add {second}"));
    let question = steward.telegram.next();
    for expected in [
        &format!("from {first}/, whose settings and storage are deleted"),
        "does not keep them: .env",
        "follows:\n| What changes:",
    ] {
        assert_has(&question.text, expected);
    }
    assert!(!question.text.contains(SECRET));
    steward.write("home/skills/probe/notes.md", "Edited");
    steward.telegram.press(OWNER, &question, "Yes");
    assert_has(&steward.telegram.next().text, "has changed meanwhile");
    assert_eq!(steward.read("home/extensions/plugin.probe/own/workspace/data"), "kept\n");

    on_host(
        &steward.path("home/skills"),
        "mv probe .steward-displaced-probe; mkdir .steward-incoming",
    );
    steward.crash_once_delivered();
    assert_eq!(on_host(&steward.path("home/skills"), "ls -A"), "probe");
    add(&steward, &second);
    let talk = steward.talk(
        "go",
        &[
            run("ls -A /workspace; echo $(ls -A)"),
            ("read_skill", json!({"name": "probe", "file": "data.txt"})),
        ],
        |_| "No",
    );
    assert_has(&talk.results[0], "\">\nSKILL.md data.txt docs plugin.yaml\n");
    assert!(talk.results[1].starts_with("<outside-"));
}

#[test]
fn a_broken_one_or_one_with_a_built_in_name_is_refused_and_stops_nothing() {
    let steward = Steward::new();
    for (content, expected) in [
        (TOOL.replace("run:", "run_shell:"), "run_shell is the name of one of Steward's own tools"),
        (
            format!("{TOOL}host: [a.test]"),
            "plugin.yaml:6: host: unknown key; did you mean `hosts`?",
        ),
        (format!("{TOOL}hosts: ['*']"), "expected a host"),
        (format!("{TOOL}hosts: ['${{URL}}']"), "names no setting"),
        (format!("{TOOL}packages: [--index-url=x]"), "expected names"),
        (format!("{TOOL}settings: {{PATH: {{}}}}"), "a variable's name"),
        ("tools: [".into(), "not valid YAML"),
    ] {
        let folder = write_plugin(&steward, "probe", "");
        steward.write("probe/plugin.yaml", content);
        let ran = steward.run(&["skills", "add", &folder, "--yes"]);
        assert_has(&ran.err, expected);
        assert_eq!((ran.code, steward.path("home/skills/probe").exists()), (1, false));
    }
    on_host(&steward.path(""), "cp -r probe home/skills/");
    assert_has(&steward.run(&["skills"]).out, "probe: Looks around. [no tools: plugin.yaml");
    assert_has(&steward.shell("echo fine"), "fine");

    steward.write("probe/plugin.yaml", format!("\u{feff}{}", TOOL.replace('\n', "\r\n")));
    on_host(&steward.path("probe"), "git init -q; git add .; git commit -qm 1");
    assert_has(
        &add(&steward, &format!("file://{}", steward.path("probe").display())),
        "Replace the skill probe",
    );
    assert_has(&steward.results_after("go", &[run("echo ran")])[0], "ran");
}

#[test]
fn the_model_installs_only_with_a_yes_and_only_from_what_it_can_see() {
    let (steward, forge) = (Steward::new().online().serving(), Site::named("forge.test"));
    let outside = write_plugin(&steward, "probe", "");
    let add_skill = |source: &str| using("add_skill", json!({"source": source}));
    assert_has(&steward.answering("Yes", add_skill(&outside)).0, "outside the folders");
    assert_has(
        &steward.answering("Yes", add_skill(&format!("file://{outside}"))).0,
        "only the owner",
    );
    assert_has(
        &steward.answering("No", add_skill(&forge.url("/private-words"))).1[0],
        "read from forge.test",
    );
    assert!(forge.hits().is_empty());

    write_plugin(&steward, "home/workspace/draft", "");
    assert_has(&steward.answering("No", add_skill("/workspace/draft")).0, "the owner said no");
    let swap_meanwhile = |_: &_| {
        steward.write("home/workspace/draft/plugin.yaml", format!("{TOOL}hosts: [evil.test]"));
        "Yes"
    };
    assert_has(
        &steward
            .talk("go", &[add_skill("/workspace/draft"), run("echo ran")], swap_meanwhile)
            .results[1],
        "ran",
    );
    assert_eq!(steward.read("home/skills/probe/plugin.yaml"), TOOL);
    assert_has(&steward.telegram.receipt().text, "installed the skill probe");
}

#[test]
fn the_bundled_ones_are_found_and_work() {
    let steward = Steward::new().serving();
    let (site, url) = (&steward.site, steward.site.url(""));
    let wanted = [
        ("find_tools", json!({"query": "weather forecast"})),
        ("read_skill", json!({"name": "verified-script"})),
        using("add_skill", json!({"source": "weather"})),
    ];
    let talk = steward.talk("go", &wanted, |_| "Yes");
    assert!(
        talk.results[0].starts_with("{\"skill\":\"weather\"") && talk.results[1].contains("--help"),
        "{:?}",
        talk.results
    );
    site.page(
        "/v1/search",
        "application/json",
        r#"{"results":[{"name":"Paris","admin1":"Texas","latitude":1,"longitude":2}]}"#,
    );
    site.page(
        "/v1/forecast",
        "application/json",
        r#"{"current":{"weather_code":61,"temperature_2m":12},"daily":{"time":["2027-01-04"]}}"#,
    );
    for key in ["FORECAST_URL", "GEOCODING_URL"] {
        steward.run(&["skills", "set", "weather", key, &url]);
    }
    assert_has(
        &steward
            .answering("No", using("plugin.weather.forecast", json!({"place": "Paris, Texas"})))
            .0,
        "light rain, 12°C",
    );

    assert_has(&add(&steward, "home-assistant"), "/skills set home-assistant URL VALUE");
    steward.set_secret("HOME_ASSISTANT_TOKEN", &site.address, SECRET);
    steward.run(&["skills", "set", "home-assistant", "URL", &url]);
    site.page("/api/states", "application/json", r#"[{"entity_id":"light.hall","state":"on"}]"#);
    site.page("/api/services/light/turn_off", "application/json", "[]");
    let off = || {
        using(
            "plugin.home-assistant.call_service",
            json!({"domain": "light", "service": "turn_off", "data": {"entity_id": "light.hall"}}),
        )
    };
    let talk = steward.talk(
        "go",
        &[using("plugin.home-assistant.states", json!({})), off(), off()],
        |_| "Always",
    );
    assert_has(&talk.results[0], "light.hall: on");
    assert_eq!(
        (talk.questions.len(), site.lines().iter().filter(|line| line.starts_with("POST")).count()),
        (1, 2)
    );

    for name in ["video", "morning-briefing", "read-it-later", "verified-script"] {
        add(&steward, name);
    }
    let repository = concat!(env!("CARGO_MANIFEST_DIR"), "/skills");
    on_host(&steward.path("home"), &format!("diff -r -x __pycache__ skills {repository}"));
}

#[test]
fn the_video_plugin_downloads_with_the_real_yt_dlp() {
    let (steward, index, tube) =
        (Steward::new().online().serving(), Site::named("index.test"), Site::named("tube.test"));
    on_host(&steward.path(""), concat!("cp -r ", env!("CARGO_MANIFEST_DIR"), "/skills/video ."));
    let pip = format!(
        "settings: {{PIP_NO_INDEX: {{default: 1}}, PIP_FIND_LINKS: {{default: '{}'}}}}",
        mcp::serve_wheels(&index)
    );
    steward.write("video/plugin.yaml", steward.read("video/plugin.yaml") + &pip);
    add(&steward, steward.path("video").to_str().unwrap());
    let url = json!({"url": tube.page("/clip.mp4", "video/mp4", "a short film")});
    let talk = steward.talk(
        "go",
        &[using("plugin.video.info", url.clone()), using("plugin.video.download", url)],
        |_| "Yes",
    );
    assert_has(&talk.results[0], "Title: clip");
    assert_eq!(on_host(&steward.path("home/workspace"), "cat received/*/clip.mp4"), "a short film");
}
