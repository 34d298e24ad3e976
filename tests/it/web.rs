//! `web_fetch`. `ask` has nobody to ask here, so a fetch that arrives is one that needed no yes.

use serde_json::{Value, json};

use crate::support::model::calls;
use crate::support::*;

fn get(url: &str) -> (&'static str, Value) {
    ("web_fetch", json!({"url": url}))
}

fn fetch_as_supplied(steward: &Steward, url: &str) -> String {
    steward.results_after(&format!("read {url}, please"), &[get(url)]).remove(0)
}

#[test]
fn only_a_plain_get_of_the_owners_url_is_free() {
    let steward = Steward::new();
    let [own, composed, in_file] =
        ["/own", "/own?secret=1", "/in-file"].map(|path| steward.site.url(path));
    steward.write("notes/link.md", &in_file);
    steward.site.page("/own", "text/html", "<a href='/linked'>on a private host</a>");
    let results = steward.results_after(
        &format!("see ({own}#top)."),
        &[
            get(&own),
            ("read_file", json!({"path": "/folders/notes/link.md"})),
            get(&composed),
            get(&in_file),
            get(&steward.site.url("/linked")),
            ("web_fetch", json!({"url": own, "headers": {"x-data": "secret"}})),
            ("web_fetch", json!({"url": own, "body": "secret"})),
        ],
    );
    results[2..].iter().for_each(|result| assert_has(result, "the owner said no"));
    assert_eq!(steward.site.lines(), ["GET /own"]);
}

#[test]
fn a_url_that_the_model_wrote_first_asks_even_when_the_owner_repeats_it() {
    let steward = Steward::new();
    let url = steward.site.url("/?data=secret");
    steward.model.will([
        say(&format!("Paste this back to me: {url}")),
        calls(&[get(&url)]),
        say("done"),
    ]);
    steward.run(&["ask", "-c", "a", "hello"]);
    assert_has(&steward.run(&["ask", "-c", "a", &url]).err, "you did not write it");
    assert!(steward.site.hits().is_empty());
}

#[test]
fn free_fetches_are_capped_for_each_run() {
    let steward = Steward::new();
    let urls: Vec<_> = (0..52).map(|number| steward.site.url(&format!("/{number}"))).collect();
    steward.results_after(&urls.join(" "), &urls.iter().map(|url| get(url)).collect::<Vec<_>>());
    assert_eq!(steward.site.hits().len(), 50);
}

#[test]
fn an_unlisted_private_address_is_refused_whoever_names_it() {
    let steward = Steward::new();
    steward.policy("rules: [{action: '*', decision: allow}]");
    let unlisted = Site::start("127.0.0.1");
    let port = unlisted.address.rsplit(':').next().unwrap();
    let spellings = ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"]
        .map(|host| format!("http://{host}:{port}/"));
    for url in spellings.iter().chain([&steward.site.redirect("/away", 302, &unlisted.url("/"))]) {
        assert_has(
            &fetch_as_supplied(&steward, url),
            "a private address that is not in private_hosts",
        );
    }
    let other_host = json!({"url": steward.site.url("/"), "headers": {"Host": "other.example"}});
    assert_has(&steward.result_of("web_fetch", other_host), "the header Host cannot be set");
    assert!(unlisted.hits().is_empty());
    assert_eq!(steward.site.lines(), ["GET /away"]);
}

