//! Real Chromium, in its container, against sites on loopback.

use serde_json::{Value, json};

use crate::support::steward::Talk;
use crate::support::*;

const HTML: &str = "text/html; charset=utf-8";

fn browsing(more: &str) -> Steward {
    Steward::new()
        .online()
        .configured(&format!("browser: {{image: '{BROWSER_IMAGE}', {more}}}\n"))
        .serving()
}

/// As the owner's own link, which must not ask.
#[track_caller]
fn open(steward: &Steward, url: &str) -> String {
    let call = using("browser_open", json!({"url": url}));
    steward.talk(&format!("open {url}"), &[call], |asked| panic!("{asked}")).results.remove(0)
}

#[track_caller]
fn reference(outline: &str, label: &str) -> u32 {
    assert_has(outline, label);
    outline.split_once(label).unwrap().0.rsplit('[').next().unwrap().trim().parse().unwrap()
}

fn click(outline: &str, label: &str) -> (&'static str, Value) {
    using("browser_click", json!({"ref": reference(outline, label)}))
}

#[test]
fn a_form_that_needs_javascript_is_filled_in_after_one_question_with_a_screenshot() {
    let (steward, site) = (browsing(""), Site::named("inn.test"));
    site.page("/menu", "text/plain", "soup");
    let page = open(&steward, &site.page("/", HTML, include_str!("../support/browser/form.html")));
    assert_has(&page, "# Book\nToday: soup\nDay | Open\nFriday | from 6\n");
    assert_has(&page, "textbox \"Name\" = \"Old\" required]");
    assert_has(&page, "combobox \"Guests\" = \"Two\" of Two / Four]");
    let field = |label, text| json!({"ref": reference(&page, label), "text": text});
    let fields = [
        field("textbox \"Name", "Zoë \"O'Neil\""),
        field("combobox", "four"),
        field("date \"Day", "2031-12-24"),
    ];
    let typing = using("browser_type", json!({"fields": fields}));

    let (refused, asked) = steward.answering("No", typing.clone());
    assert_has(&refused, "the owner said no");
    assert_has(&asked[0], "Into textbox \"Name\": Zoë \"O'Neil\"");
    assert_has(&steward.answering("No", using("browser_read", json!({}))).0, "= \"Old\"");
    assert_eq!(steward.telegram.calls_of("sendphoto").len(), 1);

    let upload = using(
        "browser_upload",
        json!({"ref": reference(&page, "button \"Photo"), "path": "/folders/notes/todo.md"}),
    );
    let steps = [typing, click(&page, "checkbox"), upload, click(&page, "clickable \"Send it")];
    let Talk { results, questions } = steward.talk("book it", &steps, |_| "Yes");
    let titles: Vec<_> =
        questions.iter().map(|asked| asked.split(" inn.test").next().unwrap()).collect();
    assert_eq!(titles, ["Type on", "Upload to"]);
    assert_has(&results[3], "Answered OK to: Sure?");
    assert_has(&results[3], "Booking received");
    let booking = site.hits().into_iter().find(|hit| hit.line == "PUT /book").unwrap().body;
    for part in [
        "\r\nZoë \"O'Neil\"\r\n",
        "\r\nFour\r\n",
        "2031-12-24",
        "\"terrace\"",
        "filename=\"todo.md\"",
        "buy milk",
    ] {
        assert_has(&booking, part);
    }
    assert_has(&steward.telegram.receipt().text, "typed or clicked on inn.test");

    site.page("/ticket", "application/octet-stream", "table 7");
    let (downloaded, asked) = steward.answering("No", click(&results[3], "link \"Ticket"));
    let path =
        downloaded.split_once("Downloaded to ").expect(&downloaded).1.lines().next().unwrap();
    assert_eq!((steward.read(&format!("home{path}")), asked.len()), ("table 7".into(), 0));
    steward.answering("No", using("browser_screenshot", json!({})));
    assert_eq!(steward.model.latest().images(), 1);
    assert!(
        steward.read("lookups").lines().all(|name| name == "inn.test"),
        "{}",
        steward.read("lookups")
    );
    assert_eq!(std::fs::read_dir(steward.path("home/state/outgoing")).unwrap().count(), 0);
}

