//! Folds a batch norm by fixed statistics into the convolution before it. The scaled filter joins
//! the prologue, and what is left is a bias, which the kernel adds in registers.

use rustc_hash::{FxHashMap, FxHashSet};
use seafan_graph::composites::BatchNorm;
use seafan_graph::primitives::{Constant, Conv, ConvRole, Read};
use seafan_graph::{Function, Result, State, Value};

use crate::kernels::has_kernels;

pub(crate) fn fold_into_filters(function: &Function) -> Result<Function> {
    let foldable = foldable_scales(function);
    if !foldable.values().any(|&all| all) {
        return Ok(function.clone());
    }
    function.rewrite(&mut |g, op, operands| {
        let (BatchNorm { epsilon }, &[y, scale, bias, mean, variance]) = (op.get()?, operands)
        else {
            return None;
        };
        scale.producer().filter(|(Read(state), _)| foldable.get(state) == Some(&true))?;
        let (conv, sources) = y.producer::<Conv>()?;
        let factor = scale / (variance + epsilon.get()).sqrt();
        let filter = sources[1] * factor.along_channels(y).transpose(0, 1);
        Some(vec![
            g.apply(conv, &[sources[0], filter]).get(0) + (bias - mean * factor).along_channels(y),
        ])
    })
}

/// For each state that is a batch norm's scale, whether all such norms can be folded: no step
/// changes what they are made of, and nothing else reads their convolution.
fn foldable_scales(function: &Function) -> FxHashMap<State, bool> {
    let nodes = function.nodes();
    let mut uses = vec![0usize; nodes.len()];
    nodes
        .iter()
        .flat_map(|node| node.operands.iter().copied())
        .chain(function.roots())
        .for_each(|value| uses[value.node()] += 1);
    let updated: FxHashSet<&State> = function.updates().iter().map(|(state, _)| state).collect();
    let is_fixed = |value: &Value| {
        let op = &nodes[value.node()].op;
        op.is::<Constant>() || op.get().is_some_and(|Read(state)| !updated.contains(state))
    };
    let mut foldable = FxHashMap::default();
    for norm in nodes.iter().filter(|node| node.op.is::<BatchNorm>()) {
        let (source, Some(Read(scale))) =
            (norm.operands[0].node(), nodes[norm.operands[1].node()].op.get())
        else {
            continue;
        };
        *foldable.entry(scale.clone()).or_insert(true) &= has_kernels(norm.types[0].dtype)
            && nodes[source].op.get().is_some_and(|conv: &Conv| conv.role == ConvRole::Forward)
            && uses[source] == 1
            && norm.operands[1..].iter().chain([&nodes[source].operands[1]]).all(is_fixed);
    }
    foldable
}
