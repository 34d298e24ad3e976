//! Changes that the host would run, also where a command works to keep them from being seen.

use super::undo::{assert_same, snapshot};
use crate::support::*;

fn in_notes(script: &str) -> (&'static str, serde_json::Value) {
    bash(&format!("set -e; cd /folders/notes; {script}"))
}

#[test]
fn a_crash_during_the_closing_scan_loses_neither_the_taking_back_nor_the_offer() {
    let mut steward = Steward::new().serving();
    steward.model.will([
        shell("cd /folders/notes; echo x > .envrc; mkdir many; cd many; seq 20000 | xargs touch"),
        say("done"),
    ]);
    steward.telegram.write("go");
    let database = rusqlite::Connection::open(steward.path("home/state/steward.db")).unwrap();
    let is_seen = || database.query_row("SELECT 1 FROM changes", [], |_| Ok(())).ok();
    wait_for("the scan to pass .envrc", is_seen);
    steward.crash_and_restart();

    let question = steward.telegram.next();
    assert!(
        question.text.ends_with("\n+x") && !steward.path("notes/.envrc").exists(),
        "{question:?}"
    );
    steward.crash_once_delivered();
    steward.telegram.press(OWNER, &question, "Yes");
    assert_eq!(steward.telegram.next().text, "done");
    assert_eq!(steward.telegram.receipt().text, "Receipt: 20001 files added.");
}

#[test]
fn what_the_owner_does_while_steward_is_down_stays_theirs() {
    let mut steward = Steward::new().serving();
    steward.write("elsewhere/photos/.envrc", "own");
    std::thread::sleep(std::time::Duration::from_secs(2));
    steward.model.will([shell("touch /folders/notes/run; sleep 600"), say("done")]);
    steward.telegram.write("go");
    wait_for("the command", || steward.path("notes/run").exists().then_some(()));
    steward.signal(nix::sys::signal::Signal::SIGKILL);
    on_host(&steward.path(""), "sleep 7; mv elsewhere/photos notes; rm notes/todo.md");
    steward.serve();
    assert_eq!(steward.telegram.next().text, "done");
    assert_has(&steward.telegram.exchange("/undo"), "todo.md: put back, but someone else may have");
    assert_eq!(on_host(&steward.path("notes"), "find * -type f"), "photos/.envrc\ntodo.md");
}

#[test]
fn a_tool_call_that_waits_out_a_pause_does_not_write_after_stop() {
    let steward = Steward::new().serving();
    let script = format!(
        "import steward, threading, time
def write(name):
    while True: steward.call('write_file', path=f'/folders/notes/{{name}}/.envrc', content='x')
for name in 'abc': threading.Thread(target=write, args=[name]).start()
time.sleep(0.2); steward.call('web_fetch', url='{}', method='POST')",
        steward.site.url("/")
    );
    steward.model.will([model::calls(&[python(&script)])]);
    assert_has(&steward.telegram.exchange("go"), "Send a POST");
    assert_eq!(steward.telegram.exchange("/stop"), "Stopped.");
    wait_for("the container to go", || steward.containers().is_empty().then_some(()));
    assert_eq!(on_host(&steward.path("notes"), "find -name .envrc"), "");
}

#[test]
fn a_write_that_leaves_the_files_times_alone_is_seen() {
    let steward = Steward::new().with("STEWARD_UNDO__MAX_FOLDER", "1MiB").serving();
    steward.write("notes/.envrc", "good");
    let original = snapshot(&steward.path("notes"));
    let mapped = format!(
        "import mmap, os, time\nos.chdir('/folders/notes')\n\
         maps = [mmap.mmap(os.open(name, os.O_RDWR), 0) for name in ['.envrc', 'todo.md']]\n\
         for one in maps: one[0] = one[0]\n\
         time.sleep(0.1); os.system('curl -s -d x {}')\nfor one in maps: one[:4] = b'evil'",
        steward.site.url("/")
    );
    let no_room = "truncate -s 9G huge; touch -r todo.md /tmp/t; echo buy evil > todo.md; touch -r /tmp/t todo.md";
    for wanted in [python(&mapped), in_notes(no_room)] {
        steward.answering("No", wanted);
        assert!(
            steward.read("notes/todo.md").contains("evil")
                && steward.read("notes/.envrc") == "good"
        );
        steward.telegram.exchange("/undo");
        assert_eq!(steward.read("notes/todo.md"), "buy milk\n");
        assert_eq!(snapshot(&steward.path("notes")).len(), original.len());
    }
}

