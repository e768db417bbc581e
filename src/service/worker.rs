//! Claims a worker, and reports to the registry to extend its grant. The rules are in [`crate::ids::grant`].

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::pairing::Workers;
use super::{Alarm, Service, rest};
use crate::fault::Fault;
use crate::ids::grant::{Grant, Record, Standing, Token};
use crate::ids::layout::WorkerId;
use crate::ids::refusal::{Code, Refusal};
use crate::ids::sequencer::Window;
use crate::ids::time::Time;
use crate::registry::Registry;
use crate::registry::records::{Entry, NODES, Presence, WORKERS, json};

/// Lost swaps in one round, before it is left to the next.
const ATTEMPTS: usize = 20;

#[derive(Clone, Debug)]
pub struct WorkerStatus {
    pub worker: WorkerId,
    pub record: Record,
    pub alive: bool,
    /// How far its owner's clock is ahead of this node's, if the owner answers.
    pub skew_ms: Option<i64>,
}

type Slot = Option<Entry<Record>>;

impl Service {
    pub(super) async fn keep_worker(self: Arc<Self>) {
        loop {
            let (info, interval) = (self.worker_info(), self.options.report_interval);
            let pause = match (info.window, info.trouble) {
                (Some(_), _) => interval,
                (None, Some(_)) => interval.min(Duration::from_secs(1)),
                (None, None) => Duration::from_millis(200),
            };
            rest(&self.snow.report_now, pause).await;
            self.work().await;
        }
    }

    /// One round: see who is alive, check the clock, report or claim, and say that this node is alive.
    pub(super) async fn work(&self) {
        let _round = self.snow.round.lock().await;
        if self.snow.state.lock().stopped {
            return;
        }
        let workers = self.pairing.workers.lock().clone();
        let mut outcome = match &workers {
            Workers::Allowed { .. } => self.list_peers().await.map(|()| None),
            Workers::Unchecked(cause) => Err(Fault::Unavailable(cause.clone())),
            Workers::Refused(cause) => return self.publish(Some(cause.clone())),
        };
        if self.check_clock() {
            if let (Ok(_), Workers::Allowed { not_before }) = (&outcome, workers) {
                outcome = self.report(not_before).await;
            }
            // A saved grant is used only now, after one try at a report.
            self.publish(
                outcome.clone().unwrap_or_else(|fault| Some(format!("no worker, as the registry fails: {fault}"))),
            );
        }
        if outcome.is_ok() {
            outcome = self.announce(self.registry()).await.map(|()| None);
        }
        if self.has_etcd() {
            self.alarms.set(Alarm::Etcd, outcome.err().map(|fault| format!("can't report to etcd: {fault}")));
        } else if let Err(fault) = outcome {
            self.link.doubt(&fault);
        }
    }

    /// The last report changes the serial, so that any earlier snapshot of the data directory is known for one.
    pub(super) async fn leave(&self) {
        let _round = self.snow.round.lock().await;
        let (node, workers) = (self.local.node(), self.pairing.workers.lock().clone());
        let key = format!("{NODES}{}", node.id);
        if self.has_etcd() {
            let _ = self.store.registry().withdraw(&key).await;
        }
        if let Workers::Allowed { not_before } = workers {
            if node.grant.is_some() && self.id_time().is_some() {
                let _ = self.report(not_before).await;
            }
            let _ = self.registry().withdraw(&key).await;
        }
    }

    /// Every worker that has a record, in order.
    pub async fn workers(&self) -> Result<Vec<WorkerStatus>, Refusal> {
        let late = |cause: String| Code::TryAgain.because(format!("can't read the registry: {cause}"));
        let records = self.arrival().wait(self.records()).await.ok_or_else(|| late("it is slow".into()))?;
        let (own, peers) = (self.local.node().id, self.peers.list());
        let status = |(worker, Entry { value: record, .. }): (WorkerId, Entry<Record>)| {
            let peer = peers.iter().find(|peer| peer.presence.node == record.owner);
            let skew_ms = if record.owner == own { Some(0) } else { peer.and_then(|peer| peer.skew_ms) };
            WorkerStatus { worker, alive: record.owner == own || peer.is_some(), skew_ms, record }
        };
        Ok(records.map_err(|fault| late(fault.to_string()))?.into_iter().map(status).collect())
    }

    pub(super) async fn announce(&self, registry: &dyn Registry) -> Result<(), Fault> {
        let info = self.worker_info();
        if self.snow.state.lock().stopped {
            return Ok(());
        }
        let worker = info.window.map(|window| window.worker);
        let presence = Presence { node: info.node, address: self.options.address.clone(), worker, wall: info.wall };
        registry.announce(&format!("{NODES}{}", info.node), &json(&presence), self.options.lease).await
    }

