//! The async drivers around [`crate::ids`]: what RESP and HTTP call, and the tasks that keep it answerable.
//!
//! Everything here runs unchanged under the simulator, so it takes time, randomness and tasks from [`Host`] alone,
//! and never depends on the order of a hash table.

mod admin;
mod alarms;
mod former_store;
mod link;
mod lookup;
mod mirror;
mod pairing;
mod peers;
mod refill;
mod reserve;
mod segments;
mod snowflake;
mod stats;
mod status;
mod sync;
mod tag;
mod taken;
mod timekeeping;
mod witness;
mod worker;

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use dashmap::DashMap;
use foldhash::SharedSeed;
use foldhash::fast::SeedableRandomState;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};
use tokio::time::{Instant, timeout, timeout_at};

pub use self::admin::TagInfo;
pub use self::alarms::{Alarm, Alarms, Raised};
pub use self::mirror::{Mirror, Sought};
pub use self::peers::{Health, PeerStatus, Peers};
pub use self::segments::{IfMissing, MAX_BULK, MAX_RANGE};
pub use self::snowflake::{Snowflakes, WorkerInfo};
pub use self::stats::Stats;
pub use self::status::{HISTORY_STEP, TagStatus};
pub use self::tag::Tag;
pub use self::taken::Taken;
pub use self::worker::WorkerStatus;
use crate::fault::Fault;
use crate::host::Host;
use crate::ids::layout::{Layout, WorkerId};
use crate::ids::name::TagName;
use crate::ids::refusal::{Code, Refusal};
use crate::ids::reservation::NewTag;
use crate::ids::time::Time;
use crate::local::Local;
use crate::registry::Registry;
use crate::store::Store;

/// How long a request waits for the store or for a worker. A little under 2 s, so that the answer is there by then.
const PATIENCE: Duration = Duration::from_millis(1900);

#[derive(Clone, Debug)]
pub struct Options {
    pub cluster: String,
    /// What peers and Sentinel clients are told.
    pub address: String,
    /// Where the registry is: etcd's endpoints, or the store. Two lists that share an entry mean the same registry.
    pub registry: Vec<String>,
    pub adopt: bool,
    /// Where the store is, unless it is the one in the data directory.
    pub shared_store: Option<String>,
    /// How many tags' transactions may be open at once.
    pub transactions: usize,
    pub layout: Layout,
    pub workers: RangeInclusive<u32>,
    pub pinned: Option<WorkerId>,
    /// The least and the most that a grant reaches ahead.
    pub grant: [Duration; 2],
    pub report_interval: Duration,
    pub lease: Duration,
    /// What INCR and SET make.
    pub auto_tag: NewTag,
    pub max_auto_tags: u64,
    pub max_loaded_tags: usize,
}

impl Options {
    fn embedded(&self) -> bool {
        self.shared_store.is_none()
    }
}

/// The world outside.
pub struct Parts {
    pub host: Arc<dyn Host>,
    pub store: Arc<dyn Store>,
    pub etcd: Option<Arc<dyn Registry>>,
    pub local: Local,
    /// Differs between a data directory and a copy of it.
    pub home: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Starting,
    Running { since: Time },
    Stopping,
}

pub struct Service {
    pub options: Options,
    pub host: Arc<dyn Host>,
    pub alarms: Alarms,
    pub stats: Stats,
    pub peers: Peers,
    store: Arc<dyn Store>,
    etcd: Option<Arc<dyn Registry>>,
    local: Local,
    phase: Mutex<Phase>,
    tags: DashMap<TagName, Arc<Tag>, SeedableRandomState>,
    mirrors: mirror::Mirrors,
    /// Tags whose traffic is not being measured yet.
    newly_loaded: Mutex<Vec<Arc<Tag>>>,
    /// Counts the reservations begun. See [`Arrival`].
    reservations: AtomicU64,
    transactions: Semaphore,
    link: link::Link,
    lookups: lookup::Lookups,
    pairing: pairing::Pairing,
    witness: witness::Witness,
    snow: snowflake::Snow,
}

/// When a request came. The commands of one read share it.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    /// A strict tag answers only from a reservation with a higher number, which began after the request came.
    reservation: u64,
    patience: Duration,
}

impl Arrival {
    /// Once one command of a pipeline has waited in vain, those that came with it don't each wait again.
    pub fn give_up(&mut self) {
        self.patience = Duration::ZERO;
    }

    /// P5: runs `work` for as long as a caller may be kept waiting.
    async fn wait<T>(self, work: impl Future<Output = T>) -> Option<T> {
        if self.patience.is_zero() {
            return futures_util::FutureExt::now_or_never(work);
        }
        timeout_at(Instant::now() + self.patience, work).await.ok()
    }
}

