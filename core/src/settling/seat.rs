//! Decides what one node does next, from what it remembers and what it has just read.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Ballot, Call, Member, Place, Roll, Run, Testimony, Version};
use crate::Token;

/// How long the others have to answer a roll call before etcd settles the store.
const ROLL_CALL: Duration = Duration::from_secs(1);
/// How long a node that joins waits for another to save its name, before it calls the roll.
const JOINING: Duration = Duration::from_millis(700);

/// One node's side of a decision. It is taken before the store and etcd are read, so they can't be older by chance.
#[derive(Clone, Debug, Default)]
pub struct Seat {
    pub node: Token,
    /// The name that this process had before it took a new one, or else the same.
    pub former: Token,
    pub address: String,
    pub has_etcd: bool,
    /// The store is a file in a data directory.
    pub is_embedded: bool,
    /// The newest roll of this store that the node has seen.
    pub memory: Option<Roll>,
    /// It has found a tag's rows below a mark, under the settling that it remembers.
    pub found_loss: bool,
    /// How long ago it asked to join, or answered the roll call.
    pub waited: Duration,
    /// Nodes whose leases have ended.
    pub gone: BTreeSet<Token>,
    /// Nodes that have a lease, but whose ports refuse connections.
    pub dead: BTreeSet<Token>,
    /// A random name, in case one is needed.
    pub fresh: Token,
}

/// What the store holds. A store with no roll reads as the default one.
#[derive(Clone, Copy)]
pub struct Found<'a> {
    pub run: Run,
    pub roll: &'a Roll,
    /// The call for this run.
    pub call: Option<&'a Call>,
}

/// A write replaces just what was found, and only in the run that it was found in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// There is nothing to do.
    Rest,
    /// The node's memory must be on its disk first.
    WriteRoll(Roll),
    WriteCall(Call),
    /// Save the call's roll, write back the node's marks and its grant, and then write the call.
    Answer(Call),
    /// Write the roll, unless the call has changed.
    Settle(Roll),
    /// Remember etcd's roll, which is newer.
    Learn(Roll),
    Testify(Testimony),
    /// Raise etcd to every mark in the store, and then write this.
    WriteBack(Testimony),
    /// etcd has recorded the new era. Move every tag above its allowance, and settle the store.
    Overrule(Call),
    Blocked(Obstacle),
}

/// Why etcd can't settle the store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    EtcdIsBehind,
    Superseded,
}

impl Found<'_> {
    pub fn is_settled(&self) -> bool {
        self.roll.run == Some(self.run)
    }
}

impl Seat {
    /// The first roll of a store. `others` are live nodes that have reserved without one, in a store of format 1.
    pub fn first_roll(&self, store: Token, run: Run, others: Option<Vec<(Token, String)>>) -> Roll {
        let version = Version { era: Ballot(0, self.fresh), settling: Ballot(1, self.fresh), change: 1 };
        let whole_since = if others.is_some() { version } else { Version::default() };
        let nodes = others.into_iter().flatten().chain([(self.node, self.address.clone())]);
        let nodes = nodes.map(|(node, address)| (node, Member { place: Place::Present, address })).collect();
        Roll { store, version, run: Some(run), nodes, whole_since, ..Roll::default() }.fitted()
    }

    /// Rules 2 and 3. The node remembers a settled roll before it carries out the step.
    pub fn with_store(&self, found: Found) -> Step {
        if !found.is_settled() {
            return self.call_the_roll(found);
        }
        let roll = found.roll;
        if self.found_loss || self.knows_more_than(roll) {
            // Nothing tells how old the rows are, so etcd, which knows every tag, must have its say.
            let whole_since = if self.found_loss && self.has_etcd { roll.version.next() } else { roll.whole_since };
            return Step::WriteRoll(Roll { run: None, lost_rows: true, whole_since, ..roll.clone() });
        }
        let mut new = roll.clone();
        if roll.is_present(self.node) {
            self.memory.iter().for_each(|memory| new.learn(memory));
            new.nodes.entry(self.node).and_modify(|own| {
                // Unless the roll has had to drop it.
                if !own.address.is_empty() {
                    own.address.clone_from(&self.address);
                }
            });
            roll.with_place(Place::Awaited).for_each(|node| new.set_place(node, Place::Present));
            for &node in self.gone.iter().filter(|&&node| node != self.node && roll.is_present(node)) {
                new.set_place(node, Place::Left(roll.version.next()));
            }
        } else {
            let place = if self.may_join_unseen(roll) { Place::Present } else { Place::Awaited };
            new.nodes.insert(self.node, Member { place, address: self.address.clone() });
        }
        if new.place(self.node) == roll.place(self.node) && !roll.is_present(self.node) || new == *roll {
            return Step::Rest;
        }
        Step::WriteRoll(Roll { version: roll.version.next(), ..new }.fitted())
    }

