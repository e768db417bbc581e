//! A lone node's data directory, with the store in it, is restored, moved or given another owner.

use std::fs;
use std::path::Path;
use std::process::Command;

use leafd_support::{Node, Session, leafd, run};
use tempfile::TempDir;

use crate::checks::{store_info, wait_for_calm, wait_for_refusal};
use crate::ledger::{Ledger, create_tags};

pub fn store_in(directory: &Path) -> Session {
    Session::connect(&format!("sqlite://{}", directory.join("leafd.db").display())).unwrap()
}

/// Copies what is in one folder into another, over whatever is there.
pub fn copy_into(from: &Path, to: &Path) {
    run(Command::new("cp").arg("-a").arg(from.join(".")).arg(to));
}

/// Does what Kubernetes does to a volume at each mount. Only root can name another owner, but any owner counts as a
/// change to the files.
pub fn change_owner(directory: &Path) {
    let user = rustix::process::geteuid();
    let owner = if user.is_root() { 65534 } else { user.as_raw() };
    run(Command::new("chown").args(["-R", &owner.to_string()]).arg(directory));
    run(Command::new("chmod").args(["-R", "g+rwX"]).arg(directory));
}

/// A stopped node that has given IDs since its backup.
fn backed_up(ledger: &mut Ledger) -> (Node, TempDir) {
    let (mut node, backup) = (leafd!().start(), tempfile::tempdir().unwrap());
    create_tags(&node);
    assert!(node.terminate().success());
    copy_into(&node.data_dir(), backup.path());
    node.restart();
    ledger.take_all(&node);
    assert!(node.terminate().success());
    (node, backup)
}

#[track_caller]
fn assert_waits_for_an_operator(node: &mut Node) {
    let assert_refuses = |node: &Node| {
        for command in ["NEXTID plain", "NEXTID strict", "INCR new", "SNOWID"] {
            wait_for_refusal(node, command, &["STORE RESUME"]);
        }
        node.wait_for_alarm("unsettled");
        assert_eq!(store_info(node, "settled").int(), 0);
    };
    assert_refuses(node);
    assert!(node.terminate().success());
    node.restart();
    assert_refuses(node);
    node.kill();
    node.restart();
    wait_for_refusal(node, "NEXTID plain", &["STORE RESUME"]);
}

#[track_caller]
fn assert_resumes(node: &mut Node, skip: u64, ledger: &mut Ledger) {
    node.call(&format!("STORE RESUME {skip}")).ok();
    ledger.take_all(node);
    wait_for_calm(node, "unsettled");
    assert!(node.terminate().success());
    node.restart();
    ledger.take_all(node);
}

#[test]
fn a_backup_in_a_new_folder_waits_for_an_operator() {
    let mut ledger = Ledger::default();
    let (mut node, backup) = backed_up(&mut ledger);
    ledger.assert_lost_by(&mut store_in(backup.path()));
    node.restart_with(|same| same.data_dir(&backup));
    assert_waits_for_an_operator(&mut node);
    assert_resumes(&mut node, 1_000_000, &mut ledger);
}

#[test]
fn a_backup_that_is_copied_over_the_directory_waits_for_an_operator() {
    let mut ledger = Ledger::default();
    let (mut node, backup) = backed_up(&mut ledger);
    copy_into(backup.path(), &node.data_dir());
    ledger.assert_lost_by(&mut store_in(&node.data_dir()));
    node.restart();
    assert_waits_for_an_operator(&mut node);
    assert_resumes(&mut node, 1_000_000, &mut ledger);
}

#[test]
fn a_directory_that_was_moved_to_another_disk_waits_and_then_goes_on_with_no_gap() {
    let (mut node, mut ledger) = (leafd!().start(), Ledger::default());
    create_tags(&node);
    ledger.take_all(&node);
    assert!(node.terminate().success());
    // Between file systems, this is what mv does.
    let elsewhere = tempfile::tempdir().unwrap();
    copy_into(&node.data_dir(), elsewhere.path());
    fs::remove_dir_all(node.data_dir()).unwrap();

    node.restart_with(|same| same.data_dir(&elsewhere));
    assert_waits_for_an_operator(&mut node);
    assert_resumes(&mut node, 0, &mut ledger);
    ledger.assert_no_gap("strict");
}

#[test]
fn a_change_of_owner_needs_no_operator() {
    let (mut node, mut ledger) = (leafd!().start(), Ledger::default());
    create_tags(&node);
    ledger.take_all(&node);
    assert!(node.terminate().success());
    change_owner(&node.data_dir());
    node.restart();
    ledger.take_all(&node);

    change_owner(&node.data_dir());
    ledger.take_all(&node);
    node.kill();
    change_owner(&node.data_dir());
    node.restart();
    ledger.take_all(&node);
    ledger.assert_no_gap("strict");
}
