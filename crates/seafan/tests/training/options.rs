//! The options that all optimizers have.

use seafan::nn::Configured;
use seafan::prelude::*;

use crate::optimizers::{agree_with_pytorch, bumpy, descend, ones};
use crate::{assert_close, assert_fails, on_each_device, snapshot, wave};

/// In PyTorch, the penalties were added to the loss, and `torch.nn.utils` clipped the gradients.
#[test]
fn penalties_and_clipping_agree_with_pytorch_in_any_order() -> Result<()> {
    let (sgd, adamw) = (|| Sgd::new(0.05).momentum(0.5), || AdamW::new(0.05).weight_decay(0.5));
    let (cosine, all) =
        (|| Schedule::cosine(10), [1.12220443072, -1.48123773519, -0.0418938379854]);
    agree_with_pytorch(&[
        (&sgd().l1_penalty(0.3).l2_penalty(0.2), [1.16011829805, -0.358541512677, -0.37941608444]),
        (&sgd().clip_value(0.8), [1.24143173938, -1.279921875, -0.449520505943]),
        (&sgd().clip_norm(1.5), [1.25166063143, -1.13415560876, -0.475200308355]),
        (
            &adamw()
                .l1_penalty(0.3)
                .l2_penalty(0.2)
                .clip_value(1.2)
                .clip_norm(1.5)
                .schedule(cosine()),
            all,
        ),
        (
            &adamw()
                .schedule(cosine())
                .clip_norm(1.5)
                .named("other")
                .clip_value(1.2)
                .l2_penalty(0.2)
                .l1_penalty(0.3),
            all,
        ),
    ])
}

/// In PyTorch, these were two optimizers with two groups each, and one `clip_grad_norm_`.
#[test]
fn groups_agree_with_pytorch() -> Result<()> {
    let head = Sgd::new(0.2).momentum(0.5).weight_decay(0.1).schedule(Schedule::step(4, 0.5));
    let optimizer = AdamW::new(0.05)
        .weight_decay(0.5)
        .clip_norm(1.0)
        .group("head", head)
        .scale_rate(Selection::named("b*y") & !Selection::biases_and_norms(), 0.5)
        .schedule(Schedule::exponential(0.9))
        .no_decay(Selection::biases_and_norms())
        .freeze("stem");
    let cases: [(_, &[usize], _); 5] = [
        ("body.bias", &[2], [-0.326316704406, 1.28863861318]),
        ("body.weight", &[1, 2], [0.933654375516, 0.236111450034]),
        ("head.bias", &[2], [1.18174766667, -0.423595221607]),
        ("head.weight", &[1, 2], [-0.425497597809, -0.390634798861]),
        ("stem.weight", &[1, 2], [-0.756802495308, -0.550685542598]),
    ];
    on_each_device(|device| {
        let (weights, g) = (Weights::seeded(0).with_dtype(F64), Graph::new());
        let mut loss = g.scalar(F64, 0);
        for (phase, (name, shape, _)) in cases.iter().enumerate() {
            let parameter = weights.parameter(name, shape, Init::Constant(0.0));
            parameter.state()?.set(wave(F64, shape, phase))?;
            loss = loss + bumpy(parameter.var(&g));
        }
        let mut step = g.compile([], []).with(optimizer.minimize(loss, &weights)).on(device)?;
        (0..10).try_for_each(|_| step.run([]).map(|[]| ()))?;
        for (name, _, expected) in &cases {
            assert_close(&weights.get(name)?.get()?, expected, 1e-10);
        }
        assert!(weights.get("training/adamw/mean/stem.weight").is_err());
        Ok(())
    })
}

#[test]
fn groups_follow_a_new_rate_and_penalties_spare_what_has_no_decay() -> Result<()> {
    let (weights, g) = (Weights::seeded(0), Graph::new());
    let all = g.concat(0, &["a", "b", "c", "d"].map(|name| g.state(&ones(&weights, name))));
    let inner = Sgd::new(0.25).freeze("c");
    let optimizer = Sgd::new(0.5)
        .l1_penalty(1.0)
        .l2_penalty(2.0)
        .no_decay("d")
        .group(Selection::named("b") | "c", inner);
    let mut step =
        g.compile([], []).with(optimizer.minimize(all.sum(..), &weights)).on(Cpu::default())?;
    optimizer.set_rate(&weights, 0.125)?;
    let [] = step.run([])?;
    assert_close(&all.eval()?, &[0.5, 0.75, 1.0, 0.875], 0.0);
    Ok(())
}

#[test]
fn a_norm_too_large_to_square_is_clipped() -> Result<()> {
    on_each_device(|device| {
        let (weights, g) = (Weights::seeded(0), Graph::new());
        let (w, gradient) = (ones(&weights, "w"), g.input("gradient", F32, [1]));
        let updates = Sgd::new(1.0).clip_norm(0.25).apply(&[(w.clone(), gradient)], &weights);
        let mut step = g.compile([gradient], []).with(updates).on(device)?;
        for gradient in [0.0, 1e30f32] {
            let [] = step.run([&Tensor::new([1], [gradient])?])?;
        }
        assert_close(&w.get()?, &[0.75], 1e-6);
        Ok(())
    })
}

