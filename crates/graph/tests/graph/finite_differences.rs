//! Holds derivatives against central differences, to second order.

use seafan_graph::{Graph, Interpreter, Program, Random, Var};
use seafan_tensor::DType::F64;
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

/// A scalar that depends on each element in its own way, and not linearly, so that the gradient
/// that reaches a rule depends on the inputs too.
fn scalar_of(var: Var<'_>) -> Var<'_> {
    let phases = Tensor::from_fn(var.shape().sizes().unwrap(), |position| position as f64 * 0.7);
    (var.cast(F64) + var.graph().constant(phases.unwrap())).sin().sum(..)
}

#[track_caller]
pub fn check_at(point: &[Tensor], function: &dyn for<'g> Fn(&[Var<'g>], &Random) -> Var<'g>) {
    let (g, random) = (Graph::new(), Random::seeded("random", 5));
    let input = |(index, value): (usize, &Tensor)| g.input(&index.to_string(), F64, value.shape());
    let inputs: Vec<_> = point.iter().enumerate().map(input).collect();
    let mut value = scalar_of(function(&inputs, &random).check().unwrap());
    let compile = |outputs: Vec<_>| {
        g.compile(inputs.clone(), outputs).training(true).on(Interpreter).unwrap()
    };
    let start = random.state().get().unwrap();
    let evaluate = |program: &mut Program, point: &[Tensor]| {
        random.state().set(start.clone()).unwrap();
        program.run_all(&point.iter().map(Tensor::view).collect::<Vec<_>>()).unwrap().to_vec()
    };

    const STEP: f64 = 1e-6;
    for order in 1..=2 {
        let gradients = value.grads(&inputs);
        let mut forward = compile(vec![value]);
        for (input, gradient) in evaluate(&mut compile(gradients.clone()), point).iter().enumerate()
        {
            assert_eq!(gradient.shape(), point[input].shape());
            for (position, symbolic) in gradient.cast_to_vec::<f64>().into_iter().enumerate() {
                let [above, below] = [STEP, -STEP].map(|step| {
                    let mut moved = point.to_vec();
                    moved[input].as_mut_slice::<f64>().unwrap()[position] += step;
                    evaluate(&mut forward, &moved)[0].item::<f64>().unwrap()
                });
                let numeric = (above - below) / (2.0 * STEP);
                assert!(
                    (symbolic - numeric).abs() < 1e-5 * (1.0 + numeric.abs()),
                    "order {order}, input {input}[{position}]: {symbolic} should be {numeric} in\n{}",
                    forward.function()
                );
            }
        }
        value = gradients.into_iter().map(scalar_of).reduce(|sum, term| sum + term).unwrap();
    }
}

#[test]
#[should_panic(expected = "order 1, input 0")]
fn a_rule_that_is_off_by_a_ten_thousandth_is_caught() {
    check(&[&[4]], |x| x[0].sin().with_gradient([x[0]], |_, d| [d * x[0].cos() * 1.0001]));
}

#[test]
#[should_panic(expected = "order 2, input 0")]
fn a_rule_that_is_right_only_to_first_order_is_caught() {
    check(&[&[4]], |x| x[0].sin().with_gradient([x[0]], |_, d| [d * x[0].cos().stop_gradient()]));
}