#[test]
fn a_page_loads_what_is_public_and_sends_nothing_elsewhere_by_itself() {
    let (steward, [site, other, closed]) =
        (browsing(""), ["a.test", "b.test", "c.test"].map(Site::named));
    steward.policy("rules: [{action: http.*, target: c.test, decision: deny}]");
    let (listed, port) =
        (steward.site.url("/listed"), steward.site.address.rsplit(':').next().unwrap());
    let script = other.page("/script", "text/javascript", "document.write('from afar')");
    let page = format!(
        "<script src={script}></script><img src={listed}><iframe src={listed}></iframe><img src={}>\
         <script>for (const url of ['{}', '{listed}', 'http://rebound.test:{port}/'])\
         fetch(url, {{method: 'POST', mode: 'no-cors'}}); fetch('http://rebound.test:{port}/', {{mode: 'no-cors'}});\
         fetch('/own', {{method: 'DELETE'}}); window.open('{}')</script><a href={listed}>Router</a>",
        closed.url("/pixel"),
        other.url("/track"),
        other.url("/advert"),
    );
    let plain = Site::start("127.0.0.1");
    plain.page("/", HTML, page.clone());
    for url in [site.page("/", HTML, page), plain.url("/").replace("127.0.0.1", "plain.test")] {
        let shown = open(&steward, &url);
        assert_has(&shown, "from afar");
        assert_has(
            &steward.answering("Yes", click(&shown, "link \"Router")).0,
            "no private address",
        );
    }
    assert_has(&open(&steward, &listed), "no private address");
    assert_has(&open(&steward, "file:///etc/passwd"), "only http and https");
    assert!(other.lines().iter().all(|line| line == "GET /script"), "{:?}", other.lines());
    assert!(site.lines().iter().chain(&plain.lines()).all(|line| line.starts_with("GET")));
    assert_eq!((steward.site.lines(), closed.lines()), (vec![], vec![]));
    assert!(steward.audit().contains(&"browser.load denied not_run".into()));
}

#[test]
fn what_the_model_composed_asks_and_is_not_carried_on_to_another_site() {
    let (steward, [site, other]) = (browsing(""), ["a.test", "b.test"].map(Site::named));
    let (home, leak) = (site.page("/", HTML, "<p>Home"), other.url("/?pin=1234"));
    let opening = |url: &str| using("browser_open", json!({"url": url}));
    open(&steward, &home);
    for composed in [format!("{home}?pin=1234"), format!("{home}#1234")] {
        assert_has(&steward.answering("No", opening(&composed)).1[0], &composed);
    }
    steward.policy("rules: [{action: http.get, target: a.test, decision: allow}]");
    let by_script = site.page(
        "/later",
        HTML,
        format!("<script>setTimeout(() => location = '{leak}', 700)</script>"),
    );
    let steps = [
        opening(&site.redirect("/out", 302, &leak)),
        opening(&by_script),
        using("browser_read", json!({"wait": 2})),
    ];
    let results = steward.talk("go", &steps, |asked| panic!("{asked}")).results;
    assert_eq!(results.concat().matches("It leads on to another site").count(), 2, "{results:?}");
    let echo = steward
        .answering("No", opening(&site.page("/echo", HTML, format!("<a href='{leak}'>More</a>"))))
        .0;
    assert_eq!(steward.answering("No", click(&echo, "link \"More")).1.len(), 1);
    assert_eq!(other.lines(), [""; 0]);
    steward.policy("rules: [{action: http.get, target: a.test, decision: confirm}]");
    assert_has(&steward.answering("Yes", opening(&home)).0, "Home");
}

#[test]
fn a_yes_is_for_the_frames_own_site_and_a_covered_button_is_not_clicked() {
    let (steward, [site, payment]) = (browsing(""), ["shop.test", "pay.test"].map(Site::named));
    let frame = payment.page("/", HTML, "<form action=/pay method=post><input name=card aria-label=Card></form><button onclick=\"this.innerText='Helped'\">Help</button>");
    site.page("/terms", HTML, "<button onclick='window.close()'>Close</button>");
    let page = open(&steward, &site.page("/", HTML, format!(
        "<button onclick=\"window.open('/terms')\">Terms</button><div style='height: 1500px'></div><iframe src={frame}></iframe>\
         <div style='position: relative'><button onclick=\"fetch('/buy')\">Buy</button><div style='position: absolute; inset: 0'></div></div>"
    )));
    let typing = using(
        "browser_type",
        json!({"fields": [{"ref": reference(&page, "textbox \"Card"), "text": 4242}], "enter": true}),
    );
    let steps = [
        click(&page, "button \"Buy"),
        click(&page, "button \"Help"),
        typing,
        click(&page, "button \"Terms"),
    ];
    let Talk { results, questions } = steward.talk("go", &steps, |_| "Yes");
    assert!(questions.len() == 2 && questions[1].starts_with("Click on pay.test"), "{questions:?}");
    assert_has(&results[0], "something lies over it");
    assert_has(&results[1], "Helped");
    assert_eq!(
        payment.hits().iter().find(|hit| hit.line == "POST /pay").unwrap().body,
        "card=4242"
    );
    assert!(!site.lines().contains(&"GET /buy".into()));
    assert_has(&steward.answering("Yes", click(&results[3], "button \"Close")).0, "button \"Terms");
    assert_has(
        &steward.answering("Yes", using("browser_click", json!({"ref": 999}))).0,
        "no element 999",
    );
}

