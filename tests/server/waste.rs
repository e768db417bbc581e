//! A refill that fails costs at most one range, however often it is retried.

use leafd_support::{Database, Engine, Proxy, leafd};

use crate::common::max_id;
use crate::scenarios::{Tag, assert_retries_cost_one_range};

on_database_servers!(lost_answers_to_commits_cost_one_range, lost_answers_cost_a_tag_that_is_not_loaded_one_range);

#[test]
fn a_full_disk_costs_no_ids() {
    disk_fills(Tag::Loaded);
}

#[test]
fn a_full_disk_costs_a_tag_that_is_not_loaded_no_ids() {
    disk_fills(Tag::NotLoaded);
}

fn disk_fills(tag: Tag) {
    let database = Database::start(Engine::Postgres);
    let node = leafd!().with_fillable_disk().store(&database).start();
    let row = || max_id(&database, "t");
    let gap = assert_retries_cost_one_range(&node, tag, |on| node.fill_disk(on), &[("the row", &row)]);
    assert_eq!(gap.to, gap.from, "the range that was committed is kept");
}

fn lost_answers_to_commits_cost_one_range(engine: Engine) {
    answers_are_lost(engine, Tag::Loaded);
}

fn lost_answers_cost_a_tag_that_is_not_loaded_one_range(engine: Engine) {
    answers_are_lost(engine, Tag::NotLoaded);
}

fn answers_are_lost(engine: Engine, tag: Tag) {
    let database = Database::start(engine);
    let network = Proxy::to(database.addr());
    let node = leafd!().flag("--store", database.url_in_clear_via(network.addr())).start();
    let fault = |on| if on { network.cut_after("COMMIT") } else { network.heal() };
    assert_retries_cost_one_range(&node, tag, fault, &[("the row", &|| max_id(&database, "t"))]);
}
