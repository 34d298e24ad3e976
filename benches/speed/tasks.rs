//! How punctual and how idle Steward is with 1,000 tasks, and how quick each way to them.

use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use serde_json::json;

use crate::support::*;
use crate::{ROUNDS, median, milliseconds, resident_mib, timed, with_defaults};

const STORED: usize = 1000;
const IDLE: Duration = Duration::from_secs(60);

/// Of all its threads, in nanoseconds.
fn cpu_time(steward: &Steward) -> u64 {
    let threads =
        std::fs::read_dir(format!("/proc/{}/task", steward.service.as_ref().unwrap().id()))
            .unwrap();
    let of_thread = |thread: std::fs::DirEntry| {
        std::fs::read_to_string(thread.path().join("schedstat"))
            .ok()?
            .split(' ')
            .next()?
            .parse::<u64>()
            .ok()
    };
    threads.flatten().filter_map(of_thread).sum()
}

pub fn tasks() -> bool {
    let mut steward = with_defaults().with("TZ", "UTC").serving();
    let hour = (chrono::Timelike::hour(&chrono::Utc::now()) + 2) as usize;
    let stored = |number: usize| {
        let cron = format!("{} {} * * *", number % 60, (hour + number % 20) % 24);
        ("schedule", json!({"name": format!("task {number}"), "cron": cron, "message": "Later"}))
    };
    let making = timed(|| {
        for batch in (0..STORED).map(stored).collect::<Vec<_>>().chunks(50) {
            steward.talk("go", batch, |_| "No");
            steward.telegram.exchange("/reset");
        }
    });
    steward.crash_once_delivered();
    // Threads that end take their time with them, so the start's are waited out.
    sleep(Duration::from_secs(15));
    let before = cpu_time(&steward);
    sleep(IDLE);
    let idle = (cpu_time(&steward) - before) as f64 / IDLE.as_nanos() as f64 * 100.0;

    let (clock, wall) = (Instant::now(), SystemTime::now().duration_since(UNIX_EPOCH).unwrap());
    let slots: Vec<_> = (0..ROUNDS as u64).map(|number| wall.as_secs() + 5 + 2 * number).collect();
    let reminder = |slot: &u64| {
        let at = chrono::DateTime::from_timestamp(*slot as i64, 0).unwrap().to_rfc3339();
        ("schedule", json!({"name": format!("at {slot}"), "at": at, "message": "Now"}))
    };
    steward.talk("go", &slots.iter().map(reminder).collect::<Vec<_>>(), |_| "No");
    let delay =
        |slot: &u64| (wall + (steward.telegram.next().at - clock)) - Duration::from_secs(*slot);
    let delays: Vec<_> = slots.iter().map(delay).collect();
    let worst = milliseconds(*delays.iter().max().unwrap());

    steward.schedule(json!({"name": "script", "cron": "0 4 1 1 *", "script": "echo hi"}));
    steward.model.will([call("schedule", json!({"name": "phone", "hook": "owner"})), say("done")]);
    steward.telegram.write("go");
    steward.telegram.press(OWNER, &steward.telegram.next(), "Yes");
    let token = steward.telegram.next().text.lines().nth(2).unwrap().to_owned();
    steward.telegram.next();
    steward.model.answer_with(|_| say("ok"));
    let (url, each) = (steward.url("/hooks/phone"), |work: &dyn Fn() -> Duration| {
        median((0..ROUNDS).map(|_| (sleep(Duration::from_millis(300)), work()).1).collect())
    });
    let in_chat = |text: &str| {
        let began = Instant::now();
        steward.telegram.write(text);
        steward.telegram.next().at - began
    };
    let script = || {
        let began = Instant::now();
        in_chat("/tasks run script");
        steward.telegram.next().at - began
    };
    println!("With {STORED} tasks stored");
    println!(
        "  a reminder's delay, median and worst {:7.1} and {worst:.1} ms  (target 1,000)",
        median(delays)
    );
    println!("  CPU over an idle minute              {idle:7.3} %  (target 0.5)");
    println!(
        "  making one, by the tool              {:7.1} ms",
        milliseconds(making) / STORED as f64
    );
    println!("  /tasks                               {:7.1} ms", each(&|| in_chat("/tasks")));
    println!(
        "  steward tasks --json                 {:7.1} ms",
        each(&|| timed(|| drop(steward.run(&["tasks", "--json"]))))
    );
    println!(
        "  the owner's hook, request to answer  {:7.1} ms",
        each(&|| timed(|| assert_eq!(http_post(&url, &token, "hi").0, 200)))
    );
    println!("  /tasks run of a script, to its report{:7.1} ms", each(&script));
    println!("  resident                             {:7.1} MiB", resident_mib(&steward));
    worst <= 1000.0 && idle < 0.5
}
