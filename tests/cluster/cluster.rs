//! A database and an etcd to start nodes on, and what the topics ask of those nodes.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::Duration;

use leafd_support::{Database, Engine, Etcd, EtcdBuilder, Node, NodeBuilder, Reply, eventually, leafd};
use serde_json::Value;

use crate::common::{retried, unix_ms};

pub const HOUR_MS: i64 = 3_600_000;
pub const YEAR_MS: i64 = 365 * 24 * HOUR_MS;

pub struct Cluster {
    pub database: Database,
    pub etcd: Etcd,
}

impl Cluster {
    /// PostgreSQL, and an etcd of one member.
    pub fn start() -> Self {
        Self::on(Engine::Postgres, Etcd::builder())
    }

    pub fn on(engine: Engine, etcd: EtcdBuilder) -> Self {
        Self { database: Database::start(engine), etcd: etcd.without_fsync().start() }
    }

    /// A node that reports every second, so that there is less to wait for.
    pub fn node(&self) -> NodeBuilder {
        leafd!().store(&self.database).etcd(&self.etcd).flag("--report-interval", "1s")
    }

    /// A node whose grant and lease are short enough to wait out.
    pub fn short_lived(&self) -> NodeBuilder {
        let timing = [("--min-grant", "2s"), ("--max-grant", "2s"), ("--lease", "2s"), ("--report-interval", "400ms")];
        timing.iter().fold(self.node(), |builder, (flag, value)| builder.flag(flag, value))
    }

    /// The JSON under one of the cluster's keys in etcd, or null.
    pub fn key(&self, key: &str) -> Value {
        serde_json::from_str(&self.etcd.ctl(&["get", "--print-value-only", &format!("leafd/{key}")]))
            .unwrap_or_default()
    }

    /// Has the node take `count` IDs, and returns the last once the witness has seen it.
    #[track_caller]
    pub fn take_witnessed(&self, node: &Node, tag: &str, count: u32) -> i64 {
        let last = *retried(node, &format!("MNEXTID {tag} {count}")).ids().last().unwrap();
        eventually("the witness to pass the IDs", || self.key(&format!("tags/{tag}"))["high"].as_i64() > Some(last));
        last
    }
}

/// Starts nodes at one instant, and waits until each serves and knows the others.
#[track_caller]
pub fn together<const N: usize>(builder: &NodeBuilder) -> [Node; N] {
    let mut nodes = std::array::from_fn(|_| builder.spawn());
    nodes.iter_mut().for_each(Node::wait_ready);
    nodes.iter().for_each(|node| wait_for_peers(node, N - 1));
    nodes
}

/// Waits until the node serves, and has read the clocks of so many others that do.
#[track_caller]
pub fn wait_for_peers(node: &Node, peers: usize) {
    retried(node, "SNOWID").id();
    eventually("the peers to be known", || {
        let list = retried(node, "WORKER LIST");
        list.items().iter().filter(|worker| *worker.field("skew_ms") != Reply::Nil).count() > peers
    });
}

pub fn addresses(nodes: &[Node]) -> Vec<SocketAddr> {
    nodes.iter().map(Node::addr).collect()
}

#[track_caller]
pub fn worker_info(node: &Node, field: &str) -> i64 {
    node.call("WORKER INFO").field(field).id()
}

/// The Unix time in a snowflake ID of the default layout, in milliseconds.
pub fn time_of(id: i64) -> i64 {
    (id >> 22) + 1_288_834_974_657
}

/// Asserts that a new snowflake ID carries the true time plus `offset_ms`, and returns it.
#[track_caller]
pub fn assert_id_time(node: &Node, offset_ms: i64) -> i64 {
    let (before, id, after) = (unix_ms(), retried(node, "SNOWID").id(), unix_ms());
    let time = time_of(id) - offset_ms;
    assert!((before - 1500..=after + 1500).contains(&time), "the ID's time is {} ms off", time - after);
    id
}

#[track_caller]
pub fn wait_for_calm(node: &Node, alarm: &str) {
    eventually(&format!("the {alarm} alarm to end"), || !node.alarms().iter().any(|raised| raised == alarm));
}

/// For what must not happen: runs `check` again and again for so many seconds.
pub fn throughout(seconds: u64, mut check: impl FnMut()) {
    for _ in 0..seconds * 4 {
        check();
        sleep(Duration::from_millis(250));
    }
    check();
}
