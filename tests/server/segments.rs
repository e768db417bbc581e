//! `NEXTID`, `MNEXTID` and `NEXTRANGE` on plain tags.

use leafd_support::{Engine, Reply, leafd};

use crate::common::{assert_rising, drain, max_id, one_node};

on_every_database!(
    every_command_draws_on_one_sequence,
    the_default_tag_is_made_on_first_use,
    an_unknown_tag_is_refused_and_not_made,
    a_row_inserted_by_hand_is_served_at_once,
    the_largest_requests_are_served_whole,
    names_of_any_script_and_punctuation_are_kept_apart,
    a_name_in_another_letter_case_never_gets_the_tags_ids,
    the_last_ids_are_served_and_then_the_tag_is_exhausted,
);

fn every_command_draws_on_one_sequence(engine: Engine) {
    let (database, node) = one_node(engine);
    let mut client = node.client();
    client.call("TAG CREATE orders").ok();
    assert_eq!(client.call("NEXTID orders"), Reply::Int(1));
    assert_eq!(client.call("MNEXTID orders 3"), Reply::Array([2, 3, 4].map(Reply::Int).into()));
    assert_eq!(client.call("NEXTRANGE orders 10"), Reply::Array([5, 14].map(Reply::Int).into()));
    assert_eq!(client.call("INCR orders"), Reply::Int(15));
    assert_eq!(client.call("INCRBY orders 5"), Reply::Int(20));
    assert_eq!(client.call("MNEXTID orders 1"), Reply::Array(vec![Reply::Int(21)]));
    assert_eq!(client.call("NEXTRANGE orders 1").ids(), [22, 22]);
    assert_eq!(client.call("nextId orders"), Reply::Int(23));
    assert_eq!(max_id(&database, "orders"), 1001, "one range of the default step was reserved");
}

fn the_default_tag_is_made_on_first_use(engine: Engine) {
    let (_database, node) = one_node(engine);
    assert_eq!(node.call("NEXTID").id(), 1);
    assert_eq!(node.call("MNEXTID 2").ids(), [2, 3]);
    assert_eq!(node.call("NEXTRANGE 5").ids(), [4, 8]);
    assert_eq!(node.call("NEXTID default").id(), 9);
}

fn an_unknown_tag_is_refused_and_not_made(engine: Engine) {
    let (database, node) = one_node(engine);
    for command in ["NEXTID typo", "MNEXTID typo 5", "NEXTRANGE typo 5"] {
        node.call(command).refused("NOTAG", "TAG CREATE");
    }
    assert_eq!(database.number("SELECT COUNT(*) FROM leaf_alloc"), 0);
    assert!(node.call("TAG LIST").items().is_empty());

    node.call("TAG CREATE typo").ok();
    assert_eq!(node.call("NEXTID typo").id(), 1, "an earlier miss is not remembered");
}

fn a_row_inserted_by_hand_is_served_at_once(engine: Engine) {
    let (database, node) = one_node(engine);
    database.sql("INSERT INTO leaf_alloc (biz_tag, max_id, step, description) VALUES ('manual', 700, 50, 'by hand')");
    assert_eq!(node.call("NEXTID manual").id(), 700);
    assert_eq!(max_id(&database, "manual"), 750);
}

fn the_largest_requests_are_served_whole(engine: Engine) {
    let (database, node) = one_node(engine);
    node.call("TAG CREATE bulk STEP 10").ok();
    let ids = node.call("MNEXTID bulk 100000").ids();
    assert_eq!(ids.len(), 100_000);
    assert_rising(&ids);

    let range = node.call("NEXTRANGE bulk 1000000000").ids();
    assert_eq!(range[1] - range[0] + 1, 1_000_000_000);
    assert!(range[0] > ids[99_999] && range[1] < max_id(&database, "bulk"));
    assert!(node.call("NEXTID bulk").id() > range[1]);
    assert_eq!(database.number("SELECT step FROM leaf_alloc"), 10, "the row's step is the operator's");
}

fn names_of_any_script_and_punctuation_are_kept_apart(engine: Engine) {
    let (_database, mut node) = one_node(engine);
    let (longest, widest) = ("x".repeat(128), "😀".repeat(128));
    let names = ["订单", "two words", "a/b:c", "it's", "back\\slash", "100%", "a_b", "axb", "42", &longest, &widest];
    let first = |index: usize| (index as i64 + 1) * 1_000_000;
    for (index, name) in names.iter().enumerate() {
        node.client().call_args(&["TAG", "CREATE", name, "START", &first(index).to_string()]).ok();
    }
    node.restart();
    for (index, name) in names.iter().enumerate() {
        assert_eq!(node.client().call_args(&["NEXTID", name]).id(), first(index), "{name}");
    }
}

