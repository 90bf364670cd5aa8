//! The kinds of network that people quantize.

use seafan_graph::primitives::Constant;
use seafan_graph::quantized::{Activation, Curve, Kind};
use seafan_graph::{Attention, Convolution, Graph, Keep, Pooling, Sampling, shape};
use seafan_nn::{BatchNorm, Conv, ConvTranspose, Embedding, Layer, LayerNorm, Linear, Weights};
use seafan_tensor::DType::{F16, F32, I64};

use crate::*;

fn conv<'g>(at: &Weights, x: Var<'g>, outputs: usize, taps: usize, groups: usize) -> Var<'g> {
    let options = Convolution::new().padding(taps / 2).groups(groups);
    Conv::with(at, x.dim(1).size().unwrap(), outputs, [taps, taps], &options).forward(x)
}

/// A batch norm that is far from the identity.
fn norm<'g>(at: &Weights, x: Var<'g>) -> Var<'g> {
    let channels = x.dim(1).size().unwrap();
    let layer = BatchNorm::new(at, channels);
    for (seed, name) in (0..).zip(["weight", "bias", "running_mean", "running_var"]) {
        let values = noise([channels], seed).cast_to_vec::<f32>();
        let middle = f32::from(seed % 3 == 0);
        let value = Tensor::from_fn([channels], |at| middle + 0.3 * values[at]).unwrap();
        at.get(name).unwrap().set(value).unwrap();
    }
    layer.forward(x)
}

#[test]
fn a_residual_network_folds_to_one_operation_for_each_layer() -> Result<()> {
    let (g, w) = (Graph::new(), Weights::seeded(1));
    let x = g.input("x", F32, shape!["batch", 3, "side", "side"]);
    let stem = norm(&w.at("norm1"), conv(&w.at("stem"), x, 8, 3, 1)).max_pool(2).relu();
    let inner = norm(&w.at("norm2"), conv(&w.at("inner"), stem, 8, 3, 1));
    let y = Linear::new(&w.at("head"), 8, 5).forward((inner + stem).relu().mean([2, 3]));
    let small = quantize(x, y, &noise([37, 3, 8, 8], 0))?;

    let layers = integer_throughout(x, &small);
    let relu: Vec<_> = layers.iter().map(|own| own.output.activation == Activation::Relu).collect();
    assert_eq!(relu, [true, false, false, true, false, false]);
    assert_eq!(layers[0].inputs[1].quantization.scales().len(), 8);
    assert!(error(x, y, &small, &noise([5, 3, 10, 10], 1))? < 0.02);
    // The report's figure is the one that a user would measure.
    let measured = error(x, y, &small, &noise([37, 3, 8, 8], 0))?;
    assert!((small.report.outputs[0].error / measured - 1.0).abs() < 1e-3);
    assert!(small.report.warnings().is_empty());
    Ok(())
}

#[test]
fn mobile_blocks_keep_the_scales_that_tflite_prescribes() -> Result<()> {
    let (g, w) = (Graph::new(), Weights::seeded(2));
    let x = g.input("x", F32, shape!["batch", 4, 6, 6]);
    let wide = conv(&w.at("expand"), x, 12, 1, 1).clamp(0, 6);
    let wide = conv(&w.at("depthwise"), wide, 12, 3, 12);
    let wide = wide * wide.hard_sigmoid(1.0 / 6.0, 0.5);
    let squeezed = conv(&w.at("squeeze"), wide.mean(Keep([2, 3])), 4, 1, 1).silu();
    let gated = wide * conv(&w.at("excite"), squeezed, 12, 1, 1).hard_sigmoid(1.0 / 6.0, 0.5);
    let y = (conv(&w.at("head"), gated, 3, 1, 1) * 8).tanh().softmax(1);
    let small = quantize(x, y, &noise([64, 4, 6, 6], 0))?;

    let layers = integer_throughout(x, &small);
    let encoding = |kind: Kind| {
        let encoding = &layers.iter().find(|own| own.kind == kind).unwrap().output.encoding;
        (encoding.scale(), encoding.zero_point())
    };
    assert_eq!(encoding(Kind::Curve(Curve::Logistic)), (1.0 / 256.0, -128));
    assert_eq!(encoding(Kind::Softmax(1.0.into())), (1.0 / 256.0, -128));
    assert_eq!(encoding(Kind::Curve(Curve::Tanh)), (1.0 / 128.0, 0));
    assert!(layers.iter().any(|own| own.kind == Kind::Curve(Curve::HardSwish)));
    assert!(error(x, y, &small, &noise([8, 4, 6, 6], 1))? < 0.02);
    Ok(())
}

#[test]
fn joins_share_a_scale_and_requantize_only_what_is_prescribed() -> Result<()> {
    let (g, w) = (Graph::new(), Weights::seeded(3));
    let x = g.input("x", F32, shape!["batch", 2, 8, 8]);
    let padded = x.pad([(0, 0), (0, 0), (1, 1), (1, 1)], 0).average_pool(Pooling::new(3).stride(1));
    let top = conv(&w.at("top"), padded, 4, 3, 1).leaky_relu(0.1);
    let low = conv(&w.at("low"), top.max_pool(2), 4, 3, 1).relu();
    let grown = ConvTranspose::with(&w.at("up"), 4, 3, [2, 2], &Convolution::new().stride(2));
    let resized = low.resize_bilinear([8, 8], Sampling::HalfPixel);
    let joined = g.concat(1, &[top, resized, grown.forward(low), top.sigmoid()]);
    // A norm that follows no convolution becomes one.
    let y = conv(&w.at("head"), norm(&w.at("norm"), joined).relu(), 2, 1, 1).max(Keep([2, 3]));
    let small = quantize(x, y, &noise([64, 2, 8, 8], 0))?;

    let layers = integer_throughout(x, &small);
    assert_eq!(layers.iter().filter(|own| own.kind == Kind::Curve(Curve::Identity)).count(), 1);
    assert!(error(x, y, &small, &noise([8, 2, 8, 8], 1))? < 0.03);
    Ok(())
}

