//! Passwords and the two roles.

use std::fs;

use leafd_support::{Client, Database, Engine, Node, Reply, eventually, leafd, run};

use crate::{ADMIN_PASSWORD, PASSWORD};

const ADMIN_ONLY: [&str; 12] = [
    "TAG CREATE made",
    "TAG SET made STEP 5",
    "TAG RAISE made 10",
    "TAG DISABLE made",
    "TAG ENABLE made",
    "TAG INFO made",
    "TAG LIST",
    "WORKER INFO",
    "WORKER LIST",
    "SET made 100",
    "CLIENT LIST",
    "CONFIG GET databases",
];

fn logged_in(node: &Node, password: &str) -> Client {
    let mut client = Client::connect(node.addr());
    client.call(&format!("AUTH {password}")).ok();
    client
}

#[track_caller]
fn all_succeed(client: &mut Client, commands: &[&str]) {
    for (command, reply) in commands.iter().zip(client.pipeline(commands)) {
        assert_eq!(reply.code(), None, "{command}: {reply:?}");
    }
}

#[test]
fn nothing_runs_before_the_password() {
    let node = leafd!().env("LEAFD_PASSWORD", PASSWORD).start();
    let mut client = Client::connect(node.addr());
    let commands = [
        "NEXTID",
        "INCR a",
        "SNOWID",
        "PING",
        "INFO",
        "HELLO 3",
        "MULTI",
        "KEYS *",
        "SENTINEL MASTERS",
        "SUBSCRIBE a",
        "TAG LIST",
    ];
    client.pipeline(&commands).iter().for_each(|reply| reply.refused("NOAUTH", "auth"));

    for wrong in [&PASSWORD[1..], &PASSWORD[..5], &format!("{PASSWORD}x"), &PASSWORD.to_uppercase(), ""] {
        client.call_args(&["AUTH", wrong]).refused("WRONGPASS", "invalid");
        client.call_args(&["HELLO", "3", "AUTH", "default", wrong]).refused("WRONGPASS", "invalid");
        client.call_args(&["AUTH", "sentinel", wrong]).refused("WRONGPASS", "invalid");
        client.call("INCR a").refused("NOAUTH", "auth");
    }
    assert_eq!(node.call("EXISTS a").int(), 0);
}

#[test]
fn each_way_of_logging_in_works_until_reset() {
    let node = leafd!().env("LEAFD_PASSWORD", PASSWORD).start();
    let mut client = Client::connect(node.addr());
    for login in ["AUTH", "AUTH default", "HELLO 3 AUTH default"] {
        all_succeed(&mut client, &[&format!("{login} {PASSWORD}"), "NEXTID", "RESET"]);
        client.call("NEXTID").refused("NOAUTH", "auth");
    }
}

#[test]
fn a_single_password_allows_everything() {
    let node = leafd!().env("LEAFD_PASSWORD", PASSWORD).start();
    all_succeed(&mut logged_in(&node, PASSWORD), &ADMIN_ONLY);
}

#[test]
fn with_an_admin_password_the_other_only_gets_ids() {
    let node = leafd!().env("LEAFD_PASSWORD", PASSWORD).env("LEAFD_ADMIN_PASSWORD", ADMIN_PASSWORD).start();
    let mut user = logged_in(&node, PASSWORD);
    let allowed =
        ["NEXTID", "SNOWID", "INCR a", "GET a", "SETNX b 1", "SET c 1 nx", "TAG HELP", "INFO", "SENTINEL MASTERS"];
    all_succeed(&mut user, &allowed);
    for command in ADMIN_ONLY.iter().chain(&["WORKER RENEW", "SET a 9 EX 5"]) {
        user.call(command).refused("NOPERM", "admin");
    }
    let batch = user.pipeline(&["MULTI", "SET a 1000", "TAG DISABLE a", "EXEC", "INCR a", "EXISTS made"]);
    assert_eq!(batch[4..], [Reply::Int(2), Reply::Int(0)], "{batch:?}");

    let mut admin = logged_in(&node, ADMIN_PASSWORD);
    all_succeed(&mut admin, &ADMIN_ONLY);
    all_succeed(&mut admin, &allowed);
    admin.call(&format!("AUTH {PASSWORD}")).ok();
    admin.call("TAG LIST").refused("NOPERM", "admin");
}

