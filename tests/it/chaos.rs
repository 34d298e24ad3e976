//! `kill -9` at 200 seeded points of a workload of messages, questions and POSTs.
//!
//! One window cannot be closed: Telegram has taken a reply or a question, and Steward dies before
//! it has recorded that. It is then sent again. `CHAOS_SEED` picks other points and other work.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::fs::File;
use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::model::Request;
use crate::support::telegram::Sent;
use crate::support::*;

const KILLS: usize = 200;
/// A third would have a message set aside. A round's work is finished before the next begins.
const KILLS_A_ROUND: usize = 2;
const CHATS: std::ops::Range<i64> = OWNER..OWNER + 12;

#[test]
fn two_hundred_kills_lose_no_message_and_repeat_no_post() {
    let seed = std::env::var("CHAOS_SEED").map_or(1, |seed| seed.parse().unwrap());
    println!("CHAOS_SEED={seed}");
    let (mut chaos, mut kills, started) = (Chaos::start(), 0, Instant::now());
    // A generator for each round, so that the timing of one does not change the next.
    let mut seeds = Rng::with_seed(seed);
    while kills < KILLS {
        kills += chaos.round(seeds.fork(), KILLS_A_ROUND.min(KILLS - kills));
    }
    let Chaos { steward, tally, .. } = &mut chaos;
    println!("{KILLS} kills in {:.1?}", started.elapsed());
    tally.0.iter().for_each(|(what, count)| println!("{count:5}  {what}"));

    assert!(tally.sum("duplicate") <= KILLS);
    assert!(tally.sum("kill with every reply sent") < KILLS / 4);
    for covered in [
        "kill in start-up",
        "kill in recovery",
        "kill in work, after the model",
        "kill in work, after Telegram",
        "kill in work, after the owner",
        "kill in work, after a POST",
        "yes by a button from before a kill",
    ] {
        assert!(tally.sum(covered) > 0, "no {covered}");
    }
    assert!(steward.signal(Signal::SIGTERM).success());
    // One that Docker was still creating at the last kill can miss the sweep.
    for id in steward.containers() {
        let _ = Command::new("docker").args(["rm", "--force", &id]).output();
    }
}

/// The names of jobs in a text, such as `note-1`, `fetch-2` and `curl-3`.
fn names(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').filter(|word| {
        word.split_once('-').is_some_and(|(kind, number)| {
            matches!(kind, "note" | "fetch" | "curl") && number.parse::<u32>().is_ok()
        })
    })
}

/// A model with no memory: it tries each POST once, and then says what came of every open job.
fn answer(request: &Request, site: &str) -> Turn {
    let [asked, said, results] = ["user", "assistant", "tool"].map(|role| request.contents(role));
    let tried = said.iter().filter_map(|text| text.strip_prefix("Posting "));
    let tried: BTreeMap<_, _> = tried.zip(&results).collect();
    let answers = said.iter().filter(|text| text.starts_with("Answered"));
    let mut closed: HashSet<_> = answers.flat_map(|text| names(text)).collect();
    let mut report = String::from("Answered");
    // A message that comes in mid-run may be put with a result.
    for name in asked.iter().chain(&results).flat_map(|text| names(text)) {
        let url = format!("{site}/{name}");
        let outcome = match tried.get(name) {
            _ if !closed.insert(name) => continue,
            _ if name.starts_with("note") => "read",
            Some(result) if result.contains("arrived") => "sent",
            Some(result) if result.contains("interrupted") => "unknown",
            Some(_) => "unsent",
            None => {
                let post = match name.starts_with("curl") {
                    true => shell(&format!("curl -s -d x {url}")),
                    false => call("web_fetch", json!({"url": url, "method": "POST", "body": "x"})),
                };
                let Turn::Deltas(mut deltas) = post else { unreachable!() };
                deltas.insert(0, json!({"content": format!("Posting {name}")}));
                return Turn::Deltas(deltas);
            }
        };
        report += &format!(" {name}:{outcome}");
    }
    say(&report)
}

