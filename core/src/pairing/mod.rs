//! Decides whether a node's store, registry, layout and data directory belong together.
//!
//! Two registries over one store would give one worker to two nodes. Two stores under one registry would count one tag
//! twice. And a node that has lost its settings would count on from its own marks, through its peers' ranges. So (P1):
//!
//! 1. A store and a registry each record the other, and a node that brings another of either is refused.
//! 2. A data directory records its store, and stays with it. A store that anyone remembers is never made again.
//! 3. The layout is recorded for good, and so is a stride.
//! 4. Only `--adopt` overrides 1 and 2. It counts once, and not while another node is alive.

mod memory;

use std::time::Duration;

use self::memory::Memory;
use crate::records::{Cluster, NodeState, StoreState};
use crate::segment::Kind;
use crate::snowflake::Layout;
use crate::{Fault, Options, Time, Token};

const HOW_TO_ADOPT: &str = "To change over, stop every node and start one with --adopt";
/// The skew that peers may have, and the second that they may have borrowed.
pub const OLD_REGISTRY_REACH: Duration = Duration::from_secs(6);

/// Whether a node may give one kind of ID.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admission<T> {
    /// It could not be checked yet, for this reason.
    Unchecked(String),
    Allowed(T),
    Refused(String),
}

impl<T> Admission<T> {
    pub fn allowed(&self) -> Result<&T, &String> {
        match self {
            Self::Allowed(allowed) => Ok(allowed),
            Self::Unchecked(cause) | Self::Refused(cause) => Err(cause),
        }
    }

