//! The console in real Chromium.

use serde_json::json;

use crate::support::console::Visitor;
use crate::support::model::{KEY, calls};
use crate::support::telegram::TOKEN;
use crate::support::*;

#[test]
fn an_empty_home_goes_through_set_up_chat_a_confirmation_and_undo() {
    let mut steward = Steward::new();
    steward.env.retain(|name, _| {
        !name.starts_with("OPENAI_") && !name.ends_with("_TOKEN") && !name.ends_with("OWNERS")
    });
    let ollama = Site::start("127.0.0.1");
    ollama.page(
        "/api/tags",
        "application/json",
        r#"{"models": [{"name": "qwen3:8b"}, {"name": "nomic-embed-text"}]}"#,
    );
    let steward = steward
        .with("STEWARD_HTTP__LISTEN", &free_address())
        .with("OLLAMA_HOST", &ollama.address)
        .serving();
    let link = steward
        .log()
        .split_whitespace()
        .find(|word| word.contains("#login="))
        .unwrap()
        .replace("localhost", "127.0.0.1");
    let mut owner = Visitor::at(&link);

    owner.sees("= \"qwen3:8b\" of qwen3:8b]");
    steward.model.will([say("I have no tools"), call("report_number", json!({"number": 42}))]);
    owner.types("password \"API key", KEY, false);
    owner.types("textbox \"Model", "gpt-5.4", false);
    owner.types("textbox \"Server", &steward.model.url, true);
    owner.sees("did not call a tool");
    owner.clicks("button \"Test and save");
    owner.types("combobox \"Time zone", "Pacific/Auckland", false);
    owner.types("password \"Telegram bot token", "12:wrong", true);
    owner.sees("does not accept the bot token");
    owner.types("password \"Telegram bot token", TOKEN, true);
    let pairing = owner.sees("(image: QR code of the link)");
    steward
        .telegram
        .exchange(&format!("/start {}", &pairing.split_once("?start=").unwrap().1[..32]));
    owner.sees("Paired: @steward_test_bot");
    owner.clicks("button \"Open the chat");

    let (order, pixel) = (steward.site.url("/order"), steward.site.url("/pixel"));
    let answer = format!("**Ordered.** <img src={pixel}> ![x]({pixel}) [y](javascript:alert(1))");
    steward.model.will([
        calls(&[
            bash("echo tea >/folders/notes/todo.md"),
            ("web_fetch", json!({"url": order, "method": "POST", "body": "tea"})),
        ]),
        say(&answer),
    ]);
    owner.types("textbox \"Message", "order tea", true);
    owner.sees(&format!("POST {order}"));
    assert_eq!((steward.read("notes/todo.md"), steward.site.lines()), ("tea\n".into(), vec![]));
    owner.clicks("button \"Yes");
    assert_has(&owner.sees("button \"Undo"), &format!("Ordered. <img src={pixel}> ["));
    assert_has(&steward.model.latest().contents("user")[0], "Pacific/Auckland]\norder tea");

    owner.clicks("link \"Runs");
    owner.clicks("link \"order tea");
    assert_has(&owner.sees("-buy milk\n+tea"), "echo tea >/folders/notes/todo.md");
    owner.clicks("button \"Undo this run");
    owner.sees("Undid \"order tea\"");
    assert_eq!(
        (steward.read("notes/todo.md"), steward.site.lines()),
        ("buy milk\n".into(), vec!["POST /order".into()])
    );

    for (menu, part) in [
        ("Tasks", "# Tasks"),
        ("Skills", "None is installed"),
        ("Audit log", "approved, done"),
        ("Spending", "order tea"),
        ("Health", "docker"),
        ("Policy", "Private hosts"),
        ("Secrets", "Add or replace"),
        ("Settings", "gpt-5.4 at"),
    ] {
        owner.clicks(&format!("link \"{menu}"));
        owner.sees(part);
    }
    owner.clicks("link \"Memory");
    owner.clicks("link \"USER.md");
    owner.types("textbox \"USER.md", "- Likes tea", false);
    owner.clicks("button \"Save");
    owner.sees("Edit USER.md in the console");
    assert_eq!(steward.read("home/USER.md"), "- Likes tea");

    owner.clicks("link \"Settings");
    owner.clicks("button \"Log out\"");
    owner.sees("Log in to Steward");
    owner.open(&link);
    owner.sees("has been used or has expired");
    assert!(!steward.read("home/config.yaml").contains("Auckland"));
}
