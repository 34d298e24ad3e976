//! `steward doctor`, on a sound install and on a broken one.

use serde_json::{Value, json};

use crate::support::accounts::{MailServer, PASSWORD, Radicale};
use crate::support::*;

/// Each as `PART STATUS: DETAIL`, with the exit code.
fn findings(steward: &Steward) -> (i32, String) {
    let ran = steward.run(&["doctor", "--json"]);
    let all: Vec<Value> = serde_json::from_str(&ran.out).unwrap_or_else(|_| panic!("{ran:?}"));
    assert!(
        all.iter()
            .all(|one| one["status"] == "ok"
                || one["cure"].as_str().is_some_and(|cure| cure.len() > 20)),
        "{all:?}"
    );
    let line = |one: &Value| {
        ["part", "status", "detail"].map(|key| one[key].as_str().unwrap()).join(" ") + "\n"
    };
    (ran.code, all.iter().map(line).collect())
}

#[test]
fn each_part_is_tried_for_real_and_each_failure_has_its_cure() {
    let (mail, dav) = (MailServer::start(), Radicale::start());
    let accounts = format!(
        "mail: {{home: {}}}\ncalendars: {{own: {1}}}\ncontacts: {{own: {1}}}\n",
        mail.account(""),
        dav.account()
    );
    let steward = Steward::new().configured(&accounts);
    steward.model.will([call("report_number", json!({"number": 42})), say("42")]);
    let (code, sound) = findings(&steward);
    for part in [
        "model ok",
        "telegram ok @steward_test_bot",
        "sandbox ok",
        "/folders/notes ok a sandbox sees its 1 item, and can write",
        "/folders/archive ok a sandbox sees its 1 item, read-only",
        "disk ok",
        "time zone ok",
        "mail home ok IMAP and SMTP",
        "calendar own ok 1 collection",
        "contacts own ok",
    ] {
        assert_has(&sound, part);
    }
    assert_eq!((code, mail.sent().len()), (0, 0), "{sound}");

    steward.write("home/config.yaml", steward.read("home/config.yaml").replace(PASSWORD, "wrong"));
    let steward = steward
        .with("TELEGRAM_BOT_TOKEN", "1:wrong")
        .with("STEWARD_SANDBOX__IMAGE", "no-such-image")
        .with("STEWARD_UNDO__MIN_FREE", "900TiB");
    let (code, broken) = findings(&steward);
    for part in [
        "did not call a tool",
        "does not accept the bot token",
        "no image `no-such-image`",
        "disk failing only",
        "mail home failing",
        "calendar own failing",
    ] {
        assert_has(&broken, part);
    }
    assert_eq!(code, 1);

    steward
        .model
        .will([Turn::Status(401, r#"{"error": {"message": "Incorrect API key"}}"#.into())]);
    let socket = format!("unix://{}", steward.path("none.sock").display());
    let steward = steward.with("DOCKER_HOST", &socket);
    let (_, worse) = findings(&steward);
    assert!(worse.contains("Incorrect API key") && worse.contains("docker failing"), "{worse}");
    steward.write("home/config.yaml", "modle: {}");
    assert_has(&steward.run(&["doctor"]).out, "FAILING");
    assert_has(&findings(&steward).1, "config.yaml:1: modle: unknown key");
}
