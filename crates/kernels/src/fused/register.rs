//! The register loop: an interpreter whose one accumulator is eight vectors wide.
//!
//! Decoding an operation costs a few cycles, which hide behind its eight vector instructions. A
//! boolean is held as a float whose bits are all set or all clear, so selects and logic are bitwise.
//! Each operation rounds as IEEE 754 says, and none is contracted into a fused multiply-add.

use fearless_simd::{Bytes, Select, Simd, SimdBase, SimdFloat, SimdFloatElement};

use super::lanes::{load, load_first, maximum, minimum, store, store_first};
use crate::Level;
use crate::level::vectorize;

/// The vectors in the accumulator.
const WIDTH: usize = 8;

/// The most bytes that the accumulator has at any level.
pub(super) const CHUNK_BYTES: usize = WIDTH * 64;

/// What an operation does to the accumulator, which is its first operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Opcode {
    Load,
    Store,
    Neg,
    Abs,
    Square,
    Sqrt,
    Flush,
    Not,
    Add,
    Sub,
    SubFrom,
    Mul,
    Div,
    DivInto,
    Max,
    Min,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    And,
    Or,
    Xor,
}

impl Opcode {
    /// Whether it combines the accumulator with another operand. Those are listed last.
    pub fn is_binary(self) -> bool {
        self as u8 >= Opcode::Add as u8
    }

    /// The same binary function, with the accumulator as its second operand.
    pub fn reversed(self) -> Opcode {
        match self {
            Opcode::Sub => Opcode::SubFrom,
            Opcode::Div => Opcode::DivInto,
            Opcode::Lt => Opcode::Gt,
            Opcode::Le => Opcode::Ge,
            commutative => commutative,
        }
    }
}

/// How much a place holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Span {
    /// One element, which stands for all.
    Scalar,
    /// One accumulator's worth, which is dead when the loop moves on.
    Chunk,
    /// The whole tile.
    Tile,
}

/// One operation, with the place of its other operand.
#[derive(Clone, Copy, Debug)]
pub(super) struct Op {
    pub code: Opcode,
    pub span: Span,
    pub place: u32,
}

/// Runs `ops` over `len` elements.
///
/// # Safety
///
/// Each operation's place is an index into `places`, and the address there is of as many elements
/// as its span says.
pub(super) unsafe fn run<T: SimdFloatElement>(
    level: Level,
    ops: &[Op],
    places: *const *mut u8,
    len: usize,
) {
    // SAFETY: the chunks lie within `len`.
    vectorize!(level, simd => unsafe { run_chunks::<_, T>(simd, ops, places, len) })
}

#[inline(always)]
unsafe fn run_chunks<S: Simd, T: SimdFloatElement>(
    simd: S,
    ops: &[Op],
    places: *const *mut u8,
    len: usize,
) {
    let (mut start, lanes) = (0, T::Native::<S>::LEN);
    // SAFETY: each chunk ends at or before `len`.
    unsafe {
        while start + WIDTH * lanes <= len {
            run_chunk::<S, T::Native<S>, WIDTH>(simd, ops, places, start, lanes);
            start += WIDTH * lanes;
        }
        while start < len {
            run_chunk::<S, T::Native<S>, 1>(simd, ops, places, start, lanes.min(len - start));
            start += lanes;
        }
    }
}

/// Runs `ops` over `N` vectors. A single vector has only `lanes` elements.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain counted loops unroll into registers")]
unsafe fn run_chunk<S: Simd, V: SimdFloat<S>, const N: usize>(
    simd: S,
    ops: &[Op],
    places: *const *mut u8,
    start: usize,
    lanes: usize,
) {
    let zero = V::splat(simd, V::Element::default());
    let ones: V =
        (zero.bitcast::<V::Bits>() | !<V::Bits as SimdBase<S>>::Element::default()).bitcast();
    let mut accumulator = [zero; N];
    for op in ops {
        // SAFETY: the place is in the table, and holds this chunk.
        unsafe {
            let skip = if op.span == Span::Tile { start } else { 0 };
            let at = (*places.add(op.place as usize)).cast::<V::Element>().wrapping_add(skip);
            macro_rules! each {
                (|$a:ident| $result:expr) => {
                    for i in 0..N {
                        let $a = accumulator[i];
                        accumulator[i] = $result;
                    }
                };
                (|$a:ident, $b:ident| $result:expr) => {
                    if op.span == Span::Scalar {
                        let $b = V::splat(simd, *at);
                        each!(|$a| $result)
                    } else {
                        for i in 0..N {
                            let $a = accumulator[i];
                            let $b: V = if N == 1 {
                                load_first(simd, at, lanes)
                            } else {
                                load(simd, at.add(i * V::LEN))
                            };
                            accumulator[i] = $result;
                        }
                    }
                };
            }
            macro_rules! bitwise {
                ($a:ident $operator:tt $b:ident) => {
                    ($a.bitcast::<V::Bits>() $operator $b.bitcast::<V::Bits>()).bitcast()
                };
            }
            match op.code {
                Opcode::Load => each!(|_a, b| b),
                Opcode::Store if N == 1 => store_first(accumulator[0], at, lanes),
                Opcode::Store => {
                    for i in 0..N {
                        store(accumulator[i], at.add(i * V::LEN));
                    }
                }
                Opcode::Neg => each!(|a| -a),
                Opcode::Abs => each!(|a| a.abs()),
                Opcode::Square => each!(|a| a * a),
                Opcode::Sqrt => each!(|a| a.sqrt()),
                Opcode::Flush => each!(|a| a.is_subnormal().select(zero, a)),
                Opcode::Not => each!(|a| bitwise!(a ^ ones)),
                Opcode::Add => each!(|a, b| a + b),
                Opcode::Sub => each!(|a, b| a - b),
                Opcode::SubFrom => each!(|a, b| b - a),
                Opcode::Mul => each!(|a, b| a * b),
                Opcode::Div => each!(|a, b| a / b),
                Opcode::DivInto => each!(|a, b| b / a),
                Opcode::Max => each!(|a, b| maximum(a, b)),
                Opcode::Min => each!(|a, b| minimum(a, b)),
                Opcode::Eq => each!(|a, b| a.simd_eq(b).select(ones, zero)),
                Opcode::Ne => each!(|a, b| a.simd_ne(b).select(ones, zero)),
                Opcode::Lt => each!(|a, b| a.simd_lt(b).select(ones, zero)),
                Opcode::Le => each!(|a, b| a.simd_le(b).select(ones, zero)),
                Opcode::Gt => each!(|a, b| a.simd_gt(b).select(ones, zero)),
                Opcode::Ge => each!(|a, b| a.simd_ge(b).select(ones, zero)),
                Opcode::And => each!(|a, b| bitwise!(a & b)),
                Opcode::Or => each!(|a, b| bitwise!(a | b)),
                Opcode::Xor => each!(|a, b| bitwise!(a ^ b)),
            }
        }
    }
}
