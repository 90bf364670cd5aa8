//! The microkernels: a tile of the result, held in registers over a whole sum.
//!
//! Every offset and step is in bytes.

use std::cell::Cell;

use fearless_simd::{Simd, SimdBase, SimdFloat};

use super::finish::{Finish, TileFinish};
use crate::Level;
use crate::level::{IS_SIMD128, vectorize};
use crate::simd::each_row;
use crate::simd::halves::add_pairs;
use crate::simd::lanes::prefetch;
use crate::simd::vector::{Access, Real};

/// What the lanes of a vector hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Form {
    /// Columns of the result: `c[i][j] = Σ a[i][k] * b[k][j]`, with `a` broadcast.
    Outer,
    /// Columns that each have a left operand of their own, as in a depthwise convolution:
    /// `c[i][j] = Σ a[i][k][j] * b[k][j]`.
    Lanewise,
    /// Terms of the sum, which must be contiguous in both operands. For results with too few
    /// columns to fill a vector.
    Dot,
}

/// Where one row of the product lies in the left operand and in the result.
#[derive(Clone, Copy)]
pub(super) struct Row {
    pub a: isize,
    pub c: isize,
}

/// Consecutive terms of the sum: from offset `a` in each left row, and from row `b` on the right.
#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub a: isize,
    pub b: isize,
    pub len: usize,
}

impl Segment {
    /// Joins the segments that continue one another. Longer segments make longer inner loops.
    pub fn joined(segments: impl Iterator<Item = Segment>, a_step: isize) -> Vec<Segment> {
        let mut joined = Vec::<Segment>::new();
        let end = |of: &Segment| (of.a + of.len as isize * a_step, of.b + of.len as isize);
        for next in segments.filter(|segment| segment.len > 0) {
            match joined.last_mut() {
                Some(last) if end(last) == (next.a, next.b) => last.len += next.len,
                _ => joined.push(next),
            }
        }
        joined
    }
}

/// The right operand.
#[derive(Clone, Copy)]
pub(super) struct Right {
    pub start: *const u8,
    /// The panel whose first column is `j` starts at `start + j * column_step`.
    pub column_step: isize,
    /// The step between rows, or none if the panels are packed: dense, and padded to whole vectors.
    pub row_step: Option<isize>,
}

/// Memory that will be needed next. A tile asks for a little more of it as it goes, so that
/// weights arrive from main memory while the block before them is multiplied.
pub(super) struct Ahead {
    pub next: Cell<*const u8>,
    /// How far to move on for every 256 bytes of `b` that a tile uses.
    pub step: usize,
}

impl Ahead {
    /// Asks only for `known`, which is in the cache or soon needed.
    pub fn nothing(known: *const u8) -> Ahead {
        Ahead { next: Cell::new(known), step: 0 }
    }
}

/// The operands of a block of a product.
#[derive(Clone, Copy)]
pub(super) struct Block<'a> {
    pub a: *const u8,
    /// The step between terms of a segment.
    pub a_step: isize,
    pub b: Right,
    pub c: *mut u8,
    /// The step between columns, which only [`Form::Dot`] lets be other than one element.
    pub c_step: isize,
    pub columns: usize,
    pub segments: &'a [Segment],
    /// Whether to add to what the result holds.
    pub accumulate: bool,
    pub ahead: &'a Ahead,
}

impl Block<'_> {
    /// A new result's lines are asked for as its sum begins, if that is long enough to pay.
    #[inline(always)]
    fn is_fresh(&self) -> bool {
        !self.accumulate && self.segments.iter().any(|terms| terms.len >= ROUND * 2)
    }
}

/// Multiplies a whole number of tiles of one shape. Only tiles whose vectors lie across the
/// columns may be given a [`Finish`].
///
/// # Safety
///
/// All that the block and the rows address must be valid, and the result held by the caller alone.
/// Only a tile one vector wide may meet a partial vector in an operand that is not packed.
pub(super) type Sweep = unsafe fn(Level, &Block, &[Row], Option<&Finish>);

/// The terms that a narrow tile adds between its requests for what is [`Ahead`].
const ROUND: usize = 32;

/// The most rows in a tile: each takes a general register.
pub(super) const MAX_ROWS: usize = 8;

/// The rows in a tile of the greatest width.
pub(super) const WIDE_ROWS: usize = 6;

