//! A square's results as the sums that define them.

use super::guard::{Run, Terms};
use super::transform::Grid;
use super::{SIDE, SIZE, SPAN, TAPS};
use crate::contraction::tile::{Ahead, Block, Right, Row, Segment};
use crate::contraction::tiling::Tiling;
use crate::simd::lanes::prefetch;

/// One square in one panel.
pub(super) struct Definition {
    pub tiling: Tiling,
    pub window: Grid,
    pub channels: usize,
    /// The packed panel, whose taps are in reverse order if it is `flipped`.
    pub filter: Right,
    pub flipped: bool,
    pub columns: usize,
}

impl Definition {
    /// The terms under a tap of the filter, for the pixel at `row` and `column`.
    #[inline(always)]
    fn segment(&self, row: usize, column: usize, tap: usize) -> Segment {
        let place = if self.flipped { TAPS - 1 - tap } else { tap };
        let (down, across, steps) = (place / 3, place % 3, self.window.steps);
        Segment {
            a: down as isize * steps[0] + across as isize * steps[1],
            b: (tap * self.channels) as isize,
            len: if self.window.has(row + down, column + across) { self.channels } else { 0 },
        }
    }

    /// Asks for the first of each pixel's [`Terms`], which have left the cache since the transform.
    #[inline(always)]
    pub fn prefetch(&self) {
        for pixel in 0..SIDE * SIDE {
            prefetch(self.window.at(pixel / SIDE + 1, pixel % SIDE + 1));
        }
    }

    /// Computes the `square` directly.
    ///
    /// # Safety
    ///
    /// The window and the panel must be readable, and the square be the caller's alone.
    #[inline(never)]
    pub unsafe fn compute(&self, square: Grid) {
        const UNDER_TAPS: u64 = 0b111 | 0b111 << SPAN | 0b111 << (2 * SPAN);
        let taps = |row, column| self.window.cells >> (SPAN * row + column) & UNDER_TAPS;
        let offset = |grid: Grid, row, column| {
            grid.at(row, column).addr().wrapping_sub(grid.start.addr()) as isize
        };
        let pixels = (0..SIDE * SIDE).map(|pixel| (pixel / SIDE, pixel % SIDE));
        let mut left = square;
        for (row, column) in pixels.clone() {
            if !left.has(row, column) {
                continue;
            }
            // The pixels that have the same taps inside the image are one product.
            let (mut rows, mut count) = ([Row { a: 0, c: 0 }; SIDE * SIDE], 0);
            for (down, across) in pixels.clone() {
                if left.has(down, across) && taps(down, across) == taps(row, column) {
                    let [a, c] = [self.window, square].map(|grid| offset(grid, down, across));
                    (rows[count], count) = (Row { a, c }, count + 1);
                    left.cells &= !(1 << (SPAN * down + across));
                }
            }
            let block = Block {
                a: self.window.start,
                a_step: SIZE as isize,
                b: self.filter,
                c: square.start.cast_mut(),
                c_step: SIZE as isize,
                columns: self.columns,
                segments: &std::array::from_fn::<_, TAPS, _>(|tap| self.segment(row, column, tap)),
                accumulate: false,
                ahead: &Ahead::nothing(self.filter.start),
            };
            // SAFETY: taps outside the image have no terms.
            unsafe { self.tiling.multiply(&block, &rows[..count], None) }
        }
    }
}

impl Terms for Definition {
    #[inline(always)]
    fn runs(&self, row: usize, column: usize) -> impl Iterator<Item = Run> + Clone {
        let step = (self.tiling.padded(self.columns) * SIZE) as isize;
        // The middle tap tends to have the largest weights.
        (TAPS / 2..TAPS / 2 + TAPS).map(move |tap| {
            let Segment { a, b, len } = self.segment(row, column, tap % TAPS);
            let left = self.window.at(row, column).wrapping_offset(a);
            let right = self.filter.start.wrapping_offset(b * step);
            Run { starts: [left, right], steps: [SIZE as isize, step], len }
        })
    }
}
