//! A database that dies, freezes, fails its commits or is demoted, and a disk that takes no more.

use std::time::{Duration, Instant};

use leafd_support::{Database, Engine, Load, Node, Proxy, eventually, leafd, within};

use crate::common::{TWO_SECONDS_OR_SO, assert_rising, assert_safe, buffered, drain, max_id, nodes, one_node, retried};

on_every_database!(the_buffer_outlasts_a_frozen_database, a_waiting_bulk_request_holds_up_nobody_and_drops_nothing);
on_database_servers!(
    the_buffer_outlasts_a_killed_database,
    a_failed_refill_is_retried_with_nobody_asking,
    a_database_that_is_down_at_start_is_retried,
    a_commit_that_never_arrives_serves_nothing,
    a_commit_whose_answer_is_lost_serves_nothing,
    a_full_disk_under_the_nodes_marks_serves_nothing,
    refills_follow_the_address_to_a_new_primary,
    a_node_frozen_inside_its_transaction_blocks_others_only_briefly,
);

fn the_buffer_outlasts_a_frozen_database(engine: Engine) {
    outage_under_load(engine, Database::freeze, Database::thaw);
}

fn the_buffer_outlasts_a_killed_database(engine: Engine) {
    outage_under_load(engine, Database::kill, Database::restart);
}

fn outage_under_load(engine: Engine, fail: fn(&mut Database), mend: fn(&mut Database)) {
    let (mut database, node) = one_node(engine);
    node.call("TAG CREATE t STEP 20000").ok();
    node.call("NEXTID t").id();
    node.call("MNEXTID t 2099").ids();
    eventually("both buffers to fill", || buffered(&node, "t") > 20_000);
    let reserved = max_id(&database, "t");
    let snowflakes = Load::start(&[node.addr()], 1, &["SNOWID"]);
    let load = Load::start(&[node.addr()], 2, &["MNEXTID t 100"]);
    load.wait_for(5);

    fail(&mut database);
    load.wait_for_error("TRYAGAIN");
    snowflakes.wait_for(5);
    mend(&mut database);
    load.wait_for(20);

    let history = load.stop();
    assert_safe(&history);
    assert_eq!(history.disconnects, 0);
    let refusals = || history.calls.iter().filter(|call| call.error.is_some());
    assert!(refusals().all(|call| call.ended - call.began < TWO_SECONDS_OR_SO));
    let first_refusal = refusals().map(|call| call.ended).min().unwrap();
    let served: usize = history.calls.iter().filter(|call| call.began < first_refusal).map(|call| call.ids.len()).sum();
    assert!(2100 + served as i64 + 100 >= reserved, "refused after {served} IDs, with {reserved} reserved");
    snowflakes.stop().assert_no_errors();
}

fn a_waiting_bulk_request_holds_up_nobody_and_drops_nothing(engine: Engine) {
    let (mut database, node) = one_node(engine);
    node.call("TAG CREATE t").ok();
    assert_eq!(node.call("NEXTID t").id(), 1);
    database.freeze();
    let mut waiting = ["MNEXTID t 5000", "NEXTRANGE t 5000", "NEXTID unseen"].map(|command| {
        let mut client = node.client();
        client.send(command);
        client
    });
    assert_eq!(node.call("NEXTID t").id(), 2);
    waiting[..2].iter_mut().for_each(|client| client.read().refused("TRYAGAIN", "store"));
    assert_eq!(node.call("MNEXTID t 998").ids(), Vec::from_iter(3..=1000));
    // On SQLite, a look-up that comes before the stuck refill still finds that the tag is missing.
    let unseen = waiting[2].read();
    assert!(
        unseen.code() == Some("TRYAGAIN") || engine == Engine::Sqlite && unseen.code() == Some("NOTAG"),
        "{unseen:?}"
    );
}

fn a_failed_refill_is_retried_with_nobody_asking(engine: Engine) {
    let (mut database, node) = one_node(engine);
    node.call("TAG CREATE t").ok();
    node.call("NEXTID t").id();
    database.kill();
    node.call("MNEXTID t 500").ids();
    node.wait_for_alarm("store");
    database.restart();
    eventually("the refill", || max_id(&database, "t") > 1001);
    eventually("the alarm to clear", || node.alarms().is_empty());
}

fn a_database_that_is_down_at_start_is_retried(engine: Engine) {
    let mut database = Database::start(engine);
    database.kill();
    let mut node = leafd!().store(&database).start();
    assert_eq!(node.call("UUID").text().len(), 36);
    node.call("NEXTID").refused("TRYAGAIN", "store");
    node.call("SNOWID").refused("TRYAGAIN", "worker");
    database.restart();
    assert_eq!(retried(&node, "NEXTID").id(), 1);
    let snowflake = retried(&node, "SNOWID").id();

    database.kill();
    node.restart();
    assert!(retried(&node, "SNOWID").id() > snowflake, "the saved grant needs no store");
}

/// While `fault` is on, the node serves what it held and not one ID more. Afterwards it goes on above that.
fn serves_nothing_new_during(node: &Node, fault: impl Fn(bool)) {
    node.call("TAG CREATE t STEP 100").ok();
    assert_eq!(node.call("NEXTID t").id(), 1);
    fault(true);
    let (ids, refusal) = drain(node, "NEXTID t");
    assert_eq!(ids, Vec::from_iter(2..=100));
    refusal.refused("TRYAGAIN", "");
    fault(false);
    assert!(retried(node, "NEXTID t").id() > 100);
}

