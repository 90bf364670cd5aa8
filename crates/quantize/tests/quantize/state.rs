//! Graphs that draw random numbers, or that keep other state.

use seafan_graph::{Graph, Random, State};
use seafan_nn::{Layer, Linear, Weights};
use seafan_tensor::DType::F32;

use crate::*;

#[test]
fn noise_is_drawn_anew_for_each_run() -> Result<()> {
    let (g, random) = (Graph::new(), Random::seeded("random", 0));
    let x = g.input("x", F32, [1, 4]);
    let y = Linear::new(&Weights::seeded(0), 4, 500).forward(x) + random.normal(&g, F32, [1, 500]);
    let small = quantize(x, y, &noise([20, 4], 0))?;
    assert!(small.report.worst_error() < 0.02, "{}", small.report);
    let [first, second] = [0; 2].map(|_| run(x, small.outputs[0], &noise([1, 4], 1)).unwrap());
    // The difference of two standard normal numbers has the variance 2.
    let variance = first.iter().zip(second).map(|(a, b)| (a - b).powi(2)).sum::<f64>() / 500.0;
    assert!((variance - 2.0).abs() < 0.4, "{variance}");
    Ok(())
}

#[test]
fn a_graph_that_remembers_is_refused() {
    let (g, total) = (Graph::new(), State::new("total", noise([1, 4], 0)));
    let x = g.input("x", F32, [1, 4]);
    let y = Linear::new(&Weights::seeded(0), 4, 2).forward((x + &total).updating(&total, x));
    assert_fails(quantize(x, y, &noise([20, 4], 0)), "keeps `total` from one run to the next");
}
