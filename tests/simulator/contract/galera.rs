//! Galera can roll a transaction back while a statement is being prepared, and not tell the client.

use std::time::{Duration, Instant};

use futures_util::future::join;
use leafd::store::{Location, SqlStore, Store};
use leafd_core::Fault;
use leafd_core::segment::{Kind, Rows, TagName};
use leafd_support::Galera;
use tokio::time::sleep;

use super::{commit, plain, real_time};
use crate::client::tag;

/// Each tag changes other columns, so a batch of them takes several statements.
fn moved_on(name: &TagName, found: &Rows) -> Rows {
    let mut rows = plain(found.counter() + 1);
    if name.as_str() != "a" {
        (rows.leaf, rows.own.kind) = (None, Kind::Strict);
    }
    if name.as_str() == "c" {
        rows.own.rate = found.counter();
    }
    rows
}

/// The counter that each acknowledged commit began at, for each tag.
async fn count_up(store: &SqlStore, names: &[TagName]) -> Vec<(TagName, u64)> {
    let (began, mut taken) = (Instant::now(), Vec::new());
    while began.elapsed() < Duration::from_secs(15) {
        let attempt = async {
            let (transaction, found) = store.lock(names).await?;
            let rows = Vec::from_iter(names.iter().zip(&found).map(|(name, found)| moved_on(name, found)));
            commit(transaction, &rows).await.map(|()| found)
        };
        match attempt.await {
            Ok(found) => taken.extend(names.iter().cloned().zip(found.iter().map(Rows::counter))),
            Err(fault) => assert!(matches!(fault, Fault::Busy(_)), "{fault:?}"),
        }
        // An uneven pause, so that the single tag's commits land all through the batch.
        if names.len() == 1 {
            sleep(Duration::from_micros(u64::from(began.elapsed().subsec_nanos() % 4000))).await;
        }
    }
    taken
}

#[test]
fn a_batch_that_another_member_aborts_is_never_committed_in_part() {
    let galera = Galera::start();
    // Without a cache, every statement is prepared.
    let urls = galera.members.each_ref().map(|member| format!("{}?statement-cache-capacity=0", member.url()));
    let [one, other] = urls.map(|url| SqlStore::new(Location::parse(&url, None, None).unwrap()));
    real_time(async {
        one.make(1.into()).await.unwrap();
        one.open().await.unwrap();
        other.open().await.unwrap();
        let names = ["a", "b", "c"].map(tag);
        let (batches, singles) = join(count_up(&one, &names), count_up(&other, &names[1..2])).await;
        assert!(!batches.is_empty() && !singles.is_empty());
        let mut taken = [batches, singles].concat();
        taken.sort();
        assert_eq!(taken.windows(2).find(|pair| pair[0] == pair[1]), None);
    });
}
