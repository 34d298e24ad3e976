//! `POST /hooks/NAME`.

use serde_json::{Value, json};

use crate::gate::post;
use crate::support::model::calls;
use crate::support::*;

/// Returns its token.
fn make(steward: &Steward, hook: Value) -> String {
    steward.model.will([call("schedule", hook), say("done")]);
    steward.telegram.write("make a hook");
    steward.telegram.press(OWNER, &steward.telegram.next(), "Yes");
    let told = steward.telegram.next();
    assert_eq!(steward.telegram.next().text, "done");
    steward.model.will([say("fine")]);
    steward.telegram.reply_to(&told, "thanks");
    steward.telegram.next();
    let token = told.text.lines().nth(2).unwrap().to_owned();
    assert!(
        !steward.model.latest().body.to_string().contains(&token)
            && !steward.log().contains(&token)
    );
    token
}

#[test]
fn a_hooks_body_is_outside_text_and_is_kept_through_a_crash() {
    let mut steward = Steward::new().serving();
    let token =
        make(&steward, json!({"name": "alerts", "hook": "outside", "prompt": "Explain the alert"}));
    let page = steward.site.url("/page");
    steward.model.will([
        say("lost").held(),
        call("web_fetch", json!({"url": page})),
        say("First"),
        say("Second"),
    ]);
    assert_eq!(http_post(&steward.url("/hooks/alerts"), &token, format!("see {page}")).0, 202);
    assert_eq!(http_post(&steward.url(&format!("/hooks/ALERTS?token={token}")), "", "two").0, 202);
    assert_has(&steward.model.request(3).last("user"), "source=\"the hook's body\">\nsee http");
    steward.crash_once_delivered();
    let said = [(); 3].map(|()| steward.telegram.next().text);
    said.iter()
        .zip(["First", "Extend the grant", "Second"])
        .for_each(|(said, expected)| assert_has(said, expected));
    assert!(steward.site.lines().is_empty());
}

#[test]
fn a_script_gets_the_body_as_its_input_and_never_as_code() {
    let steward = Steward::new().serving();
    let token = make(&steward, json!({"name": "echo", "hook": "outside", "script": "cat"}));
    http_post(&steward.url("/hooks/echo"), &token, "'; $(id) é\n<b>");
    assert_eq!(steward.telegram.next().text, "'; $(id) é\n<b>\n\nFrom \"echo\".");
}

#[test]
fn a_request_that_is_wrong_too_large_or_too_fast_is_refused_clearly() {
    let steward = Steward::new().with("STEWARD_HTTP__TOKEN", "the-consoles-own-token").serving();
    let token = make(&steward, json!({"name": "bell", "hook": "outside", "message": "Ding"}));
    let others = make(&steward, json!({"name": "other", "hook": "outside", "message": "x"}));
    let url = steward.url("/hooks/bell");
    for (url, token) in [
        (&url, ""),
        (&url, &others),
        (&url, "the-consoles-own-token"),
        (&steward.url("/hooks/heartbeat"), ""),
    ] {
        assert_eq!(http_post(url, token, "").0, 401);
    }
    assert_eq!(http_get_text(&url, &token).0, 405);
    assert_eq!(
        http_post(&url, &token, "x".repeat(256 * 1024 + 1)),
        (413, "The body is over the limit of 256 KiB.\n".into())
    );
    assert_eq!(http_post(&url, &token, vec![0xc3, 0x28]).0, 415);
    assert_eq!(http_post(&url, &token, "front door").0, 202);
    assert_eq!(steward.telegram.next().text, "Ding\n\nfront door\n\nFrom \"bell\".");

    steward.telegram.exchange("/tasks pause bell");
    let refused: Vec<_> = (0..58).map(|_| http_post(&url, &token, "")).collect();
    assert!(refused[..57].iter().all(|(status, _)| *status == 409));
    assert!(refused[57].0 == 429 && refused[57].1.contains("60 requests a minute"));
    steward.telegram.exchange("/tasks delete other");
    assert_eq!(http_post(&steward.url("/hooks/other"), &others, "").0, 401);
}

#[test]
fn the_owners_hook_takes_instructions_and_returns_the_answer_or_asks_in_the_chat() {
    let steward = Steward::new().serving();
    let (token, url) =
        (make(&steward, json!({"name": "phone", "hook": "owner"})), steward.url("/hooks/phone"));
    let page = steward.site.page("/page", "text/plain", "sunny");
    let reminder = ("schedule", json!({"name": "milk", "at": "in 1h", "message": "Milk"}));
    steward
        .model
        .will([calls(&[reminder, ("web_fetch", json!({"url": page}))]), say("It is sunny")]);
    assert_eq!(http_post(&url, &token, format!("read {page}")), (200, "It is sunny\n".into()));
    assert_eq!(steward.task("phone")["runs"][0]["delivery"], "returned");
    steward.make_due("milk");
    assert_eq!(steward.telegram.next().text, "Milk");

    steward.model.will([calls(&[post(&steward, "/pay", "1")]), say("Meanwhile"), say("Paid")]);
    let (status, text) = http_post(&url, &token, "pay");
    assert!(status == 202 && text.contains("needs your yes"), "{text}");
    assert_eq!(http_post(&url, &token, "and?").1, "Meanwhile\n");
    steward.telegram.press(OWNER, &steward.telegram.next(), "Yes");
    assert_has(&steward.telegram.next().text, "Paid");
    assert_eq!(steward.site.lines(), ["GET /page", "POST /pay"]);
    assert_eq!(http_post(&url, &token, " ").0, 400);
}

#[test]
fn a_third_partys_token_never_becomes_the_owners() {
    let steward = Steward::new().serving();
    make(&steward, json!({"name": "bell", "hook": "outside", "message": "Ding"}));
    assert_has(
        &steward.schedule(json!({"action": "change", "name": "bell", "hook": "owner"})).0,
        "Create another",
    );
}
