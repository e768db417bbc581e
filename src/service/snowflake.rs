//! Requests for snowflake IDs.

use std::ops::Range;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Alarm, Arrival, Service, rest};
use crate::ids::buffer::Want;
use crate::ids::clock::IdClock;
use crate::ids::grant::Token;
use crate::ids::layout::{Layout, WorkerId};
use crate::ids::refusal::{Code, Refusal};
use crate::ids::sequencer::{Sequencer, Stall, Window};
use crate::ids::time::Time;

pub(super) struct Snow {
    pub state: Mutex<State>,
    /// Requests that wait take turns, and newcomers queue behind them, so that a large one can't starve.
    queue: tokio::sync::Mutex<()>,
    /// The worker, the grant or the used mark has changed.
    pub changed: Notify,
    pub save_mark_now: Notify,
    pub report_now: Notify,
    /// Held for a round of reporting, so that there is one at a time.
    pub round: tokio::sync::Mutex<()>,
}

pub(super) struct State {
    /// `None` until the wall clock has passed its check.
    pub clock: Option<IdClock>,
    pub sequencer: Sequencer,
    pub issued: u64,
    queued: usize,
    /// Why the node has no worker, if it knows yet.
    pub trouble: Option<Refusal>,
    /// The wall clock's leap is to be followed, once the grant covers it.
    pub leap_approved: bool,
    /// The registry has shown the pinned worker to be another's.
    pub pin_is_taken: bool,
    /// The serial of this process's last report that may have been, or may yet be, recorded.
    pub unanswered: Option<Token>,
    pub stopped: bool,
}

impl Snow {
    pub fn new(layout: Layout, used: Time) -> Self {
        let state = State {
            clock: None,
            sequencer: Sequencer::new(layout, used),
            issued: 0,
            queued: 0,
            trouble: None,
            leap_approved: false,
            pin_is_taken: false,
            unanswered: None,
            stopped: false,
        };
        Self {
            state: Mutex::new(state),
            queue: tokio::sync::Mutex::default(),
            changed: Notify::new(),
            save_mark_now: Notify::new(),
            report_now: Notify::new(),
            round: tokio::sync::Mutex::default(),
        }
    }
}

pub struct Snowflakes {
    layout: Layout,
    worker: WorkerId,
    slots: Range<u64>,
}

impl Snowflakes {
    pub fn count(&self) -> u64 {
        self.slots.end - self.slots.start
    }

    /// Rising runs of consecutive IDs.
    pub fn runs(&self) -> impl Iterator<Item = Range<u64>> + use<> {
        self.layout.ids(self.worker, self.slots.clone())
    }
}

#[derive(Clone, Debug)]
pub struct WorkerInfo {
    pub node: Token,
    /// `until` is [`Time::MAX`] for a pinned worker.
    pub window: Option<Window>,
    pub id_time: Option<Time>,
    pub wall: Time,
    pub used: Time,
    pub issued: u64,
    /// What snowflake commands answer while there is no worker.
    pub trouble: Option<Refusal>,
}

/// Counts a request as queued for as long as it is, cancelled or not.
struct Queued<'a>(&'a Snow);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.state.lock().queued -= 1;
    }
}

impl Service {
    /// The request path: one lock and one reading of the clock. `None` means that it takes [`Self::snowflakes`].
    pub fn try_snowflakes(&self, want: Want) -> Option<Snowflakes> {
        let mut state = self.snow.state.lock();
        if state.queued > 0 { None } else { self.issue(&mut state, want).ok() }
    }

