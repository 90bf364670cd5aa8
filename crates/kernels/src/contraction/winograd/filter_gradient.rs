//! A filter's gradient, by the transposed method: at each point, a product that sums over squares.
//!
//! A task has a band of input channels, a panel of outputs and a part of the squares. The parts
//! are transformed back to taps, then added in order, checked and transposed into the result.

use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytemuck::{cast_slice, cast_slice_mut};

use super::guard::{self, Run, Terms};
use super::sizes::Columns;
use super::squares::{Images, Squares};
use super::transform::{FilterTransposed, Grid, SquareTransposed, Transform, Window};
use super::{POINTS, SIZE, SPAN, TAPS, point_step};
use crate::buffers::Extent;
use crate::contraction::blocking::CACHE_BYTES;
use crate::contraction::convolution::Convolution;
use crate::contraction::cover::Sorting;
use crate::contraction::pack::Matrix;
use crate::contraction::tile::{Block, Row, Segment};
use crate::contraction::tiling::Tiling;
use crate::split::{blocks, even, nth_block, nth_share};
use crate::{Kernel, Threads};

/// The squares that pay for a part's own transform back to taps.
const PART_SQUARES: usize = 96;

/// The sum is cut into no more parts just to give more tasks than this.
const ENOUGH_TASKS: usize = 16;

/// The guard gives up on an input channel once it has read this part of its terms.
const GUARDED_SHARE: usize = 64;

/// If more than this part of a block's input channels are doubtful, the direct kernel is quicker.
const MENDED_SHARE: usize = 2;

pub(in crate::contraction) struct WinogradGradient {
    tiling: Tiling,
    squares: Squares,
    batch: usize,
    /// The input channels of a band.
    rows: Vec<Row>,
    /// The squares that are transformed together.
    depth: usize,
    /// The pairs of a band and a panel.
    blocks: usize,
    parts: usize,
    /// The bytes at one point, of windows, of squares and of sums.
    steps: [usize; 3],
    extents: [Extent; 3],
}

impl WinogradGradient {
    /// Whether the sums are long enough. Where many channels have short ones, checking and mending
    /// each tap costs more than the method saves.
    pub fn pays(convolution: &Convolution) -> bool {
        let squares = Squares::new(convolution, Sorting::Outputs).count;
        squares >= PART_SQUARES || 2 * squares >= convolution.inputs
    }

    /// `direct` runs instead if many sums are doubtful.
    pub fn kernel(convolution: &Convolution, tiling: Tiling, direct: Kernel) -> Kernel {
        let Convolution { inputs, outputs, .. } = *convolution;
        let squares = Squares::new(convolution, Sorting::Outputs);
        // In elements at each point. The sums take most of it, and the two operands the rest.
        let cache = *CACHE_BYTES / (POINTS * SIZE);
        let vectors = (cache * 5 / 8 / tiling.width / tiling.lanes).max(1);
        let band = tiling.lanes * even(inputs.div_ceil(tiling.lanes), vectors);
        let depth = (cache / 2 / (band + tiling.width)).max(16);
        let blocks = inputs.div_ceil(band) * outputs.div_ceil(tiling.width);
        let parts = 1 << (squares.count / PART_SQUARES).min(ENOUGH_TASKS / blocks).max(1).ilog2();
        let row = |row| Row { a: (row * SIZE) as isize, c: (row * tiling.width * SIZE) as isize };
        let plan = WinogradGradient {
            batch: convolution.batch,
            rows: (0..band).map(row).collect(),
            steps: [
                point_step(depth, band),
                point_step(depth, tiling.width),
                point_step(band, tiling.width),
            ],
            extents: [
                Extent::dense(&[convolution.input_pixels(), inputs], SIZE),
                Extent::dense(&[convolution.output_pixels(), outputs], SIZE),
                Extent::dense(&[outputs, inputs, TAPS], SIZE),
            ],
            tiling,
            squares,
            depth,
            blocks,
            parts,
        };
        let ([x, dy], direct) = (plan.size_bytes(), Arc::new(direct));
        let (shared, own, fallback) =
            (x + dy + plan.shared_bytes(), plan.thread_bytes(), direct.clone());
        Kernel::new(convolution.describe("Winograd filter gradient"), move |operands, threads| {
            if plan.attempt(operands.reads, operands.writes[0], operands.scratch, threads).is_none()
            {
                fallback.run(operands, threads);
            }
        })
        .with_flops(direct.flops())
        .with_scratch(move |threads| direct.scratch_bytes(threads).max(shared + threads * own))
    }

    /// The bytes of one block of one part: a matrix `[band × taps, panel]`.
    fn block_bytes(&self) -> usize {
        (self.rows.len() * TAPS * self.tiling.width * SIZE).next_multiple_of(64)
    }

    fn shared_bytes(&self) -> usize {
        self.blocks * self.parts * self.block_bytes()
    }

