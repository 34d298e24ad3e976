//! Each passage's embedding, a byte for each dimension, and how like a query's they are.

use anyhow::Result;
use rusqlite::{OptionalExtension, params};

use super::index::{Index, STANDS_ALONE};
use super::{Passage, Search};
use crate::text;

/// Small models read no further.
const LONGEST_EMBEDDED: usize = 1000;
/// What likeness counts for, by a passage's distance after the one that has it.
const NEIGHBOURS: [(isize, f32); 4] = [(-2, 0.1), (-1, 0.15), (1, 0.33), (2, 0.1)];
const OWN: f32 = 0.5;
const BEST_OF_FILE: f32 = 0.35;
/// Models differ in how alike they find unrelated texts, so this is measured from the mean.
const CLOSE: f32 = 0.3;
/// So that a close passage comes before the neighbours that it lifts.
const FOR_CLOSE: f32 = 0.5;

pub struct Likeness {
    pub scores: Vec<f32>,
    above_mean: Vec<f32>,
}

impl Likeness {
    pub fn is_close(&self, number: usize) -> bool {
        self.above_mean[number] >= CLOSE
    }
}

fn pack(vector: &[f32]) -> Vec<u8> {
    let largest = vector.iter().fold(f32::MIN_POSITIVE, |largest, value| value.abs().max(largest));
    vector.iter().map(|value| (value / largest * 127.0).round() as i8 as u8).collect()
}

fn dot(a: &[u8], b: &[u8]) -> f32 {
    a.iter().zip(b).map(|(a, b)| i32::from(*a as i8) * i32::from(*b as i8)).sum::<i32>() as f32
}

/// A passage with no vector yet counts as average.
pub fn likeness(index: &Index, query: &[f32]) -> Result<Likeness> {
    let (query, mut cosines) = (pack(query), Vec::new());
    let (mut stored, length) = (
        index.sql.prepare_cached("SELECT id, vector FROM vectors WHERE length(vector) = ?")?,
        dot(&query, &query),
    );
    let mut rows = stored.query([query.len() as i64])?;
    while let Some(row) = rows.next()? {
        let vector = row.get_ref(1)?.as_blob()?;
        cosines.push((
            index.number_of(row.get(0)?),
            dot(&query, vector) / (length * dot(vector, vector)).sqrt().max(1.0),
        ));
    }
    let average = |sum: f32| sum / cosines.len().max(1) as f32;
    let mean = average(cosines.iter().map(|(_, cosine)| cosine).sum());
    let spread =
        average(cosines.iter().map(|(_, cosine)| (cosine - mean).powi(2)).sum()).sqrt().max(0.01);
    let (mut above_mean, mut scores) =
        (vec![0.0; index.traits.len()], Vec::with_capacity(index.traits.len()));
    cosines.iter().for_each(|(number, cosine)| above_mean[*number] = cosine - mean);
    for traits in index.traits.chunk_by(|a, b| a.file == b.file) {
        let own = &above_mean[scores.len()..][..traits.len()];
        let best = own.iter().copied().fold(f32::MIN, f32::max);
        scores.extend((0..own.len()).map(|place| {
            let lent = |(distance, weight): &(isize, f32)| {
                Some(weight * own.get(place.checked_add_signed(-distance)?)?)
            };
            let bonus = if own[place] >= CLOSE { FOR_CLOSE } else { 0.0 };
            bonus
                + match traits[place].flags & STANDS_ALONE {
                    0 => {
                        (OWN * own[place]
                            + NEIGHBOURS.iter().filter_map(lent).sum::<f32>()
                            + BEST_OF_FILE * best)
                            / spread
                    }
                    _ => (2.0 * OWN + BEST_OF_FILE) * own[place] / spread,
                }
        }));
    }
    Ok(Likeness { scores, above_mean })
}

/// A passage that has no vector.
pub struct Unembedded {
    id: i64,
    text: String,
}

impl Unembedded {
    pub fn input(&self) -> &str {
        text::head(Passage::split_origin(&self.text).0, LONGEST_EMBEDDED)
    }
}

impl Search {
    /// Vectors from any other embedder are dropped.
    pub fn unembedded(&self, embedder: &str, limit: u32) -> Result<Vec<Unembedded>> {
        self.with_index(|index| {
            let known: Option<String> = index.sql.query_row("SELECT name FROM embedder", [], |row| row.get(0)).optional()?;
            if known.as_deref() != Some(embedder) {
                index.sql.execute_batch("UPDATE vectors SET vector = NULL WHERE vector NOT NULL; DELETE FROM embedder")?;
                index.sql.execute("INSERT INTO embedder VALUES (?)", [embedder])?;
            }
            let sql = "SELECT id, text FROM vectors INDEXED BY missing_vectors CROSS JOIN passages USING (id) WHERE vector IS NULL LIMIT ?";
            let mut query = index.sql.prepare_cached(sql)?;
            Ok(query.query_map([limit], |row| Ok(Unembedded { id: row.get(0)?, text: row.get(1)? }))?.collect::<Result<_, _>>()?)
        })
    }

    /// A passage that has changed meanwhile is passed over.
    pub fn embed(&self, passages: &[Unembedded], vectors: &[Vec<f32>]) -> Result<()> {
        self.with_index(|index| {
            let tx = index.sql.transaction()?;
            for (Unembedded { id, text }, vector) in passages.iter().zip(vectors) {
                let sql = "UPDATE vectors SET vector = ?1 WHERE id = (SELECT id FROM passages WHERE id = ?2 AND text = ?3)";
                tx.prepare_cached(sql)?.execute(params![pack(vector), id, text])?;
            }
            Ok(tx.commit()?)
        })
    }
}
