//! `steward memory search`.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn any_text_is_a_query_and_any_language_is_found() {
    let steward = Steward::new();
    let cases = [
        ("it's", "Well, it's raining."),
        ("user@host", "Log in as user@host to begin."),
        ("50%", "A discount of 50% applies."),
        ("C++", "She writes C++ for work."),
        ("\"NEAR(\" -x* OR", "The x is near."),
        ("renovations", "We renovated the attic."),
        ("bought", "Remember to buy stamps."),
        ("CAFE strasse", "Das Café in der Straße."),
        ("école", "Il aime l’école."),
        ("кошку", "У нас живёт кошка."),
        ("дача", "Мы вернулись с дачи."),
        ("οδός", "Η ΟΔΟΣ είναι κλειστή."),
        ("咖啡", "我每天早上喝咖啡。"),
        ("猫", "私の猫はミソです。"),
        ("서울", "나는 서울에서 일한다."),
        ("กาแฟ", "ฉันชอบดื่มกาแฟตอนเช้า"),
        ("مدرسة", "ذهبت إلى المَدْرَسة"),
        ("ספר", "קראתי את הספר"),
        ("किताब", "यह मेरी किताब है"),
        ("istanbul", "İstanbul'da yaşıyorum."),
        ("talossa", "Meillä on vanha talo."),
    ];
    let decoys = "Is it so? It is the user of a host, 50 times, in C.\n\n".repeat(30);
    let lines: String = cases.iter().map(|(_, text)| format!("- {text}\n")).collect();
    steward.write("home/memory/all.md", lines);
    steward.write("home/memory/decoys.md", decoys);
    for (line, (query, text)) in (1..).zip(cases) {
        assert_eq!(
            steward.search(&["--", query]).first(),
            Some(&format!("memory/all.md:{line} {text}")),
            "{query}"
        );
    }
    assert!(steward.search(&["?!"]).is_empty());
    assert_has(&steward.run(&["memory", "search", &"a".repeat(4001)]).err, "4000 bytes");
}

#[test]
fn it_sees_files_as_they_are_now_however_they_were_saved() {
    let steward = Steward::new().with("STEWARD_MEMORY__NOTES", "notes").serving();
    let text = "# Kitchen\n\nThe tiles are\ngreen.\n\n* The tap drips\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [
        text.into(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(),
        text.replace('\n', "\r").into(),
        utf16,
    ] {
        steward.write("notes/House/Plan.MD", saved);
        assert_eq!(steward.search(&["tiles"]), ["../notes/House/Plan.MD:3 The tiles are\ngreen."]);
    }
    assert_has(&steward.search(&["kitchen tap"])[0], ":6 The tap drips");
    steward.write("notes/House/Plan.MD", text.replace("green", "brown"));
    assert_has(&steward.search(&["tiles"])[0], "brown");
    std::fs::rename(steward.path("notes/House"), steward.path("notes/.trash")).unwrap();
    assert!(steward.search(&["tiles"]).is_empty());

    steward.write("notes/latin.md", b"caf\xe9");
    steward.write("private.md", "hidden treasure");
    std::os::unix::fs::symlink(steward.path("private.md"), steward.path("notes/link.md")).unwrap();
    let ran = steward.run(&["memory", "search", "treasure", "old"]);
    assert_eq!((ran.out.as_str(), ran.code), ("", 0));
    assert_has(&ran.err, "/folders/notes/latin.md is not searched: it is not UTF-8");
}

#[test]
fn the_service_follows_edits_by_itself_and_reads_only_what_changed() {
    let steward = Steward::new().serving();
    let indexed = |sql: &str| {
        let index = rusqlite::Connection::open(steward.path("home/state/search.db")).ok()?;
        index.query_row(sql, [], |row| row.get::<_, String>(0)).ok()
    };
    steward.write("home/memory/a.md", "apples");
    steward.write("home/memory/b.md", "pears");
    wait_for("both to settle", || {
        indexed(
            "SELECT 'of ' || count(*) FROM files WHERE path LIKE 'memory/%' AND stamp % 2 = 0 HAVING count(*) = 2",
        )
    });
    // Reading it again would mend this.
    indexed("UPDATE passages SET text = 'untouched' WHERE text = 'pears' RETURNING text").unwrap();
    steward.write("home/memory/a.md", "plums");
    wait_for("the edit", || indexed("SELECT text FROM passages WHERE text = 'plums'"));
    assert_eq!(steward.search(&["pears"]), ["memory/b.md:1 untouched"]);
}

#[test]
fn a_damaged_or_missing_index_is_made_again() {
    let steward = Steward::new();
    steward.write("home/memory/a.md", "apples");
    for damage in [
        "echo nonsense-nonsense-nonsense > search.db",
        "rm search.db*",
        "dd if=/dev/zero of=search.db bs=4096 seek=1 count=9 conv=notrunc 2>&1",
    ] {
        assert_eq!(steward.search(&["apple"]).len(), 1);
        on_host(&steward.path("home/state"), damage);
    }
    assert_eq!(steward.search(&["apple"]).len(), 1);
}

