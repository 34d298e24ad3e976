//! `steward backup` and `steward restore`.

use std::fs;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::sys::signal::Signal;
use serde_json::json;
use tar::EntryType;

use crate::support::steward::{Ran, SECRET};
use crate::support::*;

const PASSPHRASE: &str = "correct horse battery";

fn path_of(steward: &Steward, name: &str) -> String {
    steward.path(name).display().to_string()
}

#[track_caller]
fn back_up(steward: &Steward, name: &str) -> (String, String) {
    let ran = steward.run(&["backup", &path_of(steward, name)]);
    assert_eq!(ran.code, 0, "{ran:?}");
    (path_of(steward, name), ran.err)
}

/// As Compose leaves it.
fn with_empty_home() -> Steward {
    let steward = Steward::new();
    on_host(&steward.path("home"), "rm *.yaml; touch .keep; mkdir state");
    steward
}

#[track_caller]
fn restored(archive: &str) -> (Steward, String) {
    let steward = with_empty_home();
    let ran = steward.run(&["restore", archive]);
    assert_eq!(ran.code, 0, "{ran:?}");
    (steward, ran.out)
}

/// With the bot of the install that it takes over from, which must not be running.
fn serving_in_place_of(mut copy: Steward, old: &mut Steward) -> Steward {
    std::mem::swap(&mut copy.telegram, &mut old.telegram);
    let url = copy.telegram.url.clone();
    copy.with("STEWARD_TELEGRAM__API_URL", &url).serving()
}

#[track_caller]
fn assert_refused(ran: Ran, why: &str) {
    assert_eq!(ran.code, 1, "{ran:?}");
    assert_has(&ran.err, why);
}

fn listing(steward: &Steward) -> String {
    on_host(&steward.path("home"), "find . ! -name lock | sort")
}

#[test]
fn a_backup_under_load_restores_the_same_memory_tasks_conversations_and_audit_log() {
    let mut steward = Steward::new().serving();
    steward.schedule(json!({"name": "bins", "every": "monday 07:00", "message": "Bins"}));
    steward.answering("Yes", ("remember", json!({"fact": "The boiler is a Vaillant"})));
    steward.write("home/state/chat-files/a.txt", "attached");
    on_host(
        &steward.path("home/workspace"),
        "echo hi > run; chmod 755 run; ln -s /usr//bin/./python3 python; ln -s $(printf 't%.0s' {1..200}) long; mkfifo pipe; touch $(printf 'n%.0s' {1..200})",
    );
    steward.model.answer_with(|request| {
        let number = request.contents("tool").len();
        match request.contents("user").iter().filter(|text| text.contains("note this")).count() {
            asked if asked > number => {
                call("remember", json!({"fact": format!("Box {}", fastrand::u64(..))}))
            }
            _ => say("noted"),
        }
    });
    let tables = [
        "SELECT conversation || body FROM messages WHERE body NOT LIKE '%restored from%' ORDER BY id",
        "SELECT step || action || target || decision FROM audit ORDER BY id",
        "SELECT name || state || plan FROM tasks ORDER BY id",
    ];
    let (is_over, facts) = (AtomicBool::new(false), || steward.read("home/MEMORY.md"));
    let archives: Vec<_> = std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                for _ in (0..100).take_while(|_| !is_over.load(Ordering::Relaxed)) {
                    let name = format!("c{}", fastrand::u64(..));
                    assert_has(&steward.run(&["ask", "-c", &name, "note this"]).out, "noted");
                }
            });
        }
        let archives = (1..=3).map(|round| {
            wait_for("more facts", || (facts().matches("Box").count() >= 3 * round).then_some(()));
            let before = (tables.map(|sql| steward.query(sql)), facts());
            (before, back_up(&steward, &format!("{round}.backup")).0)
        });
        (archives.collect(), is_over.store(true, Ordering::Relaxed)).0
    });
    for ((rows_before, facts_before), archive) in archives {
        let (copy, _) = restored(&archive);
        for (sql, before) in tables.iter().zip(rows_before) {
            let rows = copy.query(sql);
            assert!(rows.starts_with(&before) && steward.query(sql).starts_with(&rows), "{sql}");
        }
        let memory = copy.read("home/MEMORY.md");
        assert!(memory.starts_with(&facts_before) && facts().starts_with(&memory), "{memory}");
        let saved = copy
            .query("SELECT step FROM audit WHERE action = 'memory.remember' AND outcome = 'done'");
        assert!(memory.matches("\n- ").count() + 1 >= saved.len());
        on_host(
            &copy.path("home"),
            "git fsck; test -x workspace/run; test -L workspace/long; test $(readlink workspace/python) = /usr//bin/./python3; ls workspace/nnn*",
        );
        assert_eq!(copy.read("home/state/chat-files/a.txt"), "attached");
    }

    let (copy, _) = restored(&back_up(&steward, "last.backup").0);
    assert_eq!(tables.map(|sql| copy.query(sql)), tables.map(|sql| steward.query(sql)));
    assert_eq!((copy.read("home/MEMORY.md"), copy.audit()), (facts(), steward.audit()));
    assert_has(&copy.search(&["Vaillant"]).join("\n"), "MEMORY.md");
    steward.signal(Signal::SIGTERM);
    let copy = serving_in_place_of(copy, &mut steward);
    assert_eq!(copy.task("bins")["state"], "active");
    copy.model.will([say("still here")]);
    assert_eq!(copy.telegram.exchange("hello"), "still here");
    assert_has(&copy.model.latest().contents("tool").join("\n"), "Saved to");
}

