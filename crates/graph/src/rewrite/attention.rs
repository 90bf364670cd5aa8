//! Finds attention that is spelled out, as exporters write it, and raises it to the composite.
//!
//! The pattern is `softmax(mask(q kᵀ)) v`, with any scalar factors on `q`, `k` or their product,
//! and perhaps a guard for queries that see no key. It is raised both before differentiation
//! and in each program, and the two agree, so a step computes it once.

use std::cell::RefCell;

use rustc_hash::FxHashMap;
use seafan_tensor::DType;

use super::algebra::is;
use super::numerical::operands_of;
use super::replay::{Replayed, simplifying_graph};
use crate::composites::{Attend, AttendBackward, Guard, Masking, Softmax};
use crate::primitives::Elementwise::{self, Add, Div, Equal, Mul, NotEqual, Select};
use crate::primitives::{Broadcast, Combine, MatMul, Reduce};
use crate::{Function, Node, Result, Shape, Value, Var};

/// Follows a replay, and raises the attention whose scores and weights nothing else reads.
pub(crate) struct Raiser {
    /// How many readers each of the old values has.
    old: FxHashMap<Value, usize>,
    /// The same for the new values that stand for them.
    new: FxHashMap<Value, usize>,
}

impl Raiser {
    /// For a replay of `nodes`, which yields `roots`, unless there is no softmax among them.
    pub fn new<'a>(
        nodes: impl Iterator<Item = &'a Node> + Clone,
        roots: impl Iterator<Item = Value>,
    ) -> Option<Raiser> {
        nodes.clone().find(|node| node.op.is::<Softmax>())?;
        let mut old = FxHashMap::default();
        let read = nodes.flat_map(|node| node.operands.iter().copied()).chain(roots);
        read.for_each(|value| *old.entry(value).or_default() += 1);
        Some(Raiser { old, new: FxHashMap::default() })
    }

    /// What is to stand for `old`, which has just been built again as `var`.
    pub fn visit<'g>(&mut self, old: Value, var: Var<'g>) -> Var<'g> {
        let readers = self.new.entry(var.value()).or_default();
        *readers = self.old.get(&old).copied().unwrap_or(0).max(*readers);
        self.raise(var).unwrap_or(var)
    }

    fn read_at_most(&self, times: usize, var: Var<'_>) -> bool {
        self.new.get(&var.value()).is_none_or(|&readers| readers <= times)
    }

    fn raise<'g>(&self, y: Var<'g>) -> Option<Var<'g>> {
        let (MatMul, last) = y.producer().filter(|_| y.dtype() == DType::F32)?;
        let cleared = zeroed(last[0]);
        let weights = cleared.map_or(last[0], |(_, weights)| weights);
        let (Softmax(axis), taken) = weights.producer()?;
        // Each guard reads the weights or the scores several times.
        let (guard, scores, readers) = match cleared {
            None => (None, taken[0], [1, 1]),
            Some((test, _)) if operands_of(NotEqual, test) == Some(vec![weights; 2]) => {
                (Some(Guard::Nan), taken[0], [3, 1])
            }
            Some((test, _)) => (Some(Guard::Blind), blind_scores(test, taken[0], axis)?, [1, 2]),
        };
        let private = self.read_at_most(1, last[0])
            && self.read_at_most(readers[0], weights)
            && self.read_at_most(1, taken[0])
            && self.read_at_most(readers[1], scores);
        if axis + 1 != weights.rank() || !private {
            return None;
        }
        let g = y.graph();
        g.with_origin(&weights.node().origin, &[], || {
            maskings(scores).into_iter().find_map(|(scaled, mask)| {
                let mut factors = Vec::new();
                let product = unscaled(scaled, &mut factors, |_| true);
                let (MatMul, first) = product.producer()?;
                (self.read_at_most(1, scaled) && self.read_at_most(1, product)).then_some(())?;
                // A factor before the product may be there to keep it from overflowing.
                let [q, k] = [first[0], first[1]]
                    .map(|x| unscaled(x, &mut factors, |own| is_moderate(own, 12)));
                let scale = factors.iter().fold(g.scalar(y.dtype(), 1), |scale, &(by, factor)| {
                    g.apply(by, &[scale, factor.reshape(Shape::default())]).get(0)
                });
                let mut operands = vec![q, k.t(), last[1], scale];
                operands.extend(mask.map(|(_, mask)| mask));
                let op = Attend { masking: mask.map(|mask| mask.0), causal: false, guard };
                g.apply(op, &operands).get(0).check().ok()
            })
        })
    }
}

