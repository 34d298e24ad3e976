//! Programs in the sandbox, on their way through the proxy and the gate.

use std::io::{Read, Write};

use serde_json::json;

use crate::support::*;

fn online() -> Steward {
    Steward::new().online().serving()
}

#[test]
fn reads_from_one_host_share_one_question_for_the_run() {
    let (steward, site) = (online(), Site::named("api.test"));
    let url = site.url("/data");
    let libraries = format!(
        "import urllib.request\nfrom pip._vendor import requests\n\
         print(urllib.request.urlopen('{url}?urllib').read(), requests.get('{url}?requests').text)"
    );
    let parallel =
        format!("for n in $(seq 70); do curl -s {url}?$n & done | wc -c; curl -sI {url} | head -1");
    let talk = steward.talk("go", &[bash(&parallel), python(&libraries)], |_| "Yes");
    let [question] = &talk.questions[..] else { panic!("{:?}", talk.questions) };
    assert_has(question, &format!("Let code read from {}?", site.address));
    assert_has(question, &format!("GET {url}?"));
    assert_has(&talk.results[0], "560\nHTTP/1.1 200 OK");
    assert_has(&talk.results[1], "b'received' received");
    assert_eq!(site.hits().len(), 73);

    let (result, questions) =
        steward.answering("No", bash(&format!("curl -si {url}; curl -s {url}?again")));
    assert_has(&result, "403 Steward: Not run: the owner said no");
    assert_has(&result, "denied by the owner, who said no to this host");
    assert_eq!((questions.len(), site.hits().len()), (1, 73));
}

#[test]
fn always_lasts_across_restarts_and_covers_no_more_than_it_says() {
    let (mut steward, site) = (online(), Site::named("home.test"));
    let script = format!("curl -s {0}/state; curl -s -d on {0}/lights", site.url(""));
    let (_, questions) = steward.answering("Always", bash(&script));
    assert_has(&questions[0], &format!("from now on: reading from {}.", site.address));
    assert_has(&questions[1], &format!("from now on: any POST to {}.", site.url("/lights")));
    assert!(questions[1].ends_with("\n\non"), "{}", questions[1]);

    steward.crash_once_delivered();
    assert!(steward.answering("No", bash(&script)).1.is_empty());
    let others = format!(
        "curl -s -d open {0}/locks; curl -s -XPUT {0}/lights; curl -s -XPURGE {0}/lights",
        site.url("")
    );
    assert_eq!(steward.answering("No", bash(&others)).1.len(), 3);
    assert_eq!(site.lines(), ["GET /state", "POST /lights", "GET /state", "POST /lights"]);
}

#[test]
fn named_hosts_are_asked_together_before_the_call_and_that_outlasts_a_restart() {
    let (mut steward, one, two) = (online(), Site::named("one.test"), Site::named("two.test"));
    steward.set_secret("KEY", "two.test", steward::SECRET);
    let command = format!("touch began; curl -sm 5 {} {}", one.url("/"), two.url("/"));
    let arguments = json!({"command": command, "hosts": [one.address, two.url("/x")]});
    assert_has(
        &steward.answering("No", ("run_shell", arguments.clone())).0,
        "Not run: the owner said no",
    );

    steward.model.will([call("run_shell", arguments), say("done")]);
    steward.telegram.write("go");
    let question = steward.telegram.next();
    assert_has(
        &question.text,
        &format!("reading from {}\nreading from {} with the secret KEY", one.address, two.address),
    );
    steward.crash_once_delivered();
    assert!(!steward.path("home/workspace/began").exists() && steward.read("lookups").is_empty());
    steward.telegram.press(OWNER, &question, "Yes");
    assert_eq!(steward.telegram.next().text, "done");
    assert_has(&steward.model.latest().last("tool"), "receivedreceived");
}

#[test]
fn the_owners_url_is_free_but_goes_without_the_programs_headers() {
    let (steward, site) = (online(), Site::named("news.test"));
    let url = site.redirect("/old", 301, "/new");
    let talk = steward.talk(
        &format!("fetch {url}"),
        &[bash(&format!("curl -sL -A private-words {url}"))],
        |_| "No",
    );
    assert_has(&talk.results[0], "received");
    assert_eq!(site.lines(), ["GET /old", "GET /new"]);
    assert!(site.hits().iter().all(|hit| hit.header("user-agent").contains("Steward")));
}