/// One message, and what has come of it.
#[derive(Debug, Default)]
struct Job {
    name: String,
    chat: i64,
    /// A later message of the burst may decline its question.
    is_followed: bool,
    is_refused: bool,
    by_word: bool,
    /// How long the owner takes to write it, and again to answer its question.
    pause: Duration,
    question: Option<Sent>,
    has_yes: bool,
    outcome: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Event {
    Start,
    Owner,
    Model,
    Telegram,
    Post,
}

/// A kill comes `delay` after the `nth` such event from now.
struct Aim {
    event: Event,
    nth: usize,
    delay: Duration,
}

#[derive(Default)]
struct Tally(BTreeMap<String, usize>);

impl Tally {
    fn add(&mut self, what: impl Into<String>) {
        *self.0.entry(what.into()).or_default() += 1;
    }

    fn sum(&self, start: &str) -> usize {
        self.0.iter().filter(|(what, _)| what.starts_with(start)).map(|(_, count)| count).sum()
    }
}

/// What the owner is about to do for a job.
enum Move {
    Write,
    Answer,
    /// After a typed yes that Steward could not place.
    Press,
}

struct Chaos {
    steward: Steward,
    /// The names in the POSTs that have arrived.
    posts: Arc<Mutex<Vec<String>>>,
    jobs: Vec<Job>,
    moves: VecDeque<(Move, usize)>,
    moves_made: usize,
    last_move: Instant,
    /// How many of the bot's messages the owner has seen.
    read: usize,
    /// The chat of each duplicate in this round.
    duplicates: Vec<i64>,
    starts: usize,
    started: Instant,
    /// From a start to its first request to Telegram.
    start_up: Duration,
    tally: Tally,
}

impl Chaos {
    fn start() -> Self {
        let owners = CHATS.map(|chat| chat.to_string()).collect::<Vec<_>>().join(",");
        let steward = Steward::new().with("STEWARD_TELEGRAM__OWNERS", &owners);
        let (site, posts) = (steward.site.url(""), Arc::<Mutex<Vec<String>>>::default());
        steward.model.answer_with(move |request| answer(request, &site));
        let arrived = posts.clone();
        steward.site.answer_with(move |hit| {
            arrived.lock().unwrap().extend(names(&hit.line).map(String::from));
            // Leaves time for a kill while the POST has no answer.
            sleep(Duration::from_millis(2));
            "arrived"
        });
        let mut chaos = Self {
            steward,
            posts,
            jobs: Vec::new(),
            moves: VecDeque::new(),
            moves_made: 0,
            last_move: Instant::now(),
            read: 0,
            duplicates: Vec::new(),
            starts: 0,
            started: Instant::now(),
            start_up: Duration::ZERO,
            tally: Tally::default(),
        };
        chaos.spawn();
        wait_for("the first poll", || (chaos.count(Event::Telegram) > 0).then_some(()));
        chaos
    }

    /// Does not wait for the service, so that it can be killed while it starts.
    fn spawn(&mut self) {
        assert!(!self.steward.log().contains("panicked"));
        let log = File::create(self.steward.path("log")).unwrap();
        let mut command = self.steward.command(&["serve"]);
        let child = command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        self.steward.service = Some(child);
        (self.starts, self.started) = (self.starts + 1, Instant::now());
    }

    fn count(&self, event: Event) -> usize {
        match event {
            Event::Start => self.starts,
            Event::Owner => self.moves_made,
            Event::Model => self.steward.model.count(),
            Event::Telegram => self.steward.telegram.world().calls.len(),
            Event::Post => self.posts.lock().unwrap().len(),
        }
    }

    /// When this process first reached Telegram.
    fn first_request(&self) -> Option<Instant> {
        let world = self.steward.telegram.world();
        world.calls.iter().rev().map(|call| call.2).take_while(|at| *at > self.started).last()
    }

    /// Gives a few chats work and sees it through. Returns the number of kills.
    fn round(&mut self, mut rng: Rng, most_kills: usize) -> usize {
        let first = self.jobs.len();
        let chats = rng.usize(1..=3);
        let chats = rng.choose_multiple(CHATS, chats);
        chats.iter().for_each(|chat| self.plan_burst(&mut rng, *chat));
        self.start_up = self.first_request().unwrap() - self.started;
        let mut kills = 0;
        while kills < most_kills && !self.is_answered(first) {
            let aim = self.aim(&mut rng, first, kills > 0);
            let due = self.count(aim.event) + aim.nth;
            self.work_until(first, |chaos| chaos.count(aim.event) >= due);
            if self.count(aim.event) < due {
                break;
            }
            sleep(aim.delay);
            self.kill(aim.event, first, kills > 0);
            kills += 1;
        }
        self.work_until(first, |_| false);
        self.wait_until_idle(&chats);
        for chat in chats {
            let duplicates = self.duplicates.iter().filter(|of| **of == chat).count();
            assert!(duplicates <= kills, "{duplicates} duplicates in a chat after {kills} kills");
        }
        self.duplicates.clear();
        self.check(first);
        self.tally.add("rounds");
        kills
    }

