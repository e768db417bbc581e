//! Which data directories are the same node.

use std::path::Path;
use std::process::Command;

use leafd_support::{eventually, run};

use crate::cluster::Cluster;
use crate::common::{retried, worker, worker_of};

/// Files that exist are overwritten in place, so they keep their inodes, as after a rollback of the volume.
fn copy(from: impl AsRef<Path>, to: impl AsRef<Path>) {
    run(Command::new("cp").arg("-a").arg(from.as_ref().join(".")).arg(to.as_ref()));
}

#[test]
fn a_restarted_node_has_its_worker_back_at_once() {
    let cluster = Cluster::start();
    let mut node = cluster.node().start();
    let (mut last, name) = (retried(&node, "SNOWID").id(), node.info("node"));
    for clean in [true, false, false, true] {
        if clean {
            node.terminate();
        }
        node.restart();
        let next = retried(&node, "SNOWID").id();
        assert!(next > last && worker_of(next) == worker_of(last));
        assert_eq!(node.info("node"), name);
        last = next;
    }
}

#[test]
fn a_copied_data_directory_is_a_new_node_even_while_etcd_is_dead() {
    let mut cluster = Cluster::start();
    let mut original = cluster.node().start();
    let (first, name) = (worker(&original), original.info("node"));
    original.terminate();
    let directory = tempfile::tempdir().unwrap();
    copy(original.data_dir(), &directory);

    cluster.etcd.kill();
    let twin = cluster.node().data_dir(&directory).start();
    twin.call("SNOWID").refused("TRYAGAIN", "etcd");
    cluster.etcd.restart();
    assert_ne!(worker(&twin), first);
    assert_ne!(twin.info("node"), name);
    original.restart();
    assert_eq!(worker(&original), first);
}

#[test]
fn a_data_directory_restored_from_an_old_snapshot_is_a_new_node() {
    let cluster = Cluster::start();
    let mut node = cluster.node().start();
    let (first, name) = (worker(&node), node.info("node"));
    let snapshot = tempfile::tempdir().unwrap();
    node.freeze();
    copy(node.data_dir(), &snapshot);
    let serial = || cluster.key(&format!("workers/{first}"))["serial"].clone();
    let mut serials = vec![serial()];
    node.thaw();
    // The snapshot may know of one report that was on its way.
    eventually("two more reports", || {
        serials.push(serial());
        serials.dedup();
        serials.len() > 2
    });

    node.kill();
    copy(&snapshot, node.data_dir());
    node.restart();
    assert_ne!(worker(&node), first);
    assert_ne!(node.info("node"), name);
    node.wait_for_log("old snapshot");
}