    /// The bytes for measuring each image.
    fn size_bytes(&self) -> [usize; 2] {
        [self.squares.source, self.squares.result].map(|of| Columns::scratch_bytes(of.channels))
    }

    fn thread_bytes(&self) -> usize {
        POINTS * self.steps.iter().sum::<usize>()
    }

    /// A block's input and output channels.
    fn locate(&self, block: usize) -> [Range<usize>; 2] {
        let (inputs, outputs) = (self.squares.source.channels, self.squares.result.channels);
        let bands = inputs.div_ceil(self.rows.len());
        [
            nth_block(block % bands, self.rows.len(), inputs),
            nth_block(block / bands, self.tiling.width, outputs),
        ]
    }

    /// Computes one part of one block into `taps`.
    ///
    /// # Safety
    ///
    /// The images must have been checked, `taps` be writable for a block, and `scratch` be aligned
    /// and hold [`WinogradGradient::thread_bytes`].
    unsafe fn multiply(
        &self,
        [block, part]: [usize; 2],
        reads: &[&[u8]],
        taps: *mut u8,
        scratch: &mut [u8],
    ) {
        let (Tiling { level, width, .. }, [inputs, outputs]) = (self.tiling, self.locate(block));
        let (band, padded) = (self.rows.len(), self.tiling.padded(outputs.len()));
        let mut free = scratch.as_mut_ptr();
        let [windows, squares, sums] = self.steps.map(|step| {
            let grid = Grid::dense(free, SPAN, step as isize);
            free = free.wrapping_add(POINTS * step);
            grid
        });
        let tiles = self.tiling.tiles(&self.rows[..inputs.len()], padded / self.tiling.lanes);
        let share = nth_share(part, self.parts, self.squares.count);
        // SAFETY: an image's grid has only the cells that lie in it, and the steps leave room for
        // `depth` squares and a band at every point.
        unsafe {
            for terms in blocks(share.clone(), even(share.len(), self.depth)) {
                for (term, place) in self.squares.places(terms.clone()).enumerate() {
                    let x = self.squares.source.grid(reads[0].as_ptr(), place).skip(inputs.start);
                    let dy = self.squares.result.grid(reads[1].as_ptr(), place).skip(outputs.start);
                    Window::apply(level, x, windows.skip(term * band), inputs.len());
                    SquareTransposed::apply(level, dy, squares.skip(term * padded), outputs.len());
                }
                // Half of the points ask for the next squares of each image.
                let next = terms.end..terms.end + terms.len();
                let shape = [inputs.len(), terms.len() * POINTS / 2, outputs.len()];
                let ahead = [(&self.squares.source, reads[0]), (&self.squares.result, reads[1])]
                    .map(|(images, start)| {
                        let rows = self.squares.rows_of(images, start.as_ptr(), next.clone());
                        self.tiling.ahead_over(rows, shape)
                    });
                for point in 0..POINTS {
                    let [a, b, c] = [windows, squares, sums].map(|grid| grid.at(0, point));
                    let block = Block {
                        a,
                        a_step: (band * SIZE) as isize,
                        b: self.tiling.packed(b, terms.len(), 0),
                        c: c.cast_mut(),
                        c_step: SIZE as isize,
                        columns: outputs.len(),
                        segments: &[Segment { a: 0, b: 0, len: terms.len() }],
                        accumulate: terms.start > share.start,
                        ahead: &ahead[2 * point / POINTS],
                    };
                    tiles.multiply(&block, None);
                }
            }
            let taps = Grid::dense(taps, 3, (width * SIZE) as isize);
            for row in 0..inputs.len() {
                let (sums, taps) = (sums.skip(row * width), taps.skip(row * TAPS * width));
                FilterTransposed::apply(level, sums, taps, outputs.len());
            }
        }
    }

    /// Sums the doubtful input channels of a block's finished `taps` again, term by term, as a few
    /// that are nearly all zeros always need. It gives up if there are many.
    ///
    /// # Safety
    ///
    /// The images must have been checked, and `taps` be writable for a block.
    unsafe fn mend(
        &self,
        block: usize,
        reads: &[&[u8]],
        [x, dy]: &[Columns; 2],
        taps: *mut u8,
    ) -> bool {
        let (Tiling { level, width, .. }, [inputs, outputs]) = (self.tiling, self.locate(block));
        let budget = outputs.len() * TAPS * self.squares.result.pixels(self.batch) / GUARDED_SHARE;
        let (taps, mut allowed) =
            (Grid::dense(taps, 3, (width * SIZE) as isize), inputs.len() / MENDED_SHARE);
        for (row, input) in inputs.enumerate() {
            let starts =
                [reads[0][input * SIZE..].as_ptr(), reads[1][outputs.start * SIZE..].as_ptr()];
            let terms =
                Pixels { squares: &self.squares, batch: self.batch, starts, budget: budget.into() };
            let (own, sizes) =
                (taps.skip(row * TAPS * width), (x.peaks[input], &dy.norms[outputs.clone()]));
            // SAFETY: the terms are pairs of pixels that lie in the images.
            if unsafe { guard::trusts::<3>(level, &own, sizes, &terms) } {
                continue;
            }
            let Some(left) = allowed.checked_sub(1) else { return false };
            allowed = left;
            terms.budget.set(usize::MAX);
            for (down, across) in (0..TAPS).map(|tap| (tap / 3, tap % 3)) {
                // SAFETY: as above, and the cell has room for the panel.
                unsafe {
                    guard::sum(
                        level,
                        terms.runs(down, across),
                        own.at(down, across).cast_mut(),
                        outputs.len(),
                    )
                };
            }
        }
        true
    }

