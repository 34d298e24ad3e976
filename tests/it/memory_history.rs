//! The git repository in the home, `/memory`, and the remote.

use serde_json::json;

use crate::memory::remember;
use crate::support::steward::SECRET;
use crate::support::*;

fn git(steward: &Steward, arguments: &str) -> String {
    on_host(&steward.path("home"), &format!("git {arguments}"))
}

#[test]
fn every_change_is_a_commit_and_one_can_be_taken_back_beneath_later_ones() {
    let steward = Steward::new().serving();
    steward.talk("go", &[remember("One."), remember("Two."), remember("Three.")], |_| "No");
    steward.write("home/skills/tea/SKILL.md", "Brew.");
    wait_for("the commit", || git(&steward, "ls-files").contains("skills/tea").then_some(()));
    steward.write("home/SOUL.md", "You are a pirate.");
    steward.answering("Yes", ("edit_instructions", json!({"file": "USER.md", "new": "Tall."})));
    let titles = "Edit USER.md\nChanged by hand\nChanged by hand\nRemember: Three.\nRemember: Two.\nRemember: One.\nBegin the history";
    assert_eq!(git(&steward, "log --format=%s"), titles);

    let shown = steward.telegram.exchange("/memory");
    assert!(shown.starts_with("USER.md\nTall.\n\nMEMORY.md\n- One."), "{shown}");
    let id = |title: &str| {
        shown.lines().find(|line| line.ends_with(title)).unwrap().split(' ').next().unwrap()
    };
    assert_has(
        &steward.telegram.exchange(&format!("/memory show {}", id("Remember: Two."))),
        "MEMORY.md\n+- Two.",
    );
    assert_eq!(
        steward.telegram.exchange(&format!("/memory revert {}", id("Remember: Two."))),
        "Taken back, in MEMORY.md."
    );
    assert_eq!(
        steward.read("home/MEMORY.md").lines().map(|line| &line[2..5]).collect::<Vec<_>>(),
        ["One", "Thr"]
    );
    assert_has(
        &steward.telegram.exchange(&format!("/memory revert {}", id("Remember: Two."))),
        "Nothing of that change",
    );
    steward.telegram.exchange(&format!("/memory revert {}", id("by hand")));
    assert!(
        steward.read("home/SOUL.md").starts_with("You are Steward")
            && !steward.read("home/SOUL.md").contains("pirate")
    );
    for wrong in ["--all", "ffff", id("Begin the history")] {
        assert!(
            !steward.telegram.exchange(&format!("/memory revert {wrong}")).starts_with("Taken")
        );
    }
    assert_has(&steward.telegram.exchange("/memory search three"), "MEMORY.md:2] Three.");
}

#[test]
fn the_history_never_has_a_secret() {
    let steward = Steward::new();
    steward.set_secret("KEY", "a.test", SECRET);
    for (file, content) in [
        ("skills/a/.env", "x"),
        ("skills/a/run.py", SECRET),
        ("memory/keys.md", model::KEY),
        ("guests/2/MEMORY.md", "x"),
        ("memory/fine.md", "x"),
    ] {
        steward.write(&format!("home/{file}"), content);
    }
    assert_has(
        &steward.run(&["ask", "/memory"]).out,
        "left out of the history: memory/keys.md holds a key or token; skills/a/run.py",
    );
    assert_eq!(
        git(&steward, "ls-files"),
        "HEARTBEAT.md\nMEMORY.md\nSOUL.md\nUSER.md\nmemory/fine.md"
    );
    assert_eq!(git(&steward, "status --porcelain -uall"), "?? memory/keys.md\n?? skills/a/run.py");
}

#[test]
fn without_git_memory_works_and_says_that_it_has_no_history() {
    let steward = Steward::new().with("PATH", "/nowhere");
    assert_eq!(steward.result_of("remember", json!({"fact": "One."})), "Saved to MEMORY.md.");
    assert_has(&steward.run(&["ask", "/memory"]).out, "git cannot be started");
}

#[test]
fn a_remote_carries_memory_between_machines_and_a_conflict_keeps_both_sides() {
    let mut first = Steward::new();
    on_host(&first.path(""), "git init -q --bare --initial-branch=main remote.git");
    let remote = first.path("remote.git").display().to_string();
    let mut second = Steward::new().with("STEWARD_MEMORY__REMOTE", &remote);
    first.env.insert("STEWARD_MEMORY__REMOTE", remote.clone());
    let sync = |steward: &mut Steward| {
        steward.run(&["ask", "/memory"]);
        steward.serve();
        wait_for("the push", || {
            git(steward, &format!("ls-remote {remote} main"))
                .starts_with(&git(steward, "rev-parse HEAD"))
                .then_some(())
        });
        steward.signal(nix::sys::signal::Signal::SIGTERM);
    };
    for (file, content) in [
        ("SOUL.md", "A pirate.\n"),
        ("MEMORY.md", "- Tea.\n"),
        ("skills/a/run.py", "0\n"),
        ("memory/old.md", "Old.\n"),
        ("memory/list.md", "- a\n- forgotten\n"),
    ] {
        first.write(&format!("home/{file}"), content);
    }
    sync(&mut first);
    sync(&mut second);
    assert_eq!(
        [second.read("home/SOUL.md"), second.read("home/MEMORY.md")],
        ["A pirate.\n", "- Tea.\n"]
    );

    for (steward, side) in [(&first, "Green"), (&second, "Black")] {
        steward.write("home/MEMORY.md", format!("- {side} tea.\n"));
        steward.write("home/skills/a/run.py", side);
    }
    first.write("home/memory/list.md", "- a\n");
    second.write("home/memory/list.md", "- a\n- forgotten\n- new\n");
    first.write("home/memory/old.md", "Edited.\n");
    std::fs::remove_file(second.path("home/memory/old.md")).unwrap();
    sync(&mut first);
    sync(&mut second);
    sync(&mut first);
    let files = ["MEMORY.md", "skills/a/run.py", "skills/a/run.py.from-remote", "memory/old.md"];
    for steward in [&first, &second] {
        assert_eq!(steward.read("home/memory/list.md"), "- a\n- new\n");
        assert_eq!(
            files.map(|file| steward.read(&format!("home/{file}"))),
            ["- Black tea.\n- Green tea.\n", "Black", "Green", "Edited.\n"]
        );
    }
}

