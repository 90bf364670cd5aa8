//! Values that strain a choice of scale.

use seafan_graph::{Convolution, Graph, shape};
use seafan_quantize::Calibration;
use seafan_tensor::DType::F32;

use crate::*;

fn filled(shape: impl AsRef<[usize]>, value: f32) -> Tensor {
    Tensor::from_fn(shape, |_| value).unwrap()
}

#[test]
fn tiny_weights_widen_their_scale_until_the_bias_fits() -> Result<()> {
    let (g, sample) = (Graph::new(), noise([8, 4], 0));
    let x = g.input("x", F32, shape!["batch", 4]);
    let y = x.matmul(g.constant(noise([4, 3], 1)) * 1e-7) + g.constant(filled([3], 5.0));
    let small = quantize(x, y, &sample)?;
    let [layer] = &integer_throughout(x, &small)[..] else { panic!("{}", small.report) };
    for scale in layer.inputs[1].quantization.scales() {
        assert!(5.0 / (layer.inputs[0].scale() * scale) < i32::MAX as f32);
    }
    assert!(run(x, small.outputs[0], &sample)?.iter().all(|y| (y - 5.0).abs() < 1e-5));
    Ok(())
}

#[test]
fn zeros_come_back() -> Result<()> {
    let (g, zeros) = (Graph::new(), filled([8, 4], 0.0));
    let x = g.input("x", F32, shape!["batch", 4]);
    for (weights, sample) in
        [(filled([4, 3], 0.0), noise([8, 4], 0)), (noise([4, 3], 0), zeros.clone())]
    {
        let small = quantize(x, x.matmul(g.constant(weights)), &sample)?;
        assert_eq!(run(x, small.outputs[0], &sample)?, [0.0; 24]);
        assert_eq!(small.report.outputs[0].error, 0.0);
        assert_eq!(small.report.to_string().contains("one number throughout"), sample == zeros);
    }
    Ok(())
}

#[test]
fn outliers_stretch_only_a_range_from_least_to_greatest() -> Result<()> {
    let (g, mut sample) = (Graph::new(), noise([4096, 256], 0));
    sample.as_mut_slice::<f32>()?[77] = 15.0;
    let x = g.input("x", F32, [1024, 256]);
    let y = x.matmul(g.constant(noise([256, 2], 1)));
    let width = |calibration| -> Result<f32> {
        let whole = Quantizer::new([x], [y]).tolerance(f64::INFINITY);
        let small = whole.calibration(calibration).calibrate([("x", &sample)], cpu())?;
        Ok(255.0 * integer_throughout(x, &small)[0].inputs[0].scale())
    };
    assert!((width(Calibration::MinMax)? - 16.0).abs() < 0.01);
    assert!((width(Calibration::Percentile)? - 2.0).abs() < 0.04);
    // The width that minimizes `n (w / 255)² / 12 + (16 - w)²`.
    let best = 16.0 / (1.0 + sample.len() as f32 / (12.0 * 255.0 * 255.0));
    assert!((width(Calibration::LeastError)? / best - 1.0).abs() < 0.03);
    Ok(())
}

#[test]
fn narrow_channels_are_widened_between_two_layers() -> Result<()> {
    let (g, sample) = (Graph::new(), noise([32, 4, 5, 5], 0));
    let x = g.input("x", F32, shape!["batch", 4, 5, 5]);
    let gains = g.constant(Tensor::new([4, 1, 1, 1], [1f32, 0.04, 0.03, 0.05])?);
    let inner = x.conv(g.constant(noise([4, 4, 1, 1], 1)) * gains, &Convolution::new()).relu();
    let y = inner.conv(g.constant(noise([4, 1, 3, 3], 2)) / gains, &Convolution::new().groups(4));
    assert!(error(x, y, &quantize(x, y, &sample)?, &sample)? < 0.025);
    Ok(())
}

