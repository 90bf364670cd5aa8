//! Vector loops and the thread pool, over slices. Nothing here knows a graph.
//!
//! A kernel is built once, for fixed shapes and layouts: that is when it chooses its blocking and
//! its split into tasks. Running it then does arithmetic and nothing else. The split depends on
//! shapes alone, so on one instruction set any number of threads gives the same bits.

pub mod contraction;
pub mod forest;
#[cfg(feature = "fft")]
pub mod fourier;
pub mod fused;
pub mod integer;
pub mod movement;
pub mod norm;
pub mod ordered;
pub mod pooling;

mod axes;
mod block;
mod buffers;
mod items;
mod kernel;
mod level;
mod simd;
mod split;
mod threads;

pub use buffers::Buffer;
pub use kernel::{Kernel, Operands, Packer};
pub use level::Level;
pub use seafan_tensor::window::WindowAxis;
pub use threads::Threads;
