//! `scripts/cluster`, as a user runs it.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use leafd_support::{Client, Process};
use rustix::process::{Pid, Signal, kill_process_group, test_kill_process_group};
use tempfile::TempDir;

use crate::common::{assert_distinct, assert_names, worker_of};

const PORTS: u16 = 9;

fn listen(port: u16) -> Option<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()
}

/// The first of enough free ports in a row, below those that the system hands out to other tests.
fn free_ports(from: u16) -> u16 {
    let from = from + (std::process::id() % 400) as u16 * 10;
    (from..).step_by(10).find(|&first| (first..first + PORTS).all(|port| listen(port).is_some())).unwrap()
}

struct Script {
    process: Process,
    temporary: TempDir,
}

impl Script {
    /// In a process group of its own and with Ctrl-C at its default, as a terminal would start it.
    fn start(first_port: u16) -> Self {
        let temporary = tempfile::tempdir().unwrap();
        fs::set_permissions(&temporary, fs::Permissions::from_mode(0o755)).unwrap();
        let mut command = Command::new("env");
        command.args(["--default-signal=INT", concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/cluster")]);
        command.arg(first_port.to_string()).env("TMPDIR", temporary.path()).process_group(0);
        command.env("LEAFD_BIN", env!("CARGO_BIN_EXE_leafd"));
        Self { process: Process::spawn(command), temporary }
    }

    fn group(&self) -> Pid {
        Pid::from_raw(self.process.pid() as i32).unwrap()
    }

    #[track_caller]
    fn assert_nothing_left(&self) {
        assert!(test_kill_process_group(self.group()).is_err(), "a process is left");
        assert_eq!(fs::read_dir(&self.temporary).unwrap().count(), 0, "a file is left");
    }
}

#[test]
fn it_starts_three_nodes_says_how_to_reach_them_and_cleans_up_on_ctrl_c() {
    let first = free_ports(20_000);
    let mut script = Script::start(first);
    let said = script.process.wait_until("the instructions", |it| Some(it.log()).filter(|log| log.contains("Ctrl-C")));
    let (mut ids, mut workers) = (Vec::new(), Vec::new());
    for port in first..first + 3 {
        assert_names(&said, &[&format!("redis-cli -p {port}"), &format!("http://127.0.0.1:{}", port + 3)]);
        let mut client = Client::connect(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        assert_eq!(client.call("WORKER INFO").field("registry").text(), "etcd");
        ids.push(client.call("NEXTID").id());
        workers.push(worker_of(client.call("SNOWID").id()));
    }
    assert_distinct(ids);
    assert_distinct(workers);

    kill_process_group(script.group(), Signal::INT).unwrap();
    assert!(script.process.wait().success());
    script.assert_nothing_left();
}

#[test]
fn a_port_in_use_is_named_and_nothing_is_left_running() {
    let first = free_ports(25_000);
    let _taken = listen(first + 1).unwrap();
    let mut script = Script::start(first);
    assert!(!script.process.wait().success());
    assert_names(&script.process.log(), &[&(first + 1).to_string(), "in use"]);
    script.assert_nothing_left();
}
