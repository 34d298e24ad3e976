//! The days that a query, a heading or a file's name speaks of.

use std::ops::RangeInclusive;

use chrono::{Datelike, Days, Month, Months, NaiveDate};

/// The first date in a text. Without a year it is the latest such day up to `today`.
pub fn days_named(text: &str, today: NaiveDate) -> Option<RangeInclusive<NaiveDate>> {
    let text = text.to_lowercase();
    let words: Vec<_> = text
        .split(|c: char| !c.is_alphanumeric())
        .filter(|word| !word.is_empty() && *word != "of")
        .collect();
    (0..words.len()).find_map(|at| iso(&words[at..]).or_else(|| in_words(&words, at, today)))
}

fn year(word: &str) -> Option<i32> {
    word.parse().ok().filter(|year| word.len() == 4 && (1900..2150).contains(year))
}

fn day(word: &str) -> Option<u32> {
    ["st", "nd", "rd", "th", ""]
        .iter()
        .find_map(|ending| word.strip_suffix(ending)?.parse().ok())
        .filter(|day| (1..=31).contains(day))
}

fn iso(words: &[&str]) -> Option<RangeInclusive<NaiveDate>> {
    let [first, month, third, ..] = words else { return None };
    let date =
        NaiveDate::from_ymd_opt(year(first)?, month.parse().ok()?, day(third.split('t').next()?)?)?;
    Some(date..=date)
}

fn in_words(words: &[&str], at: usize, today: NaiveDate) -> Option<RangeInclusive<NaiveDate>> {
    let (month, before) = (words[at].parse::<Month>().ok()?, at.checked_sub(1).map(|at| words[at]));
    let after = || words[at + 1..].iter().copied();
    let (day, year) =
        (before.and_then(day).or(after().next().and_then(day)), after().take(2).find_map(year));
    // "May", "march" and "Jan" are other words too.
    if day.is_none()
        && year.is_none()
        && !before.is_some_and(|word| ["in", "last", "during", "since"].contains(&word))
    {
        return None;
    }
    let in_year = |year| NaiveDate::from_ymd_opt(year, month.number_from_month(), day.unwrap_or(1));
    let first = match year {
        Some(year) => in_year(year),
        None => in_year(today.year()).filter(|first| *first <= today).or(in_year(today.year() - 1)),
    }?;
    Some(
        first..=if day.is_some() {
            first
        } else {
            first.checked_add_months(Months::new(1))?.pred_opt()?
        },
    )
}

/// Such as "yesterday" or "three weeks ago".
pub fn days_ago(words: &[String], today: NaiveDate) -> Option<RangeInclusive<NaiveDate>> {
    let counts = ["a", "two", "three", "four", "five", "six"];
    let span = |unit: &str, count: u64| {
        let length = [("day", 1), ("week", 7), ("month", 30)]
            .into_iter()
            .find(|(name, _)| *name == unit.trim_end_matches('s'))?
            .1;
        let ago = |days| today.checked_sub_days(Days::new(days));
        Some(
            ago(count * length + length * 2 / 3)?
                ..=ago((count * length).saturating_sub(length * 2 / 3))?,
        )
    };
    (0..words.len()).find_map(|at| match &words[at..] {
        [word, ..] if word == "yesterday" => span("day", 1),
        [last, unit, ..] if last == "last" && unit != "day" => span(unit, 1),
        [count, unit, ago, ..] if ago == "ago" => {
            let named = counts.iter().position(|name| name == count).map(|at| at as u64 + 1);
            span(unit, named.or(count.parse::<u16>().ok().map(u64::from))?)
        }
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_are_read_as_people_write_them() {
        let today = NaiveDate::from_ymd_opt(2027, 1, 4).unwrap();
        for (text, expected) in [
            ("memory/2026/2026-05-08.md", "2026-05-08..=2026-05-08"),
            ("1:56 pm on 8 May, 2023", "2023-05-08..=2023-05-08"),
            ("on March 3rd", "2026-03-03..=2026-03-03"),
            ("the 2nd of January", "2027-01-02..=2027-01-02"),
            ("in Feb 2024", "2024-02-01..=2024-02-29"),
            ("what did I do yesterday?", "2027-01-03..=2027-01-03"),
            ("three weeks ago", "2026-12-10..=2026-12-18"),
            ("may I ask Jan", ""),
            ("30 February 2024", ""),
        ] {
            let found = days_named(text, today).or(days_ago(&crate::search::words(text), today));
            assert_eq!(
                found.map(|days| format!("{days:?}")).unwrap_or_default(),
                expected,
                "{text}"
            );
        }
    }
}
