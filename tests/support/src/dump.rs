//! Backups in SQL, made and loaded by each server's own tools as an operator would run them.

use std::fs;
use std::process::Command;

use tempfile::NamedTempFile;

use crate::{Database, Engine, postgres, program, run};

pub struct Dump(NamedTempFile);

impl Dump {
    /// By pg_dump or mysqldump. The dump drops each table that is in its way.
    pub fn of(database: &Database) -> Self {
        Self::from_text(&match database.engine() {
            Engine::Postgres => database.dump(),
            _ => run(&mut mysql_tool("mysqldump", database)),
        })
    }

    pub fn from_text(statements: &str) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, statements).unwrap();
        Self(file)
    }

    /// By psql or mysql, with each statement committed on its own. Panics at the first error.
    #[track_caller]
    pub fn load_into(&self, database: &Database) {
        let mut client = match database.engine() {
            Engine::Postgres => {
                let mut psql = Command::new(postgres::tool("psql"));
                psql.args(["-X", "-v", "ON_ERROR_STOP=1", "-d", &database.url()]);
                psql
            }
            _ => mysql_tool("mysql", database),
        };
        run(client.stdin(self.0.reopen().unwrap()));
    }
}

impl Database {
    /// Drops the schema with all its tables, and makes an empty one.
    #[track_caller]
    pub fn drop_schema(&self) {
        self.sql(match self.engine() {
            Engine::Postgres => "DROP SCHEMA public CASCADE; CREATE SCHEMA public",
            _ => "DROP DATABASE ids; CREATE DATABASE ids CHARACTER SET utf8mb4",
        });
    }

    #[track_caller]
    pub fn count_tables(&self) -> i64 {
        self.number("SELECT COUNT(*) FROM information_schema.tables WHERE table_schema IN ('public', 'ids')")
    }
}

fn mysql_tool(name: &str, database: &Database) -> Command {
    assert_eq!(database.engine(), Engine::MySql);
    let mut command = Command::new(program(name));
    command.args(["--no-defaults", "--protocol=tcp", "--host=127.0.0.1", "--default-character-set=utf8mb4"]);
    command.arg(format!("--port={}", database.addr().port())).arg(format!("--user={}", Database::USER));
    command.arg("ids").env("MYSQL_PWD", Database::PASSWORD);
    command
}
