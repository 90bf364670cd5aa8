//! Training, as a user meets it, on the interpreter and on the CPU.

mod checkpoints;
mod ctc;
mod data;
mod fashion;
mod fit;
mod halves;
mod layers;
mod lbfgs;
mod lora;
mod losses;
mod optimizers;
mod options;
mod preparation;
mod record;
mod schedules;
mod sparse;
mod stored;
mod streams;
mod weights;
#[path = "../workload/mod.rs"]
mod workload;

use seafan::prelude::*;

fn on_each_device(test: impl Fn(&dyn Device) -> Result<()>) -> Result<()> {
    test(&Interpreter)?;
    test(&Cpu::default())
}

/// The values of some handles that need no input.
fn evaluate<const N: usize>(device: &dyn Device, vars: [Var<'_>; N]) -> Result<[Tensor; N]> {
    vars[0].graph().compile([], vars).on(device)?.run([])
}

/// Irregular values between -1 and 1: `sin(1.7 * position + phase)`.
fn wave(dtype: DType, shape: impl AsRef<[usize]>, phase: usize) -> Tensor {
    Tensor::from_scalars(dtype, shape, |at| (at as f64 * 1.7 + phase as f64).sin().into()).unwrap()
}

/// All that the weights hold, by name.
fn snapshot(weights: &Weights) -> Vec<(String, Tensor)> {
    weights.entries().into_iter().map(|entry| (entry.name, entry.state.get().unwrap())).collect()
}

#[track_caller]
fn assert_close(actual: &Tensor, expected: &[f64], tolerance: f64) {
    let close = |(a, b): (f64, &f64)| a == *b || (a - b).abs() <= tolerance * b.abs();
    let agrees = actual.cast_to_vec().into_iter().zip(expected).all(close);
    assert!(agrees && actual.len() == expected.len(), "{actual} is not {expected:?}");
}

#[track_caller]
fn assert_fails<T>(result: Result<T>, parts: &[&str]) {
    let message = result.err().expect("it should have failed").to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "{message:?} lacks one of {parts:?}");
}