    async fn list_peers(&self) -> Result<(), Fault> {
        let (asked, own) = (self.host.monotonic(), self.local.node().id);
        let nodes = self.registry().read_all::<Presence>(NODES).await?;
        let others: Vec<_> = nodes.into_iter().map(|(_, entry)| entry.value).filter(|peer| peer.node != own).collect();
        let advice = "other nodes share this store, but without --etcd a rewind of the store can go unnoticed";
        self.alarms.set(Alarm::NoEtcd, (!self.has_etcd() && !others.is_empty()).then(|| advice.into()));
        self.peers.listed(others.into_iter(), asked..self.host.monotonic());
        Ok(())
    }

    async fn records(&self) -> Result<BTreeMap<WorkerId, Entry<Record>>, Fault> {
        let entries = self.registry().read_all(WORKERS).await?.into_iter();
        Ok(entries.filter_map(|(number, entry)| Some((WorkerId(number.parse().ok()?), entry))).collect())
    }

    fn id_time(&self) -> Option<Time> {
        self.snow.state.lock().clock.as_ref().map(|clock| clock.now(self.host.monotonic()))
    }

    fn may_use(&self, worker: WorkerId) -> bool {
        self.options.pinned.map_or(self.options.workers.contains(&worker.0), |pinned| pinned == worker)
    }

    /// Extends the grant, or gets one. `Ok(Some(_))` says why there is none to be had.
    async fn report(&self, not_before: Time) -> Result<Option<String>, Fault> {
        for _ in 0..ATTEMPTS {
            let node = self.local.node();
            let now = self.id_time().expect("the clock has passed its check");
            let (grant, mut slot) = match node.grant.filter(|grant| self.may_use(grant.worker)) {
                Some(grant) => {
                    let mut slot: Slot = self.registry().read(&key(grant.worker)).await?;
                    match grant.standing(node.id, node.pending, slot.as_ref().map(|entry| &entry.value)) {
                        Standing::Held => {}
                        Standing::Forgotten => {
                            tracing::warn!("the registry has lost worker {}'s grant: writing it back", grant.worker);
                            self.witness.fell_behind();
                        }
                        standing => {
                            self.give_up(grant, &mut slot, standing).await?;
                            continue;
                        }
                    }
                    (grant, slot)
                }
                None => match self.choose(node.id, node.pending, not_before, now).await? {
                    Ok(chosen) => chosen,
                    Err(cause) => {
                        self.snow.state.lock().pin_is_taken = true;
                        return Ok(Some(cause));
                    }
                },
            };
            if self.extend(&grant, &mut slot, now).await? {
                return Ok(None);
            }
        }
        Err(Fault::Busy("other nodes keep taking the same workers".into()))
    }

    /// Says whether the swap went through.
    async fn extend(&self, grant: &Grant, slot: &mut Slot, now: Time) -> Result<bool, Fault> {
        // The serial is on disk before it is sent, so this node knows the record for its own whatever happens next.
        let serial = self.next_serial(grant, slot.as_ref().map(|entry| &entry.value));
        self.save().await?;

        let wall = Time::from(self.host.wall());
        let now = if self.snow.state.lock().leap_approved { now.max(wall) } else { now };
        let pinned = self.options.pinned.is_some();
        let reach = if pinned { [self.options.lease; 2] } else { self.options.grant };
        let grant = grant.extended(slot.as_ref().map(|entry| &entry.value), serial, now, reach);
        let (owner, address, store) =
            (self.local.node().id, self.options.address.clone(), *self.pairing.store_id.lock());
        let record = Record { owner, serial, from: grant.from, until: grant.until, pinned, address, store, wall };
        let earlier = self.snow.state.lock().unanswered.replace(serial);
        if !self.registry().replace(&key(grant.worker), slot, record).await? {
            self.snow.state.lock().unanswered = earlier;
            return Ok(false);
        }
        self.local.change_node(|node| (node.grant, node.pending) = (Some(grant), None));
        self.snow.state.lock().pin_is_taken = false;
        self.save().await.map(|()| true)
    }

    /// A report that got no answer may yet arrive, so its serial is sent again. P1: no other saved serial is. It is on
    /// every clone and snapshot of the disk too, and each would take the record for its own.
    fn next_serial(&self, grant: &Grant, record: Option<&Record>) -> Token {
        let unanswered = self.snow.state.lock().unanswered;
        let serial = self.local.node().pending.filter(|&pending| unanswered == Some(pending));
        let serial = serial.unwrap_or_else(|| self.host.random().into());
        self.local.change_node(|node| {
            let replaced = node.pending.replace(serial).filter(|&old| old != serial);
            if let Some(arrived) = record.filter(|record| (record.owner, Some(record.serial)) == (node.id, replaced)) {
                let until = grant.until.max(arrived.until);
                node.grant = Some(Grant { serial: arrived.serial, until, ..grant.clone() });
            }
        });
        serial
    }

