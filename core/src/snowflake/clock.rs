//! ID time: it advances with the monotonic clock, and follows the wall clock only forward.

use std::time::Duration;

use crate::Time;

/// The two clocks may differ by this much without an alarm.
const TOLERANCE: Duration = Duration::from_millis(5);
/// How long a leap forward must hold before it may be followed.
const HOLD: Duration = Duration::from_secs(5);
/// A wall clock that moves by more than this during the hold has leapt again.
const STEADY: Duration = Duration::from_secs(1);
/// While the wall clock is behind, ID time loses one part in so many.
const SLOWING: u32 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wall {
    InStep,
    Behind(Duration),
    Ahead { by: Duration, held: bool },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IdClock {
    /// A monotonic reading, and the ID time then.
    anchor: (Duration, Duration),
    /// How far it was then ahead of the wall clock. It runs slow until it has lost just that much.
    lead: Duration,
    /// When the wall clock was first seen ahead, and by how much.
    leap: Option<(Duration, Duration)>,
}

impl IdClock {
    pub fn new(monotonic: Duration, wall: Duration) -> Self {
        Self { anchor: (monotonic, wall), lead: Duration::ZERO, leap: None }
    }

    pub fn now(&self, monotonic: Duration) -> Time {
        self.read(monotonic).into()
    }

    fn read(&self, monotonic: Duration) -> Duration {
        let elapsed = monotonic.saturating_sub(self.anchor.0);
        self.anchor.1 + elapsed - self.lead.min(elapsed / SLOWING)
    }

    /// Compares the clocks. It follows drift, but a leap only through [`follow`](Self::follow).
    pub fn observe(&mut self, monotonic: Duration, wall: Duration) -> Wall {
        let own = self.read(monotonic);
        let (behind, ahead) = (own.saturating_sub(wall), wall.saturating_sub(own));
        if ahead > TOLERANCE {
            (self.anchor, self.lead) = ((monotonic, own), Duration::ZERO);
            let leap = self.leap.filter(|(_, by)| by.abs_diff(ahead) <= STEADY).unwrap_or((monotonic, ahead));
            self.leap = Some(leap);
            return Wall::Ahead { by: ahead, held: monotonic.saturating_sub(leap.0) >= HOLD };
        }
        self.follow(monotonic, wall);
        if behind > TOLERANCE { Wall::Behind(behind) } else { Wall::InStep }
    }

    pub fn follow(&mut self, monotonic: Duration, wall: Duration) {
        let own = self.read(monotonic).max(wall);
        *self = Self { anchor: (monotonic, own), lead: own - wall, leap: None };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const START: Duration = Duration::from_secs(1_800_000_000);
    const YEAR: Duration = Duration::from_secs(365 * 86_400);

    fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn after_a_step_back_it_runs_slow_until_the_clocks_meet() {
        let mut clock = IdClock::new(ms(0), START);
        assert_eq!(clock.observe(ms(0), START - ms(16)), Wall::Behind(ms(16)));
        for at in (250..=2000).step_by(250) {
            clock.observe(ms(at), START + ms(at) - ms(16));
        }
        assert_eq!(clock.now(ms(3000)), Time::from(START + ms(2984)));
    }

    #[test]
    fn it_loses_no_more_than_the_step_however_long_it_goes_unobserved() {
        let mut clock = IdClock::new(ms(0), START);
        clock.observe(ms(0), START - ms(16));
        assert_eq!(clock.now(ms(1000)), Time::from(START + ms(990)));
        assert_eq!(clock.now(ms(60_000)), Time::from(START + ms(59_984)));
        assert_eq!(clock.observe(ms(60_000), START + ms(59_984)), Wall::InStep);
    }

    #[test]
    fn a_leap_must_hold_for_five_seconds() {
        let mut clock = IdClock::new(ms(0), START);
        let mut observe = |at, lead| clock.observe(ms(at), START + ms(at) + lead);
        assert_eq!(observe(0, YEAR), Wall::Ahead { by: YEAR, held: false });
        assert_eq!(observe(4000, ms(0)), Wall::InStep);
        assert_eq!(observe(6000, YEAR), Wall::Ahead { by: YEAR, held: false });
        assert_eq!(observe(11_000, YEAR), Wall::Ahead { by: YEAR, held: true });
        assert_eq!(clock.now(ms(11_000)), Time::from(START + ms(11_000)));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn it_never_falls_and_never_leaps_unasked(steps in prop::collection::vec((0u64..900, 0u64..20_000), 0..99)) {
            let mut clock = IdClock::new(ms(0), START);
            let (mut at, mut last) = (0, Time::from(START));
            for (elapsed, error) in steps {
                at += elapsed;
                clock.observe(ms(at), START + ms(at + error) - ms(10_000));
                let now = clock.now(ms(at));
                prop_assert!(last <= now && now <= last + ms(elapsed + 6));
                last = now;
            }
        }
    }
}
