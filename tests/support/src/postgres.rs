//! How to run PostgreSQL, alone or as a replica.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Database, program, run, template};

/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// A program of the newest version in Debian's layout, else the one on the PATH.
pub(crate) fn tool(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    versions
        .map(|version| version.path().join("bin"))
        .filter(|bin| bin.join("postgres").exists())
        .max()
        .map_or_else(|| program(name), |bin| bin.join(name))
}

pub(crate) fn initialise(dir: &Path) {
    template::fill(&dir.join("data"), &tool("postgres"), || {
        fs::write(dir.join("password"), Database::PASSWORD).unwrap();
        let mut initdb = unprivileged("initdb", dir);
        initdb.args(["-D", "data", "-U", Database::USER, "--pwfile=password", "--auth=scram-sha-256"]);
        run(initdb.args(["--encoding=UTF8", "--locale=C", "--wal-segsize=1", "--no-sync"]));
    });
}

pub(crate) fn server(dir: &Path, port: u16) -> Command {
    let mut command = unprivileged("postgres", dir);
    command.args(["-D", "data", "-h", "127.0.0.1", "-p", &port.to_string(), "-k", ""]);
    // Tests kill the process, never the machine, so what was written needs no fsync to survive.
    command.args(["--fsync=off", "--shared_buffers=8MB", "--dynamic_shared_memory_type=mmap", "--autovacuum=off"]);
    command
}

impl Database {
    /// PostgreSQL only: starts over as an asynchronous replica of the server at `primary`, which may be a proxy.
    pub fn follow(&mut self, primary: SocketAddr) {
        self.kill();
        // The folder itself stays, since the next server finds the dead one's shared memory by its inode.
        run(Command::new("find").arg(self.data()).args(["-mindepth", "1", "-delete"]));
        let mut backup = Command::new(tool("pg_basebackup"));
        backup.args(["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-d", &self.url_via(primary)]);
        run(backup.arg("-D").arg(self.data()));
        self.restart();
    }

    /// Makes a replica the primary, without whatever has not reached it.
    pub fn promote(&self) {
        assert_eq!(self.number("SELECT pg_promote()::int"), 1, "the replica was promoted");
    }
}

fn unprivileged(name: &str, dir: &Path) -> Command {
    let mut command = Command::new(tool(name));
    command.current_dir(dir);
    if rustix::process::geteuid().is_root() {
        run(Command::new("chown").args(["-R", &format!("{NOBODY}:{NOBODY}")]).arg(dir));
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}
