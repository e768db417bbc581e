//! redis-cli and redis-benchmark.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;

use leafd_support::{Node, PATIENCE, Process, encode, leafd, program, run};

use crate::PASSWORD;

pub fn tool(name: &str, node: &Node, args: &str) -> Command {
    let mut command = Command::new(program(name));
    command.env_remove("REDISCLI_AUTH").args(["-h", "127.0.0.1", "-p", &node.port().to_string()]);
    command.args(args.split_whitespace());
    command
}

fn cli(node: &Node, args: &str) -> String {
    run(&mut tool("redis-cli", node, args))
}

#[test]
fn redis_cli_gets_ids_in_both_protocols_with_a_password() {
    let node = leafd!().env("LEAFD_PASSWORD", PASSWORD).start();
    assert!(cli(&node, "NEXTID").starts_with("NOAUTH"));
    assert_eq!(cli(&node, &format!("-a {PASSWORD} NEXTID")), "1\n");
    assert_eq!(cli(&node, &format!("-3 -a {PASSWORD} MNEXTID 3")), "2\n3\n4\n");

    let snowflake: i64 = cli(&node, &format!("-3 -a {PASSWORD} SNOWID")).trim().parse().unwrap();
    let decoded = cli(&node, &format!("-3 -a {PASSWORD} --no-raw SNOWINFO {snowflake}"));
    assert!(decoded.contains(&format!("\"sequence\" => (integer) {}", snowflake % 4096)), "{decoded}");
}

#[test]
fn redis_cli_shows_hints_and_help_for_leafds_own_commands() {
    let node = leafd!().start();
    // redis-cli gives hints only to a terminal, which `script` provides.
    let inner = format!("stty cols 200 rows 50; exec redis-cli -p {}", node.port());
    let mut script = Command::new(program("script"));
    script.args(["--quiet", "--return", "--command", &inner, "/dev/null"]);
    script.env("TERM", "xterm").env("REDISCLI_HISTFILE", "/dev/null").env("REDISCLI_RCFILE", "/dev/null");
    let mut terminal = script.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut keyboard, mut screen) = (terminal.stdin.take().unwrap(), terminal.stdout.take().unwrap());

    let (sender, shown) = mpsc::channel();
    thread::spawn(move || {
        let mut chunk = [0; 4096];
        while let Ok(length @ 1..) = screen.read(&mut chunk) {
            let _ = sender.send(String::from_utf8_lossy(&chunk[..length]).to_lowercase());
        }
    });
    let mut type_and_see = |keys: &str, expected: &[&str]| {
        keyboard.write_all(keys.as_bytes()).unwrap();
        let mut text = String::new();
        while !expected.iter().all(|part| text.contains(part)) {
            text += &shown.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("no {expected:?} in {text:?}"));
        }
    };

    const CLEAR_LINE: &str = "\x15";
    type_and_see("", &["127.0.0.1:"]);
    type_and_see("mnextid ", &["[tag] "]);
    type_and_see(&format!("{CLEAR_LINE}tag create "), &["[start ", "[step ", "[strict]"]);
    type_and_see(&format!("{CLEAR_LINE}help snowid\r"), &["summary", "snowflake"]);
    terminal.kill().unwrap();
    terminal.wait().unwrap();
}

#[test]
fn redis_cli_pipes_a_file_of_commands() {
    let node = leafd!().start();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, [encode(&["INCR", "piped"]), b"INCR piped\r\n\r\n".to_vec()].concat().repeat(25_000)).unwrap();
    let summary = run(tool("redis-cli", &node, "--pipe").stdin(File::open(&file).unwrap()));
    assert!(summary.contains("errors: 0, replies: 50000"), "{summary}");
    assert_eq!(node.call("GET piped").id(), 50_000);
}

#[test]
fn redis_cli_scans_the_tags() {
    let node = leafd!().start();
    let tags: Vec<_> = (100..160).map(|n| format!("order:{n}")).collect();
    node.client().pipeline(&tags.iter().map(|tag| format!("INCR {tag}")).collect::<Vec<_>>());
    node.call("INCR user").int();

    let mut found: Vec<_> = cli(&node, "--scan --pattern order:*").lines().map(String::from).collect();
    found.sort();
    assert_eq!(found, tags);
    assert_eq!(cli(&node, "--scan").lines().count(), 61);
}

#[test]
fn redis_cli_stat_shows_keys_memory_clients_and_requests() {
    let node = leafd!().start();
    let mut client = node.client();
    client.pipeline(&["INCR a", "INCR b", "INCR c"]);

    let stat = tool("redis-cli", &node, "--stat -i 0.01");
    let mut line_buffered = Command::new(program("stdbuf"));
    line_buffered.arg("-oL").arg(stat.get_program()).args(stat.get_args());
    let row = Process::spawn(line_buffered).wait_until("a row that counts three keys", |stat| {
        stat.log().lines().find(|row| row.starts_with("3 ")).map(String::from)
    });

    let [_keys, memory, clients, blocked, requests, _growth, connections] =
        row.split_whitespace().collect::<Vec<_>>()[..]
    else {
        panic!("not a row of --stat: {row}");
    };
    assert!(memory.ends_with(['K', 'M']), "{row}");
    assert_eq!((clients, blocked, connections), ("2", "0", "2"), "{row}");
    assert!(requests.parse::<u64>().unwrap() >= 3, "{row}");
}

#[test]
fn redis_benchmark_runs_with_no_error_or_warning() {
    let node = leafd!().env("LEAFD_PASSWORD", PASSWORD).start();
    for work in ["-t ping,incr", "-P 16 NEXTID", "-3 -P 16 SNOWID"] {
        let mut benchmark = Process::spawn(tool("redis-benchmark", &node, &format!("-a {PASSWORD} -q -n 4000 {work}")));
        assert!(benchmark.wait().success());
        let output = benchmark.log().to_lowercase();
        assert!(output.contains("requests per second") && !output.contains("error") && !output.contains("warning"));
    }
    assert_eq!(node.call("GET counter:__rand_int__").id(), 4000);
    assert!(node.call("GET default").id() >= 4000);
}
