//! The database falls back to an older copy.

use leafd_support::{Database, Engine, Etcd, Node, NodeBuilder, Proxy, eventually};

use crate::cluster::{Cluster, together};
use crate::common::{retried, worker};

/// Returns the last ID that a node gave from ranges that the restore lost, and a node that starts after it has died.
fn restored_behind_a_dead_node(engine: Engine, settings: fn(NodeBuilder) -> NodeBuilder) -> (Cluster, i64, Node) {
    let mut cluster = Cluster::on(engine, Etcd::builder());
    let mut dead = settings(cluster.node()).start();
    retried(&dead, "TAG CREATE t").ok();
    let backup = cluster.database.snapshot();
    let last = match dead.info("registry").as_str() {
        "etcd" => cluster.take_witnessed(&dead, "t", 50_000),
        _ => retried(&dead, "NEXTRANGE t 50000").ids()[1],
    };
    dead.kill();
    cluster.database.roll_back(&backup);
    let fresh = settings(cluster.node()).start();
    (cluster, last, fresh)
}

#[test]
fn after_a_restore_a_fresh_node_repeats_nothing_of_a_dead_ones_and_raises_the_alarm() {
    for engine in [Engine::Postgres, Engine::MySql] {
        let (_cluster, last, fresh) = restored_behind_a_dead_node(engine, |same| same);
        assert!(retried(&fresh, "NEXTID t").id() > last);
        fresh.wait_for_alarm("rewind");
    }
}

#[test]
fn without_etcd_the_same_restore_waits_for_an_operator() {
    let (_cluster, last, fresh) = restored_behind_a_dead_node(Engine::Postgres, |node| node.without("--etcd"));
    fresh.call("NEXTID t").refused("TRYAGAIN", "STORE RESUME");
    fresh.call(&format!("STORE RESUME {last}")).ok();
    assert_eq!(retried(&fresh, "NEXTID t").id(), last + 1);
}

#[test]
fn a_tag_that_the_restore_lost_goes_on_above_the_witness_or_is_refused() {
    let mut cluster = Cluster::start();
    let mut dead = cluster.node().start();
    worker(&dead);
    let backup = cluster.database.snapshot();
    retried(&dead, "INCR counter").id();
    let last = cluster.take_witnessed(&dead, "counter", 100);
    retried(&dead, "TAG CREATE secret SCRAMBLE").ok();
    retried(&dead, "NEXTID secret").id();
    eventually("the key's fingerprint", || !cluster.key("tags/secret")["fingerprint"].is_null());
    dead.kill();
    cluster.database.roll_back(&backup);

    let fresh = cluster.node().start();
    assert!(retried(&fresh, "INCR counter").id() > last);
    retried(&fresh, "TAG CREATE secret SCRAMBLE").refused("INVALID", "secret");
}

#[test]
fn ranges_taken_while_etcd_was_down_reach_the_witness_when_it_returns() {
    let mut cluster = Cluster::start();
    let mut dead = cluster.node().start();
    retried(&dead, "TAG CREATE t").ok();
    let backup = cluster.database.snapshot();
    cluster.etcd.kill();
    let last = retried(&dead, "NEXTRANGE t 3000").ids()[1];
    dead.wait_for_alarm("witness");
    cluster.etcd.restart();
    eventually("the witness to catch up", || cluster.key("tags/t")["high"].as_i64() > Some(last));
    dead.kill();
    cluster.database.roll_back(&backup);
    assert!(retried(&cluster.node().start(), "NEXTID t").id() > last);
}

#[test]
fn a_failover_to_a_replica_that_lags_repeats_nothing() {
    let mut cluster = Cluster::start();
    let (address, stream) = (Proxy::to(cluster.database.addr()), Proxy::to(cluster.database.addr()));
    let [mut dead, survivor] = together(&cluster.node().flag("--store", cluster.database.url_via(address.addr())));
    retried(&dead, "TAG CREATE t STRICT").ok();
    let mut replica = Database::start(Engine::Postgres);
    replica.follow(stream.addr());

    stream.cut();
    let last = cluster.take_witnessed(&dead, "t", 500);
    dead.kill();
    cluster.database.kill();
    let allowance = cluster.key("tags/t")["allowance"].as_i64().unwrap();
    replica.promote();
    address.point_to(replica.addr());
    assert!(last < allowance);
    assert_eq!(retried(&survivor, "NEXTID t").id(), allowance);
    survivor.wait_for_alarm("rewind");
}

#[test]
fn nodes_that_share_a_store_without_etcd_warn_of_it() {
    let cluster = Cluster::start();
    together::<2>(&cluster.node().without("--etcd")).iter().for_each(|node| node.wait_for_alarm("no_etcd"));
}
