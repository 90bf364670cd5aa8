//! The algebraic and numerical rewrites.

use std::f64::consts::{FRAC_1_SQRT_2, SQRT_2};

use seafan_graph::{Graph, Var};
use seafan_tensor::DType::*;
use seafan_tensor::Tensor;

use crate::support::*;

type Unary = for<'g> fn(Var<'g>) -> Var<'g>;

/// Expressions of an `f32[2, 2]`, and what is left of each.
const REWRITTEN: &[(Unary, &[&str])] = &[
    (|x| x.softmax(1).log(), &["log_softmax"]),
    (|x| (1 + x).log(), &["log1p"]),
    (|x| (1 - x).log(), &["neg", "log1p"]),
    (|x| x.exp() - 1, &["expm1"]),
    (|x| 1 - x.exp(), &["expm1", "neg"]),
    (|x| (x.exp() + 1).log(), &["softplus"]),
    (|x| x.sigmoid().log(), &["neg", "softplus", "neg"]),
    (|x| (1 - x.sigmoid()).log(), &["softplus", "neg"]),
    (|x| (-(-x) * 1 + 0).pow(1) / 1, &[]),
    (|x| x * ((x / SQRT_2).erf() + 1) * 0.5, &["gelu"]),
    (|x| 0.5 * x * (1 + (x * FRAC_1_SQRT_2).erf()), &["gelu"]),
    (|x| x.pow(3), &["mul", "mul"]),
    (|x| x.t().t().reshape([4]).reshape([2, 2]), &[]),
    (|x| x.unsqueeze(0).sum(0), &[]),
    (|x| x.broadcast_to([5, 2, 2]).exp(), &["exp", "broadcast"]),
    (|x| x.full_like(2).exp().less(9).select(x, x.sin()), &[]),
];

/// Expressions that look as if they could be simplified, but for NaN and infinity.
const KEPT: &[Unary] = &[|x| x * 0.0, |x| 0.0 / x, |x| x.log().exp(), |x| x.sqrt().square()];

#[test]
fn each_rewrite_applies() {
    for (build, expected) in REWRITTEN {
        let g = Graph::new();
        let x = g.input("x", F32, [2, 2]);
        assert_eq!(operations(&g.compile([x], [build(x)]).function().unwrap()), *expected);
    }
}

/// The value of `var` by each node's own evaluation, with no rewrite.
fn as_written(var: Var<'_>) -> Vec<f64> {
    let function = var.graph().function(&[], &[var], &[]).unwrap();
    let mut values: Vec<Tensor> = Vec::new();
    for node in function.nodes() {
        let operands: Vec<_> = node.operands.iter().map(|value| &values[value.node()]).collect();
        values.push(node.evaluate(&operands).unwrap().remove(0));
    }
    values[function.outputs()[0].node()].cast_to_vec()
}

#[test]
fn no_rewrite_changes_a_value_or_loses_a_nan() {
    let points = [[0.3, -0.6, 2.0, -3.0], [f64::NAN, 0.0, f64::INFINITY, 1.0]];
    for (index, build) in REWRITTEN.iter().map(|(build, _)| build).chain(KEPT).enumerate() {
        for point in points.map(|point| tensor(&[2, 2], &point)) {
            println!("expression {index} at {point}");
            let g = Graph::new();
            let x = g.input("x", F64, [2, 2]);
            let rewritten = run(&mut program(&[x], &[build(x)]), [&point]).unwrap();
            assert_near(&rewritten.cast_to_vec(), &as_written(build(g.constant(point))));
        }
    }
}

#[test]
fn stable_forms_keep_what_plain_ones_round_away() {
    let cases: [(Unary, f32, f32, f32); 5] = [
        (|x| (x + 1).log(), 1e-10, 1e-10, 1.0),
        (|x| x.exp() - 1, 1e-10, 1e-10, 1.0),
        (|x| x.sigmoid().log(), -200.0, -200.0, 1.0),
        (|x| (1 + x.exp()).log(), 200.0, 200.0, 1.0),
        (|x| x.pad([(0, 1)], 0).softmax(0).log().slice(0, ..1), -200.0, -200.0, 1.0),
    ];
    for (build, point, value, slope) in cases {
        let g = Graph::new();
        let x = g.input("x", F32, [1]);
        let y = build(x).sum(..);
        let outputs = program(&[x], &[y, y.grad([x])[0]]).run([&tensor(&[1], &[point])]).unwrap();
        assert_eq!(outputs.map(|output: Tensor| output.item::<f32>().unwrap()), [value, slope]);
    }
}

#[test]
fn other_consumers_see_no_change() {
    let g = Graph::new();
    let x = g.input("x", F64, [1]);
    let (power, sum) = (x.exp(), x.exp() + 1);
    let mut all = program(&[x], &[power, sum, sum.log(), power - 1]);
    let outputs: [Tensor; 4] = all.run([&tensor(&[1], &[2f64.ln()])]).unwrap();
    assert_near(&outputs.map(|output| output.item().unwrap()), &[2.0, 3.0, 3f64.ln(), 1.0]);
}

#[test]
fn equal_expressions_are_one_node() {
    let g = Graph::new();
    let (x, twin) = (g.input("x", F32, [2]), g.input("x", F32, [2]));
    assert_eq!((x * 2).softmax(0), (x * 2.0).softmax(-1));
    assert_ne!(x, twin);
    assert_ne!(x * 0.0, x * -0.0);
    assert_eq!(x * f64::NAN, x * f64::NAN);
    let sum = x * vector(&g, &[3f32, 4.0]) + x * vector(&g, &[3f32, 4.0]);
    assert_eq!(operations(&g.compile([x], [sum]).function().unwrap()), ["mul", "add"]);
}
