//! A refill that fails moves the witness by at most one range, however often it is retried.

use leafd_support::{Node, Proxy, Reply};

use crate::cluster::Cluster;
use crate::common::max_id;
use crate::scenarios::{Gap, Tag, assert_retries_cost_one_range};

const AT_THE_WRITE: &str = "CREATE TRIGGER spoil BEFORE UPDATE ON leaf_alloc FOR EACH ROW EXECUTE FUNCTION fail()";
const AT_THE_COMMIT: &str = "CREATE CONSTRAINT TRIGGER spoil AFTER UPDATE ON leaf_alloc INITIALLY DEFERRED
                             FOR EACH ROW EXECUTE FUNCTION fail()";

#[track_caller]
fn assert_one_range(cluster: &Cluster, node: &Node, tag: Tag, fault: impl Fn(bool)) -> Gap {
    let row = || max_id(&cluster.database, "t");
    let witness = || cluster.key("tags/t")["high"].as_i64().unwrap_or(0);
    let gap = assert_retries_cost_one_range(node, tag, fault, &[("the row", &row), ("the witness", &witness)]);
    assert!(cluster.take_witnessed(node, "t", 1) > gap.to);
    gap
}

fn database_fails(trigger: &str, tag: Tag) {
    let cluster = Cluster::start();
    let node = cluster.node().start();
    cluster.database.sql("CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END'");
    let fault = |on| drop(cluster.database.sql(if on { trigger } else { "DROP TRIGGER spoil ON leaf_alloc" }));
    assert_one_range(&cluster, &node, tag, fault);
}

#[test]
fn refused_writes_cost_one_range() {
    database_fails(AT_THE_WRITE, Tag::Loaded);
}

#[test]
fn refused_writes_cost_a_tag_that_is_not_loaded_one_range() {
    database_fails(AT_THE_WRITE, Tag::NotLoaded);
}

#[test]
fn refused_commits_cost_one_range() {
    database_fails(AT_THE_COMMIT, Tag::Loaded);
}

#[test]
fn lost_answers_to_commits_cost_one_range() {
    let cluster = Cluster::start();
    let network = Proxy::to(cluster.database.addr());
    let node = cluster.node().flag("--store", cluster.database.url_in_clear_via(network.addr())).start();
    assert_one_range(&cluster, &node, Tag::Loaded, |on| if on { network.cut_after("COMMIT") } else { network.heal() });
}

#[test]
fn a_full_disk_costs_no_ids() {
    let cluster = Cluster::start();
    let node = cluster.node().with_fillable_disk().start();
    let gap = assert_one_range(&cluster, &node, Tag::Loaded, |on| node.fill_disk(on));
    assert_eq!(gap.to, gap.from, "the range that was committed is kept");
}

#[test]
fn a_row_that_the_store_refuses_costs_the_rest_of_its_batch_nothing() {
    let cluster = Cluster::start();
    let node = cluster.node().flag("--threads", "1").start();
    cluster.database.sql(
        "INSERT INTO leaf_alloc (biz_tag, max_id, step) SELECT 't' || n, 1, 100 FROM generate_series(1, 60) AS n;
         ALTER TABLE leaf_alloc ADD CHECK (biz_tag <> 't30' OR max_id = 1)",
    );
    let mut replies = node.client().pipeline(&Vec::from_iter((1..=60).map(|n| format!("NEXTID t{n}"))));
    replies.remove(29).refused("INVALID", "the store refuses");
    assert_eq!(replies, vec![Reply::Int(1); 59]);
    assert_eq!(node.info("rewinds"), "0");
}
