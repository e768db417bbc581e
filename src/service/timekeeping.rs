//! Starts ID time once the wall clock can be trusted, keeps it in step, and keeps the used mark ahead of it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::{Alarm, Service, rest};
use crate::ids::clock::{IdClock, Wall};
use crate::ids::refusal::{Code, Refusal};
use crate::ids::sequencer::{BORROW, Sequencer};
use crate::ids::skew::Verdict;
use crate::ids::time::Time;

/// A used mark up to so far ahead of the clock is waited out.
const WAITED_OUT: Duration = Duration::from_secs(10);
/// One further ahead than this is given up, if the peers vouch for the clock.
const GIVEN_UP: Duration = Duration::from_secs(60);
/// How far ahead of ID time the used mark is saved. It covers what may be borrowed, and the next save.
const MARK_LEAD: Duration = Duration::from_secs(2);
const MARK_INTERVAL: Duration = Duration::from_millis(400);
/// After the last request the mark is kept ahead for so long, so that light traffic doesn't wait for the disk.
const KEPT_WARM: Duration = Duration::from_secs(60);

impl Service {
    /// Says whether the node has ID time. Until it has, it claims nothing and raises nothing.
    pub(super) fn check_clock(&self) -> bool {
        if self.snow.state.lock().clock.is_some() {
            return true;
        }
        let (wall, mark, verdict) = (Time::from(self.host.wall()), self.highest_mark(), self.peers.judge_clock());
        let cause = match verdict {
            Verdict::Undecided => return false,
            Verdict::Off(lead) => {
                format!("this node's clock says {wall}, but its peers' say {}", Time(wall.0.saturating_add(lead)))
            }
            _ if wall < self.options.layout.epoch => {
                format!("this node's clock says {wall}, which is before the epoch, {}", self.options.layout.epoch)
            }
            _ if mark.since(wall) <= WAITED_OUT => {
                self.start_clock();
                return true;
            }
            Verdict::Agree
                if mark.since(wall) > GIVEN_UP && !self.used_mark_is_near(wall) && self.options.pinned.is_none() =>
            {
                self.start_afresh();
                return true;
            }
            _ => format!("this node's clock says {wall}, but it may have given IDs up to {mark}"),
        };
        let advice = if self.options.pinned.is_some() { "" } else { " or, if it is right, run WORKER RENEW" };
        let message = format!("{cause}: put the clock right{advice}");
        self.snow.state.lock().trouble = Some(Code::Clock.because(&message));
        self.alarms.raise(Alarm::Clock, message);
        self.snow.changed.notify_waiters();
        false
    }

    /// An admin's word that the clock is right.
    pub async fn renew_worker(&self) -> Result<(), Refusal> {
        {
            let _round = self.snow.round.lock().await;
            if self.options.pinned.is_some() {
                return Err(Code::Invalid.because("a pinned worker can't be changed, and its mark can't be reset"));
            }
            if self.snow.state.lock().clock.is_some() {
                return Err(Code::Invalid.because("WORKER RENEW is only for a node that answers CLOCK"));
            }
            self.start_afresh();
        }
        self.work().await;
        self.snow.state.lock().trouble.clone().map_or(Ok(()), Err)
    }

    fn highest_mark(&self) -> Time {
        let node = self.local.node();
        node.grant.map_or(node.used, |grant| grant.from.max(node.used))
    }

    /// P3: too near to be given up, though not yet near enough to wait out. A grant that is far ahead is no reason to.
    fn used_mark_is_near(&self, wall: Time) -> bool {
        let lead = self.local.node().used.since(wall);
        WAITED_OUT < lead && lead <= GIVEN_UP
    }

    /// P1 needs no mark here: the old worker's record still covers every ID that this node gave, and the new node
    /// that it becomes can't take that worker until they have passed.
    fn start_afresh(&self) {
        let wall = Time::from(self.host.wall());
        let mut state = self.snow.state.lock();
        self.local.change_node(|node| {
            node.become_new(self.host.random().into());
            if node.used.since(wall) > WAITED_OUT {
                tracing::warn!("the used mark, {}, is reset: this node's snowflake IDs fall once", node.used);
                node.used = Time::default();
                state.sequencer = Sequencer::new(self.options.layout, node.used);
            }
        });
        drop(state);
        self.start_clock();
    }

