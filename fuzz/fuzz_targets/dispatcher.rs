//! No stream of commands makes the server panic, hang, or send anything but whole replies.
#![no_main]

#[path = "../../tests/streams/dispatcher.rs"]
mod dispatcher;

use std::cell::RefCell;

use dispatcher::{Dispatcher, assert_whole_frames};

/// Tags pile up and can't be deleted, so the server is replaced after so many inputs.
const INPUTS: u32 = 5000;

thread_local! {
    static SERVER: RefCell<(Dispatcher, u32)> = RefCell::new((Dispatcher::start(), 0));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    SERVER.with_borrow_mut(|(server, inputs)| {
        *inputs += 1;
        if *inputs % INPUTS == 0 {
            *server = Dispatcher::start();
        }
        assert_whole_frames(&server.replies([input]));
    });
});
