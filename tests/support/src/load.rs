//! Clients that ask for IDs in the background and record every answer.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::{Call, Client, History, Reply, eventually};

/// Keeps a load from starving the tests that run beside it.
const PAUSE: Duration = Duration::from_millis(2);
const RECONNECT_PAUSE: Duration = Duration::from_millis(10);

#[derive(Default)]
struct Shared {
    stopping: AtomicBool,
    history: Mutex<History>,
}

pub struct Load {
    shared: Arc<Shared>,
    clients: Vec<JoinHandle<()>>,
}

impl Load {
    /// Starts `clients` connections to each node. Each sends `commands` in turn, all of which must draw on one
    /// sequence of IDs, and reconnects when its node comes back.
    pub fn start(nodes: &[SocketAddr], clients: usize, commands: &[&str]) -> Self {
        Self::paced(nodes, clients, commands, PAUSE)
    }

    /// As [`start`](Self::start), with each client pausing so long between requests.
    pub fn paced(nodes: &[SocketAddr], clients: usize, commands: &[&str], pause: Duration) -> Self {
        let shared = Arc::new(Shared::default());
        let spawn = |&node| {
            let shared = shared.clone();
            let commands: Vec<_> = commands.iter().map(ToString::to_string).collect();
            thread::spawn(move || ask(&shared, node, &commands, pause))
        };
        let clients = nodes.iter().cycle().take(nodes.len() * clients).map(spawn).collect();
        Self { shared, clients }
    }

    /// Waits until `count` requests that begin from now on have been answered with IDs.
    #[track_caller]
    pub fn wait_for(&self, count: usize) {
        self.wait_for_calls("the load to be served", count, |call| call.error.is_none());
    }

    /// As [`wait_for`](Self::wait_for), counting only one node's answers.
    #[track_caller]
    pub fn wait_for_node(&self, node: SocketAddr, count: usize) {
        self.wait_for_calls(&format!("{node} to serve"), count, |call| call.error.is_none() && call.node == node);
    }

    /// Waits until a request that begins from now on has been refused with this code.
    #[track_caller]
    pub fn wait_for_error(&self, code: &str) {
        self.wait_for_calls(code, 1, |call| call.error.as_ref().is_some_and(|error| error.starts_with(code)));
    }

    #[track_caller]
    fn wait_for_calls(&self, what: &str, count: usize, counts: impl Fn(&Call) -> bool) {
        let (seen, now) = (self.shared.history.lock().calls.len(), Instant::now());
        eventually(what, || {
            let history = self.shared.history.lock();
            history.calls[seen..].iter().filter(|call| call.began >= now && counts(call)).count() >= count
        });
    }

    /// Waits for the requests in flight, and returns all that was seen.
    pub fn stop(mut self) -> History {
        self.shared.stopping.store(true, Ordering::Relaxed);
        self.clients.drain(..).for_each(|client| client.join().expect("a load client failed"));
        std::mem::take(&mut self.shared.history.lock())
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.shared.stopping.store(true, Ordering::Relaxed);
        if thread::panicking() {
            let history = self.shared.history.lock();
            eprintln!("--- load: {} calls, last error {:?}", history.calls.len(), history.errors().last());
        }
    }
}

fn ask(shared: &Shared, node: SocketAddr, commands: &[String], pause: Duration) {
    let mut connection = None;
    for command in commands.iter().cycle().take_while(|_| !shared.stopping.load(Ordering::Relaxed)) {
        let Some(mut client) = connection.take().or_else(|| Client::try_connect(node).ok()) else {
            thread::sleep(RECONNECT_PAUSE);
            continue;
        };
        let began = Instant::now();
        let Ok(reply) = client.try_call(command) else {
            shared.history.lock().disconnects += 1;
            thread::sleep(RECONNECT_PAUSE);
            continue;
        };
        let ended = Instant::now();
        let (ids, error) = match reply {
            Reply::Error(message) => (Vec::new(), Some(message)),
            served => (ids_given(command, &served), None),
        };
        shared.history.lock().calls.push(Call { node, began, ended, ids, error });
        connection = Some(client);
        thread::sleep(pause);
    }
}

/// Every ID that a reply hands over, which for a range is more than it spells out.
fn ids_given(command: &str, reply: &Reply) -> Vec<i64> {
    let ids = reply.ids();
    match command.split(' ').collect::<Vec<_>>()[..] {
        ["NEXTRANGE", ..] => (ids[0]..=ids[1]).collect(),
        ["INCRBY", _, count] => (ids[0] + 1 - count.parse::<i64>().unwrap()..=ids[0]).collect(),
        _ => ids,
    }
}
