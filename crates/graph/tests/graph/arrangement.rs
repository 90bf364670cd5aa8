//! Repeating, selecting, unfolding and resizing. The literals for images are from PyTorch's
//! `unfold`, `fold` and `interpolate`.

use seafan_graph::{Convolution, Graph, Padding, Sampling, shape};
use seafan_tensor::DType::*;

use crate::finite_differences::check;
use crate::support::*;

#[test]
fn repeating_and_tiling() {
    let g = Graph::new();
    let x = g.constant(counting(&[2, 2]));
    assert_is(x.repeat(-1, 2), &[2, 4], &[0, 0, 1, 1, 2, 2, 3, 3]);
    assert_is(x.repeat(0, 2), &[4, 2], &[0, 1, 0, 1, 2, 3, 2, 3]);
    assert_is(x.repeat(0, 0), &[0, 2], &[0; 0]);
    assert_is(x.tile([2]), &[2, 4], &[0, 1, 0, 1, 2, 3, 2, 3]);
    assert_is(x.tile([2, 1]), &[4, 2], &[0, 1, 2, 3, 0, 1, 2, 3]);
    assert_is(x.tile([2, 1, 1]), &[2, 2, 2], &[0, 1, 2, 3, 0, 1, 2, 3]);
    assert_says(x.repeat(1, -1).check(), &["repeat", "negative"]);
    check(&[&[2, 2]], |x| x[0].repeat(1, 3).tile([2, 1]));
}

#[test]
fn broadcasting_along_chosen_axes() {
    let g = Graph::new();
    let v = vector(&g, &[1, 2]);
    assert_is(v.broadcast_along(1, [2, 2]), &[2, 2], &[1, 1, 2, 2]);
    assert_is(v.broadcast_along(0, [2, 2]), &[2, 2], &[1, 2, 1, 2]);
    assert_is(v.broadcast_along([0, -1], [2, 2, 2]), &[2, 2, 2], &[1, 1, 2, 2, 1, 1, 2, 2]);
    assert_is(v.unsqueeze(1).broadcast_along(1, [2, 3]), &[2, 3], &[1, 1, 1, 2, 2, 2]);
    assert_is(v.unsqueeze_each([0, -1]) * 10 + v, &[1, 2, 2], &[11, 12, 21, 22]);
    assert_says(v.broadcast_along(0, [2, 3]).check(), &["broadcast_along", "must be [3]"]);
    assert_says(v.slice(0, ..1).broadcast_along(0, [2, 3]).check(), &["must be [3]"]);
    check(&[&[2, 3, 2], &[3]], |x| x[0] * x[1].broadcast_along([0, 2], x[0].shape()));
}

#[test]
fn one_hot_labels() {
    let g = Graph::new();
    let labels = vector(&g, &[2u8, 0]);
    assert_is(labels.one_hot(3, F32), &[2, 3], &[0, 0, 1, 1, 0, 0]);
    assert_is(labels.one_hot_mask(0, 3), &[3, 2], &[0, 1, 0, 0, 1, 0]);
    assert_is(labels.one_hot_mask(-1, 2), &[2, 2], &[0, 0, 1, 0]);
    assert_says(labels.one_hot(2, F32).eval(), &["one_hot", "class label 2 is out of range"]);
    assert_says(labels.cast(F32).one_hot(3, F32).check(), &["one_hot", "integer"]);
}

#[test]
fn selecting_by_a_mask() {
    let g = Graph::new();
    let x = g.constant(tensor(&[2, 3], &[0.0, -1.0, 2.0, 3.0, 0.0, 0.0]));
    assert_is(x.filter(x.greater(0)), &[2], &[2, 3]);
    assert_is(x.filter(x.greater(9)), &[0], &[0; 0]);
    assert_is(x.filter(vector(&g, &[false, true])), &[1, 3], &[3, 0, 0]);
    assert_is(x.equal(0).true_positions(), &[3], &[0, 4, 5]);
    assert_is(x.nonzero(), &[3, 2], &[0, 1, 0, 2, 1, 0]);
    assert_is(x.sum(..).nonzero(), &[1, 0], &[0; 0]);
    assert_is(x.filter(x.greater(0)).square().sum(..).grad([x])[0], &[2, 3], &[0, 0, 4, 6, 0, 0]);
    assert_says(x.filter(x.t().greater(0)).check(), &["filter", "shape of the first axes"]);
    assert_says(x.filter(x).check(), &["filter", "boolean"]);
    assert_says(g.size(6).unravel([2, 3]).eval(), &["unravel", "position 6"]);

    let named = g.input("x", F64, shape!["batch", 2]);
    let mut rows = program(&[named], &[named.filter(named.sum(1).greater(2))]);
    assert_eq!(run(&mut rows, [&counting(&[2, 2])]).unwrap(), tensor(&[1, 2], &[2., 3.]));
    assert_eq!(run(&mut rows, [&counting(&[0, 2])]).unwrap().shape(), [0, 2]);
}

