//! `web_search` against a double of each provider, and documents from the web and from folders.

use serde_json::json;

use crate::support::*;

const DUCKDUCKGO: &str = "<div class='result result--ad'><a class=result__a href='https://ads.test/'>Buy</a></div>\
    <div class=result><a class=result__a href='//duckduckgo.com/l/?uddg=https%3A%2F%2Fa.test%2F%3Fx%3D1&amp;rut=9'>Tea &amp; <b>cake</b></a>\
    <a class=result__snippet>At four</a></div>";
/// With no table of its objects, which readers rebuild.
const PDF: &str = "%PDF-1.4\n1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj\n2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj\n\
    3 0 obj<</Type/Page/Parent 2 0 R/MediaBox[0 0 200 99]/Contents 4 0 R/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>>>endobj\n\
    4 0 obj<</Length 42>>stream\nBT /F 12 Tf 10 50 Td (Total 42 euros) Tj ET\nendstream endobj\ntrailer<</Root 1 0 R>>\n%%EOF\n";

fn searching(settings: &str, steward: Steward) -> Steward {
    let url = steward.site.url("");
    steward.configured(&format!("search: {{url: '{url}', {settings}}}\n")).serving()
}

#[test]
fn each_provider_gives_the_same_results() {
    let plain = json!({"results": [{"title": "Tea & cake", "url": "https://a.test/?x=1", "content": "At four"}, {"url": "javascript:1"}]});
    let brave = json!({"web": {"results": [{"title": "Tea &amp; cake", "url": "https://a.test/?x=1", "description": "At <strong>four</strong>"}]}});
    for (settings, answer, line, header) in [
        ("", DUCKDUCKGO.into(), "GET /html/?q=tea+%26+x%3D1", ""),
        ("provider: searxng", plain.to_string(), "GET /search?q=tea+%26+x%3D1&format=json", ""),
        (
            "provider: brave, api_key: key-of-search",
            brave.to_string(),
            "GET /res/v1/web/search?q=tea+%26+x%3D1",
            "x-subscription-token",
        ),
        (
            "provider: tavily, api_key: key-of-search",
            plain.to_string(),
            "POST /search",
            "authorization",
        ),
    ] {
        let steward = searching(settings, Steward::new());
        steward.site.answer_with(move |_| answer.clone());
        let (result, questions) =
            steward.answering("No", ("web_search", json!({"query": "tea & x=1"})));
        assert_has(&result, "source=\"web search\">\nTea & cake\nhttps://a.test/?x=1\nAt four\n</");
        assert_eq!((steward.site.lines(), questions.len()), (vec![line.to_owned()], 0));
        assert!(
            header.is_empty() || steward.site.hits()[0].header(header).ends_with("key-of-search")
        );
        assert_has(&steward.telegram.receipt().text, "searched for \"tea & x=1\"");
        assert!(!steward.log().contains("key-of-search"));
    }
}

#[test]
fn a_result_is_fetched_freely_unless_the_query_named_it() {
    let (steward, site) =
        (searching("provider: searxng", Steward::new().online()), Site::named("a.test"));
    let [found, echoed] = ["/found", "/leak?pin=1234"].map(|path| site.url(path));
    let results = json!({"results": [{"url": found}, {"url": echoed}]});
    steward.site.answer_with(move |_| results.to_string());
    steward.answering("No", ("web_search", json!({"query": echoed})));
    let questions = |url: &str| steward.answering("No", ("web_fetch", json!({"url": url}))).1.len();
    assert_eq!((questions(&found), questions(&echoed)), (0, 1));
}

#[test]
fn a_refusal_is_not_taken_for_no_results() {
    let steward = searching("", Steward::new());
    let search = |query: &str| steward.answering("No", ("web_search", json!({"query": query}))).0;
    steward.site.answer_with(|_| (axum::http::StatusCode::ACCEPTED, "Select all ducks"));
    assert_has(&search("tea"), "takes Steward for a bot");
    steward.site.answer_with(|_| "<p>A new design");
    assert_has(&search("tea"), "The search failed.");
    steward.site.answer_with(|_| "<div class=no-results>");
    assert_has(&search("tea"), "Nothing was found.");
    assert_has(&search(&"x".repeat(251)), "1 to 250 bytes");
    assert_eq!(steward.site.hits().len(), 3);
}

#[test]
fn documents_and_images_are_read_from_the_web_and_from_folders() {
    let steward = Steward::new().serving();
    let fetch = |path: &str, kind: &str, body: Vec<u8>| {
        let url = steward.site.page(path, kind, body);
        steward.talk(&url, &[("web_fetch", json!({"url": url}))], |_| "Yes").results.remove(0)
    };
    assert_has(
        &fetch("/bill", "application/pdf", PDF.into()),
        "-download.pdf]\n## Page 1\nTotal 42 euros",
    );
    assert_has(&fetch("/torn.pdf", "application/pdf", PDF[..30].into()), "The PDF cannot be read");
    assert_has(&fetch("/dot.png", "image/png", png(8, 1)), "-dot.png]");
    assert_eq!(steward.model.latest().images(), 1);

    steward.write(
        "archive/word/document.xml",
        "<document xmlns='w'><p><t>Dear </t><del><t>Bob</t></del><t>Ann</t></p>\
        <tbl><tr><tc><p><t>a</t></p></tc><tc><p><t>b</t></p></tc></tr></tbl></document>",
    );
    on_host(&steward.path("archive"), "python3 -m zipfile -c letter.docx word");
    let read =
        steward.answering("No", ("read_file", json!({"path": "/folders/archive/letter.docx"}))).0;
    assert_has(&read, "Dear Ann");
    assert_has(&read, "a\tb");
}
