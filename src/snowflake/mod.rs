//! Snowflake IDs. The [`Issuer`] gives them, as far as the [`WorkerDriver`] permits.

mod driver;
mod grants;
mod issuer;

pub use self::driver::{WorkerDriver, WorkerStatus, list_workers};
pub use self::issuer::{Issuer, WorkerInfo};
