//! The shared folder, its podcast feed, and the read-it-later skill.

use std::process::Command;

use serde_json::json;

use crate::support::audio::PART_SECONDS;
use crate::support::*;

/// On a port that is known ahead, since links name it.
fn sharing(steward: Steward) -> Steward {
    let address = free_address();
    steward
        .with("STEWARD_HTTP__LISTEN", &address)
        .with("STEWARD_SHARE__URL", &format!("http://{address}"))
        .serving()
}

fn link_to(steward: &Steward, name: &str) -> String {
    steward.url(&format!("/share/{}/{name}", steward.read("home/state/share-token")))
}

#[test]
fn a_link_becomes_a_note_and_an_episode_that_a_real_feed_parser_downloads() {
    let (steward, site) =
        (sharing(Steward::new().online().with_voice("")), Site::named("news.test"));
    let paragraph = "<p>Tea is <b>brewed</b> from leaves, as <a href='/history'>its history</a> tells at some length.</p>";
    let url = site.page(
        "/tea",
        "text/html",
        format!("<title>All about tea</title><article>{}</article>", paragraph.repeat(80)),
    );
    let skill = steward.answering("No", ("read_skill", json!({"name": "read-it-later"}))).0;
    let code = skill.split("```python\n").nth(1).unwrap().split("```").next().unwrap();
    let code: Vec<_> = code.lines().map(|line| line.strip_prefix("   ").unwrap_or(line)).collect();
    let code = code.join("\n").replacen('…', &url, 1);
    let saved = steward.talk(
        &format!("read later: {url}"),
        &[("run_python", json!({"code": code}))],
        |asked| panic!("{asked}"),
    );
    let note = saved.results[0].lines().nth(1).unwrap();
    assert!(note.ends_with(" All about tea.md"), "{}", saved.results[0]);
    assert_eq!(
        steward.read(note.strip_prefix("/folders/").unwrap()).matches("**brewed**").count(),
        80
    );

    let title = "Tea & <cake>: 100% \"true\"? é";
    let steps = [
        using("speak", json!({"path": note, "save_as": "tea.mp3"})),
        using("publish", json!({"path": "tea.mp3", "name": title})),
    ];
    let talk = steward.talk("go on", &steps, |_| "Yes");
    assert_eq!(talk.questions.len(), 1);
    assert_has(&steward.telegram.receipt().text, "published /workspace/tea.mp3");
    let (spoken, feed) = (steward.spoken(), link_to(&steward, "podcast.xml"));
    assert_eq!(
        spoken
            .join("\n")
            .matches("Tea is brewed from leaves, as its history tells at some length.")
            .count(),
        80
    );
    assert!(spoken.len() > 1 && !spoken.concat().contains("news.test"));
    assert!(steward.telegram.world().sent.iter().any(|sent| sent.text.ends_with(&feed)));

    let root = env!("CARGO_MANIFEST_DIR");
    let mut app = Command::new(format!("{root}/target/counterparts/new/bin/python"));
    let episodes = stdout_of(
        app.env_clear().arg(format!("{root}/tests/support/accounts/podcast_app.py")).arg(&feed),
    );
    assert_eq!(episodes, format!("{title}\t{:.1}", PART_SECONDS * spoken.len() as f64));

    let link = steward
        .telegram
        .world()
        .sent
        .iter()
        .find(|sent| sent.text.ends_with(&feed))
        .cloned()
        .unwrap();
    steward.model.will([say("ok")]);
    steward.telegram.reply_to(&link, "what is this?");
    assert_eq!(steward.telegram.next().text, "ok");
    steward.model.will([say("ok")]);
    assert_eq!(steward.telegram.exchange(&format!("my app rejects {feed}")), "ok");
    let token = steward.read("home/state/share-token");
    assert!(
        !steward.model.latest().contents("user").concat().contains(&token)
            && !talk.results.concat().contains(&token)
            && !steward.log().contains(&token)
    );
}

#[test]
fn only_what_the_owner_saw_and_approved_is_served() {
    let steward = sharing(Steward::new());
    let (publish, link) =
        (using("publish", json!({"path": "/folders/notes/todo.md"})), link_to(&steward, "todo.md"));
    assert_has(&steward.answering("No", publish.clone()).1[0], "buy milk");
    assert_eq!(http_get_text(&link, "").0, 404);
    steward.talk("go", std::slice::from_ref(&publish), |_| {
        steward.write("notes/todo.md", "my password");
        "Yes"
    });
    assert_eq!(http_get_text(&link, ""), (200, "buy milk\n".into()));
    assert_has(&steward.answering("Yes", publish).0, "that name is taken");
    for name in ["..", "a\nb", "podcast.xml"] {
        steward.write("notes/a", "a");
        assert_has(
            &steward
                .answering(
                    "Yes",
                    using("publish", json!({"path": "/folders/notes/a", "name": name})),
                )
                .0,
            "a name is",
        );
    }
    assert_has(
        &steward.answering("Yes", using("unpublish", json!({"name": "../SOUL.md"}))).0,
        "a name is",
    );

    std::os::unix::fs::symlink("../SOUL.md", steward.path("home/share/link.md")).unwrap();
    steward.write("home/share/.hidden", "a");
    for name in ["link.md", ".hidden", "..%2fSOUL.md", "%2e%2e", "todo.md%00", ""] {
        assert_eq!(http_get_text(&link_to(&steward, name), "").0, 404, "{name}");
    }
    assert_eq!(
        http_get_text(&steward.url(&format!("/share/{}/todo.md", "0".repeat(32))), "").0,
        404
    );
    assert_has(
        &stdout_of(Command::new("curl").args(["-sI", "--noproxy", "*", &link])),
        "content-security-policy: sandbox",
    );

    assert_has(&steward.answering("No", using("list_published", json!({}))).0, ">\ntodo.md (9 B, ");
    assert_eq!(steward.answering("Yes", using("unpublish", json!({"name": "todo.md"}))).1.len(), 1);
    assert_eq!(http_get_text(&link, "").0, 404);
}

#[test]
fn a_shared_folder_that_a_sandbox_could_write_to_is_refused() {
    let steward = Steward::new();
    std::os::unix::fs::symlink("../notes", steward.path("home/share")).unwrap();
    assert_has(&steward.run(&["config", "check"]).err, "the home's share, which links into it");
}

#[test]
fn sharing_voice_and_the_browser_are_off_until_they_are_set_up() {
    let steward = Steward::new().serving();
    steward.write("home/share/a.txt", "a");
    assert_eq!(http_get_text(&steward.url("/share/x/a.txt"), "").0, 404);
    let found = steward
        .answering("No", ("find_tools", json!({"query": "publish speak transcribe browser_open"})))
        .0;
    assert!(
        !["publish", "speak", "transcribe", "browser_open"]
            .iter()
            .any(|tool| found.contains(&format!("\"{tool}\""))),
        "{found}"
    );
    assert_has(&steward.answering("Yes", using("publish", json!({"path": "a"}))).0, "share.url");
    assert_has(&steward.answering("Yes", using("browser_read", json!({}))).0, "browser.image");
}
