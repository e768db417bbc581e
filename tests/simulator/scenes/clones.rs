//! Two clones of a node's disk.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::parts::process::Blow;
use crate::run::virtual_time;
use crate::world::World;

#[test]
fn only_one_clone_of_a_node_that_died_in_a_report_gets_its_worker() {
    let cloned = (0..100).filter(|&seed| virtual_time(clone_in_a_report(seed))).count();
    assert!(cloned > 30, "{cloned}");
}

/// Says whether the seed's cluster allowed it.
async fn clone_in_a_report(seed: u64) -> bool {
    let world = Arc::new(World::new(seed, None));
    let cluster = Cluster::start(world.clone());
    let nodes = cluster.nodes();
    let ([original, other, ..], false) = (&nodes[..], cluster.pinned) else { return false };
    let directory = &original.process.directory;
    while !directory.state.lock().node().is_some_and(|node| node.grant.is_some() && node.pending.is_some()) {
        if world.now() > Duration::from_secs(3) {
            return false;
        }
        sleep(Duration::from_millis(1)).await;
    }
    [original, other].into_iter().for_each(|node| node.process.strike(Blow::PowerCut));
    let clone = directory.state.lock().clone().into_directory();
    cluster.restart(0, directory.clone());
    cluster.restart(1, clone);

    for _ in 0..300 {
        sleep(Duration::from_millis(10)).await;
        let workers = [0, 1].map(|place| cluster.nodes()[place].leafd.snowflakes.info().window.map(|it| it.worker));
        assert!(workers[0].is_none() || workers[0] != workers[1], "seed {seed}");
    }
    assert_eq!(world.outcome().broken, None, "seed {seed}");
    true
}
