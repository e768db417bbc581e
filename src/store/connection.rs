//! Connections and transactions, the same for the three databases.
//!
//! A connection is reused only after its work has ended cleanly. An error, a timeout or a cancelled caller drops it,
//! which rolls back what it began. sqlx's pools do the opposite, and a frozen server would use them up for good.

use std::fmt::Write;
use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::mysql::{MySqlConnection, MySqlRow};
use sqlx::postgres::{PgConnection, PgRow};
use sqlx::sqlite::{SqliteConnection, SqliteRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Row as _};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Location;
use super::dialect::Dialect;
use crate::fault::{Fault, within};

/// Less than the `wait_timeout` after which MySQL closes a session.
const MAX_IDLE: Duration = Duration::from_secs(5);
const CONNECT: Duration = Duration::from_secs(3);

/// Runs the same code on whichever database's type is inside.
macro_rules! on_any {
    ($kind:ident, $value:expr, $inner:ident => $body:expr) => {
        match $value {
            $kind::Sqlite($inner) => $body,
            $kind::MySql($inner) => $body,
            $kind::Postgres($inner) => $body,
        }
    };
}

#[derive(Clone, Copy)]
pub enum Param<'a> {
    Text(Option<&'a str>),
    Integer(Option<i64>),
}

impl<'a> From<&'a str> for Param<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(Some(text))
    }
}

impl From<u64> for Param<'_> {
    fn from(number: u64) -> Self {
        Self::Integer(Some(number.try_into().expect("values end at i64::MAX")))
    }
}

pub enum Row {
    Sqlite(SqliteRow),
    MySql(MySqlRow),
    Postgres(PgRow),
}

/// Unchecked, because users' tables have these columns under many type names.
impl Row {
    pub fn integer(&self, column: usize) -> Result<Option<i64>, Fault> {
        on_any!(Row, self, row => row.try_get_unchecked(column)).map_err(unreadable)
    }

    /// NULL and negative numbers read as 0.
    pub fn count(&self, column: usize) -> Result<u64, Fault> {
        Ok(self.integer(column)?.unwrap_or(0).max(0) as u64)
    }

    /// NULL reads as empty.
    pub fn text(&self, column: usize) -> Result<String, Fault> {
        let bytes: Option<&[u8]> = on_any!(Row, self, row => row.try_get_unchecked(column)).map_err(unreadable)?;
        Ok(String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned())
    }
}

fn unreadable(error: sqlx::Error) -> Fault {
    Fault::Misconfigured(error.to_string())
}

enum Driver {
    Sqlite(SqliteConnection),
    MySql(MySqlConnection),
    Postgres(PgConnection),
}

struct Connection {
    driver: Driver,
    /// The open SQLite transaction, which is set once it has committed. See [`Session::commit`].
    shared: Option<Arc<AtomicBool>>,
}

impl Connection {
    /// Says goodbye, or MySQL would log a warning for each.
    async fn close(self) {
        let _ = on_any!(Driver, self.driver, driver => driver.close().await);
    }
}

pub struct Pool {
    location: Location,
    idle: Mutex<Vec<(Connection, Instant)>>,
    /// SQLite has one writer, so it gets one connection. A server's are limited by what the service does at once.
    turns: Semaphore,
    made: AtomicU32,
}

impl Pool {
    pub fn new(location: Location) -> Self {
        let turns = Semaphore::new(if location.dialect() == Dialect::Sqlite { 1 } else { 32 });
        Self { location, idle: Mutex::default(), turns, made: 0.into() }
    }

    pub fn dialect(&self) -> Dialect {
        self.location.dialect()
    }

    /// The store holds keys, and SQLite would make its file readable by all. If this fails, connecting says why.
    pub fn make_private_file(&self) {
        // Never one that exists: closing a descriptor would release SQLite's locks on the file.
        let _ = self.location.path().map(|path| File::options().write(true).create_new(true).mode(0o600).open(path));
    }

    pub fn connections_made(&self) -> u32 {
        self.made.load(SeqCst)
    }

    pub async fn session(&self) -> Result<Session<'_>, Fault> {
        let turn = self.turns.acquire().await.expect("the semaphore is never closed");
        let idle = {
            let mut idle = self.idle.lock();
            let stale = |(_, since): &mut (_, Instant)| self.dialect() != Dialect::Sqlite && since.elapsed() > MAX_IDLE;
            for (connection, _) in idle.extract_if(.., stale) {
                tokio::spawn(tokio::time::timeout(CONNECT, connection.close()));
            }
            idle.pop()
        };
        let connection = match idle {
            Some((connection, _)) => connection,
            None => within(CONNECT, async { self.connect().await.map_err(|error| self.fault(error)) }).await?,
        };
        Ok(Session { pool: self, connection, _turn: turn })
    }

    pub async fn fetch(&self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>, Fault> {
        let mut session = self.session().await?;
        let rows = session.fetch(sql, params).await?;
        session.release();
        Ok(rows)
    }

    /// Closes what is idle. That makes SQLite fold its log into the main file.
    pub async fn close(&self) {
        let _turn = self.turns.acquire().await;
        let idle = std::mem::take(&mut *self.idle.lock());
        for (connection, _) in idle {
            connection.close().await;
        }
    }

    async fn connect(&self) -> sqlx::Result<Connection> {
        // SQLite would take a file of one byte for an empty one, and write a new database over it.
        if self.location.path().is_some_and(|path| path.metadata().is_ok_and(|file| file.len() == 1)) {
            return Err(sqlx::Error::Configuration("the file is truncated to one byte".into()));
        }
        let driver = match &self.location {
            Location::Sqlite(options) => Driver::Sqlite(options.connect().await?),
            Location::Postgres(options) => Driver::Postgres(options.connect().await?),
            Location::MySql(options) => {
                let mut driver = options.connect().await?;
                sqlx::raw_sql(Dialect::MYSQL_SESSION).execute(&mut driver).await?;
                Driver::MySql(driver)
            }
        };
        self.made.fetch_add(1, SeqCst);
        Ok(Connection { driver, shared: None })
    }

    fn fault(&self, error: sqlx::Error) -> Fault {
        let fault = self.dialect().fault(error);
        if let Fault::Unavailable(_) = fault {
            // The others lead to the same dead or demoted server, and its address may lead to a new one by now.
            self.idle.lock().clear();
        }
        fault
    }
}

