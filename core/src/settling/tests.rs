//! Nodes that step, at random, on any of the copies of a store that failovers and restores leave behind. Nothing but
//! the roll call is in play: each reservation takes the next number of one tag, and no number may be taken twice.

use std::collections::BTreeSet;
use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::Token;
use crate::records::json;

#[derive(Clone)]
struct Copy {
    run: Run,
    roll: Roll,
    call: Option<Call>,
    counter: u64,
}

#[derive(Clone, Default)]
struct Node {
    memory: Option<Roll>,
    mark: u64,
    /// The copy that its address leads to.
    at: usize,
}

#[derive(Clone, Debug)]
enum Act {
    Step(usize),
    Reserve(usize),
    /// The node, which may be alive and well, is struck off by another.
    Strike(usize, usize),
    Leave(usize),
    BackUp(usize),
    /// A backup becomes a primary of its own.
    Promote(prop::sample::Index),
    Move(usize, prop::sample::Index),
}

struct World {
    copies: Vec<Copy>,
    backups: Vec<Copy>,
    nodes: Vec<Node>,
    taken: BTreeSet<u64>,
    names: u64,
}

fn name(node: usize) -> Token {
    (node as u64 + 1).into()
}

impl World {
    fn new() -> Self {
        let run = Run::of("first");
        let roll = Seat { node: name(0), ..Seat::default() }.first_roll(Token::default(), run, None);
        let first = Copy { run, roll, call: None, counter: 1 };
        let nodes = vec![Node::default(); 4];
        Self { copies: vec![first.clone()], backups: vec![first], nodes, taken: BTreeSet::new(), names: 100 }
    }

    fn remember(&mut self, node: usize, roll: &Roll) {
        let memory = &mut self.nodes[node].memory;
        *memory = Some(memory.as_ref().map_or(roll.clone(), |memory| memory.newest(roll)));
    }

    fn step(&mut self, node: usize, gone: BTreeSet<Token>) {
        self.names += 1;
        let (Node { memory, mark, at }, fresh) = (self.nodes[node].clone(), self.names.into());
        let seat =
            Seat { node: name(node), former: name(node), has_etcd: true, memory, gone, fresh, ..Seat::default() };
        let Copy { run, roll, call, .. } = self.copies[at].clone();
        let found = Found { run, roll: &roll, call: call.as_ref() };
        if found.is_settled() {
            self.remember(node, &roll);
        }
        match seat.with_store(found) {
            Step::Rest => {}
            Step::WriteRoll(roll) | Step::Settle(roll) => self.copies[at].roll = roll,
            Step::WriteCall(call) => self.copies[at].call = Some(call),
            Step::Answer(call) => {
                self.remember(node, &call.roll);
                let copy = &mut self.copies[at];
                (copy.counter, copy.call) = (copy.counter.max(mark), Some(call));
            }
            step => panic!("{step:?} needs etcd"),
        }
    }

    /// `None` if the node may not reserve, and otherwise whether the number was new.
    fn reserve(&mut self, node: usize) -> Option<bool> {
        let Node { memory, mark, at } = &mut self.nodes[node];
        let copy = &mut self.copies[*at];
        copy.roll.admits(name(node), copy.run, memory.as_ref()).then(|| {
            copy.counter += 1;
            *mark = copy.counter;
            self.taken.insert(copy.counter)
        })
    }

    fn act(&mut self, act: &Act) -> bool {
        match *act {
            Act::Step(node) => self.step(node, BTreeSet::new()),
            Act::Reserve(node) => return self.reserve(node) != Some(false),
            Act::Strike(node, by) => self.step(by, [name(node)].into()),
            Act::Leave(node) => {
                let (Node { memory, at, .. }, copies) = (self.nodes[node].clone(), &self.copies);
                let Copy { run, roll, .. } = copies[at].clone();
                let is_current = roll.run == Some(run) && memory.is_some_and(|memory| memory.version <= roll.version);
                if let Some(without) = roll.without(name(node), true).filter(|_| is_current) {
                    self.remember(node, &without);
                    self.copies[at].roll = without;
                }
            }
            Act::BackUp(node) => self.backups.push(self.copies[self.nodes[node].at].clone()),
            Act::Promote(backup) => {
                let run = Run::of(&self.copies.len().to_string());
                self.copies.push(Copy { run, call: None, ..backup.get(&self.backups).clone() });
            }
            Act::Move(node, copy) => {
                self.nodes[node].at = copy.index(self.copies.len()).max(self.copies.len().saturating_sub(2))
            }
        }
        true
    }
}

