//! `UUID` and `OBJECTID`.

use leafd_support::{Node, Reply, leafd};
use uuid::{Uuid, Variant};

use crate::common::{assert_distinct, unix_ms};

fn thousand(node: &Node, command: &str) -> Vec<String> {
    node.client().pipeline(&[command; 1000]).iter().map(Reply::text).collect()
}

#[test]
fn uuids_are_canonical_and_of_the_version_asked_for() {
    let node = leafd!().start();
    for (command, version) in [("UUID", 7), ("UUID 7", 7), ("UUID 4", 4)] {
        let texts = thousand(&node, command);
        for text in &texts {
            let uuid = Uuid::parse_str(text).unwrap();
            assert_eq!((uuid.get_version_num(), uuid.get_variant()), (version, Variant::RFC4122));
            assert_eq!(*text, uuid.hyphenated().to_string());
        }
        assert_distinct(texts);
    }
    node.call("UUID 5").refused("INVALID", "7");
}

#[test]
fn version_7_holds_the_time_and_sorts_in_order_of_issue() {
    let node = leafd!().start();
    let before = unix_ms();
    let texts = thousand(&node, "UUID");
    assert!(texts.is_sorted());
    let time = (Uuid::parse_str(&texts[0]).unwrap().as_u128() >> 80) as i64;
    assert!((before..=unix_ms()).contains(&time));
}

#[test]
fn object_ids_hold_the_time_a_value_of_the_process_and_a_counter() {
    let before = unix_ms() / 1000;
    let [here, there] = [(); 2].map(|()| thousand(&leafd!().start(), "OBJECTID"));
    let part = |id: &str, digits: std::ops::Range<usize>| i64::from_str_radix(&id[digits], 16).unwrap();
    for pair in here.windows(2) {
        assert!(pair[0].len() == 24 && pair[0] == pair[0].to_lowercase());
        assert!((before..=unix_ms() / 1000).contains(&part(&pair[0], 0..8)));
        assert_eq!(part(&pair[0], 8..18), part(&pair[1], 8..18));
        assert_eq!((part(&pair[0], 18..24) + 1) % (1 << 24), part(&pair[1], 18..24));
    }
    assert_ne!(part(&here[0], 8..18), part(&there[0], 8..18));
}
