//! Reads what a [`Seat`] decides on: the store's roll and call, this node's memory, and who is alive.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use leafd_core::records::{Entry, Presence};
use leafd_core::settling::{Ballot, Call, Found, Place, Roll, Run, Seat};
use leafd_core::{Fault, Token};
use parking_lot::Mutex;

use crate::cluster::peers::Peers;
use crate::registry::records::{CALLS, NODES};
use crate::segments::Shard;
use crate::snowflake::Issuer;
use crate::store::View;

/// A new run is left alone for so long, since a dump makes and fills its tables one after another.
const QUIET: Duration = Duration::from_millis(200);

/// One reading of a store that has runs.
pub struct Look {
    pub seat: Seat,
    pub view: View,
    pub run: Run,
    pub roll: Roll,
    pub call: Option<Entry<Call>>,
    /// The run has lasted long enough for its tags to be written.
    pub is_quiet: bool,
}

pub enum Reading {
    Roll(Box<Look>),
    /// The store has no runs, or has never had a roll.
    NoRoll(Box<(Seat, View)>),
}

impl Reading {
    pub fn look(self) -> Option<Look> {
        if let Self::Roll(look) = self { Some(*look) } else { None }
    }
}

impl Look {
    pub fn found(&self) -> Found<'_> {
        Found { run: self.run, roll: &self.roll, call: self.call.as_ref().map(|call| &call.value) }
    }

    pub fn is_present(&self) -> bool {
        self.found().is_settled() && self.roll.is_present(self.seat.node)
    }
}

pub fn call_key(run: Run) -> String {
    format!("{CALLS}{}", run.0)
}

pub struct Reader {
    shard: Arc<Shard>,
    issuer: Arc<Issuer>,
    peers: Arc<Peers>,
    /// The node's name when the process began.
    former: Token,
    times: Mutex<Times>,
}

#[derive(Default)]
struct Times {
    /// The run that was seen last, and since when.
    run: Option<(Run, Duration)>,
    /// Under which settling this node asked to join or answered, and when.
    waiting: Option<(Ballot, Duration)>,
    /// When the leases were last listed, and the nodes on the roll that had none.
    listed: Option<(Duration, BTreeSet<Token>)>,
}

impl Reader {
    pub fn new(shard: Arc<Shard>, issuer: Arc<Issuer>, peers: Arc<Peers>) -> Self {
        Self { shard, former: issuer.presence().node, issuer, peers, times: Mutex::default() }
    }

    pub fn presence(&self) -> Presence {
        self.issuer.presence()
    }

    /// How long this node has been waiting for others.
    pub fn waited(&self) -> Duration {
        let now = self.shard.env.host.monotonic();
        self.times.lock().waiting.map_or(Duration::ZERO, |(_, since)| now.saturating_sub(since))
    }

    pub async fn read(&self) -> Result<Reading, Fault> {
        let (Shard { env, store, membership, .. }, node) = (&*self.shard, self.presence().node);
        let (paired, memory, found_loss) = membership.recall(node);
        let view = store.view().await?;
        if view.id != paired {
            membership.doubt();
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
            return Ok(Reading::NoRoll((seat, view).into()));
        };
        let roll = view.roll.clone().map_or(Roll { store: id, ..Roll::default() }, |entry| entry.value);
        let call = if roll.run == Some(run) { None } else { store.registry().read::<Call>(&call_key(run)).await? };

        let (now, latest) = (env.host.monotonic(), call.as_ref().map_or(&roll, |call| &call.value.roll));
        // On a roll, a node that is awaited waits for another. In a call, one that is not does.
        let is_waiting = (latest.place(node) == Some(Place::Awaited)) == call.is_none();
        let is_quiet = {
            let times = &mut *self.times.lock();
            times.waiting = is_waiting.then(|| since(times.waiting, latest.version.settling, now));
            now >= times.run.insert(since(times.run, run, now)).1 + QUIET
        };
        seat.waited = self.waited();
        Ok(Reading::Roll(Look { seat, view, run, roll, call, is_quiet }.into()))
    }

    /// The nodes on the roll whose leases have ended. An outage of the store ends them all, so a node that could
    /// strike them off looks twice.
    pub async fn gone(&self, Look { roll, seat, .. }: &Look) -> Result<BTreeSet<Token>, Fault> {
        let (env, is_joining) = (&self.shard.env, !roll.is_present(seat.node));
        let others = BTreeSet::from_iter(roll.with_place(Place::Present).filter(|&node| node != seat.node));
        let listed = self.times.lock().listed.as_ref().map(|(at, _)| *at);
        let is_due = listed.is_none_or(|at| env.host.monotonic() >= at + env.options.report_interval);
        if others.is_empty() || if is_joining { seat.has_etcd } else { !is_due } {
            return Ok(BTreeSet::new());
        }
        let live = self.shard.store.registry().read_all::<Presence>(NODES).await?;
        let missing = &others - &BTreeSet::from_iter(live.iter().map(|(_, entry)| entry.value.node));
        if is_joining {
            return Ok(missing);
        }
        let before = self.times.lock().listed.replace((env.host.monotonic(), missing.clone()));
        Ok(&before.unwrap_or_default().1 & &missing)
    }
}

/// `value`, and since when it has been that.
fn since<T: PartialEq>(before: Option<(T, Duration)>, value: T, now: Duration) -> (T, Duration) {
    before.filter(|(old, _)| *old == value).unwrap_or((value, now))
}
