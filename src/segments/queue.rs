//! The refill queue: the tags that need a transaction, with those that callers wait for first.
//!
//! P5: a tag is in it at most once, and the table limits how many tags there are.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::tag::{Lane, State, Tag, Turn};
use crate::store::WRITE_BATCH;

#[derive(Default)]
pub(super) struct RefillQueue {
    lanes: Mutex<Lanes>,
    pub added: Notify,
}

#[derive(Default)]
struct Lanes {
    entries: BTreeMap<(Lane, u64), Entry>,
    last_number: u64,
    /// An entry that could not join the last batch. It goes next, or busy callers could hold up all behind it.
    passed_over: Option<(Lane, u64)>,
}

struct Entry {
    tag: Arc<Tag>,
    /// Its last transaction failed. The cause may be its own, so it gets one to itself.
    alone: bool,
}

impl RefillQueue {
    /// Queues the tag if it needs a transaction, or moves it ahead if a caller has begun to wait.
    pub fn schedule(&self, tag: &Arc<Tag>, state: &mut State) {
        let Some(lane) = state.lane() else { return };
        let lanes = &mut *self.lanes.lock();
        match state.turn {
            Turn::Idle => {}
            // If it is no longer there, a transaction is just taking it.
            Turn::Queued(old, number) if lane < old && lanes.entries.remove(&(old, number)).is_some() => {}
            _ => return,
        }
        lanes.last_number += 1;
        state.turn = Turn::Queued(lane, lanes.last_number);
        let alone =
            state.backlog.as_ref().is_some_and(|backlog| backlog.retry.as_ref().is_some_and(|retry| retry.alone));
        lanes.entries.insert((lane, lanes.last_number), Entry { tag: tag.clone(), alone });
        self.added.notify_one();
    }

    /// The tags for one transaction, from the lanes up to `last`.
    pub fn pop(&self, last: Lane) -> Vec<Arc<Tag>> {
        let (Lanes { entries, passed_over, .. }, mut batch) = (&mut *self.lanes.lock(), Vec::new());
        if let Some(entry) = passed_over.take().filter(|(lane, _)| *lane <= last).and_then(|key| entries.remove(&key)) {
            batch.push(entry.tag);
        } else {
            while batch.len() < WRITE_BATCH
                && let Some(next) = entries.first_entry().filter(|next| next.key().0 <= last)
            {
                if next.get().alone {
                    *passed_over = (!batch.is_empty()).then_some(*next.key());
                    batch.extend(batch.is_empty().then(|| next.remove().tag));
                    break;
                }
                batch.push(next.remove().tag);
            }
        }
        if !batch.is_empty() && !entries.is_empty() {
            self.added.notify_one();
        }
        batch
    }
}

#[cfg(test)]
mod tests {
    use leafd_core::segment::TagName;
    use tokio::sync::Semaphore;

    use super::*;

    fn add(queue: &RefillQueue, lane: Lane, name: &str, alone: bool) {
        let place = Arc::new(Semaphore::new(1)).try_acquire_owned().unwrap();
        let (tag, lanes) = (Tag::new(TagName::parse(name.as_bytes()).unwrap(), place).into(), &mut *queue.lanes.lock());
        lanes.last_number += 1;
        lanes.entries.insert((lane, lanes.last_number), Entry { tag, alone });
    }

    fn pop(queue: &RefillQueue, last: Lane) -> Vec<String> {
        queue.pop(last).iter().map(|tag| tag.name.to_string()).collect()
    }

    #[test]
    fn callers_go_first_and_cannot_keep_a_retry_and_those_behind_it_waiting() {
        let queue = RefillQueue::default();
        for name in ["a", "retry", "b"] {
            add(&queue, Lane::Background, name, name == "retry");
        }
        assert_eq!(pop(&queue, Lane::Callers), [""; 0]);
        add(&queue, Lane::Callers, "first", false);
        assert_eq!(pop(&queue, Lane::Background), ["first", "a"]);
        add(&queue, Lane::Callers, "second", false);
        assert_eq!(pop(&queue, Lane::Background), ["retry"]);
        assert_eq!(pop(&queue, Lane::Background), ["second", "b"]);
    }
}
