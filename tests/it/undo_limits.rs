//! Folders beyond a checkpoint, and what becomes of old copies.

use serde_json::json;

use super::undo::{assert_same, snapshot};
use crate::support::*;

#[test]
fn a_folder_with_no_checkpoint_is_read_only_until_a_call_asks_and_the_owner_agrees() {
    for (limit, value, why) in [
        ("STEWARD_UNDO__MAX_FOLDER", "4B", "it holds over 4 B (undo.max_folder)"),
        ("STEWARD_UNDO__MIN_FREE", "900TiB", "less than 900.0 TiB free on Steward's disk"),
    ] {
        let steward = Steward::new().with(limit, value).serving();
        let touch = "cat /folders/notes/todo.md; touch /folders/notes/a";
        let asking = ("run_shell", json!({"command": touch, "write": ["/folders/notes"]}));
        let write = ("write_file", json!({"path": "/folders/notes/b", "content": ""}));
        let by_tool = bash(&format!("steward write_file '{}'", write.1));
        let talk =
            steward.talk("go", &[bash(touch), by_tool, asking.clone(), write.clone()], |_| "No");
        assert_has(
            &talk.results[0],
            "buy milk\ntouch: cannot touch '/folders/notes/a': Read-only file system",
        );
        assert_has(&talk.results[0], "name it in `write`");
        assert_has(&talk.results[1], "/folders/notes is read-only for this call");
        assert_eq!(talk.questions.len(), 2);
        talk.questions.iter().for_each(|question| assert_has(question, why));
        assert_eq!(
            on_host(&steward.path(""), "ls notes home/state/copies/"),
            "home/state/copies/:\n\nnotes:\ntodo.md"
        );

        let talk = steward.talk("go", &[asking, write, bash("rm /folders/notes/a")], |_| "Yes");
        assert_has(&talk.results[2], "Read-only file system");
        assert_eq!(on_host(&steward.path("notes"), "echo *"), "a b todo.md");
        let receipt = steward.telegram.receipt();
        assert!(
            receipt.text.contains("/folders/notes opened for writing with no undo")
                && receipt.buttons().is_empty()
        );
    }
}

#[test]
fn a_run_that_outgrows_the_limit_can_still_be_undone() {
    let steward = Steward::new().with("STEWARD_UNDO__MAX_FOLDER", "1MiB");
    let original = snapshot(&steward.path("notes"));
    steward.shell("cd /folders/notes; echo gone > todo.md; truncate -s 500G huge; echo evil > .envrc; mkfifo pipe");
    assert!(!steward.path("notes/.envrc").exists());
    steward.run(&["undo"]);
    assert_same(&snapshot(&steward.path("notes")), &original, "after the undo");
    assert_has(&steward.run(&["undo"]).out, "huge: there was no room for a copy of it");
}

#[test]
fn changes_are_kept_for_seven_days_and_a_damaged_copy_is_never_restored() {
    let steward = Steward::new().serving();
    let copies = || on_host(&steward.path("home/state/copies"), "cat */* | sort");
    for version in ["two", "three"] {
        steward.shell(&format!("echo {version} > /folders/notes/todo.md"));
    }
    let database = rusqlite::Connection::open(steward.path("home/state/steward.db")).unwrap();
    let ageing = "UPDATE runs SET ended_at = ended_at - 7 * 86400 + iif(id = 1, -600, 600);
                  DELETE FROM meta WHERE key = 'undo.swept'";
    database.execute_batch(ageing).unwrap();
    steward.shell("true");
    wait_for("the sweep", || {
        (steward.shell("true").contains("Exit") && copies() == "three\ntwo").then_some(())
    });
    assert_has(&steward.run(&["undo", "1"]).err, "too long ago");

    on_host(&steward.path("home/state/copies"), "echo tw0 > $(grep -l two */*)");
    assert_has(&steward.run(&["undo", "2"]).out, "todo.md: its copy is damaged");
    assert_eq!(on_host(&steward.path("notes"), "ls -A; cat todo.md"), "todo.md\nthree");
    assert_has(
        &Steward::new().with("STEWARD_UNDO__KEEP", "1d").run(&["config", "check"]).err,
        "must be from 7d",
    );
}

#[test]
fn a_call_that_is_denied_asks_nothing_ahead() {
    let steward = Steward::new().with("STEWARD_UNDO__MAX_FOLDER", "4B");
    steward.policy("rules: [{action: shell.run, decision: deny}]");
    let call = json!({"command": "true", "hosts": ["a.test"], "write": ["/folders/notes"]});
    assert_has(&steward.result_of("run_shell", call), "denied by rule 1");
    assert_eq!(steward.audit(), ["shell.run denied not_run"]);
}
