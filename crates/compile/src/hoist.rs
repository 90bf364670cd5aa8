//! Splits off what follows from constants and unchanged state alone, such as packed weights, so
//! that it runs once and not at every step.

use rustc_hash::{FxHashMap, FxHashSet};
use seafan_graph::primitives::{Cast, Elementwise, Input, Iota, Read};
use seafan_graph::{Function, Node, State, Value, Var};

use crate::fuse::Sets;
use crate::target::is_view;

/// A function in two parts.
pub struct Hoisted {
    /// Functions of no input, which share nothing. Equal ones come from the same weights at other
    /// batch sizes, so a device can keep their results under them.
    pub prologues: Vec<Function>,
    /// The rest. It takes the function's inputs, and then the outputs of each prologue.
    pub main: Function,
}

/// Elementwise work that makes much more than it reads, such as a mask, is cheaper to redo in a
/// fused group than to keep. This is how much more it may make.
const KEPT_GROWTH_BYTES: usize = 1 << 16;

fn bytes(node: &Node) -> usize {
    node.types.iter().map(|ty| ty.count().unwrap_or(0) * ty.dtype.size()).sum()
}

/// Splits a function whose sizes are numbers.
pub fn hoist(function: &Function) -> Hoisted {
    let nodes = function.nodes();
    let updated: FxHashSet<&State> = function.updates().iter().map(|(state, _)| state).collect();
    // For each fixed node, the bytes of the buffer that its result is read from.
    let mut fixed: Vec<Option<usize>> = Vec::with_capacity(nodes.len());
    for node in nodes {
        let read: Option<usize> = node.operands.iter().map(|operand| fixed[operand.node()]).sum();
        let cheap = node.op.is::<Elementwise>() || node.op.is::<Cast>();
        fixed.push(match read {
            _ if node.op.is::<Input>()
                || node.op.get().is_some_and(|Read(state)| updated.contains(state)) =>
            {
                None
            }
            Some(read) if is_view(node) || node.op.is::<Iota>() => Some(read),
            Some(read)
                if cheap
                    && bytes(node) > read.saturating_mul(4).saturating_add(KEPT_GROWTH_BYTES) =>
            {
                None
            }
            read => read.map(|_| bytes(node)),
        });
    }

    // Views and leaves cost nothing, so the cut goes above them.
    let computes = |index: usize| !nodes[index].operands.is_empty() && !is_view(&nodes[index]);
    let source = |mut value: Value| {
        while is_view(&nodes[value.node()]) {
            value = nodes[value.node()].operands[0];
        }
        (fixed[value.node()].is_some() && computes(value.node())).then_some(value)
    };
    let (mut parts, mut cuts) = (Sets::new(nodes.len()), Vec::new());
    for (index, node) in nodes.iter().enumerate().filter(|(index, _)| computes(*index)) {
        for value in node.operands.iter().filter_map(|&operand| source(operand)) {
            if fixed[index].is_some() { parts.join(index, value.node()) } else { cuts.push(value) }
        }
    }
    cuts.extend(function.roots().filter_map(source));
    cuts.sort_unstable();
    cuts.dedup();

    let (mut outputs, mut place_of_part) = (Vec::<Vec<Value>>::new(), FxHashMap::default());
    for value in cuts {
        let place = *place_of_part.entry(parts.find(value.node())).or_insert(outputs.len());
        outputs.resize_with(outputs.len().max(place + 1), Vec::new);
        outputs[place].push(value);
    }
    let inputs: Vec<Value> = (0..function.inputs().len())
        .map(|input| Value::new(input, 0))
        .chain(outputs.concat())
        .collect();
    Hoisted {
        prologues: outputs.iter().map(|outputs| function.cut(&[], outputs, Vec::new())).collect(),
        main: function.cut(&inputs, function.outputs(), function.updates().to_vec()),
    }
}

/// Whether `var` follows, in a few nodes, from constants and from state that `updated` lacks.
pub fn is_fixed(var: Var<'_>, updated: &FxHashSet<State>) -> bool {
    let mut pending = vec![var];
    for _ in 0..64 {
        let Some(var) = pending.pop() else { return true };
        let node = var.node();
        if node.op.is::<Input>() || node.op.get().is_some_and(|Read(state)| updated.contains(state))
        {
            return false;
        }
        pending.extend(var.operands());
    }
    false
}
