//! Everyday work that loses nothing must need no operator, and leave no gap.

use leafd_support::{Engine, Node};

use crate::checks::{listed, settling, store_info, wait_for_calm, wait_for_settling};
use crate::embedded::change_owner;
use crate::ledger::Ledger;
use crate::site::Site;

on_every_site!(
    a_restart_of_the_database,
    replacing_every_node_in_turn_and_then_all_at_once,
    rewriting_the_tables,
    a_change_of_the_directories_owner,
);
with_etcd!(a_restart_of_the_database_while_etcd_is_down);

fn in_use(site: &Site) -> ([Node; 2], Ledger) {
    let (nodes, mut ledger) = (site.nodes(), Ledger::default());
    nodes.iter().for_each(|node| ledger.take_all(node));
    (nodes, ledger)
}

#[track_caller]
fn assert_goes_on(nodes: &[Node], ledger: &mut Ledger) {
    for node in nodes {
        ledger.take_all(node);
        wait_for_calm(node, "unsettled");
    }
    ledger.assert_no_gap("strict");
}

#[track_caller]
fn restart_database(site: &mut Site, nodes: &[Node]) {
    let before = settling(&nodes[0]);
    site.database.restart_cleanly();
    nodes.iter().for_each(|node| wait_for_settling(node, before));
}

fn a_restart_of_the_database(mut site: Site) {
    let (nodes, mut ledger) = in_use(&site);
    let buffered = nodes[0].call("INCR buffered").int();
    restart_database(&mut site, &nodes);
    assert_goes_on(&nodes, &mut ledger);
    assert_eq!(nodes[0].call("INCR buffered").int(), buffered + 1, "the node kept its range");
    assert!(nodes.iter().all(|node| !node.alarms().contains(&"rewind".into())), "nothing was rewound");
}

fn a_restart_of_the_database_while_etcd_is_down(mut site: Site) {
    let (nodes, mut ledger) = in_use(&site);
    site.etcd().kill();
    restart_database(&mut site, &nodes);
    for node in &nodes {
        ledger.take(node, "strict", 100);
    }
    site.etcd().restart();
    assert_goes_on(&nodes, &mut ledger);
}

fn replacing_every_node_in_turn_and_then_all_at_once(mut site: Site) {
    let (mut nodes, mut ledger) = in_use(&site);
    // They are kept, and with them their ports, so that no other test's node answers for them.
    let mut retired = Vec::new();
    for index in 0..nodes.len() {
        assert!(nodes[index].terminate().success());
        retired.push(std::mem::replace(&mut nodes[index], site.join()));
        assert_goes_on(&nodes, &mut ledger);
    }

    nodes.iter_mut().for_each(|node| node.signal(rustix::process::Signal::TERM));
    leafd_support::eventually("the nodes to stop", || nodes.iter_mut().all(|node| !node.is_running()));
    nodes.iter_mut().for_each(Node::kill);
    let mut fresh = [(); 2].map(|()| site.node().spawn());
    for node in &mut fresh {
        node.wait_ready();
        wait_for_settling(node, 0);
    }
    assert_goes_on(&fresh, &mut ledger);
    assert_eq!(listed(&fresh[1], "roll").len(), 2, "those who left were struck off");

    // None of them is awaited, either.
    restart_database(&mut site, &fresh);
    assert_goes_on(&fresh, &mut ledger);
}

fn rewriting_the_tables(site: Site) {
    let (nodes, mut ledger) = in_use(&site);
    site.database.sql(match site.database.engine() {
        Engine::Postgres => "VACUUM FULL leaf_alloc, leafd_tags, leafd_registry",
        _ => "OPTIMIZE TABLE leaf_alloc, leafd_tags, leafd_registry",
    });
    assert_goes_on(&nodes, &mut ledger);
}

fn a_change_of_the_directories_owner(mut site: Site) {
    let (mut nodes, mut ledger) = in_use(&site);
    let roll = store_info(&nodes[1], "roll");
    for node in &mut nodes {
        node.kill();
        change_owner(&node.data_dir());
        node.restart();
        wait_for_settling(node, 0);
    }
    // A node that took its directory for a copy could not answer for its old name.
    restart_database(&mut site, &nodes);
    assert_eq!(store_info(&nodes[1], "roll"), roll);
    assert_goes_on(&nodes, &mut ledger);
}
