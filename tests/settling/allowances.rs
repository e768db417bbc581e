//! etcd is down, or has lost what it knew.

use leafd_support::{Engine, Etcd, EtcdSnapshot, eventually};

use crate::checks::{assert_keeps_refusing, wait_for_calm, wait_for_refusal, wait_until_awaited};
use crate::common::{drain, retried};
use crate::ledger::{Ledger, TAGS};
use crate::site::Site;

/// More than the allowance of a tag that has just been made.
const PAST_ALLOWANCE: u32 = 20_000;

with_etcd!(
    without_etcd_a_tag_is_served_up_to_its_allowance,
    a_wiped_etcd_is_refilled_from_the_store,
    a_restored_etcd_is_refilled_from_the_store,
);

fn without_etcd_a_tag_is_served_up_to_its_allowance(mut site: Site) {
    let ([mut user, peer], mut ledger) = (site.nodes(), Ledger::default());
    for tag in TAGS {
        ledger.take(&user, tag, 1);
    }
    site.etcd().kill();

    assert!(user.terminate().success());
    for _after_a_clean_stop_and_then_a_kill in 0..2 {
        user.restart();
        for tag in TAGS {
            ledger.take(&user, tag, 1);
        }
    }
    ledger.take(&peer, "strict", 1);
    let allowance = site.database.number("SELECT allowance FROM leafd_tags WHERE tag = 'plain'");
    eventually("the peer to use up the allowance", || {
        ledger.record("plain", &drain(&peer, "NEXTID plain").0);
        ledger.highest("plain") + 1 >= allowance
    });
    assert_eq!(ledger.highest("plain") + 1, allowance);
    wait_for_refusal(&peer, "NEXTID plain", &["allowance", "bring etcd back"]);
    wait_for_refusal(&peer, "INCR new", &["bring etcd back"]);
    peer.wait_for_alarm("witness");

    site.etcd().restart();
    assert_eq!(retried(&peer, "INCR new").int(), 1);
    for node in [&peer, &user] {
        ledger.take_all(node);
        wait_for_calm(node, "witness");
    }
    ledger.assert_no_gap("strict");
}

/// How etcd loses its writes.
enum Loss {
    Wipe,
    Restore(EtcdSnapshot),
}

impl Loss {
    fn wipe(_: &mut Etcd) -> Self {
        Self::Wipe
    }

    fn restore(etcd: &mut Etcd) -> Self {
        Self::Restore(etcd.snapshot())
    }

    fn befall(&self, etcd: &mut Etcd) {
        match self {
            Self::Wipe => etcd.wipe(),
            Self::Restore(snapshot) => etcd.roll_back(snapshot),
        }
    }
}

/// How far etcd would move the tag if it settled the store.
fn reach(site: &mut Site, tag: &str) -> i64 {
    let mark = site.in_etcd(&format!("tags/{tag}"));
    mark["allowance"].as_i64().max(mark["high"].as_i64()).unwrap_or(0)
}

fn is_refilled(mut site: Site, prepare: fn(&mut Etcd) -> Loss) {
    let ([mut dead, survivor], mut ledger) = (site.nodes(), Ledger::default());
    let (loss, replica) = (prepare(site.etcd()), site.lagging_replica());
    ledger.take_all(&dead);
    for tag in TAGS {
        ledger.take(&dead, tag, PAST_ALLOWANCE);
    }
    wait_for_raises_in_store(&mut site);
    // From here on only the store knows of its IDs.
    dead.kill();
    site.address.cut();
    loss.befall(site.etcd());
    assert!(TAGS.iter().all(|tag| reach(&mut site, tag) <= ledger.highest(tag)), "etcd lost nothing");
    site.address.heal();

    eventually("etcd to be refilled", || {
        let raises = site.in_etcd("testimony")["roll"]["raises"].as_u64();
        raises >= site.in_store("roll")["raises"].as_u64()
            && TAGS.iter().all(|tag| reach(&mut site, tag) > ledger.highest(tag))
    });
    site.fail_over(replica, &ledger);
    ledger.take_all(&survivor);
}

fn a_wiped_etcd_is_refilled_from_the_store(site: Site) {
    is_refilled(site, Loss::wipe);
}

fn a_restored_etcd_is_refilled_from_the_store(site: Site) {
    is_refilled(site, Loss::restore);
}

fn wait_for_raises_in_store(site: &mut Site) {
    let raises = site.in_etcd("testimony")["roll"]["raises"].as_u64().unwrap();
    eventually("the store to count etcd's raises", || site.in_store("roll")["raises"].as_u64() >= Some(raises));
}

fn settles_nothing(prepare: fn(&mut Etcd) -> Loss) {
    let mut site = Site::with_etcd(Engine::Postgres);
    let ([mut dead, survivor], mut ledger) = (site.nodes(), Ledger::default());
    let loss = prepare(site.etcd());
    ledger.take(&dead, "strict", PAST_ALLOWANCE);
    wait_for_raises_in_store(&mut site);
    let replica = site.lagging_replica();
    ledger.take(&dead, "plain", PAST_ALLOWANCE);
    ledger.take_all(&dead);
    dead.kill();
    site.promote(replica, &ledger);
    loss.befall(site.etcd());
    assert!(TAGS.iter().all(|tag| reach(&mut site, tag) <= ledger.highest(tag)), "etcd lost nothing");
    site.address.heal();

    assert_keeps_refusing(&survivor, "NEXTID strict", &["etcd has lost writes", "STORE RESUME"]);
    wait_until_awaited(&survivor, &dead);
    dead.restart();
    ledger.take_all(&survivor);
    ledger.take_all(&dead);
}

#[test]
fn an_etcd_that_was_wiped_with_the_failover_settles_nothing() {
    settles_nothing(Loss::wipe);
}

#[test]
fn an_etcd_that_was_restored_with_the_failover_settles_nothing() {
    settles_nothing(Loss::restore);
}