#[test]
fn a_remote_cannot_bring_policy_or_a_link() {
    for (planting, named) in [
        ("echo '{}' > policy.yaml", "policy.yaml"),
        ("ln -s state/model.json USER.md", "USER.md"),
        ("mkdir skills; touch skills/.env", "skills/.env"),
    ] {
        let steward = Steward::new();
        on_host(
            &steward.path(""),
            &format!(
                "git init -q -b main remote; cd remote; {planting}; git add .; git commit -qm x"
            ),
        );
        let (remote, policy) =
            (steward.path("remote").display().to_string(), steward.read("home/policy.yaml"));
        let steward = steward.with("STEWARD_MEMORY__REMOTE", &remote).serving();
        wait_for("the refusal", || {
            steward.health().1["memory"]["detail"]
                .as_str()
                .unwrap()
                .contains(&format!("it is not merged: the history has {named}"))
                .then_some(())
        });
        assert!(
            steward.read("home/policy.yaml") == policy
                && !steward.path("home/USER.md").is_symlink()
        );
    }
}

#[test]
fn a_remotes_token_is_sent_to_it_and_stored_nowhere() {
    let steward = Steward::new();
    let remote = steward.site.url("/memory.git");
    let steward = steward
        .with("STEWARD_MEMORY__REMOTE", &remote)
        .with("STEWARD_MEMORY__REMOTE_TOKEN", SECRET)
        .serving();
    let login =
        base64::Engine::encode(&base64::prelude::BASE64_STANDARD, format!("steward:{SECRET}"));
    assert_eq!(
        wait_for("a request", || steward.site.hits().pop()).header("authorization"),
        format!("Basic {login}")
    );
    assert_eq!(
        on_host(
            &steward.path("home"),
            &format!("grep -rl -e '{SECRET}' -e '{login}' .git || true")
        ),
        ""
    );
}

#[test]
fn the_owners_own_use_of_git_neither_leaks_through_steward_nor_stops_it() {
    let steward = Steward::new();
    let look = || steward.run(&["ask", "/memory"]).out;
    git(&steward, "init -q -b main");
    for (file, content) in [
        ("skills/a/.env", "x"),
        ("skills/a/run.py", model::KEY),
        ("memory/a", "x"),
        ("skills/b", "x"),
    ] {
        steward.write(&format!("home/{file}"), content);
    }
    git(&steward, "add -A");
    look();
    let committed = || git(&steward, "ls-tree -r --name-only HEAD");
    assert_eq!(committed(), "HEARTBEAT.md\nMEMORY.md\nSOUL.md\nUSER.md\nmemory/a\nskills/b");

    on_host(
        &steward.path("home"),
        "git reset -q; mv memory ../moved; ln -s ../moved memory; rm skills/b; mkdir skills/b; touch skills/b/c",
    );
    look();
    assert!(committed().ends_with("memory/a\nskills/b/c"));
    steward.write("home/USER.md", "<<<<<<< HEAD");
    git(&steward, "rev-parse HEAD > .git/MERGE_HEAD");
    assert_has(&look(), "waits for a merge");
    assert_eq!(git(&steward, "show HEAD:USER.md"), "");
}

#[test]
fn a_stop_during_a_merge_loses_neither_side_nor_what_the_owner_writes_after_it() {
    let steward = Steward::new();
    let commit = |text: &str| {
        steward.write("home/USER.md", text);
        git(&steward, "add USER.md");
        git(&steward, "commit -qm change");
    };
    git(&steward, "init -qb main");
    commit("- first\n");
    git(&steward, "checkout -qb other");
    commit("- theirs\n");
    git(&steward, "checkout -q main");
    commit("- ours\n");
    git(&steward, "merge other || true");
    steward.write("home/.git/steward-merge", "");
    steward.write("home/USER.md", &(steward.read("home/USER.md") + "- later\n"));
    let steward = steward.serving();
    let whole = "- ours\n- theirs\n- later";
    wait_for("the commit", || (git(&steward, "show HEAD:USER.md") == whole).then_some(()));
}
