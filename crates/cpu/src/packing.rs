//! The packing of weights, as an operation of its own that can be hoisted and shared.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};

use seafan_graph::{Check, Operation, Type};
use seafan_kernels::Packer;
use seafan_tensor::DType;

/// Lays its operands out as `reader` wants them.
#[derive(Clone, Debug)]
pub(crate) struct Pack<R> {
    pub reader: R,
    format: u64,
    result: Type,
}

impl<R> Pack<R> {
    /// `packer` is the reader's, and writes elements of `dtype`.
    pub fn new(reader: R, packer: &Packer, dtype: DType) -> Pack<R> {
        Pack { reader, format: packer.format, result: Type::new(dtype, [packer.len]) }
    }
}

// The reader's batch and image sizes are left out, so that plans for other sizes share the result.
impl<R> PartialEq for Pack<R> {
    fn eq(&self, other: &Pack<R>) -> bool {
        (self.format, &self.result) == (other.format, &other.result)
    }
}

impl<R> Hash for Pack<R> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.format.hash(state);
    }
}

impl<R: Debug + Send + Sync + 'static> Operation for Pack<R> {
    fn name(&self) -> &str {
        "pack"
    }

    fn types(&self, _: &[&Type]) -> Check<Vec<Type>> {
        Ok(vec![self.result.clone()])
    }
}
