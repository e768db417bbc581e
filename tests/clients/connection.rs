//! The commands that clients send about the connection itself.

use std::time::{SystemTime, UNIX_EPOCH};

use leafd_support::{Reply, encode, leafd};

#[test]
fn hello_switches_protocol_and_has_the_fields_that_clients_read() {
    let node = leafd!().start();
    let mut client = node.client();
    let hello = client.call("HELLO 3 SETNAME app");
    assert!(matches!(hello, Reply::Map(_)));
    assert_eq!(hello.field("proto").int(), 3);
    assert_eq!(hello.field("id").int(), client.call("CLIENT ID").int());
    assert_eq!([hello.field("mode").text(), hello.field("role").text()], ["standalone", "master"]);
    assert_eq!(hello.field("version").text(), node.info("redis_version"));
    assert_eq!(client.call("CLIENT GETNAME").text(), "app");

    client.call("HELLO 4").refused("NOPROTO", "protocol");
    assert_eq!(client.call("HELLO").field("proto").int(), 3);
    assert!(matches!(client.call("HELLO 2"), Reply::Array(_)));
}

#[test]
fn echo_is_binary_safe() {
    let node = leafd!().start();
    let mut client = node.client();
    let bytes: Vec<u8> = (0..=255).collect();
    client.write(&encode(&[b"ECHO", &bytes[..]]));
    assert_eq!(client.read_raw(), [b"$256\r\n", &bytes[..], b"\r\n"].concat());
}

#[test]
fn quit_answers_what_came_before_and_runs_nothing_after() {
    let node = leafd!().start();
    let mut client = node.client();
    client.write(b"INCR a\r\nQUIT\r\nINCR a\r\n");
    assert_eq!(client.read_until_closed(), ":1\r\n+OK\r\n");
    assert_eq!(node.call("INCR a").int(), 2);
}

#[test]
fn reset_drops_the_batch_and_the_protocol() {
    let node = leafd!().start();
    let mut client = node.client();
    client.pipeline(&["HELLO 3", "MULTI", "INCR a"]);
    assert_eq!(client.call("RESET").text(), "RESET");
    client.call("EXEC").refused("ERR", "without MULTI");
    client.send("GET a");
    assert_eq!(client.read_raw(), b"$-1\r\n");
}

#[test]
fn every_database_number_is_the_same_set_of_tags() {
    let node = leafd!().start();
    let mut client = node.client();
    for database in 0..16 {
        client.call(&format!("SELECT {database}")).ok();
        assert_eq!(client.call("INCR a").int(), database + 1);
    }
    client.call("SELECT -1").refused("ERR", "out of range");
}

#[test]
fn a_batch_runs_at_exec_and_a_refusal_in_it_costs_only_its_own_reply() {
    let node = leafd!().start();
    let mut client = node.client();
    client.pipeline(&["MULTI", "INCR a", "NEXTID typo", "MNEXTID a 5000", "SNOWID"]);
    assert_eq!(node.call("INCR a").int(), 1);

    let replies = client.call("EXEC");
    let [incr, typo, bulk, snowflake] = replies.items() else { panic!("{replies:?}") };
    assert_eq!(incr.int(), 2);
    typo.refused("NOTAG", "TAG CREATE");
    assert!(bulk.ids().into_iter().eq(3..5003));
    assert!(snowflake.id() > 1 << 53);
}

#[test]
fn an_unknown_command_aborts_its_batch() {
    let node = leafd!().start();
    let replies = node.client().pipeline(&["MULTI", "INCR a", "BOGUS", "EXEC", "EXISTS a"]);
    replies[2].refused("ERR", "unknown command");
    replies[3].refused("EXECABORT", "discarded");
    assert_eq!(replies[4].int(), 0);
}

#[test]
fn client_list_shows_each_connection_with_its_name_and_library() {
    let node = leafd!().start();
    let (mut client, mut other) = (node.client(), node.client());
    for command in ["CLIENT SETNAME billing", "CLIENT SETINFO LIB-NAME some-lib", "CLIENT SETINFO lib-ver 1.2"] {
        client.call(command).ok();
    }
    client.call("CLIENT MAINT_NOTIFICATIONS ON").refused("ERR", "unknown subcommand");
    client.call_args(&["CLIENT", "SETNAME", "two\nlines"]).refused("ERR", "name");

    let id = client.call("CLIENT ID").int();
    assert_ne!(id, other.call("CLIENT ID").int());
    let address = client.stream().local_addr().unwrap();
    let list = other.call("CLIENT LIST").text();
    assert_eq!(list.lines().count(), 2, "{list}");
    let listed = list.lines().find(|line| line.starts_with(&format!("id={id} "))).unwrap();
    for line in [listed, &client.call("CLIENT INFO").text()] {
        for field in [&format!("addr={address}"), "name=billing", "lib-name=some-lib", "lib-ver=1.2"] {
            assert!(line.split_whitespace().any(|word| word == field), "no {field} in {line}");
        }
    }
}

#[test]
fn command_describes_what_the_server_runs() {
    let node = leafd!().start();
    let mut client = node.client();
    assert_eq!(client.call("COMMAND COUNT").int(), client.call("COMMAND").items().len() as i64);

    let info = client.call("COMMAND INFO incrby mnextid bogus");
    let [incrby, mnextid, Reply::Nil] = info.items() else { panic!("{info:?}") };
    assert_eq!((incrby.items()[0].text(), incrby.items()[1].int()), ("incrby".into(), 3));
    assert_eq!(mnextid.items()[1].int(), -2);

    let docs = client.call("COMMAND DOCS MNEXTID");
    assert_eq!(docs.items().len(), 2);
    let tag = &docs.field("mnextid").field("arguments").items()[0];
    // redis-cli aborts on a flag that is a bulk string.
    assert_eq!(tag.field("flags").items(), [Reply::Simple("optional".into())]);
}

#[test]
fn config_get_answers_by_name_or_pattern_and_set_is_refused() {
    let node = leafd!().start();
    assert_eq!(node.call("CONFIG GET databases").texts(), ["databases", "16"]);
    assert_eq!(node.call("CONFIG GET DATAB*").field("databases").text(), "16");
    assert_eq!(node.call("CONFIG GET bogus").items(), []);
    node.call("CONFIG SET databases 1").refused("ERR", "");
}

#[test]
fn info_role_and_time_describe_a_standalone_master() {
    let node = leafd!().start();
    assert_eq!([node.info("redis_mode"), node.info("role")], ["standalone", "master"]);
    assert!(node.info("redis_version").split('.').all(|part| part.parse::<u8>().is_ok()));
    let section = node.call("INFO Replication").text();
    assert!(section.contains("role:master\r\n") && !section.contains("redis_version"), "{section}");
    assert_eq!(node.call("ROLE").items(), [Reply::Bulk("master".into()), Reply::Int(0), Reply::Array(vec![])]);

    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as i64;
    let (before, time, after) = (now(), node.call("TIME").ids(), now());
    assert!((before - 1000..=after).contains(&(time[0] * 1_000_000 + time[1])), "{time:?}");
}
