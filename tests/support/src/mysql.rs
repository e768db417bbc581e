//! How to run MariaDB or, when `LEAFD_TEST_MYSQLD` names one, MySQL 8 or later.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::{Database, program, run, template};

/// Which server stands behind [`Engine::MySql`](crate::Engine::MySql).
pub(crate) enum Vendor {
    MariaDb,
    MySql(PathBuf),
}

impl Vendor {
    pub(crate) fn from_env() -> Self {
        env::var_os("LEAFD_TEST_MYSQLD").map_or(Self::MariaDb, |mysqld| Self::MySql(mysqld.into()))
    }

    fn daemon(&self) -> PathBuf {
        match self {
            Self::MariaDb => program("mariadbd"),
            Self::MySql(mysqld) => mysqld.clone(),
        }
    }

    pub(crate) fn initialise(&self, dir: &Path) {
        template::fill(&dir.join("data"), &self.daemon(), || {
            match self {
                Self::MariaDb => run(self.command(program("mariadb-install-db"), dir).arg("--skip-test-db")),
                Self::MySql(_) => run(self.command(self.daemon(), dir).arg("--initialize-insecure")),
            };
        });
        let (user, password) = (Database::USER, Database::PASSWORD);
        let accounts = format!(
            "CREATE USER IF NOT EXISTS '{user}'@'%' IDENTIFIED BY '{password}';\n\
             GRANT ALL ON *.* TO '{user}'@'%' WITH GRANT OPTION;\n\
             CREATE DATABASE IF NOT EXISTS ids CHARACTER SET utf8mb4;\n"
        );
        fs::write(dir.join("init.sql"), accounts).unwrap();
    }

    pub(crate) fn server(&self, dir: &Path, port: u16) -> Command {
        let mut command = self.command(self.daemon(), dir);
        command.args(["--bind-address=127.0.0.1", &format!("--port={port}"), "--performance-schema=OFF"]);
        for (option, file) in [("socket", "socket"), ("pid-file", "pid"), ("init-file", "init.sql")] {
            command.arg(format!("--{option}={}", dir.join(file).display()));
        }
        if let Self::MySql(_) = self {
            command.args(["--mysqlx=OFF", "--skip-log-bin"]);
        }
        command
    }

    fn command(&self, program: PathBuf, dir: &Path) -> Command {
        let mut command = Command::new(program);
        command.arg("--no-defaults").arg(format!("--datadir={}", dir.join("data").display()));
        // A starting server deletes the temporary tables that it finds, so each needs a place of its own.
        command.arg(format!("--tmpdir={}", dir.display()));
        command.args(["--skip-name-resolve", "--innodb-buffer-pool-size=16M", "--innodb-use-native-aio=0"]);
        command.arg(match self {
            Self::MariaDb => "--innodb-log-file-size=8M",
            Self::MySql(_) => "--innodb-redo-log-capacity=8M",
        });
        if rustix::process::geteuid().is_root() {
            command.arg("--user=root");
        }
        command
    }
}
