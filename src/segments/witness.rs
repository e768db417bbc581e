//! The witness: a copy in etcd of each tag's mark, which outlives a rewind of the store.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use leafd_core::pairing::Verdict;
use leafd_core::records::Entry;
use leafd_core::segment::{Mark, Plan, Rows, TagName};
use leafd_core::{Alarm, Fault, Refusal};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use crate::env::Env;
use crate::local::Local;
use crate::registry::Registry;
use crate::registry::records::{CLUSTER, TAGS};
use crate::store::WRITE_BATCH;
use crate::waiting::Watched;

/// P4: a reservation waits no longer than this for etcd.
const PATIENCE: Duration = Duration::from_millis(250);
const PAUSE: Duration = Duration::from_millis(500);

/// What the witness has seen of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sighting {
    Seen,
    /// It did not answer, or was not asked.
    Missed,
    /// It knows of more than the plans did, so they must be made again.
    Ahead,
}

pub struct Witness {
    env: Arc<Env>,
    pub(super) etcd: Arc<dyn Registry>,
    /// It has failed to answer, and reservations don't ask it until it has answered a probe.
    bypassed: AtomicBool,
    behind: Notify,
}

impl Witness {
    pub fn new(env: Arc<Env>, etcd: Arc<dyn Registry>) -> Arc<Self> {
        Arc::new(Self { env, etcd, bypassed: false.into(), behind: Notify::new() })
    }

    /// Has the witness raised to this node's marks, as soon as it answers.
    pub fn fell_behind(&self) {
        self.behind.notify_one();
    }

    /// Moves the witness past the plans, in one request, unless it holds more than they were made above. Then `known`
    /// is raised to what it holds.
    pub(super) async fn advance(
        &self,
        names: &[TagName],
        found: &[Rows],
        plans: &[Result<Plan, Refusal>],
        known: &mut [Mark],
    ) -> Sighting {
        let deadline = Instant::now() + PATIENCE;
        // The witness holds just the store's marks unless something is amiss, so it need not be read first.
        let guess = |rows: &Rows| (rows.own.mark.high > 0).then(|| Entry::from(rows.own.mark));
        let mut entries: Vec<_> = found.iter().map(guess).collect();
        while !self.bypassed.load(SeqCst) {
            let changes = names.iter().zip(&mut entries).zip(plans);
            let changes =
                changes.filter_map(|((name, entry), plan)| Some((key(name), entry, plan.as_ref().ok()?.witness)));
            let outcome = timeout_at(deadline, self.etcd.replace_all(changes.collect())).await;
            match outcome
                .unwrap_or_else(|_| Err(Fault::Unavailable(format!("etcd gave no answer within {PATIENCE:?}"))))
            {
                Ok(true) => return Sighting::Seen,
                Ok(false) => {
                    let mut is_ahead = false;
                    for at in (0..names.len()).filter(|&at| plans[at].is_ok()) {
                        let assumed = known[at].raised_to(found[at].own.mark);
                        // The witness's fingerprint comes first, so that one that differs from the store's is noticed.
                        known[at] = entries[at].as_ref().map_or(assumed, |entry| entry.value.raised_to(assumed));
                        is_ahead |= known[at] != assumed;
                    }
                    if is_ahead {
                        return Sighting::Ahead;
                    }
                }
                Err(fault) => {
                    self.bypassed.store(true, SeqCst);
                    self.fell_behind();
                    self.alarm(Some(format!("reserving without the witness, which guards a rewind: {fault}")));
                    break;
                }
            }
        }
        Sighting::Missed
    }

    /// Raises the witness to this node's marks at the start, and again whenever it has fallen behind.
    pub(super) async fn keep_up(self: Arc<Self>, local: Arc<Local>, verdict: Arc<Watched<Verdict>>) {
        loop {
            // This cluster's witness is no place for the marks of another store.
            verdict.wait_for(|verdict| verdict.tags.allowed().ok().copied()).await;
            if let Err(fault) = self.catch_up(&local).await {
                self.alarm(Some(format!("can't raise the witness, which guards a rewind: {fault}")));
                self.fell_behind();
            } else if !self.bypassed.load(SeqCst) {
                self.alarm(None);
            }
            sleep(PAUSE).await;
            self.behind.notified().await;
        }
    }

    async fn catch_up(&self, local: &Local) -> Result<(), Fault> {
        self.etcd.get(CLUSTER).await?;
        self.bypassed.store(false, SeqCst);
        let marks = local.marks_after(None, usize::MAX);
        if marks.is_empty() {
            return Ok(());
        }
        let mut witnessed: BTreeMap<String, Entry<Mark>> = self.etcd.read_all(TAGS).await?.into_iter().collect();
        for marks in marks.chunks(WRITE_BATCH) {
            let mut entries: Vec<_> = marks.iter().map(|(name, _)| witnessed.remove(name.as_str())).collect();
            loop {
                let raises = marks.iter().zip(&mut entries).filter_map(|((name, mark), entry)| {
                    let old = entry.as_ref().map(|entry| entry.value).unwrap_or_default();
                    (old.raised_to(*mark) != old).then(|| (key(name), entry, old.raised_to(*mark)))
                });
                let raises: Vec<_> = raises.collect();
                if raises.is_empty() || self.etcd.replace_all(raises).await? {
                    break;
                }
            }
        }
        Ok(())
    }

    fn alarm(&self, message: Option<String>) {
        self.env.alarms.set(Alarm::Witness, message);
    }
}

fn key(name: &TagName) -> String {
    format!("{TAGS}{name}")
}
