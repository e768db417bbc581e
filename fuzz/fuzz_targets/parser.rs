//! The request parser agrees with redis-protocol, keeps its limits, and never changes its mind as more bytes come.
#![no_main]

use std::sync::LazyLock;

use leafd::gateway::Limits;
use leafd::resp::request::{Broken, parse};
use leafd::settings::Settings;
use redis_protocol::resp2::{decode::decode, types::OwnedFrame};

static LIMITS: LazyLock<Limits> =
    LazyLock::new(|| Limits { arguments: 16, command_bytes: 200, ..Settings::default().limits() });

fn parsed(input: &[u8]) -> Result<Option<(Vec<Vec<u8>>, usize)>, Broken> {
    parse(input, &LIMITS, |words, length| (words.iter().map(|word| word.to_vec()).collect(), length))
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let whole = parsed(input);
    for end in 0..input.len() {
        let early = parsed(&input[..end]);
        assert!(early == Ok(None) || early == whole);
    }
    if let Ok(Some((words, length))) = whole {
        assert!(words.len() <= LIMITS.arguments && length <= LIMITS.command_bytes.min(input.len()));
        if input[0] == b'*' {
            let frame = OwnedFrame::Array(words.into_iter().map(OwnedFrame::BulkString).collect());
            assert_eq!(decode(input).unwrap(), Some((frame, length)));
        }
    }
});
