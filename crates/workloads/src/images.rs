//! The convolutional networks.

use seafan_graph::{Convolution, Var};
use seafan_nn::{BatchNorm, Conv, Layer, Weights};

use crate::{linear, size};

fn conv(weights: &Weights, x: Var<'_>, outputs: usize, taps: usize, stride: usize) -> Conv {
    Conv::with(
        weights,
        size(x, 1),
        outputs,
        [taps, taps],
        &Convolution::new().padding(taps / 2).stride(stride),
    )
}

pub(crate) fn cnn<'g>(weights: &Weights, x: Var<'g>) -> Var<'g> {
    let x = conv(&weights.at("conv1"), x, 32, 3, 1).forward(x).relu().max_pool(2);
    let x = conv(&weights.at("conv2"), x, 64, 3, 1).forward(x).relu().max_pool(2);
    linear(weights, "head", linear(weights, "hidden", x.flatten(1), 128).relu(), 10)
}

fn normalized_conv<'g>(weights: &Weights, x: Var<'g>, outputs: usize, stride: usize) -> Var<'g> {
    let x = conv(&weights.at("conv"), x, outputs, 3, stride).without_bias().forward(x);
    BatchNorm::new(&weights.at("norm"), outputs).forward(x)
}

pub(crate) fn resnet8<'g>(weights: &Weights, x: Var<'g>) -> Var<'g> {
    let mut x = normalized_conv(&weights.at("stem"), x, 32, 1).relu();
    for (outputs, stride) in [(32, 1), (64, 2), (128, 2)] {
        let block = weights.at(format_args!("block{outputs}"));
        let inner = normalized_conv(&block.at("first"), x, outputs, stride).relu();
        let skip =
            if stride > 1 { conv(&block.at("skip"), x, outputs, 1, stride).forward(x) } else { x };
        x = (normalized_conv(&block.at("second"), inner, outputs, 1) + skip).relu();
    }
    linear(weights, "head", x.mean([2, 3]), 10)
}
