//! Compares a layer and its gradients with PyTorch's, through a few weighted sums.

use seafan::nn::Role;
use seafan::prelude::*;

use crate::on_each_device;

/// `sin(0.7 * position² + phase) / 2`, which has full rank as a matrix.
pub fn noise(dtype: DType, shape: impl AsRef<[usize]>, phase: usize) -> Tensor {
    let element = |at: usize| (0.5 * (0.7 * at as f64 * at as f64 + phase as f64).sin()).into();
    Tensor::from_scalars(dtype, shape, element).unwrap()
}

/// The names and shapes of a model's tensors.
pub fn listing(weights: &Weights) -> String {
    let model = weights.model_tensors().unwrap().into_iter();
    Vec::from_iter(model.map(|(name, tensor)| format!("{name}{:?}", tensor.shape()))).join(" ")
}

/// Sets parameter `i`, in order of name, to the noise of phase `i`.
pub fn fill(weights: &Weights) -> Result<()> {
    let parameters = weights.entries().into_iter().filter(|entry| entry.role == Role::Trainable);
    State::set_all(parameters.enumerate().map(|(phase, entry)| {
        let value = noise(entry.state.dtype(), entry.state.shape(), phase);
        (entry.state, value)
    }))
}

#[track_caller]
pub fn assert_near(actual: &[f64], expected: &[f64], tolerance: f64) {
    let near = actual.iter().zip(expected).all(|(a, b)| (a - b).abs() <= tolerance);
    assert!(near && actual.len() == expected.len(), "{actual:?} is not {expected:?}");
}

/// Builds a model in `f64` and `f32`, on each device, with names for the sizes of `inputs` that are
/// not their last. `expected` is what PyTorch gave in `f64` for the same model.
///
/// The parameters are [filled](fill), and input `i` is the noise of phase `100 + i`. First come the
/// sums of each output `i` times the noise of phase `200 + i`. Their total is differentiated for
/// the inputs and the parameters, and gradient `i` is summed likewise, with phase `300 + i`. Those
/// of the inputs come next, and the total of those of the parameters comes last.
pub fn agrees(
    inputs: &[&[usize]],
    expected: &[f64],
    model: impl for<'g> Fn(&Weights, &[Var<'g>]) -> Vec<Var<'g>>,
) -> Result<()> {
    fn sums<'g>(all: &[Var<'g>], first_phase: usize) -> Vec<Var<'g>> {
        let sum = |(x, phase): (&Var<'g>, usize)| {
            let at = x.graph().arange(x.shape().count()).reshape(x.shape()).cast(F64);
            (x.cast(F64) * 0.5 * (0.7 * at * at + phase as f64).sin()).sum(..)
        };
        all.iter().zip(first_phase..).map(sum).collect()
    }
    fn total<'g>(terms: &[Var<'g>]) -> Var<'g> {
        terms[1..].iter().fold(terms[0], |total, &term| total + term)
    }
    on_each_device(|device| {
        for (dtype, tolerance) in [(F64, 1e-9), (F32, 2e-5)] {
            let (weights, g) = (Weights::seeded(0).with_dtype(dtype), Graph::new());
            let (mut vars, mut tensors) = (Vec::new(), Vec::new());
            for (index, sizes) in inputs.iter().enumerate() {
                let (last, leading) = sizes.split_last().unwrap();
                let named = leading.iter().map(|size| format!("n{size}").as_str().into());
                let shape: Vec<seafan::graph::Dim> = named.chain([(*last).into()]).collect();
                vars.push(g.input(&format!("x{index}"), dtype, shape));
                tensors.push(noise(dtype, sizes, 100 + index));
            }
            let mut results = sums(&model(&weights, &vars), 200);
            fill(&weights)?;
            let loss = total(&results);
            let mut gradients = Vec::from_iter(vars.iter().map(|&x| loss.grad([x])[0]));
            gradients.extend(weights.gradients(loss)?.into_iter().map(|(_, gradient)| gradient));
            let slopes = sums(&gradients, 300);
            results.extend(&slopes[..vars.len()]);
            results.push(total(&slopes[vars.len()..]));

            let mut program = g.compile(vars, results).on(device)?;
            let actual = program.run_all(&Vec::from_iter(tensors.iter().map(Tensor::view)))?;
            assert_near(
                &Vec::from_iter(actual.iter().flat_map(Tensor::cast_to_vec)),
                expected,
                tolerance,
            );
            assert!(program.report().is_some_and(|report| {
                report.interpreted_steps() == 0 || report.interpreted_steps() == report.steps.len()
            }));
        }
        Ok(())
    })
}