/// The `test` and the `x` in `select(test, 0, x)`.
fn zeroed(var: Var<'_>) -> Option<(Var<'_>, Var<'_>)> {
    let [test, zero, x] = operands_of(Select, var)?[..] else { return None };
    is(zero, 0.0).then_some((test, x))
}

/// The scores, if `var` is them with zeros where `test` holds, and that finds their rows of -∞.
fn blind_scores<'g>(test: Var<'g>, var: Var<'g>, axis: usize) -> Option<Var<'g>> {
    let (same, scores) = zeroed(var)?;
    let [greatest, lowest] = operands_of(Equal, test.before_broadcast())?[..] else { return None };
    let rows = Reduce { combine: Combine::Max, axes: vec![axis] };
    let fits = greatest.producer() == Some((rows, vec![scores])) && is(lowest, f64::NEG_INFINITY);
    (fits && same == test).then_some(scores)
}

/// The ways to read `scores` as other scores, and a mask on them.
fn maskings(scores: Var<'_>) -> Vec<(Var<'_>, Option<(Masking, Var<'_>)>)> {
    let fill = |var: Var<'_>| Some(Masking::Filled(var.as_uniform()?.to_f64().into()));
    match scores.producer::<Elementwise>().as_ref().map(|(own, operands)| (own, &operands[..])) {
        Some((Add, &[a, b])) => {
            vec![(a, Some((Masking::Added, b))), (b, Some((Masking::Added, a)))]
        }
        Some((Select, &[condition, chosen, other])) => match (fill(chosen), fill(other)) {
            (_, Some(masking)) => vec![(chosen, Some((masking, condition)))],
            (Some(masking), _) => vec![(other, Some((masking, !condition)))],
            _ => Vec::new(),
        },
        _ => vec![(scores, None)],
    }
}

/// Whether a scalar follows, in so many steps, from sizes and from constants that are near 1.
fn is_moderate(var: Var<'_>, steps: usize) -> bool {
    let operands = var.operands();
    match var.as_uniform() {
        _ if var.dtype().is_integer() => true,
        Some(value) => value.to_f64().abs().log2().abs() <= 12.0,
        None if steps == 0 || operands.is_empty() => false,
        None => operands.into_iter().all(|operand| is_moderate(operand, steps - 1)),
    }
}

/// `var` without its last few scalar factors and divisors that are `wanted`. They join `factors`.
fn unscaled<'g>(
    mut var: Var<'g>,
    factors: &mut Vec<(Elementwise, Var<'g>)>,
    wanted: fn(Var<'_>) -> bool,
) -> Var<'g> {
    let scalar = |mut var: Var<'g>| {
        while let Some((Broadcast(_), source)) = var.producer() {
            var = source[0];
        }
        (var.ty().count() == Some(1) && wanted(var)).then_some(var)
    };
    for _ in 0..3 {
        let Some((by @ (Mul | Div), operands)) = var.producer() else { break };
        let Some((rest, factor)) = (scalar(operands[1]).map(|factor| (operands[0], factor)))
            .or_else(|| Some((operands[1], scalar(operands[0]).filter(|_| by == Mul)?)))
        else {
            break;
        };
        factors.push((by, factor));
        var = rest;
    }
    var
}

impl Function {
    /// The function with its spelled-out attention raised to [`Attend`].
    pub(crate) fn raise_attention(self) -> Result<Function> {
        let Some(mut raiser) = Raiser::new(self.nodes().iter(), self.roots()) else {
            return Ok(self);
        };
        // What differentiation raised must be raised here too, whoever else reads its weights, or
        // all that follows from it would be computed twice.
        if self.nodes().iter().any(|node| node.op.is::<AttendBackward>()) {
            raiser.old.clear();
        }
        let (g, raiser) = (simplifying_graph(), RefCell::new(raiser));
        let inputs = self.inputs_in(&g, self.input_types());
        let Replayed { outputs, updates } = self.replay_through(
            &g,
            &inputs,
            &mut |g, op, operands| {
                // A mask that has folded to zeros since is gone from the spelled-out form.
                let &own @ Attend { masking: Some(Masking::Added), .. } = op.get()? else {
                    return None;
                };
                is(operands[4], 0.0)
                    .then(|| g.apply(Attend { masking: None, ..own }, &operands[..4]).all())
            },
            &|old, var| raiser.borrow_mut().visit(old, var),
        );
        g.function(&inputs, &outputs, &updates)
    }
}
