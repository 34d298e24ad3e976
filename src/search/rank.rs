//! Scores passages from FTS5's lists of who has which term. A passage is read in its context: a
//! term counts also for its neighbours and its file, and less with each further occurrence.

use std::ops::RangeInclusive;

use anyhow::Result;
use chrono::{Days, NaiveDate};

use super::dates::{days_ago, days_named};
use super::index::{ASKS, IN_CONVERSATION, Index, MARKUP, SAYS_WHEN, STANDS_ALONE, day_number};
use super::relevance::{self, Found};
use super::terms::{CONTEXT, LABEL, QueryTerm, query_terms, words};
use super::{Hit, Kind, Passage, Query, vectors};

/// What a term counts for, by a passage's distance after the one that has it.
const NEIGHBOURS: [(isize, f32); 5] = [(-2, 0.2), (-1, 0.25), (1, 0.35), (2, 0.5), (3, 0.2)];
/// The same for the answer to a question that has it.
const ANSWER: f32 = 1.0;
const OTHER_FORM: f32 = 0.4;
const IN_HEADING: f32 = 0.6;
const OF_FILE: f32 = 0.75;
/// For the words of the first speaker that the query names, and of any other.
const SPEAKERS: [f32; 2] = [2.3, 1.2];
const HAS_EVERY_TERM: f32 = 2.0;
const ON_DATE: f32 = 2.3;
/// People write of a day for some days after it.
const DAYS_AFTER: u64 = 7;
/// For a passage with a word of time: in any case, and if the query asks when.
const TIMELY: [f32; 2] = [0.5, 2.1];
const QUESTION: f32 = -0.7;
const FOR_MARKUP: f32 = -2.0;
const OPENING: f32 = 1.0;
/// What the terms count for beside vectors.
const BESIDE_VECTORS: f32 = 0.75;

/// The passages that have a term, by their numbers.
struct Matches {
    exact: Vec<usize>,
    other_forms: Vec<usize>,
    in_heading: Vec<usize>,
    /// If the term is the name of someone who often speaks: what they say.
    spoken: Vec<usize>,
    /// For a term that is passed over: how many have it.
    at_least: usize,
}

/// A number for each passage, most of which are never touched.
struct Sparse {
    values: Vec<f32>,
    touched: Vec<usize>,
}

impl Sparse {
    fn new(length: usize) -> Self {
        Self { values: vec![0.0; length], touched: Vec::new() }
    }

    /// `amount` is above 0.
    fn add(&mut self, at: usize, amount: f32) {
        if self.values[at] == 0.0 {
            self.touched.push(at);
        }
        self.values[at] += amount;
    }

    fn drain(&mut self) -> impl Iterator<Item = (usize, f32)> {
        self.touched.drain(..).map(|at| (at, std::mem::take(&mut self.values[at])))
    }
}

impl Matches {
    /// A term that `most` passages have is passed over: it says little, and costs the most.
    fn of(QueryTerm { term, stem, .. }: &QueryTerm, index: &Index, most: usize) -> Result<Self> {
        let (mut exact, mut spoken) = (
            index.having(term, false, most)?,
            index.having(&format!("{LABEL}{term}"), false, usize::MAX)?,
        );
        let unless_common = |found: Vec<usize>| if found.len() < most { found } else { Vec::new() };
        let (mut other_forms, in_heading) =
            (Vec::new(), unless_common(index.having(&format!("{CONTEXT}{term}"), false, most)?));
        let (is_speaker, is_common) =
            (spoken.len() >= 8 && spoken.len() * 2 >= exact.len(), exact.len() == most);
        exact = unless_common(exact);
        if !is_speaker {
            exact.append(&mut spoken);
            exact.sort();
            exact.dedup();
        }
        if let Some(stem) = stem.as_ref().filter(|_| !is_speaker && !is_common) {
            other_forms = unless_common(index.having(stem, true, most)?);
            other_forms.retain(|number| exact.binary_search(number).is_err());
        }
        Ok(Self {
            exact,
            other_forms,
            in_heading,
            spoken,
            at_least: if is_common { most } else { 0 },
        })
    }

    fn count(&self) -> usize {
        self.exact
            .len()
            .max(self.spoken.len())
            .max(self.at_least)
            .max((self.exact.len() + self.other_forms.len() + self.in_heading.len()) / 2)
    }

