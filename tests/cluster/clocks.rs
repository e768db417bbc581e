//! The wall clock is wrong when a node starts.

use leafd_support::{FakeClock, Node, Reply, eventually, eventually_some};

use crate::cluster::{Cluster, HOUR_MS, YEAR_MS, assert_id_time, throughout, time_of, together, wait_for_calm};
use crate::common::{retried, unix_ms, worker, worker_of};

/// The two times that the node's `CLOCK` error names: its own clock's, then the other.
#[track_caller]
fn clock_error(node: &Node) -> [i64; 2] {
    let Reply::Error(error) = retried(node, "SNOWID") else { panic!("a snowflake ID was served") };
    assert!(error.starts_with("CLOCK"), "{error}");
    let times = error.split_whitespace().filter_map(|word| word.trim_end_matches([',', ':']).parse().ok());
    let times: Vec<_> = times.map(jiff::Timestamp::as_millisecond).collect();
    times.try_into().unwrap_or_else(|_| panic!("expected two times in: {error}"))
}

/// A node that had a clock a year ahead, served, and has been started again with the right time.
fn once_a_year_ahead(node: &mut Node, clock: &FakeClock) -> i64 {
    let future = assert_id_time(node, YEAR_MS);
    node.kill();
    clock.set_offset_ms(0);
    node.restart();
    let [own, mark] = clock_error(node);
    assert!((own - unix_ms()).abs() < 30_000 && mark >= time_of(future));
    future
}

#[test]
fn a_node_a_minute_off_its_peers_answers_clock_serves_segments_and_recovers() {
    let cluster = Cluster::start();
    let _peers = together::<2>(&cluster.node());
    for offset in [60_000, -60_000] {
        let clock = FakeClock::offset_ms(offset);
        let node = cluster.node().clock(&clock).start();
        let [own, peers] = clock_error(&node);
        assert!((own - peers - offset).abs() < 5000, "{own} against {peers}");
        node.wait_for_alarm("clock");
        assert_eq!(node.info("ready"), "0");
        assert!(retried(&node, "NEXTID").id() > 0);
        let owners = cluster.etcd.ctl(&["get", "--prefix", "leafd/workers/"]);
        assert!(!owners.contains(&node.info("node")), "it claimed a worker");

        clock.set_offset_ms(0);
        wait_for_calm(&node, "clock");
        assert_id_time(&node, 0);
        assert_eq!(node.info("ready"), "1");
    }
}

#[test]
fn peers_that_can_not_be_asked_directly_are_judged_by_their_reports() {
    let cluster = Cluster::start();
    let unreachable = leafd_support::Port::free();
    let peer = cluster.node().flag("--advertise", unreachable.addr().to_string()).start();
    worker(&peer);
    let clock = FakeClock::offset_ms(60_000);
    let node = cluster.node().clock(&clock).start();
    let [own, peers] = clock_error(&node);
    assert!(own - peers > 50_000);
    clock.set_offset_ms(0);
    wait_for_calm(&node, "clock");
    assert_id_time(&node, 0);
}

#[test]
fn a_small_skew_is_allowed_and_listed() {
    let cluster = Cluster::start();
    let peer = cluster.node().start();
    worker(&peer);
    let clock = FakeClock::offset_ms(3000);
    let node = cluster.node().clock(&clock).start();
    let number = worker_of(assert_id_time(&node, 3000));
    eventually("the skew in the list", || {
        retried(&peer, "WORKER LIST").items().iter().any(|entry| {
            entry.field("worker").id() == number && matches!(entry.field("skew_ms"), Reply::Int(2800..=3200))
        })
    });
}

#[test]
fn the_old_report_of_a_frozen_peer_is_not_taken_for_skew() {
    let cluster = Cluster::start();
    let mut peer = cluster.node().flag("--lease", "12s").start();
    worker(&peer);
    peer.freeze();
    let frozen_at = unix_ms();
    eventually("its report to age", || unix_ms() > frozen_at + 6000);
    let node = cluster.node().start();
    assert_id_time(&node, 0);
    assert!(!node.log().contains("alarm=clock "));
}

