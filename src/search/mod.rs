//! Finds passages in Markdown files. Its index holds nothing that the files do not, and can be deleted.

mod dates;
mod index;
mod passages;
mod rank;
mod relevance;
mod scan;
mod terms;
mod vectors;
#[cfg_attr(not(target_os = "linux"), path = "no_watch.rs")]
mod watch;

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use chrono::NaiveDate;

use self::index::Index;
pub use self::passages::{OUTSIDE, Passage, heading_of, passages};
pub use self::scan::{COARSEST_CLOCK, Source, stamps_in};
pub use self::terms::{key_words, words};
pub use self::vectors::Unembedded;
use crate::config::Zone;
use crate::lock;

const MAX_QUERY_BYTES: usize = 4000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Memory,
    Conversation,
    Notes,
}

pub struct Search {
    file: PathBuf,
    sources: Vec<Source>,
    zone: Zone,
    /// Opened at its first use, and again after an error.
    index: Mutex<Option<Index>>,
    /// Held through a scan.
    scanning: Mutex<scan::Quiet>,
    /// When the latest scan ended, and what it cost without its reading.
    scanned: Mutex<Option<(Instant, Duration)>>,
}

#[derive(Clone)]
pub struct Query {
    pub text: String,
    pub limit: usize,
    pub days: RangeInclusive<NaiveDate>,
    pub has_conversations: bool,
    /// Only hits on uncommon words are wanted.
    pub is_unasked: bool,
    /// The text's own, from the model that the index has its vectors from.
    pub vector: Option<Vec<f32>>,
}

#[derive(Clone, Debug)]
pub struct Hit {
    pub kind: Kind,
    /// Relative to the home; for notes, as tools see it.
    pub path: String,
    /// From 1.
    pub line: u32,
    pub text: String,
    /// Those above it, in one line.
    pub headings: String,
    /// Where in a long text the part starts that matches best.
    pub focus: usize,
    pub day: NaiveDate,
    pub score: f32,
    /// It has enough in common with the query to be worth showing unasked.
    pub is_relevant: bool,
    /// A bit for each of the query's telling words that it has.
    pub words_found: u64,
    /// The share of those words that it has, by how rare they are.
    pub shared: f32,
    stamp: i64,
}

impl Query {
    pub fn new(text: &str, limit: usize) -> Self {
        let text = crate::text::head(text, MAX_QUERY_BYTES).into();
        Self {
            text,
            limit,
            days: NaiveDate::MIN..=NaiveDate::MAX,
            has_conversations: true,
            is_unasked: false,
            vector: None,
        }
    }

    /// One that somebody wrote as a query, and can mend.
    pub fn asked(
        text: &str,
        limit: usize,
        since: Option<NaiveDate>,
        until: Option<NaiveDate>,
    ) -> Result<Self> {
        ensure!(
            !text.trim().is_empty() && text.len() <= MAX_QUERY_BYTES,
            "a query is 1 to {MAX_QUERY_BYTES} bytes long"
        );
        let days = since.unwrap_or(NaiveDate::MIN)..=until.unwrap_or(NaiveDate::MAX);
        ensure!(!days.is_empty(), "the first day is after the last");
        Ok(Self { days, ..Self::new(text, limit) })
    }
}

impl Hit {
    pub fn is_outside(&self) -> bool {
        self.kind == Kind::Notes || self.text.contains(OUTSIDE)
    }
}

impl Search {
    /// Touches nothing until it is used.
    pub fn new(file: PathBuf, sources: Vec<Source>, zone: Zone) -> Self {
        let (index, scanning, scanned) = <_>::default();
        Self { file, sources, zone, index, scanning, scanned }
    }

    fn with_index<T>(&self, work: impl FnOnce(&mut Index) -> Result<T>) -> Result<T> {
        let mut slot = lock(&self.index);
        let mut index = slot.take().map_or_else(|| Index::open(&self.file), Ok)?;
        let result = work(&mut index);
        match &result {
            Ok(_) => *slot = Some(index),
            Err(error) if index::is_damaged(error) => Index::discard(&self.file),
            Err(_) => {}
        }
        result
    }

    /// Best first, by the files as they were at the latest scan.
    pub fn find(&self, query: &Query) -> Result<Vec<Hit>> {
        self.with_index(|index| rank::find(index, query, self.zone.now().date_naive()))
    }

    /// For what must leave no trace in the index's file.
    pub fn purge(&self) -> Result<()> {
        self.with_index(|index| index.purge())
    }

    /// The files that are too large to be searched, or cannot be read, each with its cause.
    pub fn troubles(&self) -> Result<Vec<String>> {
        self.with_index(|index| index.troubles())
    }
}
