//! Operations that are defined by simpler ones, and keep their names until a device lowers them.

mod activation;
mod attention;
pub(crate) mod body;
mod einsum;
mod extreme;
mod norm;
mod random;
mod resize;
mod softmax;

pub use activation::{Activation, Clamp};
pub use attention::{Attend, AttendBackward, Attention, Masking};
pub use extreme::Extreme;
pub use norm::{BatchNorm, Normalize, NormalizeBackward, RmsNorm, Statistics};
pub use random::{Random, Uniform};
pub use resize::{Bilinear, Sampling};
pub use softmax::{LogSoftmax, LogSumExp, Softmax};
