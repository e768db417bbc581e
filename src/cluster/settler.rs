//! Drives [`Seat`]: reads the store and etcd, carries out its steps, and publishes whether the node may reserve.
//!
//! One task looks only at the store, so that a roll call never waits for etcd. Another looks at both.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use leafd_core::pairing::OLD_REGISTRY_REACH;
use leafd_core::records::{Entry, FORMAT, Presence};
use leafd_core::segment::Recovery;
use leafd_core::settling::{Ballot, Call, Found, Place, Roll, Run, Seat, Step, Testimony, Version};
use leafd_core::snowflake::Record;
use leafd_core::{Alarm, Code, Fault, Refusal, Token};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use super::peers::Peers;
use super::status::{Hindrances, describe};
use super::upgrade::Upgrade;
use crate::registry::records::{CALLS, FORMAT_KEY, NODES, ROLL, TESTIMONY, WORKERS};
use crate::registry::{Change, Swap};
use crate::segments::{Recoverer, Segments, Shard, Status, Witness, write_back_to_etcd};
use crate::snowflake::Issuer;
use crate::store::View;

/// How often a node that is serving looks at the store, and at etcd. One that is not looks at both more often.
const STORE_INTERVAL: Duration = Duration::from_millis(250);
const ETCD_INTERVAL: Duration = Duration::from_secs(1);
const EAGER_INTERVAL: Duration = Duration::from_millis(50);
/// A new run is left alone for so long, since a dump makes and fills its tables one after another.
const QUIET: Duration = Duration::from_millis(200);
/// A lone node's IDs may have run so far ahead of its clock.
const BORROWED: Duration = Duration::from_secs(1);

pub struct Settler {
    shard: Arc<Shard>,
    segments: Arc<Segments>,
    issuer: Arc<Issuer>,
    peers: Arc<Peers>,
    /// The node's name when the process began.
    former: Token,
    notes: Mutex<Notes>,
}

#[derive(Default)]
struct Notes {
    /// The run that was seen last, and since when.
    run: Option<(Run, Duration)>,
    /// When this node asked to join or answered, and under which settling.
    waiting: Option<(Ballot, Duration)>,
    /// The call that this node's marks have been written back for.
    written_back: Option<Ballot>,
    /// The settling that this node last saw settled.
    settled: Option<Version>,
    /// Nodes on the roll that had no lease at the last listing, and when that was.
    missing: BTreeSet<Token>,
    listed: Option<Duration>,
    hindrances: Hindrances,
}

/// One reading of a store that has runs.
struct Look {
    seat: Seat,
    view: View,
    run: Run,
    roll: Roll,
    call: Option<Entry<Call>>,
}

impl Look {
    fn found(&self) -> Found<'_> {
        Found { run: self.run, roll: &self.roll, call: self.call.as_ref().map(|call| &call.value) }
    }
}

fn call_key(run: Run) -> String {
    format!("{CALLS}{}", run.0)
}

impl Settler {
    pub fn new(segments: Arc<Segments>, issuer: Arc<Issuer>, peers: Arc<Peers>) -> Arc<Self> {
        let (shard, former) = (segments.shard.clone(), issuer.presence().node);
        Arc::new(Self { shard, segments, issuer, peers, former, notes: Mutex::default() })
    }

    pub fn start(self: &Arc<Self>) {
        self.shard.env.spawn(self.clone().watch_store());
        if let Some(witness) = self.shard.witness.clone() {
            self.shard.env.spawn(self.clone().watch_etcd(witness));
        }
    }

    async fn watch_store(self: Arc<Self>) {
        let (Shard { health, membership, .. }, mut upgrade) = (&*self.shard, Upgrade::default());
        loop {
            self.shard.paired().await;
            let outcome = self.store_round(&mut upgrade).await.inspect_err(|fault| health.doubt(fault));
            self.notes.lock().hindrances.store = outcome.clone().err().filter(|it| !matches!(it, Fault::Unsettled(_)));
            match outcome {
                Ok(true) => {}
                Ok(false) => drop(timeout(self.interval(STORE_INTERVAL), membership.look_at_store.notified()).await),
                Err(_) => sleep(STORE_INTERVAL).await,
            }
        }
    }

