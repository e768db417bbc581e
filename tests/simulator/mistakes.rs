//! Starts with the wrong settings. One that is refused must leave the data directory as it was.

use std::sync::Arc;
use std::time::Duration;

use leafd::host::Host;
use leafd::node::Node;
use leafd_core::Options;
use leafd_core::snowflake::Layout;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::cluster::Cluster;
use crate::parts::Site;
use crate::parts::process::Blow;

/// The process at `place` must be dead.
pub async fn start_with_other_settings(cluster: &Arc<Cluster>, place: usize) {
    let (world, dead) = (&cluster.site.world, cluster.nodes()[place].process.clone());
    // A directory that has not served yet has nothing to say that the settings are wrong.
    let saved = dead.directory.state.lock().durable.node.clone().unwrap_or_default();
    if saved.worker.cluster.is_none() || saved.store.shared_store.is_none() {
        return;
    }
    let usual = cluster.options.clone();
    let (site, options) = match world.roll(0..=2) {
        0 => (cluster.site.clone(), Options { layout: Layout { time_bits: 28, ..usual.layout }, ..usual }),
        mistake => {
            let (shared_store, registry) = ((mistake == 1).then(|| "elsewhere".into()), vec!["elsewhere".into()]);
            (Site::new(world.clone(), false, true), Options { shared_store, registry, has_etcd: false, ..usual })
        }
    };
    let (process, parts) = cluster.boot(place, dead.machine.clone(), dead.directory.clone(), &site);
    world.dealt("start with other settings", format_args!("{} with {options:?}", process.name));

    // As the server does, which stops the node whether or not it has started. If the store is silent, it may have.
    let (reply, refused) = oneshot::channel();
    process.spawn(Box::pin(async move {
        let Ok(node) = Node::open(options, parts) else { return reply.send(true).unwrap_or_default() };
        let outcome = timeout(Duration::from_secs(1), node.started()).await;
        node.stop().await;
        let _ = reply.send(matches!(outcome, Ok(Err(_))));
    }));
    if timeout(Duration::from_secs(4), refused).await == Ok(Ok(true)) && process.state.lock().has_written {
        world.broke(format!("Refused start: {} wrote to its data directory", process.name));
    }
    process.end(Blow::Kill);
}
