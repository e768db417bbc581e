//! The simulated store: rows, and locks that the server takes away from a transaction that has gone quiet.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use leafd::registry::Registry;
use leafd::store::{Access, Store, Transaction, WRITE_BATCH};
use leafd::waiting::within;
use leafd_core::Fault;
use leafd_core::segment::{Rows, TagName};
use tokio::time::{Instant, timeout};

use super::link::Link;
use super::machine::{Way, Weather};
use super::process::Blow;
use super::registry::Table;
use crate::ledger::Beginning;

const IDLE_LIMIT: Duration = Duration::from_secs(10);
const LOCK_LIMIT: Duration = Duration::from_secs(12);
/// A wait for a lock that lasts so long is a fault: its holder is dead, paused or slow.
const LONG_WAIT: Duration = Duration::from_millis(500);
/// How long a batch of several tags waits for its locks.
const BATCH_WAIT: Duration = Duration::from_secs(1);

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
    names: Vec<TagName>,
    number: u64,
    beginnings: Vec<Beginning>,
    written: Vec<Rows>,
}

impl Lock {
    /// Takes all the locks or none.
    fn take(link: &Link, names: &[TagName]) -> Option<(Self, Vec<Rows>)> {
        let (now, mut database) = (link.site.world.now(), link.site.database.lock());
        if names.iter().any(|name| database.holder(name, now).is_some()) {
            return None;
        }
        database.transactions += 1;
        let (number, rows) = (database.transactions, Vec::from_iter(names.iter().map(|name| database.rows(name))));
        database.locks.extend(names.iter().map(|name| (name.clone(), (number, now + IDLE_LIMIT))));
        drop(database);
        let beginnings = names.iter().zip(&rows).map(|(name, rows)| Beginning::now(&link.site, name, rows)).collect();
        Some((Self { link: link.clone(), names: names.into(), number, beginnings, written: Vec::new() }, rows))
    }

    /// Says whether they were still held.
    fn release(&self) -> bool {
        let (site, mut database) = (&self.link.site, self.link.site.database.lock());
        let held = self.names.iter().all(|name| database.holder(name, site.world.now()) == Some(self.number));
        if held {
            database.locks.retain(|_, (number, _)| *number != self.number);
            site.unlocked.notify_waiters();
        }
        held
    }

    /// Returns the number that the ledger gives each tag's commit.
    fn apply(&self) -> Vec<usize> {
        let site = &self.link.site;
        let mut numbers = Vec::new();
        for ((name, beginning), rows) in self.names.iter().zip(&self.beginnings).zip(&self.written) {
            if site.database.lock().rows(name) != *rows {
                site.database.lock().contents.tags.insert(name.clone(), rows.clone());
            }
            numbers.push(site.segments.lock().committed(&self.link, name, beginning, rows));
        }
        numbers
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
    async fn write(&mut self, rows: &[Rows]) -> Result<(), Fault> {
        assert_eq!(rows.len(), self.names.len());
        self.written = rows.to_vec();
        self.link.call("write", |_| ()).await
    }

    async fn commit(self: Box<Self>) -> Result<(), Fault> {
        let (link, names, lock) = (self.link.clone(), self.names.clone(), Arc::<Self>::from(self));
        let Some(numbers) = link.call("commit", move |_| lock.release().then(|| lock.apply())).await? else {
            link.process.trouble(Way::Store, Duration::ZERO);
            return Err(Fault::Unavailable("the server has ended the transaction".into()));
        };
        for (name, number) in names.iter().zip(numbers) {
            link.site.segments.lock().acknowledged(name, number);
        }
        Ok(())
    }

    async fn abandon(self: Box<Self>) {}
}

#[async_trait]
impl Store for Link {
    fn registry(&self) -> &(dyn Registry + 'static) {
        self
    }

    async fn open(&self) -> Result<Access, Fault> {
        self.call("open", |_| Access::Full).await
    }

    async fn lock(&self, names: &[TagName]) -> Result<(Box<dyn Transaction + '_>, Vec<Rows>), Fault> {
        assert!(names.is_sorted_by(|a, b| a < b) && (1..=WRITE_BATCH).contains(&names.len()), "not a batch: {names:?}");
        let began = Instant::now();
        let (lock, rows) = within(LOCK_LIMIT, async {
            loop {
                let (unlocked, wanted) = (self.site.unlocked.notified(), names.to_vec());
                if let Some(taken) = self.call("lock", move |link| Lock::take(link, &wanted)).await? {
                    return Ok(taken);
                }
                if names.len() > 1 && began.elapsed() >= BATCH_WAIT {
                    return Err(Fault::Busy("another transaction holds one of the rows".into()));
                }
                let _ = timeout(LONG_WAIT, unlocked).await;
                if began.elapsed() >= LONG_WAIT {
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
        self.call("count", |link| link.site.database.lock().names().len() as u64).await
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
