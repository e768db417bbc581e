//! One tag in memory: its buffer, and the requests that wait for it.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::OnceLock;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::status::TagStatus;
use crate::host::Host;
use crate::ids::buffer::{Buffer, Want};
use crate::ids::kind::Kind;
use crate::ids::name::TagName;
use crate::ids::rate::Bucket;
use crate::ids::refusal::{Code, Refusal};
use crate::ids::rows::Rows;
use crate::ids::spans::Spans;
use crate::ids::step::{Demand, Traffic, spare};

const HISTORY_LENGTH: usize = 30;

pub struct Tag {
    pub name: TagName,
    /// Set by the first reservation. A tag whose kind changes is retired and loaded anew.
    kind: OnceLock<Kind>,
    pub(super) state: Mutex<State>,
    /// Held from the start of a transaction until its result is in `state`, so results apply in the store's order.
    /// A tag is retired only by whoever holds this.
    pub(super) turn: tokio::sync::Mutex<()>,
}

#[derive(Default)]
pub(super) struct State {
    pub buffer: Buffer,
    pub traffic: Traffic,
    /// The last position that was given.
    pub last: Option<u64>,
    pub rate: u64,
    bucket: Bucket,
    /// The number of the last reservation on a strict tag, and the highest number there is on any other.
    reservation: u64,
    /// IDs left in the store after the last reservation. There can only be fewer by now.
    left: u64,
    pub floor: u64,
    pub waiters: VecDeque<Waiter>,
    /// IDs for commands that are in a pipeline behind the one that waits.
    pub expected: u64,
    /// The next refill makes the tag if it is missing.
    pub make: bool,
    pub refilling: bool,
    /// It has left the table, and gives no more IDs. P3: so a name never has two buffers.
    pub retired: bool,
    pub idle_seconds: u32,
    history: Option<Box<[f32; HISTORY_LENGTH]>>,
}

pub(super) struct Waiter {
    pub want: Want,
    pub arrival: u64,
    pub reply: oneshot::Sender<Result<Spans, Refusal>>,
}

impl Tag {
    pub(super) fn new(name: TagName) -> Self {
        Self { name, kind: OnceLock::new(), state: Mutex::default(), turn: tokio::sync::Mutex::default() }
    }

    /// Turns the positions that the tag has given into IDs.
    pub fn numbering(&self) -> &Kind {
        self.kind().expect("a tag that has given positions is loaded")
    }

    pub(super) fn kind(&self) -> Option<&Kind> {
        self.kind.get()
    }

    /// `Ok(None)` if the request must wait for a refill.
    #[inline(always)]
    pub(super) fn take(
        &self,
        state: &mut State,
        mut want: Want,
        arrival: u64,
        host: &dyn Host,
    ) -> Result<Option<Spans>, Refusal> {
        let Some(kind) = self.kind().filter(|_| !state.retired) else { return Ok(None) };
        if let Want::Consecutive(_) = want {
            kind.check_consecutive()?;
        }
        if state.rate > 0 {
            want = self.admit(state, want, host)?;
        }
        let spans = if arrival < state.reservation { state.buffer.take(want) } else { None };
        let Some(spans) = spans else {
            return self.check_left(state, want).map(|()| None);
        };
        let count = spans.total();
        state.traffic.count(count);
        if state.rate > 0 {
            state.bucket.spend(count);
        }
        state.last = Some(spans.extent().end - 1);
        Ok(Some(spans))
    }

    fn admit(&self, state: &mut State, want: Want, host: &dyn Host) -> Result<Want, Refusal> {
        let (name, rate) = (&self.name, state.rate);
        match (want, state.bucket.available(rate, host.monotonic())) {
            (Want::UpTo(count), available @ 1..) => Ok(Want::UpTo(count.min(available))),
            (_, available) if want.count() <= available => Ok(want),
            (Want::Exactly(count) | Want::Consecutive(count), _) if count > rate => {
                Err(Code::Limit.because(format!("tag '{name}' has RATE {rate}: ask for no more than that at once")))
            }
            _ => Err(Code::Limit.because(format!("tag '{name}' is over its RATE of {rate} IDs a second: slow down"))),
        }
    }

    fn check_left(&self, state: &State, want: Want) -> Result<(), Refusal> {
        let buffered = self.usable(state);
        if want.need(buffered).least <= state.left {
            return Ok(());
        }
        // What a scrambled tag has left would give away how many it has given.
        let hidden = matches!(self.kind(), Some(Kind::Scrambled { .. }));
        let left = if hidden { "too few".into() } else { (state.left + buffered).to_string() };
        Err(Code::Exhausted.because(format!("tag '{}' has {left} IDs left", self.name)))
    }

