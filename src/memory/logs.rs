//! The owner's conversations as Markdown, one file for each day and chat, so that they are searched,
//! reflected on and forgotten like any other text. The database has the whole of them.

use std::collections::{BTreeMap, HashSet};
use std::io::Write;

use anyhow::{Context, Result};
use chrono::{NaiveDate, NaiveDateTime, NaiveTime};

use super::sentences::{comparable, sentences};
use super::{LOGS, Memory};
use crate::model::Message;
use crate::search::{OUTSIDE, key_words};
use crate::store::{Spoken, Tx};
use crate::tasks::in_zone;
use crate::{lock, text};

/// The id of the last message that is in the files.
const LOGGED: &str = "memory.logged";
const MESSAGES_AT_ONCE: u32 = 500;
const LONGEST_LINE: usize = 1500;
const LINES_PER_MESSAGE: usize = 40;
const OWNER: &str = "Owner: ";

/// One line of a conversation.
pub struct Said<'a> {
    pub time: NaiveTime,
    pub is_owners: bool,
    pub text: &'a str,
}

impl<'a> Said<'a> {
    /// With or without its bullet.
    pub fn read(line: &'a str) -> Option<Self> {
        let (time, rest) =
            NaiveTime::parse_and_remainder(line.trim_start_matches("- "), "%H:%M:%S ").ok()?;
        Some(Self { time, is_owners: rest.starts_with(OWNER), text: rest.split_once(": ")?.1 })
    }

    /// Without the sentences that `remember` or `forget` has dealt with. On those, memory has the last word.
    pub fn unsettled(&self, tx: &Tx) -> Result<String> {
        let mut open = String::new();
        for sentence in sentences(self.text) {
            open.extend((!Memory::is_settled(tx, sentence)?).then_some(sentence));
        }
        Ok(open.trim().into())
    }
}

fn digest(sentence: &str) -> String {
    text::digest(&comparable(sentence))[..24].into()
}

/// Whether two texts have a key word in common, in any of its forms.
pub fn share_a_word(a: &str, b: &str) -> bool {
    let starts = |text| {
        key_words(text)
            .iter()
            .map(|word| word.chars().take(4).collect())
            .collect::<HashSet<String>>()
    };
    !starts(a).is_disjoint(&starts(b))
}

/// A paragraph each.
pub fn lines_of(message: &str) -> impl Iterator<Item = String> {
    let paragraphs =
        message.split("\n\n").map(text::one_line).filter(|paragraph| !paragraph.is_empty());
    let pieces = |paragraph: String| {
        let mut rest = paragraph.as_str();
        let next = || {
            let head = text::head(rest, LONGEST_LINE);
            let piece = if head.len() < rest.len() {
                head.rsplit_once(' ').map_or(head, |(words, _)| words)
            } else {
                head
            };
            rest = rest[piece.len()..].trim_start();
            (!piece.is_empty()).then(|| piece.to_owned())
        };
        std::iter::from_fn(next).take(LINES_PER_MESSAGE).collect::<Vec<_>>()
    };
    paragraphs.flat_map(pieces).take(LINES_PER_MESSAGE)
}

impl Memory {
    /// The sentences that the fact came from, or all if that is not plain.
    pub fn settle_words(tx: &Tx, words: &str, fact: &str) -> Result<()> {
        let lines: Vec<_> = lines_of(words).collect();
        let all = || lines.iter().flat_map(|line| sentences(line));
        let is_plain = all().any(|sentence| share_a_word(sentence, fact));
        all()
            .filter(|sentence| !is_plain || share_a_word(sentence, fact))
            .try_for_each(|sentence| tx.settle_words(&digest(sentence)))
    }

    pub fn is_settled(tx: &Tx, sentence: &str) -> Result<bool> {
        tx.are_words_settled(&digest(sentence))
    }

