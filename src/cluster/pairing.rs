//! Drives [`Pairing`]: reads the store and the registry, writes what it decides, and publishes its verdict.

use std::sync::Arc;
use std::time::Duration;

use leafd_core::pairing::{Admission, Decision, Objection, Pairing, Sides, Verdict};
use leafd_core::records::{Cluster, Entry, Presence};
use leafd_core::segment::Kind;
use leafd_core::{Alarm, Fault, Token};
use tokio::time::timeout;

use crate::registry::records::{CLUSTER, NODES, STRIDE};
use crate::segments::Shard;
use crate::snowflake::Issuer;
use crate::store::Access;

const LARGE_ETCD: u64 = 1 << 30;

type ClusterEntry = Option<Entry<Cluster>>;

pub struct PairingDriver {
    pub pairing: Pairing,
    pub shard: Arc<Shard>,
    pub issuer: Arc<Issuer>,
}

impl PairingDriver {
    /// Checks the pairing again and again, until the node stops.
    pub async fn run(mut self) {
        let stop = self.shard.env.stop.clone();
        let rounds = async {
            for round in 0u64.. {
                let (Verdict { tags, worker, .. }, interval) =
                    (self.pairing.verdict(), self.shard.env.options.report_interval);
                let admitted = tags.allowed().is_ok() && worker.allowed().is_ok();
                let pause = if admitted { interval } else { interval.min(Duration::from_secs(1)) };
                let _ = timeout(pause, self.shard.health.access_changes()).await;
                let _ = self.decide().await;
                self.publish();
                self.announce().await;
                if round % 10 == 0 {
                    self.check_etcd_size().await;
                }
            }
        };
        stop.run_until_cancelled(rounds).await;
        if self.shard.env.options.has_etcd {
            let _ = self.shard.store.registry().withdraw_node(self.issuer.presence().node).await;
        }
    }

    /// One round. Nothing changes for the rest of the node, or on its disk, until [`publish`](Self::publish).
    pub async fn decide(&mut self) -> Result<(), Fault> {
        let (sides, outcome) = loop {
            let unmade = self.make_store().await;
            let store = self.read_store().await.inspect_err(|fault| self.shard.health.doubt(fault));
            let registry = match self.shard.env.options.has_etcd {
                true => self.shard.registry().read(CLUSTER).await,
                false => store.clone().map(|(_, cluster, _)| cluster),
            };
            let value = |entry: ClusterEntry| entry.map(|entry| entry.value);
            let sides = Sides {
                store: store.clone().map(|(id, cluster, _)| (id, value(cluster))),
                restricted: self.shard.health.access().is_some_and(Access::is_restricted),
                unmade: unmade.clone().unwrap_or_else(|fault| Some(Admission::Refused(fault.to_string()))),
                stride: store.clone().ok().and_then(|(.., stride)| stride),
                registry: registry.clone().map(value),
                other_node: if self.pairing.is_adopting() { self.other_node().await } else { Ok(None) },
            };
            if let Err(fault) = unmade {
                break (sides, Err(fault.into()));
            }
            let host = &self.shard.env.host;
            let decision = match self.pairing.decide(&sides, host.wall().into(), host.random().into()) {
                Ok(decision) => decision,
                Err(objection) => break (sides, Err(objection)),
            };
            match self.write(&decision, registry.ok().flatten(), store.ok().and_then(|(_, cluster, _)| cluster)).await {
                Ok(true) => break (sides, Ok(decision)),
                Ok(false) => {}
                Err(fault) => break (sides, Err(Objection::from(fault))),
            }
        };
        let result = outcome.as_ref().map(drop).map_err(|objection| objection.fault.clone());
        self.pairing.conclude(&sides, outcome);
        result
    }

    /// The state goes first, so that it is saved no later than the first mark that the verdict allows.
    pub fn publish(&self) {
        let (local, verdict) = (self.shard.local.clone(), self.pairing.verdict());
        local.set_store(self.pairing.saved());
        self.shard.env.spawn(async move { local.flush().await.unwrap_or_default() });
        self.shard.membership.pair(verdict.store);
        self.shard.verdict.change(|published| published.clone_from(verdict));
        self.shard.env.alarms.set(Alarm::Pairing, verdict.refusal());
    }

