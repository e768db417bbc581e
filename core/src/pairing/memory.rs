//! Rule 2: a data directory stays with its store, and a store that anyone remembers is never made again.

use super::{Admission, HOW_TO_ADOPT, Sides};
use crate::records::{Cluster, StoreState};
use crate::{Fault, Options, Token};

/// What a node remembers of its store, beside what its settings say now.
pub(super) struct Memory<'a> {
    pub options: &'a Options,
    pub saved: &'a StoreState,
    /// Format 1 saved only the cluster, which names a store whether or not this node could read its id.
    pub inferred_id: Option<Token>,
    pub adopting: bool,
    pub has_same_etcd: bool,
}

impl Memory<'_> {
    /// Whether to make the tables of a store that lacks them.
    pub fn may_make(
        &self,
        has_leaf_table: bool,
        in_etcd: Result<Option<Cluster>, Fault>,
    ) -> Result<Admission<()>, Fault> {
        let way_on = format!("Restore it from a backup, and nodes go on by themselves. {HOW_TO_ADOPT}");
        // An account that has only Leaf's table never had the others.
        if self.is_at_old_address() && (self.store_id().is_some() || !has_leaf_table) {
            return Ok(Admission::Unchecked(format!(
                "the store's tables are gone, and are never made again. {way_on}"
            )));
        }
        if !self.has_same_etcd {
            self.check_move(None)?;
        }
        match in_etcd.map(|cluster| cluster?.store) {
            Err(fault @ Fault::Misconfigured(_)) => Err(fault),
            Err(fault) => {
                Ok(Admission::Unchecked(format!("the store is empty, and etcd can't say if it is new: {fault}")))
            }
            Ok(Some(id)) if !self.adopting => Ok(Admission::Refused(format!(
                "the cluster is paired with another store ({id}), and this one is empty. Correct the store setting, or \
                 if the store was lost: {way_on}"
            ))),
            _ if has_leaf_table || self.options.is_private || self.adopting && self.saved.has_embedded_store => {
                Ok(Admission::Allowed(()))
            }
            _ => Err(Fault::Misconfigured(
                "there is no store here, and a node that others can reach makes none unasked, since every tag would \
                 count from 1. If a volume or the store setting is missing, put it back. For a new deployment, run \
                 leafd init once, with the same settings"
                    .into(),
            )),
        }
    }

    /// The shared store that this node last served from, if the settings name another place and nobody has said why.
    pub fn former_store(&self) -> Option<&String> {
        self.saved
            .shared_store
            .as_ref()
            .filter(|_| self.saved.shared_store != self.options.shared_store && !self.options.adopt)
    }

    /// A store at a new address is used only once it has shown itself to be the old one.
    pub fn check_store(&self, sides: &Sides) -> Result<(), Fault> {
        match &sides.store {
            Err(silence) if !sides.restricted && self.former_store().is_some() => Err(silence.clone()),
            _ => self.check_move(sides.store_id()),
        }?;
        // It may be a restore that is half done, so the node starts, and waits. The same etcd knows by now which store
        // is the cluster's, and rule 1 asks it.
        let is_for_etcd = self.has_same_etcd && sides.store.is_ok();
        self.impostor(sides).filter(|_| !is_for_etcd).map_or(Ok(()), |cause| Err(Fault::Unavailable(cause)))
    }

    /// Why the store that answers at the old address is not the one that this node remembers.
    pub fn impostor(&self, sides: &Sides) -> Option<String> {
        let id = if sides.restricted { self.saved.store_id } else { self.store_id() };
        let id = id.filter(|_| sides.store_has_answered() && self.is_at_old_address())?;
        let found =
            sides.store_id().map_or("a store whose id the account can't read".into(), |id| format!("the store {id}"));
        (sides.store_id() != Some(id)).then(|| {
            format!(
                "this node has served from the store {id}, and {found} is in its place. Put it back. {HOW_TO_ADOPT}"
            )
        })
    }

    /// Whether this node has served from a store where its settings now point, and nobody has said that it is gone.
    fn is_at_old_address(&self) -> bool {
        let has_served = self.saved.shared_store.is_some() || self.saved.has_embedded_store;
        has_served && self.saved.shared_store == self.options.shared_store && !self.adopting
    }

    /// A replica or a restored dump has the id of its original. `id` is `None` if the store has none to show.
    pub fn check_move(&self, id: Option<Token>) -> Result<(), Fault> {
        let Some(former) = self.former_store() else { return Ok(()) };
        let doubt = match id.zip(self.store_id()) {
            // The same etcd knows which store is the cluster's by now, and rule 1 asks it.
            Some((id, former_id)) if id == former_id || self.has_same_etcd => return Ok(()),
            None if self.options.shared_store.is_some() => ", or the account can't show that they are the same",
            _ => "",
        };
        Err(Fault::Misconfigured(format!(
            "this data directory has served from another store, {former}{doubt}. On this one it could repeat the IDs \
             of other nodes, so set store as it was. To move on purpose, stop every node, copy the tags with leafd \
             import, and start each once with --adopt"
        )))
    }

    /// The store that this node last served from.
    pub fn store_id(&self) -> Option<Token> {
        self.saved.store_id.or(self.inferred_id)
    }
}
