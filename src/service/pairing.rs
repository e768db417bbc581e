//! A store and a registry belong together for good, and each records the other.
//!
//! Two registries over one store would give one worker to two nodes, and two stores under one registry would count
//! one tag twice.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Alarm, Options, Service, rest};
use crate::fault::Fault;
use crate::ids::grant::Token;
use crate::ids::layout::Layout;
use crate::ids::time::Time;
use crate::local::Node;
use crate::registry::Registry;
use crate::registry::records::{CLUSTER, Cluster, Entry, NODES, Presence, STORE_ID};
use crate::store::Access;

const HOW_TO_ADOPT: &str = "To change over, stop every node and start one with --adopt";
/// The skew that peers may have, and the second that they may have borrowed.
const OLD_REGISTRY_REACH: Duration = Duration::from_secs(6);
const LARGE_ETCD: u64 = 1 << 30;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Workers {
    /// The registry has not answered yet, for this reason. A saved grant is good, but no worker can be claimed.
    Unchecked(String),
    Allowed {
        not_before: Time,
    },
    Refused(String),
}

pub struct Pairing {
    pub workers: Mutex<Workers>,
    pub store_id: Mutex<Option<Token>>,
    segments: Mutex<Result<(), String>>,
    adopt: AtomicBool,
    pub wake: Notify,
}

impl Pairing {
    pub fn new(options: &Options) -> Self {
        Self {
            workers: Mutex::new(Workers::Unchecked("the registry has not been reached yet".into())),
            store_id: Mutex::default(),
            segments: Mutex::new(Ok(())),
            adopt: AtomicBool::new(options.adopt),
            wake: Notify::new(),
        }
    }
}

/// What the store says of itself.
struct StoreSide {
    id: Token,
    cluster: Option<Entry<Cluster>>,
}

impl Service {
    pub(super) fn hold_segments_until_checked(&self) {
        let unchecked = match self.former_store() {
            Some(former) => format!("that its store is the one that it had at {former}"),
            None if self.has_etcd() => "with etcd that its store is the cluster's".into(),
            None => return,
        };
        *self.pairing.segments.lock() = Err(format!("this node has not yet been able to check {unchecked}"));
    }

    pub(super) fn check_paired(&self) -> Result<(), Fault> {
        self.pairing.segments.lock().clone().map_err(Fault::Unavailable)
    }

    pub(super) fn check_layout(&self, recorded: Layout, place: &str) -> Result<(), Fault> {
        let own = self.options.layout;
        if own == recorded {
            return Ok(());
        }
        Err(Fault::Misconfigured(format!(
            "{place} has the snowflake layout {recorded}, but the settings say {own}. IDs of two layouts could \
             collide, so use the recorded one"
        )))
    }

    /// Whether the saved cluster and grant came from the registry that this node is set to use.
    pub(super) fn knows_registry(&self, node: &Node) -> bool {
        let same_name = node.cluster.as_ref().is_some_and(|cluster| cluster.etcd == self.etcd_name());
        same_name && node.registry.iter().any(|place| self.options.registry.contains(place))
    }

    pub(super) fn has_same_etcd(&self) -> bool {
        self.has_etcd() && self.knows_registry(&self.local.node())
    }

    /// Whether this node had peers, as far as it knows, in another registry than the one that it is set to use.
    fn has_left_registry(&self, node: &Node) -> bool {
        node.shared_store.is_some() && node.cluster.is_some() && !self.knows_registry(node)
    }

    fn etcd_name(&self) -> Option<String> {
        self.has_etcd().then(|| self.options.cluster.clone())
    }

    pub(super) async fn keep_pairing(self: Arc<Self>) {
        for round in 0u64.. {
            let settled =
                self.check_paired().is_ok() && matches!(*self.pairing.workers.lock(), Workers::Allowed { .. });
            let interval = self.options.report_interval;
            rest(&self.pairing.wake, if settled { interval } else { interval.min(Duration::from_secs(1)) }).await;
            // A password that changes under a paired node is an outage with its own alarm: the node stays ready.
            if let Err(Fault::Misconfigured(cause)) = self.pair().await
                && self.check_paired().is_err()
            {
                self.alarms.raise(Alarm::Pairing, cause);
            }
            if let Some(etcd) = self.etcd.as_ref().filter(|_| round % 10 == 0)
                && let Ok(size) = etcd.size().await
            {
                let advice = "and stops taking writes at 2 GB: turn on its --auto-compaction-retention, and defragment";
                let alarm = |size: u64| format!("etcd's database has {} MB, {advice}", size >> 20);
                self.alarms.set(Alarm::EtcdSize, size.filter(|&size| size > LARGE_ETCD).map(alarm));
            }
        }
    }

