//! How much the search finds, and how quickly.

use std::collections::{HashMap, HashSet};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::{Duration, Instant};

use chrono::{Days, NaiveDate};
use serde_json::{Value, json};

use crate::support::*;
use crate::{ROUNDS, median, milliseconds, resident_mib, timed, with_defaults};

const EMBEDDING_SETTINGS: [&str; 3] = [
    "STEWARD_MEMORY__EMBEDDING_URL",
    "STEWARD_MEMORY__EMBEDDING_MODEL",
    "STEWARD_MEMORY__EMBEDDING_KEY",
];
const UNRELATED: [&str; 10] = [
    "Convert 40 degrees Fahrenheit to Celsius",
    "Write a Python script that renames my files by date",
    "What is the capital of Mongolia?",
    "thanks, that's great",
    "Remind me tomorrow at 6 to pay the electricity bill",
    "How much disk space is left?",
    "Summarise this PDF in three bullet points",
    "Translate good morning into Portuguese",
    "Is the train to the airport on time?",
    "Add up the amounts in spend.csv",
];

/// Writes one file for each talk, and returns the `PATH:LINE` of each turn by its id.
fn write_talks(steward: &Steward, conversation: &Value) -> HashMap<String, String> {
    let mut places = HashMap::new();
    for number in (1..).take_while(|number| conversation[format!("session_{number}")].is_array()) {
        let time = conversation[format!("session_{number}_date_time")].as_str().unwrap();
        let day =
            NaiveDate::parse_from_str(time.split(" on ").nth(1).unwrap(), "%d %B, %Y").unwrap();
        let (path, mut text) = (format!("memory/{day}-talk-{number}.md"), String::new());
        for (line, turn) in (1..).zip(conversation[format!("session_{number}")].as_array().unwrap())
        {
            let [id, speaker, said, photo] = ["dia_id", "speaker", "text", "blip_caption"]
                .map(|key| turn[key].as_str().unwrap_or_default());
            let photo = if photo.is_empty() { String::new() } else { format!(" [{photo}]") };
            text += &format!(
                "- {speaker}: {}{photo}\n",
                said.split_whitespace().collect::<Vec<_>>().join(" ")
            );
            places.insert(id.into(), format!("{path}:{line}"));
        }
        steward.write(&format!("home/{path}"), text);
    }
    places
}

