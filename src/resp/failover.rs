//! Moves Sentinel clients when the master changes. It needs no etcd.

use std::time::Duration;

use tokio::time::sleep;

use super::commands::split_address;
use super::state::Resp;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

pub async fn watch(resp: &Resp) {
    let node = &resp.gateway.node;
    let (mut master, mut moved_clients) = (node.master(), false);
    loop {
        sleep(LOOK_INTERVAL).await;
        let old = std::mem::replace(&mut master, node.master());
        if old != master {
            tracing::info!("Sentinel clients are now sent to {master:?}");
            let old = format!("{} {}", node.env.options.cluster, split_address(&old).join(" "));
            resp.clients.publish("+switch-master", &format!("{old} {}", split_address(&master).join(" ")));
            // node-redis listens for this one, and not for the other.
            resp.clients.publish("+sdown", &format!("master {old}"));
        }

        // An error alone moves no client, but a closed connection does. Only once, so that an admin can get in.
        let refusing = node.refusing().is_some();
        if refusing && !moved_clients && node.peers.any_ready() {
            resp.clients.finish_all();
            moved_clients = true;
        }
        moved_clients &= refusing;
    }
}
