//! How much a batch weighs among those that are accumulated, or among those of the ranks.

use seafan_graph::composites::Retype;
use seafan_graph::primitives::{Cast, Elementwise, Read, Reduce, Reshape};
use seafan_graph::{Ranks, Var};

/// The weight by which the batches' losses average to that of all their examples together.
pub(super) fn of_loss<'g>(loss: Var<'g>, ranks: &Ranks) -> Var<'g> {
    let (g, last) = (loss.graph(), computed(loss));
    let examples = g.examples(&[loss]);
    match (last.producer(), last.producer::<Reduce>()) {
        // A mean says what it counts, which may be the tokens that aren't padding. A constant
        // says no more than that the batch is elsewhere, unless all sizes are constant.
        (Some((Elementwise::Div, operands)), _)
            if computed(operands[0]).node().op.is::<Reduce>()
                && !reads_state(operands[1])
                && (operands[1].as_uniform().is_none() || examples.as_uniform().is_some()) =>
        {
            operands[1].reshape([0usize; 0])
        }
        // A sum already grows with its batch.
        (_, Some((_, terms))) if terms[0].shape().sizes().is_none() && ranks.count() == 1 => {
            g.size(1)
        }
        _ => examples,
    }
}

/// The value before any last reshapes and casts.
fn computed(mut x: Var<'_>) -> Var<'_> {
    while x.node().op.is::<Reshape>() || x.node().op.is::<Cast>() || x.node().op.is::<Retype>() {
        x = x.operands()[0];
    }
    x
}

fn reads_state(x: Var<'_>) -> bool {
    let (mut pending, mut seen) = (vec![x], std::collections::HashSet::new());
    while let Some(var) = pending.pop() {
        if var.node().op.is::<Read>() {
            return true;
        }
        pending.extend(var.operands().into_iter().filter(|own| seen.insert(own.value())));
    }
    false
}
