//! Which stores a data directory and etcd remember. A command asks before it makes one, as a node does.

use std::fmt;

use leafd_core::records::{Cluster, NodeState};
use leafd_core::{Fault, Token};

use crate::local::{Directory, OpenError};
use crate::registry::records::CLUSTER;
use crate::settings::{self, Settings};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Settings(#[from] settings::Error),
    #[error(transparent)]
    Directory(#[from] OpenError),
    #[error("etcd can't say whether this cluster has a store already, so none was made: {0}")]
    Etcd(Fault),
    #[error(
        "{0}, so no new one was made: its tags would count from 1. Correct the settings, or restore that store. If \
         it is gone for good, stop every node and give --adopt"
    )]
    Remembered(Memory),
    #[error("this data directory's node serves from {0}: give its --store, or --adopt to use the embedded store")]
    NotItsStore(String),
}

#[derive(Debug)]
pub enum Memory {
    /// The data directory has served from a store at the very place that the settings name.
    Here,
    /// It has served from its embedded store, and the settings name another.
    Embedded,
    Elsewhere {
        address: String,
        id: Option<Token>,
    },
    Etcd(Token),
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Here => write!(f, "the data directory remembers a store in this place"),
            Self::Embedded => write!(f, "the data directory remembers its embedded store"),
            Self::Elsewhere { address, .. } => write!(f, "the data directory remembers the store {address}"),
            Self::Etcd(id) => write!(f, "etcd remembers the store {id}"),
        }
    }
}

/// What the settings' data directory and etcd remember.
pub async fn recall(settings: &Settings, has_leaf_table: bool) -> Result<Vec<Memory>, Error> {
    let NodeState { store, worker } = node_state(settings)?;
    // Format 1 saved only the cluster.
    let id = store.store_id.or(worker.cluster.and_then(|cluster| cluster.store));
    let has_served = store.shared_store.is_some() || store.has_embedded_store;
    let is_here = store.shared_store == settings.options(settings.listen)?.shared_store;
    let mut memories = Vec::from_iter(match store.shared_store {
        _ if !has_served => None,
        // An account that has only Leaf's table never had the others.
        _ if is_here => (id.is_some() || !has_leaf_table).then_some(Memory::Here),
        Some(address) => Some(Memory::Elsewhere { address, id }),
        None => Some(Memory::Embedded),
    });
    if let Some(etcd) = settings.etcd()? {
        let cluster = etcd.read::<Cluster>(CLUSTER).await.map_err(Error::Etcd)?;
        memories.extend(cluster.and_then(|cluster| cluster.value.store).map(Memory::Etcd));
    }
    Ok(memories)
}

/// As for a node, an `--adopt` that has had its effect and was left in the settings overrides nothing.
pub fn is_adopting(settings: &Settings) -> Result<bool, Error> {
    Ok(settings.adopt && !node_state(settings)?.store.adopted)
}

/// Work on an embedded store that its node has left behind would look like a success.
pub fn check_not_left_behind(settings: &Settings) -> Result<(), Error> {
    if !settings.embedded() || is_adopting(settings)? {
        return Ok(());
    }
    node_state(settings)?.store.shared_store.map_or(Ok(()), |shared| Err(Error::NotItsStore(shared)))
}

fn node_state(settings: &Settings) -> Result<NodeState, OpenError> {
    // A user with no home has no default directory, and needs none for a shared store.
    settings.data_dir().map_or(Ok(NodeState::default()), |path| Directory::peek(&path))
}
