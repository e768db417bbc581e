//! Connections and transactions, the same for the three databases.
//!
//! A connection is reused only after its work has ended cleanly. An error, a timeout or a cancelled caller drops it,
//! which rolls back what it began. sqlx's pools do the opposite, and a frozen server would use them up for good.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use leafd_core::Fault;
use parking_lot::Mutex;
use sqlx::mysql::{MySqlConnection, MySqlRow};
use sqlx::postgres::{PgConnection, PgRow};
use sqlx::sqlite::{SqliteConnection, SqliteRow};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Row as _};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Location;
use super::dialect::Dialect;
use super::location::Driver;
use crate::waiting::within;

/// Less than the `wait_timeout` after which MySQL closes a session.
const MAX_IDLE: Duration = Duration::from_secs(5);
const CONNECT: Duration = Duration::from_secs(3);
/// The time limit for a statement that waits for no lock.
pub const QUICK: Duration = Duration::from_secs(3);
/// For one that reads a whole table, or may wait out a frozen node's lock.
pub const SLOW: Duration = Duration::from_secs(12);
/// How long a lock is usually waited for. The server ends a frozen node's transaction sooner.
pub const LOCK_WAIT: Duration = Duration::from_secs(10);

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

#[derive(Clone, PartialEq)]
pub enum Param {
    Text(Option<String>),
    Integer(Option<i64>),
}

impl From<&str> for Param {
    fn from(text: &str) -> Self {
        Self::Text(Some(text.into()))
    }
}

impl From<u64> for Param {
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

enum Connection {
    Sqlite(SqliteConnection),
    MySql(MySqlConnection),
    Postgres(PgConnection),
}

impl Connection {
    /// Says goodbye, or MySQL would log a warning for each.
    async fn close(self) {
        let _ = on_any!(Connection, self, driver => driver.close().await);
    }
}

pub struct Pool {
    pub location: Location,
    pub dialect: Dialect,
    idle: Mutex<Vec<(Connection, Instant)>>,
    /// SQLite has one writer, so it gets one connection. A server's are limited by what the node does at once.
    turns: Semaphore,
    /// How many connections have been made.
    pub made: AtomicU32,
}

impl Pool {
    pub fn new(location: Location) -> Self {
        let turns = Semaphore::new(if location.dialect() == Dialect::Sqlite { 1 } else { 32 });
        Self { dialect: location.dialect(), location, idle: Mutex::default(), turns, made: 0.into() }
    }

    /// Leaf's table, as a statement names it.
    pub fn leaf_table(&self) -> String {
        self.dialect.quoted(self.location.table.as_str())
    }

    /// The store holds keys, and SQLite would make its file readable by all. If this fails, connecting says why.
    pub fn make_private_file(&self) {
        // Never one that exists: closing a descriptor would release SQLite's locks on the file.
        let _ = self.location.path().map(|path| File::options().write(true).create_new(true).mode(0o600).open(path));
    }

    pub async fn session(&self) -> Result<Session<'_>, Fault> {
        let turn = self.turns.acquire().await.expect("the semaphore is never closed");
        let idle = {
            let mut idle = self.idle.lock();
            let stale = |(_, since): &mut (_, Instant)| self.dialect != Dialect::Sqlite && since.elapsed() > MAX_IDLE;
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

    /// Begins a transaction whose statements each wait at most `patience` for a row's lock.
    pub async fn begin(&self, patience: Duration) -> Result<Session<'_>, Fault> {
        let mut session = self.session().await?;
        session.run(&self.dialect.begin(patience)).await?;
        Ok(session)
    }

    pub async fn fetch(&self, sql: &str, params: &[Param]) -> Result<Vec<Row>, Fault> {
        let mut session = self.session().await?;
        session.fetch(sql, params).await.inspect(|_| session.release())
    }

    /// Closes what is idle. SQLite removes its log when its last connection closes.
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
        let connection = match &self.location.driver {
            Driver::Sqlite(options) => Connection::Sqlite(options.connect().await?),
            Driver::Postgres(options) => Connection::Postgres(options.connect().await?),
            Driver::MySql(options) => {
                let mut driver = options.connect().await?;
                sqlx::raw_sql(Dialect::MYSQL_SESSION).execute(&mut driver).await?;
                Connection::MySql(driver)
            }
        };
        self.made.fetch_add(1, SeqCst);
        Ok(connection)
    }

    fn fault(&self, error: sqlx::Error) -> Fault {
        let fault = self.dialect.fault(error);
        if let Fault::Unavailable(_) = fault {
            // The others lead to the same dead or demoted server, and its address may lead to a new one by now.
            self.idle.lock().clear();
        }
        fault
    }
}

pub struct Session<'a> {
    pub pool: &'a Pool,
    connection: Connection,
    _turn: SemaphorePermit<'a>,
}

/// Builds a query. The text is this module's own, but for a checked table name. All else from users is a parameter.
macro_rules! query {
    ($sql:expr, $params:expr) => {
        $params.iter().fold(sqlx::query(AssertSqlSafe($sql)), |query, param| match param {
            Param::Text(text) => query.bind(text.as_deref()),
            Param::Integer(number) => query.bind(*number),
        })
    };
}

impl Session<'_> {
    pub async fn fetch(&mut self, sql: &str, params: &[Param]) -> Result<Vec<Row>, Fault> {
        let sql = self.pool.dialect.with_parameters(sql);
        match &mut self.connection {
            Connection::Sqlite(driver) => query!(sql, params).map(Row::Sqlite).fetch_all(driver).await,
            Connection::MySql(driver) => query!(sql, params).map(Row::MySql).fetch_all(driver).await,
            Connection::Postgres(driver) => query!(sql, params).map(Row::Postgres).fetch_all(driver).await,
        }
        .map_err(|error| self.pool.fault(error))
    }

    /// Returns the number of rows matched.
    pub async fn execute(&mut self, sql: &str, params: &[Param]) -> Result<u64, Fault> {
        let sql = self.pool.dialect.with_parameters(sql);
        on_any!(Connection, &mut self.connection, driver => {
            query!(sql, params).execute(driver).await.map(|done| done.rows_affected())
        })
        .map_err(|error| self.pool.fault(error))
    }

    async fn run(&mut self, sql: &str) -> Result<(), Fault> {
        let sql = AssertSqlSafe(sql);
        on_any!(Connection, &mut self.connection, driver => sqlx::raw_sql(sql).execute(driver).await.map(drop))
            .map_err(|error| self.pool.fault(error))
    }

    pub async fn commit(mut self) -> Result<(), Fault> {
        match self.run(self.pool.dialect.commit()).await {
            // What fails a commit need not be the caller's own write, so it never counts as a refusal of that.
            Err(Fault::Rejected(why) | Fault::Denied(why)) => {
                Err(Fault::Unavailable(format!("the commit failed: {why}")))
            }
            outcome => outcome.map(|()| self.release()),
        }
    }

    pub async fn roll_back(mut self) {
        if self.run(self.pool.dialect.roll_back()).await.is_ok() {
            self.release();
        }
    }

    /// Ends the transaction after a failure. One that only met another's lock leaves a connection fit to use again.
    pub async fn fail<T>(self, fault: Fault) -> Result<T, Fault> {
        if let Fault::Busy(_) = fault {
            self.roll_back().await;
        }
        Err(fault)
    }

    pub fn release(self) {
        self.pool.idle.lock().push((self.connection, Instant::now()));
    }
}
