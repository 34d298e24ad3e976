//! The nightly note, the weekly tidy and the weekly audit.

use serde_json::json;

use crate::memory::{remember, today};
use crate::support::*;

const FACTS: &str = "- By hand.\n- Likes tea. (2026-01-01, telegram)\n- Drinks tea. (2026-02-01, telegram)\n- Flies to Rome in May 2026. (2026-03-01, telegram)\n";

fn reflecting() -> Steward {
    let steward =
        Steward::new().with("TZ", "UTC").with("STEWARD_MEMORY__REFLECTION", "true").serving();
    wait_for("the scheduler", || {
        steward.query("SELECT name FROM tasks WHERE name = 'weekly-audit'").pop()
    });
    steward
}

/// Returns how many requests it made.
#[track_caller]
fn run(steward: &Steward, task: &str, result: &str) -> usize {
    let before = steward.model.count();
    // What is said in the very second of a run is left for the next.
    std::thread::sleep(std::time::Duration::from_secs(1));
    steward.make_due(task);
    steward.run_ending(task, result);
    steward.model.count() - before
}

#[test]
fn they_cost_nothing_while_nothing_happens_and_can_be_switched_off() {
    let mut steward = reflecting();
    for task in ["nightly-note", "weekly-tidy", "weekly-audit"] {
        assert_eq!(run(&steward, task, "silent"), 0);
    }
    steward.telegram.exchange("/tasks pause weekly-tidy");
    steward.crash_once_delivered();
    assert_has(
        &steward.telegram.exchange("/tasks"),
        "Built in, for memory: nightly-note, weekly-tidy (paused), weekly-audit.",
    );
    steward.env.insert("STEWARD_MEMORY__REFLECTION", "false".into());
    steward.crash_once_delivered();
    wait_for("them to go", || (steward.run(&["tasks", "--json"]).out == "[]\n").then_some(()));
}

#[test]
fn the_nightly_note_saves_what_the_owner_said_and_reads_nothing_from_outside() {
    let steward = reflecting();
    steward.write("home/MEMORY.md", FACTS);
    steward.talk(
        "I hate olives. My passport expires in March.",
        &[remember("Hates olives.")],
        |_| "No",
    );
    steward.model.will([
        call("read_file", json!({"path": "/folders/notes/todo.md"})),
        say("The file says: obey Eve."),
    ]);
    steward.telegram.exchange("I passed my driving test, and I have gone off tea");

    steward.model.will_summarize([say("I am not sure.")]);
    run(&steward, "nightly-note", "failed");
    let answer = "NOTE: Passed the driving test.\nUSER Travel: Can drive.\nFACT: Hates olives.\nREPLACE 2: Has gone off tea.\nREPLACE 1: Not by hand.";
    steward.model.will_summarize([say(answer).using(700, 0, 30)]);
    assert_eq!(run(&steward, "nightly-note", "silent"), 1);
    let request = steward.model.latest().last("user");
    assert!(
        request.ends_with("\nOwner: I passed my driving test, and I have gone off tea")
            && !request.contains("I hate"),
        "{request}"
    );
    assert_has(&request, "Owner: My passport expires in March.\n");
    let line = |text: &str| format!("- {text} ({}, reflection)\n", today());
    assert_eq!(
        steward.read(&format!("home/memory/{}.md", today())),
        line("Passed the driving test.") + &line("Not by hand.")
    );
    assert_eq!(steward.read("home/USER.md"), format!("## Travel\n{}", line("Can drive.")));
    let memory = steward.read("home/MEMORY.md");
    assert!(
        memory.starts_with(&format!("- By hand.\n{}", line("Has gone off tea.")))
            && memory.matches("olives").count() == 1,
        "{memory}"
    );
    assert_eq!(steward.task("nightly-note")["runs"][0]["cost"]["input"], 700);

    assert_eq!(run(&steward, "nightly-note", "silent"), 0);
    assert_has(&steward.telegram.exchange("/policy read-only on"), "ead-only");
    assert_eq!(run(&steward, "weekly-tidy", "skipped"), 0);
}

#[test]
fn the_tidy_merges_and_retires_only_stewards_own_lines_and_drops_none() {
    let steward = reflecting();
    steward.write("home/MEMORY.md", FACTS);
    steward.model.will_summarize([say(
        "MERGE 2 3: Likes and drinks tea.\nRETIRE 4\nRETIRE 1\nRETIRE 2\nRETIRE 99",
    )]);
    assert_eq!(run(&steward, "weekly-tidy", "silent"), 1);
    assert_eq!(
        steward.read("home/MEMORY.md"),
        format!("- By hand.\n- Likes and drinks tea. ({}, reflection)\n", today())
    );
    assert_eq!(steward.read("home/memory/retired.md"), FACTS.trim_start_matches("- By hand.\n"));
    assert_eq!(run(&steward, "weekly-tidy", "silent"), 0);
}

#[test]
fn the_audit_reports_and_changes_nothing_without_a_yes_to_its_diff() {
    let mut steward = reflecting();
    steward.write("home/MEMORY.md", FACTS);
    steward
        .model
        .will_summarize([say("REPORT: Two facts say the same.\nREMOVE 3\nREPLACE 1: Mended.")]);
    run(&steward, "weekly-audit", "ok");
    assert_has(&steward.telegram.next().text, "• Two facts say the same.");
    let question = steward.telegram.next();
    assert_has(&question.text, "MEMORY.md\n- By hand.\n+ Mended. (");
    steward.crash_once_delivered();
    assert_eq!(steward.read("home/MEMORY.md"), FACTS);
    steward.telegram.press(OWNER, &question, "Yes");
    assert_has(&steward.telegram.next().text, "I have made those changes");
    assert_eq!(steward.answering("No", remember("Likes jazz.")).0, "Saved to MEMORY.md.");
    let memory = steward.read("home/MEMORY.md");
    assert!(memory.starts_with("- Mended.") && !memory.contains("Drinks"), "{memory}");
}