#[test]
fn the_clock_stops_while_the_owner_thinks_and_their_edits_stay_theirs() {
    let steward = Steward::new().with("STEWARD_SANDBOX__TIMEOUT", "2s").serving();
    let command = format!(
        "cd /folders/notes; echo a > a; curl -s -d x {}; echo b > b",
        steward.site.url("/")
    );
    steward.model.will([shell(&command), say("done")]);
    steward.telegram.write("go");
    let question = steward.telegram.next();
    steward.write("notes/todo.md", "the owner's edit");
    std::thread::sleep(std::time::Duration::from_secs(4));
    steward.telegram.press(OWNER, &question, "Yes");
    assert_eq!(steward.telegram.next().text, "done");
    assert_has(&steward.model.latest().last("tool"), "received\n</outside");
    assert_eq!(
        steward.telegram.receipt().text,
        format!("Receipt: 2 files added; contacted {0}; sent POST {0}/.", steward.site.address)
    );
}

#[test]
fn nothing_is_sent_once_the_program_has_given_up_and_a_typed_yes_cannot_land_on_its_next_question()
{
    let steward = Steward::new().serving();
    let (phone, url) = (&steward.telegram, steward.site.url(""));
    steward.model.will([
        shell(&format!("curl -sm 1 -d x {url}/first; curl -s -d x {url}/second")),
        say("done"),
    ]);
    phone.write("go");
    let (first, second) = (phone.next(), phone.next());
    phone.press(OWNER, &first, "Yes");
    assert_has(&phone.exchange("yes"), "with its buttons or as a reply");
    assert!(steward.site.hits().is_empty());
    phone.reply_to(&second, "yes");
    assert_eq!(phone.next().text, "done");
    assert_has(&steward.model.latest().last("tool"), "A program gave up before the owner answered");
    assert_eq!(steward.site.lines(), ["POST /second"]);
}

#[test]
fn a_programs_question_ends_with_its_container() {
    let mut steward = Steward::new().serving();
    let post = shell(&format!("curl -s -d x {}", steward.site.url("/")));
    steward.model.will([post.clone(), post, say("done")]);
    steward.telegram.write("go");
    let stopped = steward.telegram.next();
    assert_eq!(steward.telegram.exchange("/stop"), "Stopped.");
    steward.telegram.write("again");
    let crashed = steward.telegram.next();
    steward.crash_once_delivered();
    assert_eq!(steward.telegram.next().text, "done");
    for question in [stopped, crashed] {
        steward.telegram.press(OWNER, &question, "Yes");
    }
    assert_has(&steward.telegram.exchange("/ping"), "idle");
    assert!(steward.site.hits().is_empty());
    wait_for("the paused container to go", || steward.containers().is_empty().then_some(()));
}

#[test]
fn a_write_that_was_cut_off_asks_before_it_is_repeated() {
    let steward = Steward::new().serving();
    steward.policy("rules: [{action: http.post, decision: allow}]");
    let post = bash(&format!("curl -sm 1 -d x {}", steward.site.url("/hang")));
    assert!(steward.answering("No", post.clone()).1.is_empty());
    assert_has(&steward.telegram.receipt().text, "/hang (unknown)");
    assert_has(&steward.answering("No", post).1[0], "may have gone through");
    let retries = bash(&format!("curl -sm 1 --retry 1 -d x {}", steward.site.url("/hang?again")));
    assert_has(&steward.answering("No", retries).1[0], "may have gone through");
    assert_eq!(steward.site.lines(), ["POST /hang", "POST /hang?again"]);
}

#[test]
fn certificates_host_headers_and_addresses_are_checked_whatever_is_allowed() {
    let steward = Steward::new().online();
    steward.policy("rules: [{action: '*', decision: allow}]");
    let sites = [
        Site::with_certificate("forged.test", tls::acceptor("forged.test", false)),
        Site::with_certificate("mistaken.test", tls::acceptor("other.test", true)),
        Site::named("good.test"),
        Site::named("rebound.test"),
        Site::start("127.0.0.1"),
    ];
    let [forged, mistaken, good, rebound, unlisted] = sites.each_ref().map(|site| site.url("/"));
    let cases = [
        (format!("curl -ki {forged}"), "502 Steward: nothing was sent: invalid peer certificate"),
        (format!("curl -ki {mistaken}"), "502 Steward: nothing was sent: invalid peer certificate"),
        (format!("curl -i -H 'Host: other.test' {good}"), "403 Steward: the Host header differs"),
        (
            format!("curl -i --request-target https://other.test/ {good}"),
            "403 Steward: the request is for another host",
        ),
        (
            format!("curl -i -H 'X-Original-URL: /admin' {good}"),
            "403 Steward: the header x-original-url",
        ),
        (format!("curl -i {rebound}"), "has a private address"),
        (format!("curl -i {unlisted}"), "403 Steward: Not run: denied by a private address"),
        (
            format!("steward connect {}", sites[3].address.replace(':', " ")),
            "has a private address",
        ),
    ];
    let results = steward.results_after("go", &cases.each_ref().map(|(command, _)| bash(command)));
    results.iter().zip(&cases).for_each(|(result, (_, expected))| assert_has(result, expected));
    assert!(sites.iter().all(|site| site.hits().is_empty()));
}

