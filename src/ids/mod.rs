//! Pure state machines. Nothing here does I/O, reads a clock or draws a random number.
//!
//! Uniqueness can be checked from three files: [`reservation`], [`buffer`] and [`grant`].

pub mod buffer;
pub mod clock;
pub mod grant;
pub mod kind;
pub mod layout;
pub mod name;
pub mod rate;
pub mod refusal;
pub mod reservation;
pub mod rows;
pub mod scramble;
pub mod sequencer;
pub mod skew;
pub mod spans;
pub mod step;
pub mod time;
