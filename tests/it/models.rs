//! The three APIs, retries, fallbacks and `/model`.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use serde_json::json;

use crate::support::model::{KEY, calls, thinking};
use crate::support::*;

fn read_todo() -> Turn {
    call("read_file", json!({"path": "/folders/notes/todo.md"}))
}

#[test]
fn each_api_completes_calls_with_reasoning_across_a_restart_and_a_new_segment() {
    for api in APIS {
        let mut steward = Steward::new().speaking(api).serving();
        let broken = calls(&[("rm -rf", json!("{")), ("find_tools", json!({"query": "x"}))]);
        steward.model.will([
            thinking(read_todo()),
            thinking(broken),
            thinking(say("Milk.")),
            say("two"),
            say("three"),
        ]);
        assert_eq!(steward.telegram.exchange("what is on my list?"), "Milk.");
        assert_has(&steward.model.request(1).last("tool"), "buy milk");
        steward.crash_once_delivered();
        assert_eq!(steward.telegram.exchange("more"), "two");
        let kept = ["reasoning_content", "encrypted_content", "signature"]
            [APIS.iter().position(|one| *one == api).unwrap()];
        assert_eq!(steward.model.latest().raw.matches(&format!("\"{kept}\":")).count(), 3, "{api}");

        for number in 1..4 {
            let [before, after] =
                [number - 1, number].map(|number| steward.model.request(number).raw);
            assert!(
                after.starts_with(before.strip_suffix("]}").unwrap()),
                "{api}:\n{before}\n{after}"
            );
        }
        steward.write("home/USER.md", "Lives in Leeds.");
        assert_eq!(steward.telegram.exchange("again"), "three");
    }
}

#[test]
fn anthropics_key_chooses_its_api_and_turns_caching_on() {
    let steward = Steward::new();
    let root = steward.model.url.strip_suffix("/v1").unwrap().to_owned();
    let steward = (steward.with("OPENAI_API_KEY", "").with("OPENAI_BASE_URL", ""))
        .with("ANTHROPIC_API_KEY", KEY)
        .with("ANTHROPIC_BASE_URL", &root);
    steward.model.will([say("Hello.")]);
    assert_eq!(steward.run(&["ask", "hi"]).out, "Hello.\n");
    let request = steward.model.latest();
    assert_eq!((&request.path[..], &request.authorization), ("/v1/messages", &None));
    assert_has(request.body["model"].as_str().unwrap(), "claude");
    assert!(
        request.body["cache_control"].is_object()
            && request.body["system"][0]["cache_control"].is_object()
    );
    assert!(request.bytes < 9000);
}

#[test]
fn a_conversation_goes_on_from_any_api_in_any_other() {
    let steward = Steward::new().serving();
    let odd_id = json!({"id": "functions.x:0", "function": {"name": "find_tools", "arguments": "{\"query\": \"x\"}"}});
    steward.model.will([Turn::Deltas(vec![json!({"tool_calls": [odd_id]})]), say("ok")]);
    steward.telegram.exchange("start");
    for api in ["anthropic", "responses", "chat", "responses", "anthropic", "chat"] {
        assert_has(&steward.telegram.exchange(&format!("/model {api}")), &format!("({api} API"));
        steward.model.will([thinking(read_todo()), thinking(say(api))]);
        assert_eq!(steward.telegram.exchange("go"), api);
    }
    assert_eq!(steward.model.latest().contents("tool").len(), 7);
}

#[test]
fn a_cut_or_stalled_stream_is_an_error_and_nothing_of_it_is_kept() {
    for api in APIS {
        let steward = Steward::new().speaking(api).with("STEWARD_MODEL__TIMEOUT", "1s");
        let half = vec![json!({"content": "half a"})];
        steward.model.will([
            Turn::Cut(half.clone()),
            Turn::Paused(half.clone(), say("late").into()),
            say("whole"),
        ]);
        assert_eq!(steward.run(&["ask", "-c", "a", "hi"]).out, "whole\n", "{api}");
        steward.model.will(vec![Turn::Cut(half); 3]);
        let ran = steward.run(&["ask", "-c", "a", "hi"]);
        assert!(ran.code == 1 && ran.err.contains("broke off"), "{api}: {ran:?}");
        assert!(!steward.query("SELECT body FROM messages").concat().contains("half"));
    }
}

