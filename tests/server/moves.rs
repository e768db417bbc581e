//! A node that is started on another store than the one it shared.

use leafd_support::{Database, Engine, Proxy, leafd, run};

use crate::common::{assert_names, nodes, one_node, retried};

on_every_database!(a_node_that_has_lost_its_store_setting_does_not_start);

fn a_node_that_has_lost_its_store_setting_does_not_start(engine: Engine) {
    let (_database, [mut node, peer]) = nodes(engine);
    let [_, of_peer] = [&node, &peer].map(|node| retried(node, "INCR t").int());
    for _ in 0..2 {
        assert_names(&node.restart_fails(|same| same.without("--store")), &["another store", "--adopt"]);
    }
    assert!(!node.data_dir().join("leafd.db").exists());
    node.restart();
    assert!(retried(&node, "INCR t").int() > of_peer);
}

#[test]
fn the_embedded_store_that_was_left_behind_is_not_served_again() {
    let (mut node, database) = (leafd!().start(), Database::start(Engine::Postgres));
    node.call("INCR t").int();
    node.restart_with(|same| same.store(&database));
    node.call("INCR t").int();
    assert_names(&node.restart_fails(|same| same.without("--store")), &["another store", "postgres://"]);
    std::fs::remove_file(node.data_dir().join("leafd.db")).unwrap();
    assert_names(&node.restart_fails(|same| same.without("--store")), &["another store", "postgres://"]);
}

#[test]
fn another_database_takes_adopt_on_each_node_and_repeats_nothing() {
    let ((old, mut both), new) = (nodes::<2>(Engine::Sqlite), Database::start(Engine::Postgres));
    let last = ["INCR t", "SNOWID"].map(|command| (command, both.each_ref().map(|node| retried(node, command).id())));
    for node in &mut both {
        assert_names(&node.restart_fails(|same| same.store(&new)), &["another store", "--adopt"]);
    }
    run(leafd!().store(&new).command().args(["import", &old.url()]));
    for node in &mut both {
        node.restart_with(|same| same.store(&new).switch("--adopt"));
        node.restart_with(|same| same.without("--adopt"));
        for (command, given) in last {
            assert!(retried(node, command).id() > given[0].max(given[1]), "{command}");
        }
    }
}

#[test]
fn the_same_database_at_a_new_address_needs_nothing() {
    let (database, mut node) = one_node(Engine::Postgres);
    node.call("INCR t").int();
    let elsewhere = Proxy::to(database.addr());
    node.restart_with(|same| same.flag("--store", database.url_via(elsewhere.addr())));
    assert_eq!(node.call("INCR t").int(), 1001);
}

#[test]
fn another_database_that_was_down_at_the_start_is_refused_when_it_answers() {
    let ((_database, mut node), mut other) = (one_node(Engine::Sqlite), Database::start(Engine::Postgres));
    node.call("INCR t").int();
    other.kill();
    node.restart_with(|same| same.store(&other));
    other.restart();
    node.wait_for_alarm("pairing");
    for command in ["INCR t", "INCR new", "SNOWID"] {
        node.call(command).refused("TRYAGAIN", "another store");
    }
    assert_eq!(other.number("SELECT COUNT(*) FROM pg_tables WHERE schemaname = 'public'"), 0);
}

#[test]
fn another_schema_at_the_same_address_is_another_store() {
    let database = Database::start(Engine::Postgres);
    database.sql("CREATE SCHEMA ids");
    let mut node = leafd!().flag("--store", format!("{}?options=-c%20search_path%3Dids", database.url())).start();
    node.call("INCR t").int();
    assert_names(&node.restart_fails(|same| same.store(&database)), &["another store", "search_path=ids"]);
}

#[test]
fn an_account_that_cannot_read_the_stores_id_needs_adopt_at_a_new_address() {
    let database = Database::start(Engine::MySql);
    database.sql(include_str!("../fixtures/leaf_desc.sql"));
    database.sql("CREATE USER app IDENTIFIED BY 'narrow'; GRANT SELECT, UPDATE ON leaf_alloc TO app");
    let (url, elsewhere) = (database.url_as("app", "narrow"), Proxy::to(database.addr()));
    let mut node = leafd!().flag("--store", &url).flag("--worker-id", "1").start();
    let last = node.call("NEXTID Shipment").id();
    let moved = url.replace(&database.addr().to_string(), &elsewhere.addr().to_string());
    assert_names(&node.restart_fails(|same| same.flag("--store", &moved)), &["can't show", "--adopt"]);
    node.restart_with(|same| same.flag("--store", &moved).switch("--adopt"));
    assert!(node.call("NEXTID Shipment").id() > last);
    node.restart_with(|same| same.without("--adopt"));
    assert!(node.call("NEXTID Shipment").id() > last);
}

#[test]
fn an_adopt_that_was_left_in_the_settings_overrides_nothing() {
    let database = Database::start(Engine::Sqlite);
    let mut node = leafd!().store(&database).switch("--adopt").start();
    let last = node.call("INCR t").int();
    assert_names(&node.restart_fails(|same| same.without("--store")), &["--adopt has been used", "another store"]);
    node.restart_fails(|same| same.without("--store").without("--adopt"));
    node.restart_with(|same| same.without("--store"));
    assert!(node.call("INCR t").int() > last);
}

#[test]
fn the_embedded_store_is_the_same_store_when_it_is_named() {
    let mut node = leafd!().start();
    let url = format!("sqlite://{}", node.data_dir().join("leafd.db").display());
    node.restart_with(|same| same.flag("--store", &url));
    assert_eq!(node.call("INCR t").int(), 1);
    node.restart_with(|same| same.without("--store"));
    assert_eq!(node.call("INCR t").int(), 1001);
}
