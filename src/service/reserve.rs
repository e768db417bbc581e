//! The one function that changes a tag in the store: it reserves, makes, raises, alters and imports.

use std::time::Duration;

use super::{Alarm, Service};
use crate::fault::{Fault, within};
use crate::ids::name::TagName;
use crate::ids::refusal::Refusal;
use crate::ids::reservation::{Action, Job, Plan, plan};
use crate::ids::rows::Rows;
use crate::store::Access;

const QUEUE: Duration = Duration::from_secs(12);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The tag's rows don't allow it. Nothing was written.
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    Fault(#[from] Fault),
}

impl From<Failure> for Refusal {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Refused(refusal) => refusal,
            Failure::Fault(fault) => fault.into(),
        }
    }
}

impl Service {
    /// P2: the plan's range may be served only once this has returned it. If any outcome is unknown, it is dropped.
    pub async fn transact(&self, name: &TagName, job: &Job) -> Result<Plan, Failure> {
        let _turn = within(QUEUE, async { Ok(self.transactions.acquire().await) }).await?;
        let doubt = |fault: &Fault| self.link.doubt(fault);

        // 1. Lock the rows.
        let (transaction, mut found) = self.store.lock(std::slice::from_ref(name)).await.inspect_err(doubt)?;
        let found = found.remove(0);

        // 2 and 3. Start above every mark, and move the witness past the range.
        let own_mark = self.local.mark(name);
        let decide = |witnessed| {
            let plan = plan(name, &found, own_mark.raised_to(witnessed), job)?;
            self.check_access(job, &found, &plan)?;
            Ok(plan)
        };
        let (plan, witnessed) = match self.witnessed(name, found.own.mark, decide).await {
            Ok(decided) => decided,
            Err(failure) => {
                transaction.abandon().await;
                return Err(failure);
            }
        };
        if let Some(counter) = plan.rewound_to {
            self.stats.rewinds.inc();
            let message = format!(
                "tag '{name}' was found at {counter}, below what had been reserved: the store is new, or has gone back \
                 to an older copy, or a commit was cut short. It goes on from {}",
                plan.rows.own.floor
            );
            self.alarms.raise(Alarm::Rewind, message);
            self.link.recheck_marks();
        }

        // 4. Commit, durably.
        transaction.commit(std::slice::from_ref(&plan.rows)).await.inspect_err(doubt)?;

        // 5. Save this node's mark.
        self.local.raise_mark(name, plan.rows.own.mark);
        if !witnessed {
            self.witness.fell_behind();
        }
        self.save().await?;
        Ok(plan)
    }

    /// An account with only `leaf_alloc` can't keep what lives in `leafd_tags`, so it must not seem to.
    fn check_access(&self, job: &Job, found: &Rows, plan: &Plan) -> Result<(), Fault> {
        let (old, new) = (&found.own, &plan.rows.own);
        let raises = matches!(job.action, Action::Raise(_) | Action::Continue(..));
        if (raises || (old.rate, old.disabled) != (new.rate, new.disabled)) && self.link.access() != Some(Access::Full)
        {
            return Err(Fault::Denied(
                "floors, rates and switches need leafd_tags, which the account may not write".into(),
            ));
        }
        Ok(())
    }
}
