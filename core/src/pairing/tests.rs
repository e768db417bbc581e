//! Nodes that start again and again with any mix of two stores and two etcds, or none, some of them silent.

use std::collections::BTreeMap;

use proptest::prelude::*;

use super::*;

const NOW: Time = Time(1_800_000_000_000);

#[derive(Clone, Debug)]
struct Start {
    node: usize,
    store: usize,
    etcd: Option<usize>,
    other_layout: bool,
    /// For each round, whether the store and etcd answer.
    rounds: Vec<(bool, bool)>,
}

fn starts() -> impl Strategy<Value = Vec<Start>> {
    let answers = prop::collection::vec((prop::bool::weighted(0.8), prop::bool::weighted(0.8)), 1..4);
    let start = (0..3usize, 0..2usize, prop::option::weighted(0.8, 0..2usize), prop::bool::weighted(0.1), answers);
    let start =
        start.prop_map(|(node, store, etcd, other_layout, rounds)| Start { node, store, etcd, other_layout, rounds });
    prop::collection::vec(start, 1..12)
}

#[derive(Default)]
struct World {
    stores: [Option<Cluster>; 2],
    etcds: [Option<Cluster>; 2],
    nodes: [NodeState; 3],
    tokens: u64,
}

impl World {
    /// The verdict after each round in which the store answered. A start that is refused has none.
    fn start(&mut self, start: &Start, adopt: bool, other_node: Option<&str>) -> Vec<Verdict> {
        let options = Options {
            has_etcd: start.etcd.is_some(),
            registry: vec![start.etcd.map_or(format!("db{}", start.store), |etcd| format!("etcd{etcd}"))],
            shared_store: Some(format!("db{}", start.store)),
            layout: Layout { worker_bits: if start.other_layout { 9 } else { 10 }, ..Layout::LEAF },
            adopt,
            ..Options::for_tests()
        };
        let node = &mut self.nodes[start.node];
        let Ok(mut pairing) = Pairing::new(options.clone(), node, "") else { return Vec::new() };
        let mut verdicts = Vec::new();
        for (round, &(store_answers, etcd_answers)) in start.rounds.iter().enumerate() {
            let answer = |answers: bool, record: &Option<Cluster>| {
                answers.then(|| record.clone()).ok_or(Fault::Unavailable("silent".into()))
            };
            let in_store = answer(store_answers, &self.stores[start.store]);
            let sides = Sides {
                store: in_store.clone().map(|cluster| ((start.store as u64).into(), cluster)),
                restricted: false,
                unmade: None,
                stride: None,
                registry: start.etcd.map_or(in_store, |etcd| answer(etcd_answers, &self.etcds[etcd])),
                other_node: Ok(other_node.map(String::from)),
            };
            self.tokens += 1;
            let outcome = pairing.decide(&sides, NOW, (100 + self.tokens).into());
            match &outcome {
                Err(Objection { fault: Fault::Misconfigured(_), .. }) if round == 0 => break,
                Ok(Decision { for_registry: Some(cluster), for_store, .. }) => {
                    *start.etcd.map_or(&mut self.stores[start.store], |etcd| &mut self.etcds[etcd]) =
                        Some(cluster.clone());
                    self.stores[start.store] = for_store.clone().or(self.stores[start.store].take());
                    (node.worker.cluster, node.worker.registry) = (Some(cluster.clone()), options.registry.clone());
                }
                _ => {}
            }
            pairing.conclude(&sides, outcome);
            node.store = pairing.saved().clone();
            verdicts.extend(store_answers.then(|| pairing.verdict().clone()));
        }
        verdicts
    }

    fn is_admitted(&mut self, node: usize, store: usize, etcd: usize, adopt: bool, other: Option<&str>) -> bool {
        let start = Start { node, store, etcd: Some(etcd), other_layout: false, rounds: vec![(true, true)] };
        let verdict = self.start(&start, adopt, other).pop();
        verdict.is_some_and(|verdict| verdict.tags.allowed().is_ok() && verdict.worker.allowed().is_ok())
    }
}

#[test]
fn adopt_waits_until_no_other_node_is_alive_and_counts_once() {
    let mut world = World::default();
    assert!(world.is_admitted(0, 0, 0, false, None));
    assert!(!world.is_admitted(0, 1, 0, false, None));
    assert!(!world.is_admitted(0, 1, 0, true, Some("peer")));
    assert!(world.is_admitted(0, 1, 0, true, None));
    assert!(!world.is_admitted(0, 0, 0, true, None));
    assert!(world.is_admitted(0, 1, 0, false, None));
    assert!(world.is_admitted(0, 0, 0, true, None));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, ..crate::seeded() })]

    #[test]
    fn without_adopt_nothing_ever_has_two_partners(starts in starts()) {
        let mut world = World::default();
        let (mut store_of_node, mut store_of_etcd) = (BTreeMap::new(), BTreeMap::new());
        let (mut registry_of_store, mut layout_of_registry) = (BTreeMap::new(), BTreeMap::new());
        for start in starts {
            let registry = start.etcd.ok_or(start.store);
            for verdict in world.start(&start, false, None) {
                if verdict.tags.allowed().is_ok() {
                    prop_assert_eq!(*store_of_node.entry(start.node).or_insert(start.store), start.store);
                }
                if verdict.tags.allowed().is_ok() && verdict.worker.allowed().is_ok() {
                    prop_assert_eq!(*store_of_etcd.entry(registry).or_insert(start.store), start.store);
                    prop_assert_eq!(*registry_of_store.entry(start.store).or_insert(registry), registry);
                }
                if verdict.worker.allowed().is_ok() {
                    let layout = start.other_layout;
                    prop_assert_eq!(*layout_of_registry.entry(registry).or_insert(layout), layout);
                }
            }
        }
    }

    #[test]
    fn nodes_with_the_same_settings_are_never_refused(starts in starts()) {
        let (mut world, first) = (World::default(), starts[0].clone());
        for Start { node, mut rounds, .. } in starts {
            rounds.push((true, true));
            let verdicts = world.start(&Start { node, rounds, ..first.clone() }, false, None);
            prop_assert!(verdicts.iter().all(|verdict| verdict.refusal().is_none()));
            let last = verdicts.last().unwrap();
            prop_assert!(last.tags.allowed().is_ok() && last.worker.allowed().is_ok());
        }
    }
}
