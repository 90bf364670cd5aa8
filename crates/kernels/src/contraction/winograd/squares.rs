//! Where the squares of a result and their windows lie.

use std::ops::Range;

use super::transform::Grid;
use super::{SIDE, SIZE, SPAN};
use crate::contraction::convolution::Convolution;
use crate::contraction::cover::Sorting;

/// A batch of dense images.
#[derive(Clone, Copy)]
pub(super) struct Images {
    pub shape: [usize; 2],
    pub channels: usize,
    /// How far a square's grid in this image starts before the square.
    margin: [isize; 2],
}

/// An image's number, and the row and column of a square's first pixel.
pub(super) type Place = [usize; 3];

impl Images {
    pub fn pixels(&self, batch: usize) -> usize {
        batch * self.shape[0] * self.shape[1]
    }

    /// The pixels at `place` of the images at `start`.
    pub fn grid(&self, start: *const u8, [image, row, column]: Place) -> Grid {
        let [height, width] = self.shape.map(|len| len as isize);
        let top = (row as isize).wrapping_sub(self.margin[0]);
        let left = (column as isize).wrapping_sub(self.margin[1]);
        // The bits of the cells that lie in `0..len`, at `spacing` bits for each.
        let inside = |first: isize, len: isize, spacing: usize| {
            let below = |end: isize| end.saturating_sub(first).clamp(0, SPAN as isize) as usize;
            (1u64 << (below(len) * spacing)) - (1 << (below(0) * spacing))
        };
        let each_row = ((1 << (SPAN * SPAN)) - 1) / ((1 << SPAN) - 1);
        let cells = inside(top, height, SPAN) & (inside(left, width, 1) * each_row);
        let step = (self.channels * SIZE) as isize;
        let pixel =
            top.wrapping_add(image as isize * height).wrapping_mul(width).wrapping_add(left);
        let start = start.wrapping_offset(pixel.wrapping_mul(step));
        Grid { start, steps: [width * step, step], cells }
    }
}

/// The squares of a convolution or its input gradient, numbered in row-major order.
#[derive(Clone, Copy)]
pub(super) struct Squares {
    pub source: Images,
    pub result: Images,
    /// Whether the taps are reversed, which makes an input gradient a convolution.
    pub flipped: bool,
    pub count: usize,
}

impl Squares {
    pub fn new(convolution: &Convolution, sorting: Sorting) -> Squares {
        let axes = [convolution.axes[0], convolution.axes[1]];
        let x = (axes.map(|axis| axis.input), convolution.inputs);
        let y = (axes.map(|axis| axis.output), convolution.outputs);
        let (flipped, padding) = (sorting == Sorting::Inputs, axes.map(|axis| axis.pad_before));
        let (source, result) = if flipped { (y, x) } else { (x, y) };
        let margin = padding.map(|pad| if flipped { 2 - pad as isize } else { pad as isize });
        let [down, across] = result.0.map(|len| len.div_ceil(SIDE));
        Squares {
            source: Images { shape: source.0, channels: source.1, margin },
            result: Images { shape: result.0, channels: result.1, margin: [0; 2] },
            flipped,
            count: convolution.batch * down * across,
        }
    }

    /// The result's positions along an axis at which this `tap` lies in the source.
    pub fn reaching(&self, axis: usize, tap: usize) -> Range<usize> {
        let first = self.source.margin[axis] - tap as isize;
        let within = |at: isize| at.clamp(0, self.result.shape[axis] as isize) as usize;
        within(first)..within(first + self.source.shape[axis] as isize)
    }

    /// Where each of these squares lies.
    pub fn places(&self, squares: Range<usize>) -> impl Iterator<Item = Place> {
        let ([height, width], first) = (self.result.shape, squares.start);
        let (down, across) = (height.div_ceil(SIDE), width.div_ceil(SIDE));
        let first = [first / across / down, first / across % down * SIDE, first % across * SIDE];
        let next = move |&[image, row, column]: &Place| match () {
            _ if column + SIDE < width => Some([image, row, column + SIDE]),
            _ if row + SIDE < height => Some([image, row + SIDE, 0]),
            _ => Some([image + 1, 0, 0]),
        };
        std::iter::successors(Some(first), next).take(squares.len())
    }

    /// The bytes of the whole rows that these squares reach, in the `images` at `start`.
    pub fn rows_of(
        &self,
        images: &Images,
        start: *const u8,
        squares: Range<usize>,
    ) -> Range<*const u8> {
        let rows = |square: usize| {
            let [image, top, _] = self.places(square..square + 1).next().unwrap_or_default();
            images.grid(start, [image, top, 0])
        };
        let height = if images.margin[0] == 0 { SIDE } else { SPAN };
        rows(squares.start).start..rows(squares.end.saturating_sub(1)).at(height, 0)
    }

    /// Visits the pixels of these squares in the longest runs that there are.
    pub fn each_run(&self, squares: Range<usize>, mut visit: impl FnMut(Range<usize>)) {
        let [height, width] = self.result.shape;
        let (mut places, mut run) = (self.places(squares).peekable(), 0..0);
        while let Some([image, top, left]) = places.next() {
            let mut right = left + SIDE;
            while places.next_if(|&place| place == [image, top, right]).is_some() {
                right += SIDE;
            }
            for row in top..height.min(top + SIDE) {
                let first = (image * height + row) * width;
                if first + left != run.end {
                    visit(std::mem::replace(&mut run, first + left..0));
                }
                run.end = first + right.min(width);
            }
        }
        visit(run);
    }
}
