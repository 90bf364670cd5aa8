//! What can go wrong with a tensor.

use crate::DType;

/// An error from making or reading a tensor.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum TensorError {
    #[error("shape {shape:?} does not hold {count} elements")]
    Count { shape: Vec<usize>, count: usize },
    #[error("shape {0:?} has too many elements")]
    Overflow(Vec<usize>),
    #[error("cannot allocate {0} bytes")]
    OutOfMemory(usize),
    #[error("the tensor holds {actual}, not {wanted}")]
    DType { actual: DType, wanted: DType },
    #[error(
        "shape {shape:?} with strides {strides:?} at offset {offset} does not fit a buffer of {len} elements"
    )]
    View { shape: Vec<usize>, strides: Vec<isize>, offset: usize, len: usize },
    #[error("row {row} is out of range for shape {shape:?}")]
    Row { row: usize, shape: Vec<usize> },
    #[error("the elements don't lie side by side, each at its own alignment: copy them")]
    Scattered,
    #[error("a boolean's byte must be 0 or 1")]
    Bool,
    #[error("bad quantization: {0}")]
    Quantization(String),
    #[error("the tensor has rank {actual}, not {wanted}")]
    Rank { actual: usize, wanted: usize },
    #[error("the array's elements don't lie {0}, so it can't be borrowed")]
    Array(&'static str),
    #[error("cannot add `{name}` to the table: {problem}")]
    Column { name: String, problem: String },
}
