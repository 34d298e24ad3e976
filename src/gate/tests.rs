//! Rules for public sites and for the passing of days, which no test may really visit or wait for.

use std::collections::BTreeMap;

use super::*;
use crate::net::HttpRequest;
use crate::protocol::Question;

const CHAT: &str = "test:1";
const GET: ActionKind = ActionKind { name: "http.get", tier: Tier::ExternallyVisible };

struct Fixture {
    gate: Gate,
    folder: tempfile::TempDir,
}

fn get(url: &str) -> HttpRequest {
    HttpRequest::new("GET", url, BTreeMap::new(), None).unwrap()
}

fn action(url: &str) -> Action {
    Action { target: Target::Url(get(url).url), is_plain_get: true, ..Action::new(GET, "Get", url) }
}

impl Fixture {
    fn new(owner_wrote: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let home = crate::config::Home::at(folder.path().into());
        std::fs::write(home.policy_file(), "private_hosts: [nas.example]").unwrap();
        let store = Store::open(&folder.path().join("db")).unwrap();
        store.tx(|tx| outside::note_owner_urls(tx, CHAT, owner_wrote)).unwrap();
        let policy =
            LivePolicy::open(&home, Vocabulary { actions: vec![GET], folders: Vec::new() })
                .unwrap();
        Self { gate: Gate::new(store, policy, Secrets::new(&home).into(), 20), folder }
    }

    fn serve(&self, url: &str, page: &str) {
        let fetch = |tx: &crate::store::Tx| {
            outside::note_request(tx, CHAT, &get(url))?;
            outside::note_served_urls(tx, CHAT, &get(url).url, outside::urls_in(page))
        };
        self.gate.store.tx(fetch).unwrap();
    }

    fn is_free(&self, url: &str) -> bool {
        let judged =
            self.gate.judge(&action(url), &Origin::new(CHAT, "1.0".into(), <_>::default()));
        judged.unwrap().ruling.decision == Decision::Allow
    }
}

#[test]
fn a_public_sites_links_are_free_unless_they_lead_to_a_private_host() {
    let fixture = Fixture::new("look at news.example");
    fixture.serve(
        "https://news.example",
        "[a](<https://b.example/x_(y)#z>), https://c.example/p?q=1. [nas](http://nas.example/off)",
    );
    for (url, is_free) in [
        ("https://news.example/", true),
        ("https://b.example/x_(y)", true),
        ("https://c.example/p?q=1", true),
        ("https://c.example/p?q=2", false),
        ("http://nas.example/off", false),
    ] {
        assert_eq!(fixture.is_free(url), is_free, "{url}");
    }
}

#[test]
fn a_site_cannot_launder_what_the_model_wrote() {
    let fixture = Fixture::new("news.example and search.example/recent");
    let reply = crate::model::Reply { text: "https://evil.example/a".into(), ..<_>::default() };
    fixture.gate.store.tx(|tx| outside::note_model_urls(tx, CHAT, &reply)).unwrap();
    fixture.serve("https://news.example/", "https://evil.example/a");
    fixture.serve(
        "https://search.example/?host=evil.example&path=b",
        "https://evil.example/b https://www.search.example/2",
    );
    assert!(fixture.is_free("https://www.search.example/2"));
    fixture.serve("https://www.search.example/2", "https://evil.example/c");
    fixture.serve("https://search.example/recent", "https://evil.example/d");
    for path in ["a", "b", "c", "d"] {
        assert!(!fixture.is_free(&format!("https://evil.example/{path}")), "{path}");
    }
}

#[tokio::test]
async fn a_question_expires_after_a_day() {
    let Fixture { gate, folder } = Fixture::new("");
    let url = "https://a.example/";
    let question = Question {
        id: "old".into(),
        title: "Get?".into(),
        remark: None,
        details: url.into(),
        always: None,
    };
    gate.store.tx(|tx| tx.ask(CHAT, CHAT, "1.0", 0, &question)).unwrap();
    let database = rusqlite::Connection::open(folder.path().join("db")).unwrap();
    database.execute("UPDATE questions SET at = at - 86400", []).unwrap();
    let origin = Origin::new(CHAT, "1.0".into(), <_>::default());
    let verdict = question::ask(&gate.store, &origin, 0, question, None).await;
    assert_eq!(verdict.unwrap(), Verdict::Expired);
}
