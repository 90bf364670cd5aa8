//! Which operators the parts of common networks become.

use seafan_graph::composites::BatchNorm;
use seafan_graph::primitives::Elementwise;
use seafan_graph::{
    Attention, Convolution, Graph, Keep, Padding, Pooling, Sampling, State, Var, shape,
};
use seafan_tensor::DType::{F32, I8};
use seafan_tensor::Quantization;

use super::{checked, noise, operators};

fn weights<'g>(g: &'g Graph, shape: &[usize]) -> Var<'g> {
    g.state(&State::new("w", noise(F32, shape)))
}

/// A convolution that keeps the image's size, and its bias.
fn layer<'g>(x: Var<'g>, filter: &[usize]) -> Var<'g> {
    let groups = x.dim(1).size().unwrap() / filter[1];
    let options = Convolution::new().padding(Padding::Same).groups(groups);
    let y = x.conv(weights(x.graph(), filter), &options);
    y + weights(x.graph(), &filter[..1]).along_channels(y)
}

#[test]
fn an_image_is_transposed_once_and_its_layers_fuse() {
    let g = Graph::new();
    let x = g.input("x", F32, shape!["batch", 3, 6, 4]);
    let [scale, variance] = [weights(&g, &[4]), weights(&g, &[4]).abs() + 1];
    let operands = [layer(x, &[4, 3, 3, 3]), scale, scale * 2, -scale, variance];
    let a = g.apply(BatchNorm { epsilon: 1e-5.into() }, &operands).get(0).clamp(0, 6);
    let b = (layer(a, &[4, 1, 3, 3]) + a).relu().max_pool(2);
    let y = b.flatten(1).matmul(weights(&g, &[24, 5])) + weights(&g, &[5]);
    assert_eq!(
        operators(&checked(x, y.softmax(1), &[2, 3, 6, 4])),
        "transpose conv_2d depthwise_conv_2d add max_pool_2d reshape fully_connected softmax"
    );
}

#[test]
fn the_layout_passes_through_what_lies_between_convolutions() {
    let g = Graph::new();
    let x = g.input("x", F32, [2, 3, 5, 4]);
    let a = layer(x, &[4, 3, 1, 1]);
    let gate = a.mean([2, 3]).matmul(weights(&g, &[4, 4])).sigmoid().reshape([2, 4, 1, 1]);
    let b = g.concat(1, &[a * gate, a.slice(1, 1..3).silu(), a - a.max(Keep(1))]);
    let c = b.pad([(0, 0), (0, 0), (1, 0), (0, 2)], 0.5).softmax(1);
    let d = c.take(2, g.arange(12) / 2).resize_bilinear([7, 9], Sampling::HalfPixel);
    let listed = operators(&checked(x, layer(d, &[2, 10, 3, 3]), &[2, 3, 5, 4]));
    assert!(listed.starts_with("transpose ") && listed.ends_with(" transpose"), "{listed}");
    assert_eq!(listed.matches("transpose").count(), 2, "{listed}");
}

#[test]
fn a_layer_with_two_readers_is_computed_once() {
    let g = Graph::new();
    let x = g.input("x", F32, [2, 3]);
    let a = x.matmul(weights(&g, &[3, 3]));
    let model = checked(x, g.concat(1, &[a.relu(), a * 3]), &[2, 3]);
    assert_eq!(operators(&model), "fully_connected relu mul concatenation");
}

#[test]
fn layers_on_one_axis_fuse_too() {
    let g = Graph::new();
    let x = g.input("x", F32, [2, 3, 9]);
    let y = layer(layer(x, &[4, 3, 3]).relu(), &[8, 1, 2]).relu();
    assert_eq!(
        operators(&checked(x, y, &[2, 3, 9])),
        "transpose reshape conv_2d reshape depthwise_conv_2d reshape transpose"
    );
}

#[test]
fn padding_is_spelled_out_only_where_it_has_no_name() {
    for (size, expected) in [(7, "conv_2d"), (8, "pad conv_2d")] {
        let g = Graph::new();
        let x = g.input("x", F32, [1, 1, size, size]);
        let y = x.conv(weights(&g, &[1, 1, 3, 3]), &Convolution::new().stride(2).padding(1));
        let model = checked(x, y, &[1, 1, size, size]);
        assert_eq!(operators(&model), format!("reshape {expected} reshape"));
    }
}