    fn plan_burst(&mut self, rng: &mut Rng, chat: i64) {
        let size = rng.choice([1, 1, 1, 2, 3]).unwrap();
        let post = rng.usize(..size * 4 / 3 + 1).min(size - 1 + rng.usize(..2));
        for place in 0..size {
            let kind = match rng.u8(..25) {
                _ if place != post => "note",
                0 => "curl",
                _ => "fetch",
            };
            self.tally.add(format!("messages: {kind}"));
            self.moves.push_back((Move::Write, self.jobs.len()));
            self.jobs.push(Job {
                name: format!("{kind}-{}", self.jobs.len()),
                chat,
                is_followed: place + 1 < size,
                is_refused: rng.u8(..4) == 0,
                by_word: rng.u8(..3) == 0,
                pause: Duration::from_micros(rng.u64(..8000)),
                ..Job::default()
            });
        }
    }

    /// Mostly within what the open jobs are sure to cause, since a miss is a round without a kill.
    fn aim(&self, rng: &mut Rng, first: usize, has_restarted: bool) -> Aim {
        let open: Vec<_> = self.jobs[first..].iter().filter(|job| job.outcome.is_none()).collect();
        let chats = open.iter().map(|job| job.chat).collect::<HashSet<_>>().len();
        let posts = open.iter().filter(|job| !job.name.starts_with("note") && !job.is_followed);
        let (questions, yeses) =
            (posts.clone().count(), posts.filter(|job| !job.is_refused).count());
        // From 10 µs to 20 ms, evenly over the orders of magnitude.
        let delay = Duration::from_micros(10).mul_f64(2000f64.powf(rng.f64()));
        let (event, most) = match rng.u8(..10) {
            _ if has_restarted && rng.u8(..4) == 0 => {
                return Aim {
                    event: Event::Start,
                    nth: 0,
                    delay: self.start_up.mul_f64(rng.f64()),
                };
            }
            0..2 => (Event::Owner, open.len() + questions),
            2..4 if yeses > 0 => (Event::Post, yeses),
            4..7 => (Event::Model, chats + questions),
            _ => (Event::Telegram, 2 * chats + 4 * questions),
        };
        Aim { event, nth: rng.usize(1..=most), delay }
    }

    fn kill(&mut self, after: Event, first: usize, has_restarted: bool) {
        let status = self.steward.signal(Signal::SIGKILL);
        assert_eq!(status.signal(), Some(Signal::SIGKILL as i32), "it had ended by itself");
        self.read_the_chats();
        let after = match after {
            Event::Start => "its start",
            Event::Owner => "the owner wrote or pressed",
            Event::Model => "the model was asked",
            Event::Telegram => "Telegram was asked",
            Event::Post => "a POST arrived",
        };
        self.tally.add(match self.first_request() {
            None => "kill in start-up".into(),
            _ if self.is_answered(first) => "kill with every reply sent".into(),
            _ if has_restarted => format!("kill in recovery, after {after}"),
            _ => format!("kill in work, after {after}"),
        });
        self.spawn();
    }

    fn is_answered(&self, first: usize) -> bool {
        self.jobs[first..].iter().all(|job| job.outcome.is_some())
    }

    /// Plays the owner until it is time, or all is answered. `wait_for` looks too seldom to aim by.
    fn work_until(&mut self, first: usize, is_time: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(60);
        while !is_time(self) && !self.is_answered(first) {
            assert!(Instant::now() < deadline, "unanswered: {:#?}", &self.jobs[first..]);
            sleep(Duration::from_micros(200));
            self.read_the_chats();
            self.make_a_move();
        }
    }

    /// A typed answer that came too late is a message of its own, and must not run into the next round.
    fn wait_until_idle(&mut self, chats: &[i64]) {
        self.moves.clear();
        for &chat in chats {
            wait_for("an idle chat", || {
                let phone = &self.steward.telegram;
                let before = phone.world().sent.len();
                phone.write_as(chat, json!({"text": "/ping"}));
                let is_pong = |sent: &&Sent| {
                    sent.request["chat_id"] == chat && sent.text.to_lowercase().starts_with("pong")
                };
                let pong = wait_for("a pong", || {
                    phone.world().sent[before..].iter().find(is_pong).cloned()
                });
                pong.text.contains("idle").then_some(())
            });
        }
        self.read_the_chats();
        self.moves.clear();
    }