    fn found_in<'a>(&self, number: usize, term: &'a QueryTerm, index: &Index) -> Found<'a> {
        let share = match self.has(number) {
            true => 1.0,
            false if self.other_forms.binary_search(&number).is_ok() => 0.5,
            false => 0.0,
        };
        Found { term, share, rarity: rarity(index.traits.len().max(200), self.count()) }
    }

    fn has(&self, number: usize) -> bool {
        [&self.exact, &self.in_heading, &self.spoken]
            .iter()
            .any(|list| list.binary_search(&number).is_ok())
    }
}

fn rarity(among: usize, count: usize) -> f32 {
    ((among as f32 + 1.0) / (count as f32 + 0.5)).ln().max(0.05)
}

pub fn find(index: &Index, query: &Query, today: NaiveDate) -> Result<Vec<Hit>> {
    let terms = query_terms(&query.text);
    let match_all =
        |most| terms.iter().map(|term| Matches::of(term, index, most)).collect::<Result<Vec<_>>>();
    let mut matches =
        match_all((index.traits.len() / if query.is_unasked { 50 } else { 10 }).max(2000))?;
    if !query.is_unasked
        && matches.iter().all(|matches| matches.at_least > 0 || matches.count() == 0)
    {
        matches = match_all(usize::MAX)?;
    }
    let likeness =
        query.vector.as_ref().map(|vector| vectors::likeness(index, vector)).transpose()?;
    let (mut scores, of_files) =
        score_terms(index, &matches, if likeness.is_some() { BESIDE_VECTORS } else { 1.0 });
    let words = words(&query.text);
    let named_days = days_named(&query.text, today).or(days_ago(&words, today));
    named_days.iter().for_each(|days| favour(days, &mut scores, index));
    if likeness.is_some() {
        (0..index.traits.len()).for_each(|number| scores.add(number, f32::MIN_POSITIVE));
    }
    let rarest = matches.iter().min_by_key(|matches| matches.count());
    for number in rarest.iter().flat_map(|rarest| &rarest.exact) {
        if matches.iter().all(|matches| matches.at_least > 0 || matches.has(*number)) {
            scores.add(*number, HAS_EVERY_TERM);
        }
    }
    let (timely, days) = (
        TIMELY[usize::from(asks_when(&words))],
        day_number(*query.days.start())..=day_number(*query.days.end()),
    );
    let finish = |(number, score): (usize, f32)| {
        let traits = index.traits[number];
        let flag = |flag, weight| if traits.flags & flag == 0 { 0.0 } else { weight };
        let opening = OPENING / (1 + number - index.passages_of(traits.file).start) as f32;
        let context = if traits.flags & STANDS_ALONE == 0 {
            of_files[traits.file as usize] + opening
        } else {
            OPENING
        };
        // Between equals, the newer wins.
        let score = score
            + context
            + flag(SAYS_WHEN, timely)
            + flag(ASKS, QUESTION)
            + flag(MARKUP, FOR_MARKUP)
            + f32::from(traits.day) * 1e-5;
        let is_wanted = days.contains(&traits.day)
            && (query.has_conversations || traits.flags & IN_CONVERSATION == 0);
        is_wanted.then(|| {
            (number, score + likeness.as_ref().map_or(0.0, |likeness| likeness.scores[number]))
        })
    };
    let mut best: Vec<_> = scores.drain().filter_map(finish).collect();
    let order = |a: &(usize, f32), b: &(usize, f32)| b.1.total_cmp(&a.1).then(b.0.cmp(&a.0));
    if best.len() > query.limit {
        best.select_nth_unstable_by(query.limit, order);
        best.truncate(query.limit);
    }
    best.sort_unstable_by(order);
    let hit = |(number, score)| {
        let mut hit = read_hit(index, number, score)?;
        let found: Vec<_> = terms
            .iter()
            .zip(&matches)
            .map(|(term, matches)| matches.found_in(number, term, index))
            .collect();
        relevance::judge(&mut hit, &found, index.traits.len());
        let is_of_named_day = terms.iter().all(|term| !term.is_telling)
            && named_days.as_ref().is_some_and(|days| days.contains(&hit.day));
        hit.is_relevant |= (is_of_named_day
            && hit.kind == Kind::Memory
            && Passage::split_origin(&hit.text).1.is_some())
            || likeness.as_ref().is_some_and(|likeness| likeness.is_close(number));
        hit.is_relevant &= index.traits[number].flags & MARKUP == 0;
        Ok(hit)
    };
    best.into_iter().map(hit).collect()
}

