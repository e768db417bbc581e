//! Segment IDs: counters that are reserved from a store a range at a time.

mod buffer;
mod kind;
mod life;
mod name;
mod reservation;
mod rows;
mod scramble;
mod spans;
mod status;
mod step;

pub use self::{
    buffer::*, kind::*, life::*, name::*, reservation::*, rows::*, scramble::*, spans::*, status::*, step::*,
};