    fn read_the_chats(&mut self) {
        let news = self.steward.telegram.world().sent[self.read..].to_vec();
        self.read += news.len();
        for sent in news {
            let chat = sent.request["chat_id"].as_i64().unwrap();
            assert!(!sent.text.starts_with("I set aside"), "{}", sent.text);
            if sent.buttons().contains(&"Yes") {
                self.see_question(chat, sent);
            } else if let Some(report) = sent.text.strip_prefix("Answered ") {
                self.see_answer(chat, report);
            } else if sent.text.contains("answer it again") {
                let asked = |job: &Job| job.chat == chat && job.question.is_some();
                self.moves.push_back((Move::Press, self.jobs.iter().rposition(asked).unwrap()));
            }
        }
    }

    fn job_named(&self, name: &str, chat: i64) -> usize {
        let at = self.jobs.iter().rposition(|job| job.name == name).unwrap();
        assert_eq!(self.jobs[at].chat, chat, "{name} is in the wrong chat");
        at
    }

    /// A second copy gets no answer, so the work goes on only if the first one's buttons do.
    fn see_question(&mut self, chat: i64, sent: Sent) {
        let at = self.job_named(names(&sent.text).next().unwrap(), chat);
        if let Some(earlier) = &self.jobs[at].question {
            assert_eq!(earlier.request["reply_markup"], sent.request["reply_markup"], "asked anew");
            self.duplicates.push(chat);
            return self.tally.add("duplicate questions");
        }
        self.jobs[at].question = Some(sent);
        self.moves.push_back((Move::Answer, at));
    }

    fn see_answer(&mut self, chat: i64, report: &str) {
        let mut is_duplicate = false;
        for (name, outcome) in report.split(' ').filter_map(|word| word.split_once(':')) {
            let at = self.job_named(name, chat);
            is_duplicate |= self.jobs[at].outcome.replace(outcome.into()).is_some();
        }
        if is_duplicate {
            self.duplicates.push(chat);
            self.tally.add("duplicate replies");
        }
    }

    fn make_a_move(&mut self) {
        let is_due = |(_, at): &mut (Move, usize)| self.last_move.elapsed() > self.jobs[*at].pause;
        let Some((next, at)) = self.moves.pop_front_if(is_due) else { return };
        (self.moves_made, self.last_move) = (self.moves_made + 1, Instant::now());
        let (phone, job) = (&self.steward.telegram, &mut self.jobs[at]);
        let write = |fields: Value| _ = phone.write_as(job.chat, fields);
        let Some(question) = &job.question else {
            return write(json!({"text": format!("Please see to {}.", job.name)}));
        };
        let has_arrived = self.posts.lock().unwrap().contains(&job.name);
        assert!(job.has_yes || !has_arrived, "sent before its yes: {job:?}");
        let label = if job.is_refused { "No" } else { "Yes" };
        let way = if job.by_word && matches!(next, Move::Answer) {
            write(json!({"text": label}));
            "a word"
        } else {
            phone.press(job.chat, question, label);
            if question.at < self.started { "a button from before a kill" } else { "a button" }
        };
        job.has_yes = !job.is_refused;
        self.tally.add(format!("{} by {way}", label.to_lowercase()));
    }

    fn check(&mut self, first: usize) {
        assert_eq!(self.steward.model.take_complaints(), [""; 0]);
        let posts = self.posts.lock().unwrap();
        // Every job, since a restart could repeat an old one.
        for (at, job) in self.jobs.iter().enumerate() {
            let count = posts.iter().filter(|name| **name == job.name).count();
            assert!(count <= usize::from(job.has_yes), "{count} POSTs for {job:?}");
            let outcome = job.outcome.as_deref().unwrap();
            let is_true = match outcome {
                "sent" => count == 1,
                "unsent" => count == 0 && (job.is_refused || job.is_followed),
                _ => true,
            };
            assert!(is_true, "{count} POSTs for {job:?}");
            if at >= first && outcome != "read" {
                let fate = if count == 1 { "arrived" } else { "did not arrive" };
                self.tally.add(format!("POSTs that {fate}, reported as {outcome}"));
            }
        }
    }
}
