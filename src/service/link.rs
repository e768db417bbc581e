//! Keeps the store open, and its rows at or above this node's marks.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Alarm, Service, rest};
use crate::fault::Fault;
use crate::ids::name::TagName;
use crate::store::{Access, READ_BATCH};

#[derive(Default)]
pub struct Link {
    /// `None` until the store has been opened.
    access: Mutex<Option<Access>>,
    /// The connection was lost, and what answers next may be an older copy.
    in_doubt: AtomicBool,
    /// Every mark is to be compared now, and not only the next few.
    recheck: AtomicBool,
    wake: Notify,
}

impl Link {
    pub fn access(&self) -> Option<Access> {
        *self.access.lock()
    }

    pub fn doubt(&self, fault: &Fault) {
        if matches!(fault, Fault::Unavailable(_) | Fault::Misconfigured(_)) {
            self.in_doubt.store(true, SeqCst);
            self.wake.notify_one();
        }
    }

    pub fn recheck_marks(&self) {
        self.recheck.store(true, SeqCst);
        self.wake.notify_one();
    }
}

impl Service {
    pub async fn open_store(&self) -> Result<(), Fault> {
        self.link.in_doubt.store(false, SeqCst);
        let access = self.store.open().await.inspect_err(|fault| self.link.doubt(fault))?;
        if self.link.access.lock().replace(access) != Some(access) {
            self.pairing.wake.notify_one();
            if access != Access::Full {
                tracing::warn!(
                    "the store's account may not make or write the leafd_* tables: only plain tags are served"
                );
            }
        }
        self.local.change_node(|node| node.has_embedded_store |= self.options.embedded());
        self.link.recheck.store(true, SeqCst);
        Ok(())
    }

    pub(super) async fn keep_store(self: Arc<Self>) {
        let mut cursor = None;
        loop {
            let outcome = self.guard_marks(&mut cursor).await;
            if let Err(fault) = &outcome {
                self.link.doubt(fault);
                self.link.recheck_marks();
            }
            self.alarms.set(Alarm::Store, outcome.err().map(|fault| format!("can't use the store: {fault}")));
            tokio::time::sleep(Duration::from_millis(200)).await;
            rest(&self.link.wake, Duration::from_millis(800)).await;
        }
    }

    /// Compares the next batch of marks with the store, or all of them after an outage or a rewind. Going round
    /// and round finds a restore that broke no connection.
    async fn guard_marks(self: &Arc<Self>, cursor: &mut Option<TagName>) -> Result<(), Fault> {
        if self.link.in_doubt.load(SeqCst) || self.link.access().is_none() {
            self.open_store().await?;
        }
        if self.check_paired().is_err() {
            return Ok(());
        }
        let all = self.link.recheck.swap(false, SeqCst);
        if all {
            *cursor = None;
        }
        loop {
            let (names, marks): (Vec<_>, Vec<_>) =
                self.local.marks_after(cursor.as_ref(), READ_BATCH).into_iter().unzip();
            let rows = self.read_each(&names).await?;
            *cursor = names.get(READ_BATCH - 1).cloned();
            let can_insert = self.link.access() == Some(Access::Full);
            let below = names.into_iter().zip(marks).zip(rows).filter_map(|((name, mark), rows)| {
                rows.is_ok_and(|rows| rows.counter() < mark.high && (can_insert || rows.leaf.is_some())).then_some(name)
            });
            self.check_all(below.collect()).await?;
            if !all || cursor.is_none() {
                return Ok(());
            }
        }
    }
}
