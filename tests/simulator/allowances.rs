//! What an outage of etcd costs a tag, over more time than a test on real processes could take.

use std::sync::Arc;
use std::time::Duration;

use leafd_core::Refusal;
use leafd_core::segment::Want;
use tokio::time::sleep;

use crate::client::{Client, tag};
use crate::cluster::Cluster;
use crate::parts::machine::{Way, Weather};
use crate::parts::process::Blow;
use crate::run::{FAULTY_TIME, virtual_time};
use crate::world::World;

const HOUR: Duration = Duration::from_secs(3600);
/// Far more than the run's own clients have asked for.
const RATE: u64 = 50_000;

#[test]
fn with_etcd_down_a_tag_is_served_for_an_hour_at_its_peak_rate_across_a_restart() {
    for name in ["plain", "strict"] {
        let mut outages = (0..).filter_map(|seed| virtual_time(serve_without_etcd(seed, name)));
        for (lasted, refusal) in outages.by_ref().take(2) {
            // Buffers add to it, and so does a second that happens to count two requests.
            assert!((HOUR..HOUR * 5 / 2).contains(&lasted), "{name} was served for {lasted:?}");
            assert!(refusal.message.contains("bring etcd back"), "{refusal}");
        }
    }
}

/// `None` unless the seed has etcd and one or two nodes, which then all take the same number of IDs each second.
async fn serve_without_etcd(seed: u64, name: &str) -> Option<(Duration, Refusal)> {
    let world = Arc::new(World::new(seed, None));
    let cluster = Cluster::start(world.clone());
    let options = &cluster.options;
    if !options.has_etcd || !cluster.site.has_runs || cluster.nodes().len() > 2 || options.max_loaded_tags < 100 {
        return None;
    }
    sleep(FAULTY_TIME + Duration::from_secs(5)).await;
    let (name, mut cut_at) = (tag(name), None);
    let client = |place: usize| Client::new(cluster.site.clone(), cluster.nodes()[place].clone());
    while let Err(refusal) = client(0).segments(&name, Want::Exactly(1), 1).await {
        client(0).remedy(&name, &refusal).await.unwrap();
    }
    for second in 0.. {
        let next = sleep(Duration::from_secs(1));
        world.forget_steps();
        if second == 60 {
            cut_at = Some(world.now());
            cluster.nodes().iter().for_each(|it| it.process.machine.set_weather(Way::Etcd, Weather::Cut, 9 * HOUR));
        } else if second == 1200 {
            let node = cluster.nodes()[0].clone();
            node.leafd.stop().await;
            node.process.end(Blow::Kill);
            cluster.restart(0, node.process.directory.clone());
        }
        for place in 0..cluster.nodes().len() {
            if let Err(refusal) = client(place).segments(&name, Want::Exactly(RATE), 1).await {
                assert_eq!(world.outcome().broken, None, "seed {seed}");
                return Some((world.now() - cut_at.unwrap(), refusal));
            }
        }
        next.await;
    }
    unreachable!("the allowance ends")
}
