//! Who may use a worker, and for which times.
//!
//! P1 rests on three rules, and on no clock or lease:
//! 1. A worker's record changes only by compare-and-swap, and its `until` only rises.
//! 2. A new owner's `from` is the old `until`.
//! 3. A node uses only the `(from, until]` that the registry has acknowledged to it.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::layout::WorkerId;
use super::time::Time;

/// A random name for a node, a store, a cluster or a report.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Token(#[serde(with = "hex")] [u8; 8]);

impl From<u64> for Token {
    fn from(random: u64) -> Self {
        Self(random.to_be_bytes())
    }
}

impl fmt::Display for Token {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

/// A worker's permanent record in the registry: its owner's last report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub owner: Token,
    pub serial: Token,
    pub from: Time,
    pub until: Time,
    pub pinned: bool,
    pub address: String,
    pub store: Option<Token>,
    pub wall: Time,
}

impl Record {
    /// The lease only delays recycling. A pinned worker passes only to another node that is pinned to it.
    pub fn is_free(&self, alive: bool, now: Time, for_pinned: bool) -> bool {
        !alive && self.until < now && (for_pinned || !self.pinned)
    }
}

/// A node's own copy of what the registry last acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub worker: WorkerId,
    pub from: Time,
    pub until: Time,
    pub serial: Token,
    pub held_since: Time,
    /// Another node has the worker. The grant is kept only until that node's record covers it.
    pub lost: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Held,
    /// The registry was wiped or restored, and the worker is still to be had: write the grant back.
    Forgotten,
    /// Another node has the worker.
    Lost,
    /// This node's name has reported since this state was saved, so the state is a copy or an old snapshot.
    Copied,
}

impl Grant {
    /// `pending` is the serial of a report that may have arrived unacknowledged.
    pub fn standing(&self, node: Token, pending: Option<Token>, record: Option<&Record>) -> Standing {
        match record {
            _ if self.lost => Standing::Lost,
            None => Standing::Forgotten,
            Some(record) if record.owner != node && record.until <= self.from => Standing::Forgotten,
            Some(record) if record.owner != node => Standing::Lost,
            Some(record) if record.serial == self.serial || Some(record.serial) == pending => Standing::Held,
            // Every report raises `until`, so it tells which of the two is the older.
            Some(record) if record.until < self.until => Standing::Forgotten,
            Some(_) => Standing::Copied,
        }
    }

    /// A grant on a worker that is free, or that has no record. `not_before` is the end of an earlier registry's reach.
    pub fn claim(worker: WorkerId, record: Option<&Record>, not_before: Time, now: Time) -> Self {
        let from = record.map_or(not_before, |record| record.until.max(not_before));
        Self { worker, from, until: from, serial: Token::default(), held_since: now, lost: false }
    }

    /// The grant as a report with `serial` would leave it. It reaches as far ahead as the worker has been held.
    pub fn extended(&self, record: Option<&Record>, serial: Token, now: Time, reach: [Duration; 2]) -> Self {
        let recorded = record.map_or(self.until, |record| record.until.max(self.until));
        let wanted = now + now.since(self.held_since).clamp(reach[0], reach[1]);
        Self { until: wanted.max(recorded + Duration::from_millis(1)), serial, ..self.clone() }
    }
}
