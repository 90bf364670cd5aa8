//! Copies, gathers and scatters, for every element type and any strides.

pub(crate) mod axes;
pub(crate) mod block;
pub(crate) mod buffers;
mod copy;
mod index;

pub use copy::copy;
pub use index::{check_indices, gather, scatter};

use crate::{Fault, Kernel, Operands, Threads};

/// The kernel for a shape without elements.
pub(crate) struct Nothing;

impl Kernel for Nothing {
    fn describe(&self) -> String {
        "nothing".into()
    }

    fn run(&self, _: Operands<'_, '_>, _: &Threads) -> Result<(), Fault> {
        Ok(())
    }
}

/// A shape as tapes print it, such as `64×10`.
pub(crate) fn describe_shape(shape: &[usize]) -> String {
    let sizes: Vec<_> = shape.iter().filter(|&&size| size != 1).map(usize::to_string).collect();
    if sizes.is_empty() { "1".into() } else { sizes.join("×") }
}
