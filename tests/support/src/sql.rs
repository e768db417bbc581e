//! One connection to a database, with every value as text.

use sqlx::{AssertSqlSafe, ColumnIndex, Connection, Decode, MySqlConnection, PgConnection, Row, SqliteConnection};
use tokio::runtime::{Builder, Runtime};

use crate::PATIENCE;

enum Link {
    Sqlite(SqliteConnection),
    MySql(MySqlConnection),
    Postgres(PgConnection),
}

pub struct Session {
    link: Link,
    runtime: Runtime,
}

impl Session {
    pub fn connect(url: &str) -> Result<Self, sqlx::Error> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let link = finish(&runtime, async {
            Ok(match url.split(':').next() {
                Some("sqlite") => Link::Sqlite(SqliteConnection::connect(&format!("{url}?mode=rwc")).await?),
                Some("mysql") => Link::MySql(MySqlConnection::connect(url).await?),
                _ => Link::Postgres(PgConnection::connect(url).await?),
            })
        })?;
        Ok(Self { link, runtime })
    }

    /// Runs one statement or several, and returns the rows of them all. NULL comes as `NULL`.
    #[track_caller]
    pub fn sql(&mut self, statements: &str) -> Vec<Vec<String>> {
        self.try_sql(statements).unwrap_or_else(|error| panic!("{statements}: {error}"))
    }

    pub fn try_sql(&mut self, statements: &str) -> Result<Vec<Vec<String>>, sqlx::Error> {
        let query = sqlx::raw_sql(AssertSqlSafe(statements));
        finish(&self.runtime, async {
            match &mut self.link {
                Link::Sqlite(link) => query.fetch_all(link).await?.iter().map(texts).collect(),
                Link::MySql(link) => query.fetch_all(link).await?.iter().map(texts).collect(),
                Link::Postgres(link) => query.fetch_all(link).await?.iter().map(texts).collect(),
            }
        })
    }
}

fn finish<T>(runtime: &Runtime, work: impl Future<Output = Result<T, sqlx::Error>>) -> Result<T, sqlx::Error> {
    runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await.expect("the database answers") })
}

fn texts<R: Row>(row: &R) -> Result<Vec<String>, sqlx::Error>
where
    usize: ColumnIndex<R>,
    String: for<'r> Decode<'r, R::Database>,
{
    let text = |column| Ok(row.try_get_unchecked::<Option<String>, _>(column)?.unwrap_or_else(|| "NULL".into()));
    (0..row.len()).map(text).collect()
}
