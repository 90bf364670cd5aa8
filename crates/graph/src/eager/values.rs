//! What one define-by-run graph has computed so far.
//!
//! A read compiles the nodes between the values that are known and the one that is wanted, so they
//! fuse like any others. Handles are `Copy`, and nothing says which will be used again. So a value
//! is kept when it is read, or when a new node turns out to need it. A loop that reads something in
//! each round then computes each round twice, and never starts from the beginning.

use std::collections::hash_map::Entry;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use seafan_tensor::Tensor;

use super::programs::{Key, Programs};
use crate::primitives::{Constant, Read, Stream};
use crate::ranks::SumOverRanks;
use crate::{Error, Graph, Node, Result, State, Updates, Value, Var};

pub(crate) struct Values {
    programs: Arc<Programs>,
    training: bool,
    known: FxHashMap<Value, Tensor>,
    /// The nodes that some program has run, whether their results were kept or not.
    computed: FxHashSet<usize>,
    /// The version of each state when it was first read.
    versions: FxHashMap<State, u64>,
}

/// The part of a graph that one program computes.
#[derive(Default)]
struct Part<'g> {
    inputs: Vec<Var<'g>>,
    arguments: Vec<Tensor>,
    nodes: Vec<Var<'g>>,
}

impl Values {
    pub(super) fn new(programs: Arc<Programs>, training: bool) -> Values {
        let (known, computed, versions) = Default::default();
        Values { programs, training, known, computed, versions }
    }

    /// Computes values, and changes no state but the random step.
    pub(super) fn read<'g>(&mut self, g: &'g Graph, vars: &[Var<'g>]) -> Result<Vec<Tensor>> {
        g.check_all(vars)?;
        let Part { inputs, arguments, nodes } = self.part(vars, true)?;
        let is_old = |var: &Var<'g>| self.computed.contains(&var.value().node());
        let reused = nodes.iter().filter(|var| !is_old(var)).flat_map(|var| var.operands());
        let worth_keeping =
            |var: &Var<'g>| is_old(var) && var.ty().count().is_some() && !var.operands().is_empty();
        let mut seen = FxHashSet::default();
        let outputs: Vec<_> =
            (vars.iter().copied().chain(reused.map(|var| self.viewed(var)).filter(worth_keeping)))
                .filter(|var| !self.known.contains_key(&var.value()) && seen.insert(var.value()))
                .collect();

        if !outputs.is_empty() {
            let key = Key::new(g.function(&inputs, &outputs, &[])?, self.training);
            let finish = || {
                let whole =
                    g.compile(inputs, outputs.clone()).training(self.training).function()?;
                Ok(whole.returning(whole.outputs()))
            };
            let results = self.programs.run(key, finish, &arguments)?;
            self.known.extend(outputs.iter().map(|var| var.value()).zip(results));
            self.computed.extend(nodes.iter().map(|var| var.value().node()));
        }
        Ok(vars.iter().map(|var| self.known[&var.value()].clone()).collect())
    }

    /// Makes updates. It starts from the leaves, since a layer may have attached an update to any
    /// value on the way, and a backward pass needs what lies between the kept values anyway.
    pub(super) fn update<'g>(&mut self, g: &'g Graph, updates: Updates<'g>) -> Result<()> {
        let list = updates.clone().into_list()?;
        let roots: Vec<_> = list.iter().map(|(_, next)| *next).collect();
        g.check_all(&roots)?;
        let Part { inputs, arguments, .. } = self.part(&roots, false)?;
        let key = Key::new(g.function(&inputs, &[], &list)?, self.training);
        let finish = || g.compile(inputs, []).with(updates).training(self.training).function();
        self.programs.run(key, finish, &arguments).map(drop)
    }

    /// What `roots` need. Constant tensors become inputs, so that other data finds the same program.
    fn part<'g>(&mut self, roots: &[Var<'g>], reuse: bool) -> Result<Part<'g>> {
        let (mut part, mut pending, mut seen) =
            (Part::default(), roots.to_vec(), FxHashSet::default());
        while let Some(var) = pending.pop() {
            if !seen.insert(var.value()) {
                continue;
            }
            let node = var.node();
            if node.op.is::<SumOverRanks>() {
                let problem =
                    "define-by-run can't span ranks, whose graphs could differ: compile it";
                return Err(Error::Invalid(problem.into()));
            }
            self.visit_leaf(var.value(), &node)?;
            match self.known.get(&var.value()) {
                Some(tensor) if node.operands.is_empty() || reuse && var.ty().count().is_some() => {
                    part.inputs.push(var);
                    part.arguments.push(tensor.clone());
                }
                _ => {
                    pending.extend(var.operands());
                    part.nodes.push(var);
                }
            }
        }
        Ok(part)
    }

    /// Makes sure that a leaf means the same for as long as the graph lives.
    fn visit_leaf(&mut self, value: Value, node: &Node) -> Result<()> {
        if let Some(Constant(tensor)) = node.op.get().filter(|_| node.types[0].rank() > 0) {
            self.known.insert(value, tensor.clone());
        } else if let Some(Stream(state)) = node.op.get() {
            // All of a graph's draws belong to one step.
            if let Entry::Vacant(place) = self.known.entry(value) {
                let now = state.get()?;
                let [seed, step] = [0, 1].map(|index| now.to_vec::<u64>()[index]);
                state.set(Tensor::new([2], [seed, step.wrapping_add(1)])?)?;
                place.insert(now);
            }
        } else if let Some(Read(state)) = node.op.get() {
            let version = state.version();
            if *self.versions.entry(state.clone()).or_insert(version) != version {
                return Err(Error::Invalid(format!(
                    "`{}` has changed since this graph read it: use a new graph for each step",
                    state.name()
                )));
            }
        }
        Ok(())
    }

    /// The value that `var` is a view of, which is cheaper to keep than a copy. It looks no further
    /// than what is known, where the program starts.
    fn viewed<'g>(&self, mut var: Var<'g>) -> Var<'g> {
        while var.peek(|node| node.op.is_view()) && !self.known.contains_key(&var.value()) {
            var = var.operands()[0];
        }
        var
    }
}
