//! The index's file, and beside it in memory the little that ranking needs of every passage.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use chrono::{Datelike, NaiveDate};
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};

use super::dates::days_named;
use super::terms::{CONTEXT, LABEL, says_when, write_terms};
use super::{Kind, Passage, passages};

/// Raise it when the tables or the terms change, and the index is made again.
const VERSION: u32 = 1;
const TABLES: &str = "
    CREATE TABLE files (id INTEGER PRIMARY KEY, path TEXT NOT NULL UNIQUE, stamp INTEGER NOT NULL, traits BLOB NOT NULL, trouble TEXT);
    -- An id is the file's, and then the passage's place in it.
    CREATE TABLE passages (id INTEGER PRIMARY KEY, line INTEGER NOT NULL, text TEXT NOT NULL, context TEXT NOT NULL);
    CREATE VIRTUAL TABLE terms USING fts5 (text, content = '', contentless_delete = 1, detail = none, tokenize = 'porter ascii');
    CREATE TABLE vectors (id INTEGER PRIMARY KEY, vector BLOB);
    CREATE INDEX missing_vectors ON vectors (id) WHERE vector IS NULL;
    CREATE TABLE embedder (name TEXT NOT NULL);";
const PLACE_BITS: u32 = 22;
const MAX_PASSAGES: usize = 2_000_000;

pub const ASKS: u8 = 1;
pub const SAYS_WHEN: u8 = 2;
/// One fact of a list, which has nothing to do with the next.
pub const STANDS_ALONE: u8 = 4;
pub const IN_CONVERSATION: u8 = 8;
pub const MARKUP: u8 = 16;

#[derive(Clone, Copy)]
pub struct Traits {
    pub file: u32,
    /// Since 1970.
    pub day: u16,
    pub flags: u8,
}

pub struct Index {
    pub sql: Connection,
    /// No scan has seen it since it was opened.
    pub is_fresh: bool,
    /// The id and stamp of each path.
    pub files: HashMap<String, (u32, i64)>,
    /// Of every passage, in the order of their ids. A passage's place here is its number.
    pub traits: Vec<Traits>,
    /// By a file's id, the number of its first passage; and one more at the end.
    starts: Vec<u32>,
}

/// A file as a scan has read it.
pub struct Reading {
    pub path: String,
    pub kind: Kind,
    pub stamp: i64,
    pub modified: NaiveDate,
    /// Or why it was not read. `None` if it is gone.
    pub text: Option<Result<String, String>>,
}

