//! This node's place among the others: whether it belongs with them, whether their store is settled, and how they are.

pub mod line;
pub mod pairing;
pub mod peers;
pub mod settler;
mod status;
mod upgrade;
