//! Secrets that code can use and never see.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Write};
use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::StatusCode;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::support::steward::SECRET;
use crate::support::*;

#[track_caller]
fn assert_never_seen(steward: &Steward, secret: &str) {
    let to_model = steward.model.latest().body.to_string();
    let to_owner = format!("{:?}", steward.telegram.world().sent);
    let on_disk = ["steward.db", "steward.db-wal"]
        .map(|file| std::fs::read(steward.path("home/state").join(file)).unwrap());
    for seen in
        [to_model, to_owner, steward.log(), String::from_utf8_lossy(&on_disk.concat()).into()]
    {
        assert!(!seen.contains(secret));
    }
}

#[test]
fn a_home_assistant_token_opens_the_lights_and_not_the_locks() {
    let steward = Steward::new().serving();
    let home = &steward.site;
    home.answer_with(|hit| match hit.header("authorization") == format!("Bearer {SECRET}") {
        true => (StatusCode::OK, r#"[{"entity_id": "light.hall", "state": "on"}]"#),
        false => (StatusCode::UNAUTHORIZED, "401: Unauthorized"),
    });
    steward.set_secret("ha-token", &home.address, &format!("\u{feff}{SECRET}\r\n"));
    let service = |name: &str| {
        let url = home.url(&format!("/api/services/{name}"));
        bash(&format!(
            r#"curl -s -H "Authorization: Bearer $HA_TOKEN" --json '{{"entity_id": "all"}}' {url}; env"#
        ))
    };
    let (result, questions) = steward.answering("Always", service("light/turn_on"));
    assert_has(&result, r#""state": "on""#);
    assert_has(&questions[0], "authorization: Bearer steward-secret-HA_TOKEN");
    assert_has(&questions[0], "/api/services/light/turn_on with the secret HA_TOKEN.");
    assert_has(
        &steward.model.latest().last("system"),
        &format!("steward-secret-HA_TOKEN ($HA_TOKEN in code), for {}", home.address),
    );

    let headers = json!({"Authorization": "Bearer steward-secret-HA_TOKEN"});
    let fetch = json!({"url": home.url("/api/services/light/turn_on"), "method": "POST", "headers": headers});
    let talk = steward.talk("go", &[("web_fetch", fetch), service("lock/unlock")], |_| "No");
    assert_has(&talk.results[0], "HTTP 200");
    assert_eq!((talk.questions.len(), home.hits().len()), (1, 2));
    assert_never_seen(&steward, SECRET);

    let listed: Value =
        serde_json::from_str(&steward.run(&["secret", "list", "--json"]).out).unwrap();
    assert_eq!(
        (&listed[0]["name"], &listed[0]["hosts"]),
        (&json!("HA_TOKEN"), &json!([home.address]))
    );
    assert!(!listed.to_string().contains(SECRET));
    assert_eq!(steward.run(&["secret", "remove", "HA_TOKEN"]).code, 0);
    let gone = bash(&format!("curl -s -H 'X-Key: steward-secret-HA_TOKEN' {}", home.url("/")));
    assert_has(&steward.answering("Yes", gone).0, "there is no secret HA_TOKEN");
}

#[test]
fn a_secret_goes_only_to_its_host_and_does_not_come_back() {
    let (steward, own, other) =
        (Steward::new().online().serving(), Site::named("api.test"), Site::named("other.test"));
    steward.policy("rules: [{action: '*', decision: allow}]");
    steward.set_secret("KEY", "api.test", SECRET);
    steward.write("gz", format!("zipped {SECRET}"));
    on_host(&steward.path(""), "gzip gz");
    let zipped = std::fs::read(steward.path("gz.gz")).unwrap();
    own.answer_with(move |hit| {
        let echo = format!("{}{}", hit.header("authorization"), hit.header("x-key"));
        let (encoding, body) = match &hit.line[..] {
            "GET /gzip" => ("gzip", zipped.clone()),
            "GET /brotli" => ("br", SECRET.into()),
            "GET /stored" => ("identity", format!("range={} {SECRET}", hit.header("range")).into()),
            _ => ("identity", json!({"echo": echo}).to_string().replace('/', "\\/").into()),
        };
        ([("content-encoding", encoding.to_owned()), ("x-echo", echo)], body)
    });
    let (url, away, masked) =
        (own.url(""), own.redirect("/away", 302, &other.url("/")), "*".repeat(SECRET.len()));
    let cases = [
        (format!("curl -si -H \"X-Key: $KEY\" {url}/"), format!("x-echo: {masked}")),
        (format!("curl -s -H \"X-Key: $KEY\" {url}/"), format!("{{\"echo\":\"*{masked}\"}}")),
        (format!("curl -s -u me:$KEY {url}/"), format!("Basic bWU6{masked}")),
        (format!("curl -s --compressed {url}/gzip"), format!("zipped {masked}")),
        (format!("curl -s {url}/brotli"), "cannot be searched for secrets".into()),
        (format!("curl -s -r 0-3 {url}/stored"), format!("range= {masked}")),
        (format!("curl -s -d $KEY {url}/body"), "{\"echo\":\"\"}".into()),
        (format!("curl -s {url}/?key=$KEY"), "only in a header".into()),
        (format!("curl -s -A $KEY {url}/"), "cannot go in the header user-agent".into()),
        (format!("curl -s -u me:$KEY {}", other.url("/")), "KEY goes only to api.test".into()),
        (format!("curl -sL -H \"X-Key: $KEY\" {away}"), "KEY goes only to api.test".into()),
        (format!("curl -s -H \"X-Key: $KEY\" http://{}/", own.address), "only over https".into()),
    ];
    let talk = steward.talk("go", &cases.each_ref().map(|(command, _)| bash(command)), |_| "No");
    talk.results
        .iter()
        .zip(&cases)
        .for_each(|(result, (_, expected))| assert_has(result, expected));
    assert!(
        own.hits().iter().any(|hit| hit.body == "steward-secret-KEY") && other.hits().is_empty()
    );
    assert_eq!(own.hits()[0].header("x-key"), SECRET);
    assert_never_seen(&steward, SECRET);
}

#[test]
fn a_secret_that_cannot_work_is_refused_with_the_cause() {
    let steward = Steward::new();
    for (arguments, value, expected) in [
        ("A --host a.test", "", "8 to 8192 characters"),
        ("A --host a.test", "two\nlines of text", "one line of ASCII"),
        ("A --host https://a.test/x", SECRET, "expected HOST or HOST:PORT"),
        ("../A --host a.test", SECRET, "letters, digits and _"),
        ("path --host a.test", SECRET, "a variable of the sandbox"),
        ("A --host a.test --type ssh", SECRET, "expected an OpenSSH private key"),
        (
            "A --host a.test --type oauth2 --client-id x --auth-url https://a.test --token-url http://a.test",
            "",
            "an https URL",
        ),
    ] {
        let arguments: Vec<_> = ["secret", "set"].into_iter().chain(arguments.split(' ')).collect();
        assert_has(&steward.run_with_input(&arguments, value).err, expected);
    }
    assert_eq!(steward.run(&["secret", "list", "--json"]).out, "[]\n");
}

/// Checks PKCE and the client, and voids each refresh token as it gives the next. Only the first
/// access token expires at once.
fn provide_tokens(provider: &Site, challenge: Arc<Mutex<String>>) {
    let issued = Mutex::new(0);
    provider.answer_with(move |hit| {
        let form: HashMap<_, _> = url::form_urlencoded::parse(&hit.bytes).into_owned().collect();
        let mut issued = issued.lock().unwrap();
        // Only the first consent is given with the secret in the form.
        let login = format!(
            "Basic {}",
            base64::prelude::BASE64_STANDARD.encode("app:s3cr3t%2FT0ken%2B0123456789")
        );
        let is_client = match form.get("client_secret") {
            Some(secret) => *issued == 0 && (&*form["client_id"], &**secret) == ("app", SECRET),
            None => hit.header("authorization") == login,
        };
        let is_good = match form["grant_type"].as_str() {
            "refresh_token" => form["refresh_token"] == format!("refresh-token-{issued}"),
            _ => {
                form["code"] == "the-code"
                    && BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&form["code_verifier"]))
                        == *challenge.lock().unwrap()
            }
        };
        if !is_good || !is_client || *issued == 4 {
            return (StatusCode::BAD_REQUEST, Json(json!({"error": "invalid_grant"})));
        }
        *issued += 1;
        let [access, refresh] = ["access", "refresh"].map(|kind| format!("{kind}-token-{issued}"));
        let lifetime = if *issued <= 2 { 0 } else { 3600 };
        (
            StatusCode::OK,
            Json(json!({"access_token": access, "refresh_token": refresh, "expires_in": lifetime})),
        )
    });
}

