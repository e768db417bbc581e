//! Makes the tables, and learns the shape of those that are there.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use leafd_core::records::{FORMAT, json};
use leafd_core::{Fault, Token};
use parking_lot::Mutex;

use super::Access;
use super::connection::Pool;
use super::dialect::{ALLOWANCE_COLUMN, Dialect};
use crate::registry::records::{FORMAT_KEY, LEAFS_TABLE, STORE_ID};

/// Every other statement on a table queues behind one that waits to alter it.
const ALTER_WAIT: Duration = Duration::from_millis(250);

/// What the store and its registry share: the connections, and what was last learnt of the tables.
pub struct Database {
    pub pool: Pool,
    /// Off for a store that is only copied from.
    pub writable: bool,
    pub schema: Mutex<Option<Arc<Schema>>>,
    /// The account has been refused when it tried to make the `leafd_*` tables.
    pub may_not_make: AtomicBool,
}

impl Database {
    pub fn schema(&self) -> Result<Arc<Schema>, Fault> {
        self.schema.lock().clone().ok_or_else(|| Fault::Unavailable("it has not been opened yet".into()))
    }
}

pub struct Schema {
    pub access: Access,
    pub reads_registry: bool,
    /// Whether Leaf's table was there before leafd.
    pub shares_leafs_table: bool,
    /// Whether `leafd_tags` has the column. Without it, each node knows only the allowances that it has heard of.
    pub keeps_allowances: bool,
    /// Whether the account may delete from `leafd_tags`. It need not.
    pub may_delete: bool,
    /// `leaf_alloc`'s comment column, quoted: `description`, or `desc` in older tables.
    pub description: Option<String>,
    /// Whether `update_time` is there and must be set by hand.
    pub stamps_time: bool,
}

impl Database {
    /// `Err` inside has what the store is instead, if it has not been made.
    pub async fn inspect(&self) -> Result<Result<Schema, Access>, Fault> {
        let (pool, dialect) = (&self.pool, self.pool.dialect);
        // Nothing is touched in a store that is unsound, or whose format is newer.
        if let Some(defect) = pool.fetch(dialect.defects(), &[]).await?.first() {
            return Err(Fault::Misconfigured(defect.text(0)?));
        }
        let reads_registry = !columns(pool, "leafd_registry").await?.is_empty() && permitted(check_format(pool).await)?;
        let leaf_columns = columns(pool, "leaf_alloc").await?;
        if leaf_columns.is_empty() {
            return Ok(Err(Access::Unmade { has_leaf_table: false }));
        }
        let has = |wanted: &str| leaf_columns.iter().any(|column| column.eq_ignore_ascii_case(wanted));
        if let Some(missing) = ["biz_tag", "max_id", "step"].into_iter().find(|column| !has(column)) {
            return Err(Fault::Misconfigured(format!("there is no table leaf_alloc with a column {missing}")));
        }
        pool.fetch("SELECT max_id FROM leaf_alloc WHERE 1 = 0", &[]).await.map_err(without_leaf_alloc)?;
        if self.writable {
            pool.fetch("UPDATE leaf_alloc SET max_id = 0 WHERE 1 = 0", &[]).await.map_err(without_leaf_alloc)?;
        }

        let own_columns = columns(pool, "leafd_tags").await?;
        let reads_tags =
            !own_columns.is_empty() && permitted(pool.fetch("SELECT tag FROM leafd_tags WHERE 1 = 0", &[]).await)?;
        let access = if self.writable && reads_tags && reads_registry && permitted(check_writes(pool).await)? {
            Access::Full
        } else if reads_tags {
            Access::ReadOnly
        } else {
            Access::LeafOnly
        };
        let is_whole = match access {
            Access::Full => has_key(pool, STORE_ID).await?,
            _ => !self.writable || self.may_not_make.load(SeqCst) || !lacks_own_tables(pool).await?,
        };
        if !is_whole {
            return Ok(Err(Access::Unmade { has_leaf_table: true }));
        }
        let has_allowances = own_columns.iter().any(|column| column == "allowance");
        Ok(Ok(Schema {
            access,
            // A store that is only copied from is looked at, whatever the account could do.
            reads_registry: reads_registry && (access == Access::Full || !self.writable),
            shares_leafs_table: !reads_registry || has_key(pool, LEAFS_TABLE).await?,
            keeps_allowances: has_allowances || access == Access::Full && permitted(add_allowances(pool).await)?,
            may_delete: access == Access::Full
                && permitted(pool.fetch("DELETE FROM leafd_tags WHERE 1 = 0", &[]).await)?,
            description: ["description", "desc"].into_iter().find(|name| has(name)).map(|name| dialect.quoted(name)),
            stamps_time: has("update_time") && dialect != Dialect::MySql,
        }))
    }