    async fn watch_etcd(self: Arc<Self>, witness: Arc<Witness>) {
        loop {
            self.shard.paired().await;
            match self.etcd_round(&witness).await {
                Ok(true) => self.shard.membership.look_at_store.notify_one(),
                Ok(false) => {
                    drop(timeout(self.interval(ETCD_INTERVAL), self.shard.membership.look_at_etcd.notified()).await)
                }
                Err(_) => sleep(STORE_INTERVAL).await,
            }
        }
    }

    /// A node that has waited long is waiting for an operator, and need not hurry.
    fn interval(&self, usual: Duration) -> Duration {
        let is_new = self.notes.lock().waiting.is_none_or(|(_, since)| self.now() < since + 3 * ETCD_INTERVAL);
        match self.shard.membership.state.lock().status.refusal() {
            Some(_) if is_new => EAGER_INTERVAL,
            Some(_) => STORE_INTERVAL,
            None => usual,
        }
    }

    fn now(&self) -> Duration {
        self.shard.env.host.monotonic()
    }

    /// Says whether it has done something, so that the next round is due at once.
    async fn store_round(&self, upgrade: &mut Upgrade) -> Result<bool, Fault> {
        let mut look = match self.look().await? {
            Ok(look) => look,
            Err((seat, view)) => {
                if view.run.is_some() && self.shard.membership.state.lock().status == Status::Unchecked {
                    self.announce().await?;
                }
                let has_roll = upgrade.step(&self.shard, &seat, &view).await?;
                self.publish(if has_roll { Status::Unchecked } else { Status::Unguarded });
                return Ok(has_roll);
            }
        };
        if look.found().is_settled() {
            self.take_in(&look);
            look.seat.gone = self.gone(&look).await?;
        }
        let step = look.seat.with_store(look.found());
        let is_ending = matches!(&step, Step::WriteRoll(roll) if roll.run.is_none());
        if look.found().is_settled() && look.roll.is_present(look.seat.node) && !is_ending {
            self.publish(Status::Present);
        } else {
            let hindrances = self.notes.lock().hindrances.clone();
            self.publish(if is_ending { Status::Unchecked } else { describe(&look.seat, look.found(), &hindrances) });
        }
        self.perform(step, &look, None).await
    }

    async fn etcd_round(&self, witness: &Witness) -> Result<bool, Fault> {
        let look = self.look().await;
        let testimony = witness.etcd.read::<Testimony>(TESTIMONY).await;
        witness.probed(&testimony);
        self.notes.lock().hindrances.etcd = testimony.clone().err();
        let (look, testimony) = (look?.ok(), testimony?);
        if look.as_ref().is_none_or(|look| look.found().is_settled()) && witness.take_write_back() {
            write_back_to_etcd(&self.shard, witness).await.inspect_err(|_| witness.fell_behind())?;
        }
        let Some(look) = look else { return Ok(false) };
        let step = look.seat.with_etcd(look.found(), testimony.as_ref().map(|entry| &entry.value));
        self.notes.lock().hindrances.obstacle = if let Step::Blocked(obstacle) = step { Some(obstacle) } else { None };
        self.perform(step, &look, testimony).await
    }

