//! Operations that are defined by simpler ones. Those with a type here keep their names until a
//! device lowers them.

mod activation;
mod arithmetic;
mod attention;
pub(crate) mod body;
mod detection;
mod einsum;
mod extreme;
mod magnitude;
mod matrix;
mod norm;
mod random;
mod recurrence;
mod repetition;
mod resize;
mod retype;
mod selection;
mod softmax;
mod suppression;

pub use activation::{Activation, Clamp};
pub use attention::{Attend, AttendBackward, AttendFinite, Attention, Guard, Masking};
pub use extreme::Extreme;
pub use norm::{BatchNorm, Normalize, NormalizeBackward, RmsNorm, Statistics};
pub use random::{Random, Uniform};
pub use resize::{Bilinear, Sampling, nearest_pixels};
pub use retype::Retype;
pub(crate) use retype::is_half;
pub use softmax::{LogSoftmax, LogSumExp, Softmax, Sparsemax};
pub use suppression::{Setting, Suppress, Suppression};
