//! etcd dies, freezes, loses its leader or loses its data.

use leafd_support::{Engine, Etcd, Load, Proxy, eventually};

use crate::cluster::{Cluster, addresses, throughout, time_of, together, wait_for_calm, worker_info};
use crate::common::{assert_safe, retried, unix_ms, worker, worker_of};

#[test]
fn with_etcd_dead_every_node_serves_and_one_restarts_under_its_old_worker() {
    let mut cluster = Cluster::start();
    let mut nodes = together::<3>(&cluster.node());
    retried(&nodes[0], "TAG CREATE t STEP 10").ok();
    let (workers, all) = (nodes.each_ref().map(worker), addresses(&nodes));
    let start_loads = || [["SNOWID", "MSNOWID 20"], ["NEXTID t", "MNEXTID t 20"]].map(|c| Load::start(&all, 1, &c));
    let all_serve = |loads: &[Load]| loads.iter().for_each(|load| all.iter().for_each(|&n| load.wait_for_node(n, 50)));

    let loads = start_loads();
    all_serve(&loads);
    cluster.etcd.kill();
    nodes.iter().for_each(|node| node.wait_for_alarm("etcd"));
    for node in &nodes {
        let more_than_buffered = node.call("TAG INFO t").field("buffered").id() + 1;
        assert_eq!(node.call(&format!("NEXTRANGE t {more_than_buffered}")).ids().len(), 2);
    }
    all_serve(&loads);
    let histories = loads.map(Load::stop);
    histories.iter().for_each(|history| history.assert_no_errors());

    let loads = start_loads();
    nodes[1].restart();
    all_serve(&loads);
    assert_eq!(nodes.each_ref().map(worker), workers);
    cluster.etcd.restart();
    nodes.iter().for_each(|node| ["etcd", "witness"].into_iter().for_each(|alarm| wait_for_calm(node, alarm)));
    all_serve(&loads);
    assert_eq!(nodes.each_ref().map(worker), workers);
    for (mut history, load) in histories.into_iter().zip(loads) {
        history.merge(load.stop());
        assert_safe(&history);
    }
}

#[test]
fn the_death_or_freeze_of_etcds_leader_causes_no_error() {
    let mut cluster = Cluster::on(Engine::Postgres, Etcd::builder().members(3));
    // Each member is some node's first choice.
    let nodes = [0, 1, 2].map(|first| {
        let endpoints = [0, 1, 2].map(|next| cluster.etcd.endpoint((first + next) % 3));
        cluster.node().flag("--etcd", endpoints.join(",")).start()
    });
    retried(&nodes[0], "TAG CREATE t STRICT").ok();
    let workers = nodes.each_ref().map(worker);
    let loads = ["SNOWID", "INCR plain", "NEXTID t"].map(|command| Load::start(&addresses(&nodes), 1, &[command]));
    for freeze in [false, true] {
        let leader = cluster.etcd.leader();
        if freeze {
            cluster.etcd.member(leader).freeze()
        } else {
            cluster.etcd.member(leader).kill()
        }
        let lost_at = unix_ms();
        for node in &nodes {
            eventually("a report to the new leader", || worker_info(node, "until") > lost_at + 15 * 60_000 + 500);
            wait_for_calm(node, "witness");
        }
        assert!(!workers.contains(&worker(&cluster.node().start())));
        loads.iter().for_each(|load| load.wait_for(30));
        cluster.etcd.thaw();
        cluster.etcd.restart();
    }
    for history in loads.map(Load::stop) {
        history.assert_no_errors();
        assert_safe(&history);
    }
    assert_eq!(nodes.each_ref().map(worker), workers);
}

#[test]
fn a_frozen_etcd_holds_up_no_request_nor_a_restart() {
    let mut cluster = Cluster::start();
    let mut node = cluster.node().start();
    retried(&node, "TAG CREATE t STRICT").ok();
    let number = worker(&node);
    cluster.etcd.freeze();
    // Each is a reservation, and at most one waits 250 ms for a higher allowance.
    let quick = (1..=20).filter(|&id| {
        let began = unix_ms();
        assert_eq!(node.call("NEXTID t").id(), id);
        unix_ms() - began < 250
    });
    assert!(quick.count() >= 10);
    node.wait_for_alarm("witness");
    node.call("WORKER LIST").refused("TRYAGAIN", "registry");

    assert!(node.terminate().success());
    node.restart();
    assert_eq!((worker_of(node.call("SNOWID").id()), node.call("NEXTID t").id()), (number, 21));
    cluster.etcd.thaw();
    eventually("the witness to catch up", || cluster.key("tags/t")["high"] == 22);
    wait_for_calm(&node, "witness");
}

