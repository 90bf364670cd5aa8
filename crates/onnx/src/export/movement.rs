//! Operations that move elements.

use seafan_export::{list, result_type, unchecked_index};
use seafan_graph::primitives::{Broadcast, Combine, Concat, Gather, Iota, Place};
use seafan_graph::primitives::{Reshape, Scatter, Slice, Span, Transpose};
use seafan_graph::{Dim, Graph, Op, Shape, Var};
use seafan_tensor::DType;

use super::elementwise::cast;
use super::operator::{is_empty, operator};
use super::reductions::only_nans;

pub(super) fn lower<'g>(op: &Op, operands: &[Var<'g>]) -> Option<Var<'g>> {
    let x = *operands.first()?;
    let shape = || Some(result_type(&**op, operands)?.shape);
    Some(if let Some(Slice(spans)) = op.get() {
        slice(x, spans)
    } else if let Some(Place { spans, shape }) = op.get() {
        place(x, spans, shape, operands[1])
    } else if let Some(&Concat(axis)) = op.get() {
        operator("Concat").with("axis", axis).shaped(shape()?, operands)
    } else if let Some(&Gather(axis)) = op.get() {
        operator("GatherElements").with("axis", axis).shaped(shape()?, operands)
    } else if let Some(own) = op.get() {
        scatter(own, x, operands[1], operands[2])
    } else {
        unchecked_index(op.get()?, x)
    })
}

/// The operations that go last, since other rewrites look through them.
pub(super) fn view<'g>(g: &'g Graph, op: &Op, operands: &[Var<'g>]) -> Option<Var<'g>> {
    if let Some(Iota(len)) = op.get() {
        return Some(operator("Range").shaped([len], &[g.size(0), g.size(len), g.size(1)]));
    }
    let x = *operands.first()?;
    Some(if let Some(Reshape(shape)) = op.get() {
        reshape(x, shape)
    } else if let Some(Broadcast(shape)) = op.get() {
        let expand = |x| operator("Expand").shaped(shape, &[x, g.sizes(shape)]);
        match x.dtype() {
            DType::BF16 => cast(expand(cast(x, DType::F32)), DType::BF16),
            _ => expand(x),
        }
    } else {
        let Transpose(axes) = op.get()?;
        let shape = result_type(&**op, operands)?.shape;
        operator("Transpose").with("perm", axes.clone()).shaped(shape, operands)
    })
}

/// The shape is a constant where ONNX's -1 and 0 can stand for its named sizes.
fn reshape<'g>(x: Var<'g>, shape: &Shape) -> Var<'g> {
    let named = || (0..shape.len()).filter(|&axis| shape[axis].number().is_none());
    let stand_in = match named().count() {
        _ if is_empty(shape) => None,
        0 | 1 => Some(-1),
        _ => named().all(|axis| x.shape().get(axis) == shape.get(axis)).then_some(0),
    };
    let (reshape, sizes) = match stand_in {
        Some(other) => {
            (operator("Reshape"), shape.map(|size| size.number().unwrap_or(other).into()))
        }
        None => (operator("Reshape").with("allowzero", true), shape.clone()),
    };
    reshape.shaped(shape, &[x, x.graph().sizes(&sizes)])
}

/// The spans in rising order, and the axes along which that reverses them.
fn rising(spans: &[Span]) -> (Vec<Span>, Vec<usize>) {
    let rising = |Span { start, len, step }: &Span| Span {
        start: start + (len - 1) * *step.min(&0),
        len: len.clone(),
        step: step.abs(),
    };
    let reversed = (0..spans.len()).filter(|&axis| spans[axis].step < 0);
    (spans.iter().map(rising).collect(), reversed.collect())
}

fn reverse<'g>(x: Var<'g>, axes: Vec<usize>) -> Var<'g> {
    let [last, past_first] = [-1, i64::MIN].map(|position| list(x, vec![position; axes.len()]));
    if axes.is_empty() {
        x
    } else {
        operator("Slice").of(&[x, last, past_first, list(x, axes), last])
    }
}

fn slice<'g>(x: Var<'g>, spans: &[Span]) -> Var<'g> {
    let ((spans, reversed), sizes) = (rising(spans), x.shape());
    let axes: Vec<usize> =
        (0..spans.len()).filter(|&axis| spans[axis] != Span::new(0, &sizes[axis])).collect();
    if axes.is_empty() {
        return reverse(x, reversed);
    }
    let end = |axis: usize| match &spans[axis].start + &spans[axis].len * spans[axis].step {
        end if end == sizes[axis] => i64::MAX.into(),
        end => end,
    };
    let each = |entry: &dyn Fn(usize) -> Dim| list(x, axes.iter().map(|&axis| entry(axis)));
    let (starts, steps) =
        (each(&|axis| spans[axis].start.clone()), each(&|axis| spans[axis].step.into()));
    let shape: Shape = spans.iter().map(|span| &span.len).collect();
    let sliced = operator("Slice").shaped(shape, &[x, starts, each(&end), each(&Dim::from), steps]);
    reverse(sliced, reversed)
}

fn place<'g>(x: Var<'g>, spans: &[Span], shape: &Shape, fill: Var<'g>) -> Var<'g> {
    if is_empty(&x.shape()) {
        return fill.broadcast_to(shape);
    }
    let (spans, reversed) = rising(spans);
    let spread = |x, (axis, span): (usize, &Span)| spread(x, axis, span.step, fill);
    let x = spans.iter().enumerate().fold(reverse(x, reversed), spread);
    // A span of no positions may start anywhere.
    let before: Vec<Dim> = spans
        .iter()
        .zip(shape.iter())
        .map(|(span, size)| span.start.greatest(0).least(size))
        .collect();
    let after = (0..shape.len()).map(|axis| &shape[axis] - &x.shape()[axis] - &before[axis]);
    operator("Pad").shaped(shape, &[x, list(x, before.iter().cloned().chain(after)), fill])
}

/// Puts `step - 1` copies of `fill` between the elements along `axis`.
fn spread<'g>(x: Var<'g>, axis: usize, step: isize, fill: Var<'g>) -> Var<'g> {
    if step == 1 {
        return x;
    }
    let (shape, len) = (x.shape(), x.dim(axis as isize) * step);
    let widths = (0..=shape.len()).map(|own| (0, if own == axis + 1 { step - 1 } else { 0 }));
    let padded = x.unsqueeze(axis as isize + 1).pad(widths, fill).reshape(shape.with(axis, &len));
    padded.slice_span(axis as isize, Span::new(0, (len - (step - 1)).greatest(0)))
}

fn scatter<'g>(own: &Scatter, x: Var<'g>, indices: Var<'g>, updates: Var<'g>) -> Var<'g> {
    let scatter = |reduction, x, updates| {
        let scatter = operator("ScatterElements").with("axis", own.axis);
        scatter.with("reduction", reduction).of(&[x, indices, updates])
    };
    let reduction = match own.combine {
        None => "none",
        Some(Combine::Sum) => "add",
        Some(Combine::Product) => "mul",
        Some(Combine::Max) => "max",
        Some(Combine::Min) => "min",
    };
    let scattered = scatter(reduction, x, updates);
    match reduction {
        "max" | "min" if x.dtype().is_float() => {
            scatter("add", scattered + only_nans(x), only_nans(updates))
        }
        _ => scattered,
    }
}
