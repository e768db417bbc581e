//! Makes, changes and describes tags.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::status::TagStatus;
use super::{Arrival, Service};
use crate::ids::kind::{Key, Kind};
use crate::ids::name::TagName;
use crate::ids::refusal::{Code, Refusal};
use crate::ids::reservation::{Action, Changes, Job, NewTag, Plan};
use crate::ids::rows::Rows;
use crate::ids::scramble::Scrambler;

pub struct TagInfo {
    pub rows: Rows,
    /// `None` if this node doesn't have the tag in memory.
    pub status: Option<TagStatus>,
}

impl Service {
    pub fn new_key(&self) -> Key {
        Key((u128::from(self.host.random()) << 64 | u128::from(self.host.random())).to_be_bytes())
    }

    pub async fn create(self: &Arc<Self>, name: &TagName, tag: NewTag, arrival: Arrival) -> Result<(), Refusal> {
        match self.administer(name, Job { make: Some(tag), action: Action::Check }, arrival).await?.made {
            true => Ok(()),
            false => Err(Code::Err.because(format!("tag '{name}' already exists: TAG SET or TAG RAISE changes it"))),
        }
    }

    pub async fn alter(self: &Arc<Self>, name: &TagName, changes: Changes, arrival: Arrival) -> Result<(), Refusal> {
        self.administer(name, Action::Alter(changes).into(), arrival).await.map(drop)
    }

    /// Every later ID is above `above`: at once on this node, and on the others when they next sync.
    pub async fn raise(self: &Arc<Self>, name: &TagName, above: u64, arrival: Arrival) -> Result<(), Refusal> {
        self.administer(name, Action::Raise(above).into(), arrival).await.map(drop)
    }

    /// Redis's SET: makes the tag or, unless `only_new`, raises it. Says whether it did either.
    pub async fn set(
        self: &Arc<Self>,
        name: &TagName,
        value: u64,
        only_new: bool,
        arrival: Arrival,
    ) -> Result<bool, Refusal> {
        let mut current = self.current(name, arrival).await?;
        // Only the row knows how far the other nodes have taken a strict tag.
        if current.is_some() && !only_new && self.kind(name, arrival).await? == Kind::Strict {
            current = Some(self.rows(name, arrival).await?.next() - 1);
        }
        match current {
            Some(_) if only_new => return Ok(false),
            Some(current) if value < current => {
                if let Kind::Scrambled { .. } = self.kind(name, arrival).await? {
                    return Err(Code::Invalid.because(format!("tag '{name}' is scrambled, so it can't be set")));
                }
                return Err(Code::Invalid.because(format!(
                    "tag '{name}' is already at {current}, and lowering it to {value} would repeat IDs"
                )));
            }
            Some(_) => {}
            None => arrival.wait(self.admit_auto_tag(name)).await.ok_or_else(|| self.store_is_late())??,
        }
        let make = Some(NewTag { start: value + 1, ..self.options.auto_tag.clone() });
        let action = if only_new { Action::Check } else { Action::Raise(value) };
        Ok(self.administer(name, Job { make, action }, arrival).await?.made || !only_new)
    }

    /// The last ID that this node gave, or the floor if that was raised since.
    pub fn last_given(&self, name: &[u8]) -> Option<u64> {
        let tag = self.loaded(name)?;
        let state = tag.state.lock();
        let (last, kind) = (state.last?, tag.numbering());
        let floor = if matches!(kind, Kind::Scrambled { .. }) { 0 } else { state.floor.saturating_sub(1) };
        Some(kind.id(last).max(floor))
    }

    /// Redis's GET: the last ID that this node gave, else the last that anyone reserved.
    pub async fn current(self: &Arc<Self>, name: &TagName, arrival: Arrival) -> Result<Option<u64>, Refusal> {
        if let Some(id) = self.last_given(name.as_bytes()) {
            return Ok(Some(id));
        }
        let rows = self.rows(name, arrival).await?;
        Ok(rows.exists().then(|| match (&rows.own.kind, rows.next() - 1) {
            // The counter itself would give away the volume.
            (kind @ Kind::Scrambled { .. }, counter @ 1..) => kind.id(counter.min(kind.left(1))),
            (_, value) => value,
        }))
    }

    pub async fn info(self: &Arc<Self>, name: &TagName, arrival: Arrival) -> Result<TagInfo, Refusal> {
        let mut rows = self.rows(name, arrival).await?;
        if !rows.exists() {
            rows.namesake = arrival.wait(self.other_spelling(name)).await.flatten();
        }
        rows.check_exists(name)?;
        Ok(TagInfo { rows, status: self.loaded(name.as_bytes()).and_then(|tag| tag.status()) })
    }

    /// The counter behind a scrambled ID.
    pub async fn decode(self: &Arc<Self>, name: &TagName, id: u64, arrival: Arrival) -> Result<u64, Refusal> {
        let kind = self.kind(name, arrival).await?;
        let Kind::Scrambled { digits, key } = &kind else {
            return Err(Code::Invalid.because(format!("tag '{name}' is {}, not scrambled", kind.name())));
        };
        let counter = Scrambler::new(key, *digits).unscramble(id);
        counter.ok_or_else(|| Code::Invalid.because(format!("the IDs of tag '{name}' have {digits} digits")))
    }

    /// Every tag in the store, in order.
    pub async fn names(&self) -> Result<Vec<TagName>, Refusal> {
        self.check_paired()?;
        let _one = self.arrival().wait(self.lookups.listing.lock()).await.ok_or_else(|| self.store_is_late())?;
        Ok(self.store.names().await?)
    }

    pub async fn count(&self) -> Result<u64, Refusal> {
        self.check_paired()?;
        let _one = self.arrival().wait(self.lookups.listing.lock()).await.ok_or_else(|| self.store_is_late())?;
        Ok(self.store.count().await?)
    }

    async fn kind(self: &Arc<Self>, name: &TagName, arrival: Arrival) -> Result<Kind, Refusal> {
        match self.loaded(name.as_bytes()).and_then(|tag| tag.kind().cloned()) {
            Some(kind) => Ok(kind),
            None => Ok(self.info(name, arrival).await?.rows.own.kind),
        }
    }

    /// In a task of its own, so that a caller who hangs up or runs out of patience can't cancel a transaction.
    async fn administer(self: &Arc<Self>, name: &TagName, job: Job, arrival: Arrival) -> Result<Plan, Refusal> {
        let (reply, answer) = oneshot::channel();
        let name = name.clone();
        let work = async {
            self.spawn(|service| async move {
                if !reply.is_closed() {
                    let _ = reply.send(service.change(&name, &job).await);
                }
            });
            answer.await.ok()
        };
        match arrival.wait(work).await.flatten() {
            Some(outcome) => Ok(outcome?),
            None => Err(Code::TryAgain.because("the store has not answered in time, and may still make the change")),
        }
    }
}
