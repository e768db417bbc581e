//! Who is awaited, and what becomes of a node that did not answer or of a row that was lost.

use leafd_support::Engine;

use crate::checks::{assert_keeps_refusing, settling, wait_for_refusal, wait_for_settling, wait_until_awaited};
use crate::common::{buffered, retried};
use crate::embedded::copy_into;
use crate::ledger::Ledger;
use crate::site::Site;

on_every_site!(a_node_that_missed_a_settling_drops_its_ranges, a_name_whose_row_was_lost_is_not_used_afresh);
without_etcd!(a_node_that_joined_after_the_backup_and_died_is_awaited);

fn a_node_that_missed_a_settling_drops_its_ranges(mut site: Site) {
    let ([mut absent, other], mut ledger) = (site.nodes(), Ledger::default());
    let (backup, before) = (site.database.snapshot(), settling(&other));
    ledger.take(&absent, "plain", 1);
    assert!(buffered(&absent, "plain") > 100);
    absent.freeze();
    site.restore(&backup, &ledger);
    if site.etcd.is_none() {
        wait_until_awaited(&other, &absent);
        // This covers the one ID that was given, and not the rest of its range, which the other node now takes.
        other.call("STORE RESUME 1").ok();
    }
    ledger.take(&other, "plain", 5000);

    absent.thaw();
    wait_for_settling(&absent, before);
    let highest = ledger.highest("plain");
    assert!(ledger.take(&absent, "plain", 5000) > highest, "the node served from its old range");
}

fn a_name_whose_row_was_lost_is_not_used_afresh(mut site: Site) {
    let (mut giver, mut ledger) = (site.join(), Ledger::default());
    let (backup, before) = (site.database.snapshot(), settling(&giver));
    ledger.record("counter", &[retried(&giver, "INCR counter").int()]);
    ledger.take(&giver, "counter", 5000);
    retried(&giver, "TAG CREATE secret SCRAMBLE").ok();
    ledger.take(&giver, "secret", 10);
    // With etcd, its marks are all that is left. Without, the node writes its own back before it leaves.
    if site.etcd.is_some() {
        giver.kill();
    }
    site.restore(&backup, &ledger);
    if site.etcd.is_none() {
        wait_for_settling(&giver, before);
        assert!(giver.terminate().success());
    }

    let fresh = site.join();
    retried(&fresh, "NEXTID secret").refused("NOTAG", "secret");
    retried(&fresh, "TAG CREATE secret SCRAMBLE").refused("INVALID", "key");
    retried(&fresh, "INCR secret").refused("INVALID", "secret");
    assert!(retried(&fresh, "INCR counter").int() > ledger.highest("counter"));
}

fn a_node_that_joined_after_the_backup_and_died_is_awaited(mut site: Site) {
    let ([mut old], mut ledger) = (site.nodes(), Ledger::default());
    let backup = site.database.snapshot();
    let mut joiner = site.join();
    ledger.take_all(&joiner);
    joiner.kill();
    // So the name must be on its disk.
    old.kill();
    site.restore(&backup, &ledger);
    old.restart();

    assert_keeps_refusing(&old, "NEXTID plain", &[&joiner.addr().to_string(), "STORE RESUME"]);
    wait_until_awaited(&old, &joiner);
    joiner.restart();
    ledger.take_all(&old);
    ledger.take_all(&joiner);
    ledger.assert_no_gap("strict");
}

#[test]
fn a_copy_of_a_data_directory_cannot_answer_for_the_original() {
    let mut site = Site::without_etcd(Engine::Postgres);
    let ([mut original], mut ledger) = (site.nodes(), Ledger::default());
    let (backup, directory) = (site.database.snapshot(), tempfile::tempdir().unwrap());
    original.freeze();
    copy_into(&original.data_dir(), directory.path());
    original.thaw();
    ledger.take_all(&original);
    original.kill();
    site.restore(&backup, &ledger);

    let copy = site.node().data_dir(&directory).start();
    wait_for_refusal(&copy, "NEXTID plain", &[&original.addr().to_string(), "STORE RESUME"]);
    original.restart();
    ledger.take_all(&copy);
}
