//! Cuts Markdown into paragraphs and list items, by lines, so that each can be found and edited in place.

use std::ops::Range;

use chrono::NaiveDate;

/// In the origin of a line that outside text may have shaped.
pub const OUTSIDE: &str = "after reading outside text";
/// A longer run of lines is cut into several passages.
const LONGEST: usize = 2000;

#[derive(Clone, Debug, PartialEq)]
pub struct Passage<'a> {
    /// From 1.
    pub line: u32,
    /// In the text, without its last line break.
    pub bytes: Range<usize>,
    /// As it is written.
    pub raw: &'a str,
    /// The nearest above it.
    pub heading: &'a str,
    /// The one that `heading` is beneath.
    pub outer_heading: &'a str,
    /// If it is indented, the first line of the passage that it belongs to.
    pub parent: &'a str,
    /// Front matter, or a heading with nothing beneath it, which could not be found otherwise.
    pub is_markup: bool,
}

fn after_marker(line: &str) -> Option<&str> {
    let line = line.trim_start();
    let numbered = line.trim_start_matches(|c: char| c.is_ascii_digit());
    let rest = match line.len() - numbered.len() {
        0 => line.strip_prefix(['-', '*', '+', '•']),
        1..=3 => numbered.strip_prefix(['.', ')']),
        _ => None,
    };
    rest.filter(|rest| rest.is_empty() || rest.starts_with(char::is_whitespace))
        .map(str::trim_start)
}

pub fn heading_of(line: &str) -> Option<&str> {
    let title = line.strip_prefix('#')?.trim_start_matches('#');
    title.starts_with([' ', '\t']).then(|| title.trim())
}

fn front_matter(text: &str) -> Option<Passage<'_>> {
    let length = crate::text::head(text.strip_prefix("---\n")?, 4 * LONGEST).find("\n---")?;
    let raw = &text[4..4 + length];
    let is_yaml = raw.lines().next()?.split_once(':').is_some_and(|(key, _)| !key.contains(' '));
    is_yaml.then_some(Passage {
        line: 2,
        bytes: 4..4 + length,
        raw,
        heading: "",
        outer_heading: "",
        parent: "",
        is_markup: true,
    })
}

pub fn passages(text: &str) -> Vec<Passage<'_>> {
    let (mut found, mut end) = (Vec::from_iter(front_matter(text)), 0);
    let skipped = found.first().map_or(0, |first| first.bytes.end);
    // The headings that the line is beneath, each with its depth.
    let (mut headings, mut is_open, mut in_code) = (Vec::<(usize, &str)>::new(), false, false);
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        let (start, line_end) = (end, end + line.trim_end().len());
        end += line.len();
        if start < skipped {
            continue;
        }
        let is_fence = line.trim_start().starts_with("```") && line.matches("```").count() == 1;
        in_code ^= is_fence;
        if is_fence || line.chars().all(|c| c.is_whitespace() || "-=*_|:>+".contains(c)) {
            is_open = false;
            continue;
        }
        let title = heading_of(line).filter(|_| !in_code);
        let starts_anew = title.is_some()
            || (!in_code && (after_marker(line).is_some() || line.starts_with('|')));
        match found.last_mut() {
            Some(last) if is_open && !starts_anew && line_end - last.bytes.start <= LONGEST => {
                last.bytes.end = line_end;
                last.raw = &text[last.bytes.clone()];
            }
            _ => {
                let depth =
                    title.map_or(usize::MAX, |_| line.len() - line.trim_start_matches('#').len());
                found.pop_if(|last| {
                    last.is_markup && headings.last().is_some_and(|(above, _)| *above < depth)
                });
                headings.retain(|(above, _)| *above < depth);
                let mut above = headings.iter().rev().map(|(_, title)| *title);
                let [heading, outer_heading] = [(); 2].map(|()| above.next().unwrap_or_default());
                let (raw, is_markup) = (&text[start..line_end], title.is_some());
                let parent = match found.last().filter(|last| last.heading == heading) {
                    Some(last) if raw.starts_with([' ', '\t']) && !last.is_markup => {
                        match last.parent {
                            "" => last.raw.lines().next().unwrap_or_default(),
                            parent => parent,
                        }
                    }
                    _ => "",
                };
                found.push(Passage {
                    line: number,
                    bytes: start..line_end,
                    raw,
                    heading,
                    outer_heading,
                    parent,
                    is_markup,
                });
                headings.extend(title.map(|title| (depth, title)));
            }
        }
        is_open = title.is_none();
    }
    found
}

impl<'a> Passage<'a> {
    pub fn is_item(&self) -> bool {
        after_marker(self.raw).is_some()
    }

    /// Without its bullet.
    pub fn text(&self) -> &'a str {
        after_marker(self.raw).unwrap_or(self.raw)
    }

    /// What a passage's text states, and the date of an origin such as "(2027-01-04, telegram)" after it.
    pub fn split_origin(text: &str) -> (&str, Option<NaiveDate>) {
        let dated = text.strip_suffix(')').and_then(|text| text.rsplit_once(" (")).and_then(
            |(stated, origin)| {
                let (day, source) = NaiveDate::parse_and_remainder(origin, "%Y-%m-%d").ok()?;
                source.starts_with(", ").then_some((stated, Some(day)))
            },
        );
        dated.unwrap_or((text, None))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_passage_is_a_paragraph_a_list_item_or_a_row() {
        let text = "## Empty\n## Food\nOne\ntwo\n\n- a\n  more\n  1. b\n---\n| c | d |\n|---|---|\n```\n# e\n- f\n```\n#tag 😀\n# End";
        let found: Vec<_> =
            passages(text).iter().map(|one| (one.line, one.text(), one.heading)).collect();
        let texts = [
            (3, "One\ntwo"),
            (6, "a\n  more"),
            (8, "b"),
            (10, "| c | d |"),
            (13, "# e\n- f"),
            (16, "#tag 😀"),
        ];
        assert_eq!(found[0], (1, "## Empty", ""));
        assert_eq!(found[7], (17, "# End", ""));
        assert_eq!(found[1..7], texts.map(|(line, text)| (line, text, "Food")));
    }

    #[test]
    fn every_word_is_in_one_passage_or_a_heading_at_the_line_that_it_names() {
        let mut rng = fastrand::Rng::with_seed(6);
        let pieces =
            ["\n", "\n\n", "- ", "# ", "```", "  ", "é", "1. ", "|", "word", &"long ".repeat(300)];
        for _ in 0..3000 {
            let text: String = (0..rng.usize(..25)).map(|_| rng.choice(pieces).unwrap()).collect();
            let (mut rest, mut from) = (String::new(), 0);
            for passage in passages(&text) {
                assert_eq!(
                    text[..passage.bytes.start].matches('\n').count() + 1,
                    passage.line as usize
                );
                assert_eq!(passage.raw, &text[passage.bytes.clone()]);
                rest += &text[std::mem::replace(&mut from, passage.bytes.end)..passage.bytes.start];
            }
            let is_markup =
                |line: &str| line.starts_with('#') || line.trim_start().starts_with("```");
            assert!(
                (rest + &text[from..])
                    .lines()
                    .all(|line| is_markup(line) || !line.contains("word")),
                "{text:?}"
            );
        }
    }
}