pub fn is_damaged(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

pub fn day_number(day: NaiveDate) -> u16 {
    day.to_epoch_days().clamp(0, u16::MAX.into()) as u16
}

impl Index {
    pub fn open(file: &Path) -> Result<Self> {
        let opened = match Self::load(file) {
            Ok(None) => None,
            Err(error) if is_damaged(&error) => None,
            other => other.with_context(|| format!("cannot open {}", file.display()))?,
        };
        opened.map_or_else(
            || {
                Self::discard(file);
                Self::load(file)?.context("the search index cannot be made again")
            },
            Ok,
        )
    }

    pub fn discard(file: &Path) {
        for extension in ["db-wal", "db-shm", "db"] {
            let _ = std::fs::remove_file(file.with_extension(extension));
        }
    }

    /// `None` if it is of another version.
    fn load(file: &Path) -> Result<Option<Self>> {
        let sql = Connection::open(file)?;
        sql.execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 1000000")?;
        match sql.pragma_query_value(None, "user_version", |row| row.get(0))? {
            0 => sql.execute_batch(&format!(
                "BEGIN; {TABLES} PRAGMA user_version = {VERSION}; COMMIT"
            ))?,
            VERSION => {}
            _ => return Ok(None),
        }
        let (mut files, mut traits, mut starts) = (HashMap::new(), Vec::new(), vec![0]);
        let mut query = sql.prepare("SELECT id, path, stamp, traits FROM files ORDER BY id")?;
        for row in query.query_map([], |row| row.try_into())? {
            let (file, path, stamp, packed): (u32, String, i64, Vec<u8>) = row?;
            starts.resize(file as usize + 1, traits.len() as u32);
            let unpack = |[low, high, flags]: &[u8; 3]| Traits {
                file,
                day: u16::from_le_bytes([*low, *high]),
                flags: *flags,
            };
            traits.extend(packed.as_chunks().0.iter().map(unpack));
            starts.push(traits.len() as u32);
            files.insert(path, (file, stamp));
        }
        drop(query);
        Ok(Some(Self { sql, is_fresh: true, files, traits, starts }))
    }

    /// The numbers of a file's passages.
    pub fn passages_of(&self, file: u32) -> Range<usize> {
        self.starts[file as usize] as usize..self.starts[file as usize + 1] as usize
    }

    pub fn number_of(&self, id: i64) -> usize {
        (self.starts[(id >> PLACE_BITS) as usize] + (id as u32 & ((1 << PLACE_BITS) - 1))) as usize
    }

    pub fn id_of(&self, number: usize) -> i64 {
        let file = self.traits[number].file;
        (i64::from(file) << PLACE_BITS) + (number - self.passages_of(file).start) as i64
    }

    /// The numbers of the passages that have this term, or one that starts with it, in order.
    pub fn having(&self, term: &str, is_start: bool, limit: usize) -> Result<Vec<usize>> {
        let mut query = self.sql.prepare_cached("SELECT rowid FROM terms WHERE terms MATCH ?")?;
        let expression = format!("\"{term}\"{}", if is_start { "*" } else { "" });
        Ok(query
            .query_map([expression], |row| Ok(self.number_of(row.get(0)?)))?
            .take(limit)
            .collect::<Result<_, _>>()?)
    }

    /// After an error, this index must be dropped.
    pub fn update(&mut self, readings: Vec<Reading>) -> Result<()> {
        self.sql.execute_batch("BEGIN")?;
        readings.into_iter().try_for_each(|reading| self.update_file(reading))?;
        Ok(self.sql.execute_batch("COMMIT")?)
    }

    fn update_file(
        &mut self,
        Reading { path, kind, stamp, modified, text }: Reading,
    ) -> Result<()> {
        let file = self.files.get(&path).map_or(self.starts.len() as u32 - 1, |(file, _)| *file);
        self.starts.resize(self.starts.len().max(file as usize + 2), self.traits.len() as u32);
        let (old, is_gone) = (self.passages_of(file), text.is_none());
        let (content, mut trouble) = match text {
            Some(Err(why)) => (String::new(), Some(why)),
            text => (text.and_then(Result::ok).unwrap_or_default(), None),
        };
        let mut passages = passages(&content);
        if self.traits.len() - old.len() + passages.len() > MAX_PASSAGES {
            (passages, trouble) =
                (Vec::new(), Some(format!("the index is full, at {MAX_PASSAGES} passages")));
        }
        let day = day_of_file(&path, &passages, modified);
        let traits = self.store_passages(file, &path, kind, day, &passages)?;
        if is_gone {
            self.sql.prepare_cached("DELETE FROM files WHERE id = ?")?.execute([file])?;
            self.files.remove(&path);
        } else {
            let packed: Vec<u8> = traits
                .iter()
                .flat_map(|one| [one.day as u8, (one.day >> 8) as u8, one.flags])
                .collect();
            let mut save =
                self.sql.prepare_cached("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)")?;
            save.execute(params![file, path, stamp, packed, trouble])?;
            self.files.insert(path, (file, stamp));
        }
        let growth = traits.len() as i32 - old.len() as i32;
        self.traits.splice(old, traits);
        self.starts[file as usize + 1..]
            .iter_mut()
            .for_each(|start| *start = start.wrapping_add_signed(growth));
        Ok(())
    }

    /// Writes only those that differ from what is stored at their place.
    fn store_passages(
        &self,
        file: u32,
        path: &str,
        kind: Kind,
        day: NaiveDate,
        passages: &[Passage],
    ) -> Result<Vec<Traits>> {
        ensure!(passages.len() < 1 << PLACE_BITS, "{path} has too many passages");
        let (first, old) = (i64::from(file) << PLACE_BITS, &self.traits[self.passages_of(file)]);
        let run = |sql, values: &[&dyn rusqlite::ToSql]| {
            anyhow::Ok(self.sql.prepare_cached(sql)?.execute(values)?)
        };
        let name = path
            .rsplit('/')
            .next()
            .and_then(|name| name.rsplit_once('.'))
            .map_or("", |(name, _)| name);
        let is_list = kind == Kind::Memory && !path.contains('/');
        let name = if is_list || kind == Kind::Conversation { "" } else { name };
        // A passage that has only moved keeps its vector.
        let mut spare_vectors = HashMap::new();
        let mut vacate = |id: i64| {
            let mut take = self.sql.prepare_cached("SELECT text, vector FROM passages JOIN vectors USING (id) WHERE id = ? AND vector NOT NULL")?;
            spare_vectors
                .extend(take.query_row([id], |row| <(String, Vec<u8>)>::try_from(row)).optional()?);
            [
                "DELETE FROM passages WHERE id = ?",
                "DELETE FROM terms WHERE rowid = ?",
                "DELETE FROM vectors WHERE id = ?",
            ]
            .into_iter()
            .try_for_each(|sql| run(sql, &[&id]).map(drop))
        };
        let mut is_same = Vec::with_capacity(old.len());
        for (place, id) in (0..old.len()).zip(first..) {
            let keep = "UPDATE passages SET line = ? WHERE id = ? AND line != ?1";
            let mut same = self.sql.prepare_cached(
                "SELECT 1 FROM passages WHERE id = ? AND text = ? AND context = ?",
            )?;
            let passage = passages.get(place);
            let found = passage
                .map(|passage| same.exists(params![id, passage.text(), context_of(name, passage)]));
            is_same.push(found.transpose()?.unwrap_or(false));
            match passage.filter(|_| is_same[place]) {
                Some(passage) => drop(run(keep, &[&passage.line, &id])?),
                None => vacate(id)?,
            }
        }
        let (mut traits, mut heading) = (Vec::with_capacity(passages.len()), ([""; 2], None));
        for ((place, passage), id) in passages.iter().enumerate().zip(first..) {
            let (mut stated, saved_on) = Passage::split_origin(passage.text());
            if kind == Kind::Conversation {
                stated =
                    stated.trim_start_matches(|c: char| c.is_ascii_digit() || ": ".contains(c));
            }
            if heading.0 != [passage.heading, passage.outer_heading] {
                let both = [passage.heading, passage.outer_heading];
                heading = (both, both.into_iter().find_map(full_date));
            }
            let flags = match is_same.get(place) {
                Some(true) => old[place].flags,
                _ => {
                    let context = context_of(name, passage);
                    let (terms, flags) = terms_of(stated, &context);
                    run(
                        "INSERT INTO passages VALUES (?, ?, ?, ?)",
                        &[&id, &passage.line, &passage.text(), &context],
                    )?;
                    run("INSERT INTO terms (rowid, text) VALUES (?, ?)", &[&id, &terms])?;
                    run(
                        "INSERT INTO vectors VALUES (?, ?)",
                        &[&id, &spare_vectors.get(passage.text())],
                    )?;
                    match kind {
                        Kind::Conversation => flags | IN_CONVERSATION,
                        _ if passage.is_markup => flags | MARKUP,
                        _ if is_list || saved_on.is_some() => flags | STANDS_ALONE,
                        _ => flags,
                    }
                }
            };
            traits.push(Traits {
                file,
                day: day_number(saved_on.or(heading.1).unwrap_or(day)),
                flags,
            });
        }
        Ok(traits)
    }

    pub fn purge(&self) -> Result<()> {
        Ok(self.sql.execute_batch(
            "INSERT INTO terms (terms) VALUES ('optimize'); PRAGMA wal_checkpoint(TRUNCATE)",
        )?)
    }

    pub fn troubles(&self) -> Result<Vec<String>> {
        let mut query = self.sql.prepare_cached("SELECT path || ' is not searched: ' || trouble FROM files WHERE trouble NOT NULL LIMIT 10")?;
        Ok(query.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }
}

/// The file's name, and on a second line the headings.
fn context_of(name: &str, passage: &Passage) -> String {
    let headings =
        [passage.outer_heading, passage.heading].map(|heading| crate::text::head(heading, 100));
    format!("{name}\n{}", headings.join(" > ").trim_start_matches(" > "))
}

/// One day, with its year.
fn full_date(text: &str) -> Option<NaiveDate> {
    let compact = |format| {
        NaiveDate::parse_and_remainder(text, format)
            .ok()
            .map(|(day, _)| day)
            .filter(|day| (1970..2150).contains(&day.year()))
    };
    if let Some(day) = compact("%d.%m.%Y").or(compact("%Y%m%d")
        .filter(|_| text.bytes().take(8).all(|byte| byte.is_ascii_digit()) && text.len() >= 8))
    {
        return Some(day);
    }
    let long_ago = NaiveDate::from_ymd_opt(1800, 1, 1)?;
    days_named(text, long_ago)
        .filter(|days| days.start() == days.end() && *days.start() > long_ago)
        .map(|days| *days.start())
}

/// By its name, or else by its front matter, or else by its last change.
fn day_of_file(path: &str, passages: &[Passage], modified: NaiveDate) -> NaiveDate {
    let stated = || {
        let mut lines = passages.first()?.raw.lines().map(str::to_lowercase);
        lines.find_map(|line| {
            full_date(line.strip_prefix("date:").or(line.strip_prefix("created:"))?)
        })
    };
    full_date(path.rsplit('/').next().unwrap_or_default())
        .or(full_date(path))
        .or_else(stated)
        .unwrap_or(modified)
}

fn terms_of(text: &str, context: &str) -> (String, u8) {
    let is_label = |(label, _): &(&str, &str)| {
        label.len() <= 48 && label.split_whitespace().count() <= 3 && !label.contains('\n')
    };
    let (label, body) =
        text.split_once(": ").or(text.split_once(":** ")).filter(is_label).unwrap_or(("", text));
    let mut terms = String::new();
    write_terms(body, None, &mut terms);
    let flags = if says_when(&terms) { SAYS_WHEN } else { 0 };
    write_terms(label, Some(LABEL), &mut terms);
    if context.contains(char::is_alphabetic) {
        write_terms(context, Some(CONTEXT), &mut terms);
    }
    (terms, flags | if body.ends_with(['?', '？', '؟']) { ASKS } else { 0 })
}
