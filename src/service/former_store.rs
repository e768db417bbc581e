//! A data directory that has served from a shared store stays with it, until `--adopt` says otherwise.
//!
//! P1: a node that has lost its settings would count on from its own marks, through the ranges that its peers hold.
//! Pairing can't notice, since the store and the registry that know of each other are both left behind.

use super::Service;
use crate::fault::Fault;
use crate::ids::grant::Token;

impl Service {
    /// The shared store that this node last served from, if the settings name another place and nobody has said why.
    pub(super) fn former_store(&self) -> Option<String> {
        let former = self.local.node().shared_store.filter(|_| !self.options.adopt);
        former.filter(|former| Some(former) != self.options.shared_store.as_ref())
    }

    /// A replica or a restored dump has the id of its original. `id` is `None` if the store has none to show.
    pub(super) fn check_move(&self, id: Option<Token>) -> Result<(), Fault> {
        let Some(former) = self.former_store() else { return Ok(()) };
        let doubt = match id.zip(self.local.node().cluster.and_then(|cluster| cluster.store)) {
            // The same etcd knows which store is the cluster's by now, and pairing will ask it.
            Some((id, former_id)) if id == former_id || self.has_same_etcd() => return Ok(()),
            None if !self.options.embedded() => ", or the account can't show that they are the same",
            _ => "",
        };
        Err(Fault::Misconfigured(format!(
            "this data directory has served from another store, {former}{doubt}. On this one it could repeat the IDs \
             of other nodes, so set store as it was. To move on purpose, stop every node, copy the tags with leafd \
             import, and start each once with --adopt"
        )))
    }

    pub(super) fn remember_store(&self) {
        self.local.change_node(|node| node.shared_store.clone_from(&self.options.shared_store));
    }
}
