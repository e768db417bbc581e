//! Counts of what happens off the request path. IDs are counted under the locks that requests already hold.

use std::collections::BTreeMap;

use leafd_core::Code;
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

pub struct Stats {
    pub refill_seconds: Histogram,
    pub refill_failures: Counter,
    /// Requests for segment IDs that the buffer could not answer at once.
    pub waits: Counter,
    pub rewinds: Counter,
    refusals: Mutex<BTreeMap<Code, u64>>,
}

impl Default for Stats {
    fn default() -> Self {
        Self {
            refill_seconds: Histogram::new(exponential_buckets(0.0005, 2.0, 14)),
            refill_failures: Counter::default(),
            waits: Counter::default(),
            rewinds: Counter::default(),
            refusals: Mutex::default(),
        }
    }
}

impl Stats {
    /// Called by whichever interface sends the error.
    pub fn count_refusals(&self, code: Code, count: u64) {
        *self.refusals.lock().entry(code).or_default() += count;
    }

    pub fn refusals(&self) -> BTreeMap<Code, u64> {
        self.refusals.lock().clone()
    }
}
