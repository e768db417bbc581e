//! The processes, and the proxies that stand for the network between them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use leafd_support::{Client, Database, Engine, Etcd, FakeClock, Node, NodeBuilder, Proxy, eventually};
use parking_lot::Mutex;

/// Short grants and leases, and one spare worker, so that workers are lost and recycled within a run.
const SETTINGS: [(&str, &str); 6] = [
    ("--worker-range", "0-3"),
    ("--min-grant", "8s"),
    ("--max-grant", "12s"),
    ("--lease", "4s"),
    ("--report-interval", "1s"),
    ("--threads", "2"),
];

/// A node, and what is its own.
pub struct Machine {
    pub node: Node,
    pub clock: FakeClock,
    pub to_store: Proxy,
    pub to_etcd: [Proxy; 3],
    /// Where clients find it. A new node has a new address, since order is promised only within one node.
    pub address: Arc<Mutex<SocketAddr>>,
    builder: NodeBuilder,
}

impl Machine {
    fn start(database: &Database, etcd: &Etcd, number: usize) -> Self {
        let (clock, to_store) = (FakeClock::default(), Proxy::to(database.addr()));
        let to_etcd = [0, 1, 2].map(|member| Proxy::to(etcd.addr((number + member) % 3)));
        let binary = std::env::var_os("LEAFD_BIN").unwrap_or_else(|| env!("CARGO_BIN_EXE_leafd").into());
        let builder =
            (SETTINGS.iter().fold(NodeBuilder::new(binary), |builder, (flag, value)| builder.flag(flag, value)))
                .flag("--store", database.url_via(to_store.addr()))
                .flag("--etcd", to_etcd.each_ref().map(|proxy| proxy.addr().to_string()).join(","))
                .clock(&clock);
        let node = builder.start();
        Self { address: Arc::new(Mutex::new(node.addr())), node, clock, to_store, to_etcd, builder }
    }

    /// Puts a new node, with an empty data directory, in the old one's place.
    pub fn replace(&mut self) {
        self.node = self.builder.start();
        *self.address.lock() = self.node.addr();
    }

    /// A node that is not ready may close the connection, so any failure only means "not yet".
    fn is_well(&self) -> bool {
        let Ok(mut client) = Client::try_connect(self.node.addr()) else { return false };
        let mut ask = |command| client.try_call(command).ok().filter(|reply| reply.code().is_none());
        ask("SNOWID").and(ask("NEXTID strict")).is_some()
            && ask("INFO").is_some_and(|info| !["alarm:witness", "alarm:etcd"].iter().any(|a| info.text().contains(a)))
    }
}

pub struct Rig {
    pub machines: [Machine; 3],
    pub etcd: Etcd,
    pub primary: Database,
    replica: Database,
    replication: Proxy,
    pub ids_rewound: i64,
}

impl Rig {
    pub fn start() -> Self {
        let etcd = Etcd::builder().members(3).without_fsync().option("--auto-compaction-retention=5m").start();
        let options = ["--wal_keep_size=256MB", "--wal_retrieve_retry_interval=200ms", "--autovacuum=on"];
        let [primary, mut replica] = [(); 2].map(|()| Database::start_with(Engine::Postgres, &options));
        let replication = Proxy::to(primary.addr());
        replica.follow(replication.addr());
        let machines = [0, 1, 2].map(|number| Machine::start(&primary, &etcd, number));
        Self { machines, etcd, primary, replica, replication, ids_rewound: 0 }
    }

    /// P4: with the faults healed, every node serves every kind of ID again, by itself.
    pub fn settle(&self) {
        eventually("every node to recover", || self.machines.iter().all(Machine::is_well));
    }

    /// How often the nodes, since their last start, have gone on without the witness.
    pub fn witness_alarms(&self) -> usize {
        self.machines.iter().map(|machine| machine.node.log().matches("alarm=witness").count()).sum()
    }

    /// Lets the replica catch up, then holds it back while the primary goes on.
    pub fn let_replica_lag(&self, lag: Duration) {
        let now = reserved(&self.primary);
        eventually("the replica to catch up", || reserved(&self.replica) >= now);
        self.replication.freeze();
        sleep(lag);
    }

    /// Kills the primary, and moves its address to the replica.
    pub fn fail_over(&mut self) {
        let before = reserved(&self.primary);
        self.primary.kill();
        self.replication.cut();
        self.replica.promote();
        self.ids_rewound += before - reserved(&self.replica);
        std::mem::swap(&mut self.primary, &mut self.replica);
        self.machines.iter().for_each(|machine| machine.to_store.point_to(self.primary.addr()));
    }

    pub fn rebuild_replica(&mut self) {
        self.replication.point_to(self.primary.addr());
        self.replication.heal();
        self.replica.follow(self.replication.addr());
    }
}

/// Every tag's counter, added up.
fn reserved(database: &Database) -> i64 {
    database.number("SELECT COALESCE(SUM(high_id), 0) FROM leafd_tags")
}
