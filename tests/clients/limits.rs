//! Each limit gives a quick, clear refusal.

use std::io::Write;
use std::time::{Duration, Instant};

use leafd_support::{Client, Node, Reply, encode, eventually, leafd};

use crate::PASSWORD;

/// Sends bytes that the server may stop reading, and returns its last words.
#[track_caller]
fn refusal_of(node: &Node, bytes: &[u8]) -> String {
    let began = Instant::now();
    let mut client = node.client();
    let _ = client.stream().write_all(bytes);
    let said = client.read_until_closed();
    assert!(began.elapsed() < Duration::from_secs(5), "refused after {:?}", began.elapsed());
    said
}

#[track_caller]
fn assert_protocol_error(said: &str, cause: &str) {
    assert!(said.starts_with("-ERR") && said.lines().count() == 1 && said.contains(cause), "{cause}: {said:?}");
}

fn exists_with(arguments: usize) -> Vec<u8> {
    encode(&[vec!["EXISTS"], vec!["a"; arguments - 1]].concat())
}

#[test]
fn malformed_requests_are_refused_at_once_under_a_memory_cap() {
    let node = leafd!().flag("--threads", "2").under(&["prlimit", "--data=134217728"]).start();
    let mut bystander = node.client();
    let malformed = [
        b"*1\r\n$2000000000\r\n".to_vec(),
        b"*2000000000\r\n".to_vec(),
        b"*1\r\n$99999999999999999999999\r\n".to_vec(),
        b"*1\r\n$-7\r\n".to_vec(),
        b"*1\r\n".repeat(1_000_000),
        vec![b'a'; 4_000_000],
        [&b"*"[..], &vec![b'0'; 4_000_000]].concat(),
    ];
    for (round, request) in malformed.iter().enumerate() {
        assert_protocol_error(&refusal_of(&node, request), "Protocol error");
        assert_eq!(bystander.call("INCR a").int(), round as i64 + 1);
    }
}

#[test]
fn an_http_request_is_dropped_before_its_body_runs() {
    let node = leafd!().start();
    for head in ["POST / HTTP/1.1\r\n", "post / HTTP/1.1\r\n", "GET / HTTP/1.1\r\nHost: localhost\r\n"] {
        refusal_of(&node, format!("{head}\r\nINCR from-the-web\r\n").as_bytes());
    }
    assert_eq!(node.call("EXISTS from-the-web").int(), 0);
}

#[test]
fn cr_lf_in_an_argument_cannot_forge_a_reply() {
    const FORGERY: &str = "a\r\n:666\r\n";
    let node = leafd!().start();
    let mut client = node.client();
    client.call_args(&["INCR", FORGERY]).refused("INVALID", "control");
    let commands: [&[&str]; 6] = [
        &["NEXTID", FORGERY],
        &[FORGERY],
        &["TAG", FORGERY],
        &["TAG", "CREATE", "a", FORGERY],
        &["HELLO", "3", FORGERY],
        &["SENTINEL", "MASTER", FORGERY],
    ];
    for command in commands {
        assert!(client.call_args(command).code().is_some(), "{command:?}");
        assert_eq!(client.call("PING").text(), "PONG");
    }
}

#[test]
fn a_command_may_have_1024_arguments_and_64_kib() {
    let node = leafd!().start();
    let mut client = node.client();
    client.write(&exists_with(1024));
    assert_eq!(client.read().int(), 0);
    assert_eq!(client.call_args(&["ECHO", &"x".repeat(65_000)]).text().len(), 65_000);

    assert_protocol_error(&refusal_of(&node, &exists_with(1025)), "argument");
    assert_protocol_error(&refusal_of(&node, format!("EXISTS{}\r\n", " a".repeat(1024)).as_bytes()), "argument");
    assert_protocol_error(&refusal_of(&node, &encode(&["ECHO", &"x".repeat(65_537)])), "bytes");
    assert_protocol_error(&refusal_of(&node, &encode(&["MGET", &"x".repeat(40_000), &"x".repeat(40_000)])), "bytes");
}