    fn start_clock(&self) {
        let (monotonic, wall) = std::iter::repeat_with(|| self.read_clocks()).flatten().next().expect("it is endless");
        let mut state = self.snow.state.lock();
        (state.clock, state.trouble) = (Some(IdClock::new(monotonic, wall)), None);
        self.alarms.set(Alarm::Clock, None);
    }

    /// `None` if the thread was held up between the two, which would look like a step.
    fn read_clocks(&self) -> Option<(Duration, Duration)> {
        let (before, wall, after) = (self.host.monotonic(), self.host.wall(), self.host.monotonic());
        (after.saturating_sub(before) < Duration::from_micros(500)).then_some((after, wall))
    }

    pub(super) async fn keep_time(self: Arc<Self>) {
        loop {
            sleep(Duration::from_millis(250)).await;
            let peers_agree = matches!(self.peers.judge_clock(), Verdict::Alone | Verdict::Agree);
            let state = &mut *self.snow.state.lock();
            let (Some(clock), Some((monotonic, wall))) = (&mut state.clock, self.read_clocks()) else { continue };
            let mut seen = clock.observe(monotonic, wall);

            let approved = matches!(seen, Wall::Ahead { held: true, .. }) && peers_agree;
            if approved && state.sequencer.window().is_none_or(|window| Time::from(wall) + BORROW < window.until) {
                clock.follow(monotonic, wall);
                seen = Wall::InStep;
            } else if approved && !state.leap_approved {
                self.snow.report_now.notify_one();
            }
            state.leap_approved = approved && seen != Wall::InStep;

            let (behind, ahead) = match seen {
                Wall::InStep => (None, None),
                Wall::Behind(by) => (Some(format!("the wall clock is {by:.3?} behind ID time, which runs slow")), None),
                Wall::Ahead { by, .. } => (None, Some(format!("the wall clock has leapt {by:.3?} ahead of ID time"))),
            };
            self.alarms.set(Alarm::ClockBehind, behind);
            self.alarms.set(Alarm::ClockAhead, ahead);
        }
    }

    pub(super) async fn keep_used_mark(self: Arc<Self>) {
        let (mut issued, mut last_use) = (0, Duration::ZERO);
        self.snow.save_mark_now.notified().await;
        loop {
            if let Some(mark) = self.raise_used_mark()
                && self.save().await.is_ok()
            {
                // P2: requests see the new mark only once it is on disk.
                self.snow.state.lock().sequencer.set_used(mark);
                self.snow.changed.notify_waiters();
            }
            let (now, count) = (self.host.monotonic(), self.snow.state.lock().issued);
            if count != issued || last_use.is_zero() {
                (issued, last_use) = (count, now);
            }
            if now < last_use + KEPT_WARM {
                rest(&self.snow.save_mark_now, MARK_INTERVAL).await;
            } else {
                self.snow.save_mark_now.notified().await;
                last_use = Duration::ZERO;
            }
        }
    }

    fn raise_used_mark(&self) -> Option<Time> {
        let state = self.snow.state.lock();
        state.sequencer.window()?;
        let mark = state.sequencer.used().max(state.clock.as_ref()?.now(self.host.monotonic()) + MARK_LEAD);
        self.local.change_node(|node| (node.used, node.layout) = (node.used.max(mark), Some(self.options.layout)));
        Some(mark)
    }

    pub(super) async fn lower_used_mark(&self) {
        {
            let mut state = self.snow.state.lock();
            state.stopped = true;
            state.sequencer.set_window(None);
            state.trouble = Some(Code::TryAgain.because("this node is stopping"));
            self.local.change_node(|node| node.used = node.used.min(state.sequencer.last()));
        }
        let _ = self.save().await;
    }
}
