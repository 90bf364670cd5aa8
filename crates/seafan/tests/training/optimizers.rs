use seafan::prelude::*;

use crate::{assert_close, assert_fails, on_each_device};

fn ones(weights: &Weights, name: &str) -> State {
    weights.parameter(name, [1], Init::Constant(1.0)).state().unwrap().clone()
}

/// A program that steps down the sum of `state`, whose gradient is 1.
fn descend(
    optimizer: &dyn Optimizer,
    state: &State,
    weights: &Weights,
    device: &dyn Device,
) -> Result<impl FnMut() -> Result<Tensor> + use<>> {
    let (g, state) = (Graph::new(), state.clone());
    let updates = optimizer.minimize(g.state(&state).sum(..), weights);
    let mut step = g.compile([], []).with(updates).on(device)?;
    Ok(move || step.run([]).and_then(|[]| state.get()))
}

/// The expected values are those of `torch.optim`, in `f64`.
#[test]
fn ten_steps_agree_with_pytorch() -> Result<()> {
    let adam = Adam::new(0.05).betas(0.5, 0.0).epsilon(0.01).weight_decay(0.1);
    let adamw = AdamW::new(0.05).betas(0.8, 0.9).epsilon(0.01).weight_decay(0.5);
    let sgd = Sgd::new(0.05).momentum(0.9).weight_decay(0.1);
    let cases: [(&dyn Optimizer, _); 6] = [
        (&Sgd::new(0.05), [1.2373208251, -0.625178221707, -0.42567044877]),
        (&sgd, [1.11077311416, 1.27083729887, -0.101927323485]),
        (&Adam::new(0.05), [1.33061404665, -1.49226084427, -0.24868892196]),
        (&adam, [1.27902103649, -1.53524456138, -0.259826421399]),
        (&AdamW::new(0.05), [1.3292695812, -1.48348106282, -0.248794686616]),
        (&adamw, [1.19947772246, -1.10217243335, -0.248669799473]),
    ];
    on_each_device(|device| {
        for (optimizer, expected) in cases {
            for (dtype, tolerance) in [(F64, 1e-10), (F32, 1e-5)] {
                let (weights, g) = (Weights::seeded(0).with_dtype(dtype), Graph::new());
                let w = weights.parameter("w", [3], Init::Constant(0.0));
                w.state()?.set(Tensor::new([3], [1.0, -2.0, 0.25])?.cast(dtype)?)?;
                let loss = (w.var(&g).square() + (w.var(&g) * 3).sin()).sum(..);
                let updates = optimizer.minimize(loss, &weights);
                let mut step = g.compile([], []).with(updates).on(device)?;
                (0..10).try_for_each(|_| step.run([]).map(|[]| ()))?;
                assert_close(&w.state()?.get()?, &expected, tolerance);
            }
        }
        Ok(())
    })
}

#[test]
fn programs_share_the_state_and_follow_the_rate() -> Result<()> {
    on_each_device(|device| {
        let (weights, adam) = (Weights::seeded(0), Adam::new(0.1));
        let w = ones(&weights, "w");
        let mut first = descend(&adam, &w, &weights, device)?;
        assert_close(&first()?, &[0.9], 1e-6);
        assert_close(&descend(&adam, &w, &weights, device)?()?, &[0.8], 1e-6);
        adam.set_rate(&weights, 0.5)?;
        assert_close(&first()?, &[0.3], 1e-6);
        assert_eq!(adam.rate(&weights)?, 0.5);
        assert_eq!(weights.get("training/adam/step")?.get()?, Tensor::scalar(3i64));

        assert_fails(descend(&Adam::new(0.2), &w, &weights, device), &["set_rate", "named"]);
        assert_close(
            &descend(&Adam::new(0.2).named("late"), &w, &weights, device)?()?,
            &[0.1],
            1e-5,
        );
        Ok(())
    })
}

