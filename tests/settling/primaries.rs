//! Two servers take writes for one store.

use std::time::Duration;

use leafd_support::{Engine, Etcd, Galera, Load, Node, NodeBuilder, Proxy, eventually_some, leafd};

use crate::checks::{A_WHILE, says, throughout, wait_for_settling};
use crate::ledger::{Ledger, create_tags};
use crate::site::Site;

on_every_site!(of_two_primaries_one_serves_and_the_other_is_refused);

fn strict_load(nodes: &[Node; 2]) -> Load {
    Load::paced(&nodes.each_ref().map(Node::addr), 1, &["MNEXTID strict 10"], Duration::from_millis(10))
}

/// Waits until one node is told to use one primary, sees that they don't take turns, and returns the one that serves.
#[track_caller]
fn serving_side(nodes: &[Node; 2], ledger: &mut Ledger) -> usize {
    let refused = eventually_some("one side to be told to use one primary", || {
        nodes.iter().position(|node| {
            let reply = node.call("NEXTID strict");
            if reply.code().is_none() {
                ledger.record("strict", &reply.ids());
            }
            says(&reply, &["one primary"])
        })
    });
    throughout(A_WHILE, || {
        ledger.take(&nodes[1 - refused], "strict", 1);
        nodes[refused].call("NEXTID strict").refused("TRYAGAIN", "");
    });
    nodes[refused].wait_for_alarm("unsettled");
    ledger.take_tags(&nodes[1 - refused]);
    1 - refused
}

fn redirect(address: &Proxy, target: std::net::SocketAddr) {
    address.cut();
    address.point_to(target);
    address.heal();
}

fn of_two_primaries_one_serves_and_the_other_is_refused(mut site: Site) {
    let ([stays], mut ledger) = (site.nodes(), Ledger::default());
    let other_address = Proxy::to(site.database.addr());
    let strays = site.node().flag("--store", site.database.url_via(other_address.addr())).start();
    wait_for_settling(&strays, 0);
    let second = site.lagging_replica();
    ledger.take_all(&stays);
    if site.database.engine() == Engine::Postgres {
        second.database.promote();
    }
    ledger.assert_lost_by(&mut second.database.session());

    let nodes = [stays, strays];
    let load = strict_load(&nodes);
    load.wait_for(10);
    redirect(&other_address, second.database.addr());
    nodes[1].wait_for_alarm("unsettled");
    if site.etcd.is_some() {
        site.stall_etcd();
    }
    let serving = serving_side(&nodes, &mut ledger);

    let primary = [site.database.addr(), second.database.addr()][serving];
    redirect([&other_address, &site.address][serving], primary);
    nodes.iter().for_each(|node| ledger.take_all(node));
    ledger.record_load("strict", &load.stop());
}

fn of_two_galera_members_one_serves(etcd: Option<Etcd>) {
    let (galera, mut ledger) = (Galera::start(), Ledger::default());
    let addresses = galera.members.each_ref().map(|member| Proxy::to(member.addr()));
    let start = |address: &Proxy| {
        let node = leafd!().flag("--store", galera.members[0].url_via(address.addr()));
        etcd.iter().fold(node, NodeBuilder::etcd).start()
    };
    let first = start(&addresses[0]);
    create_tags(&first);
    ledger.take_all(&first);

    let nodes = [first, start(&addresses[1])];
    let load = strict_load(&nodes);
    let serving = serving_side(&nodes, &mut ledger);

    redirect(&addresses[1 - serving], galera.members[serving].addr());
    nodes.iter().for_each(|node| ledger.take_all(node));
    ledger.record_load("strict", &load.stop());
}

#[test]
fn of_two_galera_members_one_serves_without_etcd() {
    of_two_galera_members_one_serves(None);
}

#[test]
fn of_two_galera_members_one_serves_with_etcd() {
    of_two_galera_members_one_serves(Some(Etcd::builder().without_fsync().start()));
}
