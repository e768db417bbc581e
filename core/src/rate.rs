//! A token bucket that holds one second of its rate.

use std::time::Duration;

#[derive(Debug, Default)]
pub struct Bucket {
    spent: f64,
    at: Duration,
}

impl Bucket {
    /// How many may pass just now, at `rate` a second.
    pub fn available(&mut self, rate: u64, now: Duration) -> u64 {
        let regained = now.saturating_sub(self.at).as_secs_f64() * rate as f64;
        self.spent = (self.spent.min(rate as f64) - regained).max(0.0);
        self.at = now;
        (rate as f64 - self.spent) as u64
    }

    /// Spends one, if one may pass.
    pub fn allows_one(&mut self, rate: u64, now: Duration) -> bool {
        let allowed = self.available(rate, now) > 0;
        self.spend(allowed.into());
        allowed
    }

    pub fn spend(&mut self, count: u64) {
        self.spent += count as f64;
    }
}
