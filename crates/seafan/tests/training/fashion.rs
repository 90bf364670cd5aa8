use seafan::prelude::*;

use crate::workload::{batch, training_step};
use crate::{assert_close, assert_fails, snapshot};

#[test]
fn no_step_runs_on_the_interpreter() -> Result<()> {
    let mut step = training_step(&Weights::seeded(0), Cpu::default())?;
    for size in [64, 8, 1] {
        step.prepare(&[&[size, 28, 28], &[size]])?;
        assert_eq!(step.report().unwrap().interpreted_steps(), 0, "{step}");
    }
    Ok(())
}

/// The losses of a few steps on one batch, and the weights after them.
fn train(device: impl Device, size: usize) -> Result<(Vec<f64>, Weights)> {
    let (weights, [mut images, labels]) = (Weights::seeded(0), batch(size)?);
    // On a black background, fresh layers give exact zeros and exact ties. There, rounding would
    // decide which side of a ReLU's or a pool's kink the gradient takes, so the images get grain.
    for (position, pixel) in images.as_mut_slice::<u8>()?.iter_mut().enumerate() {
        *pixel ^= ((position as u32).wrapping_mul(0x9E37_79B9).wrapping_pow(2) >> 28) as u8;
    }
    let mut step = training_step(&weights, device)?;
    let losses = (0..3).map(|_| step.run([&images, &labels]).map(|[loss]| loss.cast_to_vec()[0]));
    Ok((losses.collect::<Result<_>>()?, weights))
}

#[test]
fn one_and_two_threads_give_the_same_bits() -> Result<()> {
    let (one, two) = (train(Cpu::default().threads(1), 64)?, train(Cpu::default().threads(2), 64)?);
    assert!(one.0[2] < one.0[0]);
    assert_eq!(one.0, two.0);
    assert!(snapshot(&one.1) == snapshot(&two.1));
    Ok(())
}

#[test]
fn the_cpu_follows_the_interpreter() -> Result<()> {
    let losses = Tensor::new([3], train(Cpu::default(), 2)?.0)?;
    assert_close(&losses, &train(Interpreter, 2)?.0, 1e-4);
    Ok(())
}

#[test]
fn a_bad_label_changes_no_weight() -> Result<()> {
    let (weights, [images, mut labels]) = (Weights::seeded(0), batch(64)?);
    let mut step = training_step(&weights, Cpu::default())?;
    let [_] = step.run([&images, &labels])?;
    let before = snapshot(&weights);
    labels.as_mut_slice::<u8>()?[63] = 10;
    assert_fails(step.run::<2, 1>([&images, &labels]), &["cross_entropy", "class label 10"]);
    assert!(snapshot(&weights) == before);
    Ok(())
}