#[test]
fn nothing_that_was_pending_takes_effect_after_a_restore() {
    for verdict in ["NULL", "'\"yes\"'"] {
        let mut steward = Steward::new().serving();
        steward.schedule(json!({"name": "once", "at": "in 1h", "message": "Once"}));
        steward.schedule(json!({"name": "often", "every": "1h", "message": "Often"}));
        let pay = json!({"url": steward.site.url("/pay"), "method": "POST"});
        steward.model.will([call("web_fetch", pay)]);
        steward.telegram.write("pay");
        assert!(!steward.telegram.next().buttons().is_empty());
        steward.signal(Signal::SIGTERM);
        steward.execute(&format!(
            r#"UPDATE questions SET verdict = {verdict} WHERE verdict IS NULL;
            UPDATE tasks SET due_at = unixepoch() - 5 WHERE name IN ('once', 'often');
            INSERT INTO inbox (conversation, body) SELECT conversation, body FROM inbox;
            INSERT INTO jobs (task, conversation, cause, at, missed, is_late)
                SELECT id, 'task:often/1', '"owner"', 0, 0, 0 FROM tasks WHERE name = 'often';
            INSERT INTO outbox (conversation, event) VALUES ('terminal:main', 'unsent');
            INSERT INTO meta VALUES ('undo.turn', 'open');
            INSERT INTO logins VALUES ('digest', 0, 9999999999);"#
        ));
        let (copy, told) = restored(&back_up(&steward, "a.backup").0);
        assert_has(&told, "2 unanswered messages, 1 task run under way");
        assert_has(&told, "may have run after the backup: once.");
        let pending =
            "SELECT digest FROM logins UNION SELECT id FROM questions WHERE verdict IS NULL
            UNION SELECT event FROM outbox UNION SELECT key FROM meta WHERE key = 'undo.turn'";
        assert_eq!(copy.query(pending), [""; 0]);

        let copy = serving_in_place_of(copy, &mut steward);
        copy.model.will([say("fresh")]);
        assert_eq!(copy.telegram.exchange("hello"), "fresh");
        assert_eq!((copy.model.count(), steward.site.lines().len()), (1, 0));
        assert_has(&copy.model.latest().contents("user").join("\n"), "restored from a backup");
        assert_eq!(copy.task("once")["state"], "paused");
        assert_eq!(copy.task("often")["runs"].as_array().unwrap().len(), 1);
        assert_eq!(copy.task("often")["runs"][0]["result"], "stopped");
    }
}

const CREDENTIAL_FILES: [&str; 9] = [
    "skills/a/.env",
    "config.yml",
    "state/share-token",
    "state/settings.yaml",
    "state/model.json",
    "state/mcp/a.json",
    "state/chat-history",
    "extensions/.browser/workspace/Cookies",
    "config.yaml~",
];

fn with_credentials() -> Steward {
    let steward = Steward::new().configured(
        "# old key: hunter0
http: {token: hunter1-hunter1-hunter1}
model: {name: mine, fallbacks: [{name: b, base_url: 'http://localhost:1', api_key: hunter2}]}
search: {provider: brave, api_key: hunter3}
calendars: {holidays: {feed: 'https://a.test/hunter4.ics'}}
mail: {home: {address: me@a.test, imap: a.test, password: /hunter five}}
mcpServers:
  a: {command: a, env: {ANYTHING: hunter6}}
  b: {command: b, args: [--token, hunter]}
  c: {url: 'https://a.test/mcp?k=hunter8'}
  d: {command: d, args: ['host=db password=huntersecret']}
  e: {command: e, args: [-p, hunter23]}
  f: {command: f, args: [--password, /hunter24]}
  g: {command: g, args: [123e4567-e89b-12d3-a456-426614174000]}
  kept: {command: d, args: [--port, 80], env: {KEY: steward-secret-KEY, URL: '${OPENAI_BASE_URL}'}}
",
    );
    steward.set_secret("KEY", "a.test", SECRET);
    assert_eq!(steward.audit(), [""; 0]);
    for file in CREDENTIAL_FILES {
        steward.write(&format!("home/{file}"), "# hunter9");
    }
    steward
}

