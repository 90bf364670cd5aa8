//! Reference values, against mathematics and literals from NumPy and PyTorch.

use std::f64::consts::LN_2;

use seafan_graph::primitives::{Combine, Elementwise, Span};
use seafan_graph::{Graph, Keep, shape};
use seafan_tensor::DType::*;

use crate::support::*;

const NAN: f64 = f64::NAN;
const INF: f64 = f64::INFINITY;

#[test]
fn functions_of_one_float() {
    use Elementwise::*;
    let g = Graph::new();
    #[rustfmt::skip]
    let at_three_quarters = [
        (Sqrt, 0.866025403784), (Exp, 2.117000016613), (Expm1, 1.117000016613),
        (Log, -0.287682072452), (Log1p, 0.559615787935), (Sigmoid, 0.679178699175),
        (Erf, 0.711155633654), (Sin, 0.681638760023), (Cos, 0.731688868874),
        (Tan, 0.931596459944), (Asin, 0.848062078981), (Acos, 0.722734247813),
        (Atan, 0.643501108793), (Sinh, 0.822316731936), (Cosh, 1.294683284677),
        (Tanh, 0.635148952387), (Asinh, LN_2), (Atanh, 0.972955074528), (Acosh, NAN),
        (Gelu, 0.580029485717), (GeluSlope, 0.999225721739),
    ];
    for (function, expected) in at_three_quarters {
        assert_is(g.elementwise(function, &[vector(&g, &[0.75, NAN])]), &[2], &[expected, NAN]);
    }
    assert_is(vector(&g, &[1.25]).acosh(), &[1], &[LN_2]);
    assert_is(vector(&g, &[-INF, -800.0, 800.0, INF]).sigmoid(), &[4], &[0, 0, 1, 1]);

    let x = vector(&g, &[-1.5, -0.25, 0.0, 2.5, NAN]);
    assert_is(-x, &[5], &[1.5, 0.25, 0.0, -2.5, NAN]);
    assert_is(x.abs(), &[5], &[1.5, 0.25, 0.0, 2.5, NAN]);
    assert_is(x.sign(), &[5], &[-1.0, -1.0, 0.0, 1.0, NAN]);
    assert_is(x.floor(), &[5], &[-2.0, -1.0, 0.0, 2.0, NAN]);
    assert_is(x.ceil(), &[5], &[-1.0, 0.0, 0.0, 3.0, NAN]);
    assert_is(x.round(), &[5], &[-2.0, 0.0, 0.0, 2.0, NAN]);
    assert_is(x.is_nan(), &[5], &[0, 0, 0, 0, 1]);
    let flushed = vector(&g, &[1e-39f32, f32::MIN_POSITIVE]).flush_subnormal();
    assert_eq!(values(flushed), [0.0, f32::MIN_POSITIVE.into()]);
}

#[test]
fn functions_of_two_floats() {
    let g = Graph::new();
    let (a, b) = (vector(&g, &[-7.0, 2.0, 9.0, NAN, 1.0]), vector(&g, &[2.0, 2.0, 0.5, 1.0, NAN]));
    let numbers = [
        (a + b, [-5.0, 4.0, 9.5]),
        (a - b, [-9.0, 0.0, 8.5]),
        (a * b, [-14.0, 4.0, 4.5]),
        (a / b, [-3.5, 1.0, 18.0]),
        (a % b, [-1.0, 0.0, 0.0]),
        (a.maximum(b), [2.0, 2.0, 9.0]),
        (a.minimum(b), [-7.0, 2.0, 0.5]),
    ];
    for (var, expected) in numbers {
        assert_is(var, &[5], &[&expected[..], &[NAN; 2]].concat());
    }
    assert_is(a.pow(b), &[5], &[49.0, 4.0, 3.0, NAN, 1.0]);
    assert_is(a.equal(b), &[5], &[0, 1, 0, 0, 0]);
    assert_is(a.not_equal(b), &[5], &[1, 0, 1, 1, 1]);
    assert_is(a.less(b), &[5], &[1, 0, 0, 0, 0]);
    assert_is(a.less_equal(b), &[5], &[1, 1, 0, 0, 0]);
    assert_is(a.greater(b), &[5], &[0, 0, 1, 0, 0]);
    assert_is(a.greater_equal(b), &[5], &[0, 1, 1, 0, 0]);
    assert_is(a.less(2).select(10, b), &[5], &[10.0, 2.0, 0.5, 1.0, 10.0]);
}

