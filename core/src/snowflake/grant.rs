//! Who may use a worker, and for which times.
//!
//! P1 rests on three rules, and on no clock or lease:
//! 1. A worker's record changes only by compare-and-swap, and its `until` only rises.
//! 2. A new owner's `from` is the old `until`.
//! 3. A node uses only the `(from, until]` that the registry has acknowledged to it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::WorkerId;
use crate::{Options, Time, Token};

/// A worker's permanent record in the registry: its owner's last report.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub owner: Token,
    /// Names the report, so that a node can tell its own from one that a copy of its directory sent.
    pub serial: Token,
    pub from: Time,
    pub until: Time,
    pub pinned: bool,
    pub address: String,
    pub store: Option<Token>,
    pub wall: Time,
}

impl Record {
    /// `alive` comes from a lease, which only delays the reuse of a worker: rule 2 is what makes it safe. A pinned
    /// worker passes only to another node that is pinned to it.
    pub fn is_free(&self, alive: bool, now: Time, for_pinned: bool) -> bool {
        !alive && self.until < now && (for_pinned || !self.pinned)
    }

    /// What a registry that holds `found` must hold to cover this record too. `None` if it does already.
    pub fn written_over(&self, found: Option<&Self>) -> Option<Self> {
        match found {
            Some(found) if found.until >= self.until => None,
            // Another node has claimed the worker since, and keeps it. Whoever comes next starts above both.
            Some(found) if found.owner != self.owner && found.from >= self.from => {
                Some(Self { until: self.until, ..found.clone() })
            }
            _ => Some(self.clone()),
        }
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

/// Whose the worker is, judging by its record in the registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ownership {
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
    pub fn ownership(&self, node: Token, pending: Option<Token>, record: Option<&Record>) -> Ownership {
        match record {
            _ if self.lost => Ownership::Lost,
            None => Ownership::Forgotten,
            Some(record) if record.owner != node && record.until <= self.from => Ownership::Forgotten,
            Some(record) if record.owner != node => Ownership::Lost,
            Some(record) if record.serial == self.serial || Some(record.serial) == pending => Ownership::Held,
            // Every report raises `until`, so it tells which of the two is the older.
            Some(record) if record.until < self.until => Ownership::Forgotten,
            Some(_) => Ownership::Copied,
        }
    }

    /// The record of the report that was last acknowledged.
    pub fn record(&self, owner: Token, options: &Options, store: Option<Token>, wall: Time) -> Record {
        let Self { serial, from, until, .. } = *self;
        Record {
            owner,
            serial,
            from,
            until,
            pinned: options.pinned.is_some(),
            address: options.address.clone(),
            store,
            wall,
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

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn record(owner: u64, serial: u64, until: i64) -> Record {
        let (owner, serial, until) = (owner.into(), serial.into(), Time(until));
        Record { owner, serial, from: Time(0), until, pinned: false, address: String::new(), store: None, wall: until }
    }

    #[test]
    fn the_record_says_whose_the_worker_is() {
        let grant = Grant { until: Time(20), serial: 7.into(), ..Grant::claim(WorkerId(0), None, Time(10), Time(10)) };
        for (record, ownership) in [
            (None, Ownership::Forgotten),
            (Some(record(1, 7, 20)), Ownership::Held),
            (Some(record(1, 8, 30)), Ownership::Held),
            (Some(record(1, 6, 15)), Ownership::Forgotten),
            (Some(record(1, 9, 30)), Ownership::Copied),
            (Some(record(2, 5, 10)), Ownership::Forgotten),
            (Some(record(2, 5, 11)), Ownership::Lost),
        ] {
            assert_eq!(grant.ownership(1.into(), Some(8.into()), record.as_ref()), ownership, "{record:?}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_claim_begins_where_the_record_ends_and_a_report_always_raises_it(
            until in 0i64..9000, not_before in 0i64..9000, now in 0i64..9000, reach in 0u64..500,
        ) {
            let old = record(2, 5, until);
            let claim = Grant::claim(WorkerId(0), Some(&old), Time(not_before), Time(now));
            let grant = claim.extended(Some(&old), 1.into(), Time(now), [Duration::from_millis(reach); 2]);
            prop_assert!(grant.from >= old.until.max(Time(not_before)) && grant.until > grant.from);
        }
    }
}
