//! Every ID that a test has been given. A repeat fails the test at once.

use std::collections::{BTreeMap, BTreeSet};

use leafd_support::{History, Node, Session};

use crate::common::retried;

/// The tags that [`create_tags`] makes.
pub const TAGS: [&str; 2] = ["plain", "strict"];

#[track_caller]
pub fn create_tags(node: &Node) {
    retried(node, "TAG CREATE plain").ok();
    retried(node, "TAG CREATE strict STRICT").ok();
}

/// The first value of a tag that the store has not reserved, or 0 if it has no such tag.
#[track_caller]
pub fn counter(store: &mut Session, tag: &str) -> i64 {
    let rows = store.sql(&format!(
        "SELECT high_id FROM leafd_tags WHERE tag = '{tag}' \
         UNION ALL SELECT max_id FROM leaf_alloc WHERE biz_tag = '{tag}'"
    ));
    rows.iter().map(|row| row[0].parse().unwrap()).max().unwrap_or(0)
}

#[derive(Default)]
pub struct Ledger {
    tags: BTreeMap<String, BTreeSet<i64>>,
    snowflakes: BTreeSet<i64>,
}

impl Ledger {
    #[track_caller]
    pub fn record(&mut self, tag: &str, ids: &[i64]) {
        add(self.tags.entry(tag.into()).or_default(), tag, ids);
    }

    /// Takes in what a load was given. It may have been refused only with `TRYAGAIN`.
    #[track_caller]
    pub fn record_load(&mut self, tag: &str, history: &History) {
        history.assert_unique();
        history.assert_errors_only(&["TRYAGAIN"]);
        self.record(tag, &history.ids());
    }

    /// Waits until the node gives so many IDs of the tag, and returns the first.
    #[track_caller]
    pub fn take(&mut self, node: &Node, tag: &str, count: u32) -> i64 {
        let ids = retried(node, &format!("MNEXTID {tag} {count}")).ids();
        self.record(tag, &ids);
        ids[0]
    }

    /// Several ranges' worth of each of [`TAGS`].
    #[track_caller]
    pub fn take_tags(&mut self, node: &Node) {
        for tag in TAGS {
            self.take(node, tag, 5000);
        }
    }

    /// The same, and snowflake IDs.
    #[track_caller]
    pub fn take_all(&mut self, node: &Node) {
        self.take_tags(node);
        add(&mut self.snowflakes, "snowflakes", &retried(node, "MSNOWID 100").ids());
    }

    pub fn highest(&self, tag: &str) -> i64 {
        *self.tags[tag].last().unwrap()
    }

    /// Asserts that the store, taken at its word, would give some ID of every tag again.
    #[track_caller]
    pub fn assert_lost_by(&self, store: &mut Session) {
        assert!(!self.tags.is_empty(), "no ID has been given");
        for tag in self.tags.keys() {
            assert!(counter(store, tag) <= self.highest(tag), "the fault lost no reservation of {tag}");
        }
    }

    #[track_caller]
    pub fn assert_no_gap(&self, tag: &str) {
        let ids = &self.tags[tag];
        assert_eq!(ids.iter().zip(ids.iter().skip(1)).find(|&(id, next)| id + 1 != *next), None, "a gap in {tag}");
    }
}

#[track_caller]
fn add(given: &mut BTreeSet<i64>, what: &str, ids: &[i64]) {
    let repeats = Vec::from_iter(ids.iter().filter(|&&id| !given.insert(id)));
    assert!(repeats.is_empty(), "{} IDs of {what} were repeated, the first {}", repeats.len(), repeats[0]);
}
