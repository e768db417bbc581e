//! `leafd import` from one store to another.

use std::process::{Command, Output};

use leafd_support::{Database, Engine, NodeBuilder, Reply, leafd, run, within};

use crate::common::{TWO_SECONDS_OR_SO, assert_distinct, assert_names, max_id, one_node};

fn command(from: &str, to: &Database) -> Command {
    let mut command = leafd!().without("--listen").without("--http").env("LEAFD_STORE", to.url()).command();
    command.args(["import", from]);
    command
}

fn import(from: &str, to: &Database, options: &[&str]) -> Output {
    command(from, to).args(options).output().unwrap()
}

/// What a successful import printed.
#[track_caller]
fn imported(from: &Database, to: &Database, options: &[&str]) -> String {
    let output = import(&from.url(), to, options);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_kind_is_carried_through_all_three_databases() {
    let tags =
        ["plain STEP 40 DESC 订单 RATE 90000", "strict STRICT", "mixed SCRAMBLE DIGITS 6", "odd STRIDE 2 OFFSET 1"];
    let (mut source, mut node) = one_node(Engine::Sqlite);
    tags.iter().chain(&["off"]).for_each(|tag| node.call(&format!("TAG CREATE {tag}")).ok());
    node.call("TAG DISABLE off").ok();
    let names = tags.map(|tag| tag.split(' ').next().unwrap());
    let mut ids = names.map(|name| node.call(&format!("MNEXTID {name} 3000")).ids());

    for engine in [Engine::MySql, Engine::Postgres, Engine::Sqlite] {
        node.kill();
        let target = Database::start(engine);
        imported(&source, &target, &[]);
        node = leafd!().store(&target).start();
        source = target;
        for (name, ids) in names.iter().zip(&mut ids) {
            ids.extend(node.call(&format!("MNEXTID {name} 3000")).ids());
        }
        let plain = node.call("TAG INFO plain");
        assert_eq!(["step", "description", "rate_limit"].map(|name| plain.field(name).text()), ["40", "订单", "90000"]);
        assert_eq!(node.call("TAG INFO strict").field("kind").text(), "strict");
        assert_eq!(node.call(&format!("TAG DECODE mixed {}", ids[2][0])).id(), 1, "the key came along");
        node.call("NEXTID off").refused("DISABLED", "off");
    }
    let [plain, strict, mixed, odd] = ids;
    assert!(odd.iter().all(|id| id % 2 == 1));
    [plain, strict, odd].iter().for_each(|ids| crate::common::assert_rising(ids));
    assert_distinct(mixed);
}

#[test]
fn the_embedded_store_moves_to_a_shared_database() {
    let mut lone = leafd!().start();
    let last = lone.call("INCRBY orders 5000").int();
    lone.terminate();
    let shared = Database::start(Engine::Postgres);
    let mut command = leafd!().without("--listen").without("--http").command();
    command.args(["import", &format!("sqlite://{}/leafd.db", lone.data_dir().display())]);
    run(command.args(["--store", &shared.url(), "--data-dir"]).arg(lone.data_dir()));

    assert!(leafd!().store(&shared).start().call("NEXTID orders").id() > last);
    lone.restart_with(|builder| builder.store(&shared));
    assert!(lone.call("NEXTID orders").id() > last);

    let into_leftover = leafd!().data_dir(lone.data_dir()).command().args(["import", &shared.url()]).output().unwrap();
    assert!(!into_leftover.status.success(), "{into_leftover:?}");
    assert_names(&String::from_utf8_lossy(&into_leftover.stderr), &["serves from postgres://", "--store"]);
}

#[test]
fn it_only_raises_and_can_be_run_again() {
    let [(source, from), (target, to)] = [Engine::Sqlite; 2].map(one_node);
    for (node, ahead, behind) in [(&from, 9000, 10), (&to, 20, 7000)] {
        node.call(&format!("TAG CREATE ahead START {ahead}")).ok();
        node.call(&format!("TAG CREATE behind START {behind}")).ok();
    }
    for summary in ["0 made, 2 raised, 0 unchanged", "0 made, 0 raised, 2 unchanged"] {
        assert_names(&imported(&source, &target, &[]), &[summary, &format!("{}\" still serves", from.addr())]);
        assert_eq!([max_id(&target, "ahead"), max_id(&target, "behind")], [9000, 7000]);
    }

    assert_eq!(to.call("NEXTID ahead").id(), 9000);
    from.call("TAG RAISE ahead 5000000").ok();
    imported(&source, &target, &[]);
    within(TWO_SECONDS_OR_SO, "the running node to drop its buffer", || to.call("NEXTID ahead").id() > 5_000_000);
}

#[test]
fn it_finishes_though_nobody_reads_what_it_prints() {
    let [(source, from), (target, to)] = [Engine::Sqlite; 2].map(one_node);
    let creations: Vec<_> = (0..300).map(|tag| format!("TAG CREATE t{tag}")).collect();
    from.client().pipeline(&creations).iter().for_each(Reply::ok);
    let (_, closed) = std::io::pipe().unwrap();
    assert!(command(&source.url(), &target).stdout(closed).status().unwrap().success());
    assert_eq!(to.call("DBSIZE").int(), 300);
}

#[test]
fn match_margin_and_dry_run_do_as_they_say() {
    let [(source, from), (target, to)] = [Engine::Sqlite; 2].map(one_node);
    from.call("TAG CREATE order:eu START 100").ok();
    from.call("TAG CREATE user START 100").ok();
    assert_names(&imported(&source, &target, &["--dry-run"]), &["order:eu", "user"]);
    assert!(to.call("TAG LIST").items().is_empty());

    imported(&source, &target, &["--match", "order:*", "--margin", "5000"]);
    assert_eq!(to.call("TAG LIST").texts(), ["order:eu"]);
    assert_eq!(to.call("NEXTID order:eu").id(), 5100);
}

#[test]
fn a_tag_of_another_kind_or_key_is_a_conflict() {
    let [(source, from), (target, to)] = [Engine::Sqlite; 2].map(one_node);
    let tags = [
        ("kind", "STRICT", ""),
        ("secret", "SCRAMBLE", "SCRAMBLE"),
        ("lane", "STRIDE 2 OFFSET 0", "STRIDE 2 OFFSET 1"),
    ];
    for (name, there, here) in tags {
        from.call(&format!("TAG CREATE {name} {there}")).ok();
        from.call(&format!("MNEXTID {name} 50")).ids();
        to.call(&format!("TAG CREATE {name} {here}")).ok();
    }
    let output = import(&source.url(), &target, &[]);
    assert!(!output.status.success(), "{output:?}");
    assert_names(&String::from_utf8_lossy(&[output.stdout, output.stderr].concat()), &["kind", "secret", "lane"]);
    for (name, ..) in tags {
        assert_eq!(to.call(&format!("TAG INFO {name}")).field("max_id").id(), 1);
    }
}

#[test]
fn a_leaf_table_is_read_and_left_untouched() {
    let source = Database::start(Engine::MySql);
    source.sql(include_str!("../fixtures/leaf_desc.sql"));
    let (target, node) = one_node(Engine::Postgres);
    imported(&source, &target, &[]);
    assert_eq!(node.call("NEXTID Shipment").id(), 7_500_001);
    assert_eq!(node.call("TAG INFO Shipment").field("description").text(), "parcels");
    assert_eq!(source.sql("SHOW TABLES"), [["leaf_alloc"]]);
    assert_eq!(max_id(&source, "Shipment"), 7_500_001);
}

#[test]
fn a_mistyped_source_is_an_error_and_not_an_empty_store() {
    let dir = tempfile::tempdir().unwrap();
    let missing = dir.path().join("typo.db");
    let output = import(&format!("sqlite://{}", missing.display()), &Database::start(Engine::Sqlite), &[]);
    assert!(!output.status.success() && !missing.exists(), "{output:?}");
    assert_names(&String::from_utf8_lossy(&output.stderr), &["typo.db"]);
}

#[test]
fn a_deleted_tag_stays_deleted_and_keeps_its_mark() {
    let (source, mut node) = one_node(Engine::Sqlite);
    let last = node.call("INCRBY gone 70").int();
    node.kill();
    source.sql("DELETE FROM leaf_alloc");
    let target = Database::start(Engine::Sqlite);
    imported(&source, &target, &[]);
    let fresh = leafd!().store(&target).start();
    fresh.call("NEXTID gone").refused("NOTAG", "gone");
    assert!(fresh.call("INCR gone").int() > last);
}

on_database_servers!(an_account_that_cannot_see_every_tag_imports_none);

fn an_account_that_cannot_see_every_tag_imports_none(engine: Engine) {
    let ((source, from), target) = (one_node(engine), Database::start(Engine::Sqlite));
    from.call("TAG CREATE version STRICT").ok();
    let login = if engine == Engine::MySql { "IDENTIFIED BY" } else { "PASSWORD" };
    source.sql(&format!("CREATE USER app {login} 'narrow'; GRANT SELECT, UPDATE ON leaf_alloc TO app"));
    let output = import(&source.url_as("app", "narrow"), &target, &[]);
    assert!(!output.status.success(), "{output:?}");
    assert_names(&String::from_utf8_lossy(&output.stderr), &["leafd_tags", "SELECT"]);
}

#[test]
fn a_row_whose_name_is_no_tag_is_listed_as_skipped() {
    let ((source, _node), target) = (one_node(Engine::Sqlite), Database::start(Engine::Sqlite));
    source.sql("INSERT INTO leaf_alloc (biz_tag, max_id, step) VALUES ('pad ', 7000, 10)");
    assert_names(&imported(&source, &target, &[]), &["skipped \"pad \"", "space", "1 skipped"]);
}

#[test]
fn a_margin_that_would_use_a_tag_up_is_refused() {
    let [(source, from), (target, to)] = [Engine::Sqlite; 2].map(one_node);
    from.call("TAG CREATE pin SCRAMBLE DIGITS 6").ok();
    let first = from.call("NEXTID pin").id();
    let output = import(&source.url(), &target, &["--margin", "1000000"]);
    assert!(!output.status.success(), "{output:?}");
    assert_names(&String::from_utf8_lossy(&output.stdout), &["refused \"pin\"", "margin"]);
    imported(&source, &target, &[]);
    assert_ne!(to.call("NEXTID pin").id(), first);
}

#[test]
fn it_names_its_target_and_makes_no_store_that_nobody_asked_for() {
    let ((source, _from), home) = (one_node(Engine::Sqlite), tempfile::tempdir().unwrap());
    let try_import = |builder: NodeBuilder| {
        let output = builder.env("XDG_DATA_HOME", home.path()).command().args(["import", &source.url()]).output();
        let Output { status, stdout, stderr } = output.unwrap();
        (status.success(), String::from_utf8([stdout, stderr].concat()).unwrap())
    };
    let (succeeded, output) = try_import(leafd!());
    assert!(!succeeded && output.contains("--data-dir") && !home.path().join("leafd").exists(), "{output}");

    let mut node = leafd!().start();
    let store = node.data_dir().join("leafd.db");
    let (succeeded, output) = try_import(leafd!().data_dir(node.data_dir()));
    assert!(succeeded && output.contains(&format!("into sqlite://{}", store.display())), "{output}");

    node.terminate();
    std::fs::remove_file(&store).unwrap();
    let (succeeded, output) = try_import(leafd!().data_dir(node.data_dir()));
    assert!(!succeeded && output.contains("--adopt") && !store.exists(), "{output}");
    assert!(try_import(leafd!().data_dir(node.data_dir()).switch("--adopt")).0 && store.exists());
}
