//! A client that does as little as it can: it writes commands encoded beforehand, and counts the lines that return.

use std::collections::VecDeque;
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use leafd_support::{Certs, PATIENCE, encode};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

/// Both the argument of an ECHO and its reply.
pub const END: &[u8] = b"$3\r\nend\r\n";

/// Pipelines, which are sent in turn. The replies to each must have the same number of lines and of IDs.
pub struct Work(Vec<Vec<u8>>);

impl Work {
    /// Cuts the commands into pipelines of `depth`, going round again to fill the last.
    pub fn new(commands: &[impl AsRef<str>], depth: usize) -> Self {
        let mut encoded = commands.iter().map(|line| encode(&line.as_ref().split(' ').collect::<Vec<_>>())).cycle();
        Self((0..commands.len().div_ceil(depth)).map(|_| encoded.by_ref().take(depth).flatten().collect()).collect())
    }
}

pub struct Tally {
    pub ids: f64,
    pub elapsed: Duration,
}

impl Tally {
    pub fn rate(&self) -> f64 {
        self.ids / self.elapsed.as_secs_f64()
    }
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

struct Connection {
    stream: Box<dyn Stream>,
    lines_due: usize,
}

impl Connection {
    fn send(&mut self, pipeline: &[u8], lines: usize) -> Result<()> {
        self.lines_due += lines;
        Ok(self.stream.write_all(pipeline)?)
    }

    /// Reads what has come, and returns how many lines that was.
    fn receive(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let due = self.lines_due;
        while self.lines_due > 0 {
            let replies = match self.stream.read(buffer) {
                Ok(0) => bail!("the server closed a connection"),
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                length => &buffer[..length?],
            };
            // Every error has a space in it, and no other reply here does.
            if let Some(space) = memchr::memchr(b' ', replies) {
                let line = &replies[memchr::memrchr(b'\n', &replies[..space]).map_or(0, |end| end + 1)..];
                bail!("the server answered {}", String::from_utf8_lossy(line).lines().next().unwrap_or_default());
            }
            let lines = memchr::memchr_iter(b'\n', replies).count();
            ensure!(lines <= self.lines_due, "the server sent more than was asked for");
            self.lines_due -= lines;
        }
        Ok(due - self.lines_due)
    }
}

pub struct Load<'a> {
    work: &'a Work,
    shape: Shape,
    connections: Vec<Connection>,
    poll: Poll,
    events: Events,
    buffer: Vec<u8>,
}

impl<'a> Load<'a> {
    /// Connects, and checks the replies to the first pipeline in full.
    pub fn open(address: SocketAddr, tls: Option<&Certs>, count: usize, work: &'a Work) -> Result<Self> {
        let (poll, tls) = (Poll::new()?, tls.map(trusting).transpose()?);
        let (mut connections, mut shape) = (Vec::new(), Shape::default());
        for index in 0..count {
            let socket = TcpStream::connect(address)?;
            socket.set_nodelay(true)?;
            socket.set_read_timeout(Some(PATIENCE))?;
            poll.registry().register(&mut SourceFd(&socket.as_raw_fd()), Token(index), Interest::READABLE)?;
            let handle = socket.try_clone()?;
            let mut stream: Box<dyn Stream> = match &tls {
                Some(config) => {
                    Box::new(StreamOwned::new(ClientConnection::new(config.clone(), address.ip().into())?, socket))
                }
                None => Box::new(socket),
            };
            // Waiting for an answer on each keeps the server's accept queue from overflowing.
            let replies = exchange(&mut stream, if index == 0 { &work.0[0] } else { &[] })?;
            if index == 0 {
                shape = Shape::of(&replies)?;
            }
            handle.set_nonblocking(true)?;
            connections.push(Connection { stream, lines_due: 0 });
        }
        Ok(Self { work, shape, connections, poll, events: Events::with_capacity(1024), buffer: vec![0; 256 * 1024] })
    }

    /// Keeps one pipeline in flight on every connection, for so long and at least once.
    pub fn run_for(&mut self, time: Duration) -> Result<Tally> {
        let (end, connections) = (Instant::now() + time, self.connections.len());
        self.run(|sent| sent < connections || Instant::now() < end)
    }

    /// Sends each pipeline once.
    pub fn run_through(&mut self) -> Result<Tally> {
        let pipelines = self.work.0.len();
        self.run(|sent| sent < pipelines)
    }

