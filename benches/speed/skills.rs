//! What many skills cost a turn.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::support::*;
use super::{ROUNDS, median, timed, with_defaults};

pub fn skills() -> bool {
    println!("By the number of skills: the first request, a plain turn, and `steward skills`");
    let measure = |count: usize| {
        let steward = with_defaults().with("STEWARD_SANDBOX__WARM", "0");
        for number in 0..count {
            let (description, body) = ("Does a job. ".repeat(20), "A step.\n".repeat(500));
            steward.write(
                &format!("home/skills/job-{number}/SKILL.md"),
                format!("---\nname: job-{number}\ndescription: {description}\n---\n{body}"),
            );
        }
        let steward = steward.serving();
        steward.model.answer_with(|_| say("hello"));
        // Until then the files are new, and are read each time and committed.
        sleep(Duration::from_secs(8));
        let turn = |_| {
            sleep(Duration::from_millis(200));
            let began = Instant::now();
            steward.telegram.write("hi");
            steward.telegram.next().at - began
        };
        let turn = median((0..ROUNDS).map(turn).collect());
        let list = |_| timed(|| assert_eq!(steward.run(&["skills"]).code, 0));
        let (list, bytes) =
            (median((0..ROUNDS).map(list).collect()), steward.model.request(0).bytes);
        println!("  {count:5} {bytes:6} bytes {turn:7.1} ms {list:7.1} ms");
        bytes
    };
    let [none, many, _] = [0, 200, 2000].map(measure);
    many <= none + 2000
}
