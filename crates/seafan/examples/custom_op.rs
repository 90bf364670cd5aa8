//! An operation of our own: the solution `E` of Kepler's equation `M = E - e sin E`, by Newton's
//! method. Its derivative needs no loop. Descent through it recovers an orbit's eccentricity, 0.6,
//! to within 0.0001.

use seafan::graph::{Check, CustomOp, Type, ensure};
use seafan::prelude::*;
use seafan::tensor::TensorViewMut;

#[derive(Debug, PartialEq, Hash)]
struct Kepler;

impl CustomOp<2> for Kepler {
    const NAME: &'static str = "kepler";

    fn types(&self, [times, eccentricity]: [&Type; 2]) -> Check<[Type; 1]> {
        ensure!(times.dtype == F64, "the times must be f64");
        eccentricity.unify(&Type::new(F64, shape![]))?;
        Ok([times.clone()])
    }

    fn evaluate(
        &self,
        [times, e]: &[TensorView; 2],
        [angles]: &mut [TensorViewMut; 1],
    ) -> Check<()> {
        let e = e.as_slice::<f64>()?[0];
        ensure!(e.abs() < 1.0, "an orbit with eccentricity {e} is not closed");
        for (time, angle) in times.as_slice::<f64>()?.iter().zip(angles.as_mut_slice::<f64>()?) {
            let newton = |own: f64, _| own - (own - e * own.sin() - time) / (1.0 - e * own.cos());
            *angle = (0..12).fold(time + e * time.sin(), newton);
        }
        Ok(())
    }

    fn backward<'g>(
        &self,
        [_, e]: [Var<'g>; 2],
        [angles]: [Var<'g>; 1],
        [d]: [Var<'g>; 1],
    ) -> Check<[Option<Var<'g>>; 2]> {
        let by_time = d / (1.0 - e * angles.cos());
        Ok([Some(by_time), Some((by_time * angles.sin()).sum(..))])
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (weights, g) = (Weights::seeded(0).with_dtype(F64), Graph::new());
    let eccentricity = weights.parameter("eccentricity", [], Init::Constant(0.1));
    let seen = Tensor::from_fn([50], |at| at as f64 / 8.0)?;
    let times = Tensor::from_fn([50], |at| at as f64 / 8.0 - 0.6 * (at as f64 / 8.0).sin())?;

    let (times, e) = (g.constant(times), eccentricity.var(&g));
    let [angles] = g.custom(Kepler, [times, e]);
    GradientCheck::new().order(2).run(angles, &[times, e])?;

    let loss = mse(angles, g.constant(seen));
    let mut step =
        g.compile([], []).with(Sgd::new(0.3).minimize(loss, &weights)).on(Cpu::default())?;
    for _ in 0..100 {
        let [] = step.run([])?;
    }
    let found = e.item::<f64>()?;
    println!("eccentricity {found:.6}");
    if (found - 0.6).abs() < 1e-4 { Ok(()) } else { Err("it should be 0.6".into()) }
}
