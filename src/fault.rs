//! Why the store or the registry did not do what was asked.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// It may pass by itself. A write may have happened or not.
    #[error("{0}")]
    Unavailable(String),
    /// Another transaction has the row.
    #[error("{0}")]
    Busy(String),
    /// The account lacks a privilege.
    #[error("{0}")]
    Denied(String),
    /// The table can't hold this name or value.
    #[error("{0}")]
    Rejected(String),
    /// A wrong password, URL or format, or a damaged file. At the start, this stops the process.
    #[error("{0}")]
    Misconfigured(String),
}

/// P5: every wait has a limit.
pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T, Fault>>) -> Result<T, Fault> {
    let late = |_| Err(Fault::Unavailable(format!("no answer within {limit:?}")));
    tokio::time::timeout(limit, work).await.unwrap_or_else(late)
}
