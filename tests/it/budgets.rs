//! Limits on spending, and the reports of it.

use serde_json::json;

use crate::support::*;

fn step() -> Turn {
    call("find_tools", json!({"query": "x"}))
}

#[test]
fn a_run_stops_at_its_limit_says_so_once_and_goes_on_after_a_yes_also_across_a_crash() {
    let mut steward = Steward::new().with("STEWARD_BUDGET__RUN_TOKENS", "250").serving();
    steward.model.answer_with(|_| step());
    steward.telegram.write("loop");
    let offer = steward.telegram.next();
    assert_has(&offer.text, "limit of 250 tokens for one request. Go on?");
    steward.crash_once_delivered();
    assert_has(&steward.telegram.exchange("/ping"), "waiting");
    assert_eq!(steward.model.count(), 3);

    steward.telegram.press(OWNER, &offer, "Yes");
    assert_has(&steward.telegram.next().text, "Go on?");
    assert_has(&steward.telegram.exchange("Go on"), "Go on?");
    assert_has(&steward.telegram.exchange("no"), "left it there");
    assert_eq!(steward.model.count(), 9);
    assert_eq!(steward.model.latest().contents("user").len(), 1);
}

#[test]
fn the_days_budget_holds_for_every_conversation_until_the_owner_raises_it() {
    let steward = Steward::new().with("STEWARD_BUDGET__DAILY_TOKENS", "1000").serving();
    steward.model.will([say("one").using(5000, 4500, 40), say("two").using(90, 0, 10)]);
    assert_eq!([steward.telegram.exchange("1"), steward.telegram.exchange("2")], ["one", "two"]);
    assert_has(&steward.telegram.exchange("3"), "today's budget of 1,000 tokens");
    assert_has(&steward.telegram.exchange("4"), "today's budget");
    assert_eq!((steward.run(&["ask", "hi"]).code, steward.model.count()), (1, 2));

    steward.model.will([say("three and four"), say("five").using(900, 0, 1)]);
    assert_eq!(steward.telegram.exchange("yes"), "three and four");
    assert_eq!(steward.model.latest().last("user").matches("UTC]\n").count(), 2);
    assert_eq!(steward.telegram.exchange("5"), "five");
    assert_has(&steward.telegram.exchange("6"), "today's budget");
}

#[test]
fn tokens_count_when_the_server_gives_no_count_or_the_request_is_stopped() {
    let steward = Steward::new().serving();
    let used =
        || steward.query("SELECT cast(input_tokens AS TEXT) FROM usage")[0].parse::<u32>().unwrap();
    steward.model.will([
        say("one").unmetered(),
        Turn::Paused(vec![json!({"content": "a"})], say("b").into()),
    ]);
    steward.telegram.exchange("hi");
    let first = used();
    assert!((1000..2500).contains(&first), "{first}");
    steward.telegram.write("hi");
    wait_for("the stream", || steward.telegram.calls_of("sendmessagedraft").pop());
    steward.telegram.exchange("/stop");
    assert!(used() >= 2 * first);
}

#[test]
fn usage_shows_tokens_the_cached_share_and_the_cost_on_every_api() {
    for api in APIS {
        let steward = Steward::new()
            .speaking(api)
            .with("STEWARD_MODEL__PRICE", "{input: 2, cached: 0.2, output: 10}");
        steward.model.will([
            step().using(100_000, 0, 1000),
            say("ok").using(100_000, 50_000, 1000),
            say("ok"),
        ]);
        steward.run(&["ask", "the big job"]);
        assert_has(
            &steward.run(&["ask", "/usage"]).out,
            "\"the big job\": 200,000 in (25% cached), 2,000 out, $0.33",
        );

        let steward = steward.with("STEWARD_MODEL__PRICE", "");
        steward.run(&["ask", "small"]);
        let usage = steward.run(&["ask", "/usage"]).out;
        assert_has(&usage, "157,100 of 2,000,000");
        assert_has(
            &usage,
            ": 200,090 in (24% cached), 2,010 out, $0.33 and 100 tokens of unknown price",
        );
        assert_has(&usage, "\"small\": 90 in (0% cached), 10 out, price unknown");
    }
}

#[test]
fn metrics_need_the_token() {
    let open = Steward::new().serving();
    assert_eq!(http_get_text(&open.url("/metrics"), "").0, 401);

    let token = "a-token-of-some-length";
    let steward = Steward::new().with("STEWARD_HTTP__TOKEN", token).serving();
    steward.model.will([say("ok").using(100, 40, 7)]);
    steward.telegram.exchange("hi");
    assert_eq!(http_get_text(&steward.url("/metrics"), "a-token-of-some-lengtH").0, 401);
    let (status, metrics) = http_get_text(&steward.url("/metrics"), token);
    assert_eq!(status, 200);
    for line in [
        "# TYPE steward_tokens_total counter\nsteward_tokens_total{kind=\"input\"} 60",
        "steward_tokens_total{kind=\"cached\"} 40",
        "steward_budget_used_tokens 71",
        "steward_healthy{part=\"store\"} 1",
    ] {
        assert_has(&metrics, &format!("\n{line}\n"));
    }
}

#[test]
fn an_overloaded_server_costs_nothing() {
    let steward = Steward::new().speaking("anthropic");
    let overloaded =
        json!({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}});
    steward
        .model
        .will([Turn::Status(200, format!("event: error\ndata: {overloaded}\n\n")), say("ok")]);
    assert_eq!(steward.run(&["ask", "hi"]).out, "ok\n");
    assert_has(&steward.run(&["ask", "/usage"]).out, "budget: 100 of");
}
