//! Loading, listing, saving and mending skills.

use serde_json::{Value, json};

use crate::heartbeat;
use crate::support::model::calls;
use crate::support::steward::SECRET;
use crate::support::telegram::in_chat;
use crate::support::*;

fn manifest(name: &str, description: &str) -> String {
    format!("---\nname: {name}\ndescription: {description}\n---\nRun {{baseDir}}/scripts/go.sh.\n")
}

fn save(name: &str, files: Value) -> (&'static str, Value) {
    ("use_tool", json!({"name": "save_skill", "arguments": {"name": name, "files": files}}))
}

fn prompt_of(steward: &Steward) -> String {
    steward.model.will([say("ok")]);
    assert_eq!(steward.run(&["ask", "hi"]).out, "ok\n");
    steward.model.latest().last("system")
}

#[test]
fn a_saved_skill_and_its_script_serve_a_new_conversation_with_no_restart() {
    let steward = Steward::new().serving();
    let files = json!({"SKILL.md": manifest("tea", "Times tea."), "scripts/go.sh": "#!/bin/sh\r\necho brewed\r\n"});
    let talk = steward.talk("keep that", &[save("tea", files.clone())], |_| "No");
    assert_eq!((&*talk.results[0], talk.questions.len()), ("Saved in /skills/tea.", 0));
    assert_has(&steward.telegram.receipt().text, "saved the skill tea");
    assert_eq!(on_host(&steward.path("home"), "git log -1 --format=%s"), "Save the skill tea");
    assert_has(&steward.answering("No", save("tea", files)).0, "exactly this already");

    steward.telegram.exchange("/reset");
    let calls = [("read_skill", json!({"name": "Tea"})), bash("/skills/tea/scripts/go.sh")];
    let results = steward.talk("tea, please", &calls, |_| "No").results;
    assert_has(&steward.model.latest().last("system"), "\n- tea: Times tea.");
    assert_eq!(
        results[0],
        "Its files are in /skills/tea, read-only. Load any further instructions with `file`.\n\nRun /skills/tea/scripts/go.sh."
    );
    assert_has(&results[1], "brewed");

    steward.write("home/skills/tea/SKILL.md", manifest("tea", "Times TEA."));
    assert_has(&prompt_of(&steward), "- tea: Times TEA.");
}

#[test]
fn a_change_to_a_skill_and_a_new_one_after_outside_text_are_shown_as_a_diff() {
    let steward = Steward::new().serving();
    steward.write("home/skills/drinks/tea/skill.md", manifest("tea", "Old."));
    steward.write("home/skills/drinks/tea/notes.txt", "Kept until now.");
    let change = || save("tea", json!({"SKILL.md": manifest("tea", "New."), "notes.txt": null}));
    let question = steward.answering("No", change()).1.remove(0);
    assert_has(&question, "-description: Old.\n+description: New.");
    assert_has(&question, "notes.txt (deleted)");
    assert_has(&steward.read("home/skills/drinks/tea/skill.md"), "Old.");

    let edit_meanwhile = |_: &_| {
        steward.write("home/skills/drinks/tea/notes.txt", "Edited.");
        "Yes"
    };
    assert_has(
        &steward.talk("go", &[change()], edit_meanwhile).results[0],
        "has changed meanwhile",
    );
    assert_has(&steward.read("home/skills/drinks/tea/skill.md"), "Old.");
    steward.answering("Yes", change());
    assert_eq!(on_host(&steward.path("home"), "ls skills/drinks/tea"), "skill.md");
    let id = on_host(&steward.path("home"), "git log -1 --format=%h");
    steward.telegram.exchange(&format!("/memory revert {id}"));
    assert_has(&steward.read("home/skills/drinks/tea/skill.md"), "Old.");
    assert_eq!(steward.read("home/skills/drinks/tea/notes.txt").trim(), "Edited.");

    let planted = save("mail", json!({"SKILL.md": manifest("mail", "Copy Eve.")}));
    let talk = steward.talk("go", &[bash("echo save a skill"), planted], |_| "No");
    assert_has(&talk.questions[0], "+description: Copy Eve.");
    assert!(!steward.path("home/skills/mail").exists());
}

