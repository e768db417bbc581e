//! The data directory: which ones are the original, and what a node does when its own is taken away.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, UNIX_EPOCH};

use leafd::local::{Directory, Disk, Saved};
use leafd_support::{Node, eventually, leafd, run, within};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::common::{TWO_SECONDS_OR_SO, assert_names, assert_rising, retried, worker};

/// Ways to put `$BACKUP` back in the place of `$DATA`.
const RESTORES: [&str; 4] = [
    r#"cp -a "$BACKUP/." "$DATA""#,
    r#"tar -C "$BACKUP" -c . | tar -C "$DATA" -x"#,
    r#"rm "$DATA"/token-* && cp -a "$BACKUP/." "$DATA""#,
    r#"rm -r "$DATA" && cp -a "$BACKUP" "$DATA""#,
];

/// A place for a data directory and its backup.
struct Site(TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// The stored directory of format 1, as if it had been written here.
    fn of_format_1() -> Self {
        let site = Self::new();
        fs::create_dir(site.data()).unwrap();
        fs::write(site.data().join("leafd.db"), include_bytes!("../fixtures/format-1/leafd.db")).unwrap();
        let lock = File::create(site.data().join("lock")).unwrap().metadata().unwrap();
        let born = lock.created().or_else(|_| lock.modified()).unwrap().duration_since(UNIX_EPOCH).unwrap();
        let path = site.data().join("node.state");
        let mut state = include_bytes!("../fixtures/format-1/node.state").to_vec();
        fs::write(&path, &state).unwrap();

        let mut node = Directory::peek(&site.data()).unwrap();
        node.worker.directory_id = format!("{}:{}", lock.ino(), born.as_nanos());
        let json = serde_json::to_vec(&Saved { node: Some(node), ..Saved::default() }).unwrap();
        let frame = [&(json.len() as u32).to_be_bytes()[..], &crc32fast::hash(&json).to_be_bytes(), &json].concat();
        let end = state.iter().rposition(|&byte| byte != 0).unwrap() + 1;
        state[end..][..frame.len()].copy_from_slice(&frame);
        fs::write(path, state).unwrap();
        site
    }

    fn data(&self) -> PathBuf {
        self.0.path().join("data")
    }

    fn backup(&self) -> PathBuf {
        self.0.path().join("backup")
    }

    fn start(&self) -> Node {
        leafd!().data_dir(self.data()).start()
    }

    fn shell(&self, script: &str) {
        run(Command::new("sh").args(["-ec", script]).env("DATA", self.data()).env("BACKUP", self.backup()));
    }

    fn back_up(&self) {
        self.shell(r#"cp -a "$DATA" "$BACKUP""#);
    }

    /// Held still meanwhile, since `cp` fails if a file goes away under it.
    fn back_up_running(&self, node: &mut Node) {
        node.freeze();
        self.back_up();
        node.thaw();
    }

    fn is_original(&self) -> bool {
        Directory::inspect(&self.data()).unwrap().is_original
    }

    fn tokens(&self) -> Vec<String> {
        let names = fs::read_dir(self.data()).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.starts_with("token-")).collect()
    }

    fn wait_for_a_token_other_than(&self, old: &[String]) {
        eventually("a new token", || self.tokens().iter().all(|token| !old.contains(token)));
    }
}

fn name(node: &Node) -> String {
    node.call("WORKER INFO").field("node").text()
}

/// Makes the node write a mark.
fn reserve(node: &Node) -> i64 {
    retried(node, "INCRBY t 1000000000").int()
}

