//! Strict, scrambled and strided tags.

use std::collections::BTreeSet;

use leafd_support::{Database, Engine, leafd};

use crate::curl::{get, many};

const ENGINES: [Engine; 3] = [Engine::Sqlite, Engine::MySql, Engine::Postgres];

#[test]
fn a_strict_tag_rises_across_nodes_and_a_plain_one_does_not() {
    for database in ENGINES.map(Database::start) {
        let nodes = [(); 2].map(|()| leafd!().store(&database).start());
        nodes[0].call("TAG CREATE version STRICT").ok();
        nodes[0].call("TAG CREATE plain").ok();
        let rises = |tag: &str| {
            let ask = |turn: usize| get(&nodes[turn % 2], &format!("/api/segment/get/{tag}?count={}", 1 + turn % 3));
            (0..12).flat_map(|turn| ask(turn).ids()).is_sorted_by(|a, b| a < b)
        };
        assert!(rises("version") && !rises("plain"), "{:?}", database.engine());

        let crowd = many(&nodes[1], "/api/segment/get/version?count=1&n=[1-200]", &["--parallel"]);
        assert_eq!(crowd.iter().collect::<BTreeSet<_>>().len(), 200);
        assert!(get(&nodes[0], "/api/segment/get/version").id() > *crowd.iter().max().unwrap());
    }
}

#[test]
fn a_scrambled_tag_gives_its_digits_in_no_order_and_no_page_shows_its_key() {
    let database = Database::start(Engine::Sqlite);
    let node = leafd!().store(&database).start();
    node.call("TAG CREATE coupon SCRAMBLE DIGITS 8").ok();
    let ids =
        [vec![get(&node, "/api/segment/get/coupon").id()], get(&node, "/api/segment/get/coupon?count=5000").ids()]
            .concat();
    assert!(ids.iter().all(|id| (10_000_000..100_000_000).contains(id)));
    assert_eq!(ids.iter().collect::<BTreeSet<_>>().len(), 5001);
    assert!((2000..3000).contains(&ids.windows(2).filter(|pair| pair[0] < pair[1]).count()));
    for index in [0, 1, 1024, 1025, 5000] {
        assert_eq!(node.call(&format!("TAG DECODE coupon {}", ids[index])).id(), index as i64 + 1);
    }

    let kind: serde_json::Value = serde_json::from_str(&database.sql("SELECT kind FROM leafd_tags")[0][0]).unwrap();
    let key = kind["key"].as_str().unwrap();
    for path in ["/dashboard/tags.json", "/dashboard/rows.json", "/metrics"] {
        let page = get(&node, path);
        assert!(page.ok().contains("coupon") && !page.body.contains(key), "{path}");
    }
}

#[test]
fn two_lone_nodes_give_odd_and_even_ids() {
    for (offset, first) in [(0, 2), (1, 1)] {
        let node = leafd!().start();
        node.call(&format!("TAG CREATE ticket STRIDE 2 OFFSET {offset}")).ok();
        assert_eq!(get(&node, "/api/segment/get/ticket").id(), first);
        let expected: Vec<i64> = (1..=20_000).map(|index| first + 2 * index).collect();
        assert_eq!(get(&node, "/api/segment/get/ticket?count=20000").ids(), expected);
    }
}
