//! Turns text in any script into the terms that the index holds. FTS5 only stems and stores them.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// Before a term from a passage's label, such as the "Anna" of "Anna: hello".
pub const LABEL: char = 'Ⓛ';
/// Before a term from its heading or its file's name.
pub const CONTEXT: char = 'Ⓒ';
const LONGEST_TERM: usize = 64;
const MAX_QUERY_TERMS: usize = 48;

struct Lists {
    stop: HashSet<&'static str>,
    common: HashSet<&'static str>,
    time: HashSet<&'static str>,
    irregular: HashMap<&'static str, &'static str>,
}

static LISTS: LazyLock<Lists> = LazyLock::new(|| {
    let mut lists = include_str!("words.txt")
        .split("\n# ")
        .map(|list| list.lines().skip(1).flat_map(str::split_whitespace));
    let [stop, common, time] = [(); 3].map(|()| lists.next().into_iter().flatten().collect());
    let pairs: Vec<_> = lists.flatten().collect();
    Lists {
        stop,
        common,
        time,
        irregular: pairs.chunks(2).map(|pair| (pair[0], pair[1])).collect(),
    }
});

#[derive(Debug, PartialEq)]
pub struct QueryTerm {
    pub term: String,
    /// The start that its other forms are likely to share, in a language that the stemmer does not know.
    pub stem: Option<String>,
    /// A match on it says something about a passage's subject.
    pub is_telling: bool,
    /// However short it is, as with a number or two Chinese characters.
    pub is_whole_idea: bool,
}

/// Lower case, without accents or vowel points, and with one form for each letter.
fn fold(text: &str) -> String {
    if text.is_ascii() {
        return text.to_ascii_lowercase();
    }
    let is_optional = |c: &char| matches!(c, '\u{300}'..='\u{36f}' | '\u{591}'..='\u{5bd}' | '\u{5bf}'..='\u{5c7}' | '\u{640}' | '\u{64b}'..='\u{65f}' | '\u{ad}');
    let letter = |c| match c {
        '’' => '\'',
        'ς' => 'σ',
        'ı' => 'i',
        'ł' => 'l',
        'ø' => 'o',
        'đ' => 'd',
        c => c,
    };
    text.nfkd()
        .flat_map(char::to_lowercase)
        .filter(|c| !is_optional(c))
        .map(letter)
        .nfc()
        .collect::<String>()
        .replace('ß', "ss")
}

fn is_han(c: char) -> bool {
    matches!(c, '\u{3400}'..='\u{9fff}' | '\u{20000}'..='\u{3ffff}')
}

fn is_hiragana(c: char) -> bool {
    matches!(c, '\u{3040}'..='\u{309f}')
}

/// Thai, Lao, Tibetan, Burmese, Khmer, kana, Han; and Korean, whose particles join their words.
fn is_unspaced(c: char) -> bool {
    is_han(c)
        || matches!(c, '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{3040}'..='\u{30ff}' | '\u{ac00}'..='\u{d7af}')
}

fn split(folded: &str, mut take: impl FnMut(&str)) {
    let is_letter = |c: char| c.is_alphanumeric() || (!c.is_ascii() && is_combining_mark(c));
    for word in folded.split(|c| !is_letter(c)).filter(|word| !word.is_empty()) {
        if word.is_ascii() {
            take(word);
            continue;
        }
        let letters: Vec<char> = word.chars().collect();
        for run in letters.chunk_by(|a, b| is_unspaced(*a) == is_unspaced(*b)) {
            if !is_unspaced(run[0]) || run.len() == 1 {
                take(&String::from_iter(run));
                continue;
            }
            run.windows(2).for_each(|pair| take(&String::from_iter(pair)));
            // One character can be a word.
            let alone = run
                .iter()
                .enumerate()
                .filter(|(at, c)| is_han(**c) || (*at == 0 && **c >= '\u{ac00}'));
            alone.for_each(|(_, c)| take(&c.to_string()));
        }
    }
}

/// All of a text's words, in order.
pub fn words(text: &str) -> Vec<String> {
    let mut words = Vec::new();
    split(&fold(text), |word| words.push(word.into()));
    words
}

/// Those that are about something.
pub fn key_words(text: &str) -> HashSet<String> {
    words(text).into_iter().filter(|word| !LISTS.stop.contains(word.as_str())).collect()
}

