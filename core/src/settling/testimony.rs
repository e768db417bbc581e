//! What etcd knows of the store's settlings. It is stored as JSON, and every raise of an allowance swaps it too.

use serde::{Deserialize, Serialize};

use super::{Roll, Run};

/// P5: how many superseded runs are remembered.
const MOST_SUPERSEDED: usize = 8;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Testimony {
    /// The newest roll that etcd has been told of. Its era and its count of raises are the ones that hold.
    pub roll: Roll,
    /// Runs that were settled before this one. etcd doesn't take turns between two primaries.
    pub superseded: Vec<Run>,
}

impl Testimony {
    /// Rule 4: whether a node that remembers `memory` may raise allowances in this etcd, and use those that it holds.
    pub fn backs(&self, memory: &Roll) -> bool {
        self.roll.store == memory.store && self.roll.version.era == memory.version.era && !self.is_behind(memory)
    }

    /// Whether etcd was restored from before a raise that `known` has counted.
    pub fn is_behind(&self, known: &Roll) -> bool {
        self.roll.raises < known.raises
    }

    /// The same, with one more raise counted.
    pub fn raised(mut self) -> Self {
        self.roll.raises += 1;
        self
    }

    /// What replaces `old` when `roll` is settled, or is about to be, in `run`.
    pub(super) fn of(roll: &Roll, run: Run, old: Option<&Self>) -> Self {
        let mut superseded = old.map_or(Vec::new(), |old| old.superseded.clone());
        superseded.extend(old.and_then(|old| old.roll.run));
        superseded.retain(|&old| old != run);
        superseded.drain(..superseded.len().saturating_sub(MOST_SUPERSEDED));
        let raises = roll.raises.max(old.map_or(0, |old| old.roll.raises));
        Self { roll: Roll { run: Some(run), raises, ..roll.clone() }, superseded }
    }
}