#[test]
fn a_retry_waits_as_long_as_it_is_told() {
    let steward = Steward::new();
    steward.model.will([Turn::retry_after(429, "2"), Turn::Status(500, "oops".into()), say("ok")]);
    assert_eq!(steward.run(&["ask", "hi"]).out, "ok\n");
    for number in 0..2 {
        let [before, after] =
            [number, number + 1].map(|number| steward.model.request(number).arrived);
        assert!(after - before >= Duration::from_secs(2));
    }
}

#[test]
fn fallbacks_are_tried_in_order_each_with_its_own_key_and_the_owner_is_told_once() {
    let other = Model::start("127.0.0.1");
    let fallbacks = format!(
        "model:\n  name: first\n  fallbacks: [second, {{name: third, api: anthropic, base_url: '{}', api_key: other-key}}]",
        other.url
    );
    let steward = Steward::new().configured(&fallbacks).serving();
    steward.model.will([Turn::retry_after(429, "600"), Turn::Status(404, "no such model".into())]);
    other.will([read_todo(), say("one"), say("two")]);
    let notice = steward.telegram.exchange("hi");
    assert!(notice.starts_with("third stands in for first.") && notice.contains("429"), "{notice}");
    assert_eq!([steward.telegram.next().text, steward.telegram.exchange("more")], ["one", "two"]);
    assert_eq!(
        [0, 1].map(|number| steward.model.request(number).body["model"].take()),
        ["first", "second"]
    );
    assert_eq!((steward.model.count(), steward.health().0), (2, 200));
    assert_eq!(other.latest().headers["x-api-key"], "other-key");
    assert!(!format!("{:?}", other.latest().headers).contains(KEY));
}

#[test]
fn a_redirect_to_another_server_is_not_followed() {
    let (steward, other) = (Steward::new(), Site::start("127.0.0.1"));
    steward.site.redirect("/v1/messages", 307, &other.url("/v1/messages"));
    let url = steward.site.url("");
    let steward = steward.with("STEWARD_MODEL__API", "anthropic").with("ANTHROPIC_BASE_URL", &url);
    assert_has(&steward.run(&["ask", "hi"]).err, "307");
    assert!(other.hits().is_empty());
}

#[test]
fn a_key_sent_with_model_is_stored_and_erased_and_config_yaml_stays_as_written() {
    let (other, new_key) = (Model::start("127.0.0.1"), "sk-new-0123456789abcdefghijklmn");
    let settings = "# mine\nmodel:\n  name: first # the usual\n  api_key: ${TOKEN}\n";
    let mut steward = Steward::new().configured(settings).with("TOKEN", KEY).serving();
    let written = steward.read("home/config.yaml");
    assert_has(&steward.telegram.exchange("/model"), "Model: first at http://127.0.0.1");
    for (text, expected) in [
        (format!("/modle {new_key}"), "Try /model"),
        (format!("@bot /model a b {new_key}"), "Not switched"),
        (format!("/model second {} {new_key}", other.url), "The key is stored"),
    ] {
        let id = steward.telegram.write_as(OWNER, json!({"text": text}));
        assert_has(&steward.telegram.next().text, expected);
        assert_eq!(steward.telegram.calls_of("deletemessage").pop().unwrap().0["message_id"], id);
    }
    assert!(!steward.log().contains(new_key));
    steward.crash_once_delivered();
    other.will([say("from the second")]);
    assert_eq!(steward.telegram.exchange("hi"), "from the second");
    assert_eq!(other.latest().authorization, Some(format!("Bearer {new_key}")));

    assert_has(&steward.telegram.exchange("/model default"), "Model: first");
    steward.model.will([say("from the first")]);
    assert_eq!(steward.telegram.exchange("hi"), "from the first");
    assert_eq!(steward.model.latest().authorization, Some(format!("Bearer {KEY}")));
    assert_eq!(steward.read("home/config.yaml"), written);
    for file in std::fs::read_dir(steward.path("home/state")).unwrap().flatten() {
        let holds_it = String::from_utf8_lossy(&std::fs::read(file.path()).unwrap_or_default())
            .contains(new_key);
        assert_eq!(holds_it, file.file_name() == "model.json");
        assert!(!holds_it || file.metadata().unwrap().permissions().mode() & 0o077 == 0);
    }
    assert!(!format!("{:?}", steward.telegram.world().calls).contains(new_key));
}

#[test]
fn a_model_named_in_the_settings_later_beats_the_one_chosen_in_chat() {
    let steward = Steward::new();
    assert_has(&steward.run(&["ask", "/model chosen"]).out, "Model: chosen");
    assert_has(&steward.run(&["config", "show"]).out, "name: chosen");
    let steward = steward.with("STEWARD_MODEL__NAME", "newer");
    assert_has(&steward.run(&["ask", "/model"]).out, "Model: newer");
}

