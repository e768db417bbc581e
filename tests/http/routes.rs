//! The routes that give and decode IDs.

use leafd_support::{Node, eventually, leafd};
use serde_json::json;

use crate::curl::{get, get_with};

fn with_orders() -> Node {
    let node = leafd!().start();
    node.call("TAG CREATE orders").ok();
    node
}

#[test]
fn both_ports_draw_on_one_sequence() {
    let node = with_orders();
    assert_eq!(get(&node, "/api/segment/get/orders").id(), 1);
    assert_eq!(node.call("NEXTID orders").id(), 2);
    assert_eq!(get(&node, "/api/segment/get/orders/?unknown=1").id(), 3);
    assert_eq!(get_with(&node, "/api/segment/get/orders", &["--data", "a=b"]).id(), 4);
    assert_eq!(get_with(&node, "/api/segment/get/orders", &["--http1.0"]).id(), 5);
    let snowflake = || get(&node, "/api/snowflake/get/test").id();
    assert!([snowflake(), node.call("SNOWID").id(), snowflake()].is_sorted_by(|a, b| a < b));
}

#[test]
fn no_reply_may_be_cached() {
    let node = with_orders();
    for path in ["segment/get/orders", "segment/get/orders?count=20000", "segment/get/missing", "snowflake/get/x"] {
        let response = get(&node, &format!("/api/{path}"));
        assert_eq!(response.header("cache-control"), Some("no-store"), "{path}");
        assert_eq!(response.header("content-type"), Some("text/plain; charset=utf-8"), "{path}");
    }
}

#[test]
fn a_count_gives_one_id_a_line() {
    let node = with_orders();
    assert_eq!(get(&node, "/api/segment/get/orders?count=1").ok(), "1\n");
    assert_eq!(get(&node, "/api/segment/get/orders?count=3").ok(), "2\n3\n4\n");
    assert_eq!(get(&node, "/api/segment/get/orders?count=100000").ids(), Vec::from_iter(5..100_005));
    let snowflakes = get(&node, "/api/snowflake/get/test?count=100000").ids();
    assert!(snowflakes.len() == 100_000 && snowflakes.is_sorted_by(|a, b| a < b));
}

#[test]
fn a_bad_count_is_a_400_that_names_the_cause_and_takes_nothing() {
    let node = with_orders();
    for count in ["0", "100001", "-1", "1.5", "ten", "", "99999999999999999999999"] {
        for route in ["segment/get/orders", "snowflake/get/test"] {
            let cause = format!("count must be a whole number from 1 to 100000, not \"{count}\"");
            get(&node, &format!("/api/{route}?count={count}")).refused(400, "INVALID", &cause);
        }
    }
    assert_eq!(get(&node, "/api/segment/get/orders").id(), 1);
}

#[test]
fn any_tag_works_when_percent_encoded() {
    let node = leafd!().start();
    let tags = [
        ("a/b", "a%2Fb"),
        ("a b", "a%20b"),
        ("订单", "%E8%AE%A2%E5%8D%95"),
        ("a+b", "a+b"),
        ("5%?#/", "5%25%3F%23%2F"),
    ];
    for (start, (tag, encoded)) in (100..).zip(tags) {
        node.client().call_args(&["TAG", "CREATE", tag, "START", &start.to_string()]).ok();
        assert_eq!(get(&node, &format!("/api/segment/get/{encoded}")).id(), start, "{tag}");
    }
}

#[test]
fn a_bad_tag_is_a_400_and_an_unknown_one_is_not_made() {
    let node = leafd!().start();
    let long = "x".repeat(129);
    for (tag, cause) in [("", "empty"), ("%FF", "UTF-8"), ("a%0D%0Ab", "control"), ("%20a", "space"), (&long, "128")] {
        get(&node, &format!("/api/segment/get/{tag}")).refused(400, "INVALID", cause);
    }
    let markup = get(&node, "/api/segment/get/%3Cb%3E");
    markup.refused(404, "NOTAG", "no tag '<b>'");
    assert_eq!(markup.header("x-content-type-options"), Some("nosniff"));
    assert_eq!(node.call("DBSIZE").int(), 0);
    assert_eq!(get(&node, "/api/segment/get/default").id(), 1);
    get(&node, "/api/segment").refused(404, "ERR", "/api/segment/get/TAG");
}

#[test]
fn each_refusal_has_its_status() {
    let node = with_orders();
    node.call("TAG CREATE slow RATE 5").ok();
    get(&node, "/api/segment/get/slow").id();
    eventually("a 429", || {
        let response = get(&node, "/api/segment/get/slow?count=5");
        response.status == 429 && response.body.starts_with("LIMIT") && response.header("retry-after") == Some("1")
    });
    node.call("TAG CREATE full START 9223372036854775806").ok();
    assert_eq!(get(&node, "/api/segment/get/full").id(), i64::MAX - 1);
    get(&node, "/api/segment/get/full").refused(410, "EXHAUSTED", "0 IDs left");
    node.call("TAG DISABLE orders").ok();
    get(&node, "/api/segment/get/orders").refused(403, "DISABLED", "TAG ENABLE");
}

#[test]
fn head_and_other_methods_take_no_id() {
    let node = with_orders();
    for expected in 1..=2 {
        for path in ["segment/get/orders", "segment/get/orders?count=5", "snowflake/get/test"] {
            let head = get_with(&node, &format!("/api/{path}"), &["--head"]);
            assert_eq!((head.status, &*head.body), (200, ""));
            for method in ["PUT", "DELETE", "OPTIONS"] {
                let response = get_with(&node, &format!("/api/{path}"), &["--request", method]);
                assert_eq!((response.status, response.header("allow")), (405, Some("GET, HEAD, POST")));
            }
        }
        assert_eq!(get(&node, "/api/segment/get/orders").id(), expected);
    }
    assert_eq!(get_with(&node, "/api/segment/get/missing", &["--head"]).status, 404);
    assert!(get(&node, "/metrics").ok().contains("leafd_ids_total{kind=\"snowflake\"} 0"));
}

#[test]
fn a_snowflake_id_is_decoded_as_leaf_does_it() {
    // 1,700,000,000,007 is 2023-11-14 22:13:20.007 in UTC.
    let id = (1_700_000_000_007_i64 - 1_288_834_974_657) << 22 | 613 << 12 | 4001;
    let node = leafd!().env("TZ", "CST-8").start();
    assert_eq!(
        get(&node, &format!("/decodeSnowflakeId?snowflakeId={id}")).json(),
        json!({ "timestamp": "1700000000007(2023-11-15 06:13:20.007)", "workerId": "613", "sequenceId": "4001" })
    );
    for query in ["", "?snowflakeId=", "?snowflakeId=abc", "?snowflakeId=-1", "?snowflakeId=9223372036854775808"] {
        let response = get(&node, &format!("/decodeSnowflakeId{query}"));
        response.refused(400, r#"{"errorMsg":"#, "snowflakeId must be a whole number");
    }
}
