//! The docs' examples, run with the real libraries.

use std::process::Command;
use std::time::{Duration, Instant};

use leafd_support::{Node, Process, leafd};

use crate::PASSWORD;
use crate::example::Library;
use crate::peers::Peers;

/// From here up, IDs come as text.
const FIRST_ID_AS_TEXT: i64 = 9_000_000_000_000_000;
/// The promise is 3 s after a kill. The rest is slack for a busy machine; `--nocapture` shows the real times.
const AFTER_KILL: Duration = Duration::from_secs(9);
const AFTER_FREEZE: Duration = Duration::from_secs(20);

macro_rules! libraries {
    ($($name:ident: $library:ident,)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn gets_exact_ids_with_and_without_a_password() {
                gets_exact_ids(Library::$library);
            }

            #[test]
            fn is_served_again_after_the_master_is_killed() {
                fails_over(Library::$library, Some(PASSWORD), Node::kill, AFTER_KILL);
            }

            #[test]
            fn is_served_again_after_the_master_freezes() {
                fails_over(Library::$library, None, Node::freeze, AFTER_FREEZE);
            }
        }
    )*};
}

libraries! {
    redis_py: RedisPy,
    ioredis: Ioredis,
    node_redis: NodeRedis,
    go_redis: GoRedis,
    jedis: Jedis,
    lettuce: Lettuce,
    spring_data_redis: Spring,
    redis_rs: RedisRs,
}

fn gets_exact_ids(library: Library) {
    // With so short a sequence, the worker's bits are among those that rounding to a double would change.
    const WORKER: i64 = 0x2AAAB;
    let layout = leafd!().flag("--worker-bits", "18").flag("--sequence-bits", "4");
    let mut node = layout.flag("--worker-id", WORKER.to_string()).start();
    let check = |node: &Node, mut example: Command, first: i64| {
        let before = node.call("SNOWID").id();
        example.arg(node.addr().to_string());
        let mut process = Process::spawn(example);
        assert!(process.wait().success());
        let printed = |label| labelled(&process.log(), label);

        let snowflake = printed("snowflake ")[0];
        assert!(before < snowflake && snowflake < node.call("SNOWID").id());
        assert_eq!(node.call(&format!("SNOWINFO {snowflake}")).field("worker").id(), WORKER);
        let ids = [printed("incr "), printed("next "), printed("bulk ")].concat();
        assert!(ids.iter().copied().eq(first..first + 10_002), "{} IDs, from {:?}", ids.len(), ids.first());
    };

    check(&node, library.example("ids"), 1);

    // A second start of the application, on a counter that exists, whose bulk fetch crosses from integers to text.
    node.terminate();
    node.restart_with(|same| same.env("LEAFD_PASSWORD", PASSWORD));
    node.call(&format!("SET order {}", FIRST_ID_AS_TEXT - 5500)).ok();
    let mut with_password = library.example("ids");
    with_password.env("LEAFD_PASSWORD", PASSWORD);
    check(&node, with_password, FIRST_ID_AS_TEXT - 5499);
}

/// The numbers on the lines that start with `label`.
fn labelled(output: &str, label: &str) -> Vec<i64> {
    let words = output.lines().filter_map(|line| line.strip_prefix(label)).flat_map(str::split_whitespace);
    words.map(|word| word.parse().unwrap_or_else(|_| panic!("{label}{word} is no ID"))).collect()
}

fn fails_over(library: Library, password: Option<&str>, fault: fn(&mut Node), limit: Duration) {
    // The master's first range outlasts the test, so an ID above it comes from another node.
    const STEP: i64 = 1_000_000;
    let mut example = library.example("failover");
    let mut builder = leafd!();
    if let Some(password) = password {
        builder = builder.env("LEAFD_PASSWORD", password);
        example.env("LEAFD_PASSWORD", password);
    }
    let mut peers = Peers::start(builder);
    peers.nodes[0].call(&format!("TAG CREATE order STEP {STEP}")).ok();
    example.args(peers.nodes.iter().map(|node| node.addr().to_string()));

    let mut client = Process::spawn(example);
    let ids = |client: &Process| client.log().lines().filter_map(|line| line.parse().ok()).collect::<Vec<i64>>();
    let from_others = |client: &Process| ids(client).into_iter().filter(|&id| id > STEP).count();
    client.wait_until("IDs from the master", |client| (ids(client).len() >= 10).then_some(()));
    assert!(peers.nodes[0].call("GET order").id() >= 10);
    assert_eq!(from_others(&client), 0);

    let began = Instant::now();
    fault(&mut peers.nodes[0]);
    client.wait_until("an ID from another node", |client| (from_others(client) > 0).then_some(()));
    let outage = began.elapsed();
    println!("{}: {outage:.2?}", std::thread::current().name().unwrap_or_default());
    assert!(outage < limit, "served again after {outage:?}");

    client.wait_until("more IDs", |client| (from_others(client) >= 10).then_some(()));
    let mut ids = ids(&client);
    ids.sort_unstable();
    assert!(ids.is_sorted_by(|a, b| a < b), "an ID came twice: {ids:?}");
}
