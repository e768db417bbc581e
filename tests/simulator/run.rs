//! One run: faults under load, and then recovery.

use std::sync::Arc;
use std::time::Duration;

use crate::cluster::Cluster;
use crate::dealer::Dealer;
use crate::healing::heal;
use crate::world::{Narrator, Outcome, World};

pub const FAULTY_TIME: Duration = Duration::from_secs(20);

pub fn run(seed: u64, narrator: Option<Narrator>) -> Outcome {
    virtual_time(async {
        let world = Arc::new(World::new(seed, narrator));
        let cluster = Cluster::start(world.clone());
        Dealer::new(cluster.clone()).deal().await;
        heal(&cluster).await;
        world.outcome()
    })
}

/// One thread runs the tasks in a fixed order, and time leaps to the next timer whenever all of them wait.
pub fn virtual_time<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap().block_on(work)
}
