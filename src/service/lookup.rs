//! Reads the rows of tags that are not in memory. Callers share queries, and names that lead nowhere are paced, so
//! no flood of them is an unbounded load on the store.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

use super::{Arrival, Service};
use crate::fault::Fault;
use crate::ids::name::{DEFAULT_TAG, TagName};
use crate::ids::rate::Bucket;
use crate::ids::refusal::{Code, Refusal};
use crate::ids::rows::Rows;
use crate::store::READ_BATCH;

/// Reads a second that load no tag.
const FRUITLESS_READS: u64 = 1000;
/// Searches a second for another spelling, each of which may scan the table.
const SPELLING_SEARCHES: u64 = 10;
const RECOUNT: Duration = Duration::from_secs(1);

struct Question {
    name: TagName,
    /// A missing tag will be made, so it won't be asked about again.
    make: bool,
    reply: oneshot::Sender<Result<Rows, Fault>>,
}

pub struct Lookups {
    /// `None` while no task is answering.
    queue: Mutex<Option<Vec<Question>>>,
    fruitless: Mutex<Bucket>,
    spellings: Mutex<Bucket>,
    /// About how many tags the store has, and when they were counted.
    count: tokio::sync::Mutex<Option<(u64, Duration)>>,
    /// Bounds the tags being loaded ahead of their commands.
    pub early: Arc<Semaphore>,
    /// One listing of every tag at a time.
    pub listing: tokio::sync::Mutex<()>,
}

impl Default for Lookups {
    fn default() -> Self {
        Self {
            queue: Mutex::default(),
            fruitless: Mutex::default(),
            spellings: Mutex::default(),
            count: tokio::sync::Mutex::default(),
            early: Arc::new(Semaphore::new(1024)),
            listing: tokio::sync::Mutex::default(),
        }
    }
}

impl Service {
    /// The tag's rows, as they are in the store now.
    pub async fn rows(self: &Arc<Self>, name: &TagName, arrival: Arrival) -> Result<Rows, Refusal> {
        self.check_paired()?;
        Ok(arrival.wait(self.look_up(name, false)).await.ok_or_else(|| self.store_is_late())??)
    }

    pub(super) async fn look_up(self: &Arc<Self>, name: &TagName, make: bool) -> Result<Rows, Fault> {
        let (reply, answer) = oneshot::channel();
        {
            let mut queue = self.lookups.queue.lock();
            if queue.is_none() {
                self.spawn(Self::answer_questions);
            }
            queue.get_or_insert_default().push(Question { name: name.clone(), make, reply });
        }
        answer.await.unwrap_or_else(|_| Err(Fault::Unavailable("stopping".into())))
    }

    async fn answer_questions(self: Arc<Self>) {
        while let Some(batch) = self.next_questions() {
            let names: Vec<TagName> = batch.iter().map(|question| question.name.clone()).collect();
            let mut answers = self.read_each(&names).await;
            if answers.is_err() {
                // The first failure may only have found a connection that the server had closed.
                answers = self.read_each(&names).await;
            }
            let answers = answers.unwrap_or_else(|fault| vec![Err(fault); names.len()]);
            let mut fruitless = false;
            for (question, answer) in batch.into_iter().zip(answers) {
                fruitless |= !answer.as_ref().is_ok_and(|rows| !rows.own.disabled && (rows.exists() || question.make));
                let _ = question.reply.send(answer);
            }
            if fruitless && !self.allows(&self.lookups.fruitless, FRUITLESS_READS) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        }
    }

    fn next_questions(&self) -> Option<Vec<Question>> {
        let mut slot = self.lookups.queue.lock();
        let mut queue = slot.take()?;
        queue.retain(|question| !question.reply.is_closed());
        if queue.is_empty() {
            return None;
        }
        *slot = Some(queue.split_off(queue.len().min(READ_BATCH)));
        Some(queue)
    }

    /// Reads up to [`READ_BATCH`] tags. One name that the table's character set can't hold, or one damaged row,
    /// must not fail the others.
    pub async fn read_each(&self, names: &[TagName]) -> Result<Vec<Result<Rows, Fault>>, Fault> {
        match self.store.read(names).await {
            Ok(rows) => Ok(rows.into_iter().map(Ok).collect()),
            Err(Fault::Rejected(_)) => {
                let mut answers = Vec::new();
                for name in names.chunks(1) {
                    answers.push(self.store.read(name).await.map(|mut rows| rows.remove(0)));
                }
                Ok(answers)
            }
            Err(fault) => {
                self.link.doubt(&fault);
                Err(fault)
            }
        }
    }

    /// Only a hint for an error, so it is left out when it would cost too much.
    pub(super) async fn other_spelling(&self, name: &TagName) -> Option<String> {
        if !self.allows(&self.lookups.spellings, SPELLING_SEARCHES) {
            return None;
        }
        self.store.other_spelling(name).await.ok()?
    }

    /// Counts a tag that INCR or SET is about to make against the limit.
    pub(super) async fn admit_auto_tag(&self, name: &TagName) -> Result<(), Refusal> {
        let mut known = self.lookups.count.lock().await;
        if name.as_str() == DEFAULT_TAG || self.tags.contains_key(name) {
            return Ok(());
        }
        let (limit, now) = (self.options.max_auto_tags, self.host.monotonic());
        let (count, at) = match *known {
            Some((count, at)) if now < at + RECOUNT => (count, at),
            _ => (self.store.count().await?, now),
        };
        *known = Some((count + u64::from(count < limit), at));
        if count < limit {
            return Ok(());
        }
        Err(Code::Limit.because(format!(
            "the store has {limit} tags or more, so '{name}' was not made: use TAG CREATE, or raise max_auto_tags"
        )))
    }

    fn allows(&self, bucket: &Mutex<Bucket>, rate: u64) -> bool {
        let mut bucket = bucket.lock();
        let allowed = bucket.available(rate, self.host.monotonic()) > 0;
        bucket.spend(allowed.into());
        allowed
    }
}
