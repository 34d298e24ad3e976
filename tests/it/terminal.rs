//! `steward chat` and `steward ask`.

use std::io::{Read, Write};
use std::process::Stdio;
use std::sync::{Arc, Mutex};

use nix::sys::signal::{SIGHUP, SIGINT, SIGKILL, kill};
use nix::unistd::Pid;
use serde_json::json;

use crate::gate::post;
use crate::support::model::calls;
use crate::support::*;

/// Steward on a real pseudo-terminal.
struct Terminal {
    keys: std::fs::File,
    screen: Arc<Mutex<Vec<u8>>>,
    seen: usize,
    child: std::process::Child,
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Terminal {
    fn open(steward: &Steward) -> Self {
        Self::running(steward, &["chat"])
    }

    fn running(steward: &Steward, arguments: &[&str]) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        let [stdin, stdout, stderr] = [(); 3].map(|()| Stdio::from(pty.slave.try_clone().unwrap()));
        let mut command = steward.command(arguments);
        let child = command
            .env("TERM", "xterm")
            .env_remove("RUST_LOG")
            .stdin(stdin)
            .stdout(stdout)
            .stderr(stderr)
            .spawn()
            .unwrap();
        let (keys, screen) = (std::fs::File::from(pty.master), Arc::<Mutex<Vec<u8>>>::default());
        let (mut output, shown) = (keys.try_clone().unwrap(), screen.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                shown.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self { keys, screen, seen: 0, child }
    }

    #[track_caller]
    fn after(&mut self, text: &str) -> &mut Self {
        self.seen += wait_for(text, || {
            self.screen.lock().unwrap()[self.seen..]
                .windows(text.len())
                .position(|shown| shown == text.as_bytes())
        }) + text.len();
        self
    }

    fn press(&mut self, keys: &str) -> &mut Self {
        self.keys.write_all(keys.as_bytes()).unwrap();
        self
    }

    fn leave(&mut self) {
        assert!(self.after("> ").press("\x04").child.wait().unwrap().success());
    }
}

#[test]
fn chat_edits_lines_streams_asks_and_keeps_its_history() {
    let steward = Steward::new();
    let streamed = Turn::Paused(
        vec![json!({"content": "First half"})],
        calls(&[post(&steward, "/", "x")]).into(),
    );
    steward.model.will([streamed, say("done"), say("again")]);
    let mut terminal = Terminal::open(&steward);
    terminal.after("> ").press("world\x01hello \r").after("First half").press("yes\r").after("yes");
    steward.model.release();
    terminal.after("yes or no> ").press("no\r").after("done").leave();
    assert!(steward.site.hits().is_empty());

    Terminal::open(&steward).after("> ").press("\x1b[A\r").after("again").leave();
    let asked = steward.model.latest().contents("user");
    assert!(
        asked.len() == 2 && asked.iter().all(|text| text.ends_with("\nhello world")),
        "{asked:?}"
    );
}

#[test]
fn ask_prints_only_the_answer_and_no_pipe_can_say_yes() {
    let steward = Steward::new().serving();
    let voided = Turn::Cut(vec![json!({"content": "void"})]);
    steward.model.will([calls(&[post(&steward, "/", "x")]), voided, say("a \x1b[2J b")]);
    let ran = steward.run_with_input(&["ask", "post", "it"], "yes\n");
    assert_eq!((ran.code, &ran.out[..]), (0, "a \\u{1b}[2J b\n"));
    assert_has(&ran.err, "No terminal to ask at");

    steward.model.will([calls(&[post(&steward, "/", "x")]), say("one"), say("two")]);
    assert_eq!(steward.run_with_input(&["chat"], "post it\nyes\n").out, "one\ntwo\n");
    assert!(steward.site.hits().is_empty());
}

#[test]
fn commands_share_a_core_that_one_of_them_started() {
    let steward = Steward::new();
    steward.model.will([say("one").held(), say("two").held()]);
    let first = steward.spawn(&["ask", "-c", "a", "first"]);
    steward.model.request(0);
    let second = steward.spawn(&["ask", "second"]);
    steward.model.request(1);
    steward.model.release();
    steward.model.release();
    assert_eq!(
        [first, second].map(|child| child.wait_with_output().unwrap().stdout),
        [b"one\n", b"two\n"]
    );
}

#[test]
fn an_interrupt_or_a_closed_terminal_stops_the_run() {
    let serving = || Steward::new().serving();
    for (steward, signal) in [(serving(), SIGINT), (serving(), SIGKILL), (Steward::new(), SIGHUP)] {
        steward.model.will([say("never").held()]);
        let mut child = steward.spawn(&["ask", "-c", "a", "slow"]);
        steward.model.request(0);
        kill(Pid::from_raw(child.id() as i32), signal).unwrap();
        assert!(!child.wait().unwrap().success());
        let is_idle = || steward.run(&["ask", "-c", "a", "/ping"]).out == "Pong. I am idle.\n";
        wait_for("an idle conversation", || is_idle().then_some(()));
        assert_eq!(steward.model.count(), 1);
    }
}

#[test]
fn an_answer_in_the_console_settles_the_terminals_question() {
    let steward = Steward::new().serving();
    let (console, mut terminal) = (steward.console(), Terminal::open(&steward));
    steward.model.will([calls(&[post(&steward, "/", "x")]), say("done"), say("again")]);
    terminal.after("> ").press("post it\r").after("yes or no> ");
    console.post("answer", json!({"id": console.question()["id"], "answer": "yes"}));
    terminal.after("is settled").after("done").after("yes or no> ").press("\r");
    terminal.after("\x1b[K> ").press("hi\r").after("again").leave();
    assert_eq!(steward.site.lines(), ["POST /"]);
}

#[test]
fn a_new_terminal_takes_over_a_conversation_with_its_open_question() {
    let steward = Steward::new().serving();
    steward.model.will([calls(&[post(&steward, "/", "x")]), say("done")]);
    let mut old = Terminal::open(&steward);
    old.after("> ").press("post it\r").after("yes or no> ");
    Terminal::open(&steward).after("yes or no> ").press("yes\r").after("done").leave();
    old.press("yes\r").after("opened in another terminal");
    assert!(!old.child.wait().unwrap().success());
    assert_eq!(steward.site.lines(), ["POST /"]);
}

#[test]
fn a_secret_is_typed_unseen_at_any_length_and_ctrl_c_saves_nothing() {
    let (steward, long) = (Steward::new(), "k".repeat(5000));
    for (keys, is_saved) in [("half\x03".to_owned(), false), (format!("{long}x\x7f\r"), true)] {
        let mut terminal =
            Terminal::running(&steward, &["secret", "set", "KEY", "--host", "a.test"]);
        assert_eq!(
            terminal.after("(hidden): ").press(&keys).child.wait().unwrap().success(),
            is_saved
        );
        assert_eq!(
            steward.read("home/state/secrets/KEY.json").contains(&format!("\"{long}\"")),
            is_saved
        );
        assert!(!String::from_utf8_lossy(&terminal.screen.lock().unwrap()).contains(&keys[..4]));
        let flags = nix::sys::termios::tcgetattr(&terminal.keys).unwrap().local_flags;
        assert!(flags.contains(nix::sys::termios::LocalFlags::ECHO));
    }
}

#[test]
fn with_no_telegram_tasks_report_and_ask_at_the_waiting_prompt() {
    let mut steward = Steward::new();
    steward.env.remove("TELEGRAM_BOT_TOKEN");
    steward.serve();
    let result = steward
        .result_of("schedule", json!({"name": "brief", "every": "1h", "prompt": "Brief me"}));
    assert_has(&result, "It reports in `steward chat`");
    let mut terminal = Terminal::open(&steward);
    terminal.after("> ");
    steward.model.will([call("web_fetch", json!({"url": steward.site.url("/")})), say("Rain")]);
    steward.make_due("brief");
    terminal.after("Rain").after("Press Enter").after("> ").keys.write_all(b"\r").unwrap();
    terminal.after("yes or no> ").keys.write_all(b"yes\r").unwrap();
    wait_for("the grant", || steward.task("brief")["grants"].get(0).cloned());
}
