//! What the kinds of tag refuse.

use leafd_support::{Engine, Reply, leafd};

use crate::common::{assert_names, one_node};

on_every_database!(java_leaf_sees_no_row_for_a_special_kind, a_special_tag_that_also_has_a_leaf_row_is_refused);

const SPECIAL: [(&str, &str); 3] = [("strict", "STRICT"), ("scrambled", "SCRAMBLE"), ("strided", "STRIDE 2 OFFSET 1")];

fn java_leaf_sees_no_row_for_a_special_kind(engine: Engine) {
    let (database, mut node) = one_node(engine);
    for (kind, options) in SPECIAL {
        node.call(&format!("TAG CREATE {kind} {options} STEP 30 DESC kept")).ok();
        node.call(&format!("INCR {kind}")).id();
    }
    node.restart();
    for (kind, _) in SPECIAL {
        let info = node.call(&format!("TAG INFO {kind}"));
        assert_eq!(["kind", "step", "description"].map(|name| info.field(name).text()), [kind, "30", "kept"]);
    }
    assert_eq!(database.number("SELECT COUNT(*) FROM leaf_alloc"), 0);
}

fn a_special_tag_that_also_has_a_leaf_row_is_refused(engine: Engine) {
    let (database, node) = one_node(engine);
    for (kind, options) in SPECIAL {
        node.call(&format!("TAG CREATE {kind} {options}")).ok();
        database.sql(&format!("INSERT INTO leaf_alloc (biz_tag, max_id, step) VALUES ('{kind}', 1, 10)"));
        node.call(&format!("NEXTID {kind}")).refused("INVALID", "Leaf's table");
    }
}

#[test]
fn options_that_conflict_say_why() {
    let node = leafd!().start();
    let conflicts = [
        ("STRICT SCRAMBLE", "SCRAMBLE"),
        ("SCRAMBLE STRIDE 2 OFFSET 0", "STRIDE"),
        ("STRICT STRIDE 2 OFFSET 0", "STRIDE"),
        ("DIGITS 8", "SCRAMBLE"),
        ("SCRAMBLE DIGITS 5", "18"),
        ("SCRAMBLE DIGITS 19", "18"),
        ("SCRAMBLE DIGITS 6 START 900001", "START"),
        ("STRIDE 2", "OFFSET"),
        ("OFFSET 1", "STRIDE"),
        ("STRIDE 2 OFFSET 2", "OFFSET"),
        ("STRIDE 2 OFFSET -1", "OFFSET"),
        ("STRIDE 0 OFFSET 0", "STRIDE"),
    ];
    for (options, word) in conflicts {
        let reply = node.call(&format!("TAG CREATE t {options}"));
        let Reply::Error(message) = &reply else { panic!("{options}: {reply:?}") };
        assert!(matches!(reply.code(), Some("INVALID" | "ERR")), "{options}: {message}");
        assert_names(message, &[word]);
    }
    assert!(node.call("TAG LIST").items().is_empty());
}

#[test]
fn requests_that_a_kind_cannot_serve_are_invalid_and_burn_nothing() {
    let node = leafd!().start();
    for tag in ["mixed SCRAMBLE DIGITS 6", "odd STRIDE 2 OFFSET 1", "plain"] {
        node.call(&format!("TAG CREATE {tag}")).ok();
    }
    let refusals = [
        ("NEXTRANGE mixed 5", "consecutive"),
        ("INCRBY mixed 2", "consecutive"),
        ("NEXTRANGE odd 5", "consecutive"),
        ("INCRBY odd 2", "consecutive"),
        ("TAG RAISE mixed 500", "scrambled"),
        ("SET mixed 500", "scrambled"),
        ("TAG DECODE plain 123456", "scrambled"),
        ("TAG DECODE mixed 99999", "digits"),
        ("TAG DECODE mixed 1000000", "digits"),
    ];
    for (command, word) in refusals {
        node.call(command).refused("INVALID", word);
    }
    assert_eq!(node.call("NEXTID odd").id(), 1);
    assert_eq!(node.call(&format!("TAG DECODE mixed {}", node.call("NEXTID mixed").id())).id(), 1);
}
