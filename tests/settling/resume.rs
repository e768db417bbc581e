//! What `STORE RESUME n` does, and who may run it.

use leafd_support::{Client, Node, NodeBuilder, Session, eventually_some, leafd};
use tempfile::TempDir;

use crate::checks::{wait_for_calm, wait_for_refusal};
use crate::common::retried;
use crate::embedded::{copy_into, store_in};
use crate::ledger::{Ledger, counter, create_tags};
use crate::site::Site;

const SKIP: i64 = 1_000_000;
const STRIDE: i64 = 10;
const OFFSET: i64 = 3;

without_etcd!(every_counter_of_a_restored_database_skips);

/// Makes a tag of each kind and uses it, so that the backup's counters are past their starts.
fn prepare(node: &Node, ledger: &mut Ledger) {
    create_tags(node);
    retried(node, &format!("TAG CREATE lane STRIDE {STRIDE} OFFSET {OFFSET}")).ok();
    for tag in ["plain", "strict", "lane"] {
        ledger.take(node, tag, 10);
    }
}

/// Gives IDs of the tags that the backup has, and of four that it lacks.
fn go_on(node: &Node, ledger: &mut Ledger) {
    for tag in ["by_incr", "by_create", "by_set", "by_sql"] {
        retried(node, &format!("TAG CREATE {tag}")).ok();
    }
    for tag in ["plain", "strict", "lane", "by_incr", "by_create", "by_set", "by_sql"] {
        ledger.take(node, tag, 5000);
    }
}

fn assert_resume_skips(node: &mut Node, store: &mut Session, ledger: &mut Ledger) {
    wait_for_refusal(node, "NEXTID strict", &["STORE RESUME"]);
    let [plain, strict, lane] = ["plain", "strict", "lane"].map(|tag| counter(store, tag));
    node.call(&format!("STORE RESUME {SKIP}")).ok();
    // A second operator's command must not skip again.
    node.call(&format!("STORE RESUME {SKIP}")).refused("INVALID", "nothing is unsettled");

    assert_eq!(ledger.take(node, "plain", 5000), plain + SKIP);
    assert_eq!(ledger.take(node, "strict", 5000), strict + SKIP);
    let next_in_lane = (lane..).find(|id| id % STRIDE == OFFSET).unwrap();
    assert_eq!(ledger.take(node, "lane", 5000), next_in_lane + SKIP * STRIDE);
    wait_for_calm(node, "unsettled");

    // The operator's word is in the store, and outlives the process that took it.
    node.restart();
    let first = retried(node, "INCR by_incr").int();
    assert!(first > SKIP, "INCR made a counter at {first}");
    ledger.record("by_incr", &[first]);
    retried(node, "TAG CREATE by_create").ok();
    retried(node, "SET by_set 5").ok();
    store.sql("INSERT INTO leaf_alloc (biz_tag, max_id, step) VALUES ('by_sql', 1, 1000)");
    eventually_some("the row to be seen", || node.call("TAG INFO by_sql").code().is_none().then_some(()));
    for tag in ["by_create", "by_set", "by_sql"] {
        let first = ledger.take(node, tag, 5000);
        assert!(first > SKIP, "{tag} starts at {first}");
    }
}

fn every_counter_of_a_restored_database_skips(mut site: Site) {
    let (mut dead, mut ledger) = (site.join(), Ledger::default());
    prepare(&dead, &mut ledger);
    let backup = site.database.snapshot();
    go_on(&dead, &mut ledger);
    dead.kill();
    site.restore(&backup, &ledger);
    assert_resume_skips(&mut site.node().start(), &mut site.database.session(), &mut ledger);
}

/// A lone node that has been started on its own backup.
fn restored(builder: NodeBuilder, ledger: &mut Ledger) -> (Node, TempDir) {
    let (mut node, backup) = (builder.start(), tempfile::tempdir().unwrap());
    prepare(&node, ledger);
    assert!(node.terminate().success());
    copy_into(&node.data_dir(), backup.path());
    node.restart();
    go_on(&node, ledger);
    ledger.assert_lost_by(&mut store_in(backup.path()));
    node.restart_with(|same| same.data_dir(&backup));
    (node, backup)
}

#[test]
fn every_counter_of_a_restored_directory_skips() {
    let mut ledger = Ledger::default();
    let (mut node, backup) = restored(leafd!(), &mut ledger);
    assert_resume_skips(&mut node, &mut store_in(backup.path()), &mut ledger);
}

#[test]
fn it_takes_the_admin_password_and_a_number() {
    let mut ledger = Ledger::default();
    let builder = leafd!().env("LEAFD_PASSWORD", "ordinary").env("LEAFD_ADMIN_PASSWORD", "admin");
    let (node, _backup) = restored(builder, &mut ledger);
    let mut client = Client::connect(node.addr());
    client.call("STORE RESUME 0").refused("NOAUTH", "");
    client.call("AUTH ordinary").ok();
    client.call("STORE RESUME 0").refused("NOPERM", "admin");
    client.call("AUTH admin").ok();
    for mistake in ["STORE RESUME", "STORE RESUME -1", "STORE RESUME many", "STORE RESUME 0 another-store"] {
        assert!(client.call(mistake).code().is_some(), "{mistake} was taken");
    }
    wait_for_refusal(&node, "NEXTID strict", &["STORE RESUME"]);
    client.call(&format!("STORE RESUME {SKIP}")).ok();
    ledger.take_all(&node);
}

#[test]
fn on_a_settled_store_it_is_an_error_and_skips_nothing() {
    let (node, mut ledger) = (leafd!().start(), Ledger::default());
    create_tags(&node);
    ledger.take_all(&node);
    node.call(&format!("STORE RESUME {SKIP}")).refused("INVALID", "nothing is unsettled");
    ledger.take_all(&node);
    ledger.assert_no_gap("strict");
    assert_eq!(node.call("INCR new").int(), 1);
}