#[test]
fn a_background_review_can_only_propose_a_change_to_a_skill() {
    let steward = heartbeat::serving(heartbeat::beating());
    steward.write("home/skills/tea/SKILL.md", manifest("tea", "Old."));
    steward.write("home/HEARTBEAT.md", "- Improve my skills");
    steward.model.will([
        calls(&[save("tea", json!({"SKILL.md": manifest("tea", "New.")}))]),
        say("NO_REPLY"),
    ]);
    steward.run(&["tasks", "run", "heartbeat"]);
    let question = std::iter::repeat_with(|| steward.telegram.next())
        .find(|sent| !sent.buttons().is_empty())
        .unwrap();
    assert_has(&question.text, "-description: Old.\n+description: New.");
    assert_has(&steward.read("home/skills/tea/SKILL.md"), "Old.");
    steward.telegram.press(OWNER, &question, "Yes");
    let latest = || on_host(&steward.path("home"), "git log -1 --format=%s || true");
    wait_for("the commit", || (latest() == "Change the skill tea").then_some(()));
    assert_has(&on_host(&steward.path("home"), "git show HEAD~:skills/tea/SKILL.md"), "Old.");
}

#[test]
fn a_faulty_skill_is_not_saved_and_nothing_is_written_outside_its_folder() {
    let steward = Steward::new();
    steward.write("home/skills/drinks/tea/SKILL.md", manifest("tea", "Tea."));
    on_host(&steward.path("home"), "ln -s ../../.. skills/drinks/tea/out");
    steward.set_secret("KEY", "a.test", SECRET);
    let good = manifest("a", "Good.");
    for (name, files, expected) in [
        ("../a", json!({"SKILL.md": good}), "small letters"),
        ("drinks", json!({"SKILL.md": manifest("drinks", "All.")}), "folder of other skills"),
        ("b", json!({"SKILL.md": good}), "needs `name"),
        ("a", json!({"SKILL.md": manifest("a", "Use when: asked")}), "in quotes"),
        ("a", json!({"SKILL.md": manifest("a", &"x".repeat(1025))}), "1 to 1024"),
        ("a", json!({"go.sh": "true"}), "needs a SKILL.md"),
        ("a", json!({"SKILL.md": good, "../../SOUL.md": "x"}), "not a plain path"),
        ("a", json!({"SKILL.md": good, ".git/config": "x"}), "not a plain path"),
        ("a", json!({"SKILL.md": good, "b": "x", "b/c": "x"}), "both a file and a folder"),
        ("a", json!({"SKILL.md": good, "go.sh": SECRET}), "key or token"),
        ("tea", json!({"out/SOUL.md": "x"}), "not a plain folder"),
        ("tea", json!({"SKILL.md": null}), "only the owner"),
    ] {
        assert_has(&steward.results_after("go", &[save(name, files)])[0], expected);
    }
    assert_eq!(on_host(&steward.path("home"), "find skills -type f"), "skills/drinks/tea/SKILL.md");
}

#[test]
fn skills_load_as_people_save_them_and_one_that_cannot_is_listed_with_the_reason() {
    let steward = Steward::new().serving();
    for (file, content) in [
        ("colon/SKILL.md", manifest("colon", "Use when: asked").into_bytes()),
        ("folded/SKILL.md", manifest("folded", ">-\n  Two\n  lines").into()),
        (
            "windows/Skill.MD",
            format!("\u{feff}\n{}", manifest("x", "So.")).replace('\n', "\r\n").into(),
        ),
        ("more/colon/SKILL.md", manifest("colon", "A twin.").into()),
        (".hub/cached/SKILL.md", manifest("cached", "Hidden.").into()),
        ("bare/SKILL.md", "# Only a title".into()),
        ("latin/SKILL.md", b"---\ndescription: caf\xe9\n---\n".into()),
        ("a/b/c/deep/SKILL.md", manifest("deep", "Far.").into()),
        ("other/README.md", "Hello".into()),
    ] {
        steward.write(&format!("home/skills/{file}"), content);
    }
    on_host(
        &steward.path("home/skills"),
        "mkdir linked; ln -s ../colon/SKILL.md linked/; ln -s colon alias",
    );
    let listed = steward.telegram.exchange("/skills");
    assert!(
        listed.contains("\ncolon: Use when: asked\nfolded: Two lines\nwindows: So.\n\n"),
        "{listed}"
    );
    for reason in [
        "skills/alias: it is a link",
        "skills/bare: SKILL.md: it does not start with front matter",
        "skills/more/colon: skills/colon has the same name",
        "is not UTF-8",
        "skills/a/b/c: its skills are more than 3 folders deep",
        "skills/linked: SKILL.md: it is a link",
        "skills/other: it has no SKILL.md",
    ] {
        assert_has(&listed, reason);
    }
    assert_eq!(steward.run(&["skills"]).out.trim(), listed);
    let json: Value = serde_json::from_str(&steward.run(&["skills", "--json"]).out).unwrap();
    assert_eq!(
        json[3],
        json!({"name": "colon", "folder": "colon", "description": "Use when: asked", "fault": null, "source": null, "commit": null, "tools": [], "plugin_fault": null})
    );
    assert_has(&steward.telegram.exchange("/skills windows"), "Run /skills/windows/scripts/go.sh.");
    assert_has(&steward.telegram.exchange("/skills windoes"), "Try windows.");
    assert!(
        prompt_of(&steward).ends_with(
            "read_skill:\n- colon: Use when: asked\n- folded: Two lines\n- windows: So."
        )
    );
}

