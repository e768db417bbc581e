//! Once a command of a pipeline has waited in vain, only those that wait for the same thing give up.

use std::time::Instant;

use leafd_support::{Database, Engine, Reply, leafd};

use crate::common::{TWO_SECONDS_OR_SO, assert_rising, worker};

#[test]
fn a_wait_for_a_worker_fails_only_the_snowflake_commands_of_a_pipeline() {
    let database = Database::start(Engine::Postgres);
    let builder = leafd!().store(&database).flag("--worker-range", "5-5");
    let holder = builder.start();
    assert_eq!(worker(&holder), 5);
    holder.call("TAG CREATE s STRICT").ok();
    holder.call("SET unloaded 70").ok();
    let node = builder.start();

    let commands = [&["SNOWID", "NEXTRANGE s 5", "GET s", "GET unloaded"][..], &["MSNOWID 2", "SNOWID"].repeat(3)];
    let began = Instant::now();
    let replies = node.client().pipeline(&commands.concat());
    let took = began.elapsed();
    let range = Reply::Array(vec![Reply::Int(1), Reply::Int(5)]);
    assert_eq!(replies[1..4], [range, Reply::Bulk("5".into()), Reply::Bulk("70".into())]);
    replies[..1].iter().chain(&replies[4..]).for_each(|reply| reply.refused("TRYAGAIN", "worker"));
    assert!(took < TWO_SECONDS_OR_SO, "the snowflake commands each waited again: {took:?}");
}

#[test]
fn a_wait_for_the_store_fails_only_the_store_commands_of_a_pipeline() {
    let mut database = Database::start(Engine::Postgres);
    // Four IDs a millisecond, so that the last of the requests below must wait for the clock.
    let node = leafd!().store(&database).flag("--sequence-bits", "2").flag("--worker-bits", "20").start();
    node.call("TAG CREATE s STRICT").ok();
    worker(&node);
    database.freeze();

    let for_the_store = ["NEXTRANGE s 5", "GET a", "NEXTID s", "EXISTS b", "INCR c"];
    let began = Instant::now();
    let replies = node.client().pipeline(&[&for_the_store[..1], &["MSNOWID 1000"; 6], &for_the_store[1..]].concat());
    let took = began.elapsed();
    assert_eq!(replies[1..7].iter().find(|reply| reply.code().is_some()), None);
    assert_rising(&replies[1..7].iter().flat_map(Reply::ids).collect::<Vec<_>>());
    replies[..1].iter().chain(&replies[7..]).for_each(|reply| reply.refused("TRYAGAIN", "store"));
    assert!(took < TWO_SECONDS_OR_SO, "the store commands each waited again: {took:?}");
}

#[test]
fn a_pipeline_that_has_given_up_on_the_store_is_still_served_from_the_buffer() {
    let mut database = Database::start(Engine::Postgres);
    let node = leafd!().store(&database).start();
    assert_eq!(node.call("INCR hot").int(), 1);
    database.freeze();
    let replies = node.client().pipeline(&["GET cold", "MULTI", "INCR hot", "GET hot", "EXEC"]);
    replies[0].refused("TRYAGAIN", "store");
    assert_eq!(replies[4], Reply::Array(vec![Reply::Int(2), Reply::Bulk("2".into())]));
}