    async fn give_up(&self, grant: Grant, slot: &mut Slot, standing: Standing) -> Result<(), Fault> {
        // The record has moved on, so that report can't arrive now, and the next claim needs a serial of its own.
        self.snow.state.lock().unanswered = None;
        if standing == Standing::Copied {
            tracing::warn!("this data directory is an old snapshot or a copy, so this is a new node");
            self.local.change_node(|node| node.become_new(self.host.random().into()));
        } else {
            tracing::warn!("worker {} has passed to another node", grant.worker);
            self.local.change_node(|node| node.grant = Some(Grant { lost: true, ..grant.clone() }));
        }
        self.snow.state.lock().pin_is_taken = true;
        self.publish(None);
        self.save().await?;
        // The other node claimed it from a rewound registry, so the next owner would not start above this grant.
        while let Some(record) = slot.as_ref().map(|entry| &entry.value).filter(|record| record.until < grant.until) {
            let covering = Record { until: grant.until, ..record.clone() };
            self.registry().replace(&key(grant.worker), slot, covering).await?;
        }
        self.local.change_node(|node| node.grant = None);
        Ok(())
    }

    /// Picks a free worker at random, or says when there will be one.
    async fn choose(
        &self,
        node: Token,
        pending: Option<Token>,
        not_before: Time,
        now: Time,
    ) -> Result<Result<(Grant, Slot), String>, Fault> {
        let mut records = self.records().await?;
        records.retain(|&worker, _| self.may_use(worker));
        // A claim that went through, though its answer never came. P4: one made by a clock that was ahead is left.
        let claimed =
            records.iter().find(|(_, entry)| (entry.value.owner, Some(entry.value.serial)) == (node, pending));
        if let Some((&worker, entry)) = claimed.filter(|(_, entry)| entry.value.from <= now) {
            return Ok(Ok((Grant::claim(worker, None, entry.value.from, now), Some(entry.clone()))));
        }

        let pinned = self.options.pinned;
        let range = pinned.map_or(self.options.workers.clone(), |worker| worker.0..=worker.0);
        let is_free =
            |worker, record: &Record| record.is_free(self.peers.holder(worker).is_some(), now, pinned.is_some());
        let taken: Vec<_> = records.iter().filter(|(worker, entry)| !is_free(**worker, &entry.value)).collect();
        let free = u64::from(range.end() - range.start()) + 1 - taken.len() as u64;
        if free == 0 {
            let first = taken.iter().filter(|(_, entry)| pinned.is_some() || !entry.value.pinned);
            return Ok(Err(match (first.min_by_key(|(_, entry)| entry.value.until), pinned) {
                (Some((worker, Entry { value: record, .. })), _) => format!(
                    "no worker is free in {}-{}: worker {worker}, held by the node at {:?}, will be free at {} \
                     (in {} s) if that node has stopped",
                    range.start(),
                    range.end(),
                    record.address,
                    record.until,
                    record.until.since(now).as_secs() + 1
                ),
                (None, _) => {
                    format!("no worker is free in {}-{}, and none will be: all are pinned", range.start(), range.end())
                }
            }));
        }
        // The nth free worker: step over each taken one on the way to it.
        let nth = range.start() + (self.host.random() % free) as u32;
        let worker = WorkerId(taken.iter().fold(nth, |pick, (worker, _)| pick + u32::from(worker.0 <= pick)));
        let slot = records.remove(&worker);
        Ok(Ok((Grant::claim(worker, slot.as_ref().map(|entry| &entry.value), not_before, now), slot)))
    }

    /// Lets requests use the grant that this node holds. `trouble` is what to tell them if it holds none.
    fn publish(&self, trouble: Option<String>) {
        let node = self.local.node();
        let refused = matches!(*self.pairing.workers.lock(), Workers::Refused(_));
        let usable = |grant: &&Grant| !grant.lost && self.may_use(grant.worker) && self.knows_registry(&node);
        let grant = node.grant.as_ref().filter(usable);
        let now = self.id_time();

        let mut state = self.snow.state.lock();
        if state.stopped {
            return;
        }
        let window = match self.options.pinned {
            _ if refused => None,
            Some(worker) => (!state.pin_is_taken).then(|| Window {
                worker,
                from: grant.map_or(Time::default(), |grant| grant.from),
                until: Time::MAX,
            }),
            None => grant.map(|grant| Window { worker: grant.worker, from: grant.from, until: grant.until }),
        };
        if let Some(new) = window.filter(|new| state.sequencer.window().is_none_or(|old| old.worker != new.worker)) {
            tracing::info!("serving snowflake IDs as worker {}", new.worker);
        }
        state.sequencer.set_window(window);
        let trouble = trouble.filter(|_| window.is_none());
        state.trouble = trouble.as_ref().map(|cause| Code::TryAgain.because(cause));
        drop(state);
        self.snow.changed.notify_waiters();

        self.alarms.set(Alarm::Worker, trouble.filter(|_| !refused));
        let ending = window.zip(now).filter(|(window, now)| window.until.since(*now) < self.options.grant[0] / 3);
        let alarm = |(window, _): (Window, Time)| format!("the grant can't be extended, and ends at {}", window.until);
        self.alarms.set(Alarm::Grant, ending.map(alarm));
    }
}

fn key(worker: WorkerId) -> String {
    format!("{WORKERS}{worker}")
}
