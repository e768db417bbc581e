use proptest::prelude::*;

use super::super::kind::Key;
use super::super::step::Need;
use super::*;

fn plan(found: &Rows, known: Mark, job: &Job) -> Result<Plan, Refusal> {
    super::plan(&TagName::parse(b"order").unwrap(), found, known, job, &Terms::default())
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
    let floor = 1_000_000_000_000;
    let job = Job { known: Mark { high: floor, floor, ..Mark::default() }, ..reserve(1) };
    let repair = plan(&rows, Mark::default(), &job).unwrap();
    assert_eq!((repair.rewound_to, repair.rows.own.mark.floor), (Some(1), floor));
    assert_eq!(plan(&repair.rows, Mark::default(), &job).unwrap().range, floor..floor + 1);
}

#[test]
fn after_an_operators_word_a_new_counter_skips_however_it_is_made() {
    let (name, terms) = (TagName::parse(b"order").unwrap(), Terms { skip: 100, ..Terms::default() });
    let first = |found: &Rows, make: Option<NewTag>| {
        let plan = super::plan(&name, found, Mark::default(), &Job { make, ..reserve(1) }, &terms).unwrap();
        plan.rows.own.kind.value(plan.range.start)
    };
    let strided = NewTag { kind: Kind::Strided { stride: 10, offset: 3 }, ..NewTag::default() };
    let tags = [NewTag::default(), NewTag { start: 500, ..NewTag::default() }, strided];
    assert_eq!(tags.map(|tag| first(&Rows::default(), Some(tag))), [101, 600, 1003]);
    let by_hand = Rows { leaf: Some(LeafRow { max_id: 1, step: 10, description: String::new() }), ..Rows::default() };
    assert_eq!(first(&by_hand, None), 101);
    assert_eq!(first(&made(Kind::Plain, Mark::default()).unwrap().rows, None), 1);
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn nothing_is_reserved_above_the_allowance_and_a_granted_request_is_enough(
        kind in kinds(),
        steps in prop::collection::vec((1u64..30_000, any::<bool>()), 1..30),
    ) {
        let (name, terms) = (TagName::parse(b"order").unwrap(), Terms { allowances: Some(2), ..Terms::default() });
        let (mut rows, mut etcd) = (made(kind.clone(), Mark::default()).unwrap().rows, Mark::default());
        for (count, etcd_answers) in steps {
            let job = Job { peak: Some(count / 1000), ..reserve(count) };
            let mut plan = super::plan(&name, &rows, etcd, &job, &terms).unwrap();
            if let Some(request) = plan.request.filter(|_| etcd_answers) {
                etcd = etcd.raised_to(request);
                plan = super::plan(&name, &rows, etcd, &job, &terms).unwrap();
                prop_assert!(!plan.is_over_allowance && plan.request.is_none());
                prop_assert!(kind.left(plan.rows.counter()) - kind.left(etcd.allowance) <= kind.left(1) / 100);
            }
            if !plan.is_over_allowance {
                prop_assert!(plan.rows.counter() <= etcd.allowance && etcd.fingerprint.is_some());
                rows = plan.rows;
            }
        }
        let recovery = Action::Recover(Recovery { spends_allowance: true, ..Recovery::default() });
        let lost = super::plan(&name, &Rows::default(), etcd, &recovery.into(), &terms).unwrap();
        prop_assert!(lost.rows.next() >= rows.next() && !lost.rows.exists());
    }

    #[test]
    fn failed_commits_cost_one_range_however_often_they_are_retried(kind in kinds(), arrives: bool, tries in 1..9) {
        let name = TagName::parse(b"order").unwrap();
        let mut rows = made(kind, Mark::default()).unwrap().rows;
        let first = plan(&rows, Mark::default(), &reserve(5)).unwrap();
        // The commit either never arrives, which any node can see from the witness, or its answer is lost.
        let last_commit = if arrives { LastCommit::Unknown } else { LastCommit::Answered };
        let terms = Terms { last_commit, ..Terms::default() };
        if arrives {
            rows = first.rows;
        }
        for _ in 0..tries {
            let retry = super::plan(&name, &rows, first.witness, &reserve(5), &terms).unwrap();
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
