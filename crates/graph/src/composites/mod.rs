//! Operations that are defined by simpler ones, and keep their names until a device lowers them.

mod activation;
pub(crate) mod body;
mod einsum;
mod norm;
mod random;
mod softmax;

pub use activation::{Activation, Clamp};
pub use norm::{BatchNorm, Normalize, NormalizeBackward, RmsNorm, Statistics};
pub use random::{Random, Uniform};
pub use softmax::{LogSoftmax, LogSumExp, Softmax};
