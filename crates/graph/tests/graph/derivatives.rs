//! Every derivative rule, and what may be asked of `grad`.

use seafan_graph::primitives::{AveragePool, Combine, Elementwise, Span};
use seafan_graph::{Convolution, Graph, Keep, Operation, Padding, Pooling, Statistics, Type};
use seafan_graph::{Var, shape};
use seafan_tensor::DType::*;

use crate::finite_differences::{check, check_at, check_drawing};
use crate::support::*;

#[test]
fn every_elementwise_function() {
    for &function in Elementwise::ALL {
        let float = Type::new(F64, [4]);
        let types = function.types(&vec![&float; function.arity()]);
        if types.is_ok_and(|types| types[0].dtype == F64) {
            check(&vec![&[4][..]; function.arity()], |x| {
                let first = match function {
                    Elementwise::Acosh | Elementwise::Pow => x[0] + 2.1,
                    Elementwise::Sqrt | Elementwise::Log => x[0] + 1.1,
                    Elementwise::Log2 | Elementwise::Log10 => x[0] + 1.1,
                    _ => x[0] * 0.9,
                };
                first.graph().elementwise(function, &[&[first], &x[1..]].concat())
            });
        }
    }
    check(&[&[2, 3], &[3]], |x| x[0].less(0).select(x[0] * x[1], x[1]));
    check(&[&[2, 1, 3], &[4, 1], &[]], |x| x[0] * x[1] / (x[2] + 2));
}

#[test]
fn kinks_and_limits() {
    let g = Graph::new();
    let (a, b) = (vector(&g, &[0.0, 1.0, 2.0]), vector(&g, &[0.0, 0.0, 3.0]));
    assert_is(a.maximum(b).sum(..).grad([a])[0], &[3], &[0.5, 1.0, 0.0]);
    assert_is(a.minimum(b).sum(..).grad([a])[0], &[3], &[0.5, 0.0, 1.0]);
    assert_is(b.min(0).grad([b])[0], &[3], &[0.5, 0.5, 0.0]);
    assert_is((a.relu() + a.abs()).sum(..).grad([a])[0], &[3], &[0, 2, 2]);
    let [for_base, for_exponent] = b.pow(a).sum(..).grad([b, a]);
    assert_is(for_base, &[3], &[0, 1, 6]);
    assert_is(for_exponent, &[3], &[0.0, 0.0, 9.0 * 3f64.ln()]);
}

#[test]
fn activations() {
    check(&[&[6]], |x| x[0].relu());
    check(&[&[6]], |x| (x[0] * 3).softplus());
    check(&[&[6]], |x| (x[0] * 3).gelu());
}

#[test]
fn reductions() {
    for combine in [Combine::Sum, Combine::Product, Combine::Max, Combine::Min] {
        check(&[&[2, 3, 2]], |x| x[0].reduce(combine, [0, 2]));
        check(&[&[2, 3]], |x| x[0].reduce(combine, Keep(1)));
    }
    check(&[&[2, 3]], |x| x[0].mean(0) * x[0].variance(Keep(1)));
    let zeros = [2.0, 3.0, 0.5, 0.0, 3.0, 0.5, 0.0, 0.0, 0.5, 0.0, 0.0, 0.0];
    check_at(&[tensor(&[4, 3], &zeros)], &|x, _| x[0].product(1));
}

#[test]
fn movement() {
    check(&[&[2, 3, 2]], |x| x[0].permute([1, 2, 0]).reshape([2, -1]));
    check(&[&[2, 1]], |x| x[0].broadcast_to([2, 2, 3]));
    check(&[&[2, 2, 3]], |x| x[0].sum_to([2, 1]));
    check(&[&[3, 4]], |x| x[0].slice(1, 1..3).flip(0));
    for (start, step) in [(1, 2), (6, -3)] {
        check(&[&[2, 7]], |x| x[0].slice_span(1, Span { step, ..Span::new(start, 3) }));
    }
    check(&[&[2, 2], &[]], |x| x[0].pad([(1, 0), (2, 1)], x[1]));
    check(&[&[2, 1], &[2, 0], &[2, 2]], |x| x[0].graph().concat(1, &[x[0], x[1], x[2], x[0]]));
    check(&[&[5]], |x| x[0].split(0, [2, 3])[1]);
}