    /// The id goes in last, so a store that has one is whole.
    pub async fn make(&self, id: Token) -> Result<(), Fault> {
        let (pool, dialect) = (&self.pool, self.pool.dialect);
        let has_registry = !columns(pool, "leafd_registry").await?.is_empty();
        let has_leaf_table = !columns(pool, "leaf_alloc").await?.is_empty();
        let own_tables = async {
            for (table, create) in
                [("leafd_registry", dialect.create_registry()), ("leafd_tags", dialect.create_tags())]
            {
                if columns(pool, table).await?.is_empty() {
                    pool.fetch(&create, &[]).await?;
                }
            }
            check_writes(pool).await
        };
        // Leaf's table comes after leafd's own, or a node that starts at the same time would take it for Java Leaf's.
        let is_permitted = permitted(own_tables.await)?;
        if !has_leaf_table {
            pool.fetch(&dialect.create_leaf_alloc(), &[]).await.map_err(without_leaf_alloc)?;
        }
        self.may_not_make.store(!is_permitted, SeqCst);
        if !is_permitted {
            return Ok(());
        }
        let foreign = (has_leaf_table && !has_registry).then(|| (LEAFS_TABLE, json(&true)));
        for (key, value) in foreign.into_iter().chain([(FORMAT_KEY, json(&FORMAT)), (STORE_ID, json(&id))]) {
            let insert =
                format!("INSERT INTO leafd_registry (name, content) VALUES (?, ?) {}", dialect.unless_present("name"));
            let mut session = pool.begin(ALTER_WAIT).await?;
            session.execute(&insert, &[key.into(), value.as_str().into()]).await?;
            session.commit().await?;
        }
        if dialect == Dialect::Sqlite {
            // Into the main file, which is then never taken for a new store, whatever becomes of the log.
            pool.fetch("PRAGMA wal_checkpoint(PASSIVE)", &[]).await?;
        }
        Ok(())
    }
}

/// These change no row, and fail if the account couldn't.
async fn check_writes(pool: &Pool) -> Result<(), Fault> {
    pool.fetch("UPDATE leafd_tags SET rate = 0 WHERE 1 = 0", &[]).await?;
    pool.fetch("INSERT INTO leafd_tags (tag) SELECT tag FROM leafd_tags WHERE 1 = 0", &[]).await.map(drop)
}

/// Whether one is missing, and not only hidden. MySQL hides a table from an account that has no privilege on it.
async fn lacks_own_tables(pool: &Pool) -> Result<bool, Fault> {
    for table in ["leafd_registry", "leafd_tags"] {
        if columns(pool, table).await?.is_empty() {
            let probe = pool.fetch(&format!("SELECT 1 FROM {table} WHERE 1 = 0"), &[]).await;
            return Ok(!matches!(probe, Err(Fault::Denied(_))));
        }
    }
    Ok(false)
}

/// Nodes of format 1 name their columns, so they don't notice this one.
async fn add_allowances(pool: &Pool) -> Result<(), Fault> {
    let mut session = pool.begin(ALTER_WAIT).await?;
    session.execute(&format!("ALTER TABLE leafd_tags ADD COLUMN {ALLOWANCE_COLUMN}"), &[]).await?;
    // MySQL has committed it already, and the connection is dropped with its settings.
    if pool.dialect == Dialect::MySql { Ok(()) } else { session.commit().await }
}

async fn has_key(pool: &Pool, key: &str) -> Result<bool, Fault> {
    Ok(!pool.fetch("SELECT name FROM leafd_registry WHERE name = ?", &[key.into()]).await?.is_empty())
}

async fn check_format(pool: &Pool) -> Result<(), Fault> {
    let rows = pool.fetch("SELECT content FROM leafd_registry WHERE name = ?", &[FORMAT_KEY.into()]).await?;
    match rows.first().map(|row| row.text(0)).transpose()? {
        Some(format) if !format.parse().is_ok_and(|format| (1..=FORMAT).contains(&format)) => {
            Err(Fault::Misconfigured(format!(
                "the store has format {}, and this leafd reads formats up to {FORMAT}: upgrade leafd",
                format.escape_debug()
            )))
        }
        _ => Ok(()),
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
