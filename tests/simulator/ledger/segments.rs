//! P1 to P3 for tags.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use leafd::ids::kind::Kind;
use leafd::ids::name::TagName;
use leafd::ids::rows::{Mark, Rows};
use leafd::registry::records::TAGS;

use crate::parts::Site;
use crate::parts::link::Link;
use crate::parts::machine::Way;
use crate::parts::process::Process;

/// After etcd's last failure a node may go on without the witness for so long, until its probe has succeeded.
const PROBE: Duration = Duration::from_millis(1200);
/// A node that has run for so long without a fault has reconnected, and raised the store to its marks.
const RECONNECTION: Duration = Duration::from_secs(4);

/// How things stood when a transaction got its lock.
pub struct Beginning {
    at: Duration,
    next: u64,
    /// Read only once the store has been rewound.
    witness: Mark,
}

impl Beginning {
    pub fn now(site: &Site, name: &TagName, rows: &Rows) -> Self {
        let etcd = site.etcd.as_ref().filter(|_| site.segments.lock().store_rewound.is_some());
        let witness = etcd.and_then(|etcd| etcd.lock().read(&format!("{TAGS}{name}"))).unwrap_or_default();
        Self { at: site.world.now(), next: rows.counter(), witness }
    }
}

/// What had been answered when a request began.
#[derive(Clone, Copy)]
pub struct Before {
    on_this_node: u64,
    spans: usize,
}

struct Commit {
    process: Arc<Process>,
    began: Duration,
    /// From the counter as it was found to the counter as it was left.
    values: Range<u64>,
    kind: Option<Kind>,
    acknowledged: bool,
    /// There is no etcd, or it was failing this process.
    unwitnessed: bool,
    /// Earlier commits that a rewind lost, and that this one could not have known of.
    missed: Vec<usize>,
}

struct Span {
    positions: Range<u64>,
    commit: usize,
}

#[derive(Default)]
struct History {
    commits: Vec<Commit>,
    /// In the order they were sent.
    spans: Vec<Span>,
    /// The tag was lost and made again under another key, by a node that could not have known.
    rekeyed_unseen: bool,
}

#[derive(Default)]
pub struct Segments {
    tags: BTreeMap<TagName, History>,
    pub store_rewound: Option<Duration>,
    pub etcd_rewound: Option<Duration>,
}

impl Segments {
    pub fn committed(&mut self, link: &Link, name: &TagName, beginning: &Beginning, rows: &Rows) -> usize {
        let (process, values) = (&link.process, beginning.next..rows.counter());
        process.world.note(format_args!("{} commits {name} {values:?}, floor {}", process.name, rows.own.floor));
        if values.end < values.start {
            process.world.broke(format!("P2: {} lowered {name} in the store: {values:?}", process.name));
        }
        let mut commit = Commit {
            process: process.clone(),
            began: beginning.at,
            values,
            kind: rows.exists().then(|| rows.own.kind.clone()),
            acknowledged: false,
            unwitnessed: link.site.etcd.is_none()
                || process.troubled_since(&[Way::Etcd], beginning.at.saturating_sub(PROBE)),
            missed: Vec::new(),
        };
        let mut history = self.tags.remove(name).unwrap_or_default();
        for (number, lost) in history.commits.iter().enumerate() {
            let rekeyed = lost.kind.as_ref().zip(commit.kind.as_ref()).is_some_and(|(old, new)| old != new);
            if (rekeyed || lost.values.end > commit.values.start) && self.may_miss(lost, &commit, beginning.witness) {
                commit.missed.push(number);
                history.rekeyed_unseen |= rekeyed;
            }
        }
        history.commits.push(commit);
        self.tags.entry(name.clone()).or_insert(history).commits.len() - 1
    }

