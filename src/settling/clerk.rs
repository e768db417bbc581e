//! Carries out a [`Step`]: the writes to the store, to etcd and to this node's disk, in the order that P1 needs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use leafd_core::Fault;
use leafd_core::pairing::OLD_REGISTRY_REACH;
use leafd_core::records::{Entry, FORMAT};
use leafd_core::segment::Recovery;
use leafd_core::settling::{Ballot, Call, Roll, Step, Testimony};
use leafd_core::snowflake::Record;
use parking_lot::Mutex;

use super::look::{Look, Reader, call_key};
use crate::registry::records::{CALLS, FORMAT_KEY, ROLL, TESTIMONY, WORKERS};
use crate::registry::{Change, Swap};
use crate::segments::{Recoverer, Shard, Witness, write_back_to_etcd};

/// A lone node's IDs may have run so far ahead of its clock.
const BORROWED: Duration = Duration::from_secs(1);

pub struct Clerk {
    shard: Arc<Shard>,
    reader: Arc<Reader>,
    /// The call that this node's marks have been written back for.
    written_back: Mutex<Option<Ballot>>,
}

impl Clerk {
    pub fn new(shard: Arc<Shard>, reader: Arc<Reader>) -> Self {
        Self { shard, reader, written_back: Mutex::default() }
    }

    /// Says whether there was anything to do. A write that loses to another node's is left to the next round.
    pub async fn perform(&self, step: Step, look: &Look, testimony: Option<Entry<Testimony>>) -> Result<bool, Fault> {
        let Shard { local, membership, witness, .. } = &*self.shard;
        match (step, witness) {
            (Step::Rest | Step::Blocked(_), _) => return Ok(false),
            (Step::Answer(_) | Step::Settle(_) | Step::Overrule(_), _) if !look.is_quiet => return Ok(false),
            (Step::WriteRoll(roll), _) => {
                match roll.run {
                    Some(_) if look.is_present() => local.flush().await?,
                    Some(_) => self.introduce().await?,
                    None => {}
                }
                self.write_roll(look, &roll).await?;
            }
            (Step::WriteCall(call), _) => self.write_call(look, &call).await?,
            (Step::Answer(call), _) => self.answer(look, &call).await?,
            (Step::Settle(roll), _) => drop(self.settle(look, &roll, "a roll call").await?),
            (Step::Learn(roll), _) => membership.remember(&roll),
            (Step::Overrule(call), _) => drop(self.overrule(look, &call, true, None).await?),
            (Step::WriteBack(new), Some(witness)) => {
                write_back_to_etcd(&self.shard, witness).await?;
                self.testify(witness, testimony, new).await?;
            }
            (Step::Testify(new), Some(witness)) => self.testify(witness, testimony, new).await?,
            (step, None) => unreachable!("{step:?} needs etcd"),
        }
        Ok(true)
    }

    /// Before a node is on the roll its name must be on its disk, or nobody could answer for it. And it needs a lease,
    /// or it would be struck off again.
    pub async fn introduce(&self) -> Result<(), Fault> {
        let Shard { env, store, local, .. } = &*self.shard;
        local.flush().await?;
        store.registry().announce_node(&self.reader.presence(), env.options.lease).await
    }

