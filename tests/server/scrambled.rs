//! Scrambled tags: exactly N digits, unique, and silent about volume.

use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use leafd_support::{Engine, Load, Node, Reply, leafd};

use crate::common::{assert_distinct, drain, nodes, one_node, retried};

on_every_database!(
    six_digits_give_each_of_their_values_once,
    restarts_repeat_none_of_the_values_and_waste_few,
    every_node_scrambles_and_decodes_alike,
    a_tag_lost_in_a_restore_and_made_again_is_refused,
);

/// Every ID that is left of the tag `t`.
fn exhaust(node: &Node) -> Vec<i64> {
    let mut ids = Vec::new();
    for count in [100_000, 10_000, 1000, 100, 10, 1] {
        let (more, refusal) = drain(node, &format!("MNEXTID t {count}"));
        refusal.refused("EXHAUSTED", "too few");
        ids.extend(more);
    }
    ids
}

fn six_digits_give_each_of_their_values_once(engine: Engine) {
    let (_database, mut node) = one_node(engine);
    node.call("TAG CREATE t SCRAMBLE DIGITS 6").ok();
    let mut ids = exhaust(&node);
    ids.sort_unstable();
    assert!(ids.iter().copied().eq(100_000..=999_999), "{} IDs, from {:?} to {:?}", ids.len(), ids.first(), ids.last());
    node.restart();
    node.call("NEXTID t").refused("EXHAUSTED", "");
}

fn restarts_repeat_none_of_the_values_and_waste_few(engine: Engine) {
    let (_database, mut node) = one_node(engine);
    node.call("TAG CREATE t SCRAMBLE DIGITS 6").ok();
    let (mut ids, mut may_be_lost) = (Vec::new(), 0);
    for _ in 0..8 {
        ids.extend(node.client().pipeline(&["MNEXTID t 1000"; 90]).iter().flat_map(Reply::ids));
        node.restart();
        // A kill loses two ranges at most, each a hundredth of what was left, and what one request had added.
        may_be_lost += (900_000 - ids.len()) / 50 + 1000;
    }
    ids.extend(exhaust(&node));
    assert!(ids.len() + may_be_lost >= 900_000, "only {} were served", ids.len());
    assert!(ids.iter().all(|id| (100_000..=999_999).contains(id)));
    assert_distinct(ids);
}

fn every_node_scrambles_and_decodes_alike(engine: Engine) {
    let (_database, [first, mut second]) = nodes(engine);
    first.call("TAG CREATE t SCRAMBLE").ok();
    let ids = ["NEXTID t", "INCR t", "INCRBY t 1", "MNEXTID t 2"].map(|command| first.call(command).ids()).concat();
    let elsewhere = second.call("NEXTID t").id();
    second.restart();
    let decode = |node: &Node, id| node.call(&format!("TAG DECODE t {id}")).id();
    assert_eq!(ids.iter().map(|&id| decode(&second, id)).collect::<Vec<_>>(), [1, 2, 3, 4, 5]);
    assert!((6..10_000).contains(&decode(&first, elsewhere)));
}

fn a_tag_lost_in_a_restore_and_made_again_is_refused(engine: Engine) {
    let (mut database, mut node) = one_node(engine);
    let backup = database.snapshot();
    node.call("TAG CREATE t SCRAMBLE DIGITS 6").ok();
    node.call("MNEXTID t 100").ids();
    node.kill();
    database.roll_back(&backup);
    let mut misled = leafd!().store(&database).start();
    misled.call("STORE RESUME 0").ok();
    retried(&misled, "TAG CREATE t SCRAMBLE DIGITS 6").ok();
    misled.terminate();

    node.restart();
    for command in ["NEXTID t", "MNEXTID t 5", "INCR t"] {
        retried(&node, command).refused("INVALID", "key");
    }
}

