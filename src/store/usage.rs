//! Tokens and their cost, by day and by run, and what they count against.

use anyhow::Result;
use rusqlite::{Row, params};
use serde::{Deserialize, Serialize};

use super::{RunId, Tx, first};
use crate::model::Usage;
use crate::text::grouped;

/// Providers charge about this many times less for a cached token, so budgets do too.
const CACHED_DISCOUNT: u64 = 10;
const RAISED_KEY: &str = "budget.raised";
const SUMS: &str = "total(input_tokens), total(cached_tokens), total(output_tokens), \
    total(unpriced_tokens), total(dollars)";

/// Its JSON is stored data.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Spent {
    /// With `cached`.
    pub input: u64,
    pub cached: u64,
    pub output: u64,
    /// Tokens that `dollars` leaves out.
    pub unpriced: u64,
    pub dollars: f64,
}

impl Spent {
    /// What counts against a budget.
    pub fn charged(&self) -> u64 {
        self.input - self.cached + self.cached / CACHED_DISCOUNT + self.output
    }
}

impl std::fmt::Display for Spent {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { input, cached, output, unpriced, dollars } = *self;
        let cost = match dollars {
            _ if unpriced > 0 && dollars == 0.0 => "price unknown".into(),
            _ if unpriced > 0 => {
                format!("${dollars:.2} and {} tokens of unknown price", grouped(unpriced))
            }
            ..0.1 => format!("${dollars:.4}"),
            _ => format!("${dollars:.2}"),
        };
        let cached = cached * 100 / input.max(1);
        write!(
            formatter,
            "{} in ({cached}% cached), {} out, {cost}",
            grouped(input),
            grouped(output)
        )
    }
}

pub(super) fn read(row: &Row) -> rusqlite::Result<Spent> {
    let count = |column| row.get(column).map(|sum: f64| sum as u64);
    Ok(Spent {
        input: count(0)?,
        cached: count(1)?,
        output: count(2)?,
        unpriced: count(3)?,
        dollars: row.get(4)?,
    })
}

fn read_named(row: &Row) -> rusqlite::Result<(String, Spent)> {
    Ok((row.get(5)?, read(row)?))
}

impl Tx<'_> {
    pub fn add_usage(&self, day: &str, conversation: &str, run: RunId, usage: Usage) -> Result<()> {
        let Usage { input, cached, output, dollars, .. } = usage;
        let (unpriced, dollars) = dollars.map_or((input + output, 0.0), |dollars| (0, dollars));
        let more = "input_tokens = input_tokens + ?1, cached_tokens = cached_tokens + ?2,
            output_tokens = output_tokens + ?3, unpriced_tokens = unpriced_tokens + ?4, dollars = dollars + ?5";
        self.run(
            &format!(
                "INSERT INTO usage (input_tokens, cached_tokens, output_tokens, unpriced_tokens, dollars, day, conversation)
                 VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET {more}"
            ),
            params![input, cached, output, unpriced, dollars, day, conversation],
        )?;
        let spent = Spent {
            input: input.into(),
            cached: cached.into(),
            output: output.into(),
            ..<_>::default()
        };
        self.run(
            &format!("UPDATE runs SET {more}, charged_tokens = charged_tokens + ?6 WHERE id = ?7"),
            params![input, cached, output, unpriced, dollars, spent.charged() as i64, run],
        )
        .map(drop)
    }

    pub fn spent_on(&self, day: &str) -> Result<Spent> {
        Ok(self
            .one(&format!("SELECT {SUMS} FROM usage WHERE day = ?"), [day], read)?
            .unwrap_or_default())
    }

    pub fn spent_since(&self, day: &str) -> Result<Spent> {
        Ok(self
            .one(&format!("SELECT {SUMS} FROM usage WHERE day >= ?"), [day], read)?
            .unwrap_or_default())
    }

    /// From this day on, in the conversations whose ids match this GLOB.
    pub fn spent_in(&self, pattern: &str, day: &str) -> Result<Spent> {
        let sql = format!("SELECT {SUMS} FROM usage WHERE day >= ? AND conversation GLOB ?");
        Ok(self.one(&sql, [day, pattern], read)?.unwrap_or_default())
    }

    /// Newest first.
    pub fn spent_by_day(&self, since: &str) -> Result<Vec<(String, Spent)>> {
        let sql =
            format!("SELECT {SUMS}, day FROM usage WHERE day >= ? GROUP BY day ORDER BY day DESC");
        self.all(&sql, [since], read_named)
    }

    /// The requests that have used the most since this time.
    pub fn spent_by_request(&self, since: i64, limit: u32) -> Result<Vec<(String, Spent)>> {
        // Ids rise with time, so the search for the first run of the period starts from the end.
        let sql = format!(
            "SELECT {SUMS}, request FROM runs WHERE input_tokens > 0
             AND id > coalesce((SELECT id FROM runs WHERE at < ? ORDER BY id DESC LIMIT 1), 0)
             GROUP BY request ORDER BY 5 DESC, total(input_tokens + output_tokens) DESC LIMIT ?"
        );
        self.all(&sql, params![since, limit], read_named)
    }

    /// The day's limit, if the owner has said to go on past `budget.daily_tokens`.
    pub fn raised_limit(&self, day: &str) -> Result<Option<u64>> {
        Ok(self.meta(RAISED_KEY)?.and_then(|raised| raised.strip_prefix(day)?.trim().parse().ok()))
    }

    pub fn raise_limit(&self, day: &str, limit: u64) -> Result<()> {
        self.set_meta(RAISED_KEY, &format!("{day} {limit}"))
    }

    /// The run's steps and tokens since it began, or since [`Self::renew_run_budget`].
    pub fn charged_to(&self, run: RunId) -> Result<(u32, u64)> {
        let sql = "SELECT steps, charged_tokens FROM runs WHERE id = ?";
        let read = |row: &Row| Ok((row.get(0)?, row.get::<_, i64>(1)?.unsigned_abs()));
        Ok(self.one(sql, [run], read)?.unwrap_or_default())
    }

    pub fn count_step(&self, run: RunId) -> Result<()> {
        self.run("UPDATE runs SET steps = steps + 1 WHERE id = ?", [run]).map(drop)
    }

    pub fn renew_run_budget(&self, run: RunId) -> Result<()> {
        self.run("UPDATE runs SET steps = 0, charged_tokens = 0 WHERE id = ?", [run]).map(drop)
    }

    /// Runs ever begun; and the messages, events and questions that wait now.
    pub fn backlog(&self) -> Result<[i64; 4]> {
        let count = |sql| anyhow::Ok(self.one(sql, [], first)?.unwrap_or(0));
        Ok([
            count("SELECT coalesce(max(id), 0) FROM runs")?,
            count("SELECT count(*) FROM inbox")?,
            count("SELECT count(*) FROM outbox")?,
            count("SELECT count(*) FROM questions WHERE verdict IS NULL")?,
        ])
    }
}