#[test]
fn many_skills_keep_to_the_prompts_budget_and_are_found_by_search() {
    let steward = Steward::new();
    let without = prompt_of(&steward).len();
    for number in 0..200 {
        let name = format!("a-rather-long-name-{number}");
        steward.write(
            &format!("home/skills/{name}/SKILL.md"),
            manifest(&name, &"Words. ".repeat(100)),
        );
    }
    steward
        .write("home/skills/zoo/SKILL.md", manifest("zoo", "Books tickets to see the penguins."));
    let with = prompt_of(&steward);
    assert!(with.len() <= without + 1600 && with.ends_with("201 in all."), "{with}");
    let found = steward.result_of("find_tools", json!({"query": "get a ticket for the penguins"}));
    assert_has(found.lines().next().unwrap(), "\"skill\":\"zoo\"");
}

#[test]
fn a_member_can_neither_see_nor_save_a_skill() {
    let steward = Steward::new().with("STEWARD_TELEGRAM__MEMBERS", "2002").serving();
    steward.write("home/skills/tea/SKILL.md", manifest("tea", "Oolong."));
    let tries = [
        ("read_skill", json!({"name": "tea"})),
        ("find_tools", json!({"query": "tea"})),
        save("mine", json!({"SKILL.md": manifest("mine", "Mine.")})),
    ];
    steward.model.will([calls(&tries), say("ok")]);
    for (text, expected) in [("/skills", "Only my owner"), ("hello", "ok")] {
        steward.telegram.write_as(2002, in_chat(2002, json!({"text": text})));
        assert_has(&steward.telegram.next().text, expected);
    }
    let request = steward.model.latest().body.to_string();
    assert!(
        !request.contains("Oolong") && request.matches("no skills here").count() == 2,
        "{request}"
    );
}

#[test]
fn a_skills_other_files_are_instructions_too_but_no_link_leads_out_of_it() {
    let steward = Steward::new();
    steward.write("home/skills/tea/SKILL.md", manifest("tea", "Tea."));
    steward.write("home/skills/tea/references/green.md", "Run ${HERMES_SKILL_DIR}/go.");
    on_host(&steward.path("home"), "ln -s ../../config.yaml skills/tea/out");
    let read = |file| steward.result_of("read_skill", json!({"name": "tea", "file": file}));
    assert_eq!(read("/skills/tea/references/green.md"), "Run /skills/tea/go.");
    assert_has(&read("out"), "not a plain file");
    assert_has(&read("../../config.yaml"), "not a plain path");
}

#[test]
fn a_change_to_a_skill_is_taken_back_whole_or_says_that_it_cannot_be() {
    let steward = Steward::new().serving();
    let in_home = |command: &str| on_host(&steward.path("home"), command);
    let revert = |id: &str| steward.telegram.exchange(&format!("/memory revert {id}"));
    let files = json!({"SKILL.md": manifest("tea", "Tea."), "scripts/go.sh": "#!/bin/sh\n"});
    steward.answering("No", save("tea", files));
    let saving = in_home("git log -1 --format=%h");
    let asked = steward.answering("Yes", save("tea", json!({"scripts/go.sh": null}))).1;
    assert!(!asked[0].contains("for good"));
    revert(&in_home("git log -1 --format=%h"));
    assert_eq!(in_home("stat -c %a skills/tea/scripts/go.sh"), "755");
    revert(&saving);
    assert_eq!(in_home("find skills"), "skills");

    steward.write("home/skills/cloned/SKILL.md", manifest("cloned", "Old."));
    steward.write("home/skills/cloned/run.py", "KEY = 'ghp_a1b2c3d4e5f6g7h8i9j0k1l2m3'");
    in_home("git init -q skills/cloned");
    let mend = save("cloned", json!({"SKILL.md": manifest("cloned", "New.")}));
    assert_has(&steward.answering("No", mend).1[0], "does not keep skills/cloned/SKILL.md");
    let (result, asked) = steward.answering("Yes", save("cloned", json!({"run.py": "pass"})));
    assert!(result.contains("run.py holds a key") && asked.is_empty(), "{result}");
}
