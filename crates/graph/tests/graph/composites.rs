//! Activations, RMS norm and einsum.

use std::f64::consts::PI;

use seafan_graph::{Graph, Interpreter, Var, shape};
use seafan_tensor::DType::*;

use crate::finite_differences::check;
use crate::support::*;

type Activation = for<'g> fn(Var<'g>) -> Var<'g>;
type Formula = fn(f64) -> f64;

const ACTIVATIONS: [(Activation, Formula); 8] = [
    (|x| x.leaky_relu(0.1), |x| x.max(0.1 * x)),
    (|x| x.elu(1.5), |x| if x > 0. { x } else { 1.5 * (x.exp() - 1.) }),
    (|x| x.silu(), |x| x / (1. + (-x).exp())),
    (|x| x.mish(), |x| x * (1. + x.exp()).ln().tanh()),
    (|x| x.hard_sigmoid(0.25, 0.5), |x| (x / 4. + 0.5).clamp(0., 1.)),
    (|x| x.hard_swish(), |x| x * (x + 3.).clamp(0., 6.) / 6.),
    (|x| x.tanh_gelu(), |x| x / 2. * (1. + ((2. / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())),
    (|x| x.clamp(-1, 2), |x| x.clamp(-1., 2.)),
];

#[test]
fn activations_follow_their_formulas() {
    let (g, points) = (Graph::new(), [-30., -3., -1.5, -0.1, 0., 0.7, 2.5, 30., f64::NAN]);
    for (activation, formula) in ACTIVATIONS {
        assert_is(activation(vector(&g, &points)), &[9], &points.map(formula));
        check(&[&[8]], |x| activation(x[0] * 4));
    }
    assert_says(vector(&g, &[1i32]).elu(1.).check(), &["elu", "it takes floats"]);
}

#[test]
fn saturated_activations_have_finite_gradients() {
    let slopes = [[0.1, 1.], [0., 1.], [0., 1.], [0., 1.], [0., 0.], [0., 1.], [0., 1.], [0., 0.]];
    for ((activation, _), slopes) in ACTIVATIONS.into_iter().zip(slopes) {
        let g = Graph::new();
        let x = vector(&g, &[-1e30f32, 1e30]);
        assert_is(activation(x).sum(..).grad([x])[0], &[2], &slopes);
    }
}

/// The expected values are PyTorch's.
#[test]
fn gradients_at_kinks() {
    let g = Graph::new();
    let x = vector(&g, &[-3., 0., 3.]);
    let cases = [
        (x.leaky_relu(0.1), [0.1, 0.1, 1.]),
        (x.elu(2.), [2. * (-3f64).exp(), 2., 1.]),
        (x.hard_sigmoid(1. / 6., 0.5), [0., 1. / 6., 0.]),
        (x.hard_swish(), [0., 0.5, 1.]),
        (x.clamp(-3, 3), [0., 1., 0.]),
    ];
    for (y, slopes) in cases {
        assert_is(y.sum(..).grad([x])[0], &[3], &slopes);
    }
    check(&[&[2, 6], &[6], &[]], |x| x[0].clamp(x[1], x[2]));
}

/// Each line is its scores less one threshold, cut off at 0, and adds up to 1.
#[test]
fn sparsemax() {
    let g = Graph::new();
    let scores = [0.5, 1.0, -1.0, 0.1, 0.3, 0.3, 1e30, f64::NEG_INFINITY, 0.0, 0.0, f64::NAN, 1.0];
    let x = g.constant(tensor(&[4, 3], &scores));
    let shares = [[0.25, 0.75, 0.0], [0.2, 0.4, 0.4], [1.0, 0.0, 0.0], [f64::NAN; 3]].concat();
    assert_is(x.sparsemax(-1), &[4, 3], &shares);
    assert_is(x.t().sparsemax(0).t(), &[4, 3], &shares);
    assert_says(x.cast(I32).sparsemax(0).check(), &["sparsemax", "it takes floats"]);
    check(&[&[2, 5]], |x| x[0].sparsemax(1));
}

#[test]
fn rms_norm() {
    let g = Graph::new();
    let x = g.constant(tensor(&[2, 2], &[1., 7., 0., 0.]));
    assert_is(x.rms_norm(-1, vector(&g, &[12., 6.]), 11.), &[2, 2], &[2, 7, 0, 0]);
    check(&[&[2, 3, 2], &[3, 2]], |x| x[0].rms_norm([1, 2], x[1], 1e-3));
}

#[test]
fn einsum_agrees_with_the_operations_that_it_stands_for() {
    let g = Graph::new();
    let [a, b, square, stack, line] =
        [&[2, 3][..], &[3, 4], &[3, 3], &[5, 1, 2, 3], &[3]].map(|shape| mixed(&g, shape));
    let (batch, column) = (mixed(&g, &[2, 3, 4]), mixed(&g, &[2, 1]));
    let diagonal = square.gather(1, g.arange(3).unsqueeze(1)).squeeze(1);
    let cases: [(&str, &[Var<'_>], Var<'_>); 12] = [
        ("ij,jk->ik", &[a, b], a.matmul(b)),
        ("kj, ji", &[a, b], a.matmul(b).t()),
        ("aB", &[a], a.t()),
        ("ij,jk,kl->l", &[a, square, b], a.matmul(square).matmul(b).sum(0)),
        ("ii->i", &[square], diagonal),
        ("ii", &[square], diagonal.sum(0)),
        ("i,j", &[line, line], line.unsqueeze(1) * line),
        ("ij,ij->j", &[a, a], (a * a).sum(0)),
        ("ij,ij->i", &[a, column], (a * column).sum(1)),
        ("...ij,...jk", &[stack, batch], stack.matmul(batch)),
        ("i...->...", &[batch], batch.sum(0)),
        (",i->i", &[line.sum(0), line], line * line.sum(0)),
    ];
    for (equation, operands, expected) in cases {
        let actual = g.einsum(equation, operands).eval().unwrap();
        assert_eq!(actual, expected.eval().unwrap(), "{equation}");
    }
    check(&[&[2, 3, 3], &[2, 3, 2]], |x| x[0].graph().einsum("bii,bik->kb", x));
}

#[test]
fn einsum_takes_named_sizes_and_refuses_bad_equations() {
    let g = Graph::new();
    let x = g.input("x", F64, shape!["n", "m"]);
    let mut gram = g.compile([x], [g.einsum("ik,jk", &[x, x])]).on(Interpreter).unwrap();
    assert_eq!(run(&mut gram, [&counting(&[2, 2])]).unwrap(), tensor(&[2, 2], &[1., 3., 3., 13.]));
    let a = mixed(&g, &[2, 3]);
    for (equation, problem) in [
        ("ij,jk", "2 operands"),
        ("ijk", "doesn't fit"),
        ("i1", "letters"),
        ("ii", "repeated letter"),
        ("ij->k", "each letter"),
        ("ij->ii", "each letter"),
    ] {
        assert_says(g.einsum(equation, &[a]).check(), &["einsum", problem]);
    }
}