    pub fn refusal(&self) -> Option<&String> {
        if let Self::Refused(cause) = self { Some(cause) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub tags: Admission<()>,
    /// While it is unchecked a saved grant is good, but no worker can be claimed.
    pub worker: Admission<Cluster>,
    /// The id of the store that tags were last allowed on.
    pub store: Option<Token>,
}

impl Verdict {
    pub fn refusal(&self) -> Option<String> {
        self.tags.refusal().or(self.worker.refusal()).cloned()
    }
}

/// What one round has read.
pub struct Sides {
    /// The store's id, and its copy of the cluster.
    pub store: Result<(Token, Option<Cluster>), Fault>,
    /// The store's account may not read or write those, and never will.
    pub restricted: bool,
    /// What [`Pairing::may_make`] said, if the store has no tables and they were not made.
    pub unmade: Option<Admission<()>>,
    /// The stride that the store has recorded.
    pub stride: Option<Kind>,
    pub registry: Result<Option<Cluster>, Fault>,
    /// The address of another live node. It is needed only while [`Pairing::is_adopting`].
    pub other_node: Result<Option<String>, Fault>,
}

impl Sides {
    fn store_id(&self) -> Option<Token> {
        self.store.as_ref().ok().map(|(id, _)| *id)
    }

    /// Whether the store has said all that it is going to.
    fn store_has_answered(&self) -> bool {
        self.store.is_ok() || self.restricted
    }
}

/// What is to be written, and the verdict that holds once it has been.
#[derive(Debug)]
pub struct Decision {
    pub for_registry: Option<Cluster>,
    pub for_store: Option<Cluster>,
    pub stride: Option<Kind>,
    tags: Admission<()>,
    worker: Admission<Cluster>,
}

/// Why a round came to no decision. At the start, [`Fault::Misconfigured`] stops the process.
#[derive(Debug)]
pub struct Objection {
    pub fault: Fault,
    refuses_worker: bool,
}

impl From<Fault> for Objection {
    fn from(fault: Fault) -> Self {
        Self { fault, refuses_worker: false }
    }
}

pub struct Pairing {
    options: Options,
    saved: StoreState,
    inferred_id: Option<Token>,
    /// The cluster that last admitted this node, and whether that was in the registry that it has now.
    cluster: Option<Cluster>,
    same_registry: bool,
    adopting: bool,
    verdict: Verdict,
}

impl Pairing {
    /// Fails if the data directory alone shows the settings to be wrong.
    pub fn new(mut options: Options, node: &NodeState, directory_id: &str) -> Result<Self, Fault> {
        let mut saved = node.store.clone();
        // Rule 4. Left in a settings file, `--adopt` would otherwise switch the checks off for good.
        saved.adopted &= options.adopt;
        options.adopt &= !saved.adopted;
        saved.embedded_store_is_copy |= saved.has_embedded_store && node.worker.is_copy(directory_id);
        let has_served = saved.shared_store.is_some() || saved.has_embedded_store;
        let inferred_id = node.worker.cluster.as_ref().and_then(|cluster| cluster.store).filter(|_| has_served);
        let mut pairing = Self {
            saved,
            inferred_id,
            cluster: node.worker.cluster.clone(),
            same_registry: options.is_registry_of(&node.worker),
            adopting: options.adopt,
            verdict: Verdict {
                tags: Admission::Allowed(()),
                worker: Admission::Unchecked("the registry has not been reached yet".into()),
                store: None,
            },
            options,
        };
        let unchecked = match pairing.memory().former_store() {
            Some(former) => format!("that its store is the one that it had at {former}"),
            None if pairing.options.has_etcd => "with etcd that its store is the cluster's".into(),
            None => "its store".into(),
        };
        pairing.verdict.tags = Admission::Unchecked(format!("this node has not yet been able to check {unchecked}"));
        node.worker.layout.map_or(Ok(()), |recorded| pairing.check_layout(recorded, "this data directory"))?;
        // Now, before an embedded store is made where none belongs.
        if pairing.options.shared_store.is_none() {
            pairing.memory().check_move(None)?;
        }
        Ok(pairing)
    }

    pub fn saved(&self) -> &StoreState {
        &self.saved
    }

    pub fn verdict(&self) -> &Verdict {
        &self.verdict
    }

    pub fn is_adopting(&self) -> bool {
        self.adopting
    }

    /// Rule 2: whether to make the tables of a store that lacks them. `in_etcd` is etcd's record, if there is an etcd.
    pub fn may_make(
        &self,
        has_leaf_table: bool,
        in_etcd: Result<Option<Cluster>, Fault>,
    ) -> Result<Admission<()>, Fault> {
        self.memory().may_make(has_leaf_table, in_etcd)
    }

    /// `fresh` is the id for a cluster, in case one must be begun.
    pub fn decide(&self, sides: &Sides, now: Time, fresh: Token) -> Result<Decision, Objection> {
        // Snowflake IDs need only the etcd that the node had, so they don't wait for a store at a new address.
        if sides.store_has_answered() || !self.has_same_etcd() {
            self.memory().check_store(sides)?;
        }
        let (options, own_store) = (&self.options, sides.store_id());
        self.check_stride(sides)?;
        let found = sides.registry.clone().map_err(|fault| match fault {
            Fault::Denied(cause) => {
                Fault::Denied(format!("{cause}, so it can't be the registry: use --etcd or --worker-id"))
            }
            other => other,
        })?;
        if found.is_none() && self.cluster.is_none() {
            options.layout.check_new(now).map_err(Fault::Misconfigured)?;
        }
        let mut cluster = self.prevailing(found, now, fresh);
        self.check_layout(cluster.layout, "the cluster").map_err(|fault| Objection { fault, refuses_worker: true })?;

        // Rule 1.
        let in_store = sides.store.as_ref().ok().and_then(|(_, cluster)| cluster.as_ref());
        let mut other_registry = match in_store {
            Some(recorded) if options.has_etcd => Some(recorded).filter(|recorded| recorded.id != cluster.id),
            // With the store silent, only the data directory knows which registry it was paired with.
            None if own_store.is_none() && self.has_left_registry() && !options.adopt => {
                self.cluster.as_ref().filter(|saved| saved.id != cluster.id)
            }
            _ => Some(&cluster).filter(|cluster| cluster.etcd != options.etcd_name()),
        }
        .map(|other| match &other.etcd {
            Some(name) => format!("the etcd cluster '{name}'"),
            None => "its own, without etcd".into(),
        });
        let mut other_store = cluster.store.filter(|&id| options.has_etcd && own_store.is_some_and(|own| own != id));

        // Rule 4.
        if self.adopting && (other_registry.is_some() || other_store.is_some()) {
            if let Some(address) = sides.other_node.clone()? {
                return Err(Objection::from(Fault::Misconfigured(format!(
                    "--adopt is refused while any node is alive, and the one at {address:?} is. Stop it; one that was \
                     killed counts as alive for {:?}",
                    options.lease
                ))));
            }
            in_store.map_or(Ok(()), |recorded| self.check_layout(recorded.layout, "the store"))?;
            if other_registry.take().is_some() {
                cluster.not_before = now + OLD_REGISTRY_REACH;
                // Nodes that come back to the old etcd must find that the store has moved on.
                cluster.id = if options.has_etcd { cluster.id } else { fresh };
            }
            (cluster.etcd, cluster.store, other_store) = (options.etcd_name(), own_store, None);
        }

        cluster.store = cluster.store.or(own_store);
        let worker = match &other_registry {
            // A refusal by the store stands while the store is silent, so such a node begins no registry of its own.
            _ if !sides.store_has_answered() && self.verdict.worker.refusal().is_some() => self.verdict.worker.clone(),
            Some(other) => Admission::Refused(format!(
                "the store is paired with another registry, {other}, so this node gives no IDs. {HOW_TO_ADOPT}"
            )),
            None => Admission::Allowed(cluster),
        };
        let tags = match other_store {
            _ if !sides.store_has_answered() => self.tags_without_decision(sides),
            Some(id) => Admission::Refused(format!(
                "the cluster is paired with another store ({id}), so this node gives no segment IDs. {HOW_TO_ADOPT}"
            )),
            // It would reserve beyond the allowances that the others rely on.
            None if other_registry.is_some() => Admission::Refused(worker.refusal().cloned().unwrap_or_default()),
            None => Admission::Allowed(()),
        };
        let for_registry = worker.allowed().ok().cloned();
        let for_store =
            for_registry.clone().filter(|_| options.has_etcd && own_store.is_some() && other_store.is_none());
        let records_stride = own_store.is_some() && tags.allowed().is_ok() && sides.stride.is_none();
        let stride = Some(options.auto_tag.kind.clone()).filter(|kind| records_stride && *kind != Kind::Plain);
        Ok(Decision { for_registry, for_store, stride, tags, worker })
    }

    /// Ends a round: with a decision whose records have been written, or with the reason why there is none.
    pub fn conclude(&mut self, sides: &Sides, outcome: Result<Decision, Objection>) {
        match outcome {
            Ok(Decision { tags, worker, .. }) => {
                if let Admission::Allowed(cluster) = &worker {
                    (self.cluster, self.same_registry) = (Some(cluster.clone()), true);
                }
                (self.verdict.tags, self.verdict.worker) = (tags, worker);
                self.adopting &= !sides.store_has_answered();
            }
            Err(Objection { fault, refuses_worker }) => {
                self.verdict.tags = match (self.tags_without_decision(sides), &fault) {
                    // A password that is changed under a paired node is only an outage.
                    (Admission::Allowed(()), _) => Admission::Allowed(()),
                    (_, Fault::Misconfigured(cause)) => Admission::Refused(cause.clone()),
                    (tags, _) => tags,
                };
                if refuses_worker {
                    self.verdict.worker = Admission::Refused(fault.to_string());
                } else if let Admission::Unchecked(cause) = &mut self.verdict.worker {
                    *cause = fault.to_string();
                }
            }
        }
        if let (Ok((_, cluster)), None) = (&sides.store, &self.options.shared_store) {
            // Some node has served from the file, and it was not this one.
            self.saved.embedded_store_is_copy |= cluster.is_some() && !self.saved.has_embedded_store;
            self.saved.has_embedded_store = true;
        }
        if self.verdict.tags.allowed().is_ok() && sides.store_has_answered() {
            self.saved.shared_store.clone_from(&self.options.shared_store);
            (self.saved.store_id, self.verdict.store) = (sides.store_id(), sides.store_id());
            self.saved.adopted |= self.options.adopt && (sides.restricted || !self.adopting);
        }
    }

    /// Without etcd there is no other store to compare with. With it, what was checked before holds while it is down.
    fn tags_without_decision(&self, sides: &Sides) -> Admission<()> {
        if let Some(admission) = &sides.unmade {
            return admission.clone();
        }
        if let Some(cause) = self.memory().impostor(sides) {
            return Admission::Refused(cause);
        }
        let same_store = sides.store_id().is_some_and(|id| self.memory().store_id() == Some(id));
        let paired_before = self.same_registry && (sides.restricted || same_store);
        let is_checked =
            sides.store_has_answered() && self.memory().check_store(sides).and(self.check_stride(sides)).is_ok();
        let allowed =
            is_checked && (!self.options.has_etcd || paired_before) && self.verdict.worker.refusal().is_none();
        if allowed { Admission::Allowed(()) } else { self.verdict.tags.clone() }
    }

    /// The record that the registry should hold, before this node's store is considered.
    fn prevailing(&self, found: Option<Cluster>, now: Time, fresh: Token) -> Cluster {
        match (found, self.cluster.clone().filter(|_| self.same_registry)) {
            // The registry was wiped, and at most a node that knew nothing of the store has begun it again.
            (Some(found), Some(saved)) if found.store.is_none() && saved.store.is_some() => saved,
            (Some(cluster), _) | (None, Some(cluster)) => cluster,
            (None, None) => Cluster {
                id: fresh,
                etcd: self.options.etcd_name(),
                store: None,
                layout: self.options.layout,
                not_before: if self.has_left_registry() { now + OLD_REGISTRY_REACH } else { Time::default() },
            },
        }
    }

    /// Rule 3. It binds only a start: a node that is serving makes its new tags with the store's stride.
    fn check_stride(&self, sides: &Sides) -> Result<(), Fault> {
        match &sides.stride {
            Some(kind @ Kind::Strided { stride, offset })
                if *kind != self.options.auto_tag.kind && self.verdict.store.is_none() =>
            {
                Err(Fault::Misconfigured(format!(
                    "every tag in this store is strided, since another store may give the IDs in between: start with \
                     --auto-stride {stride} --auto-offset {offset}"
                )))
            }
            _ => Ok(()),
        }
    }

    /// Rule 3.
    fn check_layout(&self, recorded: Layout, place: &str) -> Result<(), Fault> {
        let own = self.options.layout;
        if own == recorded {
            return Ok(());
        }
        Err(Fault::Misconfigured(format!(
            "{place} has the snowflake layout {recorded}, but the settings say {own}. IDs of two layouts could \
             collide, so use the recorded one"
        )))
    }

    fn memory(&self) -> Memory<'_> {
        let Self { options, saved, inferred_id, adopting, .. } = self;
        Memory { options, saved, inferred_id: *inferred_id, adopting: *adopting, has_same_etcd: self.has_same_etcd() }
    }

    fn has_same_etcd(&self) -> bool {
        self.options.has_etcd && self.same_registry
    }

    /// Whether this node may have had peers in another registry than the one that it has now.
    fn has_left_registry(&self) -> bool {
        self.saved.shared_store.is_some() && self.cluster.is_some() && !self.same_registry
    }
}

#[cfg(test)]
mod tests;
