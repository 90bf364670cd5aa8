//! Holds derivatives against finite differences, to second order.

use seafan_graph::{GradientCheck, Graph, Random, State, Var};
use seafan_tensor::Tensor;

/// Checks `function` at seeded points in `(-1, 1)`.
#[track_caller]
pub fn check(shapes: &[&[usize]], function: impl for<'g> Fn(&[Var<'g>]) -> Var<'g>) {
    check_drawing(shapes, |x, _| function(x));
}

/// [`check`] for a function that draws. The source restarts for each evaluation.
#[track_caller]
pub fn check_drawing(
    shapes: &[&[usize]],
    function: impl for<'g> Fn(&[Var<'g>], &Random) -> Var<'g>,
) {
    let mut rng = fastrand::Rng::with_seed(1);
    let draw = |shape| Tensor::from_fn(shape, |_| rng.f64() * 2.0 - 1.0).unwrap();
    check_at(&shapes.iter().map(draw).collect::<Vec<_>>(), &function);
}

/// Checks every element at this point. The operands are states, which no rewrite can fold.
#[track_caller]
pub fn check_at(point: &[Tensor], function: &dyn for<'g> Fn(&[Var<'g>], &Random) -> Var<'g>) {
    let (g, random) = (Graph::new(), Random::seeded("random", 5));
    let operand = |(index, value): (usize, &Tensor)| {
        g.state(&State::new(format!("operand {index}"), value.clone()))
    };
    let operands: Vec<_> = point.iter().enumerate().map(operand).collect();
    let check = GradientCheck::new().order(2).elements(usize::MAX).training(true);
    check.run(function(&operands, &random), &operands).unwrap();
}

#[test]
#[should_panic(expected = "order 1 by `operand 0` is wrong")]
fn a_rule_that_is_off_by_a_ten_thousandth_is_caught() {
    check(&[&[4]], |x| x[0].sin().with_gradient([x[0]], |_, d| [d * x[0].cos() * 1.0001]));
}

#[test]
#[should_panic(expected = "order 2 by `operand 0` is wrong")]
fn a_rule_that_is_right_only_to_first_order_is_caught() {
    check(&[&[4]], |x| x[0].sin().with_gradient([x[0]], |_, d| [d * x[0].cos().stop_gradient()]));
}