    /// Nodes of an etcd show in the store too, so that `--adopt` sees them from any registry.
    pub async fn announce(&self) {
        let Shard { env, store, health, .. } = &*self.shard;
        if env.options.has_etcd && health.is_up() {
            let _ = store.registry().announce_node(&self.issuer.presence(), env.options.lease).await;
        }
    }

    /// Makes the store, if it is missing and may be made. Otherwise says what that means for tags.
    async fn make_store(&self) -> Result<Option<Admission<()>>, Fault> {
        let Shard { env, store, health, witness, .. } = &*self.shard;
        let Some(Access::Unmade { has_leaf_table }) = health.access() else { return Ok(None) };
        let in_etcd = match witness {
            Some(witness) => witness.etcd.read::<Cluster>(CLUSTER).await.map(|entry| entry.map(|entry| entry.value)),
            None => Ok(None),
        };
        // A node that started at the same time may have made it since.
        let made = async {
            health.open(&**store).await?;
            if !matches!(health.access(), Some(Access::Unmade { .. })) {
                return Ok(None);
            }
            let admission = self.pairing.may_make(has_leaf_table, in_etcd)?;
            if admission.allowed().is_err() {
                return Ok(Some(admission));
            }
            store.make(env.host.random().into()).await?;
            health.open(&**store).await?;
            if health.access() == Some(Access::Full) {
                let what = if has_leaf_table { "added its own tables beside Leaf's" } else { "made a new store" };
                tracing::info!("this is a first start: leafd has {what}");
            }
            Ok(None)
        };
        match made.await {
            Err(fault) if !matches!(fault, Fault::Misconfigured(_)) => {
                Ok(Some(Admission::Unchecked(fault.to_string())))
            }
            outcome => outcome,
        }
    }

    async fn read_store(&self) -> Result<(Token, ClusterEntry, Option<Kind>), Fault> {
        let cluster = self.shard.store.registry().read(CLUSTER).await?;
        let view = self.shard.store.view().await?;
        Ok((view.id.ok_or_else(|| Fault::Unavailable("the store has lost its id".into()))?, cluster, view.stride))
    }

    async fn other_node(&self) -> Result<Option<String>, Fault> {
        let own = self.issuer.presence().node;
        for registry in [self.shard.registry(), self.shard.store.registry()] {
            let mut nodes = registry.read_all::<Presence>(NODES).await?.into_iter();
            if let Some((_, other)) = nodes.find(|(_, entry)| entry.value.node != own) {
                return Ok(Some(other.value.address));
            }
        }
        Ok(None)
    }

    /// `Ok(false)` if another node has changed a record since it was read.
    async fn write(
        &self,
        decision: &Decision,
        in_registry: ClusterEntry,
        in_store: ClusterEntry,
    ) -> Result<bool, Fault> {
        for (registry, mut found, wanted) in [
            (self.shard.registry(), in_registry, &decision.for_registry),
            (self.shard.store.registry(), in_store, &decision.for_store),
        ] {
            if let Some(wanted) =
                wanted.as_ref().filter(|&wanted| found.as_ref().is_none_or(|found| found.value != *wanted))
                && !registry.replace(CLUSTER, &mut found, wanted.clone()).await?
            {
                return Ok(false);
            }
        }
        match &decision.stride {
            Some(kind) => self.shard.store.registry().replace(STRIDE, &mut None, kind.clone()).await,
            None => Ok(true),
        }
    }

    async fn check_etcd_size(&self) {
        if let Ok(size) = self.shard.registry().size().await {
            let advice = "and stops taking writes at 2 GB: turn on its --auto-compaction-retention, and defragment";
            let alarm = |size: u64| format!("etcd's database has {} MB, {advice}", size >> 20);
            self.shard.env.alarms.set(Alarm::EtcdSize, size.filter(|&size| size > LARGE_ETCD).map(alarm));
        }
    }
}
