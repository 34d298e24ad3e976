//! A year on a simulated clock, against a calculation that knows neither croner nor `Timing`.

use std::collections::BTreeMap;

use chrono::{DateTime, Datelike, NaiveDateTime, TimeDelta, Timelike};

use super::*;
use crate::config::Zone;
use crate::store::Store;
use crate::tasks::{Ending, OWNER, Plan, Timing, Upshot};

/// 1 January 2027, 00:00 UTC.
const START: i64 = 1_798_761_600;
const END: i64 = START + 365 * 86_400;
/// Lord Howe moves its clocks by half an hour, and Santiago at midnight.
const ZONES: [&str; 5] = [
    "America/New_York",
    "Europe/London",
    "Australia/Lord_Howe",
    "America/Santiago",
    "Asia/Kathmandu",
];

/// Each quarter hour of the year, and what the clocks show then.
type Quarters = Vec<(i64, NaiveDateTime)>;

fn quarters_in(zone: Zone) -> Quarters {
    let local =
        |time| DateTime::from_timestamp(time, 0).unwrap().with_timezone(&zone.0).naive_local();
    (START..=END).step_by(15 * 60).map(|time| (time, local(time))).collect()
}

/// Every moment at which the clocks first reach or pass a local time that is wanted.
fn on_first_reaching(quarters: &Quarters, is_wanted: impl Fn(NaiveDateTime) -> bool) -> Vec<i64> {
    let (mut reached, mut slots) = (quarters[0].1, Vec::new());
    for (time, local) in quarters {
        while reached < *local {
            reached += TimeDelta::minutes(15);
            slots.extend(is_wanted(reached).then_some(*time));
        }
    }
    slots.dedup();
    slots
}

/// One of a zone's ten tasks, and its slots.
fn task(number: usize, quarters: &Quarters, rng: &mut fastrand::Rng) -> (Timing, Vec<i64>) {
    let (hour, minute) = (rng.u32(..24), 15 * rng.u32(..4));
    let is_at =
        |local: NaiveDateTime, hour, minute| (local.hour(), local.minute()) == (hour, minute);
    let cron = |expression: String, is_wanted: &dyn Fn(NaiveDateTime) -> bool| {
        (Timing::Cron { expression, from: 0 }, on_first_reaching(quarters, is_wanted))
    };
    let weekday = |local: NaiveDateTime| local.weekday().num_days_from_sunday();
    match number {
        0 => cron("30 1 * * *".into(), &|local| is_at(local, 1, 30)),
        1 => cron("15 2 * * *".into(), &|local| is_at(local, 2, 15)),
        2 => cron("30 0,23 * * 6,7".into(), &|local| {
            (is_at(local, 0, 30) || is_at(local, 23, 30)) && [6, 0].contains(&weekday(local))
        }),
        3 => cron(format!("{minute} {hour} * * 1-5"), &|local| {
            is_at(local, hour, minute) && (1..=5).contains(&weekday(local))
        }),
        4 => cron(format!("{minute} {hour} 31 * 0"), &|local| {
            is_at(local, hour, minute) && (local.day() == 31 || weekday(local) == 0)
        }),
        5 => cron(format!("{minute} {hour} 1 1,7 *"), &|local| {
            is_at(local, hour, minute) && local.day() == 1 && local.month() % 6 == 1
        }),
        6 | 7 => {
            let (seconds, first) = (rng.i64(30_000..80_000), START + rng.i64(1..100_000));
            (Timing::Every { seconds, first }, (first..=END).step_by(seconds as usize).collect())
        }
        8 => {
            let (days, (first, start)) = (rng.i64(1..4), quarters[rng.usize(1..200)]);
            let is_wanted = |local: NaiveDateTime| {
                local >= start && (local - start).num_minutes() % (days * 24 * 60) == 0
            };
            (
                Timing::Every { seconds: days * 86_400, first },
                on_first_reaching(quarters, is_wanted),
            )
        }
        _ => {
            let at = rng.i64(START + 1..END);
            (Timing::Once(at), vec![at])
        }
    }
}

#[test]
fn over_a_year_with_restarts_and_outages_each_slot_fires_once_or_is_reported_missed() {
    let (mut rng, folder) = (fastrand::Rng::with_seed(27), tempfile::tempdir().unwrap());
    let open = || Store::open(&folder.path().join("db")).unwrap();
    let (mut store, mut owed) = (open(), BTreeMap::new());
    for zone in ZONES.map(|name| Zone::try_from(name.to_owned()).unwrap()) {
        let quarters = quarters_in(zone);
        for number in 0..10 {
            let (timing, slots) = task(number, &quarters, &mut rng);
            let name = format!("{} {timing:?}", zone.0);
            let mut task =
                Task::new(OWNER, &name, "chat", Plan::new(timing, zone, Work::Prompt("go".into())));
            task.activate(START);
            store.tx(|tx| tx.save_task(&mut task)).unwrap();
            owed.insert(task.id, (name, slots));
        }
    }
    let slots: usize = owed.values().map(|(_, slots)| slots.len()).sum();

    let (mut clock, mut fired, mut missed, mut restarts) =
        (Clock { now: START, started: START }, 0, 0, 0);
    while clock.now < END {
        let next = store.tx(|tx| tx.tasks_due(END, 1)).unwrap().pop().and_then(|task| task.due_at);
        let (before, next) = (clock.now, next.unwrap_or(END));
        clock.now = next;
        if rng.u8(..100) < 3 {
            let longest = rng.choice([1, 600, 86_400, 5 * 86_400]).unwrap();
            clock.started = END.min(rng.i64(before..=next) + rng.i64(0..longest));
            (clock.now, store, restarts) = (clock.started, open(), restarts + 1);
            // A kill in mid-transaction.
            let killed = store.tx(|tx| {
                set_off(tx, clock, || Ok(true), |_| String::new())
                    .and(Err::<(), _>(anyhow::anyhow!("killed")))
            });
            assert_eq!(killed.unwrap_err().to_string(), "killed");
        }
        let jobs = store.tx(|tx| {
            set_off(tx, clock, || Ok(true), |_| String::new())?;
            let jobs = tx.open_jobs(None)?;
            jobs.iter().try_for_each(|job| tx.end_job(job, &Ending::new(Upshot::Silent, "")))?;
            Ok(jobs)
        });
        let jobs = jobs.unwrap();
        for (task, (name, slots)) in &mut owed {
            let due: Vec<_> =
                slots.drain(..slots.partition_point(|slot| *slot <= clock.now)).collect();
            let expected = due.last().map(|last| (*last, due.len() as u32 - 1, due[0] < clock.now));
            let found = jobs
                .iter()
                .filter(|job| job.task == *task)
                .map(|job| (job.at, job.missed, job.is_late));
            assert_eq!(
                found.collect::<Vec<_>>(),
                Vec::from_iter(expected),
                "{name} at {}",
                clock.now
            );
        }
        (fired, missed) = (
            fired + jobs.len(),
            missed + jobs.iter().map(|job| job.missed as usize).sum::<usize>(),
        );
    }
    println!("{slots} slots: {fired} fired and {missed} reported missed, over {restarts} restarts");
    assert!(fired + missed == slots && fired > 5000 && missed > 500 && restarts > 100);
}