/// The most vectors across a tile. The 32 registers of AVX-512 and NEON hold 6×4 sums beside the
/// operands, and the 16 of AVX2 hold 6×2.
pub(super) const fn max_vectors(vector_bytes: usize) -> usize {
    if vector_bytes == 64 || cfg!(target_arch = "aarch64") { 4 } else { 2 }
}

/// The most rows in a tile that is `vectors` wide.
pub(super) const fn max_rows(vector_bytes: usize, vectors: usize) -> usize {
    match vector_bytes {
        // Few processors have only SSE2, and each further height adds to everyone's build.
        // WebAssembly's engines load a term of every row before they multiply, and more would spill.
        16 if !cfg!(target_arch = "aarch64") => 4,
        _ if vectors < max_vectors(vector_bytes) => MAX_ROWS,
        _ => WIDE_ROWS,
    }
}

/// Whether there are tiles of `rows` rows, where the tallest have `tallest`. Each height adds to
/// everyone's build, so `f64` has only three.
const fn has_height<T>(rows: usize, tallest: usize) -> bool {
    rows <= tallest && (size_of::<T>() == size_of::<f32>() || rows <= 2 || rows == tallest)
}

/// What `across` multiplies: [`Form::Outer`], [`Form::Lanewise`], or the former in pairs.
const OUTER: u8 = 0;
const LANEWISE: u8 = 1;
const PAIRS: u8 = 2;

/// The sweeps of each height.
macro_rules! heights {
    ($kernel:ident<$real:ty $(, $parameter:tt)*>) => {
        heights!(@each [1 2 3 4 5 6 7 8] $kernel $real, ($($parameter),*))
    };
    (@each [$($rows:literal)*] $kernel:ident $real:ty, $parameters:tt) => {
        [$(heights!(@one $rows $kernel $real, $parameters)),*]
    };
    (@one $rows:literal $kernel:ident $real:ty, ($($parameter:tt),*)) => {
        // SAFETY: the caller of a `Sweep` keeps the same contract.
        |level, block, rows, finish| vectorize!(level, simd => unsafe {
            $kernel::<$real, _, $rows, $($parameter),*>(simd, block, rows, finish)
        })
    };
}

/// The microkernel for tiles of this shape.
pub(super) fn sweep<T: Real>(form: Form, rows: usize, vectors: usize) -> Sweep {
    let by_height: &[Sweep; MAX_ROWS] = match (form, vectors) {
        (Form::Outer, 1) => &heights!(across<T, 1, OUTER>),
        (Form::Outer, 2) => &heights!(across<T, 2, OUTER>),
        (Form::Outer, 3) => &heights!(across<T, 3, OUTER>),
        (Form::Outer, _) => &heights!(across<T, 4, OUTER>),
        (Form::Lanewise, 1) => &heights!(across<T, 1, LANEWISE>),
        (Form::Lanewise, _) => &heights!(across<T, 2, LANEWISE>),
        (Form::Dot, _) => &heights!(along<T>),
    };
    by_height[rows - 1]
}

/// The same for [`Form::Outer`], with a pair of `bf16` in place of each `f32` of the operands.
pub(super) fn paired_sweep(rows: usize, vectors: usize) -> Sweep {
    let by_height: &[Sweep; MAX_ROWS] = match vectors {
        1 => &heights!(across<f32, 1, PAIRS>),
        2 => &heights!(across<f32, 2, PAIRS>),
        3 => &heights!(across<f32, 3, PAIRS>),
        _ => &heights!(across<f32, 4, PAIRS>),
    };
    by_height[rows - 1]
}

