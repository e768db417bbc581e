//! A start that is refused changes nothing, and one that is under way keeps its first callers waiting.

use leafd_support::{Database, Engine, Proxy, leafd};

use crate::common::{assert_names, assert_rising, one_node, retried, worker};
use crate::scenarios::{Stop, a_moment, assert_first_commands_wait, assert_refusal_changes_nothing};

on_database_servers!(tag_commands_wait_for_a_store_that_is_being_opened);

/// Makes each function of a [`Stop`] a test of either kind of stop.
macro_rules! after_either_stop {
    ($($test:ident),+ $(,)?) => {
        $(mod $test {
            #[test]
            fn after_a_clean_stop() {
                super::$test(super::Stop::Clean);
            }

            #[test]
            fn after_a_kill() {
                super::$test(super::Stop::Kill);
            }
        })+
    };
}

after_either_stop!(
    a_start_with_another_layout_leaves_the_state_as_it_was,
    a_start_on_a_store_of_another_layout_leaves_the_state_as_it_was,
    a_start_without_the_store_setting_leaves_the_state_as_it_was,
);

#[test]
fn snowflake_ids_do_not_repeat_after_a_start_that_was_refused() {
    // Four IDs a millisecond, so that a few requests borrow the whole second that a node may run ahead.
    let mut node = leafd!().flag("--sequence-bits", "2").flag("--worker-bits", "20").start();
    let mut ids: Vec<_> = (0..6).flat_map(|_| retried(&node, "MSNOWID 1000").ids()).collect();
    assert!(node.terminate().success());
    assert_names(&node.restart_fails(|same| same.flag("--time-bits", "28")), &["layout"]);
    node.restart();
    ids.extend(retried(&node, "MSNOWID 20").ids());
    assert_rising(&ids);
}

fn a_start_with_another_layout_leaves_the_state_as_it_was(stop: Stop) {
    assert_refusal_changes_nothing(leafd!().start(), stop, |same| same.flag("--time-bits", "28"), &["time_bits=28"]);
}

fn a_start_on_a_store_of_another_layout_leaves_the_state_as_it_was(stop: Stop) {
    let (database, founder) = one_node(Engine::Postgres);
    worker(&founder);
    let lone = leafd!().flag("--epoch-ms", "1600000000000").start();
    assert_refusal_changes_nothing(lone, stop, |same| same.store(&database), &["layout", "1288834974657"]);
}

fn a_start_without_the_store_setting_leaves_the_state_as_it_was(stop: Stop) {
    let (_database, node) = one_node(Engine::Postgres);
    assert_refusal_changes_nothing(node, stop, |same| same.without("--store"), &["another store"]);
}

#[test]
fn tag_commands_wait_for_the_embedded_store_to_be_made() {
    assert_first_commands_wait(leafd!(), || ());
}

fn tag_commands_wait_for_a_store_that_is_being_opened(engine: Engine) {
    let database = Database::start(engine);
    let network = Proxy::to(database.addr());
    network.freeze();
    assert_first_commands_wait(leafd!().flag("--store", database.url_via(network.addr())), || {
        a_moment();
        network.heal();
    });
}
