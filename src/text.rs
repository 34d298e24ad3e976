//! Small text helpers. All shortening goes through here, so no cut lands inside a character.

use std::borrow::Cow;
use std::fmt::Write;

use sha2::{Digest, Sha256};

/// The longest start of `text` within `max` bytes.
pub fn head(text: &str, max: usize) -> &str {
    &text[..text.floor_char_boundary(max)]
}

/// The longest end of `text` within `max` bytes.
pub fn tail(text: &str, max: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(max))..]
}

/// At most `max` bytes of `text`, and an ellipsis if there was more.
pub fn shorten(text: &str, max: usize) -> Cow<'_, str> {
    if text.len() <= max { text.into() } else { format!("{}…", head(text, max)).into() }
}

/// About `max` bytes of the start and the end of `text`, and how much is left out between them.
pub fn shorten_middle(text: &str, max: usize) -> Cow<'_, str> {
    if text.len() <= max {
        return text.into();
    }
    let (start, end) = (head(text, max * 2 / 3), tail(text, max / 3));
    format!("{start}\n[… {} bytes left out …]\n{end}", text.len() - start.len() - end.len()).into()
}

/// Such as "12,345".
pub fn grouped(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

pub fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Whoever made a file chose its name, which must be neither a path nor markup.
pub fn file_name(name: &str) -> String {
    let plain = |c: char| if c.is_alphanumeric() || c == '.' || c == '-' { c } else { '_' };
    tail(name, 100).chars().map(plain).collect()
}

/// The length that Telegram counts.
pub fn utf16_len(text: &str) -> usize {
    text.chars().map(char::len_utf16).sum()
}

/// Spells out characters that hide or reorder text, so that the owner sees all that is there.
pub fn reveal_invisible(text: &str) -> String {
    escape_where(text, |c| {
        is_terminal_control(c)
            || matches!(c, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}' | '\u{1160}' | '\u{17b4}'
                | '\u{17b5}' | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{206f}' | '\u{3164}'
                | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}'
                | '\u{1bca0}'..='\u{1bca3}' | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
    })
}

/// Spells out what a terminal would obey instead of showing.
pub fn safe_for_terminal(text: &str) -> String {
    escape_where(&text.replace("\r\n", "\n"), is_terminal_control)
}

fn is_terminal_control(c: char) -> bool {
    c.is_control() && c != '\n' && c != '\t'
}

fn escape_where(text: &str, escape: impl Fn(char) -> bool) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if escape(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

/// The hunks of a unified diff.
pub fn diff(before: &str, after: &str) -> String {
    let patience = std::time::Duration::from_secs(1);
    let lines = similar::TextDiff::configure().timeout(patience).diff_lines(before, after);
    lines.unified_diff().missing_newline_hint(false).to_string()
}

/// Such as "1 file" and "2 files".
pub fn count(number: impl std::fmt::Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// The first `most` items, and how many more there are.
pub fn list(items: &[String], most: usize, separator: &str) -> String {
    let more = items
        .len()
        .checked_sub(most)
        .filter(|more| *more > 0)
        .map(|more| format!("and {more} more"));
    items.iter().take(most).cloned().chain(more).collect::<Vec<_>>().join(separator)
}

/// The known word that a mistyped one most likely meant.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = head(word, 100).to_lowercase();
    let scored = known.into_iter().map(|known| (strsim::jaro_winkler(&word, known), known));
    scored
        .filter(|(score, _)| *score > 0.7)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, word)| word)
}

/// `bytes` of the system's randomness, in hexadecimal.
pub fn random_id(bytes: usize) -> String {
    let mut random = vec![0; bytes];
    getrandom::fill(&mut random).expect("the system has a source of randomness");
    hex(&random)
}

/// For a file that is about to take another's place.
pub fn temporary_name() -> String {
    format!(".steward-{}.tmp", random_id(6))
}

pub fn is_temporary(path: &std::path::Path) -> bool {
    let name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    name.starts_with(".steward-") && name.ends_with(".tmp")
}

pub fn digest(text: &str) -> String {
    hex(&Sha256::digest(text))
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_cut_lands_inside_a_character() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..5000 {
            let pick = |_| rng.choice(['a', 'é', '語', '😀']).unwrap();
            let text: String = (0..12).map(pick).collect();
            let max = rng.usize(..60);
            let (start, end) = (head(&text, max), tail(&text, max));
            assert!(text.starts_with(start) && text.ends_with(end));
            for part in [start, end] {
                assert!(part.len() <= max && part.len() + 3 >= max.min(text.len()));
            }
        }
        assert_eq!(shorten("日本語", 7), "日本…");
        assert_eq!(shorten("日本語", 9), "日本語");
    }

    #[test]
    fn hidden_characters_are_spelled_out() {
        assert_eq!(reveal_invisible("a\u{202e}b\u{e0041}\r\né"), "a\\u{202e}b\\u{e0041}\\r\né");
        assert_eq!(safe_for_terminal("\x1b[2Jhi\r\n👍\u{fe0f}"), "\\u{1b}[2Jhi\n👍\u{fe0f}");
    }
}
