//! Decides what a transaction writes for one tag, and which range may then be served.
//!
//! 1. A range starts above everything that anyone is known to have reserved (P1).
//! 2. Every copy of the counter ends above the range, and none falls (P2).
//! 3. A transaction that has to repair the counter reserves nothing. So a store that takes no writes costs one range,
//!    and not one for each retry.

use std::ops::Range;

use super::{Demand, END_OF_VALUES, Kind, LeafRow, Mark, Rows, TagName, other_kind};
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
}

#[derive(Clone, Debug)]
pub struct Job {
    /// What to make first, if the tag is missing.
    pub make: Option<NewTag>,
    pub action: Action,
    /// The highest floor that this node has seen for the tag. The store may have lost it since.
    pub floor: u64,
}

impl From<Action> for Job {
    fn from(action: Action) -> Self {
        Self { make: None, action, floor: 0 }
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

#[derive(Clone, Debug)]
pub struct Plan {
    /// The rows as they are to be committed.
    pub rows: Rows,
    /// What the witness is swapped to before the commit.
    pub witness: Mark,
    /// The positions that may be served after the commit.
    pub range: Range<u64>,
    pub made: bool,
    /// The counter, if it was found below a mark.
    pub rewound_to: Option<u64>,
}

/// `found` was read under the tag's lock. `known` is the higher of this node's mark and the witness.
pub fn plan(name: &TagName, found: &Rows, known: Mark, job: &Job, last: LastCommit) -> Result<Plan, Refusal> {
    let known = known.raised_to(found.own.mark).raised_to(Mark { high: job.floor, fingerprint: None });
    let mut rows = found.clone();

    // Rule 1.
    let mut next = found.counter().max(known.high);
    let rewound_to = (found.counter() < known.high).then_some(found.counter());
    if rewound_to.is_some() {
        // Other nodes may have taken ranges from the rewound row. The floor makes them drop those.
        rows.own.floor = next;
    }

    let making = job.make.as_ref().filter(|_| !found.exists());
    if let Some(tag) = making {
        make(name, &mut rows, tag, known)?;
        next = next.max(tag.start);
    }
    rows.check_kind(name, known)?;

    let kind = rows.own.kind.clone();
    let mut fingerprint = known.fingerprint;
    let mut range = 0..0;
    match &job.action {
        Action::Check => {}
        // Rule 3.
        Action::Reserve(_) if rewound_to.is_some() || last == LastCommit::Unknown => {
            rows.check_servable(name, known)?
        }
        Action::Reserve(demand) => {
            rows.check_servable(name, known)?;
            let first = kind.position(next.max(1));
            // A request that will be refused reserves nothing.
            let mut demand = demand.clone();
            demand.needs.retain(|need| !need.consecutive || kind.check_consecutive().is_ok());
            demand.needs.retain(|need| rows.own.rate == 0 || need.least <= rows.own.rate);
            range = first..first + demand.size((kind != Kind::Strict).then(|| rows.step()), kind.left(next));
            if !range.is_empty() {
                next = kind.value(range.end - 1) + 1;
                fingerprint = Some(kind.fingerprint());
            }
        }
        Action::Raise(above) => {
            rows.check_exists(name)?;
            if matches!(kind, Kind::Scrambled { .. }) {
                return Err(Code::Invalid.because("a scrambled tag has no order, so it can't be raised"));
            }
            rows.own.floor = rows.own.floor.max(above.saturating_add(1).min(END_OF_VALUES));
        }
        Action::Alter(changes) => {
            rows.check_exists(name)?;
            alter(&mut rows, changes);
        }
        Action::Continue(source_kind, source) => {
            if *source_kind != kind {
                return Err(Code::Invalid.because(format!(
                    "tag '{name}' is {} here and {} in the source, and the kind and its options must be the same",
                    kind.name(),
                    source_kind.name()
                )));
            }
            rows.own.floor = rows.own.floor.max(source.high.min(END_OF_VALUES));
            fingerprint = fingerprint.or(source.fingerprint);
        }
    }

    // Rule 2.
    next = next.max(rows.own.floor);
    rows.own.mark = Mark { high: next, fingerprint };
    if let Some(leaf) = &mut rows.leaf {
        leaf.max_id = next;
    }
    // A tag that is being made may never be committed, so the witness can't yet hold its name to its kind.
    let witness = Mark { high: next, fingerprint: if making.is_some() { known.fingerprint } else { fingerprint } };
    Ok(Plan { rows, witness, range, made: making.is_some(), rewound_to })
}

fn make(name: &TagName, rows: &mut Rows, tag: &NewTag, known: Mark) -> Result<(), Refusal> {
    // Scrambled IDs fall anywhere, so they can't be kept above what the name gave before.
    if matches!(tag.kind, Kind::Scrambled { .. }) && known.high > 1 && known.fingerprint.is_none() {
        return Err(other_kind(name));
    }
    if tag.kind == Kind::Plain {
        if let Some(other) = &rows.namesake {
            return Err(Code::Invalid.because(format!(
                "leaf_alloc's collation can't tell '{name}' from the tag '{other}': use that spelling, or another name"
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
mod tests {
    use proptest::prelude::*;

    use super::super::kind::Key;
    use super::super::step::Need;
    use super::*;

    fn plan(found: &Rows, known: Mark, job: &Job) -> Result<Plan, Refusal> {
        super::plan(&TagName::parse(b"order").unwrap(), found, known, job, LastCommit::Answered)
    }

    fn reserve(count: u64) -> Job {
        Action::Reserve(Demand { needs: vec![Need { count, least: count, consecutive: false }], target: 0 }).into()
    }

    fn made(kind: Kind, known: Mark) -> Result<Plan, Refusal> {
        let job = Job { make: Some(NewTag { kind, ..NewTag::default() }), ..Action::Check.into() };
        plan(&Rows::default(), known, &job)
    }

    fn kinds() -> impl Strategy<Value = Kind> {
        prop_oneof![
            Just(Kind::Plain),
            Just(Kind::Strict),
            Just(Kind::Scrambled { digits: 6, key: Key([1; 16]) }),
            (2u64..9, 0u64..9).prop_map(|(stride, offset)| Kind::Strided { stride, offset: offset % stride }),
        ]
    }

    #[test]
    fn a_lost_scrambled_tag_is_not_made_again_under_another_key() {
        let rows = made(Kind::Scrambled { digits: 9, key: Key([1; 16]) }, Mark::default()).unwrap().rows;
        let mark = plan(&rows, Mark::default(), &reserve(1)).unwrap().witness;
        assert_eq!(made(Kind::Scrambled { digits: 9, key: Key([2; 16]) }, mark).unwrap_err().code, Code::Invalid);
        assert_eq!(made(Kind::Plain, mark).unwrap_err().code, Code::Invalid);
    }

    #[test]
    fn a_floor_that_the_store_has_lost_is_written_back_as_a_rewind() {
        let rows = made(Kind::Strict, Mark::default()).unwrap().rows;
        let job = Job { floor: 1_000_000_000_000, ..reserve(1) };
        let repair = plan(&rows, Mark::default(), &job).unwrap();
        assert_eq!((repair.rewound_to, repair.rows.own.floor), (Some(1), job.floor));
        assert_eq!(plan(&repair.rows, Mark::default(), &job).unwrap().range, job.floor..job.floor + 1);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn failed_commits_cost_one_range_however_often_they_are_retried(kind in kinds(), arrives: bool, tries in 1..9) {
            let name = TagName::parse(b"order").unwrap();
            let mut rows = made(kind, Mark::default()).unwrap().rows;
            let first = plan(&rows, Mark::default(), &reserve(5)).unwrap();
            // The commit either never arrives, which any node can see from the witness, or its answer is lost.
            let last = if arrives { LastCommit::Unknown } else { LastCommit::Answered };
            if arrives {
                rows = first.rows;
            }
            for _ in 0..tries {
                let retry = super::plan(&name, &rows, first.witness, &reserve(5), last).unwrap();
                prop_assert!(retry.range.is_empty() && retry.witness.high == first.witness.high);
            }
        }

        #[test]
        fn ranges_never_overlap_while_the_mark_outlives_rewinds(
            kind in kinds(),
            steps in prop::collection::vec((1u64..300_000, any::<Option<prop::sample::Index>>()), 1..30),
        ) {
            let mut copies = vec![made(kind.clone(), Mark::default()).unwrap().rows];
            let (mut mark, mut last) = (Mark::default(), 0);
            for (count, rewind) in steps {
                let rows = rewind.map_or(&copies[copies.len() - 1], |index| index.get(&copies));
                let plan = plan(rows, mark, &reserve(count)).unwrap();
                prop_assert_eq!(plan.rewound_to.is_some(), rows.counter() < mark.high);
                if !plan.range.is_empty() {
                    prop_assert!(kind.value(plan.range.start) > last);
                    last = kind.value(plan.range.end - 1);
                    prop_assert!(last < plan.rows.counter() && kind.left(last) > 0);
                }
                mark = plan.rows.own.mark;
                copies.push(plan.rows);
            }
        }
    }
}