#[test]
fn with_no_passphrase_no_credential_is_archived_and_the_home_still_starts() {
    let steward = with_credentials();
    steward.execute(
        r#"INSERT INTO chat_lines (line) VALUES ('{"text": "stw_hook_hunter"}'), ('{"text": "/share/hunter/a"}')"#,
    );
    let (archive, told) = back_up(&steward, "a.backup");
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(fs::File::open(&archive).unwrap())
        .read_to_end(&mut bytes)
        .unwrap();
    let all = String::from_utf8_lossy(&bytes);
    assert!(!all.contains("hunter") && !all.contains(SECRET) && all.contains("SQLite format"));

    let (copy, told_again) = restored(&archive);
    for named in ["state/secrets", "extensions/.browser", "mail.home.password", "its comments"] {
        assert_has(&told, named);
        assert_has(&told_again, named);
    }
    let shown = copy.run(&["config", "show", "--json"]);
    let config: serde_json::Value = serde_json::from_str(&shown.out).expect(&shown.err);
    assert_eq!(
        (&config["model"]["name"], &config["http"]["token"]),
        (&json!("mine"), &json!(null))
    );
    assert_eq!(config["mcp"].as_object().unwrap().keys().collect::<Vec<_>>(), ["kept"]);
    assert_has(&copy.read("home/config.yaml"), "#   address: me@a.test");
}

#[test]
fn a_passphrase_carries_every_credential_through_a_pipe() {
    let steward = with_credentials();
    let noise: Vec<_> = (0..300_000).map(|_| fastrand::u8(..)).collect();
    steward.write("home/workspace/noise", &noise);
    assert_refused(steward.run_with_input(&["backup", "-", "--passphrase"], "short"), "12 to 1000");
    let steward = steward.with("STEWARD_BACKUP__PASSPHRASE", PASSPHRASE);
    let sealed = steward.command(&["backup", "-"]).output().unwrap().stdout;
    assert!(sealed.starts_with(b"steward-sealed"));

    let copy = with_empty_home();
    let (archive, empty) = (path_of(&copy, "a.backup"), listing(&copy));
    let typed = format!("{PASSPHRASE}\r\n");
    copy.write("a.backup", &sealed[..32 + 2 * (65536 + 16)]);
    assert_refused(copy.run_with_input(&["restore", &archive], &typed), "damaged or cut short");
    copy.write("a.backup", &sealed);
    assert_refused(copy.run(&["restore", &archive]), "is encrypted");
    assert_refused(copy.run_with_input(&["restore", &archive], "another"), "passphrase is wrong");
    assert_eq!(listing(&copy), empty);

    let copy = copy.with("STEWARD_BACKUP__PASSPHRASE", PASSPHRASE);
    stdout_of(copy.command(&["restore", "-"]).stdin(fs::File::open(archive).unwrap()));
    for file in CREDENTIAL_FILES.iter().chain(&["config.yaml", "state/secrets/KEY.json"]) {
        assert_eq!(copy.read(&format!("home/{file}")), steward.read(&format!("home/{file}")));
    }
    assert_eq!(fs::read(copy.path("home/workspace/noise")).unwrap(), noise);
}

#[test]
fn a_home_is_replaced_only_when_told_to_and_by_a_sound_archive() {
    let mut steward = Steward::new().serving();
    steward.write("home/MEMORY.md", "- then\n");
    let (archive, _) = back_up(&steward, "home/a.backup");
    assert_refused(steward.run(&["backup", &archive]), "exists already");
    steward.write("home/MEMORY.md", "- now\n");
    assert_refused(steward.run(&["restore", &archive, "--replace"]), "stop it first");
    steward.signal(Signal::SIGTERM);
    assert_refused(steward.run(&["restore", &archive]), "is not empty");

    steward.execute("PRAGMA user_version = 999");
    let newer = fs::read(back_up(&steward, "newer.backup").0).unwrap();
    let (sound, before) = (fs::read(&archive).unwrap(), listing(&steward));
    let mut flipped = sound.clone();
    flipped[sound.len() - 6] ^= 1;
    for (bytes, why) in [
        (&sound[..sound.len() / 2], "damaged or cut short"),
        (&flipped, "damaged or cut short"),
        (b"", "not a Steward backup"),
        (&newer, "from a newer Steward"),
    ] {
        steward.write("bad.backup", bytes);
        assert_refused(
            steward.run(&["restore", &path_of(&steward, "bad.backup"), "--replace"]),
            why,
        );
        assert_eq!(listing(&steward), before);
    }

    steward.write("home/archives/steward-20200101T000000Z-a.backup", "");
    steward.write("home/state/restoring", "");
    assert_refused(steward.run(&["serve"]), "was cut short");
    assert_has(&steward.run(&["restore", &archive, "--replace"]).out, "is in before-restore-");
    assert_eq!(steward.read("home/MEMORY.md"), "- then\n");
    let kept = "ls a.backup archives/* state/before-restore-*/steward.db >&2 && cat before-restore-*/MEMORY.md";
    assert_eq!(on_host(&steward.path("home"), kept), "- now");
    assert_eq!(steward.serving().health().1["store"]["status"], "ok");
}

