//! A process's connection to the store or to etcd, and everything that can befall one call on it.

use std::sync::Arc;
use std::time::Duration;

use leafd_core::Fault;
use tokio::time::sleep;

use super::Site;
use super::machine::{Way, Weather};
use super::process::Process;

/// The real clients' time limit for a call.
const LIMIT: Duration = Duration::from_secs(3);
const HOLD: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub struct Link {
    pub site: Arc<Site>,
    pub process: Arc<Process>,
    pub way: Way,
}

/// Holds up the process's next call of this name, or its answer, for longer than a lease.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Call(&'static str),
    Answer(&'static str),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Prompt,
    Delayed,
    Lost,
    Unanswered,
    /// It takes effect after its caller has given up, or died.
    Late,
    /// The etcd client tries another member when the first doesn't answer.
    Twice,
}

impl Link {
    /// `effect` runs at the server: once, twice, later or never.
    pub async fn call<T: Send>(
        &self,
        what: &'static str,
        effect: impl Fn(&Self) -> T + Send + 'static,
    ) -> Result<T, Fault> {
        let (process, world) = (&self.process, &self.site.world);
        process.step().await;
        let fate = self.fate(what);
        let [there, back] = match fate {
            Fate::Prompt => [(); 2].map(|()| Duration::from_millis(*world.pick(&[0, 0, 0, 0, 1, 5]))),
            _ => [(); 2].map(|()| world.millis(0..=*world.pick(&[2, 300, LIMIT.as_millis() as u64 / 2]))),
        };
        if let Some(fault) = fate.fault(what) {
            process.trouble(self.way, there + back);
            world.dealt(fault, format_args!("{} {what} on {:?}, {there:?} and {back:?}", process.name, self.way));
        }
        let answer = if fate == Fate::Late {
            let (link, delay) = (self.clone(), world.millis(1..=6000));
            tokio::spawn(async move {
                sleep(delay).await;
                effect(&link);
            });
            None
        } else {
            wait(there + self.held(Hold::Call(what))).await;
            if fate == Fate::Twice {
                effect(self);
            }
            (fate != Fate::Lost).then(|| effect(self))
        };
        process.step().await;
        wait(back + self.held(Hold::Answer(what))).await;
        if fate != Fate::Prompt {
            process.trouble(self.way, Duration::ZERO);
        }
        answer.filter(|_| fate != Fate::Unanswered).ok_or_else(|| Fault::Unavailable("no answer".into()))
    }

    fn held(&self, hold: Hold) -> Duration {
        let is_held = self.process.state.lock().hold.take_if(|wanted| *wanted == hold).is_some();
        is_held.then(|| self.process.trouble(self.way, HOLD)).map_or(Duration::ZERO, |()| HOLD)
    }

    pub fn weather(&self) -> Weather {
        self.process.machine.weather(self.way, self.site.world.now())
    }

    fn fate(&self, what: &str) -> Fate {
        let world = &self.site.world;
        match self.weather() {
            Weather::Slow => Fate::Delayed,
            Weather::SlowAt(slow) if slow == what => Fate::Delayed,
            Weather::ReadOnly if ["make", "write", "commit", "swap", "announce", "withdraw"].contains(&what) => {
                Fate::Lost
            }
            Weather::CommitsFail if what == "commit" => Fate::Lost,
            Weather::CommitsUnanswered if what == "commit" => Fate::Unanswered,
            Weather::Cut => Fate::Lost,
            Weather::Flaky => match world.roll(0..=14) {
                0 => Fate::Delayed,
                1 => Fate::Lost,
                2 | 3 => Fate::Unanswered,
                4 => Fate::Late,
                5 if self.way == Way::Etcd => Fate::Twice,
                _ => Fate::Prompt,
            },
            _ => Fate::Prompt,
        }
    }
}

impl Fate {
    fn fault(self, what: &str) -> Option<&'static str> {
        Some(match self {
            Self::Prompt => return None,
            Self::Unanswered | Self::Late if what == "commit" => "commit with unknown outcome",
            Self::Delayed => "call delayed",
            Self::Lost => "call lost",
            Self::Unanswered => "call unanswered",
            Self::Late => "call arrives late",
            Self::Twice => "call sent twice",
        })
    }
}

pub async fn wait(length: Duration) {
    if !length.is_zero() {
        sleep(length).await;
    }
}
