//! A TCP proxy that stands for the network between two processes.

use std::io::{Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Clone, Copy)]
struct Trap {
    text: &'static str,
    delivered: bool,
}

impl Trap {
    /// The start of a longer word doesn't count, or `READ COMMITTED` would pass for a `COMMIT`.
    fn is_sprung_by(self, data: &[u8]) -> bool {
        String::from_utf8_lossy(data).split(self.text).skip(1).any(|rest| !rest.starts_with(char::is_alphabetic))
    }
}

struct State {
    target: SocketAddr,
    cut: bool,
    frozen: bool,
    closed: bool,
    delay: Duration,
    trap: Option<Trap>,
    sockets: Vec<Weak<TcpStream>>,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct Proxy {
    address: SocketAddr,
    shared: Arc<Shared>,
}

impl Proxy {
    pub fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let state = State {
            target,
            cut: false,
            frozen: false,
            closed: false,
            delay: Duration::ZERO,
            trap: None,
            sockets: vec![],
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), changed: Condvar::new() });
        let proxy = Self { address, shared: shared.clone() };
        thread::spawn(move || {
            listener.incoming().flatten().take_while(|_| !shared.state.lock().closed).for_each(|c| link(&shared, c));
        });
        proxy
    }

    pub fn addr(&self) -> SocketAddr {
        self.address
    }

    /// Closes every connection, and each new one as it comes, until [`heal`](Self::heal).
    pub fn cut(&self) {
        self.change(|state| {
            (state.cut, state.frozen) = (true, false);
            for socket in state.sockets.drain(..).filter_map(|socket| socket.upgrade()) {
                let _ = socket.shutdown(Shutdown::Both);
            }
        });
    }

    /// Keeps connections open and passes nothing on, not even a close, until [`heal`](Self::heal).
    pub fn freeze(&self) {
        self.change(|state| state.frozen = true);
    }

    /// Holds up every piece of data, in each direction.
    pub fn delay(&self, delay: Duration) {
        self.change(|state| state.delay = delay);
    }

    /// Closes any connection that carries the word `text`, which never arrives.
    pub fn cut_before(&self, text: &'static str) {
        self.change(|state| state.trap = Some(Trap { text, delivered: false }));
    }

    /// Closes any connection that carries the word `text`, which arrives but is never answered.
    pub fn cut_after(&self, text: &'static str) {
        self.change(|state| state.trap = Some(Trap { text, delivered: true }));
    }

    pub fn heal(&self) {
        self.change(|state| (state.cut, state.frozen, state.delay, state.trap) = (false, false, Duration::ZERO, None));
    }

    /// Sends new connections elsewhere and leaves the open ones, as a change of DNS does.
    pub fn point_to(&self, target: SocketAddr) {
        self.change(|state| state.target = target);
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.state.lock());
        self.shared.changed.notify_all();
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.cut();
        self.change(|state| state.closed = true);
        // Wakes the listening thread.
        let _ = TcpStream::connect(self.address);
    }
}

fn link(shared: &Arc<Shared>, client: TcpStream) {
    let mut state = shared.state.lock();
    if state.cut {
        return;
    }
    let Ok(server) = TcpStream::connect(state.target) else { return };
    let (client, server) = (Arc::new(client), Arc::new(server));
    state.sockets.retain(|socket| socket.strong_count() > 0);
    for (from, to) in [(client.clone(), server.clone()), (server, client)] {
        let _ = to.set_nodelay(true);
        state.sockets.push(Arc::downgrade(&from));
        let shared = shared.clone();
        thread::spawn(move || pump(&shared, &from, &to));
    }
}

fn pump(shared: &Shared, mut from: &TcpStream, mut to: &TcpStream) {
    let mut buffer = [0; 16 * 1024];
    loop {
        let length = from.read(&mut buffer).unwrap_or(0);
        let mut state = shared.state.lock();
        shared.changed.wait_while(&mut state, |state| state.frozen);
        let (delay, trap) = (state.delay, state.trap);
        drop(state);
        thread::sleep(delay);
        let data = &buffer[..length];
        if let Some(trap) = trap.filter(|trap| trap.is_sprung_by(data)) {
            let _ = from.shutdown(Shutdown::Both);
            let _ = to.write_all(if trap.delivered { data } else { &[] });
            let _ = to.shutdown(Shutdown::Write);
            return;
        }
        if data.is_empty() || to.write_all(data).is_err() {
            let _ = to.shutdown(Shutdown::Both);
            return;
        }
    }
}
