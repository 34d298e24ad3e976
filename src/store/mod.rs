//! SQLite. Every change is one transaction, and channels hear of its events only once it commits.

mod audit;
mod changes;
mod checkpoints;
pub mod console;
mod conversations;
mod copies;
mod delegations;
mod inbox;
mod jobs;
mod mail;
mod outbox;
mod questions;
mod runs;
mod spoken;
mod tasks;
pub mod timeline;
mod usage;

use std::cell::{Cell, RefCell};
use std::io::ErrorKind;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, OptionalExtension, Params, Row};
use rusqlite_migration::{M, Migrations};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

pub use self::audit::{AuditEntry, Deed, Outcome};
pub use self::changes::{Change, List};
pub use self::checkpoints::{Node, NodeKind};
pub use self::conversations::{Author, SUMMARY};
pub use self::copies::{DATABASE, RESTORING, Voided, snapshot, void_pending};
pub use self::delegations::Delegation;
pub use self::inbox::Waiting;
pub use self::mail::MailCursor;
pub use self::outbox::{Delivery, Feed};
pub use self::questions::StoredQuestion;
pub use self::runs::{RunId, StoredRun};
pub use self::spoken::Spoken;
pub use self::usage::Spent;
use crate::lock;
use crate::protocol::Event;

/// Append only: a released migration never changes.
const MIGRATIONS: &[M] = &[
    M::up(include_str!("schema-1.sql")),
    M::up(include_str!("schema-2.sql")),
    M::up(include_str!("schema-3.sql")),
    M::up(include_str!("schema-4.sql")),
    M::up(include_str!("schema-5.sql")),
    M::up(include_str!("schema-6.sql")),
    M::up(include_str!("schema-7.sql")),
    M::up(include_str!("schema-8.sql")),
];

#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    connection: Mutex<Connection>,
    listeners: outbox::Listeners,
    questions_changed: watch::Sender<()>,
    tasks_changed: watch::Sender<()>,
}

/// An open transaction. Each table's queries are methods on it, in that table's file.
pub struct Tx<'a> {
    sql: rusqlite::Transaction<'a>,
    enqueued: RefCell<Vec<Delivery>>,
    tasks_changed: Cell<bool>,
}

impl Store {
    pub fn open(file: &Path) -> Result<Self> {
        ensure!(
            !file.with_file_name(RESTORING).exists(),
            "a restore into this home was cut short; run `steward restore --replace` again"
        );
        let cannot = || format!("cannot open {}; is its disk full, or read-only?", file.display());
        let mut connection = Connection::open(file).with_context(cannot)?;
        let format = copies::format_of(&connection).with_context(cannot)?;
        copies::refuse_newer(format, &file.display().to_string())?;
        if (1..MIGRATIONS.len()).contains(&format) {
            copies::keep_before_upgrade(&connection, file, format)?;
        }
        let mut prepare = || -> Result<()> {
            connection.execute_batch(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY",
            )?;
            connection.set_prepared_statement_cache_capacity(128);
            Ok(Migrations::from_slice(MIGRATIONS).to_latest(&mut connection)?)
        };
        prepare().with_context(cannot)?;
        Ok(Self(Arc::new(Shared {
            connection: Mutex::new(connection),
            listeners: <_>::default(),
            questions_changed: watch::Sender::new(()),
            tasks_changed: watch::Sender::new(()),
        })))
    }

    /// A transaction that survives the end of this process.
    pub fn tx<T>(&self, work: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        self.commit(&mut lock(&self.0.connection), work)
    }

    /// Waits for room on a full disk. For the record of something that has happened already.
    pub async fn insist<T>(&self, mut work: impl FnMut(&Tx) -> Result<T>) -> Result<T> {
        loop {
            match self.tx(&mut work) {
                Err(error) if is_passing(&error) => wait_for_room(&error).await,
                result => return result,
            }
        }
    }