#[test]
fn a_fixed_batch_of_sound_takes_any_number_of_examples() -> Result<()> {
    let (g, w) = (Graph::new(), Weights::seeded(4));
    let x = g.input("x", F32, [4, 20, 3]);
    let frames = Conv::new(&w.at("conv"), 3, 6, [5]).forward(x.transpose(1, 2)).transpose(1, 2);
    // The bias and the activation come after a view.
    let frames = (frames - g.constant(noise([6], 5))).relu();
    let mixed = Linear::new(&w.at("mix"), 6, 4).forward(frames).relu().flatten(1);
    let y = Linear::new(&w.at("head"), 64, 3).forward(norm(&w.at("norm"), mixed));
    for shape in [&[5, 20, 3][..], &[50, 20, 3], &[9, 4, 20, 3]] {
        let (sample, target) = (noise(shape, 0).cast(seafan_tensor::DType::F64)?, noise([2], 0));
        let small =
            Quantizer::new([x], [y]).calibrate([("target", &target), ("x", &sample)], cpu())?;
        assert_eq!(integer_throughout(x, &small).len(), 4);
        assert!(error(x, y, &small, &noise([4, 20, 3], 0))? < 0.05);
    }
    Ok(())
}

#[test]
fn a_transformer_keeps_its_stream_in_float_and_all_its_weights_in_codes() -> Result<()> {
    let (g, w) = (Graph::new(), Weights::seeded(5));
    let x = g.input("x", I64, shape!["batch", 6]);
    let linear = |name: &str, x| Linear::new(&w.at(name), 96, 96).forward(x);
    let stream = Embedding::new(&w.at("tokens"), 200, 96).forward(x);
    let normal = LayerNorm::new(&w.at("norm"), 96).forward(stream);
    let [q, k, v] = ["q", "k", "v"].map(|name| linear(name, normal));
    let stream = stream + linear("out", q.attention(k, v, Attention::new()));
    let y = stream + linear("down", linear("up", stream).gelu());
    let tokens = |step: usize| Tensor::from_fn([32, 6], |at| (at * step % 200) as i64);
    let small = quantize(x, y, &tokens(7)?)?;

    assert!(error(x, y, &small, &tokens(13)?)? < 0.02);
    let floats = in_float(&small.report);
    for expected in [("norm", Reason::NoForm), ("add_1", Reason::AmongFloats)] {
        assert!(floats.contains(&expected), "{}", small.report);
    }
    let function = function(x, &small);
    let constants = all::<Constant>(&function).iter().map(|own| own.0.bytes().len()).sum::<usize>();
    assert!(
        (constants + function.state_bytes()) as f64 / ((4 * w.parameter_count()) as f64) < 0.28
    );
    Ok(())
}

#[test]
fn a_layer_that_is_used_twice_is_stored_once() -> Result<()> {
    let (g, layer) = (Graph::new(), Linear::new(&Weights::seeded(9), 40, 40));
    let x = g.input("x", F32, shape!["batch", 40]);
    let small = quantize(x, layer.forward(layer.forward(x).relu()), &noise([200, 40], 0))?;
    let constants = all::<Constant>(&function(x, &small));
    assert_eq!(constants.iter().filter(|own| own.0.len() == 1600).count(), 1);
    Ok(())
}

#[test]
fn excluded_layers_stay_exact() -> Result<()> {
    let (g, w) = (Graph::new(), Weights::seeded(6));
    let (x, sample) = (g.input("x", F32, shape!["batch", 64]), noise([32, 64], 0));
    let layer = |name: &str, x| Linear::new(&w.at(name), 64, 64).forward(x);
    let y = layer("head", layer("body.1", layer("body.0", x).tanh()).relu());
    let without = |names: &[&str]| {
        Quantizer::new([x], [y]).exclude(names.iter().copied()).calibrate([("x", &sample)], cpu())
    };
    assert_eq!(in_float(&without(&["head"])?.report), [("head", Reason::Excluded)]);
    let none = without(&["body", "head"])?;
    assert!(error(x, y, &none, &sample)? < 1e-6);
    assert!(none.report.to_string().contains("warning: nothing was quantized"));
    assert_fails(without(&["bod"]), "there is no layer `bod` to exclude. There are `body.0`");
    Ok(())
}

#[test]
fn half_floats_stay_at_the_ends() -> Result<()> {
    let (g, sample) = (Graph::new(), noise([32, 8], 0).cast(F16)?);
    let x = g.input("x", F16, shape!["batch", 8]);
    let y = Linear::new(&Weights::seeded(7).with_dtype(F16), 8, 4).forward(x).relu();
    assert!(error(x, y, &quantize(x, y, &sample)?, &sample)? < 0.02);
    Ok(())
}

#[test]
fn sizes_that_depend_on_data_leave_the_float_graph_alone() -> Result<()> {
    let (g, sample) = (Graph::new(), noise([16, 8], 0));
    let x = g.input("x", F32, shape!["batch", 8]);
    let scores = Linear::new(&Weights::seeded(8), 8, 4).forward(x).flatten(0);
    let count = scores.greater(0).cast(I64).sum(..).to_size()?;
    let y = scores.take(0, g.arange(count));
    let small = quantize(x, y, &sample)?;
    assert!(all::<quantized::Quantized>(&g.compile([x], [y]).function()?).is_empty());
    assert!(distance(&run(x, y, &sample)?[..10], &run(x, small.outputs[0], &sample)?[..10]) < 0.02);
    Ok(())
}
