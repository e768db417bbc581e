//! A wall clock that goes wrong on a lone node, which has no peer to ask.

use leafd::local::{Directory, Disk};
use leafd_core::Time;
use leafd_support::{Engine, FakeClock, Load, Node, eventually_some, leafd};

use crate::common::{assert_safe, nodes, retried, unix_ms, worker_of};

const HOUR_MS: i64 = 3_600_000;

#[test]
fn a_step_back_of_16_ms_is_no_error() {
    let clock = FakeClock::default();
    let node = leafd!().clock(&clock).start();
    let load = Load::start(&[node.addr()], 2, &["SNOWID", "MSNOWID 20"]);
    for steps in 1..=10 {
        load.wait_for(10);
        clock.set_offset_ms(-16 * steps);
    }
    node.wait_for_alarm("clock_behind");
    load.wait_for(10);
    let history = load.stop();
    assert_safe(&history);
    history.assert_no_errors();
}

#[test]
fn a_restart_with_the_clock_set_back_names_both_times_and_repeats_nothing() {
    let clock = FakeClock::default();
    let mut node = leafd!().clock(&clock).start();
    let last = node.call("SNOWID").id();
    node.kill();
    clock.set_offset_ms(-HOUR_MS);
    node.restart();

    let refusal = format!("{:?}", retried(&node, "SNOWID"));
    let times = refusal.split([' ', ',']).filter_map(|word| word.trim_end_matches(':').parse().ok());
    let times: Vec<_> = times.map(jiff::Timestamp::as_millisecond).collect();
    assert!(refusal.contains("CLOCK") && times.len() == 2, "{refusal}");
    assert!((times[1] - times[0] - HOUR_MS).abs() < 60_000, "{refusal}");
    assert_eq!(node.call("NEXTID").id(), 1, "segments need no clock");

    clock.set_offset_ms(0);
    assert!(next_snowflake(&node) > last);
}

#[test]
fn a_clock_that_was_years_ahead_is_got_over_on_an_admins_word() {
    let clock = FakeClock::offset_ms(3 * 365 * 24 * HOUR_MS);
    let mut node = leafd!().clock(&clock).start();
    let from_the_future = node.call("SNOWID").id();
    node.kill();
    clock.set_offset_ms(0);
    node.restart();
    retried(&node, "SNOWID").refused("CLOCK", "WORKER RENEW");

    node.call("WORKER RENEW").ok();
    let id = next_snowflake(&node);
    assert!(id < from_the_future && worker_of(id) != worker_of(from_the_future));
}

fn next_snowflake(node: &Node) -> i64 {
    eventually_some("a snowflake ID", || Some(node.call("SNOWID")).filter(|reply| reply.code().is_none())).id()
}

#[test]
fn a_grant_far_ahead_is_given_up_without_the_used_time_that_is_near() {
    let (_database, [peer, mut node]) = nodes(Engine::Sqlite);
    [&peer, &node].iter().for_each(|node| drop(retried(node, "SNOWID")));
    node.terminate();
    let used = unix_ms() + 18_000;
    {
        let (directory, mut saved) = Directory::open(&node.data_dir()).unwrap();
        let state = &mut saved.node.as_mut().unwrap().worker;
        let grant = state.grant.as_mut().unwrap();
        (state.used, grant.from, grant.until) = (Time(used), Time(used + 3_600_000), Time(used + 7_200_000));
        tokio::runtime::Runtime::new().unwrap().block_on(directory.write(saved)).unwrap();
    }
    node.restart();
    let served = || Some(node.call("SNOWID")).filter(|reply| reply.code().is_none());
    let id = eventually_some("the used time to be waited out", served).id();
    assert!(node.call(&format!("SNOWINFO {id}")).field("timestamp").id() >= used);
}
