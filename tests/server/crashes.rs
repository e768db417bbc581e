//! `kill -9`.

use leafd_support::{Engine, Load, Node, leafd};

use crate::common::{assert_safe, one_node, worker_of};

on_database_servers!(twenty_kills_under_mixed_load);

fn twenty_kills_under_mixed_load(engine: Engine) {
    let (_database, node) = one_node(engine);
    kill_twenty_times(node);
}

#[test]
fn twenty_kills_under_mixed_load_on_the_embedded_store() {
    kill_twenty_times(leafd!().start());
}

fn kill_twenty_times(mut node: Node) {
    node.call("TAG CREATE t STEP 10").ok();
    let at = [node.addr()];
    let segments = Load::start(&at, 4, &["NEXTID t", "MNEXTID t 20", "INCR t", "NEXTRANGE t 150", "INCRBY t 7"]);
    let snowflakes = Load::start(&at, 2, &["SNOWID", "MSNOWID 200"]);
    for round in 0..20 {
        segments.wait_for(1 + round * 7 % 40);
        // The other kills land while the node is still waiting out its used time.
        if round % 2 == 0 {
            snowflakes.wait_for(5);
        }
        node.restart();
    }
    segments.wait_for(20);
    snowflakes.wait_for(20);

    assert_safe(&segments.stop());
    let snowflakes = snowflakes.stop();
    assert_safe(&snowflakes);
    let ids = snowflakes.ids();
    assert!(ids.iter().all(|&id| worker_of(id) == worker_of(ids[0])), "the node kept its worker");
}

#[test]
fn counters_made_by_incr_never_start_again() {
    let mut node = leafd!().start();
    assert_eq!(node.client().pipeline(&["INCR messages"; 3]).last().unwrap().int(), 3);
    node.restart();
    let after_a_kill = node.call("INCR messages").int();
    assert!(after_a_kill > 3);
    assert!(node.terminate().success());
    node.restart();
    assert!(node.call("INCR messages").int() > after_a_kill);
}

#[test]
fn ids_from_borrowed_ticks_are_not_repeated_after_a_kill() {
    // Sixteen IDs a tick, so that one request runs well ahead of the clock.
    let mut node = leafd!().flag("--sequence-bits", "4").flag("--worker-bits", "18").start();
    let ahead = *node.call("MSNOWID 15000").ids().last().unwrap();
    node.restart();
    assert!(crate::common::retried(&node, "SNOWID").id() > ahead);
}
