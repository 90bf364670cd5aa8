//! Scores that a mask hides stay in float.

use seafan_graph::{Graph, shape};
use seafan_nn::{Layer, Linear, Weights};
use seafan_tensor::DType::F32;

use crate::*;

#[test]
fn a_mask_may_be_an_input_or_a_choice() -> Result<()> {
    let (g, w) = (Graph::new(), Weights::seeded(0));
    // The last six columns say which scores are hidden. Row `r` sees `1 + r % 6` of them.
    let x = g.input("x", F32, shape!["batch", 18]);
    let mut sample = noise([200, 18], 0);
    for (at, own) in sample.as_mut_slice::<f32>()?.iter_mut().enumerate() {
        if at % 18 >= 12 {
            *own = f32::from(at % 18 - 12 > at / 18 % 6);
        }
    }
    let (first, second) = (Linear::new(&w.at("a"), 12, 6), Linear::new(&w.at("b"), 6, 3));
    let (scores, hidden) = (first.forward(x.slice(1, ..12) * 4), x.slice(1, 12..).greater(0));
    for low in [f32::NEG_INFINITY, f32::MIN, -1e9, -1e4] {
        let mask = g.input("mask", F32, shape!["batch", 6]);
        let [masks] =
            g.compile([x], [hidden.select(low, scores.full_like(0))]).on(cpu())?.run([&sample])?;
        let y = second.forward((scores + mask).softmax(1));
        let quantizer = Quantizer::new([x, mask], [y]).tolerance(f64::INFINITY);
        let small = quantizer.calibrate([("x", &sample), ("mask", &masks)], cpu())?;
        let mut both = g.compile([x, mask], [y, small.outputs[0]]).on(cpu())?;
        let [exact, rounded] = both.run([&sample, &masks])?.map(|own| own.cast_to_vec::<f64>());
        assert!(distance(&exact, &rounded) < 0.02, "{}", small.report);
        assert!(in_float(&small.report).iter().any(|(_, reason)| *reason == Reason::Masked));

        let y = second.forward(hidden.select(low, scores).softmax(1));
        assert!(error(x, y, &quantize(x, y, &sample)?, &sample)? < 0.02);
    }
    Ok(())
}

#[test]
fn masked_scores_may_be_an_output() -> Result<()> {
    let (g, sample) = (Graph::new(), noise([50, 4], 0));
    let x = g.input("x", F32, shape!["batch", 4]);
    let mask = g.constant(Tensor::new([3], [0f32, -1e9, 0.])?);
    let y = Linear::new(&Weights::seeded(0), 4, 3).forward(x) + mask;
    let small = quantize(x, y, &sample)?;
    let [exact, rounded] = [y, small.outputs[0]].map(|own| run(x, own.maximum(-1), &sample));
    assert!(distance(&exact?, &rounded?) < 0.02, "{}", small.report);
    Ok(())
}
