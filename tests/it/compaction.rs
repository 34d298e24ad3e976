//! Conversations that outgrow the model's window.

use serde_json::json;

use crate::support::model::{Request, calls, thinking};
use crate::support::*;

fn requests(steward: &Steward) -> Vec<Request> {
    (0..steward.model.count()).map(|number| steward.model.request(number)).collect()
}

#[test]
fn a_long_task_stays_in_the_window_with_its_request_word_for_word_and_nothing_redone() {
    for api in APIS {
        let steward = Steward::new().speaking(api).with("STEWARD_MODEL__WINDOW", "8000");
        steward.model.set_window(8000);
        steward.write("notes/long.md", "a line of a long file\n".repeat(100));
        let step = |number| {
            let write = json!({"path": format!("part-{number}"), "content": "x"});
            thinking(calls(&[
                ("read_file", json!({"path": "/folders/notes/long.md"})),
                ("write_file", write),
            ]))
        };
        steward.model.will((0..30).map(step).chain([say("done")]));
        let request = "Write thirty parts,  exactly \"so\".";
        assert_eq!(steward.run(&["ask", request]).out, "done\n");

        let (summaries, steps): (Vec<_>, Vec<_>) =
            requests(&steward).into_iter().partition(Request::is_summary);
        assert!(
            (3..steps.len() / 2).contains(&summaries.len()) && steps.len() == 31,
            "{api}: {}",
            summaries.len()
        );
        assert_has(&summaries[1].last("user"), "SUMMARY 1");
        for (number, step) in steps.iter().enumerate() {
            assert_has(&step.contents("user").concat(), request);
            let mut latest = number.saturating_sub(4)..number;
            assert!(
                latest.all(|done| step.raw.contains(&format!("part-{done}"))),
                "{api} at {number}"
            );
        }
        assert_has(&steps[30].contents("user").concat(), "source=\"summary\">\nSUMMARY");
        assert_eq!(steward.query("SELECT body FROM messages").len(), 92);
    }
}

#[test]
fn a_window_that_is_smaller_than_it_was_said_to_be_is_found_out() {
    for api in APIS {
        let steward = Steward::new().speaking(api).serving();
        steward.model.answer_with(|_| say("ok"));
        for turn in 0..24 {
            if turn == 12 {
                steward.model.set_window(5000);
            }
            assert_eq!(
                steward.telegram.exchange(&format!("{turn} {}", "words ".repeat(500))),
                "ok",
                "{api}"
            );
        }
        assert_has(&steward.model.latest().last("user"), "23 words");
    }
}

#[test]
fn a_failed_summary_drops_no_history() {
    let steward = Steward::new().with("STEWARD_MODEL__WINDOW", "5000").serving();
    let failure = Turn::Status(400, json!({"error": {"message": "no summary today"}}).to_string());
    steward.model.answer_with(|_| say("ok"));
    steward.model.will_summarize(vec![failure; 2]);
    let long = |start| format!("{start} {}", "words ".repeat(600));
    assert_eq!(steward.telegram.exchange(&long("first")), "ok");
    assert_has(&steward.telegram.exchange(&long("second")), "could not summarise");
    assert_eq!([steward.telegram.next().text, steward.telegram.exchange("more")], ["ok"; 2]);
    assert_eq!(requests(&steward).iter().filter(|request| request.is_summary()).count(), 1);
    assert_has(&steward.model.latest().raw, "first words");

    steward.model.set_window(3500);
    assert_has(&steward.telegram.exchange(&long("third")), "Nothing is lost");
    assert_eq!(steward.telegram.exchange("again"), "ok");
    let summaries = requests(&steward).into_iter().filter(Request::is_summary).skip(2);
    assert_has(&summaries.map(|request| request.raw).collect::<String>(), "first words");
}

#[test]
fn a_message_too_long_for_the_model_is_refused_and_the_next_one_works() {
    let steward = Steward::new().serving();
    steward.model.set_window(6000);
    steward.model.answer_with(|_| say("ok"));
    assert_has(&steward.telegram.exchange(&"words ".repeat(20_000)), "does not fit");
    assert_eq!(steward.telegram.exchange("something short"), "ok");
}

#[test]
fn a_new_segment_has_what_was_remembered_in_the_old_one_and_reset_drops_its_summary() {
    let mut steward = Steward::new().serving();
    steward.model.will([call("remember", json!({"fact": "The cat is Miso."}))]);
    steward.model.answer_with(|_| say("ok"));
    for turn in 0..205 {
        assert_eq!(steward.telegram.exchange(&format!("turn {turn}")), "ok");
    }
    steward.crash_once_delivered();
    steward.telegram.exchange("after a restart");
    let all = requests(&steward);
    let breaks = all
        .windows(2)
        .filter(|pair| !pair[1].raw.starts_with(pair[0].raw.strip_suffix("]}").unwrap()));
    assert_eq!(breaks.map(|pair| pair[1].is_summary()).collect::<Vec<_>>(), [true, false]);
    let latest = steward.model.latest();
    assert_has(&latest.last("system"), "The cat is Miso.");
    assert_has(&latest.contents("user")[0], "again.]\nSUMMARY 1");

    for text in ["/reset", "hi"] {
        steward.telegram.exchange(text);
    }
    assert!(!steward.model.latest().raw.contains("SUMMARY"));
}

#[test]
fn the_open_request_outlasts_a_summary_of_the_summary() {
    let steward = Steward::new().with("STEWARD_MODEL__WINDOW", "60000");
    let filling = call("find_tools", json!({"query": "x".repeat(140_000)}));
    let too_long = json!({"error": {"message": "maximum context length is 5000 tokens"}});
    steward.model.will([filling, Turn::Status(400, too_long.to_string()), say("done")]);
    steward.model.will_summarize([say(&"long notes ".repeat(700))]);
    assert_eq!(steward.run(&["ask", "the very request"]).out, "done\n");
    assert_has(&steward.model.latest().last("user"), "SUMMARY 1");
    assert_has(&steward.model.latest().last("user"), "the very request");
}

#[test]
fn a_reply_that_the_prompt_crowds_out_gets_room() {
    let steward = Steward::new().serving();
    let usage = json!({"prompt_tokens": 16_000, "completion_tokens": 384});
    let cut = json!({"choices": [{"delta": {"reasoning_content": "hm"}, "finish_reason": "length"}], "usage": usage});
    steward.model.will([say("one"), Turn::Status(200, format!("data: {cut}\n\n")), say("two")]);
    steward.telegram.exchange(&"words ".repeat(3000));
    assert_eq!(steward.telegram.exchange("and?"), "two");
    assert_has(&steward.model.latest().raw, "SUMMARY");
}
