//! A server that only reads and writes. What it reaches is the most that the machine's kernel leaves to any other.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;

use anyhow::Result;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

use crate::load::END;

const LISTENER: Token = Token(usize::MAX);
const REPLY: &[u8] = b":1234567\r\n";
const BUFFER: usize = 16 * 1024;

/// Answers every command with one constant, without parsing it. Each pipeline must come in one piece.
pub fn serve(address: SocketAddr) -> Result<()> {
    let (mut listener, mut poll, mut events) = (TcpListener::bind(address)?, Poll::new()?, Events::with_capacity(1024));
    poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
    let (mut streams, mut input, replies) = (Vec::<Option<TcpStream>>::new(), vec![0; BUFFER], REPLY.repeat(BUFFER));
    loop {
        poll.poll(&mut events, None)?;
        for token in events.iter().map(|event| event.token()) {
            if token == LISTENER {
                while let Ok((mut stream, _)) = listener.accept() {
                    stream.set_nodelay(true)?;
                    poll.registry().register(&mut stream, Token(streams.len()), Interest::READABLE)?;
                    streams.push(Some(stream));
                }
            } else if let Some(stream) = &mut streams[token.0] {
                match stream.read(&mut input) {
                    Ok(length @ 1..) => {
                        // The client ends its first pipeline with an ECHO.
                        let echoes = input[..length].ends_with(END);
                        let commands = memchr::memchr_iter(b'*', &input[..length]).count() - usize::from(echoes);
                        stream.write_all(&replies[..commands * REPLY.len()])?;
                        stream.write_all(if echoes { END } else { &[] })?;
                    }
                    Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                    _ => streams[token.0] = None,
                }
            }
        }
    }
}