#[test]
fn steward_runs_oauth_consent_and_renewal_itself() {
    let (steward, provider, api) =
        (Steward::new().online().serving(), Site::named("login.test"), Site::named("api.test"));
    steward.policy("rules: [{action: http.read, decision: allow}]");
    let challenge = Arc::<Mutex<String>>::default();
    provide_tokens(&provider, challenge.clone());
    for is_pasted in [true, false] {
        let options = format!(
            "secret set CAL --host api.test --type oauth2 --client-id app --scope a --scope b --port 0 --auth-url {} --token-url {}",
            provider.url("/consent?access_type=offline"),
            provider.url("/token")
        );
        let mut command = steward.spawn(
            &options.split(' ').chain((!is_pasted).then_some("--basic-auth")).collect::<Vec<_>>(),
        );
        let mut keyboard = command.stdin.take().unwrap();
        writeln!(keyboard, "{SECRET}").unwrap();
        let mut screen = BufReader::new(command.stderr.take().unwrap()).lines().map(Result::unwrap);
        let page: url::Url =
            screen.find(|line| line.contains("/consent")).unwrap().trim().parse().unwrap();
        let asked: HashMap<_, _> = page.query_pairs().into_owned().collect();
        assert_eq!([&asked["access_type"], &asked["scope"]], ["offline", "a b"]);
        *challenge.lock().unwrap() = asked["code_challenge"].clone();
        for (code, state) in [("planted", "forged"), ("the-code", &asked["state"])] {
            let landing = format!("{}?code={code}&state={state}", asked["redirect_uri"]);
            match is_pasted {
                true => writeln!(keyboard, "{landing}").unwrap(),
                false => assert_has(
                    &stdout_of(Command::new("curl").args(["-s", "--noproxy", "*", &landing])),
                    "close this page",
                ),
            }
        }
        assert!(command.wait().unwrap().success(), "{:?}", screen.collect::<Vec<_>>());
    }

    api.answer_with(|hit| {
        let status =
            if hit.line == "GET /revoked" { StatusCode::UNAUTHORIZED } else { StatusCode::OK };
        (status, hit.header("authorization").to_owned())
    });
    let script = format!(
        "get() {{ curl -s --oauth2-bearer $CAL {}$1; }}; get & get & get; wait; get revoked; get revoked; get",
        api.url("/")
    );
    let (result, _) = steward.answering("No", bash(&script));
    let used: Vec<_> = api
        .hits()
        .iter()
        .map(|hit| hit.header("authorization").replace("Bearer access-token-", ""))
        .collect();
    assert_eq!(used, ["3", "3", "3", "3", "4"]);
    assert_has(
        &result,
        "CAL cannot be renewed; the owner may need to run `steward secret set CAL` again",
    );
    for secret in ["access-token-", "refresh-token-", SECRET] {
        assert_never_seen(&steward, secret);
    }
}