/// The [`Sweep`] whose vectors lie across the columns, in tiles of `R` rows and `V` vectors.
#[inline(always)]
unsafe fn across<T: Real, S: Simd, const R: usize, const V: usize, const FORM: u8>(
    simd: S,
    block: &Block,
    rows: &[Row],
    finish: Option<&Finish>,
) {
    let (lanes, bytes) = (T::Vector::<S>::LEN, T::Vector::<S>::BYTES);
    // A constant condition keeps shapes that are never used from being compiled.
    if const {
        let bytes = T::Vector::<S>::BYTES as usize;
        V <= max_vectors(bytes)
            && has_height::<T>(R, max_rows(bytes, V))
            && (FORM != PAIRS || bytes != 32 && !IS_SIMD128)
    } {
        let block = *block;
        let b_step = block.b.row_step.unwrap_or(V as isize * bytes);
        let padded = block.b.row_step.is_none() && FORM != LANEWISE;
        let is_fresh = block.is_fresh();
        for tile in rows.as_chunks::<R>().0 {
            let mut column = 0;
            while column < block.columns {
                let last = block.columns - column - (V - 1) * lanes;
                let a = block.a.wrapping_add(if FORM == LANEWISE {
                    column * size_of::<T>()
                } else {
                    0
                });
                let b = block.b.start.wrapping_offset(column as isize * block.b.column_step);
                let c = block.c.wrapping_add(column * size_of::<T>());
                let (mut sums, b) = ([[T::Vector::zero(simd); V]; R], (b, b_step));
                let finish = Finish::starting_at::<T, S>(finish, simd, c);
                let fresh = (is_fresh && finish.keeps).then_some(c.cast_const());
                for start in [fresh, finish.residual].into_iter().flatten() {
                    each_row!(row < R => {
                        for line in (0..V as isize * bytes).step_by(64) {
                            prefetch(start.wrapping_offset(tile[row].c + line));
                        }
                    });
                }
                // SAFETY: the caller vouches for the addresses, and `last` ends them at the edge.
                unsafe {
                    if const { V == 1 } && last < lanes && !padded {
                        sum::<T, S, R, V, FORM>(simd, &mut sums, &block, tile, a, b, last);
                    } else {
                        sum::<T, S, R, V, FORM>(simd, &mut sums, &block, tile, a, b, lanes);
                    }
                    store::<S, _, R, V, FORM>(simd, &sums, tile, c, last, block.accumulate, finish);
                }
                column += V * lanes;
            }
        }
    } else {
        unreachable!("there is no tile of {R}×{V} vectors");
    }
}

/// Adds to one tile's sums, reading `count` lanes of each vector.
#[inline(always)]
unsafe fn sum<T: Real, S: Simd, const R: usize, const V: usize, const FORM: u8>(
    simd: S,
    sums: &mut [[T::Vector<S>; V]; R],
    block: &Block,
    tile: &[Row; R],
    a: *const u8,
    (b, b_step): (*const u8, isize),
    count: usize,
) {
    let (mut ahead, ahead_step) = (block.ahead.next.get(), block.ahead.step);
    let mut ask = || {
        prefetch(ahead);
        ahead = ahead.wrapping_add(ahead_step);
    };
    // A line is asked for with every 256 bytes of `b`. Tall tiles have no general register to
    // spare for that, and the terms of a narrow tile are too short, so it asks between rounds.
    let in_terms = const { R <= WIDE_ROWS && V > 2 };
    let in_rounds = const { R > 2 && V <= 2 && FORM != LANEWISE };
    let round = if in_rounds && ahead_step > 0 { ROUND } else { usize::MAX };
    for segment in block.segments {
        let mut at = (a.wrapping_offset(segment.a), b.wrapping_offset(segment.b * b_step));
        let (mut left, steps) = (segment.len, (block.a_step, b_step));
        loop {
            for _ in 0..left.min(round) {
                // SAFETY: the caller vouches for every term of every segment.
                unsafe { add_term::<T, S, R, V, FORM>(simd, sums, tile, &mut at, steps, count) };
                if in_terms {
                    ask();
                }
            }
            if in_rounds && left >= round {
                (0..ROUND * V * T::Vector::<S>::BYTES as usize / 256).for_each(|_| ask());
            }
            if left <= round {
                break;
            }
            left -= round;
        }
    }
    block.ahead.next.set(ahead);
}

/// Adds the term at `a` and `b` to one tile's sums, and steps to the next.
#[inline(always)]
unsafe fn add_term<T: Real, S: Simd, const R: usize, const V: usize, const FORM: u8>(
    simd: S,
    sums: &mut [[T::Vector<S>; V]; R],
    tile: &[Row; R],
    (a, b): &mut (*const u8, *const u8),
    (a_step, b_step): (isize, isize),
    count: usize,
) {
    let bytes = T::Vector::<S>::BYTES as usize;
    // SAFETY: the caller vouches for this term.
    unsafe {
        let mut right = [T::Vector::zero(simd); V];
        for (vector, right) in right.iter_mut().enumerate() {
            *right = T::Vector::read(simd, b.add(vector * bytes), count);
        }
        for row in 0..R {
            let a = a.wrapping_offset(tile[row].a);
            for vector in 0..V {
                let left = if const { FORM == LANEWISE } {
                    T::Vector::read(simd, a.add(vector * bytes), count)
                } else {
                    T::Vector::splat(simd, a.cast::<T>().read_unaligned())
                };
                let (right, sum) = (right[vector], &mut sums[row][vector]);
                *sum = if FORM == PAIRS {
                    add_pairs(*sum, left, right)
                } else {
                    left.mul_add(right, *sum)
                };
            }
        }
    }
    (*a, *b) = (a.wrapping_offset(a_step), b.wrapping_offset(b_step));
}

