//! Puts the units in the order that they run.
//!
//! Heavy operations keep the order in which they were written. A group runs as soon as its
//! operands exist, while they are still in the cache. A unit that makes a state's next value also
//! waits, if it can, for all that can fail and for all that reads the old value: then it can write
//! in place.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use rustc_hash::FxHashMap;
use seafan_graph::primitives::Read;
use seafan_graph::{Function, Routine, State, Value};

use crate::Demands;
use crate::fuse::Unit;

#[derive(Clone, Default)]
struct Links {
    /// How many units it must still wait for, and how many it would rather.
    needs: usize,
    prefers: usize,
    needed_by: Vec<usize>,
    preferred_by: Vec<usize>,
}

pub(crate) fn order(
    function: &Function,
    mut units: Vec<Unit>,
    demands: &[Option<Demands>],
) -> Vec<Unit> {
    let mut links = link(function, &units, demands);
    // One more entry stands for the moment when nothing can fail any more.
    let checked = units.len();
    let is_heavy = |node: usize| {
        let routine = function.nodes()[node].op.as_routine();
        demands[node].is_some() && !routine.is_some_and(Routine::is_urgent)
    };
    let priority = |unit: usize| Reverse((unit != checked && is_heavy(units[unit][0]), unit));
    let (mut ready, mut reluctant) = (BinaryHeap::new(), BTreeSet::new());
    for (unit, links) in links.iter().enumerate().filter(|(_, links)| links.needs == 0) {
        if links.prefers == 0 { ready.push(priority(unit)) } else { reluctant.extend([unit]) }
    }

    let mut ordered = Vec::with_capacity(links.len());
    while let Some(unit) =
        ready.pop().map(|Reverse((_, unit))| unit).or_else(|| reluctant.pop_first())
    {
        ordered.push(unit);
        for next in std::mem::take(&mut links[unit].preferred_by) {
            links[next].prefers -= 1;
            if links[next].prefers == 0 && reluctant.remove(&next) {
                ready.push(priority(next));
            }
        }
        for next in std::mem::take(&mut links[unit].needed_by) {
            links[next].needs -= 1;
            match (links[next].needs, links[next].prefers) {
                (0, 0) => ready.push(priority(next)),
                (0, _) => reluctant.extend([next]),
                _ => {}
            }
        }
    }
    ordered.into_iter().filter_map(|unit| units.get_mut(unit).map(std::mem::take)).collect()
}

fn link(function: &Function, units: &[Unit], demands: &[Option<Demands>]) -> Vec<Links> {
    let (nodes, checked) = (function.nodes(), units.len());
    let mut unit_of = vec![0; nodes.len()];
    for (unit, members) in units.iter().enumerate() {
        members.iter().for_each(|&node| unit_of[node] = unit);
    }
    // The node whose buffer each node's result lies in.
    let mut owners: Vec<usize> = Vec::with_capacity(nodes.len());
    for (index, node) in nodes.iter().enumerate() {
        owners.push(if node.op.is_view() { owners[node.operands[0].node()] } else { index });
    }
    let maker = |(state, next): &(State, Value)| (state.clone(), unit_of[owners[next.node()]]);
    let updaters: FxHashMap<State, usize> = function.updates().iter().map(maker).collect();

    let mut links = vec![Links::default(); units.len() + 1];
    let mut add = |from: usize, to: usize, needed: bool| match needed {
        _ if from == to => {}
        true => {
            links[to].needs += 1;
            links[from].needed_by.push(to);
        }
        false => {
            links[to].prefers += 1;
            links[from].preferred_by.push(to);
        }
    };
    for (index, node) in nodes.iter().enumerate() {
        for operand in &node.operands {
            add(unit_of[operand.node()], unit_of[index], true);
            if let Some(&updater) =
                nodes[owners[operand.node()]].op.get().and_then(|Read(state)| updaters.get(state))
            {
                add(unit_of[index], updater, false);
            }
        }
        if demands[index].as_ref().is_some_and(|demands| demands.fallible) {
            add(unit_of[index], checked, true);
        }
    }
    function.updates().iter().for_each(|(state, _)| add(checked, updaters[state], false));
    links
}
