//! Keeps a connection's buffers no larger than what they hold calls for.

use std::cell::RefCell;

use bytes::BytesMut;

pub const READ_SIZE: usize = 16 * 1024;
/// A buffer that has grown past this is freed rather than kept for reuse. No part of a bulk reply is as large.
pub const LARGE: usize = 512 * 1024;

thread_local! {
    /// An idle connection holds no buffers. It borrows from these, which stay warm in the cache.
    static SPARE: RefCell<Vec<BytesMut>> = const { RefCell::new(Vec::new()) };
}

pub fn borrow(buffer: &mut BytesMut) {
    if buffer.capacity() == 0 && buffer.is_empty() {
        *buffer = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
    }
}

/// Gives back the whole of an empty buffer, and the spare room of any other.
pub fn give_back(buffer: &mut BytesMut) {
    if !buffer.is_empty() {
        return trim(buffer);
    }
    let mut spare = std::mem::take(buffer);
    if !spare.try_reclaim(LARGE) && spare.capacity() > 0 {
        SPARE.with_borrow_mut(|all| all.extend((all.len() < 8).then_some(spare)));
    }
}

/// P5: the limits count bytes that wait, so one such byte must not keep a huge allocation alive.
pub fn trim(buffer: &mut BytesMut) {
    if buffer.try_reclaim(2 * (buffer.len() + READ_SIZE)) {
        *buffer = BytesMut::from(&buffer[..]);
    }
}