    pub(super) async fn pair(&self) -> Result<(), Fault> {
        let mut store = self.read_store_side().await;
        if let Err(fault) = &store {
            self.link.doubt(fault);
        }
        let limited = self.link.access().is_some_and(|access| access != Access::Full);
        let mut outcome = self.admit_store(&store, limited);
        if outcome.is_ok() {
            outcome = self.compare_sides(&mut store, limited).await;
        }
        if let Err(Fault::Denied(cause)) = &outcome {
            outcome = Err(Fault::Denied(format!("{cause}, so it can't be the registry: use --etcd or --worker-id")));
        }
        if let Err(fault) = &outcome {
            if let Workers::Unchecked(cause) = &mut *self.pairing.workers.lock() {
                *cause = fault.to_string();
            }
            // What was checked before still holds while etcd is down.
            let node = self.local.node();
            let unmoved = limited && self.former_store().is_none();
            let same_store = |saved: &Cluster| unmoved || store.as_ref().is_ok_and(|own| saved.store == Some(own.id));
            if self.knows_registry(&node) && node.cluster.as_ref().is_some_and(same_store) {
                *self.pairing.segments.lock() = Ok(());
            }
            self.witness.fell_behind();
        }
        if self.check_paired().is_ok() && (store.is_ok() || limited) {
            self.remember_store();
            let settled = limited || !self.pairing.adopt.load(SeqCst);
            self.local.change_node(|node| node.adopted |= self.options.adopt && settled);
        }
        // Nodes of an etcd show in the store too, so that --adopt sees them from any registry.
        if self.has_etcd() && store.is_ok() {
            let _ = self.announce(self.store.registry()).await;
        }
        outcome
    }

    /// A store at a new address is used only once it has shown itself to be the old one.
    fn admit_store(&self, store: &Result<StoreSide, Fault>, limited: bool) -> Result<(), Fault> {
        if self.former_store().is_none() {
            return Ok(());
        }
        if let (Err(fault), false) = (store, limited) {
            // Tags stay held meanwhile. Snowflake IDs need only the etcd that the node had.
            return if self.has_same_etcd() { Ok(()) } else { Err(fault.clone()) };
        }
        if let Err(fault) = self.check_move(store.as_ref().ok().map(|store| store.id)) {
            *self.pairing.segments.lock() = Err(fault.to_string());
            return Err(fault);
        }
        if !self.has_etcd() {
            *self.pairing.segments.lock() = Ok(());
        }
        Ok(())
    }

    async fn read_store_side(&self) -> Result<StoreSide, Fault> {
        let store = self.store.registry();
        let mut id = store.read(STORE_ID).await?;
        let is_copy = self.options.embedded() && self.local.node().embedded_store_is_copy;
        if id.is_none() || is_copy {
            store.replace(STORE_ID, &mut id, Token::from(self.host.random())).await?;
            self.local.change_node(|node| node.embedded_store_is_copy &= !is_copy);
        }
        let id = id.ok_or_else(|| Fault::Unavailable("the store has lost its id".into()))?.value;
        *self.pairing.store_id.lock() = Some(id);
        Ok(StoreSide { id, cluster: store.read(CLUSTER).await? })
    }

    async fn compare_sides(&self, store: &mut Result<StoreSide, Fault>, limited: bool) -> Result<(), Fault> {
        let (registry, node) = (self.registry(), self.local.node());
        if let (Err(fault), false) = (&store, self.has_etcd()) {
            return Err(fault.clone());
        }
        let mut store = store.as_mut().ok();
        let mut entry = registry.read::<Cluster>(CLUSTER).await?;
        if entry.is_none() && node.cluster.is_none() {
            self.options.layout.check_new(self.host.wall().into()).map_err(Fault::Misconfigured)?;
        }
        loop {
            let mut cluster = self.prevailing(entry.as_ref().map(|entry| &entry.value), &node);
            if let Err(fault) = self.check_layout(cluster.layout, "the cluster") {
                self.conclude(Workers::Refused(fault.to_string()), None);
                return Err(fault);
            }
            let recorded = store.as_ref().and_then(|store| store.cluster.as_ref()).map(|entry| &entry.value);
            let mut other_registry = match recorded {
                Some(recorded) if self.has_etcd() => (recorded.id != cluster.id).then(|| recorded.etcd.clone()),
                // With the store silent, the data directory is the only witness to the pair.
                None if store.is_none() && self.has_left_registry(&node) && !self.options.adopt => {
                    node.cluster.clone().filter(|saved| saved.id != cluster.id).map(|saved| saved.etcd)
                }
                _ => (cluster.etcd != self.etcd_name()).then(|| cluster.etcd.clone()),
            };
            let own_store = store.as_ref().map(|store| store.id);
            let mut other_store = cluster.store.filter(|&id| self.has_etcd() && own_store.is_some_and(|own| own != id));

            if (other_registry.is_some() || other_store.is_some()) && self.pairing.adopt.load(SeqCst) {
                self.check_nobody_alive(node.id).await?;
                if let Some(recorded) = recorded {
                    self.check_layout(recorded.layout, "the store")?;
                }
                if other_registry.take().is_some() {
                    cluster.not_before = self.past_old_registry();
                    // Nodes that come back to the old etcd must find that the store has moved on.
                    cluster.id = if self.has_etcd() { cluster.id } else { self.host.random().into() };
                }
                (cluster.etcd, cluster.store, other_store) = (self.etcd_name(), own_store, None);
            }
            // With the store out of reach, a node that it has refused must not begin a registry of its own.
            let refused = own_store.is_none() && matches!(*self.pairing.workers.lock(), Workers::Refused(_));
            if other_registry.is_none() && !refused {
                cluster.store = cluster.store.or(own_store);
                if !record(registry, &mut entry, &cluster).await? {
                    continue;
                }
                if let Some(store) = store.as_mut().filter(|_| self.has_etcd() && other_store.is_none())
                    && !record(self.store.registry(), &mut store.cluster, &cluster).await?
                {
                    entry = registry.read(CLUSTER).await?;
                    continue;
                }
                self.remember(&cluster).await?;
            }

            let workers = match other_registry {
                None => Workers::Allowed { not_before: cluster.not_before },
                Some(etcd) => Workers::Refused(format!(
                    "the store is paired with another registry, {}, so this node takes no worker. {HOW_TO_ADOPT}",
                    etcd.map_or("its own, without etcd".into(), |name| format!("the etcd cluster '{name}'"))
                )),
            };
            let segments = other_store.map_or(Ok(()), |id| {
                Err(format!(
                    "the cluster is paired with another store ({id}), so this node gives no segment IDs. {HOW_TO_ADOPT}"
                ))
            });
            let checked = own_store.is_some() || limited;
            self.pairing.adopt.fetch_and(!checked, SeqCst);
            self.conclude(workers, checked.then_some(segments));
            return Ok(());
        }
    }

