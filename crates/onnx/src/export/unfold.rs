//! Any convolution or pooling, of any type, by gathering the elements of each window.

use seafan_graph::primitives::{Conv, ConvRole, Pool, PoolRole, Windows};
use seafan_graph::{Dim, Keep, Shape, Var};
use seafan_tensor::DType;

/// A convolution in any role, as one matrix product for each group. `shape` is the result's.
pub(super) fn convolve<'g>(conv: &Conv, operands: &[Var<'g>], shape: &Shape) -> Var<'g> {
    let (a, b, groups) = (operands[0], operands[1], Dim::from(conv.groups));
    let windows = Windows::new(a.graph(), &conv.axes);
    let [x, w, _] = conv.arrange([a.shape(), b.shape()], shape.clone());
    let (taps, count) = (windows.positions.dim(0), windows.positions.dim(1));
    let (outputs, depth) = (&w[0] / &groups, &w[1] * &taps);

    let image = |image| windows.unfold(image, 0.into()).reshape([&x[0], &groups, &depth, &count]);
    let filter = |filter: Var<'g>| filter.reshape([&groups, &outputs, &depth]);
    let convolved = |y: Var<'g>| y.reshape([&x[0], &groups, &outputs, &count]);
    match conv.role {
        ConvRole::Forward => filter(b).matmul(image(a)).reshape(shape),
        ConvRole::InputGradient => {
            let spread = filter(b).t().matmul(convolved(a));
            windows.fold(spread.reshape([&x[0], &x[1], &taps, &count]), shape)
        }
        ConvRole::FilterGradient => convolved(b).matmul(image(a).t()).sum(0).reshape(shape),
    }
}

/// The results of a pooling in any role. `shape` is that of the first.
pub(super) fn pool<'g>(pool: &Pool, operands: &[Var<'g>], shape: &Shape) -> Vec<Var<'g>> {
    let (x, windows) = (operands[0], Windows::new(operands[0].graph(), &pool.axes));
    let taps = windows.positions.positions(0).cast(DType::I32);
    let per_window = |pooled: Var<'g>| pooled.flatten(2).unsqueeze(2);
    let chosen = |elements: Var<'g>| match operands.get(1) {
        Some(&chosen) => taps.equal(per_window(chosen)).select(elements, 0),
        None => elements,
    };
    match pool.role {
        PoolRole::Max => {
            let elements = windows.unfold(x, x.dtype().lowest());
            let greatest = elements.max(Keep(2));
            let found = (elements.equal(greatest) | elements.is_nan()) & windows.inside;
            let first = found.select(taps, i32::MAX).min(2);
            vec![greatest.reshape(shape), first.equal(i32::MAX).select(0, first).reshape(shape)]
        }
        PoolRole::Sum => vec![chosen(windows.unfold(x, 0.into())).sum(2).reshape(shape)],
        PoolRole::Spread => {
            let elements = per_window(x);
            let repeated = elements.broadcast_to(elements.shape().with(2, taps.dim(0)));
            vec![windows.fold(chosen(repeated), shape)]
        }
    }
}
