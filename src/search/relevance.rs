//! Whether a hit is worth showing unasked, and which part of it.

use super::terms::{QueryTerm, words};
use super::{Hit, Kind, Passage};

/// A shorter word that is no name has many meanings, or is a small word of another language.
const DISTINCT_LENGTH: usize = 6;
const SHORT_TEXT: usize = 200;

/// One term of the query, in one passage.
pub struct Found<'a> {
    pub term: &'a QueryTerm,
    /// 1 if the passage has it, and less for another form of it.
    pub share: f32,
    pub rarity: f32,
}

fn has_start_of(words: &[String], term: &QueryTerm) -> bool {
    words.iter().any(|word| word.starts_with(term.stem.as_ref().unwrap_or(&term.term)))
}

/// The more that a query says, the more it shares by chance; and a fact was saved for being useful,
/// which other text was not.
pub fn judge(hit: &mut Hit, terms: &[Found], passages: usize) {
    let capitalised = hit
        .text
        .split_whitespace()
        .chain(hit.headings.split(' '))
        .filter(|word| word.starts_with(char::is_uppercase));
    let names: Vec<_> = capitalised.take(100).flat_map(words).collect();
    let telling: Vec<_> =
        terms.iter().enumerate().filter(|(_, found)| found.term.is_telling).collect();
    let (mut evidence, mut shared, mut possible) = (0.0, 0.0, f32::MIN_POSITIVE);
    for (bit, Found { term, share, rarity }) in &telling {
        hit.words_found |= u64::from(*share > 0.0) << bit;
        // A word counts in full if one passage in fifty has it at most.
        let weight = (rarity / 50_f32.ln()).clamp(0.3, 1.0);
        let is_distinct = term.is_whole_idea
            || term.term.chars().count() >= DISTINCT_LENGTH
            || telling.len() == 1
            || names.contains(&term.term);
        evidence += share * weight * if is_distinct { 1.0 } else { 0.8 };
        (shared, possible) = (shared + share * weight, possible + weight);
    }
    let is_fact = Passage::split_origin(&hit.text).1.is_some()
        || (hit.kind == Kind::Memory && passages < 1000 && hit.text.len() < 120);
    let needed = match telling.len() {
        0..=1 => 0.9,
        2..=5 if is_fact => 0.9,
        2 => 1.2,
        3..=12 => 1.55,
        _ => 2.6,
    };
    hit.shared = shared / possible;
    hit.is_relevant = evidence >= needed
        || (telling.len() > 1 && hit.words_found.count_ones() as usize == telling.len());
    if hit.text.len() > SHORT_TEXT {
        hit.focus = best_sentence(&hit.text, terms);
    }
}

fn best_sentence(text: &str, terms: &[Found]) -> usize {
    let (mut best, mut start) = ((0.0, 0), 0);
    for sentence in text.split_inclusive(['.', '!', '?', '。', '\n']).take(1000) {
        let words = words(crate::text::head(sentence, 2000));
        let score: f32 = terms
            .iter()
            .filter(|found| found.share > 0.0 && has_start_of(&words, found.term))
            .map(|found| found.rarity)
            .sum();
        best = if score > best.0 { (score, start) } else { best };
        start += sentence.len();
    }
    best.1
}
