//! Orders tools and skills by how well they fit a need: BM25, and a list of everyday words.

use std::collections::HashMap;

use rust_stemmers::{Algorithm, Stemmer};
use serde_json::Value;

use crate::search::{key_words, words};
use crate::text;

const MAX_QUERY_BYTES: usize = 500;
/// How much a word counts in a name, a description, and the name of a parameter.
const WEIGHTS: [f32; 3] = [2.5, 1.0, 0.3];
/// How much it counts if it only means the same as a word of the query.
const SYNONYM: f32 = 0.8;
/// For each further reading of one word that an entry has.
const FURTHER: f32 = 0.3;
const SATURATION: f32 = 1.2;
const LENGTH_MATTERS: f32 = 0.4;
/// Words can come between the two of a phrase, as in "turn the music down".
const GAP: usize = 2;
const SYNONYMS: &str = include_str!("synonyms.txt");

pub struct Entry {
    pub name: String,
    pub description: String,
    pub parameters: Value,
    /// For a skill: what to do next, and with which tool.
    pub step: Option<(&'static str, &'static str)>,
}

/// A stem's number.
type Term = usize;

struct Terms {
    stemmer: Stemmer,
    of_word: HashMap<String, Term>,
    of_stem: HashMap<String, Term>,
}

impl Terms {
    fn of(&mut self, text: &str) -> Vec<Term> {
        let term = |word: String| {
            *self.of_word.entry(word).or_insert_with_key(|word| {
                let next = self.of_stem.len();
                *self.of_stem.entry(self.stemmer.stem(word).into()).or_insert(next)
            })
        };
        words(text).into_iter().map(term).collect()
    }

    fn counts_in(&mut self, entry: &Entry) -> HashMap<Term, f32> {
        let parameters =
            entry.parameters["properties"].as_object().into_iter().flat_map(|all| all.keys());
        let parameters = parameters.map(|name| spaced(name)).collect::<Vec<_>>().join(" ");
        let mut counts = HashMap::new();
        for (text, weight) in
            [&spaced(&entry.name), &entry.description, &parameters].into_iter().zip(WEIGHTS)
        {
            self.of(text).into_iter().for_each(|term| *counts.entry(term).or_default() += weight);
        }
        counts
    }

    /// For each word of the query, the terms that would fit it, and what each is worth.
    fn readings(&mut self, query: &str, rarity: impl Fn(Term) -> f32) -> Vec<HashMap<Term, f32>> {
        let (asked, telling) = (self.of(query), key_words(query));
        let is_telling: Vec<_> = words(query).iter().map(|word| telling.contains(word)).collect();
        let own = |(term, is_telling): (&Term, &bool)| {
            is_telling.then(|| (*term, rarity(*term))).into_iter().collect()
        };
        let mut readings: Vec<HashMap<_, _>> = asked.iter().zip(&is_telling).map(own).collect();
        for line in SYNONYMS.lines().filter(|line| !line.starts_with('#')) {
            let (said, meant) = line.split_once('=').unwrap_or((line, ""));
            let said: Vec<_> = said.split(',').map(|phrase| self.of(phrase)).collect();
            let meant = match meant {
                "" => said.iter().filter(|phrase| phrase.len() == 1).flatten().copied().collect(),
                meant => self.of(meant),
            };
            for (phrase, at) in
                said.iter().flat_map(|phrase| (0..asked.len()).map(move |at| (phrase, at)))
            {
                let is_said = match phrase[..] {
                    [first, last] => {
                        asked[at] == first
                            && asked[at + 1..].iter().take(GAP + 1).any(|term| *term == last)
                    }
                    _ => asked[at..].starts_with(phrase),
                };
                for term in meant.iter().filter(|_| is_said) {
                    // A common word says no more through a rare synonym. A phrase is seldom said by chance.
                    let worth = if phrase.len() > 1 {
                        rarity(*term)
                    } else {
                        SYNONYM * rarity(*term).min(rarity(asked[at]))
                    };
                    let best = readings[at].entry(*term).or_default();
                    *best = best.max(worth);
                }
            }
        }
        readings
    }
}

/// `getFileInfo` as three words.
fn spaced(name: &str) -> String {
    let mut spaced = String::new();
    for letter in name.chars() {
        spaced
            .extend((letter.is_uppercase() && spaced.ends_with(char::is_lowercase)).then_some(' '));
        spaced.push(letter);
    }
    spaced
}

/// Those that fit at all, best first.
pub fn rank(query: &str, entries: Vec<Entry>) -> Vec<Entry> {
    let (of_word, of_stem) = <_>::default();
    let mut terms = Terms { stemmer: Stemmer::create(Algorithm::English), of_word, of_stem };
    let counts: Vec<_> = entries.iter().map(|entry| terms.counts_in(entry)).collect();
    let mut holders = vec![0.0; terms.of_stem.len()];
    counts.iter().flat_map(HashMap::keys).for_each(|term| holders[*term] += 1.0);
    let (total, query) = (entries.len() as f32, text::head(query.trim(), MAX_QUERY_BYTES));
    let rarity = |term: Term| ((total + 1.0) / (holders.get(term).unwrap_or(&0.0) + 0.5)).ln();
    // "GitHub" is one word, unlike a tool's name.
    let readings = terms.readings(
        &if query.contains(' ') { query.into() } else { format!("{query} {}", spaced(query)) },
        rarity,
    );

    let usual_length = counts.iter().flat_map(HashMap::values).sum::<f32>() / total;
    let score = |(entry, counts): (Entry, HashMap<Term, f32>)| {
        let damping = SATURATION
            * (1.0 - LENGTH_MATTERS + LENGTH_MATTERS * counts.values().sum::<f32>() / usual_length);
        let of_word = |readings: &HashMap<Term, f32>| {
            let fits = readings.iter().filter_map(|(term, worth)| {
                counts.get(term).map(|count| worth * count / (count + damping))
            });
            let (best, all) = fits.fold((0.0, 0.0), |(best, all), fit| (fit.max(best), all + fit));
            best + FURTHER * (all - best)
        };
        let is_named = entry.name == query || entry.name.ends_with(&format!(".{query}"));
        // Rounded, so that the order of a sum breaks no tie.
        (
            if is_named {
                u32::MAX
            } else {
                (readings.iter().map(of_word).sum::<f32>() * 1000.0) as u32
            },
            entry,
        )
    };
    let mut scored: Vec<_> =
        entries.into_iter().zip(counts).map(score).filter(|(score, _)| *score > 0).collect();
    scored.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
    scored.into_iter().map(|(_, entry)| entry).collect()
}