pub struct Session<'a> {
    pool: &'a Pool,
    connection: Connection,
    _turn: SemaphorePermit<'a>,
}

/// Builds a query. The text is this module's own; whatever comes from users is a parameter.
macro_rules! query {
    ($sql:expr, $params:expr) => {
        $params.iter().fold(sqlx::query(AssertSqlSafe($sql)), |query, param| match *param {
            Param::Text(text) => query.bind(text),
            Param::Integer(number) => query.bind(number),
        })
    };
}

impl Session<'_> {
    pub async fn fetch(&mut self, sql: &str, params: &[Param<'_>]) -> Result<Vec<Row>, Fault> {
        let sql = self.numbered(sql);
        match &mut self.connection.driver {
            Driver::Sqlite(driver) => query!(sql, params).map(Row::Sqlite).fetch_all(driver).await,
            Driver::MySql(driver) => query!(sql, params).map(Row::MySql).fetch_all(driver).await,
            Driver::Postgres(driver) => query!(sql, params).map(Row::Postgres).fetch_all(driver).await,
        }
        .map_err(|error| self.pool.fault(error))
    }

    /// Returns the number of rows matched.
    pub async fn execute(&mut self, sql: &str, params: &[Param<'_>]) -> Result<u64, Fault> {
        let sql = self.numbered(sql);
        on_any!(Driver, &mut self.connection.driver, driver => {
            query!(sql, params).execute(driver).await.map(|done| done.rows_affected())
        })
        .map_err(|error| self.pool.fault(error))
    }

    async fn run(&mut self, sql: &'static str) -> Result<(), Fault> {
        on_any!(Driver, &mut self.connection.driver, driver => sqlx::raw_sql(sql).execute(driver).await.map(drop))
            .map_err(|error| self.pool.fault(error))
    }

    fn numbered(&self, sql: &str) -> String {
        if self.pool.dialect() != Dialect::Postgres {
            return sql.into();
        }
        let mut pieces = sql.split('?');
        let mut numbered = String::from(pieces.next().unwrap_or_default());
        for (piece, number) in pieces.zip(1..) {
            let _ = write!(numbered, "${number}{piece}");
        }
        numbered
    }

    pub async fn begin(mut self) -> Result<Self, Fault> {
        if self.connection.shared.is_none() {
            self.run(self.pool.dialect().begin()).await?;
            self.connection.shared = (self.pool.dialect() == Dialect::Sqlite).then(Arc::default);
        }
        Ok(self)
    }

    /// SQLite syncs once for all who are queued: this leaves the transaction open and goes to the back of the queue,
    /// those ahead add their writes, and the first whose turn comes again commits for everyone.
    pub async fn commit(mut self) -> Result<(), Fault> {
        let Some(committed) = self.connection.shared.clone() else {
            self.run_commit().await?;
            self.release();
            return Ok(());
        };
        let pool = self.pool;
        self.release();
        let mut session = pool.session().await?;
        if session.connection.shared.take_if(|open| Arc::ptr_eq(open, &committed)).is_some() {
            session.run_commit().await?;
            committed.store(true, SeqCst);
        }
        session.release();
        committed.load(SeqCst).then_some(()).ok_or_else(|| Fault::Unavailable("the commit failed".into()))
    }

    /// What fails a commit need not be the caller's own write, so it never counts as a refusal of that.
    async fn run_commit(&mut self) -> Result<(), Fault> {
        self.run("COMMIT").await.map_err(|fault| match fault {
            Fault::Rejected(cause) | Fault::Denied(cause) => Fault::Unavailable(format!("the commit failed: {cause}")),
            other => other,
        })
    }

    /// Ends a transaction in which SQLite has nothing to undo: others' writes may be waiting in it.
    pub async fn abandon(mut self) {
        if self.connection.shared.is_some() {
            let _ = self.commit().await;
        } else if self.run("ROLLBACK").await.is_ok() {
            self.release();
        }
    }

    pub fn release(self) {
        self.pool.idle.lock().push((self.connection, Instant::now()));
    }
}
