//! A database that goes back in time, with only the node's own marks to catch it.

use leafd_support::{Database, Engine, Load, eventually, leafd, within};

use crate::common::{TWO_SECONDS_OR_SO, assert_safe, max_id, nodes, one_node, retried};

on_every_database!(
    a_restore_while_the_node_is_down_repeats_nothing,
    a_counter_lowered_by_hand_repeats_nothing,
    a_strict_tag_goes_on_above_a_raise_that_the_store_has_lost,
);
on_database_servers!(a_restore_under_load_repeats_nothing);

const ALARM: &str = "rewind";

fn a_restore_while_the_node_is_down_repeats_nothing(engine: Engine) {
    let (mut database, mut node) = one_node(engine);
    node.call("TAG CREATE t").ok();
    let backup = database.snapshot();
    let last = node.call("NEXTRANGE t 50000").ids()[1];
    node.kill();
    database.roll_back(&backup);
    assert_eq!(max_id(&database, "t"), 1);

    node.restart();
    eventually("the row to be raised with nobody asking", || max_id(&database, "t") > last);
    node.wait_for_alarm(ALARM);
    assert!(node.call("NEXTID t").id() > last);
    assert!(leafd!().store(&database).start().call("NEXTID t").id() > last);
}

fn a_counter_lowered_by_hand_repeats_nothing(engine: Engine) {
    let (database, mut node) = one_node(engine);
    node.call("TAG CREATE t").ok();
    let last = node.call("NEXTRANGE t 50000").ids()[1];
    node.kill();
    database.sql("UPDATE leaf_alloc SET max_id = 1");
    assert!(retried(&leafd!().store(&database).start(), "NEXTID t").id() > last);
}

fn a_strict_tag_goes_on_above_a_raise_that_the_store_has_lost(engine: Engine) {
    const FLOOR: i64 = 1_000_000_000_000;
    let (database, [mut raiser, survivor]) = nodes(engine);
    raiser.call("TAG CREATE strict STRICT").ok();
    raiser.call("TAG CREATE plain STEP 1000000").ok();
    assert_eq!(["NEXTID strict", "NEXTID plain"].map(|command| survivor.call(command).id()), [1, 1]);
    let old = database.sql("SELECT floor_id, high_id FROM leafd_tags WHERE tag = 'strict'").remove(0);

    // An ID of the strict tag would raise the survivor's own mark, so the plain tag shows when it has caught up.
    raiser.call(&format!("TAG RAISE strict {FLOOR}")).ok();
    raiser.call(&format!("TAG RAISE plain {FLOOR}")).ok();
    eventually("the raises to spread", || retried(&survivor, "NEXTID plain").id() > FLOOR);
    raiser.terminate();
    database.sql(&format!("UPDATE leafd_tags SET floor_id = {}, high_id = {} WHERE tag = 'strict'", old[0], old[1]));

    within(TWO_SECONDS_OR_SO, "the strict tag to be served", || match survivor.call("NEXTID strict") {
        refusal if refusal.code() == Some("TRYAGAIN") => false,
        served => {
            assert!(served.id() > FLOOR, "{served:?} is below the raise");
            true
        }
    });
    survivor.wait_for_alarm(ALARM);
}

fn a_restore_under_load_repeats_nothing(engine: Engine) {
    let (mut database, node) = one_node(engine);
    node.call("TAG CREATE t STEP 10").ok();
    let backup = database.snapshot();
    let load = Load::start(&[node.addr()], 2, &["NEXTID t", "MNEXTID t 50"]);
    load.wait_for(50);
    let reserved = max_id(&database, "t");
    database.roll_back(&backup);
    node.wait_for_alarm(ALARM);
    assert!(retried(&node, "NEXTRANGE t 100000000").ids()[1] > reserved);
    load.wait_for(50);
    assert_safe(&load.stop());
}

#[test]
fn a_dump_loaded_into_the_live_database_is_noticed() {
    let (database, node) = one_node(Engine::Postgres);
    node.call("TAG CREATE t").ok();
    let backup = database.dump();
    let last = node.call("NEXTRANGE t 50000").ids()[1];
    database.restore(&backup);
    node.wait_for_alarm(ALARM);
    eventually("the row to be raised", || max_id(&database, "t") > last);
}

#[test]
fn other_nodes_drop_what_they_took_from_old_rows_in_the_same_tables() {
    let (database, mut holder) = one_node(Engine::Postgres);
    holder.call("TAG CREATE t").ok();
    let last = holder.call("NEXTRANGE t 5000000").ids()[1];
    holder.terminate();
    database.sql("UPDATE leaf_alloc SET max_id = 1; UPDATE leafd_tags SET high_id = 1");
    let unaware = leafd!().store(&database).start();
    assert_eq!(unaware.call("NEXTID t").id(), 1, "without etcd, only the holder knows");

    holder.restart();
    holder.wait_for_alarm(ALARM);
    within(TWO_SECONDS_OR_SO, "the buffer to be dropped", || retried(&unaware, "NEXTID t").id() > last);
}

#[test]
fn a_node_moved_to_an_empty_store_goes_on_from_its_marks() {
    let mut node = leafd!().start();
    let last = node.call("INCRBY t 5000").int();
    let snowflake = node.call("SNOWID").id();
    let database = Database::start(Engine::Postgres);
    node.restart_with(|builder| builder.store(&database));
    assert!(node.call("INCR t").int() > last);
    assert!(retried(&node, "SNOWID").id() > snowflake);
}
