//! The one list of what is wrong, which the log, INFO, the metrics and the dashboard all show.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::host::Host;
use crate::ids::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Alarm {
    /// A tag's row was found below a mark.
    Rewind,
    /// The store, the registry and the layout don't belong together.
    Pairing,
    /// Snowflake commands answer `CLOCK`.
    Clock,
    Disk,
    /// The store can't be read.
    Store,
    /// A reservation failed.
    Refill,
    /// The node has no worker.
    Worker,
    /// The grant can't be extended, and ends soon.
    Grant,
    Etcd,
    /// Reservations are going on without the witness.
    Witness,
    EtcdSize,
    /// The wall clock is behind ID time.
    ClockBehind,
    /// The wall clock has leapt ahead of ID time.
    ClockAhead,
    /// The node has peers, but no etcd to be their witness.
    NoEtcd,
}

impl Alarm {
    pub const ALL: [Self; 14] = [
        Self::Rewind,
        Self::Pairing,
        Self::Clock,
        Self::Disk,
        Self::Store,
        Self::Refill,
        Self::Worker,
        Self::Grant,
        Self::Etcd,
        Self::Witness,
        Self::EtcdSize,
        Self::ClockBehind,
        Self::ClockAhead,
        Self::NoEtcd,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rewind => "rewind",
            Self::Pairing => "pairing",
            Self::Clock => "clock",
            Self::Disk => "disk",
            Self::Store => "store",
            Self::Refill => "refill",
            Self::Worker => "worker",
            Self::Grant => "grant",
            Self::Etcd => "etcd",
            Self::Witness => "witness",
            Self::EtcdSize => "etcd_size",
            Self::ClockBehind => "clock_behind",
            Self::ClockAhead => "clock_ahead",
            Self::NoEtcd => "no_etcd",
        }
    }

    /// An alarm about an event, rather than a state, goes off by itself this long after the last one.
    fn lasts(self) -> Duration {
        match self {
            Self::Rewind => Duration::from_secs(3600),
            Self::Refill => Duration::from_secs(5),
            _ => Duration::MAX,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Raised {
    pub alarm: Alarm,
    pub message: String,
    pub since: Time,
    ends: Duration,
}

pub struct Alarms {
    host: Arc<dyn Host>,
    raised: Mutex<BTreeMap<Alarm, Raised>>,
    retries: Arc<()>,
}

impl Alarms {
    pub(super) fn new(host: Arc<dyn Host>) -> Self {
        Self { host, raised: Mutex::default(), retries: Arc::default() }
    }

    /// The gravest first.
    pub fn list(&self) -> Vec<Raised> {
        self.raised.lock().values().cloned().collect()
    }

    pub fn message(&self, alarm: Alarm) -> Option<String> {
        self.raised.lock().get(&alarm).map(|raised| raised.message.clone())
    }

    /// Logs only when the alarm comes on or goes off.
    pub(super) fn set(&self, alarm: Alarm, message: Option<String>) {
        let mut raised = self.raised.lock();
        let old = raised.remove(&alarm);
        match (message, &old) {
            (Some(message), _) => {
                // A database's words, or a peer's, must not pass for a line of the log.
                let message = message.replace(char::is_control, " ");
                if old.is_none() {
                    tracing::warn!(alarm = %alarm.name(), "{message}");
                }
                let since = old.map_or_else(|| self.host.wall().into(), |old| old.since);
                let ends = self.host.monotonic().saturating_add(alarm.lasts());
                raised.insert(alarm, Raised { alarm, message, since, ends });
            }
            (None, Some(_)) => tracing::info!("the {} alarm is over", alarm.name()),
            (None, None) => {}
        }
    }

    pub(super) fn raise(&self, alarm: Alarm, message: String) {
        self.set(alarm, Some(message));
    }

    /// Keeps [`Alarm::Refill`] on while it is held: an attempt on a frozen store takes longer than the alarm lasts.
    pub(super) fn retrying(&self) -> Arc<()> {
        self.retries.clone()
    }

    pub(super) fn expire(&self, now: Duration) {
        let held = |alarm| alarm == Alarm::Refill && Arc::strong_count(&self.retries) > 1;
        for raised in self.list().iter().filter(|raised| raised.ends <= now && !held(raised.alarm)) {
            self.set(raised.alarm, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::System;

    #[test]
    fn the_refill_alarm_lasts_until_the_retries_end() {
        let alarms = Alarms::new(Arc::new(System));
        alarms.raise(Alarm::Refill, "no answer".into());
        let (retrying, later) = (alarms.retrying(), System.monotonic() + Duration::from_secs(60));
        alarms.expire(later);
        assert!(alarms.message(Alarm::Refill).is_some());
        drop(retrying);
        alarms.expire(later);
        assert_eq!(alarms.message(Alarm::Refill), None);
    }
}
