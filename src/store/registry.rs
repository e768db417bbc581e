//! The registry as a table in the store, for nodes that have no etcd. Leases run on the database's clock.

use std::time::Duration;

use async_trait::async_trait;

use super::connection::{Param, Row};
use super::dialect::Dialect;
use super::tags::QUICK;
use super::{Access, SqlStore};
use crate::fault::{Fault, within};
use crate::registry::{Registry, Swap};

impl SqlStore {
    fn check_access(&self) -> Result<(), Fault> {
        match self.schema()?.access {
            Access::Full => Ok(()),
            _ => Err(Fault::Denied("the store's account may not make or write the leafd_* tables".into())),
        }
    }

    async fn select(&self, condition: &str, params: &[Param<'_>]) -> Result<Vec<Row>, Fault> {
        // A store that is only copied from has no part in any registry, and may be looked at.
        if self.writable {
            self.check_access()?;
        }
        let live = format!("(expires IS NULL OR expires > {})", self.pool.dialect().now());
        let sql = format!("SELECT name, content FROM leafd_registry WHERE {condition} AND {live}");
        within(QUICK, self.pool.fetch(&sql, params)).await
    }

    /// Runs one statement in a durable transaction, and says whether it matched a row.
    async fn write(&self, sql: &str, params: &[Param<'_>]) -> Result<bool, Fault> {
        self.check_access()?;
        within(QUICK, async {
            let mut session = self.pool.session().await?.begin().await?;
            let matched = session.execute(sql, params).await?;
            session.commit().await.map(|()| matched > 0)
        })
        .await
    }

    /// Says whether the key was new.
    async fn insert(&self, key: &str, value: &str, expires: &str) -> Result<bool, Fault> {
        let insert = format!("leafd_registry (name, content, expires) VALUES (?, ?, {expires})");
        // MySQL's ON DUPLICATE KEY counts the row either way.
        let sql = match self.pool.dialect() {
            Dialect::MySql => format!("INSERT IGNORE INTO {insert}"),
            other => format!("INSERT INTO {insert} {}", other.unless_present("name")),
        };
        self.write(&sql, &[key.into(), value.into()]).await
    }
}

#[async_trait]
impl Registry for SqlStore {
    async fn get(&self, key: &str) -> Result<Option<String>, Fault> {
        self.select("name = ?", &[key.into()]).await?.first().map(|row| row.text(1)).transpose()
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(String, String)>, Fault> {
        let rows = self.select("name LIKE ?", &[format!("{prefix}%").as_str().into()]).await?;
        let mut entries = rows.iter().map(|row| Ok((row.text(0)?, row.text(1)?))).collect::<Result<Vec<_>, Fault>>()?;
        entries.sort();
        Ok(entries)
    }

    async fn swap(&self, key: &str, old: Option<&str>, new: &str) -> Result<Swap, Fault> {
        let update = "UPDATE leafd_registry SET content = ? WHERE name = ? AND content = ?";
        let done = match old {
            Some(old) => self.write(update, &[new.into(), key.into(), old.into()]).await?,
            None => self.insert(key, new, "NULL").await?,
        };
        Ok(if done { Swap::Done } else { Swap::Lost(self.get(key).await?) })
    }

    async fn announce(&self, key: &str, value: &str, lease: Duration) -> Result<(), Fault> {
        let now = self.pool.dialect().now();
        let update = format!("UPDATE leafd_registry SET content = ?, expires = {now} + ? WHERE name = ?");
        let lease = lease.as_millis() as u64;
        if !self.write(&update, &[value.into(), lease.into(), key.into()]).await? {
            self.insert(key, value, &format!("{now} + {lease}")).await?;
            // Each node that arrives clears away those that have gone. The next will, if this one can't.
            let _ = self.write(&format!("DELETE FROM leafd_registry WHERE expires < {now}"), &[]).await;
        }
        Ok(())
    }

    async fn withdraw(&self, key: &str) -> Result<(), Fault> {
        self.write("DELETE FROM leafd_registry WHERE name = ?", &[key.into()]).await.map(drop)
    }
}