    pub async fn snowflakes(&self, want: Want, arrival: Arrival) -> Result<Snowflakes, Refusal> {
        let largest = self.snow.state.lock().sequencer.largest_request();
        if want.need(0).least > largest {
            return Err(Code::Limit.because(format!("this layout has {largest} IDs a second: ask for no more at once")));
        }
        if let Some(ids) = self.try_snowflakes(want) {
            return Ok(ids);
        }
        self.snow.state.lock().queued += 1;
        let _queued = Queued(&self.snow);
        let mut stall = None;
        let work = async {
            let _turn = self.snow.queue.lock().await;
            loop {
                let changed = self.snow.changed.notified();
                let outcome = self.issue(&mut self.snow.state.lock(), want);
                let cause = match outcome {
                    Ok(ids) => return Ok(ids),
                    Err(cause) => *stall.insert(cause),
                };
                let pause = match cause {
                    Stall::Ahead(wait) => wait,
                    Stall::UsedMark => {
                        self.snow.save_mark_now.notify_one();
                        Duration::from_millis(100)
                    }
                    _ => match self.refusal_for(cause) {
                        refusal if refusal.code == Code::TryAgain => Duration::from_secs(1),
                        refusal => return Err(refusal),
                    },
                };
                let _ = tokio::time::timeout(pause, changed).await;
            }
        };
        let outcome = arrival.wait(work).await;
        outcome.unwrap_or_else(|| Err(self.refusal_for(stall.or(self.stall()).unwrap_or(Stall::Ahead(Duration::ZERO)))))
    }

    /// Whether a request for one ID could be answered, at once or after a short wait.
    pub fn check_snowflakes(&self) -> Result<(), Refusal> {
        match self.stall() {
            None | Some(Stall::Ahead(_) | Stall::UsedMark) => Ok(()),
            Some(stall) => Err(self.refusal_for(stall)),
        }
    }

    pub fn worker_info(&self) -> WorkerInfo {
        let node = self.local.node().id;
        let state = self.snow.state.lock();
        WorkerInfo {
            node,
            window: state.sequencer.window(),
            id_time: state.clock.as_ref().map(|clock| clock.now(self.host.monotonic())),
            wall: self.host.wall().into(),
            used: state.sequencer.used(),
            issued: state.issued,
            trouble: state.trouble.clone(),
        }
    }

    /// Waits until snowflake commands can be answered, or it is known why not. A mark is waited out here.
    pub(super) async fn await_first_verdict(&self) {
        let verdict = async {
            while match self.stall() {
                Some(Stall::NoWorker) => self.snow.state.lock().trouble.is_none(),
                stall => matches!(stall, Some(Stall::Ahead(_))),
            } {
                rest(&self.snow.changed, Duration::from_millis(20)).await;
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(12), verdict).await;
    }

    fn issue(&self, state: &mut State, want: Want) -> Result<Snowflakes, Stall> {
        let now = state.clock.as_ref().ok_or(Stall::NoWorker)?.now(self.host.monotonic());
        let (worker, slots) = state.sequencer.take(want, now, || self.host.random())?;
        state.issued += slots.end - slots.start;
        Ok(Snowflakes { layout: self.options.layout, worker, slots })
    }

    /// What would keep a request for one ID waiting.
    fn stall(&self) -> Option<Stall> {
        let state = self.snow.state.lock();
        let Some(clock) = &state.clock else { return Some(Stall::NoWorker) };
        state.sequencer.clone().take(Want::UpTo(1), clock.now(self.host.monotonic()), || 0).err()
    }

    fn refusal_for(&self, stall: Stall) -> Refusal {
        let layout = self.options.layout;
        match stall {
            Stall::NoWorker => (self.snow.state.lock().trouble.clone())
                .unwrap_or_else(|| Code::TryAgain.because("this node is still checking its clock and its worker")),
            Stall::GrantEnded(until) => Code::TryAgain
                .because(format!("this node's grant ended at {until}, and the registry has not extended it yet")),
            Stall::UsedMark => Code::TryAgain.because(
                self.alarms.message(Alarm::Disk).unwrap_or_else(|| "the data directory's disk is slow".into()),
            ),
            Stall::Ahead(_) => Code::TryAgain.because("waiting for the clock to pass the IDs already given: try again"),
            Stall::BeforeEpoch => Code::Clock.because(format!(
                "the clock says {}, which is before the epoch, {}",
                Time::from(self.host.wall()),
                layout.epoch
            )),
            Stall::PastLastTick => Code::Exhausted
                .because(format!("the layout's time bits ran out at {}", layout.time_of(layout.slots() - 1))),
        }
    }
}
