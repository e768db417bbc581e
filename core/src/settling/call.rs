//! A roll call: one attempt to settle one run. It is stored as JSON, apart from the roll, so that a node on a second
//! primary of the same data can't stop those on the first.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Ballot, Member, Place, Resumed, Roll, Run, Version};
use crate::{DAY, Time, Token};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    /// The roll as it will be. Its present nodes have answered.
    pub roll: Roll,
    /// The version of the store's own roll when the call began. The store has all that was reserved by then.
    pub copy: Version,
    /// The roll is empty, and no node that has been on this store before has come: new ones can know of no loss.
    pub has_only_strangers: bool,
}

impl Call {
    /// A call under a number above every one in `known`, which awaits all who may have reserved since the copy.
    /// `earlier` is the call that it replaces.
    pub(super) fn open(found: &Roll, earlier: Option<&Self>, known: &[&Roll], has_etcd: bool, id: Token) -> Self {
        let earlier = earlier.filter(|earlier| earlier.roll.version > found.version);
        let rolls = Vec::from_iter(known.iter().copied().chain([found]).chain(earlier.map(|earlier| &earlier.roll)));
        let era = rolls.iter().map(|roll| roll.version.era).max().unwrap_or_default();
        let number = rolls.iter().map(|roll| roll.version.settling.0).max().unwrap_or_default() + 1;
        let version = Version { era, settling: Ballot(number, id), change: 0 };
        let roll = Roll { store: found.store, version, ..Roll::default() };
        let (copy, is_empty) =
            (earlier.map_or(found.version, |it| it.copy), found.with_place(Place::Present).next().is_none());
        let mut call = Self { roll, copy, has_only_strangers: is_empty && known.is_empty() };
        rolls.into_iter().for_each(|roll| call.absorb(roll));
        // Nodes may have come and gone since, and there is nobody who would know.
        if has_etcd && is_empty {
            call.roll.whole_since = version;
        }
        call
    }

    /// Awaits, too, every node that by this roll may have reserved since the copy.
    pub(super) fn absorb(&mut self, other: &Roll) {
        self.roll.learn(other);
        self.roll.lost_rows |= other.lost_rows;
        for (&node, member) in &other.nodes {
            let is_gone = matches!(member.place, Place::Left(version) if version <= self.copy);
            match self.roll.place(node) {
                None if is_gone && other.version <= self.copy => drop(self.roll.nodes.insert(node, member.clone())),
                None | Some(Place::Left(_)) if !is_gone && (other.version >= self.copy) => {
                    self.roll.nodes.insert(node, Member { place: Place::Awaited, address: member.address.clone() });
                }
                _ => {}
            }
        }
    }

    pub(super) fn fitted(self) -> Self {
        Self { roll: self.roll.fitted(), ..self }
    }

    pub fn awaited(&self) -> impl Iterator<Item = Token> {
        self.roll.with_place(Place::Awaited)
    }

    /// Whether the answers can bring back all that the store has lost.
    pub fn can_suffice(&self) -> bool {
        self.copy >= self.roll.whole_since && !self.has_only_strangers
    }

    /// Rule 3: the roll, if everyone has answered and that is enough.
    pub(super) fn complete(&self, run: Run) -> Option<Roll> {
        (self.awaited().next().is_none() && self.can_suffice()).then(|| self.settled(run))
    }

    /// Rules 4 and 5: the roll once every tag has skipped what may have been lost. Only `by`, which has done that, and
    /// those who have answered are on it.
    pub fn overruled(&self, run: Run, by: Token, address: &str) -> Roll {
        let mut roll = self.settled(run);
        roll.nodes.retain(|_, member| member.place == Place::Present);
        roll.nodes.insert(by, Member { place: Place::Present, address: address.into() });
        roll.whole_since = roll.version;
        roll
    }

    /// Records an operator's word that at most `skip` IDs of any tag were lost, and that no lost worker's IDs reach
    /// further than `reach` past `now`.
    pub fn resume(&mut self, skip: u64, now: Time, reach: Duration) {
        let skip = skip.saturating_add(self.roll.resumed.skip_at(now));
        let until = self.roll.resumed.until.max(now + DAY);
        self.roll.resumed = Resumed { skip, until, not_before: now + reach };
    }

    fn settled(&self, run: Run) -> Roll {
        Roll { version: self.roll.version.next(), run: Some(run), lost_rows: false, ..self.roll.clone() }
    }
}
