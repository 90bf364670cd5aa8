//! Copies, gathers and scatters, for every element type and any strides.

pub(crate) mod block;
mod copy;
mod index;

pub use copy::copy;
pub use index::{check_indices, gather, scatter};
