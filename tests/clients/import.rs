//! `leafd import`, from a real Redis.

use std::time::Duration;

use leafd_support::{Node, Port, Process, Proxy, Redis, leafd, within};

use crate::PASSWORD;

/// Imports into the node's embedded store, and returns whether that succeeded and what was printed.
fn try_import(node: &Node, source: &str, options: &str) -> (bool, String) {
    let mut command = leafd!().without("--listen").without("--http").command();
    command.args(["import", source, "--data-dir"]).arg(node.data_dir()).args(options.split_whitespace());
    let mut process = Process::spawn(command);
    (process.wait().success(), process.log())
}

#[track_caller]
fn import(node: &Node, source: &str, options: &str) -> String {
    let (succeeded, output) = try_import(node, source, options);
    assert!(succeeded, "{output}");
    output
}

fn redis_with(commands: &[impl AsRef<str>]) -> Redis {
    let redis = Redis::start();
    assert!(redis.client().pipeline(commands).iter().all(|reply| reply.code().is_none()));
    redis
}

#[test]
fn counters_go_on_from_where_redis_left_them() {
    let redis = redis_with(&["INCRBY order 41", "SET 订单 9007199254740993", "SET day 7 EX 1000", "SET zero 0"]);
    let mut node = leafd!().start();
    node.terminate();
    let output = import(&node, &redis.url(), "");
    assert!(output.contains("4 made"), "{output}");

    node.restart();
    for (tag, next) in [("order", 42), ("订单", 9_007_199_254_740_994), ("day", 8), ("zero", 1)] {
        assert_eq!(node.call(&format!("NEXTID {tag}")).id(), next);
    }
    assert_eq!(redis.client().call("GET order").id(), 41);
}

#[test]
fn match_picks_the_keys_and_margin_leaves_room() {
    let (redis, node) = (redis_with(&["SET id:a 10", "SET id:b 20", "SET hits 30"]), leafd!().start());
    import(&node, &redis.url(), "--match id:* --margin 1000");
    assert_eq!([node.call("INCR id:a").int(), node.call("INCR id:b").int()], [1011, 1021]);
    assert_eq!(node.call("EXISTS hits").int(), 0);
}

#[test]
fn a_dry_run_says_what_would_change_and_changes_nothing() {
    let (redis, mut node) = (redis_with(&["SET old 50000", "SET new 70000"]), leafd!().start());
    node.call("INCR old").int();
    let output = import(&node, &redis.url(), "--dry-run");
    assert!(["old", "new", "dry run"].iter().all(|word| output.to_lowercase().contains(word)), "{output}");
    assert!(!output.contains("WARN"), "{output}");
    node.restart();
    assert_eq!(node.call("EXISTS new").int(), 0);
    assert!(node.call("INCR old").int() < 50_000);
}

#[test]
fn running_it_again_only_raises() {
    let (redis, mut node) = (redis_with(&["SET same 10", "SET busy 10", "SET reset 5000"]), leafd!().start());
    import(&node, &redis.url(), "--margin 100");
    redis.client().pipeline(&["INCRBY busy 500", "SET reset 1"]);
    import(&node, &redis.url(), "--margin 100");
    let next = |node: &Node| ["same", "busy", "reset"].map(|tag| node.call(&format!("INCR {tag}")).int());
    assert_eq!(next(&node), [111, 611, 5101]);

    import(&node, &redis.url(), "");
    node.restart();
    assert!(next(&node).iter().zip([111, 611, 5101]).all(|(&next, issued)| next > issued));
}

#[test]
fn a_later_run_names_the_counters_that_both_servers_may_have_given_from() {
    let (redis, node) = (redis_with(&["SET tight 100", "SET roomy 100", "SET unused 100"]), leafd!().start());
    assert!(!import(&node, &redis.url(), "--margin 10").contains("overlap"));
    let given = ["tight", "roomy", "today"].map(|tag| node.call(&format!("INCR {tag}")).int());
    assert_eq!(given, [111, 111, 1]);
    redis.client().pipeline(&["INCRBY tight 11", "INCRBY roomy 10", "INCRBY unused 11", "INCR today"]);

    let output = import(&node, &redis.url().replace("redis", "VALKEY"), "--dry-run");
    let mut overlaps: Vec<_> = output.lines().filter_map(|line| line.strip_prefix("overlap ")).collect();
    overlaps.sort_unstable();
    let both = "Redis and leafd may both have given";
    assert_eq!(overlaps, [format!("\"tight\": {both} 111 to 111"), format!("\"today\": {both} 1 to 1")]);
    let output = import(&node, &redis.url(), "--margin 10");
    assert!(output.contains("watch \"roomy\": Redis must stay below 111"), "{output}");
}

