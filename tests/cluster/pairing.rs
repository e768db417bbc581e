//! A store and a registry belong together, until `--adopt` says otherwise.

use leafd_support::{Database, Engine, Etcd, eventually, leafd, run};

use crate::cluster::{Cluster, together};
use crate::common::{assert_names, retried, worker};

#[test]
fn a_node_that_brings_another_store_gives_no_ids() {
    let cluster = Cluster::start();
    let first = cluster.node().start();
    assert_eq!(retried(&first, "NEXTID").id(), 1);
    let mut stranger = cluster.node().without("--store").start();
    for _ in 0..2 {
        stranger.wait_for_alarm("pairing");
        eventually("its clients to have been sent away", || stranger.info("master") == first.addr().to_string());
        for command in ["NEXTID", "INCR other", "TAG CREATE other"] {
            stranger.call(command).refused("TRYAGAIN", "another store");
        }
        stranger.call("NEXTID").refused("TRYAGAIN", "--adopt");
        stranger.call("SNOWID").refused("TRYAGAIN", "another store");
        assert!(cluster.key("tags/other").is_null());
        stranger.restart();
    }
}

#[test]
fn a_node_that_brings_another_registry_gives_no_ids() {
    let (cluster, other) = (Cluster::start(), Etcd::builder().without_fsync().start());
    let first = cluster.node().start();
    worker(&first);
    for builder in
        [cluster.node().etcd(&other), cluster.node().flag("--cluster", "typo"), cluster.node().without("--etcd")]
    {
        let stranger = builder.start();
        stranger.wait_for_alarm("pairing");
        stranger.call("SNOWID").refused("TRYAGAIN", "another registry, the etcd cluster 'leafd'");
        stranger.call("SNOWID").refused("TRYAGAIN", "--adopt");
        stranger.call("NEXTID").refused("TRYAGAIN", "another registry");
    }
    assert!(!first.alarms().contains(&"pairing".into()));
}

#[test]
fn a_node_that_brings_another_registry_takes_no_worker_while_its_store_is_down() {
    let mut cluster = Cluster::start();
    let mut node = cluster.node().start();
    worker(&node);
    cluster.database.kill();
    node.restart_with(|same| same.flag("--cluster", "typo"));
    node.wait_for_alarm("pairing");
    node.call("SNOWID").refused("TRYAGAIN", "another registry, the etcd cluster 'leafd'");
    assert_eq!(cluster.etcd.ctl(&["get", "--prefix", "--keys-only", "typo/"]).trim(), "");
}

#[test]
fn a_node_whose_account_hides_the_pairing_keeps_to_its_store_and_its_etcd() {
    let cluster = Cluster::on(Engine::MySql, Etcd::builder());
    cluster.database.sql(include_str!("../fixtures/leaf_desc.sql"));
    cluster.database.sql("CREATE USER app IDENTIFIED BY 'narrow'; GRANT SELECT, UPDATE ON leaf_alloc TO app");
    let builder = cluster.node().flag("--store", cluster.database.url_as("app", "narrow"));
    let mut node = builder.flag("--worker-range", "512-1023").start();
    let last = retried(&node, "SNOWID").id();
    retried(&node, "NEXTID Shipment").id();
    assert_names(&node.restart_fails(|same| same.without("--store")), &["another store"]);
    assert!(cluster.key("cluster")["store"].is_null());

    node.restart_with(|same| same.flag("--cluster", "renamed"));
    node.call("SNOWID").refused("TRYAGAIN", "another registry, the etcd cluster 'leafd'");
    node.restart_with(|same| same.switch("--adopt"));
    assert!(retried(&node, "SNOWID").id() > last);
}

#[test]
fn adopting_a_store_is_refused_while_a_node_lives_and_repeats_nothing_after() {
    let (cluster, other) = (Cluster::start(), Database::start(Engine::Postgres));
    let mut old = cluster.node().start();
    let last = cluster.take_witnessed(&old, "default", 5000);
    let adopting = cluster.node().store(&other).switch("--adopt");
    assert_names(&adopting.start_fails(), &["--adopt", "alive", &old.addr().to_string()]);

    old.terminate();
    let new = adopting.start();
    assert!(retried(&new, "NEXTID").id() > last);
    old.restart();
    old.wait_for_alarm("pairing");
}

#[test]
fn a_store_moves_from_no_etcd_to_one_and_to_another_with_no_snowflake_id_repeated() {
    let (cluster, other) = (Cluster::start(), Etcd::builder().without_fsync().start());
    let builder = cluster.node().flag("--worker-range", "5-5");
    let mut old = builder.clone().without("--etcd").start();
    for next in [builder.clone(), builder.etcd(&other)] {
        let adopting = next.switch("--adopt");
        assert_names(&adopting.start_fails(), &["--adopt", "alive"]);
        let last = retried(&old, "SNOWID").id();
        old.terminate();
        let new = adopting.start();
        assert!(retried(&new, "SNOWID").id() > last);
        old.restart_with(|same| same.without("--adopt"));
        old.call("SNOWID").refused("TRYAGAIN", "another registry");
        old = new;
    }
}

#[test]
fn a_lone_node_on_the_embedded_store_becomes_one_of_three() {
    let cluster = Cluster::start();
    let mut first = leafd!().start();
    first.call("TAG CREATE order STRICT").ok();
    let last = ["NEXTID order", "INCR visits", "SNOWID"].map(|command| (command, first.call(command).id()));
    first.terminate();
    let source = format!("sqlite://{}", first.data_dir().join("leafd.db").display());
    run(leafd!().store(&cluster.database).command().args(["import", &source]));

    first.restart_with(|same| same.store(&cluster.database).etcd(&cluster.etcd));
    let others = together::<2>(&cluster.node());
    for node in others.iter().chain([&first]) {
        last.iter().for_each(|(command, id)| assert!(retried(node, command).id() > *id, "{command}"));
        assert!(!node.log().contains("alarm=pairing") && !node.log().contains("alarm=rewind"));
    }
    let forgetful = first.restart_fails(|same| same.without("--store").without("--etcd"));
    assert_names(&forgetful, &["another store", "postgres://"]);
}