#[test]
fn the_limits_on_a_command_can_be_set() {
    let node = leafd!().flag("--max-arguments", "2000").flag("--max-command-bytes", "200000").start();
    let mut client = node.client();
    client.write(&exists_with(2000));
    assert_eq!(client.read().int(), 0);
    assert_eq!(client.call_args(&["ECHO", &"x".repeat(190_000)]).text().len(), 190_000);
    assert_protocol_error(&refusal_of(&node, &exists_with(2001)), "argument");
}

#[test]
fn a_connection_past_the_limit_is_told_so_and_gets_in_when_one_leaves() {
    let node = leafd!().flag("--max-connections", "3").start();
    let mut clients: Vec<_> = (0..3).map(|_| node.client()).collect();
    clients.iter_mut().for_each(|client| assert_eq!(client.call("PING").text(), "PONG"));
    assert!(node.client().read_until_closed().starts_with("-ERR max number of clients"));
    assert!(clients[0].call("INFO stats").text().contains("rejected_connections:1\r\n"));
    node.wait_for_log("max_connections");

    clients.pop();
    eventually("a free place", || node.client().try_call("PING").is_ok_and(|reply| reply.code().is_none()));
    assert_eq!(clients[0].call("NEXTID").id(), 1);
}

#[test]
fn only_a_client_that_has_not_logged_in_is_timed_out() {
    let node = leafd!().env("LEAFD_PASSWORD", PASSWORD).flag("--auth-timeout", "2s").start();
    let mut logged_in = node.client();
    let began = Instant::now();
    let (mut silent, mut chatty) = (Client::connect(node.addr()), Client::connect(node.addr()));
    eventually("the client without a password to be dropped", || chatty.try_call("PING").is_err());
    silent.read_until_closed();
    assert!((2..8).contains(&began.elapsed().as_secs()), "{:?}", began.elapsed());
    assert_eq!(logged_in.call("NEXTID").id(), 1);
}

#[test]
fn incr_and_set_make_only_so_many_tags() {
    let mut node = leafd!().flag("--max-auto-tags", "3").start();
    assert_eq!(node.client().pipeline(&["INCR a", "INCR b", "SETNX c 5"]), [1, 1, 1].map(Reply::Int));
    for _ in 0..2 {
        for command in ["INCR d", "INCRBY d 5", "SET d 1", "SETNX d 1"] {
            node.call(command).refused("LIMIT", "tags");
        }
        assert!(node.call("INCR c").int() > 5);
        node.restart();
    }
    node.call("TAG CREATE d").ok();
    assert_eq!(node.call("INCR d").int(), 1);
}

#[test]
fn rate_limits_one_tag_across_connections_and_burns_no_id() {
    const RATE: f64 = 50.0;
    let node = leafd!().start();
    node.call(&format!("TAG CREATE slow RATE {RATE}")).ok();
    let began = Instant::now();
    let replies: Vec<_> = (0..4).flat_map(|_| node.client().pipeline(&["INCR slow"; 1000])).collect();
    let (refused, served): (Vec<_>, Vec<_>) = replies.iter().partition(|reply| reply.code().is_some());
    let allowed = RATE..=RATE * (2.0 + began.elapsed().as_secs_f64());
    assert!(allowed.contains(&(served.len() as f64)), "{} served", served.len());
    refused.iter().for_each(|reply| reply.refused("LIMIT", "rate"));
    assert!(served.iter().map(|reply| reply.int()).eq(1..=served.len() as i64));

    assert_eq!(node.call("INCRBY other 100000").int(), 100_000);
    eventually("the allowance to return", || node.call("NEXTID slow").code().is_none());
}

#[test]
fn rate_counts_ids_not_commands_and_zero_lifts_it() {
    let node = leafd!().start();
    node.call("INCR a").int();
    node.call("TAG SET a RATE 10").ok();
    for command in ["MNEXTID a 5000", "NEXTRANGE a 5000", "INCRBY a 5000"] {
        node.call(command).refused("LIMIT", "rate");
    }
    node.call("TAG SET a RATE 0").ok();
    assert_eq!(node.call("MNEXTID a 5000").ids()[0], 2);
}
