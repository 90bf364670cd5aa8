//! Attention, and the raising of its spelled-out forms.

use seafan_graph::{Attention, Graph, Program, Var};
use seafan_tensor::DType::*;
use seafan_tensor::Tensor;

use crate::finite_differences::check;
use crate::support::*;

#[test]
fn weights_follow_the_scale_and_the_masks() {
    let g = Graph::new();
    let column = |elements: &[f64]| vector(&g, elements).unsqueeze(1);
    let (q, k, v) = (column(&[1.0, 1.0]), column(&[0.0, 3f64.ln()]), column(&[10.0, 50.0]));
    let cases = [
        (Attention::new(), [40.0, 40.0]),
        (Attention::new().scale(2.0), [46.0, 46.0]),
        (Attention::new().causal(), [10.0, 40.0]),
        (Attention::new().mask(vector(&g, &[3f64.ln(), 0.0])), [30.0, 30.0]),
        (Attention::new().mask(vector(&g, &[false, true])).causal(), [0.0, 50.0]),
    ];
    for (options, expected) in cases {
        assert_is(q.attention(k, v, options), &[2, 1], &expected);
    }
    assert_says(q.attention(k.t(), v, Attention::new()).eval(), &["attention", "widths"]);
    assert_says(q.attention(k, v.t(), Attention::new()).eval(), &["keys and values"]);
    assert_says(q.attention(k.flatten(0), v, Attention::new()).eval(), &["matrices"]);
}

#[test]
fn derivatives_match_differences() {
    let shapes: [&[usize]; 4] = [&[2, 3, 2], &[4, 2], &[2, 4, 3], &[3, 4]];
    check(&shapes[..3], |x| x[0].attention(x[1], x[2], Attention::new().causal()));
    check(&shapes, |x| x[0].attention(x[1], x[2], Attention::new().mask(x[3])));
    check(&shapes[..3], |x| {
        let mask = vector(x[0].graph(), &[true, false, true, true]);
        x[0].attention(x[1], x[2], Attention::new().mask(mask).scale(0.3))
    });
}

/// Makes the weights from queries, keys and a mask that hides all keys from the first query.
type Spelling = for<'g> fn(Var<'g>, Var<'g>, Var<'g>) -> Var<'g>;

fn additive(seen: Var<'_>) -> Var<'_> {
    seen.select(seen.graph().scalar(F32, 0), f64::NEG_INFINITY)
}

const SPELLINGS: &[Spelling] = &[
    |q, k, _| (q * 0.5).matmul(0.7 * k.t()).softmax(-1),
    |q, k, seen| (additive(seen) + q.matmul(k.t()) / 3).softmax(-1),
    |q, k, seen| (!seen).select(-1e9, q.matmul(k.t())).softmax(-1),
    |q, k, seen| seen.select(q.matmul(k.t()) * k.mean(..), -2).softmax(-1),
    |q, k, seen| {
        let weights = (q.matmul(k.t()) + additive(seen)).softmax(-1);
        weights.is_nan().select(0, weights)
    },
    |q, k, seen| q.attention_weights(k, Attention::new().mask(seen)),
];

/// The result and its gradients. Unless `private`, the weights have a second reader.
fn step(spelling: Spelling, private: bool) -> Program {
    let g = Graph::new();
    let [q, k, v] = ["q", "k", "v"].map(|name| g.input(name, F32, [2, 3, 3]));
    let weights = spelling(q, k, q.positions(-1).less(q.positions(-2)));
    let y = weights.matmul(v);
    let loss =
        if private { y.sin() } else { y.sin() + weights.positions(0).less(0).select(weights, 0) };

    program(&[q, k, v], &[&[y], &loss.sum(..).grad([q, k, v])[..]].concat())
}

#[test]
fn raising_keeps_values_and_gradients() {
    let mut rng = fastrand::Rng::with_seed(3);
    let point = [(); 3].map(|()| Tensor::from_fn([2, 3, 3], |_| rng.f32() - 0.3).unwrap());
    for (index, &spelling) in SPELLINGS.iter().enumerate() {
        let steps = [true, false].map(|private| step(spelling, private));
        let raised = steps.each_ref().map(|step| {
            operations(step.function()).iter().filter(|&&name| name == "attention").count()
        });
        assert_eq!(raised, [1, 0], "spelling {index}");
        let [raised, spelled] = steps.map(|mut step| {
            let results = step.run_all(&point.each_ref().map(Tensor::view)).unwrap();
            results.iter().flat_map(Tensor::cast_to_vec::<f64>).collect::<Vec<_>>()
        });
        let near =
            |(a, b): (&f64, &f64)| (a - b).abs() < 1e-5 || index == 1 && a.is_nan() && b.is_nan();
        assert!(raised.iter().zip(&spelled).all(near), "{index}: {raised:?} is not {spelled:?}");
    }
}

#[test]
fn a_guard_makes_the_gradient_of_a_blind_query_zero() {
    let g = Graph::new();
    let scores = g.constant(tensor(&[2, 2], &[f64::NEG_INFINITY, f64::NEG_INFINITY, 0.0, 0.0]));
    let weights = scores.softmax(-1);
    let blind = scores.equal(f64::NEG_INFINITY).min(-1).unsqueeze(-1);
    for test in [weights.is_nan(), blind] {
        let loss = (test.select(0, weights) * vector(&g, &[4.0, 0.0])).sum(..);
        assert_is(loss.grad([scores])[0], &[2, 2], &[0, 0, 1, -1]);
    }
    assert_is(weights.square().sum(..).grad([scores])[0].slice(0, ..1), &[1, 2], &[f64::NAN; 2]);
}
