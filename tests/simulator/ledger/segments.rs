//! P1 to P3 for tags.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use leafd::registry::records::TAGS;
use leafd_core::segment::{Kind, Mark, Rows, TagName};

use super::waste::{self, Waste};
use crate::parts::Site;
use crate::parts::link::Link;
use crate::parts::machine::Way;
use crate::parts::process::Process;

/// After etcd's last failure a node may go on without the witness for so long, until its probe has succeeded.
const PROBE: Duration = Duration::from_millis(1200);
/// A node that has run for so long without a fault has reconnected, and raised the store to its marks.
const RECONNECTION: Duration = Duration::from_secs(4);
/// A switch holds on every node that reaches the store within so long.
const SWITCH_SPREADS: Duration = Duration::from_secs(2);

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
    /// The highest that the row or the witness has ever been.
    top: u64,
    /// Where admins have asked to raise it to, which is no waste.
    raises: BTreeSet<u64>,
    /// How many ranges have reached the witness since the last commit, and when the last did.
    only_witnessed: (u32, Duration),
}

#[derive(Default)]
pub struct Segments {
    tags: BTreeMap<TagName, History>,
    pub store_rewound: Option<Duration>,
    pub etcd_rewound: Option<Duration>,
    /// A tag that the dealer has switched off, and from when until when. Nobody switches it on meanwhile.
    pub switched_off: Option<(TagName, Range<Duration>)>,
}

impl Segments {
    pub fn committed(&mut self, link: &Link, name: &TagName, beginning: &Beginning, rows: &Rows) -> usize {
        let (process, values) = (&link.process, beginning.next..rows.counter());
        process.world.note(format_args!("{} commits {name} {values:?}, floor {}", process.name, rows.own.floor));
        if values.end < values.start {
            process.world.broke(format!("P2: {} lowered {name} in the store: {values:?}", process.name));
        }
        let history = self.tags.entry(name.clone()).or_default();
        if history.is_new_range(values.end) {
            Waste::took_range(process, name);
        }
        if !values.is_empty() {
            Waste::moved_counter(process, name);
        }
        history.only_witnessed = (0, process.world.now());
        self.switched_off.take_if(|(off, _)| off == name && !rows.own.disabled);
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

    pub fn witnessed(&mut self, process: &Process, name: &TagName, high: u64) {
        let history = self.tags.entry(name.clone()).or_default();
        if history.is_new_range(high) {
            let (count, since) = &mut history.only_witnessed;
            (*count, *since) = (if self.etcd_rewound >= Some(*since) { 1 } else { *count + 1 }, process.world.now());
            waste::check(*count <= waste::MOST_RANGES, process, name, "no commit follows the witness");
        }
    }

    pub fn will_raise(&mut self, name: &TagName, above: u64) {
        self.tags.entry(name.clone()).or_default().raises.insert(above + 1);
    }

    pub fn acknowledged(&mut self, name: &TagName, commit: usize) {
        let commit = &mut self.tags.get_mut(name).unwrap().commits[commit];
        commit.acknowledged = true;
        Waste::answered(&commit.process, name, &commit.values);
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
        Waste::sent(process, name);

        let is_off =
            |(off, during): &(TagName, Range<Duration>)| off == name && world.now() > during.start + SWITCH_SPREADS;
        if self.switched_off.as_ref().is_some_and(is_off) && process.is_calm_for(SWITCH_SPREADS) {
            world.broke(format!("Switch: {node} sent {name} {first}..={last}, though it is switched off"));
        }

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
    /// Notes that `high` has been written to the row or to the witness.
    fn is_new_range(&mut self, high: u64) -> bool {
        let before = self.top;
        self.top = before.max(high);
        high > before.max(1) && !self.raises.contains(&high)
    }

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
