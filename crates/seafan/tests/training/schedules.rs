use seafan::prelude::*;

use crate::optimizers::{descend, ones};
use crate::{assert_close, assert_fails, on_each_device};

/// The expected rates are those of `torch.optim.lr_scheduler`, but for the last schedule's.
#[test]
fn steps_follow_pytorchs_schedules() -> Result<()> {
    let third = 1.0 / 3.0;
    let cases = [
        (Schedule::step(3, 0.5), [1.0, 1.0, 1.0, 0.5, 0.5, 0.5, 0.25]),
        (Schedule::exponential(0.9), [1.0, 0.9, 0.81, 0.729, 0.6561, 0.59049, 0.531441]),
        (Schedule::linear(4, 0.2, 0.8), [0.2, 0.35, 0.5, 0.65, 0.8, 0.8, 0.8]),
        (
            Schedule::cosine_to(6, 0.1),
            [1.0, 0.939711431703, 0.775, 0.55, 0.325, 0.160288568297, 0.1],
        ),
        (
            Schedule::cosine(4).after_warm_up(3),
            [third, 2.0 * third, 1.0, 1.0, 0.853553390593, 0.5, 0.146446609407],
        ),
        (Schedule::new(|taken| 6 / (taken + 1)), [6.0, 3.0, 2.0, 1.5, 1.2, 1.0, 6.0 / 7.0]),
    ];
    on_each_device(|device| {
        for (schedule, factors) in &cases {
            let weights = Weights::seeded(0).with_dtype(F64);
            let optimizer = Sgd::new(2.0).schedule(schedule.clone());
            let mut step = descend(&optimizer, &ones(&weights, "w"), &weights, device)?;
            let mut expected = 1.0;
            for factor in factors {
                let rate = Tensor::scalar(optimizer.scheduled_rate(&weights)?);
                assert_close(&rate, &[2.0 * factor], 1e-10);
                expected -= 2.0 * factor;
                assert_close(&step()?, &[expected], 1e-10);
            }
            assert_eq!(optimizer.rate(&weights)?, 2.0);
        }
        Ok(())
    })
}

#[test]
fn schedules_stay_at_their_end_and_multiply() -> Result<()> {
    assert_eq!(Schedule::cosine(4).at(6)?, 0.0);
    assert_eq!(Schedule::warm_up(4).at(100)?, 1.0);
    assert_eq!(Schedule::exponential(0.0).after_warm_up(0).at(0)?, 1.0);
    let both = Sgd::new(1.0).schedule(Schedule::warm_up(4)).schedule(Schedule::warm_up(2));
    assert_eq!(both.scheduled_rate(&Weights::seeded(0))?, 0.125);
    Ok(())
}

/// The expected rates are those of `ReduceLROnPlateau`. Each loss is seen by a new run.
#[test]
fn a_plateau_agrees_with_pytorch_and_resumes() -> Result<()> {
    let (sgd, plateau) =
        (Sgd::new(1.0), Plateau::new(0.5, 1).threshold(0.1).cooldown(1).min_rate(0.2));
    let losses = [5.0, 4.0, 3.9, 3.8, 3.7, 3.7, 3.0, 3.0, 3.0, 3.0, 3.0, 3.0, 3.0, 3.0];
    let rates = [1.0, 1.0, 1.0, 0.5, 0.5, 0.5, 0.5, 0.5, 0.25, 0.25, 0.25, 0.2, 0.2, 0.2];
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    Weights::seeded(0).save(&file)?;
    for (loss, rate) in losses.into_iter().zip(rates) {
        let weights = Weights::seeded(0);
        weights.load(&file)?;
        plateau.observe(loss, &sgd, &weights)?;
        assert_eq!(sgd.rate(&weights)?, rate);
        weights.save(&file)?;
    }
    Ok(())
}

#[test]
fn mistakes_are_errors() {
    let weights = Weights::seeded(0);
    let w = ones(&weights, "w");
    let cases = [
        (Schedule::cosine(0), "at least 1 step"),
        (Schedule::warm_up(2).then(2, Schedule::step(0, 0.5)), "at least 1 step"),
        (Schedule::exponential(-0.5), "factor"),
        (Schedule::linear(2, 1.0, f64::NAN), "factor"),
        (Schedule::new(|taken| taken.unsqueeze(0)), "must give a scalar"),
        (Schedule::new(|taken| taken.matmul(taken)), "takes no scalars"),
    ];
    for (schedule, part) in cases {
        assert_fails(
            descend(&Sgd::new(0.1).schedule(schedule), &w, &weights, &Interpreter),
            &[part],
        );
    }
    assert_fails(Plateau::new(1.0, 2).observe(1.0, &Sgd::new(0.1), &weights), &["factor"]);
}
