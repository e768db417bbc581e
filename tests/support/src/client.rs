//! A plain socket that speaks RESP and hides nothing: no handshake, retry or reconnection.

use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};

use crate::{PATIENCE, Reply};

/// A command as an array of bulk strings.
pub fn encode(args: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", args.len()).into_bytes();
    for arg in args.iter().map(AsRef::as_ref) {
        bytes.extend([format!("${}\r\n", arg.len()).as_bytes(), arg, b"\r\n"].concat());
    }
    bytes
}

fn encode_line(line: &str) -> Vec<u8> {
    encode(&line.split_whitespace().collect::<Vec<_>>())
}

pub struct Client(BufReader<TcpStream>);

impl Client {
    #[track_caller]
    pub fn connect(address: SocketAddr) -> Self {
        Self::try_connect(address).unwrap_or_else(|error| panic!("connecting to {address}: {error}"))
    }

    pub fn try_connect(address: SocketAddr) -> io::Result<Self> {
        let stream = TcpStream::connect_timeout(&address, PATIENCE)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(stream)))
    }

    pub fn stream(&self) -> &TcpStream {
        self.0.get_ref()
    }

    /// Sends a command whose arguments are the words of `line`, and reads its reply.
    #[track_caller]
    pub fn call(&mut self, line: &str) -> Reply {
        self.try_call(line).unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    pub fn try_call(&mut self, line: &str) -> io::Result<Reply> {
        self.stream().write_all(&encode_line(line))?;
        self.try_read()
    }

    /// For arguments that hold spaces or arbitrary bytes.
    #[track_caller]
    pub fn call_args(&mut self, args: &[impl AsRef<[u8]>]) -> Reply {
        self.write(&encode(args));
        self.read()
    }

    /// Writes all the commands at once, then reads their replies.
    #[track_caller]
    pub fn pipeline(&mut self, lines: &[impl AsRef<str>]) -> Vec<Reply> {
        self.write(&lines.iter().flat_map(|line| encode_line(line.as_ref())).collect::<Vec<_>>());
        lines.iter().map(|_| self.read()).collect()
    }

    /// Sends a command and leaves its reply unread.
    #[track_caller]
    pub fn send(&mut self, line: &str) {
        self.write(&encode_line(line));
    }

    #[track_caller]
    pub fn write(&mut self, bytes: &[u8]) {
        self.stream().write_all(bytes).expect("the server takes the request");
    }

    #[track_caller]
    pub fn read(&mut self) -> Reply {
        self.try_read().expect("a reply")
    }

    pub fn try_read(&mut self) -> io::Result<Reply> {
        Reply::read(&mut self.0, &mut Vec::new())
    }

    /// One reply, byte for byte.
    #[track_caller]
    pub fn read_raw(&mut self) -> Vec<u8> {
        let mut raw = Vec::new();
        Reply::read(&mut self.0, &mut raw).expect("a reply");
        raw
    }

    /// Expects the server to close the connection, and returns what it sent first.
    #[track_caller]
    pub fn read_until_closed(&mut self) -> String {
        let mut bytes = Vec::new();
        if let Err(error) = self.0.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset, "the connection stayed open");
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }
}