#[test]
fn indexing() {
    fn indices(beside: Var<'_>) -> Var<'_> {
        beside.graph().constant(tensor(&[2, 3], &[2, 0, 2, -1, 1, 1]))
    }
    check(&[&[4, 2]], |x| x[0].take(0, indices(x[0])));
    check(&[&[2, 4]], |x| x[0].gather(1, indices(x[0])));
    check(&[&[1, 4]], |x| x[0].gather(1, indices(x[0])));
    for combine in [None, Some(Combine::Sum), Some(Combine::Max), Some(Combine::Min)] {
        check(&[&[2, 4], &[2, 3]], |x| x[0].scatter_with(combine, 1, indices(x[0]), x[1]));
    }
}

#[test]
fn matrix_products() {
    let pairs: [[&[usize]; 2]; 7] = [
        [&[2, 3], &[3, 2]],
        [&[3], &[3]],
        [&[3], &[2, 3, 2]],
        [&[2, 2, 3], &[3]],
        [&[2, 2, 3], &[3, 2]],
        [&[2, 3], &[2, 3, 2]],
        [&[2, 1, 1, 2], &[3, 2, 2]],
    ];
    pairs.iter().for_each(|shapes| check(shapes, |x| x[0].matmul(x[1])));
}

#[test]
fn convolutions() {
    let cases: [(&[usize], &[usize], _); 4] = [
        (&[2, 2, 6], &[2, 2, 3], Convolution::new().stride(2).padding(1)),
        (&[1, 2, 4, 3], &[2, 1, 2, 2], Convolution::new().dilation([2, 1]).groups(2)),
        (&[1, 1, 3, 4], &[1, 1, 2, 3], Convolution::new().stride(2).padding(Padding::Same)),
        (&[1, 1, 2, 3, 2], &[1, 1, 2, 2, 1], Convolution::new().padding([1, 0, 0])),
    ];
    for (image, filter, options) in cases {
        check(&[image, filter], |x| x[0].conv(x[1], &options));
        check(&[image, filter], |x| x[0].conv_transpose(x[1], &options, 1));
    }
}

#[test]
fn poolings() {
    let cases: [(&[usize], _); 3] = [
        (&[2, 1, 6], Pooling::new(3).stride(2).padding(1).round_up()),
        (&[1, 2, 4, 3], Pooling::new(2).stride(1).dilation([2, 1])),
        (&[1, 1, 2, 3, 2], Pooling::new(2).round_up()),
    ];
    for (shape, pooling) in cases {
        check(&[shape], |x| x[0].max_pool(pooling.clone()));
        for count_padding in [false, true] {
            check(&[shape], |x| {
                x[0].apply(AveragePool { axes: pooling.over(x[0]).unwrap(), count_padding })
            });
        }
    }
}

#[test]
fn softmaxes() {
    check(&[&[3, 2]], |x| x[0].softmax(0));
    check(&[&[2, 3]], |x| x[0].log_softmax(-1));
    check(&[&[2, 2, 2]], |x| x[0].logsumexp([0, 2]));
}

#[test]
fn norms() {
    check(&[&[2, 4], &[4], &[4]], |x| x[0].layer_norm(x[1], x[2], 1e-2));
    check(&[&[2, 4], &[2, 1]], |x| {
        let [y, mean, variance] = x[0].normalize(1, x[1], 0, 1e-2);
        y * variance + mean
    });
    check(&[&[2, 2, 2], &[2], &[2], &[2], &[2]], |x| {
        x[0].batch_norm_with(x[1], x[2], x[3], x[4] + 2, 1e-2)
    });
    let (mean, variance) = (state("mean", &[0.0; 2]), state("variance", &[1.0; 2]));
    let statistics = Statistics { mean, variance, momentum: 0.1 };
    check(&[&[3, 2, 2], &[2], &[2]], |x| x[0].batch_norm(x[1], x[2], &statistics, 1e-2));
}

#[test]
fn dropout() {
    check_drawing(&[&[12]], |x, random| x[0].exp().dropout(0.4, random));
}

#[test]
fn stable_forms() {
    check(&[&[4]], |x| x[0].softmax(0).log() + x[0].sigmoid().log() + (1 - x[0].sigmoid()).log());
    check(&[&[4]], |x| (x[0].exp() + 1).log() * (x[0].exp() - 1) + (1 - x[0].exp()).pow(3));
}

#[test]
fn intermediate_values_are_never_bypassed() {
    let g = Graph::new();
    let x = vector(&g, &[0.0, 3f64.ln()]);
    let (shares, power, negated, column) = (x.softmax(0), x.exp(), -x, x.unsqueeze(1));
    assert_is(shares.log().sum(..).grad([shares])[0], &[2], &[4.0, 4.0 / 3.0]);
    assert_is((power - 1).sum(..).grad([power])[0], &[2], &[1, 1]);
    assert_is((-negated).sum(..).grad([negated])[0], &[2], &[-1, -1]);
    assert_is(column.reshape([2]).sum(..).grad([column])[0], &[2, 1], &[1, 1]);
    let (same, wide) = (x * 1, x.broadcast_to([2, 2]));
    assert_is((same + x * 5).sum(..).grad([same])[0], &[2], &[1, 1]);
    assert_is(wide.exp().sum(..).grad([wide])[0], &[2, 2], &[1, 3, 1, 3]);

    let sum = power + 1;
    let [for_sum, for_power, for_x] = sum.log().sum(..).grad([sum, power, x]);
    assert_is(for_sum, &[2], &[0.5, 0.25]);
    assert_is(for_power, &[2], &[0.5, 0.25]);
    assert_is(for_x, &[2], &[0.5, 0.75]);
    assert_is(for_sum.sum(..).grad([sum])[0], &[2], &[-0.25, -0.0625]);
    assert_is(for_sum.sum(..).grad([x])[0], &[2], &[-0.25, -0.1875]);

    // Asking for an intermediate gradient too leaves the way to `x` in its stable form.
    let far = vector(&g, &[0.0, -1000.0]);
    let logarithms = far.softmax(0).log();
    assert_is(logarithms.sum(..).grad([far, logarithms])[0], &[2], &[-1, 1]);
}

#[test]
fn a_constant_is_not_mistaken_for_an_equal_one() {
    let g = Graph::new();
    let (two, twin, one) = (g.scalar(F64, 2), g.scalar(F64, 2), g.scalar(F64, 1));
    assert_is((two * 2).grad([two])[0], &[], &[2]);
    assert_is((two * twin).grad([two])[0], &[], &[2]);
    let second = one.tanh().grad([one])[0].grad([one])[0];
    assert_is(second, &[], &[-2.0 * 1f64.tanh() / 1f64.cosh().powi(2)]);
    let x = vector(&g, &[-1.0, 1.0]);
    let zeros = x.full_like(0);
    assert_is((x.maximum(0) + zeros).sum(..).grad([zeros])[0], &[2], &[1, 1]);
}

#[test]
fn no_dependence_gives_zero() {
    let g = Graph::new();
    let (x, other) = (vector(&g, &[2.0, 3.0]), g.input("other", F32, shape!["n"]));
    assert_is((x.stop_gradient() * x).sum(..).grad([x])[0], &[2], &[2, 3]);
    assert_is(x.argmax(0).cast(F64).grad([x])[0], &[2], &[0, 0]);
    let mut zero = program(&[other], &x.sum(..).grad([other]));
    assert_eq!(run(&mut zero, [&tensor(&[1], &[5f32])]).unwrap(), tensor(&[1], &[0f32]));
}

#[test]
fn a_seed_weights_the_outputs_and_is_held_fixed() {
    let g = Graph::new();
    let x = vector(&g, &[2.0, 3.0]);
    assert_is(x.square().vjp(x, &[x])[0], &[2], &[8, 18]);
}

#[test]
fn a_missing_rule_is_an_error() {
    let g = Graph::new();
    let x = vector(&g, &[2.0, 3.0]);
    let product = x.scatter_with(Some(Combine::Product), 0, vector(&g, &[0, 0]), x).sum(..);
    assert_says(product.grad([x])[0].check(), &["the gradient of scatter", "no derivative"]);
    assert_says(x.grad([x])[0].check(), &["only a scalar"]);
    assert_says(x.sum(..).grad([x.cast(I32)])[0].check(), &["only floats", "i32[2]"]);
}

#[test]
fn gradients_that_are_rewritten_to_skip_zeros() {
    for pooling in [Pooling::new(2), Pooling::new(3).stride(2).padding(1)] {
        check(&[&[2, 2, 4, 4], &[2]], |x| {
            (x[0] + x[1].along_channels(x[0]) - 0.5).relu().max_pool(pooling.clone())
        });
    }
    check(&[&[2, 7]], |x| {
        let parts = x[0].split(1, [2, 2, 1, 2]);
        parts[0] * parts[1].sin() + parts[3] * parts[2]
    });
}

#[test]
fn a_recurrent_layer_whose_weights_are_summed_after_the_loop() {
    check(&[&[3, 2, 2], &[2, 2], &[2, 2], &[2]], |x| {
        let (_, states) = x[0].graph().scan(&[x[1]], &[x[0]], |h, input| {
            let inner = (input[0] + h[0].matmul(x[2].t()) + x[3]).tanh();
            let next = inner.matmul(x[2].t()).sin() + h[0].matmul(x[2]);
            (vec![next], vec![next])
        });
        states[0]
    });
}
