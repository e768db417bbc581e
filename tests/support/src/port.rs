//! Loopback ports that stay a server's own while it is down.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use tokio::net::TcpSocket;

/// A socket that is bound but not listening. Linux gives its port to nobody who asks for port 0, refuses
/// connections to it, and still lets a server that names the port listen there.
pub struct Port(TcpSocket);

impl Port {
    pub fn free() -> Self {
        Self::hold((Ipv4Addr::LOCALHOST, 0).into()).expect("a free loopback port")
    }

    pub(crate) fn hold(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        Ok(Self(socket))
    }

    pub fn addr(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    pub fn number(&self) -> u16 {
        self.addr().port()
    }
}