#[test]
fn no_path_or_link_leads_out_of_the_home() {
    let steward = with_empty_home();
    let (notes, empty) = (path_of(&steward, "notes"), listing(&steward));
    let (file, link, folder) = (EntryType::Regular, EntryType::Symlink, EntryType::Directory);
    for (entries, why) in [
        (&[("home/../../notes/new", file)][..], "outside the home"),
        (&[(&*format!("{notes}/new"), file)], "outside the home"),
        (&[("home/memory", link)], "is a link"),
        (&[("home/state", link)], "no folder"),
        (&[("home/SOUL.md", EntryType::Link)], "is a link"),
        (
            &[
                ("home/workspace", folder),
                ("home/workspace/a", link),
                ("home/workspace/a/new", file),
            ],
            "not within a folder",
        ),
    ] {
        let mut tar = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), <_>::default()));
        let label = r#"{"format": 1, "version": "1", "made_at": ""}"#;
        let all = entries.iter().map(|(name, kind)| (*name, *kind, ""));
        for (name, kind, content) in [("steward-backup.json", file, label)].into_iter().chain(all) {
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_entry_type(kind);
            header.set_link_name(&notes).unwrap();
            header.set_mode(0o700);
            header.set_size(content.len() as u64);
            header.set_cksum();
            tar.append(&header, content.as_bytes()).unwrap();
        }
        steward.write("bad.backup", tar.into_inner().unwrap().finish().unwrap());
        assert_refused(steward.run(&["restore", &path_of(&steward, "bad.backup")]), why);
        assert_eq!(listing(&steward), empty);
        assert!(!steward.path("notes/new").exists());
    }

    let deep = "workspace".to_owned() + &"/a".repeat(99);
    on_host(
        &steward.path("home"),
        &format!(
            "ln -s ../notes memory; mkdir -p {deep}; ln -s x {deep}/link; truncate -s 60G workspace/holes"
        ),
    );
    let (archive, told) = back_up(&steward, "a.backup");
    for trouble in ["memory: it is a link", "over 100 folders deep", "holes: it is a sparse file"] {
        assert_has(&told, trouble);
    }
    assert!(!restored(&archive).0.path("home/memory/todo.md").exists());
}

#[test]
fn scheduled_backups_are_pruned_and_a_failure_is_told() {
    let steward =
        Steward::new().with("STEWARD_BACKUP__EVERY", "1s").with("STEWARD_BACKUP__KEEP", "2");
    steward.set_secret("KEY", "a.test", SECRET);
    steward.write("home/backups", "in the way");
    let mut steward = steward.serving();
    assert_has(&steward.telegram.next().text, "The backup failed: cannot use the folder");
    on_host(&steward.path("home"), "rm backups; mkdir -p backups; touch backups/mine.backup");
    assert_has(&steward.telegram.next().text, "state/secrets");
    let archives = |steward: &Steward| on_host(&steward.path("home/backups"), "ls");
    let first = archives(&steward).lines().nth(1).unwrap().to_owned();
    let others = "home/backups/steward-20200101T000000Z-other.backup";
    steward.write(others, "");
    on_host(&steward.path("home"), "ln -s ../notes linked");
    assert_has(&steward.telegram.next().text, "linked: it is a link");
    let left = wait_for("pruning", || Some(archives(&steward)).filter(|all| !all.contains(&first)));
    steward.signal(Signal::SIGTERM);
    assert!(left.starts_with("mine.backup") && left.lines().count() == 4, "{left}");
    assert!(steward.path(others).exists());
    let newest = format!("home/backups/{}", left.lines().last().unwrap());
    let (copy, _) = restored(&path_of(&steward, &newest));
    assert!(copy.path("home/SOUL.md").exists() && !copy.path("home/backups").exists());
    assert_refused(
        steward.with("STEWARD_BACKUP__KEEP", "0").run(&["config", "check"]),
        "from 1 to 1000",
    );
}