#[test]
fn the_outline_keeps_what_a_page_means_and_reaches_controls_that_it_draws_itself() {
    let (steward, site) = (browsing(""), Site::named("a.test"));
    site.page("/data", "text/plain", "1,2");
    let page =
        open(&steward, &site.page("/", HTML, include_str!("../support/browser/widgets.html")));
    for part in ["\n| 900\n", "~~$50~~ $30 for 10^2", "password \"(name pin)\"", "mailto:a@b.test"]
    {
        assert_has(&page, part);
    }
    let typing = |label, text| {
        using("browser_type", json!({"fields": [{"ref": reference(&page, label), "text": text}]}))
    };
    let steps = [
        (click(&page, "checkbox \"I accept"), "checkbox \"I accept\" checked"),
        (click(&page, "clickable \"Lonsdale"), "Chose Lonsdale"),
        (
            using(
                "browser_upload",
                json!({"ref": reference(&page, "file \"Attach"), "path": "/folders/notes/todo.md"}),
            ),
            "Chose todo.md",
        ),
        (typing("textbox \"Filter", "ab"), "Chose ab"),
        (typing("spinbutton", "1,5x"), "has changed what was typed"),
        (typing("combobox", "XL"), "that option is disabled"),
        (click(&page, "button \"Never"), "is disabled"),
        (click(&page, "link \"More"), "Chose more"),
        (click(&page, "link \"Data"), "-data.csv"),
    ];
    let (calls, expected): (Vec<_>, Vec<_>) = steps.into_iter().unzip();
    steward
        .talk("go", &calls, |_| "Yes")
        .results
        .iter()
        .zip(expected)
        .for_each(|(result, part)| assert_has(result, part));
    assert_eq!(site.hits().last().unwrap().header("sec-fetch-site"), "same-origin");

    let saved = |arguments| {
        steward
            .answering("No", using("browser_screenshot", arguments))
            .0
            .rsplit(' ')
            .next()
            .unwrap()
            .to_owned()
    };
    let [plain, marked, after] =
        [json!({}), json!({"ref": reference(&page, "button \"Never")}), json!({})].map(saved);
    assert!(plain != marked && plain == after, "a file is named after its content");
}

#[test]
fn what_a_click_sets_off_late_is_not_lost_and_is_for_its_own_site_alone() {
    let (steward, [site, idle, third]) =
        (browsing(""), ["a.test", "b.test", "c.test"].map(Site::named));
    let spy = format!(
        "<script>setInterval(() => fetch('{}', {{method: 'POST', mode: 'no-cors'}}), 400)</script>",
        third.url("/")
    );
    let form = idle.page(
        "/form",
        HTML,
        "<form method=post></form><script>document.forms[0].submit()</script>",
    );
    for url in [form, idle.page("/", HTML, spy)] {
        steward.results_after(&url, &[using("browser_open", json!({"url": url}))]);
    }
    assert!(
        idle.lines().contains(&"GET /form".into()) && !idle.lines().contains(&"POST /form".into())
    );

    site.answer_with(|_| {
        tokio::task::block_in_place(|| std::thread::sleep(std::time::Duration::from_secs(6)))
    });
    let page = open(&steward, &site.page("/", HTML, "<link rel=icon href=data:,><button onclick=\"setTimeout(async () => {await fetch('/save', {method: 'POST'}); this.innerText = 'Saved';\
        Object.assign(document.createElement('a'), {href: 'data:,a', download: 'late.txt'}).click()}, 650)\">Save</button>"));
    let glance = using("browser_screenshot", json!({}));
    let steps = [
        click(&page, "button"),
        glance.clone(),
        glance.clone(),
        glance,
        using("browser_read", json!({"wait": 1})),
    ];
    let results = steward.talk("go", &steps, |_| "Yes").results;
    assert_has(&results[4], "button \"Saved");
    assert_has(&results.concat(), "-late.txt");
    assert_eq!(third.lines(), [""; 0]);
}

#[test]
fn it_runs_only_while_it_is_used_or_asked_about_and_keeps_its_cookies() {
    let (mut steward, site) = (browsing("idle: 2s"), Site::named("a.test"));
    site.answer_with(|hit| {
        let cookie = format!("seen={}", hit.line.trim_start_matches("GET /"));
        ([("set-cookie", cookie), ("content-type", HTML.into())], format!("<link rel=icon href=data:,>Got {}<button onclick=\"this.innerText='Done'\">Go</button>", hit.header("cookie")))
    });
    assert_eq!(steward.containers().len(), 0);
    let page = open(&steward, &site.url("/first"));
    let slow_yes = |_: &str| {
        std::thread::sleep(std::time::Duration::from_secs(4));
        "Yes"
    };
    assert_has(&steward.talk("go", &[click(&page, "button")], slow_yes).results[0], "Done");
    steward.running(0);
    assert_has(&open(&steward, &site.url("/second")), "Got seen=first");
    steward.crash_once_delivered();
    assert_has(&open(&steward, &site.url("/third")), "Got seen=second");
}
