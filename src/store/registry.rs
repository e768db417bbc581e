//! The registry as a table in the store, for nodes that have no etcd. Leases run on the database's clock.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use leafd_core::Fault;
use leafd_core::settling::{Roll, Run};

use super::connection::{LOCK_WAIT, Param, QUICK, Row};
use super::dialect::Dialect;
use super::schema::Database;
use super::view::STAMP_ROW;
use super::{Access, View};
use crate::registry::records::{ROLL, parse};
use crate::registry::{Change, Registry, Swap};
use crate::waiting::within;

pub struct SqlRegistry(pub Arc<Database>);

impl SqlRegistry {
    fn check_access(&self) -> Result<(), Fault> {
        match self.0.schema()?.access {
            Access::Full => Ok(()),
            _ => Err(Fault::Denied("the store's account may not make or write the leafd_* tables".into())),
        }
    }

    async fn select(&self, condition: &str, params: &[Param]) -> Result<Vec<Row>, Fault> {
        // A store that is only copied from has no part in any registry, and may be looked at.
        if self.0.writable {
            self.check_access()?;
        }
        let live = format!("(expires IS NULL OR expires > {})", self.0.pool.dialect.now());
        let sql = format!("SELECT name, content FROM leafd_registry WHERE {condition} AND {live}");
        within(QUICK, self.0.pool.fetch(&sql, params)).await
    }

    /// Runs the statements in a durable transaction, and says whether each matched a row. If not, nothing is written.
    async fn write(&self, run: Option<Run>, statements: &[(String, Vec<Param>)]) -> Result<bool, Fault> {
        self.check_access()?;
        let schema = self.0.schema()?;
        within(QUICK, async {
            let mut session = self.0.pool.begin(LOCK_WAIT).await?;
            if View::read(&mut session, &schema).await?.run != run && run.is_some() {
                session.roll_back().await;
                return Err(Fault::Unsettled("it has just been restarted, or its address leads to several servers: set store to the primary alone".into()));
            }
            for (sql, params) in statements {
                if session.execute(sql, params).await? == 0 {
                    session.roll_back().await;
                    return Ok(false);
                }
            }
            session.commit().await.map(|()| true)
        })
        .await
    }

    pub async fn swap_during(&self, run: Option<Run>, changes: &[Change]) -> Result<Swap, Fault> {
        let update = "UPDATE leafd_registry SET content = ? WHERE name = ? AND content = ?";
        let statement = |Change { key, old, new }: &Change| match old {
            Some(old) => (update.into(), [new, key, old].map(|text| text.as_str().into()).into()),
            None => self.insert(key, new, "NULL"),
        };
        // Every node locks keys in the same order, so that no two wait for each other.
        let mut sorted = changes.to_vec();
        sorted.sort_by(|one, other| one.key.cmp(&other.key));
        let mut statements = Vec::from_iter(sorted.iter().map(statement));
        for change in changes.iter().filter(|change| change.key == ROLL) {
            statements.push(self.stamp(&parse(ROLL, change.new.clone())?.value));
        }
        if self.write(run, &statements).await? {
            return Ok(Swap::Done);
        }
        let mut held = Vec::new();
        for change in changes {
            held.push(self.get(&change.key).await?);
        }
        Ok(Swap::Lost(held))
    }

    /// Ties the table of tags to the roll, so that a restore of either without the other shows.
    fn stamp(&self, roll: &Roll) -> (String, Vec<Param>) {
        let update = match self.0.pool.dialect {
            Dialect::MySql => "ON DUPLICATE KEY UPDATE",
            _ => "ON CONFLICT (tag) DO UPDATE SET",
        };
        let (sql, stamp) = (
            format!("INSERT INTO leafd_tags (tag, fingerprint) VALUES (?, ?) {update} fingerprint = ?"),
            Param::Integer(Some(roll.stamp())),
        );
        (sql, vec![STAMP_ROW.into(), stamp.clone(), stamp])
    }

    /// A statement that matches no row if the key is taken.
    fn insert(&self, key: &str, value: &str, expires: &str) -> (String, Vec<Param>) {
        let insert = format!("leafd_registry (name, content, expires) VALUES (?, ?, {expires})");
        // MySQL's ON DUPLICATE KEY counts the row either way.
        let sql = match self.0.pool.dialect {
            Dialect::MySql => format!("INSERT IGNORE INTO {insert}"),
            other => format!("INSERT INTO {insert} {}", other.unless_present("name")),
        };
        (sql, vec![key.into(), value.into()])
    }
}

#[async_trait]
impl Registry for SqlRegistry {
    async fn get(&self, key: &str) -> Result<Option<String>, Fault> {
        self.select("name = ?", &[key.into()]).await?.first().map(|row| row.text(1)).transpose()
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(String, String)>, Fault> {
        let rows = self.select("name LIKE ?", &[format!("{prefix}%").as_str().into()]).await?;
        let mut entries = rows.iter().map(|row| Ok((row.text(0)?, row.text(1)?))).collect::<Result<Vec<_>, Fault>>()?;
        entries.sort();
        Ok(entries)
    }

    async fn swap(&self, changes: &[Change]) -> Result<Swap, Fault> {
        self.swap_during(None, changes).await
    }

    async fn announce(&self, key: &str, value: &str, lease: Duration) -> Result<(), Fault> {
        let now = self.0.pool.dialect.now();
        let update = format!("UPDATE leafd_registry SET content = ?, expires = {now} + ? WHERE name = ?");
        let lease = lease.as_millis() as u64;
        if !self.write(None, &[(update, vec![value.into(), lease.into(), key.into()])]).await? {
            self.write(None, &[self.insert(key, value, &format!("{now} + {lease}"))]).await?;
            // Each node that arrives clears away those that have gone. The next will, if this one can't.
            let _ = self.write(None, &[(format!("DELETE FROM leafd_registry WHERE expires < {now}"), vec![])]).await;
        }
        Ok(())
    }

    async fn withdraw(&self, key: &str) -> Result<(), Fault> {
        self.write(None, &[("DELETE FROM leafd_registry WHERE name = ?".into(), vec![key.into()])]).await.map(drop)
    }
}
