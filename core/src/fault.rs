//! Why the store or the registry did not do what was asked.

use crate::{Cause, Code, Refusal};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// It may pass by itself. A write may have happened or not.
    #[error("{0}")]
    Unavailable(String),
    /// Another transaction has the row.
    #[error("{0}")]
    Busy(String),
    /// This node may not reserve from the store as it is now.
    #[error("{0}")]
    Unsettled(String),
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

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Denied(cause) => Code::Invalid.because(format!("this needs a privilege in the store: {cause}")),
            Fault::Rejected(cause) => Code::Invalid.because(format!("the store refuses this: {cause}")),
            Fault::Unsettled(cause) => Cause::Store.try_again(cause),
            other => Cause::Store.try_again(format!("can't use the store just now: {other}")),
        }
    }
}
