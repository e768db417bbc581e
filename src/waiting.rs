//! Ways for one task to wait for another.

use std::time::Duration;

use leafd_core::Fault;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

/// P5: every wait has a limit.
pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let late = |_| Err(Fault::Unavailable(format!("no answer within {limit:?}")));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}

/// A watch channel. Tokio's wakes its receivers in a random order, so the simulator could not replay a run with it.
#[derive(Default)]
pub struct Watched<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T> Watched<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(value), changed: Notify::new() }
    }

    /// For reading, and for changes that nobody waits for.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.value.lock()
    }

    pub fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.lock());
        self.changed.notify_waiters();
        result
    }

    /// Looks at the value now and after each change, until `look` has a result.
    pub async fn wait_for<R>(&self, mut look: impl FnMut(&T) -> Option<R>) -> R {
        loop {
            let changed = self.changed.notified();
            if let Some(result) = look(&self.lock()) {
                return result;
            }
            changed.await;
        }
    }
}
