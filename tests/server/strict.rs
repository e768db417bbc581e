//! Strict tags: increasing across the cluster, in real-time order.

use leafd_support::{Engine, History, Load, Reply};

use crate::common::{assert_rising, assert_safe, nodes, one_node, retried};

on_every_database!(
    order_holds_across_nodes_through_kills_and_a_database_restart,
    every_command_follows_the_one_before_on_another_node,
    nothing_is_served_without_the_store,
);

fn three_nodes_through_faults(engine: Engine, options: &str) -> History {
    let (mut database, mut nodes) = nodes::<3>(engine);
    nodes[0].call(&format!("TAG CREATE t {options}")).ok();
    let addresses = nodes.each_ref().map(|node| node.addr());
    let load = Load::start(&addresses, 5, &["NEXTID t", "INCR t", "MNEXTID t 5", "NEXTRANGE t 20", "INCRBY t 3"]);
    let all_serve = || addresses.iter().for_each(|&node| load.wait_for_node(node, 30));
    for round in 0..6 {
        all_serve();
        nodes[round % 3].restart();
        if round == 2 {
            database.restart();
        }
    }
    all_serve();
    let history = load.stop();
    assert_safe(&history);
    history
}

fn order_holds_across_nodes_through_kills_and_a_database_restart(engine: Engine) {
    let history = three_nodes_through_faults(engine, "STRICT");
    history.assert_ordered_across_nodes();
}

#[test]
fn the_same_checker_finds_violations_on_a_plain_tag() {
    assert!(!three_nodes_through_faults(Engine::Postgres, "").order_violations().is_empty());
}

fn every_command_follows_the_one_before_on_another_node(engine: Engine) {
    let (_database, nodes) = nodes::<2>(engine);
    nodes[0].call("TAG CREATE t STRICT START 100").ok();
    let commands = ["NEXTID t", "MNEXTID t 3", "NEXTRANGE t 10", "INCR t", "INCRBY t 5", "NEXTID t"];
    let ids: Vec<_> =
        commands.iter().zip(nodes.iter().cycle()).flat_map(|(line, node)| node.call(line).ids()).collect();
    assert_eq!(ids, [100, 101, 102, 103, 104, 113, 114, 119, 120]);

    nodes[0].call("TAG RAISE t 9000").ok();
    assert_eq!(nodes[1].call("NEXTID t").id(), 9001);
    nodes[0].call("TAG DISABLE t").ok();
    nodes[1].call("NEXTID t").refused("DISABLED", "TAG ENABLE");
}

fn nothing_is_served_without_the_store(engine: Engine) {
    let (mut database, node) = one_node(engine);
    node.call("TAG CREATE t STRICT").ok();
    let before = node.call("NEXTID t").id();
    database.freeze();
    node.call("NEXTID t").refused("TRYAGAIN", "store");
    database.thaw();
    assert!(retried(&node, "NEXTID t").id() > before);
}

#[test]
fn waiting_requests_and_pipelines_share_reservations() {
    let (database, node) = one_node(Engine::Postgres);
    node.call("TAG CREATE t STRICT").ok();
    database.sql(
        "CREATE SEQUENCE writes;
         CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN PERFORM nextval('writes'); RETURN NEW; END$$;
         CREATE TRIGGER tally AFTER UPDATE ON leafd_tags FOR EACH ROW EXECUTE FUNCTION tally()",
    );
    let writes = || database.number("SELECT last_value FROM writes");
    assert_rising(&node.client().pipeline(&["NEXTID t"; 500]).iter().map(Reply::id).collect::<Vec<_>>());
    let for_the_pipeline = writes();
    assert!(for_the_pipeline <= 20, "{for_the_pipeline} writes for a pipeline of 500");

    let mut clients: Vec<_> = (0..100).map(|_| node.client()).collect();
    let mut blocker = database.session();
    blocker.sql("BEGIN; SELECT 1 FROM leafd_tags FOR UPDATE");
    clients.iter_mut().for_each(|client| client.send("NEXTID t"));
    blocker.sql("ROLLBACK");
    crate::common::assert_distinct(clients.iter_mut().map(|client| client.read().id()).collect());
    let for_the_crowd = writes() - for_the_pipeline;
    assert!(for_the_crowd <= 20, "{for_the_crowd} writes for 100 clients");
}

#[test]
fn set_below_what_another_node_has_given_is_an_error() {
    let (_database, [first, second]) = nodes(Engine::Sqlite);
    first.call("TAG CREATE v STRICT").ok();
    assert_eq!([first.call("INCR v").int(), second.call("INCRBY v 100").int()], [1, 101]);
    first.call("SET v 6").refused("INVALID", "already at 101");
    first.call("SET v 101").ok();
    assert_eq!(first.call("INCR v").int(), 102);
}