    /// Moves every tag above its allowance, if etcd has recorded the call's era, and past what an operator has said.
    /// Says whether it has then settled the store.
    pub async fn overrule(&self, look: &Look, call: &Call, by_etcd: bool, skip: Option<u64>) -> Result<bool, Fault> {
        let Shard { env, local, membership, witness, .. } = &*self.shard;
        membership.remember(&call.roll);
        self.introduce().await?;
        let mut marks = BTreeMap::from_iter(local.marks_after(None, usize::MAX));
        if let Some(witness) = witness.as_ref().filter(|_| by_etcd) {
            for (name, entry) in witness.marks().await? {
                let mark = marks.entry(name).or_default();
                *mark = entry.value.raised_to(*mark);
            }
        }
        let recovery = Recovery { spends_allowance: by_etcd, skip: skip.unwrap_or(0), ..recovery(call) };
        Recoverer { shard: &self.shard, run: look.run, recovery }.every_tag(marks).await?;
        self.write_back_grant(look).await?;
        // Nodes may have answered meanwhile, and they keep their ranges.
        while let Some(now) = self.reader.read().await?.look().filter(|now| now.run == look.run)
            && let Some(mut latest) = now.found().call.filter(|it| it.roll.version == call.roll.version).cloned()
            && now.roll.version < call.roll.version
        {
            let reach = if look.seat.is_embedded { BORROWED } else { OLD_REGISTRY_REACH };
            skip.inspect(|&skip| latest.resume(skip, env.host.wall().into(), reach));
            let roll = latest.overruled(now.run, now.seat.node, &now.seat.address);
            if self.settle(&now, &roll, if skip.is_some() { "an operator" } else { "etcd" }).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub async fn write_roll(&self, look: &Look, roll: &Roll) -> Result<bool, Fault> {
        self.swap(look, &[Change::of(ROLL, look.view.roll.as_ref(), roll)]).await
    }

    /// The node's promise is on its disk before any of the answer is in the store.
    async fn answer(&self, look: &Look, call: &Call) -> Result<(), Fault> {
        let ballot = Some(call.roll.version.settling);
        self.shard.membership.remember(&call.roll);
        self.introduce().await?;
        if *self.written_back.lock() != ballot {
            Recoverer { shard: &self.shard, run: look.run, recovery: recovery(call) }.own_marks().await?;
            self.write_back_grant(look).await?;
            *self.written_back.lock() = ballot;
        }
        self.write_call(look, call).await
    }

    async fn write_back_grant(&self, look: &Look) -> Result<(), Fault> {
        let grant = self.shard.membership.state.lock().grant.clone();
        while let Some((worker, record)) = &grant
            && let key = format!("{WORKERS}{worker}")
            && let found = self.shard.store.registry().read::<Record>(&key).await?
            && let Some(raised) = record.written_over(found.as_ref().map(|entry| &entry.value))
        {
            self.swap(look, &[Change::of(&key, found.as_ref(), &raised)]).await?;
        }
        Ok(())
    }

    async fn settle(&self, look: &Look, roll: &Roll, by: &str) -> Result<bool, Fault> {
        let registry = self.shard.store.registry();
        let mut changes = vec![Change::of(ROLL, look.view.roll.as_ref(), roll)];
        changes.extend(look.call.iter().map(|call| Change::of(&call_key(look.run), Some(call), &call.value)));
        if look.view.roll.is_none() {
            changes.push(Change::of(FORMAT_KEY, registry.read(FORMAT_KEY).await?.as_ref(), &FORMAT));
        }
        let is_done = self.swap(look, &changes).await?;
        if is_done {
            tracing::info!("the store has been settled by {by}");
            // The next settling clears them away, if this one can't.
            for (key, _) in registry.list(CALLS).await.unwrap_or_default() {
                let _ = registry.withdraw(&key).await;
            }
        }
        Ok(is_done)
    }

    async fn testify(&self, witness: &Witness, mut old: Option<Entry<Testimony>>, new: Testimony) -> Result<(), Fault> {
        if witness.etcd.replace(TESTIMONY, &mut old, new.clone()).await? {
            self.shard.membership.remember(&new.roll);
        }
        Ok(())
    }

    async fn write_call(&self, look: &Look, call: &Call) -> Result<(), Fault> {
        self.swap(look, &[Change::of(&call_key(look.run), look.call.as_ref(), call)]).await.map(drop)
    }

    async fn swap(&self, look: &Look, changes: &[Change]) -> Result<bool, Fault> {
        Ok(self.shard.store.swap_during(look.view.run, changes).await? == Swap::Done)
    }
}

fn recovery(call: &Call) -> Recovery {
    Recovery { drops_ranges: call.roll.lost_rows, ..Recovery::default() }
}
