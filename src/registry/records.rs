//! The registry's keys, and the JSON under them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Change, Registry, Swap};
use crate::fault::Fault;
use crate::ids::grant::Token;
use crate::ids::layout::{Layout, WorkerId};
use crate::ids::time::Time;

/// A [`Cluster`]. With etcd, the store has a copy under the same key: each records the other.
pub const CLUSTER: &str = "cluster";
/// The store's [`Token`], in the store only.
pub const STORE_ID: &str = "id";
/// A lease-bound [`Presence`] for each node.
pub const NODES: &str = "nodes/";
/// A permanent [`Record`](crate::ids::grant::Record) for each worker.
pub const WORKERS: &str = "workers/";
/// The witness, in etcd only: a [`Mark`](crate::ids::rows::Mark) for each tag.
pub const TAGS: &str = "tags/";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cluster {
    pub id: Token,
    /// Its name in etcd, or `None` if the store is its registry.
    pub etcd: Option<String>,
    pub store: Option<Token>,
    pub layout: Layout,
    /// Workers of the registry that this one replaced may have been used up to this time.
    pub not_before: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    pub node: Token,
    pub address: String,
    /// Set while it serves snowflake IDs. That keeps the worker alive, and gives the node's clock a vote.
    pub worker: Option<WorkerId>,
    pub wall: Time,
}

/// A value, with the text that a swap must name to replace it.
#[derive(Clone, Debug)]
pub struct Entry<T> {
    pub value: T,
    text: String,
}

impl<T: DeserializeOwned> Entry<T> {
    fn parse(key: &str, text: String) -> Result<Self, Fault> {
        match serde_json::from_str(&text) {
            Ok(value) => Ok(Self { value, text }),
            Err(error) => Err(Fault::Misconfigured(format!("the registry's key {key:?} is not leafd's: {error}"))),
        }
    }
}

impl<T: Serialize> From<T> for Entry<T> {
    fn from(value: T) -> Self {
        Self { text: json(&value), value }
    }
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("records are plain data")
}

impl dyn Registry {
    pub async fn read<T: DeserializeOwned>(&self, key: &str) -> Result<Option<Entry<T>>, Fault> {
        self.get(key).await?.map(|text| Entry::parse(key, text)).transpose()
    }

    /// The entries under `prefix`, by the rest of their keys.
    pub async fn read_all<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<(String, Entry<T>)>, Fault> {
        let entries = self.list(prefix).await?.into_iter();
        entries.map(|(key, text)| Ok((key[prefix.len()..].to_owned(), Entry::parse(&key, text)?))).collect()
    }

    /// Replaces `entry` with `new`, and says whether it could. Either way `entry` ends as what the key holds.
    pub async fn replace<T>(&self, key: &str, entry: &mut Option<Entry<T>>, new: T) -> Result<bool, Fault>
    where
        T: Serialize + DeserializeOwned,
    {
        self.replace_all(vec![(key.into(), entry, new)]).await
    }

    /// Replaces all the entries or none, and says which. Either way each entry ends as what its key holds.
    pub async fn replace_all<T>(&self, changes: Vec<(String, &mut Option<Entry<T>>, T)>) -> Result<bool, Fault>
    where
        T: Serialize + DeserializeOwned,
    {
        let texts = Vec::from_iter(changes.iter().map(|(key, entry, new)| Change {
            key: key.clone(),
            old: entry.as_ref().map(|old| old.text.clone()),
            new: json(new),
        }));
        let Swap::Lost(held) = self.swap(&texts).await? else {
            changes.into_iter().for_each(|(_, entry, new)| *entry = Some(new.into()));
            return Ok(true);
        };
        for ((key, entry, _), text) in changes.into_iter().zip(held) {
            *entry = text.map(|text| Entry::parse(&key, text)).transpose()?;
        }
        Ok(false)
    }
}
