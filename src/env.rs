//! What every part of a node has: its options, its machine, its alarms and counts, and the one signal to stop.

use std::sync::Arc;

use leafd_core::Options;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::alarms::Alarms;
use crate::host::Host;
use crate::stats::Stats;

pub struct Env {
    pub options: Options,
    pub host: Arc<dyn Host>,
    pub alarms: Alarms,
    pub stats: Stats,
    pub stop: CancellationToken,
    leaving: TaskTracker,
}

impl Env {
    pub fn new(options: Options, host: Arc<dyn Host>) -> Arc<Self> {
        let (alarms, stats) = (Alarms::new(host.clone()), Stats::default());
        Arc::new(Self { options, host, alarms, stats, stop: CancellationToken::new(), leaving: TaskTracker::new() })
    }

    /// Runs a task until it ends, or the node stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let task = self.stop.clone().run_until_cancelled_owned(task);
        self.host.spawn(Box::pin(async { task.await.unwrap_or_default() }));
    }

    /// Runs a task that watches [`stop`](Self::stop) itself, because it has something to do before it ends.
    pub fn spawn_leaving(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.host.spawn(Box::pin(self.leaving.track_future(task)));
    }

    /// Stops every task, and waits for those that have something to do first.
    pub async fn stop_tasks(&self) {
        self.stop.cancel();
        self.leaving.close();
        self.leaving.wait().await;
    }
}