fn a_commit_that_never_arrives_serves_nothing(engine: Engine) {
    commits_are_cut(engine, Proxy::cut_before);
}

fn a_commit_whose_answer_is_lost_serves_nothing(engine: Engine) {
    commits_are_cut(engine, Proxy::cut_after);
}

fn commits_are_cut(engine: Engine, cut: fn(&Proxy, &'static str)) {
    let database = Database::start(engine);
    let network = Proxy::to(database.addr());
    let node = leafd!().flag("--store", database.url_in_clear_via(network.addr())).start();
    serves_nothing_new_during(&node, |on| if on { cut(&network, "COMMIT") } else { network.heal() });
}

#[test]
fn a_commit_that_sqlite_refuses_serves_nothing() {
    let (database, node) = one_node(Engine::Sqlite);
    // A deferred constraint lets every statement pass, and fails the commit.
    database.sql(
        "CREATE TABLE parent (id INTEGER PRIMARY KEY);
         CREATE TABLE orphan (id INTEGER REFERENCES parent DEFERRABLE INITIALLY DEFERRED)",
    );
    let spoil = "CREATE TRIGGER spoil AFTER UPDATE ON leaf_alloc BEGIN INSERT INTO orphan VALUES (1); END";
    serves_nothing_new_during(&node, |on| drop(database.sql(if on { spoil } else { "DROP TRIGGER spoil" })));
}

#[test]
fn a_commit_that_postgres_refuses_serves_nothing() {
    let (database, node) = one_node(Engine::Postgres);
    database.sql("CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'");
    let spoil = "CREATE CONSTRAINT TRIGGER spoil AFTER UPDATE ON leaf_alloc INITIALLY DEFERRED
                 FOR EACH ROW EXECUTE FUNCTION fail()";
    let mend = "DROP TRIGGER spoil ON leaf_alloc";
    serves_nothing_new_during(&node, |on| drop(database.sql(if on { spoil } else { mend })));
}

#[test]
fn a_full_disk_under_the_embedded_store_serves_nothing() {
    let node = leafd!().with_fillable_disk().start();
    serves_nothing_new_during(&node, |on| node.fill_disk(on));
}

fn a_full_disk_under_the_nodes_marks_serves_nothing(engine: Engine) {
    let database = Database::start(engine);
    let node = leafd!().with_fillable_disk().store(&database).start();
    serves_nothing_new_during(&node, |on| node.fill_disk(on));
}

#[test]
fn a_full_disk_stops_snowflake_ids_at_the_used_time() {
    let mut node = leafd!().with_fillable_disk().start();
    let load = Load::start(&[node.addr()], 1, &["SNOWID"]);
    load.wait_for(5);
    node.fill_disk(true);
    load.wait_for_error("TRYAGAIN");
    node.fill_disk(false);
    load.wait_for(5);
    node.restart();
    load.wait_for(5);
    assert_safe(&load.stop());
}

fn refills_follow_the_address_to_a_new_primary(engine: Engine) {
    let (mut old, mut new) = (Database::start(engine), Database::start(engine));
    let (user, demote) = if engine == Engine::MySql {
        // An account that may do everything could write to a read-only server too.
        old.sql(&format!("CREATE USER app IDENTIFIED BY '{}'; GRANT ALL ON ids.* TO app", Database::PASSWORD));
        ("app", &["SET GLOBAL read_only = ON"][..])
    } else {
        (Database::USER, &["ALTER SYSTEM SET default_transaction_read_only = on", "SELECT pg_reload_conf()"][..])
    };
    let address = Proxy::to(old.addr());
    let node = leafd!().flag("--store", old.url_via(address.addr())).flag("--store-user", user).start();
    node.call("TAG CREATE t STEP 100").ok();
    let mut ids = vec![node.call("NEXTID t").id()];

    new.roll_back(&old.snapshot());
    demote.iter().for_each(|statement| drop(old.sql(statement)));
    let (buffered, refusal) = drain(&node, "NEXTID t");
    refusal.refused("TRYAGAIN", "store");
    address.point_to(new.addr());

    ids.extend(buffered.into_iter().chain(retried(&node, "MNEXTID t 1000").ids()));
    assert_rising(&ids);
    assert!(max_id(&new, "t") > *ids.last().unwrap());
}

fn a_node_frozen_inside_its_transaction_blocks_others_only_briefly(engine: Engine) {
    let (database, [mut frozen, other]) = nodes(engine);
    frozen.call("TAG CREATE t STRICT").ok();
    let load = Load::paced(&[frozen.addr()], 2, &["NEXTID t"], Duration::ZERO);
    let locked = || database.session().try_sql("SELECT 1 FROM leafd_tags FOR UPDATE NOWAIT").is_err();
    eventually("a freeze that catches the row locked", || {
        frozen.thaw();
        load.wait_for(1);
        frozen.freeze();
        locked() && other.call("NEXTID t").code() == Some("TRYAGAIN")
    });

    let caught = Instant::now();
    within(Duration::from_secs(10) + TWO_SECONDS_OR_SO, "the lock to be broken", || {
        other.call("NEXTID t").code().is_none()
    });
    let meanwhile = other.call("NEXTID t").id();
    frozen.thaw();
    load.wait_for(5);
    let history = load.stop();
    assert_safe(&history);
    assert!(
        history.calls.iter().filter(|call| call.began > caught).flat_map(|call| &call.ids).all(|&id| id > meanwhile)
    );
}
