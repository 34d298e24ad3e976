//! Times the release binary from outside, beside Docker's own ways to run a command.

#![allow(clippy::disallowed_types, reason = "benchmarks start programs and speak HTTP")]

#[path = "speed/accounts.rs"]
mod accounts;
#[path = "speed/console.rs"]
mod console;
#[path = "speed/extensions.rs"]
mod extensions;
#[path = "speed/media.rs"]
mod media;
#[path = "speed/search.rs"]
mod search;
#[path = "speed/skills.rs"]
mod skills;
#[path = "../tests/support/mod.rs"]
mod support;
#[path = "speed/tasks.rs"]
mod tasks;

use std::io::Write;
use std::process::{Command, ExitCode, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use support::*;

const ROUNDS: usize = 21;
const HEAVY_ROUNDS: usize = 7;
const PAUSE: Duration = Duration::from_secs(1);

fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    milliseconds(times[times.len() / 2])
}

fn timed(work: impl FnOnce()) -> Duration {
    let start = Instant::now();
    work();
    start.elapsed()
}

/// From the moment that the model sends each call until its result arrives there.
fn time_calls(steward: &Steward, call: &Turn, count: usize) -> Vec<Duration> {
    let first = steward.model.count();
    steward.model.will(vec![call.clone(); count].into_iter().chain([say("done")]));
    steward.telegram.write("go");
    // Looking for the reply at once would take time from a machine with few cores.
    sleep(Duration::from_millis(100));
    assert_eq!(steward.telegram.next().text, "done");
    assert_has(&steward.model.latest().last("tool"), "\nhi\n");
    (first..first + count)
        .map(|number| {
            steward.model.request(number + 1).arrived - steward.model.request(number).answered
        })
        .collect()
}

fn after_pause<T>(work: impl FnOnce() -> T) -> T {
    sleep(PAUSE);
    work()
}

fn resident_mib(steward: &Steward) -> f64 {
    let pid = steward.service.as_ref().unwrap().id().to_string();
    stdout_of(Command::new("ps").args(["-o", "rss=", "-p", &pid])).parse::<f64>().unwrap() / 1024.0
}

fn with_defaults() -> Steward {
    Steward::new().with("STEWARD_SANDBOX__WARM", "").with("RUST_LOG", "")
}

/// Each part prints its figures, and returns whether they meet their targets.
fn main() -> ExitCode {
    let arguments: Vec<_> =
        std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if let [part, file] = &arguments[..]
        && part == "locomo"
    {
        return ExitCode::from(u8::from(!search::locomo(file)));
    }
    stdout_of(
        Command::new("scripts/build-images")
            .arg("steward-sandbox")
            .env("STEWARD_IMAGE_TAG", "test"),
    );
    let parts = [
        ("calls", calls as fn() -> bool),
        ("download", download),
        ("checkpoint", checkpoint),
        ("conversation", conversation),
        ("attachments", attachments),
        ("tasks", tasks::tasks),
        ("search", search::search),
        ("skills", skills::skills),
        ("extensions", extensions::extensions),
        ("accounts", accounts::accounts),
        ("media", media::media),
        ("console", console::console),
    ];
    let wanted =
        parts.iter().filter(|(name, _)| arguments.first().is_none_or(|named| named == name));
    ExitCode::from(u8::from(wanted.filter(|(_, part)| !part()).count() > 0))
}

fn download() -> bool {
    let (steward, secure) = (with_defaults().online().serving(), Site::named("files.test"));
    steward.policy("rules: [{action: http.read, decision: allow}]");
    let mut data = vec![0; 200_000_000];
    fastrand::fill(&mut data);
    let data = bytes::Bytes::from(data);
    let through_pipe = |bytes: &[u8]| {
        let options = "run -i --rm --log-driver none --network none --entrypoint sh".split(' ');
        let mut docker = Command::new("docker");
        docker.args(options).args([SANDBOX_IMAGE, "-c", "cat > /dev/null"]).stdin(Stdio::piped());
        timed(|| {
            let mut docker = docker.spawn().unwrap();
            docker.stdin.take().unwrap().write_all(bytes).unwrap();
            assert!(docker.wait().unwrap().success());
        })
    };
    let through_proxy = |site: &Site| {
        let data = data.clone();
        site.answer_with(move |_| data.clone());
        let size = format!("curl -so /dev/null -w '%{{size_download}}' {}", site.url("/"));
        time_calls(&steward, &shell(&format!("[ $({size}) = 200000000 ] && echo hi")), 1)
    };
    let [mut https, mut http, mut pipes, mut starts] = <[Vec<Duration>; 4]>::default();
    for _ in 0..HEAVY_ROUNDS {
        https.extend(after_pause(|| through_proxy(&secure)));
        http.extend(after_pause(|| through_proxy(&steward.site)));
        pipes.push(after_pause(|| through_pipe(&data)));
        starts.push(after_pause(|| through_pipe(&[])));
    }
    let (https, http, pipe) = (median(https), median(http), median(pipes) - median(starts));
    println!("200 MB, medians of {HEAVY_ROUNDS}");
    println!("  bare docker run -i, less its start   {pipe:7.1} ms");
    println!(
        "  curl through the proxy, HTTPS        {https:7.1} ms  ({:.2} times as long; target 2)",
        https / pipe
    );
    println!(
        "  curl through the proxy, HTTP         {http:7.1} ms  ({:.2} times as long; target 2)",
        http / pipe
    );
    let small = secure.page("/small", "text/plain", "hi");
    let requests = shell(&format!("curl -s '{small}?[1-1000]' > /dev/null && echo hi"));
    let tools = "import steward\nfor _ in range(1000): steward.call('read_file', path='/folders/notes/todo.md')\nprint('hi')";
    for (what, turn) in [
        ("small HTTPS GETs", requests),
        ("tool calls from code", call("run_python", serde_json::json!({"code": tools}))),
    ] {
        let times = (0..HEAVY_ROUNDS).flat_map(|_| after_pause(|| time_calls(&steward, &turn, 1)));
        println!("1,000 {what:33}{:7.1} ms", median(times.collect()));
    }
    println!("Resident after these                   {:7.1} MiB", resident_mib(&steward));
    https.max(http) <= 2.0 * pipe
}

