//! Weights and statistics of 16 bits learn as those of `f32` do.

use seafan::nn::{AdaGrad, BarzilaiBorwein, Configured, RmsProp};
use seafan::tensor::files::{read_safetensors, write_safetensors};

use super::*;

/// A weight of 1, and the step down a loss whose gradient is `slope`.
fn descent(
    (dtype, slope): (DType, f64),
    optimizer: &dyn Optimizer,
    device: &dyn Device,
) -> Result<(Weights, Program)> {
    let (weights, g) = (Weights::seeded(0).with_dtype(dtype), Graph::new());
    let loss = (weights.parameter("w", [1], Init::Constant(1.0)).var(&g) * slope).sum(..);
    let step = g.compile([], []).with(optimizer.minimize(loss, &weights)).on(device)?;
    Ok((weights, step))
}

/// The weight after so many steps.
fn after(steps: usize, (weights, step): &mut (Weights, Program)) -> Result<Tensor> {
    (0..steps).try_for_each(|_| step.run([]).map(|[]| ()))?;
    weights.get("w")?.get()
}

#[test]
fn small_steps_add_up_in_every_optimizer() -> Result<()> {
    let cases = [
        (Configured::new(Sgd::new(1e-5)), 1.0),
        (Configured::new(Sgd::new(1e-5).momentum(0.9)), 1.0),
        (Configured::new(Adam::new(1e-5)), 1.0),
        (Configured::new(AdamW::new(1e-5).weight_decay(1.0)), 1.0),
        (Configured::new(RmsProp::new(1e-5)), 1.0),
        (Configured::new(AdaGrad::new(2e-4)), 1.0),
        (Configured::new(BarzilaiBorwein::new(1e-5)), 1.0),
        // These gradients lie outside the range of `f16`.
        (Sgd::new(2e4).accumulate(2), 1e-9),
        (Sgd::new(1e-5).clip_norm(1.0), 1e6),
    ];
    for (optimizer, slope) in cases {
        let trained =
            |dtype| after(600, &mut descent((dtype, slope), &optimizer, &Cpu::default())?);
        let wide = trained(F32)?;
        for dtype in [F16, BF16] {
            assert_eq!(trained(dtype)?, wide.cast(dtype)?, "{optimizer:?}");
            assert!(wide.cast(dtype)?.get(0).unwrap().to_f64() < 1.0, "{optimizer:?}");
        }
    }
    Ok(())
}

#[test]
fn the_copy_resumes_and_yields_to_a_weight_that_is_set() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.safetensors");
    on_each_device(|device| {
        // Eight steps make one unit in the last place, and the first four alone make none.
        let start = || descent((F16, 1.0), &Sgd::new(2f64.powi(-14)), device);
        let (mut first, mut second) = (start()?, start()?);
        assert_close(&after(3, &mut first)?, &[1.0], 0.0);
        first.0.save(&path)?;
        second.0.load(&path)?;
        assert_close(&after(3, &mut second)?, &[1.0 - 2f64.powi(-11)], 0.0);

        second.0.get("w")?.set(Tensor::new([1], [0.0])?.cast(F16)?)?;
        assert_close(&after(1, &mut second)?, &[-2f64.powi(-14)], 0.0);
        Ok(())
    })
}

#[test]
fn a_checkpoint_without_the_copy_resumes_from_its_weights() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run.safetensors");
    let start = || descent((BF16, 1.0), &Adam::new(0.125), &Interpreter);
    let (mut first, mut second) = (start()?, start()?);
    after(2, &mut first)?;
    first.0.save(&path)?;
    let (mut tensors, mut metadata) = read_safetensors(&path)?;
    assert!(tensors.remove("training/f32/w").and(metadata.remove("seafan.crc32")).is_some());
    write_safetensors(&path, &tensors, &metadata)?;

    after(5, &mut second)?;
    second.0.load(&path)?;
    assert_close(&after(1, &mut second)?, &[0.625], 0.0);
    Ok(())
}

#[test]
fn running_statistics_reach_those_of_the_data() -> Result<()> {
    on_each_device(|device| {
        let (weights, g) = (Weights::seeded(0).with_dtype(BF16), Graph::new());
        let x = g.constant(Tensor::new([2, 1], [99.0, 101.0])?.cast(BF16)?);
        let y = BatchNorm::new(&weights, 1).momentum(0.02).forward(x);
        let mut step = g.compile([], [y]).training(true).on(device)?;
        (0..400).try_for_each(|_| step.run([]).map(|[_]| ()))?;
        assert_close(&weights.get("running_mean")?.get()?, &[100.0], 0.0);
        assert_close(&weights.get("running_var")?.get()?, &[2.0], 0.0);
        Ok(())
    })
}