#[test]
fn small_batches_of_any_sizes_accumulate_to_one_large_batch() -> Result<()> {
    let (x, y) = (wave(F64, [7, 3], 0), wave(F64, [7, 2], 1));
    let train = |parts: &[&[usize]], device: &dyn Device| -> Result<Weights> {
        let (weights, g) = (Weights::seeded(0).with_dtype(F64), Graph::new());
        let inputs =
            [("x", 3), ("y", 2)].map(|(name, width)| g.input(name, F64, shape!["batch", width]));
        let loss = mse(Linear::new(&weights, 3, 2).forward(inputs[0]), inputs[1]);
        let optimizer =
            AdamW::new(0.1).clip_norm(0.5).accumulate(parts.len()).schedule(Schedule::warm_up(3));
        let updates = optimizer.minimize(loss, &weights);
        let mut step = g.compile(inputs, []).with(updates).on(device)?;
        for _ in 0..4 {
            let before = lasting(&weights);
            for rows in parts {
                assert_eq!(lasting(&weights), before);
                let [] = step.run([&x.rows(rows)?, &y.rows(rows)?])?;
            }
        }
        assert_eq!(step.report().unwrap().interpreted_steps(), 0, "{step}");
        Ok(weights)
    };
    let whole = lasting(&train(&[&[0, 1, 2, 3, 4, 5, 6]], &Cpu::default())?);
    let parts = lasting(&train(&[&[0, 1, 2, 3], &[], &[4, 5], &[6]], &Cpu::default())?);
    assert_eq!(parts.len(), whole.len());
    parts
        .iter()
        .zip(&whole)
        .for_each(|(own, other)| assert_close(&own.1, &other.1.cast_to_vec(), 1e-11));
    Ok(())
}

#[test]
fn batches_of_32_and_5_give_the_gradient_of_all_37() -> Result<()> {
    type Loss = for<'g> fn(Var<'g>, Var<'g>) -> Var<'g>;
    // The slopes are the numbers from 1 to 37, whose mean is 19. Those above 30 have the mean 34.
    let losses: [(Loss, f64); 4] = [
        (|w, x| (w * x).mean(..), 19.0),
        (|w, x| (w * x).mean(..) + w.square(), 19.0),
        (|w, x| x.greater(30).select(w * x, 0).sum(..) / x.greater(30).cast(F64).sum(..), 34.0),
        (|w, x| (w * x).sum(..), 19.0 * 37.0 / 2.0),
    ];
    let batches = [(1, 32), (33, 5)]
        .map(|(first, len)| Tensor::from_fn([len], |at| (first + at) as f64).unwrap());
    for (number, (loss, slope)) in losses.into_iter().enumerate() {
        let (weights, g) = (Weights::seeded(0).with_dtype(F64), Graph::new());
        let (w, x) =
            (weights.parameter("w", [], Init::Constant(0.0)), g.input("x", F64, ["batch"]));
        let (sgd, loss) = (Sgd::new(1.0).accumulate(2), loss(w.var(&g), x));
        let by_hand = (number == 0).then(|| sgd.apply(&weights.gradients(loss).unwrap(), &weights));
        for updates in by_hand.into_iter().chain([sgd.minimize(loss, &weights)]) {
            w.state()?.set(Tensor::scalar(0.0))?;
            let mut step = g.compile([x], []).with(updates).on(Cpu::default())?;
            batches.iter().try_for_each(|batch| step.run([batch]).map(|[]| ()))?;
            assert_close(&w.state()?.get()?, &[-slope], 1e-12);
        }
    }
    let weights = Weights::seeded(0).with_dtype(F64);
    let (w, eager) = (weights.parameter("w", [], Init::Constant(0.0)), Eager::new(Cpu::default()));
    for batch in batches {
        let sgd = Sgd::new(1.0).accumulate(2);
        eager.train(|g| Ok(sgd.minimize((g.constant(batch) * &w).mean(..), &weights)))?;
    }
    assert_close(&w.state()?.get()?, &[-19.0], 1e-12);
    Ok(())
}

/// All state but the sums of accumulation.
fn lasting(weights: &Weights) -> Vec<(String, Tensor)> {
    let is_sum =
        |name: &str| ["accumulated", "batches", "examples"].iter().any(|own| name.contains(own));
    snapshot(weights).into_iter().filter(|(name, _)| !is_sum(name)).collect()
}

#[test]
fn half_precision_gradients_accumulate_in_f32() -> Result<()> {
    on_each_device(|device| {
        let weights = Weights::seeded(0).with_dtype(BF16);
        let mut step =
            descend(&Sgd::new(0.25).accumulate(300), &ones(&weights, "w"), &weights, device)?;
        (0..299).try_for_each(|_| step().map(|value| assert_close(&value, &[1.0], 0.0)))?;
        assert_close(&step()?, &[0.75], 0.0);
        Ok(())
    })
}

#[test]
fn mistakes_are_errors() {
    let weights = Weights::seeded(0);
    let (w, sgd) = (ones(&weights, "head.w"), || Sgd::new(0.1));
    ones(&weights, "body.w");
    let cases: [(Configured, _); 13] = [
        (sgd().clip_norm(0.0), "limit"),
        (sgd().l1_penalty(-1.0), "penalty"),
        (sgd().accumulate(0), "at least 1 batch"),
        (sgd().clip_norm(1.0).accumulate(2).clip_norm(2.0), "`clip_norm` is given twice"),
        (sgd().scale_rate("head", f64::NAN), "factor"),
        (sgd().freeze("hea"), "`hea` selects no parameter"),
        (sgd().freeze("head"), "frozen"),
        (sgd().group("head", sgd().no_decay("body")), "`body` selects no parameter"),
        (sgd().group("head", sgd()).group("*.w", sgd()), "`head.w` is in two groups"),
        (sgd().group("head", sgd().accumulate(2)), "`accumulate` is for the whole"),
        (sgd().group("head", sgd().momentum(2.0)), "momentum"),
        (sgd().group("head", Sgd::new(-1.0)), "learning rate"),
        (Sgd::new(0.0).group("head", sgd()), "can't be 0"),
    ];
    for (optimizer, part) in cases {
        assert_fails(descend(&optimizer, &w, &weights, &Interpreter), &[part]);
    }
}
