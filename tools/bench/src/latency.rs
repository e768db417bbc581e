//! The slowest thousandth of requests, while leafd refills from a slow store.

use anyhow::Result;
use leafd_support::{Engine, eventually};

use crate::Bench;
use crate::load::{Load, Work};
use crate::rounds::{Figure, Unit, interleave};

const TAGS: usize = 4;

pub fn tail(bench: &Bench) -> Result<Figure> {
    let database = bench.database(Engine::Postgres, &["--commit_delay=50000", "--commit_siblings=0"]);
    let servers = bench.beside_peers(bench.start(&bench.node().store(&database)), None);

    let (incr, mut full_load) = (Work::new(&["INCR order"], 1), 0.0_f64);
    for peer in &servers[1..] {
        full_load = full_load.max(Load::open(peer.addr, None, 50, &incr)?.run_for(bench.round)?.rate());
    }
    let count = (full_load / 2.0 * bench.round.as_secs_f64()) as usize;

    let (mut session, mut round) = (database.session(), 0);
    interleave(bench.rounds, Unit::Seconds, &servers, |server| {
        // A tag in use soon reserves minutes ahead, so each round has new ones. Their steps are such that they pass
        // the refill mark, a tenth of the range, one after another through the round.
        round += 1;
        let mut commands = Vec::new();
        for turn in 1..=TAGS {
            let (tag, step) = (format!("round-{round}-{turn}"), 10 * (count / TAGS) * turn / (TAGS + 1));
            if server.is_leafd() {
                server.call(&format!("TAG CREATE {tag} STEP {step}"))?;
            }
            commands.push(format!("INCR {tag}"));
            server.call(&commands[turn - 1])?;
        }
        let reserved = format!("SELECT max_id FROM leaf_alloc WHERE biz_tag = 'round-{round}-{TAGS}'");
        let (work, before) = (Work::new(&commands, 1), session.sql(&reserved));
        let mut latencies = Load::open(server.addr, None, 50, &work)?.run_paced(count, bench.round)?;
        if server.is_leafd() {
            // This shows that the refills did happen, and keeps the last from running into a peer's turn.
            eventually("the round's last refill", || session.sql(&reserved) != before);
        }
        Ok(latencies.select_nth_unstable(count * 999 / 1000).1.as_secs_f64())
    })
}
