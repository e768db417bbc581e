//! Clients that ask for too much cost the others nothing.

use std::io::{self, Write};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use leafd_support::{Client, Node, encode, eventually, leafd, program, run};

const MIB: usize = 1 << 20;
/// Far more than a request takes, and far less than the work that it must not wait behind.
const PROMPT: Duration = Duration::from_secs(3);

fn peak_memory(node: &Node) -> usize {
    let status = fs::read_to_string(format!("/proc/{}/status", node.pid())).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
    kib.trim().parse::<usize>().unwrap() * 1024
}

fn cpu_time(node: &Node) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{}/stat", node.pid())).unwrap();
    let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    Duration::from_millis(10) * user_and_system.map(|ticks| ticks.parse::<u32>().unwrap()).sum()
}

/// About `bytes` of one command.
fn repeated(command: &[&str], bytes: usize) -> Vec<u8> {
    let one = encode(command);
    one.repeat(bytes / one.len())
}

/// Writes up to `mib` MiB of a command and reads nothing. Returns whether the server hung up first.
fn is_cut_off(client: &Client, command: &[&str], mib: usize) -> bool {
    let chunk = repeated(command, MIB);
    let error = (0..mib).find_map(|_| client.stream().write_all(&chunk).err());
    assert!(error.as_ref().is_none_or(|error| error.kind() != io::ErrorKind::WouldBlock), "the server stopped reading");
    error.is_some()
}

#[track_caller]
fn promptly(client: &mut Client, command: &str) -> i64 {
    let began = Instant::now();
    let id = client.call(command).id();
    assert!(began.elapsed() < PROMPT, "{command} took {:?}", began.elapsed());
    id
}

#[test]
fn three_hundred_thousand_commands_before_any_read_are_all_answered() {
    let node = leafd!().start();
    let mut client = node.client();
    // The 30 MB of echoes are more than the sockets' buffers hold in either direction.
    let text = "x".repeat(200);
    client.write(&[encode(&["INCR", "a"]), encode(&["ECHO", &text])].concat().repeat(150_000));
    for id in 1..=150_000 {
        assert_eq!(client.read().int(), id);
        assert_eq!(client.read().text(), text);
    }
}

#[test]
fn a_slow_reader_holds_up_its_own_commands_and_loses_no_reply() {
    let node = leafd!().flag("--max-backlog-bytes", MIB.to_string()).start();
    let mut slow = node.client();
    slow.call("SET a 1000000000000000").ok();
    slow.write(&encode(&["MNEXTID", "a", "100000"]).repeat(30));
    let issued = || node.call("GET a").id() - 1_000_000_000_000_000;
    eventually("the first reply", || issued() > 0);
    // Time in which a server that ran ahead of its reader would finish.
    thread::sleep(Duration::from_secs(1));
    assert!(issued() < 3_000_000);

    assert!((0..30).flat_map(|_| slow.read().ids()).eq(1_000_000_000_000_001..=1_000_000_003_000_000));
}

#[test]
fn forty_clients_that_never_read_cost_under_400_mib_and_hold_up_nobody() {
    let node = leafd!().start();
    node.call("SET a 100000000000000000").ok();
    let hogs: Vec<_> = (0..40).map(|_| node.client()).collect();
    let mut bystander = node.client();

    thread::scope(|scope| {
        // 640 MiB of commands in all, each for a reply of 2.5 MB.
        let writers: Vec<_> =
            hogs.iter().map(|hog| scope.spawn(|| is_cut_off(hog, &["MNEXTID", "a", "100000"], 16))).collect();
        while !writers.iter().all(|writer| writer.is_finished()) {
            promptly(&mut bystander, "SNOWID");
            promptly(&mut bystander, "INCR b");
        }
    });
    promptly(&mut bystander, "NEXTID a");
    println!("peak memory {} MiB", peak_memory(&node) / MIB);
    assert!(peak_memory(&node) < 400 * MIB, "{} MiB", peak_memory(&node) / MIB);
}

#[test]
fn commands_behind_unread_replies_or_in_a_batch_may_take_only_so_much() {
    let node = leafd!().flag("--max-backlog-bytes", MIB.to_string()).start();
    assert!(is_cut_off(&node.client(), &["MNEXTID", "100000"], 60));

    // This client reads each +QUEUED, so only the batch itself grows.
    let mut batch = node.client();
    batch.call("MULTI").ok();
    let echo = format!("ECHO {}", "x".repeat(MIB / 100));
    let queued = (0..200).take_while(|_| batch.try_call(&echo).is_ok_and(|reply| reply.code().is_none())).count();
    assert!((45..=100).contains(&queued), "{queued} queued");
    batch.read_until_closed();
    assert_eq!(node.call("INCR a").int(), 1);
}

