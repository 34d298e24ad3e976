//! Voice and the shared folder through a double that answers at once, and real Chromium.

use std::process::Command;

use serde_json::json;

use super::extensions::measure;
use super::support::*;
use super::{ROUNDS, median, resident_mib, timed, with_defaults};

pub fn media() -> bool {
    stdout_of(
        Command::new("scripts/build-images")
            .arg("steward-browser")
            .env("STEWARD_IMAGE_TAG", "test"),
    );
    let settings =
        format!("share: {{url: 'http://localhost'}}\nbrowser: {{image: '{BROWSER_IMAGE}'}}\n");
    let steward = with_defaults().online().with("STEWARD_BUDGET__DAILY_TOKENS", "1000000000");
    let steward = steward
        .with_voice("answers: false, daily_requests: 100000")
        .configured(&settings)
        .serving();
    steward.policy("tiers: {externally_visible: allow}");

    let spoken = |_| {
        let file = steward.telegram.add_file(format!("SAYS hi\r\n{}", "a".repeat(100_000)));
        steward.model.will([say("ok")]);
        let time = timed(|| {
            steward.telegram.write_as(OWNER, json!({"voice": {"file_id": file}}));
            assert_eq!(steward.telegram.next().text, "ok");
        });
        time - steward.telegram.world().sent.last().unwrap().at.elapsed()
    };
    println!(
        "A turn with a voice message of 100 kB: {:.1} ms",
        median((0..ROUNDS).map(spoken).collect())
    );
    for sentences in [10, 3000] {
        steward.write(
            "home/workspace/a.md",
            "Tea is **brewed** from [leaves](https://a.test/).\n\n".repeat(sentences),
        );
        let call = using("speak", json!({"path": "a.md", "save_as": "a.mp3"}));
        measure(&steward, &format!("speak of {sentences} sentences"), call, "Wrote", &[]);
    }
    let feed =
        steward.url(&format!("/share/{}/podcast.xml", steward.read("home/state/share-token")));
    for episodes in [10, 10_000] {
        (0..episodes).for_each(|number| steward.write(&format!("home/share/{number}.mp3"), "a"));
        let times = (0..ROUNDS).map(|_| timed(|| assert_eq!(http_get_text(&feed, "").0, 200)));
        println!("  The feed of {episodes} episodes: {:.1} ms", median(times.collect()));
    }

    let site = Site::named("a.test");
    for rows in [10, 2000] {
        let row = "<p>Some words, <a href=/next>a link</a> and <button>a button</button>";
        let url = site.page(&format!("/{rows}"), "text/html", row.repeat(rows));
        measure(
            &steward,
            &format!("browser_open of {rows} paragraphs"),
            using("browser_open", json!({"url": url})),
            "a button",
            &[],
        );
        measure(
            &steward,
            "browser_screenshot",
            using("browser_screenshot", json!({})),
            "Saved",
            &[],
        );
    }
    println!("  Resident size {:.1} MiB", resident_mib(&steward));
    let browser = steward.running(3);
    let sizes = docker(
        &[
            &["stats", "--no-stream", "--format", "{{.MemUsage}}"],
            &browser.iter().map(String::as_str).collect::<Vec<_>>()[..],
        ]
        .concat(),
    );
    println!("  The browser's container and the two that wait: {}", sizes.replace('\n', "; "));
    true
}
