//! Asks the peers directly how they are, and moves Sentinel clients when the master changes. It needs no etcd.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{IntoConnectionInfo, RedisConnectionInfo};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::Resp;
use super::commands::split_address;
use crate::gateway::{Gateway, Role};
use crate::ids::grant::Token;
use crate::service::Health;

const PROBE_INTERVAL: Duration = Duration::from_millis(300);
/// A peer that takes longer counts as frozen. With the intervals, that is noticed within 2 s.
const PROBE_TIMEOUT: Duration = Duration::from_secs(1);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub async fn watch(resp: &Resp) {
    let service = &resp.gateway.service;
    let (mut tasks, mut probes) = (JoinSet::new(), BTreeMap::<(Token, String), AbortHandle>::new());
    let (mut master, mut moved_clients) = (service.master(), false);
    loop {
        sleep(LOOK_INTERVAL).await;
        let mut departed = std::mem::take(&mut probes);
        for peer in service.peers.list() {
            let (node, address) = (peer.presence.node, peer.presence.address);
            let start = || tasks.spawn(probe(resp.gateway.clone(), node, address.clone()));
            probes.insert((node, address.clone()), departed.remove(&(node, address.clone())).unwrap_or_else(start));
        }
        departed.values().for_each(AbortHandle::abort);
        while tasks.try_join_next().is_some() {}

        let old = std::mem::replace(&mut master, service.master());
        if old != master {
            tracing::info!("Sentinel clients are now sent to {master:?}");
            let old = format!("{} {}", service.options.cluster, split_address(&old).join(" "));
            resp.clients.publish("+switch-master", &format!("{old} {}", split_address(&master).join(" ")));
            // node-redis listens for this one, and not for the other.
            resp.clients.publish("+sdown", &format!("master {old}"));
        }

        // An error alone moves no client, but a closed connection does. Only once, so that an admin can get in.
        let refusing = service.refusing().is_some();
        if refusing && !moved_clients && service.peers.any_ready() {
            resp.clients.finish_all();
            moved_clients = true;
        }
        moved_clients &= refusing;
    }
}

async fn probe(gateway: Arc<Gateway>, node: Token, address: String) {
    // The certificate goes unchecked: nothing secret is sent, and no answer can lead to a duplicate.
    let (url, how) = match gateway.tls {
        Some(_) => (format!("rediss://{address}/#insecure"), "over TLS"),
        None => (format!("redis://{address}"), "without TLS"),
    };
    let (service, mut connection, mut connected, mut silent) = (&gateway.service, None, Duration::ZERO, false);
    loop {
        let asked = service.host.monotonic();
        // A peer that has a password would cut this connection off, and count a refusal.
        if gateway.passwords.anonymous() == Role::Nobody && asked > connected + gateway.limits.auth_timeout / 2 {
            (connection, connected) = (None, asked);
        }
        let answer = timeout(PROBE_TIMEOUT, async {
            // The first failure may only have found a connection that the peer had closed.
            match ask(&url, &mut connection).await {
                Err(_) => ask(&url, &mut connection).await,
                answer => answer,
            }
        });
        let answer = answer.await.unwrap_or_else(|late| Err(late.into()));
        if let (false, Err(cause)) = (std::mem::replace(&mut silent, answer.is_err()), &answer) {
            tracing::info!("the peer at {address:?} does not answer {how}: {:?}", cause.to_string());
        }
        service.peers.probed(node, asked, answer.ok());
        sleep(PROBE_INTERVAL).await;
    }
}

/// The connection is put back only if it answered.
async fn ask(url: &str, kept: &mut Option<MultiplexedConnection>) -> Result<Health, Box<dyn Error + Send + Sync>> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => {
            // CLIENT SETINFO would need the password.
            let nameless = RedisConnectionInfo::default().set_skip_set_lib_name();
            let client = redis::Client::open(url.into_connection_info()?.set_redis_settings(nameless))?;
            let unhurried = redis::AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
            client.get_multiplexed_async_connection_with_config(&unhurried).await?
        }
    };
    let text: String = redis::cmd("SENTINEL").arg("HEALTH").query_async(&mut connection).await?;
    *kept = Some(connection);
    Ok(serde_json::from_str(&text)?)
}