/// Turns of a usual size. A summary comes every few hundred, so whole stretches are compared.
fn conversation() -> bool {
    const STRETCH: usize = 400;
    let mut holds = true;
    println!(
        "2,000 turns, less the model: the mean of turns 201-600 and 1,601-2,000; the median near 200 and 2,000"
    );
    for api in APIS {
        let steward = with_defaults().speaking(api).with("STEWARD_SANDBOX__WARM", "0").serving();
        steward.model.answer_with(|_| say(&"A sentence of the answer. ".repeat(8)));
        let turn = |number| {
            sleep(Duration::from_millis(5));
            let began = Instant::now();
            steward
                .telegram
                .write(&format!("This is message {number}, and it asks about something."));
            sleep(Duration::from_millis(20));
            let (reply, request) = (steward.telegram.next(), steward.model.latest());
            // The double's own time, in which it checks the whole history, is not Steward's.
            reply.at - began - (request.answered - request.arrived)
        };
        let turns: Vec<_> = (0..2000).map(turn).collect();
        let mean = |turns: &[Duration]| milliseconds(turns.iter().sum()) / turns.len() as f64;
        let (early, late) = (mean(&turns[200..200 + STRETCH]), mean(&turns[2000 - STRETCH..]));
        let (at_200, at_end) = (median(turns[179..200].into()), median(turns[1979..].into()));
        println!(
            "  {api:10} {early:4.1} and {late:4.1} ms; {at_200:4.1} and {at_end:4.1} ms; {} summaries; {:.1} MiB",
            steward.model.count() - 2000,
            resident_mib(&steward)
        );
        holds &= at_end <= at_200;
    }
    holds
}

fn attachments() -> bool {
    let steward = with_defaults().with("STEWARD_SANDBOX__WARM", "0").serving();
    steward.model.answer_with(|_| say("ok"));
    let file = |bytes: usize| {
        let mut content = vec![0; bytes];
        fastrand::fill(&mut content);
        let id = steward.telegram.add_file([png(1280, 0), content].concat());
        serde_json::json!({"file_id": id, "width": 1280, "height": 1280})
    };
    let photos =
        |count| (0..count).map(|_| serde_json::json!({"photo": [file(200_000)]})).collect();
    let document = || vec![serde_json::json!({"document": file(19_000_000)})];
    let text = || vec![serde_json::json!({"text": "and now?"})];
    let turn = |messages: Vec<serde_json::Value>| {
        let (batch, began): (Vec<_>, _) =
            (messages.into_iter().map(|one| (OWNER, one)).collect(), Instant::now());
        steward.telegram.write_batch(&batch);
        let (reply, request) = (steward.telegram.next(), steward.model.latest());
        reply.at - began - (request.answered - request.arrived)
    };
    let mut times = <[Vec<Duration>; 4]>::default();
    for _ in 0..HEAVY_ROUNDS {
        steward.telegram.exchange("/reset");
        for (times, messages) in times.iter_mut().zip([document(), photos(1), photos(10), text()]) {
            times.push(after_pause(|| turn(messages)));
        }
    }
    println!("Turns with attachments, less the model; medians of {HEAVY_ROUNDS}");
    let names = ["a file of 19 MB", "a photo of 200 kB", "ten more", "text after those eleven"];
    for (name, times) in names.iter().zip(times) {
        println!("  {name:37}{:7.1} ms", median(times));
    }
    let resident = after_pause(|| resident_mib(&steward));
    println!("  resident afterwards                  {resident:7.1} MiB");
    resident < 24.0
}