impl Service {
    pub fn new(options: Options, parts: Parts) -> Arc<Self> {
        let Parts { host, store, etcd, local, home } = parts;
        local.change_node(|node| {
            if node.home != home {
                if !node.home.is_empty() {
                    tracing::info!("this data directory is a copy, so this is a new node with the old one's marks");
                    node.embedded_store_is_copy = node.has_embedded_store;
                    if options.embedded() && node.has_embedded_store {
                        tracing::warn!("its counters are copies too: they repeat any IDs the original has given since");
                    }
                }
                node.home = home;
                node.become_new(host.random().into());
            }
        });
        let hasher = SeedableRandomState::with_seed(host.random(), SharedSeed::global_fixed());
        let service = Arc::new(Self {
            alarms: Alarms::new(host.clone()),
            stats: Stats::default(),
            peers: Peers::new(host.clone()),
            phase: Mutex::new(Phase::Starting),
            tags: DashMap::with_hasher_and_shard_amount(hasher, 64),
            mirrors: mirror::Mirrors::new(),
            newly_loaded: Mutex::default(),
            reservations: AtomicU64::new(0),
            transactions: Semaphore::new(options.transactions),
            link: link::Link::default(),
            lookups: lookup::Lookups::default(),
            pairing: pairing::Pairing::new(&options),
            witness: witness::Witness::default(),
            snow: snowflake::Snow::new(options.layout, local.node().used),
            options,
            host,
            store,
            etcd,
            local,
        });
        service.hold_segments_until_checked();
        service
    }

    /// Fails only for what no retry can mend. A store or etcd that is down is left to the background tasks.
    pub async fn start(self: &Arc<Self>) -> Result<(), Fault> {
        let fatal = |outcome| if let Err(Fault::Misconfigured(_)) = outcome { outcome } else { Ok(()) };
        if let Some(recorded) = self.local.node().layout {
            self.check_layout(recorded, "this data directory")?;
        }
        // Before an embedded store is made where none belongs.
        if self.options.embedded() {
            self.check_move(None)?;
        }
        fatal(self.open_store().await)?;
        // Tags are served before pairing has quite ended, and only this task brings a bypassed witness back.
        self.spawn(Self::keep_witness);
        fatal(self.pair().await)?;
        self.spawn(Self::keep_store);
        self.spawn(Self::keep_tags);
        self.spawn(Self::keep_pairing);
        self.spawn(Self::keep_time);
        self.spawn(Self::keep_used_mark);
        self.work().await;
        self.spawn(Self::keep_worker);
        self.await_first_verdict().await;
        *self.phase.lock() = Phase::Running { since: self.host.wall().into() };
        Ok(())
    }

    /// From now on the node says that it is not ready. It still answers.
    pub fn begin_stop(&self) {
        *self.phase.lock() = Phase::Stopping;
    }

    /// Gives no more snowflake IDs, and leaves the state so that the next start has nothing to wait out.
    pub async fn stop(&self) {
        self.begin_stop();
        self.lower_used_mark().await;
        let _ = timeout(Duration::from_secs(2), self.leave()).await;
        self.store.close().await;
    }

    /// `Err` says why a balancer should pass this node over.
    pub fn readiness(&self) -> Result<(), String> {
        let phase = *self.phase.lock();
        match phase {
            Phase::Starting => Err("starting".into()),
            Phase::Stopping => Err("stopping".into()),
            Phase::Running { .. } => self.refusing().map_or(Ok(()), Err),
        }
    }

    /// Why the node refuses a whole kind of ID until someone puts it right.
    pub fn refusing(&self) -> Option<String> {
        self.alarms.message(Alarm::Clock).or_else(|| self.alarms.message(Alarm::Pairing))
    }

    pub fn health(&self) -> Health {
        let since = if let Phase::Running { since } = *self.phase.lock() { since } else { Time::MAX };
        Health {
            node: self.local.node().id,
            ready: self.readiness().is_ok(),
            reaches_store: self.store_trouble().is_none(),
            since,
            wall: self.host.wall().into(),
        }
    }

    /// The address of the node that Sentinel clients should use.
    pub fn master(&self) -> String {
        self.peers.better_master(&self.health()).unwrap_or_else(|| self.options.address.clone())
    }

    pub fn arrival(&self) -> Arrival {
        Arrival { reservation: self.reservations.load(SeqCst), patience: PATIENCE }
    }

    pub fn has_etcd(&self) -> bool {
        self.etcd.is_some()
    }

    fn registry(&self) -> &(dyn Registry + 'static) {
        self.etcd.as_deref().unwrap_or(self.store.registry())
    }

    fn spawn<F: Future<Output = ()> + Send + 'static>(self: &Arc<Self>, task: impl FnOnce(Arc<Self>) -> F) {
        self.host.spawn(Box::pin(task(self.clone())));
    }

    async fn save(&self) -> Result<(), Fault> {
        let outcome = self.local.flush().await.map_err(|error| format!("can't write to the data directory: {error}"));
        self.alarms.set(Alarm::Disk, outcome.clone().err());
        outcome.map_err(Fault::Unavailable)
    }

    fn store_trouble(&self) -> Option<String> {
        self.alarms.message(Alarm::Store).or_else(|| self.alarms.message(Alarm::Refill))
    }

    /// For a request that ran out of patience.
    fn store_is_late(&self) -> Refusal {
        let cause = self.check_paired().err().map(|fault| fault.to_string()).or_else(|| self.store_trouble());
        Code::TryAgain.because(cause.unwrap_or_else(|| "the store has not answered in time: try again".into()))
    }
}

impl From<Fault> for Refusal {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Denied(cause) => Code::Invalid.because(format!("this needs a privilege in the store: {cause}")),
            Fault::Rejected(cause) => Code::Invalid.because(format!("the store refuses this: {cause}")),
            other => Code::TryAgain.because(format!("can't use the store just now: {other}")),
        }
    }
}

/// Sleeps, unless something needs doing sooner.
async fn rest(wake: &Notify, longest: Duration) {
    let _ = timeout(longest, wake.notified()).await;
}
