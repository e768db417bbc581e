//! How much of a tag's allowance one transaction takes, and when etcd is asked for more.

use super::{Demand, spare};

/// An outage of etcd of this many seconds should go unnoticed.
const COVER_SECONDS: u64 = 3600;
/// A tag with little traffic gets so many steps instead.
const LEAST_STEPS: u64 = 6;
/// While the allowance is low, the nodes together take this part of it at a time. So a restart burns little of it, and
/// no node runs dry while another holds the rest.
const RATION: u64 = 32;

/// One tag's allowance, in IDs from its counter on.
pub struct Allowance {
    /// How many may be reserved.
    pub room: u64,
    /// How many there are, to the end of the tag's ID space.
    pub left: u64,
    pub step: u64,
    /// The tag's peak rate on this node, and how many nodes may have as much.
    pub peak: u64,
    pub nodes: u64,
}

impl Allowance {
    /// The room to ask for, if less than an hour's would be left after taking `wanted`. The request is for an eighth
    /// more, so that it need not be made at every reservation, and never for over 1% of what is left.
    pub fn request(&self, wanted: u64) -> Option<u64> {
        let hour = self.peak.saturating_mul(self.nodes * COVER_SECONDS).max(self.step.saturating_mul(LEAST_STEPS));
        let most = hour.saturating_add(hour / 8).min(spare(self.left - wanted));
        (self.room < wanted + most - most / 9).then_some(wanted + most)
    }

    /// How many IDs to take while a request has not been granted. `step` is as for [`Demand::size`].
    pub fn ration(&self, demand: &Demand, step: Option<u64>) -> u64 {
        let mut needs = demand.needs.clone();
        needs.retain(|need| need.least <= self.room);
        let target = demand.target.min(self.room / (RATION * self.nodes.max(1)));
        let serves_nobody = needs.is_empty() && !demand.needs.is_empty();
        if serves_nobody { 0 } else { Demand { needs, target }.size(step, self.left).min(self.room) }
    }
}