/// Writes a tile, with `last` lanes of each row's last vector.
#[inline(always)]
unsafe fn store<S: Simd, F: SimdFloat<S>, const R: usize, const V: usize, const FORM: u8>(
    simd: S,
    sums: &[[F; V]; R],
    tile: &[Row; R],
    c: *mut u8,
    last: usize,
    accumulate: bool,
    finish: TileFinish<F>,
) {
    each_row!(row < R => {
        let c = c.wrapping_offset(tile[row].c);
        let mut sums = sums[row];
        let place = |vector: usize| c.wrapping_offset(vector as isize * F::BYTES);
        let count = |vector| if vector + 1 < V { F::LEN } else { last };
        // SAFETY: the caller vouches for the tile's elements.
        unsafe {
            if accumulate {
                for (vector, sum) in sums.iter_mut().enumerate() {
                    *sum += F::read(simd, place(vector), count(vector));
                }
            }
            let offsets = |vector| (tile[row].c, vector as isize * F::BYTES, count(vector));
            let sums = finish.apply(simd, sums, offsets);
            match FORM {
                PAIRS => finish.write::<S, V, true>(sums, offsets),
                _ => finish.write::<S, V, false>(sums, offsets),
            }
        }
    });
}

/// The [`Sweep`] whose vectors lie along the sum, in tiles of `R` rows and one column.
#[inline(always)]
unsafe fn along<T: Real, S: Simd, const R: usize>(
    simd: S,
    block: &Block,
    rows: &[Row],
    _: Option<&Finish>,
) {
    if const { !has_height::<T>(R, max_rows(T::Vector::<S>::BYTES as usize, 1)) } {
        unreachable!("there is no tile of {R} rows");
    }
    let (lanes, size) = (T::Vector::<S>::LEN, size_of::<T>() as isize);
    for tile in rows.as_chunks::<R>().0 {
        for column in 0..block.columns as isize {
            let mut sums = [T::Vector::zero(simd); R];
            for segment in block.segments {
                let a = block.a.wrapping_offset(segment.a);
                let b = block.b.start.wrapping_offset(column * block.b.column_step);
                let b = b.wrapping_offset(segment.b * size);
                let (whole, rest) = (segment.len / lanes, segment.len % lanes);
                // SAFETY: the caller vouches for every term of every segment.
                unsafe {
                    for vector in 0..whole {
                        add_products(simd, &mut sums, tile, (a, b), vector, lanes);
                    }
                    if rest > 0 {
                        add_products(simd, &mut sums, tile, (a, b), whole, rest);
                    }
                }
            }
            each_row!(row < R => {
                let c = block.c.wrapping_offset(tile[row].c + column * block.c_step).cast::<T>();
                let sum = sums[row].reduce_sum();
                // SAFETY: the caller vouches for the tile's elements.
                unsafe { *c = if block.accumulate { *c + sum } else { sum } }
            });
        }
    }
}

/// Adds `count` lanes of the products of one vector of `b` with the same vector of each row.
#[inline(always)]
unsafe fn add_products<S: Simd, F: SimdFloat<S>, const R: usize>(
    simd: S,
    sums: &mut [F; R],
    tile: &[Row; R],
    (a, b): (*const u8, *const u8),
    vector: usize,
    count: usize,
) {
    let offset = vector as isize * F::BYTES;
    // SAFETY: the caller vouches for these lanes.
    unsafe {
        let right = F::read(simd, b.offset(offset), count);
        for (row, sum) in tile.iter().zip(sums) {
            *sum = F::read(simd, a.wrapping_offset(row.a + offset), count).mul_add(right, *sum);
        }
    }
}