fn a_name_in_another_letter_case_never_gets_the_tags_ids(engine: Engine) {
    let (_database, node) = one_node(engine);
    node.call("TAG CREATE Orders START 500").ok();
    let refusal = node.call("NEXTID orders");
    assert!(
        matches!(&refusal, Reply::Error(text) if text.starts_with("NOTAG") && text.contains("Orders")),
        "{refusal:?}"
    );
    assert_eq!(node.call("NEXTID Orders").id(), 500);
}

fn the_last_ids_are_served_and_then_the_tag_is_exhausted(engine: Engine) {
    let (_database, mut node) = one_node(engine);
    node.call(&format!("TAG CREATE last START {}", i64::MAX - 5)).ok();
    node.call("MNEXTID last 6").refused("EXHAUSTED", "last");
    node.call("NEXTRANGE last 6").refused("EXHAUSTED", "last");

    let (ids, refusal) = drain(&node, "NEXTID last");
    assert_eq!(ids, Vec::from_iter(i64::MAX - 5..i64::MAX), "the refused requests dropped nothing");
    refusal.refused("EXHAUSTED", "last");
    node.restart();
    node.call("INCR last").refused("EXHAUSTED", "last");
}

#[test]
fn ids_become_strings_before_javascript_would_round_them() {
    const EDGE: i64 = 9_000_000_000_000_000;
    let node = leafd!().start();
    let either_side = vec![Reply::Int(EDGE - 1), Reply::Bulk(EDGE.to_string())];
    for tag in ["one", "many", "range"] {
        node.call(&format!("TAG CREATE {tag} START {}", EDGE - 1)).ok();
    }
    assert_eq!(node.client().pipeline(&["NEXTID one", "NEXTID one"]), either_side);
    assert_eq!(node.call("MNEXTID many 2").items(), either_side);
    assert_eq!(node.call("NEXTRANGE range 2").items(), either_side);
    assert_eq!(node.call("INCR one"), Reply::Int(EDGE + 1), "INCR is an integer, as in Redis");
}

#[test]
fn ids_next_to_each_power_of_ten_are_written_exactly() {
    let node = leafd!().start();
    let mut client = node.client();
    for power in 1..=18 {
        let start = 10_i64.pow(power) - 2;
        client.call(&format!("TAG CREATE p{power} START {start}")).ok();
        for id in start..start + 4 {
            client.send(&format!("INCR p{power}"));
            assert_eq!(String::from_utf8_lossy(&client.read_raw()), format!(":{id}\r\n"));
        }
    }
}

#[test]
fn a_wrong_count_is_refused_with_the_limit_and_burns_no_id() {
    let node = leafd!().start();
    let mut client = node.client();
    client.call("TAG CREATE t").ok();
    for (command, most) in
        [("MNEXTID t", 100_000), ("MNEXTID", 100_000), ("MSNOWID", 100_000), ("NEXTRANGE t", 1_000_000_000)]
    {
        for count in [0, -1, most + 1] {
            client.call(&format!("{command} {count}")).refused("INVALID", &most.to_string());
        }
        for count in ["1.5", "ten", "99999999999999999999"] {
            client.call(&format!("{command} {count}")).refused("ERR", "integer");
        }
    }
    assert_eq!(client.call("NEXTID t").id(), 1);
}

#[test]
fn a_bad_name_is_invalid_for_every_command() {
    let node = leafd!().start();
    let mut client = node.client();
    let too_long = "x".repeat(129);
    let names: [(&[u8], &str); 7] = [
        (b"", "empty"),
        (too_long.as_bytes(), "128"),
        (b" padded", "space"),
        (b"padded ", "space"),
        (b"tab\there", "control"),
        (b"forged\r\n:1", "control"),
        (b"\xff\xfe", "UTF-8"),
    ];
    for (name, cause) in names {
        client.call_args(&[b"NEXTID", name]).refused("INVALID", cause);
        client.call_args(&[b"INCR", name]).refused("INVALID", cause);
        client.call_args(&[b"MNEXTID", name, b"2"]).refused("INVALID", cause);
        client.call_args(&[b"NEXTRANGE", name, b"2"]).refused("INVALID", cause);
        client.call_args(&[&b"TAG"[..], b"CREATE", name]).refused("INVALID", cause);
    }
    assert!(client.call("TAG LIST").items().is_empty());
}