    /// `Err` inside for a store that has no runs, or has never had a roll.
    async fn look(&self) -> Result<Result<Look, (Seat, View)>, Fault> {
        let (Shard { env, store, membership, .. }, node) = (&*self.shard, self.issuer.presence().node);
        let (paired, memory, found_loss) = {
            let state = &mut *membership.state.lock();
            let settling = state.memory.as_ref().map(|memory| memory.version.first());
            (state.node, state.loss) = (node, state.loss.filter(|&loss| Some(loss) == settling));
            (state.store, state.memory.clone(), state.loss.is_some())
        };
        let view = store.view().await?;
        if view.id != paired {
            self.publish(Status::Unchecked);
            return Err(Fault::Unavailable("another store has taken its place".into()));
        }
        let mut seat = Seat {
            node,
            former: self.former,
            address: env.options.address.clone(),
            has_etcd: env.options.has_etcd,
            is_embedded: view.run.is_none(),
            memory,
            found_loss,
            dead: self.peers.dead(),
            fresh: env.host.random().into(),
            ..Seat::default()
        };
        let has_had_roll = view.roll.is_some() || seat.memory.is_some();
        let Some((run, id)) = membership.run(&view).zip(view.id).filter(|_| has_had_roll) else {
            return Ok(Err((seat, view)));
        };
        let roll = view.roll.clone().map_or(Roll { store: id, ..Roll::default() }, |entry| entry.value);
        let call = if roll.run == Some(run) { None } else { store.registry().read::<Call>(&call_key(run)).await? };

        let (notes, now) = (&mut *self.notes.lock(), self.now());
        notes.run = notes.run.filter(|&(seen, _)| seen == run).or(Some((run, now)));
        let latest = call.as_ref().map_or(&roll, |call| &call.value.roll);
        let has_asked = (latest.place(node) == Some(Place::Awaited)) == call.is_none();
        let waiting = notes.waiting.filter(|&(ballot, _)| ballot == latest.version.settling);
        notes.waiting = waiting.or(Some((latest.version.settling, now))).filter(|_| has_asked);
        seat.waited = notes.waiting.map_or(Duration::ZERO, |(_, since)| now.saturating_sub(since));
        Ok(Ok(Look { seat, view, run, roll, call }))
    }

    /// Remembers a settled roll, and does what a new settling calls for.
    fn take_in(&self, Look { roll, seat, .. }: &Look) {
        self.shard.membership.remember(roll);
        let Some(before) = self.notes.lock().settled.replace(roll.version.first()) else {
            // Tags that were served before the first roll have no allowance yet.
            return self.segments.check_tags();
        };
        if before != roll.version.first() && !roll.is_present(seat.node) {
            tracing::warn!("the store was settled without this node, which drops its ranges");
            self.segments.drop_ranges();
        } else if before.era != roll.version.era {
            self.segments.check_tags();
        }
    }

    /// The nodes on the roll whose leases have ended. An outage of the store ends them all, so a node that could
    /// strike them off looks twice.
    async fn gone(&self, Look { roll, seat, .. }: &Look) -> Result<BTreeSet<Token>, Fault> {
        let others = BTreeSet::from_iter(roll.with_place(Place::Present).filter(|&node| node != seat.node));
        let is_joining = !roll.is_present(seat.node);
        let is_due =
            self.notes.lock().listed.is_none_or(|at| self.now() >= at + self.shard.env.options.report_interval);
        if others.is_empty() || !is_due && !is_joining || is_joining && seat.has_etcd {
            return Ok(BTreeSet::new());
        }
        let live = self.shard.store.registry().read_all::<Presence>(NODES).await?;
        let missing = &others - &BTreeSet::from_iter(live.iter().map(|(_, entry)| entry.value.node));
        if is_joining {
            return Ok(missing);
        }
        let notes = &mut *self.notes.lock();
        notes.listed = Some(self.now());
        Ok(&std::mem::replace(&mut notes.missing, missing.clone()) & &missing)
    }

    fn publish(&self, status: Status) {
        let alarm = if let Status::Unsettled { message, .. } = &status { Some(message.clone()) } else { None };
        if status != Status::Unchecked {
            self.shard.env.alarms.set(Alarm::Unsettled, alarm);
        }
        let membership = &self.shard.membership;
        if membership.state.change(|state| std::mem::replace(&mut state.status, status.clone())) != status {
            membership.look_at_etcd.notify_one();
        }
    }