    /// Rule 4. `etcd` was read after the store.
    pub fn with_etcd(&self, found: Found, etcd: Option<&Testimony>) -> Step {
        let own = etcd.filter(|etcd| etcd.roll.store == found.roll.store);
        if let Some(etcd) = own.filter(|etcd| self.memory.as_ref().is_none_or(|it| it.version < etcd.roll.version))
            && etcd.roll.version > found.roll.version
        {
            return Step::Learn(etcd.roll.clone());
        }
        if !found.is_settled() {
            // The original of an embedded store that was copied may be running, so only an operator passes it over.
            let has_waited = |call| (self.waited >= ROLL_CALL || self.has_new_era(call)) && !self.is_embedded;
            return match (self.call_the_roll(found), found.call) {
                (Step::Rest, Some(call)) if call.awaited().next().is_none() || has_waited(call) => {
                    self.overrule(found.run, call, etcd, false)
                }
                _ => Step::Rest,
            };
        }
        if self.knows_more_than(found.roll) {
            return Step::Rest;
        }
        let roll = &self.memory.as_ref().map_or(found.roll.clone(), |memory| memory.newest(found.roll));
        let is_waiting = roll.place(self.node) == Some(Place::Awaited) && self.waited >= JOINING;
        match etcd {
            None => Step::WriteBack(Testimony::of(roll, found.run, None).raised()),
            Some(old) if own.is_some() && old.is_behind(roll) => {
                Step::WriteBack(Testimony::of(roll, found.run, etcd).raised())
            }
            // Only a settling by etcd can begin an era there, and take in the allowances of the one that it has.
            Some(old) if !old.backs(roll) => {
                Step::WriteRoll(Roll { run: None, whole_since: roll.version.next(), ..found.roll.clone() })
            }
            Some(_) if is_waiting => Step::WriteRoll(Roll { run: None, ..found.roll.clone() }),
            Some(old) if old.roll.version < roll.version => Step::Testify(Testimony::of(roll, found.run, etcd)),
            Some(_) => Step::Rest,
        }
    }

    /// The next step towards settling by etcd. An operator's word brings back even a run that was superseded.
    pub fn overrule(&self, run: Run, call: &Call, etcd: Option<&Testimony>, by_operator: bool) -> Step {
        let own = etcd.filter(|etcd| etcd.roll.store == call.roll.store);
        if etcd.map_or(call.roll.raises > 0, |etcd| own.is_some() && etcd.is_behind(&call.roll)) {
            return Step::Blocked(Obstacle::EtcdIsBehind);
        }
        let era = call.roll.version.era;
        if self.has_new_era(call) && own.is_some_and(|etcd| etcd.roll.version.era == era) {
            return Step::Overrule(call.clone());
        }
        if let Some(etcd) = own.filter(|etcd| etcd.superseded.contains(&run) && !by_operator) {
            let mut merged = call.clone();
            merged.absorb(&etcd.roll);
            if merged.roll.nodes != call.roll.nodes {
                return Step::WriteCall(merged.fitted());
            } else if call.awaited().next().is_some() {
                return Step::Blocked(Obstacle::Superseded);
            }
        }
        // The call names the new era before etcd does, so that no node finds etcd ahead of it.
        let last = etcd.map_or(Ballot::default(), |etcd| etcd.roll.version.era);
        if !self.has_new_era(call) || era <= last {
            let era = Ballot(era.max(last).0 + 1, call.roll.version.settling.1);
            let version = Version { era, ..call.roll.version };
            return Step::WriteCall(Call {
                roll: Roll { version, whole_since: version, ..call.roll.clone() },
                ..*call
            });
        }
        Step::Testify(Testimony::of(&call.roll, run, etcd).raised())
    }

    /// The roll without this node, which has stopped. An embedded store keeps its node, so that a copy awaits it.
    pub fn leaving(&self, found: Found) -> Option<Roll> {
        let is_sound = found.is_settled() && !self.found_loss && !self.knows_more_than(found.roll);
        found.roll.without(self.node, self.has_etcd).filter(|_| is_sound && !self.is_embedded)
    }

    fn call_the_roll(&self, found: Found) -> Step {
        let known = Vec::from_iter(&self.memory);
        let is_current = |call: &&Call| {
            known.iter().chain([&found.roll]).all(|roll| roll.version.first() <= call.roll.version)
                && found.roll.version.first() != call.roll.version
        };
        let Some(call) = found.call.filter(is_current) else {
            return Step::WriteCall(Call::open(found.roll, found.call, &known, self.has_etcd, self.fresh).fitted());
        };
        let mut new = Call { has_only_strangers: call.has_only_strangers && known.is_empty(), ..call.clone() };
        known.into_iter().chain([found.roll]).for_each(|roll| new.absorb(roll));
        if new.roll.place(self.node) == Some(Place::Awaited) {
            new.roll.set_place(self.node, Place::Present);
            return Step::Answer(new.fitted());
        }
        match new.fitted() {
            new if new != *call => Step::WriteCall(new),
            _ => call.complete(found.run).map_or(Step::Rest, Step::Settle),
        }
    }

    /// Rule 2. With etcd, a node whose name nobody saves calls the roll. Without, it can only go on.
    fn may_join_unseen(&self, roll: &Roll) -> bool {
        let is_gone = |node| self.gone.contains(&node) || self.dead.contains(&node) && self.waited >= JOINING;
        let can_save = |node| self.has_etcd || !is_gone(node);
        // Nobody can answer for its former name, so no roll call can miss it.
        roll.is_present(self.former) || !roll.with_place(Place::Present).any(can_save)
    }

    fn knows_more_than(&self, roll: &Roll) -> bool {
        self.memory.as_ref().is_some_and(|memory| memory.version > roll.version)
    }

    fn has_new_era(&self, call: &Call) -> bool {
        call.roll.version.era.1 == call.roll.version.settling.1
    }
}
