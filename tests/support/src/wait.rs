//! Waiting on conditions.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long a thing that must happen may take. Generous, since only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `holds`, for up to [`PATIENCE`].
#[track_caller]
pub fn eventually(what: &str, holds: impl FnMut() -> bool) {
    within(PATIENCE, what, holds);
}

/// Polls until `probe` gives a value, for up to [`PATIENCE`].
#[track_caller]
pub fn eventually_some<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    poll(PATIENCE, what, probe)
}

/// Polls until `holds`, for up to `limit`.
#[track_caller]
pub fn within(limit: Duration, what: &str, mut holds: impl FnMut() -> bool) {
    poll(limit, what, || holds().then_some(()));
}

#[track_caller]
fn poll<T>(limit: Duration, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    let mut pause = Duration::from_millis(2);
    loop {
        // Read first, so that a test that was itself held up gets one more look.
        let late = began.elapsed() > limit;
        if let Some(value) = probe() {
            return value;
        }
        assert!(!late, "waited {limit:?} for: {what}");
        sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(50));
    }
}
