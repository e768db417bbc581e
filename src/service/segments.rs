//! Requests for segment IDs.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::oneshot;

use super::tag::{Tag, Waiter};
use super::{Arrival, Service};
use crate::ids::buffer::Want;
use crate::ids::kind::Kind;
use crate::ids::name::{DEFAULT_TAG, TagName};
use crate::ids::refusal::{Code, Refusal};
use crate::ids::spans::Spans;

/// The most IDs in one reply.
pub const MAX_BULK: u64 = 100_000;
/// The most consecutive IDs in one request.
pub const MAX_RANGE: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMissing {
    /// But for the default tag, which is made on first use.
    Refuse,
    Make,
}

impl Service {
    pub fn loaded(&self, name: &[u8]) -> Option<Arc<Tag>> {
        self.tags.get(name).map(|tag| tag.clone())
    }

    /// In no order.
    pub fn loaded_tags(&self) -> Vec<Arc<Tag>> {
        self.tags.iter().map(|tag| tag.clone()).collect()
    }

    pub fn loaded_count(&self) -> usize {
        self.tags.len()
    }

    /// How many segment IDs this process has given.
    pub fn segment_ids(&self) -> u64 {
        self.tags.iter().fold(self.stats.retired_ids.get(), |sum, tag| sum.saturating_add(tag.traffic().0))
    }

    /// The request path: one lock, and no wait. `Ok(None)` means that it takes [`Self::take`].
    #[inline(always)]
    pub fn try_take(self: &Arc<Self>, tag: &Arc<Tag>, want: Want, arrival: Arrival) -> Result<Option<Spans>, Refusal> {
        let mut state = tag.state.lock();
        let spans = tag.take(&mut state, want, arrival.reservation, &*self.host)?;
        if spans.is_some() {
            self.refill_if_needed(tag, &mut state);
        }
        Ok(spans)
    }

    /// Loads the tag and waits for a refill, as far as needed. [`Tag::numbering`] turns the spans into IDs.
    pub async fn take(
        self: &Arc<Self>,
        name: &TagName,
        want: Want,
        if_missing: IfMissing,
        arrival: Arrival,
    ) -> Result<(Arc<Tag>, Spans), Refusal> {
        let work = async {
            loop {
                let tag = self.load(name, if_missing).await?;
                let (reply, answer) = oneshot::channel();
                {
                    let mut state = tag.state.lock();
                    if state.retired {
                        continue;
                    }
                    let spans = tag.take(&mut state, want, arrival.reservation, &*self.host)?;
                    if spans.is_none() {
                        self.stats.waits.inc();
                        // Callers give up in about the order they came, so this bounds the queue in an outage.
                        while state.waiters.pop_front_if(|waiter| waiter.reply.is_closed()).is_some() {}
                        state.waiters.push_back(Waiter { want, arrival: arrival.reservation, reply });
                    }
                    self.refill_if_needed(&tag, &mut state);
                    if let Some(spans) = spans {
                        return Ok((tag.clone(), spans));
                    }
                }
                match answer.await {
                    // The tag left memory, or the store, while this request waited.
                    Err(_) => {}
                    Ok(Err(refusal)) if refusal.code == Code::NoTag && makes(name, if_missing) => {}
                    Ok(answer) => return answer.map(|spans| (tag, spans)),
                }
            }
        };
        arrival.wait(work).await.unwrap_or_else(|| Err(self.store_is_late()))
    }

    /// Says that commands further down a pipeline will ask for `count` IDs. Their tag is loaded now rather than in
    /// its turn, and on a strict tag they share the reservation that is about to begin.
    pub fn expect(self: &Arc<Self>, name: &[u8], count: u64, if_missing: IfMissing) {
        let note = move |service: &Arc<Self>, tag: Arc<Tag>| {
            if tag.kind().is_none_or(|kind| *kind == Kind::Strict) {
                let mut state = tag.state.lock();
                state.expected = state.expected.saturating_add(count);
                service.refill_if_needed(&tag, &mut state);
            }
        };
        if let Some(tag) = self.loaded(name) {
            note(self, tag);
        } else if let (Ok(name), Ok(permit)) = (TagName::parse(name), self.lookups.early.clone().try_acquire_owned()) {
            self.spawn(|service| async move {
                if let Some(Ok(tag)) = service.arrival().wait(service.load(&name, if_missing)).await {
                    note(&service, tag);
                }
                drop(permit);
            });
        }
    }

    /// Whether a request for one ID could be answered, as far as can be told without taking one.
    pub async fn check_tag(self: &Arc<Self>, name: &TagName) -> Result<(), Refusal> {
        if self.loaded(name.as_bytes()).and_then(|tag| tag.status()).is_some_and(|status| status.buffered > 0) {
            return Ok(());
        }
        if self.store_trouble().is_some() || self.check_paired().is_err() {
            return Err(self.store_is_late());
        }
        let rows = self.rows(name, self.arrival()).await?;
        if rows.exists() || !makes(name, IfMissing::Refuse) {
            rows.check_servable(name, self.local.mark(name))?;
        }
        match rows.own.kind.left(rows.next()) {
            0 => Err(Code::Exhausted.because(format!("tag '{name}' has no IDs left"))),
            _ => Ok(()),
        }
    }

    /// A name enters the table only once it is known to be servable, so unknown names cost no memory.
    async fn load(self: &Arc<Self>, name: &TagName, if_missing: IfMissing) -> Result<Arc<Tag>, Refusal> {
        if let Some(tag) = self.loaded(name.as_bytes()) {
            return Ok(tag);
        }
        while self.check_paired().is_err() || self.link.access().is_none() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let make = makes(name, if_missing);
        let mut rows = self.look_up(name, make).await?;
        if !rows.exists() && make {
            self.admit_auto_tag(name).await?;
            let tag = self.entry(name);
            tag.state.lock().make = true;
            return Ok(tag);
        }
        if !rows.exists() {
            rows.namesake = self.other_spelling(name).await;
        }
        rows.check_servable(name, self.local.mark(name))?;
        Ok(self.entry(name))
    }

    pub(super) fn entry(&self, name: &TagName) -> Arc<Tag> {
        self.tags.entry(name.clone()).or_insert_with(|| Arc::new(Tag::new(name.clone()))).clone()
    }
}

fn makes(name: &TagName, if_missing: IfMissing) -> bool {
    if_missing == IfMissing::Make || name.as_str() == DEFAULT_TAG
}
