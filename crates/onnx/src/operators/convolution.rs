//! Convolutions.

use seafan_graph::primitives::{Conv, ConvRole, WindowAxis};
use seafan_graph::{Check, Convolution, Dim, Padding, Var, ensure};

use super::window::{Window, listed, spatial};
use crate::import::Node;

operators! { |n|
    "Conv" ["auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"] => biased(n.input(0)?.conv(n.input(1)?, &options(n, n.input(1)?)?), n.optional(2)?);
    "ConvTranspose" ["auto_pad", "dilations", "group", "kernel_shape", "output_padding", "output_shape", "pads", "strides"] => biased(transposed(n)?, n.optional(2)?);
}

pub(super) fn biased<'g>(image: Var<'g>, bias: Option<Var<'g>>) -> Var<'g> {
    bias.map_or(image, |bias| image + bias.along_channels(image))
}

pub(super) fn options(n: &Node<'_, '_>, filter: Var<'_>) -> Check<Convolution> {
    Ok(Window::of_filter(n, filter)?.convolution(n.count("group")?.unwrap_or(1)))
}

fn transposed<'g>(n: &Node<'_, 'g>) -> Check<Var<'g>> {
    let (x, filter) = (n.input(0)?, n.input(1)?);
    let (window, sizes, taps) = (Window::of_filter(n, filter)?, spatial(x)?, spatial(filter)?);
    ensure!(sizes.len() == taps.len(), "the image and the filter must have one rank");
    let extras = listed(n, "output_padding", sizes.len(), 0)?;
    let mut wanted = n.counts("output_shape")?.unwrap_or_default();
    // Some converters list the batch and the channels too.
    if wanted.len() == x.rank() {
        wanted.drain(..2);
    }
    ensure!(
        wanted.is_empty() || wanted.len() == sizes.len(),
        "`output_shape` must have one entry for each spatial axis"
    );

    let is_same = matches!(window.automatic, Some(Padding::Same | Padding::SameLower));
    let axis = |axis: usize| {
        let (stride, dilation) = (window.strides[axis], window.dilations[axis]);
        let whole = (&sizes[axis] - 1) * stride + window.reach(axis, &taps[axis]) + extras[axis];
        let size = wanted.get(axis).map(|&size| Dim::from(size));
        let (input, pad_before, pad_after) = match size.or(is_same.then(|| &sizes[axis] * stride)) {
            Some(size) => {
                let total = (whole - &size).greatest(0);
                let before = (&total + i64::from(window.automatic != Some(Padding::Same))) / 2;
                (size, before.clone(), total - before)
            }
            None => {
                let (before, after) = window.pads(axis);
                (whole - before - after, before.into(), after.into())
            }
        };
        let (output, taps) = (sizes[axis].clone(), taps[axis].clone());
        WindowAxis { input, output, taps, stride, dilation, pad_before, pad_after }
    };
    let (groups, axes) = (n.count("group")?.unwrap_or(1), (0..sizes.len()).map(axis).collect());
    Ok(n.g.apply(Conv { role: ConvRole::InputGradient, groups, axes }, &[x, filter]).get(0))
}
