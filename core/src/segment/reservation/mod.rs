//! Decides what a transaction writes for one tag, and which range may then be served.
//!
//! 1. A range starts above everything that anyone is known to have reserved (P1).
//! 2. Every copy of the counter ends above the range, and none falls (P2).
//! 3. A transaction that has to repair the counter reserves nothing. So a store that takes no writes costs one range,
//!    and not one for each retry.
//! 4. Where there are allowances, the counter is moved no further than etcd has recorded that it may be (P1).

use std::ops::Range;

use super::{Allowance, Demand, END_OF_VALUES, Kind, LeafRow, Mark, Rows, TagName, other_kind};
use crate::{Code, Refusal};

#[derive(Clone, Debug)]
pub struct NewTag {
    pub kind: Kind,
    pub start: u64,
    pub step: u64,
    pub description: String,
    pub rate: u64,
    pub disabled: bool,
}

impl Default for NewTag {
    fn default() -> Self {
        Self { kind: Kind::Plain, start: 1, step: 1000, description: String::new(), rate: 0, disabled: false }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Changes {
    pub step: Option<u64>,
    pub description: Option<String>,
    pub rate: Option<u64>,
    pub disabled: Option<bool>,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Only bring the rows up to the marks.
    Check,
    Reserve(Demand),
    /// Make every later ID larger than this.
    Raise(u64),
    Alter(Changes),
    /// Go on from another store's copy of the tag, which has reached this mark.
    Continue(Kind, Mark),
    /// Bring a row of an unsettled store up to the job's mark. It is never refused.
    Recover(Recovery),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Recovery {
    /// Go on above the allowance.
    pub spends_allowance: bool,
    /// Then skip so many IDs.
    pub skip: u64,
    /// Ranges may have been taken from the row since it went back, and nodes must drop them.
    pub drops_ranges: bool,
    /// Leave `max_id` as it is, since its column can't hold the new value.
    pub spares_leaf_row: bool,
}

#[derive(Clone, Debug)]
pub struct Job {
    /// What to make first, if the tag is missing.
    pub make: Option<NewTag>,
    pub action: Action,
    /// What the caller knows of the tag. The store may have lost it since.
    pub known: Mark,
    /// The tag's peak rate on this node, if it is in use here.
    pub peak: Option<u64>,
}

impl From<Action> for Job {
    fn from(action: Action) -> Self {
        Self { make: None, action, known: Mark::default(), peak: None }
    }
}

/// What became of this node's last commit to the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LastCommit {
    #[default]
    Answered,
    /// It may have used up a range that nobody can serve. Nothing more is reserved until a commit is answered.
    Unknown,
}

/// What holds for every tag of one transaction.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub last_commit: LastCommit,
    /// If allowances bind, how many nodes may be drawing on each.
    pub allowances: Option<u64>,
    /// The stride that the store has recorded for all its tags.
    pub stride: Option<Kind>,
    /// How many IDs a new counter skips, after `STORE RESUME`.
    pub skip: u64,
}

#[derive(Clone, Debug)]
pub struct Plan {
    /// The rows as they are to be committed.
    pub rows: Rows,
    /// What etcd must hold before the commit, in a store that has no allowances.
    pub witness: Mark,
    /// What to raise etcd to, if the allowance is running low.
    pub request: Option<Mark>,
    /// The job can't be done within the allowance, so the plan must not be committed.
    pub is_over_allowance: bool,
    /// The positions that may be served after the commit.
    pub range: Range<u64>,
    pub made: bool,
    /// The counter, if it was found below a mark.
    pub rewound_to: Option<u64>,
}

/// `found` was read under the tag's lock. `known` is this node's mark, with whatever it has heard from etcd.
pub fn plan(name: &TagName, found: &Rows, known: Mark, job: &Job, terms: &Terms) -> Result<Plan, Refusal> {
    let known = known.raised_to(job.known).raised_to(found.own.mark);
    let mut rows = found.clone();
    let rewound_to = (found.counter() < known.high).then_some(found.counter());

    // Rule 1.
    let start = found.counter().max(known.high);
    let mut mark = Mark { high: start, ..known };
    if rewound_to.is_some() && !matches!(job.action, Action::Recover(Recovery { drops_ranges: false, .. })) {
        // Other nodes may have taken ranges from the rewound row. The floor makes them drop those.
        mark.floor = start;
    }
    if let Action::Recover(recovery) = job.action {
        return Ok(recover(rows, mark, recovery, rewound_to));
    }

    let making = job.make.as_ref().filter(|_| !found.exists());
    if let Some(tag) = making {
        make(name, &mut rows, &with_stride(name, tag, terms)?, known)?;
        mark.high = mark.high.max(tag.start);
    }
    rows.check_kind(name, known)?;
    change(name, &mut rows, &mut mark, &job.action, terms)?;
    let kind = rows.own.kind.clone();
    mark.high = mark.high.max(mark.floor);
    if making.is_some() || found.exists() && found.own.mark.high == 0 {
        mark.high = skipped(&kind, mark.high, terms.skip);
    }

    let demand = match &job.action {
        Action::Reserve(demand) => rows.check_servable(name, known).map(|()| Some(servable(demand, &rows)))?,
        _ => None,
    };
    // Rule 3.
    let demand = demand.filter(|_| rewound_to.is_none() && terms.last_commit == LastCommit::Answered);
    let (first, left) = (kind.position(mark.high.max(1)), kind.left(mark.high));
    let step = (kind != Kind::Strict).then(|| rows.step());
    let wanted = demand.as_ref().map_or(0, |demand| demand.size(step, left));

    // Rule 4.
    let (mut size, mut request, mut is_over_allowance) = (wanted, None, false);
    if let Some(nodes) = terms.allowances.filter(|_| rows.exists()) {
        // etcd must know a scrambled tag's key before the first ID, or the name could be given another.
        let is_unknown = matches!(kind, Kind::Scrambled { .. }) && known.fingerprint.is_none();
        let room = if is_unknown { 0 } else { kind.position(known.allowance).saturating_sub(first) };
        let allowance = Allowance { room, left, step: rows.step(), peak: job.peak.unwrap_or(0), nodes };
        let has_leapt = mark.high > start.max(known.allowance).max(1);
        let is_in_use = wanted > 0 || job.peak.is_some() || making.is_some() && !is_unknown;
        if let Some(room) = allowance.request(wanted).filter(|_| is_in_use || has_leapt).or(has_leapt.then_some(0)) {
            // A tag that is being made may never be committed, so etcd can't yet hold its name to its kind.
            let fingerprint = known.fingerprint.or((wanted > 0 && making.is_none()).then(|| kind.fingerprint()));
            request = Some(Mark { allowance: skipped(&kind, mark.high, room), fingerprint, ..known });
            size = demand.map_or(0, |demand| allowance.ration(&demand, step));
        }
        is_over_allowance = has_leapt || wanted > 0 && size == 0;
    }

    // Rule 2.
    if size > 0 {
        (mark.high, mark.fingerprint) = (kind.value(first + size - 1) + 1, Some(kind.fingerprint()));
    }
    rows.own.mark = mark;
    if let Some(leaf) = &mut rows.leaf {
        leaf.max_id = mark.high;
    }
    let fingerprint = if making.is_some() { known.fingerprint } else { mark.fingerprint };
    let (witness, range, made) = (Mark { fingerprint, allowance: 0, ..mark }, first..first + size, making.is_some());
    Ok(Plan { rows, witness, request, is_over_allowance, range, made, rewound_to })
}

/// A request that will be refused reserves nothing.
fn servable(demand: &Demand, Rows { own, .. }: &Rows) -> Demand {
    let mut demand = demand.clone();
    demand.needs.retain(|need| !need.consecutive || own.kind.check_consecutive().is_ok());
    demand.needs.retain(|need| own.rate == 0 || need.least <= own.rate);
    demand
}

/// An allowance is never written back, because it may be of a later era than this copy of the store.
fn recover(mut rows: Rows, mut mark: Mark, recovery: Recovery, rewound_to: Option<u64>) -> Plan {
    if recovery.spends_allowance {
        mark = mark.spent();
    }
    mark.high = skipped(&rows.own.kind, mark.high, recovery.skip);
    rows.own.mark = Mark { allowance: rows.own.mark.allowance, ..mark };
    if let Some(leaf) = rows.leaf.as_mut().filter(|_| !recovery.spares_leaf_row) {
        leaf.max_id = mark.high;
    }
    Plan { rows, witness: mark, request: None, is_over_allowance: false, range: 0..0, made: false, rewound_to }
}

/// Where the counter stands once `count` IDs from `high` on have been passed over.
fn skipped(kind: &Kind, high: u64, count: u64) -> u64 {
    match count.min(kind.left(high)) {
        0 => high,
        count => kind.value(kind.position(high.max(1)) + count - 1) + 1,
    }
}

/// Carries out an action that reserves nothing.
fn change(name: &TagName, rows: &mut Rows, mark: &mut Mark, action: &Action, terms: &Terms) -> Result<(), Refusal> {
    match action {
        Action::Check | Action::Reserve(_) | Action::Recover(_) => {}
        Action::Raise(above) => {
            rows.check_exists(name)?;
            if matches!(rows.own.kind, Kind::Scrambled { .. }) {
                return Err(Code::Invalid.because("a scrambled tag has no order, so it can't be raised"));
            }
            mark.floor = mark.floor.max(above.saturating_add(1).min(END_OF_VALUES));
        }
        Action::Alter(changes) => {
            rows.check_exists(name)?;
            alter(rows, changes);
        }
        Action::Continue(source_kind, source) => {
            let kind = &rows.own.kind;
            let takes_stride = *source_kind == Kind::Plain && terms.stride.as_ref() == Some(kind);
            if source_kind != kind && !takes_stride {
                return Err(Code::Invalid.because(format!(
                    "tag '{name}' is {} here and {} in the source, and the kind and its options must be the same",
                    kind.name(),
                    source_kind.name()
                )));
            }
            mark.floor = mark.floor.max(source.high.min(END_OF_VALUES));
            mark.fingerprint = mark.fingerprint.or(source.fingerprint.filter(|_| !takes_stride));
        }
    }
    Ok(())
}

/// P1: in a store that has a stride every new tag has it, since another store gives the IDs in between.
fn with_stride(name: &TagName, tag: &NewTag, terms: &Terms) -> Result<NewTag, Refusal> {
    match &terms.stride {
        Some(kind @ Kind::Strided { stride, offset }) if tag.kind != Kind::Plain && tag.kind != *kind => {
            Err(Code::Invalid.because(format!(
                "every tag in this store has STRIDE {stride} OFFSET {offset}, so '{name}' can't be {} in another way: \
                 leave its kind out",
                tag.kind.name()
            )))
        }
        stride => Ok(NewTag { kind: stride.clone().unwrap_or_else(|| tag.kind.clone()), ..tag.clone() }),
    }
}

fn make(name: &TagName, rows: &mut Rows, tag: &NewTag, known: Mark) -> Result<(), Refusal> {
    // Scrambled IDs fall anywhere, so they can't be kept above what the name gave before.
    if matches!(tag.kind, Kind::Scrambled { .. }) && known.high > 1 && known.fingerprint.is_none() {
        return Err(other_kind(name));
    }
    if tag.kind == Kind::Plain {
        if let Some(other) = &rows.namesake {
            return Err(Code::Invalid.because(format!(
                "the table's collation can't tell '{name}' from the tag '{other}': use that spelling, or another name"
            )));
        }
        rows.leaf = Some(LeafRow { max_id: tag.start, step: tag.step, description: String::new() });
    }
    rows.own.kind = tag.kind.clone();
    let (step, description, rate) = (Some(tag.step), Some(tag.description.clone()), Some(tag.rate));
    alter(rows, &Changes { step, description, rate, disabled: tag.disabled.then_some(true) });
    Ok(())
}

fn alter(rows: &mut Rows, changes: &Changes) {
    let own = &mut rows.own;
    own.rate = changes.rate.unwrap_or(own.rate);
    own.disabled = changes.disabled.unwrap_or(own.disabled);
    let (step, description) = match &mut rows.leaf {
        Some(leaf) => (&mut leaf.step, &mut leaf.description),
        None => (&mut own.step, &mut own.description),
    };
    *step = changes.step.unwrap_or(*step);
    if let Some(text) = &changes.description {
        description.clone_from(text);
    }
}

#[cfg(test)]
mod tests;
