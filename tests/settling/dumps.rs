//! A dump is loaded while the nodes run.

use std::time::Duration;

use leafd_support::{Dump, Load, Node};

use crate::checks::{throughout, wait_for_calm, wait_for_refusal};
use crate::ledger::{Ledger, TAGS, counter};
use crate::site::Site;

on_every_site!(nodes_wait_while_the_schema_is_dropped_and_go_on_once_it_is_loaded, a_dump_loads_over_tables_in_use);

/// Makes a dump, and then has the node give IDs that the dump knows nothing of.
fn outdated_dump(site: &Site, node: &Node, ledger: &mut Ledger) -> Dump {
    let dump = Dump::of(&site.database);
    let dumped = TAGS.map(|tag| (tag, counter(&mut site.database.session(), tag)));
    ledger.take_all(node);
    for (tag, counter) in dumped {
        assert!(counter <= ledger.highest(tag), "the dump has every reservation of {tag}");
    }
    dump
}

fn nodes_wait_while_the_schema_is_dropped_and_go_on_once_it_is_loaded(site: Site) {
    let ([giver, other], mut ledger) = (site.nodes(), Ledger::default());
    let dump = outdated_dump(&site, &giver, &mut ledger);

    site.database.drop_schema();
    let load = Load::paced(&[giver.addr(), other.addr()], 1, &["NEXTID strict"], Duration::from_millis(10));
    throughout(Duration::from_secs(3), || {
        other.call("INCR plain").refused("TRYAGAIN", "");
        assert_eq!(site.database.count_tables(), 0, "a node made tables");
    });
    wait_for_refusal(&giver, "INCR strict", &["tables are gone", "Restore"]);

    dump.load_into(&site.database);
    for node in [&other, &giver] {
        load.wait_for_node(node.addr(), 10);
        ledger.take_all(node);
        wait_for_calm(node, "unsettled");
    }
    ledger.record_load("strict", &load.stop());
}

fn a_dump_loads_over_tables_in_use(site: Site) {
    let ([giver, other], mut ledger) = (site.nodes(), Ledger::default());
    let dump = outdated_dump(&site, &giver, &mut ledger);
    let load = Load::paced(&[giver.addr(), other.addr()], 1, &["NEXTID strict"], Duration::from_millis(10));
    load.wait_for(10);

    dump.load_into(&site.database);
    for node in [&other, &giver] {
        load.wait_for_node(node.addr(), 10);
        ledger.take_all(node);
    }
    let history = load.stop();
    history.assert_ordered_across_nodes();
    ledger.record_load("strict", &history);
}
