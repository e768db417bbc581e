//! Three nodes, three etcd members and PostgreSQL with an asynchronous replica, under load and random faults.
//!
//! `scripts/chaos` runs this for as long as it is told; as a test it runs for a minute.

mod clients;
mod faults;
mod rig;
mod tally;

use std::collections::BTreeMap;
use std::env;
use std::time::{Duration, Instant};

use rand::SeedableRng;
use rand::rngs::StdRng;

use self::clients::Clients;
use self::faults::{Dealer, Kind};
use self::rig::Rig;
use self::tally::Tally;

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[test]
fn no_id_repeats_or_falls_under_chaos() {
    let length = Duration::from_secs(setting("CHAOS_SECONDS").unwrap_or(60));
    let seed = setting("CHAOS_SEED").unwrap_or_else(rand::random);
    println!("seed {seed}");
    let mut rig = Rig::start();
    let clients = Clients::start(&rig);
    rig.settle();

    let (began, mut dealer) = (Instant::now(), Dealer::new(StdRng::seed_from_u64(seed)));
    let mut faults = BTreeMap::<Kind, usize>::new();
    while began.elapsed() < length || faults.len() < Kind::ALL.len() {
        let episode = dealer.deal();
        println!("{:7.1}s  {episode}", began.elapsed().as_secs_f64());
        episode.play(&mut rig);
        rig.settle();
        episode.faults.iter().for_each(|fault| *faults.entry(fault.kind).or_default() += 1);
    }
    let ended = Instant::now();
    let tally = Tally::of(clients.stop(), began..ended);

    println!("\n{} faults in {:.0?}", faults.values().sum::<usize>(), ended - began);
    faults.iter().for_each(|(kind, count)| println!("{count:6}  {}", kind.name()));
    println!("The promotions lost {} reserved IDs from the database.\n\n{tally}", rig.ids_rewound);
    assert!(rig.ids_rewound > 0, "no replica lagged");
    assert_eq!(tally.failures(), [""; 0]);
}
