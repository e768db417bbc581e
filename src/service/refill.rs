//! Brings the results of transactions into the tag table: refills, and changes to a tag.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use super::reserve::Failure;
use super::tag::{State, Tag};
use super::{Alarm, Service};
use crate::fault::Fault;
use crate::ids::name::TagName;
use crate::ids::refusal::Refusal;
use crate::ids::reservation::{Action, Job, Plan};
use crate::ids::rows::Rows;

const FIRST_RETRY: Duration = Duration::from_millis(20);
const SLOWEST_RETRY: Duration = Duration::from_millis(640);

impl Service {
    /// One refill a tag at a time, in a task of its own, so that a client that hangs up can't cancel it.
    pub(super) fn refill_if_needed(self: &Arc<Self>, tag: &Arc<Tag>, state: &mut State) {
        if !state.refilling && tag.needs_refill(state) {
            state.refilling = true;
            let tag = tag.clone();
            self.spawn(|service| async move {
                let (mut pause, mut retrying) = (FIRST_RETRY, None);
                while let Some(succeeded) = service.refill(&tag).await {
                    if succeeded {
                        (pause, retrying) = (FIRST_RETRY, None);
                    } else {
                        retrying.get_or_insert_with(|| service.alarms.retrying());
                        tokio::time::sleep(pause).await;
                        pause = SLOWEST_RETRY.min(2 * pause);
                    }
                }
            });
        }
    }

    /// `None` once the tag needs nothing more.
    async fn refill(&self, tag: &Arc<Tag>) -> Option<bool> {
        let _turn = tag.turn.lock().await;
        let job = {
            let mut state = tag.state.lock();
            let demand = tag.demand(&mut state);
            state.refilling = demand.is_some();
            let make = state.make.then(|| self.options.auto_tag.clone());
            demand.map(|demand| (demand.needs.is_empty(), Job { make, action: Action::Reserve(demand) }))
        };
        let Some((prefetch, job)) = job else {
            self.retire_if_unloaded(tag);
            return None;
        };
        // While the store is down one task probes it, and not every idle tag.
        if self.check_paired().is_err() || prefetch && self.alarms.message(Alarm::Store).is_some() {
            return Some(false);
        }

        let (reservation, began) = (self.reservations.fetch_add(1, SeqCst) + 1, self.host.monotonic());
        match self.transact(&tag.name, &job).await {
            Ok(plan) => {
                self.stats.refill_seconds.observe(self.host.monotonic().saturating_sub(began).as_secs_f64());
                if self.absorb(tag, &plan.rows) {
                    self.newly_loaded.lock().extend(tag.kind().is_none().then(|| tag.clone()));
                    tag.deliver(&plan.rows, plan.range, reservation, &*self.host);
                }
            }
            Err(Failure::Refused(refusal)) => self.retire(tag, Some(&refusal)),
            Err(Failure::Fault(fault)) => {
                self.stats.refill_failures.inc();
                let for_good = matches!(fault, Fault::Denied(_) | Fault::Rejected(_));
                if !for_good || tag.kind().is_some() {
                    self.alarms.raise(Alarm::Refill, format!("can't reserve IDs for tag '{}': {fault}", tag.name));
                }
                if for_good {
                    tag.state.lock().refuse_waiters(&fault.into());
                }
                return Some(false);
            }
        }
        Some(true)
    }

    /// Runs a job that reserves nothing. Its result holds on this node by the time it returns.
    pub(super) async fn change(self: &Arc<Self>, name: &TagName, job: &Job) -> Result<Plan, Failure> {
        self.check_paired()?;
        loop {
            let tag = self.entry(name);
            let _turn = tag.turn.lock().await;
            if tag.state.lock().retired {
                continue;
            }
            let outcome = self.transact(name, job).await;
            match (&outcome, &job.action) {
                (Ok(plan), _) => drop(self.absorb(&tag, &plan.rows)),
                (Err(Failure::Refused(refusal)), Action::Check) if job.make.is_none() => {
                    self.retire(&tag, Some(refusal));
                }
                (Err(_), _) => {}
            }
            self.retire_if_unloaded(&tag);
            self.refill_if_needed(&tag, &mut tag.state.lock());
            return outcome;
        }
    }

    /// Takes in committed rows, and says whether the tag is still in the table. The caller holds its turn.
    fn absorb(&self, tag: &Tag, rows: &Rows) -> bool {
        if let Err(refusal) = rows.check_servable(&tag.name, rows.own.mark) {
            self.retire(tag, Some(&refusal));
            return false;
        }
        if tag.kind().is_some_and(|kind| *kind != rows.own.kind) {
            self.retire(tag, None);
            return false;
        }
        let mut state = tag.state.lock();
        state.rate = rows.own.rate;
        tag.raise_floor(&mut state, rows.own.floor);
        true
    }

    fn retire_if_unloaded(&self, tag: &Tag) {
        if tag.kind().is_none() && !tag.state.lock().refilling {
            self.retire(tag, None);
        }
    }

    /// The caller holds the tag's turn. Waiters that get no refusal look the tag up again.
    pub(super) fn retire(&self, tag: &Tag, refusal: Option<&Refusal>) {
        // The table's lock comes first, so nobody finds a retired tag there.
        self.tags.remove_if(&tag.name, |_, current| {
            let mut state = tag.state.lock();
            if let Some(refusal) = refusal {
                state.refuse_waiters(refusal);
            }
            state.waiters.clear();
            if !std::mem::replace(&mut state.retired, true) {
                self.stats.retired_ids.inc_by(state.traffic.served());
            }
            std::ptr::eq(&**current, tag)
        });
        self.unmirror(tag);
    }
}
