//! What is written down outside the tags' rows: in the registry, and in a node's data directory.
//!
//! These are stored as JSON, so a change to a field's name or type is a change of format.

use serde::{Deserialize, Serialize};

use crate::snowflake::{Grant, Layout, WorkerId};
use crate::{Time, Token};

/// The version of the `leafd_*` tables, of the registry's keys, and of what they hold.
pub const FORMAT: u32 = 2;

/// Which store, registry and layout belong together. With etcd, the store has a copy: each records the other.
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

/// A live node. The registry drops it when its lease ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Presence {
    pub node: Token,
    pub address: String,
    /// Set while it serves snowflake IDs. That keeps the worker alive, and gives the node's clock a vote.
    pub worker: Option<WorkerId>,
    pub wall: Time,
    /// The newest [`FORMAT`] that it knows. Nodes of format 1 leave it out.
    pub format: Option<u32>,
}

/// A value in the registry, with the exact text that a swap must name to replace it.
#[derive(Clone, Debug)]
pub struct Entry<T> {
    pub value: T,
    pub text: String,
}

impl<T: Serialize> From<T> for Entry<T> {
    fn from(value: T) -> Self {
        Self { text: json(&value), value }
    }
}

pub fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("records are plain data")
}

/// What a node remembers across a restart, besides its marks. Each part has one writer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeState {
    #[serde(flatten)]
    pub worker: WorkerState,
    #[serde(flatten)]
    pub store: StoreState,
}

/// Written only by the [`Worker`](crate::snowflake::Worker).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerState {
    /// The node's name.
    pub id: Token,
    /// Differs between a data directory and a copy of it.
    #[serde(rename = "home")]
    pub directory_id: String,
    /// Recorded with the first used time.
    pub layout: Option<Layout>,
    /// The used time: no snowflake ID from this directory has a later time.
    pub used: Time,
    pub grant: Option<Grant>,
    /// The serial of the report being sent, saved before it is.
    pub pending: Option<Token>,
    /// The cluster that last admitted the node, and where its registry was then. The grant is good only there.
    pub cluster: Option<Cluster>,
    pub registry: Vec<String>,
}

impl WorkerState {
    /// Keeps the used time, and gives up everything that the original may still be using.
    pub fn become_new(&mut self, id: Token) {
        (self.id, self.grant, self.pending) = (id, None, None);
    }

    /// Whether this state was written in another directory than the one that it was found in.
    pub fn is_copy(&self, found_in: &str) -> bool {
        !self.directory_id.is_empty() && self.directory_id != found_in
    }
}

/// Written only by [`Pairing`](crate::pairing::Pairing).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoreState {
    /// Where the store was when this node last served from it, unless it was the embedded one.
    pub shared_store: Option<String>,
    /// That store's id, if the account could read it.
    pub store_id: Option<Token>,
    /// A start with `--adopt` has had its effect, and none has gone without the flag since.
    #[serde(default)]
    pub adopted: bool,
    /// The embedded store has been made, so an empty one is damage and not a first start.
    pub has_embedded_store: bool,
    /// The embedded store was copied along with this state. One of format 1 has no roll that would show it.
    pub embedded_store_is_copy: bool,
}
