//! Work that queues for the store: it is bounded, callers go first, and one locked row holds up no other.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use leafd_support::{Database, Engine, Load, Node, Proxy, Reply, eventually, leafd, within};

use crate::common::{TWO_SECONDS_OR_SO, assert_safe, one_node, retried};

on_database_servers!(a_locked_row_holds_up_no_other_tag_of_a_pipeline);

fn peak_mib(node: &Node) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    kib.trim().parse::<usize>().unwrap() / 1024
}

#[test]
fn reads_of_one_name_from_a_locked_store_take_bounded_memory() {
    reads_from_a_locked_store(|_| "GET x".into());
}

#[test]
fn reads_of_many_names_from_a_locked_store_take_bounded_memory() {
    reads_from_a_locked_store(|number| format!("GET x{number}"));
}

fn reads_from_a_locked_store(read: fn(usize) -> String) {
    const READS: usize = 500_000;
    const AT_ONCE: usize = 5000;
    let (database, node) = one_node(Engine::Postgres);
    let mut client = node.client();
    client.call("MULTI").ok();
    for first in (0..READS).step_by(AT_ONCE) {
        let replies = client.pipeline(&Vec::from_iter((first..first + AT_ONCE).map(read)));
        assert!(replies.iter().all(|reply| reply.text() == "QUEUED"));
    }
    let mut blocker = database.session();
    blocker.sql("BEGIN; LOCK TABLE leaf_alloc, leafd_tags");

    let before = peak_mib(&node);
    match client.call("EXEC") {
        Reply::Array(replies) => {
            assert_eq!(replies.len(), READS);
            assert_eq!(replies.iter().find(|reply| reply.code() != Some("TRYAGAIN")), None);
        }
        whole => assert!(matches!(whole.code(), Some("TRYAGAIN" | "EXECABORT")), "{whole:?}"),
    }
    let after = peak_mib(&node);
    assert!(after < before + 32, "memory went from {before} to {after} MiB");
    blocker.sql("ROLLBACK");
    assert_eq!(retried(&node, "GET x"), Reply::Nil);
}

/// Makes the tags `t0`, `t1` and so on, each with a step of 1000, and returns their names.
fn insert_tags(database: &Database, count: usize) -> Vec<String> {
    let names: Vec<_> = (0..count).map(|number| format!("t{number}")).collect();
    let rows: Vec<_> = names.iter().map(|name| format!("('{name}', 1, 1000)")).collect();
    database.sql(&format!("INSERT INTO leaf_alloc (biz_tag, max_id, step) VALUES {}", rows.join(", ")));
    names
}

fn next_of_each(names: &[String]) -> Vec<String> {
    names.iter().map(|name| format!("NEXTID {name}")).collect()
}

fn all_are_served(node: &Node, commands: &[String]) -> bool {
    node.client().pipeline(commands).iter().all(|reply| reply.code().is_none())
}

#[test]
fn callers_go_before_the_prefetches_that_fell_due_in_an_outage() {
    const TAGS: usize = 5000;
    let database = Database::start(Engine::Postgres);
    let network = Proxy::to(database.addr());
    let node = leafd!().flag("--store", database.url_via(network.addr())).start();
    node.call("TAG CREATE strict STRICT").ok();
    let names = insert_tags(&database, TAGS);
    for some in names.chunks(500) {
        eventually("the tags to load", || all_are_served(&node, &next_of_each(some)));
    }

    network.cut();
    node.wait_for_alarm("store");
    for some in names.chunks(500) {
        let takes: Vec<_> = some.iter().map(|name| format!("MNEXTID {name} 120")).collect();
        assert!(all_are_served(&node, &takes), "the buffers outlast the outage");
    }
    // A distant database makes these few tags take as long as many would.
    network.heal();
    network.delay(Duration::from_millis(1));
    let returned = Instant::now();
    let load = Load::start(&[node.addr()], 1, &["NEXTID strict"]);
    let mut watcher = database.session();
    let mut prefetched = || watcher.sql("SELECT COUNT(*) FROM leaf_alloc WHERE max_id > 1001")[0][0].parse().unwrap();
    let mut wait_for_prefetches = |count: usize| eventually("the prefetches", || count <= prefetched());
    wait_for_prefetches(TAGS / 2);
    network.heal();
    wait_for_prefetches(TAGS);
    load.wait_for(1);

    let history = load.stop();
    assert_safe(&history);
    // The node needs a moment to find that the store is back.
    let noticed = returned + Duration::from_secs(3);
    let refused: Vec<_> = history.calls.iter().filter(|call| call.error.is_some() && call.ended > noticed).collect();
    let last = refused.last().map(|call| call.ended - returned);
    assert!(refused.is_empty(), "{} refusals, the last {last:?} after the store returned", refused.len());
}

fn a_locked_row_holds_up_no_other_tag_of_a_pipeline(engine: Engine) {
    let (database, node) = one_node(engine);
    let mut commands = next_of_each(&insert_tags(&database, 300));
    let mut blocker = database.session();
    blocker.sql("BEGIN; SELECT max_id FROM leaf_alloc WHERE biz_tag = 't150' FOR UPDATE");

    node.client().pipeline(&commands)[150].refused("TRYAGAIN", "store");
    let locked = commands.remove(150);
    // Its callers keep the locked tag in the queue.
    let load = Load::start(&[node.addr()], 1, &[&locked]);
    within(TWO_SECONDS_OR_SO, "every other tag to be served", || all_are_served(&node, &commands));

    blocker.sql("ROLLBACK");
    load.wait_for(1);
    assert_safe(&load.stop());
}

#[test]
fn a_stream_of_changes_to_a_tag_holds_up_none_of_its_refills() {
    let (_database, node) = one_node(Engine::Sqlite);
    node.call("TAG CREATE s STRICT").ok();
    let done = AtomicBool::new(false);
    let replies = thread::scope(|scope| {
        for mut client in (0..30).map(|_| node.client()) {
            client.call("TAG RAISE s 5").ok();
            let done = &done;
            scope.spawn(move || {
                while !done.load(Relaxed) {
                    client.call("TAG RAISE s 5");
                }
            });
        }
        let replies = [(); 5].map(|()| node.call("NEXTID s"));
        done.store(true, Relaxed);
        replies
    });
    assert_eq!(replies, [6, 7, 8, 9, 10].map(Reply::Int));
}