#[test]
fn a_node_that_served_a_lost_tag_will_not_make_it_again() {
    let (mut database, node) = one_node(Engine::Postgres);
    let backup = database.snapshot();
    node.call("TAG CREATE t SCRAMBLE DIGITS 6").ok();
    node.call("NEXTID t").id();
    database.roll_back(&backup);
    retried(&node, "TAG CREATE t SCRAMBLE DIGITS 6").refused("INVALID", "key");
}

#[test]
fn ids_have_exactly_the_digits_asked_for() {
    let node = leafd!().start();
    for digits in 6..=18 {
        node.call(&format!("TAG CREATE d{digits} SCRAMBLE DIGITS {digits}")).ok();
        let ids = node.call(&format!("MNEXTID d{digits} 300"));
        for id in ids.items() {
            assert_eq!(id.id().to_string().len(), digits);
            assert_eq!(matches!(id, Reply::Int(_)), id.id() < 9_000_000_000_000_000, "{id:?}");
        }
        assert_eq!(node.call(&format!("TAG DECODE d{digits} {}", ids.items()[299].id())).id(), 300);
    }
    node.call("TAG CREATE usual SCRAMBLE").ok();
    assert_eq!(node.call("NEXTID usual").text().len(), 15);
}

#[test]
fn ids_reveal_neither_order_nor_volume() {
    let node = leafd!().start();
    let [ids, under_another_key] = ["a", "b"].map(|tag| {
        node.call(&format!("TAG CREATE {tag} SCRAMBLE")).ok();
        node.call(&format!("MNEXTID {tag} 2000")).ids()
    });
    let gaps: Vec<_> = ids.windows(2).map(|pair| pair[1] - pair[0]).collect();
    let rises = gaps.iter().filter(|&&gap| gap > 0).count();
    assert!((900..1100).contains(&rises), "{rises} rises in 2000");
    assert_distinct(gaps);
    assert_distinct([ids, under_another_key].concat());
}

#[test]
fn bulk_scrambling_holds_up_no_other_connection() {
    let node = leafd!().flag("--threads", "1").start();
    // With both buffers in hand, nothing below waits for the store, which would give others a turn anyway.
    for (tag, options) in [("t", "SCRAMBLE DIGITS 12"), ("turns", "")] {
        node.call(&format!("TAG CREATE {tag} {options} STEP 1000000000")).ok();
        node.call(&format!("NEXTID {tag}")).id();
    }
    let others = Load::paced(&[node.addr()], 1, &["NEXTID turns"], Duration::ZERO);
    others.wait_for(5);
    let turns_meanwhile = |_| {
        let replies = node.client().pipeline(&["NEXTID turns", "MNEXTID t 20000", "NEXTID turns"]);
        replies[2].id() - replies[0].id() - 1
    };
    let most = (0..5).map(turns_meanwhile).max().unwrap();
    assert!(most >= 10, "{most} other requests were answered during one of 20,000");
}

#[test]
fn the_key_is_never_shown() {
    let database = leafd_support::Database::start(Engine::Sqlite);
    let node = leafd!().store(&database).flag("--log", "debug").start();
    node.call("TAG CREATE t SCRAMBLE").ok();
    let commands = ["NEXTID t", "TAG INFO t", "TAG CREATE t SCRAMBLE", "TAG DECODE t 1", "INFO", "CONFIG GET *"];
    let shown = format!("{:?} {}", node.client().pipeline(&commands), node.log()).to_lowercase();

    let row = database.sql("SELECT * FROM leafd_tags").concat().join(" ");
    let key = row.split(|c: char| !c.is_ascii_hexdigit()).find(|word| word.len() >= 32).expect("a key in the row");
    assert!(!shown.contains(&key[..16].to_lowercase()));
}

#[test]
fn the_files_that_hold_keys_are_private_even_in_an_open_directory() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&dir, PermissionsExt::from_mode(0o755)).unwrap();
    let node = leafd!().data_dir(&dir).start();
    node.call("TAG CREATE secret SCRAMBLE").ok();
    for file in ["leafd.db", "leafd.db-wal"] {
        assert_eq!(dir.path().join(file).metadata().unwrap().permissions().mode() & 0o077, 0, "{file}");
    }
}