/// Some days after them count too, but only for a passage that has matched otherwise.
fn favour(days: &RangeInclusive<NaiveDate>, scores: &mut Sparse, index: &Index) {
    let named = day_number(*days.start())..=day_number(*days.end());
    let near =
        day_number(*days.start() - Days::new(1))..=day_number(*days.end() + Days::new(DAYS_AFTER));
    for (number, traits) in index.traits.iter().enumerate() {
        if named.contains(&traits.day)
            || (near.contains(&traits.day) && scores.values[number] > 0.0)
        {
            scores.add(number, ON_DATE);
        }
    }
}

/// For each passage, and for each file.
fn score_terms(index: &Index, all: &[Matches], share: f32) -> (Sparse, Vec<f32>) {
    let (count, file_ids) =
        (index.traits.len(), index.traits.last().map_or(0, |last| last.file as usize + 1));
    let (mut scores, mut of_term, mut of_files) =
        (Sparse::new(count), Sparse::new(count), vec![0.0; file_ids]);
    let mut speakers = 0;
    for matches in all {
        if !matches.spoken.is_empty() {
            matches.spoken.iter().for_each(|number| scores.add(*number, SPEAKERS[speakers.min(1)]));
            // Most other mentions of a speaker are greetings.
            matches.exact.iter().for_each(|number| scores.add(*number, 0.01));
            speakers += 1;
            continue;
        }
        for &number in &matches.exact {
            of_term.add(number, 1.0);
            let traits = index.traits[number];
            // One word needs no context to be found.
            for (distance, weight) in
                NEIGHBOURS.into_iter().filter(|_| all.len() > 1 && traits.flags & STANDS_ALONE == 0)
            {
                let other = number.wrapping_add_signed(distance);
                if index.traits.get(other).is_some_and(|other| {
                    other.file == traits.file && other.flags & STANDS_ALONE == 0
                }) {
                    of_term.add(
                        other,
                        if distance == 1 && traits.flags & ASKS != 0 { ANSWER } else { weight },
                    );
                }
            }
        }
        matches.other_forms.iter().for_each(|number| of_term.add(*number, OTHER_FORM));
        matches.in_heading.iter().for_each(|number| of_term.add(*number, IN_HEADING));
        // In a small index, even a word that occurs once would look common.
        let weight = share * 1.85 * rarity(count.max(100), matches.count()).powf(0.62);
        of_term
            .drain()
            .for_each(|(number, amount)| scores.add(number, weight * amount / (amount + 1.0)));

        let by_file =
            || matches.exact.chunk_by(|a, b| index.traits[*a].file == index.traits[*b].file);
        let weight = share * OF_FILE * rarity(index.files.len(), by_file().count()).min(3.0);
        for numbers in by_file() {
            of_files[index.traits[numbers[0]].file as usize] +=
                weight * numbers.len() as f32 / (numbers.len() as f32 + 0.8);
        }
    }
    (scores, of_files)
}

fn asks_when(words: &[String]) -> bool {
    let is_time = |pair: &[String]| {
        ["what", "which"].contains(&&*pair[0])
            && ["year", "month", "date", "day"].contains(&&*pair[1])
    };
    words.first().is_some_and(|first| first == "when")
        || words.windows(2).any(|pair| pair == ["how", "long"] || is_time(pair))
}

fn read_hit(index: &Index, number: usize, score: f32) -> Result<Hit> {
    let traits = index.traits[number];
    let mut query = index.sql.prepare_cached("SELECT path, stamp, line, text, context FROM files, passages WHERE files.id = ? AND passages.id = ?")?;
    let (path, stamp, line, text, context): (String, _, _, _, String) =
        query.query_row([traits.file.into(), index.id_of(number)], |row| row.try_into())?;
    let kind = match traits.flags & IN_CONVERSATION {
        0 if path.starts_with('/') => Kind::Notes,
        0 => Kind::Memory,
        _ => Kind::Conversation,
    };
    let day = NaiveDate::from_epoch_days(traits.day.into()).unwrap_or_default();
    let headings = context.split_once('\n').map_or("", |(_, headings)| headings).into();
    Ok(Hit {
        headings,
        focus: 0,
        kind,
        path,
        line,
        text,
        day,
        score,
        is_relevant: false,
        words_found: 0,
        shared: 0.0,
        stamp,
    })
}
