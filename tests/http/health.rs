//! What a balancer sees.

use leafd_support::{Database, Engine, FakeClock, eventually, leafd};

use crate::curl::{get, get_with};

#[test]
fn a_node_whose_clock_is_wrong_is_alive_but_not_ready_until_it_is_put_right() {
    let clock = FakeClock::offset_ms(0);
    let mut node = leafd!().clock(&clock).env("LEAFD_ADMIN_PASSWORD", "grand").start();
    assert_eq!([get(&node, "/healthz").ok(), get(&node, "/readyz").ok()], ["ok\n", "ready\n"]);
    let before = get(&node, "/api/snowflake/get/test").id();
    node.kill();
    clock.set_offset_ms(-3_600_000);
    node.restart();

    assert_eq!(get(&node, "/healthz").status, 200);
    let verdict = get(&node, "/readyz");
    assert_eq!((verdict.status, &*verdict.body), (503, "not ready\n"), "the cause is for admins");
    get_with(&node, "/readyz", &["--user", ":grand"]).refused(503, "not ready: ", "clock");
    get(&node, "/api/snowflake/get/test").refused(503, "CLOCK", "clock");
    assert_eq!(get_with(&node, "/api/snowflake/get/test", &["--head"]).status, 503);
    assert_eq!(get(&node, "/api/segment/get/default").id(), 1);
    let metrics = get_with(&node, "/metrics", &["--user", ":grand"]);
    assert!(metrics.ok().contains("leafd_alarm{alarm=\"clock\"} 1\n") && metrics.body.contains("leafd_ready 0\n"));

    clock.set_offset_ms(0);
    eventually("the node to be ready", || get(&node, "/readyz").status == 200);
    eventually("a snowflake ID", || get(&node, "/api/snowflake/get/test").status == 200);
    assert!(get(&node, "/api/snowflake/get/test").id() > before);
}

#[test]
fn a_tag_is_ready_while_it_can_be_served() {
    let mut database = Database::start(Engine::Postgres);
    let node = leafd!().store(&database).start();
    for command in ["CREATE warm", "CREATE cold", "CREATE off", "DISABLE off"] {
        node.call(&format!("TAG {command}")).ok();
    }
    assert_eq!(get(&node, "/readyz?tag=warm").status, 200);
    assert_eq!(get(&node, "/api/segment/get/warm").id(), 1, "the check took no ID");
    get(&node, "/readyz?tag=missing").refused(503, "not ready", "NOTAG");
    get(&node, "/readyz?tag=off").refused(503, "not ready", "DISABLED");

    database.kill();
    node.wait_for_alarm("store");
    assert_eq!([get(&node, "/readyz").status, get(&node, "/readyz?tag=warm").status], [200, 200]);
    get(&node, "/readyz?tag=cold").refused(503, "not ready", "TRYAGAIN");
    assert_eq!(get(&node, "/api/segment/get/warm?count=999").ids().len(), 999);
    assert_eq!(get(&node, "/readyz?tag=warm").status, 503);
    let dry = get(&node, "/api/segment/get/warm");
    dry.refused(503, "TRYAGAIN", "store");
    assert_eq!(dry.header("retry-after"), Some("1"));

    database.restart();
    eventually("the tag to be ready", || get(&node, "/readyz?tag=warm").status == 200);
    assert!(get(&node, "/api/segment/get/warm").id() > 1000);
}
