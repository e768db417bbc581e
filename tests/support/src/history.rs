//! What a load saw, and the checks of uniqueness and order over it.

use std::net::SocketAddr;
use std::time::Instant;

/// One answered request.
#[derive(Clone, Debug)]
pub struct Call {
    pub node: SocketAddr,
    pub began: Instant,
    pub ended: Instant,
    /// Empty for an error.
    pub ids: Vec<i64>,
    pub error: Option<String>,
}

/// Requests for one sequence of IDs: one tag, or snowflake IDs.
#[derive(Default)]
pub struct History {
    pub calls: Vec<Call>,
    /// Connections that broke with a request unanswered.
    pub disconnects: usize,
}

impl History {
    pub fn merge(&mut self, other: History) {
        self.calls.extend(other.calls);
        self.disconnects += other.disconnects;
    }

    pub fn ids(&self) -> Vec<i64> {
        self.calls.iter().flat_map(|call| &call.ids).copied().collect()
    }

    pub fn errors(&self) -> Vec<&str> {
        self.calls.iter().filter_map(|call| call.error.as_deref()).collect()
    }

    pub fn repeats(&self) -> Vec<i64> {
        let mut ids = self.ids();
        ids.sort_unstable();
        ids.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]).collect()
    }

    /// Pairs of calls, on any nodes, where the second began after the first was answered but got no larger ID.
    pub fn order_violations(&self) -> Vec<(&Call, &Call)> {
        violations(self.calls.iter())
    }

    #[track_caller]
    pub fn assert_ordered_across_nodes(&self) {
        let violations = self.order_violations();
        assert!(violations.is_empty(), "{} violations, the first {:?}", violations.len(), violations[0]);
    }

    #[track_caller]
    pub fn assert_unique(&self) {
        let ids = self.ids();
        assert!(!ids.is_empty(), "no ID was served");
        assert!(ids.iter().all(|&id| id > 0), "an ID is zero or negative");
        let repeats = self.repeats();
        assert!(repeats.is_empty(), "{} IDs were repeated, the first {}", repeats.len(), repeats[0]);
    }

    /// Each node's IDs rise, within a reply and from one request to the next, on whatever connection.
    #[track_caller]
    pub fn assert_ordered_per_node(&self) {
        let mut nodes: Vec<_> = self.calls.iter().map(|call| call.node).collect();
        nodes.sort_unstable();
        nodes.dedup();
        for node in nodes {
            let fell = violations(self.calls.iter().filter(|call| call.node == node));
            assert!(fell.is_empty(), "IDs fell {} times, first at {:?}", fell.len(), fell[0]);
        }
        for call in &self.calls {
            assert!(call.ids.is_sorted_by(|a, b| a < b), "IDs fell within {call:?}");
        }
    }

    /// No error reply and no broken connection.
    #[track_caller]
    pub fn assert_no_errors(&self) {
        let errors = self.errors();
        assert!(errors.is_empty(), "{} errors, the first: {}", errors.len(), errors[0]);
        assert_eq!(self.disconnects, 0, "connections broke");
    }

    #[track_caller]
    pub fn assert_errors_only(&self, codes: &[&str]) {
        for error in self.errors() {
            assert!(codes.iter().any(|code| error.starts_with(code)), "expected only {codes:?}, got: {error}");
        }
    }
}

fn violations<'a>(calls: impl Iterator<Item = &'a Call>) -> Vec<(&'a Call, &'a Call)> {
    let mut by_start: Vec<_> = calls.filter(|call| !call.ids.is_empty()).collect();
    let mut by_end = by_start.clone();
    by_start.sort_by_key(|call| call.began);
    by_end.sort_by_key(|call| call.ended);
    let mut answered = by_end.into_iter().peekable();
    let mut highest: Option<&Call> = None;
    let mut found = Vec::new();
    for call in by_start {
        while let Some(earlier) = answered.next_if(|earlier| earlier.ended < call.began) {
            highest = highest.into_iter().chain([earlier]).max_by_key(|call| call.ids.last());
        }
        found.extend(highest.filter(|top| top.ids.last() >= call.ids.first()).map(|top| (top, call)));
    }
    found
}
