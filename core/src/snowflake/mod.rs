//! Snowflake IDs: a time, a worker number and a sequence number in one integer.

mod clock;
mod grant;
mod layout;
mod report;
mod sequencer;
mod skew;
mod timekeeper;
mod worker;

pub use self::{clock::*, grant::*, layout::*, report::*, sequencer::*, skew::*, timekeeper::*, worker::*};
