//! What goes wrong, and which faults may meet.

use std::fmt;
use std::thread::sleep;
use std::time::Duration;

use leafd_support::Proxy;
use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};

use self::Kind::*;
use crate::rig::{Mode, Rig};

const LAG: Duration = Duration::from_millis(1500);
/// The longest outlasts a lease and a grant.
const HOLDS_MS: [u64; 8] = [200, 500, 1000, 1500, 2500, 4000, 6000, 13_000];
const STEPS_MS: [i64; 5] = [-16, -4000, -3_600_000, 40, 3000];
const YEAR_MS: i64 = 365 * 86_400_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillNode,
    KillAllNodes,
    ReplaceNode,
    PauseNode,
    StepClock,
    LeapClock,
    CutStore,
    CutEtcd,
    KillMember,
    PauseMember,
    KillEtcd,
    KillDatabase,
    PauseDatabase,
    Promote,
    /// Every node is cut off from etcd while the replica lags, so etcd hears nothing of the commits that are lost.
    PromoteAfterCut,
    /// The same cut, but it lasts through the promotion.
    PromoteDuringCut,
    /// The cut begins with the promotion, so etcd knows of the lost commits and can't say so.
    PromoteBeforeCut,
}

impl Kind {
    #[rustfmt::skip]
    const ALL: [Self; 17] = [
        KillNode, KillAllNodes, ReplaceNode, PauseNode, StepClock, LeapClock, CutStore, CutEtcd,
        KillMember, PauseMember, KillEtcd, KillDatabase, PauseDatabase,
        Promote, PromoteAfterCut, PromoteDuringCut, PromoteBeforeCut,
    ];

    pub fn all(mode: Mode) -> Vec<Self> {
        // Without etcd, a store is settled only once every node has answered, and one that lost its disk never does.
        let needs_etcd = |kind: &Self| {
            matches!(kind, ReplaceNode | CutEtcd | KillMember | PauseMember | KillEtcd) || kind.promotes_with_a_cut()
        };
        Self::ALL.into_iter().filter(|kind| mode == Mode::Etcd || !needs_etcd(kind)).collect()
    }

    fn promotes_with_a_cut(self) -> bool {
        matches!(self, PromoteAfterCut | PromoteDuringCut | PromoteBeforeCut)
    }

    fn promotes(self) -> bool {
        self == Promote || self.promotes_with_a_cut()
    }

    fn kills_a_node(self) -> bool {
        matches!(self, KillNode | KillAllNodes | ReplaceNode)
    }

    pub fn name(self) -> &'static str {
        match self {
            KillNode => "kill -9 of a node",
            KillAllNodes => "kill -9 of every node",
            ReplaceNode => "loss of a node with its disk",
            PauseNode => "SIGSTOP of a node",
            StepClock => "clock step, from -1 h to +3 s",
            LeapClock => "clock leap of +1 year",
            CutStore => "node cut off from the database",
            CutEtcd => "node cut off from etcd",
            KillMember => "kill -9 of an etcd member",
            PauseMember => "SIGSTOP of an etcd member",
            KillEtcd => "kill -9 of every etcd member",
            KillDatabase => "kill -9 of the database",
            PauseDatabase => "SIGSTOP of the database",
            Promote => "promotion of a replica that lags",
            PromoteAfterCut => "promotion, with etcd cut off before it",
            PromoteDuringCut => "promotion, with etcd cut off throughout",
            PromoteBeforeCut => "promotion, with etcd cut off after it",
        }
    }

    /// Leaves out what can't be promised: a node that has no peer left to tell it that its clock is wrong. And a
    /// promotion kills the primary, so nothing else can happen to that.
    fn may_join(self, others: &[Kind]) -> bool {
        let all = [others, &[self]].concat();
        let bars_a_promotion =
            |kind: &&Kind| kind.promotes() || matches!(kind, LeapClock | KillDatabase | PauseDatabase);
        all.len() <= if all.contains(&LeapClock) { 2 } else { 3 }
            && !others.contains(&self)
            && !(all.contains(&LeapClock) && all.contains(&StepClock))
            && (!all.iter().any(|kind| kind.promotes()) || all.iter().filter(bars_a_promotion).count() == 1)
    }
}

#[derive(Debug)]
pub struct Fault {
    pub kind: Kind,
    /// A node or a member.
    target: usize,
    step_ms: i64,
    /// A cut that loses packets, rather than one that resets connections.
    silent: bool,
}

impl Fault {
    fn cut(&self) -> fn(&Proxy) {
        if self.silent { Proxy::freeze } else { Proxy::cut }
    }

    /// What must go before the episode's first blow.
    fn prepare(&self, rig: &Rig) {
        if self.kind.promotes() {
            rig.hold_replica_back();
            if matches!(self.kind, PromoteAfterCut | PromoteDuringCut) {
                rig.paths_to_etcd().for_each(self.cut());
            }
            sleep(LAG);
        }
    }