fn checkpoint() -> bool {
    let steward = with_defaults().serving();
    for number in 1..50_000 {
        steward.write(
            &format!("notes/{}/{}/note-{number}.md", number % 50, number % 2000),
            format!("note {number}\n").repeat(50),
        );
    }
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        git.current_dir(steward.path("notes"))
            .env("GIT_DIR", steward.path("git"))
            .env("GIT_WORK_TREE", ".");
        stdout_of(
            git.args(["-c", "gc.auto=0", "-c", "user.name=x", "-c", "user.email=x@localhost"])
                .args(arguments),
        )
    };
    for arguments in [&["init"][..], &["add", "."], &["commit", "-m", "all"]] {
        after_pause(|| git(arguments));
    }
    let first = median(time_calls(&steward, &shell("echo hi"), 1));
    let (mut calls, mut statuses) = (Vec::new(), Vec::new());
    for _ in 0..HEAVY_ROUNDS {
        calls.extend(after_pause(|| time_calls(&steward, &shell("echo hi"), 1)));
        statuses.push(after_pause(|| timed(|| assert_has(&git(&["status"]), "clean"))));
    }
    let (call, status) = (median(calls), median(statuses));
    println!("50,000 unchanged files in 2,000 folders, medians of {HEAVY_ROUNDS}");
    println!("  git status                           {status:7.1} ms");
    println!(
        "  run_shell, with its two checkpoints  {call:7.1} ms  (each {:.2} times as long; target 2)",
        call / 2.0 / status
    );
    println!("  the first checkpoint, once           {first:7.1} ms");
    println!("  resident afterwards                  {:7.1} MiB", resident_mib(&steward));
    call / 2.0 <= 2.0 * status
}

fn calls() -> bool {
    let mut steward = with_defaults();
    let mut starts = Vec::new();
    for _ in 0..5 {
        if steward.service.is_some() {
            steward.signal(Signal::SIGTERM);
        }
        let (polls, began) =
            after_pause(|| (steward.telegram.calls_of("getupdates").len(), Instant::now()));
        steward.serve();
        starts.push(
            wait_for("a poll", || steward.telegram.calls_of("getupdates").get(polls).cloned()).1
                - began,
        );
    }
    steward.running(2);

    let turn = || {
        steward.model.will([say("hello")]);
        sleep(Duration::from_millis(200));
        let began = Instant::now();
        steward.telegram.write("hi");
        steward.telegram.next().at - began
    };
    let turns: Vec<_> = (0..ROUNDS).map(|_| turn()).collect();

    let echo = ["bash", "-c", "echo hi"];
    let plain = ["--rm", "--network", "none", "--entrypoint", "env", SANDBOX_IMAGE];
    let long_lived = docker(&[&["run", "--detach"], &plain[..], &["sleep", "600"]].concat());
    let python = call("run_python", serde_json::json!({"code": "print('hi')"}));
    let [mut shells, mut pythons, mut execs, mut runs] = <[Vec<Duration>; 4]>::default();
    for _ in 0..ROUNDS {
        shells.extend(after_pause(|| time_calls(&steward, &shell("echo hi"), 1)));
        pythons.extend(after_pause(|| time_calls(&steward, &python, 1)));
        execs.push(after_pause(|| {
            timed(|| assert_eq!(docker(&[&["exec", &long_lived], &echo[..]].concat()), "hi"))
        }));
        runs.push(after_pause(|| {
            timed(|| assert_eq!(docker(&[&["run"], &plain[..], &echo[..]].concat()), "hi"))
        }));
    }
    docker(&["rm", "--force", &long_lived]);
    let burst = after_pause(|| time_calls(&steward, &shell("echo hi"), 10));

    steward.write("notes/large.txt", "some line of text\n".repeat(800_000) + "END");
    let edit = serde_json::json!({"path": "/folders/notes/large.txt", "old": "END", "new": "end"});
    steward.model.will([
        call("edit_file", edit),
        shell("cat /folders/notes/large.txt"),
        say("done"),
    ]);
    assert_eq!(steward.telegram.exchange("large"), "done");
    sleep(PAUSE);

    let (call, exec, run, resident) =
        (median(shells), median(execs), median(runs), resident_mib(&steward));
    println!("Medians of {ROUNDS}, with a second between calls");
    println!("  run_shell `echo hi`, call to result  {call:7.1} ms");
    println!(
        "  docker exec                          {exec:7.1} ms  ({:.1} times as long; target 10)",
        exec / call
    );
    println!(
        "  docker run                           {run:7.1} ms  ({:.1} times as long; target 25)",
        run / call
    );
    println!("  run_python `print('hi')`             {:7.1} ms", median(pythons));
    let each: Vec<_> = burst.iter().map(|time| format!("{:.0}", milliseconds(*time))).collect();
    println!(
        "Ten calls back to back                 {:7.1} ms  ({})",
        milliseconds(burst.iter().sum()),
        each.join(", ")
    );
    println!("Plain turn, Telegram in to out         {:7.1} ms  (target 5)", median(turns));
    println!("Start to first poll, median of 5       {:7.1} ms  (target 35)", median(starts));
    println!("Resident after these and a 14 MB file  {resident:7.1} MiB (target 24)");
    println!(
        "First request for \"hi\"                 {:5} bytes (target 9000)",
        steward.model.request(0).bytes
    );
    call <= exec / 10.0 && call <= run / 25.0 && resident < 24.0
}