#[test]
fn a_call_written_as_text_or_a_prompt_cut_short_is_explained() {
    let steward = Steward::new().serving();
    steward
        .model
        .will([say("<tool_call>\n{\"name\": \"run_shell\", \"arguments\": {}}\n</tool_call>")]);
    assert_has(&steward.telegram.exchange("list my files"), "--jinja");

    steward.model.will([say("one").using(4000, 0, 5), say("two").using(2000, 0, 5)]);
    assert_has(
        &steward.telegram.exchange(&"many small words ".repeat(3000)),
        "OLLAMA_CONTEXT_LENGTH",
    );
    assert_eq!([steward.telegram.next().text, steward.telegram.exchange("and?")], ["one", "two"]);
    let request = steward.model.latest();
    assert!(request.tokens() < 4096 && !request.raw.contains("<tool_call>"));
}

#[test]
fn reasoning_that_the_server_no_longer_takes_is_left_out() {
    let steward = Steward::new().speaking("anthropic");
    let refusal = json!({"error": {"message": "Invalid `signature` in `thinking` block"}});
    steward.model.will([thinking(read_todo()), Turn::Status(400, refusal.to_string()), say("ok")]);
    assert_eq!(steward.run(&["ask", "hi"]).out, "ok\n");
    assert_eq!(
        [1, 2].map(|number| steward.model.request(number).raw.contains("signature")),
        [true, false]
    );
}

#[test]
fn a_run_that_ends_with_three_calls_open_leaves_a_history_that_every_api_takes() {
    for api in APIS {
        let steward = Steward::new().speaking(api).serving();
        let post = crate::gate::post(&steward, "/", "x");
        steward.model.will([thinking(calls(&[post.clone(), post.clone(), post])), say("fine")]);
        steward.telegram.exchange("post");
        assert_eq!(steward.telegram.exchange("/stop"), "Stopped.");
        assert_eq!(steward.telegram.exchange("and now?"), "fine");
        assert_eq!(steward.model.latest().contents("tool"), ["Not run: interrupted."; 3]);
    }
}

#[test]
fn a_small_fallback_is_passed_over_for_one_that_takes_the_whole_conversation() {
    let steward =
        Steward::new().configured("model: {fallbacks: [{name: small, window: 4096}, large]}");
    steward.model.will([Turn::retry_after(503, "600"), say("ok")]);
    assert_has(&steward.run(&["ask", &"words ".repeat(4000)]).out, "large stands in");
    assert_eq!(steward.model.count(), 2);
}

#[test]
fn a_count_that_stalls_while_the_conversation_grows_shows_that_the_server_cuts_it() {
    let steward = Steward::new().serving();
    steward.model.will([4000, 3990, 3900].map(|read| say("ok").using(read, 0, 5)));
    let long = |bytes| "x".repeat(bytes);
    assert_eq!(
        [steward.telegram.exchange(&long(10_000)), steward.telegram.exchange("second")],
        ["ok"; 2]
    );
    assert_has(&steward.telegram.exchange(&long(5000)), "read only 3900 tokens");
}

#[test]
fn a_message_too_long_for_the_fallback_waits_for_the_first_model() {
    let small = Model::start("127.0.0.1");
    small.set_window(4096);
    let steward = Steward::new()
        .configured(&format!("model: {{fallbacks: [{{base_url: '{}'}}]}}", small.url))
        .serving();
    steward.model.go_offline();
    assert_has(&steward.telegram.exchange(&"words ".repeat(8000)), "I keep trying");
    steward.model.will([say("ok")]);
    steward.model.go_online();
    assert_eq!(steward.telegram.next().text, "ok");
}

#[test]
fn the_local_server_is_used_while_it_is_there_and_no_other_is_set_up() {
    let steward = Steward::new().online().with("OPENAI_API_KEY", "").with("OPENAI_BASE_URL", "");
    let steward = steward.with("STEWARD_LOCAL_MODEL_URL", "http://llama.invalid./v1");
    assert_has(&steward.run(&["ask", "hi"]).err, "No model is set up");
    let url = steward.model.url.clone();
    let steward =
        steward.with("STEWARD_LOCAL_MODEL_URL", &url).with("STEWARD_LOCAL_CONTEXT", "16384");
    steward.model.will([say("local")]);
    assert_eq!(steward.run(&["ask", "hi"]).out, "local\n");
    assert_has(&steward.run(&["ask", "/model"]).out, "16,384 tokens");
}