#[test]
fn ssh_logs_in_with_a_key_that_stays_in_steward() {
    let steward = Steward::new().online().serving();
    on_host(
        &steward.path(""),
        "for key in host own; do ssh-keygen -qt ed25519 -N '' -f $key; done",
    );
    let set = |name, host, key: &str| {
        steward.run_with_input(&["secret", "set", name, "--host", host, "--type", "ssh"], key).out
    };
    let imported = set("OWN", "own.test", &steward.read("own").replace('\n', "\r\n"));
    assert_has(&imported, steward.read("own.pub").split(' ').nth(1).unwrap());
    let made = set("MADE", "made.test", "");
    steward.write(
        "authorized",
        format!("{}{}", steward.read("own.pub"), made.lines().last().unwrap()),
    );
    let folder = steward.path("").display().to_string();
    let config = format!(
        "HostKey {folder}host\nAuthorizedKeysFile {folder}authorized\nStrictModes no\nForceCommand echo welcome\nUsePAM {}",
        if is_root() { "yes" } else { "no" }
    );
    steward.write("sshd_config", config);
    // Run by root, sshd wants this empty folder, which its service makes at start.
    let _ = std::fs::create_dir("/run/sshd");
    let port = serve_tcp(move |client| {
        let [input, output] =
            [client.try_clone().unwrap(), client].map(|end| Stdio::from(OwnedFd::from(end)));
        let mut server = Command::new("/usr/sbin/sshd");
        server
            .args(["-i", "-f", &format!("{folder}sshd_config")])
            .stdin(input)
            .stdout(output)
            .status()
            .unwrap();
    });

    let user = stdout_of(&mut Command::new("whoami"));
    let script = format!(
        "ssh-add -l; for host in own made other; do ssh -qp {port} {user}@$host.test || echo refused; done"
    );
    let (result, questions) = steward.answering("Yes", bash(&script));
    assert_has(&result, "The agent has no identities.\nwelcome\nwelcome\nrefused");
    assert_has(&questions[0], "It can log in with the SSH key OWN.");
}
