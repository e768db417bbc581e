//! Tables that Java Leaf made, and Java Leaf's transaction running beside leafd.

use std::thread;

use leafd_support::{Database, Engine, Load, Reply, Session, leafd, within};

use crate::common::{TWO_SECONDS_OR_SO, assert_distinct, assert_names, assert_rising, drain, max_id, nodes, worker};

const DESCRIPTION_SHAPE: &str = include_str!("../fixtures/leaf_description.sql");
const DESC_SHAPE: &str = include_str!("../fixtures/leaf_desc.sql");

on_every_database!(
    two_nodes_and_java_leaf_share_a_table,
    a_counter_beyond_63_bits_is_exhausted_and_never_written,
    a_step_beyond_63_bits_does_not_wrap,
    a_counter_that_is_null_negative_or_fractional_is_served,
);

fn existing(table: &str) -> Database {
    let database = Database::start(Engine::MySql);
    database.sql(table);
    database
}

/// What Java Leaf does for a segment.
fn reserve_as_leaf(session: &mut Session, tag: &str) -> std::ops::Range<i64> {
    session.sql("BEGIN");
    session.sql(&format!("UPDATE leaf_alloc SET max_id = max_id + step WHERE biz_tag = '{tag}'"));
    let row = session.sql(&format!("SELECT max_id, step FROM leaf_alloc WHERE biz_tag = '{tag}'")).remove(0);
    session.sql("COMMIT");
    let [end, step] = [0, 1].map(|column| row[column].parse::<i64>().unwrap());
    end - step..end
}

fn two_nodes_and_java_leaf_share_a_table(engine: Engine) {
    let (database, nodes) = nodes::<2>(engine);
    assert_ne!(worker(&nodes[0]), worker(&nodes[1]));
    let mut session = database.session();
    // Refills grow rare as the step adapts, so each round starts on a new tag.
    for tag in (0..10).map(|round| format!("t{round}")) {
        session.sql(&format!("INSERT INTO leaf_alloc (biz_tag, max_id, step) VALUES ('{tag}', 1, 10)"));
        let commands = [format!("NEXTID {tag}"), format!("MNEXTID {tag} 15")];
        let load = Load::start(&nodes.each_ref().map(|node| node.addr()), 2, &[&commands[0], &commands[1]]);
        let mut ids = Vec::new();
        thread::scope(|scope| {
            let waiter = scope.spawn(|| nodes.iter().for_each(|node| load.wait_for_node(node.addr(), 40)));
            while !waiter.is_finished() || ids.len() < 100 {
                ids.extend(reserve_as_leaf(&mut session, &tag));
                // SQLite's lock has no queue, so a writer that never pauses would keep it.
                thread::sleep(std::time::Duration::from_millis(2));
            }
        });
        let history = load.stop();
        history.assert_no_errors();
        history.assert_ordered_per_node();
        assert_distinct([ids, history.ids()].concat());
    }
    assert!(nodes.iter().all(|node| !node.alarms().iter().any(|alarm| alarm == "rewind")));
}

#[test]
fn both_shapes_are_served_and_left_unaltered() {
    for (table, comment) in [(DESCRIPTION_SHAPE, "description"), (DESC_SHAPE, "`desc`")] {
        let database = existing(table);
        let definition = database.sql("SHOW CREATE TABLE leaf_alloc");
        let node = leafd!().store(&database).start();
        assert_eq!(node.call("NEXTID Shipment").id(), 7_500_001);
        assert_eq!(reserve_as_leaf(&mut database.session(), "Shipment"), 7_500_501..7_501_001);
        assert_eq!(node.call("TAG INFO Shipment").field("description").text(), "parcels");

        node.call("TAG CREATE refund STEP 20 DESC first").ok();
        node.call("TAG SET refund DESC second").ok();
        let row = database.sql(&format!("SELECT step, {comment} FROM leaf_alloc WHERE biz_tag = 'refund'"));
        assert_eq!(row, [["20", "second"]]);
        assert_eq!(database.sql("SHOW CREATE TABLE leaf_alloc"), definition);
    }
}