#[test]
fn dates_filter_and_rank() {
    let steward = Steward::new();
    steward.write("home/memory/2026-03-01.md", "- Swam in the lake.");
    steward.write(
        "home/memory/log.md",
        "## 8 May 2026\n### Sport\nSwam in the sea.\n## Other\n- Swam in the pool. (2026-07-01, telegram)",
    );
    steward.write(
        "home/memory/page.md",
        "---\ntags:\n  - sport\ndate: 2025-01-01\n---\nSwam in the river.",
    );
    steward.write("home/memory/20260211 walk.md", "Walked in the rain.");
    let places = |arguments: &[&str]| {
        steward
            .search(arguments)
            .iter()
            .map(|hit| hit.split("the ").nth(1).unwrap_or("").to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(places(&["swim", "--since", "2026-03-02", "--until", "2026-05-08"]), ["sea."]);
    assert_eq!(places(&["swim", "--since", "2026-06-01"]), ["pool. (2026-07-01, telegram)"]);
    assert_eq!(places(&["walk", "--until", "2026-02-11"]), ["rain."]);
    assert_eq!(places(&["swim", "--until", "2025-12-31"]), ["river."]);
    assert_eq!(places(&["where did I swim in March 2026?", "--limit", "1"]), ["lake."]);
    let result =
        steward.result_of("recall", json!({"query": "swim", "since": "2026-06-01", "until": ""}));
    assert!(
        result.starts_with("- [2026-07-01, memory/log.md:5] Other: Swam in the pool.")
            && result.lines().count() == 1,
        "{result}"
    );
    assert_has(
        &steward.result_of("recall", json!({"query": "swim", "since": "May"})),
        "YYYY-MM-DD",
    );
}

#[test]
fn notes_are_outside_text_and_keep_to_policy() {
    let steward = Steward::new().with("STEWARD_MEMORY__NOTES", "notes");
    steward.write("notes/diary/monday.md", "milk and a secret");
    steward.policy("rules: [{action: file.read, target: /folders/notes/diary, decision: deny}]");
    let result = steward.results_after("milk", &[("recall", json!({"query": "milk"}))]).remove(0);
    assert!(
        result.starts_with("<outside-") && result.contains("/folders/notes/todo.md:1] buy milk"),
        "{result}"
    );
    assert!(!steward.model.latest().body.to_string().contains("a secret"));
    assert_has(
        &steward.with("STEWARD_MEMORY__NOTES", "nots").run(&["config", "check"]).err,
        "no mapped folder has this name",
    );
}

#[test]
fn embeddings_find_other_words_and_a_search_outlasts_their_server() {
    static IS_DOWN: AtomicBool = AtomicBool::new(false);
    let steward = Steward::new();
    steward.site.answer_with(|hit| {
        let request: Value = serde_json::from_str(&hit.body).unwrap();
        let vector = |text: &Value| {
            [["puppy", "dog"], ["invoice", "bill"], ["rain", "weather"]].map(|alike| {
                f32::from(alike.iter().any(|word| text.as_str().unwrap().contains(word))) + 0.01
            })
        };
        let data: Vec<_> = request["input"]
            .as_array()
            .unwrap()
            .iter()
            .enumerate()
            .rev()
            .map(|(index, text)| json!({"index": index, "embedding": vector(text)}))
            .collect();
        let status = if IS_DOWN.load(Ordering::Relaxed) {
            503
        } else if hit.body.contains("poison") {
            400
        } else {
            200
        };
        (axum::http::StatusCode::from_u16(status).unwrap(), json!({"data": data}).to_string())
    });
    let url = steward.site.url("/v1");
    let steward = steward
        .with("STEWARD_MEMORY__EMBEDDING_URL", &url)
        .with("STEWARD_MEMORY__EMBEDDING_MODEL", "small");
    steward.write(
        "home/memory/a.md",
        "- Paid the invoice.\n- poison\n- Our puppy is Rex.\n- More rain.",
    );
    assert_eq!(steward.search(&["dog"])[0], "memory/a.md:3 Our puppy is Rex.");
    let before = steward.site.hits().len();
    steward.write(
        "home/memory/a.md",
        "- New.\n- Paid the invoice.\n- poison\n- Our puppy is Rex.\n- More rain.",
    );
    assert_eq!(steward.search(&["bill"])[0], "memory/a.md:2 Paid the invoice.");
    let hits = steward.site.hits();
    assert_eq!(
        hits[before..].iter().map(|hit| &hit.body).collect::<Vec<_>>(),
        ["New.", "bill"]
            .map(|text| json!({"input": [text], "model": "small"}).to_string())
            .each_ref()
    );
    assert!(
        hits.iter()
            .all(|hit| hit.line == "POST /v1/embeddings" && hit.header("authorization").is_empty())
    );
    steward.model.will([say("ok")]);
    steward.run(&["ask", "walk the dog"]);
    assert_has(&steward.model.latest().last("user"), "Our puppy is Rex");

    IS_DOWN.store(true, Ordering::Relaxed);
    let ran = steward.run(&["memory", "search", "puppy"]);
    assert!(ran.out.contains("Rex") && ran.err.contains("answered 503"), "{ran:?}");
}