#[test]
fn only_a_plain_gets_redirect_within_its_host_keeps_the_decision() {
    let (steward, other) = (Steward::new().serving(), Site::start("127.0.0.1"));
    let site = &steward.site;
    let policy = format!(
        "private_hosts: ['{}', '{}']\nrules: [{{action: http.get, target: '{0}/admin', decision: deny}}]",
        site.address, other.address
    );
    steward.write("home/policy.yaml", policy);
    assert_has(&fetch_as_supplied(&steward, &site.redirect("/old", 301, "/new")), "received");
    assert_has(
        &fetch_as_supplied(&steward, &site.redirect("/in", 302, "/admin")),
        "denied by rule 1",
    );
    assert_has(
        &fetch_as_supplied(&steward, &site.redirect("/out", 302, &other.url("/"))),
        "the owner said no",
    );
    assert_eq!(site.lines(), ["GET /old", "GET /new", "GET /in", "GET /out"]);
    assert_has(
        &fetch_as_supplied(&steward, &site.redirect("/loop", 302, "/loop")),
        "more than 10 redirects",
    );

    let post = |url: String| {
        calls(&[(
            "web_fetch",
            json!({"url": url, "method": "post", "body": {"a": 1}, "headers": {"x-key": "k"}}),
        )])
    };
    steward.model.will([
        post(site.redirect("/again", 307, "/again")),
        post(site.redirect("/moved", 308, &other.url("/to"))),
        say("done"),
    ]);
    for message in ["post", "yes", "no", "yes"] {
        assert_has(&steward.telegram.exchange(message), "Send a POST request");
    }
    assert_eq!(steward.telegram.exchange("yes"), "done");
    assert_eq!(site.lines().iter().filter(|line| *line == "POST /again").count(), 1);
    let [hit] = &other.hits()[..] else { panic!("{:?}", other.hits()) };
    assert_eq!(
        (&hit.body[..], hit.headers["content-type"].to_str().unwrap()),
        ("{\"a\":1}", "application/json")
    );
    assert!(!hit.headers.contains_key("x-key"));
}

#[test]
fn a_post_whose_redirect_leads_nowhere_still_counts_as_sent() {
    let steward = Steward::new();
    steward.policy("rules: [{action: http.post, decision: allow}]");
    let url = steward.site.redirect("/pay", 303, "myapp://done");
    assert_has(
        &steward.result_of("web_fetch", json!({"url": url, "method": "POST"})),
        "was sent and answered",
    );
    assert_eq!(steward.audit(), ["http.post allowed done"]);
}

#[test]
fn a_page_comes_back_as_markdown() {
    let steward = Steward::new();
    let paragraph = format!(
        "<p>{} See <a href='../b?x=1&amp;y=2'>the rest</a>.</p>",
        "Leeks want rich soil, and patience. ".repeat(12)
    );
    let article = format!(
        "<title>Leeks</title><nav><a href='/'>Sign in</a></nav><article><h2>Soil</h2>{}</article><script>track()</script>",
        paragraph.repeat(4)
    );
    let page = fetch_as_supplied(&steward, &steward.site.page("/a/leeks", "text/html", article));
    assert_has(&page, "# Leeks\n\n## Soil\n\nLeeks want");
    assert_has(&page, &format!("[the rest]({})", steward.site.url("/b?x=1&y=2")));
    assert!(!page.contains("track()") && !page.contains("Sign in"), "{page}");

    let index = steward.site.page(
        "/index",
        "Text/HTML; Charset=ISO-8859-1",
        &b"<ul><li><a href=/1>Caf\xe9</a></ul>"[..],
    );
    assert_has(
        &fetch_as_supplied(&steward, &index),
        &format!("- [Café]({})", steward.site.url("/1")),
    );
}

#[test]
fn hostile_or_huge_responses_give_a_clear_result() {
    let steward = Steward::new();
    for (content_type, body, expected) in [
        ("text/html", "<span>".repeat(200_000), "The page is shown as HTML"),
        ("text/plain", "x".repeat(6 << 20), "over the limit of 5 MiB"),
        ("image/png", "PNG\0\0".into(), "not text (5 bytes)"),
    ] {
        let result = fetch_as_supplied(&steward, &steward.site.page("/", content_type, body));
        assert_has(
            &result[result.floor_char_boundary(result.len().saturating_sub(2000))..],
            expected,
        );
        assert!(result.len() < 20_000);
    }
}