/// The share of each question's evidence that is in the top 10, for the categories 1 to 4.
pub fn locomo(file: &str) -> bool {
    let samples: Vec<Value> = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let mean = |shares: &[f64]| 100.0 * shares.iter().sum::<f64>() / shares.len() as f64;
    let mut holds = true;
    for (has_embeddings, target) in [(false, 75.0), (true, 80.0)] {
        if has_embeddings && std::env::var_os(EMBEDDING_SETTINGS[1]).is_none() {
            println!(
                "With embeddings: set {} to measure it",
                EMBEDDING_SETTINGS[..2].join(" and ")
            );
            continue;
        }
        let (mut by_category, mut unasked, mut needless) =
            (<[Vec<f64>; 4]>::default(), Vec::new(), Vec::new());
        for sample in &samples {
            let mut steward = with_defaults().with("STEWARD_SANDBOX__WARM", "0");
            let settings = EMBEDDING_SETTINGS
                .into_iter()
                .filter_map(|name| Some((name, std::env::var(name).ok()?)));
            steward.env.extend(settings.filter(|_| has_embeddings));
            let places = write_talks(&steward, &sample["conversation"]);
            steward.serve();
            let mut questions = Vec::new();
            for asked in sample["qa"].as_array().unwrap() {
                let ids = asked["evidence"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .flat_map(|ids| ids.as_str().unwrap().split([';', ' ']));
                let evidence: HashSet<_> = ids.filter_map(|id| places.get(id)).collect();
                let Some(shares) = by_category
                    .get_mut(asked["category"].as_u64().unwrap() as usize - 1)
                    .filter(|_| !evidence.is_empty())
                else {
                    continue;
                };
                let question = asked["question"].as_str().unwrap();
                let hits = steward.search(&["--limit", "10", "--", question]);
                shares.push(
                    hits.iter()
                        .filter(|hit| evidence.contains(&hit.split(' ').next().unwrap().to_owned()))
                        .count() as f64
                        / evidence.len() as f64,
                );
                questions.push((question, evidence));
            }
            // Last, since these messages are searched too from then on.
            steward.model.answer_with(|_| say("ok"));
            let sent_with =
                |message| (steward.run(&["ask", message]), steward.model.latest().last("user")).1;
            needless
                .extend(UNRELATED.map(|message| f64::from(sent_with(message).contains("memory/"))));
            for (question, evidence) in questions {
                let sent = sent_with(question);
                unasked.push(f64::from(
                    evidence.iter().any(|place| sent.contains(&format!("{place}]"))),
                ));
            }
        }
        let all = by_category.concat();
        println!(
            "{}: {:.1}% of the evidence in the top 10, over {} questions (target {target})",
            if has_embeddings { "With embeddings" } else { "With no model" },
            mean(&all),
            all.len()
        );
        println!(
            "  by category: {}",
            by_category.map(|shares| format!("{:.1}", mean(&shares))).join(", ")
        );
        println!(
            "  attached unasked: evidence for {:.0}% of the questions; anything for {:.0}% of {} unrelated messages",
            mean(&unasked),
            mean(&needless),
            needless.len()
        );
        holds &= mean(&all) >= target;
    }
    holds
}

/// Words are as unevenly common as in speech: the nth is n times as rare as the first.
fn word(rng: &mut fastrand::Rng) -> String {
    let mut rng = fastrand::Rng::with_seed(40_000_f64.powf(rng.f64()) as u64);
    (0..rng.usize(2..5))
        .flat_map(|_| [rng.choice(*b"bdfgklmnprstvz"), rng.choice(*b"aeiou")])
        .flatten()
        .map(char::from)
        .collect()
}

/// 100,000 passages in 2,000 files, beside a bare FTS5 table of the same.
pub fn search() -> bool {
    let (mut steward, mut rng) =
        (with_defaults().with("STEWARD_SANDBOX__WARM", "0"), fastrand::Rng::with_seed(1));
    let mut bare = rusqlite::Connection::open(steward.path("bare.db")).unwrap();
    bare.execute_batch(
        "CREATE VIRTUAL TABLE bare USING fts5 (text, tokenize = 'porter unicode61')",
    )
    .unwrap();
    let (filling, mut sentences) = (bare.transaction().unwrap(), Vec::new());
    for file in 0..2000 {
        let passages: Vec<_> = (0..50)
            .map(|_| (0..rng.usize(8..40)).map(|_| word(&mut rng)).collect::<Vec<_>>().join(" "))
            .collect();
        passages.iter().for_each(|passage| {
            _ = filling.execute("INSERT INTO bare VALUES (?)", [passage]).unwrap()
        });
        let day = NaiveDate::from_ymd_opt(2021, 1, 1).unwrap() + Days::new(file);
        steward.write(
            &format!("home/memory/{day}.md"),
            passages.iter().map(|passage| format!("- {passage}\n")).collect::<String>(),
        );
        sentences.push(passages[0].clone());
    }
    filling.commit().unwrap();
    sleep(Duration::from_secs(3));
    steward.serve();
    let first = timed(|| drop(steward.search(&["anything"])));
    sleep(Duration::from_secs(3));

    let through_socket = |query: &str| {
        let mut socket = UnixStream::connect(steward.path("home/state/core.sock")).unwrap();
        writeln!(socket, "{}", json!({"search": {"query": query, "limit": 10}})).unwrap();
        assert!(BufReader::new(socket).lines().next().unwrap().unwrap().contains("memory/"));
    };
    let mut holds = true;
    println!(
        "100,000 passages in 2,000 files; medians of 101 queries: a bare FTS5 query, the service, and the command"
    );
    for length in [1, 2, 5, 8] {
        let [mut bares, mut served, mut commands] = <[Vec<Duration>; 3]>::default();
        for _ in 0..101 {
            let words: Vec<_> =
                sentences[rng.usize(..sentences.len())].split(' ').take(length).collect();
            let mut query = bare
                .prepare_cached("SELECT text FROM bare WHERE bare MATCH ? ORDER BY rank LIMIT 10")
                .unwrap();
            bares.push(timed(|| {
                assert!(
                    query
                        .query_map([words.join(" OR ")], |row| row.get::<_, String>(0))
                        .unwrap()
                        .count()
                        > 0
                )
            }));
            served.push(timed(|| through_socket(&words.join(" "))));
            commands.push(timed(|| drop(steward.search(&words))));
        }
        let (bare, served) = (median(bares), median(served));
        println!(
            "  {length} words {bare:7.1} ms {served:7.1} ms ({:.2} times as long; target 2) {:7.1} ms",
            served / bare,
            median(commands)
        );
        holds &= served <= 2.0 * bare;
    }
    let edit = |round| {
        steward.write("home/memory/2021-01-01.md", format!("- edited{round}\n"));
        timed(|| through_socket(&format!("edited{round}")))
    };
    println!(
        "  a search right after an edit         {:7.1} ms",
        median((0..ROUNDS).map(edit).collect())
    );
    steward.model.answer_with(|_| say("ok"));
    let turn = |round: usize| {
        sleep(Duration::from_millis(200));
        let began = Instant::now();
        steward.telegram.write(&sentences[round].split(' ').take(8).collect::<Vec<_>>().join(" "));
        sleep(Duration::from_millis(100));
        steward.telegram.next().at - began
    };
    println!(
        "  a turn, with its memories            {:7.1} ms",
        median((0..ROUNDS).map(turn).collect())
    );
    println!("  the first index                      {:7.1} s", milliseconds(first) / 1000.0);
    println!(
        "  resident                             {:7.1} MiB  (target 40)",
        resident_mib(&steward)
    );
    holds && resident_mib(&steward) < 40.0
}
