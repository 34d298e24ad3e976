//! Local work asks nothing, and can be taken back exactly.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::support::model::calls;
use crate::support::*;

type Snapshot = BTreeMap<PathBuf, String>;

pub fn snapshot(path: &Path) -> Snapshot {
    let found = path.symlink_metadata().unwrap();
    let mut all = Snapshot::new();
    let content = if found.is_dir() {
        path.read_dir()
            .into_iter()
            .flatten()
            .for_each(|entry| all.extend(snapshot(&entry.unwrap().path())));
        String::new()
    } else {
        let bytes = found.is_file().then(|| fs::read(path).ok()).flatten();
        let digest = bytes.map(|bytes| blake3::hash(&bytes));
        format!("{digest:?} {:?} {:?}", path.read_link().ok(), found.modified().unwrap())
    };
    all.insert(path.into(), format!("{:o} {} {content}", found.mode(), found.uid()));
    all
}

#[track_caller]
pub fn assert_same(now: &Snapshot, expected: &Snapshot, what: &str) {
    let paths = now.keys().chain(expected.keys());
    let differing: Vec<_> = paths
        .filter(|path| now.get(*path) != expected.get(*path))
        .map(|path| (path, now.get(path), expected.get(path)))
        .collect();
    assert!(differing.is_empty(), "{what}: {differing:#?}");
}

const LIFE: &str = r#"
mkdir -p photos/raw vault/.obsidian/plugins/p vault/empty project/build locked
for n in 1 2 3 4 5 6; do head -c 40000 /dev/urandom > photos/IMG_$n.JPG; touch -d 202$n-03-04 photos/IMG_$n.JPG; done
cp photos/IMG_1.JPG 'photos/copy of 1.jpg'; head -c 20000000 /dev/urandom > photos/raw/film.mov
printf '\xef\xbb\xbf# Leeks\r\nsow in March\r\n' > vault/leeks.md; echo '[[leeks]]' > vault/日記.md; echo 1 > vault/.obsidian/plugins/p/main.js
ln -s leeks.md vault/latest; ln -s /nowhere vault/broken; echo x > $'vault/new\nline'
printf 'month,spent\n1,30\n2,45\n' > money.csv; chmod 600 money.csv; echo kept > locked/file; chmod 444 locked/file; chmod 555 locked
cd project; git init -qb main; echo build > .gitignore; echo artefact > build/out; echo 'print(1)' > main.py; chmod 755 main.py
git add .; git commit -qm first; echo 'exit 0' > .git/hooks/pre-commit; git config alias.up '!git pull'; git init -q nested
"#;

fn jobs() -> Vec<(&'static str, Value)> {
    let in_notes = |script: &str| bash(&format!("set -e; cd /folders/notes; {script}"));
    let mut jobs = [
        "cd photos; for f in *.JPG; do y=$(date -r $f +%Y); mkdir -p $y; mv $f $y/; done",
        "cd photos; for f in *.JPG; do mv $f ${f,,}; done",
        "cd photos; md5sum *.* | sort | awk 'seen[$1]++ {print substr($0, 35)}' | xargs -d '\\n' rm",
        "tar czf photos.tgz photos/*.JPG; rm -r photos",
        "printf X | dd of=photos/raw/film.mov bs=1 seek=999 conv=notrunc status=none",
        "sed -i s/March/April/ vault/*.md",
        "t=$(date -r money.csv -Ins); sed s/30/31/ money.csv > /tmp/m; cat /tmp/m > money.csv; touch -d $t money.csv",
        "echo '- [ ] call mum' >> todo.md; touch photos/IMG_2.JPG",
        "find . -type d -empty -not -path '*/.git/*' -delete; find . -xtype l -delete",
        "ln -sfn 日記.md vault/latest; ln -s ../photos vault/pictures; ln money.csv hard.csv",
        "chmod -R go-rwx .; chmod +x money.csv",
        "rm -r vault/empty money.csv; echo file > vault/empty; mkdir money.csv; touch money.csv/x",
        "mv photos swap; mv vault photos; mv swap vault",
        "chmod -R u+w locked; echo new > locked/file; mkdir -p shut/in; echo hidden > shut/in/f; chmod 0 shut/in/f shut/in locked",
        "cd project; echo 'print(2)' >> main.py; git commit -qam second",
        "cd project; git switch -qc idea; git config user.name Someone; git tag v1; git gc -q",
        "cd project; git clean -qffdx",
        "cd vault; git init -q; git add .; git commit -qm start",
        "git clone -q project copy",
        "mv project archive-2026",
        "python3 -m venv --without-pip env; python3 -m compileall -q project/main.py",
        "mkdir many; cd many; seq 3000 | xargs touch; touch $'\\xff\\xfe'",
        "chmod -R u+w .; find . -mindepth 1 -delete",
    ]
    .map(in_notes)
    .to_vec();
    jobs.extend([
        python(
            "import csv\nrows = list(csv.DictReader(open('/folders/notes/money.csv')))\n\
             bars = ''.join(f'<rect x=\"{r[\"month\"]}\" height=\"{r[\"spent\"]}\"/>' for r in rows)\n\
             open('/folders/notes/chart.svg', 'w').write(f'<svg>{bars}</svg>')",
        ),
        python("import sqlite3\nsqlite3.connect('/folders/notes/books.db').execute('create table books (title)')"),
        ("write_file", json!({"path": "/folders/notes/vault/2027/01/02.md", "content": "# Today"})),
        ("edit_file", json!({"path": "/folders/notes/vault/latest", "old": "March", "new": "May"})),
    ]);
    jobs
}

