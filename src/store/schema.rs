//! Makes the tables on first start, and learns the shape of those that are there.

use std::sync::Arc;

use leafd_core::Fault;
use parking_lot::Mutex;

use super::Access;
use super::connection::Pool;
use super::dialect::Dialect;

/// The version of the `leafd_*` tables and of what they hold.
const FORMAT: u64 = 1;

/// What the store and its registry share: the connections, and what was last learnt of the tables.
pub struct Database {
    pub pool: Pool,
    /// Off for a store that is only copied from.
    pub writable: bool,
    pub schema: Mutex<Option<Arc<Schema>>>,
}

impl Database {
    pub fn schema(&self) -> Result<Arc<Schema>, Fault> {
        self.schema.lock().clone().ok_or_else(|| Fault::Unavailable("it has not been reached yet".into()))
    }
}

pub struct Schema {
    pub access: Access,
    /// Whether the account may delete from `leafd_tags`. It need not.
    pub may_delete: bool,
    /// `leaf_alloc`'s comment column, quoted: `description`, or `desc` in older tables.
    pub description: Option<String>,
    /// Whether `update_time` is there and must be set by hand.
    pub stamps_time: bool,
}

impl Schema {
    /// With `writable` off, it changes nothing.
    pub async fn open(pool: &Pool, writable: bool) -> Result<Self, Fault> {
        let dialect = pool.dialect;
        // Nothing is touched in a store that is unsound, or whose format is newer.
        if let Some(defect) = pool.fetch(dialect.defects(), &[]).await?.first() {
            return Err(Fault::Misconfigured(defect.text(0)?));
        }
        if !columns(pool, "leafd_registry").await?.is_empty() {
            permitted(check_format(pool).await)?;
        }
        let mut leaf_columns = columns(pool, "leaf_alloc").await?;
        if leaf_columns.is_empty() && writable {
            pool.fetch(&dialect.create_leaf_alloc(), &[]).await.map_err(without_leaf_alloc)?;
            leaf_columns = columns(pool, "leaf_alloc").await?;
        }
        let has = |wanted: &str| leaf_columns.iter().any(|column| column.eq_ignore_ascii_case(wanted));
        if let Some(missing) = ["biz_tag", "max_id", "step"].into_iter().find(|column| !has(column)) {
            return Err(Fault::Misconfigured(format!("there is no table leaf_alloc with a column {missing}")));
        }
        pool.fetch("SELECT max_id FROM leaf_alloc WHERE 1 = 0", &[]).await.map_err(without_leaf_alloc)?;
        if writable {
            pool.fetch("UPDATE leaf_alloc SET max_id = 0 WHERE 1 = 0", &[]).await.map_err(without_leaf_alloc)?;
        }

        let access = if writable && permitted(prepare_own_tables(pool).await)? {
            Access::Full
        } else if !columns(pool, "leafd_tags").await?.is_empty()
            && permitted(pool.fetch("SELECT tag FROM leafd_tags WHERE 1 = 0", &[]).await)?
        {
            Access::ReadOnly
        } else {
            Access::LeafOnly
        };
        Ok(Self {
            access,
            may_delete: access == Access::Full
                && permitted(pool.fetch("DELETE FROM leafd_tags WHERE 1 = 0", &[]).await)?,
            description: ["description", "desc"].into_iter().find(|name| has(name)).map(|name| dialect.quoted(name)),
            stamps_time: has("update_time") && dialect != Dialect::MySql,
        })
    }
}

async fn prepare_own_tables(pool: &Pool) -> Result<(), Fault> {
    let dialect = pool.dialect;
    for (table, create) in [("leafd_registry", dialect.create_registry()), ("leafd_tags", dialect.create_tags())] {
        if columns(pool, table).await?.is_empty() {
            pool.fetch(&create, &[]).await?;
        }
    }
    // These change no row, and fail if the account couldn't.
    pool.fetch("UPDATE leafd_tags SET rate = 0 WHERE 1 = 0", &[]).await?;
    pool.fetch("INSERT INTO leafd_tags (tag) SELECT tag FROM leafd_tags WHERE 1 = 0", &[]).await?;
    if !check_format(pool).await? {
        let insert = format!("INSERT INTO leafd_registry (name, content) VALUES ('format', '{FORMAT}')");
        pool.fetch(&format!("{insert} {}", dialect.unless_present("name")), &[]).await?;
        if dialect == Dialect::Sqlite {
            // Into the main file, which is then never taken for a new store, whatever becomes of the log.
            pool.fetch("PRAGMA wal_checkpoint(PASSIVE)", &[]).await?;
        }
    }
    Ok(())
}

/// Whether a format is recorded.
async fn check_format(pool: &Pool) -> Result<bool, Fault> {
    let rows = pool.fetch("SELECT content FROM leafd_registry WHERE name = 'format'", &[]).await?;
    match rows.first().map(|row| row.text(0)).transpose()? {
        Some(format) if format.parse() != Ok(FORMAT) => Err(Fault::Misconfigured(format!(
            "the store has format {}, and this leafd reads format {FORMAT}: upgrade leafd",
            format.escape_debug()
        ))),
        format => Ok(format.is_some()),
    }
}

pub async fn columns(pool: &Pool, table: &str) -> Result<Vec<String>, Fault> {
    pool.fetch(pool.dialect.columns(), &[table.into()]).await?.iter().map(|row| row.text(0)).collect()
}

fn permitted<T>(outcome: Result<T, Fault>) -> Result<bool, Fault> {
    match outcome {
        Err(Fault::Denied(_)) => Ok(false),
        outcome => outcome.map(|_| true),
    }
}

fn without_leaf_alloc(fault: Fault) -> Fault {
    match fault {
        Fault::Denied(cause) => {
            Fault::Misconfigured(format!("the account needs SELECT and UPDATE on a table leaf_alloc: {cause}"))
        }
        other => other,
    }
}
