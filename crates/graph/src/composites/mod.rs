//! Operations that are defined by simpler ones. Those with a type here keep their names until a
//! device lowers them.

mod activation;
pub(crate) mod adapted;
mod arithmetic;
pub(crate) mod attention;

mod detection;
mod einsum;
mod extreme;
mod forest;
mod fourier;
mod magnitude;
mod matrix;
pub(crate) mod norm;
pub(crate) mod random;
mod recurrence;
mod repetition;
mod resample;
pub(crate) mod resize;
mod retype;
mod selection;
mod short_time;
mod softmax;
pub(crate) mod suppression;

pub use activation::{Activation, Clamp};
pub use attention::{Attend, AttendBackward, AttendWithin, Guard, Masking};
pub use extreme::Extreme;
pub use forest::Forest;
pub use fourier::{Fourier, Signal};
pub use norm::{BatchNorm, Normalize, NormalizeBackward, RmsNorm};
pub use random::Uniform;
pub use resample::Resample;
pub use resize::{Bilinear, nearest_pixels};
pub use retype::Retype;
pub use selection::{Foremost, TruePositions};
pub use softmax::{LogSoftmax, LogSumExp, Softmax};
pub use suppression::{Setting, Suppress};

pub use crate::linalg::{
    Cholesky, Determinant, Eigh, LogDeterminant, Lu, Qr, Solve, Substitute, Svd,
};