#[test]
fn past_the_total_backlog_the_largest_holder_is_closed() {
    let node = leafd!().flag("--max-total-backlog-bytes", (8 * MIB).to_string()).start();
    let echo = format!("ECHO {}", "x".repeat(MIB / 100));
    let holding = |commands| {
        let mut client = node.client();
        client.call("MULTI").ok();
        (0..commands).for_each(|_| assert_eq!(client.call(&echo).text(), "QUEUED"));
        client
    };
    let mut largest = holding(380);
    let smaller: Vec<_> = (0..5).map(|_| holding(100)).collect();
    largest.read_until_closed();
    for mut client in smaller {
        assert_eq!(client.call("EXEC").items().len(), 100);
    }
}

#[test]
fn a_byte_left_over_from_a_long_pipeline_holds_no_memory() {
    let node = leafd!().start();
    let (echo, count) = (encode(&["ECHO", &"x".repeat(MIB / 20)]), 800);
    let pipeline = [&echo.repeat(count)[..], b"*"].concat();
    let _idle = [(); 10].map(|()| {
        let mut client = node.client();
        client.write(&pipeline);
        (0..count).for_each(|_| assert_eq!(client.read().text().len(), MIB / 20));
        client
    });
    assert!(peak_memory(&node) < 200 * MIB, "{} MiB", peak_memory(&node) / MIB);
}

#[test]
fn long_replies_count_toward_the_total_backlog() {
    let node = leafd!().flag("--max-total-backlog-bytes", "100000").start();
    let mut client = node.client();
    for first in (0..2000).step_by(100) {
        let tags = (first..first + 100).map(|tag| encode(&["INCR", &format!("{tag:订>128}")]));
        client.write(&tags.flatten().collect::<Vec<_>>());
        (0..100).for_each(|_| assert_eq!(client.read().int(), 1));
    }
    assert_eq!(client.call("KEYS *1").items().len(), 200);
    client.write(&encode(&["KEYS", "*"]).repeat(100));
    node.wait_for_log("max_total_backlog_bytes");
    node.call(&format!("COMMAND DOCS{}", " tag".repeat(1000))).refused("ERR", "at most 64");
}

#[test]
fn a_bulk_fetch_on_the_only_thread_holds_up_nobody() {
    const BATCHES: usize = 20_000;
    let node = leafd!().flag("--threads", "1").start();
    node.call("TAG CREATE a STEP 1000000000").ok();
    let (mut hog, mut bystander) = (node.client(), node.client());
    hog.write(&encode(&["MNEXTID", "a", "100000"]).repeat(BATCHES));
    hog.read();

    let mut replies = hog.stream().try_clone().unwrap();
    let reader = thread::spawn(move || io::copy(&mut replies, &mut io::sink()));
    let first = promptly(&mut bystander, "NEXTID a");
    let last = (0..50).map(|_| promptly(&mut bystander, "NEXTID a")).last().unwrap();
    assert!(last < BATCHES as i64 * 100_000, "the bulk fetch ended first");
    eventually("the bulk fetch to go on", || promptly(&mut bystander, "NEXTID a") > first + 1_000_000);
    drop(node);
    let _ = reader.join().unwrap();
}

/// Brings more clients than the node has file descriptors for, and checks on one that came before them.
fn outlasts_a_crowd(node: &Node, meanwhile: impl FnOnce(&mut Client)) {
    let mut early = node.client();
    assert_eq!(early.call("INCR a").int(), 1);

    let crowd: Vec<_> = (0..100).map(|_| node.client()).collect();
    let before = cpu_time(node);
    thread::sleep(Duration::from_secs(2));
    assert!(cpu_time(node) - before < Duration::from_millis(300), "{:?} of CPU", cpu_time(node) - before);
    assert!(node.log().lines().count() < 50, "the log is flooded");
    assert_eq!(early.call("INCR a").int(), 2);
    meanwhile(&mut early);

    drop(crowd);
    eventually("a new client", || node.client().try_call("INCR a").is_ok_and(|reply| reply.code().is_none()));
}

#[test]
fn with_few_file_descriptors_clients_leave_enough_for_the_store() {
    outlasts_a_crowd(&leafd!().under(&["prlimit", "--nofile=64"]).start(), |client| {
        // These need the store and the data directory, not just the buffer.
        assert_eq!(client.call("INCRBY a 50000").int(), 50_002);
        client.call("SNOWID").id();
    });
}

#[test]
fn running_out_of_file_descriptors_neither_stops_nor_spins_the_server() {
    let node = leafd!().start();
    // Lowered after the start, when the node has already fitted its limit on connections.
    run(Command::new(program("prlimit")).args(["--nofile=64", "--pid", &node.pid().to_string()]));
    outlasts_a_crowd(&node, |_| node.wait_for_log("Too many open files"));
}
