use seafan::prelude::*;

use crate::{assert_close, assert_fails, on_each_device, wave};

#[test]
fn it_finds_the_least_squares_of_a_badly_scaled_problem() -> Result<()> {
    on_each_device(|device| {
        let (weights, g) = (Weights::seeded(0).with_dtype(F64), Graph::new());
        let (w, x) = (weights.parameter("w", [3], Init::Constant(0.0)), g.input("x", F64, [20, 3]));
        let features = (x * 9).sin() * g.constant(Tensor::new([3], [100.0, 1.0, 0.1])?);
        let target = features.matmul(g.constant(Tensor::new([3], [1.0, -2.0, 3.0])?));
        let (loss, given) = (mse(features.matmul(w.var(&g)), target), wave(F64, [20, 3], 0));
        let stopped = Lbfgs::new().iterations(2).minimize(loss, [(x, &given)], &weights, device)?;
        assert!(!stopped.converged && stopped.iterations == 2);
        let found =
            Lbfgs::new().tolerance(1e-10).minimize(loss, [(x, &given)], &weights, device)?;
        assert!(found.converged && found.evaluations < 60, "{found:?}");
        assert_close(&w.state()?.get()?, &[1.0, -2.0, 3.0], 1e-7);
        Ok(())
    })
}

#[test]
fn it_backs_away_from_nan_and_refuses_what_it_cannot_search() -> Result<()> {
    let (weights, g) = (Weights::seeded(0).with_dtype(F64), Graph::new());
    let w = weights.parameter("w", [], Init::Constant(0.5));
    let minimize = |loss| Lbfgs::new().minimize(loss, [], &weights, Interpreter);
    // The first trial is at -0.5.
    minimize(w.var(&g) * 100 - w.var(&g).log())?;
    assert_close(&w.state()?.get()?, &[0.01], 1e-6);
    assert_fails(minimize((-w.var(&g)).log()), &["at the start"]);
    assert_fails(minimize(weights.random().normal(&g, F64, [0; 0]) * &w), &["at random"]);
    Ok(())
}
