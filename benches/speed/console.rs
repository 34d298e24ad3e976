//! A turn through the console and the API, and the console's lists, in a new home and in an old one.

use serde_json::json;

use super::support::*;
use super::{ROUNDS, median, resident_mib, timed, with_defaults};

const TOKEN: &str = "a-token-for-the-benchmark";

pub fn console() -> bool {
    let steward = with_defaults().with("STEWARD_HTTP__TOKEN", TOKEN).serving();
    steward.model.answer_with(|_| say("ok"));
    let console = steward.console();
    let report = |what: &str, work: &dyn Fn()| {
        println!("  {what:40}{:7.1} ms", median((0..ROUNDS).map(|_| timed(work)).collect()));
    };
    for rows in [100, 1_000_000] {
        steward.execute(&format!(
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})
             INSERT INTO audit (origin, step, action, tier, target, summary, rule, decision, outcome)
             SELECT 'console', i, 'shell.run', 'reversible', '', 'Run ls ' || i, 'the default', 'allowed', 'done' FROM n;
             INSERT INTO runs (conversation, ended_at, request) SELECT 'old', at, summary FROM audit WHERE id % 10 = 0"
        ));
        println!("With {rows} audit rows, and a tenth as many runs");
        report("a turn through /v1", &|| {
            let asked =
                json!({"model": "steward", "messages": [{"role": "user", "content": "hi"}]});
            let (_, answer) =
                http_post(&steward.url("/v1/chat/completions"), TOKEN, asked.to_string());
            assert_has(&answer, r#""content":"ok""#);
        });
        let to_the_model = |_| {
            let (count, began) = (steward.model.count(), std::time::Instant::now());
            console.post("say", json!({"text": "hi"}));
            std::thread::sleep(std::time::Duration::from_millis(50));
            steward.model.request(count).arrived - began
        };
        let time = median((0..ROUNDS).map(to_the_model).collect());
        println!("  {:40}{time:7.1} ms", "from the console to the model");
        report("opening the chat", &|| drop(console.state()));
        for path in ["runs", "audit", "audit?words=nowhere", "spending"] {
            report(path, &|| drop(console.get(path)));
        }
        println!("  resident {:.1} MiB", resident_mib(&steward));
    }
    true
}