#[test]
fn odd_rows_are_served_safely() {
    let database = existing(DESCRIPTION_SHAPE);
    let node = leafd!().store(&database).start();
    assert_eq!(node.call("NEXTID starts-at-zero").id(), 1);
    assert_eq!(node.call("NEXTID 用户").id(), 1);
    assert_eq!(node.call("NEXTID huge"), Reply::Bulk("2000000000000000000".into()));

    let (ids, refusal) = drain(&node, "NEXTID five-left");
    assert_eq!(ids, Vec::from_iter(i64::MAX - 5..i64::MAX));
    refusal.refused("EXHAUSTED", "five-left");

    assert_rising(&node.client().pipeline(&["NEXTID no-step"; 100]).iter().map(Reply::id).collect::<Vec<_>>());
    assert_eq!(database.number("SELECT step FROM leaf_alloc WHERE biz_tag = 'no-step'"), 0);
}

/// A table for each of the engine's types that can hold 2^63 or more.
fn wide_tables(engine: Engine) -> impl Iterator<Item = Database> {
    let types: &[&str] = match engine {
        Engine::Sqlite => &["BIGINT"],
        Engine::MySql => &["BIGINT UNSIGNED", "DECIMAL(30)"],
        Engine::Postgres => &["NUMERIC"],
    };
    types.iter().map(move |number| table_of(engine, number))
}

fn table_of(engine: Engine, number: &str) -> Database {
    let database = Database::start(engine);
    database.sql(&format!(
        "CREATE TABLE leaf_alloc (biz_tag VARCHAR(128) PRIMARY KEY, max_id {number}, step {number}, description TEXT)"
    ));
    database
}

fn a_counter_beyond_63_bits_is_exhausted_and_never_written(engine: Engine) {
    for database in wide_tables(engine) {
        // SQLite keeps such a number as a REAL.
        let far = "18000000000000000000";
        database
            .sql(&format!("INSERT INTO leaf_alloc VALUES ('near', 9223372036854775900, 9, ''), ('far', {far}, 9, '')"));
        let node = leafd!().store(&database).start();
        let source = table_of(Engine::Sqlite, "BIGINT");
        source.sql("INSERT INTO leaf_alloc VALUES ('near', 500, 9, ''), ('far', 500, 9, '')");

        for tag in ["near", "far"] {
            node.call(&format!("NEXTID {tag}")).refused("EXHAUSTED", tag);
            for command in ["SET _ STEP 5", "SET _ DESC new", "RAISE _ 70", "DISABLE _", "ENABLE _"] {
                node.call(&format!("TAG {}", command.replace('_', tag))).ok();
            }
            node.call(&format!("INCR {tag}")).refused("EXHAUSTED", tag);
        }
        import(&source, &database);
        let untouched =
            format!("max_id = CASE biz_tag WHEN 'far' THEN {far} ELSE 9223372036854775900 END AND step = 5");
        assert_eq!(database.number(&format!("SELECT COUNT(*) FROM leaf_alloc WHERE {untouched}")), 2);

        import(&database, &source);
        assert_eq!([max_id(&source, "near"), max_id(&source, "far")], [i64::MAX; 2], "a copy is exhausted too");
    }
}