    /// Says whether there was anything to do. A write that loses to another node's is left to the next round.
    async fn perform(&self, step: Step, look: &Look, mut testimony: Option<Entry<Testimony>>) -> Result<bool, Fault> {
        let Shard { local, membership, witness, .. } = &*self.shard;
        let is_quiet = self.notes.lock().run.is_some_and(|(_, since)| self.now() >= since + QUIET);
        match (step, witness) {
            (Step::Rest | Step::Blocked(_), _) => return Ok(false),
            (Step::Answer(_) | Step::Settle(_) | Step::Overrule(_), _) if !is_quiet => return Ok(false),
            (Step::WriteRoll(roll), _) => {
                if roll.run.is_some() && look.roll.is_present(look.seat.node) {
                    local.flush().await?;
                } else if roll.run.is_some() {
                    self.announce().await?;
                }
                self.swap(look, vec![Change::of(ROLL, look.view.roll.as_ref(), &roll)]).await?;
            }
            (Step::WriteCall(call), _) => drop(self.write_call(look, &call).await?),
            (Step::Answer(call), _) => self.answer(look, &call).await?,
            (Step::Settle(roll), _) => drop(self.settle(look, &roll, "a roll call").await?),
            (Step::Learn(roll), _) => membership.remember(&roll),
            (Step::Overrule(call), _) => drop(self.overrule(look, &call, true, None).await?),
            (Step::WriteBack(new), Some(witness)) => {
                write_back_to_etcd(&self.shard, witness).await?;
                self.testify(witness, &mut testimony, new).await?;
            }
            (Step::Testify(new), Some(witness)) => self.testify(witness, &mut testimony, new).await?,
            (step, None) => unreachable!("{step:?} needs etcd"),
        }
        Ok(true)
    }

    async fn testify(
        &self,
        witness: &Witness,
        old: &mut Option<Entry<Testimony>>,
        new: Testimony,
    ) -> Result<(), Fault> {
        if witness.etcd.replace(TESTIMONY, old, new.clone()).await? {
            self.shard.membership.remember(&new.roll);
        }
        Ok(())
    }

    /// The node's promise is on its disk before any of the answer is in the store.
    async fn answer(&self, look: &Look, call: &Call) -> Result<(), Fault> {
        let (Shard { store, local, membership, .. }, ballot) = (&*self.shard, call.roll.version.settling);
        membership.remember(&call.roll);
        local.flush().await?;
        if self.notes.lock().written_back != Some(ballot) {
            let recovery = Recovery { drops_ranges: call.roll.lost_rows, ..Recovery::default() };
            Recoverer { shard: &self.shard, run: look.run, recovery }.own_marks().await?;
            let grant = membership.state.lock().grant.clone();
            while let Some((worker, record)) = &grant
                && let key = format!("{WORKERS}{worker}")
                && let found = store.registry().read::<Record>(&key).await?
                && let Some(raised) = record.written_over(found.as_ref().map(|entry| &entry.value))
            {
                self.swap(look, vec![Change::of(&key, found.as_ref(), &raised)]).await?;
            }
            self.announce().await?;
            self.notes.lock().written_back = Some(ballot);
        }
        self.write_call(look, call).await.map(drop)
    }

    /// Moves every tag above its allowance, if etcd has recorded the call's era, and past what an operator has said.
    async fn overrule(&self, look: &Look, call: &Call, by_etcd: bool, skip: Option<u64>) -> Result<bool, Fault> {
        let Shard { env, local, membership, witness, .. } = &*self.shard;
        membership.remember(&call.roll);
        local.flush().await?;
        let mut marks = BTreeMap::from_iter(local.marks_after(None, usize::MAX));
        if let Some(witness) = witness.as_ref().filter(|_| by_etcd) {
            for (name, entry) in witness.marks().await? {
                let mark = marks.entry(name).or_default();
                *mark = entry.value.raised_to(*mark);
            }
        }
        let drops_ranges = call.roll.lost_rows;
        let recovery =
            Recovery { spends_allowance: by_etcd, skip: skip.unwrap_or(0), drops_ranges, ..Recovery::default() };
        Recoverer { shard: &self.shard, run: look.run, recovery }.every_tag(marks).await?;
        self.announce().await?;
        // Nodes may have answered meanwhile, and they keep their ranges.
        loop {
            let Ok(now) = self.look().await? else { return Ok(false) };
            let is_same = |latest: &Call| latest.roll.version == call.roll.version && now.run == look.run;
            let Some(mut latest) = now.found().call.filter(|latest| is_same(latest)).cloned() else { return Ok(false) };
            let reach = if look.seat.is_embedded { BORROWED } else { OLD_REGISTRY_REACH };
            skip.inspect(|&skip| latest.resume(skip, env.host.wall().into(), reach));
            let roll = latest.overruled(now.run, now.seat.node, &now.seat.address);
            if self.settle(&now, &roll, if skip.is_some() { "an operator" } else { "etcd" }).await? {
                return Ok(true);
            }
        }
    }