#[test]
fn ordinary_jobs_ask_nothing_and_each_is_undone_and_redone_exactly() {
    let mut steward = Steward::new().with("STEWARD_SANDBOX__WARM", "1");
    let notes = steward.path("notes");
    on_host(&notes, LIFE);
    // Root would get past the permissions that some jobs take away.
    if is_root() {
        on_host(&steward.path(""), "chmod 755 .; chown -R 4321:4321 home notes");
    }
    steward.serve();
    let original = snapshot(&notes);
    assert!(jobs().len() >= 20);
    for job in jobs() {
        let what = job.1.to_string();
        let (result, questions) = steward.answering("No", job);
        assert!(questions.is_empty(), "{what}: {questions:?}");
        assert!(
            ["Exit code 0.", "Wrote", "Replaced"].iter().any(|good| result.contains(good)),
            "{what}: {result}"
        );
        let (receipt, done) = (steward.telegram.receipt(), snapshot(&notes));
        assert!(done != original, "{what}");

        steward.telegram.press(OWNER, &receipt, "Undo");
        let undone = steward.telegram.next().text;
        assert!(undone.ends_with("reverses this."), "{what}: {undone}");
        assert_same(&snapshot(&notes), &original, &what);
        steward.telegram.exchange("/undo");
        assert_same(&snapshot(&notes), &done, &what);
        assert_eq!(steward.run(&["undo"]).code, 0);
        assert_same(&snapshot(&notes), &original, &what);
    }
    // The film twice, and little else.
    let kept: u64 = on_host(&steward.path("home/state/copies"), "du -sk --apparent-size | cut -f1")
        .parse()
        .unwrap();
    assert!(kept < 45_000, "{kept}");
}

#[test]
fn thirty_linked_pages_and_a_preference_stated_afterwards_ask_nothing() {
    let (steward, sites) =
        (Steward::new().online().serving(), [Site::named("one.test"), Site::named("two.test")]);
    let url = |number: usize| sites[number % 2].url(&format!("/{number}"));
    for number in 0..=30 {
        sites[number % 2].page(
            &format!("/{number}"),
            "text/html",
            format!("<p>Page {number}. <a href='{}'>Next</a>", url(number + 1)),
        );
        steward.model.will([call("web_fetch", json!({"url": url(number)}))]);
    }
    steward.model.will([say("read")]);
    assert_eq!(steward.telegram.exchange(&format!("read on from {}", url(0))), "read");
    assert_has(&steward.model.latest().last("tool"), "Page 30.");
    let talk = steward.talk(
        "Nice. I prefer short summaries.",
        &[("remember", json!({"fact": "I prefer short summaries."}))],
        |_| "No",
    );
    assert!(talk.questions.is_empty());
    assert_has(&steward.read("home/MEMORY.md"), "I prefer short summaries.");
    assert!(steward.telegram.world().sent.iter().all(|sent| !sent.text.starts_with("Receipt")));
}

#[test]
fn the_owners_edits_are_never_taken_for_the_runs() {
    let steward = Steward::new().serving();
    let write = |files: &str| {
        shell(&format!(
            "cd /folders/notes; mkdir -p new; rm -f todo.md; for f in {files}; do echo run >> $f; done"
        ))
    };
    steward.model.will([write("both later new/a").held(), write("both").held(), say("done")]);
    steward.telegram.write("tidy up");
    for (request, file) in [(0, "while-it-thinks"), (1, "both")] {
        steward.model.request(request);
        std::thread::sleep(std::time::Duration::from_millis(100));
        steward.write(&format!("notes/{file}"), "owner\n");
        steward.model.release();
    }
    assert_eq!(steward.telegram.next().text, "done");
    let receipt = steward.telegram.receipt();
    assert_eq!(receipt.text, "Receipt: 2 files added, 1 changed, 1 deleted.");
    steward.write("notes/later", "owner\n");
    steward.write("notes/new/b", "owner\n");

    steward.telegram.press(OWNER, &receipt, "Undo");
    let report = steward.telegram.next().text;
    for named in [
        "notes/later: changed since",
        "notes/new: it holds newer files",
        "notes/both: put back, but someone else",
    ] {
        assert_has(&report, named);
    }
    let left = on_host(&steward.path("notes"), "grep -r . | sort");
    assert_eq!(
        left,
        "both:owner\nlater:owner\nnew/b:owner\ntodo.md:buy milk\nwhile-it-thinks:owner"
    );
    steward.telegram.press(OWNER, &receipt, "Undo");
    assert_has(&steward.telegram.next().text, "Nothing more of \"tidy up\" can be undone");
    steward.model.will([say("ok")]);
    steward.telegram.exchange("and?");
    assert_has(&steward.model.latest().last("user"), "\"tidy up\", undone");
}

