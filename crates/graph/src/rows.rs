//! Proves that a function treats the rows of its inputs apart, so that they can be run in batches.
//!
//! With every other size bound, the number of rows is the only name left. Each value that has it
//! must have it on one axis, and each operation must leave that axis alone.

use seafan_tensor::Tensor;

use crate::primitives::*;
use crate::{Bindings, Dim, Function, Node, Shape};

const ROWS: &str = "(rows)";

/// How a function's work splits by rows. See [`Function::rows_apart`].
#[derive(Clone, Debug)]
pub struct RowsApart {
    /// The number of rows.
    pub count: usize,
    /// For each input, whether its first axis has the rows. The others serve all rows.
    pub inputs: Vec<bool>,
    /// Where each output has the rows. One that doesn't is the same for any of them.
    pub outputs: Vec<Option<RowAxis>>,
    /// The most bytes that any value holds for each row.
    pub widest: usize,
}

/// One axis that is `[outer, rows, inner]`, merged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RowAxis {
    /// Its number.
    pub axis: usize,
    /// How many times it goes through all the rows.
    pub outer: usize,
}

/// How a value depends on the rows.
#[derive(Clone, Copy, PartialEq)]
enum Spread {
    Shared,
    /// It has an axis for them, but is the same all along that.
    Repeated,
    /// With this [`RowAxis::outer`].
    Each(usize),
}

impl Function {
    /// For these inputs, the proof that each row's results depend on no other row, nor on how many
    /// there are. The rows are the first axis of the longest inputs whose first size is free.
    ///
    /// There is none for a function that has updates, random draws, sizes that depend on data, a
    /// branch or a `while_loop`, or that looks rows up by their numbers.
    pub fn rows_apart(&self, given: &[&Tensor]) -> Option<RowsApart> {
        let sizes =
            || self.inputs().zip(given).map(|(own, given)| own.ty.shape.iter().zip(given.shape()));
        let firsts = || sizes().map(|mut own| own.next().filter(|(dim, _)| dim.name().is_some()));
        let count = *firsts().flatten().map(|(_, size)| size).max()?;
        let mut bindings = Bindings::default();
        for (dim, &size) in sizes().flatten() {
            dim.name().inspect(|name| bindings.set(name, size));
        }
        for (dim, _) in firsts().flatten().filter(|(_, size)| **size == count) {
            bindings.set(dim.name()?, ROWS);
        }
        let function =
            self.bind(&mut bindings).ok()?.expand(&|op, _| op.is::<DefineSize>()).ok()?;

        let mut inputs = Vec::new();
        for (input, given) in function.inputs().zip(given) {
            let axis = row_axis(&input.ty.shape)?;
            let fits =
                axis.is_none_or(|own| own == (0, 1) && given.shape().first() == Some(&count));
            inputs.push(fits.then_some(axis.is_some())?);
        }
        let spreads = inputs.iter().map(|&own| if own { Spread::Each(1) } else { Spread::Shared });
        let mut widest = 1;
        let spreads = follow(&function, spreads.collect(), &mut widest)?;
        let outputs = function.outputs().iter().zip(spreads).map(|(&output, spread)| {
            let (axis, _) = row_axis(&function.ty(output).shape)??;
            Some(RowAxis { axis, outer: if let Spread::Each(outer) = spread { outer } else { 1 } })
        });
        let outputs = outputs.collect();
        self.updates().is_empty().then_some(RowsApart { count, inputs, outputs, widest })
    }
}

/// The axis that has the rows, if any, and its size for each. Nothing if a size is otherwise open.
fn row_axis(shape: &Shape) -> Option<Option<(usize, usize)>> {
    let mut open = shape.iter().enumerate().filter(|(_, dim)| dim.number().is_none());
    let Some((axis, dim)) = open.next() else { return Some(None) };
    let each = (dim / Dim::from(ROWS)).size()?;
    (open.next().is_none() && Dim::from(ROWS) * each == *dim).then_some(Some((axis, each)))
}

/// The spread of each output, given that of each input.
fn follow(function: &Function, inputs: Vec<Spread>, widest: &mut usize) -> Option<Vec<Spread>> {
    let mut spreads: Vec<Vec<Spread>> = inputs.into_iter().map(|own| vec![own]).collect();
    for (index, node) in function.nodes().iter().enumerate() {
        for ty in &node.types {
            if let Some((axis, each)) = row_axis(&ty.shape)? {
                let count = ty.shape.with(axis, each).count().size()?;
                *widest = count.saturating_mul(ty.dtype.size()).max(*widest);
            }
        }
        if index == spreads.len() {
            let operands = node.operands.iter().map(|own| spreads[own.node()][own.result()]);
            spreads.push(step(function, node, operands.collect(), widest)?);
        }
    }
    Some(function.outputs().iter().map(|own| spreads[own.node()][own.result()]).collect())
}

