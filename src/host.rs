//! What a node needs from the machine: clocks, randomness and tasks. The simulator supplies its own.

use std::time::{Duration, SystemTime};

use futures_util::future::BoxFuture;
use rustix::time::{ClockId, clock_gettime};

pub trait Host: Send + Sync + 'static {
    /// Never falls, and counts time spent suspended.
    fn monotonic(&self) -> Duration;
    /// Since 1970.
    fn wall(&self) -> Duration;
    /// Fit for keys.
    fn random(&self) -> u64;
    fn spawn(&self, task: BoxFuture<'static, ()>);
}

pub struct System;

#[cfg(target_os = "linux")]
const COUNTS_SUSPEND: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const COUNTS_SUSPEND: ClockId = ClockId::Monotonic;

impl Host for System {
    fn monotonic(&self) -> Duration {
        clock_gettime(COUNTS_SUSPEND).try_into().expect("the monotonic clock is not negative")
    }

    fn wall(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }

    fn random(&self) -> u64 {
        rand::random()
    }

    fn spawn(&self, task: BoxFuture<'static, ()>) {
        tokio::spawn(task);
    }
}
