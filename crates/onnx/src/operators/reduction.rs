//! Reductions, and running ones.

use seafan_graph::primitives::Combine;
use seafan_graph::{Axes, Check, Dim, Var, ensure, refuse};

use super::elementwise::in_floats;
use crate::import::Node;

operators! { |n|
    "ReduceSum" ["axes", "keepdims", "noop_with_empty_axes"] => reduce(n, Var::sum)?;
    "ReduceProd" ["axes", "keepdims", "noop_with_empty_axes"] => reduce(n, Var::product)?;
    "ReduceMax" ["axes", "keepdims", "noop_with_empty_axes"] => reduce(n, Var::max)?;
    "ReduceMin" ["axes", "keepdims", "noop_with_empty_axes"] => reduce(n, Var::min)?;
    "ReduceMean" ["axes", "keepdims", "noop_with_empty_axes"] => reduce(n, |x, axes| in_floats(x, |x| x.mean(axes)))?;
    "ReduceL1" ["axes", "keepdims", "noop_with_empty_axes"] => reduce(n, |x, axes| x.abs().sum(axes))?;
    "ReduceL2" ["axes", "keepdims", "noop_with_empty_axes"] => reduce(n, |x, axes| in_floats(x, |x| x.norm(2, axes)))?;
    "ReduceSumSquare" ["axes", "keepdims", "noop_with_empty_axes"] => reduce(n, |x, axes| x.square().sum(axes))?;
    "ReduceLogSum" ["axes", "keepdims", "noop_with_empty_axes"] => reduce(n, |x, axes| in_floats(x, |x| x.sum(axes).log()))?;
    "ReduceLogSumExp" ["axes", "keepdims", "noop_with_empty_axes"] => reduce(n, |x, axes| in_floats(x, |x| x.logsumexp(axes)))?;
    "ArgMax" ["axis", "keepdims", "select_last_index"] => position(n, Var::argmax)?;
    "ArgMin" ["axis", "keepdims", "select_last_index"] => position(n, Var::argmin)?;
    "CumSum" ["exclusive", "reverse"] => running(n, Combine::Sum)?;
    "CumProd" ["exclusive", "reverse"] => running(n, Combine::Product)?;
    "LogCumSumExp" ["axis"] => running_logsumexp(n.input(0)?, n.axis("axis", 0)?);
}

fn reduce<'g>(
    n: &Node<'_, 'g>,
    reduction: impl FnOnce(Var<'g>, Axes) -> Var<'g>,
) -> Check<Var<'g>> {
    let listed = n.numbers("axes", 1)?.unwrap_or_default();
    let all = listed.is_empty() && !n.flag("noop_with_empty_axes", false)?;
    let axes = if all { Axes::from(..) } else { listed.into() };
    Ok(reduction(n.input(0)?, axes.keep(n.flag("keepdims", true)?)))
}

/// The attribute `p` of a norm.
pub(super) fn order(n: &Node<'_, '_>) -> Check<f64> {
    let p = n.int("p")?.unwrap_or(2);
    ensure!(p > 0, "`p` must be at least 1");
    Ok(p as f64)
}

fn position<'g>(n: &Node<'_, 'g>, find: fn(Var<'g>, Axes) -> Var<'g>) -> Check<Var<'g>> {
    let (x, axis) = (n.input(0)?, n.axis("axis", 0)?);
    let axes = Axes::from(axis).keep(n.flag("keepdims", true)?);
    if !n.flag("select_last_index", false)? {
        return Ok(find(x, axes));
    }
    let last: Dim = &x.shape()[x.axis(axis)?] - 1;
    Ok(n.g.size(last) - find(x.flip(axis), axes))
}

fn running<'g>(n: &Node<'_, 'g>, combine: Combine) -> Check<Var<'g>> {
    let &[axis] = &n.value(n.input(1)?)?.cast_to_vec::<i32>()[..] else {
        refuse!("it takes one axis")
    };
    let (axis, reverse) = (axis as isize, n.flag("reverse", false)?);
    let oriented = |x: Var<'g>| if reverse { x.flip(axis) } else { x };
    let x = oriented(n.input(0)?);
    let (totals, identity) =
        if combine == Combine::Sum { (x.cumsum(axis), 0) } else { (x.cumprod(axis), 1) };
    Ok(oriented(if n.flag("exclusive", false)? { totals.shifted(axis, identity) } else { totals }))
}

fn running_logsumexp(x: Var<'_>, axis: isize) -> Var<'_> {
    x.try_call("LogCumSumExp", || {
        let (g, terms) = (x.graph(), x.widened()?.transpose(0, axis).check()?);
        let nothing = g.full(terms.dtype(), &terms.shape()[1..], f64::NEG_INFINITY);
        let (_, totals) = g.scan(&[nothing], &[terms], |total, term| {
            let next = g.stack(0, &[total[0], term[0]]).logsumexp(0);
            (vec![next], vec![next])
        });
        Ok(totals[0].transpose(0, axis).retyped(x.dtype()))
    })
}
