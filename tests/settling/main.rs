//! Stores that may have lost commits, on real servers: when nodes refuse, how they go on, and that no ID repeats.

#[allow(dead_code, unused_macros, reason = "this suite needs only some of the server suite's helpers")]
#[macro_use]
#[path = "../server/common.rs"]
mod common;
#[macro_use]
mod site;

mod allowances;
mod checks;
mod dumps;
mod embedded;
mod failovers;
mod ledger;
mod primaries;
mod restores;
mod resume;
mod roll;
mod routine;
mod upgrade;
