//! Faults around Steward that pass, and a message that keeps crashing it.

use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use nix::sys::signal::Signal;
use serde_json::json;

use crate::gate::{post, raise_question};
use crate::support::model::calls;
use crate::support::*;

#[test]
fn a_message_that_crashes_steward_three_times_is_set_aside_and_a_bystander_is_not() {
    let mut steward = Steward::new().with("STEWARD_TELEGRAM__OWNERS", "1001,1002").serving();
    steward.model.will([say("ok")]);
    steward.telegram.exchange("earlier talk");
    steward.model.answer_with(|_| say("late").held());
    steward.telegram.write("poison");
    steward.telegram.write_as(1002, json!({"text": "bystander"}));
    for requests in [3, 5] {
        steward.model.request(requests - 1);
        steward.signal(Signal::SIGKILL);
        if requests == 5 {
            steward.model.answer_with(|request| {
                if request.raw.contains("poison") { say("late").held() } else { say("fine") }
            });
        }
        steward.serve();
    }
    wait_for("the third try", || {
        steward
            .model
            .latest()
            .raw
            .contains("poison")
            .then(|| steward.model.count() > 5)
            .filter(|is| *is)
    });
    steward.crash_once_delivered();
    let mut replies = [steward.telegram.next().text, steward.telegram.next().text];
    replies.sort();
    assert_has(&replies[0], "I set aside \"poison\", because I crashed three times");
    assert_eq!([&replies[1], &steward.telegram.exchange("and now?")], ["fine"; 2]);
    assert_has(&steward.model.latest().raw, "earlier talk");
    assert_has(&steward.query("SELECT body FROM messages").concat(), "poison");
}

#[test]
fn a_call_that_crashes_steward_is_set_aside_although_the_model_checks_in_between() {
    let mut steward = Steward::new().serving();
    let check = ("find_tools", json!({"query": "x"}));
    steward.policy("rules: [{action: http.post, decision: allow}]");
    let attempt = |number| calls(&[check.clone(), post(&steward, &format!("/hang?{number}"), "x")]);
    steward.model.will([0, 1, 2].map(attempt).into_iter().chain([say("fine")]));
    steward.telegram.write("poison");
    for number in 0..3 {
        wait_for("the call", || steward.site.hits().get(number).cloned());
        steward.crash_and_restart();
    }
    assert_has(&steward.telegram.next().text, "I set aside");
    assert_has(&steward.telegram.receipt().text, "(unknown) ×3");
    assert_eq!(steward.telegram.exchange("and now?"), "fine");
}

#[test]
fn clean_stops_and_crashes_during_a_wait_for_the_owner_or_the_model_set_nothing_aside() {
    let mut steward = Steward::new().serving();
    steward.model.will(vec![say("late").held(); 4]);
    steward.telegram.write("slow");
    for number in 0..3 {
        steward.model.request(number);
        steward.signal(Signal::SIGTERM);
        steward.serve();
    }
    steward.model.request(3);
    assert_eq!(steward.telegram.exchange("/stop"), "Stopped.");
    let question = raise_question(&steward, "/");
    for _ in 0..4 {
        steward.crash_once_delivered();
    }
    steward.model.go_offline();
    steward.telegram.press(OWNER, &question, "Yes");
    for _ in 0..3 {
        assert_has(&steward.telegram.next().text, "I keep trying");
        steward.crash_once_delivered();
    }
    steward.model.go_online();
    assert_eq!(steward.telegram.next().text, "done");
}

