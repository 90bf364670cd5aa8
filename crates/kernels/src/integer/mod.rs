//! Exact arithmetic on 8-bit codes.
//!
//! Sums of products are made of *words*: 32 bits that hold four bytes where the processor has VNNI
//! or ARM's dot product, and two 16-bit terms elsewhere. Two words are multiplied term by term and
//! all is added to a 32-bit sum, and nothing saturates on the way.
//!
//! - `stage` copies the lines that a task needs, with their padding, as the terms of words. So no
//!   loop has an edge, and the image's zero point becomes part of the bias;
//! - `tile` sums words in registers, and `rescale` turns the sums into codes;
//! - `dense` and `depthwise` plan a convolution, and say how `pack` lays out its filter.

mod convolution;
mod dense;
mod depthwise;
mod extreme;
mod lookup;
mod methods;
#[cfg(target_arch = "aarch64")]
mod neon;
mod pack;
mod pooling;
mod range;
mod rescale;
mod resize;
mod scaled;
#[cfg(target_feature = "simd128")]
pub(crate) mod simd128;
mod softmax;
mod stage;
mod sum;
mod tasks;
mod tile;
pub(crate) mod vector;

pub use convolution::Convolution;
pub use extreme::Extremes;
pub use lookup::lookup;
pub use pooling::MaxPool;
pub use range::quantize_by_range;
pub use rescale::{Factors, Fixed, Rescale};
pub use resize::Resize;
pub use softmax::Softmax;
pub use sum::{Scales, Sum};

/// The type of some codes, and the one that stands for zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Codes {
    /// Whether they are `i8`, and not `u8`.
    pub signed: bool,
    /// The zero point.
    pub zero: i32,
}

impl Codes {
    /// The bits that turn a code into an unsigned one of the same order, and back.
    fn flip(self) -> u8 {
        if self.signed { 0x80 } else { 0 }
    }

    /// A code of this type, as an unsigned one.
    fn unsigned(self, code: i32) -> u8 {
        code as u8 ^ self.flip()
    }
}