    /// Transposes the finished `taps` of a block into the result.
    ///
    /// # Safety
    ///
    /// The result must have been checked, and the block be the caller's alone.
    unsafe fn emit(&self, block: usize, taps: *mut u8, result: *mut u8) {
        let ([inputs, outputs], width) = (self.locate(block), self.tiling.width);
        let (len, step) = (inputs.len() * TAPS, self.squares.source.channels * TAPS * SIZE);
        let turned = Matrix {
            rows: outputs.len(),
            columns: len,
            row_step: SIZE as isize,
            column_step: (width * SIZE) as isize,
        };
        let to = result.wrapping_add(outputs.start * step + inputs.start * TAPS * SIZE);
        // SAFETY: the caller keeps the same contract.
        unsafe { self.tiling.copy(taps, turned, to, step, len) }
    }

    /// Computes the gradient, or gives nothing if it is doubtful.
    fn attempt(
        &self,
        reads: &[&[u8]],
        result: &mut [u8],
        scratch: &mut [u8],
        threads: &Threads,
    ) -> Option<()> {
        let (for_x, scratch) = scratch.split_at_mut(self.size_bytes()[0]);
        let (for_dy, scratch) = scratch.split_at_mut(self.size_bytes()[1]);
        let measure = |at: usize, of: Images, scratch| {
            self.extents[at].read(reads[at]);
            let values = cast_slice(&reads[at][..of.pixels(self.batch) * of.channels * SIZE]);
            Columns::of(self.tiling.level, (values, of.channels), cast_slice_mut(scratch), threads)
        };
        let sizes =
            [measure(0, self.squares.source, for_x)?, measure(1, self.squares.result, for_dy)?];
        let (parts, scratch) = scratch.split_at_mut(self.shared_bytes());
        let parts = Extent::scratch(self.shared_bytes()).write(parts);
        let taps = |task: usize| parts.as_ptr().wrapping_add(task * self.block_bytes());
        let tasks = self.blocks * self.parts;
        // SAFETY: the buffers are checked, and each task has a block of its own.
        threads.run_with_scratch(tasks, scratch, self.thread_bytes(), |task, scratch| unsafe {
            self.multiply([task / self.parts, task % self.parts], reads, taps(task), scratch)
        });
        let (result, stands) = (self.extents[2].write(result), AtomicBool::new(true));
        // SAFETY: the result is checked, and each block, with all its parts, belongs to one task.
        threads.run(self.blocks, &|block, _| unsafe {
            let (taps, [inputs, _]) = (taps(block * self.parts), self.locate(block));
            if self.parts > 1 {
                let len = inputs.len() * TAPS * self.tiling.width;
                self.tiling.add_parts(taps, taps, (self.parts, self.block_bytes()), len);
            }
            match stands.load(Relaxed) && self.mend(block, reads, &sizes, taps) {
                true => self.emit(block, taps, result.as_ptr()),
                false => stands.store(false, Relaxed),
            }
        });
        stands.into_inner().then_some(())
    }
}

/// The terms of one input channel's taps, for the outputs of a panel.
struct Pixels<'a> {
    squares: &'a Squares,
    batch: usize,
    /// Those channels in the first pixel of each image.
    starts: [*const u8; 2],
    /// How many more terms may be read.
    budget: Cell<usize>,
}

impl Terms for Pixels<'_> {
    #[inline(always)]
    fn runs(&self, row: usize, column: usize) -> impl Iterator<Item = Run> + Clone {
        let images = [&self.squares.source, &self.squares.result];
        let [down, across] = [self.squares.reaching(0, row), self.squares.reaching(1, column)];
        let (left, len) = (across.start, across.len());
        let lines =
            (0..self.batch).flat_map(move |image| down.clone().map(move |top| [image, top, left]));
        lines.map_while(move |place| {
            self.budget.set(self.budget.get().checked_sub(len)?);
            let [x, dy] = [0, 1].map(|at| images[at].grid(self.starts[at], place));
            Some(Run {
                starts: [x.at(row, column), dy.start],
                steps: [x.steps[1], dy.steps[1]],
                len,
            })
        })
    }
}
