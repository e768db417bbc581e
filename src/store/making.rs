//! Makes a store. Any number of processes may do so at once, and the next one finishes what a crash has left.
//!
//! 1. leafd's own tables come first.
//! 2. Then the record of which table is Leaf's, and whether it was there. The first such record stands, and nobody
//!    makes that table before there is one, so leafd's table is never taken for Java Leaf's, nor the other way round.
//! 3. Then Leaf's table.
//! 4. The id goes in last, together with the stride. So a store that has an id is whole.

use std::sync::atomic::Ordering::SeqCst;

use leafd_core::records::{FORMAT, json};
use leafd_core::segment::Kind;
use leafd_core::{Fault, Token};

use super::connection::{LOCK_WAIT, Session};
use super::dialect::Dialect;
use super::facts::{Facts, TABLE};
use super::schema::{Database, check_writes, columns, permitted};
use crate::registry::records::{FORMAT_KEY, LEAFS_TABLE, STORE_ID, STRIDE};

impl Database {
    pub async fn make(&self, id: Token, stride: Option<&Kind>) -> Result<(), Fault> {
        let (pool, table) = (&self.pool, &self.pool.location.table);
        pool.make_private_file();
        let has_leaf_table = !self.leaf_columns().await?.is_empty();
        if !has_leaf_table {
            self.check_no_lookalike().await?;
        }
        let is_permitted = permitted(self.make_own_tables(has_leaf_table).await)?;
        if !has_leaf_table {
            pool.fetch(&pool.dialect.create_leaf_table(table), &[]).await.map_err(|fault| match fault {
                Fault::Denied(cause) => Fault::Misconfigured(format!(
                    "the account needs SELECT and UPDATE on a table {table}, or CREATE to make one: {cause}"
                )),
                other => other,
            })?;
        }
        self.may_not_make.store(!is_permitted, SeqCst);
        if !is_permitted {
            return Ok(());
        }
        let mut session = pool.begin(LOCK_WAIT).await?;
        record(&mut session, STORE_ID, json(&id)).await?;
        if let Some(stride) = stride
            && Facts::read(&mut session).await?.id == Some(id)
        {
            record(&mut session, STRIDE, json(stride)).await?;
        }
        session.commit().await?;
        if pool.dialect == Dialect::Sqlite {
            // Into the main file, which is then never taken for a new store, whatever becomes of the log.
            pool.fetch("PRAGMA wal_checkpoint(PASSIVE)", &[]).await?;
        }
        Ok(())
    }

    async fn make_own_tables(&self, has_leaf_table: bool) -> Result<(), Fault> {
        let (pool, dialect) = (&self.pool, self.pool.dialect);
        for (table, create) in [("leafd_registry", dialect.create_registry()), ("leafd_tags", dialect.create_tags())] {
            if columns(pool, table).await?.is_empty() {
                pool.fetch(&create, &[]).await?;
            }
        }
        check_writes(pool).await?;
        let mut session = pool.begin(LOCK_WAIT).await?;
        record(&mut session, FORMAT_KEY, json(&FORMAT)).await?;
        record(&mut session, LEAFS_TABLE, json(&has_leaf_table)).await?;
        record(&mut session, TABLE, json(&pool.location.table.as_str())).await?;
        // Another process may have got there first, with another table.
        Facts::read(&mut session).await?.check_table(&pool.location)?;
        session.commit().await
    }

    /// P1: an empty table beside Leaf's real one would count every tag from 1.
    pub async fn check_no_lookalike(&self) -> Result<(), Fault> {
        let (table, setting) = (&self.pool.location.table, self.pool.location.table_setting);
        let rows = self.pool.fetch(self.pool.dialect.lookalikes(), &[]).await?;
        let mut names = rows.iter().map(|row| row.text(0)).collect::<Result<Vec<_>, _>>()?;
        names.retain(|name| name != table.as_str());
        if names.is_empty() {
            return Ok(());
        }
        let names = Vec::from_iter(names.iter().map(|name| format!("{name:?}"))).join(" or ");
        Err(Fault::Misconfigured(format!(
            "there is no table {table}, but {names} looks like Leaf's, and a new table beside it would count from 1. \
             Set {setting} to its name, or use another database"
        )))
    }
}

/// Writes a key of the registry, unless it is there.
async fn record(session: &mut Session<'_>, key: &str, value: String) -> Result<(), Fault> {
    let unless_present = session.pool.dialect.unless_present("name");
    let insert = format!("INSERT INTO leafd_registry (name, content) VALUES (?, ?) {unless_present}");
    session.execute(&insert, &[key.into(), value.as_str().into()]).await.map(drop)
}