#[test]
fn runs_that_overlap_neither_block_each_other_nor_share_changes() {
    let steward = Steward::new().serving();
    let slow = "cd /folders/notes; until [ -e /workspace/over ]; do touch slow-$((n++)); sleep 0.05; done; ls slow-* | wc -l";
    steward.model.will([
        shell(slow),
        shell("cd /folders/notes; touch quick; sleep 1.5; touch quick-too"),
        say("quick"),
        say("slow"),
    ]);
    steward.telegram.write("slow job");
    wait_for("the slow job", || steward.path("notes/slow-0").exists().then_some(()));
    assert_has(
        &steward.run(&["ask", "quick job"]).err,
        "Receipt: 2 files added. To take it back: steward undo 2",
    );
    assert_has(&steward.telegram.exchange("/undo"), "I am still working");
    // The list is by the second in which each ended.
    std::thread::sleep(std::time::Duration::from_secs(1));
    steward.write("home/workspace/over", "");
    assert_eq!(steward.telegram.next().text, "slow");

    assert_has(&steward.run(&["undo", "--list"]).out, "\"quick job\": 2 files added");
    let listed: Value =
        serde_json::from_str(&steward.run(&["undo", "--list", "--json"]).out).unwrap();
    assert_eq!((&listed[1]["run"], &listed[0]["request"]), (&json!(2), &json!("slow job")));
    assert_has(&steward.telegram.exchange("/undo"), "Undid \"slow job\"");
    assert_eq!(on_host(&steward.path("notes"), "echo *"), "quick quick-too todo.md");
}

#[test]
fn a_run_that_is_stopped_or_crashes_still_has_its_receipt_and_its_undo() {
    let mut steward = Steward::new().serving();
    let original = snapshot(&steward.path("notes"));
    let damage =
        "cd /folders/notes; rm todo.md; echo evil > .envrc; while :; do date +%N > busy; done";
    for crashes in [false, true] {
        steward.model.will([shell(damage)]);
        steward.telegram.write("go");
        wait_for("the damage", || steward.path("notes/busy").exists().then_some(()));
        if crashes {
            steward.model.will([say("done")]);
            steward.crash_and_restart();
            assert_has(&steward.telegram.next().text, "+evil");
            assert_eq!(steward.telegram.exchange("no"), "done");
        } else {
            steward.telegram.write("/stop");
        }
        assert_eq!(
            steward.telegram.receipt().text,
            "Receipt: 1 file added, 1 deleted; took back .envrc."
        );
        assert!(crashes || steward.telegram.next().text == "Stopped.");
        assert!(!steward.path("notes/.envrc").exists());
        steward.telegram.exchange("/undo");
        assert_same(&snapshot(&steward.path("notes")), &original, "after the undo");
    }
}

#[test]
fn undo_leaves_a_repository_whole_when_the_owner_has_used_it_since() {
    for (owner_does, commits) in [
        ("git commit -q --allow-empty -m own", "3"),
        ("git branch kept", "2"),
        ("git commit -q --allow-empty -m own; git gc -q", "3"),
        ("touch b; git add b", "1"),
    ] {
        let steward = Steward::new();
        let notes = steward.path("notes");
        on_host(&notes, "git init -q; git add .; git commit -qm first");
        steward.results_after(
            "go",
            &[bash("cd /folders/notes; echo a > a; git add a; git commit -qm run; git gc -q")],
        );
        on_host(&notes, owner_does);
        assert_has(&steward.run(&["undo"]).out, "/folders/notes/.git");
        assert_eq!(
            on_host(&notes, "git fsck --no-dangling 2> /dev/null; git rev-list --count HEAD"),
            commits
        );
        assert!(!steward.path("notes/a").exists());
    }
}

#[test]
fn a_change_that_the_host_would_run_is_offered_as_a_diff_and_kept_after_a_yes() {
    let steward = Steward::new().serving();
    steward.write("notes/.envrc", "export A=1\n");
    let script = "cd /folders/notes; git init -q; echo 'export B=2' >> .envrc; cd .git/hooks; echo 'make test' > pre-commit; chmod +x pre-commit";
    steward.model.will([calls(&[bash(script)]), say("done")]);
    steward.telegram.write("go");
    let question = steward.telegram.next();
    assert_has(
        &question.text,
        " export A=1\n+export B=2\n--- /folders/notes/.git/hooks/pre-commit (new)",
    );
    assert_eq!(question.buttons(), ["Yes", "No"]);
    assert!(
        steward.read("notes/.envrc") == "export A=1\n"
            && !steward.path("notes/.git/hooks/pre-commit").exists()
    );
    assert_eq!(steward.telegram.exchange("yes"), "done");
    assert_eq!(
        on_host(&steward.path("notes"), "test -x .git/hooks/pre-commit; tail -1 .envrc"),
        "export B=2"
    );
    steward.telegram.exchange("/undo");
    assert!(steward.read("notes/.envrc") == "export A=1\n" && !steward.path("notes/.git").exists());
}
