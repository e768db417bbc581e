//! The simulated store: rows, and locks that the server takes away from a transaction that has gone quiet.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use leafd::fault::{Fault, within};
use leafd::ids::name::TagName;
use leafd::ids::rows::Rows;
use leafd::store::{Access, Store, Transaction};
use tokio::time::timeout;

use super::link::Link;
use super::machine::{Way, Weather};
use super::process::Blow;
use super::registry::Table;
use crate::ledger::Beginning;

const IDLE_LIMIT: Duration = Duration::from_secs(10);
const LOCK_LIMIT: Duration = Duration::from_secs(12);

/// What a backup has.
#[derive(Clone, Default)]
pub struct Contents {
    pub tags: BTreeMap<TagName, Rows>,
    pub registry: Table,
}

#[derive(Default)]
pub struct Database {
    pub contents: Contents,
    /// The transaction that holds each tag, and when the server will end it.
    pub locks: BTreeMap<TagName, (u64, Duration)>,
    transactions: u64,
}

impl Database {
    fn rows(&self, name: &TagName) -> Rows {
        self.contents.tags.get(name).cloned().unwrap_or_default()
    }

    fn names(&self) -> Vec<TagName> {
        self.contents.tags.iter().filter(|(_, rows)| rows.exists()).map(|(name, _)| name.clone()).collect()
    }

    pub fn holder(&self, name: &TagName, now: Duration) -> Option<u64> {
        self.locks.get(name).filter(|(_, ends)| now < *ends).map(|(number, _)| *number)
    }
}

struct Lock {
    link: Link,
    name: TagName,
    number: u64,
    beginning: Beginning,
}

impl Lock {
    fn take(link: &Link, name: &TagName) -> Option<(Self, Rows)> {
        let (now, mut database) = (link.site.world.now(), link.site.database.lock());
        if database.holder(name, now).is_some() {
            return None;
        }
        database.transactions += 1;
        let (number, rows) = (database.transactions, database.rows(name));
        database.locks.insert(name.clone(), (number, now + IDLE_LIMIT));
        drop(database);
        let beginning = Beginning::now(&link.site, name, &rows);
        Some((Self { link: link.clone(), name: name.clone(), number, beginning }, rows))
    }

    /// Says whether it was still held.
    fn release(&self) -> bool {
        let (site, mut database) = (&self.link.site, self.link.site.database.lock());
        let held = database.holder(&self.name, site.world.now()) == Some(self.number);
        if held {
            database.locks.remove(&self.name);
            site.unlocked.notify_waiters();
        }
        held
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // A run that is over drops its tasks outside of virtual time.
        let over = tokio::runtime::Handle::try_current().is_err();
        let silent = matches!(self.link.process.state.lock().death, Some(Blow::PowerCut));
        if !over && !silent && self.link.weather() != Weather::Cut {
            self.release();
        }
    }
}

#[async_trait]
impl Transaction for Lock {
    async fn commit(self: Box<Self>, rows: &Rows) -> Result<(), Fault> {
        let (link, name, lock, rows) = (self.link.clone(), self.name.clone(), Arc::<Self>::from(self), rows.clone());
        let commit = move |link: &Link| {
            lock.release().then(|| {
                link.site.database.lock().contents.tags.insert(lock.name.clone(), rows.clone());
                link.site.segments.lock().committed(link, &lock.name, &lock.beginning, &rows)
            })
        };
        let Some(number) = link.call("commit", commit).await? else {
            link.process.trouble(Way::Store, Duration::ZERO);
            return Err(Fault::Unavailable("the server has ended the transaction".into()));
        };
        link.site.segments.lock().acknowledged(&name, number);
        Ok(())
    }

    async fn abandon(self: Box<Self>) {}
}

#[async_trait]
impl Store for Link {
    async fn open(&self) -> Result<Access, Fault> {
        self.call("open", |_| Access::Full).await
    }

    async fn lock(&self, name: &TagName) -> Result<(Box<dyn Transaction + '_>, Rows), Fault> {
        let (lock, rows) = within(LOCK_LIMIT, async {
            loop {
                let (unlocked, name) = (self.site.unlocked.notified(), name.clone());
                if let Some(taken) = self.call("lock", move |link| Lock::take(link, &name)).await? {
                    return Ok(taken);
                }
                if timeout(Duration::from_millis(500), unlocked).await.is_err() {
                    self.process.trouble(Way::Store, Duration::ZERO);
                }
            }
        })
        .await?;
        Ok((Box::new(lock), rows))
    }

    async fn read(&self, names: &[TagName]) -> Result<Vec<Rows>, Fault> {
        let names = names.to_vec();
        self.call("read", move |link| names.iter().map(|name| link.site.database.lock().rows(name)).collect()).await
    }

    async fn names(&self) -> Result<Vec<TagName>, Fault> {
        self.call("names", |link| link.site.database.lock().names()).await
    }

    async fn count(&self) -> Result<u64, Fault> {
        Ok(self.names().await?.len() as u64)
    }

    async fn other_spelling(&self, name: &TagName) -> Result<Option<String>, Fault> {
        let mut others = self.names().await?.into_iter().filter(|other| other != name).map(|other| other.to_string());
        Ok(others.find(|other| other.eq_ignore_ascii_case(name.as_str())))
    }

    async fn digest(&self) -> Result<i64, Fault> {
        self.call("digest", |link| {
            let mut hasher = DefaultHasher::new();
            for (name, rows @ Rows { own, .. }) in &link.site.database.lock().contents.tags {
                let settings = (own.kind.to_json(), rows.step(), rows.description(), own.rate, own.disabled);
                (name, rows.exists(), settings, own.floor).hash(&mut hasher);
            }
            hasher.finish() as i64
        })
        .await
    }
}
