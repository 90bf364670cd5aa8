//! Values: element types, host tensors, borrowed views and tensor files.
#![forbid(unsafe_code)]

mod element;
mod error;
pub mod files;
mod layout;
mod print;
mod quantization;
mod storage;
mod tensor;
mod view;

pub use element::{DType, Element, Scalar};
pub use error::TensorError;
pub use half::{bf16, f16};
pub use layout::{Layout, Sizes, Strides, element_count};
pub use quantization::Quantization;
pub use tensor::Tensor;
pub use view::{TensorView, TensorViewMut};