#[test]
fn a_run_outlasts_the_loss_of_the_network_and_the_owner_is_told_once() {
    let steward = Steward::new().serving();
    steward.model.will([say("lost").held(), say("answer")]);
    steward.telegram.write("hello");
    steward.model.request(0);
    steward.telegram.go_offline();
    steward.model.go_offline();
    steward.telegram.write("written meanwhile");
    wait_for("several rounds of tries", || {
        (steward.log().matches("does not answer").count() >= 4).then_some(())
    });
    assert_eq!(steward.health().0, 503);

    steward.telegram.go_online();
    assert_has(&steward.telegram.next().text, "I keep trying");
    wait_for("the second message", || steward.telegram.world().updates.is_empty().then_some(()));
    steward.model.will([say("answer")]);
    steward.model.go_online();
    assert_eq!(steward.telegram.next().text, "answer");
    wait_for("both to be read", || {
        steward.model.latest().raw.contains("written meanwhile").then_some(())
    });
    assert_eq!(steward.health().0, 200);
}

/// Stands between Steward and the engine, which is shared and cannot be restarted.
#[derive(Clone, Default)]
struct DockerLine(Arc<Mutex<(bool, Vec<UnixStream>)>>);

impl DockerLine {
    fn start(&self) -> String {
        let line = self.clone();
        let host = std::env::var("DOCKER_HOST").unwrap_or_default();
        let socket = host.strip_prefix("unix://").unwrap_or("/var/run/docker.sock").to_owned();
        let port = serve_tcp(move |client: TcpStream| {
            let (is_down, open) = &mut *line.0.lock().unwrap();
            if *is_down {
                return;
            }
            let engine = UnixStream::connect(&socket).unwrap();
            let (to_engine, to_client) = (engine.try_clone().unwrap(), client.try_clone().unwrap());
            open.push(engine.try_clone().unwrap());
            std::thread::spawn(move || {
                (std::io::copy(&mut &client, &mut &to_engine), to_engine.shutdown(Shutdown::Both))
            });
            std::thread::spawn(move || {
                (std::io::copy(&mut &engine, &mut &to_client), to_client.shutdown(Shutdown::Both))
            });
        });
        format!("tcp://127.0.0.1:{port}")
    }

    fn set_down(&self, down: bool) {
        let (is_down, open) = &mut *self.0.lock().unwrap();
        *is_down = down;
        open.drain(..).for_each(|stream| _ = stream.shutdown(Shutdown::Both));
    }
}

#[test]
fn a_call_waits_for_docker_to_come_back_and_one_that_it_cut_is_not_repeated() {
    let docker = DockerLine::default();
    let steward = Steward::new()
        .with("DOCKER_HOST", &docker.start())
        .with("STEWARD_SANDBOX__WARM", "1")
        .serving();
    steward.model.will([
        shell("echo ran >> /folders/notes/runs; sleep 600"),
        shell("echo back"),
        say("done"),
    ]);
    steward.telegram.write("go");
    wait_for("the command", || (steward.read("notes/runs") == "ran\n").then_some(()));
    steward.running(2);
    docker.set_down(true);
    assert_has(&steward.model.request(1).last("tool"), "Outcome unknown");
    assert_eq!(steward.health().1["docker"]["status"], "failing");
    steward.running(0);

    docker.set_down(false);
    assert_eq!(steward.telegram.next().text, "done");
    assert_has(&steward.model.latest().last("tool"), "\nback\n");
    assert_eq!((&steward.read("notes/runs")[..], steward.health().0), ("ran\n", 200));
    steward.running(1);
}

/// A small disk of the test's own.
struct Disk(PathBuf);

impl Disk {
    /// `None` unless the tests run as root, as they do in CI.
    fn mount(at: PathBuf) -> Option<Self> {
        if !is_root() {
            eprintln!("skipped: only root can mount a disk to fill");
            return None;
        }
        std::fs::create_dir_all(&at).unwrap();
        stdout_of(Command::new("mount").args(["-t", "tmpfs", "-o", "size=8m", "tmpfs"]).arg(&at));
        Some(Self(at))
    }

    fn fill(&self) {
        let mut filler = std::fs::File::create(self.0.join("filler")).unwrap();
        while filler.write_all(&[0; 4096]).is_ok() {}
    }

