//! The part of the contract that is about several tags, or several keys, at once.

use std::slice::from_ref;
use std::time::Duration;

use futures_util::future::{join, join_all};
use leafd::registry::{Change, Registry, Swap};
use leafd::store::{Store, WRITE_BATCH};
use leafd_core::Fault;
use leafd_core::segment::{Kind, OwnRow, Rows, TagName};
use tokio::time::{Instant, sleep};

use super::{commit, plain, write};
use crate::client::tag;

/// Missing, strict and plain tags in turn, with numbers that a float would round.
fn mixed(index: usize, round: u64) -> Rows {
    let mut rows = plain((1 << 60) + index as u64 * 10 + round);
    match index % 4 {
        1 => return Rows::default(),
        2 => rows = Rows { own: OwnRow { kind: Kind::Strict, rate: round, ..rows.own }, ..Rows::default() },
        3 => rows.leaf.as_mut().unwrap().description = format!("{index} {round}"),
        _ => {}
    }
    rows
}

pub async fn a_batch_of_any_size_comes_back_in_order(one: &impl Store, other: &impl Store) {
    for size in [2, 9, 43, WRITE_BATCH] {
        let names = Vec::from_iter((0..size).map(|index| tag(&format!("{size:03}-{index:03}{}", "訂".repeat(121)))));
        let mut expected = vec![Rows::default(); size];
        for round in 0..4 {
            let (transaction, found) = one.lock(&names).await.unwrap();
            assert_eq!(found, expected);
            expected =
                (0..size).map(|index| if round < 3 { mixed(index, round) } else { plain_or(&found[index]) }).collect();
            commit(transaction, &expected).await.unwrap();
            assert_eq!(other.read(&names).await.unwrap(), expected);
        }
    }
}

/// Moves a plain tag on, makes a missing one, and leaves any other as it is.
fn plain_or(rows: &Rows) -> Rows {
    if rows.own.kind == Kind::Plain { plain(rows.counter() + 1) } else { rows.clone() }
}

pub async fn overlapping_batches_take_turns<S: Store>(one: &S, other: &S) {
    let names = ["lap-A", "lap-C", "lap-a", "lap-b", "lap-d"].map(tag);
    let add_ones = async |(store, names): (&S, &[TagName])| {
        let mut added = 0;
        while added < 10 {
            // A busy machine can make a batch wait too long.
            let (transaction, found) = match store.lock(names).await {
                Err(Fault::Busy(cause)) if !cause.to_lowercase().contains("deadlock") => continue,
                outcome => outcome.unwrap(),
            };
            sleep(Duration::from_millis(1)).await;
            commit(transaction, &Vec::from_iter(found.iter().map(plain_or))).await.unwrap();
            added += 1;
        }
    };
    join_all([(one, &names[..3]), (other, &names[1..]), (one, &names[2..3]), (other, &names[..])].map(&add_ones)).await;
    assert_eq!(one.read(&names).await.unwrap(), [20, 30, 40, 20, 20].map(plain));
}

pub async fn a_held_row_stops_only_the_batches_that_want_it(one: &impl Store, other: &impl Store) {
    let [first, held, last] = ["hold-a", "hold-b", "hold-c"].map(tag);
    for name in [&first, &held, &last] {
        write(one, name, &plain(1)).await;
    }
    let (holder, _) = one.lock(from_ref(&held)).await.unwrap();
    let began = Instant::now();
    let all = [first.clone(), held.clone(), last.clone()];
    assert!(matches!(other.lock(&all).await.err(), Some(Fault::Busy(_))));
    assert!(began.elapsed() < Duration::from_secs(4));
    commit(one.lock(&[first, last]).await.unwrap().0, &[plain(2), plain(3)]).await.unwrap();

    // One tag waits longer, even on the connection that the batch used.
    let commit_late = async {
        sleep(Duration::from_millis(2500)).await;
        commit(holder, &[plain(4)]).await.unwrap();
    };
    let (transaction, found) = join(other.lock(from_ref(&held)), commit_late).await.0.unwrap();
    assert_eq!(found, [plain(4)]);
    transaction.abandon().await;
}

pub async fn a_swap_makes_all_its_changes_or_none(one: &(dyn Registry + 'static), other: &(dyn Registry + 'static)) {
    // Not in sorted order, and as long as a key in the store's table can be.
    let keys = Vec::from_iter((0..WRITE_BATCH).rev().map(|index| format!("all/{index:03}{}", "😀".repeat(62))));
    let replace = async |registry: &(dyn Registry + 'static), entries: &mut [_], base: usize| {
        let changes = keys.iter().zip(entries).zip(base..).map(|((key, entry), new)| (key.clone(), entry, new));
        registry.replace_all(changes.collect()).await.unwrap()
    };
    let (mut mine, mut theirs) = (vec![None; WRITE_BATCH], vec![None; WRITE_BATCH]);
    assert!(other.replace(&keys[5], &mut theirs[5], 7).await.unwrap());
    assert!(!replace(one, &mut mine, 1000).await);
    assert_eq!(other.list("all/").await.unwrap(), [(keys[5].clone(), "7".into())]);
    assert!(mine.iter().enumerate().all(|(at, entry)| entry.as_ref().map(|it| it.value) == (at == 5).then_some(7)));

    assert!(replace(one, &mut mine, 1000).await);
    assert!(!replace(other, &mut theirs, 2000).await);
    assert!(theirs.iter().map(|entry| entry.as_ref().unwrap().value).eq(1000..1000 + WRITE_BATCH));
    assert!(replace(one, &mut mine, 3000).await, "a swap that is done leaves its entries up to date");
}

pub async fn one_of_two_overlapping_swaps_wins(one: &dyn Registry, other: &dyn Registry) {
    let mut old = None;
    for round in 0..10 {
        let values = [format!("one {round}"), format!("other {round}")];
        let change = |key: &str, new: &String| Change { key: key.into(), old: old.clone(), new: new.clone() };
        let (forward, back) =
            (["x", "y"].map(|key| change(key, &values[0])), ["y", "x"].map(|key| change(key, &values[1])));
        old = match join(one.swap(&forward), other.swap(&back)).await {
            (Ok(Swap::Done), Ok(Swap::Lost(held))) if held == vec![Some(values[0].clone()); 2] => held[0].clone(),
            (Ok(Swap::Lost(held)), Ok(Swap::Done)) if held == vec![Some(values[1].clone()); 2] => held[0].clone(),
            outcomes => panic!("{outcomes:?}"),
        };
    }
}
