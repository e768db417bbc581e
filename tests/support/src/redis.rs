//! A real Redis, which saves nothing.

use std::net::SocketAddr;
use std::process::Command;

use tempfile::TempDir;

use crate::{Client, Port, Process, program};

pub struct Redis {
    process: Process,
    port: Port,
    dir: TempDir,
    options: Vec<String>,
}

impl Redis {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// With options such as `["--requirepass", "secret"]`.
    pub fn start_with(options: &[&str]) -> Self {
        let (port, dir) = (Port::free(), tempfile::tempdir().unwrap());
        let options: Vec<_> = options.iter().map(ToString::to_string).collect();
        Self { process: launch(&port, &dir, &options), port, dir, options }
    }

    pub fn addr(&self) -> SocketAddr {
        self.port.addr()
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.addr())
    }

    pub fn client(&self) -> Client {
        Client::connect(self.addr())
    }

    /// To kill, freeze or thaw it.
    pub fn process(&mut self) -> &mut Process {
        &mut self.process
    }

    pub fn restart(&mut self) {
        self.process.kill();
        self.process = launch(&self.port, &self.dir, &self.options);
    }
}

fn launch(port: &Port, dir: &TempDir, options: &[String]) -> Process {
    let mut command = Command::new(program("redis-server"));
    command.args(["--bind", "127.0.0.1", "--port", &port.number().to_string(), "--save", ""]);
    command.args(options).current_dir(dir);
    let mut process = Process::spawn(command);
    process.wait_until("Redis to answer", |_| Client::try_connect(port.addr()).ok()?.try_call("PING").ok());
    process
}
