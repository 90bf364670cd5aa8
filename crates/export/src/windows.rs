//! The padding with which a format finds our windows.

use seafan_graph::Dim;
use seafan_graph::primitives::WindowAxis;

/// The number of windows that a format finds with this padding after the image.
pub fn positions(axis: &WindowAxis, after: &Dim) -> Dim {
    (&axis.input + &axis.pad_before + after - axis.reach()) / axis.stride + 1
}

/// The padding after the image that the last window reaches. It is negative if that stops short.
pub fn overhang(axis: &WindowAxis) -> Dim {
    (&axis.output - 1) * axis.stride + axis.reach() - &axis.input - &axis.pad_before
}

/// Padding with which a format finds all the windows, and perhaps more.
pub fn widths(axes: &[WindowAxis]) -> Vec<(Dim, Dim)> {
    let after = |axis: &WindowAxis| match positions(axis, &axis.pad_after) == axis.output {
        true => axis.pad_after.clone(),
        false => overhang(axis).greatest(0),
    };
    axes.iter().map(|axis| (axis.pad_before.clone(), after(axis))).collect()
}
