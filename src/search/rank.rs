//! Scores passages from FTS5's lists of who has which term. A passage is read in its context: a
//! term counts also for its neighbours and its file, and less with each further occurrence.

use anyhow::Result;
use chrono::{Days, NaiveDate};

use super::dates::{days_ago, days_named};
use super::index::{ASKS, IN_CONVERSATION, Index, SAYS_WHEN, STANDS_ALONE, day_number};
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
    is_telling: bool,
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
    fn of(QueryTerm { term, stem, is_telling }: &QueryTerm, index: &Index) -> Result<Self> {
        let (mut exact, mut spoken) =
            (index.having(term, false)?, index.having(&format!("{LABEL}{term}"), false)?);
        let (mut other_forms, in_heading) =
            (Vec::new(), index.having(&format!("{CONTEXT}{term}"), false)?);
        if spoken.len() < 8 || spoken.len() * 2 < exact.len() {
            exact.append(&mut spoken);
            exact.sort();
            exact.dedup();
            other_forms =
                stem.as_ref().map(|stem| index.having(stem, true)).transpose()?.unwrap_or_default();
            other_forms.retain(|number| exact.binary_search(number).is_err());
        }
        Ok(Self { exact, other_forms, in_heading, spoken, is_telling: *is_telling })
    }

    fn count(&self) -> usize {
        self.exact
            .len()
            .max(self.spoken.len())
            .max((self.exact.len() + self.other_forms.len() + self.in_heading.len()) / 2)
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
    let matches = query_terms(&query.text)
        .iter()
        .map(|term| Matches::of(term, index))
        .collect::<Result<Vec<_>>>()?;
    let likeness =
        query.vector.as_ref().map(|vector| vectors::likeness(index, vector)).transpose()?;
    let (mut scores, of_files) =
        score_terms(index, &matches, if likeness.is_some() { BESIDE_VECTORS } else { 1.0 });
    let words = words(&query.text);
    if let Some(days) = days_named(&query.text, today).or(days_ago(&words, today)) {
        let days = day_number(*days.start() - Days::new(1))
            ..=day_number(*days.end() + Days::new(DAYS_AFTER));
        (0..index.traits.len())
            .filter(|number| days.contains(&index.traits[*number].day))
            .for_each(|number| scores.add(number, ON_DATE));
    }
    if likeness.is_some() {
        (0..index.traits.len()).for_each(|number| scores.add(number, f32::MIN_POSITIVE));
    }
    let rarest = matches.iter().min_by_key(|matches| matches.count());
    for number in rarest.iter().flat_map(|rarest| &rarest.exact) {
        if matches.iter().all(|matches| matches.has(*number)) {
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
        judge_relevance(&mut hit, number, &matches, index.traits.len());
        hit.is_relevant |= likeness.as_ref().is_some_and(|likeness| likeness.is_close(number));
        Ok(hit)
    };
    best.into_iter().map(hit).collect()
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
    let mut query = index.sql.prepare_cached("SELECT path, stamp, line, text FROM files, passages WHERE files.id = ? AND passages.id = ?")?;
    let (path, stamp, line, text): (String, _, _, _) =
        query.query_row([traits.file.into(), index.id_of(number)], |row| row.try_into())?;
    let kind = match traits.flags & IN_CONVERSATION {
        0 if path.starts_with('/') => Kind::Notes,
        0 => Kind::Memory,
        _ => Kind::Conversation,
    };
    let day = NaiveDate::from_epoch_days(traits.day.into()).unwrap_or_default();
    Ok(Hit { kind, path, line, text, day, score, is_relevant: false, words_found: 0, stamp })
}

/// By the passage's own words. The more that a query says, the more it shares by chance; and a
/// fact was saved for being useful, which other text was not.
fn judge_relevance(hit: &mut Hit, number: usize, all: &[Matches], among: usize) {
    let (mut evidence, mut telling) = (0.0, 0);
    for (bit, matches) in all.iter().enumerate().filter(|(_, matches)| matches.is_telling) {
        let share = match matches.has(number) {
            true => 1.0,
            false if matches.other_forms.binary_search(&number).is_ok() => 0.5,
            false => 0.0,
        };
        hit.words_found |= u64::from(share > 0.0) << bit;
        // A word counts in full if one passage in fifty has it at most.
        evidence += share * (rarity(among.max(200), matches.count()) / 50_f32.ln()).clamp(0.3, 1.0);
        telling += 1;
    }
    let is_fact = Passage::split_origin(&hit.text).1.is_some()
        || (hit.kind == Kind::Memory && among < 1000 && hit.text.len() < 120);
    let needed = match telling {
        0..=1 => 0.9,
        2..=5 if is_fact => 0.9,
        2 => 1.2,
        3..=12 => 1.6,
        _ => 2.6,
    };
    hit.is_relevant =
        evidence >= needed || (telling > 1 && hit.words_found.count_ones() == telling);
}
