//! Several nodes on one store.

use std::net::SocketAddr;

use leafd_support::{Database, Engine, Node, NodeBuilder, Reply, eventually};

pub struct Peers {
    /// Oldest first, so the first is the master.
    pub nodes: Vec<Node>,
    _store: Database,
}

impl Peers {
    /// Starts three nodes, and waits until each knows the others and names the first as master.
    pub fn start(builder: NodeBuilder) -> Self {
        // Not SQLite: a node that froze while it held the file's one lock would shut the others out.
        let store = Database::start(Engine::Postgres);
        // So that the nodes soon hear of each other. Failover itself does not wait for a report.
        let builder = builder.store(&store).flag("--report-interval", "500ms");
        let nodes: Vec<_> = (0..3).map(|_| builder.start()).collect();
        eventually("the nodes to agree on the master", || {
            let knows_all = |node: &Node| node.call("SENTINEL SENTINELS leafd").items().len() == 2;
            nodes.iter().all(|node| knows_all(node) && master_named_by(node) == nodes[0].addr())
        });
        Self { nodes, _store: store }
    }
}

pub fn master_named_by(node: &Node) -> SocketAddr {
    node.call("SENTINEL GET-MASTER-ADDR-BY-NAME leafd").texts().join(":").parse().unwrap()
}

/// The address in one of SENTINEL's records.
pub fn address_in(record: &Reply) -> SocketAddr {
    format!("{}:{}", record.field("ip").text(), record.field("port").text()).parse().unwrap()
}
