//! What the exporters to ONNX and to TFLite both ask about values and windows. Both formats
//! broadcast by themselves, and find their windows from the padding.
#![forbid(unsafe_code)]

use std::collections::BTreeMap;

use seafan_graph::primitives::{Broadcast, Elementwise, WindowAxis};
use seafan_graph::{Dim, Error, Function, Operation, Result, Shape, Type, Value, Var};

/// Checks the names of a function's inputs, and those given to its outputs. A name stands for one
/// value, so an output may only share that of an input or an output which it repeats.
pub fn check_names(function: &Function, outputs: &[String]) -> Result<()> {
    let inputs = function.inputs().enumerate().map(|(at, input)| (&input.name, Value::new(at, 0)));
    let mut values = BTreeMap::new();
    for (name, value) in inputs.chain(outputs.iter().zip(function.outputs().iter().copied())) {
        if name.is_empty() {
            return Err(Error::Invalid("an input or an output has an empty name".into()));
        } else if *values.entry(name).or_insert(value) != value {
            return Err(Error::Invalid(format!(
                "the output `{name}` has the name of an input or another output, but a different \
                 value: rename it"
            )));
        }
    }
    Ok(())
}

/// What `var` is a broadcast of, or else itself.
pub fn source(mut var: Var<'_>) -> Var<'_> {
    while let Some((_, operands)) = var.producer::<Broadcast>() {
        var = operands[0];
    }
    var
}

/// The operands without those broadcasts that an operator would make by itself. It leaves the last
/// `core` axes of each alone.
pub fn before_broadcast<'g>(operands: &[Var<'g>], core: usize) -> Vec<Var<'g>> {
    let common = |vars: &[Var<'g>]| {
        vars.iter().try_fold(Shape::default(), |common, var| {
            common.broadcast(&var.shape()[..var.rank() - core].into()).ok()
        })
    };
    let last = |var: Var<'g>| Some(var.shape()[var.rank().checked_sub(core)?..].to_vec());
    let (wanted, mut narrow) = (common(operands), operands.to_vec());
    for (index, &operand) in operands.iter().enumerate() {
        narrow[index] = source(operand);
        if last(narrow[index]) != last(operand) || common(&narrow) != wanted {
            narrow[index] = operand;
        }
    }
    narrow
}

/// The type of the first result of one of our operations.
pub fn result_type(op: &dyn Operation, operands: &[Var<'_>]) -> Option<Type> {
    result_types(op, operands)?.into_iter().next()
}

/// The types of its results, unless it refuses these operands.
pub fn result_types(op: &dyn Operation, operands: &[Var<'_>]) -> Option<Vec<Type>> {
    let types: Vec<Type> = operands.iter().map(|operand| operand.ty()).collect();
    op.types(&types.iter().collect::<Vec<_>>()).ok()
}

/// The number of windows that a format finds with this padding after the image.
pub fn positions(axis: &WindowAxis, after: &Dim) -> Dim {
    (&axis.input + &axis.pad_before + after - axis.reach()) / axis.stride + 1
}

/// The padding after the image that the last window reaches. It is negative if that stops short.
pub fn overhang(axis: &WindowAxis) -> Dim {
    (&axis.output - 1) * axis.stride + axis.reach() - &axis.input - &axis.pad_before
}

/// Padding with which a format finds all the windows, and perhaps more.
pub fn widths(axes: &[WindowAxis]) -> Vec<(Dim, Dim)> {
    let after = |axis: &WindowAxis| match positions(axis, &axis.pad_after) == axis.output {
        true => axis.pad_after.clone(),
        false => overhang(axis).greatest(0),
    };
    axes.iter().map(|axis| (axis.pad_before.clone(), after(axis))).collect()
}

/// The vector that `var` repeats along all axes but `axis`.
pub fn vector_along(var: Var<'_>, axis: usize) -> Option<Var<'_>> {
    let (source, shape) = (source(var), var.shape());
    let line = shape.map(|_| 1.into()).with(axis, &shape[axis]);
    let (added, aligned) = line.split_at(shape.len() - source.rank());
    (source.shape()[..] == *aligned && added.iter().all(|size| size.is(1))).then_some(source)
}

/// A cube root, or a logarithm to base 2 or 10, in the operators that both formats have.
pub fn root_or_logarithm(function: Elementwise, x: Var<'_>) -> Option<Var<'_>> {
    Some(match function {
        Elementwise::Log2 => x.log() / std::f64::consts::LN_2,
        Elementwise::Log10 => x.log() / std::f64::consts::LN_10,
        // A step of Newton's method makes up for the rounding of the exponent.
        Elementwise::Cbrt => {
            let rough = x.abs().pow(1.0 / 3.0) * x.sign();
            (x.equal(0) | x.is_infinite()).select(x, rough - (rough - x / rough / rough) / 3)
        }
        _ => return None,
    })
}
