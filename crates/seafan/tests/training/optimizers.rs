use seafan::prelude::*;

use crate::{assert_close, assert_fails, on_each_device};

pub fn ones(weights: &Weights, name: &str) -> State {
    weights.parameter(name, [1], Init::Constant(1.0)).state().unwrap().clone()
}

/// A program that steps down the sum of `state`, whose gradient is 1.
pub fn descend(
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
    let rmsprop =
        RmsProp::new(0.01).alpha(0.9).epsilon(0.01).momentum(0.5).centered().weight_decay(0.1);
    let adagrad =
        AdaGrad::new(0.05).rate_decay(0.1).initial_sum(0.5).epsilon(0.01).weight_decay(0.1);
    agree_with_pytorch(&[
        (&Sgd::new(0.05), [1.2373208251, -0.625178221707, -0.42567044877]),
        (&sgd, [1.11077311416, 1.27083729887, -0.101927323485]),
        (&Adam::new(0.05), [1.33061404665, -1.49226084427, -0.24868892196]),
        (&adam, [1.27902103649, -1.53524456138, -0.259826421399]),
        (&AdamW::new(0.05), [1.3292695812, -1.48348106282, -0.248794686616]),
        (&adamw, [1.19947772246, -1.10217243335, -0.248669799473]),
        (&sgd.clone().nesterov(), [1.20818704798, -0.544398612017, -0.426950092588]),
        (&RmsProp::new(0.01), [1.24430669266, -1.36307063451, -0.236511824019]),
        (&rmsprop, [1.23430319427, -1.54662560873, -0.156819932548]),
        (&AdaGrad::new(0.05), [1.20315330878, -1.72000286873, -0.00791410544031]),
        (&adagrad, [1.1511524784, -1.80666531131, 0.0534154967846]),
    ])
}

/// A loss with several minima: `Σ w² + sin 3w`.
pub fn bumpy(w: Var<'_>) -> Var<'_> {
    (w.square() + (w * 3).sin()).sum(..)
}

/// Takes ten steps down [`bumpy`] with each optimizer, from `[1, -2, 0.25]`.
pub fn agree_with_pytorch(cases: &[(&dyn Optimizer, [f64; 3])]) -> Result<()> {
    on_each_device(|device| {
        for (optimizer, expected) in cases {
            for (dtype, tolerance) in [(F64, 1e-10), (F32, 2e-5)] {
                let (weights, g) = (Weights::seeded(0).with_dtype(dtype), Graph::new());
                let w = weights.parameter("w", [3], Init::Constant(0.0));
                w.state()?.set(Tensor::new([3], [1.0, -2.0, 0.25])?.cast(dtype)?)?;
                let updates = optimizer.minimize(bumpy(w.var(&g)), &weights);
                let mut step = g.compile([], []).with(updates).on(device)?;
                (0..10).try_for_each(|_| step.run([]).map(|[]| ()))?;
                assert_close(&w.state()?.get()?, expected, tolerance);
            }
        }
        Ok(())
    })
}

/// The point after each of so many steps down `loss`, from `[1, 1]`.
fn path(
    optimizer: &dyn Optimizer,
    loss: for<'g> fn(Var<'g>, Var<'g>) -> Var<'g>,
    steps: usize,
    device: &dyn Device,
) -> Result<Vec<Tensor>> {
    let (weights, g) = (Weights::seeded(0).with_dtype(F64), Graph::new());
    let [a, b] = ["a", "b"].map(|name| g.state(&ones(&weights, name)));
    let updates = optimizer.minimize(loss(a, b).sum(..), &weights);
    let mut step = g.compile([], []).with(updates).on(device)?;
    (0..steps).map(|_| step.run([]).and_then(|[]| g.concat(0, &[a, b]).eval())).collect()
}

#[test]
fn barzilai_borwein_takes_one_rate_from_the_curvature_of_all_parameters() -> Result<()> {
    on_each_device(|device| {
        // The first move is s = -(1, 100) / 1000, and the gradient changes by y = -(1, 10⁴) / 1000.
        let optimizer = BarzilaiBorwein::new(1e-3);
        let points = path(&optimizer, |a, b| (a * a + b * b * 100) / 2, 12, device)?;
        let rate = (1.0 + 1e6) / (1.0 + 1e8);
        assert_close(&points[0], &[0.999, 0.9], 1e-14);
        assert_close(&points[1], &[0.999 * (1.0 - rate), 0.9 * (1.0 - 100.0 * rate)], 1e-8);
        assert!(
            points[11].cast_to_vec::<f64>().iter().all(|own| own.abs() < 1e-12),
            "{}",
            points[11]
        );

        let halved = BarzilaiBorwein::new(0.1).schedule(Schedule::exponential(0.5));
        assert_close(&path(&halved, |a, b| a * a + b * b, 2, device)?[1], &[0.4, 0.4], 1e-14);
        Ok(())
    })
}

#[test]
fn barzilai_borwein_is_safe_where_the_curvature_is_not_positive() -> Result<()> {
    on_each_device(|device| {
        let optimizer = BarzilaiBorwein::new(0.25).max_rate(2.0);
        let last = |loss| path(&optimizer, loss, 3, device).map(|points| points[2].clone());
        assert_close(&last(|a, b| a + b * 2)?, &[0.25, -0.5], 0.0);
        assert_close(&last(|a, b| -(a * a + b * b))?, &[3.375, 3.375], 0.0);
        assert_close(&last(|a, b| (a - b).square())?, &[1.0, 1.0], 0.0);
        assert_close(&last(|a, b| a + a * a * 1e-12 + b * 0.0)?, &[-3.25, 1.0], 1e-10);
        Ok(())
    })
}

#[test]
fn centered_rmsprop_survives_a_steady_gradient() -> Result<()> {
    on_each_device(|device| {
        for alpha in [0.1, 0.3, 0.7] {
            let weights = Weights::seeded(0);
            let optimizer = RmsProp::new(1e-9).alpha(alpha).centered().weight_decay(1e-3);
            let mut step = descend(&optimizer, &ones(&weights, "w"), &weights, device)?;
            for _ in 0..100 {
                assert!(step()?.item::<f32>()?.is_finite());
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
    let options: [(&dyn Optimizer, _); 10] = [
        (&Sgd::new(0.1).nesterov(), "needs a momentum"),
        (&RmsProp::new(0.1).alpha(1.0), "alpha"),
        (&AdaGrad::new(0.1).initial_sum(-1.0), "initial sum"),
        (&BarzilaiBorwein::new(0.0), "learning rate"),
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