#[test]
fn integers_wrap_and_never_trap() {
    let g = Graph::new();
    let (a, b) = (vector(&g, &[-128i8, 127, -7, 5]), vector(&g, &[-1i8, 2, 2, 0]));
    assert_is(a + b, &[4], &[127, -127, -5, 5]);
    assert_is(a * b, &[4], &[-128, -2, -14, 0]);
    assert_is(a / b, &[4], &[-128, 63, -3, 0]);
    assert_is(a % b, &[4], &[0, 1, -1, 0]);
    assert_is(a.pow(b), &[4], &[0, 1, 49, 1]);
    assert_is(a.abs(), &[4], &[-128, 127, 7, 5]);
    assert_is(a << b, &[4], &[0, -4, -28, 5]);
    assert_is(a >> b, &[4], &[-1, 31, -2, 5]);
    assert_is(a & b, &[4], &[-128, 2, 0, 0]);
    assert_is(a | b, &[4], &[-1, 127, -5, 5]);
    assert_is(a ^ !b, &[4], &[-128, -126, 4, -6]);
    assert_is(!vector(&g, &[true, false]), &[2], &[0, 1]);
    let huge = vector(&g, &[u64::MAX, (1 << 53) + 1]);
    assert_eq!((huge * huge).eval().unwrap().cast_to_vec::<u64>(), [1, (1 << 54) + 1]);
    assert_eq!(huge.sum(..).eval().unwrap().item(), Ok(1u64 << 53));
}

#[test]
fn hash_is_split_mix() {
    let g = Graph::new();
    let hashed = g.elementwise(Elementwise::Hash, &[g.scalar(U64, 0), vector(&g, &[0u64, 1])]);
    let published = [0xE220_A839_7B1D_CDAF_u64, 0x6E78_9E6A_A1B9_65F4];
    assert_eq!(hashed.eval().unwrap().cast_to_vec::<u64>(), published);
}

#[test]
fn reductions() {
    let g = Graph::new();
    let x = g.constant(tensor(&[2, 3], &[1.0, 5.0, 5.0, -2.0, 0.5, 4.0]));
    assert_is(x.sum(0), &[3], &[-1.0, 5.5, 9.0]);
    assert_is(x.sum([-1, 0]), &[], &[13.5]);
    assert_is(x.product(Keep(1)), &[2, 1], &[25, -4]);
    assert_is(x.max(1), &[2], &[5, 4]);
    assert_is(x.min(..), &[], &[-2]);
    assert_is(x.mean(0), &[3], &[-0.5, 2.75, 4.5]);
    assert_is(x.variance(0), &[3], &[2.25, 5.0625, 0.25]);
    assert_is(x.argmax(1), &[2], &[1, 2]);
    assert_is(x.argmin(Keep(0)), &[1, 3], &[1, 1, 1]);
    assert_is(vector(&g, &[1.0, NAN, 9.0, NAN]).argmax(0), &[], &[1]);
    assert_is(x.greater(4.5).max(1), &[2], &[1, 0]);

    let empty = g.full(F64, [0], 0);
    let identities = [empty.sum(0), empty.product(0), empty.max(0), empty.min(0), empty.mean(0)];
    assert_is(g.stack(0, &identities), &[5], &[0.0, 1.0, -INF, INF, NAN]);
    assert_is(empty.logsumexp(0), &[], &[-INF]);
    assert_is(g.full(F16, [100_000], 1).mean(0), &[], &[1]);
}

#[test]
fn movement() {
    let g = Graph::new();
    let x = g.constant(counting(&[2, 3]));
    assert_is(x.reshape([-1, 2]), &[3, 2], &[0, 1, 2, 3, 4, 5]);
    assert_is(x.t().flatten(0), &[6], &[0, 3, 1, 4, 2, 5]);
    assert_is(x.unsqueeze(-1).permute([2, 1, 0]).squeeze(0), &[3, 2], &[0, 3, 1, 4, 2, 5]);
    assert_is(x.slice(1, -2..), &[2, 2], &[1, 2, 4, 5]);
    assert_is(x.slice(0, 1..1), &[0, 3], &[0; 0]);
    assert_is(x.flip(1), &[2, 3], &[2, 1, 0, 5, 4, 3]);
    assert_is(x.slice_span(1, Span { step: -2, ..Span::new(2, 2) }), &[2, 2], &[2, 0, 5, 3]);
    assert_is(x.slice(1, ..1).broadcast_to([2, 2, 2]), &[2, 2, 2], &[0, 0, 3, 3, 0, 0, 3, 3]);
    assert_is(x.sum_to([2, 1]), &[2, 1], &[3, 12]);
    assert_is(x.pad([(1, 0), (0, 1)], 9), &[3, 4], &[9, 9, 9, 9, 0, 1, 2, 9, 3, 4, 5, 9]);
    assert_is(x.positions(1), &[2, 3], &[0, 1, 2, 0, 1, 2]);
    let parts = x.split(1, [1, 0, 2]);
    assert_is(g.concat(-1, &[parts[2], parts[1], parts[0]]), &[2, 3], &[1, 2, 0, 4, 5, 3]);
    assert_is(g.stack(1, &[x, -x]).slice(0, 1..), &[1, 2, 3], &[3, 4, 5, -3, -4, -5]);
    let spread = vec![Span { step: 2, ..Span::new(1, 2) }];
    assert_is(vector(&g, &[7, 8]).place(spread, shape![5], 0), &[5], &[0, 7, 0, 8, 0]);
}