fn acts() -> impl Strategy<Value = Vec<Act>> {
    let (node, any_of) = (|| 0..4usize, any::<prop::sample::Index>);
    let act = prop_oneof![
        30 => node().prop_map(Act::Step),
        10 => node().prop_map(Act::Reserve),
        2 => (node(), node()).prop_map(|(node, by)| Act::Strike(node, by)),
        1 => node().prop_map(Act::Leave),
        2 => node().prop_map(Act::BackUp),
        1 => any_of().prop_map(Act::Promote),
        8 => (node(), any_of()).prop_map(|(node, copy)| Act::Move(node, copy)),
    ];
    prop::collection::vec(act, 50..400)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, ..crate::seeded() })]

    #[test]
    fn no_number_is_taken_twice_on_any_number_of_primaries(acts in acts()) {
        let mut world = World::new();
        for act in &acts {
            prop_assert!(world.act(act));
        }
    }

    #[test]
    fn nodes_that_all_come_to_one_primary_settle_it_unless_the_roll_was_ever_empty(acts in acts()) {
        let mut world = World::new();
        acts.iter().filter(|act| !matches!(act, Act::Leave(_))).for_each(|act| assert!(world.act(act)));
        let last = world.copies.len() - 1;
        world.nodes.iter_mut().for_each(|node| node.at = last);
        (0..60).for_each(|turn| world.step(turn % 4, BTreeSet::new()));
        prop_assert!((0..4).all(|node| world.reserve(node) == Some(true)));
    }
}

/// A roll of nodes 0 and 1, and the call that node 0 has answered in a new run.
fn after_a_failover() -> (Seat, Roll, Call, Run) {
    let mut world = World::new();
    [1, 0, 1, 0].into_iter().for_each(|node| world.step(node, BTreeSet::new()));
    world.copies[0].roll.raises = 3;
    world.copies[0].run = Run::of("second");
    [0, 0].into_iter().for_each(|node| world.step(node, BTreeSet::new()));
    let (Copy { run, roll, call, .. }, memory) = (world.copies.remove(0), world.nodes.remove(0).memory);
    (
        Seat { node: name(0), has_etcd: true, memory, waited: Duration::from_secs(1), ..Seat::default() },
        roll,
        call.unwrap(),
        run,
    )
}

#[test]
fn etcd_settles_after_a_second_and_only_once_it_has_recorded_the_new_era() {
    let (seat, roll, call, run) = after_a_failover();
    let etcd = Testimony { roll: roll.clone(), superseded: Vec::new() };
    let step = |seat: &Seat, call, etcd| seat.with_etcd(Found { run, roll: &roll, call: Some(call) }, Some(etcd));
    assert_eq!(step(&Seat { waited: Duration::from_millis(999), ..seat.clone() }, &call, &etcd), Step::Rest);
    assert_eq!(step(&Seat { is_embedded: true, ..seat.clone() }, &call, &etcd), Step::Rest);

    let Step::WriteCall(intent) = step(&seat, &call, &etcd) else { panic!("the call names the era first") };
    let Step::Testify(fence) = step(&seat, &intent, &etcd) else { panic!("then etcd does") };
    assert!(etcd.backs(&roll) && !fence.backs(&roll) && fence.superseded == [Run::of("first")]);
    let seat = Seat { memory: Some(fence.roll.clone()), ..seat };
    let Step::WriteCall(counted) = seat.with_store(Found { run, roll: &roll, call: Some(&intent) }) else { panic!() };
    assert_eq!(step(&seat, &counted, &fence), Step::Overrule(counted.clone()));
}

#[test]
fn etcd_settles_nothing_if_it_is_behind_or_the_run_was_superseded() {
    let (seat, roll, call, run) = after_a_failover();
    let behind = Testimony { roll: Roll { raises: 2, ..roll.clone() }, superseded: Vec::new() };
    for etcd in [None, Some(&behind)] {
        assert_eq!(seat.overrule(run, &call, etcd, false), Step::Blocked(Obstacle::EtcdIsBehind));
    }
    let moved_on = Testimony { roll, superseded: vec![run] };
    assert_eq!(seat.overrule(run, &call, Some(&moved_on), false), Step::Blocked(Obstacle::Superseded));
    assert!(matches!(seat.overrule(run, &call, Some(&moved_on), true), Step::WriteCall(_)));
}

#[test]
fn a_roll_stays_small_however_many_nodes_have_come_and_gone() {
    let mut roll = Roll::default();
    for node in 0..500 {
        roll.nodes.insert(name(node), Member { place: Place::Present, address: "ids-1.example.com:6380".into() });
        roll = roll.without(name(node), false).unwrap();
    }
    let remembered = roll.nodes.len() as u64;
    assert!(json(&roll).len() < 4000 && remembered > 10);
    assert_eq!(roll.whole_since.change, 500 - remembered, "a copy that lists a forgotten node can't be settled");
}