    pub(super) fn settle_lines<'a>(&self, lines: impl Iterator<Item = &'a str>) -> Result<()> {
        self.store.tx(|tx| {
            lines.filter_map(Said::read).try_for_each(|said| Self::settle_words(tx, said.text, ""))
        })
    }

    /// Brings the logs and the index up to date.
    pub(super) fn catch_up(&self) -> Result<()> {
        // What is there can be searched on a full disk too.
        self.note_fault(
            "logs",
            self.write_logs().context("conversations cannot be written out for searching"),
        );
        self.search.scan()
    }

    fn write_logs(&self) -> Result<()> {
        let _alone = lock(&self.logging);
        while self.history.is_some() {
            let (last, spoken) = self.store.tx(|tx| {
                let logged = tx.meta(LOGGED)?.and_then(|id| id.parse().ok()).unwrap_or(0);
                tx.spoken_after(logged, MESSAGES_AT_ONCE)
            })?;
            let Some(last) = last else { break };
            let mut files = BTreeMap::<_, String>::new();
            for (file, lines) in spoken.iter().filter_map(|spoken| self.entry(spoken)) {
                *files.entry(file).or_default() += &lines;
            }
            for (file, lines) in files {
                std::fs::create_dir_all(self.home.join(LOGS))?;
                std::fs::File::options()
                    .create(true)
                    .append(true)
                    .open(self.home.join(LOGS).join(file))?
                    .write_all(lines.as_bytes())?;
            }
            self.store.tx(|tx| tx.set_meta(LOGGED, &last.to_string()))?;
        }
        Ok(())
    }

    fn entry(
        &self,
        Spoken { conversation, at, message, is_marked }: &Spoken,
    ) -> Option<(String, String)> {
        let time = in_zone(*at, self.zone);
        let (speaker, said, origin) = match message {
            Message::User { words, .. } => (OWNER, words, String::new()),
            Message::Assistant(reply) if *is_marked => {
                ("Steward: ", &reply.text, format!(" ({}, {OUTSIDE})", time.date_naive()))
            }
            Message::Assistant(reply) => ("Steward: ", &reply.text, String::new()),
            Message::Tool { .. } => return None,
        };
        let lines: String = lines_of(said)
            .map(|line| format!("- {} {speaker}{line}{origin}\n", time.format("%H:%M:%S")))
            .collect();
        let chat =
            conversation.split('.').next()?.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        (!lines.is_empty())
            .then(|| (format!("{} {}.md", time.date_naive(), text::head(&chat, 80)), lines))
    }

    /// For each day, what was said in this time that no outside text has shaped and no fact stands for.
    pub async fn talk_between(
        self: &std::sync::Arc<Self>,
        times: std::ops::Range<NaiveDateTime>,
    ) -> Result<BTreeMap<NaiveDate, Vec<String>>> {
        let read = move |memory: &Self| {
            memory.catch_up()?;
            let names = memory
                .home
                .join(LOGS)
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .filter_map(|file| file.file_name().into_string().ok());
            let mut days = BTreeMap::<_, Vec<_>>::new();
            for name in names.collect::<std::collections::BTreeSet<_>>() {
                let day =
                    NaiveDate::parse_and_remainder(&name, "%Y-%m-%d").ok().map(|(day, _)| day);
                let Some(day) = day.filter(|day| *day >= times.start.date()) else { continue };
                // An answer would repeat the words that it answers.
                let mut is_left_out = true;
                for said in memory.read(&format!("{LOGS}/{name}"))?.lines().filter_map(Said::read) {
                    let line = match said.is_owners {
                        true if times.contains(&day.and_time(said.time)) => {
                            let open = memory.store.tx(|tx| said.unsettled(tx))?;
                            is_left_out = open != said.text;
                            Some(open)
                                .filter(|open| !open.is_empty())
                                .map(|open| format!("{OWNER}{open}"))
                        }
                        true => {
                            is_left_out = true;
                            None
                        }
                        false => (!is_left_out)
                            .then(|| format!("You: {}", text::shorten(said.text, 200))),
                    };
                    if let Some(line) = line.filter(|_| !said.text.contains(OUTSIDE)) {
                        days.entry(day).or_default().push(line);
                    }
                }
            }
            Ok(days)
        };
        self.blocking(read).await
    }
}
