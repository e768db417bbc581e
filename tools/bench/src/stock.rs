//! Rows that stock tools and libraries drive: redis-benchmark, redis-rs and pgbench.

use std::fs;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use leafd_support::{Engine, run};

use crate::Bench;
use crate::load::{Load, Work};
use crate::rounds::{Figure, Unit, interleave};

pub fn redis_benchmark(bench: &Bench, depth: usize) -> Result<Figure> {
    let servers = bench.beside_peers(bench.start(&bench.node()), None);
    // It runs to a count, not to a time, so each server's count comes from its last rate.
    let mut rates = vec![100_000.0; servers.len()];
    bench.compare(Unit::PerSecond, &servers, |server, time| {
        let rate = &mut rates[servers.iter().take_while(|other| other.pid != server.pid).count()];
        let count = (*rate * time.as_secs_f64()) as i64 + 1;
        let before = server.call("INCR order")?.id();
        let arguments = format!("-h 127.0.0.1 -p {} -c 50 -P {depth} -n {count} --csv INCR order", server.addr.port());
        let report = run(Command::new("redis-benchmark").args(arguments.split(' ')));
        ensure!(server.call("INCR order")?.id() > before + count, "fewer IDs were issued than redis-benchmark counted");
        let column = report.lines().last().and_then(|line| line.split(',').nth(1));
        *rate = column.with_context(|| report.clone())?.trim_matches('"').parse()?;
        ensure!(rate.is_finite(), "the round is too short for redis-benchmark to time");
        Ok(*rate)
    })
}

pub fn redis_rs(bench: &Bench, depth: usize) -> Result<Figure> {
    let servers = bench.beside_peers(bench.start(&bench.node()), None);
    bench.compare(Unit::PerSecond, &servers, |server, time| {
        let mut connection = redis::Client::open(server.url())?.get_connection()?;
        let (began, mut count) = (Instant::now(), 0);
        while began.elapsed() < time {
            let mut pipeline = redis::pipe();
            for _ in 0..depth {
                pipeline.incr("order", 1);
            }
            count += pipeline.query::<Vec<u64>>(&mut connection)?.len();
        }
        Ok(count as f64 / began.elapsed().as_secs_f64())
    })
}

/// A strict tag against what it replaces, on one PostgreSQL.
pub fn strict_beside_pgbench(bench: &Bench) -> Result<Figure> {
    let database = bench.database(Engine::Postgres, &[]);
    database.sql("CREATE TABLE counter (tag text PRIMARY KEY, id bigint); INSERT INTO counter VALUES ('order', 0)");
    let script = tempfile::NamedTempFile::new()?;
    fs::write(&script, "UPDATE counter SET id = id + 1 WHERE tag = 'order' RETURNING id;")?;
    let leafd = bench.start(&bench.node().store(&database));
    leafd.call("TAG CREATE order STRICT")?;
    let work = Work::new(&["NEXTID order"], 1);

    interleave(bench.rounds, Unit::PerSecond, &["leafd", "UPDATE ... RETURNING"], |&contender| {
        if contender == "leafd" {
            return Ok(Load::open(leafd.addr, None, 50, &work)?.run_for(bench.round)?.rate());
        }
        // pgbench counts in whole seconds, and they include the time that it takes to connect.
        let time = format!("-T{}", bench.round.as_secs_f64().ceil() + 1.0);
        let mut pgbench = Command::new("pgbench");
        let report =
            run(pgbench.args(["-n", "-c50", "-Mprepared", &time, "-f"]).arg(script.path()).arg(database.url()));
        let rate = report.split_once("tps = ").and_then(|(_, rest)| rest.split(' ').next());
        Ok(rate.with_context(|| report.clone())?.parse()?)
    })
}
