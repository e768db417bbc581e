//! The bits of a snowflake ID as a setting that the whole cluster shares.

use std::thread::sleep;
use std::time::Duration;

use leafd_support::{FakeClock, NodeBuilder, eventually, eventually_some};

use crate::cluster::{Cluster, YEAR_MS, together};
use crate::common::{assert_distinct, assert_names, assert_rising, retried, unix_ms, worker};

fn with_layout(builder: NodeBuilder, epoch: i64, tick: &str, bits: [u8; 3]) -> NodeBuilder {
    let widths = ["--time-bits", "--worker-bits", "--sequence-bits"].into_iter().zip(bits);
    let builder = builder.flag("--epoch-ms", epoch.to_string()).flag("--tick", tick);
    widths.fold(builder, |builder, (flag, bits)| builder.flag(flag, bits.to_string()))
}

#[test]
fn a_node_with_another_epoch_or_width_is_refused() {
    let cluster = Cluster::start();
    let first = cluster.node().start();
    worker(&first);
    let refusal = cluster.node().flag("--epoch-ms", "1600000000000").start_fails();
    assert_names(&refusal, &["epoch", "1288834974657", "1600000000000"]);
    assert_names(&cluster.node().flag("--worker-bits", "9").start_fails(), &["worker_bits=10", "worker_bits=9"]);
}

#[test]
fn another_epoch_is_refused_when_etcd_comes_back_if_it_was_down_at_the_start() {
    let mut cluster = Cluster::start();
    worker(&cluster.node().start());
    cluster.etcd.kill();
    let node = cluster.node().flag("--epoch-ms", "1600000000000").start();
    cluster.etcd.restart();
    node.wait_for_alarm("pairing");
    node.call("SNOWID").refused("TRYAGAIN", "epoch_ms=1288834974657");
}

#[test]
fn baidus_layout_works_and_a_request_past_the_borrowed_second_waits() {
    let (cluster, epoch) = (Cluster::start(), (unix_ms() / 1000 - 86_400) * 1000);
    let builder = with_layout(cluster.node(), epoch, "1s", [28, 22, 13]).flag("--worker-range", "4194302-4194303");
    let mut nodes = together::<2>(&builder);
    let mut ids = [Vec::new(), Vec::new()];
    for round in 0..5 {
        for (node, ids) in nodes.iter().zip(&mut ids) {
            ids.extend(retried(node, "MSNOWID 8000").ids());
            let last = *ids.last().unwrap();
            let (time, parts) = (epoch + (last >> 35) * 1000, node.call(&format!("SNOWINFO {last}")));
            assert!((unix_ms() - 30_000..=unix_ms() + 1000).contains(&time));
            let expected = [time, last >> 13 & 0x3f_ffff, last & 0x1fff];
            assert_eq!(["timestamp", "worker", "sequence"].map(|part| parts.field(part).id()), expected);
            assert!(expected[1] >= 4_194_302);
        }
        if round == 3 {
            nodes[0].restart();
        }
    }
    ids.iter().for_each(|ids| assert_rising(ids));
    assert_distinct(ids.concat());
}

#[test]
fn a_layout_that_has_no_id_to_give_is_not_recorded() {
    let cluster = Cluster::start();
    let spent = with_layout(cluster.node(), 1_288_834_974_657, "1ms", [28, 22, 13]);
    assert_names(&spent.start_fails(), &["ran out at 2010-11-07", "epoch_ms"]);
    let far_ahead = cluster.node().flag("--epoch-ms", (unix_ms() + YEAR_MS).to_string());
    assert_names(&far_ahead.start_fails(), &["begins only at", "epoch_ms"]);
    worker(&cluster.node().start());
}

#[test]
fn time_before_the_epoch_is_an_error() {
    let (cluster, clock) = (Cluster::start(), FakeClock::offset_ms(-600_000));
    let node = cluster.node().clock(&clock).flag("--epoch-ms", unix_ms().to_string()).start();
    retried(&node, "SNOWID").refused("CLOCK", "before the epoch");
    clock.set_offset_ms(0);
    eventually("an ID", || node.call("SNOWID").code().is_none());
}

#[test]
fn time_past_the_last_bit_is_an_error_and_never_a_wrapped_id() {
    let cluster = Cluster::start();
    let epoch = unix_ms() + 10_000 - (1 << 40);
    let node = with_layout(cluster.node(), epoch, "1ms", [40, 11, 12]).start();
    let mut ids = vec![1 << 62];
    let refusal = eventually_some("the time bits to run out", || match retried(&node, "MSNOWID 10") {
        refusal if refusal.code().is_some() => Some(refusal),
        served => {
            ids.extend(served.ids());
            None
        }
    });
    refusal.refused("EXHAUSTED", "time bits");
    assert!(ids.len() > 1);
    assert_rising(&ids);
}

#[test]
fn at_low_traffic_ids_spread_evenly_over_shards() {
    let cluster = Cluster::start();
    let node = cluster.node().start();
    worker(&node);
    let (mut client, mut shards) = (node.client(), [0; 16]);
    for _ in 0..1600 {
        // Each ID is the first of its tick.
        sleep(Duration::from_millis(2));
        shards[client.call("SNOWID").id() as usize % 16] += 1;
    }
    // Six standard deviations.
    assert!(shards.iter().all(|count| (42..=158).contains(count)), "{shards:?}");
    assert!((680..=920).contains(&shards.iter().step_by(2).sum::<i32>()), "{shards:?}");
}
