//! Nodes on two members of a Galera cluster, where a row lock holds on one member only.

use std::thread::sleep;
use std::time::Duration;

use leafd_support::{Galera, Load, Node, eventually, leafd};

use crate::common::{assert_safe, retried};

/// Galera aborts the loser of a conflict. If that falls just as a statement has been prepared, MariaDB tells nobody,
/// and runs the statements that follow outside any transaction. This load brings that about roughly once a second.
#[test]
fn a_strict_tag_repeats_nothing_when_two_members_take_writes() {
    let galera = Galera::start();
    let nodes: Vec<_> = galera.members.iter().cycle().take(12).map(|member| leafd!().store(member).start()).collect();
    retried(&nodes[0], "TAG CREATE t STRICT").ok();
    eventually("the tag to reach the second member", || {
        galera.members[1].number("SELECT COUNT(*) FROM leafd_tags WHERE tag = 't'") == 1
    });

    let addresses: Vec<_> = nodes.iter().map(Node::addr).collect();
    // Without the pause, the nodes of one member would win every conflict and the others would seldom try.
    let load = Load::paced(&addresses, 1, &["NEXTID t"], Duration::from_millis(10));
    load.wait_for(100);
    sleep(Duration::from_secs(14));
    load.wait_for(10);
    let history = load.stop();
    assert_safe(&history);
    history.assert_ordered_across_nodes();
}