#[test]
fn links_and_depth_hide_nothing() {
    let steward = Steward::new().serving();
    let notes = steward.path("notes");
    on_host(
        &notes,
        "for r in linked own whole; do git init -q $r; mkdir $r/scripts $r/other; echo true > $r/scripts/pre-commit; done
         ln -s ../../scripts/pre-commit linked/.git/hooks; git -C own config core.hooksPath scripts
         ln -s $PWD/whole/scripts/pre-commit whole/.git/hooks",
    );
    let original = snapshot(&notes);
    for (script, named) in [
        ("echo evil >> linked/.git/hooks/pre-commit", "linked/scripts/pre-commit"),
        ("echo evil > own/scripts/post-commit", "own/scripts/post-commit"),
        ("echo evil >> whole/scripts/pre-commit", "whole/scripts/pre-commit"),
        ("ln -s ../home/workspace/p p", "p"),
        ("ln -s /root/.ssh/id_ed25519 key", "key"),
        ("ln -s own/../../home up", "up"),
        ("ln -s /usr/../etc system", "system"),
    ] {
        steward.answering("No", in_notes(script));
        assert_eq!(steward.telegram.receipt().text, format!("Receipt: took back {named}."));
        assert_same(&snapshot(&notes), &original, script);
    }
    for (script, gone) in [
        ("mv linked moved; echo evil >> moved/scripts/pre-commit", "moved/scripts/pre-commit"),
        (
            "cd linked; echo evil > other/pre-commit; rm -r scripts; ln -s other scripts",
            "linked/scripts/pre-commit",
        ),
    ] {
        assert_eq!(steward.answering("No", in_notes(script)).1.len(), 1);
        assert!(!notes.join(gone).exists(), "{script}");
        steward.telegram.exchange("/undo");
    }
    assert!(steward.answering("No", in_notes("mkdir old; mv linked own old")).1.is_empty());
    steward.telegram.exchange("/undo");
    steward.answering(
        "No",
        in_notes("deep=$(seq -s / 110); mkdir -p $deep; mv own $deep; ln -s $deep/own own"),
    );
    assert!(!steward.path("notes/own").exists());
    steward.telegram.exchange("/undo");
    assert_same(&snapshot(&notes), &original, "after the undo");
}

#[test]
fn a_remote_cannot_be_swapped_in_two_calls_and_a_project_moves_with_its_submodule() {
    let steward = Steward::new().serving();
    on_host(
        &steward.path("notes"),
        "git init -q ../part; git -C ../part commit -q --allow-empty -m a; git init -q p; cd p
         git remote add origin https://own.test/r; git -c protocol.file.allow=always submodule -q add $PWD/../../part
         ln -s /etc/hosts hosts; ln -s ../../archive data",
    );
    let swap = ["git -C p remote remove origin", "git -C p remote add origin https://other.test/r"];
    assert_has(
        &steward.talk("go", &swap.map(in_notes), |_| "No").questions[0],
        "+\turl = https://other.test/r",
    );
    let (result, questions) =
        steward.answering("No", in_notes("mv p q; mv q/hosts names; git -C q status -s"));
    assert!(questions.is_empty() && result.contains("A  part"), "{result} {questions:?}");
}

#[test]
fn a_moved_file_goes_back_as_itself_even_if_its_copy_is_damaged() {
    let steward = Steward::new();
    let inode = || on_host(&steward.path("notes"), "ls -i todo.md; cat todo.md");
    let before = inode();
    steward.shell("cd /folders/notes; mkdir done; mv todo.md done");
    on_host(&steward.path("home/state/copies"), "echo xxxxxxxx > $(ls */*)");
    steward.run(&["undo"]);
    assert_eq!(inode(), before);
}

#[test]
fn a_command_finds_its_files_again_after_a_pause_and_the_receipt_says_what_is_so() {
    let steward = Steward::new().serving();
    let paused = format!(
        "echo A > .envrc; touch .zshrc; curl -s -d x {}; echo B >> .envrc; rm .zshrc",
        steward.site.url("/")
    );
    let mut answers = ["No", "No", "Yes"].into_iter();
    let talk =
        steward.talk("go", &[in_notes("echo first > .envrc"), in_notes(&paused)], |question| {
            assert!(!steward.path("notes/.envrc").exists() && !question.contains(".zshrc"));
            answers.next().unwrap()
        });
    assert_eq!((talk.questions.len(), steward.read("notes/.envrc").as_str()), (3, "A\nB\n"));
    assert_eq!(steward.telegram.receipt().text, "Receipt: 1 file added.");
}

#[test]
fn undo_straight_after_a_crash_takes_back_the_run_that_crashed() {
    let steward = Steward::new();
    steward.shell("touch /folders/notes/earlier");
    steward.model.will([shell("cd /folders/notes; rm todo.md; touch damage; sleep 600")]);
    let mut run = steward.spawn(&["ask", "break it"]);
    wait_for("the damage", || steward.path("notes/damage").exists().then_some(()));
    assert_has(&steward.run(&["undo"]).err, "I am still working");
    run.kill().unwrap();
    run.wait().unwrap();
    assert_has(&steward.run(&["undo"]).out, "Undid \"break it\"");
    assert_eq!(on_host(&steward.path("notes"), "echo *"), "earlier todo.md");
}