fn import(from: &Database, to: &Database) {
    let mut command = leafd!().without("--listen").without("--http").env("LEAFD_STORE", to.url()).command();
    let output = command.args(["import", &from.url()]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

fn a_step_beyond_63_bits_does_not_wrap(engine: Engine) {
    for database in wide_tables(engine) {
        database.sql("INSERT INTO leaf_alloc VALUES ('t', 1, 18000000000000000000, '')");
        let node = leafd!().store(&database).start();
        assert_eq!(node.call("NEXTID t").id(), 1);
        assert!(max_id(&database, "t") > i64::MAX / 101, "the largest range is 1% of what is left");
        node.call("TAG SET t DESC new").ok();
        assert_eq!(database.number("SELECT COUNT(*) FROM leaf_alloc WHERE step = 18000000000000000000"), 1);
    }
}

/// An UPDATE names the counter that was read, which here is not quite what the row holds.
fn a_counter_that_is_null_negative_or_fractional_is_served(engine: Engine) {
    let database = table_of(engine, "DECIMAL(20, 1)");
    database.sql("INSERT INTO leaf_alloc VALUES ('null', NULL, 9, ''), ('minus', -5, 9, ''), ('part', 7.2, 9, '')");
    let node = leafd!().store(&database).start();
    assert_eq!(["null", "minus", "part"].map(|tag| node.call(&format!("NEXTID {tag}")).id()), [1, 1, 7]);
}

#[test]
fn a_collation_that_ignores_case_does_not_merge_names() {
    let database = existing(DESCRIPTION_SHAPE);
    let node = leafd!().store(&database).start();
    for command in ["NEXTID shipment", "INCR shipment", "TAG CREATE shipment", "TAG RAISE shipment 9000000"] {
        let reply = node.call(command);
        assert!(matches!(&reply, Reply::Error(text) if text.contains("Shipment")), "{command}: {reply:?}");
    }
    assert_eq!(max_id(&database, "Shipment"), 7_500_001);
    assert_eq!(node.call("NEXTID Shipment").id(), 7_500_001);
}

#[test]
fn an_account_that_may_only_select_and_update_serves_both_shapes() {
    for table in [DESCRIPTION_SHAPE, DESC_SHAPE] {
        let database = existing(table);
        database.sql("CREATE USER app IDENTIFIED BY 'narrow'; GRANT SELECT, UPDATE ON ids.leaf_alloc TO app");
        serves_plain_tags_only(&database);
    }
}

#[test]
fn an_account_that_may_only_select_and_update_serves_on_postgres() {
    let database = Database::start(Engine::Postgres);
    database.sql(
        "CREATE TABLE leaf_alloc (biz_tag text PRIMARY KEY, max_id bigint, step int, description text,
             update_time timestamp);
         INSERT INTO leaf_alloc VALUES ('Shipment', 7500001, 500, 'parcels', now());
         REVOKE CREATE ON SCHEMA public FROM PUBLIC;
         CREATE USER app PASSWORD 'narrow';
         GRANT SELECT, UPDATE ON leaf_alloc TO app",
    );
    serves_plain_tags_only(&database);
}

fn serves_plain_tags_only(database: &Database) {
    let mut node = leafd!().flag("--store", database.url_as("app", "narrow")).start();
    let ids = node.call("MNEXTID Shipment 2000").ids();
    assert_eq!(ids, Vec::from_iter(7_500_001..7_502_001));
    assert!(node.call("TAG LIST").texts().contains(&"Shipment".to_owned()));
    for command in ["TAG CREATE new", "TAG CREATE new STRICT", "TAG DISABLE Shipment", "INCR new"] {
        node.call(command).refused("INVALID", "privilege");
    }
    node.call("SNOWID").refused("TRYAGAIN", "--worker-id");

    node.restart_with(|builder| builder.flag("--worker-id", "9"));
    assert_eq!(worker(&node), 9, "a pinned worker needs no table");
    assert!(node.call("NEXTID Shipment").id() > ids[1999]);
    database.sql("DELETE FROM leaf_alloc");
    within(TWO_SECONDS_OR_SO, "NOTAG", || node.call("NEXTID Shipment").code() == Some("NOTAG"));
}

#[test]
fn a_myisam_table_is_refused_by_name() {
    let database = existing(&DESC_SHAPE.replace("InnoDB", "MyISAM"));
    assert_names(&leafd!().store(&database).start_fails(), &["MyISAM", "leaf_alloc"]);
    assert_eq!(max_id(&database, "Shipment"), 7_500_001);
}

#[test]
fn leafs_jdbc_url_works_with_the_account_given_apart() {
    let database = existing(DESCRIPTION_SHAPE);
    let options = "useUnicode=true&characterEncoding=utf8&useSSL=false&serverTimezone=UTC";
    let node = leafd!()
        .flag("--store", format!("jdbc:mysql://{}/ids?{options}", database.addr()))
        .flag("--store-user", Database::USER)
        .env("LEAFD_STORE_PASSWORD", Database::PASSWORD)
        .start();
    assert_eq!(node.call("NEXTID 用户").id(), 1);
}

#[test]
fn a_new_account_with_default_authentication_logs_in_without_tls() {
    // Its first login finds nothing in the cache of MySQL's caching_sha2_password, and so needs the RSA exchange.
    let database = existing(DESC_SHAPE);
    database.sql("CREATE USER app IDENTIFIED BY 'p@ss/word'; GRANT ALL ON ids.* TO app");
    let url = format!("{}?ssl-mode=DISABLED", database.url_as("app", "p%40ss%2Fword"));
    assert_eq!(leafd!().flag("--store", url).start().call("NEXTID voucher").id(), 1);
}
