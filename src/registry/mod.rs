//! Where nodes coordinate: etcd, or without it a table in the store.

mod diagnosis;
mod etcd;
pub mod records;

use std::time::Duration;

use async_trait::async_trait;

pub use self::etcd::{Etcd, EtcdOptions};
use crate::fault::Fault;

#[derive(Debug, PartialEq, Eq)]
pub enum Swap {
    Done,
    /// Nothing was written, because the key holds this instead.
    Lost(Option<String>),
}

/// A linearizable, durable map of text. Every call has a time limit.
#[async_trait]
pub trait Registry: Send + Sync {
    async fn get(&self, key: &str) -> Result<Option<String>, Fault>;

    /// The keys under `prefix`, which ends with a slash, in order and with their values.
    async fn list(&self, prefix: &str) -> Result<Vec<(String, String)>, Fault>;

    /// Compares values, not revisions, because a restored registry uses its revisions again.
    async fn swap(&self, key: &str, old: Option<&str>, new: &str) -> Result<Swap, Fault>;

    /// Sets a key that goes away unless it is set again within `lease`. A node has one such key.
    async fn announce(&self, key: &str, value: &str, lease: Duration) -> Result<(), Fault>;

    async fn withdraw(&self, key: &str) -> Result<(), Fault>;

    /// The bytes on disk, for a registry that stops working at some size.
    async fn size(&self) -> Result<Option<u64>, Fault> {
        Ok(None)
    }
}
