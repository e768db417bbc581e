//! The same commands, sent to leafd and to a real Redis.

use std::fs;

use leafd_support::{Client, Redis, leafd};

use crate::project;

const SCRIPT: &str = "
    GET a; EXISTS a; TYPE a; TTL a; PTTL a; DBSIZE; KEYS *
    INCR a; incr a; INCRBY a 1; INCRBY a 10; GET a; INCRBY a 0; INCRBY a 5000; INCR a; GET a
    EXISTS a; EXISTS a nothing a; TYPE a; TTL a; PTTL a; EXPIRE nothing 10; PERSIST a; KEYS a; DBSIZE
    INCRBY b 7; INCR A; MGET a nothing b A; INCR 订单:1
    SET c 100; GET c; INCR c; SET c 101; INCR c; SET c 50000; GET c; INCRBY c 2
    SET zero 0; GET zero; INCR zero; INCRBY untouched 0
    SETNX d 5; SETNX d 99; GET d; INCR d; SET d 0 NX; INCR d; SET e 0 NX; GET e; INCR e
    SET f 9 EX 1000; INCR f; SET g 9 PX 1000000 NX; SET g 1 NX EX 1000; INCR g
    SET round 999999999999997; INCR round; INCR round; INCR round; GET round
    SET big 9007199254740992; INCR big; INCRBY big 1000; GET big; MGET big
    INCR; INCR a b; INCRBY a; INCRBY a x; INCRBY a 1.5; INCRBY a 99999999999999999999
    GET; GET a b; MGET; SET a; SETNX a; EXISTS
    MULTI; INCR a; INCRBY a 3; GET a; GET nothing; SETNX a 1; EXISTS a; INCR fresh; PING; EXEC
    MULTI; GET t1; EXISTS t1; INCRBY t1 10; EXISTS t1; GET t1; INCR t1; INCR t1; MGET t1 nothing a; EXEC
    MULTI; SETNX t2 0; INCR t2; GET t2; EXEC; MULTI; SETNX t2 0; GET t2; SETNX t2 9; INCR t2; EXEC
    MULTI; SET t3 100; INCR t3; GET t3; EXEC; MULTI; SET t3 200; GET t3; INCRBY t3 5; SET t3 300; EXEC; INCR t3
    MULTI; TYPE t4; SET t4 5 NX EX 1000; SET t5 0; MGET t4 t5; INCR t5; INCR t4; INCRBY t4 x; GET t4; EXEC
    MULTI; GET t6; INCRBY t6 0; GET t6; INCR t6; SETNX t6 50; INCRBY t6 0; EXEC
    MULTI; SET t7 5 XX; GET t7; INCR t7; INCR a; INCR t7; EXEC; GET t7
    MULTI; GET a; INCR a; DISCARD; MULTI; INCR a; EXEC
    MULTI; EXEC
    MULTI; INCR a; DISCARD; GET a
    MULTI; INCR a; INCR; INCR a; EXEC; GET a
    MULTI; INCR a; INCRBY a x; INCR a; EXEC
    MULTI; MULTI; INCR a; EXEC
    EXEC; DISCARD
    PING; PING hello; ECHO hello; SELECT 0; SELECT 16
    CLIENT GETNAME; CLIENT SETNAME app; CLIENT GETNAME
";

/// A row of the docs' table, and commands that show it: the last is answered differently, and by leafd like so.
const DIFFERENCES: &[(&str, &str, &str)] = &[
    ("`EXPIRE`", "INCR a; EXPIRE a 100", ":0"),
    ("`TTL`", "SET b 1 EX 100; TTL b", ":-1"),
    ("`SET` below", "INCRBY c 10; SET c 5", "-"),
    ("`SET` to text", "SET d hello", "-"),
    ("`INCRBY` with a negative", "INCRBY e -1", "-"),
    ("`INCRBY` with a negative", "INCRBY e 1000000001", "-"),
    ("`DEL`", "INCR f; DEL f", "-"),
    ("`DECR`", "DECR g", "-"),
    ("`WATCH`", "WATCH h", "-"),
    ("a malformed command", "SET j 1 BOGUS", "-ERR syntax error: "),
    ("`SET` between", "MULTI; GET k; SET k 5; INCR k; EXEC", "-EXECABORT"),
    ("`SELECT`", "INCR i; SELECT 1; INCR i", ":2"),
];

fn commands(script: &str) -> impl Iterator<Item = &str> {
    script.split(['\n', ';']).map(str::trim).filter(|command| !command.is_empty())
}

fn raw(client: &mut Client, command: &str) -> String {
    client.send(command);
    String::from_utf8(client.read_raw()).unwrap()
}

fn replies_match(protocol: u8, pipelined: bool) {
    let (node, redis) = (leafd!().start(), Redis::start());
    let [ours, theirs] = [node.client(), redis.client()].map(|mut client| {
        client.call(&format!("HELLO {protocol}"));
        if pipelined {
            commands(SCRIPT).for_each(|command| client.send(command));
            commands(SCRIPT).map(|_| String::from_utf8(client.read_raw()).unwrap()).collect::<Vec<_>>()
        } else {
            commands(SCRIPT).map(|command| raw(&mut client, command)).collect()
        }
    });
    let unlike: Vec<_> = commands(SCRIPT).zip(ours.iter().zip(&theirs)).filter(|(_, (a, b))| a != b).collect();
    assert!(unlike.is_empty(), "(command, (leafd, Redis)): {unlike:#?}");
}

#[test]
fn replies_are_redis_own_bytes_in_resp2() {
    replies_match(2, false);
    replies_match(2, true);
}

#[test]
fn replies_are_redis_own_bytes_in_resp3() {
    replies_match(3, false);
    replies_match(3, true);
}

#[test]
fn each_difference_is_real_and_in_the_docs() {
    let page = fs::read_to_string(project("docs/from-redis.md")).unwrap();
    let (node, redis) = (leafd!().start(), Redis::start());
    for (row, script, reply) in DIFFERENCES {
        let [ours, theirs] = [node.client(), redis.client()]
            .map(|mut client| commands(script).map(|command| raw(&mut client, command)).collect::<Vec<_>>());
        let last = ours.len() - 1;
        assert_eq!(ours[..last], theirs[..last], "{script}");
        assert!(ours[last].starts_with(reply) && !theirs[last].starts_with(reply), "{script}: {ours:?}, {theirs:?}");
        assert!(page.contains(&format!("| {row}")), "the docs lack {row}");
    }
}
