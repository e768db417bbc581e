//! The command dispatcher on a real node and SQLite store, with no socket. The fuzzer uses this file too.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::BytesMut;
use leafd::cluster::line::dial;
use leafd::gateway::{Ends, Gateway, Passwords};
use leafd::host::System;
use leafd::local::Directory;
use leafd::node::{Node, Parts};
use leafd::resp::{Pause, Resp, Session};
use leafd::settings::Settings;
use leafd::store::SqlStore;
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};

pub struct Dispatcher {
    resp: Arc<Resp>,
    runtime: Runtime,
    _folder: TempDir,
}

impl Dispatcher {
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let flags = ["leafd", "--data-dir", folder.path().to_str().unwrap(), "--max-command-bytes=600"];
        let settings = Settings::load(flags.map(Into::into).into()).unwrap();
        let (directory, saved) = Directory::open(folder.path()).unwrap();
        let parts = Parts {
            host: Arc::new(System),
            store: Arc::new(SqlStore::new(settings.location().unwrap())),
            etcd: None,
            dial: dial(false, Duration::MAX),
            directory_id: directory.id(),
            disk: Box::new(directory),
            saved,
        };
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let node = runtime.block_on(async { Node::open(settings.options(settings.listen).unwrap(), parts) }).unwrap();
        runtime.block_on(node.started()).unwrap();
        let resp = Resp::new(Gateway::new(node, Passwords::default(), false, settings.limits(), None));
        Self { resp, runtime, _folder: folder }
    }

    /// Everything that a new connection is sent, when its bytes arrive in these pieces.
    pub fn replies<'a>(&self, pieces: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
        let address = "127.0.0.1:1".parse().unwrap();
        let mut session = Session::new(self.resp.clone(), Ends { local: address, remote: address });
        let (mut input, mut output, mut sent) = (BytesMut::new(), BytesMut::new(), Vec::new());
        for piece in pieces {
            input.extend_from_slice(piece);
            session.note_arrival();
            self.runtime.block_on(poll_fn(|cx| {
                loop {
                    let pause = session.run(cx, &mut input, &mut output);
                    sent.extend_from_slice(&output.split());
                    match pause {
                        Pause::Full => {}
                        Pause::Waiting => return Poll::Pending,
                        Pause::Drained | Pause::Closed => return Poll::Ready(()),
                    }
                }
            }));
        }
        sent
    }
}

/// Panics unless `bytes` are whole frames, each of RESP2 or of RESP3.
pub fn assert_whole_frames(mut bytes: &[u8]) {
    while !bytes.is_empty() {
        let resp2 = redis_protocol::resp2::decode::decode_range(bytes).ok().flatten().map(|(_, length)| length);
        let length = resp2.or_else(|| whole_resp3(bytes));
        bytes = &bytes[length.unwrap_or_else(|| panic!("not a frame: {}", bytes.escape_ascii()))..];
    }
}

/// The length of one frame. A HELLO inside a MULTI can mix the two protocols in one array, so aggregates are walked here.
fn whole_resp3(bytes: &[u8]) -> Option<usize> {
    let line = bytes.iter().position(|&byte| byte == b'\n')? + 1;
    let count = || str::from_utf8(&bytes[1..line]).ok()?.trim_end().parse::<usize>().ok();
    match bytes[0] {
        b'*' | b'>' | b'%' => {
            let items = count()? * if bytes[0] == b'%' { 2 } else { 1 };
            (0..items).try_fold(line, |at, _| Some(at + whole_resp3(&bytes[at..])?))
        }
        b'_' => bytes.starts_with(b"_\r\n").then_some(3),
        _ => Some(redis_protocol::resp2::decode::decode_range(bytes).ok()??.1),
    }
}