    /// The limit: "a rewound database can be missed if the lost range never reached the witness, or the witness
    /// doesn't answer, and another node reserves before its holder reconnects".
    fn may_miss(&self, lost: &Commit, new: &Commit, witness: Mark) -> bool {
        let Some(rewound) = self.store_rewound.filter(|&at| at >= lost.began) else { return false };
        let lacks = witness.high < lost.values.end || witness.fingerprint.is_none();
        let never_reached = lacks && (lost.unwitnessed || self.etcd_rewound >= Some(lost.began));
        let no_answer = new.unwitnessed || self.etcd_rewound >= Some(new.began);
        let another_node = !Arc::ptr_eq(&lost.process.directory, &new.process.directory);

        let since = new.began.saturating_sub(RECONNECTION);
        let holder = lost.process.directory.state.lock().user.upgrade();
        let reconnected = holder.is_some_and(|holder| {
            let calm = holder.is_alive() && !holder.troubled_since(&[Way::Store, Way::Etcd, Way::Disk], since);
            calm && rewound.max(holder.state.lock().started) < since
        });
        (never_reached || no_answer) && another_node && !reconnected
    }

    pub fn acknowledged(&mut self, name: &TagName, commit: usize) {
        self.tags.get_mut(name).unwrap().commits[commit].acknowledged = true;
    }

    pub fn before(&self, process: &Process, name: &TagName) -> Before {
        let on_this_node = process.directory.state.lock().sent.get(name).copied().unwrap_or(0);
        Before { on_this_node, spans: self.tags.get(name).map_or(0, |history| history.spans.len()) }
    }

    /// Positions stand for IDs: under one kind and key, each is one ID.
    pub fn sent(&mut self, process: &Arc<Process>, name: &TagName, kind: &Kind, span: Range<u64>, before: Before) {
        let (world, node) = (&process.world, &process.name);
        let (first, last) = (kind.value(span.start), kind.value(span.end - 1));
        world.note(format_args!("{node} sends {name} {first}..={last}"));
        world.checked(kind.name(), span.end - span.start);

        let history = self.tags.entry(name.clone()).or_default();
        let mut rest = span;
        while !rest.is_empty() {
            let reserves = |commit: &Commit| {
                let own = Arc::ptr_eq(&commit.process, process) && commit.acknowledged;
                own && commit.values.contains(&kind.value(rest.start)) && commit.kind.as_ref() == Some(kind)
            };
            let Some(commit) = history.commits.iter().position(reserves) else {
                return world.broke(format!("P2: {node} sent {name} {first}..={last}, which it had not committed"));
            };
            let end = rest.end.min(kind.position(history.commits[commit].values.end));
            if let Err(promise) = history.add(Span { positions: rest.start..end, commit }, before) {
                return world.broke(format!("{promise}, and then {node} sent {name} {first}..={last}"));
            }
            rest.start = end;
        }
        if first <= before.on_this_node {
            world.broke(format!("P3: {node} sent {name} {first} after {}", before.on_this_node));
        }
        Self::passed(process, name, last);
    }

    /// This node's later IDs must be above `value`.
    pub fn passed(process: &Process, name: &TagName, value: u64) {
        let mut directory = process.directory.state.lock();
        let highest = directory.sent.entry(name.clone()).or_default();
        *highest = value.max(*highest);
        directory.check_marks(process);
    }
}

impl History {
    fn add(&mut self, new: Span, before: Before) -> Result<(), String> {
        let commit = &self.commits[new.commit];
        let world = &commit.process.world;
        for (index, old) in self.spans.iter().enumerate() {
            let other = &self.commits[old.commit];
            let broken = |promise| Err(format!("{promise}: {} sent positions {:?}", other.process.name, old.positions));
            if other.kind != commit.kind {
                if !self.rekeyed_unseen {
                    return broken("P1, under another key");
                }
            } else if old.positions.start < new.positions.end && new.positions.start < old.positions.end {
                if !commit.missed.contains(&old.commit) && !other.missed.contains(&new.commit) {
                    return broken("P1");
                }
            } else if commit.kind == Some(Kind::Strict)
                && index < before.spans
                && new.positions.start < old.positions.end
            {
                // What was left over from one commit is sent on the strength of this process's later ones, so a miss
                // between any of those and the other node's, either way round, breaks the order.
                let later = self.commits.iter().enumerate().skip(new.commit);
                let mut own = later.filter(|(_, later)| Arc::ptr_eq(&later.process, &commit.process));
                if !own.any(|(number, later)| later.missed.contains(&old.commit) || other.missed.contains(&number)) {
                    return broken("P3, across nodes");
                }
            } else {
                continue;
            }
            world.excuse("store rewound unseen");
        }
        self.spans.push(new);
        Ok(())
    }
}
