//! Taking Java Leaf's place.

use std::collections::BTreeSet;

use leafd_support::{Database, Engine, eventually, leafd};

use crate::curl::{get, many};

const GUIDE: &str = include_str!("../../docs/from-leaf.md");

/// The guide's first block in a language.
fn block(language: &str) -> &'static str {
    GUIDE.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0
}

#[test]
fn leafs_tutorial_works_with_the_guides_settings_and_leaf_can_take_over_again() {
    let database = Database::start(Engine::MySql);
    database.sql(include_str!("../fixtures/leaf_description.sql"));
    let name = database.url().rsplit_once('/').unwrap().1.to_owned();
    let settings = block("toml")
        .replace("db.example.com:3306/leaf", &format!("{}/{name}", database.addr()))
        .replace(r#""leaf""#, &format!("{:?}", Database::USER))
        .replace(r#""secret""#, &format!("{:?}", Database::PASSWORD));
    assert!(settings.contains("?useUnicode=true&characterEncoding=utf8&useSSL=false&serverTimezone=UTC"));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, settings).unwrap();
    let mut node = leafd!().flag("--config", file.path()).start();

    let path = "/api/segment/get/leaf-segment-test";
    get(&node, path).refused(404, "NOTAG", "leaf-segment-test");
    database.sql(
        "INSERT INTO leaf_alloc (biz_tag, max_id, step, description) VALUES ('leaf-segment-test', 1, 2000, 'by hand')",
    );
    assert_eq!([get(&node, path).id(), get(&node, path).id()], [1, 2]);
    let snowflake = get(&node, "/api/snowflake/get/test").id();
    assert!((512..=1023).contains(&(snowflake >> 12 & 1023)), "the worker is clear of ZooKeeper's");
    for page in ["/cache", "/db"] {
        assert!(get(&node, page).ok().starts_with("<!doctype html>"));
    }
    assert_eq!(get(&node, "/api/segment/get/%E7%94%A8%E6%88%B7").id(), 1);
    assert_eq!(get(&node, "/api/segment/get/huge").id(), 2_000_000_000_000_000_000);
    get(&node, "/api/segment/get/shipment").refused(404, "NOTAG", "'Shipment'");

    let last = *get(&node, &format!("{path}?count=5000")).ids().last().unwrap();
    node.kill();
    assert!(database.number("SELECT max_id FROM leaf_alloc WHERE biz_tag = 'leaf-segment-test'") > last);
}

#[test]
fn a_burst_of_200_clients_on_a_step_of_10_gets_no_error() {
    let node = leafd!().start();
    node.call("TAG CREATE burst STEP 10").ok();
    let at_once = ["--parallel", "--parallel-immediate", "--parallel-max", "200"];
    let ids = many(&node, "/api/segment/get/burst?count=1&n=[1-2000]", &at_once);
    assert_eq!(ids.into_iter().collect::<BTreeSet<_>>(), (1..=2000).collect());
}

#[test]
fn a_row_deleted_by_hand_becomes_a_404() {
    let database = Database::start(Engine::Sqlite);
    let node = leafd!().store(&database).start();
    node.call("TAG CREATE brief STEP 1000000").ok();
    assert_eq!(get(&node, "/api/segment/get/brief").id(), 1);
    database.sql("DELETE FROM leaf_alloc WHERE biz_tag = 'brief'");
    eventually("a 404", || get(&node, "/api/segment/get/brief").status == 404);
}

#[test]
fn slow_snowflake_ids_spread_over_shards() {
    let node = leafd!().start();
    let ids = many(&node, "/api/snowflake/get/test?count=1&n=[1-400]", &["--rate", "300/s"]);
    let odd = ids.iter().filter(|&id| id % 2 == 1).count();
    assert!((130..=270).contains(&odd), "{odd} of 400 are odd");
    assert_eq!(ids.iter().map(|id| id % 16).collect::<BTreeSet<_>>().len(), 16);
}
