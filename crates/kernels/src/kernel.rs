//! What all kernels have in common.

use crate::Threads;

/// A prepared loop over buffers of known sizes.
pub trait Kernel: Send + Sync {
    /// A short description for a printed tape, such as `product 64×3136×128`.
    fn describe(&self) -> String;

    /// Floating-point operations in one run.
    fn flops(&self) -> u64 {
        0
    }

    /// The scratch bytes that [`Kernel::run`] needs on this many threads.
    fn scratch_bytes(&self, _threads: usize) -> usize {
        0
    }

    /// Runs the loop. It allocates nothing.
    ///
    /// # Panics
    ///
    /// If a buffer is shorter than the layouts given at construction need, or is not aligned to
    /// its element type. That is the caller's bug, and never a user's input.
    fn run(&self, operands: Operands<'_, '_>, threads: &Threads) -> Result<(), Fault>;
}

/// The buffers of one run. Each kernel says which it expects, and in what order.
pub struct Operands<'list, 'data> {
    /// Buffers that are only read.
    pub reads: &'list [&'data [u8]],
    /// Buffers that are written. What they held before is arbitrary, unless the kernel says that
    /// it works in place.
    pub writes: &'list mut [&'data mut [u8]],
    /// Working memory with arbitrary contents, aligned to 64 bytes.
    pub scratch: &'list mut [u8],
}

/// Why a kernel stopped.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    /// The first index, in row-major order, that was out of range.
    #[error("index {0} is out of range")]
    Index(i128),
}