/// The spread of a node's results, if it leaves the rows alone.
fn step(
    function: &Function,
    node: &Node,
    operands: Vec<Spread>,
    widest: &mut usize,
) -> Option<Vec<Spread>> {
    let (op, shape) = (&node.op, |slot: usize| &function.ty(node.operands[slot]).shape);
    let axes: Vec<_> =
        (0..operands.len()).map(|slot| row_axis(shape(slot))).collect::<Option<_>>()?;
    let results: Vec<_> = node.types.iter().map(|ty| row_axis(&ty.shape)).collect::<Option<_>>()?;
    let mut open_arguments = 0;
    op.map_sizes(&mut |dim| {
        open_arguments += usize::from(dim.number().is_none());
        dim.clone()
    });
    if let Some(control) = op.get::<Control>() {
        let Flow::Scan { carried, length, .. } = &control.flow else { return None };
        length.number()?;
        // What starts alike for all rows need not stay so.
        let mut inputs = operands;
        for own in inputs[..*carried].iter_mut().filter(|own| **own == Spread::Repeated) {
            *own = Spread::Each(1);
        }
        let outputs = follow(&control.bodies[0], inputs.clone(), widest)?;
        return (outputs[..*carried] == inputs[..*carried]).then_some(outputs);
    }
    let Some(&(_, each)) = axes.iter().flatten().next() else {
        return match results[..] {
            [Some(_)] if op.is::<Broadcast>() => Some(vec![Spread::Repeated]),
            _ => (open_arguments == 0).then(|| vec![Spread::Shared; results.len()]),
        };
    };

    let mut own = operands.iter().filter(|own| matches!(own, Spread::Each(_)));
    let spread = own.next().copied().unwrap_or(Spread::Repeated);
    let (axis, result_each) = results[0].filter(|_| own.all(|other| *other == spread))?;
    if op.is::<Reshape>() {
        // The order of the elements stays, so as many lie outside the rows as before.
        let before = |shape: &Shape, axis: usize| Shape::from(&shape[..axis]).count().size();
        let (old, new) = (before(shape(0), axes[0]?.0)?, before(&node.types[0].shape, axis)?);
        let outside = match spread {
            Spread::Each(outer) => old * outer,
            _ if new >= old && (old * each).is_multiple_of(new * result_each) => {
                return Some(vec![spread]);
            }
            _ => old,
        };
        let fits =
            new > 0 && outside.is_multiple_of(new) && result_each.is_multiple_of(outside / new);
        return fits.then(|| vec![Spread::Each(outside / new)]);
    }

    let is_whole = |spans: &[Span]| {
        open_arguments <= 2
            && spans[axis].start.is(0)
            && spans[axis].step == 1
            && spans.iter().all(|span| span.start.number().is_some())
    };
    let works_along = |other: usize| axes.iter().flatten().any(|(own, _)| *own == other);
    let is_left_alone = if let Some(Slice(spans)) = op.get() {
        axes[0]?.0 == axis && is_whole(spans)
    } else if let Some(Place { spans, .. }) = op.get() {
        axes[0]?.0 == axis && is_whole(spans)
    } else if let Some(Gather(along)) = op.get() {
        axes[0].is_none_or(|(own, _)| own != *along)
    } else if let Some(&along) = (op.get().map(|Concat(along)| along))
        .or(op.get::<Scatter>().map(|own| &own.axis))
        .or(op.get::<Cumulative>().map(|own| &own.axis))
        .or(op.get::<ArgSort>().map(|own| &own.axis))
    {
        !works_along(along)
    } else if op.is::<Conv>() || op.is::<Pool>() || op.is::<AveragePool>() {
        axis == 0 && axes[0] == results[0] && open_arguments == 0
    } else {
        // If one of these worked along the rows, its result would have no axis for them.
        let is_plain = op.is::<Elementwise>()
            || op.is::<Cast>()
            || op.is::<Bitcast>()
            || op.is::<CheckIndex>()
            || op.is::<Transpose>()
            || op.is::<Reduce>()
            || op.is::<MatMul>();
        op.is::<Broadcast>() || is_plain && open_arguments == 0
    };
    let is_alike = axes.iter().flatten().all(|own| own.1 == result_each);
    (is_left_alone && is_alike).then(|| vec![spread; results.len()])
}
