//! Unrolls loops of a fixed length, such as recurrent layers, which then run on any runtime.

use seafan_graph::primitives::Control;
use seafan_graph::{Op, Var};

/// The most nodes that one loop may become.
const MOST_NODES: usize = 1 << 18;

pub(super) fn unroll<'g>(op: &Op, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
    op.get::<Control>()?.unrolled(operands, MOST_NODES)
}
