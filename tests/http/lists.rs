//! The dashboard's lists, which the server searches, sorts and pages.

use leafd_support::{Database, Engine, Node, eventually, leafd};
use serde_json::{Value, json};

use crate::curl::get;

fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(|item| item["name"].as_str().unwrap()).collect()
}

fn tags(node: &Node, query: &str) -> Value {
    get(node, &format!("/dashboard/tags.json?{query}")).json()
}

#[test]
fn a_table_of_100_000_rows_comes_a_page_at_a_time() {
    let database = Database::start(Engine::Postgres);
    let node = leafd!().store(&database).start();
    database.sql(
        "INSERT INTO leaf_alloc (biz_tag, max_id, step) SELECT 'Tag-' || n, n, 10 FROM generate_series(100000, 199999) n",
    );
    let rows = |query: &str| get(&node, &format!("/dashboard/rows.json?{query}")).json();
    let second = rows("page=2");
    assert_eq!([&second["matches"], &second["pages"]], [100_000, 5000]);
    assert_eq!(names(&second), Vec::from_iter((100_020..100_040).map(|n| format!("Tag-{n}"))));
    assert_eq!(names(&rows("page=999999")).last(), Some(&"Tag-199999"));
    assert_eq!(rows("q=G-1234")["matches"], 100);
    assert_eq!(rows("q=%25"), json!({ "matches": 0, "page": 1, "pages": 1, "items": [] }));

    // The names are kept for a while, but the rows are not.
    database.sql("UPDATE leaf_alloc SET max_id = 9007199254740993 WHERE biz_tag = 'Tag-154321'");
    assert_eq!(rows("q=154321")["items"][0]["maxId"], "9007199254740993");
}

#[test]
fn every_order_pages_through_every_tag_once() {
    let node = leafd!().start();
    let mut client = node.client();
    // Tag n has given 1 + 7n % 45 IDs, and has used n / 92 of its space.
    for n in 0..45_u64 {
        client.call(&format!("TAG CREATE t{n:02} START {}", 1 + n * 10_u64.pow(17))).ok();
        client.call(&format!("MNEXTID t{n:02} {}", 1 + 7 * n % 45));
    }
    eventually("every tag to be idle", || {
        tags(&node, "")["list"]["items"][0]["name"] == "t32" && tags(&node, "")["rate"] == 0.0
    });
    let all = |sort: &str| -> Vec<u64> {
        let pages = [1, 2, 3].map(|page| tags(&node, &format!("sort={sort}&page={page}")));
        pages.iter().flat_map(|page| names(&page["list"])).map(|name| name[1..].parse().unwrap()).collect()
    };
    assert_eq!(all("name"), Vec::from_iter(0..45));
    assert_eq!(all("used"), Vec::from_iter((0..45).rev()));
    eventually("the order of IDs given", || all("rate").iter().map(|n| 7 * n % 45).eq((0..45).rev()));

    eventually("the one tag in use to have the least cover", || {
        client.call("MNEXTID t09 10");
        names(&tags(&node, "sort=cover")["list"])[0] == "t09"
    });
    let narrowed = tags(&node, "q=T1&sort=name");
    assert_eq!([&narrowed["list"]["matches"], &narrowed["loaded"]], [10, 45]);
    assert_eq!(narrowed["fullest"]["name"], "t44", "a search hides no trouble");
}

#[test]
fn a_bad_page_or_order_is_a_400() {
    let node = leafd!().start();
    get(&node, "/dashboard/tags.json?sort=size").refused(400, "INVALID", "rate, cover, used or name");
    get(&node, "/dashboard/tags.json?page=0").refused(400, "INVALID", "page must be");
    get(&node, "/dashboard/rows.json?page=last").refused(400, "INVALID", "page must be");
}

#[test]
fn the_alarms_and_the_buffers_are_given_while_the_store_hangs() {
    let mut database = Database::start(Engine::Postgres);
    let node = leafd!().store(&database).start();
    node.call("NEXTID").id();
    database.freeze();
    eventually("the store's alarm", || get(&node, "/dashboard/status.json").json()["alarms"][0]["name"] == "store");
    assert_eq!(tags(&node, "")["list"]["items"][0]["current"], 999);
    let nodes = get(&node, "/dashboard/nodes.json").json();
    assert!(nodes["error"].is_string() && nodes["nodes"][0]["grant"].is_u64(), "{nodes}");
}
