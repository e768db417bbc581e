//! Drives the core's [settling](leafd_core::settling): it reads, has the core decide, carries out the step, and
//! publishes whether the node may reserve.
//!
//! One task looks only at the store, so that a roll call never waits for etcd. Another looks at both.

mod clerk;
mod look;
mod status;
mod upgrade;

use std::sync::Arc;
use std::time::Duration;

use leafd_core::settling::{Roll, Step, Testimony, Version};
use leafd_core::{Alarm, Code, Fault, Refusal};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use self::clerk::Clerk;
use self::look::{Look, Reader, Reading};
use self::status::{Hindrances, describe};
use self::upgrade::Upgrade;
use crate::cluster::peers::Peers;
use crate::registry::records::TESTIMONY;
use crate::segments::{Segments, Shard, Status, Witness, write_back_to_etcd};
use crate::snowflake::Issuer;

/// How often a node that is serving looks at the store, and at etcd.
const STORE_INTERVAL: Duration = Duration::from_millis(250);
const ETCD_INTERVAL: Duration = Duration::from_secs(1);
/// One that is not looks at both more often, for a while. After that it is waiting for an operator.
const EAGER_INTERVAL: Duration = Duration::from_millis(50);
const EAGER_FOR: Duration = Duration::from_secs(3);

pub struct Settler {
    shard: Arc<Shard>,
    segments: Arc<Segments>,
    reader: Arc<Reader>,
    clerk: Clerk,
    hindrances: Mutex<Hindrances>,
}

impl Settler {
    pub fn new(segments: Arc<Segments>, issuer: Arc<Issuer>, peers: Arc<Peers>) -> Arc<Self> {
        let shard = segments.shard.clone();
        let reader = Arc::new(Reader::new(shard.clone(), issuer, peers));
        let clerk = Clerk::new(shard.clone(), reader.clone());
        Arc::new(Self { shard, segments, reader, clerk, hindrances: Mutex::default() })
    }

    pub fn start(self: &Arc<Self>) {
        self.shard.env.spawn(self.clone().watch_store());
        if let Some(witness) = self.shard.witness.clone() {
            self.shard.env.spawn(self.clone().watch_etcd(witness));
        }
    }

    /// An operator's word that at most `skip` IDs of any tag were reserved and lost.
    pub async fn resume(&self, skip: u64) -> Result<(), Refusal> {
        if let Err(cause) = self.shard.verdict.lock().tags.allowed() {
            return Err(Fault::Unsettled(cause.clone()).into());
        }
        let mut has_begun = false;
        loop {
            let is_unsettled = |look: &Look| !(look.is_present() || has_begun && look.found().is_settled());
            let Some(look) = self.reader.read().await?.look().filter(is_unsettled) else {
                return Err(
                    Code::Invalid.because("nothing is unsettled, so there is nothing to resume: see STORE INFO")
                );
            };
            let (mut etcd, mut step) = (None, look.seat.with_store(look.found()));
            match (&step, look.found().call) {
                // This node is waiting to join.
                _ if look.found().is_settled() => step = Step::WriteRoll(Roll { run: None, ..look.roll.clone() }),
                (Step::Rest | Step::Settle(_), Some(call)) if look.is_quiet => {
                    has_begun = true;
                    if let Some(witness) = self.shard.witness.as_ref().filter(|witness| witness.silence().is_none()) {
                        etcd = witness.etcd.read::<Testimony>(TESTIMONY).await.ok();
                    }
                    let testimony = etcd.as_ref().map(|entry| entry.as_ref().map(|entry| &entry.value));
                    step = testimony.map_or(Step::Rest, |etcd| look.seat.overrule(look.run, call, etcd, true));
                    if let Step::Rest | Step::Blocked(_) | Step::Overrule(_) = step {
                        if self.clerk.overrule(&look, call, matches!(step, Step::Overrule(_)), Some(skip)).await? {
                            self.shard.membership.look_at_store.notify_one();
                            return Ok(());
                        }
                        continue;
                    }
                }
                _ => {}
            }
            if !self.clerk.perform(step, &look, etcd.flatten()).await? {
                sleep(EAGER_INTERVAL).await;
            }
        }
    }

    /// Strikes this node off the roll, once it has stopped reserving.
    pub async fn leave(&self) -> Result<(), Fault> {
        let Shard { local, membership, .. } = &*self.shard;
        while membership.memory().is_some()
            && let Some(look) = self.reader.read().await?.look()
            && let Some(roll) = look.seat.leaving(look.found())
        {
            membership.remember(&Roll { whole_since: roll.whole_since, ..look.roll.clone() });
            local.flush().await?;
            if self.clerk.write_roll(&look, &roll).await? {
                membership.remember(&roll);
                return local.flush().await;
            }
        }
        Ok(())
    }