#[test]
fn images_may_have_any_size() {
    let g = Graph::new();
    let x = g.input("x", F32, shape!["batch", 2, "height", "width"]);
    let a = x.conv(weights(&g, &[3, 2, 3, 3]), &Convolution::new().stride(2).padding(1));
    let y = layer(a, &[2, 3, 3, 3]).max_pool(Pooling::new(2).round_up()).mean([2, 3]);
    for shape in [[1, 2, 9, 8], [3, 2, 6, 11]] {
        checked(x, y, &shape);
    }
}

#[test]
fn a_transformer_takes_any_length() {
    let g = Graph::new();
    let x = g.input("x", F32, shape!["batch", "length", 8]);
    let a = x.layer_norm(weights(&g, &[8]), weights(&g, &[8]), 1e-5);
    let a = (a.matmul(weights(&g, &[8, 8])) + weights(&g, &[8])).gelu();
    let heads = a.reshape(shape!["batch", "length", 2, 4]).transpose(1, 2);
    let y = heads.attention(heads, heads, Attention::new().causal()).transpose(1, 2).flatten(2);
    for shape in [[1, 1, 8], [2, 5, 8]] {
        checked(x, y + x, &shape);
    }
}

#[test]
fn a_loop_of_a_fixed_length_is_unrolled() {
    let g = Graph::new();
    let (x, w) = (g.input("x", F32, [3, 2, 4]), weights(&g, &[4, 4]));
    let (_, all) = g.scan(&[g.full(F32, [2, 4], 0.5)], &[x], |state, element| {
        let next = (state[0].matmul(w) + element[0]).tanh();
        (vec![next], vec![next])
    });
    assert_eq!(operators(&checked(x, all[0], &[3, 2, 4])).matches("tanh").count(), 3);
}

#[test]
fn functions_with_no_operator_have_formulas() {
    use Elementwise::*;
    for function in [
        Flush, Expm1, Log1p, Erf, GeluSlope, Tan, Asin, Acos, Atan, Sinh, Cosh, Asinh, Acosh,
        Atanh, Cbrt, Log2, Log10,
    ] {
        let g = Graph::new();
        let x = g.input("x", F32, [200]);
        let operand = if matches!(function, Acosh | Log2 | Log10) { x * 3 + 4 } else { x * 0.99 };
        checked(x, g.elementwise(function, &[operand]), &[200]);
    }
}

#[test]
fn the_position_of_an_extreme_is_one_operator() {
    let g = Graph::new();
    let x = g.input("x", F32, [2, 3, 4, 5]);
    let scores = layer(x, &[6, 3, 1, 1]);
    for (y, name) in [(scores.argmax(1), "arg_max"), (scores.argmin(1), "arg_min")] {
        assert_eq!(operators(&checked(x, y, &[2, 3, 4, 5])), format!("transpose conv_2d {name}"));
    }
}

#[test]
fn repeated_pixels_are_a_resizing() {
    let g = Graph::new();
    let x = g.input("x", F32, [2, 3, 4, 5]);
    let pixels = layer(x, &[6, 3, 1, 1]).reshape([2, 6, 4, 1, 5, 1]);
    let y = pixels.broadcast_to([2, 6, 4, 3, 5, 2]).reshape([2, 6, 12, 10]);
    assert_eq!(
        operators(&checked(x, layer(y, &[2, 6, 1, 1]), &[2, 3, 4, 5])),
        "transpose conv_2d resize_nearest_neighbor conv_2d transpose"
    );
}

#[test]
fn large_weights_that_are_stored_as_codes_are_only_dequantized() {
    let g = Graph::new();
    let x = g.input("x", F32, [1, 12, 4, 5]);
    let scales = Quantization::per_axis(0, vec![0.001; 10], vec![0; 10]).unwrap();
    let filter = g.constant(noise(I8, &[10, 12, 3, 3])).quantized(scales).dequantize();
    let model = checked(x, x.conv(filter, &Convolution::new()), &[1, 12, 4, 5]);
    let listed = operators(&model);
    assert_eq!(listed.replace("dequantize ", ""), "transpose conv_2d transpose");
    assert!(listed.contains("dequantize"), "{listed}");
}

#[test]
fn a_long_sum_goes_in_stages() {
    let g = Graph::new();
    let x = g.input("x", F32, [2, 150, 200]);
    let sums = |y| operators(&checked(x, y, &[2, 150, 200])).matches("sum").count();
    assert_eq!(sums(x.abs().sum(2)), 1);
    assert_eq!(sums(x.abs().mean([1, 2])), 2);
    assert_eq!(sums(x.abs().flatten(1).sum(1)), 2);
}
