//! Unrolls loops of a fixed length, such as recurrent layers, which then run on any runtime.

use seafan_graph::primitives::{Control, Flow, Span};
use seafan_graph::{Op, Var};

/// The most nodes that one loop may become.
const MOST_NODES: usize = 1 << 18;

pub(super) fn unroll<'g>(op: &Op, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
    let control: &Control = op.get()?;
    let Flow::Scan { carried, length, reverse } = &control.flow else { return None };
    let (g, body, (own, captured)) =
        (operands[0].graph(), &control.bodies[0], control.split(operands));
    let length =
        length.size().filter(|len| (1..=MOST_NODES / body.nodes().len().max(1)).contains(len))?;
    let (mut state, mut outputs) = (own[..*carried].to_vec(), vec![Vec::new(); length]);
    for round in 0..length {
        let at = if *reverse { length - 1 - round } else { round };
        state.extend(
            own[*carried..].iter().map(|all| all.slice_span(0, Span::new(at, 1)).squeeze(0)),
        );
        state = body.inline(g, &[&state, captured].concat());
        outputs[at] = state.split_off(*carried);
    }
    let stacked = |index: usize| g.stack(0, &Vec::from_iter(outputs.iter().map(|own| own[index])));
    state.extend((0..outputs[0].len()).map(stacked));
    Some(state)
}
