//! Keeps the work that grows with the number of tags from costing the callers of IDs anything.

use std::time::Duration;

use tokio::sync::{Mutex, Semaphore};
use tokio::time::Instant;

/// A value that is made by one request at a time, and then shared for a while.
#[derive(Default)]
pub struct Cached<T>(Mutex<Option<(T, Instant)>>);

impl<T: Clone + Send + 'static> Cached<T> {
    /// `make` gives the value, and how long it is good for.
    pub async fn get<E>(&self, make: impl Future<Output = Result<(T, Duration), E>>) -> Result<T, E> {
        let mut kept = self.0.lock().await;
        if let Some((value, _)) = kept.as_ref().filter(|(_, until)| Instant::now() < *until) {
            return Ok(value.clone());
        }
        let (value, life) = make.await?;
        if let Some(old) = kept.replace((value.clone(), Instant::now() + life)) {
            // Freeing a long list takes a while too.
            tokio::task::spawn_blocking(|| drop(old));
        }
        Ok(value)
    }
}

/// Runs `work` on a thread that serves no connection. One runs at a time, so no number of askers takes more than one
/// core, or the memory of more than one survey of the tags.
pub async fn aside<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    static TURN: Semaphore = Semaphore::const_new(1);
    let turn = TURN.acquire().await;
    let work = move || {
        let _turn = turn;
        work()
    };
    match tokio::task::spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and this task with it.
        Err(_) => std::future::pending().await,
    }
}
