//! Measures leafd beside Redis and Valkey. `scripts/bench` builds and runs it, and docs/speed.md has the method.

mod bare;
mod chart;
mod footprint;
mod http;
mod latency;
mod load;
mod machine;
mod report;
mod rounds;
mod rows;
mod servers;
mod stock;
mod throughput;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;

use machine::Cores;
use report::Table;
use rows::Row;
use servers::Peer;

/// Measures leafd beside Redis and Valkey, and prints the figures as Markdown.
#[derive(Parser)]
#[command(bin_name = "scripts/bench")]
struct Options {
    /// Run the rows whose "group: name" holds any of these, in any letter case. The groups are goals, scale and kinds
    filters: Vec<String>,
    /// Rounds of each row
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// How long each contender runs in a round
    #[arg(long, default_value = "0.3", value_parser = seconds)]
    seconds: Duration,
    /// A redis-server or valkey-server to run beside those on the PATH
    #[arg(long = "peer", value_name = "FILE", env = "BENCH_PEERS", value_delimiter = ':')]
    peers: Vec<PathBuf>,
    /// The leafd to measure
    #[arg(long, value_name = "FILE", env = "LEAFD_BIN", default_value = "target/release/leafd")]
    leafd: PathBuf,
    /// Put the tables and the chart in docs/. Takes whole groups only
    #[arg(long)]
    write: bool,
    /// Name the rows, and run nothing
    #[arg(long)]
    list: bool,
    /// Be the HTTP row's peer
    #[arg(long, hide = true)]
    serve_constant: Option<SocketAddr>,
    /// Be the server that only reads and writes
    #[arg(long, hide = true)]
    serve_bare: Option<SocketAddr>,
}

fn seconds(text: &str) -> Result<Duration> {
    let time = Duration::try_from_secs_f64(text.parse()?)?;
    ensure!(time >= Duration::from_millis(10), "a round takes at least 0.01 s");
    Ok(time)
}

/// What every row is given.
pub struct Bench {
    leafd: PathBuf,
    peers: Vec<Peer>,
    cores: Cores,
    rounds: usize,
    round: Duration,
}

fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(address) = options.serve_constant {
        return http::serve_constant(address);
    }
    if let Some(address) = options.serve_bare {
        return bare::serve(address);
    }
    let groups = select(&options)?;
    if options.list {
        groups.iter().for_each(|(group, rows)| rows.iter().for_each(|row| println!("{group}: {}", row.name)));
        return Ok(());
    }

    ensure!(options.leafd.is_file(), "there is no leafd at {}", options.leafd.display());
    let bench = Bench {
        leafd: options.leafd,
        peers: Peer::find(options.peers)?,
        cores: Cores::divide()?,
        rounds: options.rounds.into(),
        round: options.seconds,
    };
    let mut failed = 0;
    for (group, rows) in groups {
        let mut table = Table::new(group, &bench)?;
        for row in &rows {
            let began = Instant::now();
            match (row.run)(&bench) {
                Ok(figures) => figures.into_iter().for_each(|figure| table.add(row, figure)),
                Err(error) => {
                    failed += 1;
                    eprintln!("FAILED {}: {error:#}", row.name);
                }
            }
            eprintln!("{:6.1} s  {}", began.elapsed().as_secs_f64(), row.name);
        }
        println!("\n## {group}\n\n{}", table.markdown());
        if options.write && failed == 0 {
            table.write()?;
        }
    }
    ensure!(failed == 0, "rows that failed: {failed}");
    Ok(())
}

fn select(options: &Options) -> Result<Vec<(&'static str, Vec<Row>)>> {
    let mut groups = Vec::new();
    for (group, mut rows) in [("goals", rows::goals()), ("scale", rows::scale()), ("kinds", rows::kinds())] {
        let all = rows.len();
        rows.retain(|row| {
            let name = format!("{group}: {}", row.name).to_lowercase();
            options.filters.is_empty() || options.filters.iter().any(|filter| name.contains(&filter.to_lowercase()))
        });
        if !rows.is_empty() {
            ensure!(!options.write || rows.len() == all, "--write takes whole groups, and this is part of {group}");
            groups.push((group, rows));
        }
    }
    ensure!(!groups.is_empty(), "no row matches; --list names them");
    Ok(groups)
}