#[test]
fn a_grant_that_runs_out_while_etcd_is_dead_stops_snowflake_ids_until_it_returns() {
    let mut cluster = Cluster::start();
    let node = cluster.short_lived().start();
    let load = Load::start(&[node.addr()], 1, &["SNOWID"]);
    load.wait_for(10);
    retried(&node, "TAG CREATE t").ok();
    cluster.etcd.kill();
    node.wait_for_alarm("grant");
    load.wait_for_error("TRYAGAIN");
    node.call("SNOWID").refused("TRYAGAIN", "grant ended");
    assert_eq!(retried(&node, "NEXTID t").id(), 1);
    cluster.etcd.restart();
    load.wait_for(10);
    wait_for_calm(&node, "grant");
    assert_safe(&load.stop());
}

#[test]
fn a_new_node_waits_for_etcd_unless_its_worker_is_pinned() {
    let mut cluster = Cluster::start();
    cluster.etcd.kill();
    let (node, pinned) =
        (cluster.node().flag("--worker-range", "0-8").start(), cluster.node().flag("--worker-id", "9").start());
    node.call("SNOWID").refused("TRYAGAIN", &cluster.etcd.endpoint(0));
    node.call("NEXTID").refused("TRYAGAIN", "etcd");
    assert_eq!(worker(&pinned), 9);
    cluster.etcd.restart();
    assert!(worker(&node) < 9);
    assert_eq!(retried(&node, "NEXTID").id(), 1);
    eventually("the pin to be recorded", || cluster.key("workers/9")["pinned"] == true);
}

#[test]
fn a_wiped_etcd_gets_the_grants_and_the_witness_back() {
    let mut cluster = Cluster::start();
    let nodes = together::<2>(&cluster.node().flag("--worker-range", "0-2"));
    let last = cluster.take_witnessed(&nodes[0], "default", 5000);
    let (workers, record) = (nodes.each_ref().map(worker), cluster.key("cluster"));
    let load = Load::start(&addresses(&nodes), 1, &["SNOWID"]);
    cluster.etcd.wipe();
    for (node, number) in nodes.iter().zip(workers) {
        eventually("the grant", || cluster.key(&format!("workers/{number}"))["owner"] == node.info("node"));
    }
    eventually("the witness", || cluster.key("tags/default")["high"].as_i64() > Some(last));
    eventually("the pairing", || cluster.key("cluster") == record);
    assert!(!workers.contains(&worker(&cluster.node().flag("--worker-range", "0-2").start())));
    load.stop().assert_no_errors();
}

#[test]
fn a_worker_that_etcd_has_lost_is_claimed_only_once_the_store_has_lost_it_too_and_its_owner_then_moves() {
    let cluster = Cluster::start();
    let network = Proxy::to(cluster.etcd.addr(0));
    let builder = cluster.node().flag("--etcd", network.addr().to_string()).flag("--worker-range", "0-1");
    let owner = builder.flag("--min-grant", "10h").start();
    let (number, until) = (worker(&owner), worker_info(&owner, "until"));
    network.cut();
    owner.wait_for_alarm("etcd");
    for prefix in ["leafd/workers/", "leafd/nodes/"] {
        cluster.etcd.ctl(&["del", "--prefix", prefix]);
    }
    let mut usurper = cluster.node().flag("--worker-range", format!("{number}-{number}")).start();
    usurper.call("SNOWID").refused("TRYAGAIN", &owner.addr().to_string());
    usurper.terminate();
    cluster.etcd.ctl(&["del", "--prefix", "leafd/workers/"]);
    cluster.database.sql("DELETE FROM leafd_registry WHERE name LIKE 'grants/%'");
    usurper.restart();
    assert_eq!(worker(&usurper), number);

    network.heal();
    eventually("the owner to move", || worker(&owner) == 1 - number);
    assert!(cluster.key(&format!("workers/{number}"))["until"].as_i64() >= Some(until));
    throughout(2, || assert_eq!(worker(&usurper), number));
}

#[test]
fn an_etcd_that_is_out_of_space_is_named_and_stops_nothing() {
    let cluster = Cluster::on(Engine::Postgres, Etcd::builder().option("--quota-backend-bytes=1000000"));
    let node = cluster.node().start();
    let number = worker(&node);
    retried(&node, "TAG CREATE default").ok();
    let ballast = "x".repeat(100_000);
    eventually("etcd to fill up", || cluster.etcd.try_ctl(&["put", "ballast", &ballast]).is_none());
    node.wait_for_alarm("etcd");
    node.wait_for_log("space exceeded");
    assert_eq!(node.call("NEXTID").id(), 1);
    let id = node.call("SNOWID").id();
    assert!(worker_of(id) == number && time_of(id) > unix_ms() - 10_000);
    node.wait_for_alarm("witness");
    eventually("the alarm to stay up while etcd only reads", || {
        let ends = || node.log().matches("the witness alarm is over").count();
        let before = ends();
        throughout(2, || assert!(node.call("NEXTID").id() > 1));
        ends() == before && node.alarms().contains(&"witness".into())
    });
}
