//! A real etcd, of one member or several.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::{Certs, Port, Process, eventually, eventually_some, program, run, template};

pub struct EtcdBuilder {
    members: usize,
    password: Option<String>,
    certs: Option<Certs>,
    options: Vec<String>,
}

impl EtcdBuilder {
    pub fn members(self, members: usize) -> Self {
        Self { members, ..self }
    }

    /// Turns on authentication, with the one user `root`.
    pub fn password(self, password: &str) -> Self {
        Self { password: Some(password.into()), ..self }
    }

    /// Serves clients over TLS, and demands a certificate of them: see [`Etcd::certs`].
    pub fn tls(self) -> Self {
        Self { certs: Some(Certs::generate()), ..self }
    }

    /// Adds an option such as `--auth-token-ttl=2`.
    pub fn option(mut self, option: &str) -> Self {
        self.options.push(option.into());
        self
    }

    /// Tests kill the process, never the machine, and a disk that they share must not make etcd look frozen.
    pub fn without_fsync(self) -> Self {
        self.option("--unsafe-no-fsync")
    }

    pub fn start(self) -> Etcd {
        let ports = (0..self.members).map(|_| Ports { client: Port::free(), peer: Port::free() }).collect();
        let mut etcd = Etcd { processes: Vec::new(), ports, dir: tempfile::tempdir().unwrap(), settings: self };
        etcd.start_empty();
        etcd
    }
}

struct Ports {
    client: Port,
    peer: Port,
}

/// Every member's files at one instant.
pub struct EtcdSnapshot(TempDir);

pub struct Etcd {
    processes: Vec<Process>,
    ports: Vec<Ports>,
    dir: TempDir,
    settings: EtcdBuilder,
}

impl Etcd {
    /// One member, open to all.
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn builder() -> EtcdBuilder {
        EtcdBuilder { members: 1, password: None, certs: None, options: Vec::new() }
    }

    pub fn addr(&self, member: usize) -> SocketAddr {
        self.ports[member].client.addr()
    }

    pub fn endpoint(&self, member: usize) -> String {
        format!("{}://{}", if self.settings.certs.is_some() { "https" } else { "http" }, self.addr(member))
    }

    /// Every member's URL, as `--etcd` takes them.
    pub fn endpoints(&self) -> String {
        (0..self.ports.len()).map(|member| self.endpoint(member)).collect::<Vec<_>>().join(",")
    }

    pub fn certs(&self) -> &Certs {
        self.settings.certs.as_ref().expect("etcd was started with TLS")
    }

    pub fn data_dir(&self, member: usize) -> PathBuf {
        self.dir.path().join(format!("m{member}"))
    }

    /// To kill, freeze or thaw one member.
    pub fn member(&mut self, member: usize) -> &mut Process {
        &mut self.processes[member]
    }

    pub fn leader(&self) -> usize {
        let leads = |&member: &usize| {
            let status = self.ctl_command(&self.endpoint(member)).args(["endpoint", "status"]).output().unwrap();
            String::from_utf8_lossy(&status.stdout).split(", ").nth(4) == Some("true")
        };
        eventually_some("an etcd leader", || (0..self.ports.len()).find(leads))
    }

    /// Runs etcdctl, logged in, and returns what it printed.
    #[track_caller]
    pub fn ctl(&self, args: &[&str]) -> String {
        run(self.ctl_command(&self.endpoints()).args(args))
    }

    /// As [`ctl`](Self::ctl), but `None` if it fails.
    pub fn try_ctl(&self, args: &[&str]) -> Option<String> {
        let output = self.ctl_command(&self.endpoints()).args(args).output().unwrap();
        output.status.success().then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    }

    pub fn kill(&mut self) {
        self.processes.iter_mut().for_each(Process::kill);
    }

    pub fn freeze(&mut self) {
        self.processes.iter_mut().for_each(Process::freeze);
    }

    pub fn thaw(&mut self) {
        self.processes.iter_mut().for_each(Process::thaw);
    }

    /// Starts the members that are dead, on their old data, and waits until the cluster answers.
    pub fn restart(&mut self) {
        for member in 0..self.ports.len() {
            if !self.processes[member].is_running() {
                self.processes[member] = self.launch(member);
            }
        }
        self.wait_ready();
    }

    /// Kills every member and starts an empty cluster at the same addresses.
    pub fn wipe(&mut self) {
        self.kill();
        (0..self.ports.len()).for_each(|member| fs::remove_dir_all(self.data_dir(member)).unwrap());
        self.start_empty();
    }

    /// Copies the files, as a snapshot of the disks would.
    pub fn snapshot(&mut self) -> EtcdSnapshot {
        let snapshot = tempfile::tempdir().unwrap();
        self.freeze();
        template::copy(self.dir.path(), &snapshot.path().join("members"));
        self.thaw();
        EtcdSnapshot(snapshot)
    }

    /// Kills every member and starts them all on a snapshot of their own.
    pub fn roll_back(&mut self, snapshot: &EtcdSnapshot) {
        self.kill();
        template::copy(&snapshot.0.path().join("members"), self.dir.path());
        self.restart();
    }

    fn start_empty(&mut self) {
        self.processes = (0..self.ports.len()).map(|member| self.launch(member)).collect();
        let password = self.settings.password.take();
        self.wait_ready();
        if let Some(password) = &password {
            self.ctl(&["user", "add", &format!("root:{password}")]);
            self.ctl(&["auth", "enable"]);
        }
        self.settings.password = password;
    }

    fn wait_ready(&mut self) {
        for member in 0..self.ports.len() {
            let address = self.addr(member);
            self.processes[member].wait_until("etcd to listen", |_| std::net::TcpStream::connect(address).ok());
            let mut read = self.ctl_command(&self.endpoint(member));
            read.args(["get", "ready"]);
            eventually("etcd to answer", || read.output().unwrap().status.success());
        }
    }

    fn launch(&self, member: usize) -> Process {
        let peer = |member: usize| format!("http://{}", self.ports[member].peer.addr());
        let cluster: Vec<_> = (0..self.ports.len()).map(|member| format!("m{member}={}", peer(member))).collect();
        let mut command = Command::new(program("etcd"));
        command.args(["--name", &format!("m{member}"), "--initial-cluster", &cluster.join(",")]);
        command.args(["--listen-peer-urls", &peer(member), "--initial-advertise-peer-urls", &peer(member)]);
        command.args([
            "--listen-client-urls",
            &self.endpoint(member),
            "--advertise-client-urls",
            &self.endpoint(member),
        ]);
        command.args(["--bcrypt-cost", "4", "--data-dir"]).arg(self.data_dir(member));
        if let Some(certs) = &self.settings.certs {
            command.arg("--cert-file").arg(&certs.cert).arg("--key-file").arg(&certs.key);
            command.arg("--client-cert-auth").arg("--trusted-ca-file").arg(&certs.ca);
        }
        command.args(&self.settings.options);
        // etcd 3.4 starts on ARM only when told so.
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        Process::spawn(command)
    }

    fn ctl_command(&self, endpoints: &str) -> Command {
        let mut command = Command::new(program("etcdctl"));
        command.env("ETCDCTL_API", "3").args(["--endpoints", endpoints]);
        if let Some(password) = &self.settings.password {
            command.arg(format!("--user=root:{password}"));
        }
        if let Some(certs) = &self.settings.certs {
            command.arg("--cacert").arg(&certs.ca).arg("--cert").arg(&certs.cert).arg("--key").arg(&certs.key);
        }
        command
    }
}
