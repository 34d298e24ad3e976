//! Finding a tool, and calling a plugin's, a server's and a specialist.

use serde_json::{Value, json};

use super::support::mcp::{SHELL_SERVER, rows, serve_catalog};
use super::support::model::calls;
use super::support::*;
use super::{ROUNDS, median, resident_mib, with_defaults};

pub fn extensions() -> bool {
    let steward = with_defaults().with("STEWARD_BUDGET__DAILY_TOKENS", "1000000000");
    for row in rows(include_str!("../../tests/it/catalog/skills.tsv")) {
        steward.write(
            &format!("home/skills/{}/SKILL.md", row[0]),
            format!("---\ndescription: {}\n---\nDo it.", row[1]),
        );
    }
    steward.write("home/skills/echo/SKILL.md", "---\ndescription: Echoes.\n---\nUse its tool.");
    steward.write(
        "home/skills/echo/plugin.yaml",
        "tools: {hi: {description: Says hi., command: echo hi}}",
    );
    steward.write("home/agents/helper.md", "---\ndescription: Helps.\n---\nYou help.");
    steward.policy("rules: [{action: mcp.*, decision: allow}]");
    let shell = format!("command: python3, args: [-c, {}]", json!(SHELL_SERVER));
    let servers = format!(
        "{}  sh: {{{shell}}}\n  rw: {{{shell}, folders: ['notes:rw']}}\n",
        serve_catalog(&steward.site)
    );
    let steward = steward.configured(&servers).serving();
    steward.run(&["skills", "approve", "echo", "--yes"]);

    let measure =
        |what, wanted, expected, inner: &[Turn]| measure(&steward, what, wanted, expected, inner);
    println!("With 200 skills and 200 MCP tools");
    measure(
        "An MCP tool over stdio",
        using("mcp.sh.run", json!({"command": "echo hi"})),
        "hi",
        &[],
    );
    measure(
        "The same with a writable folder",
        using("mcp.rw.run", json!({"command": "echo hi"})),
        "hi",
        &[],
    );
    measure("An MCP tool over HTTP", using("mcp.time.convert_time", json!({"a": "hi"})), "hi", &[]);
    measure(
        "find_tools",
        ("find_tools", json!({"query": "move my meeting to next week"})),
        "update-event",
        &[],
    );
    measure("A plugin's tool", using("plugin.echo.hi", json!({})), "hi", &[]);
    measure(
        "A specialist's answer",
        using("delegate", json!({"jobs": [{"to": "helper", "task": "Greet"}]})),
        "hi",
        &[say("hi")],
    );
    println!("  Resident: {:.1} MiB", resident_mib(&steward));
    true
}

/// From the model's call to its result, as for the sandbox.
pub fn measure(
    steward: &Steward,
    what: &str,
    wanted: (&str, Value),
    expected: &str,
    inner: &[Turn],
) {
    let once = |_| {
        std::thread::sleep(std::time::Duration::from_millis(300));
        steward.telegram.exchange("/reset");
        let first = steward.model.count();
        steward
            .model
            .will([&[calls(std::slice::from_ref(&wanted))], inner, &[say("done")]].concat());
        assert_eq!(steward.telegram.exchange("go"), "done");
        assert_has(&steward.model.latest().last("tool"), expected);
        steward.model.latest().arrived - steward.model.request(first).answered
    };
    let times: Vec<_> = (0..=ROUNDS).map(once).collect();
    println!(
        "  {what:56} {:7.1} ms; the first {:7.1} ms",
        median(times[1..].into()),
        median(times[..1].into())
    );
}
