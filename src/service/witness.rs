//! The witness: a copy in etcd of each tag's mark, which outlives a rewind of the store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::reserve::Failure;
use super::{Alarm, Phase, Service};
use crate::fault::Fault;
use crate::ids::name::TagName;
use crate::ids::reservation::Plan;
use crate::ids::rows::Mark;
use crate::registry::Registry;
use crate::registry::records::{CLUSTER, Entry, TAGS};

/// P4: a reservation waits no longer than this for etcd.
const PATIENCE: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Witness {
    /// It has failed to answer, and reservations don't ask it until a probe succeeds.
    bypassed: AtomicBool,
    behind: Notify,
}

impl Witness {
    /// Has the witness raised to this node's marks, as soon as it answers.
    pub fn fell_behind(&self) {
        self.behind.notify_one();
    }
}

impl Service {
    /// Decides on a plan, given the witness's mark, and swaps the witness to the plan's. Says whether that was done.
    /// `guess` is what the store says the witness holds, which saves a read whenever nothing is amiss.
    pub(super) async fn witnessed(
        &self,
        name: &TagName,
        guess: Mark,
        decide: impl Fn(Mark) -> Result<Plan, Failure>,
    ) -> Result<(Plan, bool), Failure> {
        let Some(etcd) = self.etcd.as_deref().filter(|_| !self.witness.bypassed.load(SeqCst)) else {
            return Ok((decide(guess)?, false));
        };
        let (key, deadline) = (format!("{TAGS}{name}"), Instant::now() + PATIENCE);
        let mut entry = (guess.high > 0).then(|| Entry::from(guess));
        let mut seen = guess;
        loop {
            let plan = decide(seen)?;
            let cause = match timeout_at(deadline, etcd.replace(&key, &mut entry, plan.witness)).await {
                Ok(Ok(true)) => return Ok((plan, true)),
                Ok(Ok(false)) => {
                    // The witness's fingerprint comes first, so that one that differs from the store's is noticed.
                    seen = entry.as_ref().map_or(seen, |entry| entry.value.raised_to(seen));
                    continue;
                }
                Ok(Err(fault)) => fault.to_string(),
                Err(_) => format!("etcd gave no answer within {PATIENCE:?}"),
            };
            self.witness.bypassed.store(true, SeqCst);
            self.witness.fell_behind();
            self.alarms.raise(Alarm::Witness, format!("reserving without the witness, which guards a rewind: {cause}"));
            return Ok((plan, false));
        }
    }

    pub(super) async fn keep_witness(self: Arc<Self>) {
        let Some(etcd) = self.etcd.as_deref() else { return };
        while self.check_paired().is_err() && *self.phase.lock() == Phase::Starting {
            sleep(Duration::from_millis(20)).await;
        }
        loop {
            while let Err(fault) = self.raise_witness(etcd).await {
                // An etcd that is full passes the probe, and fails only here.
                if self.check_paired().is_ok() {
                    self.alarms
                        .raise(Alarm::Witness, format!("can't raise the witness, which guards a rewind: {fault}"));
                }
                sleep(Duration::from_millis(500)).await;
            }
            if !self.witness.bypassed.load(SeqCst) {
                self.alarms.set(Alarm::Witness, None);
            }
            sleep(Duration::from_millis(500)).await;
            self.witness.behind.notified().await;
        }
    }

    async fn raise_witness(&self, etcd: &(dyn Registry + 'static)) -> Result<(), Fault> {
        // This cluster's witness is no place for the marks of another store.
        self.check_paired()?;
        etcd.get(CLUSTER).await?;
        self.witness.bypassed.store(false, SeqCst);
        let marks = self.local.marks_after(None, usize::MAX);
        if marks.is_empty() {
            return Ok(());
        }
        let mut entries: BTreeMap<String, Entry<Mark>> = etcd.read_all(TAGS).await?.into_iter().collect();
        let raises = stream::iter(marks).map(|(name, mark)| raise(etcd, entries.remove(name.as_str()), name, mark));
        raises.buffered(16).try_collect().await
    }
}

async fn raise(
    etcd: &(dyn Registry + 'static),
    mut entry: Option<Entry<Mark>>,
    name: TagName,
    mark: Mark,
) -> Result<(), Fault> {
    loop {
        let witnessed = entry.as_ref().map(|entry| entry.value).unwrap_or_default();
        let raised = witnessed.raised_to(mark);
        if raised == witnessed || etcd.replace(&format!("{TAGS}{name}"), &mut entry, raised).await? {
            return Ok(());
        }
    }
}