#[test]
fn indexing() {
    let g = Graph::new();
    let x = g.constant(counting(&[2, 3]));
    let indices = g.constant(tensor(&[2, 2], &[2i32, 2, 0, -2]));
    assert_is(x.take(1, indices), &[2, 2, 2], &[2, 2, 0, 1, 5, 5, 3, 4]);
    assert_is(x.take(0, g.scalar(U8, 1)), &[3], &[3, 4, 5]);
    assert_is(x.gather(1, indices), &[2, 2], &[2, 2, 3, 4]);
    let updates = g.constant(tensor(&[2, 2], &[10.0, -20.0, 30.0, 2.0]));
    let scatter = |combine| x.scatter_with(Some(combine), 1, indices, updates);
    assert_is(x.scatter(1, indices, updates), &[2, 3], &[0, 1, -20, 30, 2, 5]);
    assert_is(x.scatter_add(1, indices, updates), &[2, 3], &[0, 1, -8, 33, 6, 5]);
    assert_is(scatter(Combine::Product), &[2, 3], &[0, 1, -400, 90, 8, 5]);
    assert_is(scatter(Combine::Max), &[2, 3], &[0, 1, 10, 30, 4, 5]);
    assert_is(scatter(Combine::Min), &[2, 3], &[0, 1, -20, 3, 2, 5]);
}

#[test]
fn matrix_products() {
    let g = Graph::new();
    let (a, v) = (g.constant(counting(&[2, 3])), vector(&g, &[1.0, 2.0, 3.0]));
    assert_is(a.matmul(a.t()), &[2, 2], &[5, 14, 14, 50]);
    assert_is(a.matmul(v), &[2], &[8, 26]);
    assert_is(v.matmul(a.t()), &[2], &[8, 26]);
    assert_is(v.matmul(v), &[], &[14]);
    assert_is(a.cast(I32).matmul(-v.cast(I32)), &[2], &[-8, -26]);
    assert_is(g.full(F32, [2, 0], 1).matmul(g.full(F32, [0, 2], 1)), &[2, 2], &[0; 4]);
    let batched = mixed(&g, &[2, 1, 2, 3]).matmul(mixed(&g, &[2, 3, 1]));
    assert_is(batched, &[2, 2, 2, 1], &[20, -13, -29, 44, 19, -5, -29, 5]);
}

#[test]
fn activations() {
    let g = Graph::new();
    let x = vector(&g, &[-1.5, 0.0, 2.0, 1000.0, NAN]);
    assert_is(x.relu(), &[5], &[0.0, 0.0, 2.0, 1000.0, NAN]);
    assert_is(x.gelu(), &[5], &[-0.100210802, 0.0, 1.954499736, 1000.0, NAN]);
    assert_is(x.softplus(), &[5], &[0.201413278, LN_2, 2.126928011, 1000.0, NAN]);
}

#[test]
fn softmaxes() {
    let g = Graph::new();
    let weights = g.constant(tensor(&[2, 3], &[1.0, 3.0, 4.0, 2.0, 0.0, 2.0]));
    let (x, shares) = (weights.log() + 900, [0.125, 0.375, 0.5, 0.5, 0.0, 0.5]);
    assert_is(x.softmax(-1), &[2, 3], &shares);
    assert_is(x.log_softmax(1), &[2, 3], &shares.map(f64::ln));
    assert_is(x.logsumexp(0), &[3], &[3.0, 3.0, 6.0].map(|sum: f64| sum.ln() + 900.0));
    let extremes = g.constant(tensor(&[3, 2], &[-INF, -INF, INF, 0.0, NAN, INF]));
    assert_is(extremes.logsumexp(1), &[3], &[-INF, INF, NAN]);
}

#[test]
fn layer_norm() {
    let g = Graph::new();
    let scale = mixed(&g, &[3]);
    let expected =
        [-1.537090446, 10.166185985, -2.148361784, -1.292893378, 10.242639733, -2.585786756];
    assert_is(mixed(&g, &[2, 3]).layer_norm(scale, scale * 2, 1e-5), &[2, 3], &expected);
    // The squares are too large for `f16`, but a composite computes in `f32`.
    let large = vector(&g, &[-1000.0, 1000.0]).cast(F16);
    assert_is(large.normalize(0, 1, 0, 0.0)[0], &[2], &[-1, 1]);
}
