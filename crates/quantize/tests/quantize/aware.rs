//! Quantization-aware training.

use seafan_graph::{Graph, shape};
use seafan_nn::{Adam, BatchNorm, Conv, Layer, Linear, Optimizer, Weights, mse};
use seafan_tensor::DType::F32;

use crate::*;

#[test]
fn it_trains_and_converts_to_what_it_simulated() -> Result<()> {
    let (g, w, data) = (Graph::new(), Weights::seeded(0), noise([64, 2, 4, 4], 0));
    let x = g.input("x", F32, shape!["batch", 2, 4, 4]);
    let inner = Conv::new(&w.at("conv"), 2, 6, [3, 3]).forward(x);
    let inner = BatchNorm::new(&w.at("norm"), 6).forward(inner).relu();
    let inner = inner + Conv::new(&w.at("mix"), 6, 6, [1, 1]).forward(inner);
    let joined = g.concat(1, &[inner.flatten(1), inner.max_pool(2).flatten(1).tanh()]);
    let y = Linear::new(&w.at("head"), 30, 3).forward(joined);

    let mut simulated = Quantizer::new([x], [y]).simulate()?;
    assert_fails(simulated.convert([("x", &data)], cpu()), "train the simulated graph first");
    let fake = simulated.outputs.remove(0);
    let loss = mse(fake, x.flatten(1).matmul(g.constant(noise([32, 3], 1))) * 0.2);
    let (first, updates) = (w.get("conv.weight")?.get()?, Adam::new(0.01).minimize(loss, &w));
    let mut step = g.compile([x], [loss]).with(updates).on(cpu())?;
    let losses = (0..300).map(|_| step.run([&data]).map(|[loss]| loss.cast_to_vec::<f64>()[0]));
    let losses = losses.collect::<Result<Vec<_>>>()?;
    assert!(losses[299] < losses[0] / 50.0, "{} to {}", losses[0], losses[299]);
    assert_ne!(w.get("conv.weight")?.get()?, first);

    // Evaluation moves no range, even on data that leaves them.
    let ranges = || simulated.ranges().map(|state| state.get().unwrap()).collect::<Vec<_>>();
    let (before, other) = (ranges(), (g.constant(noise([200, 2, 4, 4], 2)) * 1.2).eval()?);
    let expected = run(x, fake, &other)?;
    assert_eq!(ranges(), before);

    let small = simulated.convert([("x", &data)], cpu())?;
    let step = f64::from(integer_throughout(x, &small).pop().unwrap().output.encoding.scale());
    let actual = run(x, small.outputs[0], &other)?;
    let apart = actual.iter().zip(&expected).map(|(a, b)| ((a - b) / step).abs().round());
    let apart: Vec<_> = apart.collect();
    assert!(apart.iter().all(|&steps| steps <= 2.0), "{apart:?}");
    assert!(
        apart.iter().filter(|&&steps| steps == 0.0).count() > apart.len() * 85 / 100,
        "{apart:?}"
    );
    assert!(distance(&expected, &actual) < distance(&expected, &run(x, y, &other)?) / 4.0);
    Ok(())
}

#[test]
fn gradients_pass_the_rounding_and_stop_at_the_range() -> Result<()> {
    let g = Graph::new();
    let x = g.input("x", F32, [3, 1]);
    let simulated =
        Quantizer::new([x], [x.matmul(g.constant(Tensor::new([1, 1], [2f32])?))]).simulate()?;
    let y = simulated.outputs[0];
    let mut learn = g.compile([x], [y]).training(true).on(cpu())?;
    let ends = || simulated.ranges().next().unwrap().get().unwrap().cast_to_vec::<f32>();

    let [_] = learn.run([&Tensor::new([3, 1], [0f32, 1., 255.])?])?;
    assert_eq!(ends(), [0., 255.]);
    let beyond = Tensor::new([3, 1], [-100f32, 7.3, 355.])?;
    assert_eq!(run(x, y, &beyond)?, [0., 14., 510.]);
    assert_eq!(run(x, y.sum(..).grad([x])[0], &beyond)?, [0., 2., 0.]);
    let [_] = learn.run([&beyond])?;
    assert_eq!(ends(), [-1., 256.]);
    Ok(())
}

#[test]
fn a_dead_layer_keeps_its_multiplier_below_one() -> Result<()> {
    let (g, sample) = (Graph::new(), noise([32, 4], 0));
    let x = g.input("x", F32, shape!["batch", 4]);
    let y = (x.matmul(g.constant(noise([4, 3], 1)) * 1e6) - 1e7).relu();
    let simulated = Quantizer::new([x], [y]).simulate()?;
    let [_] = g.compile([x], [simulated.outputs[0]]).training(true).on(cpu())?.run([&sample])?;
    let small = simulated.convert([("x", &sample)], cpu())?;
    let [layer] = &integer_throughout(x, &small)[..] else { panic!() };
    let scales = layer.inputs[1].quantization.scales();
    assert!(scales.iter().all(|w| layer.inputs[0].scale() * w < layer.output.encoding.scale()));
    Ok(())
}
