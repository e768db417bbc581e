//! The one list of what is wrong, which the log, INFO, the metrics and the dashboard all show.

use std::collections::BTreeMap;
use std::sync::Arc;

use leafd_core::{Alarm, Time};
use parking_lot::Mutex;

use crate::host::Host;

#[derive(Clone, Debug)]
pub struct Raised {
    pub alarm: Alarm,
    pub message: String,
    pub since: Time,
}

pub struct Alarms {
    host: Arc<dyn Host>,
    raised: Mutex<BTreeMap<Alarm, Raised>>,
}

impl Alarms {
    pub(crate) fn new(host: Arc<dyn Host>) -> Self {
        Self { host, raised: Mutex::default() }
    }

    /// The gravest first.
    pub fn list(&self) -> Vec<Raised> {
        self.raised.lock().values().cloned().collect()
    }

    /// Turns an alarm on, or with `None` off. It logs only when that is a change.
    pub(crate) fn set(&self, alarm: Alarm, message: Option<String>) {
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
                raised.insert(alarm, Raised { alarm, message, since });
            }
            (None, Some(_)) => tracing::info!("the {} alarm is over", alarm.name()),
            (None, None) => {}
        }
    }
}
