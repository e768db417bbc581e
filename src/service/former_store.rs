//! A data directory that has served from a shared store stays with it, until `--adopt` says otherwise.
//!
//! P1: a node that has lost its settings would count on from its own marks, through the ranges that its peers hold.
//! Pairing can't notice, since the store and the registry that know of each other are both left behind.

use super::Service;
use crate::fault::Fault;
use crate::ids::grant::Token;

impl Service {
    /// The shared store that this node last served from, if the settings now name another place.
    pub(super) fn former_store(&self) -> Option<String> {
        self.local.node().shared_store.filter(|former| Some(former) != self.options.shared_store.as_ref())
    }

    /// The same, unless the operator answers for the change, or an etcd that knows the right store will check it.
    pub(super) fn unexplained_move(&self) -> Option<String> {
        let same_etcd = self.has_etcd() && self.knows_registry(&self.local.node());
        self.former_store().filter(|_| !self.options.adopt && !same_etcd)
    }

    /// A replica or a restored dump has the id of its original. `id` is `None` if the account can't read it.
    pub(super) fn check_move(&self, id: Option<Token>) -> Result<(), Fault> {
        let Some(former) = self.unexplained_move() else { return Ok(()) };
        let former_id = self.local.node().cluster.and_then(|cluster| cluster.store);
        if !self.options.embedded() && id.zip(former_id).is_none_or(|(id, former_id)| id == former_id) {
            return Ok(());
        }
        Err(Fault::Misconfigured(format!(
            "this data directory has served from another store, {former}, and on this one it could repeat the IDs of \
             other nodes. Set store as it was. To move on purpose, stop every node, copy the tags with leafd import, \
             and start each once with --adopt"
        )))
    }

    pub(super) fn remember_store(&self) {
        self.local.change_node(|node| node.shared_store.clone_from(&self.options.shared_store));
    }
}