#[test]
fn unused_frozen_and_other_parameters_are_left_alone() -> Result<()> {
    on_each_device(|device| {
        let (weights, g) = (Weights::seeded(0), Graph::new());
        let names = ["a.used", "a.idle", "a.unused", "a.stopped", "a.frozen", "b.other"];
        let states = names.map(|name| ones(&weights, name));
        let [used, idle, _, stopped, frozen, other] = states.each_ref().map(|own| g.state(own));
        weights.at("a.frozen").set_trainable(false)?;
        let loss = (used + idle * 0.0 + stopped.stop_gradient() + frozen + other).sum(..);
        let updates = AdamW::new(0.1).weight_decay(1.0).minimize(loss, &weights.at("a"));
        let [] = g.compile([], []).with(updates).on(device)?.run([])?;
        for (state, expected) in states.iter().zip([0.8, 0.9, 1.0, 1.0, 1.0, 1.0]) {
            assert_close(&state.get()?, &[expected], 1e-6);
        }
        Ok(())
    })
}

#[test]
fn half_precision_parameters_have_f32_moments() -> Result<()> {
    on_each_device(|device| {
        for dtype in [F16, BF16] {
            let weights = Weights::seeded(0).with_dtype(dtype);
            let value = descend(&Adam::new(0.25), &ones(&weights, "w"), &weights, device)?()?;
            assert_eq!(value, Tensor::new([1], [0.75])?.cast(dtype)?);
            assert_eq!(
                weights.get("training/adam/square/w")?.get()?,
                Tensor::new([1], [0.001f32])?
            );
        }
        Ok(())
    })
}

#[test]
fn given_gradients_apply_and_moments_skip_the_subnormals() -> Result<()> {
    on_each_device(|device| {
        let (weights, g) = (Weights::seeded(0), Graph::new());
        let (w, gradient) = (ones(&weights, "w"), g.input("gradient", F32, [1]));
        let updates = Adam::new(0.1).apply(&[(w.clone(), gradient)], &weights);
        let mut step = g.compile([gradient], []).with(updates).on(device)?;
        let [] = step.run([&Tensor::new([1], [1e-19f32])?])?;
        assert_close(&weights.get("training/adam/mean/w")?.get()?, &[1e-20], 1e-6);
        assert_close(&weights.get("training/adam/square/w")?.get()?, &[0.0], 0.0);
        Ok(())
    })
}

#[test]
fn mistakes_are_errors() {
    let (weights, g) = (Weights::seeded(0), Graph::new());
    let w = ones(&weights, "w");
    let compile = |updates| g.compile([], []).with(updates).on(Interpreter);
    let options: [(&dyn Optimizer, _); 6] = [
        (&Sgd::new(-1.0), "learning rate"),
        (&Sgd::new(0.1).momentum(1.0), "momentum"),
        (&Sgd::new(0.1).weight_decay(f64::NAN), "weight decay"),
        (&Adam::new(f64::INFINITY), "learning rate"),
        (&Adam::new(0.1).betas(0.9, 1.0), "second beta"),
        (&AdamW::new(0.1).epsilon(0.0), "epsilon"),
    ];
    for (optimizer, option) in options {
        let updates = optimizer.minimize(g.state(&w).sum(..), &weights);
        assert_fails(compile(updates), &[option, "training/optimizers.rs"]);
    }
    let (sgd, constant) = (Sgd::new(0.1), g.scalar(F32, 1));
    let stranger = ones(&Weights::seeded(0), "stranger");
    assert_fails(compile(sgd.minimize(g.state(&w), &weights)), &["only a scalar"]);
    assert_fails(compile(sgd.minimize(constant, &weights)), &["no trainable parameter"]);
    assert_fails(compile(sgd.apply(&[(w, constant)], &weights)), &["its gradient is f32[]"]);
    assert_fails(compile(sgd.apply(&[(stranger, constant)], &weights)), &["is no parameter"]);
    assert_fails(sgd.set_rate(&weights, f64::NAN), &["learning rate"]);
    assert_eq!(weights.entries().len(), 2);
}