#[test]
fn the_bias_makes_up_for_weights_that_all_round_down() -> Result<()> {
    let g = Graph::new();
    let x = g.input("x", F32, shape!["batch", 101]);
    // All but the first weight are 0.4 of a step, and together they give a quarter of the result.
    let y =
        x.matmul(g.constant(Tensor::from_fn([101, 1], |at| if at == 0 { 127f32 } else { 0.4 })?));
    let sample = (g.constant(noise([64, 101], 0)) * 0.1 + 1).eval()?;
    assert!(error(x, y, &quantize(x, y, &sample)?, &sample)? < 0.01);
    Ok(())
}

#[test]
fn boxes_and_scores_are_joined_as_floats() -> Result<()> {
    let (g, sample) = (Graph::new(), noise([32, 4], 0));
    let x = g.input("x", F32, shape!["batch", 4]);
    let [boxes, scores] = [1, 2].map(|seed| x.matmul(g.constant(noise([4, 2], seed))));
    let y = g.concat(1, &[boxes * 640, scores.sigmoid()]);
    let small = quantize(x, y, &sample)?;
    assert_eq!(in_float(&small.report).pop(), Some(("concat_1", Reason::UnlikeRanges)));
    let (exact, rounded) = (run(x, y, &sample)?, run(x, small.outputs[0], &sample)?);
    assert!(exact.iter().zip(rounded).skip(3).step_by(4).all(|(a, b)| (a - b).abs() < 0.01));
    Ok(())
}

/// Scales feature 0 up, and then gives it no weight.
fn with_useless_outlier<'g>(x: Var<'g>) -> Var<'g> {
    let (g, gain) =
        (x.graph(), |first, rest| Tensor::from_fn([8], |at| if at == 0 { first } else { rest }));
    let weights = g.constant(noise([8, 8], 1)) * g.constant(gain(0f32, 1.).unwrap()).unsqueeze(1);
    g.scope("blind", || (x * g.constant(gain(1000., 1.).unwrap())).matmul(weights))
}

#[test]
fn only_the_sensitive_activations_stay_in_float() -> Result<()> {
    let (g, sample) = (Graph::new(), noise([32, 8], 0));
    let x = g.input("x", F32, shape!["batch", 8]);
    let dense = |x, seed| g.scope("sound", || Var::matmul(x, g.constant(noise([8, 8], seed))));
    let y = dense(with_useless_outlier(dense(x, 2).sin()).sin(), 3);
    let small = quantize(x, y, &sample)?;
    let sensitive = in_float(&small.report).into_iter().filter(|own| own.1 == Reason::Sensitive);
    assert_eq!(sensitive.collect::<Vec<_>>(), [("blind", Reason::Sensitive)], "{}", small.report);
    assert!(error(x, y, &small, &sample)? < 0.05);
    Ok(())
}

#[test]
fn a_poor_model_is_called_poor() -> Result<()> {
    let g = Graph::new();
    let x = g.input("x", F32, shape!["batch", 8]);
    let whole = Quantizer::new([x], [with_useless_outlier(x)]).tolerance(f64::INFINITY);
    let warnings = whole.calibrate([("x", &noise([32, 8], 0))], cpu())?.report.warnings();
    assert!(warnings[0].contains("is poor") && warnings[0].contains("`blind`"), "{warnings:?}");
    Ok(())
}

#[test]
fn errors_of_weights_cancel_on_inputs_that_move_together() -> Result<()> {
    let g = Graph::new();
    let x = g.input("x", F32, shape!["batch", 21]);
    // Rounded alone, each 0.4 would vanish, and they are all that meets a signal.
    let weights = Tensor::from_fn([21, 1], |at| if at == 0 { 127f32 } else { 0.4 })?;
    let y = x.matmul(g.constant(weights));
    let sample =
        |seed| (g.constant(noise([999, 1], seed)) * g.arange(21).minimum(1).cast(F32)).eval();
    assert!(error(x, y, &quantize(x, y, &sample(0)?)?, &sample(1)?)? < 0.02);
    Ok(())
}

