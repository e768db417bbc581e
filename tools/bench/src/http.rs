//! The HTTP rows, under wrk.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use axum::{Router, routing};
use leafd_support::{PATIENCE, run};

use crate::Bench;
use crate::rounds::{Figure, Unit, interleave};

pub fn serve_constant(address: SocketAddr) -> Result<()> {
    let routes = Router::new().route("/api/segment/get/{tag}", routing::get(async || "1234567"));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async { Ok(axum::serve(tokio::net::TcpListener::bind(address).await?, routes).await?) })
}

pub fn wrk(bench: &Bench, path: &str, beside_axum: bool) -> Result<Figure> {
    let mut servers = vec![bench.start(&bench.node())];
    servers[0].call("TAG CREATE order")?;
    if beside_axum {
        servers.push(bench.start_own("axum, a constant", "--serve-constant")?);
    }
    // wrk counts in whole seconds.
    let time = format!("-d{}s", bench.round.as_secs_f64().ceil());
    interleave(bench.rounds, Unit::PerCpuSecond, &servers, |server| {
        let address = server.http.unwrap_or(server.addr);
        let body = get(address, path)?;
        ensure!(body.lines().all(|id| id.parse::<u64>().is_ok()), "{path} gave {body}");
        server.per_cpu_second(|| {
            let report = run(Command::new("wrk").args(["-t1", "-c50", &time, &format!("http://{address}{path}")]));
            ensure!(!report.contains("Non-2xx") && !report.contains("Socket errors"), "{report}");
            let requests = report.split_once(" requests in").and_then(|(head, _)| head.split_whitespace().last());
            Ok(requests.with_context(|| report.clone())?.parse::<f64>()? * body.lines().count() as f64)
        })
    })
}

/// The body of a page, which must be found.
pub fn get(address: SocketAddr, path: &str) -> Result<String> {
    let (mut stream, mut response) = (TcpStream::connect(address)?, String::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes())?;
    stream.read_to_string(&mut response)?;
    let (head, body) = response.split_once("\r\n\r\n").unwrap_or_default();
    ensure!(head.split(' ').nth(1) == Some("200") && !body.is_empty(), "{path} gave {response}");
    Ok(body.into())
}

/// Fetches /metrics ten times a second, from when `work` begins until it ends.
pub fn while_scraping<T>(address: SocketAddr, work: impl FnOnce() -> Result<T>) -> Result<T> {
    let (working, ended) = mpsc::channel::<()>();
    let scraper = thread::spawn(move || -> Result<()> {
        loop {
            get(address, "/metrics")?;
            if ended.recv_timeout(Duration::from_millis(100)) != Err(RecvTimeoutError::Timeout) {
                return Ok(());
            }
        }
    });
    let result = work();
    drop(working);
    scraper.join().expect("the scraper does not panic").and(result)
}