    async fn settle(&self, look: &Look, roll: &Roll, by: &str) -> Result<bool, Fault> {
        let registry = self.shard.store.registry();
        let mut changes = vec![Change::of(ROLL, look.view.roll.as_ref(), roll)];
        changes.extend(look.call.iter().map(|call| Change::of(&call_key(look.run), Some(call), &call.value)));
        if look.view.roll.is_none() {
            changes.push(Change::of(FORMAT_KEY, registry.read(FORMAT_KEY).await?.as_ref(), &FORMAT));
        }
        let is_done = self.swap(look, changes).await?;
        if is_done {
            tracing::info!("the store has been settled by {by}");
            for (key, _) in registry.list(CALLS).await.unwrap_or_default() {
                let _ = registry.withdraw(&key).await;
            }
        }
        Ok(is_done)
    }

    async fn write_call(&self, look: &Look, call: &Call) -> Result<bool, Fault> {
        self.swap(look, vec![Change::of(&call_key(look.run), look.call.as_ref(), call)]).await
    }

    async fn swap(&self, look: &Look, changes: Vec<Change>) -> Result<bool, Fault> {
        Ok(self.shard.store.swap_during(look.view.run, &changes).await? == Swap::Done)
    }

    /// A node that is about to be on the roll needs a lease, or it would be struck off again.
    async fn announce(&self) -> Result<(), Fault> {
        self.shard.store.registry().announce_node(&self.issuer.presence(), self.shard.env.options.lease).await
    }

    /// An operator's word that at most `skip` IDs of any tag were reserved and lost.
    pub async fn resume(&self, skip: u64) -> Result<(), Refusal> {
        let mut has_begun = false;
        loop {
            let look =
                self.look().await?.ok().filter(|it| !(it.found().is_settled() && it.roll.is_present(it.seat.node)));
            let Some(look) = look.filter(|look| !(has_begun && look.found().is_settled())) else {
                return Err(Code::Invalid.because("nothing is unsettled, so no tag has been changed: see STORE INFO"));
            };
            let call = match (look.seat.with_store(look.found()), look.found().call) {
                _ if look.found().is_settled() => {
                    self.perform(Step::WriteRoll(Roll { run: None, ..look.roll.clone() }), &look, None).await?;
                    continue;
                }
                (Step::Rest | Step::Settle(_), Some(call)) => call,
                (step, _) => {
                    if !self.perform(step, &look, None).await? {
                        sleep(EAGER_INTERVAL).await;
                    }
                    continue;
                }
            };
            has_begun = true;
            let etcd = match &self.shard.witness {
                Some(witness) if witness.silence().is_none() => witness.etcd.read::<Testimony>(TESTIMONY).await.ok(),
                _ => None,
            };
            let step =
                etcd.as_ref().map(|etcd| look.seat.overrule(look.run, call, etcd.as_ref().map(|it| &it.value), true));
            match step {
                None | Some(Step::Blocked(_) | Step::Overrule(_)) => {
                    if self.overrule(&look, call, matches!(step, Some(Step::Overrule(_))), Some(skip)).await? {
                        self.shard.membership.look_at_store.notify_one();
                        return Ok(());
                    }
                }
                Some(step) => drop(self.perform(step, &look, etcd.flatten()).await?),
            }
        }
    }

    /// Strikes this node off the roll. An embedded store keeps its node, so that a copy of it awaits that node.
    pub async fn leave(&self) -> Result<(), Fault> {
        let Shard { env, local, membership, .. } = &*self.shard;
        while membership.state.lock().store.is_some()
            && let Ok(look) = self.look().await?
            && (look.found().is_settled() && !look.seat.is_embedded)
            && look
                .seat
                .memory
                .as_ref()
                .is_some_and(|memory| memory.version <= look.roll.version && !look.seat.found_loss)
            && let Some(roll) = look.roll.without(look.seat.node, env.options.has_etcd)
        {
            membership.remember(&Roll { whole_since: roll.whole_since, ..look.roll.clone() });
            local.flush().await?;
            if self.swap(&look, vec![Change::of(ROLL, look.view.roll.as_ref(), &roll)]).await? {
                membership.remember(&roll);
                return local.flush().await;
            }
        }
        Ok(())
    }
}
