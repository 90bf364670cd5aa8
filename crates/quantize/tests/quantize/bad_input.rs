//! Samples and models that can't be quantized.

use seafan_graph::{Graph, shape};
use seafan_nn::{Layer, Linear, Weights};
use seafan_tensor::DType::{F32, U8};

use crate::*;

fn spoiled(shape: [usize; 2], position: usize, value: f32) -> Tensor {
    let mut tensor = noise(shape, 0);
    tensor.as_mut_slice().unwrap()[position] = value;
    tensor
}

#[test]
fn a_bad_sample_is_refused() -> Result<()> {
    let g = Graph::new();
    let (x, z) = (g.input("x", F32, shape!["batch", 4]), g.input("z", F32, [1, 4]));
    let y = Linear::new(&Weights::seeded(0), 4, 2).forward(x);
    assert_fails(quantize(x, y, &noise([0, 4], 0)), "the sample is empty");
    assert_fails(quantize(x, y, &spoiled([40, 4], 133, f32::NAN)), "NaN, in row 33 of `x`");
    assert_fails(quantize(x, y, &spoiled([40, 4], 133, f32::INFINITY)), "`x` is infinite or NaN");
    assert_fails(quantize(x, y, &noise([3, 5], 0)), "takes rows of f32[batch, 4]");
    assert_fails(quantize(x, y, &Tensor::zeros(U8, [3, 4])?), "has `x` as u8[3, 4]");
    let (few, many) = (noise([2, 4], 0), noise([40, 4], 0));
    let both = Quantizer::new([x, z], [y + z.sum(..)]);
    assert_fails(both.clone().calibrate([("x", &few)], cpu()), "lacks the input `z`");
    assert_fails(both.calibrate([("x", &many), ("z", &few)], cpu()), "40 of `x` and 2 of `z`");
    Ok(())
}

#[test]
fn a_bad_model_is_refused() -> Result<()> {
    let (g, w, sample) = (Graph::new(), Weights::seeded(0), noise([8, 4], 0));
    let x = g.input("x", F32, shape!["batch", 4]);
    let layer = Linear::new(&w.at("dense"), 4, 2);
    let y = layer.forward(x);
    assert_fails(quantize(x, layer.forward(x.log()), &sample), "`log_1` is infinite or NaN");
    assert_fails(quantize(x, y.sqrt(), &sample), "`sqrt_1` is infinite or NaN");
    assert_fails(quantize(x, quantize(x, y, &sample)?.outputs[0], &sample), "already quantized");
    assert_fails(quantize(x, layer.forward(y), &sample), "in `dense`");
    assert_fails(Quantizer::new([x], []).simulate(), "there is no output");
    w.get("dense.weight")?.set(spoiled([2, 4], 3, f32::NAN))?;
    assert_fails(quantize(x, y, &sample), "the weights of `dense` are infinite or NaN");
    Ok(())
}

#[test]
fn a_fixed_batch_that_no_memory_holds_is_an_error() {
    let g = Graph::new();
    let x = g.input("x", F32, [1i64 << 48, 4]);
    let y = Linear::new(&Weights::seeded(0), 4, 2).forward(x.slice(0, ..1));
    assert_fails(quantize(x, y, &noise([8, 4], 0)), "cannot allocate");
}