#[test]
fn large_bodies_arrive_whole_both_ways_and_a_download_streams() {
    let (steward, site) = (online(), Site::named("files.test"));
    let mut large = vec![0; 30 << 20];
    fastrand::fill(&mut large);
    let url = site.page("/large", "application/octet-stream", large.clone());
    site.answer_with(|hit| match &hit.line[..] {
        "GET /endless" => {
            let first = futures_util::stream::iter([std::io::Result::Ok("first line\n")]);
            axum::body::Body::from_stream(futures_util::StreamExt::chain(
                first,
                futures_util::stream::pending(),
            ))
        }
        _ => "stored".into(),
    });
    let script = format!(
        "head -1 <(curl -sN {0}/endless); curl -s {url} | curl -s -T - {0}/copy",
        site.url("")
    );
    let (result, questions) = steward.answering("Yes", bash(&script));
    assert_has(&result, "first line\nstored");
    assert_has(&questions[1], "The body is 30.0 MiB, and only its first 16.0 KiB is shown");
    assert!(site.hits()[2].bytes == large);
}

#[test]
fn other_tcp_asks_for_each_host_and_port_and_says_that_it_is_hidden() {
    let steward = online();
    let greet_and_echo = |mut client: std::net::TcpStream| {
        let mut heard = String::new();
        client.write_all(b"hello\n").unwrap();
        client.read_to_string(&mut heard).unwrap();
        client.write_all(heard.to_uppercase().as_bytes()).unwrap();
    };
    let (one, two) = (serve_tcp(greet_and_echo), serve_tcp(greet_and_echo));
    let by_hand = format!(
        "import http.client\nproxy = http.client.HTTPConnection('127.0.0.1', 3128)\n\
         proxy.set_tunnel('db.test', {one})\nproxy.connect()\nprint(proxy.sock.recv(5))"
    );
    let script =
        format!("for port in {one} {one} {two}; do echo abc | steward connect db.test $port; done");
    let mut answers = ["Yes", "No"].into_iter();
    let talk = steward.talk("go", &[bash(&script), python(&by_hand)], |_| answers.next().unwrap());
    assert_has(&talk.questions[0], &format!("Let code connect to db.test:{one}?"));
    assert_has(&talk.questions[0], "hidden from the gate");
    assert_has(&talk.questions[0], "for 30 minutes at most");
    assert_has(
        &talk.results[0],
        "hello\nABC\nhello\nABC\nsteward: Steward: Not run: the owner said no",
    );
    assert_has(&talk.results[1], "b'hello'");
    assert_has(&steward.telegram.receipt().text, &format!("sent unseen data to db.test:{one} ×3"));
}

#[test]
fn a_server_that_the_command_starts_is_reached_directly() {
    let steward = Steward::new();
    steward.write("home/policy.yaml", "{}");
    let script = "cd /folders/notes; python3 -m http.server 8000 &> /dev/null &
        curl -s --retry 20 --retry-all-errors --retry-delay 1 localhost:8000/todo.md";
    assert_has(&steward.shell(script), "buy milk");
}

#[test]
fn a_yes_to_reading_covers_no_write_in_disguise_and_no_path_that_a_rule_singles_out() {
    let (steward, site) = (online(), Site::named("api.test"));
    steward.policy("rules: [{action: http.get, target: api.test/admin, decision: confirm}]");
    let script = format!(
        "curl -s {0}/r/info/refs?service=git-upload-pack; curl -s -XGET -d data {0}/; curl -s {0}/admin/reboot
         curl -s -H 'Content-Type: application/x-git-upload-pack-request' -d 0000 {0}/r/git-upload-pack",
        site.url("")
    );
    let talk = steward.talk("go", &[bash(&script)], |question| {
        if question.contains("info/refs") { "Yes" } else { "No" }
    });
    assert_eq!((talk.questions.len(), site.hits().len()), (4, 1));
}

#[test]
fn idle_connections_do_not_hold_up_new_ones() {
    let steward = Steward::new();
    steward.policy("rules: [{action: http.read, decision: allow}]");
    let code = format!(
        "from pip._vendor import requests\nsessions = [requests.Session() for _ in range(80)]\n\
         print(sum(session.get('{}').ok for session in sessions))",
        steward.site.url("/")
    );
    assert_has(&steward.results_after("go", &[python(&code)])[0], ">\n80\n");
}