    fn strike(&self, rig: &mut Rig) {
        let machine = &mut rig.machines[self.target];
        let cut = self.cut();
        match self.kind {
            KillNode | ReplaceNode => machine.node.kill(),
            KillAllNodes => rig.machines.iter_mut().for_each(|machine| machine.node.kill()),
            PauseNode => machine.node.freeze(),
            StepClock => machine.clock.set_offset_ms(self.step_ms),
            LeapClock => machine.clock.set_offset_ms(YEAR_MS),
            CutStore => cut(&machine.to_store),
            CutEtcd => machine.to_etcd.iter().for_each(cut),
            KillMember => rig.etcd().member(self.target).kill(),
            PauseMember => rig.etcd().member(self.target).freeze(),
            KillEtcd => rig.etcd().kill(),
            KillDatabase => rig.primary.kill(),
            PauseDatabase => rig.primary.freeze(),
            Promote | PromoteDuringCut => rig.fail_over(|_| ()),
            PromoteAfterCut => rig.fail_over(Proxy::heal),
            PromoteBeforeCut => rig.fail_over(cut),
        }
    }

    fn heal(&self, rig: &mut Rig) {
        let machine = &mut rig.machines[self.target];
        match self.kind {
            KillNode => machine.node.restart(),
            KillAllNodes => std::thread::scope(|scope| {
                rig.machines.iter_mut().for_each(|machine| drop(scope.spawn(|| machine.node.restart())));
            }),
            ReplaceNode => machine.replace(),
            PauseNode => machine.node.thaw(),
            StepClock | LeapClock => machine.clock.set_offset_ms(0),
            CutStore => machine.to_store.heal(),
            CutEtcd => machine.to_etcd.iter().for_each(Proxy::heal),
            KillMember | PauseMember | KillEtcd => {
                rig.etcd().thaw();
                rig.etcd().restart();
            }
            KillDatabase => rig.primary.restart(),
            PauseDatabase => rig.primary.thaw(),
            Promote | PromoteAfterCut => rig.rebuild_replica(),
            PromoteDuringCut | PromoteBeforeCut => {
                rig.paths_to_etcd().for_each(Proxy::heal);
                rig.rebuild_replica();
            }
        }
    }
}

/// Faults that strike together, last a while, and heal one after another.
pub struct Episode {
    pub faults: Vec<Fault>,
    hold: Duration,
}

impl Episode {
    pub fn play(&self, rig: &mut Rig) {
        self.faults.iter().for_each(|fault| fault.prepare(rig));
        self.faults.iter().for_each(|fault| fault.strike(rig));
        sleep(self.hold);
        self.faults.iter().for_each(|fault| fault.heal(rig));
    }
}

impl fmt::Display for Episode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let describe = |Fault { kind, target, step_ms, silent }: &Fault| match kind {
            KillAllNodes | KillEtcd | KillDatabase | PauseDatabase | Promote => format!("{kind:?}"),
            StepClock => format!("{kind:?}({target}, {step_ms:+} ms)"),
            CutStore | CutEtcd if *silent => format!("{kind:?}({target}, silently)"),
            _ if kind.promotes_with_a_cut() => format!("{kind:?}{}", if *silent { "(silently)" } else { "" }),
            _ => format!("{kind:?}({target})"),
        };
        write!(f, "{} for {:?}", self.faults.iter().map(describe).collect::<Vec<_>>().join(" + "), self.hold)
    }
}

/// Deals from a shuffled deck, so that even a short run has every kind of fault.
pub struct Dealer {
    mode: Mode,
    random: StdRng,
    deck: Vec<Kind>,
}

impl Dealer {
    pub fn new(mode: Mode, random: StdRng) -> Self {
        Self { mode, random, deck: Vec::new() }
    }

    pub fn deal(&mut self) -> Episode {
        let Self { mode, random, deck } = self;
        if deck.is_empty() {
            *deck = Kind::all(*mode);
            if *mode == Mode::NoEtcd {
                // With etcd there are four kinds of promotion.
                deck.extend([Promote, Promote]);
            }
            deck.shuffle(random);
        }
        let mut kinds = Vec::new();
        while let Some(next) = deck.iter().position(|kind| kind.may_join(&kinds)) {
            kinds.push(deck.remove(next));
        }
        // A node that dies with the primary takes its marks out of reach, a case too important to leave to the deck.
        if kinds.iter().any(|kind| kind.promotes()) && !kinds.iter().any(|kind| kind.kills_a_node()) && random.random()
        {
            kinds.insert(0, KillNode);
        }
        // A node that started a year ahead, with no peer in sight, would be trusted. So that heals first.
        kinds.sort_by_key(|&kind| kind != LeapClock);
        let fault = |kind| Fault {
            kind,
            target: random.random_range(0..3),
            step_ms: *STEPS_MS.choose(random).unwrap(),
            silent: random.random(),
        };
        let faults = kinds.into_iter().map(fault).collect();
        Episode { faults, hold: Duration::from_millis(*HOLDS_MS.choose(random).unwrap()) }
    }
}
