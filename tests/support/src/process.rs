//! A child process with its output captured.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::{env, fs};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use crate::{eventually, eventually_some};

const LOG_LINES_ON_FAILURE: usize = 40;

/// Finds a program on the PATH or where Debian keeps servers.
pub fn program(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .chain(["/usr/sbin".into()])
        .map(|dir| dir.join(name))
        .find(|file| file.is_file())
        .unwrap_or_else(|| panic!("{name} is not installed: run scripts/test"))
}

/// Runs a command that must succeed, and returns what it printed.
#[track_caller]
pub fn run(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(
        output.status.success(),
        "{command:?}: {}\n{stdout}{}",
        output.status,
        String::from_utf8_lossy(&output.stderr)
    );
    stdout
}

/// Killed, with its children, when dropped.
pub struct Process {
    name: String,
    child: Child,
    log: Arc<Mutex<String>>,
    reader: JoinHandle<()>,
}

impl Process {
    pub fn spawn(mut command: Command) -> Self {
        let name = Path::new(command.get_program()).file_name().unwrap().to_string_lossy().into_owned();
        let (output, input) = std::io::pipe().unwrap();
        command.stdin(Stdio::null()).stdout(input.try_clone().unwrap()).stderr(input);
        let child = command.spawn().unwrap_or_else(|error| panic!("{name}: {error}"));
        let log = Arc::new(Mutex::new(String::new()));
        let sink = log.clone();
        let reader = thread::spawn(move || {
            for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
                sink.lock().extend([&String::from_utf8_lossy(&line), "\n"]);
            }
        });
        Self { name, child, log, reader }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Standard output and standard error so far.
    pub fn log(&self) -> String {
        self.log.lock().clone()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Waits until `probe` gives a value, and fails at once if the process ends first.
    #[track_caller]
    pub fn wait_until<T>(&mut self, what: &str, mut probe: impl FnMut(&Self) -> Option<T>) -> T {
        eventually_some(what, || {
            if !self.is_running() {
                panic!("{} while waiting for: {what}\n{}", self.wait(), self.log());
            }
            probe(self)
        })
    }

    /// Waits for the process to end and for the last of its output.
    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        let status = eventually_some(&format!("{} to exit", self.name), || self.child.try_wait().unwrap());
        eventually("the end of the log", || self.reader.is_finished());
        status
    }

    pub fn signal(&mut self, signal: Signal) {
        // Once it has been reaped, the number may be another process's.
        if self.is_running() {
            send(self.pid(), signal);
        }
    }

    /// SIGSTOP. Children are found one by one, since each of PostgreSQL's is a process group of its own.
    pub fn freeze(&mut self) {
        if !self.is_running() {
            return;
        }
        let stop = |pid| {
            send(pid, Signal::STOP);
            eventually("a process to stop", || status(pid).is_none_or(|(state, _)| "TZX".contains(state)));
        };
        stop(self.pid());
        children(self.pid()).into_iter().for_each(stop);
    }

    pub fn thaw(&mut self) {
        self.signal_all(Signal::CONT);
    }

    /// `kill -9`. Returns when the process is gone.
    pub fn kill(&mut self) {
        // Stopped first, so that no child is born unseen and none outlives the others to tidy up.
        self.freeze();
        self.signal_all(Signal::KILL);
        self.wait();
    }

    fn signal_all(&mut self, signal: Signal) {
        if self.is_running() {
            children(self.pid()).into_iter().chain([self.pid()]).for_each(|pid| send(pid, signal));
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.signal_all(Signal::KILL);
        let _ = self.child.wait();
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_ON_FAILURE)..];
            eprintln!("--- {} (pid {}) ---\n{}", self.name, self.pid(), tail.join("\n"));
        }
    }
}

fn send(pid: u32, signal: Signal) {
    // It may have just ended.
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

/// A process's state letter and parent.
fn status(pid: u32) -> Option<(char, u32)> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let mut fields = stat.rsplit_once(") ")?.1.split(' ');
    Some((fields.next()?.chars().next()?, fields.next()?.parse().ok()?))
}

fn children(parent: u32) -> Vec<u32> {
    let pids = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| status(pid).is_some_and(|(_, of)| of == parent)).collect()
}
