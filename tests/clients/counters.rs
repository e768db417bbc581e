//! Redis's commands on keys, where they are not just Redis's own replies (see `parity`).

use std::collections::BTreeSet;

use leafd_support::{Reply, leafd};

#[test]
fn incr_and_nextid_share_one_sequence() {
    let node = leafd!().start();
    let replies = node.client().pipeline(&["INCR a", "NEXTID a", "INCRBY a 3", "MNEXTID a 2", "GET a"]);
    assert_eq!(replies.iter().flat_map(Reply::ids).collect::<Vec<_>>(), [1, 2, 5, 6, 7, 7]);
}

#[test]
fn incr_stays_an_integer_where_nextid_turns_to_text() {
    let node = leafd!().start();
    node.call("SET a 8999999999999998").ok();
    assert_eq!(node.call("NEXTID a"), Reply::Int(8_999_999_999_999_999));
    assert_eq!(node.call("NEXTID a"), Reply::Bulk("9000000000000000".into()));
    assert_eq!(node.call("INCR a"), Reply::Int(9_000_000_000_000_001));
}

#[test]
fn counters_and_what_set_raised_outlive_a_kill() {
    let mut node = leafd!().start();
    node.call("INCRBY a 5").int();
    node.call("SET b 70000").ok();
    node.restart();

    let mark = node.call("GET a").id();
    assert!(mark >= 5);
    assert_eq!(node.call("INCR a").int(), mark + 1);
    assert_eq!(node.call("SETNX b 0").int(), 0);
    assert!(node.call("INCR b").int() > 70_000);
}

#[test]
fn set_never_lowers_a_counter() {
    let mut node = leafd!().start();
    node.call("INCRBY a 100").int();
    node.call("SET a 99").refused("INVALID", "100");
    assert_eq!(node.call("INCR a").int(), 101);
    node.restart();
    assert!(node.call("SET a 50").code().is_some());
    assert!(node.call("INCR a").int() > 101);
}

#[test]
fn set_with_a_value_that_is_no_counter_makes_no_tag() {
    let node = leafd!().start();
    for value in ["hello", "-5", "1.5", "9223372036854775808"] {
        assert!(node.call(&format!("SET a {value}")).code().is_some(), "{value}");
    }
    assert_eq!(node.call("EXISTS a").int(), 0);
}

#[test]
fn nothing_expires() {
    let node = leafd!().start();
    let mut client = node.client();
    client.call("SET day 41 PX 1").ok();
    for expire in ["EXPIRE day 0", "EXPIRE day 60 NX", "PEXPIRE day -1", "EXPIREAT day 1", "PEXPIREAT day 1"] {
        assert_eq!(client.call(expire).int(), 0, "{expire}");
    }
    assert_eq!(client.pipeline(&["TTL day", "PTTL day", "INCR day"]), [-1, -1, 42].map(Reply::Int));
}

#[test]
fn commands_that_would_repeat_ids_are_refused_with_a_reason() {
    let node = leafd!().start();
    let mut client = node.client();
    client.call("INCRBY a 10").int();
    let refused = [
        "DEL a",
        "UNLINK a",
        "DECR a",
        "DECRBY a 1",
        "GETSET a 0",
        "GETDEL a",
        "FLUSHALL",
        "FLUSHDB",
        "RENAME a b",
        "WATCH a",
        "EVAL return 0",
        "EVALSHA 00 0",
    ];
    for command in refused {
        let reply = client.call(command);
        assert!(matches!(&reply, Reply::Error(why) if !why.contains("unknown command")), "{command}: {reply:?}");
    }
    assert_eq!(client.call("INCR a").int(), 11);
}

#[test]
fn a_java_serialized_key_is_refused_with_the_remedy() {
    let node = leafd!().start();
    node.client()
        .call_args(&[&b"INCR"[..], b"\xAC\xED\x00\x05t\x00\x05order"])
        .refused("INVALID", "StringRedisSerializer");
}

#[test]
fn a_request_for_an_id_is_never_refused_with_err() {
    let node = leafd!().start();
    node.call("TAG CREATE off").ok();
    node.call("TAG DISABLE off").ok();
    node.call("INCR off").refused("DISABLED", "off");
    node.call(&format!("INCR {}", "x".repeat(129))).refused("INVALID", "128");
    node.call(&format!("SET full {}", i64::MAX - 10)).ok();
    node.call("INCRBY full 100").refused("EXHAUSTED", "full");
}

#[test]
fn keys_and_scan_follow_redis_patterns() {
    let node = leafd!().start();
    let mut client = node.client();
    client.pipeline(&[
        "INCR a:1",
        "INCR a:2",
        "INCR a:10",
        "INCR a/b/c",
        "INCR B:1",
        "INCR {x,y}",
        "INCR !n",
        "INCR st*r",
    ]);
    let cases: &[(&str, &[&str])] = &[
        ("a*", &["a/b/c", "a:1", "a:10", "a:2"]),
        ("a:?", &["a:1", "a:2"]),
        ("a?b*", &["a/b/c"]),
        ("[aB]:1", &["B:1", "a:1"]),
        ("a:[^1]", &["a:2"]),
        ("a:[2-9]", &["a:2"]),
        ("{x,y}", &["{x,y}"]),
        ("!*", &["!n"]),
        ("st\\*r", &["st*r"]),
        ("b*", &[]),
    ];
    for (pattern, expected) in cases {
        let scan = client.call(&format!("SCAN 0 MATCH {pattern} COUNT 100"));
        for mut found in [client.call(&format!("KEYS {pattern}")).texts(), scan.items()[1].texts()] {
            found.sort();
            assert_eq!(found, *expected, "{pattern}");
        }
    }
}

#[test]
fn scan_finds_every_tag_while_more_are_made() {
    let node = leafd!().start();
    let mut client = node.client();
    let tags: BTreeSet<_> = (0..50).map(|n| format!("old:{n}")).collect();
    client.pipeline(&tags.iter().map(|tag| format!("INCR {tag}")).collect::<Vec<_>>());

    let (mut cursor, mut found) = ("0".to_owned(), BTreeSet::new());
    for round in 0..100 {
        let page = client.call(&format!("SCAN {cursor} COUNT 7"));
        cursor = page.items()[0].text();
        found.extend(page.items()[1].texts());
        if cursor == "0" {
            break;
        }
        client.call(&format!("INCR new:{round}")).int();
    }
    assert_eq!(cursor, "0");
    assert!(found.is_superset(&tags));
    client.call("SCAN nonsense").refused("ERR", "cursor");
}
