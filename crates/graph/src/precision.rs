//! How far products may round their operands.

use crate::blocks::Rounded;
use crate::{Cancel, Compiler, Device, Function, Result};

/// How far products may round their operands. Choose one with [`Device::precision`].
///
/// With none chosen, a program computes as it is written: floats in `f32` or `f64`, and activations
/// in 8 bits only where its graph or its file [asks for that](crate::Var::rounded_in_blocks).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Precision {
    /// Products round nothing, not even the activations that meet block weights.
    F32,
    /// Products, convolutions and attention in `f32`, and their gradients, may round their operands
    /// to `bf16`, and flush subnormal numbers. They sum in `f32`.
    /// A device rounds only where that is faster, and the interpreter never does.
    Bf16,
}

/// A device with a [`Precision`]. See [`Device::precision`].
#[derive(Clone, Copy, Debug)]
pub struct WithPrecision<D> {
    pub(crate) device: D,
    pub(crate) precision: Precision,
}

impl<D: Device> Device for WithPrecision<D> {
    fn compiler(&self) -> Result<Box<dyn Compiler>> {
        let mut compiler = self.device.compiler()?;
        compiler.set_precision(self.precision);
        Ok(compiler)
    }

    fn chosen_precision(&self) -> Option<Precision> {
        Some(self.precision)
    }

    fn chosen_cancel(&self) -> Option<&Cancel> {
        self.device.chosen_cancel()
    }
}

impl Function {
    /// The function without the roundings that `precision` forbids.
    pub(crate) fn in_precision(self, precision: Option<Precision>) -> Result<Function> {
        if precision != Some(Precision::F32) || !self.any_node(&|node| node.op.is::<Rounded>()) {
            return Ok(self);
        }
        self.rewrite(&mut |_, op, operands| op.is::<Rounded>().then(|| operands.to_vec()))
    }
}
