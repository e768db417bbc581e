//! Starts the contenders, each on the server's core.

use std::any::Any;
use std::env;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use leafd_support::{Certs, Client, Database, Engine, NodeBuilder, Port, Process, Reply, run};

use crate::{Bench, machine};

const HOW_TO_GET: [(&str, &str); 3] = [
    ("Redis 7.", "Debian 12's redis-server"),
    ("Redis 8.", "micromamba create -y -p ./target/peers/redis -c conda-forge 'redis-server=8'"),
    ("Valkey", "micromamba create -y -p ./target/peers/valkey -c conda-forge valkey-server"),
];

/// An installed Redis or Valkey.
pub struct Peer {
    pub name: String,
    program: PathBuf,
}

impl Peer {
    /// One of each version among `named` and on the PATH.
    pub fn find(named: Vec<PathBuf>) -> Result<Vec<Self>> {
        let path = env::var_os("PATH").unwrap_or_default();
        let found = env::split_paths(&path).flat_map(|dir| ["redis-server", "valkey-server"].map(|n| dir.join(n)));
        let mut peers = Vec::new();
        for program in named.into_iter().chain(found.filter(|file| file.is_file())) {
            ensure!(program.is_file(), "there is no peer at {}", program.display());
            let banner = run(Command::new(&program).arg("--version"));
            let (product, rest) = banner.split_once(" server v=").context("a peer must be a Redis or a Valkey")?;
            peers.push(Self { name: format!("{product} {}", rest.split(' ').next().unwrap_or_default()), program });
        }
        peers.sort_by(|a, b| a.name.cmp(&b.name));
        peers.dedup_by(|a, b| a.name == b.name);
        for (name, how) in HOW_TO_GET.iter().filter(|(name, _)| !peers.iter().any(|p| p.name.starts_with(name))) {
            eprintln!("{} is absent, so the ratios leave it out. To add it: {how}", name.trim_end_matches('.'));
        }
        ensure!(!peers.is_empty(), "no Redis or Valkey is installed");
        Ok(peers)
    }
}

/// A running contender, killed when dropped.
pub struct Server {
    pub name: String,
    pub pid: u32,
    pub addr: SocketAddr,
    pub http: Option<SocketAddr>,
    _owner: Box<dyn Any>,
}

impl Server {
    pub fn is_leafd(&self) -> bool {
        self.name == "leafd"
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.addr)
    }

    pub fn call(&self, line: &str) -> Result<Reply> {
        let reply = Client::try_connect(self.addr)?.try_call(line)?;
        ensure!(reply.code().is_none(), "{line}: {reply:?}");
        Ok(reply)
    }

    /// Its CPU time once it has gone quiet, so that work which a round left behind is charged to that round.
    pub fn settled_cpu(&self) -> Result<Duration> {
        const LOOK: Duration = Duration::from_millis(10);
        let began = Instant::now();
        loop {
            let before = machine::cpu_time(self.pid)?;
            sleep(LOOK);
            let after = machine::cpu_time(self.pid)?;
            if after - before < LOOK / 50 || began.elapsed() > Duration::from_secs(5) {
                return Ok(after);
            }
        }
    }

    /// What `work` counts, for each second of this server's CPU that it took.
    pub fn per_cpu_second(&self, work: impl FnOnce() -> Result<f64>) -> Result<f64> {
        let before = machine::cpu_time(self.pid)?;
        let count = work()?;
        Ok(count / (self.settled_cpu()? - before).as_secs_f64())
    }
}

impl Bench {
    /// leafd's default settings, but for its ports and data directory.
    pub fn node(&self) -> NodeBuilder {
        NodeBuilder::new(&self.leafd)
    }

    pub fn start(&self, node: &NodeBuilder) -> Server {
        self.start_on(&self.cores.server, node)
    }

    pub fn start_on(&self, cores: &str, node: &NodeBuilder) -> Server {
        let node = self.cores.on(cores, || node.start());
        let (pid, addr, http) = (node.pid(), node.addr(), Some(node.http_addr()));
        Server { name: "leafd".into(), pid, addr, http, _owner: Box::new(node) }
    }

    /// leafd, then every peer.
    pub fn beside_peers(&self, leafd: Server, tls: Option<&Certs>) -> Vec<Server> {
        let peers = self.peers.iter().map(|peer| {
            self.start_other(&peer.name, |address| {
                let (mut command, port) = (Command::new(&peer.program), address.port().to_string());
                command.args(["--bind", "127.0.0.1", "--save", "", "--appendonly", "no", "--dir"]).arg(env::temp_dir());
                match tls {
                    None => command.args(["--port", &port]),
                    Some(certs) => {
                        command.args(["--port", "0", "--tls-port", &port, "--tls-auth-clients", "no"]);
                        command.arg("--tls-cert-file").arg(&certs.cert).arg("--tls-key-file").arg(&certs.key)
                    }
                };
                command
            })
        });
        [leafd].into_iter().chain(peers).collect()
    }

    /// This program, as the server that `flag` makes it.
    pub fn start_own(&self, name: &str, flag: &str) -> Result<Server> {
        let mut command = Command::new(env::current_exe()?);
        Ok(self.start_other(name, |address| {
            command.arg(format!("{flag}={address}"));
            command
        }))
    }

    fn start_other(&self, name: &str, command: impl FnOnce(SocketAddr) -> Command) -> Server {
        let port = Port::free();
        let addr = port.addr();
        let mut process = self.cores.on(&self.cores.server, || Process::spawn(command(addr)));
        process.wait_until(name, |_| Client::try_connect(addr).ok());
        Server { name: name.into(), pid: process.pid(), addr, http: None, _owner: Box::new((process, port)) }
    }

    /// A database that syncs its commits, as the tests' PostgreSQL does not. It may use any core.
    pub fn database(&self, engine: Engine, options: &[&str]) -> Database {
        let durable: &[&str] = match engine {
            Engine::Postgres => &["--fsync=on", "--shared_buffers=128MB", "--autovacuum=on"],
            _ => &[],
        };
        self.cores.on(&self.cores.all, || Database::start_with(engine, &[durable, options].concat()))
    }
}