#[test]
fn a_running_node_drops_its_buffer_for_an_imported_counter() {
    let (redis, node) = (redis_with(&["SET order 500000"]), leafd!().start());
    node.call("TAG CREATE order STEP 100000").ok();
    assert_eq!(node.call("INCR order").int(), 1);
    import(&node, &redis.url(), "");
    // The promise is 2 s. Polling can't use up the buffer.
    within(Duration::from_secs(8), "an ID above Redis's", || node.call("INCR order").int() > 500_000);
}

#[test]
fn keys_that_are_no_counters_are_listed_with_the_reason() {
    let too_long = format!("SET long{} 1", "x".repeat(200));
    let keys = ["SET good 5", "SET greeting hello", "SET debt -3", "LPUSH queue 1", &too_long];
    let (redis, node) = (redis_with(&keys), leafd!().start());
    redis.client().call_args(&[&b"SET"[..], b"\xAC\xED\x00\x05t\x00\x04java", b"1"]).ok();

    let output = import(&node, &redis.url(), "").to_lowercase();
    let reasons =
        [("greeting", "integer"), ("debt", "negative"), ("queue", "string"), ("longxx", "128"), ("java", "serializer")];
    for (key, reason) in reasons {
        assert!(output.lines().any(|line| line.contains(key) && line.contains(reason)), "{key}, {reason}: {output}");
    }
    assert_eq!(node.call("KEYS *").texts(), ["good"]);
}

#[test]
fn a_counter_at_the_end_of_its_range_gives_no_more() {
    let (redis, node) = (redis_with(&[format!("SET full {}", i64::MAX)]), leafd!().start());
    import(&node, &redis.url(), "");
    node.call("INCR full").refused("EXHAUSTED", "full");
}

#[test]
fn another_store_is_a_source_too() {
    let (old, new) = (leafd!().start(), leafd!().start());
    old.call("TAG CREATE order START 500 STEP 20").ok();
    let last = old.call("INCRBY order 100").int();
    import(&new, &format!("sqlite://{}", old.data_dir().join("leafd.db").display()), "");
    assert!(new.call("NEXTID order").id() > last);
    assert_eq!(new.call("TAG INFO order").field("step").id(), 20);
}

#[test]
fn more_keys_than_one_scan_returns_are_all_imported() {
    let keys: Vec<_> = (0..2500).map(|n| format!("SET key:{n} {n}")).collect();
    let (redis, node) = (redis_with(&keys), leafd!().start());
    import(&node, &redis.url(), "");
    assert_eq!(node.call("DBSIZE").int(), 2500);
    assert_eq!(node.call("INCR key:2499").int(), 2500);
}

#[test]
fn a_long_run_reports_its_progress() {
    let (redis, node) = (redis_with(&["SET slow 1"]), leafd!().start());
    let far_away = Proxy::to(redis.addr());
    far_away.delay(Duration::from_millis(700));
    let output = import(&node, &format!("redis://{}", far_away.addr()), "");
    assert!(output.contains("so far: 1 made"), "{output}");
}

#[test]
fn the_url_gives_the_password_and_database_and_is_not_echoed() {
    let (redis, node) = (Redis::start_with(&["--requirepass", PASSWORD]), leafd!().start());
    redis.client().pipeline(&[&format!("AUTH {PASSWORD}"), "SET first 1", "SELECT 3", "SET third 3"]);

    let (succeeded, refusal) = try_import(&node, &format!("redis://:wrong-{PASSWORD}@{}", redis.addr()), "");
    assert!(!succeeded && refusal.to_lowercase().contains("password"), "{refusal}");
    let output = import(&node, &format!("redis://:{PASSWORD}@{}/3", redis.addr()), "");
    assert_eq!(node.call("KEYS *").texts(), ["third"]);
    assert!(!(refusal + &output).contains(PASSWORD));
}

#[test]
fn a_redis_that_is_down_fails_the_import_with_the_cause() {
    let (nobody, node) = (Port::free(), leafd!().start());
    let (succeeded, output) = try_import(&node, &format!("redis://{}", nobody.addr()), "");
    assert!(!succeeded && output.contains("Connection refused"), "{output}");
}
