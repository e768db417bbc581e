//! The Redis protocol. A [`connection`] moves bytes, and a [`Session`] turns requests into replies with no socket.

mod args;
mod batch;
mod buffers;
mod clients;
mod commands;
mod connection;
mod failover;
mod reply;
pub mod request;
mod session;

use std::sync::Arc;

use tokio::io::{AsyncRead, AsyncWrite};

use self::clients::Clients;
pub use self::session::{Pause, Session};
use crate::gateway::{Ends, Gateway, Protocol};

pub struct Resp {
    gateway: Arc<Gateway>,
    clients: Clients,
}

impl Resp {
    pub fn new(gateway: Arc<Gateway>) -> Arc<Self> {
        Arc::new(Self { gateway, clients: Clients::default() })
    }

    /// Watches the peers for Sentinel clients until the gateway drains, and then tells every connection to finish.
    pub async fn supervise(self: Arc<Self>) {
        tokio::select! {
            () = self.gateway.stopping() => {}
            () = failover::watch(&self) => {}
        }
        self.clients.stop();
    }
}

impl Protocol for Resp {
    const TOO_MANY: &'static [u8] = b"-ERR max number of clients reached\r\n";

    async fn serve<S>(self: Arc<Self>, stream: S, ends: Ends)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        connection::Connection::new(stream, Session::new(self, ends)).serve().await;
    }
}
