//! The database's files are restored, and no node that gave the lost IDs is left.

use leafd_support::{Engine, Etcd};

use crate::checks::{assert_keeps_refusing, wait_for_refusal, wait_for_settling, wait_until_awaited};
use crate::common::retried;
use crate::ledger::Ledger;
use crate::site::Site;

on_database_servers!(quiet_tags_repeat_nothing_when_they_come_into_use_during_an_election);
without_etcd!(new_directories_on_a_restored_database_wait_for_an_operator);
with_etcd!(a_backup_from_when_no_node_ran_is_settled_by_etcd);

fn quiet_tags_repeat_nothing_when_they_come_into_use_during_an_election(engine: Engine) {
    let etcd = Etcd::builder().members(3).without_fsync().start();
    let mut site = Site { etcd: Some(etcd), ..Site::without_etcd(engine) };
    let ([mut dead], mut ledger) = (site.nodes(), Ledger::default());
    let quiet = Vec::from_iter((0..20).map(|number| format!("quiet{number}")));
    quiet.iter().for_each(|tag| retried(&dead, &format!("TAG CREATE {tag}")).ok());
    let backup = site.database.snapshot();
    for tag in &quiet {
        ledger.take(&dead, tag, 250);
    }
    dead.kill();
    site.restore(&backup, &ledger);

    let fresh = site.join();
    let leader = site.etcd().leader();
    site.etcd().member(leader).kill();
    for tag in &quiet {
        ledger.take(&fresh, tag, 250);
    }
}

fn new_directories_on_a_restored_database_wait_for_an_operator(mut site: Site) {
    let ([mut dead], mut ledger) = (site.nodes(), Ledger::default());
    let backup = site.database.snapshot();
    ledger.take_all(&dead);
    dead.kill();
    site.restore(&backup, &ledger);

    let mut fresh = [(); 2].map(|()| site.node().spawn());
    for node in &mut fresh {
        node.wait_ready();
        wait_for_refusal(node, "NEXTID plain", &[&dead.addr().to_string(), "STORE RESUME"]);
        wait_until_awaited(node, &dead);
        node.wait_for_alarm("unsettled");
    }
    assert_keeps_refusing(&fresh[0], "NEXTID strict", &["STORE RESUME"]);
    wait_for_refusal(&fresh[0], "INCR new", &["STORE RESUME"]);
    wait_for_refusal(&fresh[0], "SNOWID", &["STORE RESUME"]);

    fresh[0].call("STORE RESUME 1000000").ok();
    for node in &fresh {
        wait_for_settling(node, 0);
        ledger.take_all(node);
    }
}

fn a_backup_from_when_no_node_ran_is_settled_by_etcd(mut site: Site) {
    let ([mut first], mut ledger) = (site.nodes(), Ledger::default());
    assert!(first.terminate().success());
    let backup = site.database.snapshot();
    let mut second = site.join();
    ledger.take_all(&second);
    assert!(second.terminate().success());
    site.restore(&backup, &ledger);
    ledger.take_all(&site.join());
}
