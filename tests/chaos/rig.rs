//! The processes, and the proxies that stand for the network between them.

use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use leafd_support::{Client, Database, Engine, Etcd, FakeClock, Node, NodeBuilder, PATIENCE, Proxy, eventually};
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

/// Each kind of ID that has a tag of its own, and snowflake IDs.
const PROBES: [&str; 5] = ["SNOWID", "NEXTID strict", "NEXTID plain", "NEXTID strided", "NEXTID scrambled"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Etcd,
    NoEtcd,
}

/// A node, and what is its own.
pub struct Machine {
    pub node: Node,
    pub clock: FakeClock,
    pub to_store: Proxy,
    pub to_etcd: Vec<Proxy>,
    /// Where clients find it. A new node has a new address, since order is promised only within one node.
    pub address: Arc<Mutex<SocketAddr>>,
    builder: NodeBuilder,
}

impl Machine {
    fn start(database: &Database, etcd: Option<&Etcd>, number: usize) -> Self {
        let (clock, to_store) = (FakeClock::default(), Proxy::to(database.addr()));
        let members = etcd.into_iter().flat_map(|etcd| [0, 1, 2].map(|member| etcd.addr((number + member) % 3)));
        let to_etcd = Vec::from_iter(members.map(Proxy::to));
        let binary = std::env::var_os("LEAFD_BIN").unwrap_or_else(|| env!("CARGO_BIN_EXE_leafd").into());
        let mut builder =
            (SETTINGS.iter().fold(NodeBuilder::new(binary), |builder, (flag, value)| builder.flag(flag, value)))
                .flag("--store", database.url_via(to_store.addr()))
                .clock(&clock);
        if etcd.is_some() {
            builder = builder.flag("--etcd", Vec::from_iter(to_etcd.iter().map(|to| to.addr().to_string())).join(","));
        }
        let node = builder.start();
        Self { address: Arc::new(Mutex::new(node.addr())), node, clock, to_store, to_etcd, builder }
    }

    /// Puts a new node, with an empty data directory, in the old one's place.
    pub fn replace(&mut self) {
        self.node = self.builder.start();
        *self.address.lock() = self.node.addr();
    }

    /// `Err` says what the node still lacks.
    fn health(&self) -> Result<(), String> {
        let mut client = Client::try_connect(self.node.addr()).map_err(|error| error.to_string())?;
        let mut ask = |command| match client.try_call(command) {
            Ok(reply) if reply.code().is_none() => Ok(reply),
            failure => Err(format!("{command}: {failure:?}")),
        };
        PROBES.into_iter().try_for_each(|command| ask(command).map(drop))?;
        let info = ask("INFO")?.text();
        let alarm = ["alarm:witness", "alarm:etcd"].into_iter().find(|alarm| info.contains(alarm));
        alarm.map_or(Ok(()), |alarm| Err(alarm.into()))
    }
}

pub struct Rig {
    pub machines: [Machine; 3],
    etcd: Option<Etcd>,
    pub primary: Database,
    replica: Database,
    replication: Proxy,
    pub ids_rewound: i64,
}

impl Rig {
    pub fn start(mode: Mode) -> Self {
        let etcd = Etcd::builder().members(3).without_fsync().option("--auto-compaction-retention=5m");
        let etcd = (mode == Mode::Etcd).then(|| etcd.start());
        let options = ["--wal_keep_size=256MB", "--wal_retrieve_retry_interval=200ms", "--autovacuum=on"];
        let [primary, mut replica] = [(); 2].map(|()| Database::start_with(Engine::Postgres, &options));
        let replication = Proxy::to(primary.addr());
        replica.follow(replication.addr());
        let machines = [0, 1, 2].map(|number| Machine::start(&primary, etcd.as_ref(), number));
        Self { machines, etcd, primary, replica, replication, ids_rewound: 0 }
    }

    pub fn etcd(&mut self) -> &mut Etcd {
        self.etcd.as_mut().expect("only a run with etcd deals its faults")
    }

    pub fn paths_to_etcd(&self) -> impl Iterator<Item = &Proxy> {
        self.machines.iter().flat_map(|machine| &machine.to_etcd)
    }

    /// P4: with the faults healed, every node serves every kind of ID again, by itself.
    pub fn recover(&self) -> Result<(), String> {
        let began = Instant::now();
        loop {
            let health = self.machines.iter().enumerate().try_for_each(|(number, machine)| {
                machine.health().map_err(|lack| format!("node {number} did not recover in {PATIENCE:?}: {lack}"))
            });
            if health.is_ok() || began.elapsed() > PATIENCE {
                return health;
            }
            sleep(Duration::from_millis(50));
        }
    }

    /// Lets the replica catch up, then holds it back while the primary goes on.
    pub fn hold_replica_back(&self) {
        let now = reserved(&self.primary);
        eventually("the replica to catch up", || reserved(&self.replica) >= now);
        self.replication.freeze();
    }

    /// Kills the primary, and moves its address to the replica. While there is no primary, `change` is made to each
    /// path to etcd.
    pub fn fail_over(&mut self, change: fn(&Proxy)) {
        let before = reserved(&self.primary);
        self.primary.kill();
        self.paths_to_etcd().for_each(change);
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