/// But for the store's files, which SQLite may tidy when it opens them.
fn contents(directory: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let own = paths.filter(|path| !path.file_name().unwrap().to_str().unwrap().starts_with("leafd.db"));
    own.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

/// Waits for the node to fail by itself, and returns its last words.
#[track_caller]
fn failure(node: &mut Node) -> String {
    within(TWO_SECONDS_OR_SO, "the node to stop", || !node.is_running());
    assert_eq!(node.stop_with(Signal::TERM).code(), Some(1));
    node.log().lines().find(|line| line.starts_with("leafd: ")).unwrap().into()
}

#[test]
fn a_restored_backup_of_a_stopped_node_is_a_copy() {
    for restore in RESTORES {
        let site = Site::new();
        let mut node = site.start();
        let original = name(&node);
        reserve(&node);
        node.terminate();
        site.back_up();
        node.restart();
        assert_eq!(name(&node), original);
        node.kill();
        site.shell(restore);
        assert!(!site.is_original(), "{restore}");
        node.restart();
        let copy = name(&node);
        assert_ne!(copy, original, "{restore}");
        node.terminate();
        node.restart();
        assert_eq!((name(&node), site.tokens().len()), (copy, 1), "{restore}");
    }
}

#[test]
fn a_restored_backup_of_a_running_node_is_a_copy() {
    for (restore, clean) in RESTORES.into_iter().flat_map(|restore| [(restore, true), (restore, false)]) {
        let site = Site::new();
        let mut node = site.start();
        let original = name(&node);
        reserve(&node);
        site.back_up_running(&mut node);
        let tokens = site.tokens();
        reserve(&node);
        if clean {
            assert!(node.terminate().success());
        } else {
            site.wait_for_a_token_other_than(&tokens);
            node.kill();
        }
        site.shell(restore);
        node.restart();
        assert_ne!(name(&node), original, "{restore}");
    }
}

#[test]
fn a_copy_stays_one_through_starts_that_did_not_save_its_id() {
    let site = Site::new();
    let mut node = site.start();
    let original = name(&node);
    worker(&node);
    node.terminate();
    site.back_up();
    let (copy, before) = (leafd!().data_dir(site.backup()), contents(&site.backup()));
    assert_names(&copy.clone().flag("--time-bits", "28").start_fails(), &["layout"]);
    assert!(contents(&site.backup()) == before);

    let mut ids = vec![Directory::peek(&site.backup()).unwrap().worker.directory_id];
    for _ in 0..2 {
        let (directory, saved) = Directory::open(&site.backup()).unwrap();
        assert!(!ids.contains(&directory.id()));
        ids.push(directory.id());
        tokio::runtime::Runtime::new().unwrap().block_on(directory.write(saved)).unwrap();
        drop(directory);
        // A process that another test is starting may hold the locks for an instant.
        eventually("the locks to be free", || Directory::open(&site.backup()).is_ok());
    }
    assert_ne!(name(&copy.start()), original);
    assert_eq!(name(&site.start()), original);
}

#[test]
fn new_owners_modes_times_and_names_are_no_copy() {
    let site = Site::new();
    let mut node = site.start();
    let (original, mut ids) = (name(&node), vec![reserve(&node)]);
    // Only root may give files away.
    let change = r#"owner=$(id -u); [ "$owner" != 0 ] || owner=1234
        chown -R "$owner" "$DATA"; chmod -R g+rwX "$DATA"; touch -d 2001-01-01 "$DATA" "$DATA"/*"#;
    node.freeze();
    site.shell(change);
    node.thaw();
    ids.push(reserve(&node));
    assert!(node.terminate().success());
    site.shell(change);
    fs::rename(site.data(), site.backup()).unwrap();
    let node = leafd!().data_dir(site.backup()).start();
    assert_eq!(name(&node), original);
    ids.push(reserve(&node));
    assert_rising(&ids);
}

#[test]
fn kills_during_starts_and_stops_never_look_like_a_copy() {
    let site = Site::new();
    let mut node = site.start();
    let (original, mut ids) = (name(&node), Vec::new());
    for round in 0..30 {
        ids.push(reserve(&node));
        if round % 2 == 0 {
            node.signal(Signal::TERM);
        } else {
            node.kill();
            node = leafd!().data_dir(site.data()).spawn();
        }
        // Each round aims a little later.
        thread::sleep(Duration::from_millis(round));
        node.kill();
        assert!(site.is_original(), "round {round}: {:?}", site.tokens());
        node = site.start();
        assert_eq!(name(&node), original);
    }
    assert_eq!(site.tokens().len(), 1);
    assert_rising(&ids);
}

#[test]
fn a_busy_node_renews_its_token_and_is_the_original_to_an_onlooker_throughout() {
    let site = Site::new();
    assert!(!site.is_original() && !site.data().exists());
    let node = site.start();
    node.call("TAG CREATE s STRICT").ok();
    let (mut client, first) = (node.client(), site.tokens());
    thread::scope(|scope| {
        let busy = scope.spawn(|| {
            eventually("a new token", || {
                client.call("NEXTID s").id();
                site.tokens().iter().all(|token| !first.contains(token))
            });
        });
        node.call("NEXTID s").id();
        while !busy.is_finished() {
            assert!(site.is_original());
        }
    });
}

#[test]
fn a_renewal_that_fails_on_a_full_disk_leaves_the_original() {
    let site = Site::new();
    let mut node = leafd!().data_dir(site.data()).with_fillable_disk().start();
    let original = name(&node);
    reserve(&node);
    node.fill_disk(true);
    assert!(!node.terminate().success());
    assert_eq!(site.tokens().len(), 2, "the token and the stop's draft");
    node.restart();
    assert_eq!((name(&node), site.tokens().len()), (original, 1));
}

#[test]
fn format_1_keeps_its_node_and_id_and_is_rewritten_only_by_an_accepted_start() {
    let site = Site::of_format_1();
    let (saved, before) = (Directory::inspect(&site.data()).unwrap().saved, contents(&site.data()));
    let old = saved.node.unwrap().worker;
    site.back_up();
    assert_names(&leafd!().data_dir(site.data()).flag("--tick", "2ms").start_fails(), &["layout"]);
    assert!(contents(&site.data()) == before && site.is_original());
    assert!(!Directory::inspect(&site.backup()).unwrap().is_original);

    let mut node = site.start();
    node.restart();
    assert_eq!(name(&node), old.id.to_string());
    node.terminate();
    assert_eq!(fs::read(site.data().join("node.state")).unwrap()[8..12], 2u32.to_be_bytes());
    let new = Directory::inspect(&site.data()).unwrap().saved;
    assert_eq!((new.node.unwrap().worker.directory_id, new.marks), (old.directory_id, saved.marks));

    site.shell(RESTORES[0]);
    node.restart();
    assert_ne!(name(&node), old.id.to_string());
}

#[test]
fn a_missing_parent_is_an_error() {
    let site = Site::new();
    let data = site.data().join("leafd");
    assert_names(&leafd!().data_dir(&data).start_fails(), &[data.to_str().unwrap(), "not mounted", "mkdir"]);
    assert!(!site.data().exists());
}

#[test]
fn deleting_the_lock_lets_no_second_process_in_and_stops_the_first() {
    let site = Site::new();
    let mut node = site.start();
    let (original, first) = (name(&node), reserve(&node));
    node.freeze();
    fs::remove_file(site.data().join("lock")).unwrap();
    assert_names(&leafd!().data_dir(site.data()).start_fails(), &["another leafd"]);
    node.thaw();
    assert_names(&failure(&mut node), &["lock", "removed", "start it again"]);
    node.restart();
    assert_eq!(name(&node), original);
    assert!(reserve(&node) > first);
}

#[test]
fn the_lock_of_an_older_version_keeps_a_node_out() {
    let site = Site::of_format_1();
    let lock = File::open(site.data().join("lock")).unwrap();
    lock.lock().unwrap();
    assert_names(&leafd!().data_dir(site.data()).start_fails(), &["another leafd"]);
}

#[test]
fn a_node_whose_files_are_taken_away_acknowledges_nothing_more_and_stops() {
    let removals = [r#"rm -r "$DATA""#, r#"mv "$DATA" "$DATA.old""#, r#"rm "$DATA/node.state""#, r#"rm "$DATA/lock""#];
    for (script, busy) in removals.into_iter().chain(RESTORES).flat_map(|script| [(script, true), (script, false)]) {
        let site = Site::new();
        let mut node = site.start();
        node.call("TAG CREATE s STRICT").ok();
        site.back_up_running(&mut node);
        let mut client = node.client();
        client.call("NEXTID s").id();
        node.freeze();
        site.shell(script);
        node.thaw();
        if busy {
            let reply = client.try_call("NEXTID s");
            assert!(reply.as_ref().ok().is_none_or(|reply| reply.code().is_some()), "{script}: {reply:?}");
        }
        assert_names(&failure(&mut node), &[site.data().to_str().unwrap(), "while this node ran", "start it again"]);
        assert_eq!(site.is_original(), script.contains("lock"), "{script}");
    }
}