/// Such as `user@host`, `50%` or `c++`, in characters that FTS5 keeps together.
fn compound(chunk: &str) -> Option<String> {
    let chunk = chunk.trim_matches(|c: char| {
        !c.is_alphanumeric()
            && !"%+#@$€£".contains(c)
            && (c.is_ascii() || "“”«»…—–。、".contains(c))
    });
    let is_word = |word: &str| {
        !word.is_empty()
            && word.chars().all(|c| c.is_alphabetic() || is_combining_mark(c) || c == '-')
    };
    let is_plain = match chunk.split_once('\'') {
        Some((first, _)) if LISTS.stop.contains(first) => false,
        Some((first, _)) => is_word(first),
        None => is_word(chunk) || chunk.chars().all(char::is_alphanumeric),
    };
    let widen = |c: char| {
        if c.is_ascii_punctuation() { char::from_u32(c as u32 + 0xfee0).unwrap_or(c) } else { c }
    };
    (!is_plain
        && chunk.len() <= LONGEST_TERM
        && !chunk.contains(|c: char| is_unspaced(c) || c.is_control()))
    .then(|| chunk.chars().map(widen).collect())
}

/// Arabic and Hebrew write "the", "and" and "in" as a part of the next word.
fn without_particle(word: &str) -> Option<&str> {
    let arabic = ["وال", "بال", "لل", "ال"].iter().find_map(|particle| word.strip_prefix(particle));
    arabic
        .or(word.strip_prefix(['ה', 'ו', 'ב', 'ל', 'מ', 'ש', 'כ']))
        .filter(|rest| rest.chars().count() >= 3)
}

fn each_term(text: &str, mut take: impl FnMut(&str)) {
    let folded = fold(text);
    split(&folded, |word| {
        take(LISTS.irregular.get(word).copied().unwrap_or(crate::text::head(word, LONGEST_TERM)));
        without_particle(word).map(&mut take);
    });
    folded.split_whitespace().filter_map(compound).for_each(|term| take(&term));
}

/// Adds the terms of `text` to what FTS5 is given.
pub fn write_terms(text: &str, prefix: Option<char>, into: &mut String) {
    each_term(text, |term| {
        into.extend(prefix);
        into.push_str(term);
        into.push(' ');
    });
}

pub fn says_when(terms: &str) -> bool {
    terms.split(' ').any(|term| LISTS.time.contains(term))
}

/// Stop words count only in a query that has nothing else.
pub fn query_terms(text: &str) -> Vec<QueryTerm> {
    let (mut terms, mut seen) = (Vec::new(), HashSet::new());
    each_term(text, |term| terms.extend(seen.insert(term.to_owned()).then(|| term.to_owned())));
    let is_stop = |term: &str| term.split('＇').all(|part| LISTS.stop.contains(part));
    if !terms.iter().all(|term| is_stop(term)) {
        terms.retain(|term| !is_stop(term));
    }
    let describe = |term: String| {
        let (length, first) = (term.chars().count(), term.chars().next().unwrap_or_default());
        let is_word = term.chars().all(|c| c.is_alphabetic() || is_combining_mark(c));
        let stem = (is_word && length >= 4).then(|| {
            term.chars().take((length - 3).max(if term.is_ascii() { 4 } else { 3 })).collect()
        });
        let mut forms =
            ["", "s", "ed", "d", "ing"].into_iter().filter_map(|ending| term.strip_suffix(ending));
        let is_telling = match is_unspaced(first) {
            true => length > 1 && !term.contains(is_hiragana),
            false => {
                length > 2 && !is_stop(&term) && !forms.any(|form| LISTS.common.contains(form))
            }
        };
        QueryTerm { term, stem, is_telling, is_whole_idea: !is_word || is_han(first) }
    };
    terms.into_iter().take(MAX_QUERY_TERMS).map(describe).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_term_means_anything_to_fts5() {
        let mut rng = fastrand::Rng::with_seed(12);
        let pieces = [
            "\"", "*", "'", "NEAR", "(", ":", "^", "-", " ", "\0", "a", "é", "語", "%", "😀",
            "\u{301}", "＂", "ب",
        ];
        for _ in 0..5000 {
            let text: String = (0..rng.usize(..10)).map(|_| rng.choice(pieces).unwrap()).collect();
            for QueryTerm { term, .. } in query_terms(&text) {
                assert!(
                    !term.is_empty()
                        && term.chars().all(|c| !c.is_ascii() || c.is_ascii_alphanumeric()),
                    "{text:?}: {term:?}"
                );
            }
        }
    }
}
