//! The wall clock steps while a node runs.

use leafd_support::{FakeClock, Load, eventually};

use crate::cluster::{Cluster, HOUR_MS, YEAR_MS, assert_id_time, throughout, time_of, wait_for_calm, wait_for_peers};
use crate::common::{assert_safe, retried, unix_ms, worker};

#[test]
fn steps_back_and_a_brief_leap_under_load_give_no_error_and_no_falling_id() {
    let (cluster, clock) = (Cluster::start(), FakeClock::default());
    let node = cluster.node().clock(&clock).start();
    worker(&node);
    let load = Load::start(&[node.addr()], 3, &["SNOWID", "MSNOWID 100"]);
    load.wait_for(50);

    clock.set_offset_ms(-16);
    node.wait_for_log("alarm=clock_behind");
    load.wait_for(50);
    // ID time has run slow until the two met.
    wait_for_calm(&node, "clock_behind");

    for (offset, alarm) in [(-HOUR_MS, "clock_behind"), (YEAR_MS, "clock_ahead")] {
        clock.set_offset_ms(offset);
        node.wait_for_alarm(alarm);
        load.wait_for(20);
        clock.set_offset_ms(-16);
        wait_for_calm(&node, alarm);
        load.wait_for(50);
    }
    let history = load.stop();
    history.assert_no_errors();
    assert_safe(&history);
    assert!(history.ids().into_iter().all(|id| time_of(id) <= unix_ms() + 1000), "the leap was followed");
}

#[test]
fn a_lone_node_follows_a_leap_once_it_has_held_for_five_seconds() {
    let (cluster, clock) = (Cluster::start(), FakeClock::default());
    let node = cluster.node().clock(&clock).start();
    let (number, leapt_at) = (worker(&node), unix_ms());
    clock.set_offset_ms(YEAR_MS);
    eventually("the leap to be followed", || time_of(node.call("SNOWID").id()) > leapt_at + YEAR_MS);
    assert!(unix_ms() - leapt_at >= 5000);
    assert!(cluster.key(&format!("workers/{number}"))["until"].as_i64() > Some(unix_ms() + YEAR_MS));
    wait_for_calm(&node, "clock_ahead");
}

#[test]
fn a_leap_is_followed_only_when_the_peers_agree() {
    let (cluster, clocks) = (Cluster::start(), [FakeClock::default(), FakeClock::default()]);
    let nodes = clocks.each_ref().map(|clock| cluster.node().clock(clock).start());
    nodes.iter().for_each(|node| wait_for_peers(node, 1));
    clocks[0].set_offset_ms(HOUR_MS);
    nodes[0].wait_for_alarm("clock_ahead");
    throughout(8, || _ = assert_id_time(&nodes[0], 0));

    clocks[1].set_offset_ms(HOUR_MS);
    for node in &nodes {
        eventually("the leap to be followed", || time_of(node.call("SNOWID").id()) > unix_ms() + HOUR_MS / 2);
        assert_id_time(node, HOUR_MS);
    }
}

#[test]
fn a_leap_is_followed_only_when_a_grant_covers_it() {
    let (mut cluster, clock) = (Cluster::start(), FakeClock::default());
    let node = cluster.node().clock(&clock).start();
    worker(&node);
    cluster.etcd.kill();
    clock.set_offset_ms(HOUR_MS);
    node.wait_for_alarm("clock_ahead");
    throughout(8, || _ = assert_id_time(&node, 0));
    cluster.etcd.restart();
    eventually("the leap to be followed", || time_of(retried(&node, "SNOWID").id()) > unix_ms() + HOUR_MS / 2);
}