    /// The record that the registry should hold, before this node's store is considered.
    fn prevailing(&self, found: Option<&Cluster>, node: &Node) -> Cluster {
        let saved = node.cluster.as_ref().filter(|_| self.knows_registry(node));
        match (found, saved) {
            // The registry was wiped, and at most a node that knew nothing of the store has begun it again.
            (Some(found), Some(saved)) if found.store.is_none() && saved.store.is_some() => saved.clone(),
            (Some(cluster), _) | (None, Some(cluster)) => cluster.clone(),
            (None, None) => Cluster {
                id: self.host.random().into(),
                etcd: self.etcd_name(),
                store: None,
                layout: self.options.layout,
                not_before: if self.has_left_registry(node) { self.past_old_registry() } else { Time::default() },
            },
        }
    }

    fn past_old_registry(&self) -> Time {
        Time::from(self.host.wall()) + OLD_REGISTRY_REACH
    }

    async fn check_nobody_alive(&self, own: Token) -> Result<(), Fault> {
        for registry in [self.registry(), self.store.registry()] {
            let nodes = registry.read_all::<Presence>(NODES).await?;
            if let Some((_, other)) = nodes.iter().find(|(_, entry)| entry.value.node != own) {
                return Err(Fault::Misconfigured(format!(
                    "--adopt is refused while any node is alive, and the one at {:?} is. Stop it; one that was \
                     killed counts as alive for {:?}",
                    other.value.address, self.options.lease
                )));
            }
        }
        Ok(())
    }

    async fn remember(&self, cluster: &Cluster) -> Result<(), Fault> {
        self.local.change_node(|node| {
            // A grant is good only for the registry that issued it.
            if !self.knows_registry(node) && node.cluster.as_ref().is_none_or(|saved| saved.id != cluster.id) {
                node.grant = None;
            }
            (node.cluster, node.registry) = (Some(cluster.clone()), self.options.registry.clone());
        });
        self.save().await
    }

    /// `segments` is `None` if the store couldn't be asked. Then an earlier refusal stands.
    fn conclude(&self, workers: Workers, segments: Option<Result<(), String>>) {
        let mut current = self.pairing.workers.lock();
        if *current != workers && (segments.is_some() || !matches!(*current, Workers::Refused(_))) {
            *current = workers;
            self.snow.report_now.notify_one();
        }
        let refused = if let Workers::Refused(cause) = &*current { Some(cause.clone()) } else { None };
        if let Some(segments) = segments {
            self.alarms.set(Alarm::Pairing, segments.clone().err().or(refused));
            *self.pairing.segments.lock() = segments;
        } else if let Some(cause) = refused {
            self.alarms.raise(Alarm::Pairing, cause);
        }
    }
}

/// Makes `entry` hold `cluster`, and says whether it does.
async fn record(
    registry: &(dyn Registry + 'static),
    entry: &mut Option<Entry<Cluster>>,
    cluster: &Cluster,
) -> Result<bool, Fault> {
    let holds = entry.as_ref().is_some_and(|entry| entry.value == *cluster);
    Ok(holds || registry.replace(CLUSTER, entry, cluster.clone()).await?)
}
