//! Configuration, the home and health.

use serde_json::json;

use crate::support::*;

#[test]
fn with_no_key_it_starts_and_says_what_is_missing() {
    let mut steward = Steward::new();
    steward.env.retain(|name, _| !name.starts_with("OPENAI") && *name != "TELEGRAM_BOT_TOKEN");
    let steward = steward.serving();
    let (status, health) = steward.health();
    assert_eq!(status, 503);
    assert_eq!(
        ["model", "telegram", "docker", "store"]
            .map(|part| health[part]["status"].as_str().unwrap()),
        ["failing", "off", "ok", "ok"]
    );
    for missing in ["OPENAI_API_KEY", "TELEGRAM_BOT_TOKEN"] {
        assert_has(&health.to_string(), missing);
        wait_for("the log", || steward.log().contains(missing).then_some(()));
    }
    let (asked, checked) = (steward.run(&["ask", "hi"]), steward.run(&["health"]));
    assert_has(&asked.err, "OPENAI_API_KEY");
    assert_eq!((asked.code, checked.code), (1, 1));
    assert_has(&steward.read("home/SOUL.md"), "You are Steward");
}

#[test]
fn a_working_install_is_healthy_and_spends_no_tokens_on_it() {
    let steward = Steward::new();
    assert_has(&steward.run(&["health"]).err, "not running");
    let steward = steward.serving();
    wait_for("health", || (steward.health().0 == 200).then_some(()));
    assert_eq!(steward.run(&["health"]).code, 0);
    assert_eq!(steward.model.count(), 0);
    assert_has(&steward.run(&["serve"]).err, "another Steward is using");
}

#[test]
fn a_wrong_file_stops_the_start_and_is_named_with_its_line() {
    let steward = Steward::new();
    for (file, content, expected) in [
        (
            "config.yaml",
            &b"\n\nsandbox:\n  timout: 1m\n"[..],
            "config.yaml:4: sandbox.timout: unknown key; did you mean `timeout`?",
        ),
        (
            "config.yaml",
            b"folders:\n  gone: {path: ../gone}\n",
            "config.yaml:2: folders.gone: cannot open",
        ),
        ("config.yaml", b"# caf\xe9\n", "config.yaml is not UTF-8"),
        (
            "policy.yaml",
            b"rules:\n  - action: http.get\n   decision: allow\n",
            "policy.yaml:3: not valid YAML",
        ),
    ] {
        steward.write(&format!("home/{file}"), content);
        for command in [&["config", "check"][..], &["serve"]] {
            let ran = steward.run(command);
            assert_has(&ran.err, expected);
            assert_eq!(ran.code, 1);
        }
        steward.write(&format!("home/{file}"), "");
    }
}

#[test]
fn a_file_gives_the_same_settings_however_it_was_saved_and_shows_no_secret() {
    let steward = Steward::new().with("MY_KEY", "sk-from-a-variable");
    let clean = "timezone: Europe/London\nmodel:\n  api_key: ${MY_KEY}\nbudget: {steps: 7}\n";
    let windows = format!("\u{feff}\n\n{clean}\n").replace('\n', "\r\n");
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let shown = [clean.as_bytes(), windows.as_bytes(), &utf16].map(|content| {
        steward.write("home/config.yaml", content);
        steward.run(&["config", "show"]).out
    });
    assert!(shown[0] == shown[1] && shown[0] == shown[2]);
    assert_has(&shown[0], "steps: 7");
    assert_eq!(shown[0].matches("[hidden]").count(), 2);
    assert!(!shown[0].contains("sk-") && !shown[0].contains(telegram::TOKEN));
}

#[test]
fn a_folder_that_would_expose_steward_is_refused() {
    let steward = Steward::new();
    steward.write("run/docker.sock", "");
    steward.write("notes/inner/x", "");
    steward.write("home/memory/x", "");
    std::os::unix::fs::symlink("home", steward.path("innocent")).unwrap();
    let socket = format!("unix://{}", steward.path("run/docker.sock").display());
    let steward = steward.with("DOCKER_HOST", &socket);
    for (path, expected) in [
        ("..", "Steward's home"),
        ("/", "Steward's home"),
        ("memory", "Steward's home"),
        ("../innocent", "Steward's home"),
        ("../run", "the Docker socket"),
        ("../notes/inner", "inside the writable folder /folders/notes"),
    ] {
        let folders = json!({"folders": {"a": {"path": path, "access": "ro"}, "notes": {"path": "../notes"}}});
        steward.write("home/config.yaml", folders.to_string());
        assert_has(&steward.run(&["ask", "hi"]).err, expected);
    }
}

#[test]
fn instructions_cannot_be_links_into_a_writable_folder() {
    for (link, target, expected) in [
        ("SOUL.md", "../notes/todo.md", "the home's SOUL.md"),
        ("USER.md", "../notes/not-yet.md", "the home's USER.md"),
        ("MEMORY.md", "workspace/facts.md", "the home's MEMORY.md"),
        ("workspace", ".", "Steward's home"),
        ("SOUL.md", "../archive/old.md", "are valid"),
    ] {
        let steward = Steward::new();
        std::os::unix::fs::symlink(target, steward.path("home").join(link)).unwrap();
        let ran = steward.run(&["config", "check"]);
        assert_has(&(ran.err + &ran.out), expected);
    }
}

#[test]
fn a_home_and_a_state_of_two_installs_are_not_mixed() {
    let steward = Steward::new();
    assert_eq!(steward.run(&["audit"]).code, 0);
    steward.write("home/.install-id", "another");
    assert_has(&steward.run(&["audit"]).err, "belongs to another install");
}