    async fn watch_store(self: Arc<Self>) {
        let Shard { health, membership, .. } = &*self.shard;
        let (mut upgrade, mut settled) = (Upgrade::default(), None);
        loop {
            self.shard.paired().await;
            let outcome = self.store_round(&mut upgrade, &mut settled).await.inspect_err(|fault| health.doubt(fault));
            self.hindrances.lock().store = outcome.clone().err().filter(|fault| !matches!(fault, Fault::Unsettled(_)));
            self.pause(outcome, STORE_INTERVAL, &membership.look_at_store).await;
        }
    }

    async fn watch_etcd(self: Arc<Self>, witness: Arc<Witness>) {
        let membership = &self.shard.membership;
        loop {
            self.shard.paired().await;
            let outcome = self.etcd_round(&witness).await;
            if outcome == Ok(true) {
                membership.look_at_store.notify_one();
            }
            self.pause(outcome, ETCD_INTERVAL, &membership.look_at_etcd).await;
        }
    }

    /// After a round that has done something, the next is due at once.
    async fn pause(&self, has_acted: Result<bool, Fault>, usual: Duration, wake: &Notify) {
        let is_held_back = self.shard.membership.is_held_back();
        let hurried = if self.reader.waited() < EAGER_FOR { EAGER_INTERVAL } else { STORE_INTERVAL };
        match has_acted {
            Ok(true) => {}
            Ok(false) => drop(timeout(if is_held_back { hurried } else { usual }, wake.notified()).await),
            Err(_) => sleep(STORE_INTERVAL).await,
        }
    }

    /// `settled` is the settling that this node last saw settled.
    async fn store_round(&self, upgrade: &mut Upgrade, settled: &mut Option<Version>) -> Result<bool, Fault> {
        let mut look = match self.reader.read().await? {
            Reading::Roll(look) => look,
            Reading::NoRoll(reading) => {
                let has_roll = upgrade.step(&self.shard, &self.clerk, &reading.0, &reading.1).await?;
                self.publish(if has_roll { Status::Unchecked } else { Status::Unguarded });
                return Ok(has_roll);
            }
        };
        if look.found().is_settled() {
            self.take_in(&look, settled.replace(look.roll.version.first()));
            look.seat.gone = self.reader.gone(&look).await?;
        }
        let step = look.seat.with_store(look.found());
        self.publish(match &step {
            Step::WriteRoll(roll) if roll.run.is_none() => Status::Unchecked,
            _ if look.is_present() => Status::Present,
            _ => describe(&look.seat, look.found(), &self.hindrances.lock()),
        });
        self.clerk.perform(step, &look, None).await
    }

    async fn etcd_round(&self, witness: &Witness) -> Result<bool, Fault> {
        let reading = self.reader.read().await;
        let testimony = witness.etcd.read::<Testimony>(TESTIMONY).await;
        witness.probed(&testimony);
        self.hindrances.lock().etcd = witness.silence();
        let (look, testimony) = (reading?.look(), testimony?);
        if look.as_ref().is_none_or(|look| look.found().is_settled()) && witness.take_write_back() {
            write_back_to_etcd(&self.shard, witness).await.inspect_err(|_| witness.fell_behind())?;
        }
        let Some(look) = look else { return Ok(false) };
        let step = look.seat.with_etcd(look.found(), testimony.as_ref().map(|entry| &entry.value));
        self.hindrances.lock().obstacle = if let Step::Blocked(obstacle) = step { Some(obstacle) } else { None };
        self.clerk.perform(step, &look, testimony).await
    }

    /// Remembers a settled roll, and does what a new settling calls for.
    fn take_in(&self, Look { roll, seat, .. }: &Look, before: Option<Version>) {
        self.shard.membership.remember(roll);
        if before.is_some_and(|before| before != roll.version.first()) && !roll.is_present(seat.node) {
            tracing::warn!("the store was settled without this node, which drops its ranges");
            self.segments.drop_ranges();
        } else if seat.has_etcd && before.is_none_or(|before| before.era != roll.version.era) {
            // A new era begins with no allowances.
            self.segments.check_tags();
        }
    }

    fn publish(&self, status: Status) {
        let Shard { env, membership, .. } = &*self.shard;
        match &status {
            Status::Unchecked => {}
            Status::Unsettled { message, .. } => env.alarms.set(Alarm::Unsettled, Some(message.clone())),
            _ => env.alarms.set(Alarm::Unsettled, None),
        }
        if membership.state.change(|state| std::mem::replace(&mut state.status, status.clone())) != status {
            membership.look_at_etcd.notify_one();
        }
    }
}