    /// What a strict tag has left over is of no use to a new request.
    fn usable(&self, state: &State) -> u64 {
        if self.is_strict() { 0 } else { state.buffer.remaining() }
    }

    fn is_strict(&self) -> bool {
        self.kind() == Some(&Kind::Strict)
    }

    #[inline]
    pub(super) fn needs_refill(&self, state: &State) -> bool {
        let prefetch = || state.buffer.is_low() && spare(state.left) > 0 && !self.is_strict();
        !state.retired && (!state.waiters.is_empty() || state.expected > 0 || prefetch())
    }

    /// `None` if no refill is needed any more.
    pub(super) fn demand(&self, state: &mut State) -> Option<Demand> {
        state.waiters.retain(|waiter| !waiter.reply.is_closed());
        if !self.needs_refill(state) {
            return None;
        }
        let expected = Some(std::mem::take(&mut state.expected)).filter(|&count| count > 0).map(Want::UpTo);
        let wants = state.waiters.iter().map(|waiter| waiter.want).chain(expected);
        let buffered = self.usable(state);
        Some(Demand { needs: wants.map(|want| want.need(buffered)).collect(), target: state.traffic.target() })
    }

    pub(super) fn raise_floor(&self, state: &mut State, floor: u64) {
        state.floor = state.floor.max(floor);
        if let Some(kind) = self.kind() {
            state.buffer.clip(kind.position(state.floor));
        }
    }

    /// Takes in a committed range, and serves the waiters from it in order, before any newcomer can: none starves.
    pub(super) fn deliver(&self, rows: &Rows, range: Range<u64>, reservation: u64, host: &dyn Host) {
        let kind = self.kind.get_or_init(|| rows.own.kind.clone());
        let state = &mut *self.state.lock();
        (state.left, state.make) = (kind.left(rows.next()), false);
        self.raise_floor(state, rows.own.floor);
        state.reservation = u64::MAX;
        if *kind == Kind::Strict {
            state.reservation = reservation;
            // What is left over stays the highest in the cluster only if no other node has reserved since.
            if range.is_empty() || state.buffer.ranges().last().is_some_and(|old| old.end != range.start) {
                state.buffer.clip(range.start);
            }
        }
        state.buffer.push(range);
        for waiter in std::mem::take(&mut state.waiters).into_iter().filter(|waiter| !waiter.reply.is_closed()) {
            match self.take(state, waiter.want, waiter.arrival, host).transpose() {
                Some(answer) => drop(waiter.reply.send(answer)),
                None => state.waiters.push_back(waiter),
            }
        }
    }

    /// Closes a second of traffic, and with `step` a step of the history too. Says whether the tag is still loaded.
    pub(super) fn sample(&self, now: Duration, interval: Duration, step: bool) -> bool {
        let state = &mut *self.state.lock();
        let ids = state.traffic.sample(now, interval);
        state.idle_seconds = if ids == 0 { state.idle_seconds.saturating_add(1) } else { 0 };
        if ids > 0 {
            state.history.get_or_insert_default()[HISTORY_LENGTH - 1] += ids as f32;
        }
        if let Some(history) = state.history.as_mut().filter(|_| step) {
            history.rotate_left(1);
            history[HISTORY_LENGTH - 1] = 0.0;
            state.history.take_if(|history| history.iter().all(|&ids| ids == 0.0));
        }
        !state.retired
    }

    /// IDs given so far, and IDs a second. Cheap enough to ask of every tag.
    pub fn traffic(&self) -> (u64, u64) {
        let traffic = &self.state.lock().traffic;
        (traffic.served(), traffic.rate())
    }

    /// `None` until the tag is loaded.
    pub fn status(&self) -> Option<TagStatus> {
        let (kind, state) = (self.kind()?, self.state.lock());
        let (buffered, rate) = (self.usable(&state), state.traffic.rate());
        let ranges = state.buffer.ranges().iter().filter(|_| buffered > 0);
        Some(TagStatus {
            name: self.name.clone(),
            kind: kind.name(),
            ranges: ranges.map(|range| kind.value(range.start)..kind.value(range.end - 1) + 1).collect(),
            buffered,
            step: state.buffer.newest(),
            rate,
            served: state.traffic.served(),
            used: 1.0 - state.left as f64 / kind.left(1) as f64,
            history: state.history.as_ref().map_or(Vec::new(), |history| history.to_vec()),
        })
    }
}

impl State {
    pub fn refuse_waiters(&mut self, refusal: &Refusal) {
        for waiter in self.waiters.drain(..) {
            let _ = waiter.reply.send(Err(refusal.clone()));
        }
    }
}
