//! The table of products. It says which tiles multiply which operands, and at which levels. Devices
//! choose from it, and tests and benchmarks walk it.

use std::fmt;

use seafan_tensor::DType::{self, BF16, F16, F32, F64, I8, I32, U8};

use crate::level::{IS_SIMD128, Level};

/// A family of microkernels, each written once for all instruction sets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tiles {
    /// Multiply-adds of one float type. See [`Matmul`](super::Matmul).
    Floats,
    /// The same plans, on operands that are rounded to `bf16`. A lane adds two terms at once, and
    /// subnormal ones may be lost.
    Pairs,
    /// Weights are widened to `f32` in registers. See [`Narrow`](super::Narrow).
    Widening,
    /// The same plans, on bytes. The sum of each block is scaled in `f32`.
    Bytes,
    /// Exact sums of codes. See [`integer::Convolution`](crate::integer::Convolution).
    Codes,
}

/// One way to multiply.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    /// The type of the left operand in memory. Bytes of either sign are `I8`.
    pub left: DType,
    /// That of the right one, before any packing. Codes in blocks are `U8`, whatever their bits.
    pub right: DType,
    /// What multiplies them.
    pub tiles: Tiles,
}

const fn row(left: DType, right: DType, tiles: Tiles) -> Format {
    Format { left, right, tiles }
}

impl Format {
    /// All that there are. Of two for the same operands, the faster comes first.
    pub const ALL: [Format; 11] = [
        row(BF16, BF16, Tiles::Pairs),
        row(BF16, F32, Tiles::Pairs),
        row(F32, BF16, Tiles::Pairs),
        row(F32, F32, Tiles::Pairs),
        Format::F32,
        Format::of(F64),
        row(F32, F16, Tiles::Widening),
        row(F32, BF16, Tiles::Widening),
        row(F32, U8, Tiles::Widening),
        row(I8, U8, Tiles::Bytes),
        Format::CODES,
    ];

    /// Plain `f32`.
    pub const F32: Format = Format::of(F32);

    /// 8 bits with fixed scales.
    pub const CODES: Format = row(I8, I8, Tiles::Codes);

    /// Plain floats of this type.
    pub const fn of(dtype: DType) -> Format {
        row(dtype, dtype, Tiles::Floats)
    }

    /// The fastest for these operands that pays at this level, if there is one. It is in pairs only
    /// if it `may_round`.
    pub fn choose(level: Level, operands: [DType; 2], may_round: bool) -> Option<Format> {
        let fits =
            |own: &Format| [own.left, own.right] == operands && (may_round || !own.is_paired());
        Format::ALL.into_iter().filter(fits).find(|own| own.pays_at(level))
    }

    /// Whether it has tiles at this level. SSE2 emulates pairs, so that any x86-64 can test them.
    pub fn runs_at(self, level: Level) -> bool {
        let is_wide = level.vector_bytes() > 16;
        Format::ALL.contains(&self)
            && match self.tiles {
                Tiles::Pairs => level.has_pairs || cfg!(target_arch = "x86_64") && !is_wide,
                Tiles::Bytes => is_wide || level.has_sdot || IS_SIMD128,
                Tiles::Floats | Tiles::Widening | Tiles::Codes => true,
            }
    }

    /// Whether it is also faster than `f32` there. Intel's pairs are not.
    pub fn pays_at(self, level: Level) -> bool {
        self.runs_at(level) && (!self.is_paired() || level.has_pairs && !is_intel())
    }

    /// Whether its tiles are [`Tiles::Pairs`].
    pub fn is_paired(self) -> bool {
        self.tiles == Tiles::Pairs
    }

    /// The type of the sums.
    pub fn sum(self) -> DType {
        match self.tiles {
            Tiles::Floats => self.left,
            Tiles::Codes => I32,
            _ => F32,
        }
    }

    /// Whether tiles can read the left operand as it is.
    pub(super) fn takes_left(self) -> bool {
        !self.is_paired() || self.left == BF16
    }

    /// What a tape adds to a product's name.
    pub(crate) fn suffix(self) -> String {
        if self == Format::F32 { String::new() } else { format!(", {self}") }
    }
}

/// Such as `f32 by blocks`.
impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [left, right] = [self.left, self.right].map(|own| match own {
            I8 => "8 bits".into(),
            U8 => "blocks".into(),
            float => float.to_string(),
        });
        write!(f, "{}{left} by {right}", if self.is_paired() { "pairs of " } else { "" })
    }
}

fn is_intel() -> bool {
    static IS_INTEL: std::sync::LazyLock<bool> = std::sync::LazyLock::new(|| {
        #[cfg(target_arch = "x86_64")]
        if let Some(vendor) = raw_cpuid::CpuId::new().get_vendor_info() {
            return vendor.as_str() == "GenuineIntel";
        }
        false
    });
    *IS_INTEL
}
