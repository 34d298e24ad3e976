//! Memory as a numbered list for the model, and the lines that the model answers with.

use std::collections::HashSet;

use anyhow::Result;

use crate::memory::{Fact, Memory};
use crate::search::{OUTSIDE, Passage, passages};
use crate::text;

pub struct Sheet {
    pub rows: Vec<Row>,
    pub text: String,
}

pub struct Row {
    pub file: String,
    pub raw: String,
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
                .filter(|passage| !passage.is_heading && !passage.raw.contains(OUTSIDE))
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
                rows.push(Row { file: file.clone(), raw: passage.raw.into(), is_own });
            }
        }
        Ok(Self { rows, text })
    }

    /// None unless every number is a row's that no earlier order has named.
    pub fn rows_of(&self, order: &Order, named: &mut HashSet<usize>) -> Vec<&Row> {
        let numbers = order
            .detail
            .split(|c: char| !c.is_ascii_digit())
            .filter_map(|number| number.parse::<usize>().ok());
        let rows = numbers
            .map(|number| self.rows.get(number.checked_sub(1)?).filter(|_| named.insert(number)));
        rows.collect::<Option<_>>().unwrap_or_default()
    }
}

pub fn orders(answer: &str) -> impl Iterator<Item = Order> {
    answer.lines().filter_map(|line| {
        let line = line.trim_start_matches(['-', '*', '`', ' ']);
        let (head, text) = line.split_once(':').unwrap_or((line, ""));
        let (verb, detail) = head
            .trim_end_matches(['*', '`'])
            .split_once(' ')
            .unwrap_or((head.trim_end_matches(['*', '`']), ""));
        let is_verb = verb.len() > 2 && verb.bytes().all(|byte| byte.is_ascii_uppercase());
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
        let answer = "Here you are:\n- **NOTE:** Met Anna: fine.\n`MERGE 3, 7: One (2027-01-01, telegram)`\nRETIRE 5\nI think so.";
        let read: Vec<_> =
            orders(answer).map(|order| [order.verb, order.detail, order.text].join("|")).collect();
        assert_eq!(read, ["NOTE||Met Anna: fine.", "MERGE|3, 7|One", "RETIRE|5|"]);
    }
}