    fn free(&self) {
        std::fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
fn a_full_disk_loses_no_message_and_pays_for_no_answer_twice() {
    let mut steward = Steward::new();
    let Some(disk) = Disk::mount(steward.path("home/state")) else { return };
    steward.serve();
    steward.model.will([say("first").held(), say("second")]);
    steward.telegram.write("one");
    steward.model.request(0);
    disk.fill();
    steward.model.release();
    wait_for("the fault", || steward.log().contains("disk is full").then_some(()));
    assert_has(&steward.telegram.exchange("two"), "my disk may be full");
    assert_eq!(steward.health().1["store"]["status"], "failing");

    disk.free();
    assert_eq!([steward.telegram.next().text, steward.telegram.next().text], ["first", "second"]);
    assert_eq!(steward.model.count(), 2);
    assert_has(&steward.telegram.exchange("/usage"), "budget: 200 of");
    wait_for("health", || (steward.health().0 == 200).then_some(()));
}

#[test]
fn what_was_done_while_the_disk_filled_is_reported_as_done_and_can_be_undone() {
    let mut steward = Steward::new().with("STEWARD_UNDO__MIN_FREE", "1KiB");
    steward.policy("rules: [{action: http.post, decision: allow}]");
    let Some(disk) = Disk::mount(steward.path("home/state")).map(Arc::new) else { return };
    steward.serve();
    // A folder whose first checkpoint finds the disk full is read-only for that run.
    steward.answering("No", bash("true"));
    let waits = |steward: &Steward| steward.log().matches("is the disk full?").count();
    let filling = Arc::downgrade(&disk);
    steward.site.answer_with(move |_| filling.upgrade().unwrap().fill());
    // Its last change comes well after the last sign of life that the database could take.
    let command = "cd /folders/notes; rm todo.md; until [ -e /workspace/full ]; do sleep 0.05; done; sleep 8; touch late; echo removed";
    steward.model.will([calls(&[post(&steward, "/pay", "x"), bash(command)]), say("done")]);
    steward.telegram.write("go");
    wait_for("the first wait", || (waits(&steward) > 0).then_some(()));
    disk.free();

    wait_for("the command", || (!steward.path("notes/todo.md").exists()).then_some(()));
    let before = waits(&steward);
    disk.fill();
    steward.write("home/workspace/full", "");
    wait_for("the second wait", || (waits(&steward) > before).then_some(()));
    disk.free();
    assert_eq!(steward.telegram.next().text, "done");
    let results = steward.model.latest().contents("tool");
    assert!(results[1].contains("HTTP 200") && results[2].contains("removed"), "{results:?}");
    assert_has(&steward.telegram.receipt().text, "1 file added, 1 deleted");
    assert_has(&steward.telegram.exchange("/undo"), "Undid");
    assert_eq!(steward.read("notes/todo.md"), "buy milk\n");
}

#[test]
fn a_stop_holds_on_a_full_disk() {
    let mut steward = Steward::new();
    let Some(disk) = Disk::mount(steward.path("home/state")) else { return };
    steward.serve();
    steward.model.will([say("late").held()]);
    steward.telegram.write("go");
    steward.model.request(0);
    disk.fill();
    assert_has(&steward.telegram.exchange("/stop"), "my disk may be full");
    disk.free();
    assert_eq!((&steward.telegram.next().text[..], steward.model.count()), ("Stopped.", 1));
}

#[test]
fn a_file_that_does_not_fit_is_named_and_holds_up_nothing() {
    let mut steward = Steward::new();
    let Some(_disk) = Disk::mount(steward.path("home/workspace")) else { return };
    steward.serve();
    steward.model.will([say("ok")]);
    let file =
        json!({"file_id": steward.telegram.add_file(vec![1; 9 << 20]), "file_name": "big.zip"});
    steward.telegram.write_as(OWNER, json!({"document": file}));
    assert_has(&steward.telegram.next().text, "No space left");
    assert_eq!(steward.telegram.next().text, "ok");
}
