//! The double buffer and the adaptive step, as callers and the table see them.

use std::sync::Barrier;
use std::time::Duration;

use leafd_support::{Database, Engine, Load, Proxy, Reply, eventually, leafd};

use crate::common::{assert_distinct, assert_rising, at_once, buffered, max_id, one_node};

on_every_database!(
    the_next_range_is_fetched_once_a_tenth_is_used,
    two_hundred_clients_burst_on_a_step_of_ten,
    racing_first_uses_make_one_tag,
    twenty_restarts_burn_at_most_two_steps_each,
    consecutive_ids_never_span_another_writers_range,
);
on_database_servers!(ids_never_fall_when_refills_take_uneven_times);

fn the_next_range_is_fetched_once_a_tenth_is_used(engine: Engine) {
    let (database, node) = one_node(engine);
    node.call("TAG CREATE t STEP 1000").ok();
    assert_eq!(node.call("NEXTID t").id(), 1);
    node.call("MNEXTID t 89").ids();
    assert_eq!((max_id(&database, "t"), buffered(&node, "t")), (1001, 910));

    node.call("MNEXTID t 20").ids();
    eventually("the next range", || buffered(&node, "t") >= 1890);
    assert_eq!(max_id(&database, "t"), 111 + buffered(&node, "t"));
    assert_eq!(node.call("NEXTRANGE t 1500").ids(), [111, 1610], "adjacent ranges merge");
}

fn two_hundred_clients_burst_on_a_step_of_ten(engine: Engine) {
    let (database, node) = one_node(engine);
    node.call("TAG CREATE burst STEP 10").ok();
    let connected = Barrier::new(200);
    let ids = at_once(200, || {
        let mut client = node.client();
        connected.wait();
        let ids: Vec<_> = (0..25).map(|_| client.call("NEXTID burst").id()).collect();
        assert_rising(&ids);
        ids
    });
    assert_distinct(ids.concat());
    eventually("the step to have grown", || max_id(&database, "burst") > 5000 + 100);
}

fn racing_first_uses_make_one_tag(engine: Engine) {
    let (_database, nodes) = crate::common::nodes::<2>(engine);
    let ids = at_once(10, || {
        let mut clients = nodes.each_ref().map(|node| node.client());
        clients.iter_mut().for_each(|client| client.send("INCR fresh"));
        clients.map(|mut client| client.read().id())
    });
    assert_distinct(ids.concat());
}

fn twenty_restarts_burn_at_most_two_steps_each(engine: Engine) {
    let (_database, mut node) = one_node(engine);
    node.call("TAG CREATE t STEP 1000").ok();
    let take_one = |_| {
        node.restart();
        node.call("NEXTID t").id()
    };
    let ids: Vec<_> = (0..20).map(take_one).collect();
    assert_rising(&ids);
    assert!(ids[19] <= 20 * 2 * 1000, "{ids:?}");
}

fn consecutive_ids_never_span_another_writers_range(engine: Engine) {
    let (database, node) = one_node(engine);
    node.call("TAG CREATE t STEP 100").ok();
    assert_eq!(node.call("NEXTID t").id(), 1);
    database.sql("UPDATE leaf_alloc SET max_id = max_id + 400");

    assert_eq!(node.call("NEXTRANGE t 150").ids(), [501, 650]);
    assert_eq!(node.call("NEXTID t").id(), 651, "what lay below the range is dropped");
}

fn ids_never_fall_when_refills_take_uneven_times(engine: Engine) {
    let database = Database::start(engine);
    let network = Proxy::to(database.addr());
    let node = leafd!().flag("--store", database.url_via(network.addr())).start();
    for round in 0..5 {
        node.call(&format!("TAG CREATE t{round} STEP 1")).ok();
        let commands = [format!("NEXTID t{round}"), format!("MNEXTID t{round} 40"), format!("NEXTRANGE t{round} 900")];
        let load = Load::start(&[node.addr()], 8, &commands.each_ref().map(String::as_str));
        for delay in [10, 0, 5, 0] {
            network.delay(Duration::from_millis(delay));
            load.wait_for(10);
        }
        crate::common::assert_safe(&load.stop());
    }
}

#[test]
fn a_refill_takes_no_more_than_a_hundredth_of_what_is_left() {
    let (database, node) = one_node(Engine::Sqlite);
    let start = i64::MAX - 100_000;
    node.call(&format!("TAG CREATE t START {start} STEP 50000")).ok();
    assert_eq!(node.call("NEXTID t").id(), start);
    assert!(max_id(&database, "t") - start <= 1 + 1000);
}

#[test]
fn a_short_burst_reserves_in_proportion_to_what_it_used() {
    let (database, node) = one_node(Engine::Sqlite);
    node.call("TAG CREATE t STEP 10").ok();
    let used = node.client().pipeline(&["NEXTID t"; 2000]).last().unwrap().id();
    assert_eq!(used, 2000);
    assert!(max_id(&database, "t") <= used + 2 * 16 * used, "two ranges, each of at most 16 times what was served");
}

#[test]
fn evicted_tags_come_back_above_their_last_id() {
    let node = leafd!().flag("--max-loaded-tags", "4").start();
    let commands: Vec<_> = (0..20).map(|tag| format!("INCR t{tag}")).collect();
    let mut client = node.client();
    let mut last = vec![0; commands.len()];
    eventually("a tag to leave memory, which leaves a gap", || {
        let ids: Vec<_> = commands.iter().map(|command| client.call(command).id()).collect();
        let steps: Vec<_> = ids.iter().zip(&last).map(|(id, last)| id - last).collect();
        assert!(steps.iter().all(|&step| step > 0), "{last:?} then {ids:?}");
        last = ids;
        steps.iter().any(|&step| step > 1)
    });
}

#[test]
fn threads_that_pipeline_many_tags_repeat_nothing_while_the_tags_come_and_go() {
    const TAGS: usize = 40;
    let node = leafd!().flag("--threads", "4").flag("--max-loaded-tags", "8").start();
    let commands: Vec<_> = (0..TAGS).map(|tag| format!("INCR t{tag}")).collect();
    node.client().pipeline(&commands);
    let given = at_once(4, || {
        let (mut client, mut given) = (node.client(), vec![Vec::new(); TAGS]);
        for round in 0..200 {
            let switch = |how| format!("TAG {how} t{}", round % TAGS);
            client.pipeline(&[switch("DISABLE"), switch("ENABLE")]).iter().for_each(Reply::ok);
            for (reply, ids) in client.pipeline(&commands).iter().zip(&mut given) {
                ids.extend((reply.code() != Some("DISABLED")).then(|| reply.id()));
            }
        }
        given
    });
    for tag in 0..TAGS {
        given.iter().for_each(|of_client| assert_rising(&of_client[tag]));
        assert_distinct(given.iter().flat_map(|of_client| &of_client[tag]).collect());
    }
}
