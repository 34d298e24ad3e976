//! Memory as a numbered list for the model, and the lines that the model answers with.

use std::collections::HashSet;

use anyhow::Result;

use crate::memory::{Fact, Memory, Place};
use crate::search::{OUTSIDE, Passage, passages};
use crate::text;

const VERBS: [&str; 9] =
    ["NOTE", "USER", "FACT", "REPLACE", "MERGE", "RETIRE", "REPORT", "REMOVE", "ADD"];

pub struct Sheet {
    pub rows: Vec<Row>,
    pub text: String,
}

pub struct Row {
    pub place: Place,
    /// Steward wrote it, and not the owner.
    pub is_own: bool,
}

/// Such as `MERGE 3 7: text` or `USER Food: text`.
#[derive(Debug, PartialEq)]
pub struct Order {
    pub verb: String,
    pub detail: String,
    pub text: String,
}

impl Sheet {
    pub fn of(memory: &Memory, room: usize) -> Result<Self> {
        let (mut rows, mut text) = (Vec::new(), String::new());
        for file in memory.fact_files() {
            let content = memory.read(&file)?;
            for passage in passages(&content)
                .iter()
                .filter(|passage| !passage.is_markup && !passage.raw.contains(OUTSIDE))
            {
                let line = format!(
                    "{}. [{}] {}\n",
                    rows.len() + 1,
                    format!("{file} {}", passage.heading).trim(),
                    text::one_line(passage.text())
                );
                if text.len() + line.len() > room {
                    return Ok(Self { rows, text });
                }
                text += &line;
                let is_own = passage.is_item() && Passage::split_origin(passage.text()).1.is_some();
                rows.push(Row { place: Place::of(&file, passage), is_own });
            }
        }
        Ok(Self { rows, text })
    }

    /// None unless every number is a row's that no earlier order has named.
    pub fn rows_of(&self, order: &Order, named: &mut HashSet<usize>) -> Vec<&Row> {
        let written = if order.detail.is_empty() { &order.text } else { &order.detail };
        let rows = numbers(written)
            .into_iter()
            .map(|number| self.rows.get(number.checked_sub(1)?).filter(|_| named.insert(number)));
        rows.collect::<Option<_>>().unwrap_or_default()
    }
}

/// Only those at the start: in "4 (replaced by 6)", the 6 is a reason.
fn numbers(written: &str) -> Vec<usize> {
    let words = written.split([' ', ',', '+', '&']).filter(|word| !["", "and"].contains(word));
    let range = |word: &str| {
        let word = word.trim_matches(['#', '.']);
        let (first, last) = word.split_once(['-', '–']).unwrap_or((word, word));
        Some(usize::from(first.parse::<u16>().ok()?)..=last.parse::<u16>().ok()?.into())
    };
    words.map_while(range).flatten().take(1000).collect()
}

pub fn orders(answer: &str) -> impl Iterator<Item = Order> {
    answer.lines().filter_map(|line| {
        let line = line.trim_start_matches(|c: char| c.is_ascii_digit() || "-*`.) ".contains(c));
        let (head, text) = line.split_once(':').unwrap_or((line, ""));
        let (verb, detail) = head
            .trim_end_matches(['*', '`'])
            .split_once(' ')
            .unwrap_or((head.trim_end_matches(['*', '`']), ""));
        let is_verb = VERBS.contains(&verb);
        is_verb.then(|| Order {
            verb: verb.into(),
            detail: detail.trim().into(),
            text: Fact::plain(text.trim_matches(['*', '`', ' '])),
        })
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn orders_are_read_through_markup_and_prose_is_passed_over() {
        let answer = "Here you are:\n- **NOTE:** Met Anna: fine.\n`MERGE 3, 7: One (2027-01-01, telegram)`\n2. RETIRE 5\nNOTHING else.\nI think so.";
        let read: Vec<_> =
            orders(answer).map(|order| [order.verb, order.detail, order.text].join("|")).collect();
        assert_eq!(read, ["NOTE||Met Anna: fine.", "MERGE|3, 7|One", "RETIRE|5|"]);
        assert_eq!(
            [numbers("4 (replaced by 6)"), numbers("#1, 7-9 and 3.")],
            [vec![4], vec![1, 7, 8, 9, 3]]
        );
    }
}
