//! Passwords, roles, TLS, and the rules that keep other sites' pages out.

use leafd_support::{Certs, Node, leafd};

use crate::curl::{self, fetch, get, get_with};

const OPEN: &[&str] = &["/healthz", "/readyz"];
const FOR_USERS: &[&str] = &["/api/segment/get/default", "/api/snowflake/get/x", "/decodeSnowflakeId?snowflakeId=1"];
const FOR_ADMINS: &[&str] = &[
    "/",
    "/cache",
    "/db",
    "/metrics",
    "/dashboard/main.js",
    "/dashboard/status.json",
    "/dashboard/tags.json",
    "/dashboard/rows.json",
    "/dashboard/nodes.json",
];

/// The status of every open route, of every route for users, and of every route for admins.
#[track_caller]
fn expect(node: &Node, options: &[&str], statuses: [u16; 3]) {
    for (paths, status) in [OPEN, FOR_USERS, FOR_ADMINS].into_iter().zip(statuses) {
        let mut curl = curl::command();
        curl.args(options).args(["--write-out", "%{http_code} "]);
        for path in paths {
            curl.args(["--output", "/dev/null", &curl::url(node, path)]);
        }
        assert_eq!(leafd_support::run(&mut curl), format!("{status} ").repeat(paths.len()), "{paths:?} {options:?}");
    }
}

#[test]
fn one_password_allows_everything_as_basic_or_bearer() {
    let node = leafd!().env("LEAFD_PASSWORD", "op:en sésame").start();
    for right in
        [["--user", ":op:en sésame"], ["--user", "anyone:op:en sésame"], ["-H", "Authorization: bearer op:en sésame"]]
    {
        expect(&node, &right, [200, 200, 200]);
    }
    expect(&node, &[], [200, 401, 401]);
    for wrong in ["Bearer op:en", "Bearer ", "Basic !!!", "Basic Og==", "Digest op:en sésame", "op:en"] {
        expect(&node, &["-H", &format!("Authorization: {wrong}")], [200, 401, 401]);
    }
    let missing = get(&node, "/api/segment/get/default");
    missing.refused(401, "NOAUTH", "Basic");
    assert!(missing.header("www-authenticate").unwrap().starts_with("Basic "));
    get_with(&node, "/metrics", &["--user", ":guess"]).refused(401, "WRONGPASS", "wrong");
    assert_eq!(node.call("NEXTID").id(), 4, "only the three who knew the password took an ID");
    assert!(!node.log().contains("sésame") && !node.log().contains("guess"));
}

#[test]
fn the_admin_pages_need_the_admin_password() {
    let node = leafd!().env("LEAFD_PASSWORD", "plain").env("LEAFD_ADMIN_PASSWORD", "grand").start();
    expect(&node, &[], [200, 401, 401]);
    expect(&node, &["--oauth2-bearer", "plain"], [200, 200, 403]);
    expect(&node, &["--oauth2-bearer", "grand"], [200, 200, 200]);
    // So that a browser asks again.
    get_with(&node, "/", &["--user", ":plain", "-H", "Accept: text/html"]).refused(401, "NOPERM", "admin password");
}

#[test]
fn an_admin_password_alone_leaves_ids_open() {
    let node = leafd!().env("LEAFD_ADMIN_PASSWORD", "grand").start();
    expect(&node, &[], [200, 200, 401]);
    expect(&node, &["--user", ":grand"], [200, 200, 200]);
}

#[test]
fn a_client_with_no_password_does_not_keep_its_connection() {
    let node = leafd!().env("LEAFD_PASSWORD", "plain").start();
    for path in ["/healthz", "/metrics", "/api/snowflake/get/x", "/nowhere"] {
        assert_eq!(get(&node, path).header("connection"), Some("close"), "{path}");
        assert_eq!(get_with(&node, path, &["--user", ":plain"]).header("connection"), None, "{path}");
    }
}

#[test]
fn with_no_password_the_admin_pages_answer_only_to_localhost_or_an_address() {
    let node = leafd!().start();
    for host in ["localhost", "LocalHost:6381", "127.0.0.1", "192.0.2.7:80", "[::1]:6381"] {
        expect(&node, &["-H", &format!("Host: {host}")], [200, 200, 200]);
    }
    for host in ["ids.example.com", "localhost.example.com", "127.0.0.1.example.com:6381", ""] {
        expect(&node, &["-H", &format!("Host: {host}")], [200, 200, 403]);
    }
    let named = ["-H", "Host: ids.example.com"];
    get_with(&node, "/", &named).refused(403, "NOPERM", "set a password");
    expect(&leafd!().switch("--no-auth").start(), &named, [200, 200, 200]);
    expect(&leafd!().env("LEAFD_PASSWORD", "p").start(), &[named, ["--user", ":p"]].concat(), [200, 200, 200]);
}

#[test]
fn a_page_of_another_site_takes_no_id() {
    let node = leafd!().start();
    let from = |site| get_with(&node, "/api/segment/get/default", &["-H", &format!("Sec-Fetch-Site: {site}")]);
    from("cross-site").refused(403, "NOPERM", "another site");
    assert_eq!([from("none").id(), from("same-origin").id()], [1, 2]);
}

#[test]
fn with_a_certificate_the_port_speaks_only_tls() {
    let certs = Certs::generate();
    let node = leafd!().flag("--tls-cert", &certs.cert).flag("--tls-key", &certs.key).start();
    let url = format!("https://{}/api/segment/get/default", node.http_addr());
    let trusting = ["--cacert", certs.ca.to_str().unwrap()];
    assert_eq!(fetch(&url, &trusting).id(), 1);
    assert!(!curl::command().arg(curl::url(&node, "/api/segment/get/default")).output().unwrap().status.success());
    assert_eq!(fetch(&format!("{url}?count=100000"), &trusting).ids(), Vec::from_iter(2..100_002));
}