#[test]
fn windows_as_columns() {
    let g = Graph::new();
    let (x, plain) = (g.constant(counting(&[1, 2, 3, 3])) + 1, Convolution::new());
    let options = Convolution::new().dilation([1, 2]).padding([1, 0]).stride([2, 1]);
    let columns = [0, 4, 0, 6, 1, 7, 3, 9, 0, 13, 0, 15, 10, 16, 12, 18];
    assert_is(x.im2col([2, 2], &options), &[1, 8, 2], &columns);
    let sums = [-1, 1, 1, -1, -2, 3, -14, -4, 5, -8, -3, 3];
    assert_is(mixed(&g, &[1, 4, 6]).col2im([3, 4], [2, 2], &plain), &[1, 1, 3, 4], &sums);
    check(&[&[2, 1, 3, 3]], |x| x[0].im2col([2, 2], &options));
    check(&[&[1, 4, 4]], |x| x[0].col2im([5], [2], &plain));

    let (filter, same) = (mixed(&g, &[3, 2, 2, 3]), Convolution::new().padding(Padding::Same));
    let product = filter.flatten(1).matmul(x.im2col([2, 3], &same));
    assert_eq!(values(product), values(x.conv(filter, &same)));

    assert_says(x.im2col([4, 4], &plain).check(), &["im2col", "more than the padded image"]);
    assert_says(x.im2col([2], &plain).check(), &["im2col", "each spatial axis"]);
    assert_says(x.im2col([2, 2], &plain.clone().stride(0)).check(), &["im2col", "stride"]);
    assert_says(x.flatten(2).col2im([3], [2], &plain).check(), &["col2im", "9 and 2"]);
}

#[test]
fn enlarging_images() {
    let g = Graph::new();
    let x = g.constant(counting(&[1, 1, 2, 3]));
    assert_is(x.upsample([2, 1]), &[1, 1, 4, 3], &[0, 1, 2, 0, 1, 2, 3, 4, 5, 3, 4, 5]);
    assert_is(x.slice(3, 2..).upsample(2), &[1, 1, 4, 2], &[2, 2, 2, 2, 5, 5, 5, 5]);
    assert_says(x.upsample(0).check(), &["upsample", "factor"]);
    let nearest = |sampling| x.resize_nearest([3, 5], sampling).flatten(0);
    assert_is(nearest(Sampling::Asymmetric), &[15], &[0, 0, 1, 1, 2, 0, 0, 1, 1, 2, 3, 3, 4, 4, 5]);
    assert_is(nearest(Sampling::HalfPixel), &[15], &[0, 0, 1, 2, 2, 3, 3, 4, 5, 5, 3, 3, 4, 5, 5]);

    let x = mixed(&g, &[1, 1, 2, 2]);
    let between = [0.0, 2.0, 4.0, -0.5, -0.25, 0.0, -1.0, -2.5, -4.0];
    assert_is(x.resize_bilinear([3, 3], Sampling::AlignCorners), &[1, 1, 3, 3], &between);
    assert_is(x.resize_bilinear([1, 4], Sampling::HalfPixel) * 8, &[1, 1, 1, 4], &[-4, -3, -1, 0]);
    check(&[&[1, 1, 2, 2]], |x| x[0].upsample([2, 3]).resize_nearest([3, 4], Sampling::HalfPixel));
    check(&[&[1, 1, 2, 3]], |x| x[0].resize_bilinear([3, 4], Sampling::HalfPixel));
}