    fn run(&mut self, more: impl Fn(usize) -> bool) -> Result<Tally> {
        let (began, mut sent, mut busy) = (Instant::now(), 0, 0);
        let mut send_next = |connection: &mut Connection| -> Result<bool> {
            if !more(sent) {
                return Ok(false);
            }
            connection.send(&self.work.0[sent % self.work.0.len()], self.shape.lines)?;
            sent += 1;
            Ok(true)
        };
        for connection in &mut self.connections {
            busy += usize::from(send_next(connection)?);
        }
        while busy > 0 {
            self.poll.poll(&mut self.events, Some(PATIENCE))?;
            ensure!(!self.events.is_empty(), "no reply for {PATIENCE:?}");
            for event in &self.events {
                let connection = &mut self.connections[event.token().0];
                if connection.receive(&mut self.buffer)? > 0 && connection.lines_due == 0 && !send_next(connection)? {
                    busy -= 1;
                }
            }
        }
        Ok(Tally { ids: (sent * self.shape.ids) as f64, elapsed: began.elapsed() })
    }

    /// Sends `count` commands on a timetable, answered or not, and gives the latency of each from when it was due.
    pub fn run_paced(&mut self, count: usize, time: Duration) -> Result<Vec<Duration>> {
        ensure!(self.shape.lines == 1, "a paced command must have a reply of one line");
        let mut waiting = vec![VecDeque::new(); self.connections.len()];
        let (began, mut sent, mut latencies) = (Instant::now(), 0, Vec::with_capacity(count));
        while latencies.len() < count {
            let due = began + time.mul_f64(sent as f64 / count as f64);
            if sent < count && Instant::now() >= due {
                let index = sent % waiting.len();
                self.connections[index].send(&self.work.0[sent % self.work.0.len()], 1)?;
                waiting[index].push_back(due);
                sent += 1;
            }
            ensure!(due.elapsed() < PATIENCE, "no reply for {PATIENCE:?}");
            // It spins, since a sleep is longer than the gap between two commands.
            self.poll.poll(&mut self.events, Some(Duration::ZERO))?;
            for Token(index) in self.events.iter().map(|event| event.token()) {
                let replies = self.connections[index].receive(&mut self.buffer)?;
                latencies.extend(waiting[index].drain(..replies).map(|due| due.elapsed()));
            }
        }
        Ok(latencies)
    }
}

fn trusting(certs: &Certs) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&certs.ca)?)?;
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, but it is what leafd is built with")]
    let builder = ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    Ok(Arc::new(builder.with_safe_default_protocol_versions()?.with_root_certificates(roots).with_no_client_auth()))
}

/// Sends a pipeline and returns its replies, whose end an ECHO marks.
fn exchange(stream: &mut impl Stream, pipeline: &[u8]) -> Result<String> {
    stream.write_all(&[pipeline, &encode(&["ECHO", "end"])].concat())?;
    let (mut replies, mut buffer) = (Vec::new(), [0; 4096]);
    while !replies.ends_with(END) {
        let length = stream.read(&mut buffer)?;
        ensure!(length > 0, "the server closed a connection after {:?}", String::from_utf8_lossy(&replies));
        replies.extend(&buffer[..length]);
    }
    replies.truncate(replies.len() - END.len());
    Ok(String::from_utf8(replies)?)
}

/// What one pipeline's replies hold.
#[derive(Debug, Default, PartialEq)]
struct Shape {
    lines: usize,
    ids: usize,
}

impl Shape {
    fn of(replies: &str) -> Result<Self> {
        let (mut ids, mut lines) = (0, replies.lines());
        let is_text_id = |text: &str| text.starts_with(|c: char| c.is_ascii_hexdigit()) && !text.contains(' ');
        while let Some(line) = lines.next() {
            match line.split_at_checked(1) {
                Some((":", id)) if id.parse::<u64>().is_ok_and(|id| id > 0) => ids += 1,
                Some(("$", size)) if lines.next().is_some_and(|id| size.parse() == Ok(id.len()) && is_text_id(id)) => {
                    ids += 1;
                }
                Some(("*", count)) if count.parse::<usize>().is_ok() => {}
                Some(("+", "OK" | "QUEUED" | "PONG")) => {}
                _ => bail!("the server answered {line}"),
            }
        }
        ensure!(ids > 0, "the replies hold no ID");
        Ok(Self { lines: replies.lines().count(), ids })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ids_count() {
        let shape = Shape::of("+OK\r\n+QUEUED\r\n*2\r\n:7\r\n$2\r\n42\r\n").unwrap();
        assert_eq!(shape, Shape { lines: 6, ids: 2 });
        for bad in ["-TRYAGAIN later\r\n", "$-1\r\n", ":0\r\n", "$2\r\nno\r\n", "*-1\r\n"] {
            assert!(Shape::of(&format!(":1\r\n{bad}")).is_err(), "{bad}");
        }
    }

    #[test]
    fn an_error_among_counted_replies_fails_the_row() {
        let stream = Box::new(std::io::Cursor::new(b":1\r\n-TRYAGAIN later\r\n".to_vec()));
        let error = Connection { stream, lines_due: 2 }.receive(&mut [0; 64]).unwrap_err();
        assert_eq!(error.to_string(), "the server answered -TRYAGAIN later");
    }
}
