//! Steps and checks that are run both without etcd and with it.

use std::fs;
use std::thread;
use std::time::{Duration, Instant};

use leafd_support::{Client, Node, NodeBuilder, PATIENCE, Port, Reply};

use crate::common::{assert_names, retried};

#[derive(Clone, Copy)]
pub enum Stop {
    Clean,
    Kill,
}

/// Uses the node and stops it. A start with `change` must then be refused in these `words`, and write nothing.
#[track_caller]
pub fn assert_refusal_changes_nothing(
    mut node: Node,
    stop: Stop,
    change: impl FnOnce(NodeBuilder) -> NodeBuilder,
    words: &[&str],
) {
    let commands = ["NEXTID", "SNOWID"];
    let last = commands.map(|command| retried(&node, command).id());
    match stop {
        Stop::Clean => assert!(node.terminate().success()),
        Stop::Kill => node.kill(),
    }
    let state = node.data_dir().join("node.state");
    let before = fs::read(&state).unwrap();

    assert_names(&node.restart_fails(change), words);
    let after = fs::read(&state).unwrap();
    let changed = before.iter().zip(&after).filter(|(old, new)| old != new).count();
    assert!(before == after, "the refused start changed {changed} bytes of node.state");

    node.restart();
    for (command, last) in commands.into_iter().zip(last) {
        assert!(retried(&node, command).id() > last, "{command} fell");
    }
}

/// Sends commands that need the store the moment a new node's port accepts, and then calls `sent`. Each must be
/// answered as usual, unless the machine is so busy that it has waited its two seconds.
pub fn assert_first_commands_wait(builder: NodeBuilder, sent: impl FnOnce()) {
    let ok = Reply::Simple("OK".into());
    let expected = [
        ("TAG CREATE created", ok.clone()),
        ("SET set 5", ok),
        ("GET missing", Reply::Nil),
        ("EXISTS missing", Reply::Int(0)),
        ("TAG LIST missing*", Reply::Array(Vec::new())),
        ("NEXTID", Reply::Int(1)),
    ];
    let port = Port::free();
    let _node = builder.flag("--listen", port.addr().to_string()).spawn();
    let began = Instant::now();
    // With no pause to speak of: an embedded store opens within milliseconds.
    while Client::try_connect(port.addr()).is_err() {
        assert!(began.elapsed() < PATIENCE, "the port never accepted");
        thread::sleep(Duration::from_micros(100));
    }

    let wrong: Vec<_> = thread::scope(|scope| {
        let ask = |(command, right): (&'static str, Reply)| {
            let (mut client, asked) = (Client::connect(port.addr()), Instant::now());
            client.send(command);
            scope.spawn(move || {
                let (reply, took) = (client.read(), asked.elapsed());
                let waited = reply.code() == Some("TRYAGAIN") && took > Duration::from_millis(1500);
                (reply != right && !waited).then(|| format!("{command}: {reply:?} after {took:?}"))
            })
        };
        let asking = expected.map(ask);
        sent();
        asking.into_iter().filter_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(wrong.is_empty(), "{wrong:#?}");
}

/// Leaves a node time to answer what it has been sent, if it means to do so without waiting.
pub fn a_moment() {
    thread::sleep(Duration::from_millis(200));
}

#[derive(Clone, Copy)]
pub enum Tag {
    Loaded,
    NotLoaded,
}

/// What became of a tag's IDs around a fault.
pub struct Gap {
    /// The lowest ID that was not reserved before the fault.
    pub from: i64,
    /// The first ID that was given after it.
    pub to: i64,
}

/// Makes the tag `t`, and has its refill fail and be retried for four seconds, under `fault`. That must cost at most
/// one range, in the IDs that follow and in each of the named `counters`.
#[track_caller]
pub fn assert_retries_cost_one_range(
    node: &Node,
    tag: Tag,
    fault: impl Fn(bool),
    counters: &[(&str, &dyn Fn() -> i64)],
) -> Gap {
    const STEP: i64 = 100;
    retried(node, &format!("TAG CREATE t STEP {STEP}")).ok();
    let (from, range) = match tag {
        Tag::Loaded => {
            assert_eq!(retried(node, "NEXTID t").id(), 1);
            fault(true);
            assert_eq!(node.call(&format!("MNEXTID t {}", STEP - 1)).ids(), Vec::from_iter(2..=STEP));
            // A range is at most 16 times what the node has served.
            (1 + STEP, 16 * STEP)
        }
        Tag::NotLoaded => {
            fault(true);
            (1, STEP)
        }
    };
    let began = Instant::now();
    while began.elapsed() < Duration::from_millis(3500) {
        node.call("NEXTID t").refused("TRYAGAIN", "");
        thread::sleep(Duration::from_millis(10));
    }
    let mut advances: Vec<_> = counters.iter().map(|(name, read)| (*name, read() - from)).collect();

    fault(false);
    let to = retried(node, "NEXTID t").id();
    assert!(to >= from, "{to} was given before");
    advances.push(("the next ID", to - from));
    assert!(advances.iter().all(|(_, by)| *by <= range), "a range is {range}, but these advanced by: {advances:?}");
    Gap { from, to }
}
