//! A start that the cluster refuses changes nothing, and one that is under way keeps its first callers waiting.

use leafd_support::{Proxy, leafd};

use crate::cluster::Cluster;
use crate::common::worker;
use crate::scenarios::{Stop, a_moment, assert_first_commands_wait, assert_refusal_changes_nothing};

fn joins_a_cluster_of_another_layout(stop: Stop) {
    let cluster = Cluster::start();
    let founder = cluster.node().start();
    worker(&founder);
    let lone = leafd!().flag("--epoch-ms", "1600000000000").start();
    let words = ["layout", "1288834974657"];
    assert_refusal_changes_nothing(lone, stop, |same| same.store(&cluster.database).etcd(&cluster.etcd), &words);
}

#[test]
fn a_start_in_a_cluster_of_another_layout_leaves_the_state_as_it_was_after_a_clean_stop() {
    joins_a_cluster_of_another_layout(Stop::Clean);
}

#[test]
fn a_start_in_a_cluster_of_another_layout_leaves_the_state_as_it_was_after_a_kill() {
    joins_a_cluster_of_another_layout(Stop::Kill);
}

#[test]
fn tag_commands_wait_while_the_store_is_checked_with_etcd() {
    let cluster = Cluster::start();
    let network = Proxy::to(cluster.etcd.addr(0));
    network.freeze();
    assert_first_commands_wait(cluster.node().flag("--etcd", format!("http://{}", network.addr())), || {
        a_moment();
        network.heal();
    });
}
