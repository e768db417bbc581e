//! The simulated registry: etcd, or the table in the store.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use leafd::registry::records::{TAGS, WORKERS};
use leafd::registry::{Change, Registry, Swap};
use leafd::store::WRITE_BATCH;
use leafd_core::Fault;
use leafd_core::segment::{Mark, TagName};
use serde::de::DeserializeOwned;

use super::link::Link;
use super::machine::Way;

/// Each value, and when its lease ends.
#[derive(Clone, Default)]
pub struct Table(BTreeMap<String, (String, Duration)>);

impl Table {
    /// For a key that has no lease.
    pub fn read<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        self.0.get(key).map(|(text, _)| serde_json::from_str(text).unwrap())
    }

    pub fn expire_leases(&mut self) {
        self.0.retain(|_, (_, ends)| *ends == Duration::MAX);
    }

    fn get(&self, key: &str, now: Duration) -> Option<String> {
        self.0.get(key).filter(|(_, ends)| now < *ends).map(|(text, _)| text.clone())
    }
}

impl Link {
    fn table<T>(&self, with: impl FnOnce(&mut Table, Duration) -> T) -> T {
        let now = self.site.world.now();
        match self.way {
            Way::Etcd => self.site.registry(|table| with(table, now)),
            _ => with(&mut self.site.database.lock().contents.registry, now),
        }
    }
}

#[async_trait]
impl Registry for Link {
    async fn get(&self, key: &str) -> Result<Option<String>, Fault> {
        let key = key.to_owned();
        self.call("get", move |link| link.table(|table, now| table.get(&key, now))).await
    }

    async fn list(&self, prefix: &str) -> Result<Vec<(String, String)>, Fault> {
        let prefix = prefix.to_owned();
        let list = move |table: &mut Table, now| {
            let live = table.0.iter().filter(|(key, (_, ends))| key.starts_with(&prefix) && now < *ends);
            live.map(|(key, (text, _))| (key.clone(), text.clone())).collect()
        };
        self.call("list", move |link| link.table(&list)).await
    }

    async fn swap(&self, changes: &[Change]) -> Result<Swap, Fault> {
        let keys = BTreeSet::from_iter(changes.iter().map(|change| &change.key));
        assert!(keys.len() == changes.len() && (1..=WRITE_BATCH).contains(&keys.len()), "not a batch: {changes:?}");
        let changes = changes.to_vec();
        self.call("swap", move |link| {
            let held =
                link.table(|table, now| Vec::from_iter(changes.iter().map(|change| table.get(&change.key, now))));
            if changes.iter().map(|change| &change.old).ne(&held) {
                return Swap::Lost(held);
            }
            for Change { key, new, .. } in &changes {
                link.site.world.note(format_args!("{} sets {key} in {:?} to {new}", link.process.name, link.way));
                link.table(|table, _| table.0.insert(key.clone(), (new.clone(), Duration::MAX)));
                if let Some(name) = key.strip_prefix(TAGS).and_then(|name| TagName::parse(name.as_bytes()).ok())
                    && let Ok(Mark { high, .. }) = serde_json::from_str(new)
                {
                    link.site.segments.lock().witnessed(&link.process, &name, high);
                }
                if let Some(worker) = key.strip_prefix(WORKERS) {
                    let (worker, record) = (worker.parse().unwrap(), serde_json::from_str(new).unwrap());
                    link.site.snowflakes.lock().recorded(&link.process, worker, &record);
                }
            }
            Swap::Done
        })
        .await
    }

    async fn announce(&self, key: &str, value: &str, lease: Duration) -> Result<(), Fault> {
        let (key, value) = (key.to_owned(), value.to_owned());
        let put = move |table: &mut Table, now| drop(table.0.insert(key.clone(), (value.clone(), now + lease)));
        self.call("announce", move |link| link.table(&put)).await
    }

    async fn withdraw(&self, key: &str) -> Result<(), Fault> {
        let key = key.to_owned();
        self.call("withdraw", move |link| link.table(|table, _| drop(table.0.remove(&key)))).await
    }
}
