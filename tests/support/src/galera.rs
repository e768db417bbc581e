//! A MariaDB Galera cluster of two members, both of which take writes.

use std::env;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::mysql::Vendor;
use crate::{Database, Engine, Port, eventually, run, template};

const PROVIDER: &str = "/usr/lib/galera/libgalera_smm.so";
const TRANSFER_SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/wsrep_sst_incremental");

/// Always MariaDB, whatever `LEAFD_TEST_MYSQLD` says: stock MySQL can't load Galera.
pub struct Galera {
    pub members: [Database; 2],
    _ports: [Ports; 2],
    _scripts: TempDir,
}

struct Ports {
    group: Port,
    incremental_transfer: Port,
}

impl Galera {
    /// Starts an empty cluster, and waits until both members are in step.
    pub fn start() -> Self {
        assert!(Path::new(PROVIDER).exists(), "galera-4 is not installed: run scripts/test");
        let ports = [(); 2].map(|()| Ports { group: Port::free(), incremental_transfer: Port::free() });
        // The script leaves files beside itself, so each cluster has a copy.
        let scripts = tempfile::tempdir().unwrap();
        run(Command::new("install").arg(TRANSFER_SCRIPT).arg(scripts.path()));
        let path = format!("{}:{}", scripts.path().display(), env::var("PATH").unwrap());
        let [mut first, mut second] = [ports[0].options(None), ports[1].options(Some(&ports[0]))]
            .map(|options| Database::initialise(Engine::MySql, Vendor::MariaDb, options, vec![("PATH", path.clone())]));

        // A member that starts from a copy of a stopped one needs no full transfer.
        first.restart();
        first.shut_down();
        template::copy(&first.data(), &second.data());
        first.restart();
        second.restart();

        let members = [first, second];
        for member in &members {
            let status = |name: &str| member.sql(&format!("SHOW STATUS LIKE 'wsrep_{name}'")).remove(0).remove(1);
            eventually("both Galera members to be in step", || {
                status("cluster_size") == "2" && status("local_state_comment") == "Synced"
            });
        }
        Self { members, _ports: ports, _scripts: scripts }
    }
}

impl Ports {
    /// The options of a member that joins `peer`, or else founds the cluster.
    fn options(&self, peer: Option<&Self>) -> Vec<String> {
        let (group, incremental) = (self.group.addr(), self.incremental_transfer.addr());
        let peer = peer.map(|peer| peer.group.addr().to_string()).unwrap_or_default();
        vec![
            "--wsrep-on=ON".into(),
            "--binlog-format=ROW".into(),
            "--innodb-autoinc-lock-mode=2".into(),
            // Tests kill the process, never the machine.
            "--innodb-flush-log-at-trx-commit=2".into(),
            format!("--wsrep-provider={PROVIDER}"),
            format!("--wsrep-cluster-address=gcomm://{peer}"),
            format!("--wsrep-node-address={group}"),
            "--wsrep-sst-method=incremental".into(),
            // A member that is starved of CPU must not be taken for dead.
            format!(
                "--wsrep-provider-options=gmcast.listen_addr=tcp://{group};ist.recv_addr={incremental};\
                 gcache.size=8M;pc.recovery=false;gmcast.peer_timeout=PT30S;evs.suspect_timeout=PT30S;\
                 evs.inactive_timeout=PT60S"
            ),
        ]
    }
}
