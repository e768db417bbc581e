//! Once a second: measures each loaded tag's traffic, evicts idle tags, and takes in what others changed in the store.

use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use tokio::time::{MissedTickBehavior, interval};

use super::Service;
use super::reserve::Failure;
use super::status::HISTORY_STEP;
use super::tag::Tag;
use crate::fault::Fault;
use crate::ids::kind::Kind;
use crate::ids::name::TagName;
use crate::ids::reservation::Action;
use crate::store::READ_BATCH;

const SECOND: Duration = Duration::from_secs(1);

impl Service {
    pub(super) async fn keep_tags(self: Arc<Self>) {
        // Apart, so that the figures stay right while the store is frozen.
        self.spawn(Self::keep_traffic);
        let (mut ticks, mut digest) = (interval(SECOND), None);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            if self.link.access().is_some() && self.check_paired().is_ok() {
                digest = self.follow_store(digest).await.inspect_err(|fault| self.link.doubt(fault)).unwrap_or(None);
            }
        }
    }

    async fn keep_traffic(self: Arc<Self>) {
        // A list of its own, because the table can't be walked a part at a time.
        let (mut tags, mut before) = (Vec::new(), self.host.monotonic());
        loop {
            tokio::time::sleep(SECOND).await;
            tags.append(&mut std::mem::take(&mut self.newly_loaded.lock()));
            let (now, step) = (self.host.monotonic(), |time: Duration| time.as_secs() / HISTORY_STEP.as_secs());
            for (index, tag) in std::mem::take(&mut tags).into_iter().enumerate() {
                if tag.sample(now, now.saturating_sub(before), step(now) != step(before)) {
                    tags.push(tag);
                }
                yield_after_batch(index).await;
            }
            before = now;
            self.alarms.expire(now);

            let excess = tags.len().saturating_sub(self.options.max_loaded_tags);
            if excess > 0 {
                tags.sort_by_cached_key(|tag: &Arc<Tag>| u32::MAX - tag.state.lock().idle_seconds);
                for (index, tag) in tags[..excess].iter().enumerate() {
                    if let Ok(_turn) = tag.turn.try_lock() {
                        self.retire(tag, None);
                    }
                    yield_after_batch(index).await;
                }
            }
        }
    }

    /// A few tags are simply read again. Many are read only when the store's digest has changed.
    async fn follow_store(self: &Arc<Self>, before: Option<i64>) -> Result<Option<i64>, Fault> {
        let digest = if self.tags.len() > READ_BATCH { Some(self.store.digest().await?) } else { None };
        if digest.is_some() && digest == before {
            return Ok(digest);
        }
        let mut tags = self.loaded_tags();
        tags.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        let mut changed = Vec::new();
        for some in tags.chunks(READ_BATCH) {
            changed.extend(self.compare(some).await?);
        }
        self.check_all(changed).await.map(|()| digest)
    }

    /// Applies floors, which only rise. Returns the tags with other changes: those must be read in the tag's turn,
    /// or an old reading could undo a newer one.
    async fn compare(self: &Arc<Self>, tags: &[Arc<Tag>]) -> Result<Vec<TagName>, Fault> {
        let names: Vec<TagName> = tags.iter().map(|tag| tag.name.clone()).collect();
        let mut changed = Vec::new();
        for (tag, rows) in tags.iter().zip(self.read_each(&names).await?) {
            let Ok(rows) = rows else { continue };
            let mut state = tag.state.lock();
            tag.raise_floor(&mut state, rows.own.floor);
            self.refill_if_needed(tag, &mut state);
            let same_kind = tag.kind().is_none_or(|kind| *kind == rows.own.kind);
            let one_row = rows.leaf.is_some() == (rows.own.kind == Kind::Plain);
            if !state.make && (!one_row || !same_kind || rows.own.disabled || rows.own.rate != state.rate) {
                changed.push(tag.name.clone());
            }
        }
        Ok(changed)
    }

    /// Reads each tag under its lock, raises it to the marks, and takes in what it finds.
    pub(super) async fn check_all(self: &Arc<Self>, names: Vec<TagName>) -> Result<(), Fault> {
        let check = |name: TagName| async move { self.change(&name, &Action::Check.into()).await };
        let mut checks = stream::iter(names).map(check).buffered(self.options.transactions.div_ceil(2));
        while let Some(checked) = checks.next().await {
            if let Err(Failure::Fault(fault @ (Fault::Unavailable(_) | Fault::Busy(_)))) = checked {
                return Err(fault);
            }
        }
        Ok(())
    }
}

/// P5: a walk over every tag lets requests through on its way.
async fn yield_after_batch(index: usize) {
    if (index + 1).is_multiple_of(READ_BATCH) {
        tokio::task::yield_now().await;
    }
}
