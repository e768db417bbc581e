//! What a node says of its store.

use std::thread::sleep;
use std::time::{Duration, Instant};

use leafd_support::{Node, PATIENCE, Reply, eventually};

/// Longer than a roll call is given before etcd settles a store.
pub const A_WHILE: Duration = Duration::from_secs(2);

/// For what must not happen: runs `check` again and again for so long.
pub fn throughout(span: Duration, mut check: impl FnMut()) {
    let began = Instant::now();
    while began.elapsed() < span {
        check();
        sleep(Duration::from_millis(100));
    }
    check();
}

#[track_caller]
pub fn store_info(node: &Node, field: &str) -> Reply {
    node.call("STORE INFO").items()[0].field(field).clone()
}

/// The addresses in the `roll` or the `awaited` of `STORE INFO`, in order.
#[track_caller]
pub fn listed(node: &Node, list: &str) -> Vec<String> {
    let mut addresses = Vec::from_iter(store_info(node, list).items().iter().map(|it| it.field("address").text()));
    addresses.sort();
    addresses
}

/// The number of the last settling that the node knows of.
#[track_caller]
pub fn settling(node: &Node) -> i64 {
    store_info(node, "settling").int()
}

/// Waits until the node may reserve under a later settling than `before`, without asking it for an ID.
#[track_caller]
pub fn wait_for_settling(node: &Node, before: i64) {
    eventually("the store to be settled, with the node on its roll", || {
        let reply = node.call("STORE INFO");
        let info = &reply.items()[0];
        info.field("state").text() == "settled" && matches!(info.field("settling"), Reply::Int(now) if *now > before)
    });
}

/// Waits until `node` awaits `absent` and no other.
#[track_caller]
pub fn wait_until_awaited(node: &Node, absent: &Node) {
    eventually("STORE INFO to name the absent node", || listed(node, "awaited") == [absent.addr().to_string()]);
    assert_eq!(store_info(node, "settled").int(), 0);
}

pub fn says(reply: &Reply, words: &[&str]) -> bool {
    matches!(reply, Reply::Error(text) if text.starts_with("TRYAGAIN") && words.iter().all(|word| text.contains(word)))
}

/// Waits for a `TRYAGAIN` that holds all the words. Until then, too, the command may get no other kind of reply.
#[track_caller]
pub fn wait_for_refusal(node: &Node, command: &str, words: &[&str]) {
    let began = Instant::now();
    loop {
        let reply = node.call(command);
        assert_eq!(reply.code(), Some("TRYAGAIN"), "{command} got {reply:?}");
        if says(&reply, words) {
            return;
        }
        assert!(began.elapsed() < PATIENCE / 3, "{command} was never refused with {words:?}, but with {reply:?}");
        sleep(Duration::from_millis(50));
    }
}

/// As [`wait_for_refusal`], and then sees that the node does not give in by itself.
#[track_caller]
pub fn assert_keeps_refusing(node: &Node, command: &str, words: &[&str]) {
    wait_for_refusal(node, command, words);
    throughout(A_WHILE, || node.call(command).refused("TRYAGAIN", ""));
}

#[track_caller]
pub fn wait_for_calm(node: &Node, alarm: &str) {
    eventually(&format!("the {alarm} alarm to end"), || !node.alarms().iter().any(|raised| raised == alarm));
}
