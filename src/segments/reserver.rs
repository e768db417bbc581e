//! The one place that changes tags in the store: it reserves, makes, raises, alters and imports.

use std::borrow::Borrow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use leafd_core::segment::{Action, Job, LastCommit, Mark, Plan, Rows, TagName, plan};
use leafd_core::{Fault, Refusal};
use parking_lot::Mutex;

use super::StoreHealth;
use super::witness::{Sighting, Witness};
use crate::local::Local;
use crate::store::{Access, Store};

const SAVE_RETRY: Duration = Duration::from_millis(200);

type Plans = Vec<Result<Plan, Refusal>>;

/// Positions that are this node's to give. P2: only [`Reserver::run`] makes one, and a buffer takes nothing else.
pub struct Committed(Range<u64>);

impl Borrow<Range<u64>> for Committed {
    fn borrow(&self) -> &Range<u64> {
        &self.0
    }
}

/// What a job has done.
pub struct Outcome {
    pub rows: Rows,
    pub made: bool,
    pub range: Committed,
}

pub struct Reserver {
    store: Arc<dyn Store>,
    health: Arc<StoreHealth>,
    witness: Option<Arc<Witness>>,
    /// `None` for an import, which gives no IDs and so has no marks to keep.
    local: Option<Arc<Local>>,
    last_commit: Mutex<LastCommit>,
}

impl Reserver {
    pub fn new(
        store: Arc<dyn Store>,
        health: Arc<StoreHealth>,
        witness: Option<Arc<Witness>>,
        local: Option<Arc<Local>>,
    ) -> Self {
        Self { store, health, witness, local, last_commit: Mutex::default() }
    }

    /// Runs up to [`WRITE_BATCH`](crate::store::WRITE_BATCH) jobs in one transaction, and answers for each in order.
    /// A job that its tag's rows don't allow is refused alone. After a fault, all may have been done or none.
    pub async fn run(&self, jobs: &BTreeMap<TagName, Job>) -> Result<Vec<Result<Outcome, Refusal>>, Fault> {
        let names: Vec<TagName> = jobs.keys().cloned().collect();
        let mut witnessed = vec![Mark::default(); names.len()];
        // Steps 1 to 4.
        let (plans, sighting) = loop {
            if let Some(committed) =
                self.commit(jobs, &names, &mut witnessed).await.inspect_err(|fault| self.health.doubt(fault))?
            {
                break committed;
            }
        };

        // 5. Save this node's marks. To give up here would waste the ranges, so it goes on trying.
        let mut marks_changed = false;
        for (name, plan) in names.iter().zip(&plans) {
            let Ok(plan) = plan else { continue };
            if let Some(counter) = plan.rewound_to {
                self.report_rewind(name, counter, plan);
            }
            marks_changed |= self.local.as_ref().is_some_and(|local| local.raise_mark(name, plan.rows.own.mark));
        }
        if let (Some(witness), Sighting::Missed) = (&self.witness, sighting) {
            witness.fell_behind();
        }
        while marks_changed
            && let Some(local) = &self.local
            && let Err(fault) = local.flush().await
        {
            self.health.reservation_failed(format!("can't reserve IDs: {fault}"));
            tokio::time::sleep(SAVE_RETRY).await;
        }

        let outcome = |plan: Plan| Outcome { rows: plan.rows, made: plan.made, range: Committed(plan.range) };
        Ok(plans.into_iter().map(|plan| plan.map(outcome)).collect())
    }

    /// One try. `None` if the witness turned out to be ahead of the plans: `witnessed` then has its marks.
    async fn commit(
        &self,
        jobs: &BTreeMap<TagName, Job>,
        names: &[TagName],
        witnessed: &mut [Mark],
    ) -> Result<Option<(Plans, Sighting)>, Fault> {
        // 1. Lock the rows.
        let (mut transaction, found) = self.store.lock(names).await?;

        // 2. Plan above this node's marks, and above the witness's as far as they are known.
        let last_commit = *self.last_commit.lock();
        let plans = jobs.iter().zip(&found).zip(&*witnessed).map(|(((name, job), found), &witnessed)| {
            let own_mark = self.local.as_ref().map_or(Mark::default(), |local| local.mark(name));
            let plan = plan(name, found, own_mark.raised_to(witnessed), job, last_commit)?;
            self.check_access(job, found, &plan).map(|()| plan)
        });
        let plans: Plans = plans.collect();
        if plans.iter().all(Result::is_err) {
            transaction.abandon().await;
            return Ok(Some((plans, Sighting::Seen)));
        }

        // 3. Write the rows, and only then move the witness: a refused write must not look like a rewind.
        let rows = plans.iter().zip(&found).map(|(plan, found)| plan.as_ref().map_or(found, |plan| &plan.rows).clone());
        transaction.write(&Vec::from_iter(rows)).await?;
        let sighting = match &self.witness {
            Some(witness) => witness.advance(names, &found, &plans, witnessed).await,
            None => Sighting::Missed,
        };
        if sighting == Sighting::Ahead {
            transaction.abandon().await;
            return Ok(None);
        }

        // 4. Commit, durably.
        let committed = transaction.commit().await;
        let is_unknown = matches!(committed, Err(Fault::Unavailable(_)));
        *self.last_commit.lock() = if is_unknown { LastCommit::Unknown } else { LastCommit::Answered };
        committed?;
        Ok(Some((plans, sighting)))
    }

    /// An account with only `leaf_alloc` can't keep what lives in `leafd_tags`, so it must not seem to.
    fn check_access(&self, job: &Job, found: &Rows, plan: &Plan) -> Result<(), Refusal> {
        let (old, new) = (&found.own, &plan.rows.own);
        let raises = matches!(job.action, Action::Raise(_) | Action::Continue(..));
        if (raises || (old.rate, old.disabled) != (new.rate, new.disabled))
            && self.health.access() != Some(Access::Full)
        {
            return Err(Fault::Denied(
                "floors, rates and switches need leafd_tags, which the account may not write".into(),
            )
            .into());
        }
        Ok(())
    }

    fn report_rewind(&self, name: &TagName, counter: u64, plan: &Plan) {
        self.health.found_rewound(format!(
            "tag '{name}' was found at {counter}, below what had been reserved: the store is new, or has gone back to \
             an older copy, or a commit was cut short. It goes on from {}",
            plan.rows.own.floor
        ));
    }
}