    /// A transaction that survives a power cut too, at the price of a wait for the disk.
    pub fn synced_tx<T>(&self, work: impl FnOnce(&Tx) -> Result<T>) -> Result<T> {
        let mut connection = lock(&self.0.connection);
        connection.execute_batch("PRAGMA synchronous = FULL")?;
        let result = self.commit(&mut connection, work);
        connection.execute_batch("PRAGMA synchronous = NORMAL")?;
        result
    }

    fn commit<T>(
        &self,
        connection: &mut Connection,
        work: impl FnOnce(&Tx) -> Result<T>,
    ) -> Result<T> {
        let (enqueued, tasks_changed) = <_>::default();
        let tx = Tx { sql: connection.transaction()?, enqueued, tasks_changed };
        let value = work(&tx)?;
        tx.sql.commit()?;
        if tx.tasks_changed.get() {
            self.0.tasks_changed.send_replace(());
        }
        // Still under the connection's lock, so listeners get events in the order of their ids.
        for delivery in tx.enqueued.take() {
            if matches!(delivery.event, Event::Question(_) | Event::Settled { .. }) {
                self.0.questions_changed.send_replace(());
            }
            self.0.listeners.tell(delivery);
        }
        Ok(value)
    }

    /// Proves that the database takes writes.
    pub fn check(&self) -> Result<String> {
        self.tx(|tx| {
            tx.set_meta("checked", &chrono::Utc::now().to_rfc3339())?;
            let waiting: i64 = tx.one("SELECT count(*) FROM outbox", [], first)?.unwrap_or(0);
            Ok(format!("writable; {waiting} waiting to be delivered"))
        })
    }
}

impl Tx<'_> {
    pub fn meta(&self, key: &str) -> Result<Option<String>> {
        self.one("SELECT value FROM meta WHERE key = ?", [key], first)
    }

    pub fn set_meta(&self, key: &str, value: &str) -> Result<()> {
        self.run("INSERT OR REPLACE INTO meta VALUES (?, ?)", [key, value]).map(drop)
    }

    pub fn remove_meta(&self, key: &str) -> Result<()> {
        self.run("DELETE FROM meta WHERE key = ?", [key]).map(drop)
    }

    fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        Ok(self.sql.prepare_cached(sql)?.execute(values)?)
    }

    fn insert(&self, sql: &str, values: impl Params) -> Result<i64> {
        Ok(self.sql.prepare_cached(sql)?.insert(values)?)
    }

    fn one<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnOnce(&Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        Ok(self.sql.prepare_cached(sql)?.query_row(values, read).optional()?)
    }

    fn all<T>(
        &self,
        sql: &str,
        values: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.sql.prepare_cached(sql)?.query_map(values, read)?.collect::<Result<_, _>>()?)
    }
}

fn first<T: rusqlite::types::FromSql>(row: &Row) -> rusqlite::Result<T> {
    row.get(0)
}

/// A column that holds JSON.
struct Json<T>(T);

impl<T: Serialize> rusqlite::ToSql for Json<T> {
    fn to_sql(&self) -> rusqlite::Result<rusqlite::types::ToSqlOutput<'_>> {
        let text = serde_json::to_string(&self.0);
        Ok(text.map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))?.into())
    }
}

impl<T: DeserializeOwned> rusqlite::types::FromSql for Json<T> {
    fn column_result(value: rusqlite::types::ValueRef<'_>) -> rusqlite::types::FromSqlResult<Self> {
        serde_json::from_str(value.as_str()?)
            .map(Self)
            .map_err(rusqlite::types::FromSqlError::other)
    }
}

/// Whether the error is one of the disk, which may pass, and not one of the data.
pub fn is_passing(error: &anyhow::Error) -> bool {
    use rusqlite::ErrorCode::{CannotOpen, DatabaseBusy, DiskFull, ReadOnly, SystemIoFailure};
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    let kind = error.downcast_ref().map(std::io::Error::kind);
    matches!(code, Some(CannotOpen | DatabaseBusy | DiskFull | ReadOnly | SystemIoFailure))
        || matches!(kind, Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}

pub async fn wait_for_room(error: &anyhow::Error) {
    tracing::error!("nothing can be stored; is the disk full? {error:#}");
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
}