#[test]
fn only_an_admin_is_told_what_an_alarm_is_about() {
    let store = Database::start(Engine::Sqlite);
    let node = leafd!().store(&store).env("LEAFD_ADMIN_PASSWORD", ADMIN_PASSWORD).start();
    let mut admin = logged_in(&node, ADMIN_PASSWORD);
    admin.call("TAG CREATE invoice SCRAMBLE").ok();
    node.call("NEXTID invoice").id();
    store.sql("UPDATE leafd_tags SET high_id = 1");
    node.wait_for_alarm("rewind");
    let public = Client::connect(node.addr()).call("INFO").text();
    assert!(public.contains("alarms:rewind") && !public.contains("goes on from"), "{public}");
    assert!(admin.call("INFO").text().contains("goes on from 1001"));
}

#[test]
fn peers_that_watch_each_other_are_refused_nothing() {
    let store = Database::start(Engine::Sqlite);
    let builder = leafd!().store(&store).env("LEAFD_PASSWORD", PASSWORD);
    let (node, _peer) = (builder.start(), builder.start());
    let mut client = logged_in(&node, PASSWORD);
    eventually("the peer's second connection", || {
        let info = client.call("INFO").text();
        !["received:1\r", "received:2\r"].iter().any(|few| info.contains(few))
    });
    assert!(client.call("INFO").text().contains("total_error_replies:0\r"));
}

#[test]
fn an_admin_password_alone_leaves_ids_open() {
    let node = leafd!().env("LEAFD_ADMIN_PASSWORD", ADMIN_PASSWORD).start();
    let mut anyone = Client::connect(node.addr());
    assert_eq!(anyone.call("NEXTID").id(), 1);
    anyone.call("TAG DISABLE default").refused("NOPERM", "admin");
    logged_in(&node, ADMIN_PASSWORD).call("TAG DISABLE default").ok();
}

#[test]
fn an_address_beyond_loopback_needs_a_password() {
    let no_user_password =
        [leafd!(), leafd!().env("LEAFD_PASSWORD", ""), leafd!().env("LEAFD_ADMIN_PASSWORD", ADMIN_PASSWORD)];
    for builder in no_user_password {
        for flag in ["--listen", "--http"] {
            let refusal = builder.clone().flag(flag, "0.0.0.0:0").start_fails().to_lowercase();
            assert!(refusal.contains("password"), "{refusal}");
        }
    }
    assert!(leafd!().flag("--listen", "0.0.0.0:0").start_fails().contains("--no-auth"));
}

#[test]
fn no_password_appears_in_a_reply_or_the_log() {
    let store = Database::start(Engine::Postgres);
    let builder = leafd!().store(&store).flag("--log", "debug");
    let builder = builder.env("LEAFD_PASSWORD", PASSWORD).env("LEAFD_ADMIN_PASSWORD", ADMIN_PASSWORD);
    let mut node = builder.start();
    let commands = [
        format!("AUTH {PASSWORD}-typo"),
        format!("AUTH {PASSWORD} default"),
        format!("AUTH default {PASSWORD} extra"),
        format!("AUHT {PASSWORD}"),
        format!("HELLO 3 AUTH {PASSWORD}"),
        format!("HELLO 3 {PASSWORD}"),
        format!("HELLO {PASSWORD}"),
        format!("CONFIG SET requirepass {PASSWORD}"),
    ];
    let mut seen = format!("{:?}", Client::connect(node.addr()).pipeline(&commands));
    let mut admin = node.client();
    seen += &format!("{:?}", admin.pipeline(&commands));
    let views = [
        "CONFIG GET *",
        "CONFIG GET requirepass",
        "CONFIG GET *password*",
        "INFO everything",
        "CLIENT LIST",
        "WORKER LIST",
    ];
    seen += &format!("{:?}", admin.pipeline(&views));
    assert!(seen.contains("databases") && seen.contains("redis_version"));
    node.terminate();
    seen += &node.log();

    seen += &builder.clone().flag("--store", store.url_as(Database::USER, &format!("{PASSWORD}-typo"))).start_fails();
    seen += &builder.clone().flag("--store", format!("postgres://leafd:{PASSWORD}@127.0.0.1:port/ids")).start_fails();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, format!("password = \"{PASSWORD}\n")).unwrap();
    seen += &leafd!().flag("--config", file.path()).start_fails();
    seen += &run(builder.command().arg("--help"));

    for secret in [PASSWORD, ADMIN_PASSWORD, Database::PASSWORD] {
        let shown = seen.find(secret).map(|at| &seen[at.saturating_sub(200)..at + secret.len()]);
        assert_eq!(shown, None);
    }
}
