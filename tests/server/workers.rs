//! Workers, with the SQL store as the registry.

use std::process::Command;

use leafd_support::{Database, Engine, History, Load, NodeBuilder, eventually, leafd, run};

use crate::common::{assert_distinct, assert_names, assert_safe, nodes, one_node, retried, unix_ms, worker};

on_every_database!(
    ten_nodes_started_at_once_get_ten_workers,
    info_and_list_show_the_workers_in_use,
    a_paused_node_whose_worker_was_taken_repeats_nothing,
    a_node_with_another_epoch_is_refused,
);

/// Grants and leases short enough to wait out.
fn short_lived(database: &Database) -> NodeBuilder {
    let timing = [("--min-grant", "3s"), ("--max-grant", "3s"), ("--lease", "2s"), ("--report-interval", "500ms")];
    timing.iter().fold(leafd!().store(database), |builder, (flag, value)| builder.flag(flag, value))
}

fn ten_nodes_started_at_once_get_ten_workers(engine: Engine) {
    let database = Database::start(engine);
    // As many workers as nodes, and one address for all, as containers have.
    let builder = leafd!().store(&database).flag("--worker-range", "20-29").flag("--advertise", "127.0.0.1:0");
    let mut nodes: Vec<_> = (0..10).map(|_| builder.spawn()).collect();
    nodes.iter_mut().for_each(|node| node.wait_ready());
    let mut workers: Vec<_> = nodes.iter().map(worker).collect();
    workers.sort_unstable();
    assert_eq!(workers, Vec::from_iter(20..30));
}

fn info_and_list_show_the_workers_in_use(engine: Engine) {
    let (_database, nodes) = nodes::<2>(engine);
    let mut expected = nodes.each_ref().map(|node| (worker(node), node.addr().to_string()));
    let info = nodes[0].call("WORKER INFO");
    assert_eq!(info.field("worker").id(), expected[0].0);
    assert!(info.field("until").id() > unix_ms() + 10 * 60_000);

    expected.sort();
    eventually("both workers in the list", || {
        let list = nodes[0].call("WORKER LIST");
        let mut listed: Vec<_> =
            list.items().iter().map(|w| (w.field("worker").id(), w.field("address").text())).collect();
        listed.sort();
        listed == expected
    });
}

fn a_paused_node_whose_worker_was_taken_repeats_nothing(engine: Engine) {
    let database = Database::start(engine);
    let builder = short_lived(&database).flag("--worker-range", "5-5");
    let mut paused = builder.start();
    let old = Load::start(&[paused.addr()], 1, &["MSNOWID 50"]);
    old.wait_for(5);
    // Caught inside a report, it would hold a lock that SQLite never breaks.
    eventually("a pause between two reports", || {
        paused.thaw();
        paused.freeze();
        engine != Engine::Sqlite || database.session().try_sql("BEGIN IMMEDIATE; ROLLBACK").is_ok()
    });

    let heir = builder.start();
    assert_eq!(worker(&heir), 5);
    let first_of_heir = retried(&heir, "SNOWID").id();
    paused.thaw();
    old.wait_for_error("TRYAGAIN");
    let history = old.stop();
    assert_safe(&history);
    assert!(history.ids().iter().all(|&id| id < first_of_heir), "the old owner stayed inside its grant");
}

fn a_node_with_another_epoch_is_refused(engine: Engine) {
    let (database, first) = one_node(engine);
    worker(&first);
    let refusal = leafd!().store(&database).flag("--epoch-ms", "1600000000000").start_fails();
    assert_names(&refusal, &["epoch", "1288834974657", "1600000000000"]);
}

#[test]
fn more_nodes_than_workers_come_and_go_with_no_duplicate() {
    let database = Database::start(Engine::Postgres);
    let builder = short_lived(&database).flag("--worker-range", "0-2");
    let mut history = History::default();
    for _ in 0..9 {
        let node = builder.start();
        let load = Load::start(&[node.addr()], 1, &["MSNOWID 100"]);
        load.wait_for(10);
        history.merge(load.stop());
    }
    assert_safe(&history);
    assert!(history.ids().iter().all(|&id| crate::common::worker_of(id) <= 2));
}

#[test]
fn with_no_worker_free_the_error_says_so_and_segments_are_served() {
    let database = Database::start(Engine::Sqlite);
    let builder = leafd!().store(&database).flag("--worker-range", "5-5");
    let holder = builder.start();
    assert_eq!(worker(&holder), 5);
    let late = builder.start();
    late.call("SNOWID").refused("TRYAGAIN", "free");
    assert_eq!(late.call("NEXTID").id(), 1);
}

#[test]
fn a_pinned_worker_waits_while_another_node_has_it() {
    let database = Database::start(Engine::Sqlite);
    let builder = leafd!().store(&database).flag("--worker-id", "77");
    let holder = builder.start();
    assert_eq!(worker(&holder), 77);
    builder.start().call("SNOWID").refused("TRYAGAIN", "77");
}

#[test]
fn data_centres_with_a_registry_each_keep_to_their_own_ranges() {
    for (range, workers) in [("0-3", 0..=3), ("1020-1023", 1020..=1023)] {
        let node = leafd!().flag("--worker-range", range).start();
        assert!(workers.contains(&worker(&node)));
    }
}

#[test]
fn a_copied_data_directory_is_a_new_node() {
    let (database, mut original) = one_node(Engine::Postgres);
    let first = worker(&original);
    original.terminate();
    let copy = tempfile::tempdir().unwrap();
    run(Command::new("cp").arg("-a").arg(original.data_dir().join(".")).arg(copy.path()));

    let twin = leafd!().store(&database).data_dir(&copy).start();
    original.restart();
    assert_eq!(worker(&original), first);
    assert_distinct(vec![first, worker(&twin)]);
}

#[test]
fn a_data_directory_refuses_another_layout() {
    let mut node = leafd!().start();
    worker(&node);
    assert_names(&node.restart_fails(|builder| builder.flag("--tick", "10ms")), &["tick"]);
}

#[test]
fn renew_is_refused_while_the_clock_is_trusted() {
    let node = leafd!().start();
    let before = worker(&node);
    node.call("WORKER RENEW").refused("INVALID", "clock");
    assert_eq!(worker(&node), before);
}