#[test]
fn a_dead_peers_old_report_does_not_hold_a_node_up_for_as_long_as_etcd_is_down() {
    let mut cluster = Cluster::start();
    let [mut node, mut peer] = together(&cluster.node().flag("--lease", "1h"));
    let number = worker(&node);
    peer.kill();
    let killed_at = unix_ms();
    eventually("its report to age", || unix_ms() > killed_at + 6000);
    node.terminate();
    let mut node = cluster.node().data_dir(node.data_dir()).spawn();
    eventually_some("the node to have listed its peers", || {
        cluster.etcd.ctl(&["get", "--prefix", "leafd/nodes/"]).contains(r#""worker":null"#).then_some(())
    });
    cluster.etcd.kill();
    node.wait_ready();
    assert_eq!(worker(&node), number);
}

#[test]
fn a_restart_with_the_clock_a_little_behind_waits_the_used_time_out() {
    let (cluster, clock) = (Cluster::start(), FakeClock::default());
    let mut node = cluster.node().clock(&clock).start();
    let last = retried(&node, "SNOWID").id();
    node.kill();
    clock.set_offset_ms(-6000);
    node.restart();
    let next = retried(&node, "SNOWID").id();
    assert!(next > last && worker_of(next) == worker_of(last));
    assert!(time_of(next) <= unix_ms() - 6000 + 1000, "it borrowed more than a second");
}

#[test]
fn a_restart_with_the_clock_far_behind_answers_clock_until_it_is_put_right() {
    let (cluster, clock) = (Cluster::start(), FakeClock::default());
    let mut node = cluster.node().clock(&clock).start();
    let last = retried(&node, "SNOWID").id();
    node.kill();
    let key = format!("workers/{}", worker_of(last));
    clock.set_offset_ms(-HOUR_MS);
    node.restart();
    let ([own, mark], record) = (clock_error(&node), cluster.key(&key));
    assert!((own + HOUR_MS - unix_ms()).abs() < 30_000 && mark >= time_of(last));
    assert_eq!(retried(&node, "NEXTID").id(), 1);
    throughout(2, || assert_eq!(cluster.key(&key), record, "it reported"));

    clock.set_offset_ms(0);
    wait_for_calm(&node, "clock");
    let next = assert_id_time(&node, 0);
    assert!(next > last && worker_of(next) == worker_of(last));
}

#[test]
fn a_used_time_a_year_ahead_is_given_up_on_an_admins_word() {
    let (cluster, clock) = (Cluster::start(), FakeClock::offset_ms(YEAR_MS));
    let mut node = cluster.node().clock(&clock).flag("--worker-range", "0-1").start();
    let future = once_a_year_ahead(&mut node, &clock);
    node.call("WORKER RENEW").ok();
    assert_ne!(worker_of(assert_id_time(&node, 0)), worker_of(future));
    assert!(cluster.key(&format!("workers/{}", worker_of(future)))["until"].as_i64() > Some(time_of(future)));
    node.restart();
    assert_id_time(&node, 0);
}

#[test]
fn a_used_time_a_year_ahead_is_given_up_when_a_peer_vouches_for_the_clock() {
    let (cluster, clock) = (Cluster::start(), FakeClock::offset_ms(YEAR_MS));
    let mut node = cluster.node().clock(&clock).start();
    let future = once_a_year_ahead(&mut node, &clock);
    let peer = cluster.node().start();
    assert_id_time(&peer, 0);
    wait_for_calm(&node, "clock");
    assert_ne!(worker_of(assert_id_time(&node, 0)), worker_of(future));
}

#[test]
fn a_pinned_workers_used_time_is_never_given_up() {
    let (cluster, clock) = (Cluster::start(), FakeClock::offset_ms(YEAR_MS));
    let mut node = cluster.node().clock(&clock).flag("--worker-id", "4").start();
    once_a_year_ahead(&mut node, &clock);
    let peer = cluster.node().start();
    assert_id_time(&peer, 0);
    node.call("WORKER RENEW").refused("INVALID", "pinned");
    eventually("the peer to be known", || node.info("peers") == "1");
    // The node closes its connections once, to move Sentinel clients to the peer.
    throughout(3, || assert!(node.client().try_call("SNOWID").ok().is_none_or(|reply| reply.code() == Some("CLOCK"))));
}