/// `sample` with a marker for a missing value at the start of every so many rows.
fn marked(sample: &Tensor, every: usize) -> Tensor {
    let (values, step) = (sample.cast_to_vec::<f32>(), every * sample.shape()[1]);
    Tensor::from_fn(sample.shape(), |at| if at % step == 0 { -9999.0 } else { values[at] }).unwrap()
}

#[test]
fn a_wild_value_spoils_no_range_and_is_reported() -> Result<()> {
    let (g, sample) = (Graph::new(), noise([256, 16], 0));
    let x = g.input("x", F32, shape!["batch", 16]);
    let y = x.matmul(g.constant(noise([16, 4], 1)));
    let small = quantize(x, y, &marked(&sample, 1000))?;
    let (clean, data) = (quantize(x, y, &sample)?, noise([64, 16], 2));
    let [own, usual] = [&small, &clean].map(|model| error(x, y, model, &data).unwrap());
    assert!(own < 1.2 * usual && usual < 0.05, "{own} against {usual}");
    assert!(small.report.warnings()[0].contains("1 of 256 rows, first in row 0"));

    // So many are part of the data, and then the ordinary rows must not hide behind them.
    let forced = Quantizer::new([x], [y]).tolerance(f64::INFINITY);
    let small = forced.calibrate([("x", &marked(&sample, 5))], cpu())?;
    assert!(small.report.warnings()[0].contains("poor"), "{}", small.report);
    Ok(())
}

#[test]
fn a_narrow_column_survives_beside_a_wide_one() -> Result<()> {
    let (g, sample) = (Graph::new(), noise([64, 8], 0));
    let x = g.input("x", F32, shape!["batch", 8]);
    let y = x.matmul(g.constant(noise([8, 2], 1)) * g.constant(Tensor::new([2], [1000f32, 0.2])?));
    let small = quantize(x, y, &sample)?;
    let [exact, rounded] = [y, small.outputs[0]].map(|own| run(x, own.slice(1, 1..), &sample));
    assert!(distance(&exact?, &rounded?) < 0.02, "{}", small.report);
    Ok(())
}

#[test]
fn no_layer_multiplies_its_sums_by_more_than_one() -> Result<()> {
    let (g, sample) = (Graph::new(), noise([32, 4], 0));
    let x = g.input("x", F32, shape!["batch", 4]);
    // The ReLU is dead, so its own range says nothing of the sums' size.
    let y = (x.matmul(g.constant(noise([4, 3], 1)) * 1e6) - 1e7).relu();
    let [layer] = &integer_throughout(x, &quantize(x, y, &sample)?)[..] else { panic!() };
    let scales = layer.inputs[1].quantization.scales();
    assert!(scales.iter().all(|w| layer.inputs[0].scale() * w < layer.output.encoding.scale()));
    Ok(())
}

#[test]
fn a_mask_of_infinities_stays_in_float() -> Result<()> {
    let (g, sample) = (Graph::new(), noise([32, 4], 0));
    let x = g.input("x", F32, shape!["batch", 4]);
    let mask = g.constant(Tensor::new([3], [0.0, f32::NEG_INFINITY, 0.0])?);
    let y = (x.matmul(g.constant(noise([4, 3], 1))) + mask).softmax(1);
    assert!(error(x, y, &quantize(x, y, &sample)?, &sample)? < 0.02);
    Ok(())
}

#[test]
fn a_sample_of_one_example_repeated_gets_a_warning() -> Result<()> {
    let g = Graph::new();
    let x = g.input("x", F32, shape!["batch", 4]);
    let y = x.matmul(g.constant(noise([4, 3], 1)));
    let small = quantize(x, y, &noise([1, 4], 0).rows(&[0; 64])?)?;
    assert!(small.report.warnings()[0].contains("too few different examples (1)"));
    Ok(())
}
